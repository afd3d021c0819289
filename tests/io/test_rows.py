"""Detection of totals, footnotes, second tables and missing-value sentinels, without loss of data rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.errors import InputError
from ridgekit.io import files, formats
from ridgekit.io.options import FileOptions
from ridgekit.io.sources import read_table

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(1, 30, (120, 3)).round(1), columns=["a", "b", "y"])
TABLE.insert(0, "zone", RNG.choice(["north", "south"], 120))
HEADER, *ROWS = TABLE.to_csv(index=False).splitlines()


def format_total_row(rows=TABLE, label="Total", error=0):
    return ",".join([label, *(f"{total + error:.1f}" for total in rows[["a", "b", "y"]].sum())])


def format_csv(*rows):
    return "\n".join([HEADER, *rows, ""])


@pytest.fixture(params=["in_memory", "streamed"])
def read_mode(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(files, "STREAMING_THRESHOLD_BYTES", 0)
        monkeypatch.setattr(formats, "CHUNK_BYTES", 1000)


@pytest.mark.parametrize(
    "footer",
    [
        [format_total_row(), "Source: the census"],
        ["", format_total_row(label="Gesamt"), ",,,", "Source: ONS, London", "* provisional,,,"],
        [format_total_row(label="")],
        [format_total_row(label="north", error=0.3)],
        [f"All,15.2,15.9,{TABLE.y.sum():.1f}"],
    ],
)
def test_totals_and_footnotes_are_dropped(write_csv, read_mode, footer):
    fit = rk.fit(write_csv(format_csv(*ROWS, *footer)), "y", k=1)
    assert_allclose(fit.coef, rk.fit(TABLE, "y", k=1).coef, rtol=1e-10)
    assert sum("is the sum of the others" in note for note in fit.notes) == 1


@pytest.mark.parametrize("index", [0, 60])
def test_total_is_dropped_at_any_index(write_csv, index):
    assert read_table(write_csv(format_csv(*ROWS[:index], format_total_row(), *ROWS[index:]))).rows() == list(
        TABLE.itertuples(index=False)
    )


def test_subtotals_and_leading_streamed_totals_are_rejected(write_csv, monkeypatch):
    with pytest.raises(InputError, match=r"Row 22 of .* is the sum of other rows"):
        read_table(
            write_csv(
                format_csv(
                    *ROWS[:20],
                    format_total_row(TABLE[:20]),
                    *ROWS[20:],
                    format_total_row(TABLE[20:]),
                    format_total_row(),
                )
            )
        )
    monkeypatch.setattr(formats, "CHUNK_BYTES", 1000)
    with pytest.raises(InputError, match=r"Row 2 of .* is the sum of other rows"):
        read_table(write_csv(format_csv(format_total_row(), *ROWS)))


@pytest.mark.parametrize("repeat_count", [1, 30])
def test_total_in_typed_source_is_rejected(tmp_path, repeat_count):
    frame = pd.concat([TABLE] * repeat_count, ignore_index=True)
    frame.loc["all"] = frame.sum(numeric_only=True)
    with pytest.raises(InputError, match="the row labeled 'all' is the sum of the others"):
        rk.fit("y ~ a + b", data=frame)
    frame.reset_index(drop=True).to_parquet(tmp_path / "t")
    with pytest.raises(InputError, match="is the sum of the others"):
        rk.fit("y ~ a + b", data=tmp_path / "t")
    assert len(rk.fit("y ~ a + b", data=TABLE).predict(frame)) == len(frame)


def test_random_rows_are_not_detected_as_totals(write_csv):
    rng = np.random.default_rng(1)
    for n in [3, 4, 6, 12, 40] * 6:
        values = [rng.integers(-3, 4, n), rng.poisson(1, n), rng.normal(size=n).round(1), np.arange(1, n + 1)]
        assert (
            read_table(
                write_csv(pd.DataFrame(dict(zip("abcd", values, strict=True))).to_csv(index=False))
            ).height
            == n
        )


@pytest.mark.parametrize("last_row", ["Total,3.5,7.1,9.9", "east,NA,NA,NA", "north,,,"])
def test_last_data_row_is_retained(write_csv, last_row):
    assert read_table(write_csv(format_csv(*ROWS, last_row))).height == 121


@pytest.mark.parametrize("row_count", [10, 120])
@pytest.mark.parametrize("header", ["site,p,q,r", "site,p,q,r,s,t", "p,q"])
def test_second_table_is_rejected(write_csv, row_count, header):
    second_rows = [",".join(["1.5"] * len(header.split(",")))] * 30
    with pytest.raises(InputError, match=f"A second table starts at row {row_count + 3} of"):
        rk.fit(write_csv(format_csv(*ROWS[:row_count], "", header, *second_rows)), "y")


@pytest.mark.parametrize("sentinel", [-200, -999, 9999, 999.9])
def test_missing_value_sentinel_requires_na_option(write_csv, read_mode, sentinel):
    table = TABLE.copy()
    table.loc[[3, 50, 77, 110], ["a", "b", "y"]] = sentinel
    path = write_csv(table.to_csv(index=False))
    with pytest.raises(InputError, match=f"'[aby]' holds {sentinel}, far from .* --na 'NA,{sentinel}'"):
        rk.fit(path, "y")
    fit = rk.fit(path, "y", k=1, read={"na": f"NA,{sentinel}"})
    assert_allclose(fit.coef, rk.fit(TABLE.drop([3, 50, 77, 110]), "y", k=1).coef, rtol=1e-10)
    assert rk.fit(path, "y", read={"na": "NA"}).n == 120


@pytest.mark.parametrize("values", [[0, 999], [-200, -20, 5], [20, 55, 99], [1, 2, 200], [-1, 20, 30]])
def test_extreme_values_are_not_sentinels(write_csv, values):
    assert rk.fit(write_csv(TABLE.assign(a=np.resize(values, 120)).to_csv(index=False)), "y").n == 120


def test_sentinel_is_allowed_as_factor_level(write_csv):
    path = write_csv(TABLE.assign(a=np.resize([1, 2, 99], 120)).to_csv(index=False))
    assert "C(a)[99]" in rk.fit("y ~ C(a)", data=path).names


@pytest.mark.parametrize("template", ["{x},{mark},{y}", "{x},{y},{mark}", "{mark},{x},{y}"])
def test_ditto_marks_that_merge_rows_are_rejected(write_csv, template):
    rows = [template.format(x=i, y=i * i % 7, mark='"' if i in (9, 24) else "ok") for i in range(40)]
    with pytest.raises(InputError, match=r"A quote in row 11 of .* 15 lines later"):
        rk.fit("y ~ x", data=write_csv("\n".join([template.format(x="x", y="y", mark="remark"), *rows])))


def test_space_aligned_numbers_before_a_tab(write_csv):
    rows = "".join(f'{a:<7}{b:<7}{y:>5}\t"{zone} pole"\n' for zone, a, b, y in TABLE.itertuples(index=False))
    assert read_table(write_csv("a      b      y\tname\n" + rows))["b"].to_list() == list(TABLE.b)
    with pytest.raises(InputError, match="--header 0"):
        read_table(write_csv(rows))
    assert read_table(write_csv(rows), FileOptions(header=0)).row(0)[:3] == tuple(TABLE.iloc[0, 1:])
    assert read_table(write_csv("place\ty\n1.5 2.5\t3\n4.5 6.5\t7\n")).columns == ["place", "y"]
