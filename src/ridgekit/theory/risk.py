"""The mean squared error of ridge at a fixed k, and the values of k that minimize or bound it.

With α the true coefficients in the eigenvector basis, h = λ/(λ+k) and g = 1 − h, direction i contributes a
variance of σ²hᵢ²/λᵢ and a squared bias of gᵢ²αᵢ² (Hoerl and Kennard 1970).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.selection.criteria import FINE_STEP, SearchGrid, find_threshold_k
from ridgekit.solvers.spectrum import Spectrum


@dataclass(frozen=True, eq=False)
class Risk:
    """The expected value of Σ weightᵢ·(errorᵢ)².

    The compute_* methods return shape (len(ks), targets). `sufficient_k` and find_* require a single target.
    """

    spectrum: Spectrum
    alpha2: Floats
    """α², of shape (rank, targets)."""
    sigma2: Floats
    weights: Floats
    null_space_bias2: float = 0.0
    """The squared bias in the null space of the design, which does not depend on k."""
    unpenalized_variance: float = 0.0
    """The variance that the unpenalized columns add, divided by σ²."""

    @classmethod
    def from_spectrum(cls, spectrum: Spectrum, sigma2: Floats, null_space_bias2: float = 0.0) -> Self:
        """Return E‖b(k) − b‖² on the correlation scale, with b the least-squares solution of `spectrum`."""
        alpha2 = spectrum.z2 / spectrum.eigenvalues[:, None]
        return cls(spectrum, alpha2, sigma2, np.ones(spectrum.rank), null_space_bias2)

    def to_prediction_risk(self) -> Self:
        """Return the squared error of the fitted means, as a weighted average over the design's rows."""
        weight_sum = self.spectrum.coordinates.total_weight
        return replace(
            self,
            weights=self.spectrum.eigenvalues / weight_sum,
            null_space_bias2=0.0,
            unpenalized_variance=self.spectrum.q / weight_sum,
        )

    def compute_variance(self, ks: Floats) -> Floats:
        penalized = (self.weights / self.spectrum.eigenvalues) @ self.spectrum.compute_shrinkage_factors(
            ks
        ) ** 2
        return np.outer(self.unpenalized_variance + penalized, self.sigma2)

    def compute_squared_bias(self, ks: Floats) -> Floats:
        g = self.spectrum.compute_residual_factors(ks)
        return self.null_space_bias2 + (g.T**2 * self.weights) @ self.alpha2

    def compute_mse(self, ks: Floats) -> Floats:
        return self.compute_variance(ks) + self.compute_squared_bias(ks)

    def compute_variance_reduction(self, ks: Floats) -> Floats:
        """Return variance(0) − variance(k), with 1 − h² written as g(1 + h) to avoid cancellation."""
        g, h = self.spectrum.compute_residual_factors(ks), self.spectrum.compute_shrinkage_factors(ks)
        return np.outer((self.weights / self.spectrum.eigenvalues) @ (g * (1 + h)), self.sigma2)

    @property
    def sufficient_k(self) -> float:
        """σ²/max α², below which the MSE of every direction is decreasing."""
        max_alpha2 = self.alpha2.max(initial=0.0)
        return float(self.sigma2[0] / max_alpha2) if max_alpha2 else np.inf

    def find_improving_intervals(self) -> list[tuple[float, float]]:
        """Return the intervals of k on which MSE(k) < MSE(0). The curve may cross MSE(0) more than once."""
        if not self.sigma2[0] or not self.spectrum.rank:
            return []
        compute_added_bias2 = replace(self, null_space_bias2=0.0).compute_squared_bias
        crossings = self._find_transitions(
            lambda ks: (self.compute_variance_reduction(ks) - compute_added_bias2(ks))[:, 0] > 0
        )
        endpoints = [0.0, *crossings.tolist(), np.inf]
        return list(zip(endpoints[::2], endpoints[1::2], strict=False))

    def find_best_k(self) -> float:
        """Return the k of minimum MSE, from the roots of dMSE/dk = 2Σ weight·λ(kα² − σ²)/(λ+k)³."""
        if not self.sigma2[0] or not self.spectrum.rank:
            return 0.0

        def is_decreasing(ks: Floats) -> np.ndarray:
            g, h = self.spectrum.compute_residual_factors(ks), self.spectrum.compute_shrinkage_factors(ks)
            return self.weights @ (h * g**2 * (ks * self.alpha2 - self.sigma2)) < 0

        minima = np.append(self._find_transitions(is_decreasing), np.inf)[::2]
        return float(minima[np.argmin(self.compute_mse(minima))])

    def _find_transitions(self, predicate: Callable[[Floats], np.ndarray]) -> Floats:
        """Return each k at which `predicate` changes, ascending. It must be true below `sufficient_k`."""
        min_k = self.sufficient_k / 2
        if min_k == np.inf:
            return np.empty(0)
        ks = SearchGrid.from_range(min_k, 1e12 * max(min_k, self.spectrum.eigenvalues[0]), FINE_STEP / 4).ks
        is_true = predicate(ks)
        lower = np.flatnonzero(is_true[:-1] != is_true[1:])
        if not len(lower):
            return np.empty(0)
        return find_threshold_k(lambda k: predicate(k) != is_true[lower], ks[lower], ks[lower + 1])
