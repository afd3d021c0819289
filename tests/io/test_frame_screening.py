"""A data frame gets the checks of a file: sentinels, and closing rows of sums or averages."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.errors import InputError
from ridgekit.io import files, formats, sentinels, totals
from ridgekit.sklearn import RidgeRegressor

TABLE = pd.DataFrame(np.random.default_rng(0).uniform(1, 30, (60, 3)).round(1), columns=["a", "b", "y"])
CODED_ROWS = list(range(0, 60, 4))
CONTAINERS = {
    "pandas": lambda table: table,
    "float32": lambda table: table.astype(np.float32),
    "polars": pl.from_pandas,
    "dict": lambda table: table.to_dict("list"),
}


def insert_sentinel(sentinel, column="a"):
    return TABLE.assign(**{column: TABLE[column].mask(TABLE.index.isin(CODED_ROWS), sentinel)})


def fit_coefficients(data, **options):
    return rk.fit("y ~ .", data=data, k=1, **options).coef


@pytest.mark.parametrize("container", [*CONTAINERS, "file"])
@pytest.mark.parametrize("sentinel", [-9.99, -9, -999, -999.25, 9999])
def test_sentinel_requires_na_option(write_csv, container, sentinel):
    convert = CONTAINERS.get(container, lambda table: write_csv(table.to_csv(index=False)))
    data = convert(insert_sentinel(sentinel))
    with pytest.raises(InputError, match=f"'a' holds {sentinel}, far from .*{sentinel}'}}"):
        fit_coefficients(data)
    expected = fit_coefficients(TABLE.drop(CODED_ROWS))
    assert_allclose(fit_coefficients(data, read={"na": str(sentinel)}), expected, rtol=1e-4)
    assert rk.fit(data, "y", k=1, read={"na": ""}).n == 60


def test_response_values_are_screened_with_a_table_but_not_with_an_array():
    x, y = TABLE[["a", "b"]], insert_sentinel(-999, "y").y
    with pytest.raises(InputError, match="'y' holds -999"):
        rk.fit(x, y)
    actual = rk.fit(x, y, k=1, read={"na": "-999"}, missing="drop")
    assert_allclose(actual.coef, fit_coefficients(TABLE.drop(CODED_ROWS)))
    assert rk.fit(insert_sentinel(-999).to_numpy()[:, :2], y.to_numpy(), k=1).n == 60


def test_stream_and_estimator_accept_na_option():
    table, options = insert_sentinel(-999), {"read": {"na": "-999"}, "missing": "drop"}
    with pytest.raises(InputError, match="holds -999"):
        rk.Stream("y ~ .").add(table)
    with pytest.raises(InputError, match="holds -999"):
        RidgeRegressor().fit(table[["a", "b"]], table.y)
    expected = fit_coefficients(TABLE.drop(CODED_ROWS))
    assert_allclose(rk.Stream("y ~ .", **options).add(table[:30]).add(table[30:]).fit(k=1).coef, expected)
    assert_allclose(RidgeRegressor(1, **options).fit(table[["a", "b"]], table.y).coef_, expected)


def test_large_frame_is_screened_by_a_sample(monkeypatch):
    with pytest.raises(InputError, match="holds -999"):
        fit_coefficients(pd.concat([insert_sentinel(-999)] * 1000))
    lengths, summarize = [], sentinels.summarize_extremes
    monkeypatch.setattr(sentinels, "summarize_extremes", lambda x: lengths.append(len(x)) or summarize(x))
    monkeypatch.setattr(totals, "find_total_row", None)
    table = pd.concat([TABLE] * 1000)
    fit_coefficients(table.assign(a=np.arange(len(table)) % 100))
    assert 0 < max(lengths) < len(table) / 2


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("digits", [2, 12])
def test_average_row_is_dropped_from_a_file(write_csv, monkeypatch, is_streamed, digits):
    if is_streamed:
        monkeypatch.setattr(files, "STREAMING_THRESHOLD_BYTES", 0)
        monkeypatch.setattr(formats, "CHUNK_BYTES", 500)
    table = TABLE.copy()
    table.loc["Mittel"] = TABLE.mean().round(digits)
    path = write_csv(table.to_csv())
    fit = rk.fit(path, "y", k=1)
    assert fit.n == 60
    assert "headed 'Mittel', is the average of the others" in fit.notes[0]
    assert_allclose(fit.coef, fit_coefficients(TABLE))
    assert rk.fit(write_csv(table.to_csv(index=False)), "y", k=1, read={"totals": False}).n == 61


@pytest.mark.parametrize("repeat_count", [1, 50])
@pytest.mark.parametrize("statistics", [["mean"], ["mean", "std", "min", "max"], ["sum", "mean"]])
def test_summary_rows_of_a_frame_are_rejected(repeat_count, statistics):
    table = pd.concat([TABLE] * repeat_count)
    table = pd.concat([table, table.agg(statistics)])
    with pytest.raises(InputError, match=f"labeled '{statistics[0]}' is the (sum|average) .*'totals': False"):
        fit_coefficients(table)
    assert rk.fit(table, "y", k=1, read={"totals": False}).n == len(table)


def test_average_row_before_other_statistics_is_rejected_in_a_file(write_csv):
    with pytest.raises(InputError, match=r"Row 62 of .* is the average of other rows"):
        fit_coefficients(write_csv(pd.concat([TABLE, TABLE.agg(["mean", "std"])]).to_csv()))


def test_center_point_of_a_design_is_retained():
    corners = np.indices([2] * 5).reshape(5, -1).T * 50 + 150
    table = pd.DataFrame(np.vstack([corners, [175] * 5])).assign(y=TABLE.y)
    assert rk.fit(table, "y", k=1).n == 33
