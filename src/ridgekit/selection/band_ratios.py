"""The ratios between the bands' penalties, by restricted likelihood or by held-out error.

Only the ratios are kept. With them fixed the fit is an ordinary ridge regression, whose rule chooses k.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.progress import track_progress
from ridgekit.backend.threads import limit_blas_threads
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.resampling.splits import make_splits
from ridgekit.selection import criteria
from ridgekit.selection.band_candidates import (
    MAX_LATTICE_BANDS,
    make_error_scorer,
    make_likelihood_scorer,
    select_best_candidates,
)
from ridgekit.selection.band_likelihood import (
    BandFold,
    BandKernels,
    make_held_out_criterion,
    make_likelihood_criterion,
)
from ridgekit.selection.band_optimization import (
    LOOSE_TOLERANCE,
    add_deviation_penalty,
    optimize_theta,
    pool_bands,
)
from ridgekit.selection.criteria import COARSE_STEP, SearchGrid, compute_search_range
from ridgekit.selection.interface import ROWS, Selection, Tuning
from ridgekit.solvers.folds import Splits, iter_fold_products
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum

MAX_SEARCHED_TARGETS = 16
"""Up to this many targets, each has a continuous search. More targets share a list of candidates."""

_DISABLED_BAND_DF = 1e-6
"""The maximum degrees of freedom of a disabled band."""

_POOLED_TARGET_COUNT = 64
"""This many evenly spaced targets suffice to estimate the ratios that suit all targets."""

_MIN_ROWS_PER_BAND = 30
"""With fewer rows, one k per band overfits: on 50 rows of noise, 20 bands gave a test R² of −0.5."""

_FOLD_COST_MULTIPLIER = 2.0
"""Held-out error has no complexity penalty, so its chance gains exceed those of the likelihood."""

_MIN_THREADED_RANK = 1000
"""Below this rank, BLAS threads cost more than they save on many small factorizations."""


class TunedTargets(NamedTuple):
    """A subset of the targets, and their problem at the selected ratios."""

    targets: Indices
    problem: Problem
    selection: Selection | None = None
    """Their k by cross-validation, if scoring the candidates has already computed it."""


def limit_threads_for_rank(spectrum: Spectrum) -> AbstractContextManager[None]:
    return limit_blas_threads() if spectrum.rank < _MIN_THREADED_RANK else nullcontext()


def _compute_band_cost(problem: Problem, tuning: Tuning) -> float:
    """Return the gain in −2·log-likelihood that a band needs for a separate k: 0 if there are enough rows.

    Otherwise it is 2·log(bands), about the maximum chance gain of irrelevant bands (Foster and George 1994).
    """
    band_count, sample = len(problem.penalty.bands), problem.sample
    has_enough_rows = (sample.effective_row_count or sample.n) >= _MIN_ROWS_PER_BAND * band_count
    return (
        0.0
        if has_enough_rows or tuning.k == "reml" or problem.penalty.has_random_effects
        else 2 * max(np.log(band_count), 1.0)
    )


def uses_folds_for_ratios(problem: Problem, tuning: Tuning) -> bool:
    """Return whether the ratios are scored on held-out rows."""
    if not ROWS.is_met(problem, tuning) or not isinstance(tuning.k, str):
        return False
    is_grouped = tuning.k == "auto" and problem.sample.groups is not None
    return is_grouped or tuning.cv is not None or tuning.k in ("cv", "cv-1se", "loo")


def tune_bands(problem: Problem, tuning: Tuning, dispersion: float | None = None) -> Problem:
    """Return `problem` at the best ratios for its targets jointly. `dispersion` is σ², if it is known."""
    return tune_bands_per_target(problem, replace(tuning, shared_k=True), dispersion)[0].problem


def tune_bands_per_target(
    problem: Problem, tuning: Tuning, dispersion: float | None = None
) -> list[TunedTargets]:
    """Return the targets and the problem of each selected set of ratios."""
    all_targets = np.arange(problem.target_count)
    if len(problem.penalty.bands) < 2:
        return [TunedTargets(all_targets, problem)]
    problem.solver.check_decomposable()
    equal_ratio_problem = (
        problem
        if problem.penalty.band_ratios is None
        else problem.with_penalty(replace(problem.penalty, band_ratios=None))
    )
    varying = equal_ratio_problem.has_variation.nonzero()[0]
    if not equal_ratio_problem.spectrum.rank or not len(varying):
        return [TunedTargets(all_targets, equal_ratio_problem)]
    search = _RatioSearch(equal_ratio_problem, tuning, dispersion)
    if tuning.shared_k or problem.target_count == 1:
        return [search.build_tuned_targets(all_targets, search.optimize_ratios(varying))]
    if problem.target_count <= MAX_SEARCHED_TARGETS:
        indices = track_progress(all_targets, "Tuning bands", len(all_targets))
        return [
            search.build_tuned_targets(all_targets[j : j + 1], search.optimize_ratios(varying[varying == j]))
            for j in indices
        ]
    return search.select_among_candidates(varying)


class _RatioSearch:
    """The state that the ratio searches of all targets share. `problem` has equal ratios."""

    def __init__(self, problem: Problem, tuning: Tuning, dispersion: float | None) -> None:
        self.problem, self.tuning, self.dispersion = problem, tuning, dispersion
        self.spectrum = problem.informative_spectrum
        self.uses_folds, self.band_cost = (
            uses_folds_for_ratios(problem, tuning),
            _compute_band_cost(problem, tuning),
        )
        self.kernels = BandKernels.from_spectrum(self.spectrum, problem.penalty)
        self.traces, self.leading_eigenvalues = self.kernels.traces, self.kernels.leading_eigenvalues

    def build_tuned_targets(
        self, targets: Indices, ratios: Floats, selection: Selection | None = None
    ) -> TunedTargets:
        problem = self.problem.select_targets(targets).with_penalty(
            replace(self.problem.penalty, band_ratios=ratios)
        )
        return TunedTargets(targets, problem, selection)

    @cached_property
    def _splits(self) -> Splits:
        return make_splits(self.problem, self.tuning.cv)

    def _iter_fold_products(self) -> Iterator[tuple[CrossProducts, CrossProducts]]:
        rows = self.problem.sample.require_training_data("Cross-validation")
        return iter_fold_products(
            rows, self._splits, self.problem.layout.column_count, self.problem.target_count
        )

    @cached_property
    def _folds(self) -> list[BandFold]:
        return [
            BandFold.from_split(train, test, self.problem.penalty)
            for train, test in self._iter_fold_products()
        ]

    def optimize_ratios(self, targets: Indices) -> Floats:
        """Return the best ratios for `targets` jointly."""
        if not len(targets):
            return np.ones(len(self.traces))
        spectrum = self.spectrum.select_targets(targets)
        criterion = make_likelihood_criterion(self.kernels, spectrum, self.dispersion)
        grid = SearchGrid.from_range(*compute_search_range(spectrum), COARSE_STEP)
        # The prior keeps the start away from k = 0, where the likelihood of wide data is flat.
        k = grid.ks[criteria.compute_posterior(spectrum, grid.ks).excess.mean(axis=1).argmin()]
        with limit_threads_for_rank(spectrum):
            theta = optimize_theta(criterion, self.leading_eigenvalues, np.full(len(self.traces), 1 / k))
            if self.band_cost:
                theta = pool_bands(criterion, self.leading_eigenvalues, theta, 1 / k, self.band_cost)
            if self.uses_folds:
                criterion = make_held_out_criterion(
                    [fold.select_targets(targets) for fold in self._folds], spectrum.n
                )
                criterion = add_deviation_penalty(criterion, theta, self.leading_eigenvalues)
                theta = optimize_theta(criterion, self.leading_eigenvalues, theta, LOOSE_TOLERANCE)
                if self.band_cost:
                    theta = pool_bands(
                        criterion,
                        self.leading_eigenvalues,
                        theta,
                        1 / k,
                        _FOLD_COST_MULTIPLIER * self.band_cost,
                    )
        is_disabled = theta * self.traces <= _DISABLED_BAND_DF
        if is_disabled.all():
            return np.ones(len(theta))
        # If least squares is defined, a finite ratio leaves its intervals and tests unchanged by tuning.
        theta[is_disabled] = (
            _DISABLED_BAND_DF
            / np.where(self.traces > 0, self.traces, np.inf)[is_disabled]
            * bool(spectrum.residual_df)
        )
        return np.divide(theta[~is_disabled].max(), theta, out=np.full(len(theta), np.inf), where=theta > 0)

    def select_among_candidates(self, varying: Indices) -> list[TunedTargets]:
        # The candidates are centered on equal k for columns of equal norm, in any units.
        mean_squared_norms = self.traces / [len(band.columns) for band in self.problem.penalty.bands]
        center = np.where(mean_squared_norms > 0, mean_squared_norms, mean_squared_norms.max())
        extra_candidates = []
        if len(center) > MAX_LATTICE_BANDS:
            extra_candidates.append(
                self.optimize_ratios(varying[:: -(-len(varying) // _POOLED_TARGET_COUNT)])
            )
        if self.uses_folds:
            scorer = make_error_scorer(self._iter_fold_products(), self.problem)
        else:
            scorer = make_likelihood_scorer(self.kernels, self.spectrum)
        selected = select_best_candidates(
            scorer,
            center,
            extra_candidates,
            self.band_cost * (_FOLD_COST_MULTIPLIER if self.uses_folds else 1),
        )
        return [
            self.build_tuned_targets(targets, ratios, self._build_selection(scores))
            for targets, ratios, scores in selected
        ]

    def _build_selection(self, scores: Floats) -> Selection | None:
        if not self.uses_folds or self.tuning.k not in ("auto", "cv") or self.tuning.ks is not None:
            return None
        _, error, k, k_1se = scores
        return Selection(k, f"chosen by {len(self._splits)}-fold cross-validation", k_1se=k_1se, error=error)
