"""Detection of sentinels: numbers that encode a missing value, such as -200 or 999."""

from collections.abc import Collection

import numpy as np

from ridgekit.errors import InputError
from ridgekit.io.columns import Array, has_dtype_kind
from ridgekit.io.frame import Frame
from ridgekit.io.options import make_read_option
from ridgekit.io.totals import sample_row_indices

_NINES = frozenset(
    value
    for text in (f"{sign}{'9' * i}.{'9' * j}" for sign in "+-" for i in range(1, 16) for j in range(6))
    if not text.startswith("+9.")  # 9 and 9.99 are common ratings and prices
    for value in (float(text), float(np.float32(text) if len(text) < 10 else text))
)
"""The runs of nines, such as 99, -9.99 and 999.9, in double and single precision."""
_SAMPLE_CELLS = 2**16
_MIN_SAMPLE_ROWS = 2**8
"""A sample of this size contains a sentinel that fills 2% of the rows with probability 0.99."""


def _can_be_sentinel(value: float) -> bool:
    return value in _NINES or (value <= -9 and value == round(value, 2))


def summarize_extremes(column: Array) -> list[float]:
    """Return the few values of `column` that `reject_sentinel` needs. Those of chunks can be concatenated."""
    if not len(column):
        return []
    minimum, maximum = column.min(), column.max()
    if minimum != minimum:
        return summarize_extremes(column[column == column])
    values = []
    for extreme in {minimum, maximum}:
        values.append(extreme)
        if _can_be_sentinel(float(str(extreme))):
            others = column[column != extreme]
            is_repeated = len(others) + 1 < len(column)
            values += [extreme] * is_repeated + ([others.min(), others.max()] if len(others) else [])
    return [float(str(value)) for value in values]  # a float32 gives -9.99, not -9.98999977


def _find_sentinel(values: list[float]) -> float | None:
    """Return the minimum or maximum of `values` if it is a sentinel that lies far from all others."""
    for extreme in filter(_can_be_sentinel, (min(values), max(values)) if values else ()):
        others = [value for value in values if value != extreme]
        if len(set(others)) < 2:
            continue
        minimum, maximum = min(others), max(others)
        relative_distance = max(minimum - extreme, extreme - maximum) / (maximum - minimum)
        is_repeated = values.count(extreme) > 1
        is_nines = extreme in _NINES and (is_repeated or extreme != -9)
        if extreme < 0 <= minimum:  # the only negative value
            is_sentinel = is_nines or (is_repeated and relative_distance > 0.5)
        else:
            is_sentinel = is_nines and relative_distance > (2 if is_repeated else 10)
        if is_sentinel:
            return extreme
    return None


def reject_sentinel(name: str, values: list[float], missing_tokens: tuple[str, ...] = ("NA",)) -> None:
    """Raise InputError if `values` have a sentinel. The suggested `na` includes `missing_tokens`."""
    if (sentinel := _find_sentinel(values)) is not None:
        others = [value for value in values if value != sentinel]
        raise InputError(
            f"Column {name!r} holds {sentinel:.15g}, far from its other values, {min(others):.12g} to "
            f"{max(others):.12g}. If it encodes a missing value, specify ",
            make_read_option("na", ",".join([*missing_tokens, f"{sentinel:.15g}"])),
            ". If it is a valid value, specify ",
            make_read_option("na", ",".join(missing_tokens)),
            ".",
        )


def reject_sampled_sentinels(frame: Frame, names: Collection[str]) -> None:
    """Apply `reject_sentinel` to those of the columns `names` that have a sentinel in a sample of the rows.

    The sample is bounded, so a frame without a sentinel takes no pass over its rows.
    """
    rows = sample_row_indices(frame.row_count, max(_SAMPLE_CELLS // (len(names) or 1), _MIN_SAMPLE_ROWS))
    blocks, name_set = [], set(names)
    if frame.numeric_block is not None and 4 * len(names) > len(frame.numeric_block[0]):
        blocks.append((frame.numeric_block[0], frame.numeric_block[1][rows]))
    remaining = name_set.difference(*(block_names for block_names, _ in blocks))
    if separate := [n for n in names if n in remaining and has_dtype_kind(frame.get_column(n), "iuf")]:
        blocks.append((separate, np.array([frame.get_numbers(name)[rows] for name in separate]).T))
    for block_names, sample in blocks if frame.row_count else ():
        minima, maxima = np.fmin.reduce(sample), np.fmax.reduce(sample)
        if (is_only_negative := minima <= -9).any():
            is_only_negative &= ~((sample < 0) & (sample > minima)).any(axis=0)
        for name, minimum, maximum, is_candidate in zip(
            block_names, minima.tolist(), maxima.tolist(), is_only_negative.tolist(), strict=True
        ):
            if (is_candidate or minimum in _NINES or maximum in _NINES) and name in name_set:
                column = frame.get_numbers(name)
                if _find_sentinel(summarize_extremes(column[rows])) is not None:
                    reject_sentinel(name, summarize_extremes(column), ())
