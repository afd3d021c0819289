"""`ridgekit predict`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from ridgekit.api.functions import Fit, load
from ridgekit.backend.arrays import Floats, split_range
from ridgekit.backend.text import format_count, format_suggestion
from ridgekit.cli.inputs import build_file_options
from ridgekit.cli.output import Columns, escape_cell, format_csv, write_output
from ridgekit.cli.terminal import print_diagnostic
from ridgekit.cli.values import parse_names
from ridgekit.errors import InputError, Option
from ridgekit.formatting import to_json_value
from ridgekit.io.table import Table

_NUMERAL = r"^ *[-+]?[0-9.,]+([eE][-+]?[0-9]+)? *$"
_MAX_BLOCK_CELLS = 2**18
"""Numbers take more memory as text, so a chunk of the file is written in blocks."""


def run_command(args: Namespace) -> None:
    fit = load(args.model)
    table: Any = fit._model.schema.open_table(args.file, build_file_options(args))
    has_intervals = any(
        flag is not None for flag in (args.interval, args.of, args.level, args.bound, args.weights)
    )
    headings = ["prediction", "lower", "upper"] if has_intervals else ["prediction"]
    if len(targets := fit._model.output_names) > 1:  # the responses, or a multinomial fit's classes
        headings = [f"{heading}[{target}]" for target in targets for heading in headings]
    copied_columns = _read_copied_columns(table, parse_names(args.keep, table.header.name_set), headings)
    chunks = _predict_intervals(fit, table, args) if has_intervals else fit.predictions(table)
    blocks = _join_columns(
        copied_columns if args.form == "json" else _escape_columns(copied_columns),
        _iter_blocks(chunks, len(headings), table),
        headings,
    )
    write_output(
        args, _iter_json(blocks) if args.form == "json" else _iter_csv(blocks, [*copied_columns, *headings])
    )


def _read_copied_columns(table: Table, names: list[str], headings: list[str]) -> dict[str, pl.Series]:
    """Return the columns `names` verbatim: 007 stays 007, and NA stays NA."""
    for name in names:
        if name not in table.header.name_set:
            hint = format_suggestion(name, table.header.name_set)
            raise InputError(Option("keep"), f" names {name!r}, which is not a column of the file.{hint}")
        if name in headings:
            raise InputError(Option("keep"), f" names {name!r}, which the output has already. Rename it.")
    frames = table.iter_raw_frames(names) if names else ()
    chunks = [pl.DataFrame({name: frame.columns[name] for name in names}) for frame in frames]
    if not chunks:
        return {}
    combined = pl.concat(chunks, how="vertical_relaxed")
    for name, dtype in combined.schema.items():
        if dtype.is_nested() or dtype == pl.Duration:
            raise InputError(Option("keep"), f" copies numbers, dates and text, but {name!r} holds {dtype}.")
    return combined.with_columns((~(cs.integer() | cs.float() | cs.boolean())).cast(pl.String)).to_dict()


def _escape_columns(copied_columns: dict[str, pl.Series]) -> dict[str, pl.Series]:
    """Escape formulas and control characters in the cells of `copied_columns` that are not numbers."""
    escaped = dict(copied_columns)
    for name, column in copied_columns.items():
        if column.dtype == pl.String:
            text = column.filter(column.str.contains(r"[-=+@\p{C}]") & ~column.str.contains(_NUMERAL))
            if replacements := {
                cell: escaped_cell for cell in text.unique() if (escaped_cell := escape_cell(cell)) != cell
            }:
                escaped[name] = column.replace(replacements)
                print_diagnostic(
                    "note", f"Formulas and control characters in {name!r} were escaped. --json keeps them."
                )
    return escaped


def _join_columns(
    copied_columns: Columns, blocks: Iterator[Floats], headings: list[str]
) -> Iterator[dict[str, Any]]:
    start = 0
    for block in blocks:
        rows = slice(start, start := start + len(block))
        yield {name: column[rows] for name, column in copied_columns.items()} | dict(
            zip(headings, block.T, strict=True)
        )


def _predict_intervals(fit: Fit, table: Any, args: Namespace) -> Iterator[Floats]:
    chunks = fit.prediction_intervals(
        table, args.level or 0.95, args.of, args.interval or None, weights=args.weights, bound=args.bound
    )
    return (chunk.swapaxes(0, 1) for chunk in chunks)


def _iter_blocks(chunks: Iterator[Floats], column_count: int, table: Table) -> Iterator[Floats]:
    """Yield the output's rows in blocks of bounded size, and then print the notes."""
    row_count = missing_count = 0
    for chunk in chunks:
        chunk = chunk.reshape(-1, column_count)
        row_count, missing_count = row_count + len(chunk), missing_count + int(np.isnan(chunk[:, 0]).sum())
        yield from (
            chunk[indices] for indices in split_range(len(chunk), max(_MAX_BLOCK_CELLS // column_count, 1))
        )
    for note in table.notes:
        print_diagnostic("note", note)
    if table.blank_row_count:
        print_diagnostic(
            "note", f"The output skips {format_count(table.blank_row_count, 'empty line')} within the file."
        )
    if missing_count:
        print_diagnostic(
            "note",
            f"There is no prediction for {missing_count:,} of {format_count(row_count, 'row')}, for "
            "gaps or new levels.",
        )


def _iter_csv(blocks: Iterator[Columns], headings: list[str]) -> Iterator[str]:
    # The header is written with the first block, so that a rejected file produces no output.
    yield format_csv(next(blocks, dict.fromkeys(headings, np.empty(0))))
    for block in blocks:
        yield format_csv(block, header=False)


def _iter_json(blocks: Iterator[Columns]) -> Iterator[str]:
    """Yield one JSON array with an object for each row."""
    separator = "["
    for block in blocks:
        cells = (to_json_value(c.to_list() if isinstance(c, pl.Series) else c) for c in block.values())
        rows = (json.dumps(dict(zip(block, row, strict=True))) for row in zip(*cells, strict=True))
        yield separator + "\n" + ",\n".join(rows)
        separator = ","
    yield "[]\n" if separator == "[" else "\n]\n"
