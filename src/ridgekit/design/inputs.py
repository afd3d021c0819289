"""Conversion and validation of user input: containers, numeric arrays and roles.

A role is a per-row quantity that is not a predictor: the response, weights, groups, offset or time. It is
given as values or as column names. Arrays, tables, Dask collections and streams all resolve roles here.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields
from itertools import compress, pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    ensure_float64_device,
    get_namespace,
    is_on_device,
    is_sparse,
    to_host,
)
from ridgekit.backend.text import (
    format_count,
    format_list,
    format_suggestion,
    map_normalized_names,
    normalize_name,
)
from ridgekit.datasets.block import find_non_finite
from ridgekit.errors import InputError, Message, Option
from ridgekit.resampling.periods import MISSING_TIME

if TYPE_CHECKING:
    from ridgekit.io.frame import Frame
    from ridgekit.io.options import FileOptions

ROLES = ("weights", "groups", "offset", "time")
"""The roles that are fields of `FitOptions`. The response, "y", is the other role."""

Roles = dict[str, Any]
"""For each role that is given, either values with one entry per row or column names."""

NonFiniteEntries = tuple[Sequence[str], Indices, Indices, NDArray[np.bool_]]
"""Column names, and the row index, column index and is-infinite flag of each non-finite entry."""

_SHUFFLE_TASKS = ("shuffle-partition", "shuffle-transfer", "shuffle-barrier", "hash-join-transfer")
"""The task names of Dask's disk and peer-to-peer shuffles. A task-based shuffle has a deterministic order."""
_UNORDERED_POLARS_STEPS = (
    r"maintain_order: false|\bJOIN:|SORT BY (?!\[[^(]*maintain_order: true)|OPAQUE|PYTHON SCAN|UNPIVOT"
    r"|\.(unique|mode|value_counts|top_k|bottom_k|shuffle|sample)\w*\("
)
"""The steps in the plan of a polars query after which two runs may order the rows differently."""


# Containers, identified without importing their libraries.


def to_table(data: Any, allow_row: bool = False, names: Sequence[str] = ()) -> Any:
    """Return `data` as a data frame, a dict of columns or a path, or None if it is an array.

    A pandas Series is one column. With `allow_row`, it is instead one row if its index is text or contains
    all of `names`, and otherwise an array.
    """
    if isinstance(data, np.ndarray):
        return None if data.dtype.names is None else {name: data[name] for name in data.dtype.names}
    if isinstance(data, list | tuple):
        return None
    from ridgekit.io.sources import is_table

    if hasattr(type(data), "to_frame") and not is_table(data):
        if not allow_row:
            return data.to_frame()
        index: Any = getattr(data, "index", ())
        has_text_index = getattr(index, "inferred_type", None) == "string"
        if not has_text_index and not (names and set(map(str, index)) >= set(names)):
            return None
        data = data.to_dict()
    if not is_table(data):
        return None
    if isinstance(data, Mapping) and all(
        isinstance(value, str) or not hasattr(value, "__len__") for value in data.values()
    ):
        return {name: [scalar] for name, scalar in data.items()}
    return data


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(data, "to_delayed")


def is_shuffled(data: Any) -> bool:
    """Return whether `data` is lazy, and may order its rows differently each time that it is computed."""
    if hasattr(type(data), "explain") and hasattr(data, "collect_schema"):
        return bool(re.search(_UNORDERED_POLARS_STEPS, data.explain(optimized=False)))
    if not is_dask(data):
        return False
    from dask.utils import key_split

    names = {key[0] if isinstance(key, tuple) else key for key in data.__dask_graph__()}
    return any(shuffle in name for name in set(map(key_split, names)) for shuffle in _SHUFFLE_TASKS)


