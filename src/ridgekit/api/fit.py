"""The public results of `ridgekit.fit`. They delegate to `results`, `reporting` and `storage`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex

from numpy.typing import ArrayLike

from ridgekit.backend.type_aliases import (
    FilePath,
    Folds,
    IntervalMethod,
    PerRow,
    Predictors,
    ReadOptions,
    Response,
)
from ridgekit.datasets.checksum import verify_once
from ridgekit.formatting import Document, format_number
from ridgekit.models.multi_target import MultiTargetModel
from ridgekit.models.reweighted import ReweightedModel
from ridgekit.reporting.summary import export_summary, summarize_fit
from ridgekit.results.refit_path import GLMPath
from ridgekit.results.structure import Structure

if TYPE_CHECKING:
    from ridgekit.api.validation import Validation
    from ridgekit.reporting.plots import GLMPlots, Plots


class Fit(Structure):
    """A ridge fit: its estimates and their uncertainty, with methods to validate and display it.

    It is returned by `ridgekit.fit` or `ridgekit.load`. With several targets, each number becomes an array
    whose first axis is the target.
    """

    @verify_once()
    def validate(self, cv: Folds | None = None, level: float = 0.95) -> Validation:
        """Cross-validate the whole procedure: each training fold is refitted as by `ridgekit.fit`.

        Imputation, scaling, the penalty's factors and bands, and k are all learned without the test rows. A k
        that was given as a number is fixed.

        Parameters
        ----------
        cv : a number of folds, a scikit-learn splitter, (train, test) pairs of row positions, or each row's
            fold. A number follows the study's design: it keeps groups, replicates and blocks of time intact,
            and assigns classes and sorted rows round-robin. The default is 10 folds, or one for each row or
            group if there are fewer. For a series it is 5 forward folds over the later half.
        level : the nominal coverage of the prediction intervals, whose actual `coverage` is measured.

        Returns
        -------
        A Validation, with `predictions`, `r2`, `rmse` and the family's other scores, their `standard_errors`,
        the `baselines`, `summary()` and `plot`.

        Examples
        --------
        >>> import ridgekit as rk
        >>> v = rk.fit("y ~ .", data=rk.example("cement")).validate(cv=13)
        >>> round(v.r2, 2), v.predictions.shape
        (0.97, (13,))
        """
        from ridgekit.api.validation import Validation
        from ridgekit.results.trials import prepare_cross_validation

        return Validation(prepare_cross_validation(self._model, cv, level))

    def score(
        self,
        new: Predictors,
        y: Response | None = None,
        *,
        weights: PerRow | None = None,
        groups: PerRow | None = None,
        offset: PerRow | None = None,
        level: float = 0.95,
        read: ReadOptions | None = None,
    ) -> Validation:
        """Score the fit's predictions on a test table. Rows with no response or no prediction are skipped.

        Parameters
        ----------
        new : an array, a table or a file's path. A table's columns are matched by name.
        y : the new responses, or their columns' names. By default they are read from the table, and
            transformed as in the formula. For log(y), values must equal the table's y or its logarithm,
            or be named "log(y)", as in {"log(y)": values}.
        weights : the new rows' weights, or their column's name.
        groups : a label for each new row, or a column's name. The standard errors allow for them.
        offset : the new rows' offsets, or their column's name, if the fit's `offset` was an array.
        level : the nominal coverage of the prediction intervals, whose actual `coverage` is measured.
        read : how to read a file, where that cannot be inferred from the file.

        Returns
        -------
        A Validation, as from `validate`.

        Examples
        --------
        >>> import ridgekit as rk
        >>> m = rk.fit({"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]}, "y", k=0)
        >>> round(m.score({"x": [5, 6], "y": [12, 12]}).rmse, 6)
        1.0
        """
        from ridgekit.api.validation import Validation
        from ridgekit.results.trials import prepare_test_set

        roles = {"y": y, "weights": weights, "groups": groups}
        return Validation(prepare_test_set(self._model, new, roles, offset, level, read))

    @verify_once()
    def summary(
        self,
        level: float = 0.95,
        method: IntervalMethod | None = None,
        *,
        bound: float | None = None,
        max_lag: int | None = None,
    ) -> Document:
        """Return the main statistics, the coefficients and their intervals.

        For a generalized linear model it displays odds ratios or rate ratios. The intervals of its frame are
        on the scale of the coefficients.

        Parameters
        ----------
        level, method, bound, max_lag : the options of the intervals, as in `conf_int`.

        Returns
        -------
        A document that prints in a terminal or a notebook, and has `to_frame`, `to_markdown`, `to_latex` and
        `to_html`.
        """
        return summarize_fit(self, level, method, bound, max_lag)

    @property
    def plot(self) -> Plots:
        """`plot.trace()` and the other plots. Each takes and returns matplotlib axes."""
        from ridgekit.reporting.plots import Plots

        return Plots(self)

    @verify_once()
    def report(
        self,
        path: FilePath | None = None,
        *,
        title: str | None = None,
        level: float = 0.95,
        method: IntervalMethod | None = None,
        bound: float | None = None,
    ) -> str:
        """Return a self-contained HTML page: the findings as sentences, with their tables and plots.

        Parameters
        ----------
        path : a file to write the page to.
        title : the page's heading.
        level, method, bound : the options of the intervals, as in `conf_int`.

        Returns
        -------
        The page, as text.
        """
        from ridgekit.reporting.report import render_report

        return render_report(self, path, title, level, method, bound)

    def save(self, path: FilePath, *, cross_products: bool | None = None) -> None:
        """Write a plain-data file for `ridgekit.load`. Each loaded result is the same as here, or raises.

        By default the file has no statistic of fewer than five rows, apart from what prediction needs and
        some quantiles. The coefficients of a rare level, or of wide data, can themselves reveal rows.

        Parameters
        ----------
        path : the file. An existing file is replaced atomically.
        cross_products : whether to keep X'X and X'y, which `at`, `path`, `diagnose` and most intervals need.
            By default they are kept unless they could reveal rows. For wide data, or a level of fewer than
            five rows, every statistic of a single column is omitted too, with a warning. With True, treat
            such a file as you would the data.
        """
        from ridgekit.storage import save_model

        save_model(self._model, path, cross_products, partial(export_summary, self))

    def _serialize(self, cross_products: bool | None = None) -> bytes:
        """Return the bytes that `save` writes."""
        from ridgekit.storage import serialize_model

        return serialize_model(self._model, cross_products, partial(export_summary, self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle the rows only if they are in memory. In another process, a path or graph may differ."""
        model = self._model.parts[0][1] if isinstance(self._model, MultiTargetModel) else self._model
        if not model.sample.is_out_of_core:
            return super().__reduce_ex__(protocol)
        return _restore_fit, (type(self), self._serialize(True))

    def __repr__(self) -> str:
        size = f"n={self._model.problem.sample.n:,}, p={len(self._model.schema.layout.reported_indices):,}"
        if self._model.schema.vector:
            return f"<ridge fit: {size}, k={format_number(self.k)}>"
        return f"<ridge fit: {size}, targets={self._model.problem.target_count:,}>"


class GLMFit(Fit):
    """A ridge fit of a generalized linear model, which minimizes deviance + k·penalty.

    It is returned by `ridgekit.fit` or `ridgekit.load`, and inherits the members of `Fit`. Those that are
    defined only for least squares, such as `r2`, raise NotAvailableError. A multinomial fit has a row of
    `coef` for each of `classes`.
    """

    _model: ReweightedModel

    @property
    def deviance(self) -> float:
        """Twice the difference in log-likelihood between the saturated model and the fit."""
        return float(self._model.deviance[0])

    @property
    def null_deviance(self) -> float:
        """The deviance of the intercept and the offset alone."""
        return float(self._model.null_deviance[0])

    @property
    def dispersion(self) -> float:
        """The ratio of the response's variance to the family's. It affects k and the posterior."""
        return float(self._model.dispersion[0])

    def path(self, ks: ArrayLike | None = None) -> GLMPath:  # type: ignore[override]
        """Return the coefficients and the statistics of the fit at many values of k.

        Parameters
        ----------
        ks : the values. By default, a grid that spans the eigenvalues of the working problem.

        Returns
        -------
        GLMPath
        """
        return GLMPath(self._model, ks)

    @property
    def plot(self) -> GLMPlots:
        """`plot.trace()`, `plot.calibration()` and the other plots. Each takes and returns axes."""
        from ridgekit.reporting.plots import GLMPlots

        return GLMPlots(self)

    def __repr__(self) -> str:
        return f"<{self.family} ridge fit: n={self.n:,}, p={len(self.names):,}, k={format_number(self.k)}>"


def _restore_fit(cls: type[Fit], serialized: bytes) -> Fit:
    from ridgekit.storage import deserialize_model

    return cls(deserialize_model(serialized))
