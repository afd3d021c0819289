"""Folds for tables that are sorted by a factor, where contiguous folds would hold out entire levels."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    is_sparse,
    multiply_on_device,
    select_along_axis,
    to_float64,
    to_host,
)
from ridgekit.datasets import Block, collect_row_values
from ridgekit.linalg.moments import has_indicator_variance
from ridgekit.solvers.sample import Sample

_MIN_INDICATOR_AUTOCORRELATION = 0.4
"""Levels in runs of two give their indicators a lag-1 correlation of 0.5, and longer runs more."""

_MIN_SORTED_FRACTION = 1 / 6
"""A smaller fraction could be rare levels that are adjacent by chance, and are harmless to hold out."""


@np.errstate(over="ignore", invalid="ignore")
def find_sorted_levels(sample: Sample) -> Indices | None:
    """Return the 0/1 columns with contiguous ones, or None if they cover under `_MIN_SORTED_FRACTION`."""
    products = sample.products
    means = products.x_mean.value
    variances = np.square(products.column_norms) / products.total_weight
    columns = np.flatnonzero(has_indicator_variance(means, variances))
    if not len(columns):
        return None

    def select_sorted(counts: Floats) -> Indices | None:
        one_counts, adjacent_counts, row_counts = counts
        is_sorted = adjacent_counts > one_counts * (
            means[columns] + _MIN_INDICATOR_AUTOCORRELATION * (1 - means[columns])
        )
        return (
            columns[is_sorted]
            if adjacent_counts[is_sorted].sum() >= _MIN_SORTED_FRACTION * row_counts[0]
            else None
        )

    count_in_block = partial(_count_adjacent_ones, columns)
    windows = sample.window_blocks
    sorted_columns = select_sorted(sum(map(count_in_block, windows)))  # type: ignore[arg-type]
    if sorted_columns is None or sum(block.n for block in windows) == products.n:
        return sorted_columns
    return select_sorted(
        sample.require_training_data("Assigning folds").reduce_blocks(
            lambda block: block.map_reduce(count_in_block, operator.add), operator.add
        )
    )


def _count_adjacent_ones(columns: Indices, block: Block) -> Floats:
    """Return, for each of `columns`, the counts of ones, of ones that follow a one, and of rows."""
    x = select_along_axis(to_float64(block.x), columns, axis=1)
    if is_sparse(x):
        one_counts, adjacent_counts = (np.ravel(matrix.sum(axis=0)) for matrix in (x, x[1:].multiply(x[:-1])))
    else:
        x = to_host(x) != 0
        one_counts, adjacent_counts = x.sum(axis=0), (x[1:] & x[:-1]).sum(axis=0)
    return np.array([one_counts, adjacent_counts, np.full(len(columns), block.n)], np.float64)


def assign_within_levels(sample: Sample, contiguous_folds: Indices) -> Indices:
    """Return `contiguous_folds` or, for a table sorted by a factor, folds contiguous within each level."""
    if (columns := find_sorted_levels(sample)) is None:
        return contiguous_folds
    # Integers add exactly, so rows of the same levels get the same code.
    codes = np.zeros((sample.layout.column_count, 1))
    codes[columns, 0] = np.random.default_rng(0).integers(1, 2**20, len(columns))
    row_codes = collect_row_values(
        sample.require_training_data("Cross-validation"), partial(_encode_levels, codes)
    )
    _, level_indices, level_sizes = np.unique(row_codes, return_inverse=True, return_counts=True)
    order = np.argsort(level_indices, kind="stable")
    ranks = np.empty(len(level_indices))
    ranks[order] = (
        np.arange(len(level_indices)) - np.repeat(level_sizes.cumsum() - level_sizes, level_sizes) + 0.5
    )
    folds = np.empty_like(contiguous_folds)
    folds[np.argsort(ranks / level_sizes[level_indices], kind="stable")] = contiguous_folds
    return folds


def _encode_levels(codes: Floats, block: Block) -> Floats:
    return np.concatenate(
        [
            to_host(multiply_on_device(to_float64(block.read_rows(row_slice).x), codes))[:, 0]
            for row_slice in block.split_rows()
        ]
    )
