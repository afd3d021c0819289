"""Parsing of numbers, dates and times, and the conventions that a model stores."""

import datetime as dt
import json

import pandas as pd
import pytest

import ridgekit as rk
from ridgekit.errors import InputError
from ridgekit.io.options import FileOptions
from ridgekit.io.sources import open_table, read_table


def format_csv(values, sep=","):
    return f"x{sep}y\n" + "".join(f"{value}{sep}{i * i % 7}\n" for i, value in enumerate(values))


def read_column(data, kind, conventions=None, **options):
    """Return the values of the column x, and the detected conventions."""
    table = open_table(data, FileOptions(**options), conventions)
    (frame,) = table.iter_typed_frames(["x"], table.infer_formats({"x": kind}))
    return frame.get_column("x").tolist(), json.loads(json.dumps(table.conventions))


@pytest.mark.parametrize("values", [["875", "3.527"], ["875"] * 300 + ["3.527"], ["3.527"] * 300 + ["875"]])
@pytest.mark.parametrize("sep", "\t| ")
def test_point_among_integers_is_ambiguous(write_csv, values, sep):
    with pytest.raises(InputError, match=r"'3\.527' in row .* --decimal"):
        rk.fit(write_csv(format_csv(values, sep)), "y")
    assert read_table(write_csv(format_csv(values, sep)), FileOptions(decimal=","))["x"].max() == 3527
    assert read_table(write_csv(format_csv([*values, "0.5"], sep)))["x"].sort()[1] in (3.527, 875)
    assert read_table(write_csv(format_csv(values)))["x"].min() == 3.527


def test_prediction_data_inherits_decimal_mark(write_csv):
    values, conventions = read_column(write_csv(format_csv(["1.250", "12,5"], "\t")), "number")
    assert values == [1250, 12.5]
    for new_data in (format_csv(["2.000", "3.500"], "\t"), "x\n2.000\n3.500\n"):
        assert read_column(write_csv(new_data), "number", conventions)[0] == [2000, 3500]
    assert read_column({"x": ["2.000", "3.500"]}, "number", conventions)[0] == [2000, 3500]
    assert read_column(write_csv(format_csv(["2.000", "3.5"], "\t")), "number", conventions)[0] == [2, 3.5]
    with pytest.raises(InputError, match="--decimal"):  # a different separator may imply a different locale
        read_column(write_csv(format_csv(["2.000", "3.500"])), "number", conventions)


def test_prediction_data_inherits_date_order_and_century(write_csv):
    _, conventions = read_column(write_csv(format_csv(["15/03/1935", "01/02/1960"])), "date")
    assert read_column(write_csv(format_csv(["01/02/40"])), "date", conventions)[0] == [
        dt.datetime(1940, 2, 1)
    ]
    assert read_column(write_csv(format_csv(["01/13/40"])), "date", conventions)[0] == [
        dt.datetime(1940, 1, 13)
    ]
    _, conventions = read_column(pd.DataFrame({"x": pd.to_datetime(["1935-03-15"])}), "date")
    assert read_column(write_csv(format_csv(["13/01/40"])), "date", conventions)[0] == [
        dt.datetime(1940, 1, 13)
    ]


def test_prediction_data_inherits_encoding_and_missing_tokens(tmp_path):
    (path := tmp_path / "t.csv").write_bytes("x,y\nЯ,1\nнет,2\n".encode("cp1251"))
    conventions = open_table(path, FileOptions(encoding="cp1251", na="нет")).conventions
    for encoding in ("cp1251", "utf-8-sig", "utf-16"):
        path.write_bytes("x,y\nЯ,1\nнет,2\n".encode(encoding))
        table = open_table(path, conventions=conventions)
        (frame,) = table.iter_typed_frames(["x"], table.infer_formats({"x": "label"}))
        assert frame.get_column("x").get_observed_levels() == ["Я"]


@pytest.mark.parametrize(
    "invalid_value", [None, 3, "x", [], {"x": 3}, {"x": [[], 1950]}, {"x": ["ymd", 10**30]}]
)
def test_invalid_conventions_are_ignored(write_csv, invalid_value):
    conventions = dict.fromkeys(["encoding", "sep", "decimal", "dates"], invalid_value)
    assert read_column(write_csv(format_csv(["13/01/99"])), "date", conventions)[0] == [
        dt.datetime(1999, 1, 13)
    ]
    assert read_column(write_csv(format_csv(["1.250"], "\t")), "number", conventions)[0] == [1.25]


