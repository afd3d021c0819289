"""What a format records besides the values: an index, value labels, an epoch, an encoding and a signature."""

import datetime as dt
import gzip
import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import scipy.io
import xlsxwriter
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.errors import InputError
from ridgekit.io import files, formats
from ridgekit.tables import FileOptions, read_table

ROW_COUNT = 120
ORDER = np.random.default_rng(0).permutation(ROW_COUNT)
DAYS = pd.date_range("2020-01-01", periods=ROW_COUNT)[ORDER]
WALKS = np.random.default_rng(1).normal(size=(ROW_COUNT, 2)).cumsum(axis=0)
SERIES = pd.DataFrame(WALKS[ORDER], columns=["x", "y"])
"""A series with shuffled rows, which is validated by forward folds only if its time is known."""


def assert_same_fit(data, frame, **options):
    actual, expected = (rk.fit("y ~ .", data=source, **options) for source in (data, frame))
    assert (actual.names, actual.held_out.how) == (expected.names, expected.held_out.how)
    assert_allclose([actual.k, *actual.coef], [expected.k, *expected.coef], rtol=1e-6)
    assert_allclose(actual.predict(data), expected.predict(frame), rtol=1e-6)
    return actual


INDEXED_FRAMES = {
    "numbers": (SERIES.set_index(pd.Index(1.5 * ORDER, name="key")), None),
    "labels": (SERIES.set_index(pd.Index([f"site {i % 3}" for i in ORDER], name="key")), None),
    "dates": (SERIES.set_index(DAYS.rename("key")), "inferred"),
    "dates as text": (SERIES.set_index(DAYS.astype(str).rename("key")), None),
    "dates beside a date column": (SERIES.assign(due=DAYS.sort_values()).set_index(DAYS), "inferred"),
    "periods": (SERIES.set_index(pd.period_range("1990Q1", periods=ROW_COUNT, freq="Q")[ORDER]), "inferred"),
    "two levels": (SERIES.set_index([pd.Index(ORDER % 2, name="firm"), DAYS.rename("key")]), "inferred"),
    "named as time": (SERIES.set_index(pd.Index(ORDER, name="key")), "key"),
    "range": (pd.DataFrame(WALKS, pd.RangeIndex(1900, 2140, 2, name="key"), ["x", "y"]), "key"),
    "also a column": (SERIES.set_index("x", drop=False), None),
}


@pytest.mark.parametrize("container", ["parquet", "feather", "arrow"])
@pytest.mark.parametrize(("frame", "time"), INDEXED_FRAMES.values(), ids=INDEXED_FRAMES)
def test_arrow_formats_restore_the_index(tmp_path, container, frame, time):
    data = pa.table(frame) if container == "arrow" else tmp_path / "t"
    if container != "arrow":
        getattr(frame, f"to_{container}")(data)
    model = assert_same_fit(data, frame, time="key" if time == "key" else None)
    assert ("forward" in model.held_out.how) == (time is not None)


