"""Subsets of a dataset's rows: those of a fold, or those in which a target is not missing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Indices
from ridgekit.datasets.block import Block, Dataset, collect_row_values, read_responses
from ridgekit.datasets.layout import Layout

T = TypeVar("T")


def iter_missing_patterns(dataset: Dataset) -> Iterator[tuple[Indices, NDArray[np.bool_]]]:
    """Yield the indices of the targets that share each pattern of missing values, and a mask of its rows."""
    is_observed = collect_row_values(dataset, lambda block: ~np.isnan(read_responses(block)))
    targets_by_pattern: dict[bytes, list[int]] = {}
    for target, pattern in enumerate(np.packbits(is_observed, axis=0).T):
        targets_by_pattern.setdefault(pattern.tobytes(), []).append(target)
    return ((np.array(targets), is_observed[:, targets[0]]) for targets in targets_by_pattern.values())


def select_subset(dataset: Dataset, index: Indices, n: int, *, renumber: bool = False) -> Dataset:
    """Return the rows at the ascending `index`, out of `n`. With `renumber`, their positions start at 0."""
    if isinstance(dataset, Block):
        block = dataset.select_rows(index)
        return replace(block, positions=range(len(index))) if renumber else block
    subset_indices = np.full(n, -1)
    subset_indices[index] = np.arange(len(index))
    return _SubsetDataset(dataset, subset_indices, renumber, dataset.layout)


@dataclass(frozen=True, eq=False)
class _SubsetDataset:
    """A subset of the rows of a file or of Dask partitions."""

    source: Dataset
    subset_indices: Indices
    """For each row of `source`, its index in the subset, or −1."""
    renumber: bool
    layout: Layout

    def reduce_blocks(
        self, function: Callable[[Block], T], merge: Callable[[T, T], T], labels: NDArray[Any] | None = None
    ) -> T:
        renumber = self.renumber  # so that the closure does not serialize `source` for Dask workers

        def process_block(block: Block) -> list[T]:
            assert block.labels is not None
            if not len(index := np.flatnonzero(block.labels >= 0)):
                return []
            subset_indices = block.labels[index]
            selected = replace(
                block.select_rows(index), labels=None if labels is None else labels[subset_indices]
            )
            return [function(replace(selected, positions=subset_indices) if renumber else selected)]

        def merge_optional(a: list[T], b: list[T]) -> list[T]:
            return [merge(a[0], b[0])] if a and b else a or b

        return self.source.reduce_blocks(process_block, merge_optional, self.subset_indices)[0]
