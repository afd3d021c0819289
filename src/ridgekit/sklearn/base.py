"""The base of the scikit-learn estimators: common parameters, input validation and pickling."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from ridgekit import storage
from ridgekit.api.fit import Fit
from ridgekit.api.functions import wrap_model
from ridgekit.backend.arrays import Floats
from ridgekit.backend.type_aliases import (
    Bands,
    Columns,
    DataFrame,
    Folds,
    MatrixLike,
    Missing,
    PerColumn,
    ReadOptions,
    RuleName,
    Serial,
    Smooth,
)
from ridgekit.errors import InputError

# The fit's first pass detects NaN and infinity and accepts any real dtype, so validation copies nothing.
_MATRIX_CHECKS: dict[str, Any] = {"accept_sparse": ("csr", "csc", "coo"), "ensure_all_finite": False}
_VECTOR_CHECKS: dict[str, Any] = {"ensure_2d": False, "ensure_all_finite": False}

_PENALTY_PARAMETERS = (
    "scale",
    "unpenalized",
    "penalty_factors",
    "towards",
    "bands",
    "smooth",
    "penalty_matrix",
    "lower",
    "upper",
)


@dataclass(eq=False, repr=False)
class RidgeEstimator(BaseEstimator):
    """The generated constructor only stores the parameters, as scikit-learn requires."""

    k: RuleName | ArrayLike = "auto"
    _: KW_ONLY
    ks: ArrayLike | None = None
    cv: Folds | None = None
    serial: Serial = "auto"
    time: str | None = None
    fit_intercept: bool = True
    scale: bool = True
    unpenalized: Columns | None = None
    penalty_factors: PerColumn | None = None
    towards: PerColumn | None = None
    bands: Bands | None = None
    smooth: Smooth | None = None
    penalty_matrix: MatrixLike | DataFrame | None = None
    lower: PerColumn | None = None
    upper: PerColumn | None = None
    counts: bool | None = None
    missing: Missing | None = None
    read: ReadOptions | None = None
    check_offset: bool = True

    def _get_penalty_options(self) -> dict[str, Any]:
        return {"intercept": self.fit_intercept} | {name: getattr(self, name) for name in _PENALTY_PARAMETERS}

    def _get_fit_options(self, weights: Floats | None, groups: Any, time: Any, offset: Any) -> dict[str, Any]:
        """Return the keyword arguments of `ridgekit.fit` that both estimators pass."""
        if time is not None and self.time is not None:
            raise InputError(f"time is given twice: to fit, and as the parameter time={self.time!r}.")
        return {
            "weights": weights,
            # scikit-learn's tools pass sample_weight, so the default does not reject it as ambiguous.
            "counts": False
            if self.counts is None or (self.counts is True and weights is None)
            else self.counts,
            "groups": None if groups is None else np.asarray(groups),
            "time": self.time if time is None else drop_index(time),
            "offset": drop_index(offset),
            **{
                name: getattr(self, name)
                for name in ("k", "ks", "cv", "serial", "missing", "read", "check_offset")
            },
            **self._get_penalty_options(),
        }

    def _validate_training_data(
        self, X: Any, y: Any, weights: Any, reset: bool, min_samples: int, **y_checks: Any
    ) -> tuple[Any, Any, Any]:
        """Return validated arguments. A table retains its names and categoricals; rows match by position."""
        if _get_feature_names(X):
            validate_data(self, X, y, reset=reset, skip_check_array=True)
            y = check_array(y, input_name="y", **_VECTOR_CHECKS | y_checks)
        else:
            checks = _MATRIX_CHECKS | {"ensure_min_samples": min_samples}, _VECTOR_CHECKS | y_checks
            X, y = validate_data(self, X, y, reset=reset, validate_separately=checks)
        if weights is not None:
            weights = np.full(len(y), weights) if isinstance(weights, Real) else weights
            weights = check_array(weights, input_name="sample_weight", **_VECTOR_CHECKS)
        return X, y, weights

    def _validate_new_rows(self, X: Any) -> Any:
        if "fit_" not in vars(self):
            check_is_fitted(self)
        names, fitted_names = _get_feature_names(X), list(getattr(self, "feature_names_in_", ()))
        uses_encoder = bool(names) and self.fit_._model.schema.encoder is not None
        # scikit-learn's checks take longer than predicting a few rows, so clearly valid input skips them.
        is_valid_array = (
            type(X) is np.ndarray
            and X.dtype.kind == "f"
            and X.shape[1:] == (self.n_features_in_,)
            and len(X) > 0
        )
        if (is_valid_array or uses_encoder) and names == fitted_names:
            return X
        return validate_data(self, X, reset=False, skip_check_array=uses_encoder, **_MATRIX_CHECKS)

    def _compute_feature_slopes(self) -> Floats:
        """Return a row of slopes for each target or class, with one slope for each column of X."""
        fit: Fit = self.fit_
        encoder = fit._model.schema.encoder
        if encoder is None or encoder.is_positional or not hasattr(self, "feature_names_in_"):
            return np.atleast_2d(fit.coef)
        slopes, layout_terms = fit._model.solution.slopes.T, encoder.layout.terms
        columns = {names[0]: term.columns for names, term in zip(encoder.terms, layout_terms, strict=True)}
        coef = np.zeros((len(slopes), self.n_features_in_))
        for j, name in enumerate(self.feature_names_in_):
            if name in columns:
                term_slopes = slopes[:, columns[name]]
                coef[:, j] = term_slopes[np.arange(len(slopes)), np.abs(term_slopes).argmax(axis=1)]
        return coef

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing in ("impute", "drop")
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "fit_" in vars(self) or "_stream" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle `fit_` as a saved model, since a `Fit` refers to its training rows."""
        state = dict(super().__getstate__())
        if "fit_" in state:
            state["fit_"] = state["fit_"]._serialize()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "fit_" in state:
            state = state | {"fit_": wrap_model(storage.deserialize_model(state["fit_"]))}
        super().__setstate__(state)


def drop_index(values: Any) -> Any:
    """Return per-row `values` without their pandas index, since scikit-learn matches rows by position."""
    return getattr(values, "array", values)


def _get_feature_names(X: Any) -> list[str]:
    """Return the column names of a data frame if all are strings, as scikit-learn requires, or else []."""
    names = list(X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []
