"""The assignment of rows to folds, given their dependence."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Indices
from ridgekit.datasets import collect_row_values, read_responses
from ridgekit.resampling.dependence import RowDependence, assign_blocks
from ridgekit.resampling.levels import assign_within_levels
from ridgekit.resampling.splits import DEFAULT_FOLDS, is_fold_count, make_splits
from ridgekit.solvers.folds import Splits
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample

_INITIAL_TRAINING_FRACTION = 0.5
"""Forward folds test the later half. Fits to fewer rows would understate the skill of the fit to all."""

_MAX_EMBARGO_FRACTION = 0.1


def assign_folds(problem: Problem, cv: Any, dependence: RowDependence, stratify: bool = False) -> Splits:
    """Return the splits of `cv`. With `stratify`, the response holds classes, which are spread evenly.

    A fold count keeps groups and replicates together, divides a series into blocks of time, and assigns
    sorted rows round-robin.
    """
    sample = problem.sample
    if not is_fold_count(cv) or sample.groups is not None:
        return make_splits(problem, cv)
    if dependence.kind == "replicates":
        return make_splits(dependence.apply_to(problem), cv)
    if dependence.groups is not None and cv is None:
        # Round-robin, so that many short blocks of a series cost no more than five folds.
        return Splits(_stratify_by_levels(sample, dependence.groups % DEFAULT_FOLDS))
    splits = make_splits(problem, cv)
    if dependence.kind == "serial":
        return splits if sample.periods is None else Splits(assign_blocks(sample.periods, len(splits)))
    if not stratify and dependence.kind != "sorted":
        return splits
    ranks = np.arange(len(splits.cells))
    if stratify:
        responses = collect_row_values(sample.require_training_data("Cross-validation"), read_responses)[:, 0]
        ranks = np.argsort(np.argsort(responses, kind="stable"))
    return Splits(ranks % len(splits))


def _stratify_by_levels(sample: Sample, cells: Indices) -> Indices:
    """Without a time, treat each level of a table that is sorted by a factor as a separate series."""
    return cells if sample.periods is not None else assign_within_levels(sample, cells)


def build_forward_folds(sample: Sample, dependence: RowDependence) -> Splits:
    """Return folds that predict the later half of a series, each from the periods before it.

    The periods just before a fold are not trained on, for as long as the errors are correlated. A response
    that sums several later periods would otherwise share them with the fold.
    """
    periods = sample.get_periods()
    period_count = int(periods.max()) + 1
    first_test = max(int(_INITIAL_TRAINING_FRACTION * period_count), 1)
    embargo = int(min(dependence.autocorrelation.correlation_range - 1, _MAX_EMBARGO_FRACTION * period_count))
    edges = np.unique(np.linspace(first_test, period_count, DEFAULT_FOLDS + 1).round().astype(np.intp))
    cell_ends = np.union1d(edges, edges[:-1] - embargo)
    pairs = [
        (
            np.flatnonzero(cell_ends <= start - embargo),
            np.flatnonzero((cell_ends > start) & (cell_ends <= stop)),
        )
        for start, stop in pairwise(edges)
    ]
    cells = np.searchsorted(cell_ends, periods, side="right")
    return Splits(_stratify_by_levels(sample, cells), pairs)
