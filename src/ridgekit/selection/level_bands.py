"""The default rule's band for each factor with many levels.

Under a single k, the many coefficients of such a factor outweigh the few others. If the factor has no effect,
k is then so large that it removes the effects of all the other predictors too.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.penalties.penalty import Penalty
from ridgekit.selection.band_likelihood import BandKernels, make_likelihood_criterion
from ridgekit.selection.band_optimization import MAX_LOG_SCALE
from ridgekit.selection.band_ratios import limit_threads_for_rank
from ridgekit.selection.criteria import TINY
from ridgekit.solvers.irls.dispersion import estimate_dispersion
from ridgekit.solvers.irls.likelihood import Likelihood
from ridgekit.solvers.irls.newton import minimize_penalized_deviance
from ridgekit.solvers.problem import Problem

_MAX_TUNED_DIMENSION = 1500
"""Above this min(rows, columns), k may be selected without the decomposition that tuning requires."""

_MAX_RATIO = 1e4
"""A larger ratio changes predictions very little, and would cost the decomposition more digits."""

_GRADIENT_TOLERANCE = 0.1
"""On −2·log posterior, per unit of log θ. The remaining gain is then about 0.01."""


def estimate_level_ratios(problem: Problem, penalty: Penalty, dispersion: float | None = None) -> Floats:
    """Return the ratios of the bands of `penalty` at the posterior mode, for all targets jointly.

    `problem` has that penalty with equal ratios, and `dispersion` is σ² if it is known. Each band has the
    prior density θλ/(1 + θλ) in log θ, for its leading eigenvalue λ. Like the Jeffreys prior of a single k,
    it never switches a band off. If the design is too large, all bands get the same total prior variance.
    """
    from scipy.optimize import minimize

    sizes = np.array([len(band.columns) for band in penalty.bands], np.float64)
    dimension = min(problem.sample.products.n, problem.layout.column_count)
    if dimension > _MAX_TUNED_DIMENSION or not (problem.spectrum.rank and problem.has_variation.any()):
        return np.minimum(sizes / sizes.min(), _MAX_RATIO)
    spectrum = problem.informative_spectrum.select_targets(problem.has_variation.nonzero()[0])
    kernels = BandKernels.from_spectrum(spectrum, penalty)
    eigenvalues, criterion = (
        kernels.leading_eigenvalues,
        make_likelihood_criterion(kernels, spectrum, dispersion),
    )

    def evaluate_posterior(log_signal: Floats) -> tuple[float, Floats]:
        theta = np.exp(log_signal) / eigenvalues
        value, gradient = criterion(theta)
        return value + 2 * np.logaddexp(0, -log_signal).sum(), gradient * theta - 2 / (1 + np.exp(log_signal))

    # The start is the mean z² along each band, relative to the noise variance without any band.
    z = spectrum.z * np.sqrt(spectrum.m / spectrum.total_sum_squares / spectrum.target_count)
    start = np.log(
        np.maximum(kernels.compute_bilinear_forms(z, z) / np.maximum(kernels.traces, TINY) - 1, 0.1)
    )
    with limit_threads_for_rank(spectrum):
        result = minimize(
            evaluate_posterior,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=[(-MAX_LOG_SCALE / 2, MAX_LOG_SCALE / 2)] * len(start),
            options={"gtol": _GRADIENT_TOLERANCE},
        )
    theta = np.exp(result.x) / eigenvalues
    return np.minimum(theta.max() / theta, _MAX_RATIO)


def tune_level_bands(problem: Problem, penalty: Penalty) -> Problem:
    """Return the least-squares `problem` with the banded `penalty` at its estimated ratios."""
    return problem.with_penalty(replace(penalty, band_ratios=estimate_level_ratios(problem, penalty)))


def tune_working_level_bands(likelihood: Likelihood, penalty: Penalty) -> Likelihood:
    """Return `likelihood` with the banded `penalty`, at the ratios of the null fit's working problem."""
    null = minimize_penalized_deviance(likelihood.with_penalty(penalty), np.inf)
    working = null.working_problem
    dispersion = None if working.uses_krylov_folds else estimate_dispersion(null)[0]
    return likelihood.with_penalty(
        replace(penalty, band_ratios=estimate_level_ratios(working, working.penalty, dispersion))
    )
