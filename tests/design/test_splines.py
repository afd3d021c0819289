import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from regressions import make_regression
from scipy import sparse
from scipy.interpolate import BSpline
from table_designs import TableDesign

import ridgekit as rk
from ridgekit.datasets.layout import Term
from ridgekit.design import splines
from ridgekit.design.encoder import Encoder
from ridgekit.errors import InputError

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.uniform(2, 9, 90), "g": np.arange(90) % 5, "y": RNG.normal(size=90)})


def to_dense(x):
    return x.toarray() if sparse.issparse(x) else np.asarray(x)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("k", [4, 12])
def test_basis_matches_scipy_and_extrapolates_linearly(k, is_sparse, monkeypatch):
    monkeypatch.setattr(Encoder, "is_sparse", is_sparse)
    design, low, high = TableDesign(TABLE, formula=f"y ~ s(x, k={k})"), TABLE.x.min(), TABLE.x.max()
    knots, steps = np.quantile(TABLE.x, np.linspace(0, 1, k - 2)), np.arange(1, 4)
    knots = np.r_[low - (knots[1] - low) * steps[::-1], knots, high + (high - knots[-2]) * steps]
    spline = BSpline(knots, np.eye(k), 3)
    assert_allclose(to_dense(next(design.iter_batches()).x), spline(TABLE.x), atol=1e-13)
    loaded = Encoder.from_dict(json.loads(json.dumps(design.encoder.to_dict())))
    (new_rows,) = loaded.encode_rows({"x": [low - 3, high + 20]})
    tangents = [spline(low) - 3 * spline(low, 1), spline(high) + 20 * spline(high, 1)]
    assert_allclose(to_dense(new_rows.x), tangents, atol=1e-12)
    grid, basis = loaded.evaluate_spline_grid(f"s(x, k={k})", 7)
    assert_allclose(basis, spline(grid), atol=1e-13)


def test_splines_and_random_effects_are_marked_and_learned_from_all_partitions():
    formula = "y ~ s(x) + re(g) + re(g):x"
    in_memory, partitioned = (
        make_regression(formula, data).schema for data in (TABLE, dd.from_pandas(TABLE, npartitions=7))
    )
    assert in_memory.encoder.to_dict() == partitioned.encoder.to_dict()
    assert in_memory.layout.terms == (
        Term("s(x)", range(10), True, "spline"),
        Term("re(g)", range(10, 15), True, "random"),
        Term("re(g):x", range(15, 20), True, "random"),
    )
    assert in_memory.layout.names[9:11] == ("s(x)[10]", "re(g)[0]")
    assert make_regression("y ~ re(g)", TABLE, coding="treatment").schema.layout.column_count == 5


@pytest.mark.parametrize(
    ("rhs", "message"),
    [
        ("s(x):g", "separate term"),
        ("g * offset(x)", "separate term"),
        ("s(x, k=3)", "from 4 to 500"),
        ("s(x, g)", "takes one column"),
        ("s(x > 0)", "values that differ"),
        ("s(exp(x^2))", "transform the column"),
    ],
)
def test_invalid_spline_and_offset_terms_are_rejected(rhs, message):
    with pytest.raises(InputError, match=message):
        make_regression(f"y ~ {rhs}", TABLE)


def test_spline_follows_the_logarithm_of_a_lognormal_column():
    rng = np.random.default_rng(1)
    x = rng.lognormal(sigma=1.5, size=2000)
    m = rk.fit("y ~ s(x)", data={"x": x, "y": np.log(x) + 0.3 * rng.normal(size=2000)})
    assert np.sqrt(np.mean((m.fitted - np.log(x)) ** 2)) < 0.14


@pytest.mark.parametrize(
    "x",
    [
        np.exp(TABLE.x),
        np.maximum(TABLE.x - 8, 0),
        TABLE.g % 2,
        np.choose(TABLE.g, [0.3, 0.1 + 0.2, 0, 5e-17, 1]),
        np.r_[1e6, TABLE.x[1:]],
        1.7e9 + TABLE.x,
    ],
    ids=["skewed", "zero-inflated", "binary", "rounding-error", "outlier", "timestamp"],
)
def test_fully_penalized_spline_is_the_least_squares_line(x):
    m = rk.fit("y ~ s(x)", data={"x": x, "y": TABLE.y}, k=1e16)
    assert_allclose(m.fitted, np.polynomial.Polynomial.fit(x, TABLE.y, 1)(np.asarray(x)), atol=1e-5)


def test_sampled_knots_do_not_depend_on_row_order_or_partitions(monkeypatch):
    monkeypatch.setattr(splines, "MAX_SAMPLE_SIZE", 500)
    table = pd.DataFrame({"x": np.random.default_rng(2).lognormal(size=3000).round(3), "y": 1.0})
    ordered = table.sort_values("x", ignore_index=True)
    knots, *others = (
        make_regression("y ~ s(x)", data).schema.encoder.variables["s(x)"].knots
        for data in (
            table,
            ordered,
            dd.from_pandas(table, npartitions=3),
            dd.from_pandas(ordered, npartitions=7),
        )
    )
    assert others == [knots] * 3
    assert (knots[0], knots[-1]) == (table.x.min(), table.x.max())
    values = np.unique(table.x)
    assert_allclose(np.searchsorted(values, knots) / len(values), np.linspace(0, 1, 8), atol=0.06)
    assert len(splines.sample_distinct_values(values)) <= 502


def test_nesting_adds_only_the_interaction():
    nested, explicit = (
        make_regression(f"y ~ x {operator} C(g)", TABLE).schema.layout.names for operator in ("%in%", ":")
    )
    assert nested == explicit == tuple(f"x:C(g)[{level}]" for level in range(5))