def check_row_order(X: Any, role_values: Roles) -> None:
    """Raise an InputError if rows must be matched by position, but `X` or a role has no fixed row order."""
    roles = [
        role
        for role, values in role_values.items()
        if not (values is None or np.isscalar(values) or (role == "y" and _is_name_list(values, (), -1)))
    ]
    if roles and any(map(is_shuffled, (X, *role_values.values()))):
        raise InputError(
            "After a step such as group_by, unique or a join, a lazy query has its rows in no fixed order, "
            "so the predictors cannot be matched with ",
            Option(roles[0]),
            ". Name columns of one table, or select them after a single call of collect() or persist().",
        )


def is_formula(text: str) -> bool:
    return "~" in text and not text.startswith("~/") and not os.path.exists(text)


def make_file_options(read: Any) -> FileOptions:
    """Convert the `read` option, which is a dict or None, to `FileOptions`."""
    from ridgekit.io.options import DEFAULT_FILE_OPTIONS, FileOptions

    if isinstance(read, FileOptions):
        return read
    if not isinstance(read, Mapping | None):
        raise InputError(f"read must be a dict such as {{'sep': ';'}}, not {read!r:.40}.")
    valid_names = [field.name for field in fields(FileOptions)]
    for name in read or ():
        if name not in valid_names:
            raise InputError(f"read has no option {name!r}.{format_suggestion(name, valid_names)}")
    return FileOptions(**read) if read else DEFAULT_FILE_OPTIONS


def describe_row(row: int, start: int = 0) -> str:
    """Name, for an error message, the row at index `row` of a chunk that begins at row `start`."""
    return f"row {start + row} (counting from 0)"


# Numeric arrays. One that is already numeric is not copied.


def to_numeric_array(values: Any, role: str, start: int = 0, view_on_cpu: bool = True) -> Matrix:
    """Return `values` as a real vector or matrix: NumPy, CSR, or an array left on its device.

    Errors name the argument `role` and count rows from `start`. With `view_on_cpu`, a CPU tensor becomes a
    NumPy view.
    """
    if is_on_device(values):
        values = ensure_float64_device(values, view_on_cpu)
    if is_sparse(values):
        values = _to_canonical_csr(values)
    elif type(values) is not np.ndarray and not is_on_device(values):
        values = _to_numpy(values, role)
    if not 1 <= values.ndim <= 2:
        raise InputError(f"{role} must have one or two dimensions, not {values.ndim}.")
    if not is_on_device(values):
        return values if values.dtype.kind in "fiub" else _convert_objects(values, role, start)
    if get_namespace(values).isdtype(values.dtype, "complex floating"):
        raise InputError(f"{role} must hold real numbers, not complex ones.")
    return values


def to_matrix(values: Any, role: str, start: int = 0) -> Matrix:
    """Return `to_numeric_array(values)`, with a vector reshaped to one column."""
    values = to_numeric_array(values, role, start)
    return values if values.ndim == 2 else values[:, None]


def _to_canonical_csr(matrix: Any) -> Any:
    """Return `matrix` in CSR format without duplicate entries. The caller's matrix is not modified."""
    from scipy.sparse import csr_array

    if matrix.ndim == 1:
        return matrix.toarray()
    csr = csr_array(matrix)
    if not (matrix if matrix.format == "csr" else csr).has_canonical_format:
        csr = csr.astype(np.result_type(csr.dtype, np.float64), copy=True)
        csr.sum_duplicates()
    return csr


def _to_numpy(values: Any, role: str) -> NDArray[Any]:
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.nan, to_numeric_array(np.asarray(values), role))
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {role} do not all have the same length.") from None
    # NumPy converts every number in a list to a string if one item is a string.
    return np.array(values, dtype=object) if array.dtype.kind == "U" else array


