"""A stream's batches as blocks. The first batch determines the design, and later batches must match it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.backend.arrays import select_along_axis
from ridgekit.backend.text import format_count, format_list
from ridgekit.datasets import Block
from ridgekit.design.inputs import Roles, check_lengths, convert_roles, get_response_names, require_response
from ridgekit.design.missing_values import RowCounts
from ridgekit.design.preparation import LocalSource
from ridgekit.design.training import Design
from ridgekit.errors import InputError, Option, TooLargeError
from ridgekit.options import FitOptions

if TYPE_CHECKING:
    from ridgekit.design.column_statistics import ColumnStatistics
    from ridgekit.design.spec import ModelSpec
    from ridgekit.io.table import Table


def open_batch(
    design: Design | None, X: Any, roles: Roles, formula: str | None, read: Any
) -> LocalSource | None:
    """Open a batch and check its container against `design`. Return None if it has no rows."""
    if formula is not None and roles["y"] is not None:
        raise InputError("The response is given twice: as y, and in the stream's formula.")
    require_response(formula, roles["y"])
    source = LocalSource(X, roles, read)
    if source.table is not None:
        if design is not None and design.spec is None:
            raise InputError("The stream began with an array, so it has no names to match a table's columns.")
        if not source.in_memory:
            raise TooLargeError(
                "The file is too large for one batch. Give its path to fit, which streams it."
            )
        row_count = source.table.get_first_frame().row_count
    else:
        if formula is not None or (
            design and design.encoder and design.encoder.inputs != [*design.layout.columns]
        ):
            raise InputError("The stream has a formula or factors, so each batch must be a table.")
        row_count, column_count = source.data.shape
        if row_count and design is not None and column_count != design.layout.column_count:
            raise InputError(
                f"The stream has {format_count(design.layout.column_count, 'predictor')}, but the batch has "
                f"{column_count:,}."
            )
        if row_count and not column_count:
            raise InputError("X has no columns.")
    if not row_count:
        check_lengths(convert_roles(source.role_values, 0, False), 0, "The batch")
    return source if row_count else None


def make_stream_design(source: LocalSource, formula: str | None, options: FitOptions) -> Design:
    """Return the design of a stream, with every factor level that its first batch `source` declares."""
    spec = statistics = None
    if (table := source.table) is not None:
        from ridgekit.design.spec import make_spec

        spec = make_spec(table, formula, source.role_names, options, is_complete=False).with_conventions(
            table
        )
        statistics = _collect_declared_levels(spec, table)
    assert options.missing is not None
    return Design.from_roles(spec, source.data, source.role_values, options.missing).fit_encoder(statistics)


def read_batch(
    design: Design, source: LocalSource
) -> tuple[Block | None, RowCounts, ColumnStatistics | None]:
    """Return the encoded batch (None if every row is dropped), its row counts and its observed levels."""
    role_values, responses = source.role_values, design.responses
    if design.has_external_offset != ("offset" in role_values):
        raise InputError(Option("offset"), " must be given in the same way with every batch.")
    names = get_response_names(role_values["y"])[0] if "y" in role_values else responses
    design = design if names == responses else replace(design, responses=names)
    if design.spec is not None and source.is_table:
        _check_role_names(design.spec, source.role_names, "y" in source.role_names | role_values)
    elif design.spec is not None:
        design = replace(design, spec=None, encoder=None)
    if len(names) != len(responses):
        raise InputError(
            f"The stream has {format_count(len(responses), 'response')}, but the batch has {len(names):,}."
        )
    (chunk,) = design.iter_chunks(source.data, role_values)
    # With missing="error", a non-finite value in an array is detected when its cross-products are computed.
    chunk, (counts, statistics) = design.scan_chunk(chunk, source.is_table or design.missing != "error")
    if not chunk.row_count:
        return None, counts, None
    block = _reorder_responses(design.build_block(chunk), names, responses)
    if statistics is None or design.encoder is None:
        return block, counts, None
    # A later batch may spell a level differently, as 1.0 for 1, or declare the levels in another order.
    variables = design.encoder.variables
    levels = {
        name: frozenset(variables[name].levels[variables[name].get_level_index(level)] for level in observed)
        for name, observed in statistics.levels.items()
    }
    orders = {name: variables[name].levels for name in levels}
    return block, counts, replace(statistics, levels=levels, level_orders=orders)


def _check_role_names(spec: ModelSpec, role_names: Roles, has_y: bool) -> None:
    """Check that the response, weights and offset name the same columns as in the first batch."""
    expected_names = {
        "y": list(spec.responses) if has_y else [],
        "weights": [spec.weights] if spec.weights else [],
        "offset": [name for name, variable in spec.encoder.offsets.items() if variable.expression == name],
    }
    for role, expected in expected_names.items():
        actual = role_names.get(role, []) if role == "y" or role not in role_names else [role_names[role]]
        if sorted(map(str.casefold, actual)) != sorted(map(str.casefold, expected)):
            raise InputError(
                Option(role),
                f" named {format_list(expected) or 'no column'} in the first batch, and must do so in every "
                "batch.",
            )


def _collect_declared_levels(spec: ModelSpec, table: Table) -> ColumnStatistics:
    """Return the levels that the column types of `table` declare. Its values are not used."""
    from ridgekit.design.column_statistics import ColumnStatistics
    from ridgekit.io.columns import Categorical

    frame, unused = next(spec.iter_frames(table)), spec.provisionally_unused
    for name in (name for name in unused if name not in table.header.row_name_columns):
        raise InputError(
            f"A stream cannot classify a column from its first batch, in which {name!r} is not a predictor: "
            f"{unused[name]}. Remove it from the batches, or give it a numeric or categorical type."
        )
    orders = {}
    for name, variable in spec.encoder.variables.items():
        if variable.has_levels:
            column = frame.get_column(variable.expression) if isinstance(variable.expression, str) else None
            if not isinstance(column, Categorical) or not column.ordered:
                raise InputError(
                    f"A stream must know all the levels of {name!r} from its first batch. Make it one "
                    "column, a pandas Categorical or a polars Enum that lists them."
                )
            orders[name] = tuple(column.levels)
        elif variable.is_learned:
            raise InputError(
                f"{name!r} depends on all the rows, so a stream cannot compute it per batch. Write its "
                "powers or constants explicitly, as in I(x^2) or I(x - 10), or give a file's path to fit."
            )
    return ColumnStatistics({name: frozenset(levels) for name, levels in orders.items()}, orders)


def _reorder_responses(block: Block, names: tuple[str, ...], expected: tuple[str, ...]) -> Block:
    """Reorder the responses `names` of `block` as `expected`, unless either has only default names."""
    if len(names) == 1 or names == expected or tuple(f"y{j}" for j in range(len(names))) in (names, expected):
        return block
    indices = {name: j for j, name in enumerate(names)}
    if absent := [name for name in expected if name not in indices]:
        raise InputError(f"The stream has the response {absent[0]!r}, but the batch does not.")
    return replace(
        block, y=select_along_axis(block.y, np.array([indices[name] for name in expected]), axis=1)
    )
