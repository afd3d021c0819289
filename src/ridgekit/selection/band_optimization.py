"""The minimization of a criterion over θ = 1/k for each band."""

from __future__ import annotations

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.selection.band_likelihood import BandCriterion

MAX_LOG_SCALE = 45.0
"""The maximum of log(1 + θλ). Above it, k is too small relative to the eigenvalue λ to differ from zero."""

_RESTART_VALUES = (4.0, 9.0, 14.0)
_MIN_RESTART_GAIN = 1e-3
"""A band with θ near 0 is probed at these values of log(1 + θλ). A gain this large restarts the search."""

_DEVIATION_WEIGHT = 0.1
"""A tenth of the REML k then costs about 0.5, where AIC's penalty per parameter is 2."""

_TIGHT_TOLERANCE, LOOSE_TOLERANCE = 1e-5, 1e-2
"""The gradient tolerances of a search. Held-out error is too noisy to need the tight one."""


def add_deviation_penalty(
    criterion: BandCriterion, reml_theta: Floats, leading_eigenvalues: Floats
) -> BandCriterion:
    """Return `criterion` plus a small penalty for shrinking a band less than `reml_theta` does.

    Held-out error is flat in the k of a band that needs little shrinkage, so that k could otherwise go to 0.
    """

    def evaluate_penalized(theta: Floats) -> tuple[float, Floats]:
        value, gradient = criterion(theta)
        excess = np.maximum(
            np.log1p(theta * leading_eigenvalues) - np.log1p(reml_theta * leading_eigenvalues), 0.0
        )
        return value + _DEVIATION_WEIGHT * excess @ excess, gradient + 2 * _DEVIATION_WEIGHT * excess / (
            theta + 1 / leading_eigenvalues
        )

    return evaluate_penalized


def optimize_theta(
    criterion: BandCriterion,
    leading_eigenvalues: Floats,
    start: Floats,
    gradient_tolerance: float = _TIGHT_TOLERANCE,
) -> Floats:
    """Minimize `criterion` by L-BFGS-B over each band's log(1 + θλ), where λ is its leading eigenvalue.

    For a relevant band that parameter is log θ. Unlike log θ it is linear near 0, so an irrelevant band
    reaches 0 in a few steps, and a band that reached 0 prematurely still has a nonzero gradient.
    """
    from scipy.optimize import minimize

    def evaluate_objective(log_scale: Floats) -> tuple[float, Floats]:
        value, gradient = criterion(np.expm1(log_scale) / leading_eigenvalues)
        return value, gradient * np.exp(log_scale) / leading_eigenvalues

    def run_lbfgs(log_scale: Floats) -> tuple[float, Floats]:
        result = minimize(
            evaluate_objective,
            log_scale,
            jac=True,
            method="L-BFGS-B",
            bounds=[(0.0, MAX_LOG_SCALE)] * len(log_scale),
            options={"ftol": 1e-12, "gtol": gradient_tolerance, "maxcor": 30},
        )
        return result.fun, result.x

    min_value, log_scale = run_lbfgs(np.clip(np.log1p(start * leading_eigenvalues), 1.0, MAX_LOG_SCALE))
    # A smooth term with no slow trend has a local minimum at θ = 0.
    for b in np.flatnonzero(log_scale < 1.0):
        for restart_value in _RESTART_VALUES:
            restart = np.where(np.arange(len(log_scale)) == b, restart_value, log_scale)
            if log_scale[b] < 1.0 and evaluate_objective(restart)[0] < min_value - _MIN_RESTART_GAIN:
                min_value, log_scale = run_lbfgs(restart)
    return np.expm1(log_scale) / leading_eigenvalues


def pool_bands(
    criterion: BandCriterion,
    leading_eigenvalues: Floats,
    theta: Floats,
    shared_theta: float,
    band_cost: float,
) -> Floats:
    """Return θ with one shared value, except for bands whose own θ reduces `criterion` by `band_cost` each.

    `theta` is the optimum without sharing, and `shared_theta` the initial shared value. Bands are freed in
    descending order of the criterion's increase when they are removed.
    """
    band_count, min_value = len(theta), criterion(theta)[0]
    order = np.argsort(
        [-criterion(theta * (np.arange(band_count) != b))[0] for b in range(band_count)], kind="stable"
    )
    cost, best = min_value + band_cost * (band_count - 1), theta
    for free_count in range(band_count - 1):
        if min_value + band_cost * free_count >= cost:
            break
        groups = np.full(band_count, free_count)
        groups[order[:free_count]] = np.arange(free_count)
        scales = np.r_[leading_eigenvalues[order[:free_count]], leading_eigenvalues[order[free_count:]].max()]
        start = np.r_[theta[order[:free_count]], shared_theta]
        candidate = optimize_theta(_group_parameters(criterion, groups), scales, start, LOOSE_TOLERANCE)[
            groups
        ]
        if (value := criterion(candidate)[0] + band_cost * free_count) < cost:
            cost, best = value, candidate
    return best


def _group_parameters(criterion: BandCriterion, groups: Indices) -> BandCriterion:
    def evaluate_grouped(theta: Floats) -> tuple[float, Floats]:
        value, gradient = criterion(theta[groups])
        return value, np.bincount(groups, gradient).astype(np.float64)

    return evaluate_grouped
