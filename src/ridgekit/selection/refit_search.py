"""A search for k in which each value costs a fit: scan past the criterion's minimum, and interpolate."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.errors import ConvergenceError
from ridgekit.selection.interface import Curve
from ridgekit.solvers.irls.likelihood import Likelihood
from ridgekit.solvers.irls.newton import Optimum, minimize_penalized_deviance

STEP = 0.7
"""The step in log k. A spline through such points locates a minimum to about 0.01."""

_STEPS_PAST_MINIMUM = 3

RefitCriterion = Callable[[float], tuple[float, float]]
"""A function from k to the criterion's value and its standard error, or 0."""


class WarmStarts:
    """Fits at successive k, each started from the first or the latest fit, whichever is nearer in log k."""

    def __init__(self, likelihood: Likelihood, initial_fit: Optimum | None = None) -> None:
        self.likelihood, self._cached_fits = likelihood, [] if initial_fit is None else [initial_fit]

    def fit_at(self, k: float) -> Optimum:
        def compute_distance(other: Optimum) -> float:
            return abs(np.diff(np.log(np.clip([k, other.k], 1e-300, 1e300)))[0])

        warm_start = min(self._cached_fits, key=compute_distance, default=None)
        optimum = minimize_penalized_deviance(self.likelihood, k, warm_start)
        self._cached_fits = (
            [optimum]
            if not self._cached_fits or self._cached_fits[0].k == np.inf
            else [self._cached_fits[0], optimum]
        )
        return optimum


def scan_criterion(
    criterion: RefitCriterion,
    name: str,
    start: float,
    k_range: tuple[float, float],
    steps_past_minimum: int = _STEPS_PAST_MINIMUM,
) -> Curve:
    """Evaluate `criterion` on a lattice through `start`, to `steps_past_minimum` on each side of its minimum.

    Toward larger k the scan also continues until the value has increased by one standard error.
    """
    min_index, max_index = np.log(np.array(k_range) / start) / STEP
    evaluations: dict[int, tuple[float, float]] = {}
    for direction, index in (1, 0), (-1, -1):
        while not index or min_index <= index <= max_index:
            try:
                evaluations[index] = criterion(start * float(np.exp(STEP * index)))
            except ConvergenceError:
                if direction > 0:
                    raise
                break
            best_index = min(evaluations, key=evaluations.__getitem__)
            has_increased = direction < 0 or evaluations[index][0] > sum(evaluations[best_index])
            if has_increased and direction * (index - best_index) >= steps_past_minimum:
                break
            index += direction
    indices = sorted(evaluations)
    return build_curve(
        name, start * np.exp(STEP * np.array(indices)), [evaluations[index] for index in indices]
    )


def build_curve(name: str, ks: Floats, evaluations: list[tuple[float, float]]) -> Curve:
    values, errors = np.array(evaluations).T[:, :, None]
    return Curve(name, ks, values, errors if errors.any() else None)


def interpolate_curve(curve: Curve) -> Curve:
    """Return `curve` on a fine mesh, by a cubic spline in log k."""
    from scipy.interpolate import CubicSpline

    is_finite = np.isfinite(curve.values[:, 0])
    if np.count_nonzero(is_finite) < 2:
        return curve
    log_ks = np.log(curve.ks[is_finite])
    mesh = np.linspace(log_ks[0], log_ks[-1], 100 * len(log_ks) - 99)
    # A held-out deviance can rise by orders of magnitude, which a spline of its logarithm does not overshoot.
    values = np.exp(CubicSpline(log_ks, np.log(np.maximum(curve.values[is_finite], 1e-300)))(mesh))
    errors = None if curve.errors is None else np.interp(mesh, log_ks, curve.errors[is_finite, 0])[:, None]
    return Curve(curve.name, np.exp(mesh), values, errors)


def find_minimum(curve: Curve) -> float:
    """Return the minimizing k from the nearest points only, so it is independent of the scan's start."""
    best_index = int(curve.values.argmin())
    window = slice(max(best_index - _STEPS_PAST_MINIMUM, 0), best_index + _STEPS_PAST_MINIMUM + 1)
    mesh = interpolate_curve(Curve(curve.name, curve.ks[window], curve.values[window]))
    return float(mesh.ks[mesh.values.argmin()])


def find_largest_within(curve: Curve, tolerance: float) -> float:
    """Return the largest k whose value is within `tolerance` of the minimum."""
    return float(curve.ks[curve.values[:, 0] <= curve.values.min() + tolerance][-1])
