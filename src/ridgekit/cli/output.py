"""Render a result as text, JSON or CSV, and write it to standard output or a file."""

from __future__ import annotations

import json
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.backend.resources import write_atomically
from ridgekit.backend.text import escape_unprintable
from ridgekit.cli.flags import format_options_as_flags
from ridgekit.cli.paths import wrap_write_errors
from ridgekit.cli.terminal import print_diagnostic, write_stream
from ridgekit.formatting import Section, to_json_value
from ridgekit.formatting.document import render_sections
from ridgekit.formatting.renderers import LATEX, MARKDOWN, TEXT

if TYPE_CHECKING:
    import pandas as pd

Columns = Mapping[str, Any]
_FORMULA_START = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-=+@])')
_TEXT_FORMATS = {"text": TEXT, "markdown": MARKDOWN, "latex": LATEX}


def render_result(
    args: Namespace,
    notes: Iterable[str],
    build_sections: Callable[[], list[Section]],
    build_record: Callable[[], Mapping[str, Any]],
    build_columns: Callable[[], Columns],
) -> str:
    """Render the result in the format `args.form`, calling only the builder that this format needs.

    The result of `build_sections` must already include `notes`.
    """
    if args.form == "json":
        record = {**build_record(), "notes": list(map(format_options_as_flags, notes))}
        return json.dumps(to_json_value(record), indent=2, allow_nan=False) + "\n"
    if args.form == "csv":
        text = format_csv(build_columns())
        for note in notes:
            print_diagnostic("note", note)
        return text
    sections = [
        Section(section.heading, list(map(_format_element_options, section.elements)))
        for section in build_sections()
    ]
    return render_sections(sections, _TEXT_FORMATS[args.form]) + "\n"


def _format_element_options(element: Any) -> Any:
    """Return the section `element` with each `Option` of its paragraph or list items formatted as a flag."""
    if isinstance(element, tuple):
        return tuple(map(format_options_as_flags, element))
    return format_options_as_flags(element) if isinstance(element, str) else element


def build_notes_section(notes: Iterable[str]) -> list[Section]:
    return [Section("Notes", [items])] if (items := tuple(notes)) else []


def write_output(args: Namespace, chunks: Iterable[str]) -> None:
    if args.output in (None, "-"):
        for chunk in chunks:
            write_stream(chunk, sys.stdout)
    else:
        write_file(args.output, chunks)


def write_file(path: str, chunks: Iterable[str]) -> None:
    with (
        wrap_write_errors(path),
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        file.writelines(chunks)


def extract_columns(frame: pd.DataFrame, *index_names: str) -> dict[str, Any]:
    """Return the columns of `frame`, preceded by its index levels, named `index_names` if given."""
    flat_frame = frame.reset_index(names=list(index_names) or None)
    return {str(name): column.to_numpy() for name, column in flat_frame.items()}


def format_csv(columns: Columns, header: bool = True) -> str:
    import polars as pl

    frame = pl.DataFrame(
        {escape_cell(name): _escape_cells(values) for name, values in columns.items()}, nan_to_null=True
    )
    # An empty cell that is alone in its row is quoted, or readers would skip it as a blank line.
    return frame.write_csv(include_header=header, null_value='""' if frame.width == 1 else "")


def _escape_cells(values: Any) -> Any:
    import polars as pl

    is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    return values if is_numeric or isinstance(values, pl.Series) else list(map(escape_cell, values))


def escape_cell(label: str) -> str:
    """Escape control characters in `label`, and prefix an apostrophe where it would start a formula.

    A spreadsheet evaluates a cell that starts like a formula. In locales with a decimal comma, it also starts
    a cell after each semicolon, even within quotes.
    """
    return _FORMULA_START.sub("'", escape_unprintable(label))
