"""The regularization path of a generalized linear model, which is refitted at each k."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ridgekit.backend.arrays import Floats
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.text import format_count
from ridgekit.datasets.checksum import verify_once
from ridgekit.errors import ConvergenceError, call_if_available
from ridgekit.models.reweighted import ReweightedModel
from ridgekit.selection.interface import parse_k_values
from ridgekit.selection.refit_search import WarmStarts
from ridgekit.solvers.irls.leave_out import predict_left_out
from ridgekit.solvers.irls.reduction import RowSpaceReduction
from ridgekit.theory.path import build_default_k_grid

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_GRID_SIZE = 30


class GLMPath:
    """The coefficients and statistics of a generalized linear model, refitted at each value of k.

    Attributes
    ----------
    k : the values of k. The default grid omits those at which the fit does not converge.
    coef, intercept : the estimates in original units. The first axis is k and, for a multinomial fit, the
        second is the class.
    standardized : the slopes for centered columns of unit norm.
    deviance, edf : the training deviance and the effective degrees of freedom at each k.
    names : the names of the slopes.
    """

    @verify_once()
    def __init__(self, model: ReweightedModel, ks: ArrayLike | None = None) -> None:
        likelihood, layout = model.require_optimum("A path").likelihood, model.problem.layout
        candidates = _build_default_grid(model) if ks is None else parse_k_values(ks, "ks")
        self._model, self._reduction = model, RowSpaceReduction.from_likelihood(likelihood)
        fits, results_by_k = WarmStarts(self._reduction.likelihood), {}
        for k in np.unique(candidates)[::-1]:
            try:
                optimum = fits.fit_at(k)
            except ConvergenceError:
                if ks is not None:
                    raise
                break
            spectrum = call_if_available(partial(getattr, optimum.working_problem, "spectrum"))
            edf = spectrum.compute_effective_df(optimum.solution.k)[0] if spectrum else np.nan
            results_by_k[k] = (
                *layout.apply_contrast(
                    *model.predictor.compute_coefficients(self._reduction.expand_theta(optimum.theta))
                ),
                optimum.deviance,
                edf,
            )
        self.k = candidates[np.isin(candidates, list(results_by_k))]
        intercepts, slopes, self.deviance, self.edf = map(
            np.array, zip(*(results_by_k[k] for k in self.k), strict=True)
        )
        self.names = layout.names
        self.intercept = intercepts if model.family.per_class else intercepts[:, 0]
        self.coef = slopes.mT if model.family.per_class else slopes[:, :, 0]
        self.standardized = (
            self.coef * model.problem.standard_form.coordinates.column_norms[layout.reported_indices]
        )

    def __repr__(self) -> str:
        k_range = f"{len(self.k):,} values of k from {self.k.min():.4g} to {self.k.max():.4g}"
        return f"<Path of {format_count(len(self.labels), 'coefficient')} at {k_range}>"

    @property
    def labels(self) -> list[str]:
        """A name for each slope of each class, in the order of a flattened row of `coef`."""
        if not self._model.family.per_class:
            return list(self.names)
        return [f"{label}: {name}" for label in self._model.classes for name in self.names]

    @cached_property
    @verify_once()
    def _loo_deviance(self) -> Floats:
        fits = WarmStarts(self._reduction.likelihood)
        deviances = {
            k: predict_left_out(fits.fit_at(k)).compute_mean_deviance(self._model.family)
            for k in np.unique(self.k)[::-1]
        }
        return np.array([deviances[k] for k in self.k])

    def statistics(self) -> pd.DataFrame:
        """Return the fit statistics at each k.

        Returns
        -------
        A frame, indexed by k, of the deviance, the effective df, and the mean deviance when each row or
        group is left out. Sparse data that is too large to decompose has only the deviance.
        """
        import pandas as pd

        extra_columns = (
            {} if np.isnan(self.edf).all() else {"edf": self.edf, "loo_deviance": self._loo_deviance}
        )
        return pd.DataFrame({"deviance": self.deviance} | extra_columns, pd.Index(self.k, name="k"))

    def table(self) -> pd.DataFrame:
        """Return the coefficients and the fit statistics at each k.

        Returns
        -------
        A frame, indexed by k, with the columns intercept and coef[name], followed by those of `statistics`.
        """
        import pandas as pd

        statistics, per_class = self.statistics(), self._model.family.per_class
        columns = [f"intercept[{label}]" for label in self._model.classes] if per_class else ["intercept"]
        columns += [f"coef[{label}]" for label in self.labels]
        values = np.column_stack([self.intercept, self.coef.reshape(len(self.k), -1)])
        return pd.concat([pd.DataFrame(values, statistics.index, columns), statistics], axis=1)


def _build_default_grid(model: ReweightedModel) -> Floats:
    """Return a grid that spans the working problem's eigenvalues and includes the model's k."""
    grid = build_default_k_grid(model.working_solution.problem)
    fitted_k = [model.k] * (0 < model.k < np.inf)
    minimum, maximum = min([grid[grid > 0][0], *fitted_k]), max([grid[-1], *fitted_k])
    return np.union1d(np.geomspace(minimum, maximum, _DEFAULT_GRID_SIZE), fitted_k)
