"""Link functions, which map the mean μ to the linear predictor η."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Floats


class Link(NamedTuple):
    apply: Callable[[Floats], Floats]
    """η as a function of μ."""
    invert: Callable[[Floats], Floats]
    """μ as a function of η."""
    differentiate: Callable[[Floats], Floats]
    """dμ/dη as a function of η."""


def compute_smaller_probability(eta: Floats) -> Floats:
    """Return min(μ, 1 − μ) for the log odds `eta`, to full relative precision."""
    odds = np.exp(-np.abs(eta))
    return odds / (1 + odds)


def _compute_logistic_derivative(eta: Floats) -> Floats:
    probability = compute_smaller_probability(eta)
    return probability * (1 - probability)


IDENTITY = Link(np.positive, np.positive, np.ones_like)
LOG = Link(np.log, np.exp, np.exp)
# The lambdas defer the import of SciPy to the first use.
LOGIT = Link(
    lambda mean: import_module("scipy.special").logit(mean),
    lambda eta: import_module("scipy.special").expit(eta),
    _compute_logistic_derivative,
)
