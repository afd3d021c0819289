"""Detection of the header row in a grid of cells, and of the field separator of a text file."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec, module_from_spec
from itertools import islice, pairwise
from typing import Any

from ridgekit.errors import InputError, Message
from ridgekit.io.cells import MISSING_TOKENS, is_number
from ridgekit.io.options import make_read_option

HEADER_SEARCH_ROWS = 60
"""The number of rows searched for the header."""

SEPARATORS = "\t;|, "

# The limit on a field's size is state of the parser's module, so a private instance leaves `csv` unaffected.
_CSV_SPEC: Any = find_spec("_csv")
_CSV: Any = module_from_spec(_CSV_SPEC)
_CSV_SPEC.loader.exec_module(_CSV)
_CSV.field_size_limit(2**31 - 1)
CsvError: type[Exception] = _CSV.Error

Grid = Sequence[Sequence[str]]


def iter_csv_rows(text: str | Iterable[str], sep: str, strict: bool = False) -> Iterator[list[str]]:
    """Return an iterator over the rows of a string or of lines, with no limit on the size of a field.

    If `sep` is a space, any run of spaces and tabs is one separator.
    """
    lines = io.StringIO(text, newline=None) if isinstance(text, str) else text
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return _CSV.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def parse_first_rows(text: str, sep: str, row_count: int) -> list[list[str]]:
    return [[cell.strip() for cell in row] for row in islice(iter_csv_rows(text, sep), row_count)]


def detect_separator(text: str) -> str:
    """Return the separator that maximizes the rows of equal length, and then the numeric cells."""
    if directive := re.match(r'"?sep=([\t -!#-~])', text, re.IGNORECASE | re.ASCII):  # as in Excel
        return directive[1]
    scores, has_exact_match = {",": 0.0}, False
    for sep in SEPARATORS:
        if sep == " " and has_exact_match:
            break
        try:
            rows = [row for row in parse_first_rows(text, sep, HEADER_SEARCH_ROWS) if any(row)]
        except CsvError:
            continue
        if not (lengths := Counter(len(row) for row in rows if len(row) > 1)):
            continue
        field_count, row_count = lengths.most_common(1)[0]
        cells = [cell for row in rows[-5:] for cell in row[:100]]
        if sep == " ":
            # Spaces also occur within text, so all rows must agree, except a title and a few footnotes.
            max_irregular = 0 if field_count == 2 or "\t" in scores else 1 + min(row_count // 5, 3)
            alternatives = tuple(other for other, score in scores.items() if score)
            if row_count < len(rows) - max_irregular or any(cell.endswith(alternatives) for cell in cells):
                continue
        if 2 * row_count > len(rows) or len(rows[-1]) == field_count:
            scores[sep] = row_count + sum(map(is_number, cells)) / len(cells)
            has_exact_match |= row_count == len(rows) and not (
                sep == "\t" and any(map(_has_multiple_numbers, cells))
            )
    return max(scores, key=scores.__getitem__)


def _has_multiple_numbers(cell: str) -> bool:
    return not is_number(cell) and sum(map(is_number, cell[:200].split())) > 1


def find_header(grid: Grid, header_row: int | None, source: str) -> tuple[list[str], int]:
    """Return the column names and the number of rows before the data. `header_row` is the option `header`."""
    non_blank = [i for i, row in enumerate(grid) if any(row)]
    if not non_blank:
        raise InputError(f"{source} is empty.")
    if header_row is not None and header_row > len(grid):
        raise InputError(
            f"The reading option header is {header_row}, but {source} has only {len(grid)} rows."
        )
    lower_half = [grid[i] for i in non_blank[len(non_blank) // 2 :]]
    column_count = Counter(map(len, lower_half)).most_common(1)[0][0]
    if header_row == 0:
        return [f"x{j}" for j in range(column_count)], 0
    if header_row is None:
        used_columns = {j for row in lower_half for j, cell in enumerate(row[:column_count]) if cell}
        candidates = [i for i in non_blank if not grid[i][0].startswith("#") or len(grid[i]) == column_count]
        header_row = _detect_header_index(grid, candidates, used_columns, source) + 1
        if sum(sum(map(is_number, row)) > 1 for row in grid[: header_row - 1]) > 2:
            hint = Message(" To read the second, specify ", make_read_option("header", header_row), ".")
            raise make_second_table_error(source, header_row, hint)
    names = [unicodedata.normalize("NFC", cell) for cell in grid[header_row - 1]]
    rows = [row for row in grid[header_row:] if len(row) == column_count and any(row)]
    if len(names) == column_count - 1 > 1 and rows and all(row[-1] for row in rows):
        if not _can_be_row_names([row[0] for row in rows]):
            raise make_short_header_error(source)
        names.insert(0, "")  # R's write.table omits the header field of the row names
    return names + [""] * (column_count - len(names)), header_row


def _can_be_row_names(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells) and all(cell.isdigit() or not is_number(cell) for cell in cells)


def make_short_header_error(source: str) -> InputError:
    return InputError(
        f"The rows of {source} have more fields than its header. If a number has a decimal comma, quote it; "
        "otherwise add the missing column name."
    )


def make_second_table_error(source: str, row_number: int, hint: str = "") -> InputError:
    return InputError(
        f"A second table starts at row {row_number} of {source}. Keep one table per file.", hint
    )


def _detect_header_index(grid: Grid, candidates: list[int], used_columns: set[int], source: str) -> int:
    """Return the index of the first row that spans `used_columns`. Titles and export metadata do not."""
    required_columns = used_columns - {min(used_columns)} or used_columns
    dense_rows = [i for i in candidates if 2 * sum(map(bool, grid[i])) > len(used_columns)]
    spanning_rows = (i for i in candidates if all(j < len(grid[i]) and grid[i][j] for j in required_columns))
    index = next(spanning_rows, (dense_rows or candidates)[0])
    cells = grid[index]
    text_rows_above = [i for i in dense_rows if i < index and not any(map(is_number, grid[i]))]
    has_numbers = any(map(is_number, cells))
    # A name is not also a value of its column, unless the entire header is repeated.
    other_rows = (row for row in grid[index + 1 :] if row != cells)
    recurrences = (a == b != "" for row in other_rows for a, b in zip(cells, row, strict=False))
    if text_rows_above and (has_numbers or any(recurrences) or any(c in MISSING_TOKENS[1:] for c in cells)):
        return text_rows_above[-1]
    next_row = next((grid[i] for i in candidates if i > index), ())
    if not has_numbers or _is_numeric_header(cells) or any(map(_is_text_above_number, cells, next_row)):
        return index
    raise InputError(
        f"Row {index + 1} of {source} looks like data, not column names. If there are no names, specify ",
        make_read_option("header", 0),
        "; if that row contains them, specify ",
        make_read_option("header", index + 1),
        ".",
    )


def _is_text_above_number(cell: str, cell_below: str) -> bool:
    return is_number(cell_below) and not is_number(cell) and cell.upper() not in ("", "NA", "NAN")


def _is_numeric_header(row: Sequence[str]) -> bool:
    """Return whether `row` is 0, 1, 2, ... or evenly spaced numbers, such as a spectrum's wavelengths."""
    try:
        values = [float(cell) for cell in row if cell]
    except ValueError:
        return False
    steps = [b - a for a, b in pairwise(values)]
    is_evenly_spaced = len(steps) > 3 and all(abs(step - steps[0]) < 0.1 * abs(steps[0]) for step in steps)
    return is_evenly_spaced or [cell for cell in row if cell] == list(map(str, range(len(values))))
