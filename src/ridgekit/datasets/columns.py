"""A matrix stored as separate columns, so that a data frame is fitted without being copied."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class ColumnStack:
    """A matrix whose columns are equally long one-dimensional arrays of any real or boolean dtype."""

    ndim = 2

    def __init__(self, columns: Sequence[NDArray[Any]]) -> None:
        self.columns = columns
        self.shape = (len(columns[0]), len(columns))

    def __getitem__(self, rows: slice | NDArray[Any]) -> ColumnStack:
        return ColumnStack([column[rows] for column in self.columns])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.float64]:
        return np.array(self.columns, dtype=np.float64).T
