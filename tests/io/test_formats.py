"""Every file format gives the same fit as the data frame, and a file that exceeds a limit is rejected."""

import bz2
import csv
import datetime as dt
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.errors import InputError, RidgeError, TooLargeError
from ridgekit.io import delimited, formats
from ridgekit.io.options import FileOptions
from ridgekit.io.sources import read_table


def make_table(seed=0, n=30, scale=10.0, digits=2, start="2021-03-14", days=400):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "town": rng.permutation(np.resize(["Albi", "Sete", "Le Puy"], n)),
            "x": (scale * rng.uniform(1, 9, n)).round(digits),
            "day": pd.Timestamp(start) + pd.to_timedelta(rng.integers(0, days, n), unit="D"),
            "y": rng.normal(20, 5, n).round(digits),
        }
    )
    table.loc[2, "x"] = np.nan
    return table


def assert_same_fit(path, table, **options):
    actual, expected = (rk.fit("y ~ .", data=data, k=0.5, **options) for data in (path, table))
    assert (actual.n, actual.names) == (expected.n, expected.names)
    assert_allclose(actual.coef, expected.coef, rtol=1e-8, atol=1e-12)
    return actual, expected


def write_zip(content, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/table", content)
        archive.writestr("__MACOSX/._table", "")


def to_date_column(table):
    return table.assign(day=table.day.dt.date)


COMPRESSORS = {
    "plain": lambda content, path: path.write_bytes(content),
    "gzip": lambda content, path: path.write_bytes(gzip.compress(content)),
    "bz2": lambda content, path: path.write_bytes(bz2.compress(content)),
    "xz": lambda content, path: path.write_bytes(lzma.compress(content, preset=0)),
    "zstd": lambda content, path: path.write_bytes(pa.compress(content, "zstd", asbytes=True)),
    "zip": write_zip,
}
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "xlsx": lambda table, path: pl.from_pandas(table).write_excel(path),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "dta": lambda table, path: table.to_stata(path, write_index=False, convert_dates={"day": "td"}),
    "new dta": lambda table, path: pyreadstat.write_dta(to_date_column(table), path),
    "sav": lambda table, path: pyreadstat.write_sav(to_date_column(table), path),
    "zsav": lambda table, path: pyreadstat.write_sav(table, path, compress=True),
    "xpt": lambda table, path: pyreadstat.write_xport(to_date_column(table), path),
}


@pytest.mark.parametrize(
    ("file_format", "compression"),
    [
        *((file_format, "plain") for file_format in WRITERS),
        *(("csv", c) for c in COMPRESSORS),
        ("dta", "zip"),
    ],
)
def test_format_matches_frame_fit_and_truncation_is_rejected(tmp_path, file_format, compression):
    WRITERS[file_format](make_table(), path := tmp_path / "t.xlsx")
    COMPRESSORS[compression](path.read_bytes(), path)
    actual, expected = assert_same_fit(path, make_table())
    assert_allclose(actual.intercept, expected.intercept)
    if (file_format, compression) not in (
        ("csv", "plain"),
        ("xpt", "plain"),
    ):  # these do not store their length
        path.write_bytes(path.read_bytes()[:-150])
        with pytest.raises(InputError, match=r"[Cc]annot (be )?read"):
            read_table(path)


@st.composite
def draw_dialect(draw):
    """Draw the options for writing a table as text."""
    decimal = draw(st.sampled_from(".,"))
    return {
        "sep": draw(st.sampled_from(",;\t| ")),
        "marks": str.maketrans(
            {".": decimal, ",": draw(st.sampled_from(["", "'", ".,".replace(decimal, "")]))}
        ),
        "day": draw(
            st.sampled_from(["%F", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%y-%m-%d", "%d%b%Y:%T", "%b %d, %Y"])
        ),
        "missing": draw(st.sampled_from(["NA", ".", "-", "-999"])),
        "title": draw(st.sampled_from([[], [["Towns"], []]])),
        "total": draw(st.sampled_from([None, "Total", "Summe"])),
        "source": draw(st.sampled_from([[], [[], ["Source: a survey"]]])),
        "encoding": draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])),
    }


