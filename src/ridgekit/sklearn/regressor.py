"""Least-squares and Poisson ridge regression as a scikit-learn estimator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, Self

from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from ridgekit.api import functions
from ridgekit.api.fit import Fit
from ridgekit.backend.arrays import Floats
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.type_aliases import DataFrame, MatrixLike, PerTarget
from ridgekit.datasets import Block
from ridgekit.errors import InputError, NotAvailableError
from ridgekit.selection.driver import make_tuning
from ridgekit.selection.interface import VIF_LIMIT
from ridgekit.sklearn.base import RidgeEstimator, drop_index
from ridgekit.stream import Stream


@dataclass(eq=False, repr=False, kw_only=True)
class RidgeRegressor(MultiOutputMixin, RegressorMixin, RidgeEstimator):
    """Ridge regression that chooses its own penalty.

    Parameters
    ----------
    k, ks, cv, shared_k, vif_limit, serial : the penalty, or how it is chosen, as in `ridgekit.fit`.
    family : "gaussian", or "poisson" for counts and rates. A rate's exposure is its `sample_weight`, and
        a count's log exposure is its `offset`.
    scale, unpenalized, penalty_factors, towards : what is penalized, as in `ridgekit.fit`. With scale=False,
        k is `Ridge`'s alpha.
    bands, smooth, penalty_matrix, lower, upper : the penalty's structure and bounds, as in `ridgekit.fit`.
    missing : "impute" imputes missing values in X, and "drop" drops their rows. By default they are an error.
    time : the name of the column of X that orders the rows. It is then not a predictor.
    fit_intercept : whether to fit an intercept, which is never penalized.
    counts : whether `sample_weight` holds numbers of observations (True) or, by default, precisions.
    read, check_offset : as in `ridgekit.fit`. For example, read={"na": "-999"} marks a frame's sentinel.

    Attributes
    ----------
    fit_ : the `ridgekit.Fit`, with its summary, intervals, diagnostics and plots.
    coef_, intercept_, k_ : a slope for each column of X, the intercept, and the penalty.
    """

    shared_k: bool = False
    vif_limit: float = VIF_LIMIT
    family: Literal["gaussian", "poisson"] = "gaussian"

    def fit(
        self,
        X: MatrixLike | DataFrame,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        time: ArrayLike | None = None,
        offset: ArrayLike | str | None = None,
    ) -> Self:
        """Fit the model, choosing k unless it is given.

        Parameters
        ----------
        X, y : the predictors, and the response or a matrix of several.
        sample_weight : each row's precision, or with counts=True its number of observations.
        groups : a label for each row. Rows of a group are left out together.
        time : a date or a number for each row, which sets their order as in `ridgekit.fit`.
        offset : a known part of each row's linear predictor. Values must be passed again with new rows. The
            name of a column of X need not be, and that column is then not a predictor.

        Returns
        -------
        The estimator.
        """
        for name in ("fit_", "_stream"):
            self.__dict__.pop(name, None)
        if self.family not in ("gaussian", "poisson"):
            raise InputError(
                f"family must be 'gaussian' or 'poisson', not {self.family!r}. "
                "For classification, use RidgeClassifier."
            )
        X, y, weights = self._validate_training_data(X, y, sample_weight, reset=True, min_samples=2)
        options = self._get_fit_options(weights, groups, time, offset) | self._get_tuning_options()
        self.fit_ = functions.fit(X, y, family=self.family, **options)
        return self

    def partial_fit(
        self,
        X: MatrixLike | DataFrame,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | str | None = None,
    ) -> Self:
        """Add a batch of rows. The fit of all the rows so far is computed when it is next used.

        Parameters
        ----------
        X, y, sample_weight, offset : as in `fit`.

        Returns
        -------
        The estimator.
        """
        for is_requested, action, remedy in (
            (self.cv is not None, "cross-validate", "cv=None"),
            (self.time is not None, "order them", "time=None"),
            (self.family != "gaussian", f"fit family={self.family!r}", 'family="gaussian"'),
            (self.missing == "impute" and "_stream" not in vars(self), "impute", 'missing="drop"'),
        ):
            if is_requested:
                raise NotAvailableError(f"partial_fit keeps no rows, so it cannot {action}. Use {remedy}.")
        make_tuning(**self._get_tuning_options())
        is_first_batch = not self.__sklearn_is_fitted__()
        X, y, weights = self._validate_training_data(X, y, sample_weight, reset=is_first_batch, min_samples=1)
        stream = self._stream if "_stream" in vars(self) else self._create_stream()
        self._stream: Stream = stream.add(X, y, weights, offset=drop_index(offset))
        self._stream_tuning_options = self._get_tuning_options()
        self.__dict__.pop("fit_", None)
        return self

    def predict(self, X: MatrixLike | DataFrame, offset: ArrayLike | None = None) -> Floats:
        """Predict each row.

        Parameters
        ----------
        X : rows with the training columns, in the same order.
        offset : the offsets of those rows, if `fit` was given values.

        Returns
        -------
        An entry for each row, or a column for each of several targets.
        """
        predictions = self.fit_.predict(self._validate_new_rows(X), offset=drop_index(offset))
        return predictions[:, 0] if predictions.shape[1:] == (1,) else predictions

    def score(
        self,
        X: MatrixLike | DataFrame,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """Return scikit-learn's `r2_score` of `predict`, which is about the mean of y even with an offset.

        Parameters
        ----------
        X, y, sample_weight : new rows, their responses and their weights.
        offset : the offsets of those rows, if `fit` was given values.

        Returns
        -------
        float
        """
        return float(r2_score(y, self.predict(X, offset), sample_weight=sample_weight))

    @cached_property
    def fit_(self) -> Fit:  # type: ignore[override]
        """Set by `fit`. After `partial_fit` it is computed here, so that a batch costs no decomposition."""
        check_is_fitted(self)
        return self._stream.fit(**self._stream_tuning_options)

    @property
    def coef_(self) -> Floats:
        """A slope for each column of X, as in `Ridge`. A factor has that of its most extreme level.

        A column that is not a predictor has 0. `fit_.coefficients` has every level by name.
        """
        coef = self._compute_feature_slopes()
        return coef[0] if len(coef) == 1 else coef

    @property
    def intercept_(self) -> PerTarget:
        """The prediction where every column is zero, and every factor is at its first level."""
        return self.fit_.intercept

    @property
    def k_(self) -> PerTarget:
        """The penalty in use."""
        return self.fit_.k

    def _get_tuning_options(self) -> dict[str, Any]:
        return {"k": self.k, "ks": self.ks, "shared_k": self.shared_k, "vif_limit": self.vif_limit}

    def _create_stream(self) -> Stream:
        """Return a stream for `partial_fit`, which contains the rows of an earlier `fit`, if any."""
        missing: Any = self.missing
        stream = Stream(
            counts=self.counts or False, missing=missing, read=self.read, **self._get_penalty_options()
        )
        if "fit_" not in vars(self):
            return stream
        schema, problem = self.fit_._model.schema, self.fit_._model.problem
        rows = problem.sample.require_training_data("partial_fit after fit")
        if schema.encoder is not None or problem.sample.groups is not None or not isinstance(rows, Block):
            raise NotAvailableError(
                "partial_fit cannot continue a fit of a data frame, or one with groups or an offset. Give "
                "the first batch to partial_fit too."
            )
        rows = rows.gather_rows()
        return stream.add(rows.x, rows.y[:, 0] if schema.vector else rows.y, rows.weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_poisson = self.family == "poisson"
        tags.target_tags.positive_only, tags.target_tags.multi_output = is_poisson, not is_poisson
        return tags
