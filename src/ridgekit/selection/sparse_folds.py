"""Cross-validation without a spectrum: one Krylov run for each fold serves every k."""

from dataclasses import replace
from typing import cast

import numpy as np

from ridgekit.backend.arrays import Floats, sum_squares
from ridgekit.backend.threads import limit_blas_threads, map_merge
from ridgekit.datasets import Block
from ridgekit.errors import ConvergenceError, Option
from ridgekit.linalg.accumulation import wrap_rows_as_factor
from ridgekit.penalties.penalty import Penalty
from ridgekit.selection.criteria import COARSE_STEP, SearchGrid
from ridgekit.solvers import krylov
from ridgekit.solvers.folds import HeldOutProducts, Splits, make_fold_selector
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.standard_form import StandardForm

_TOLERANCE = 1e-6
_MARGIN = 4
"""The grid steps below the minimum that must have converged. Each fold adds one below its own minimum, in
case the pooled minimum is at a smaller k."""

_MAX_CONCURRENT_FOLDS = 5
"""Each holds a copy of its training rows."""


def _build_fold_penalty(problem: Problem) -> tuple[Penalty, Floats]:
    """Return the penalty for the folds, and the squared norms of the columns that it penalizes.

    Any relevant k is negligible for a column with 10⁴ times the median norm, and its rounding errors would
    dominate those of the others. Such a column is treated as unpenalized while k is selected.
    """
    design = problem.standard_form.design
    squared_norms = (design.column_norms * design.inverse_scale) ** 2
    is_dominant = squared_norms > 1e8 * np.median(squared_norms[squared_norms > 0])
    factors = np.ones(len(squared_norms)) if problem.penalty.factors is None else problem.penalty.factors
    return replace(problem.penalty, factors=np.where(is_dominant, 0.0, factors)), squared_norms[
        (squared_norms > 0) & ~is_dominant
    ]


def make_sparse_grid(problem: Problem) -> SearchGrid:
    _, squared_norms = _build_fold_penalty(problem)
    return SearchGrid.from_range(1e-9 * np.median(squared_norms), 1e4 * squared_norms.sum(), COARSE_STEP)


def _is_minimum_resolved(errors: Floats, min_index: int, grid: SearchGrid, margin: int = _MARGIN) -> bool:
    """Return whether the minimum is `margin` steps inside the converged range, or the curve is flat there."""
    if min_index <= grid.interior.start:
        return True
    gain, total_gain = errors[min_index + _MARGIN] - errors[min_index], errors[-1] - errors[min_index]
    return bool(
        np.argmin(errors[min_index:]) >= margin or 0 <= gain < 1e-4 * min(errors[min_index], total_gain)
    )


def _compute_target_errors(
    form: StandardForm, held_out: HeldOutProducts, target: int, grid: SearchGrid, required_index: int
) -> tuple[Floats, int]:
    """Return one target's test errors on `grid`, and their first valid index, at most `required_index`."""
    null_errors, ks = held_out.null_errors[:, target : target + 1], grid.ks
    # Lanczos is far more precise at the minimum than below it. Davidson needs a tighter tolerance for that.
    for iteration in (
        krylov.iterate_davidson(form, target, ks, _TOLERANCE / 10),
        krylov.iterate_lanczos(form, target, ks, len(null_errors)),
    ):
        predictions, min_index = [], len(ks)
        for progress in iteration:
            predictions.append(held_out.predict(form.coordinates.map_directions(progress.new_vectors)).T)
            previous_index, min_index = (
                min_index,
                int(np.flatnonzero(np.r_[True, progress.residual > _TOLERANCE])[-1]),
            )
            if min_index <= required_index and min_index != previous_index:
                predictions = [np.vstack(predictions)]
                errors = sum_squares(predictions[0].T @ progress.weights - null_errors)
                if _is_minimum_resolved(errors, min_index, grid, _MARGIN + 1):
                    return errors, min_index
    if min_index <= required_index:
        return errors, min_index
    raise ConvergenceError(
        f"Cross-validation did not converge for k below {grid.ks[min(min_index, len(grid.ks) - 1)]:.3g}, "
        "where the best k may lie. Give a k, or candidates ",
        Option("ks"),
        " that are no smaller than that.",
    )


@limit_blas_threads()
def compute_sparse_fold_errors(
    problem: Problem, splits: Splits, grid: SearchGrid
) -> tuple[list[tuple[float, Floats]], int]:
    """Return each split's test weight and errors, and the first index of `grid` where all have converged."""
    rows, (penalty, squared_norms) = (
        problem.sample.require_training_data("Cross-validation"),
        _build_fold_penalty(problem),
    )
    weights, errors = np.empty(len(splits)), np.empty((len(splits), problem.target_count, len(grid.ks)))
    converged_indices = np.full(errors.shape[:2], len(grid.ks))
    required_index = int(np.searchsorted(grid.ks, 0.3 * np.median(squared_norms))) if grid.step else 0
    pairs, select_fold = list(splits), make_fold_selector(rows, splits)

    def solve_fold(i: int) -> None:
        train, test = (wrap_rows_as_factor(cast(Block, subset)) for subset in select_fold(pairs[i]))
        form = StandardForm(train, penalty)
        held_out, weights[i] = HeldOutProducts(test, form.coordinates), test.total_weight
        for j in np.flatnonzero(converged_indices[i] > required_index):
            errors[i, j], converged_indices[i, j] = _compute_target_errors(
                form, held_out, int(j), grid, required_index
            )

    while True:
        map_merge(
            solve_fold,
            lambda *_: None,
            np.flatnonzero(converged_indices.max(axis=1) > required_index).tolist(),
            _MAX_CONCURRENT_FOLDS,
        )
        min_index = int(converged_indices.max())
        if all(_is_minimum_resolved(pooled_errors, min_index, grid) for pooled_errors in errors.sum(axis=0)):
            return list(zip(weights, errors.mT, strict=True)), min_index
        # One fold's minimum lay above the pooled one, so it stopped too soon.
        required_index = max(min_index - _MARGIN, grid.interior.start)
