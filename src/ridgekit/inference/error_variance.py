"""The noise variance, and the posterior of k that estimates it when there are few or no residual df."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Floats, split_range
from ridgekit.selection import criteria
from ridgekit.selection.criteria import FINE_STEP, SearchGrid, compute_search_range
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum


@dataclass(frozen=True, eq=False)
class PenaltyPosterior:
    """The posterior of k on a grid, for β ~ N(0, σ²/k), p(σ²) ∝ 1/σ² and the Jeffreys prior.

    `weights` and `sigma2` have a column for each target.
    """

    ks: Floats
    weights: Floats
    sigma2: Floats
    """Q(k)/m."""

    @classmethod
    def from_spectrum(cls, spectrum: Spectrum) -> PenaltyPosterior:
        if not spectrum.rank:
            ks, weights = np.array([1e-300]), np.ones((1, spectrum.target_count))
        else:
            # The posterior of log k is no narrower than √(2/rank).
            grid = SearchGrid.from_range(
                *compute_search_range(spectrum), min(FINE_STEP, 0.9 / np.sqrt(spectrum.rank))
            )
            ks = grid.ks[grid.interior]
            deviance = criteria.compute_posterior(spectrum, ks).excess
            weights = np.exp((deviance.min(axis=0) - deviance) / 2)
        return cls(ks, weights / weights.sum(axis=0), compute_conditional_sigma2(spectrum, ks))


def compute_conditional_sigma2(spectrum: Spectrum, ks: Floats) -> Floats:
    """Return Q(k)/m, the REML estimate of σ² given k, for each of `ks` and each target.

    Q(k) = RSS(k) + k‖b‖² = RSS₀ + Σg·z².
    """
    penalized_rss = spectrum.rss_ols + spectrum.sum_weighted_squares(spectrum.compute_residual_factors(ks))
    return penalized_rss / max(spectrum.m, 1)


def estimate_noise_variance(problem: Problem) -> Floats:
    """Return each target's σ²: s², or the posterior mean if there are few or no residual df."""
    s = problem.informative_spectrum
    if not problem.has_few_residuals or not s.residual_df:
        return estimate_ols_variance(s)  # which is the posterior mean too if there are no residual df
    return np.where(s.rss_ols > 0, _compute_posterior_mean(s), 0.0)


def estimate_ols_variance(spectrum: Spectrum) -> Floats:
    """Return each target's s² = RSS₀/ν or, where ν = 0, the model-based Σ w·Q(k)/m."""
    if spectrum.residual_df:
        return spectrum.rss_ols / spectrum.residual_df
    return _compute_posterior_mean(spectrum) if spectrum.m else np.full(spectrum.target_count, np.nan)


def _compute_posterior_mean(spectrum: Spectrum) -> Floats:
    posteriors = (
        PenaltyPosterior.from_spectrum(spectrum.select_targets(targets))
        for targets in split_range(spectrum.target_count, 4096)
    )
    return np.concatenate([(posterior.weights * posterior.sigma2).sum(axis=0) for posterior in posteriors])
