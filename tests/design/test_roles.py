"""Offsets, categorical responses, and groups."""

import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressions import make_regression

import ridgekit as rk
from ridgekit.datasets import collect_row_values
from ridgekit.design.encoder import Encoder
from ridgekit.errors import InputError

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({name: RNG.uniform(1, 2, 30) for name in ("a", "b", "years", "y")})
X, LABELS = TABLE[["a", "b"]].to_numpy(), ["mid", "low", "high"] * 10


def collect_field(regression, field):
    return collect_row_values(
        regression.problem.sample.rows, lambda block: np.asarray(getattr(block.gather_rows(), field))
    )


@pytest.mark.parametrize("family", [None, "poisson"])
@pytest.mark.parametrize("offset_form", ["formula", "name", "values", "array", "dask"])
def test_offset_in_any_form(offset_form, family):
    table, offset = TABLE.copy(), np.log(TABLE.years.to_numpy())
    table.loc[4, "a"] = np.nan
    with_log_years = table.assign(years=offset)
    X, y, options, new, new_offset = {
        "formula": ("y ~ . + offset(log(years))", table, {}, table, None),
        "name": (with_log_years, "y", {"offset": "years"}, with_log_years, None),
        "values": (table[["a", "b"]], table.y, {"offset": offset}, table, offset),
        "array": (
            table[["a", "b"]].to_numpy(),
            table.y,
            {"offset": offset},
            table[["a", "b"]].values,
            offset,
        ),
        "dask": (
            dd.from_pandas(with_log_years, npartitions=3),
            "y",
            {"offset": "years"},
            with_log_years,
            None,
        ),
    }[offset_form]
    regression, is_retained = (
        make_regression(X, y, family=family, missing="drop", **options),
        np.arange(30) != 4,
    )
    schema = regression.schema
    assert schema.layout.column_count == 2
    assert_allclose(collect_field(regression, "offset"), offset[is_retained])
    assert_allclose(collect_field(regression, "y")[:, 0], (table.y - (0 if family else offset))[is_retained])
    (rows,) = schema.iter_new_rows(new, offset=new_offset)
    assert_allclose(
        rows.expand_to_all_rows(rows.with_offset(np.ones((29, 1))))[:, 0],
        np.where(is_retained, 1 + offset, np.nan),
    )
    assert (
        vars(Encoder.from_dict(json.loads(json.dumps(schema.encoder.to_dict())))).items()
        <= vars(schema.encoder).items()
    )
    with pytest.raises(InputError, match="offset"):
        list(schema.iter_new_rows(new, offset=offset if new_offset is None else None))


def test_stream_accepts_offset():
    expected = rk.fit(X, TABLE.y - TABLE.years, k=0.1).coef
    for stream in (
        rk.Stream().add(X, TABLE.y, offset=TABLE.years),
        rk.Stream().add(TABLE[:9], "y", offset="years").add(TABLE[9:], "y", offset="years"),
        rk.Stream("y ~ a + b + offset(years)").add(TABLE[:9]).add(TABLE[9:]),
    ):
        assert_allclose(stream.fit(0.1).coef, expected)


@pytest.mark.parametrize(
    "make_arguments",
    [
        lambda path: (X, LABELS),
        lambda path: (X, np.array(LABELS)),
        lambda path: (TABLE, LABELS),
        lambda path: (TABLE, pl.Series(LABELS)),
        lambda path: ("kind ~ a", TABLE.assign(kind=LABELS)),
        lambda path: (dd.from_pandas(TABLE.assign(kind=LABELS), npartitions=15), "kind"),
        lambda path: (da.from_array(X, 2), pd.Series(LABELS)),
        lambda path: TABLE.assign(kind=LABELS).to_csv(path, index=False) or (path, "kind"),
    ],
)
def test_text_response_is_encoded_as_classes(make_arguments, tmp_path):
    regression = make_regression(*make_arguments(tmp_path / "t.csv"), family="auto")
    assert regression.schema.classes == ("high", "low", "mid")
    assert_array_equal(collect_field(regression, "y")[:, 0], [2, 1, 0] * 10)
    with pytest.raises(InputError, match="must hold numbers"):
        make_regression(*make_arguments(tmp_path / "t.csv"))


def test_classes_preserve_declared_order_and_numeric_response_has_none():
    y = pd.Categorical([None, *LABELS[1:]], ["none", "low", "mid", "high"])
    regression = make_regression(X, y, family="multinomial", missing="drop")
    assert (regression.schema.classes, regression.problem.sample.n) == (("low", "mid", "high"), 29)
    assert make_regression(X, X[:, 0] > 1.5, family="binomial").schema.classes == ()


def test_groups_accept_only_one_column():
    table = TABLE.assign(firm=np.arange(30) // 5, year=np.arange(30) % 5)
    assert make_regression("y ~ a", table, groups=["firm"]).problem.sample.group_count == 6
    with pytest.raises(InputError, match="groups takes one column, not firm and year"):
        make_regression("y ~ a", table, groups=["firm", "year"])
    with pytest.raises(InputError, match="needs the rows again"):
        rk.Stream(groups="firm")


def test_factor_may_be_named_by_its_column():
    table = TABLE.assign(year=np.arange(30) % 5)
    by_column, by_term = (
        rk.fit("y ~ a + C(year)", data=table, k=1, unpenalized=name) for name in ("year", "C(year)")
    )
    assert_array_equal(by_column.coef, by_term.coef)


def test_new_files_are_parsed_with_training_conventions(tmp_path):
    (tmp_path / "old.tsv").write_text("x\ty\n1.250\t12,5\n980\t9,8\n2.100\t21\n")
    (tmp_path / "new.tsv").write_text("x\tz\n2.000\t1\n3.500\t1\n")
    rk.fit(tmp_path / "old.tsv", "y", k=0).save(tmp_path / "m")
    assert_allclose(rk.load(tmp_path / "m").predict(tmp_path / "new.tsv"), [20, 35])


@pytest.mark.parametrize("name", ["rownames", "row.names", "row_name"])
def test_nonconsecutive_row_names_are_excluded(name):
    table = {
        name: [85, 86, 89, 91, 4, 10, 11, 13],
        "x": [3, 1, 4, 1, 5, 9, 2, 6],
        "y": [0, 0, 0, 0, 1, 1, 1, 1],
    }
    assert rk.fit("y ~ .", data=table).names == ["x"]
