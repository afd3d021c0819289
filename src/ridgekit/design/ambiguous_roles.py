"""Detection of weights that may be counts, and of an offset that is not on the scale of the link."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.datasets import Dataset, collect_row_values, get_row_weights, read_responses
from ridgekit.design.inputs import Roles
from ridgekit.errors import InputError, Option
from ridgekit.families.base import Family
from ridgekit.families.links import LOG
from ridgekit.io.columns import Array, Categorical, Column

if TYPE_CHECKING:
    from ridgekit.design.spec import ModelSpec
    from ridgekit.io.frame import Frame

MAX_SAMPLE_ROWS = 2**11
_MAX_CLASSIFYING_COLUMNS = 20
_MIN_CELL_FRACTION = 0.2
"""A frequency table may omit its empty cells. Distinct rows of individuals fill far fewer."""
_MAX_OFFSET, _MAX_OFFSET_RANGE = 50, 20
"""An exposure of 5e21, and a ratio of 5e8 between two exposures."""
_MIN_DEVIANCE_GAIN = 25
"""In units of the dispersion: five standard errors."""


def _is_integer_valued(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def _is_cross_classification(y_codes: Indices, x_codes: list[Indices]) -> bool:
    """Return whether the rows are distinct, fill many of the possible cells, and are classified by y too.

    If the predictors alone distinguish the rows, the response is a measurement of each cell.
    """
    row_count, level_counts = len(y_codes), [int(codes.max()) + 1 for codes in (y_codes, *x_codes)]
    if 2 * level_counts[0] > row_count or _MIN_CELL_FRACTION * math.prod(level_counts) > row_count:
        return False
    return len(set(zip(*x_codes, strict=True))) < len(set(zip(y_codes, *x_codes, strict=True))) == row_count


def _encode_column(column: Column) -> Indices:
    return np.unique(column.codes if isinstance(column, Categorical) else column, return_inverse=True)[1]


def _iter_codes(frame: Frame, names: Iterable[str], rows: Indices | slice) -> Iterator[Indices]:
    """Yield the codes of `rows` in each of the columns `names` that has a supported type."""
    for name in islice(names, _MAX_CLASSIFYING_COLUMNS):
        with suppress(InputError):
            yield _encode_column(frame.get_column(name)[rows])


def reject_frequency_table(
    spec: ModelSpec, sample: Frame, roles: Roles, raw_frame: Frame, rows: Indices
) -> None:
    """Raise InputError if the weights in `roles`, those of the used rows `sample`, may be frequencies.

    `raw_frame` has all the table's columns, and `rows` are the indices of `sample` in it. A fractional
    response is a mean, a proportion or a rate, for which a weight does not count identical rows.
    """
    weights, y = roles["weights"], roles["y"]
    y = y.codes[:, None] if isinstance(y, Categorical) else y
    if weights.max(initial=0) < 2 or not _is_integer_valued(weights) or not _is_integer_valued(y):
        return
    y_codes, x_codes = _encode_column(y[:, 0]), [*_iter_codes(sample, spec.encoder.predictors, slice(None))]
    # The model may omit some of the factors that classify the table.
    other_names = (name for name in raw_frame.columns if name not in spec.inputs)
    other_columns = _iter_codes(
        raw_frame, other_names if rows[-1] < raw_frame.row_count <= MAX_SAMPLE_ROWS else (), rows
    )
    other_codes = [codes for codes in other_columns if 2 * codes.max() < len(rows)]
    if _is_cross_classification(y_codes, x_codes) or _is_cross_classification(y_codes, x_codes + other_codes):
        raise InputError(
            "The weights are whole numbers and each row is a distinct combination of levels, as in a table "
            "of frequencies. If the weights are numbers of observations, specify ",
            Option("counts", True),
            ". If they are precisions, sampling weights or trials, specify ",
            Option("counts", False),
            ".",
        )


def _is_exposure(offset: Floats, y: Floats, weights: Floats) -> bool:
    """Return whether a mean proportional to `offset` fits `y` better than exp(`offset`) and a constant."""
    means = np.array([offset, np.exp(offset), np.ones_like(offset)])
    means *= (weights @ y) / (means @ weights)[:, None]
    log_likelihood, *other_log_likelihoods = np.log(means) @ (weights * y)
    dispersion = weights @ ((y - means[0]) ** 2 / means[0]) / (len(y) - 1)
    gains = 2 * (log_likelihood - np.array(other_log_likelihoods))
    return bool(gains[0] > _MIN_DEVIANCE_GAIN * dispersion and gains[1] > 0)


def reject_unlogged_offset(rows: Dataset, family: Family, offset_names: list[str]) -> None:
    """Raise InputError if the offset of `rows` seems to be an exposure rather than its logarithm."""
    names = [re.sub(r"^offset\((.*)\)'*$", r"\1", name) for name in offset_names]
    if all(re.search(r"(?i)(?<![a-z])(log|ln)", name) for name in names):
        return
    offset, y, weights = collect_row_values(
        rows, lambda block: np.c_[block.offset, read_responses(block)[:, 0], get_row_weights(block)]
    ).T
    minimum, maximum = offset.min(), offset.max()
    max_range = 2 if _is_integer_valued(offset) else _MAX_OFFSET_RANGE  # a logarithm has fractions
    with np.errstate(all="ignore"):
        is_implausible = (
            maximum > _MAX_OFFSET
            or (minimum >= 0 and maximum - minimum > max_range)
            or (maximum > 3 * minimum > 0 and family.link is LOG and _is_exposure(offset, y, weights))
        )
    if is_implausible:
        name = " + ".join(names)
        raise InputError(
            f"The offset ranges from {minimum:.4g} to {maximum:.4g}, which is implausible for a term of the "
            f"log {'rate' if family.link is LOG else 'odds'}. If it is an exposure, pass log({name}), or "
            f"write offset(log({name})) in a formula. To use it unchanged, specify ",
            Option("check_offset", False),
            ".",
        )