@pytest.mark.parametrize("name", ["range", "two levels"])
def test_streamed_parquet_restores_the_index(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "STREAMING_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(formats, "CHUNK_BYTES", 1500)
    frame = INDEXED_FRAMES[name][0]
    frame.to_parquet(tmp_path / "t")
    assert_same_fit(tmp_path / "t", frame, time="key")
    assert read_table(tmp_path / "t")["key"].to_list() == frame.index.get_level_values("key").tolist()


@pytest.mark.parametrize("name", ["numbers", "range"])
def test_index_of_an_arrow_table_is_not_a_response_or_a_stream_predictor(name):
    frame = INDEXED_FRAMES[name][0]
    expected = rk.fit(frame[["x"]], frame[["y"]], k=1).coef
    assert_allclose(rk.fit(pa.table(frame[["x"]]), pa.table(frame[["y"]]), k=1).coef, expected)
    assert_allclose(rk.Stream("y ~ .").add(pa.table(frame)).fit(k=1).coef, np.ravel(expected))
    assert rk.fit("y ~ key", data=pa.table(frame), k=1).names[-1] == "key"


@pytest.mark.parametrize(
    "frame",
    [
        SERIES[SERIES.x > SERIES.x.median()],
        SERIES.set_index(DAYS),
        SERIES.set_index([ORDER % 2, DAYS]),
        SERIES.rename_axis("key"),
        SERIES.rename_axis("key").sort_values("x"),
    ],
    ids=["filtered", "dates", "two levels", "named", "named and sorted"],
)
def test_stata_index_is_recognized_by_its_name_or_its_row_numbers(tmp_path, frame):
    frame.to_stata(tmp_path / "t")
    assert_same_fit(tmp_path / "t", frame)


@pytest.mark.parametrize("first_column", [{"index": 1.5 * ORDER}, {"t": ORDER + 1}])
def test_first_stata_variable_is_otherwise_a_predictor(tmp_path, first_column):
    frame = pd.DataFrame(first_column).join(SERIES)
    frame.to_stata(tmp_path / "t", write_index=False)
    assert_same_fit(tmp_path / "t", frame)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("20240301T000000", "2024-03-01"),
        ("20240301T1230", "2024-03-01 12:30"),
        ("20240301T123015Z", "2024-03-01 12:30:15"),
        ("20240301T123015.25", "2024-03-01 12:30:15.25"),
        ("20240301T123015,25+0130", "2024-03-01 11:00:15.25"),
        ("20240301T1230-05", "2024-03-01 17:30"),
        ("2024-03-01 12:30:15+01", "2024-03-01 11:30:15"),
    ],
)
def test_iso_basic_timestamp_is_a_date(write_csv, text, expected):
    assert read_table(write_csv(f"t;y\n{text};1\n"))["t"][0] == dt.datetime.fromisoformat(expected)


def test_iso_basic_timestamps_in_a_frame_fit_as_dates():
    assert_same_fit(SERIES.assign(t=DAYS.strftime("%Y%m%dT%H%M%S")), SERIES.assign(t=DAYS))


@pytest.fixture(params=[pyreadstat.write_sav, pyreadstat.write_dta], ids=["sav", "dta"])
def write_labeled(request, tmp_path):
    def write_file(name, codes, labels):
        frame = SERIES[: len(codes)].assign(g=np.array(codes, dtype=float))
        request.param(frame, tmp_path / name, variable_value_labels={"g": labels})
        return tmp_path / name

    return write_file


CODES = [1, 2, 3] * 10
LABELS = {1: "low", 2: "mid", 3: "high"}


def test_unlabeled_code_in_new_rows_is_the_only_unseen_level(write_labeled, tmp_path):
    frame = SERIES[:30].assign(g=[LABELS[code] for code in CODES])
    rk.fit("y ~ .", data=write_labeled("train", CODES, LABELS), k=1).save(tmp_path / "model")
    for model in (rk.load(tmp_path / "model"), rk.fit("y ~ .", data=frame, k=1)):
        with pytest.warns(UserWarning, match="'7' in row 4"):
            actual = model.predict(write_labeled("new", [1, 2, 3, 7], LABELS))
        assert_allclose(actual[:3], model.predict(frame[:3]))


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(g)", "g ~ x"])
def test_model_of_codes_reads_codes_from_fully_labeled_rows(write_labeled, formula):
    model = rk.fit(formula, data=write_labeled("train", [*CODES, 4, 4], LABELS), k=1)
    path, frame = write_labeled("new", CODES, LABELS), SERIES[:30].assign(g=CODES)
    assert model.score(path).rmse == pytest.approx(model.score(frame).rmse)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({1: "1", 2: "2.0", 3: " 3", 9: "refused"}, CODES),
        ({1: "no", 2: "yes", 3: "no"}, pd.Categorical(["no", "yes", "no"] * 10)),
        ({1: "1", 2: "2", 3: "3 or more"}, pd.Categorical(["1", "2", "3 or more"] * 10)),
    ],
    ids=["numbers", "shared label", "one real label"],
)
def test_repeated_labels(write_labeled, labels, expected):
    assert_same_fit(write_labeled("t", CODES, labels), SERIES[:30].assign(g=expected))


