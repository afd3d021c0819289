"""Reading of text files, workbooks and directories, in memory and streamed."""

import datetime as dt
import gzip
import io
import sys

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal
from table_designs import TableDesign

import ridgekit as rk
from ridgekit.errors import InputError
from ridgekit.io import files, formats
from ridgekit.io.options import FileOptions
from ridgekit.io.sources import open_table, read_table

CLEAN = """town,income,day,urban,y
Sète,1234.5,2021-03-14,TRUE,1.5
Albi,,2021-01-02,FALSE,-2
Sète,7,2022-11-25,TRUE,3
"""
EXPECTED = {
    "town": ["Sète", "Albi", "Sète"],
    "income": [1234.5, None, 7],
    "day": [dt.datetime(2021, 3, 14), dt.datetime(2021, 1, 2), dt.datetime(2022, 11, 25)],
    "urban": [True, False, True],
    "y": [1.5, -2, 3],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def transform_lines(transform):
    return "".join(transform(i, line) + "\n" for i, line in enumerate(CLEAN.splitlines()))


def format_dates(date_format):
    text = CLEAN
    for day in EXPECTED["day"]:
        text = text.replace(f"{day:%Y-%m-%d}", day.strftime(date_format))
    return text


VARIANTS = {
    "clean": CLEAN,
    **{f"separator {sep!r}": CLEAN.replace(",", sep) for sep in (";", "\t", "|", ", ", " , ")},
    "spaces": CLEAN.replace(",,", ",NA,").replace(",", "  "),
    "decimal comma": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"$1,234.50"'),
    "unicode minus": CLEAN.replace(",-2", ",−2"),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32")},
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    **{
        f"line end {end!r}": CLEAN.replace("\n", end)
        for end in ("\r\n", "\r", "\n\n", ",\n", "\n,,,,\n", "\n  \n")
    },
    "no last line end": CLEAN.strip(),
    "title": "Towns, 2021\n\n" + CLEAN,
    "padded title": "Towns,,,,\nBy,Ann,,,\n" + CLEAN,
    "sep directive": "sep=;\n" + EUROPEAN,
    "comments": "# a, b, c, d, e, f\n" + CLEAN,
    "totals": CLEAN + "Total,1241.5,,,2.5\n",
    "quoted": transform_lines(lambda i, line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "pandas row numbers": transform_lines(lambda i, line: f"{i or ''},{line}"),
    "R row numbers": transform_lines(lambda i, line: f'"{i}",{line}' if i else line),
    "extra separators": transform_lines(lambda i, line: f"{line}," if i == 2 else line),
    **{
        f"missing {token}": CLEAN.replace(",,", f",{token},")
        for token in ("NA", "n/a", "#N/A", "NaN", "-", ".")
    },
    **{
        pattern: format_dates(pattern)
        for pattern in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", '"%B %d, %Y"')
    },
    **{pattern: format_dates(pattern) for pattern in ("%Y-%m-%dT02:00:00.000+02:00", "%m/%d/%Y 12:00 AM")},
}


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="table [1].csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


@pytest.fixture
def enable_streaming(monkeypatch):
    def set_thresholds():
        monkeypatch.setattr(files, "STREAMING_THRESHOLD_BYTES", 0)
        monkeypatch.setattr(formats, "CHUNK_BYTES", 2000)

    return set_thresholds


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_every_variant_parses_to_the_same_table(write_file, content):
    assert read_table(write_file(content)).to_dict(as_series=False) == EXPECTED


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert read_table("-").to_dict(as_series=False) == EXPECTED


def test_parquet(tmp_path):
    pl.DataFrame(EXPECTED, strict=False).write_parquet(tmp_path / "[a]*")
    assert read_table(tmp_path / "[a]*").to_dict(as_series=False) == EXPECTED


def test_workbook_preserves_precision_and_row_numbers(tmp_path):
    expected = EXPECTED | {
        "income": [3.14159265358979e-12, None, 0.333333333333333],
        "code": ["01", "1", "01"],
    }
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Blank")
        sheet, invalid_sheet = book.add_worksheet("Data"), book.add_worksheet("Late")
        sheet.write(1, 1, "Towns")
        for j, (name, values) in enumerate(expected.items()):
            sheet.write_column(3, j + 1, [name, *("n/a" if value is None else value for value in values)])
        invalid_sheet.write_column(2, 0, ["x", *range(1500), "approx. 3"])
    table = read_table(tmp_path / "t.xlsx").to_dict(as_series=False)
    assert table == expected | {"code": [1, 1, 1]}
    design = TableDesign(tmp_path / "t.xlsx", formula="~ C(code)")
    assert design.encoder.layout.columns == ("C(code)[01]", "C(code)[1]")
    with pytest.raises(InputError, match=r"row 1504 of .* has 'approx. 3'"):
        read_table(tmp_path / "t.xlsx", FileOptions(sheet=3))
    with pytest.raises(InputError, match="Did you mean 'Late'"):
        read_table(tmp_path / "t.xlsx", FileOptions(sheet="lat"))


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ('x,y\n"1,234",1\n5,2\n', {"decimal": "."}, 1234),
        ('x,y\n"1,234",1\n5,2\n', {"decimal": ","}, 1.234),
        ("x;y\n1.234;1\n5;2\n", {"decimal": ","}, 1234),
        ("x,y\n01/02/2024,1\n", {"dates": "dmy"}, dt.datetime(2024, 2, 1)),
        ("x,y\n01/02/2024,1\n", {"dates": "mdy"}, dt.datetime(2024, 1, 2)),
        ("1.5,2\n3,4\n", {"header": 0}, 1.5),
        ("1.5,2\n3,4\n", {"header": 1}, 3),
    ],
)
def test_ambiguity_error_names_the_resolving_option(write_file, content, options, expected):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        read_table(write_file(content))
    assert read_table(write_file(content), FileOptions(**options))[0, 0] == expected


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;y\n1.234;1,5\n", {}, 1234),
        ("x;y\n1,234;1,5\n", {}, 1.234),
        ("x,y\n1.234,1\n", {}, 1.234),
        ("x;g;y\n1;a;2,5\n2;b;3,5\n", {}, 1),
        ("A short title\nx, z, y\n" + "1, 2, 3\n" * 9, {}, 1),
        ("x;y\n" + "1,234;1\n" * 300 + "1,5;1\n", {}, 1.234),
        ("x,y\n" + "01/02/2024,1\n" * 300 + "01/13/2024,1\n", {}, dt.datetime(2024, 1, 2)),
        ("x,y\nNA,1\nEU,2\n", {"na": ""}, "NA"),
        ("x,y\n-999,1\n2,2\n", {"na": "-999"}, None),
        ("x,y\nNone,1\nSome,2\n", {}, "None"),
        ("x,y\nЯ,1\n".encode("cp1251"), {"encoding": "cp1251"}, "Я"),
        ('x,y\n5" pipe,1\n6" pipe,2\n', {}, '5" pipe'),
        ('x,y\n"two\nlines",1\n', {}, "two\nlines"),
        ("1100,1102,1104,1106,1108\n7,1,3,2,1\n", {}, 7),
        ("x,y\n1.2.3,1\n", {}, "1.2.3"),
        ("x\n1.5\n2.5\n", {}, 1.5),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_content_or_option_resolves_format(write_file, content, options, expected):
    assert read_table(write_file(content), FileOptions(**options))[0, 0] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nx,y\n1,2\n\napprox. 3,4\n5,6\n", r"'x' holds numbers, but row 6 of .* has 'approx. 3'"),
        ("x,y\n5%,2\n6%,4\n5%,6\n", "'x' holds numbers, but row 2"),
        ("x,y\n2024-01-31,2\n2024-02-31,4\n", "'x' holds dates, but row 3"),
        ("x,y\n1,2\ninf,4\n", "'x' is infinite in row 3"),
        ("x,y\n1,2\n1,5,4\n5,6\n7,8\n", "Row 3 of .* has 3 fields"),
        ('x,y\n1,2\n3,4\n"5,6\n7,8\n', "Row 4 .* quotes"),
        ("x,y\n1,5,2\n2,5,3\n", "more fields than its header"),
        ("x,y\n", "no rows"),
        ('x,y\n14 Mar 2021,1\n"Mar 14, 2021",2\n', "holds dates, but row 3"),
        ("sep=ſ\nx,y\n", "no rows"),
        ("", "is empty"),
        ("x,y\n1,\n2,\n", "'y' has no values"),
        ('{"x": [1]}', "not a table"),
        (b"PAR1 broken", "Cannot read"),
        (b"PK\x03\x04 broken", "cannot be read as a workbook"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "Cannot read"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_malformed_file_error_message(write_file, content, message):
    with pytest.raises(InputError, match=message):
        TableDesign(write_file(content), response="y")


def test_path_is_not_a_glob_or_url(write_file, tmp_path):
    write_file(CLEAN, "towns.csv")
    with pytest.raises(InputError, match=r"Did you mean 'towns\.csv'"):
        read_table(tmp_path / "town.csv")
    for location in (tmp_path / "*.csv", f"file://{tmp_path}/towns.csv"):
        with pytest.raises(InputError, match="There is no file"):
            read_table(location)


def test_invalid_values_in_unused_columns_are_ignored(write_file):
    design = TableDesign(write_file("x,odd,day,y\n1,2,1/2/2024,3\n4,?!,,6\n7,8,,9\n"), formula="y ~ x")
    assert (next(design.iter_batches()).rows, design.notes) == (range(3), ())


def test_prediction_levels_match_training_levels(write_file):
    train = write_file("code,y\n01,1\n1,2\nTRUE,3\n2,4\n", "train.csv")
    encoder = TableDesign(train, response="y", categorical="code").encoder
    for level, expected_level in {"01": "01", "1": "1", "TRUE": "TRUE", "2.0": "2"}.items():
        (batch,) = encoder.encode_rows(write_file(f"code\n{level}\n"))
        assert encoder.layout.columns[np.argmax(batch.x)] == f"code[{expected_level}]"


def test_all_missing_row_keeps_its_index_in_prediction(write_file):
    encoder = TableDesign({"a": [1, 2], "b": [3, 4]}).encoder
    (batch,) = encoder.encode_rows(write_file("B,A\n1,2\nNA,NA\n\n3,4\n"))
    assert (list(batch.row_indices), batch.row_count) == ([0, 2], 3)
    assert_array_equal(batch.x, [[2, 1], [4, 3]])


@pytest.fixture(scope="module")
def long_table():
    rng = np.random.default_rng(2)
    return pl.DataFrame(
        {
            "id": [f"row {i}" for i in range(600)],
            "kind": ["b", "c,\nd"] * 299 + ["a", None],
            "late": [None] * 150 + list(range(449)) + [2.6],
            "x": rng.normal(size=600),
            "y": rng.normal(size=600),
        },
        strict=False,
    )


@pytest.mark.parametrize("file_format", ["csv", "parquet", "directory"])
def test_streamed_design_equals_in_memory_design(long_table, file_format, tmp_path, enable_streaming):
    path = tmp_path / file_format
    if file_format == "directory":
        path.mkdir()
        long_table[:250].write_csv(path / "1.csv")
        long_table[250:, ::-1].write_csv(path / "2.csv", separator=";")
        (path / "_SUCCESS").touch()
    else:
        getattr(long_table, f"write_{file_format}")(path)
    roles = {"formula": "y ~ . - x + kind:poly(x, 2)", "weights": np.arange(600.0)}
    expected = TableDesign(long_table, **roles)
    (expected_batch,) = expected.iter_batches()
    for in_memory in (True, False):
        if not in_memory:
            enable_streaming()
        design = TableDesign(path, **roles, read=FileOptions(progress=True))
        batches = list(design.iter_batches())
        assert design.in_memory == (len(batches) == 1) == in_memory
        assert (design.notes, design.encoder.layout.names) == (expected.notes, expected.encoder.layout.names)
        for field in ("x", "y", "weights", "rows"):
            actual = np.concatenate([np.asarray(getattr(batch, field)) for batch in design.iter_batches()])
            assert_allclose(actual, np.asarray(getattr(expected_batch, field)), atol=1e-13)
        assert sum(batch.row_count for batch in design.encoder.encode_rows(path)) == 600


def test_invalid_number_in_later_chunk_is_rejected(write_file, enable_streaming):
    enable_streaming()
    design = TableDesign(write_file("x,y\n" + "1,2\n" * 3000 + "approx. 3,4\n"), response="y")
    with pytest.raises(InputError, match="'x' holds numbers, but row 3002 of"):
        list(design.iter_batches())


def test_files_in_directory_must_have_same_columns(write_file, tmp_path):
    write_file("x,y\n1,2\n", "a.csv")
    write_file("x,z\n1,2\n", "b.csv")
    with pytest.raises(InputError, match="has a column 'y'"):
        read_table(tmp_path)


@pytest.mark.parametrize("options", [{"sep": ";;"}, {"decimal": "x"}, {"encoding": "zip"}, {"header": -1}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(InputError, match=next(iter(options))):
        FileOptions(**options)


@pytest.mark.parametrize("value", ["1,234", "1.234"])
def test_ambiguous_number_after_sample_is_rejected(write_file, value):
    first_rows = "x;y\n" + "1;2\n" * 300
    with pytest.raises(InputError, match=r"in row 302 of .* --decimal"):
        read_table(write_file(f"{first_rows}{value};2\n"))
    assert read_table(write_file(f"{first_rows}{value};2\n{value}5;2\n"))[300, 0] == 1.234


def test_nul_in_data_row_does_not_make_file_binary(write_file):
    assert read_table(write_file("x,y\na\0,1\n")).height == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_chunks_end_at_row_boundaries_in_any_encoding(write_file, enable_streaming, encoding, is_compressed):
    content = ("x,town\r\n" + "".join(f'{i},"Sète, {i % 3}"\r\n' for i in range(500))).encode(encoding)
    enable_streaming()
    path = write_file(gzip.compress(content) if is_compressed else content)
    table = read_table(path, FileOptions(encoding=encoding))
    assert table.rows() == [(i, f"Sète, {i % 3}") for i in range(500)]


def test_empty_line_in_single_column_file_is_missing_value(write_file):
    assert read_table(write_file("x\n1\n\n3\n\n\n"))["x"].to_list() == [1, None, 3]


def test_extra_trailing_field_does_not_shift_columns(write_csv):
    rows = "".join(f"{i};{i * i % 7};{i % 3};{'late' * (i == 8)}\n" for i in range(10))
    assert rk.fit("y ~ a + b", data=write_csv("a;b;y\n" + rows), k=0).n == 10
    assert_allclose(rk.fit("a ~ b", data=write_csv("a;b;y\n" + rows), k=np.inf).intercept, 4.5)
    with pytest.raises(rk.RidgeError, match="more fields than its header"):
        rk.fit(write_csv("a;y\n0.5;2;3\n1.5;4;5\n2.5;1;1\n"), "y")


def test_text_only_data_row_is_not_detected_as_header(write_csv):
    assert rk.fit(write_csv("site,,y\nA,low,n/a\nA,high,2\nB,low,3\nB,high,5\nA,low,1\n"), "y").n == 4


@pytest.mark.parametrize("template", ["{} kg", "(${}.50)", "{}%"])
def test_number_with_unit_or_symbol_is_rejected(write_csv, template):
    with pytest.raises(rk.RidgeError, match="'w' holds numbers, but row 2"):
        rk.fit(
            write_csv("w,x,y\n" + "".join(f"{template.format(60 + i)},{i % 4},{i}\n" for i in range(20))), "y"
        )


def test_stata_dates_are_parsed_and_nearly_unique_labels_dropped(write_csv):
    rows = "".join(f"name {max(i, 1)},{i % 28 + 1:02}aug2016,{i % 5}\n" for i in range(40))
    fit = rk.fit(write_csv("who,day,y\n" + rows), "y")
    assert fit.names == ["day"]


@pytest.mark.parametrize(
    ("last_row", "expected_dtypes"),
    [("3.5,4", [pl.Float64] * 2), ("$3.5,4", [pl.Float64, pl.String, pl.String]), ("3.5,4,", [pl.Float64])],
    ids=["numbers", "conversion error", "extra field"],
)
def test_failed_parse_is_not_repeated(write_file, monkeypatch, last_row, expected_dtypes):
    """Record the dtypes with which polars parses the last chunk in two passes."""
    monkeypatch.setattr(formats, "CHUNK_BYTES", 2000)
    table = open_table(write_file("x,y\n" + "1.5,2\n" * 1000 + last_row + "\n"))
    column_formats = table.infer_formats({"x": "number"})
    actual_dtypes, read_csv = [], pl.read_csv

    def record_call(chunk, **options):
        if last_row.encode() in chunk:
            actual_dtypes.append(options["schema"]["x"])
        return read_csv(chunk, **options)

    monkeypatch.setattr(pl, "read_csv", record_call)
    for _ in range(2):
        (frame,) = table.iter_typed_frames(["x"], column_formats)
        assert frame.get_numbers("x")[-1] == 3.5
    assert actual_dtypes == expected_dtypes
