"""The responses, weights and groups of a test set, which are passed as values or as column names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, to_host
from ridgekit.backend.text import format_count, format_list, normalize_name
from ridgekit.design.expressions import iter_input_columns, iter_label_columns
from ridgekit.design.inputs import (
    check_indexes,
    check_lengths,
    check_row_order,
    convert_roles,
    convert_weights,
    get_response_names,
    is_dask,
    split_roles,
    to_table,
)
from ridgekit.design.responses import encode_classes
from ridgekit.design.schema import Schema
from ridgekit.design.variables import Variable, compare_labels
from ridgekit.errors import InputError, NonFiniteError, Option
from ridgekit.io.cells import Kind
from ridgekit.io.columns import Categorical, Column, to_categorical, to_column
from ridgekit.io.frame import Frame
from ridgekit.io.names import Header
from ridgekit.io.table import Table
from ridgekit.io.typed_frames import iter_typed_frames
from ridgekit.models.validation.learners import Learner

_MATCH_TOLERANCE = 1e-6
"""Values match a column if they differ by at most this fraction of the largest, as after float32 rounding."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    new: Any
    """The predictors: an opened table, an array or Dask data."""
    offset: Any
    y: Floats
    """(rows, targets), NaN where it is missing. A class is its code."""
    weights: Floats
    """NaN if no weights were passed."""
    groups: Indices | None
    labels: Any
    """The pandas index of the rows."""

    @classmethod
    def from_inputs(
        cls, learner: Learner, new: Any, roles: Mapping[str, Any], offset: Any, read: Any
    ) -> Outcomes:
        """Read the outcomes of `new`. `roles` maps "y", "weights" and "groups" to values, names or None."""
        schema, labels = learner.schema, None
        check_row_order(new, {**roles, "offset": offset})
        roles = {role: v.compute() if is_dask(v) else v for role, v in roles.items() if v is not None}
        role_columns: dict[str, Any] = {}
        if is_dask(new) and not hasattr(new, "chunks"):
            from ridgekit.design.dask_source import fix_row_order

            new = fix_row_order(new)  # the responses and the predictions come from separate passes
            role_columns, roles = split_roles(roles, list(map(str, new.columns)), None)
        elif not is_dask(new) and (table := to_table(new)) is not None:
            new = schema.open_table(table, read)
            row_count = new.get_first_frame().row_count if "y" in roles and new.in_memory else None
            role_columns, roles = split_roles(roles, new.header.names, row_count)
            check_indexes(labels := new.index, roles)
        elif "y" not in roles:
            raise InputError(
                "The new rows are an array, which has no response column. Pass ", Option("y"), "."
            )
        for role in (role for role, value in roles.items() if isinstance(value, str)):
            raise InputError(
                Option(role), " names a column of a table or a file, but the new rows are an array."
            )

        def iter_tables() -> Iterable[Table]:
            return (
                (schema.open_table(partition.compute()) for partition in new.partitions)
                if is_dask(new) and not hasattr(new, "chunks")
                else [new]
                if isinstance(new, Table)
                else []
            )

        # The labels come from the model, since a saved classifier's schema may have only their codes.
        classes = tuple(label for label in learner.classes if isinstance(label, str))
        if "y" in roles:
            y = _convert_responses(schema, classes, roles["y"])
        else:
            y = np.concatenate(
                [_read_responses(schema, classes, table, role_columns.get("y")) for table in iter_tables()]
            )
        if "y" not in roles and classes:
            _require_compared_label(schema, y)
        if np.isinf(y).any():
            raise NonFiniteError(
                f"The response is infinite in row {np.isinf(y).any(axis=1).argmax()} (counting from 0)."
            )
        if not classes and "y" in roles | role_columns:
            names = list(role_columns.get("y") or get_response_names(roles["y"])[0])
            for j, index in enumerate(_match_responses(schema, names)):
                response = schema.responses[j]
                if response in schema.response_variables and normalize_name(names[index]) != normalize_name(
                    response
                ):
                    y[:, j] = _resolve_scale(schema, response, y[:, j], iter_tables())
        for role in role_columns.keys() - {"y"}:
            roles[role] = np.concatenate(
                [_read_column(table, role_columns[role], role) for table in iter_tables()]
            )
        role_values = convert_roles({role: value for role, value in roles.items() if role != "y"}, 0, False)
        check_lengths(role_values, len(y), "The response")
        weights = (
            convert_weights(role_values["weights"], len(y))
            if "weights" in role_values
            else np.full(len(y), np.nan)
        )
        groups = to_categorical(role_values["groups"]).codes if "groups" in role_values else None
        for role, is_missing in (
            ("weights", np.isnan(weights)),
            ("groups", groups is not None and groups < 0),
        ):
            if role in role_values and np.any(is_missing):
                raise NonFiniteError(
                    Option(role), f" has no value for row {np.argmax(is_missing)} (counting from 0)."
                )
        return cls(new, offset, y if classes else learner.encode_responses(y), weights, groups, labels)