def _convert_objects(values: NDArray[Any], role: str, start: int) -> Floats:
    if values.dtype.kind in "cMmV":
        raise InputError(f"{role} must hold real numbers, not {values.dtype}. A data frame may hold dates.")
    numbers = np.empty(values.shape)
    for index, value in np.ndenumerate(values):
        if value is None or type(value).__name__ == "NAType":
            value = np.nan
        if not isinstance(value, Real) and (
            isinstance(value, str | bytes | complex) or not hasattr(value, "__float__")
        ):
            subject = f"Column 'x{index[1]}' of {role}" if role == "X" and len(index) == 2 else role
            hint = " For categorical columns, pass a data frame." if role == "X" else ""
            raise InputError(
                f"{subject} must hold numbers, but it holds the text {str(value)[:40]!r} in "
                f"{describe_row(index[0], start)}.{hint}"
            )
        numbers[index] = value
    return numbers


def has_numeric_dtype(values: Any) -> bool:
    return getattr(getattr(values, "dtype", None), "kind", "O") in "fiub"


def find_non_finite_entries(values: Matrix, names: Sequence[str]) -> list[NonFiniteEntries]:
    """Search a matrix, vector or categorical with the column `names`. Return [] if every value is finite."""
    is_vector = type(values) is np.ndarray and values.ndim == 1
    if is_vector and (values.dtype.kind in "biu" or np.isfinite(values).all()):
        return []
    if hasattr(values, "codes"):
        values = np.where(values.codes < 0, np.nan, 0.0)
    elif isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        values = np.where(np.isnat(values), np.nan, 0.0)
    rows, columns, entries = find_non_finite(values if values.ndim == 2 else values[:, None])
    return [(names, rows, columns, np.isinf(entries))] if len(rows) else []


def find_non_finite_in_frame(frame: Frame, names: Sequence[str]) -> list[NonFiniteEntries]:
    """Return the non-finite entries of each of the columns `names` of `frame` that has any."""
    if frame.numeric_block is not None and 4 * len(names) > len(frame.numeric_block[0]):
        block_names, matrix = frame.numeric_block
        with np.errstate(all="ignore"):
            finite_names = set(compress(block_names, np.isfinite(matrix.sum(axis=0)).tolist()))
        names = [name for name in names if name not in finite_names]
    return [entries for name in names for entries in find_non_finite_entries(frame.get_column(name), [name])]


def require_rows(row_count: int, is_weighted: bool = False, notes: tuple[str, ...] = ()) -> None:
    """Raise an InputError that ends with `notes` if `row_count` is less than 2."""
    if row_count < 2:
        rows = format_count(row_count, "row") + (" with a weight above zero" if is_weighted else "")
        raise InputError(
            " ".join([f"Too few rows: a fit needs at least 2, but the data has {rows}.", *notes])
        )


# Roles.


def require_response(formula: str | None, y: Any) -> None:
    if y is None and (formula is None or formula.lstrip().startswith("~")):
        formula_option = Option("formula", "y ~ .", "a formula such as 'y ~ .'")
        raise InputError("There is no response. Give ", Option("y"), ", or ", formula_option, ".")


def split_roles(
    roles: Mapping[str, Any], column_names: Collection[str] | None, row_count: int | None
) -> tuple[Roles, Roles]:
    """Split `roles` into those given as column names and those given as values. None is omitted.

    `column_names` is None for an array, and `row_count` is None if it is not known yet.
    """
    role_names: Roles = {}
    role_values = {role: value for role, value in roles.items() if value is not None}
    for role, value in list(role_values.items()):
        is_name = isinstance(value, str) or (isinstance(value, int) and role != "y")
        if column_names is None:
            if isinstance(value, str):
                raise InputError(Option(role), " names a column of a table or a file, but X is an array.")
        elif is_name or _is_name_list(value, column_names, row_count if role == "y" else None):
            names = [str(value)] if is_name else list(value)
            if role != "y" and len(names) > 1:
                advice = "Name the one whose rows depend on each other" if role == "groups" else "Name one"
                raise InputError(
                    Option(role),
                    f" takes one column, not {format_list(names)}. {advice}, or add a column that "
                    "combines them.",
                )
            role_names[role] = names if role == "y" else names[0]
            del role_values[role]
    return role_names, role_values


