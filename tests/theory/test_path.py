import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from regressions import make_regression
from scipy import sparse
from theory.designs import DESIGN_KINDS, Design

from ridgekit.errors import InputError, NotAvailableError
from ridgekit.solvers import problem, solver
from ridgekit.theory import Path


@pytest.mark.parametrize("kind", DESIGN_KINDS)
def test_table_matches_explicit_hat_matrix(kind):
    design, ks = Design.from_kind(kind), [2.0, 0.01, 0.3]
    path = Path(design.prepare_regression(), ks)
    table, n = path.table(), len(design.y)
    assert list(table.index) == ks
    assert table.columns.is_unique
    for i, k in enumerate(ks):
        slopes, residual_maker, row = (
            design.compute_slopes(k, design.y),
            np.eye(n) - design.compute_hat_matrix(k),
            table.loc[k],
        )
        intercept = design.mean_weights @ (design.y - design.X @ slopes)
        residual, variance = (
            design.y - intercept - design.X @ slopes,
            design.compute_slope_map(k) ** 2 @ (1 / design.w),
        )
        rss, nu = design.w @ residual**2, np.trace(residual_maker @ residual_maker)
        assert_allclose(path.coef[i], slopes, rtol=1e-8)
        assert_allclose(row.filter(like="coef["), slopes, rtol=1e-8)
        assert_allclose(row.filter(like="t["), slopes / np.sqrt(variance * rss / nu), rtol=1e-8)
        assert_allclose(row.filter(like="vif["), variance * design.column_norms**2, rtol=1e-8)
        expected = {
            "intercept": intercept,
            "df": n - np.trace(residual_maker),
            "residual_df": nu,
            "rss": rss,
            "r2": 1 - rss / (design.w @ (design.y - design.mean_weights @ design.y) ** 2),
            "press": design.w @ (residual / np.diag(residual_maker)) ** 2,
            "length": np.linalg.norm(design.scales * (slopes - design.towards)),
        }
        assert_allclose(row[list(expected)], list(expected.values()), rtol=1e-8, atol=1e-12)


def test_k_zero_is_lm_and_infinity_is_the_mean(cement):
    table = Path(make_regression("y ~ .", data=cement), [0, 0.1, np.inf]).table()
    # From R's summary(lm(y ~ ., cement)) and AIC().
    expected = {"t[x1]": 2.083, "adjusted_r2": 0.9736, "f": 111.5, "aic": 65.8367, "cp": 5}
    assert_allclose(table.loc[0, list(expected)], list(expected.values()), rtol=3e-4)
    assert_allclose(table.loc[0.1, ["isrm", "mse", "m_scale"]], [3.85, 448.75, 1.4354], rtol=2e-3)
    assert_allclose(
        table.loc[np.inf, ["intercept", "coef[x1]", "df", "condition_number"]], [cement.y.mean(), 0, 1, 1]
    )
    assert_allclose(table.loc[np.inf, "press"], 13**2 / 12 * cement.y.var())


def test_default_grid_spans_least_squares_to_full_shrinkage(longley):
    path = Path(make_regression("Employed ~ .", data=longley))
    assert path.k[0] == 0
    assert (np.diff(path.k) > 0).all()
    assert path.edf[1] > 6.99
    assert path.edf[-1] < 1.1


def test_coef_does_not_compute_other_statistics(cement):
    path = Path(make_regression("y ~ .", data=cement))
    assert path.coef.shape == (len(path.k), 4)
    assert not {"vif", "t", "edf", "_statistics"} & vars(path).keys()


def test_multi_target_path_matches_single_target_paths():
    design = Design.from_kind("all")
    Y, ks = np.column_stack([design.y, design.y[::-1], design.y**2]), [0.5, 0, np.inf, 0.1]
    path = Path(design.prepare_regression(Y), ks)
    assert path.coef.shape == path.t.shape == (4, 3, 5)
    for j, name in enumerate(path.data.schema.responses):
        expected = Path(design.prepare_regression(Y[:, j]), ks).table()
        pd.testing.assert_frame_equal(path.table().xs(name, level="response"), expected, rtol=1e-8, atol=1e-9)


def test_factors_are_reported_as_lm_reports_them(cement):
    table = cement.assign(g=list("abcabcabcabca"))
    actual, expected = (
        Path(make_regression("y ~ x1 + g", data=table, **options), 0)
        for options in ({}, {"coding": "treatment"})
    )
    columns = ["intercept", "coef[g[b]]", "t[g[c]]", "vif[g[c]]", "df", "r2", "press"]
    assert_allclose(actual.table()[columns], expected.table()[columns])
    assert np.isfinite(actual.statistics().condition_number).all()


def test_sparse_data_without_a_spectrum(monkeypatch):
    rng = np.random.default_rng(0)
    X = sparse.random_array((60, 30), density=0.3, rng=rng, format="csr")
    Y, ks = rng.normal(size=(60, 2)), [1.0, 0.0, np.inf, 0.05]
    dense = Path(make_regression(X.toarray(), Y, unpenalized=[2]), ks)
    assert dense.coef.any()
    monkeypatch.setattr(solver, "SPARSE_SPECTRUM_LIMIT", 10)
    path = Path(make_regression(X, Y, unpenalized=[2]), ks)
    assert_allclose(path.standardized, dense.standardized, atol=1e-8)
    assert_allclose(path.intercept, dense.intercept, atol=1e-8)
    assert Path(path.data).table().shape == (2 * 26, 31)
    with pytest.raises(NotAvailableError, match="spectrum"):
        path.statistics()


def test_table_without_rows_omits_only_press(cement):
    data = make_regression(cement, "y")
    problem_without_rows = problem.Problem(replace(data.problem.sample, rows=None), data.problem.penalty)
    expected = Path(data).table().drop(columns="press")
    pd.testing.assert_frame_equal(Path(replace(data, problem=problem_without_rows)).table(), expected)


def test_wide_data_forms_no_square_matrix():
    rng = np.random.default_rng(0)
    data = make_regression(rng.normal(size=(10, 4000)), rng.normal(size=10))
    tracemalloc.start()
    table = Path(data, [0, 1]).table()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2 / 4
    assert table.loc[0, "rss"] == 0
    assert np.isfinite(table.loc[1].drop("aicc")).all()


def test_constant_columns_and_responses(cement):
    assert (
        Path(make_regression(cement.assign(c=1.0), "y"), 0.1)
        .table()[["coef[c]", "vif[c]"]]
        .eq(0)
        .all(axis=None)
    )
    assert not Path(make_regression(cement.assign(y=2.0), "y")).table().rss.any()
    assert Path(make_regression(cement, "y", unpenalized=range(4))).table().df.eq(5).all()


@pytest.mark.parametrize("ks", [[], [-1], [np.nan], "gcv", [[1, 2]], [1, None], [1j]])
def test_invalid_ks_raise(cement, ks):
    with pytest.raises(InputError, match="ks"):
        Path(make_regression(cement, "y"), ks)
