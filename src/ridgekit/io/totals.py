"""Detection of a row that is the sum or the average of the others, regardless of its label."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ridgekit.errors import Option
from ridgekit.io.columns import Array

T = TypeVar("T")

NO_TOTALS_OPTION = Option("totals", False, "read={'totals': False}")

_SIGNIFICANCE_LEVEL = 1e-6
"""A row is a total if the probability that a data row matches the sums as closely is below this."""
_RELATIVE_TOLERANCE = 0.005
"""The maximum relative difference between a total and the sum of the rounded values above it."""
_MAX_CLOSING_ROWS = 5
"""The number of final rows that may summarize the data, as a mean, deviation, minimum and maximum do."""
_MAX_UNSCREENED_ROWS = 2**11
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def select_evenly_spaced(items: Sequence[T], max_count: int) -> Sequence[T]:
    """Return at most `max_count` evenly spaced `items`, including the last."""
    return items[:: -(math.ceil(len(items) / max_count) or 1)][::-1]


def sample_row_indices(row_count: int, max_count: int) -> Array | slice:
    """Return at most `max_count` well-spread rows. Unlike a fixed stride, they do not alias with a period."""
    if row_count <= max_count:
        return slice(None)
    return np.sort(np.arange(max_count) * _GOLDEN_RATIO % 1 * row_count).astype(np.intp)


def _is_close(values: Array, sums: Array) -> Array:
    return np.abs(values - sums) < _RELATIVE_TOLERANCE * np.abs(sums)


def find_total_row(values: Array, sums: Array, has_unique_label: bool = False) -> int | None:
    """Return the index of a row of `values` that matches its `sums` significantly. NaN is a missing value.

    `sums` has the values that each row would have if it were a total. If the last row `has_unique_label` and
    all its numbers match, the significance level for that row is 0.05.
    """
    is_match = _is_close(values, sums)
    match_counts, last_row = is_match.sum(axis=1), len(values) - 1
    for row in sorted(np.flatnonzero(match_counts).tolist(), key=match_counts.__getitem__)[:-6:-1]:
        others = np.delete(values, row, axis=0)
        p_values = [
            _estimate_p_value(values[row, j], sums[row, j], others[:, j])
            for j in np.flatnonzero(is_match[row])
        ]
        match_count = sum(p_value < 1 for p_value in p_values)
        nonzero_count = np.count_nonzero(np.nan_to_num(values[row]))
        if has_unique_label and row == last_row and match_count == nonzero_count and np.prod(p_values) < 0.05:
            return row
        # Rates and averages do not add up, but a few columns among many may match by chance.
        trial_count = (1 if row in (0, last_row) else len(values)) * (
            1 if 2 * match_count >= nonzero_count else 1000
        )
        if len(values) > 3 and trial_count * np.prod(p_values) < _SIGNIFICANCE_LEVEL:
            return row
    return None


def find_average_row(values: Array, sums: Array, counts: Array, has_unique_label: bool = False) -> int | None:
    """Return the index of a closing row of `values` whose numbers are all the means of the rows above it.

    `values` are the table's last rows. `sums` and `counts` are those of all its non-missing values. An
    average lies where data rows are most frequent, so `has_unique_label` raises the level only to 0.001.
    """
    for row in range(len(values) - 1, 2, -1)[:_MAX_CLOSING_ROWS]:
        is_present = values[row] == values[row]
        sums, counts = sums - np.where(is_present, values[row], 0.0), counts - is_present
        is_counter = values[row] - values[row - 1] == 1  # a row number, which may continue through a summary
        columns, means = np.flatnonzero(is_present & ~is_counter), sums / np.maximum(counts, 1)
        if len(columns) > 1 and all(
            abs(values[row, j] - means[j]) <= max(_get_resolution(values[row, j]), 1e-6 * abs(means[j]))
            for j in columns
        ):
            p_value = np.prod([_estimate_p_value(values[row, j], means[j], values[:row, j]) for j in columns])
            if p_value < (1e-3 if has_unique_label and row == len(values) - 1 else _SIGNIFICANCE_LEVEL):
                return row
    return None


def _can_have_summary_row(columns: Sequence[Array]) -> bool:
    """Return whether a boundary row is an outlier, as a sum is, or is close to the means of a sample."""
    boundary_rows = np.arange(-_MAX_CLOSING_ROWS, 1)
    sample_rows = sample_row_indices(len(columns[0]) - _MAX_CLOSING_ROWS - 1, _MAX_UNSCREENED_ROWS // 2)
    boundary = np.array([column[boundary_rows] for column in columns], np.float64).T
    sample = np.array([column[1:][sample_rows] for column in columns], np.float64).T
    counts = (sample == sample).sum(axis=0)
    means = np.nansum(sample, axis=0) / counts
    is_distant = np.abs(boundary - means) > 5 * np.sqrt(np.nansum((sample - means) ** 2, axis=0)) / counts
    is_outlier = np.abs(boundary) > 2 * np.fmax.reduce(np.abs(sample))
    return bool(is_outlier.any() or (len(columns) > 1 and not is_distant[:-1].any(axis=1).all()))


def find_summary_row(columns: Sequence[Array]) -> tuple[int, str] | None:
    """Return the index of a first or closing row that summarizes `columns`, and "sum" or "average"."""
    with np.errstate(all="ignore"):
        if not columns or (len(columns[0]) > _MAX_UNSCREENED_ROWS and not _can_have_summary_row(columns)):
            return None
        values = np.array(columns, dtype=np.float64).T
        values[np.isinf(values)] = np.nan
        column_sums, counts = np.nansum(values, axis=0), (values == values).sum(axis=0)
        closing_rows = slice(max(len(values) - _MAX_CLOSING_ROWS, 3), None)
        closing_sums = np.nancumsum(values[closing_rows][::-1], axis=0)[::-1]
        sums = np.full_like(values, np.nan)
        sums[0], sums[closing_rows] = column_sums - values[0], column_sums - closing_sums
        if (row := find_total_row(values, sums)) is not None:
            return row, "sum"
        return None if (row := find_average_row(values, column_sums, counts)) is None else (row, "average")


def _get_resolution(value: float) -> float:
    """Return the place value of the last digit of `value`, between 1e-9 and 1."""
    return next((10.0**-digits for digits in range(9) if round(float(value), digits) == value), 1e-9)


def _estimate_p_value(value: float, total: float, others: Array) -> float:
    """Estimate the probability that a value distributed like `others` is as close to `total` as `value` is.

    It is the resolution of the last digit times a t density, with few degrees of freedom for heavy tails.
    """
    others = others[np.nan_to_num(others) != 0]
    if len(others) < 2 or abs(value) in np.abs(others):
        return 1.0
    resolution = max(min(map(_get_resolution, [value, *others[-20:]])), 1e-7 * abs(total))
    if abs(value - total) > resolution * np.sqrt(len(others)):
        return 1.0
    scale, df = others.std(ddof=1) + resolution, min(len(others) - 1, 4)
    interval_width = min((resolution + 2 * abs(value - total)) / scale, 1.0)
    return float(interval_width * (1 + ((value - others.mean()) / scale) ** 2 / df) ** (-(df + 1) / 2))