def _is_name_list(value: Any, column_names: Collection[str], row_count: int | None) -> bool:
    """Return whether `value` lists column names rather than one label per row.

    Distinct strings are names if there are fewer than 3, if their number is not `row_count`, or if one of
    them matches a column.
    """
    is_string_list = isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
    if not is_string_list or not 0 < len(set(value)) == len(value):
        return False
    if len(value) < 3 or row_count not in (None, len(value)):
        return True
    return not map_normalized_names(column_names).keys().isdisjoint(map(normalize_name, value))


def resolve_time(
    role_names: Roles,
    role_values: Roles,
    read_time_column: Callable[[str], tuple[str, Any]],
    infer_times: Callable[[], Any] | None,
) -> tuple[str, ...]:
    """Store a table's named or inferred times in `role_values`, and return notes for the summary.

    `read_time_column` maps a name to the column's exact name and its values. That name stays in `role_names`
    only so that the formula's dot excludes the column.
    """
    if "time" in role_names:
        role_names["time"], role_values["time"] = read_time_column(role_names["time"])
    elif infer_times is not None and "time" not in role_values:
        try:
            times = infer_times()
        except InputError as error:
            # The model may not use this column, so the fit continues in row order.
            prefix = "The column of dates does not order the rows, since it cannot be read. "
            return (Message(prefix, error.message),)
        role_values.update({} if times is None else {"time": times})
    return ()


def convert_inferred_times(values: Any) -> Floats:
    """Convert inferred dates to numbers, with `MISSING_TIME` so that a missing one does not drop its row."""
    from ridgekit.io.times import convert_times

    return np.nan_to_num(convert_times(values), nan=MISSING_TIME)


def get_response_names(y: Any) -> tuple[tuple[str, ...], bool]:
    """Return the names of a response that is given as values, and whether it is a vector."""
    if isinstance(y, Mapping) and not is_sparse(y):
        names: Any = y
    elif hasattr(type(y), "collect_schema"):
        names = y.collect_schema().names()
    elif hasattr(type(y), "column_names"):
        metadata = getattr(getattr(y, "schema", None), "pandas_metadata", None) or {}
        names = [name for name in y.column_names if name not in metadata.get("index_columns", ())]
    else:
        y = y if hasattr(y, "shape") else np.array(y, dtype=object)
        if (y.ndim if hasattr(type(y), "ndim") else len(y.shape)) != 2:
            name = None if is_dask(y) and hasattr(y, "chunks") else getattr(y, "name", None)
            return ("y" if name in (None, "") else str(name),), True
        names = y.columns if hasattr(y, "columns") else [f"y{j}" for j in range(y.shape[1])]
    if not len(names):
        raise InputError("y has no columns.")
    from ridgekit.io.names import deduplicate_names

    return tuple(deduplicate_names(list(map(str, names)))), isinstance(y, Mapping) and len(names) == 1


def convert_roles(role_values: Roles, start: int, allow_classes: bool) -> Roles:
    """Convert y to a matrix, or with `allow_classes` possibly a categorical, and other roles to vectors."""
    columns = {}
    for role, values in role_values.items():
        if role == "y":
            columns[role] = _convert_response(values, start, allow_classes)
        elif role == "groups":
            columns[role] = _convert_labels(values, role)
        elif role == "time":
            from ridgekit.io.times import convert_times

            columns[role] = convert_times(values)
        else:
            columns[role] = _convert_vector(values, role, start)
    return columns


def _convert_vector(values: Any, role: str, start: int = 0) -> Floats:
    vector = np.array(to_host(to_numeric_array(values, role, start)), dtype=np.float64)
    if vector.ndim != 1:
        raise InputError(Option(role), " must be a vector, with one number for each row.")
    return vector


