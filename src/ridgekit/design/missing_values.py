"""The handling of missing values once some are found: counting them, dropping rows and imputing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    get_namespace,
    is_sparse,
    select_along_axis,
    to_device,
    to_float64,
)
from ridgekit.datasets.block import make_non_finite_error
from ridgekit.design.inputs import NonFiniteEntries


@dataclass(frozen=True)
class RowCounts:
    """The numbers of input rows that were used, dropped and imputed. The counts of chunks can be added."""

    total: int = 0
    """All input rows."""
    used: int = 0
    dropped: int = 0
    """Rows dropped for a missing value. The other unused rows have zero weight."""
    usable: int = 0
    """Rows with nonzero weight in which only predictors, if anything, are missing."""
    imputed: int = 0
    """Used rows in which a predictor was imputed."""
    partial: int = 0
    """Used rows in which some of several responses are missing."""
    dropped_by_column: Mapping[str, int] = field(default_factory=dict)
    """The number of missing values that caused rows to be dropped."""
    imputed_by_column: Mapping[str, int] = field(default_factory=dict)

    def __add__(self, other: RowCounts) -> RowCounts:
        sums: list[Any] = [
            a + b if isinstance(a, int) else Counter(a) + Counter(b) if b else a
            for a, b in zip(vars(self).values(), vars(other).values(), strict=True)
        ]
        return RowCounts(*sums)


def count_missing(
    entries: list[NonFiniteEntries],
    row_mask: NDArray[np.bool_],
    describe_row: Callable[[int], str],
    reject_missing: bool = False,
) -> tuple[Indices, dict[str, int]]:
    """Count the missing values among `entries` by row and by column, in the rows selected by `row_mask`.

    An infinite value raises a NonFiniteError, and with `reject_missing` so does a missing one.
    """
    by_row, by_column = np.zeros(len(row_mask), np.intp), dict[str, int]()
    for names, rows, columns, is_infinite in entries:
        is_selected = row_mask[rows]
        rows, columns, is_infinite = rows[is_selected], columns[is_selected], is_infinite[is_selected]
        if len(rows) and (reject_missing or is_infinite.any()):
            index = int(is_infinite.argmax())
            subject = f"Column {names[columns[index]]!r}"
            raise make_non_finite_error(subject, bool(is_infinite[index]), describe_row(int(rows[index])))
        np.add.at(by_row, rows, 1)
        by_column |= {names[j]: int(n) for j, n in zip(*np.unique(columns, return_counts=True), strict=True)}
    return by_row, by_column


def select_rows(
    x_entries: list[NonFiniteEntries],
    y_entries: list[NonFiniteEntries],
    role_entries: list[NonFiniteEntries],
    has_weight: NDArray[np.bool_],
    describe_row: Callable[[int], str],
    missing: str,
    target_count: int = 0,
) -> tuple[NDArray[np.bool_], RowCounts]:
    """Return a mask of the rows to fit, among those with `has_weight`, and their counts.

    The entries are those of the predictors, the responses and the other roles. A nonzero `target_count` means
    that each target is fitted to its own rows, so a row is retained if at least one response is present.
    """
    (x_missing, x_by_column), (y_missing, y_by_column), (role_missing, role_by_column) = (
        count_missing(entries, has_weight, describe_row, missing == "error")
        for entries in (x_entries, y_entries, role_entries)
    )
    is_usable = has_weight & (y_missing < max(target_count, 1)) & (role_missing == 0)
    is_used, imputed_by_column = is_usable & (x_missing == 0), dict[str, int]()
    if missing == "impute":
        is_used, imputed_by_column, x_by_column = (
            is_usable,
            count_missing(x_entries, is_usable, describe_row)[1],
            {},
        )
    if target_count:
        y_by_column = count_missing(y_entries, has_weight & (y_missing >= target_count), describe_row)[1]
    return is_used, RowCounts(
        total=len(is_used),
        used=int(is_used.sum()),
        dropped=int((has_weight & ~is_used).sum()),
        usable=int(is_usable.sum()),
        imputed=int((is_used & (x_missing > 0)).sum()),
        partial=int((is_used & (y_missing > 0)).sum()),
        dropped_by_column=y_by_column | x_by_column | role_by_column,
        imputed_by_column=imputed_by_column,
    )


def impute_means(x: Matrix, means: Floats) -> Matrix:
    """Return a copy of `x` with each NaN replaced by its column's entry in `means`."""
    if is_sparse(x):
        x = x.astype(np.float64, copy=True)
        x.data = np.where(np.isnan(x.data), means[x.indices], x.data)
        return x
    xp, values = get_namespace(x), to_float64(x)
    return xp.where(xp.isnan(values), to_device(x, means), values)


def compute_missing_mask(x: Matrix, columns: Sequence[int] | None = None) -> Matrix:
    """Return a Boolean matrix that marks the NaNs in `columns` of `x`, by default in all columns."""
    x = x if columns is None else select_along_axis(x, np.array(columns), axis=1)
    if not is_sparse(x):
        return get_namespace(x).isnan(x)
    mask = type(x)((np.isnan(x.data), x.indices, x.indptr), shape=x.shape, copy=True)
    mask.eliminate_zeros()
    return mask
