"""The selection of k under bounds. The active set depends on k and the rows, so each fold solves for it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ridgekit.backend.arrays import Floats, sum_squares
from ridgekit.backend.threads import limit_blas_threads
from ridgekit.resampling.splits import make_splits
from ridgekit.selection.criteria import SearchGrid
from ridgekit.selection.interface import HOW_ZERO_RANK, Selection, Tuning
from ridgekit.selection.validation import pool_fold_errors, select_from_folds
from ridgekit.solvers.active_set import BoundedProblem
from ridgekit.solvers.folds import HeldOutProducts, Splits, iter_fold_products
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum

_LOG_K_STEP, _MAX_K_COUNT = 0.5, 50
"""The error is not smooth in k, so it is not interpolated. The step's effect is far below its noise."""


def _make_default_ks(spectrum: Spectrum) -> Floats:
    """Return ks from where all shrinkage factors are 1 to where all are 0, to within about 0.001."""
    high = np.log(1e3 * spectrum.eigenvalues[0])
    low = max(np.log(1e-3 * spectrum.eigenvalues[-1]), high - 45)
    return np.exp(np.linspace(low, high, min(int((high - low) / _LOG_K_STEP) + 1, _MAX_K_COUNT)))


def _iter_bounded_errors(problem: Problem, splits: Splits, ks: Floats) -> Iterator[tuple[float, Floats]]:
    """Yield each split's test weight and squared errors at ascending `ks`, with one column per target."""
    rows = problem.sample.require_training_data("Cross-validation")
    for train, test in iter_fold_products(rows, splits, problem.layout.column_count, problem.target_count):
        errors = np.empty(ks.shape)
        with limit_blas_threads():
            bounded = BoundedProblem(train, problem.penalty)
            held_out = HeldOutProducts(test, bounded.coordinates)
            for j in range(problem.target_count):
                errors[:, j] = sum_squares(
                    held_out.response[:, j, None] - held_out.predict(bounded.solve_path(j, ks[:, j]))
                )
        yield test.total_weight, errors + test.residual_sum_squares


def compute_bounded_error_at(problem: Problem, splits: Splits, k: Floats) -> Floats:
    """Return each target's mean squared error over `splits` at its `k`, with an active set per fold."""
    return pool_fold_errors(_iter_bounded_errors(problem, splits, k[None, :]))[0][0]


def cross_validate_bounded(problem: Problem, tuning: Tuning) -> Selection:
    """Select the k of minimum error over folds or, for "cv-1se", the largest within one standard error."""
    if not problem.spectrum.rank:
        return Selection(np.zeros(problem.target_count), HOW_ZERO_RANK.format(0))
    splits = make_splits(problem, tuning.cv)
    grid = SearchGrid(_make_default_ks(problem.spectrum) if tuning.ks is None else tuning.ks)
    folds = _iter_bounded_errors(problem, splits, np.repeat(grid.ks[:, None], problem.target_count, axis=1))
    selection = select_from_folds(
        tuning, len(splits), grid, folds, one_se=tuning.k == "cv-1se", qualifier=" within the bounds"
    )
    return selection._replace(k=np.broadcast_to(selection.k, problem.target_count).copy())
