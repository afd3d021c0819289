"""The Poisson family with the log link."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats
from ridgekit.families.base import Family
from ridgekit.families.links import LOG
from ridgekit.families.metrics import MEAN_METRICS, compute_poisson_deviance


class Poisson(Family):
    name = "poisson"
    title = "Poisson"
    link = LOG
    metrics = {"deviance": compute_poisson_deviance} | MEAN_METRICS
    ratio_name = "rate ratio"
    response_range = "counts or rates, which cannot be negative"
    is_discrete = True

    def is_valid_response(self, y: Floats) -> NDArray[np.bool_]:
        return y >= 0

    def compute_deviance(self, y: Floats, eta: Floats) -> Floats:
        log_ratio = eta[:, 0] - np.log(np.where(y > 0, y, 1.0))
        return 2 * np.where(y > 0, y * (np.expm1(log_ratio) - log_ratio), np.exp(log_ratio))
