"""Equivalent statements of a problem give the same value of every statistic."""

import warnings

import numpy as np
import pytest
from inference.dense import assert_close, make_case
from scipy import sparse

import ridgekit as rk
from ridgekit.errors import NotAvailableError

parametrize_column_count = pytest.mark.parametrize("p", [4, 45])
parametrize_grouped = pytest.mark.parametrize("grouped", [False, True])


def compute_statistics(m, new, units=1.0):
    """Return each statistic by name, or its error message. Slopes are multiplied by `units`."""
    units = units * np.ones(len(m.names))
    row_units = np.r_[1.0, units][:, None]
    functions = {
        "fit": lambda: [m.sigma2, m.loo_r2],
        "test": lambda: [m.overall_test.statistic, m.overall_test.p_value],
        "sampling_sd": lambda: m.summary().to_frame()[["sampling_sd"]] * row_units,
        "ridge_vif": lambda: m.summary().to_frame()["ridge_vif"],
        "jackknife+": lambda: m.predict_interval(new, 0.7, method="jackknife+"),
        "observation": lambda: m.predict_interval(new),
    }
    for kind in ("sampling", "posterior", "hc1", "hc3", "cluster", "cr3"):
        functions[f"cov {kind}"] = lambda kind=kind: m.cov(kind) * units * units[:, None]
    for method in (None, "ols", "hc3", "posterior", "sampling", "bias-aware"):
        options = {"method": method, "bound": 5.0 if method == "bias-aware" else None}
        functions[f"coefficients {method}"] = lambda options=options: m.conf_int(**options) * row_units
        functions[f"mean {method}"] = lambda options=options: m.predict_interval(new, of="mean", **options)
    results = {}
    for name, function in functions.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            try:
                results[name] = np.asarray(function(), float)
            except NotAvailableError as error:
                results[name] = str(error)
    return results


def assert_statistics_equal(actual, expected, tolerance=1e-7):
    for name, values in expected.items():
        if isinstance(values, str):
            assert actual[name] == values, name
        else:
            assert_close(actual[name], values, tolerance, name)


def get_groups(case, grouped, rows=slice(None)):
    return case.groups[rows] if grouped else None


@parametrize_column_count
@parametrize_grouped
def test_counts_equal_repeated_rows(p, grouped):
    case, counts = make_case(p=p), np.random.default_rng(0).integers(1, 4, 30)
    rows, options = np.repeat(np.arange(30), counts), {"k": 0.3, "unpenalized": [1]}
    counted = rk.fit(case.x, case.y, weights=counts, counts=True, groups=get_groups(case, grouped), **options)
    repeated = rk.fit(
        case.x[rows], case.y[rows], groups=get_groups(case, grouped, rows), serial=False, **options
    )
    assert_statistics_equal(compute_statistics(counted, case.new), compute_statistics(repeated, case.new))
    assert_close(counted.influence().iloc[rows], repeated.influence())


@parametrize_column_count
@parametrize_grouped
@pytest.mark.parametrize("counts", [False, True])
def test_zero_weights_equal_removed_rows(p, grouped, counts):
    case, weights = make_case(p=p), np.random.default_rng(0).integers(0, 3, 30)
    weights[case.groups == 2] = 0
    retained = np.flatnonzero(weights)
    m = rk.fit(case.x, case.y, weights=weights, counts=counts, groups=get_groups(case, grouped))
    removed = rk.fit(
        case.x[retained],
        case.y[retained],
        weights=weights[retained],
        counts=counts,
        groups=get_groups(case, grouped, retained),
    )
    assert_statistics_equal(compute_statistics(m, case.new), compute_statistics(removed, case.new))
    assert_close(m.influence(), removed.influence())
    assert list(m.influence().index) == list(retained)
    assert str(m.summary()) == str(removed.summary())


@parametrize_column_count
@parametrize_grouped
@pytest.mark.parametrize("scale", [1e150, 1e-150])
def test_statistics_are_equivariant_to_column_scale(p, grouped, scale):
    case, units = make_case(p=p), np.r_[scale, scale, np.ones(p - 2)]
    options = {"k": 0.3, "unpenalized": [1], "groups": get_groups(case, grouped)}
    m, unscaled = rk.fit(case.x * units, case.y, **options), rk.fit(case.x, case.y, **options)
    assert_statistics_equal(
        compute_statistics(m, case.new * units, units), compute_statistics(unscaled, case.new)
    )
    assert_close(m.influence(), unscaled.influence())


