"""Build the folds of `--cv` from a fold count or a label column, in time order with `--forward`."""

import numpy as np

from ridgekit.backend.arrays import Indices
from ridgekit.backend.text import format_suggestion
from ridgekit.backend.type_aliases import Folds
from ridgekit.errors import InputError, Option
from ridgekit.io.columns import Categorical, compute_missing_mask
from ridgekit.io.table import Table
from ridgekit.resampling.splits import ForwardSplitter, build_pairs


def build_folds(table: Table, cv: int | str | None, forward: bool) -> Folds | None:
    if isinstance(cv, str):
        return build_pairs(_read_fold_indices(table, cv, forward), forward)
    return ForwardSplitter(cv) if forward and cv is not None else cv


def _read_fold_indices(table: Table, name: str, forward: bool) -> Indices:
    """Return each row's fold index, from 0 in the sorted order of the values of column `name`."""
    if name not in table.header.name_set:
        hint = format_suggestion(name, table.header.name_set)
        raise InputError(Option("cv"), f" names {name!r}, which is neither an integer nor a column.{hint}")
    chunks = []
    for frame in table.iter_typed_frames([name], table.infer_formats(table.infer_kinds([name]))):
        column = frame.get_column(name)
        for row in np.flatnonzero(compute_missing_mask(column)):
            raise InputError(
                f"The fold column {name!r} has a missing value in {frame.describe_row(int(row))}."
            )
        if forward and isinstance(column, Categorical):
            raise InputError(f"With --forward, the fold column {name!r} must contain numbers or dates.")
        chunks.append(np.array(column.levels)[column.codes] if isinstance(column, Categorical) else column)
    labels, fold_indices = np.unique(np.concatenate(chunks), return_inverse=True)
    if len(labels) < 2:
        raise InputError(
            f"The fold column {name!r} must contain at least 2 distinct labels; got {len(labels)}."
        )
    return fold_indices
