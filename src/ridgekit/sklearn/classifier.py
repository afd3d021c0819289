"""Logistic and multinomial ridge regression as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import column_or_1d, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from ridgekit.api import functions
from ridgekit.api.fit import GLMFit
from ridgekit.backend.arrays import Floats
from ridgekit.backend.type_aliases import DataFrame, MatrixLike
from ridgekit.design.responses import is_word
from ridgekit.errors import InputError, NonFiniteError, Option
from ridgekit.io.columns import Categorical, find_spelling_variants, format_level
from ridgekit.sklearn.base import RidgeEstimator, drop_index


@dataclass(eq=False, repr=False, kw_only=True)
class RidgeClassifier(ClassifierMixin, RidgeEstimator):
    """Logistic ridge regression, multinomial for more than two classes, that chooses its own penalty.

    Unlike scikit-learn's class of this name, which fits least squares to ±1, it gives probabilities.

    Parameters
    ----------
    k, ks, cv, serial, scale, unpenalized, penalty_factors, towards : as in `ridgekit.fit`. With scale=False,
        k is 1/C of `LogisticRegression`.
    bands, smooth, penalty_matrix, lower, upper, missing, read, check_offset : as in `ridgekit.fit`.
    time : the name of the column of X that orders the rows. It is then not a predictor.
    fit_intercept : whether to fit an intercept, which is never penalized.
    counts : whether `sample_weight` holds numbers of observations. Otherwise only the weights' ratios affect
        the choice of k and the intervals.
    class_weight : a weight for each class, or "balanced" for an equal total `sample_weight` in each. The
        weights are then not counts, and the probabilities are no longer calibrated.

    Attributes
    ----------
    fit_ : the `ridgekit.Fit`, with its summary, intervals and plots. Its classes are those of `classes_` as
        text.
    classes_ : the classes, in order.
    coef_, intercept_ : with one row for two classes, and otherwise one for each.
    k_ : the penalty.
    """

    class_weight: Mapping[object, float] | Literal["balanced"] | None = None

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
        X : the predictors. A data frame retains its names and categoricals.
        y : each row's class.
        sample_weight : each row's weight.
        groups : a label for each row. Rows of a group are left out together when k is chosen.
        time : a date or a number for each row, which sets their order as in `ridgekit.fit`.
        offset : a known part of each row's linear predictor. Values must be passed again with new rows. The
            name of a column of X need not be, and that column is then not a predictor.

        Returns
        -------
        The estimator.
        """
        self.__dict__.pop("fit_", None)
        X, y, weights = self._validate_training_data(
            X, y, sample_weight, reset=True, min_samples=2, dtype=None, ensure_all_finite=True
        )
        check_classification_targets(labels := column_or_1d(y, warn=True))
        if weights is not None and weights.shape != labels.shape:
            raise InputError(f"sample_weight must have the shape {labels.shape}, not {weights.shape}.")
        options = self._get_fit_options(weights, groups, time, offset)
        if self.class_weight is not None:
            weights = self._apply_class_weight(labels, np.ones(len(labels)) if weights is None else weights)
            options |= {"weights": weights, "counts": False}
        classes = np.unique(labels if weights is None or not weights.any() else labels[weights > 0])
        if len(classes) < 2:
            raise InputError(f"y must contain at least 2 classes; got one class, {classes.tolist()[0]!r}.")
        for label, first in find_spelling_variants(
            [c for c in classes.tolist() if isinstance(c, str)]
        ).items():
            if is_word(label) and is_word(first):
                raise InputError(
                    f"y has both {first!r} and {label!r}. Use one spelling, or numbers as labels."
                )
        codes = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
        options["family"] = "binomial" if len(classes) == 2 else "multinomial"
        response: Any = Categorical(
            codes, tuple(map(format_level, classes.tolist())), is_declared=True, ordered=True
        )
        self.classes_, self.fit_ = classes, cast(GLMFit, functions.fit(X, response, **options))
        return self

    @np.errstate(divide="ignore", invalid="ignore")
    def _apply_class_weight(self, labels: NDArray[Any], weights: Floats) -> Floats:
        """Return `weights` times the weights of their classes. "balanced" equalizes the classes' totals."""
        classes, codes = np.unique(labels, return_inverse=True)
        factors = compute_class_weight(
            self.class_weight, classes=classes, y=labels, sample_weight=weights.clip(0)
        )
        return np.where(weights > 0, weights * factors[codes], weights)

    def decision_function(self, X: MatrixLike | DataFrame, offset: ArrayLike | None = None) -> Floats:
        """Return the linear predictor.

        Parameters
        ----------
        X : new rows.
        offset : the offsets of those rows, if `fit` was given values.

        Returns
        -------
        The log odds of the second class or, for more than two, a column for each class.
        """
        X = self._validate_new_rows(X)
        return self.fit_.predict(X, scale="link", offset=drop_index(offset))

    def predict_log_proba(self, X: MatrixLike | DataFrame, offset: ArrayLike | None = None) -> Floats:
        """Return the logarithms of `predict_proba`, which do not underflow.

        Parameters
        ----------
        X : new rows.
        offset : the offsets of those rows, if `fit` was given values.

        Returns
        -------
        An array with a column for each of `classes_`.
        """
        eta = self.decision_function(X, offset)
        return log_softmax(eta, axis=1) if eta.ndim == 2 else log_expit(np.column_stack([-eta, eta]))

    def predict_proba(self, X: MatrixLike | DataFrame, offset: ArrayLike | None = None) -> Floats:
        """Return the probability of each class.

        Parameters
        ----------
        X : new rows.
        offset : the offsets of those rows, if `fit` was given values.

        Returns
        -------
        An array with a column for each of `classes_`.
        """
        return np.exp(self.predict_log_proba(X, offset))

    def predict(self, X: MatrixLike | DataFrame, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Return the most probable class. A row that has no probabilities is an error.

        Parameters
        ----------
        X : new rows.
        offset : the offsets of those rows, if `fit` was given values.

        Returns
        -------
        One of `classes_` for each row.
        """
        eta = self.decision_function(X, offset)
        if len(unpredicted_rows := np.isnan(eta).nonzero()[0]):
            raise NonFiniteError(
                f"Row {unpredicted_rows[0]} (counting from 0) of X has a missing value or an unseen level, "
                "so it has no class. Remove the row, or fit with ",
                Option("missing", "impute"),
                ". predict_proba returns NaN for such rows.",
            )
        return self.classes_[eta.argmax(axis=1) if eta.ndim == 2 else (eta > 0).astype(np.intp)]

    def score(
        self,
        X: MatrixLike | DataFrame,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X, y, sample_weight : new rows, their responses and their weights.
        offset : the offsets of those rows, if `fit` was given values.

        Returns
        -------
        float
        """
        return float(accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight))

    @property
    def coef_(self) -> Floats:
        """A slope for each column of X: in one row for two classes, and otherwise in one for each."""
        return self._compute_feature_slopes()

    @property
    def intercept_(self) -> Floats:
        """An entry for each row of `coef_`."""
        return np.atleast_1d(self.fit_.intercept)

    @property
    def k_(self) -> float:
        """The penalty."""
        return self.fit_.k
