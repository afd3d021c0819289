"""Degenerate designs, where textbook variances would be too small, and the errors and warnings."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from definitions import make_correlated_data, save_and_load
from inference.dense import assert_close, make_case
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.errors import InputError, NotAvailableError


@pytest.mark.parametrize("options", [{"k": 0.3, "unpenalized": [5]}, {"k": 0}])
def test_unit_leverage_row_makes_only_its_own_robust_variance_nan(options):
    case = make_case()
    m = rk.fit(np.column_stack([case.x, np.arange(30) == 0]), case.y, scale=False, **options)
    reduced_fit = rk.fit(case.x[1:], case.y[1:], scale=False, k=options["k"])
    for kind in ("hc0", "hc2", "hc3"):
        assert_close(m.cov(kind), np.pad(reduced_fit.cov(kind), (0, 1), constant_values=np.nan))
    assert_close(
        m.conf_int(method="hc3"), np.vstack([reduced_fit.conf_int(method="hc3"), np.full(3, np.nan)])
    )
    assert "rests on a single row" in " ".join(str(m.summary(method="hc3")).split())
    assert m.leverage[0] == pytest.approx(1)
    if options["k"]:
        assert_close(m.loo_residuals, np.r_[np.nan, reduced_fit.loo_residuals])
        assert_close((1 - m.loo_r2) * m.total / 30, np.mean(reduced_fit.loo_residuals**2))
        actual = m.predict_interval(np.pad(case.new, ((0, 0), (0, 1))), 0.8, method="jackknife+")
        assert_close(actual, reduced_fit.predict_interval(case.new, 0.8, method="jackknife+"))


@pytest.mark.parametrize("unpenalized", [(), [5]])
def test_single_treated_group_has_nan_interval(unpenalized):
    case = make_case()
    m = rk.fit(
        np.column_stack([case.x, case.groups == 2]), case.y, groups=case.groups, unpenalized=unpenalized
    )
    assert list(m.conf_int()["lower"].isna()) == [False] * 6 + [True]
    assert list(np.isnan(np.diag(m.at(0).cov("cluster")))) == [False] * 5 + [True]
    assert np.isnan(m.summary().to_frame()["p_value"].iloc[-1])


@pytest.mark.parametrize("method", ["hc3", "cluster"])
def test_large_unit_leverage_column_preserves_precision_of_other_intervals(method):
    case = make_case()
    x, y = np.column_stack([case.x, np.arange(30) == 0]), case.y + 1e6 * (np.arange(30) == 0)
    options = {"k": 1.0, "scale": False, "groups": case.groups if method == "cluster" else None}
    actual = rk.fit(x * [1, 1e-3, 1, 1, 1, 1e3], y, **options).conf_int(method=method)
    assert_close(actual.iloc[[1, 3]], rk.fit(x, case.y, **options).conf_int(method=method).iloc[[1, 3]], 1e-7)


def test_unpenalized_group_effects_equal_within_estimator():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(200), 2)
    x = rng.normal(size=(400, 2))
    table = pd.DataFrame(x, columns=["a", "b"]).assign(g=groups.astype(str))
    y = x @ [1, -1] + 5 * rng.normal(size=200)[groups] + rng.normal(size=400)
    m = rk.fit(table, y, groups=groups, unpenalized="g", k=0.01)
    within = rk.fit(x[::2] - x[1::2], y[::2] - y[1::2], intercept=False, groups=np.arange(200))
    assert_close(m.conf_int().loc[["a", "b"]], within.conf_int())
    assert m.conf_int().drop(["a", "b"]).isna().all(axis=None)
    assert m.loo_r2 is None
    new = m.predict_interval(table[:1])
    assert (new["upper"] - new["prediction"]).item() == pytest.approx(1.97 * np.sqrt(1.5), rel=0.12)
    with pytest.raises(NotAvailableError, match="nonzero in only one group"):
        m.predict_interval(table[:1], method="jackknife+")


@pytest.mark.parametrize("grouped", [False, True])
def test_replicated_wide_rows_have_residual_df_but_no_identified_coefficients(grouped):
    case, rows = make_case(p=45), np.repeat(np.arange(30), 3)
    y = case.y[rows] + np.random.default_rng(0).normal(size=90)
    m = rk.fit(case.x[rows], y, groups=rows if grouped else None)
    mean, new = m.predict_interval(case.new, of="mean"), m.predict_interval(case.new)
    assert ((new["lower"] < mean["lower"]) & (mean["lower"] < mean["prediction"])).all()
    assert m.conf_int().isna().all(axis=None)
    assert "cannot be tested without assumptions" in str(m.summary())
    if not grouped:
        assert_close(mean, m.predict_interval(case.new, of="mean", method="posterior"))
        assert m.predict_interval(case.new, of="mean", method="ols")["lower"].isna().all()


@pytest.mark.parametrize("group_count", [2, 3, 5, 25])
def test_sign_flip_p_value_is_bounded_below_by_group_count(group_count):
    case = make_case(n=50)
    m = rk.fit(case.x, case.y + 3 * case.x.sum(axis=1), groups=np.arange(50) % group_count)
    assert 2 / 2**group_count <= m.overall_test.p_value <= 4 / 2**group_count + 0.002
    assert np.isfinite(m.conf_int()).all(axis=None)


def test_methods_that_ignore_groups_warn():
    case = make_case()
    m = case.fit(0.3, grouped=True)
    for method in ("ols", "hc3", "posterior"):
        with pytest.warns(UserWarning, match="treats the rows as independent") as coefficient_warnings:
            m.conf_int(method=method)
        with pytest.warns(UserWarning, match="treats the rows as independent") as mean_warnings:
            m.predict_interval(case.new, of="mean", method=method)
        assert coefficient_warnings[0].filename == mean_warnings[0].filename == __file__
    with pytest.warns(UserWarning, match="'cluster' allows for groups"):
        m.cov()


def test_saturated_unpenalized_columns_have_no_variance_estimate():
    x, y = make_case(p=3).x[:4], [1.0, 3, 2, 7]
    assert rk.fit(x, y, unpenalized=range(3)).cov("hc1").isna().all(axis=None)
    assert rk.fit(x, y, unpenalized=range(3), groups=[0, 0, 1, 1]).cov("cluster").isna().all(axis=None)
    with pytest.raises(NotAvailableError, match="more rows than unpenalized columns"):
        rk.fit(x, y, unpenalized=range(3)).predict_interval(x)


def test_jackknife_plus_is_infinite_below_19_rows():
    case_18, case_19 = make_case(n=18), make_case(n=19)
    assert np.isinf(case_18.fit(0.3).predict_interval(case_18.new, method="jackknife+")["upper"]).all()
    assert np.isfinite(case_19.fit(0.3).predict_interval(case_18.new, method="jackknife+")).all(axis=None)


@pytest.mark.parametrize("grouped", [False, True])
def test_wide_data_forms_no_p_by_p_matrix(grouped):
    case = make_case(n=200, p=20_000)
    case.groups = np.arange(200) // 4
    m = case.fit("auto", grouped)
    tracemalloc.start()
    try:
        text = str(m.summary())
        m.predict_interval(case.new)
        m.predict_interval(case.new, method="jackknife+")
        if not grouped:
            m.conf_int(method="posterior")
            m.conf_int(method="bias-aware", bound=10.0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20_000**2 * 8 / 16
    assert len(text.splitlines()) < 45


def test_combinations_accept_every_container():
    m = make_case().fit(0.3)
    expected, row = m.conf_int(combinations=[0, 1, -1, 0, 0, 0]), {"x0": 1, "x1": -1}
    forms = [
        [1, -1, 0, 0, 0],
        row,
        {"difference": row},
        pd.Series(row),
        pd.DataFrame([row]),
        pl.DataFrame([row]),
    ]
    for form in forms:
        assert_close(m.conf_int(combinations=form), expected)
    assert list(m.conf_int(combinations={"difference": row}).index) == ["difference"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.conf_int(95), "level must lie between"),
        (lambda m: m.conf_int(method="bias-aware"), "cannot be estimated"),
        (lambda m: m.conf_int(bound=1.0), "bound is required by"),
        (lambda m: m.conf_int(method="bias-aware", bound=-1), "not negative"),
        (lambda m: m.conf_int(combinations={"x9": 1}), "no coefficient 'x9'"),
        (lambda m: m.conf_int(combinations=[1, 2]), "needs 5 weights"),
        (lambda m: m.conf_int(combinations=np.ones((2, 5, 5))), "combinations"),
        (lambda m: m.conf_int(combinations=[1, 0, 0, 0, np.nan]), "finite"),
        (lambda m: m.cov("robust"), "Choose sampling"),
        (lambda m: m.cov(sigma2=-1), "not negative"),
        (lambda m: m.cov("hc3", sigma2=1), "does not apply"),
        (lambda m: m.predict_interval(np.ones((3, 5)), of="median"), "'observation' or 'mean'"),
        (lambda m: m.predict_interval(np.ones((3, 5)), weights=[1, 2]), "one for each new row"),
        (lambda m: m.predict_interval(np.ones((3, 5)), weights=[1, 0, 1]), "row 1"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call(make_case().fit(0.3))


@pytest.mark.parametrize("method", [None, "ols", "hc3", "cluster", "bootstrap"])
def test_unavailable_method_error_lists_alternatives(method):
    with pytest.raises(NotAvailableError, match="apply: 'posterior', 'bias-aware' and 'sampling'"):
        make_case(p=45).fit(0.3).conf_int(method=method)


def compute_coverage(intervals, y):
    return np.mean((intervals["lower"] < y) & (y < intervals["upper"]))


@pytest.mark.parametrize("k", ["auto", 0])
def test_coverage_when_groups_are_also_a_penalized_factor(seeded_rng, k):
    firm, effects = np.repeat(np.arange(40), 20), seeded_rng.normal(size=40)
    old, new = (pd.DataFrame({"firm": firm, "x": seeded_rng.normal(size=800)}) for _ in range(2))
    y, new_y = (rows.x + effects[firm] + seeded_rng.normal(size=800) for rows in (old, new))
    m = rk.fit("y ~ x + C(firm)", data=old.assign(y=y), groups="firm", k=k)
    assert 0.93 < compute_coverage(m.predict_interval(new), new_y) < 0.995


def test_intervals_are_invariant_to_weight_scale(seeded_rng):
    X, y = make_correlated_data(60, 3)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, w=seeded_rng.uniform(1, 3, 60))
    small, large = (rk.fit(table.assign(w=table.w * factor), "y", weights="w") for factor in (1, 500))
    streamed = rk.Stream().add(table[:9], "y", "w").add(table[9:], "y", "w").fit()
    for model in (large, save_and_load(large), streamed):
        method = "posterior" if model is streamed else None
        assert_allclose(*(m.predict_interval(table, method=method) for m in (model, small)), rtol=1e-6)
        assert "weights are precisions" in str(model.summary())
    assert_allclose(*(small.predict_interval(table, weights=w) for w in ("w", table.w)))


@pytest.mark.parametrize("p", [6, 90])
@pytest.mark.parametrize(
    "options", [{}, {"groups": np.arange(60) // 4}, {"weights": np.arange(60) % 3, "counts": True}]
)
def test_multi_target_loo_r2_equals_single_target_values(seeded_rng, p, options):
    X, y = make_correlated_data(60, p)
    m = rk.fit(
        X, y[:, None] * np.linspace(0, 1, 5) + seeded_rng.normal(size=(60, 5)), unpenalized=[0], **options
    )
    assert_allclose(m.loo_r2, [m.target(j).loo_r2 for j in range(5)], atol=1e-5)
    assert_allclose(save_and_load(m, cross_products=False).summary().to_frame()["loo_r2"], m.loo_r2)
