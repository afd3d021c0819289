"""Evenly spaced windows of consecutive rows, which do not depend on the storage or the chunk boundaries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Indices
from ridgekit.datasets.block import Block, select_block_targets

WINDOW_LENGTH = 128
MAX_WINDOW_ROWS = 4096
"""The total over all windows. It suffices to distinguish a lag-1 correlation of 0.05 from zero."""

_MIN_COLUMNS_FOR_VIEWS = 256
"""From this column count, a view of each window costs less than one copy of all the windows."""


@dataclass(frozen=True, eq=False)
class Windows:
    """The rows with position % period < WINDOW_LENGTH. `period` doubles to respect MAX_WINDOW_ROWS."""

    blocks: tuple[Block, ...]
    period: int = WINDOW_LENGTH

    @classmethod
    def from_block(cls, block: Block) -> Windows:
        return cls((block,))._limit_rows()

    @staticmethod
    def read_views(block: Block) -> tuple[Block, ...]:
        """Return the windows of an in-memory `block` of over MAX_WINDOW_ROWS rows, as views if p is large."""
        if block.p < _MIN_COLUMNS_FOR_VIEWS or not isinstance(block.x, np.ndarray):
            return Windows.from_block(block).blocks
        (index,), _ = _select_window_rows([block], WINDOW_LENGTH)
        windows = np.split(index, np.flatnonzero(np.diff(index) > 1) + 1)
        return tuple(block.read_rows(slice(window[0], window[-1] + 1)) for window in windows)

    def __add__(self, other: Windows) -> Windows:
        return Windows(self.blocks + other.blocks, max(self.period, other.period))._limit_rows()

    def select_targets(self, targets: slice | Indices) -> Windows:
        return Windows(tuple(select_block_targets(targets, block) for block in self.blocks), self.period)

    def _limit_rows(self) -> Windows:
        if self.period == WINDOW_LENGTH and sum(block.n for block in self.blocks) <= MAX_WINDOW_ROWS:
            return Windows(tuple(block.gather_rows() for block in self.blocks))
        indices, period = _select_window_rows(self.blocks, self.period)
        pairs = zip(self.blocks, indices, strict=True)
        return Windows(tuple(block.read_rows(index) for block, index in pairs if len(index)), period)


def _select_window_rows(blocks: Sequence[Block], period: int) -> tuple[list[Indices], int]:
    """Double `period` until at most MAX_WINDOW_ROWS rows remain. Return each block's indices and `period`."""
    while sum(map(len, indices := [_find_in_windows(b.positions, period) for b in blocks])) > MAX_WINDOW_ROWS:
        period *= 2
    return indices, period


def _find_in_windows(positions: range | Indices, period: int) -> Indices:
    """Return the indices of the `positions` in a window. For a range, stop at 2·MAX_WINDOW_ROWS of them."""
    if not isinstance(positions, range):
        return np.flatnonzero(positions % period < WINDOW_LENGTH)
    starts = np.arange(-(positions.start % period), len(positions), period)
    index = (starts[: 2 * MAX_WINDOW_ROWS // WINDOW_LENGTH, None] + np.arange(WINDOW_LENGTH)).ravel()
    return index[(index >= 0) & (index < len(positions))]
