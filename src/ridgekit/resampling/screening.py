"""A bounded sample of neighboring rows, and the cheap statistics that decide which detectors to run on it."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    concatenate_arrays,
    get_namespace,
    is_sparse,
    select_along_axis,
    sum_products,
    sum_squares,
    to_float64,
    to_host,
    to_indices,
)
from ridgekit.datasets import Block, ColumnStack
from ridgekit.datasets.subsets import select_subset
from ridgekit.datasets.windows import WINDOW_LENGTH
from ridgekit.solvers.sample import Sample

MAX_COLUMNS, MAX_TARGETS = 64, 16
MAX_PERIODS = 1024
MAX_PANEL_ROWS = 2**15

MAX_PAIRS = 1024
"""Evenly spaced pairs of neighbors give an autocorrelation to within 0.03."""

MIN_AUTOCORRELATION = 0.35
"""A column with a lower lag-1 autocorrelation is not examined further."""

_MIN_COPY_FRACTION, _MIN_COPY_FRACTION_WIDE = 0.45, 0.05
"""A few repeated rows in a tall table may be expanded frequency counts. In a wide one, the fit reproduces
each row from its copy."""

_MAX_ROWS_PER_COLUMN_SEARCHED = 20
"""Up to this ratio, all rows are searched for duplicates, which is cheap relative to the fit."""


@dataclass(frozen=True, eq=False)
class ScreenedRows:
    """Unweighted values of evenly spaced columns and targets."""

    predictors: Matrix
    """On the rows' device. At most `MAX_COLUMNS`."""
    column_indices: Indices
    responses: Floats
    offset: Floats | None
    positions: Indices
    """Ascending: each row's index in the user's data, or its period."""
    period_starts: Indices | None = None
    """The index of each period's first row, if some periods have several rows."""

    @property
    def windows(self) -> Indices:
        """A label for each run of rows that are neighbors in the user's data."""
        return np.r_[0, np.cumsum(np.diff(self.positions) > WINDOW_LENGTH)]


class ReplicateSearch(NamedTuple):
    """The parameters of `find_replicates`."""

    min_copy_fraction: float
    covers_all_rows: bool
    """If False, all rows are searched only after the screened rows have shown replicates."""


def select_evenly(indices: Indices, max_count: int) -> Indices:
    """Return at most `max_count` of `indices`, evenly spaced."""
    if len(indices) <= max_count:
        return indices
    return indices[np.arange(max_count) * len(indices) // max_count]


def select_varying_targets(sample: Sample) -> Indices:
    """Return the indices of up to `MAX_TARGETS` non-constant targets, or [0] if there are none."""
    if sample.target_count == 1:
        return np.zeros(1, np.intp)
    varying = np.flatnonzero(sample.centered_sum_squares > 0)
    return select_evenly(varying, MAX_TARGETS) if len(varying) else np.zeros(1, np.intp)


def _choose_columns(sample: Sample) -> Indices:
    return select_evenly(sample.products.column_norms.nonzero()[0], MAX_COLUMNS)


def select_columns(values: Matrix, indices: Indices) -> Matrix:
    """Return the columns at ascending `indices` as a dense float64 array, on the device of `values`."""
    values = np.asarray(values) if isinstance(values, ColumnStack) else values
    selected = values if len(indices) == values.shape[1] else select_along_axis(values, indices, axis=1)
    return to_float64(to_host(selected) if is_sparse(selected) else selected)


def _read_block(columns: Indices, targets: Indices, block: Block) -> list[tuple[Matrix, ...]]:
    x, y = select_columns(block.x, columns), to_host(select_columns(block.y, targets))
    return [(x, y, np.empty(0) if block.offset is None else block.offset, to_indices(block.positions))]


def read_screened_rows(sample: Sample) -> ScreenedRows:
    """Return the rows of `sample.window_blocks`."""
    columns, targets = _choose_columns(sample), select_varying_targets(sample)
    chunks = [_read_block(columns, targets, block)[0] for block in sample.window_blocks]
    predictors, responses, offset, positions = (
        concatenate_arrays(list(arrays)) for arrays in zip(*chunks, strict=True)
    )
    return ScreenedRows(predictors, columns, responses, offset if len(offset) else None, positions)


def read_screened_periods(sample: Sample, periods: Indices) -> ScreenedRows:
    """Return the rows of the last `MAX_PERIODS` periods, thinned to `MAX_PANEL_ROWS` and sorted by period."""
    indices = np.flatnonzero(periods > periods.max() - MAX_PERIODS)
    if len(indices) > MAX_PANEL_ROWS:
        indices = np.sort(np.random.default_rng(0).choice(indices, MAX_PANEL_ROWS, replace=False))
    columns = _choose_columns(sample)
    read = partial(_read_block, columns, select_varying_targets(sample))
    rows = select_subset(sample.require_training_data("Detecting serial dependence"), indices, len(periods))
    chunks = rows.reduce_blocks(lambda block: block.map_reduce(read, operator.iadd), operator.iadd)
    predictors, responses, offset, _ = (
        concatenate_arrays(list(arrays)) for arrays in zip(*chunks, strict=True)
    )
    order = np.argsort(periods[indices], kind="stable")
    sorted_periods = periods[indices[order]]
    starts = np.flatnonzero(np.diff(sorted_periods, prepend=-1))
    return ScreenedRows(
        select_along_axis(predictors, order),
        columns,
        responses[order],
        offset[order] if len(offset) else None,
        sorted_periods,
        starts if len(starts) < len(order) else None,
    )


def compute_autocorrelation(values: Matrix) -> Floats:
    """Return each column's lag-1 autocorrelation about its mean, and 0 for a constant column."""
    if values.shape[0] < 2:
        return np.zeros(values.shape[1])
    step = -(-values.shape[0] // MAX_PAIRS)
    mean = get_namespace(values).mean(values[::step, :], axis=0)
    centered, following = values[::step, :] - mean, values[1::step, :] - mean
    products = sum_products(centered[: following.shape[0], :], following)
    return products / np.maximum(sum_squares(centered), 1e-300)


def prepare_replicate_search(sample: Sample, rows: ScreenedRows) -> ReplicateSearch | None:
    """Return how to search for replicates, or None if the responses of `rows` have too few ties for any."""
    row_count, column_count = sample.products.n, len(sample.products.column_norms)
    min_fraction = _MIN_COPY_FRACTION_WIDE if row_count <= 3 * column_count else _MIN_COPY_FRACTION
    if len(rows.responses) < row_count <= _MAX_ROWS_PER_COLUMN_SEARCHED * column_count:
        return ReplicateSearch(min_fraction, covers_all_rows=True)
    values = np.sort(rows.responses[:, 0])
    has_few_ties = np.count_nonzero(values[1:] == values[:-1]) < min_fraction * len(values)
    return None if has_few_ties else ReplicateSearch(min_fraction, covers_all_rows=False)