def _convert_labels(values: Any, role: str) -> Any:
    from ridgekit.io.columns import to_column, to_exact_categorical

    if len(getattr(values, "shape", ())) > 1:
        raise InputError(Option(role), " must be one column, with a label for each row.")
    values = to_host(values) if is_on_device(values) else values
    return to_exact_categorical(values) or to_column(values, role)


def _convert_response(y: Any, start: int, allow_classes: bool) -> Any:
    is_numeric = has_numeric_dtype(y)
    if is_numeric and isinstance(y.dtype, np.dtype):
        y = y.to_numpy() if hasattr(y, "to_numpy") else y
    elif allow_classes and not is_numeric and get_response_names(y)[1] and not isinstance(y, Mapping):
        if not isinstance(y := _convert_labels(y, "y"), np.ndarray):
            return y
    elif not isinstance(y, np.ndarray | list | tuple | str):
        from ridgekit.io.columns import get_series_library
        from ridgekit.io.sources import is_table, open_table

        if is_table(y) or get_series_library(y):
            table = open_table(y if is_table(y) else {get_response_names(y)[0][0]: y})
            names = [name for name in table.header.names if name not in table.header.index_names]
            y = np.asarray(table.get_first_frame().get_matrix(names), dtype=np.float64)
    y = to_matrix(y, "y", start)
    return to_host(y) if is_sparse(y) else y


def check_lengths(columns: Roles, row_count: int, subject: str) -> None:
    """Raise an InputError unless each role in `columns` has `row_count` rows, as `subject` does."""
    for role, column in columns.items():
        length = column.shape[0] if role == "y" and hasattr(column, "shape") else len(column)
        if length != row_count:
            raise InputError(
                f"{subject} has {format_count(row_count, 'row')}, but ", Option(role), f" has {length:,}."
            )


def check_indexes(table_index: Any, role_values: Roles) -> None:
    """Raise an InputError if the pandas indexes of the table and roles differ: rows match by position."""
    from ridgekit.io.frame import get_pandas_index

    indexes = {"the table": table_index} | {
        role: get_pandas_index(values) for role, values in role_values.items()
    }
    indexed_roles = [(role, index) for role, index in indexes.items() if index is not None]
    for (previous_role, previous_index), (role, index) in pairwise(indexed_roles):
        if len(index) == len(previous_index) and not index.equals(previous_index):
            raise InputError(
                f"The indexes of {previous_role} and {role} differ, so their rows may not correspond. Align "
                f"them, or pass {role}.to_numpy() to match rows by position."
            )


def convert_weights(values: Any, row_count: int) -> Floats:
    """Return a validated copy of the weights of `row_count` new rows."""
    weights = _convert_vector(values, "weights")
    if len(weights) != row_count:
        raise InputError(Option("weights"), " must be a vector, with one weight for each row.")
    if (is_invalid := (weights < 0) | np.isinf(weights)).any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"Weights cannot be negative or infinite, but that of {describe_row(row)} is {weights[row]:g}."
        )
    return weights


def check_counts(weights: Floats | None, positions: range | Indices) -> None:
    """Raise an InputError unless all `weights`, of the rows at `positions`, are integers."""
    if weights is not None and (is_fractional := weights != np.rint(weights)).any():
        index = np.argmax(is_fractional)
        raise InputError(
            "With ",
            Option("counts", True),
            f" the weights must be integers, but that of {describe_row(positions[index])} "
            f"is {weights[index]:g}.",
        )


def encode_groups(labels: Any) -> Indices:
    """Return a code for each of the group `labels`, counting from 0 in order of first appearance."""
    label_codes: dict[Any, int] = {}
    codes = np.array([label_codes.setdefault(label, len(label_codes)) for label in labels.tolist()], np.intp)
    if len(label_codes) < 2:
        raise InputError(Option("groups"), " must name at least two groups, but all the rows are in one.")
    return codes
