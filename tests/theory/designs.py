"""Test designs for each fit option, with the ridge estimator as an explicit linear map of y."""

from dataclasses import dataclass

import numpy as np
from regressions import make_regression

DESIGN_KINDS = (
    "plain",
    "weights",
    "unpenalized",
    "factors",
    "towards",
    "unscaled",
    "origin",
    "deficient",
    "wide",
    "all",
)


@dataclass
class Design:
    X: np.ndarray
    y: np.ndarray
    beta: np.ndarray
    options: dict

    @classmethod
    def from_kind(cls, kind, seed=0):
        rng = np.random.default_rng(seed)
        n, p = (8, 12) if kind == "wide" else (20, 5)
        X = (rng.normal(size=(n, p)) + 2 * rng.normal(size=(n, 1)) + 3) * rng.uniform(0.5, 4, p)
        if kind in ("deficient", "all"):
            X[:, 4] = X[:, 2] - 2 * X[:, 3]
        options_by_kind = {
            "weights": {"weights": rng.uniform(0.3, 3, n)},
            "unpenalized": {"unpenalized": [1]},
            "factors": {"penalty_factors": rng.uniform(0.3, 3, p)},
            "towards": {"towards": rng.normal(size=p)},
        }
        options_by_kind["all"] = {
            name: value for options in options_by_kind.values() for name, value in options.items()
        }
        options_by_kind |= {"unscaled": {"scale": False}, "origin": {"intercept": False}}
        beta = rng.normal(size=p) / 3
        return cls(X, X @ beta + rng.normal(size=n), beta, options_by_kind.get(kind, {}))

    def __post_init__(self):
        n, p = self.X.shape
        self.w, self.intercept = self.options.get("weights", np.ones(n)), self.options.get("intercept", True)
        self.mean_weights = self.intercept * self.w / self.w.sum()
        self.centered = self.X - self.mean_weights @ self.X
        self.column_norms = np.sqrt(self.w @ self.centered**2)
        self.scales = np.sqrt(self.options.get("penalty_factors", np.ones(p)))
        self.scales *= self.column_norms if self.options.get("scale", True) else 1
        self.scales[self.options.get("unpenalized", [])] = 0
        self.towards = self.options.get("towards", np.zeros(p)) * (self.scales > 0)

    def prepare_regression(self, y=None):
        return make_regression(self.X, self.y if y is None else y, **self.options)

    def compute_slope_map(self, k):
        """Return L, for which the slopes are towards + L(y − X·towards)."""
        gram = self.centered.T * self.w @ self.centered
        return np.linalg.solve(gram + k * np.diag(self.scales**2), self.centered.T * self.w)

    def compute_slopes(self, k, y):
        return self.towards + self.compute_slope_map(k) @ (y - self.X @ self.towards)

    def compute_hat_matrix(self, k, new=None):
        """Return the matrix that maps y to the predictions at `new`, by default at X."""
        return self.mean_weights + (
            (self.X if new is None else new) - self.mean_weights @ self.X
        ) @ self.compute_slope_map(k)
