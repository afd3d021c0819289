"""Cubic B-splines on knots at quantiles, extrapolated linearly beyond the boundary knots, and their penalty.

On evenly spaced knots they are the P-splines of Eilers and Marx (1996).
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ridgekit.backend.arrays import Floats, Indices

DEFAULT_BASIS_SIZE = 10
"""The default number of B-splines, as in mgcv."""
BASIS_SIZES = range(4, 501)

MAX_SAMPLE_SIZE = 2**15
"""The quantiles of a sample of this size have a standard error of at most 0.3% in rank."""
_TIE_TOLERANCE = 1e-14
"""Values within this relative distance, such as 0.3 and 0.1 + 0.2, differ only by rounding error."""


def sample_distinct_values(x: Floats) -> Floats:
    """Return the minimum and maximum of `x`, and its `MAX_SAMPLE_SIZE` distinct values of lowest hash.

    This bottom-k sketch does not depend on the order of `x`, and the sketch of concatenated sketches is
    that of all their values. The hash is the finalizer of SplitMix64.
    """
    values = np.unique(x + 0.0)  # adding 0.0 converts −0.0, which has another hash
    if len(values) <= MAX_SAMPLE_SIZE:
        return values
    hashes = values.view(np.uint64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes = (hashes ^ hashes >> np.uint64(shift)) * np.uint64(multiplier)
    return np.union1d(values[[0, -1]], values[np.argpartition(hashes, MAX_SAMPLE_SIZE)[:MAX_SAMPLE_SIZE]])


@np.errstate(all="ignore")
def compute_knots(distinct_values: Floats, knot_count: int) -> Floats:
    """Return evenly spaced quantiles of the sorted `distinct_values`, so that ties cannot repeat a knot."""
    magnitudes = np.maximum(np.abs(distinct_values), np.median(np.abs(distinct_values)))
    is_resolved = np.diff(distinct_values, append=np.inf) > _TIE_TOLERANCE * magnitudes
    return np.quantile(distinct_values[is_resolved], np.linspace(0, 1, knot_count))


def are_valid_knots(knots: Sequence[float]) -> bool:
    """Return whether `knots` increase by steps that float64 can resolve relative to their range."""
    return all(upper - lower > 1e-16 * abs(knots[-1] - knots[0]) for lower, upper in pairwise(knots))


def _extend_knots(knots: Sequence[float]) -> Floats:
    """Return `knots` with the first and the last interval repeated twice beyond them."""
    return np.pad(
        knots, 2, "linear_ramp", end_values=(3 * knots[0] - 2 * knots[1], 3 * knots[-1] - 2 * knots[-2])
    )


def compute_greville_abscissae(knots: Sequence[float]) -> Floats:
    """Return the B-spline coefficients of a straight line, 0 at the median knot to limit cancellation."""
    return np.convolve(_extend_knots(knots) - np.median(knots), np.full(3, 1 / 3), "valid")


def evaluate_b_splines(x: Floats, knots: Sequence[float]) -> tuple[Indices, Floats]:
    """Return the index of the first nonzero B-spline at each `x`, and the (4, n) nonzero values."""
    t, clipped = _extend_knots(knots), np.clip(x, knots[0], knots[-1])
    first_indices = np.searchsorted(t[3:-3], clipped, side="right")
    local_knots = [t[j:][first_indices] for j in range(6)]
    splines = np.zeros((4, len(x)))
    splines[0] = 1.0
    # De Boor's recurrence evaluates the blossom, which is affine in each argument. With the arguments
    # (clipped, clipped, clipped + 3·excess) it is the tangent at `clipped`.
    for degree, point in enumerate([clipped, clipped, clipped + 3 * (x - clipped)], start=1):
        for j in reversed(range(degree)):
            lower, upper = local_knots[3 + j - degree], local_knots[3 + j]
            increment = splines[j] * (point - lower) / (upper - lower)
            splines[j + 1] += increment
            splines[j] -= increment
    return first_indices, splines