def _match_responses(schema: Schema, names: list[str]) -> list[int]:
    """Return the index in `names` of each response: by name if the names match, otherwise by position."""
    if len(names) != len(schema.responses):
        raise InputError(
            f"The model has {format_count(len(schema.responses), 'target')}, but ",
            Option("y"),
            f" has {len(names):,}.",
        )
    names_match = set(names) == set(schema.responses)
    index_by_name = {name: j for j, name in enumerate(names)}
    return [index_by_name[name] if names_match else j for j, name in enumerate(schema.responses)]


def _require_compared_label(schema: Schema, y: Floats | Indices) -> None:
    """Raise if the response is a comparison with a label that no row has, as when the codes are others."""
    variable = schema.response_variables.get(schema.responses[0])
    match variable and variable.expression:
        case (operator, column, (label,)) if not (y == (operator == "==")).any():
            raise InputError(
                f"No row of {column!r} has the label {label!r}, so it may be coded differently than in "
                "training. If it is not, pass the response as True or False values in ",
                Option("y"),
                ".",
            )


def _convert_responses(schema: Schema, classes: tuple[str, ...], y: Any) -> Floats:
    order = _match_responses(schema, list(get_response_names(y)[0]))
    if classes:
        column, variable = to_column(y, "y"), schema.response_variables.get(schema.responses[0])
        match variable and variable.expression, column:
            case (operator, _, (label,)), Categorical(levels=levels) if not set(levels) <= set(classes):
                column = compare_labels(column, operator, label)
                _require_compared_label(schema, column.codes)
        return _encode_classes(classes, column)
    return np.asarray(to_host(convert_roles({"y": y}, 0, False)["y"]), np.float64)[:, order]


def _encode_classes(classes: tuple[str, ...], column: Column) -> Floats:
    """Return the class code of each label in `column`, or NaN if it is missing, with shape (rows, 1)."""
    codes = encode_classes(labels := to_categorical(column), classes)
    for row in np.flatnonzero(np.isnan(codes[:, 0]) & (labels.codes >= 0))[:1]:
        label = labels.levels[labels.codes[row]]
        class_list = format_list(list(map(repr, classes)))
        raise InputError(f"The response has the class {label!r}, but the model's classes are {class_list}.")
    return codes


