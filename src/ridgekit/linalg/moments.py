"""Column moments up to the fourth. Those of two sets of rows merge exactly (Pébay 2008)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats, cross_multiply, is_sparse, subtract_origin
from ridgekit.datasets import Block, get_row_weights
from ridgekit.linalg.accumulation import estimate_origin


@dataclass(frozen=True, eq=False)
class ColumnMoments:
    origin: Floats
    power_sums: Floats
    """Σw·(x − origin)ʲ for j from 0 to 4, with a row for each j. They are not finite if x⁴ overflows."""

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def from_block(cls, block: Block) -> ColumnMoments:
        origin = estimate_origin(block.sample_rows().x)

        def sum_powers(chunk: Block) -> Floats:
            x, weights = subtract_origin(chunk.x, origin), get_row_weights(chunk)[:, None]
            sums, power = [np.full(chunk.p, weights.sum()), cross_multiply(x, weights)[:, 0]], x
            for _ in range(3):
                power = power.multiply(x) if is_sparse(x) else power * x
                sums.append(cross_multiply(power, weights)[:, 0])
            return np.array(sums)

        return cls(origin, block.map_reduce(sum_powers, np.add, 0 if is_sparse(block.x) else 2 * block.p))

    @np.errstate(over="ignore", invalid="ignore")
    def shift_origin(self, origin: Floats) -> ColumnMoments:
        """Return the same moments about `origin`, by the binomial theorem."""
        sums, shift = self.power_sums.copy(), self.origin - origin
        for order in range(1, 5):
            sums[order:] += shift * sums[order - 1 : -1]
        return ColumnMoments(origin, sums)

    def __add__(self, other: ColumnMoments) -> ColumnMoments:
        return ColumnMoments(self.origin, self.power_sums + other.shift_origin(self.origin).power_sums)

    @np.errstate(all="ignore")
    def compute_kurtosis(self, center: Floats) -> Floats:
        """Return m₄/m₂² about `center`, which is 3 for a normal column and NaN for a constant one."""
        total_weight, _, squares, _, fourth_powers = self.shift_origin(center).power_sums
        return total_weight * (fourth_powers / squares) / squares


def has_indicator_variance(means: Floats, variances: Floats) -> NDArray[np.bool_]:
    """Return whether each variance is m·(1 − m) for its mean m, as that of a 0/1 column is."""
    return np.abs(means * (1 - means) - variances) < 1e-9 * variances
