"""A low-rank form of the filter factors, which evaluates many k for many targets at the cost of a few."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Floats, Matrix, get_namespace, multiply_on_device, to_device
from ridgekit.linalg.gram_factorization import MAX_GRAM_CONDITION
from ridgekit.solvers.spectrum import Spectrum


@dataclass(frozen=True, eq=False)
class LowRankFilters:
    """A (rank, len(ks)) matrix of filter factors, as modes·loadings. `loadings` of None is the identity.

    The factors are smooth in both λ and k, so 12 to 24 modes span them to working precision.
    """

    modes: Floats
    loadings: Floats | None = None

    @classmethod
    def from_factors(cls, factors: Floats, spectrum: Spectrum) -> LowRankFilters:
        """Return the truncated SVD of `factors` if it is accurate and cheaper, or else `factors` itself."""
        eigenvalues, is_small = (
            spectrum.eigenvalues,
            spectrum.target_count * spectrum.n < 2000 or spectrum.rank < 64,
        )
        if is_small or eigenvalues[0] > MAX_GRAM_CONDITION * eigenvalues[-1]:
            return cls(factors)
        scales = np.maximum(factors.max(axis=0), 1e-300)
        u, d, vt = np.linalg.svd(factors / scales, full_matrices=False)
        mode_count = np.count_nonzero(d > 1e-14 * d[0])
        # Each mode costs one product with the rows and one with the loadings.
        if not 0 < mode_count * sum(factors.shape) < 0.9 * factors.size:
            return cls(factors)
        return cls(u[:, :mode_count] * d[:mode_count], vt[:mode_count] * scales)

    def apply_modes(self, rows: Matrix, z: Matrix) -> Matrix:
        """Return rows·(mode∘z) for each target and mode, of shape (len(rows), targets, modes)."""
        xp, (rank, target_count), mode_count = get_namespace(rows), z.shape, self.modes.shape[1]
        filtered = to_device(rows, z)[:, :, None] * to_device(rows, self.modes)[:, None, :]
        product = rows @ xp.reshape(filtered, (rank, target_count * mode_count))
        return xp.reshape(product, (rows.shape[0], target_count, mode_count))

    def combine_modes(self, values: Matrix) -> Matrix:
        """Convert the last axis of `values` from modes to values of k."""
        if self.loadings is None:
            return values
        xp, (*leading_shape, mode_count) = get_namespace(values), values.shape
        return xp.reshape(
            multiply_on_device(xp.reshape(values, (-1, mode_count)), self.loadings), (*leading_shape, -1)
        )