def _read_responses(
    schema: Schema, classes: tuple[str, ...], table: Table, names: list[str] | None
) -> Floats:
    """Return the responses from the columns `names` of `table`, by default those of the training data."""
    columns = (
        [None] * len(schema.responses)
        if names is None
        else [names[j] for j in _match_responses(schema, names)]
    )
    variables = [
        (response, _find_response_variable(schema, response, name, table.header))
        for response, name in zip(schema.responses, columns, strict=True)
    ]
    if (
        names is None
        and schema.encoder
        and (shared_names := set(schema.responses) & set(schema.encoder.predictors))
    ):
        raise InputError(
            f"The column {min(shared_names)!r} is a predictor, so it cannot be the response. Pass ",
            Option("y"),
            ".",
        )
    if classes:
        name, variable = variables[0]
        kinds: dict[str, Kind] = dict.fromkeys(iter_label_columns(variable.expression), "label")
        frames = iter_typed_frames(table, list(iter_input_columns(variable.expression)), kinds)
        return np.concatenate(
            [_encode_classes(classes, variable.read_labels(name, frame)) for frame in frames]
        )
    return _evaluate_variables(schema, table, variables)


def _evaluate_variables(schema: Schema, table: Table, variables: list[tuple[str, Variable]]) -> Floats:
    """Return a column of numbers for each of the named `variables`."""
    inputs = list(dict.fromkeys(column for _, v in variables for column in iter_input_columns(v.expression)))
    kinds = schema.encoder.kinds if schema.encoder and schema.response_variables else {}
    chunks = [
        np.array([_evaluate_response(v, name, frame) for name, v in variables], np.float64).T
        for frame in iter_typed_frames(
            table, inputs, {name: kinds[name] for name in inputs if kinds.get(name) == "date"}
        )
    ]
    return np.concatenate(chunks)


def _evaluate_response(variable: Variable, name: str, frame: Frame) -> Floats:
    is_column = isinstance(variable.expression, str)
    return frame.get_numbers(str(variable.expression)) if is_column else variable.compute_values(name, frame)


def _find_response_variable(schema: Schema, response: str, column: str | None, header: Header) -> Variable:
    """Return the response as an expression in the table's columns. For log(y), `column` "y" gives log(y)."""
    variable = schema.response_variables.get(response)
    if variable and (
        column in iter_input_columns(variable.expression) if column else response not in header.name_set
    ):
        return variable
    return Variable(
        header.find_column(column or response, "The response is said to be" if column else "The response is")
    )


def _resolve_scale(schema: Schema, response: str, values: Floats, tables: Iterable[Table]) -> Floats:
    """Return the transformed `response`, given `values` that equal it or one of its inputs in `tables`.

    The name of `values` cannot tell which they are, since np.log(table["y"]) is still named "y".
    """
    variable, is_missing = schema.response_variables[response], np.isnan(values)
    inputs = list(dict.fromkeys(iter_input_columns(variable.expression)))
    variables = [(response, variable), *((name, Variable(name)) for name in inputs)]
    with suppress(InputError):  # the new rows lack an input column
        chunks = [_evaluate_variables(schema, table, variables) for table in tables]
        if sum(map(len, chunks)) == len(values) > 0:
            candidates, tolerance = (
                np.concatenate(chunks),
                _MATCH_TOLERANCE * np.nan_to_num(np.abs(values)).max(),
            )
            if (np.abs(candidates - values[:, None]) <= tolerance)[~is_missing].all(axis=0).any():
                return np.where(is_missing, np.nan, candidates[:, 0])
    raise InputError(
        f"The response is {response}, and ",
        Option("y"),
        f" may or may not be transformed already. Omit it, and give the new rows as a table with "
        f"{format_list(list(map(repr, inputs)))}. Or name transformed values {response!r}, as a column "
        f"or as {{{response!r}: values}}.",
    )


def _read_column(table: Table, name: str, role: str) -> Any:
    name = table.header.find_column(name, f"The {role} are said to be")
    if role == "weights":
        return np.concatenate([frame.get_numbers(name) for frame in iter_typed_frames(table, [name], {})])
    chunks = (
        to_categorical(frame.get_column(name)) for frame in iter_typed_frames(table, [name], {name: "label"})
    )
    return np.concatenate([np.array([*chunk.levels, None], object)[chunk.codes] for chunk in chunks])
