"""The contributions of a fit's bands: variance components, predictions by band, curves and random effects."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np

from ridgekit.backend.arrays import Floats, to_host
from ridgekit.backend.text import format_list
from ridgekit.backend.type_aliases import PerRow, Predictors, ReadOptions
from ridgekit.datasets.checksum import verify_once
from ridgekit.datasets.layout import Term
from ridgekit.datasets.linear_predictor import compute_linear_predictor
from ridgekit.design.new_rows import NewRows
from ridgekit.errors import InputError, NotAvailableError, Option
from ridgekit.inference import methods
from ridgekit.inference.band_posterior import restrict_penalty_to_band
from ridgekit.inference.target import TargetInference
from ridgekit.inference.variance_components import VarianceComponents, compute_proportion_limits, get_bands
from ridgekit.models.fitted import FittedModel
from ridgekit.results.analyses import Analyses
from ridgekit.selection.band_ratios import MAX_SEARCHED_TARGETS
from ridgekit.solvers.contrasts import Combinations

if TYPE_CHECKING:
    import pandas as pd


_MAX_POINTS = 100_000

_MAX_REML_TARGETS = 32
"""REML with several bands costs each target as much as a separate fit."""


class Structure(Analyses):
    def variance_components(self, level: float | None = 0.95) -> pd.DataFrame:
        """Decompose the variance of the response among the bands and the noise.

        The fit is interpreted as a mixed model, in which each band's coefficients are random. A fit without
        bands has the single band "all". If its columns are genetic markers, its share is the heritability.
        A multinomial fit and a fit with bounds are not supported.

        The variances are REML estimates, whatever the fit's k. Those of a generalized linear model, or of
        more than 32 targets with several bands, are the ones that the fit's k implies.

        Parameters
        ----------
        level : the coverage probability of the intervals for the shares. None omits the intervals, which
            saves most of the time. They are also omitted for more than 16 targets (use `target(j)`), for a
            model saved without its cross-products, and for a generalized linear model.

        Returns
        -------
        A frame with a row for each band, and one for the "residual". Its columns are the fit's k and
        effective degrees of freedom df, the variance that the band adds to a row, its share of the total
        variance, and the share's lower and upper limits from the profile restricted likelihood. A
        generalized linear model has no residual on the link scale, so it has only the bands' k, df and
        variance.

        Examples
        --------
        >>> import ridgekit as rk
        >>> m = rk.fit("y ~ .", data=rk.example("cement"), bands={"first": ["x1", "x2"]})
        >>> m.variance_components().index.tolist()
        ['first', 'other', 'residual']
        """
        import pandas as pd

        model = self._model
        if level is not None:
            methods.check_level(level)
        if not model.family.is_least_squares:
            return _build_components_frame(model, None).iloc[:-1, :3]
        if model.problem.penalty.is_bounded:
            raise NotAvailableError(
                "Variance components assume normal coefficients, so they are not available with bounds."
            )
        level = None if len(self.responses) > MAX_SEARCHED_TARGETS else level
        if level is not None and model.sample.group_count and not model.problem.penalty.has_random_effects:
            message = (
                "These intervals treat the rows as independent. A term re(group) would allow for groups."
            )
            warnings.warn(message, stacklevel=2)
        if model.schema.vector:
            return _build_components_frame(model, level)
        is_reml = len(self.responses) <= _MAX_REML_TARGETS or len(model.problem.penalty.bands) < 2
        with verify_once():
            tables = [
                _build_components_frame(model.select_target(j), level, is_reml)
                for j in range(len(self.responses))
            ]
        return pd.concat(tables, keys=self.responses, names=["target"])

    def predict_bands(
        self, new: Predictors, read: ReadOptions | None = None, *, offset: PerRow | None = None
    ) -> pd.DataFrame:
        """Return each band's contribution to the prediction of each new row. Least squares only.

        Parameters
        ----------
        new, read, offset : as in `predict`.

        Returns
        -------
        A frame whose rows sum to the predictions. "mean" is the prediction at the training means, each
        band's column is its contribution relative to that, "unpenalized" is the contribution of the columns
        in no band, and "offset" is the offset. Several targets have a group of columns each.
        """
        import pandas as pd

        model, solution = self._require_least_squares("predict_bands"), self._model.solution
        problem, p = model.problem, model.problem.layout.column_count
        band_columns = {band.name: band.columns for band in get_bands(problem)}
        if len(other_columns := np.setdiff1d(np.arange(p), np.concatenate(list(band_columns.values())))):
            band_columns["unpenalized"] = other_columns
        means = problem.standard_form.coordinates.x_mean.value * problem.penalty.intercept

        def compute_contributions(rows: NewRows) -> Floats:
            contributions = [
                np.broadcast_to(
                    solution.intercepts + means @ solution.slopes, (rows.x.shape[0], len(solution.k))
                )
            ]
            for columns in band_columns.values():
                slopes = np.zeros_like(solution.slopes)
                slopes[columns] = solution.slopes[columns]
                contributions.append(to_host(compute_linear_predictor(rows.x, -means @ slopes, slopes)))
            if rows.offset is not None:
                contributions.append(np.broadcast_to(rows.offset[:, None], contributions[0].shape))
            return np.stack(contributions, axis=2)

        values = np.concatenate(
            [
                rows.expand_to_all_rows(compute_contributions(rows))
                for rows in model.schema.iter_new_rows(new, read, offset=offset)
            ]
        )
        names = ["mean", *band_columns, *["offset"] * model.schema.has_offset]
        columns = names if model.schema.vector else pd.MultiIndex.from_product([self.responses, names])
        index = new.index if isinstance(new, pd.DataFrame) else None
        return pd.DataFrame(values.reshape(len(values), -1), index, columns)

    def term(self, name: str | None = None, level: float = 0.95, points: int = 200) -> pd.DataFrame:
        """Return the curve of a spline s(x), or the effects of re(group), with credible intervals.

        The intervals allow for the uncertainty of the term's k. With independent errors, their coverage is
        `level` on average along the curve or over the levels. A multinomial fit is not supported, nor is a
        generalized linear model with bounds.

        Parameters
        ----------
        name : the term, such as "s(age)", or its variable. It is optional if the model has only one.
        level : the coverage probability.
        points : the number of evenly spaced values of a spline's variable, over its training range.

        Returns
        -------
        A frame of estimate, lower and upper on the link scale, with a row for each value or level. A curve
        has mean 0 over the training rows, under the working weights for a generalized linear model.
        """
        import pandas as pd

        model = self._model
        model.require_one_target("A term")
        solution = model.linear_solution
        term, layout = find_term(model, name), model.problem.layout
        if not isinstance(points, int) or not 2 <= points <= _MAX_POINTS:
            raise InputError(
                Option("points"), f" must be an integer from 2 to {_MAX_POINTS:,}; got {points!r}."
            )
        from scipy.sparse import csr_array, eye_array

        rows = eye_array(layout.column_count, format="csr")[term.columns.start : term.columns.stop]
        if term.kind == "spline":
            assert model.schema.encoder is not None
            labels, basis = model.schema.encoder.evaluate_spline_grid(term.name, points)
            rows = csr_array(basis - solution.problem.sample.products.x_mean.value[term.columns]) @ rows
        else:
            labels = np.array([layout.columns[j][len(term.name) + 1 : -1] for j in term.columns])
        inference = TargetInference(restrict_penalty_to_band(term.columns.start, solution))
        combinations = Combinations(rows, np.zeros(len(labels)))
        interval = methods.build_interval(inference, "coefficient", "posterior", level, None)
        limits = combinations.map_contrasts(
            inference.spectrum, lambda c: interval.compute_limits(c, level, np.zeros(len(c.base)))
        )
        return pd.DataFrame(limits, pd.Index(labels, name=term.name), ["estimate", "lower", "upper"])


def _build_components_frame(model: FittedModel, level: float | None, is_reml: bool = True) -> pd.DataFrame:
    """Return the variance components of a single target, with limits unless `level` is None."""
    import pandas as pd

    problem, k = model.problem, model.solution.k[0]
    components = model.components if is_reml else VarianceComponents.from_problem(problem, k, is_reml=False)
    columns = {
        "k": np.r_[components.k, np.nan],
        "df": components.df,
        "variance": components.variance,
        "share": components.proportions,
    }
    if level is not None and (problem.sample.has_gram_factor or problem.sample.had_rows):
        problem.solver.check_decomposable()
        columns["lower"], columns["upper"] = compute_proportion_limits(problem, components, level).T
    names = [*(band.name for band in get_bands(problem)), "residual"]
    return pd.DataFrame(columns, pd.Index(names, name="band"))


def find_term(model: FittedModel, name: str | None) -> Term:
    """Return the spline or random effect whose name or variable is `name`, or the only one if it is None."""
    terms = model.problem.layout.random_terms
    if not terms:
        raise NotAvailableError("The model has no spline s(x) and no random effect re(group).")
    matches = [t for t in terms if name in (None, t.name, t.name.partition("(")[2][:-1].partition(",")[0])]
    if len(matches) != 1:
        raise InputError(
            f"Name one of the model's terms: {format_list([repr(t.name) for t in terms], conjunction='or')}."
        )
    return matches[0]
