"""Detect rows that repeat one observation: exact duplicates anywhere, and adjacent repeated measurements."""

from __future__ import annotations

import operator
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    concatenate_arrays,
    get_namespace,
    multiply_on_device,
    select_along_axis,
    sum_squares,
    to_float64,
    to_host,
)
from ridgekit.datasets import Block
from ridgekit.resampling.screening import (
    ReplicateSearch,
    compute_autocorrelation,
    select_columns,
    select_varying_targets,
)
from ridgekit.solvers.sample import Sample

_MIN_UNITS = 10
_MAX_MEAN_UNIT_SIZE = 20
"""Larger sets of equal rows are the cells of a factorial design."""

_MIN_EXPECTED_MIXED_UNITS, _MAX_MIXED_RATIO = 5, 0.1
"""Units of equal predictors are replicates if they mix responses a tenth as often as chance would."""

_PROJECTION_COUNT = 8
_MAX_COPY_DISTANCE = 0.15
"""Over the mean squared distance between rows. Under 0.4% of unrelated wide rows are this close."""

_MAX_UNIT_AUTOCORRELATION = 0.5
"""Above this, the runs are the steps of a series or the ties of a sorted table."""


def _assign_run_labels(is_boundary: NDArray[np.bool_]) -> Indices:
    return np.r_[0, np.cumsum(is_boundary)]


def _has_constant_responses(units: Indices, responses: Floats, min_copy_fraction: float) -> bool:
    """Return whether the rows of a unit share their response far more often than chance would explain."""
    sizes = np.bincount(units)
    if not _MIN_UNITS <= len(sizes) <= (1 - min_copy_fraction) * len(units):
        return False
    if sizes[sizes > 1].mean() > _MAX_MEAN_UNIT_SIZE:
        return False
    _, codes, counts = np.unique(responses, axis=0, return_inverse=True, return_counts=True)
    _, first_indices = np.unique(units, return_index=True)
    mixed_count = len(np.unique(units[codes != codes[first_indices[units]]]))
    distinct_sizes, unit_counts = np.unique(sizes, return_counts=True)
    expected = unit_counts @ [1 - np.sum((counts / len(units)) ** size) for size in distinct_sizes]
    return bool(expected >= _MIN_EXPECTED_MIXED_UNITS and mixed_count <= _MAX_MIXED_RATIO * expected)


def _group_response_runs(responses: Floats) -> Indices | None:
    """Label runs of one response, if those are many and mostly distinct. The predictors may differ."""
    is_boundary = (responses[1:] != responses[:-1]).any(axis=1)
    if 2 * np.count_nonzero(is_boundary) >= len(responses):
        return None
    values = responses[np.r_[True, is_boundary]]
    if not _MIN_UNITS <= len(values) <= 1.25 * len(np.unique(values, axis=0)):
        return None
    is_independent = np.median(compute_autocorrelation(values)) < _MAX_UNIT_AUTOCORRELATION
    return _assign_run_labels(is_boundary) if is_independent else None


def _group_duplicates(projections: Matrix) -> Indices:
    """Label rows with equal predictors, adjacent or not, in the order of their first occurrence."""
    values = to_host(projections[:, 0])
    order = np.argsort(values)
    is_boundary = np.diff(values[order]) > 1e-13 * np.abs(values).max()
    first_indices = np.minimum.reduceat(order, np.flatnonzero(np.r_[True, is_boundary]))
    is_first, units = np.zeros(len(order), bool), np.empty(len(order), np.intp)
    is_first[first_indices] = True
    units[order] = (np.cumsum(is_first) - 1)[first_indices][_assign_run_labels(is_boundary)]
    return units


def _group_near_copies(projections: Matrix) -> Indices:
    """Label runs of nearly equal predictors. A discrete response has too many ties to reveal the runs."""
    distances = sum_squares((projections[1:, :] - projections[:-1, :]).T)
    mean_distance = 2 * to_host(get_namespace(projections).var(projections, axis=0)).sum()
    is_boundary = distances > _MAX_COPY_DISTANCE * mean_distance
    if not 0 < is_boundary.sum() < len(distances):
        return np.arange(len(distances) + 1)
    # Along a smooth series or a sort key the steps are short too, but they add up over a run.
    starts = np.flatnonzero(np.r_[True, is_boundary])
    ends = np.r_[starts[1:] - 1, len(distances)]
    drifts = sum_squares((select_along_axis(projections, ends) - select_along_axis(projections, starts)).T)[
        ends > starts
    ]
    are_copies = drifts.mean() < _MAX_COPY_DISTANCE * min(mean_distance, distances[is_boundary].mean())
    return _assign_run_labels(is_boundary | ~are_copies)


def _find_units(chunks: list[tuple[Matrix, Floats]], min_copy_fraction: float) -> Indices | None:
    projections, responses = (concatenate_arrays(list(arrays)) for arrays in zip(*chunks, strict=True))
    if (runs := _group_response_runs(responses)) is not None:
        return runs
    candidates = (label(projections) for label in (_group_duplicates, _group_near_copies))
    return next(
        (units for units in candidates if _has_constant_responses(units, responses, min_copy_fraction)), None
    )


@lru_cache(maxsize=1)
def _draw_directions(column_count: int) -> Floats:
    return np.random.default_rng(0).standard_normal((column_count, _PROJECTION_COUNT))


def _project_block(directions: Floats, targets: Indices, block: Block) -> list[tuple[Matrix, Floats]]:
    return [(multiply_on_device(to_float64(block.x), directions), to_host(select_columns(block.y, targets)))]


def find_replicates(sample: Sample, search: ReplicateSearch) -> Indices | None:
    """Return each row's unit, numbered from 0, or None if the rows are not replicates.

    Rows are compared by a few random projections of their standardized predictors.
    """
    column_norms = sample.products.column_norms
    scales = np.where(column_norms > 0, column_norms, np.inf)[:, None]
    project = partial(_project_block, _draw_directions(len(scales)) / scales, select_varying_targets(sample))
    if not search.covers_all_rows:
        units = _find_units([project(block)[0] for block in sample.window_blocks], search.min_copy_fraction)
        if units is None or len(units) == sample.products.n:
            return units
    rows = sample.require_training_data("Detecting replicates")
    chunks = rows.reduce_blocks(lambda block: block.map_reduce(project, operator.iadd), operator.iadd)
    return _find_units(chunks, search.min_copy_fraction)
