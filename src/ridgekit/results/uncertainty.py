"""A fit's uncertainty: intervals, tests, covariances and influence."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.backend.type_aliases import (
    CombinationsLike,
    CovarianceKind,
    IntervalMethod,
    PerRow,
    PerTarget,
    Predictors,
    ReadOptions,
)
from ridgekit.datasets.checksum import verify_once
from ridgekit.design.inputs import check_row_order, convert_weights, is_dask, to_table
from ridgekit.errors import InputError, Option
from ridgekit.families.metrics import Scores
from ridgekit.inference.omnibus import OverallTest
from ridgekit.models.fitted import HeldOut
from ridgekit.results.choices import check_choice
from ridgekit.results.combinations import parse_combinations
from ridgekit.results.estimates import Estimates

if TYPE_CHECKING:
    import pandas as pd


class Uncertainty(Estimates):
    @property
    def _has_declared_dependence(self) -> bool:
        """Whether the user declared groups or a time series. Detected dependence causes no warning."""
        return bool(self._model.problem.sample.group_count) or self._model.tuning.serial is True

    @property
    @verify_once()
    def overall_test(self) -> OverallTest | None:
        """The test that all penalized coefficients are zero, or None if there is nothing to test.

        For a generalized linear model it is a score test.
        """
        return self._model.overall_test

    @property
    @verify_once()
    def held_out(self) -> HeldOut | Scores | None:
        """The prediction error on held-out rows: `r2`, `rmse`, `how` and the family's other metrics.

        Rows are held out by `cv` or `groups` if the fit has them, by forward folds for a time series, and
        otherwise one at a time. The error is slightly optimistic if k was selected from the data. It is None
        for a stream, which stores no rows.
        """
        scores = self._model.held_out
        if isinstance(scores, HeldOut):
            return replace(
                scores, r2=self._drop_target_axis(scores.r2), rmse=self._drop_target_axis(scores.rmse)
            )
        return scores

    @property
    def loo_r2(self) -> PerTarget | None:
        """The leave-one-out or leave-one-group-out R², or None if unavailable. Least squares only.

        For a time series it is too high; use `held_out`. With imputed values and more than 100 rows, groups
        or columns, it is that of 10 folds.
        """
        r2 = self._require_least_squares("loo_r2", "held_out").loo_r2
        return None if r2 is None else self._drop_target_axis(r2)

    def cov(
        self, kind: CovarianceKind = "sampling", sigma2: float | None = None, *, max_lag: int | None = None
    ) -> pd.DataFrame:
        """Return the covariance matrix of the ridge slopes.

        For a generalized linear model it is that of the working problem. Every kind except "posterior"
        measures only the variance and omits the bias, so use `conf_int` for intervals.

        Parameters
        ----------
        kind : "sampling" assumes equal variances, or those of the family. "hc0" to "hc3" allow for
            heteroskedasticity, "cluster" and "cr0" to "cr3" for groups, and "hac" (Newey–West) for serial
            correlation. "posterior" is the Bayesian covariance at this k, by Laplace's approximation for a
            generalized linear model.
        sigma2 : a known noise variance or dispersion, for "sampling" or "posterior".
        max_lag : for "hac", as in `conf_int`.

        Returns
        -------
        A frame with a row and a column for each slope.
        """
        import pandas as pd

        covariance = self._model.compute_covariance(kind, sigma2, max_lag)
        if (
            self._has_declared_dependence
            and self._model.family.is_least_squares
            and sigma2 is None
            and not kind.startswith(("cluster", "cr", "hac"))
        ):
            message = f"The covariance {kind!r} treats the rows as independent; 'cluster' allows for groups."
            warnings.warn(message, stacklevel=2)
        return pd.DataFrame(covariance, self.names, self.names, copy=False)

    def conf_int(
        self,
        level: float = 0.95,
        method: IntervalMethod | None = None,
        *,
        bound: float | None = None,
        max_lag: int | None = None,
        combinations: CombinationsLike | None = None,
    ) -> pd.DataFrame:
        """Return intervals for the coefficients, each centered on the estimate of `method`.

        They are on the link scale, so for a generalized linear model their exponentials are odds ratios or
        rate ratios.

        Parameters
        ----------
        level : the coverage probability.
        method : the default is "robust", or "serial" for a time series and "cluster" for groups. These,
            "ols" (Wald), "hc3" and "hac" (Newey–West) use the least-squares or maximum-likelihood estimate,
            and are valid however k was selected. "posterior" gives credible intervals, and is the default
            if that estimate does not exist or if a generalized linear model has splines or random effects.
            Least squares also has "bias-aware", which requires `bound`, and "sampling", which reproduces
            R's ridge packages but omits the bias.
        bound : for "bias-aware", an upper bound on the norm of the coefficients, on the correlation scale.
        max_lag : for "hac", the maximum lag, in periods, at which errors are correlated. The default is
            ⌊4·(T/100)^(2/9)⌋ for T periods.
        combinations : linear combinations to use instead of the coefficients, as {label: {name: weight}}
            or as a matrix.

        Returns
        -------
        A frame of estimate, lower and upper, with rows for each target or multinomial class. The estimate
        is that of `method`: by default the unpenalized estimate, not the ridge one. A row is NaN if it is
        not identified. For least squares, the name of the column axis is the method's heading.

        Examples
        --------
        >>> import ridgekit as rk
        >>> m = rk.fit("Employed ~ .", data=rk.example("longley"))
        >>> m.conf_int(method="ols").loc["Year"].round(3).tolist()
        [1.829, 0.799, 2.86]
        """
        model = self._model
        labels, requested = parse_combinations(
            combinations, model.problem.layout, model.problem.penalty.intercept
        )
        table = model.compute_intervals(level, method, bound, max_lag, requested)
        if caveat := model.find_caveat(method, self._has_declared_dependence):
            warnings.warn(caveat, stacklevel=2)
        frame = self._build_interval_frame(
            table.limits[: len(model.output_names), -len(labels) :], labels, "estimate"
        )
        return frame.rename_axis(columns=table.method.heading if model.family.is_least_squares else None)

    def predict_interval(
        self,
        new: Predictors,
        level: float = 0.95,
        of: Literal["observation", "mean"] | None = None,
        method: IntervalMethod | None = None,
        *,
        weights: PerRow | None = None,
        bound: float | None = None,
        read: ReadOptions | None = None,
        offset: PerRow | None = None,
    ) -> pd.DataFrame:
        """Predict each row of new data, with an interval.

        Parameters
        ----------
        new : an array, a table or a file path. A table's columns are matched by name.
        level : the coverage probability.
        of : whether the interval is for a new "observation" or for the "mean" response. The default for
            least squares is "observation". A generalized linear model supports only "mean", which is the
            probability or the expected count.
        method : a method of `conf_int` or, for least squares, "jackknife+" or "held-out". The default
            depends on the study design.
        weights : the precisions of the new observations, or their column name. The default is the mean
            weight of the training rows. They apply only if `of` is "observation".
        bound : for "bias-aware", as in `conf_int`.
        read, offset : as in `predict`.

        Returns
        -------
        A frame of prediction, lower and upper, with rows for each target or multinomial class. The
        prediction is always that of the ridge fit.

        Examples
        --------
        >>> import ridgekit as rk
        >>> m = rk.fit("Employed ~ .", data=rk.example("longley"))
        >>> m.predict_interval(rk.example("longley")).columns.tolist()
        ['prediction', 'lower', 'upper']
        """
        chunks = self.prediction_intervals(
            new, level, of, method, weights=weights, bound=bound, read=read, offset=offset
        )
        limits = np.concatenate(list(chunks), axis=1)
        has_index = hasattr(new, "iloc") and hasattr(new, "columns") and not is_dask(new)
        return self._build_interval_frame(
            limits, getattr(new, "index", None) if has_index else None, "prediction"
        )

    def prediction_intervals(
        self,
        new: Predictors,
        level: float = 0.95,
        of: Literal["observation", "mean"] | None = None,
        method: IntervalMethod | None = None,
        *,
        weights: PerRow | None = None,
        bound: float | None = None,
        read: ReadOptions | None = None,
        offset: PerRow | None = None,
    ) -> Iterator[Floats]:
        """Predict new data with intervals in chunks, so that memory use does not depend on its size.

        Parameters
        ----------
        new, level, of, method, weights, bound, read, offset : as in `predict_interval`.

        Returns
        -------
        An iterator over arrays of shape (outputs, rows, 3), whose last axis is prediction, lower and upper.
        The outputs are the targets, or the classes of a multinomial fit.
        """
        model = self._model
        of = of or ("observation" if model.family.is_least_squares else "mean")
        check_choice(of, "of", "observation", "mean")
        check_row_order(new, {"weights": weights})
        if isinstance(weights, str):
            from ridgekit.io.typed_frames import read_numeric_column

            table = new = model.schema.open_table(to_table(new), read)  # type: ignore[assignment]
            weights = read_numeric_column(table, weights, "The weights are said to be")
        predict_intervals = model.build_interval_predictor(of, method, level, bound)
        variances, stop = _compute_new_variances(weights, of), 0
        if caveat := model.find_caveat(method, self._has_declared_dependence):
            warnings.warn(caveat, stacklevel=3)
        for rows in model.schema.iter_new_rows(new, read, offset=offset):
            chunk_variances = (
                variances[stop : stop + rows.row_count]
                if len(variances) > 1
                else np.repeat(variances, rows.row_count)
            )
            stop += rows.row_count
            if len(chunk_variances) < rows.row_count:
                break
            yield rows.expand_to_all_rows(
                predict_intervals(rows, chunk_variances[rows.row_indices])
            ).swapaxes(0, 1)
        if len(variances) not in (1, stop):
            raise InputError(
                Option("weights"), f" has {len(variances):,} values, which is not one for each new row."
            )

    def _build_interval_frame(self, limits: Floats, labels: Any, center_name: str) -> pd.DataFrame:
        """Return `limits`, of shape (outputs, rows, 3), as a frame. `center_name` labels its first column."""
        import pandas as pd

        tables = [pd.DataFrame(values, labels, [center_name, "lower", "upper"]) for values in limits]
        if self._model.is_vector:
            return tables[0]
        return pd.concat(
            tables,
            keys=list(self._model.output_names),
            names=["class" if self._model.family.per_class else "target"],
        )

    @verify_once()
    def influence(self) -> pd.DataFrame:
        """Return each training row's residuals and its influence on the fit.

        Returns
        -------
        A frame with a row for each row used in the fit: its fitted value, several kinds of residuals,
        leverage, Cook's distance and, for least squares, DFFITS. For a multinomial fit, a residual is the
        norm over the classes, and there is no fitted value.
        """
        import pandas as pd

        columns = self._model.influence
        if not self._model.family.per_class:
            columns = {"fitted": self.fitted.ravel(), "residual": self.residuals.ravel()} | columns
        rows = self._model.problem.sample.require_training_data("Listing the rows")
        return pd.DataFrame(columns, self._model.schema.get_row_labels(rows))

    @property
    def leverage(self) -> Floats:
        """The diagonal of the hat matrix, which for a generalized linear model has the working weights."""
        return self._model.influence["leverage"]

    @property
    def loo_residuals(self) -> Floats:
        """Each row's leave-one-out residual, with k and the column scales fixed. Least squares only."""
        return self._require_least_squares("loo_residuals", "influence()").influence["loo_residual"]


def _compute_new_variances(weights: Any, of: str) -> Floats:
    """Return 1/weight for each new observation: NaN for the default weight, and 0 if `of` is "mean"."""
    if weights is None:
        return np.array([np.nan if of == "observation" else 0.0])
    if of == "mean":
        raise InputError(
            Option("weights"),
            " applies to new observations, so it cannot be combined with ",
            Option("of", "mean"),
            ".",
        )
    values = convert_weights(np.atleast_1d(weights), np.size(weights))
    if not (values > 0).all():
        raise InputError(
            f"The weight of new row {np.argmin(values > 0)} (counting from 0) must be positive; "
            f"got {values[np.argmin(values > 0)]:g}."
        )
    return 1 / values