def test_files_of_a_directory_use_labels_or_codes_together(write_labeled, tmp_path):
    write_labeled("1.dat", [1, 2], LABELS)
    write_labeled("2.dat", [3, 7], LABELS)
    assert read_table(tmp_path)["g"].to_list() == [1, 2, 3, 7]
    write_labeled("2.dat", [3, 1], LABELS)
    assert read_table(tmp_path)["g"].to_list() == ["low", "mid", "high", "low"]


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1251", "Москва"), ("cp1250", "Plzeň"), ("cp1252", "Sète")]
)
def test_legacy_encoding_requires_the_option(tmp_path, encoding, text):
    (path := tmp_path / "t.csv").write_bytes(f"town,y\nAlbi,1\n{text},2\n".encode(encoding))
    with pytest.raises(InputError, match=r"row 3 of .* --encoding"):
        read_table(path)
    assert read_table(path, FileOptions(encoding=encoding))["town"][1] == text


@pytest.mark.parametrize("line_end", ["\n", "\r"])
def test_mixed_encodings_error_names_the_row(tmp_path, line_end):
    rows = 'y;town\n0;"two\nlines"\n' + "1;Sète\n" * 5000
    content = rows.replace("\n", line_end).encode() + "2;Sète".encode("cp1252")
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(content))
    with pytest.raises(InputError, match=r"row 5003 of .* --encoding"):
        rk.fit(path, "y")


@pytest.mark.parametrize("is_1904", [False, True])
def test_durations_are_days_in_either_epoch(tmp_path, is_1904):
    dates = [dt.datetime(1904 + is_1904 * 100, 6, day) for day in (1, 2, 3)]
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"date_1904": is_1904}) as book:
        (sheet := book.add_worksheet()).write_row(0, 0, ["took", "at", "on"])
        sheet.write_column(1, 0, [1 / 24, -2.5, 400], book.add_format({"num_format": "[h]:mm"}))
        sheet.write_column(1, 1, [0, 0.5, 0.875], book.add_format({"num_format": "hh:mm"}))
        sheet.write_column(1, 2, dates, book.add_format({"num_format": "yyyy-mm-dd"}))
    expected = {"took": [1 / 24, -2.5, 400], "at": [0, 0.5, 0.875], "on": dates}
    assert read_table(tmp_path / "t.xlsx").to_dict(as_series=False) == expected


def dump_to_bytes(write_file, *args, **kwargs):
    write_file(buffer := io.BytesIO(), *args, **kwargs)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ARFF", b"% caf\xe9\r\n" * 500 + b"\n@RELATION iris\n@ATTRIBUTE x REAL\n@DATA\n1\n"),
        ("libsvm", b"+1 1:0.5 7:-1e-3\n-1 2:1\n"),
        ("libsvm", b"# a comment\n0\n2 qid:1 3:12\n"),
        ("libsvm", b"24 2:18 3:2.31\n"),
        ("R .rds", gzip.compress(b"X\n\0\0\0\3\0\4\3\1\0\3\5\0")),
        ("R .rds", b"A\n3\n262913\n197888\n5\nUTF-8\n"),
        ("R .rda", gzip.compress(b"RDX3\nX\n\0\0\0\3")),
        ("MATLAB", dump_to_bytes(scipy.io.savemat, {"x": WALKS})),
        ("NumPy", dump_to_bytes(np.save, WALKS)),
        ("NumPy", dump_to_bytes(np.savez, x=WALKS, y=WALKS)),
        ("pickle", pickle.dumps(SERIES)),
        ("HDF5", b"\x89HDF\r\n\x1a\n\0\0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_is_named(tmp_path, name, content):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(InputError, match=f"{name} format, which is not supported. Load it with"):
        rk.fit(tmp_path / "t", "y")


@pytest.mark.parametrize("text", ["1 12:30 14:45\n2 13:00 9:15\n", "1 12:30:05\n2 13:00:00\n", "A\n3\n"])
def test_text_that_resembles_a_signature_is_read(write_csv, text):
    assert read_table(write_csv(text), FileOptions(header=0)).height == 2
