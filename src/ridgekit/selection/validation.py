"""The selection of k by held-out prediction error: leave-one-out, leave-one-group-out, or folds."""

from collections.abc import Iterable
from typing import cast

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.datasets import Block
from ridgekit.errors import ConvergenceError
from ridgekit.resampling.splits import make_splits
from ridgekit.selection.criteria import COARSE_STEP, CriterionValues, SearchGrid, compute_search_range
from ridgekit.selection.interface import Curve, Selection, Tuning
from ridgekit.selection.sparse_folds import compute_sparse_fold_errors, make_sparse_grid
from ridgekit.solvers.folds import Splits, describe_leave_out, iter_fold_errors, split_imputed_units
from ridgekit.solvers.leave_group_out import compute_group_press
from ridgekit.solvers.leave_one_out import compute_press_curve, make_press_pass
from ridgekit.solvers.problem import Problem

_MAX_DIRECT_K_COUNT = 64
"""Above this many distinct values of k, interpolating a curve is cheaper than solving at each."""


def _is_closed_form_cheaper(problem: Problem, k_count: int) -> bool:
    """Return whether solving each group's block at `k_count` values of k costs less than refitting."""
    assert problem.sample.groups is not None
    rank, p, group_sizes = (
        problem.spectrum.rank,
        problem.layout.column_count,
        np.bincount(problem.sample.groups),
    )
    if not isinstance(problem.sample.rows, Block):
        return len(group_sizes) * p > len(problem.sample.groups)  # whichever uses less memory
    block_sizes = np.minimum(group_sizes, rank + 2.0)
    return k_count * (block_sizes**2 * (2 * rank + block_sizes)).sum() < len(group_sizes) * (
        1e7 + rank**2 * (30.0 * rank + 6 * p)
    )


def compute_held_out_error(problem: Problem, ks: Floats, informative: bool = False) -> CriterionValues:
    """Return the mean squared error at `ks` when each row or group is left out, with the scaling fixed."""
    spectrum = problem.spectrum
    weight = spectrum.coordinates.total_weight
    # Folds would separate duplicate rows, which only the closed form leaves out together.
    splits = None if informative and problem.informative_rank else split_imputed_units(problem.sample)
    if splits is None and problem.sample.groups is None:
        base, excess = compute_press_curve(problem, ks, informative)
        return CriterionValues(base / weight, excess / weight)
    # Only the closed form excludes what an unpenalized column, such as a group's indicator, fits exactly.
    if splits is None and (
        len(spectrum.coordinates.unpenalized_axes) or _is_closed_form_cheaper(problem, len(ks))
    ):
        total = compute_group_press(problem, ks)
    else:
        penalty = problem.penalty.with_fixed_scales(spectrum.coordinates)
        rows = problem.sample.require_training_data("Leaving out groups")
        total = np.zeros((len(ks), problem.target_count))
        for _, errors in iter_fold_errors(
            rows,
            splits or Splits(cast(Indices, problem.sample.groups)),
            penalty,
            ks,
            problem.layout.column_count,
            problem.target_count,
        ):
            total += errors
    return CriterionValues(np.zeros(problem.target_count), total / weight)


def compute_held_out_error_at(problem: Problem, k: Floats) -> Floats:
    """Return each target's leave-one-out or leave-one-group-out mean squared error at its entry of `k`."""
    if problem.sample.groups is None and not problem.layout.imputed_indices:
        return (
            make_press_pass(problem, k).compute_statistic(problem, "Leave-one-out")
            / problem.spectrum.coordinates.total_weight
        )
    if len(k) == 1:
        return compute_held_out_error(problem, k).values[0]
    clipped_k = np.clip(k, *compute_search_range(problem.spectrum))
    grid = SearchGrid.from_range(clipped_k.min(), clipped_k.max(), COARSE_STEP)
    return grid.interpolate_at(compute_held_out_error(problem, grid.ks).values, clipped_k)


def select_by_leave_out(problem: Problem, tuning: Tuning) -> Selection:
    grid = tuning.make_grid(problem.spectrum, COARSE_STEP)
    name = f"{describe_leave_out(problem.sample)} error"
    scores = compute_held_out_error(problem, grid.ks)
    selection = Selection.from_minimum(tuning, grid, scores, name, f"chosen by {name}")
    return selection._replace(error=grid.interpolate_at(scores.values, selection.k))


