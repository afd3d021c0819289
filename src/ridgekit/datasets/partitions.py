"""A dataset in Dask partitions, with a tree reduction on the scheduler that the user has configured."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any, TypeVar

from numpy.typing import NDArray

from ridgekit.datasets.block import Block
from ridgekit.datasets.checksum import compute_checksum
from ridgekit.datasets.layout import Layout
from ridgekit.errors import InputError

T = TypeVar("T")

_FAN_IN = 8
_CHANGED_MESSAGE = (
    "The Dask data, or its order, has changed since it was first read. Persist it, and fit again."
)


def make_task(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return function(*arguments) as a delayed Dask task."""
    from dask import delayed

    return delayed(function, pure=False)(*arguments)


def reduce_tasks(tasks: Sequence[Any], merge: Callable[[T, T], T]) -> T:
    """Compute `tasks`, and merge their results in order."""
    while len(tasks) > 1:
        tasks = [
            make_task(partial(_merge_results, merge), *tasks[i : i + _FAN_IN])
            for i in range(0, len(tasks), _FAN_IN)
        ]
    return tasks[0].compute()


def _merge_results(merge: Callable[[T, T], T], head: T, *tail: T) -> T:
    # `merge` may overwrite its first argument, which the scheduler needs intact if it retries this task.
    return reduce(merge, tail, deepcopy(head))


def _process_partition(
    make_block: Callable[..., Block],
    function: Callable[[Block], T],
    row_count: int,
    labels: NDArray[Any] | None,
    *arguments: Any,
) -> tuple[T, list[bytes]]:
    """Return function(make_block(*arguments)), and the block's checksum."""
    # One task builds and consumes the block. As a task result, it could be transferred to another worker.
    block = make_block(*arguments)
    if block.n != row_count:
        raise InputError(_CHANGED_MESSAGE)
    # Round to float32, since a sum that Dask recomputes may differ in its last digits.
    checksum = compute_checksum(block.fitted_arrays, use_float32=True)
    return function(block if labels is None else replace(block, labels=labels)), [checksum]


@dataclass(frozen=True, eq=False)
class DaskDataset:
    """A `Dataset` with one block for each Dask partition."""

    make_block: Callable[..., Block]
    partitions: Sequence[tuple[Any, ...]]
    """The arguments of `make_block` for each partition. They may be delayed."""
    row_counts: Sequence[int]
    """The number of selected rows in each partition, which is never zero."""
    layout: Layout
    _expected_checksums: list[bytes] = field(default_factory=list)
    """Each partition's checksum in the first pass, which later passes must match."""

    def reduce_blocks(
        self, function: Callable[[Block], T], merge: Callable[[T, T], T], labels: NDArray[Any] | None = None
    ) -> T:
        process = partial(_process_partition, self.make_block, function)
        tasks = [
            make_task(process, n, None if labels is None else labels[stop - n : stop], *arguments)
            for arguments, n, stop in zip(
                self.partitions, self.row_counts, accumulate(self.row_counts), strict=True
            )
        ]
        try:
            result, checksums = reduce_tasks(tasks, lambda a, b: (merge(a[0], b[0]), a[1] + b[1]))
        except OSError as error:
            raise InputError(f"The Dask data cannot be read: {error}") from error
        if self._expected_checksums and self._expected_checksums != checksums:
            raise InputError(_CHANGED_MESSAGE)
        self._expected_checksums[:] = checksums
        return result