@parametrize_column_count
@parametrize_grouped
def test_a_column_near_1e8_changes_only_the_intercept(p, grouped):
    case, shift = make_case(p=p), np.r_[1e8, 1e8, np.zeros(p - 2)]
    x, new, options = (
        case.x + shift,
        case.new + shift,
        {"unpenalized": [1], "groups": get_groups(case, grouped)},
    )
    actual = compute_statistics(rk.fit(x, case.y, k=0.3, **options), new)
    expected = compute_statistics(rk.fit(x - shift, case.y, k=0.3, **options), new - shift)
    for results in (actual, expected):
        for name, values in results.items():
            if name.startswith(("coefficients", "sampling_sd")) and not isinstance(values, str):
                results[name] = values[1:]
    assert_statistics_equal(actual, expected, 1e-6)


@parametrize_column_count
@parametrize_grouped
def test_constant_column_leaves_other_statistics_unchanged(p, grouped):
    case = make_case(p=p)
    x, new = (np.column_stack([a, np.full(len(a), 7.0)]) for a in (case.x, case.new))
    m = rk.fit(x, case.y, k=0.3, groups=get_groups(case, grouped))
    actual = compute_statistics(m, new)
    for name, values in actual.items():
        if not isinstance(values, str) and len(values) > p:
            actual[name] = values[:-1, :-1] if name.startswith("cov") else values[:-1]
    assert_statistics_equal(
        actual, compute_statistics(rk.fit(case.x, case.y, k=0.3, groups=get_groups(case, grouped)), case.new)
    )
    if p == 4:
        assert m.conf_int().iloc[-1].isna().all()


@parametrize_column_count
@parametrize_grouped
def test_sparse_equals_dense(p, grouped):
    case = make_case(p=p)
    x, options = case.x * (np.abs(case.x) > 1), {"k": 0.3, "groups": get_groups(case, grouped)}
    actual = compute_statistics(rk.fit(sparse.csc_array(x), case.y, **options), sparse.csr_array(case.new))
    assert_statistics_equal(actual, compute_statistics(rk.fit(x, case.y, **options), case.new))


@parametrize_column_count
@parametrize_grouped
def test_multi_target_fit_equals_single_target_fit(p, grouped):
    case = make_case(p=p)
    y, options = np.column_stack([case.x[:, 0] ** 2, case.y]), {"groups": get_groups(case, grouped), "k": 0.3}
    multi_target, single_target = rk.fit(case.x, y, **options), rk.fit(case.x, case.y, **options)
    assert_close(
        multi_target.predict_interval(case.new).loc[multi_target.responses[1]],
        single_target.predict_interval(case.new),
    )
    if p == 4:
        assert_close(multi_target.conf_int().loc[multi_target.responses[1]], single_target.conf_int())
    assert_statistics_equal(
        compute_statistics(multi_target.target(1), case.new), compute_statistics(single_target, case.new)
    )


@parametrize_grouped
def test_at_recomputes_statistics_that_depend_on_k(grouped):
    case = make_case()
    for start, end in ((0.0, 0.3), (0.3, 0.0), (0.3, 2.0)):
        m = case.fit(start, grouped)
        compute_statistics(m, case.new)
        assert_statistics_equal(
            compute_statistics(m.at(end), case.new), compute_statistics(case.fit(end, grouped), case.new)
        )


def test_duplicated_wide_rows_do_not_narrow_prediction_intervals():
    case = make_case(n=40, p=100)
    rows = np.r_[np.arange(40), 3, 17]
    copied, distinct = rk.fit(case.x[rows], case.y[rows]), rk.fit(case.x, case.y)
    widths = [np.diff(m.predict_interval(case.new)[["lower", "upper"]]) for m in (copied, distinct)]
    np.testing.assert_allclose(*widths, rtol=0.15)
    with pytest.raises(NotAvailableError, match="'posterior'"):
        copied.conf_int()


@parametrize_column_count
@parametrize_grouped
@pytest.mark.parametrize("k", ["auto", 0.0, 1e-300, 1e300, np.inf])
@pytest.mark.parametrize("response", ["noisy", "exact", "constant"])
def test_extreme_inputs_give_ordered_limits_without_runtime_warnings(p, grouped, k, response):
    case = make_case(p=p)
    y = {"noisy": case.y, "exact": case.x.sum(axis=1), "constant": np.full(30, 3.0)}[response]
    m = rk.fit(case.x, y, k=k, groups=get_groups(case, grouped))
    if response == "constant":
        assert m.overall_test is None
        assert m.loo_r2 is None
        actual = {"mean": m.predict_interval(case.new, of="mean").to_numpy()}
        assert_close(actual["mean"], np.full((4, 3), 3.0))
    else:
        actual = compute_statistics(m, case.new)
    for name, values in actual.items():
        if name.startswith(("mean", "obs", "jack", "coef")) and not isinstance(values, str):
            assert (values[:, 1] <= values[:, 2]).all(), name
    assert len(m.influence()) == 30
    assert "nan" not in str(m.summary()).split()