def pool_fold_errors(folds: Iterable[tuple[float, Floats]]) -> tuple[Floats, Floats]:
    """Return the pooled mean squared error, and its standard error from the folds' weighted variance."""
    count, total_weight, mean, deviation_norm = 0, 0.0, np.zeros(1), np.zeros(1)
    for weight, errors in folds:
        count, total_weight, deviation = count + 1, total_weight + weight, errors / weight - mean
        mean = mean + deviation * (weight / total_weight)
        deviation_norm = np.hypot(deviation_norm, np.sqrt(weight * (1 - weight / total_weight)) * deviation)
    return mean, deviation_norm / np.sqrt(total_weight * (count - 1)) if count > 1 else np.full(
        mean.shape, np.nan
    )


def _compute_fold_errors(
    problem: Problem, tuning: Tuning, splits: Splits
) -> tuple[SearchGrid, Iterable[tuple[float, Floats]], int]:
    """Return the grid, each fold's weight and errors on it, and the first index at which they are valid."""
    if problem.uses_krylov_folds:
        grid = make_sparse_grid(problem) if tuning.ks is None else SearchGrid(tuning.ks)
        try:
            return grid, *compute_sparse_fold_errors(problem, splits, grid)
        except ConvergenceError:
            if problem.solver.scores_by_folds:
                raise
    grid, rows = (
        tuning.make_grid(problem.spectrum, COARSE_STEP),
        problem.sample.require_training_data("Cross-validation"),
    )
    return (
        grid,
        iter_fold_errors(
            rows, splits, problem.penalty, grid.ks, problem.layout.column_count, problem.target_count
        ),
        0,
    )


def find_cv_optima(
    grid: SearchGrid, mean: Floats, error: Floats, min_index: int = 0, interpolate_one_se: bool = True
) -> tuple[Floats, Floats]:
    """Return the k that minimizes `mean`, and the largest k within one standard `error` of that minimum."""
    k = grid.find_minimum(mean, min_index)
    limit = grid.interpolate_at(mean + np.nan_to_num(error), k)
    return k, np.maximum(
        k, (grid if interpolate_one_se else SearchGrid(grid.ks)).find_largest_within(mean, limit)
    )


def select_from_folds(
    tuning: Tuning,
    fold_count: int,
    grid: SearchGrid,
    folds: Iterable[tuple[float, Floats]],
    min_index: int = 0,
    *,
    one_se: bool,
    qualifier: str = "",
) -> Selection:
    """Return the selection from each fold's weight and errors on `grid`, which are valid from `min_index` on.

    `one_se` selects the largest k within one standard error. `qualifier` is appended to the method's name.
    """
    # If the targets share k, an additional last column holds the sum over the targets.
    mean, error = pool_fold_errors(
        (weight, np.hstack([errors, tuning.pool_targets(errors)]) if tuning.shared_k else errors)
        for weight, errors in folds
    )
    target_means, columns = (mean[:, :-1], slice(-1, None)) if tuning.shared_k else (mean, slice(None))
    mean, error = mean[:, columns], error[:, columns]
    k, k_1se = find_cv_optima(grid, mean, error, min_index)
    notes: tuple[str, ...] = ()
    if min_index > grid.interior.start and (k == grid.ks[min_index]).any():
        notes = (
            "The cross-validation error has levelled out at this k; smaller values were not solved for.",
        )
    name = f"{fold_count}-fold cross-validation"
    curve = Curve.from_grid(f"{name} error", grid, mean, error, min_index)
    selection = Selection(k, f"chosen by {name}{qualifier}", notes, curve, k_1se)
    selection = selection.with_one_se_k() if one_se else selection
    return selection._replace(error=grid.interpolate_at(target_means, selection.k))


def select_by_cv(problem: Problem, tuning: Tuning, one_se: bool = False) -> Selection:
    """Select k by the pooled error over folds. Each training fold computes its own centering and scaling."""
    splits = make_splits(problem, tuning.cv)
    return select_from_folds(
        tuning, len(splits), *_compute_fold_errors(problem, tuning, splits), one_se=one_se
    )


def compute_fold_error_at(problem: Problem, splits: Splits, k: Floats) -> Floats:
    """Return each target's mean squared error over `splits` at its entry of `k`."""
    ks = np.unique(k)
    interpolate = len(ks) > _MAX_DIRECT_K_COUNT and not problem.uses_krylov_folds
    grid, folds, _ = _compute_fold_errors(problem, Tuning(ks=None if interpolate else ks), splits)
    return grid.interpolate_at(pool_fold_errors(folds)[0], k)
