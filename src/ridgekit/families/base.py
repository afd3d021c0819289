"""The interface of a response distribution.

`y` has one entry per row. The linear predictor `eta` has one column, or one per class if `per_class`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats
from ridgekit.families.links import Link
from ridgekit.families.metrics import Metric, evaluate_metrics

Label = str | int | float | bool
"""The label of a class."""


class WorkingTerms(NamedTuple):
    """The rows' Fisher information Σ wⱼ·aⱼaⱼ' and score Σ sⱼ·aⱼ in η, as sums of uncorrelated components."""

    weights: Floats
    """w: (rows, components)."""
    scores: Floats
    """s: (rows, components)."""
    directions: Floats | None = None
    """a: (rows, components, classes). None if there is one component."""


class Family(ABC):
    """A loss with a link. A subclass defines the deviance and, unless the link is canonical, the variance."""

    name: ClassVar[str]
    title: ClassVar[str]
    """The model's name in a heading."""
    link: ClassVar[Link]
    metrics: ClassVar[Mapping[str, Metric]]
    """The held-out metrics by name. The first is the one that the fit minimizes."""
    ratio_name: ClassVar[str] = ""
    """The name of exp(slope)."""
    response_range: ClassVar[str] = "finite"
    """The responses that `is_valid_response` accepts, for error messages."""
    unpenalized_name: ClassVar[str] = "maximum likelihood"
    is_least_squares: ClassVar[bool] = False
    """Whether the loss is quadratic in η. Reweighting then converges in one step, and is skipped."""
    is_discrete: ClassVar[bool] = False
    """Whether the responses count events, so that the nominal dispersion is 1. Otherwise it is estimated."""
    is_probability: ClassVar[bool] = False
    per_class: ClassVar[bool] = False
    """Whether each class has its own coefficients."""

    def is_valid_response(self, y: Floats) -> NDArray[np.bool_]:
        return np.isfinite(y)

    @abstractmethod
    def compute_deviance(self, y: Floats, eta: Floats) -> Floats:
        """Return the unit deviance of each row."""

    def compute_variance(self, eta: Floats) -> Floats | None:
        """Return the variance function V(μ), or None if the link is canonical, so that V(μ) = dμ/dη."""
        return None

    @np.errstate(over="ignore")
    def compute_mean(self, eta: Floats) -> Floats:
        return self.link.invert(eta)

    def compute_residuals(self, y: Floats, eta: Floats) -> Floats:
        """Return y − μ, in the shape of `eta`."""
        return y[:, None] - self.compute_mean(eta)

    def compute_score(self, y: Floats, eta: Floats) -> Floats:
        """Return −½·∂deviance/∂η = (y − μ)·(dμ/dη)/V(μ)."""
        residuals, variance = self.compute_residuals(y, eta), self.compute_variance(eta)
        return residuals if variance is None else residuals * self.link.differentiate(eta) / variance

    def compute_working_terms(self, y: Floats, eta: Floats) -> WorkingTerms:
        """Return the working weights (dμ/dη)²/V(μ) and the scores."""
        derivative, variance = self.link.differentiate(eta), self.compute_variance(eta)
        return WorkingTerms(
            derivative if variance is None else derivative**2 / variance, self.compute_score(y, eta)
        )

    def compute_metrics(
        self, y: Floats, predictions: Floats, weights: Floats, *ranking: Floats
    ) -> dict[str, Floats]:
        """Return each of `metrics`, with one entry per column of `y`, as in `evaluate_metrics`."""
        means, *ranked = (values if self.per_class else values[:, 0] for values in (predictions, *ranking))
        values = evaluate_metrics(self.metrics, y[:, 0], means, weights, ranked)
        return {name: np.array([value]) for name, value in values.items()}
