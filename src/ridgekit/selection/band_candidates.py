"""The band ratios of many targets, each of which selects the best of a list of candidates.

One decomposition serves all targets and every k at a candidate, and only each target's best score is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, split_range
from ridgekit.backend.threads import map_merge
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.selection.band_likelihood import BandKernels
from ridgekit.selection.criteria import SearchGrid
from ridgekit.selection.validation import find_cv_optima, pool_fold_errors
from ridgekit.solvers.folds import compute_test_errors
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum

RatioScorer = Callable[[Floats], Floats]
"""A function from ratios to one column per target, whose first entry is the criterion at the best k."""

Levels = tuple[int, ...]
BestCandidates = tuple[Floats, Indices]
"""Each target's best column of scores, and the index of the candidate that gave it."""

_LATTICE_RATIOS = np.array([1.0, 30.0, 1e4])
"""Full, reduced and negligible weight for a band. Twice as many candidates gained 0.001 in test R²."""

MAX_LATTICE_BANDS = 4
"""Up to this many bands, every combination of the ratios is scored: at most 65."""

MAX_CANDIDATE_THREADS = 8
"""Each holds a decomposition and a rotated copy of the responses."""

_CANDIDATES_PER_BAND = 10
_LOG_K_STEP = 0.5
"""The interpolation error of the best score is then far below the differences between candidates."""

_TARGET_BATCH_SIZE = 4096


def _make_grid(max_eigenvalue: float) -> SearchGrid:
    """Return a grid from the rounding level of `max_eigenvalue` to far above that eigenvalue."""
    return SearchGrid.from_range(1e-10 * max_eigenvalue, 1e3 * max_eigenvalue, _LOG_K_STEP)


def make_likelihood_scorer(kernels: BandKernels, spectrum: Spectrum) -> RatioScorer:
    """Return a scorer whose only row is −2 × the restricted log-likelihood."""

    def score_ratios(ratios: Floats) -> Floats:
        values, vectors = np.linalg.eigh(kernels.compute_weighted_sum(1 / ratios))
        grid, min_deviance = _make_grid(values[-1]), np.empty((1, spectrum.target_count))
        g = grid.ks[:, None] / (np.maximum(values, 0.0) + grid.ks[:, None])
        for batch in split_range(spectrum.target_count, _TARGET_BATCH_SIZE):
            q = np.maximum(spectrum.rss_ols[batch] + g @ (vectors.T @ spectrum.z[:, batch]) ** 2, 1e-300)
            deviance = spectrum.m * np.log(q) - np.log(g).sum(axis=1, keepdims=True)
            min_deviance[0, batch] = grid.interpolate_at(deviance, grid.find_minimum(deviance))
        return min_deviance

    return score_ratios


def make_error_scorer(splits: Iterable[tuple[CrossProducts, CrossProducts]], problem: Problem) -> RatioScorer:
    """Return a scorer whose rows are n·log MSE, MSE, the best k and the one-standard-error k."""
    folds = [(train.compress_factor(), test.compress_factor()) for train, test in splits]
    grid = _make_grid(problem.spectrum.eigenvalues[0])

    def score_ratios(ratios: Floats) -> Floats:
        penalty = replace(problem.penalty, band_ratios=ratios)
        fold_errors = (
            (test.total_weight, compute_test_errors(train, test, penalty, grid.ks)) for train, test in folds
        )
        mean, error = pool_fold_errors(fold_errors)
        k, k_1se = find_cv_optima(grid, mean, error, interpolate_one_se=False)
        min_error = np.maximum(grid.interpolate_at(mean, k), 1e-300)
        return np.array([problem.sample.n * np.log(min_error), min_error, k, k_1se])

    return score_ratios


def _list_initial_levels(band_count: int) -> list[Levels]:
    """Return the full lattice or, if that is too large, equal ratios and each band favored alone."""
    if band_count <= MAX_LATTICE_BANDS:
        return [levels for levels in product(range(len(_LATTICE_RATIOS)), repeat=band_count) if 0 in levels]
    one_band_favored = (
        tuple(other_level * (j != b) for j in range(band_count))
        for b in range(band_count)
        for other_level in (1, 2)
    )
    return [(0,) * band_count, *one_band_favored]


def _iter_joined_levels(ranked_levels: list[Levels]) -> Iterator[Levels]:
    """Yield the elementwise minimum of each pair of `ranked_levels`, the highest-ranked pairs first."""
    for i, lower_ranked in enumerate(ranked_levels):
        for higher_ranked in ranked_levels[:i]:
            yield tuple(map(min, higher_ranked, lower_ranked))


def _merge_best(left: BestCandidates, right: BestCandidates) -> BestCandidates:
    is_right_better = right[0][0] < left[0][0]
    return np.where(is_right_better, right[0], left[0]), np.where(is_right_better, right[1], left[1])


def select_best_candidates(
    score_ratios: RatioScorer, center: Floats, extra_candidates: list[Floats], band_cost: float = 0.0
) -> list[tuple[Indices, Floats, Floats]]:
    """Return, for each selected candidate, its targets, its ratios and those targets' scores.

    The lattice's ratios are multiples of `center`, and each band whose level is not the most frequent one
    adds `band_cost`. With many bands, further rounds join the candidates that the most targets selected.
    """
    band_count, ratios, costs = len(center), list(extra_candidates), [0.0] * len(extra_candidates)
    index_by_levels: dict[Levels, int] = {}

    def score_candidate(index: int) -> BestCandidates:
        scores = score_ratios(ratios[index])
        scores[0] += costs[index]
        return scores, np.full(scores.shape[1], index)

    pending, best, scored_count = _list_initial_levels(band_count), None, 0
    while pending:
        for levels in pending:
            index_by_levels[levels], candidate = len(ratios), center * _LATTICE_RATIOS[list(levels)]
            ratios.append(candidate / candidate.min())
            costs.append(band_cost * (band_count - max(map(levels.count, levels))))
        round_best = map_merge(
            score_candidate, _merge_best, range(scored_count, len(ratios)), MAX_CANDIDATE_THREADS
        )
        best, scored_count = round_best if best is None else _merge_best(best, round_best), len(ratios)
        target_counts = np.bincount(best[1], minlength=scored_count)
        ranked_levels = sorted(
            (key for key in index_by_levels if target_counts[index_by_levels[key]]),
            key=lambda key: -target_counts[index_by_levels[key]],
        )
        max_new_count = min(2 * band_count, max(_CANDIDATES_PER_BAND * band_count - scored_count, 0))
        pending = [
            levels
            for levels in dict.fromkeys(_iter_joined_levels(ranked_levels))
            if levels not in index_by_levels
        ][:max_new_count]
    assert best is not None
    selected = ((np.flatnonzero(best[1] == index), ratios[index]) for index in np.unique(best[1]))
    return [(targets, candidate, best[0][:, targets]) for targets, candidate in selected]
