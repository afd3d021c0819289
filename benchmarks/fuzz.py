"""Fuzz the readers with mutated cells and files: `python benchmarks/fuzz.py [SECONDS [SEED]]`.

A finding is an exception other than RidgeError, a cell that Python's and polars' regular expressions parse
differently, or a file whose table depends on the chunk size.
"""

import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import polars as pl

from ridgekit import RidgeError
from ridgekit.io import cells, dates, formats
from ridgekit.io.options import DEFAULT_FILE_OPTIONS
from ridgekit.io.sources import open_table
from ridgekit.tables import FileOptions, read_table

CELLS = [
    *("12", "-3.5", "1,234.50", "1.234,5", "3.527", "1e-5", "$7", "1 234", "inf", "-200", "TRUE", "NA", ""),
    *("2021-03-14", "14/03/21", "3/14/2021 1:05 PM", "21-01-01", "01JAN2020:10:00:00", "Jan-20", "14.00.00"),
    *("March 14, 2021", "2021-03-14T02:00:00.5+05:30", "36:15", "north", "Total", "63 kg", "Sète"),
]
FRAGMENTS = [
    *"\"',;|.:-+/ \t\r\n#$%eE09^*\\\0٣²ſK−\u00a0\u2028\ufeff",
    "NA",
    "sep=",
    "\n\n",
    '""',
    "9" * 30,
    "e999",
]
OPTIONS = [{}] * 8 + [{"header": 0}, {"header": 2}, {"decimal": ","}, {"dates": "ymd"}, {"na": "12"}]


def apply_mutations(text: str, rng: random.Random, mutation_count: int) -> str:
    for _ in range(mutation_count):
        index = rng.randint(0, len(text))
        text = (
            text[:index]
            + rng.choice([*FRAGMENTS, "", "", rng.choice(CELLS)])
            + text[index + rng.choice([0, 0, 1, 3]) :]
        )
    return text


def check_random_cell(rng: random.Random, path: Path) -> str:
    text = apply_mutations(rng.choice(CELLS), rng, rng.randint(0, 3)).strip()
    kind = cells.infer_kind([text])
    if dates.is_clock(text):
        assert dates.parse_clocks(pl.Series([text]))[0] is not None, "a clock time is not read"
    elif decimal_mark := cells.detect_decimal_mark([text]):
        digits = "".join(c for c in text.replace("−", "-") if c in "0123456789eE+-" + decimal_mark)
        value = cells.parse_column(
            pl.Series([text]), "x", cells.ColumnFormat("number", decimal_mark), DEFAULT_FILE_OPTIONS, str
        )[0]
        assert value == float(digits.replace(",", ".")), "a number is misread"
    for order, ((year, month, day),) in dates.parse_by_order([text]).items():
        value = dates.parse_dates(pl.Series([text]), order, 1969)[0]
        if value is not None and not any(sign in text[10:] for sign in "+-"):
            assert (value.year % 100, value.month, value.day) == (year % 100, month, day), "a date is misread"
    table = open_table({"x": [text, rng.choice(CELLS), text]})
    next(table.iter_typed_frames(["x"], table.infer_formats(table.infer_kinds(["x"]))))
    return kind


def check_random_file(rng: random.Random, path: Path) -> str:
    sep, columns = rng.choice(",,;\t| "), rng.sample(CELLS, rng.randint(1, 4))
    rows = [[f"x{j}" for j in range(len(columns))]]
    for _ in range(rng.choice([0, 1, 3, 8, 70])):
        row = [cell.replace("2", rng.choice("123"), 1) for cell in columns]
        rows.append([f'"{cell}"' if sep in cell else cell for cell in row])
    lines = [sep.join(row) for row in rows]
    for _ in range(rng.randint(1, 3)):
        index = rng.choice([0, -1, rng.randrange(len(lines))])
        lines[index] = apply_mutations(lines[index], rng, rng.randint(1, 3))
    path.write_bytes(("\n".join(lines) + rng.choice(["", "\n"])).encode())
    options, default_chunk_bytes = FileOptions(**rng.choice(OPTIONS)), formats.CHUNK_BYTES
    expected = read_table(path, options)
    if len(lines) > 60:
        try:
            formats.CHUNK_BYTES = 400
            assert read_table(path, options).equals(expected), "the table depends on the chunk size"
        finally:
            formats.CHUNK_BYTES = default_chunk_bytes
    return "read"


def main(seconds: float = 60, seed: float = 0) -> int:
    counts: Counter[str] = Counter()
    findings = set()
    with tempfile.TemporaryDirectory() as directory:
        case, deadline = int(seed) * 10**7, time.process_time() + seconds
        while time.process_time() < deadline:
            case += 1
            check = check_random_file if case % 3 == 0 else check_random_cell
            try:
                outcome = check(random.Random(case), path := Path(directory, "table"))
            except RidgeError:
                outcome = "refused"
            except (Exception, pl.exceptions.PanicException) as error:
                outcome, stack_frame = "FINDING", traceback.extract_tb(error.__traceback__)[-1]
                if (location := (stack_frame.filename, stack_frame.lineno)) not in findings:
                    findings.add(location)
                    file_prefix = path.read_bytes()[:200] if check is check_random_file else ""
                    print(f"case {case}: {error!r:.200} at {location}\n    {file_prefix}")
            counts[f"{check.__name__}: {outcome}"] += 1
    print(*(f"{count:8,} {name}" for name, count in sorted(counts.items())), sep="\n")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