@pytest.mark.parametrize(
    "years", [range(1950, 1990), range(1930, 2006), range(2005, 2045), range(1995, 2003)]
)
def test_two_digit_years_form_one_range(write_csv, years):
    days = [dt.datetime(year, 3, 13 + year * 7 % 15) for year in years]
    assert read_table(write_csv(format_csv(f"{day:%d/%m/%y}" for day in days)))["x"].to_list() == days


def test_two_digit_years_covering_a_century_are_rejected(write_csv):
    with pytest.raises(InputError, match="Write the years in full"):
        read_table(write_csv(format_csv(f"15/03/{year:02}" for year in range(100))))


@pytest.mark.parametrize("date_format", ["%y-%m-%d", "%y/%m/%d"])
@pytest.mark.parametrize("frequency", ["D", "MS"])
def test_year_first_dates_require_dates_option(write_csv, date_format, frequency):
    days = pd.date_range("2021-01-01", periods=40, freq=frequency)
    path = write_csv(format_csv(days.strftime(date_format)))
    with pytest.raises(InputError, match=r"the year first\. Specify the order: --dates .* 'ymd'"):
        read_table(path)
    assert read_table(path, FileOptions(dates="ymd"))["x"].to_list() == list(days)


@pytest.mark.parametrize(
    ("strings", "expected"),
    [
        (["01JAN2020:10:00:00", "15FEB2020:23:59:01"], ["2020-01-01 10:00", "2020-02-15 23:59:01"]),
        (["Jan-20", "Sept-21", "December 2021"], ["2020-01-01", "2021-09-01", "2021-12-01"]),
        (["85-03-14", "99-12-31"], ["1985-03-14", "1999-12-31"]),
        (["13/03/2004 18.00.00", "14/03/2004 9.30.00"], ["2004-03-13 18:00", "2004-03-14 09:30"]),
        (["14.01.20", "25.01.20"], ["2020-01-14", "2020-01-25"]),
    ],
)
def test_date_formats_are_parsed(write_csv, strings, expected):
    assert read_table(write_csv(format_csv(strings)))["x"].to_list() == list(map(pd.Timestamp, expected))


def test_dates_without_year_are_rejected(write_csv):
    with pytest.raises(InputError, match="a day with no year"):
        read_table(write_csv(format_csv(pd.date_range("2021-01-01", periods=40).strftime("%b-%d"))))


@pytest.mark.parametrize("strings", [["Marker-12", "Marker-13"], ["Octane 95", "Octane 98"], ["45-67-89"]])
def test_identifiers_are_not_parsed_as_dates(write_csv, strings):
    assert read_table(write_csv(format_csv(strings)))["x"].to_list() == strings


@pytest.mark.parametrize(
    ("strings", "hours"),
    [
        (["14.00.00", "6.00.00", "14.01.12"], [14, 6, 14.02]),
        (["14:00", "0:30:00", "36:15"], [14, 0.5, 36.25]),
        (["12:00 AM", "12:30 PM", "1:00:00 pm"], [0, 12.5, 13]),
    ],
)
def test_clock_times_are_converted_to_days(write_csv, strings, hours):
    assert (24 * read_table(write_csv(format_csv(strings)))["x"]).to_list() == pytest.approx(hours, rel=1e-14)


def test_equal_clock_times_parse_to_equal_floats(write_csv):
    assert set(read_table(write_csv(format_csv(["14:00"] * 69)))["x"]) == {14 / 24}


def test_column_name_is_not_treated_as_pattern(write_csv):
    path = write_csv("*,^a$,y\n1,u,2\n2,v,3\n4,u,3\n3,v,7\n")
    assert read_table(path).shape == (4, 3)
    assert len(rk.fit("y ~ `*` + `^a$`", data=path, k=1).coef) == 2


def test_saved_model_preserves_conventions(tmp_path):
    days = pd.date_range("1935-01-13", periods=12, freq="397D")
    table = pd.DataFrame({"x": [1250, 12.5, *range(10)], "day": days, "y": [i * i % 7 for i in range(12)]})
    text = table.to_csv(sep="\t", decimal=",", date_format="%d/%m/%Y", index=False)
    (tmp_path / "old.tsv").write_text(text.replace("1250,0", "1.250"))
    (tmp_path / "new.tsv").write_text("x\tday\n2.000\t01/02/40\n3.500\t03/04/41\n")
    rk.fit(tmp_path / "old.tsv", "y", k=1).save(tmp_path / "model")
    new_data = {"x": [2000, 3500], "day": [dt.date(1940, 2, 1), dt.date(1941, 4, 3)]}
    expected = rk.fit(table, "y", k=1).predict(new_data)
    assert rk.load(tmp_path / "model").predict(tmp_path / "new.tsv") == pytest.approx(expected)
