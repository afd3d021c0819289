"""Intervals that are valid for every β with ‖β‖ ≤ `bound` (Armstrong, Kolesár and Kwon 2020).

For θ = a'b, the ridge estimate at any κ is rescaled to be unbiased along a. What bias remains comes from the
rest of b, and so is at most B = C·‖Ma/M_aa − a‖ with M = V·diag(h(κ))·V'. The interval is widened to allow
for that, and κ is the one that minimizes its width.
"""

from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Floats, sum_squares
from ridgekit.inference.target import TargetInference
from ridgekit.selection.criteria import find_threshold_k
from ridgekit.solvers.contrasts import Contrasts


def _compute_excess_quantile(ratio: Floats, df: float, level: float) -> Floats:
    """Return q − B/se for `ratio` = B/se, where P(|T + B/se| ≤ q) = `level`.

    It decreases from the two-sided t quantile to the one-sided one.
    """
    from scipy.special import stdtr, stdtrit

    one_sided, two_sided = stdtrit(df, level), stdtrit(df, (1 + level) / 2)

    def has_coverage(shifted_margin: Floats) -> np.ndarray:
        margin = one_sided + (shifted_margin - 1)
        return stdtr(df, margin) - stdtr(df, -margin - 2 * ratio) >= level

    return (
        one_sided
        - 1
        + find_threshold_k(has_coverage, np.ones(len(ratio)), np.full(len(ratio), 1 + two_sided - one_sided))
    )


@dataclass(frozen=True, eq=False)
class BiasAware:
    inference: TargetInference
    bound: float

    def compute_limits(self, contrasts: Contrasts, level: float, added_variance: Floats) -> Floats:
        s, sigma, row_space2 = self.inference.spectrum, np.sqrt(self.inference.sigma2), contrasts.row_space**2
        df, eigenvalues = s.residual_df or s.m, s.eigenvalues
        ks = np.r_[0.0, np.geomspace(1e-4 * eigenvalues[-1], 1e4 * eigenvalues[0], 200) if s.rank else []]
        h, unpenalized = s.compute_shrinkage_factors(ks), sum_squares(contrasts.unpenalized.T)
        is_unbounded = (contrasts.null_space == np.inf) | (
            (contrasts.null_space > 0) & ~row_space2.any(axis=1)
        )
        null_space = np.where(is_unbounded, 0.0, contrasts.null_space)
        norm2 = (row_space2.sum(axis=1) + null_space)[:, None]
        shrinkage = np.divide(row_space2 @ h, norm2, out=np.ones((len(norm2), len(ks))), where=norm2 > 0)
        se = sigma * np.sqrt(unpenalized[:, None] + row_space2 @ (h**2 / eigenvalues[:, None]) / shrinkage**2)
        se = np.maximum(se, 1e-200)

        # Select κ by half-widths that are interpolated, and then compute the exact one there.
        bias = self.bound * np.sqrt(np.maximum(row_space2 @ h**2 / shrinkage**2 - norm2, 0.0))
        ratios = np.r_[0.0, np.geomspace(1e-3, 1e3, 60)]
        half_widths = bias + se * np.interp(bias / se, ratios, _compute_excess_quantile(ratios, df, level))
        rows, best = np.arange(len(unpenalized)), np.argmin(half_widths, axis=1)

        filter_factors, se = h.T[best] / shrinkage[rows, best, None], se[rows, best]
        bias = self.bound * np.sqrt((row_space2 * (filter_factors - 1) ** 2).sum(axis=1) + null_space)
        half_width = np.where(
            is_unbounded, np.inf, bias + se * _compute_excess_quantile(bias / se, df, level)
        )
        center = contrasts.base[:, 0] + (contrasts.row_space * filter_factors) @ (s.z[:, 0] / s.d)
        return np.column_stack([center, center - half_width, center + half_width])
