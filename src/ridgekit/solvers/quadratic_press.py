"""The leave-one-out sum of squares of very many targets, without forming each residual at each k.

With w = 1/(1 − h)² and c = g∘z, it is Σw·(e₀ + Uc)² = Σw·e₀² + 2c'U'We₀ + c'(U'WU)c. Only the cross term
needs a product of the rows with all the targets. Since U'e₀ = 0, a reference weight at each k may be
subtracted from W in that term. The difference is small and smooth in k, so it has low numerical rank, and its
minor modes need only float32. With 5,000 targets, the fit is up to 4.2 times faster than by the direct sum.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import EPS, Floats, cross_multiply, split_range
from ridgekit.backend.threads import map_merge
from ridgekit.solvers.spectrum import Spectrum

_FLOAT32_UNIT_ROUNDOFF = 2.0**-24
_TARGETS_PER_CHUNK = 256
_MAX_GRAM_ELEMENTS = 2**25


@dataclass(frozen=True, eq=False)
class QuadraticPress:
    z: Floats
    g: Floats
    reference_weights: Floats
    """The weight w of a row of average leverage, at each k."""
    weight_tolerance: float
    """The error allowed in a weight, which is no more than that of the eigenvalues."""

    @classmethod
    def try_create(cls, spectrum: Spectrum, g: Floats) -> QuadraticPress | None:
        """Return the expansion if it is cheaper: target_count ≥ rank, and most leverages are low."""
        n, rank, k_count = spectrum.n, spectrum.rank, g.shape[1]
        is_cheaper = spectrum.target_count >= max(rank, 32) and n >= 3 * (spectrum.q + rank) and k_count > 8
        if not is_cheaper or not 0 < k_count * rank**2 <= _MAX_GRAM_ELEMENTS:
            return None
        reference_weights = (n / (spectrum.residual_df + g.sum(axis=0))) ** 2
        tolerance = float(np.clip(EPS * (spectrum.d[0] / spectrum.d[-1]) ** 2, 1e-14, 1e-12))
        return cls(spectrum.z, g, reference_weights, tolerance)

    def sum_terms(
        self, u: Floats, e0: Floats, m0: Floats, leverage_drop: Floats, row_mask: Floats
    ) -> list[Floats]:
        """Return the first two terms minus Σ(e₀/m₀)², and U'WU at each k, over the rows in `row_mask`.

        1 − h is m₀ + leverage_drop.
        """
        m0 = np.where(row_mask, m0, 1.0)
        w = row_mask / (m0 + leverage_drop) ** 2
        excess = (-w * leverage_drop * (2 * m0 + leverage_drop) / m0**2).T @ e0**2
        modes, d, vt = np.linalg.svd(w - self.reference_weights, full_matrices=False)
        is_significant, needs_float64 = (
            d / np.sqrt(w.size) > self.weight_tolerance / error for error in (1.0, _FLOAT32_UNIT_ROUNDOFF)
        )
        for dtype, mask in (np.float64, needs_float64), (np.float32, is_significant & ~needs_float64):
            if mask.any():
                excess += 2 * self._compute_cross_term(u, e0, modes[:, mask], d[mask, None] * vt[mask], dtype)
        weighted_bases = (u * sqrt_w[:, None] for sqrt_w in np.sqrt(w.T))
        return [excess, np.array([cross_multiply(basis, basis) for basis in weighted_bases])]

    def _compute_cross_term(
        self, u: Floats, e0: Floats, modes: Floats, loadings: Floats, dtype: type
    ) -> Floats:
        """Return c'U'We₀ at each k for each target, where W = modes·loadings."""
        weighted_basis = np.multiply(modes.T[:, None, :], u.T, dtype=dtype).reshape(-1, len(u))
        magnitudes = np.abs(e0).max(axis=0) + 1e-300  # normalizes `e0` into the range of float32
        cross_term = np.empty((self.g.shape[1], len(magnitudes)))
        for targets in split_range(len(magnitudes), _TARGETS_PER_CHUNK):
            normalized = (e0[:, targets] / magnitudes[targets]).astype(dtype, copy=False)
            products = (weighted_basis @ normalized).reshape(len(loadings), len(self.z), -1)
            cross_term[:, targets] = np.einsum(
                "sk,skt->kt", loadings, self.g.T @ (products * self.z[:, targets])
            )
        return cross_term * magnitudes

    def compute_quadratic_term(self, grams: Floats) -> Floats:
        """Return c'(U'WU)c at each k for each target, given the `grams` U'WU summed over all the rows."""
        grams = grams * self.g.T[:, :, None] * self.g.T[:, None, :]
        panels = [
            (rows, grams[:, rows, : rows.stop].reshape(-1, rows.stop))
            for rows in split_range(len(self.z), 64)
        ]

        def process_targets(targets: slice) -> list[Floats]:
            z = np.ascontiguousarray(self.z[:, targets])
            total = np.zeros((len(grams), z.shape[1]))
            for rows, panel in panels:
                # The matrices are symmetric, so the entries left of the diagonal blocks count twice.
                doubled = np.vstack([2 * z[: rows.start], z[rows]])
                total += np.einsum(
                    "kjt,jt->kt", (panel @ doubled).reshape(len(grams), -1, z.shape[1]), z[rows]
                )
            return [total]

        return np.hstack(
            map_merge(process_targets, operator.iadd, list(split_range(self.z.shape[1], _TARGETS_PER_CHUNK)))
        )
