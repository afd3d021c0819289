"""Baseline methods: a tuned `RidgeCV`, and least squares with textbook inference."""

import numpy as np
from scipy.special import fdtrc, stdtrit
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

ALPHAS = np.geomspace(1e-6, 1e6, 37)
INTERVAL_METHODS = ("classical", "HC3")


def predict_ridge_cv(x, y, new_x):
    """Return predictions for `new_x`, with standardized columns and a penalty selected by leave-one-out."""
    scaler = StandardScaler().fit(x)
    return RidgeCV(ALPHAS).fit(scaler.transform(x), y).predict(scaler.transform(new_x))


class LeastSquares:
    """Least squares with `weights` as precisions. A slope that is not identifiable has a NaN interval."""

    def __init__(self, x, y, weights=None):
        weights = np.ones(len(y)) if weights is None else weights
        sqrt_weights = np.sqrt(weights / weights.sum())
        self.x_mean, self.y_mean = sqrt_weights**2 @ x, sqrt_weights**2 @ y
        centered, y = sqrt_weights[:, None] * (x - self.x_mean), sqrt_weights * (y - self.y_mean)
        column_norms = np.where(np.ptp(x, axis=0) > 0, np.linalg.norm(centered, axis=0), np.inf)
        u, d, vt = np.linalg.svd(centered / column_norms, full_matrices=False)
        u, d, vt = u[:, (is_retained := d > 1e-9 * d[0])], d[is_retained], vt[is_retained]
        self.is_identifiable = (vt**2).sum(axis=0) > 1 - 1e-8
        self.influence = (u / d) @ vt / column_norms
        self.slopes, self.residuals = y @ self.influence, y - u @ (y @ u)
        self.leverage, self.df = sqrt_weights**2 + (u**2).sum(axis=1), len(y) - len(d) - 1
        self.variance = self.residuals @ self.residuals / self.df
        self.f_test_p_value = fdtrc(len(d), self.df, np.mean((y @ u) ** 2) / self.variance)

    def iter_intervals(self):
        """Yield the slopes' 95% limits for each of `INTERVAL_METHODS`."""
        loo_residuals = self.residuals / np.maximum(1 - self.leverage, 1e-8)
        for variances in (np.full(len(loo_residuals), self.variance), loo_residuals**2):
            half_widths = stdtrit(self.df, 0.975) * np.sqrt(variances @ self.influence**2)
            yield self.slopes[:, None] + np.outer(
                np.where(self.is_identifiable, half_widths, np.nan), [-1, 1]
            )

    def predict(self, new_x):
        return self.y_mean + (new_x - self.x_mean) @ self.slopes

    def compute_prediction_limits(self, new_x):
        """Return the classical 95% prediction limits for `new_x`, assuming equal weights."""
        n, gram = len(self.residuals), self.influence.T @ self.influence
        variance_factors = n + 1 + np.vecdot((new_x - self.x_mean) @ gram, new_x - self.x_mean)
        half_widths = stdtrit(self.df, 0.975) * np.sqrt(self.variance * variance_factors)
        return self.predict(new_x)[:, None] + np.outer(half_widths, [-1, 1])