def write_text(table, path, digits, dialect):
    def format_number(value):
        return dialect["missing"] if value != value else f"{value:,.{digits}f}".translate(dialect["marks"])

    rows = [
        [town, format_number(x), day.strftime(dialect["day"]), format_number(y)]
        for town, x, day, y in table.to_numpy()
    ]
    if dialect["total"]:
        rows.append([dialect["total"], format_number(table.x.sum()), "NA", format_number(table.y.sum())])
    with path.open("w", encoding=dialect["encoding"], newline="") as file:
        csv.writer(file, delimiter=dialect["sep"]).writerows(
            [*dialect["title"], table.columns, *rows, *dialect["source"]]
        )


@settings(
    max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    shape=st.fixed_dictionaries(
        {
            "seed": st.integers(0, 999),
            "n": st.integers(12, 70),
            "scale": st.sampled_from([1.0, 200.0, 1e5]),
            "digits": st.sampled_from([0, 1, 2, 3]),
            "start": st.sampled_from(["1955-01-01", "1998-06-01", "2021-01-01"]),
            "days": st.sampled_from([40, 400, 9000]),
        }
    ),
    dialect=draw_dialect() | st.sampled_from(sorted(WRITERS)),
    compression=st.sampled_from(sorted(COMPRESSORS)),
)
def test_round_trip_gives_same_fit_or_ambiguity_error(tmp_path, shape, dialect, compression):
    table, path = make_table(**shape), tmp_path / "t.xlsx"
    WRITERS[dialect](table, path) if isinstance(dialect, str) else write_text(
        table, path, shape["digits"], dialect
    )
    COMPRESSORS[compression](path.read_bytes(), path)
    try:
        actual, expected = assert_same_fit(path, table)
    except RidgeError as error:
        raised_error = error
    else:
        return assert_allclose(actual.intercept, expected.intercept, rtol=1e-8)
    assert not isinstance(dialect, str)
    assert {option.name for option in raised_error.options} & {"decimal", "dates", "na"}


