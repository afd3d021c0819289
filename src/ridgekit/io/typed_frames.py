"""Reading a model's columns from a table: matched by name, and parsed as the kinds they had in training."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ridgekit.errors import InputError, NonFiniteError
from ridgekit.io.cells import Kind
from ridgekit.io.columns import Array, compute_missing_mask, get_column_kind
from ridgekit.io.frame import Frame
from ridgekit.io.table import Table


def iter_typed_frames(table: Table, names: Sequence[str], kinds: Mapping[str, Kind]) -> Iterator[Frame]:
    """Yield the frames of `table` with the columns `names`, parsed as `kinds` and by default as numbers."""
    header, first_frame = table.header, table.get_first_frame()
    aliases = {}
    if header.renamed or not header.name_set.issuperset(names):
        required_names = set(names)
        lookup = header.match_column if required_names.issuperset(header.renamed) else header.find_column
        aliases = {name: lookup(name, "The model needs the column") for name in names}
        for name, alias in aliases.items():
            if alias != name and alias in required_names:
                raise InputError(f"The model needs both {name!r} and {alias!r}, but the table has only one.")
        names = list(aliases.values())
        kinds = {aliases[name]: kind for name, kind in kinds.items() if name in aliases}
    formats = {}
    if first_frame.non_numeric_names or kinds:
        expected_kinds: dict[str, Kind] = {name: kinds.get(name, "number") for name in names}
        for name in {*first_frame.non_numeric_names, *kinds}.intersection(names):
            if expected_kinds[name] != "label" and not first_frame.is_text(name):
                _check_kind(first_frame, name, expected_kinds[name])
        formats = table.infer_formats(expected_kinds)
    for frame in table.iter_typed_frames(names, formats):
        frame = frame.with_exact_codes(
            [name for name in kinds if kinds[name] == "label" and name in frame.columns]
        )
        frame = frame.mask_sentinels(names, table.options.na_numbers)
        yield frame.with_columns(
            {name: frame.columns[alias] for name, alias in aliases.items() if name != alias}
        )


def read_numeric_column(table: Table, name: str, message_prefix: str) -> Array:
    """Return all values of the column `name`, of which none may be missing."""
    name, chunks = table.header.find_column(name, message_prefix), []
    for frame in iter_typed_frames(table, [name], {}):
        chunks.append(frame.get_numbers(name))
        if (missing_mask := compute_missing_mask(chunks[-1])).any():
            raise NonFiniteError(
                f"Column {name!r} has a missing value in {frame.describe_row(int(missing_mask.argmax()))}."
            )
    return np.concatenate(chunks)


def _check_kind(frame: Frame, name: str, expected: Kind) -> None:
    column = frame.get_column(name)
    actual = get_column_kind(column)
    if actual != expected and not compute_missing_mask(column).all():
        raise InputError(
            f"Column {name!r} must hold {expected}s, as in the training data, but it holds {actual}s."
        )
