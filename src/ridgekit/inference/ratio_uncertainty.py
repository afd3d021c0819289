"""The error in a mean that is due to estimating the bands' ratios (Kackar and Harville 1984).

Wide data determines a band's variance poorly, and a band that is switched off adds nothing to an interval.
So the posterior of the mean is averaged over the sampling distribution of the REML variances.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.inference.error_variance import compute_conditional_sigma2
from ridgekit.inference.intervals import Pivot, build_laplace_pivot, compute_t_limits
from ridgekit.inference.variance_components import estimate_by_reml
from ridgekit.selection.band_likelihood import BandKernels
from ridgekit.solvers.contrasts import Combinations
from ridgekit.solvers.problem import Problem, solve_problem


def _iter_sigma_points(untuned: Problem) -> Iterator[Floats]:
    """Yield equally weighted points with the REML estimates' mean and covariance, reflected at 0.

    Each has σ²/k for each band, and then σ². The covariance is the inverse of Fisher's information,
    ½·tr(V⁻¹KᵢV⁻¹Kⱼ), where the noise has the kernel I.
    """
    s, (tuned, k) = untuned.informative_spectrum, estimate_by_reml(untuned)
    kernels, ks = (
        BandKernels.from_spectrum(s, untuned.penalty),
        tuned.spectrum.clip_to_positive(np.array([k])),
    )
    ratios = np.ones(kernels.band_count) if tuned.penalty.band_ratios is None else tuned.penalty.band_ratios
    estimate = (
        np.r_[1 / (ks * ratios), 1.0] * compute_conditional_sigma2(tuned.informative_spectrum, ks)[0, 0]
    )
    # A variance times its kernel's trace is its term of tr(V). In those units the information is well scaled.
    traces = np.r_[np.where(kernels.traces > 0, kernels.traces, 1.0), s.m]
    estimate[-1] = max(estimate[-1], 1e-6 * (estimate @ traces) / s.m)  # so that V is invertible
    precision = np.linalg.inv(kernels.compute_weighted_sum(estimate[:-1]) + estimate[-1] * np.eye(s.rank))
    products = (
        precision @ kernels.compute_weighted_sum(unit) @ precision for unit in np.eye(kernels.band_count)
    )
    information = np.array(
        [
            np.r_[kernels.compute_inner_products(m), m.trace()]
            for m in chain(products, [precision @ precision])
        ]
    )
    information[-1, -1] += s.residual_df / estimate[-1] ** 2
    eigenvalues, directions = np.linalg.eigh(information / np.outer(traces, traces) / 2)
    # No component can be more uncertain than the total variance is large.
    deviations = np.minimum(np.sqrt(len(traces) / np.maximum(eigenvalues, 1e-300)), estimate @ traces)
    for step in (directions * deviations).T / traces:
        yield from (np.abs(estimate + step), np.abs(estimate - step))


def build_ratio_pivots(problem: Problem) -> list[Pivot]:
    """Return the posterior of the single-target `problem` at each of 2·(bands + 1) sets of variances."""
    untuned, pivots = problem.with_penalty(problem.penalty.reset_tuning()), []
    for point in _iter_sigma_points(untuned):
        *variances, sigma2 = np.maximum(point, 1e-100 * point.max())
        candidate = problem.with_penalty(
            replace(problem.penalty, band_ratios=max(variances) / np.array(variances))
        )
        pivots.append(
            build_laplace_pivot(solve_problem(candidate, np.array([sigma2 / max(variances)])), sigma2)
        )
    return pivots


def widen_limits(
    limits: Floats, pivots: list[Pivot], means: Combinations, predictions: Floats, level: float
) -> Floats:
    """Widen the center, lower and upper `limits` of `means` to the error of `predictions` under `pivots`."""
    centers, errors = np.array([pivot.estimate_combinations(means)[:, :2] for pivot in pivots]).T
    error = np.sqrt((errors**2 + (centers - predictions[:, None]) ** 2).mean(axis=1))
    df = np.full(len(error), pivots[0].solution.problem.informative_spectrum.m)
    _, lower, upper = compute_t_limits(np.column_stack([predictions, error, df]), level).T
    return np.column_stack([limits[:, 0], np.minimum(limits[:, 1], lower), np.maximum(limits[:, 2], upper)])
