"""The binomial family with the logit link: logistic regression."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats
from ridgekit.families.base import Family
from ridgekit.families.links import LOGIT, compute_smaller_probability
from ridgekit.families.metrics import CLASS_METRICS


class Binomial(Family):
    """The deviance and the residuals use forms that are stable, and valid, only for the logit link."""

    name = "binomial"
    title = "Logistic"
    link = LOGIT
    metrics = CLASS_METRICS
    ratio_name = "odds ratio"
    response_range = "two classes, or proportions between 0 and 1 whose weights are their trials"
    is_discrete = is_probability = True

    def is_valid_response(self, y: Floats) -> NDArray[np.bool_]:
        return (y >= 0) & (y <= 1)

    def compute_deviance(self, y: Floats, eta: Floats) -> Floats:
        eta = eta[:, 0]
        loss = np.log1p(np.exp(-np.abs(eta))) + eta * ((eta > 0) - y)
        if (is_fraction := (y > 0) & (y < 1)).any():
            from scipy.special import entr

            loss[is_fraction] -= entr(y[is_fraction]) + entr(1 - y[is_fraction])
        return 2 * loss

    def compute_residuals(self, y: Floats, eta: Floats) -> Floats:
        """Return y − μ without cancellation where μ is close to y."""
        is_likely = eta > 0
        return (y[:, None] - is_likely) + np.copysign(compute_smaller_probability(eta), is_likely - 0.5)
