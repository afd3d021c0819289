"""The Gaussian family: least squares."""

from __future__ import annotations

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.families.base import Family
from ridgekit.families.links import IDENTITY
from ridgekit.families.metrics import MEAN_METRICS


class Gaussian(Family):
    name = "gaussian"
    title = "Linear"
    link = IDENTITY
    metrics = MEAN_METRICS
    unpenalized_name = "least squares"
    is_least_squares = True

    def compute_deviance(self, y: Floats, eta: Floats) -> Floats:
        return np.square(y - eta[:, 0])

    @np.errstate(divide="ignore", invalid="ignore")
    def compute_metrics(
        self, y: Floats, predictions: Floats, weights: Floats, *ranking: Floats
    ) -> dict[str, Floats]:
        """Return the RMSE, R² and the correlation, vectorized over the targets."""
        proportions = weights / weights.sum()
        error = proportions @ np.square(y - predictions)
        y, predictions = (
            values - proportions @ values for values in (y - y[0], predictions - predictions[0])
        )
        variance = proportions @ np.square(y)
        covariance = proportions @ (y * predictions)
        correlation = covariance / np.sqrt(variance) / np.sqrt(proportions @ np.square(predictions))
        r2 = 1 - error / np.where(variance > 0, variance, np.nan)
        return {"rmse": np.sqrt(error), "r2": r2, "correlation": correlation}