@pytest.mark.parametrize("write_file", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels_become_levels_if_complete(tmp_path, write_file):
    table = make_table().drop(columns="day")
    encoded = table.assign(town=table.town.map({"Sete": 1, "Le Puy": 2, "Albi": 5}), z=np.arange(30) % 4)
    labels = {"town": {1: "Sete", 2: "Le Puy", 3: "Agde", 5: "Albi"}, "z": {0: "never", 3: "always"}}
    write_file(encoded, tmp_path / "t", variable_value_labels=labels)
    expected = encoded.assign(town=pd.Categorical(table.town, ["Sete", "Le Puy", "Albi"]))
    assert any("Only some values of z" in note for note in assert_same_fit(tmp_path / "t", expected)[0].notes)


@pytest.mark.parametrize("file_format", ["parquet", "feather", "arrow"])
def test_pandas_categoricals_preserve_level_order(tmp_path, file_format, monkeypatch):
    monkeypatch.setattr(formats, "CHUNK_BYTES", 100)
    table = make_table().assign(dose=pd.Categorical(np.repeat([20, 5, 10], 10)))
    table["town"] = pd.Categorical(table.town, ["Sete", "Agde", "Le Puy", "Albi"])
    data = (
        pa.table(table)
        if file_format == "arrow"
        else WRITERS[file_format](table, tmp_path / "t") or tmp_path / "t"
    )
    assert_same_fit(data, table)


def test_unsupported_parquet_types_raise_only_when_used(tmp_path):
    table = make_table()
    columns = {
        "town": pa.array(table.town.str.encode("utf-8"), pa.binary()),
        "day": pa.array(table.day).cast(pa.timestamp("ns", "+05:30")),
        "x": pa.array(table.x),
        "y": pa.array(table.y),
        "huge": pa.array([1] * 30, pa.decimal256(50, 2)),
        "map": pa.array([[("a", 1)]] * 30, pa.map_(pa.string(), pa.int8())),
        "image": pa.array([b"\xff\xd8"] * 30),
        "month": pa.array(table.day.dt.to_period("M")),
    }
    pq.write_table(pa.table(columns), tmp_path / "t")
    for data in (tmp_path / "t", pa.table(columns)):
        actual, expected = (rk.fit("y ~ town + x + day", data=source, k=1) for source in (data, table))
        assert_allclose([actual.intercept, *actual.coef], [expected.intercept, *expected.coef])
        with pytest.raises(InputError, match=r"'image' holds .* Exclude it"):
            rk.fit("y ~ image", data=data)


def test_hidden_sheet_is_skipped_and_times_are_in_days(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        hidden_sheet, sheet = book.add_worksheet("Lists"), book.add_worksheet("Data")
        sheet.activate()
        hidden_sheet.hide()
        hidden_sheet.write_column(0, 0, ["z", 1, 2])
        sheet.write_row(0, 0, ["took", "at", "on"])
        sheet.write_column(1, 0, [0.25, 1.5, 400.75], book.add_format({"num_format": "[h]:mm"}))
        sheet.write_column(1, 1, [0, 0.5, 0.875], book.add_format({"num_format": "hh:mm"}))
        sheet.write_column(1, 2, [100, 40000, 40001], book.add_format({"num_format": "yyyy-mm-dd"}))
    table = read_table(tmp_path / "t.xlsx")
    assert table.drop("on").rows() == [(0.25, 0), (1.5, 0.5), (400.75, 0.875)]
    assert table["on"][0] == dt.datetime(1900, 4, 9)
    assert read_table(tmp_path / "t.xlsx", FileOptions(sheet="Lists")).columns == ["z"]


def test_every_file_in_directory_is_read_or_reported(tmp_path):
    table = make_table()
    for i, name in enumerate(["1.csv", "2.txt", "3.csv.bz2"]):
        table[6 * i : 6 * i + 6].to_csv(tmp_path / name, index=False)
    WRITERS["xlsx"](table[18:24], tmp_path / "4.xlsx")
    WRITERS["xlsx"](table[24:], tmp_path / "5.xlsm")
    (tmp_path / "README.txt").write_text("Towns of the south")
    (tmp_path / "map.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0")
    assert any("map.png" in note for note in assert_same_fit(tmp_path, table)[0].notes)
    table.to_csv(tmp_path / "1.csv.bak", index=False)
    with pytest.raises(InputError, match=r"1\.csv\.bak' has the columns of the other tables"):
        read_table(tmp_path)


@pytest.mark.parametrize("sep", ", ")
def test_long_field_is_parsed_and_csv_limit_is_unchanged(write_csv, sep):
    limit = csv.field_size_limit()
    assert read_table(write_csv(f'x{sep}y\n"{"word " * 40_000}"{sep}1\nb{sep}2\n'))["y"].to_list() == [1, 2]
    assert csv.field_size_limit() == limit


def test_distant_cell_is_rejected_unless_only_formatted(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        for corner_value in (None, "oops"):
            (sheet := book.add_worksheet()).write_column(0, 0, ["x", 1, 2])
            sheet.write("XFD1048576", corner_value, book.add_format({"bg_color": "red"}))
    assert read_table(tmp_path / "t.xlsx").rows() == [(1,), (2,)]
    with pytest.raises(TooLargeError, match="column XFD and row 1,048,576"):
        read_table(tmp_path / "t.xlsx", FileOptions(sheet=2))


@pytest.mark.parametrize(
    ("prefix", "repeated_text", "count", "message"),
    [
        ("x,y\n1,2\n", "\n", 2**23, "empty lines"),
        ("x,y\n1,2\n", ",\n", 2**22 + 2**10, "empty lines"),
        ("x" + ",x" * 999 + "\n" + ("1" + ",1" * 999 + "\n") * 60, "1\n", 2**17, "empty lines or cells"),
        ('x,y\n1,"2\n', "a" * 2**16 + "\n", 2**8, "a quote that is not closed"),
        ("x", ",", 2**21, "more than 1,000,000 columns"),
    ],
    ids=["lines", "cells", "short rows", "quote", "columns"],
)
def test_file_exceeding_limit_is_rejected(tmp_path, monkeypatch, prefix, repeated_text, count, message):
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 2**22)
    (tmp_path / "t").write_bytes(gzip.compress((prefix + repeated_text * count).encode(), 1))
    with pytest.raises(TooLargeError, match=message):
        read_table(tmp_path / "t")
