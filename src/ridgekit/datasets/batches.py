"""A dataset that is read again in each pass, as from a file that is larger than memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

from numpy.typing import NDArray

from ridgekit.datasets.block import Block
from ridgekit.datasets.checksum import compute_checksum
from ridgekit.datasets.layout import Layout
from ridgekit.errors import InputError

T = TypeVar("T")

_CHANGED_MESSAGE = "The file has changed since it was first read. Fit it again once nothing is writing to it."


@dataclass(frozen=True)
class BatchDataset:
    """A `Dataset` whose blocks are produced sequentially by `iter_blocks`."""

    iter_blocks: Callable[[], Iterator[Block]]
    layout: Layout
    _expected_checksums: list[bytes] = field(default_factory=list)
    """Each block's checksum in the first pass, which later passes must match."""

    def reduce_blocks(
        self, function: Callable[[Block], T], merge: Callable[[T, T], T], labels: NDArray[Any] | None = None
    ) -> T:
        def iter_results() -> Iterator[T]:
            start, checksums = 0, list[bytes]()
            for i, block in enumerate(self.iter_blocks()):
                checksums.append(compute_checksum(block.fitted_arrays))
                if self._expected_checksums and self._expected_checksums[i : i + 1] != checksums[i:]:
                    raise InputError(_CHANGED_MESSAGE)
                if block.n:
                    block_labels = None if labels is None else labels[start : start + block.n]
                    yield block.reduce_blocks(function, merge, block_labels)
                start += block.n
            if len(checksums) < len(self._expected_checksums):
                raise InputError(_CHANGED_MESSAGE)
            self._expected_checksums[:] = checksums
            if not start:
                raise InputError("There are no complete rows to fit.")

        return reduce(merge, iter_results())
