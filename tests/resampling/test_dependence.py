"""Series, sorted files and replicates that the user has not declared."""

from functools import cache

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from definitions import compute_refitted_rmse, make_correlated_data, save_and_load, simulate_ar1
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.signal import lfilter
from sklearn.model_selection import TimeSeriesSplit

import ridgekit as rk

FAMILIES = ["gaussian", "binomial", "poisson", "multinomial"]


def compute_coverage(table, truth):
    return np.mean((table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy()))


def test_intervals_and_tests_are_calibrated_for_a_series():
    results = []
    for rng in np.random.default_rng(0).spawn(80):
        X, y = simulate_ar1(rng, 0.9, 100, 3), simulate_ar1(rng, 0.9, 100)
        fits = rk.fit(X, y), rk.fit(X, y, serial=False)
        results.append(
            [[compute_coverage(m.conf_int()[1:], 0), m.overall_test.p_value <= 0.05] for m in fits]
        )
    (coverage, size), (ignored, ignored_size) = np.mean(results, axis=0)
    assert coverage >= 0.94 > 0.7 > ignored
    assert size <= 0.1 < 0.6 < ignored_size


def test_independent_rows_use_leave_one_out():
    methods = [
        rk.fit(rng.normal(size=(50, 5)), rng.normal(size=50)).held_out.how
        for rng in np.random.default_rng(0).spawn(100)
    ]
    assert set(methods) == {"leave-one-out"}


@pytest.mark.parametrize("n", [200, 6000])
@pytest.mark.parametrize("k", ["auto", 0.1])
def test_every_container_detects_the_series(seeded_rng, n, k):
    X = simulate_ar1(seeded_rng, 0.8, n, 4)
    y = X[:, 0] + simulate_ar1(seeded_rng, 0.8, n)
    m = rk.fit(X, y, k=k)
    assert "taken as a series" in str(m.summary()).splitlines()[3]
    equivalent_fits = [
        rk.fit(da.from_array(X, (n // 3, -1)), y, k=k),
        rk.fit(sparse.csr_array(X), y, k=k),
        save_and_load(m),
    ]
    for actual in (*equivalent_fits, rk.fit(X, np.c_[y, y], k=k).target(1), rk.fit(X, y, k=k, serial=True)):
        assert actual.held_out.how == m.held_out.how == "5 forward folds"
        assert_allclose([actual.held_out.r2, actual.held_out.rmse], [m.held_out.r2, m.held_out.rmse], 1e-6)
        assert_allclose(actual.conf_int(), m.conf_int(), 1e-6)
        assert_allclose(actual.predict_interval(X[:5]), m.predict_interval(X[:5]), 1e-5)
        assert actual.overall_test.p_value == pytest.approx(m.overall_test.p_value, rel=1e-5)


def test_named_methods_and_rules_do_not_change_for_a_series(seeded_rng):
    X, y = simulate_ar1(seeded_rng, 0.9, 100, 3), simulate_ar1(seeded_rng, 0.9, 100)
    m, independent = rk.fit(X, y, k="loo"), rk.fit(X, y, k="loo", serial=False)
    assert (m.k, m.loo_r2) == (independent.k, independent.loo_r2)
    assert m.predict_interval(X, method="jackknife+").equals(
        independent.predict_interval(X, method="jackknife+")
    )
    assert m.conf_int(method="ols").equals(independent.conf_int(method="ols"))
    with pytest.warns(UserWarning, match="neighbouring rows"):
        rk.fit(X, y, serial=True).conf_int(method="ols")


def test_explicit_folds_determine_the_held_out_error(seeded_rng):
    X, folds = simulate_ar1(seeded_rng, 0.8, 120, 20), TimeSeriesSplit(4)
    y = X[:, 0] + simulate_ar1(seeded_rng, 0.5, 120)
    m = rk.fit(X, y, cv=folds)
    for model in (m, m.at(0.5), rk.fit(X, np.c_[y, -2 * y], cv=folds, shared_k=True).target(0)):
        assert model.held_out.rmse == pytest.approx(
            compute_refitted_rmse(X, y, model.k, folds.split(X)), rel=1e-5
        )
    assert f"Held-out R² = {m.held_out.r2:.4f}" in str(m.summary())
    assert m.held_out.r2 < m.loo_r2


def test_cv_accepts_a_fold_label_per_row():
    X, y = make_correlated_data(60, 5)
    assert rk.fit(X, y, cv=np.repeat(list("abc"), 20)).k == pytest.approx(rk.fit(X, y, cv=3).k)
    with pytest.raises(rk.RidgeError, match="59 fold labels"):
        rk.fit(X, y, cv=np.arange(59) % 3)


@pytest.mark.parametrize("noise", [3.0, 0.01])
def test_rows_sorted_by_the_response_get_round_robin_folds(noise):
    X, y = make_correlated_data(90, 6, noise=noise)
    X, y = X[y.argsort()], np.sort(y)
    assert rk.fit(X, y).held_out.how == "leave-one-out"
    assert rk.fit(X, y, cv=5).k == pytest.approx(rk.fit(X, y, cv=np.arange(90) % 5).k)


def test_trend_is_not_classified_as_sorting(seeded_rng):
    t = np.arange(100.0)
    y = 5 * t + simulate_ar1(seeded_rng, 0.8, 100)
    assert (np.diff(y) > 0).all()
    assert "forward" in rk.fit(np.c_[t, simulate_ar1(seeded_rng, 0.8, 100)], y).held_out.how


@pytest.mark.parametrize("p", [5, 100])
def test_replicates_are_treated_as_groups(seeded_rng, p):
    X, y = (np.repeat(a, 3, axis=0) for a in make_correlated_data(30, p))
    X += 0.05 * seeded_rng.normal(size=X.shape)
    m, declared = rk.fit(X, y), rk.fit(X, y, groups=np.arange(90) // 3)
    assert_allclose([m.k, m.held_out.r2], [declared.k, declared.held_out.r2])
    assert_allclose(m.predict_interval(X), declared.predict_interval(X))
    assert m.overall_test == declared.overall_test
    assert "replicates" in str(m.summary())


@pytest.mark.parametrize("options", [{"serial": "yes"}, {"serial": True, "groups": np.arange(20) // 2}])
def test_invalid_serial_option_raises(options):
    with pytest.raises(rk.RidgeError, match="serial"):
        rk.fit(*make_correlated_data(20, 3), **options)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, lambda x: da.from_array(x, (50, -1))])
def test_folds_are_stratified_in_a_table_sorted_by_a_factor(container):
    rng, level = np.random.default_rng(0), np.arange(120) // 20
    X = np.c_[np.eye(6)[level], rng.normal(size=120)]
    y = 3 * np.cos(2 * level) + X[:, -1] + rng.normal(size=120)
    m = rk.fit(container(X), y, cv=5)
    stratified = rk.fit(X, y, cv=np.arange(120) % 20 // 4)
    assert m.held_out.rmse == pytest.approx(stratified.held_out.rmse)
    assert m.held_out.r2 == pytest.approx(stratified.loo_r2, abs=0.03)
    assert rk.fit(container(X), y, serial=True).held_out.r2 == pytest.approx(stratified.loo_r2, abs=0.06)


def test_sorted_levels_outside_the_screening_windows_are_stratified():
    rng, level = np.random.default_rng(0), np.arange(20_000) // 100
    X = sparse.csr_array((np.ones(20_000), (np.arange(20_000), level)))
    y = rng.normal(size=200)[level] + 0.1 * rng.normal(size=20_000)
    assert rk.fit(X, y, cv=5).held_out.rmse == pytest.approx(0.1, rel=0.03)


def test_sorting_by_a_factor_is_rarely_detected_as_a_series():
    rng, level = np.random.default_rng(0), np.arange(72) // 12
    fits = (rk.fit(np.eye(6)[level], 2 * np.cos(2 * level) + rng.normal(size=72)) for _ in range(200))
    assert np.mean(["forward" in m.held_out.how for m in fits]) <= 0.03


def draw_response(rng, family, eta):
    if family == "gaussian":
        return eta + rng.normal(size=len(eta))
    if family == "poisson":
        return rng.poisson(np.exp(1 + eta / 2))
    return np.digitize(eta + rng.logistic(size=len(eta)), [0] if family == "binomial" else [-1, 1])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("key", ["factor", "predictor", "nested", "omitted", "response"])
def test_sorted_rows_are_not_detected_as_a_series(seeded_rng, family, key):
    level, x, omitted = (
        seeded_rng.integers(3, size=300),
        seeded_rng.normal(size=300),
        seeded_rng.normal(size=300),
    )
    # The model is misspecified, so that each sort leaves autocorrelated residuals.
    X = np.c_[
        level, x, x**2, x + 0.05 * seeded_rng.normal(size=300), omitted + 0.3 * seeded_rng.normal(size=300)
    ]
    y = draw_response(seeded_rng, family, (level == 1) + np.sin(3 * x) + np.cos(2 * omitted) + omitted)
    keys = {"factor": [level], "predictor": [x], "nested": [x, level], "omitted": [omitted], "response": [y]}
    order = np.lexsort(keys[key])
    actual, expected = rk.fit(X[order], y[order], family=family), rk.fit(X, y, family=family)
    assert actual.held_out.how == expected.held_out.how
    assert_allclose(actual.coef, expected.coef, rtol=1e-5, atol=1e-8)
    assert_allclose(actual.conf_int(), expected.conf_int(), rtol=1e-5)


def test_polynomial_on_an_even_grid_is_not_a_series(seeded_rng):
    x = np.linspace(-2, 2, 200)
    y = np.sin(3 * x) + 0.1 * seeded_rng.normal(size=200)
    assert rk.fit(np.c_[x, x**2, x**3], y).held_out.how == "leave-one-out"


@pytest.mark.parametrize("options", [{}, {"time": "t"}, {"serial": True}])
def test_spline_of_time_is_not_oversmoothed(seeded_rng, options):
    table = pd.DataFrame(
        {"t": np.arange(300), "y": np.sin(np.arange(300) / 12) + 0.2 * seeded_rng.normal(size=300)}
    )
    expected = rk.fit("y ~ s(t)", data=table.sample(frac=1, random_state=0)).r2
    assert expected > 0.78
    assert rk.fit("y ~ s(t)", data=table, **options).r2 == pytest.approx(expected, abs=0.01)


def test_case_control_weights_give_no_series_and_the_width_of_hc3():
    ratios = []
    for rng in np.random.default_rng(0).spawn(10):
        X = rng.normal(size=(600, 3))
        y = 0.7 * X[:, 0] + rng.logistic(size=600) > 0
        m = rk.fit(X, y, family="binomial", weights=np.where(y, 1.0, 33.0))
        assert m.held_out.how == "approximate leave-one-out"
        default, hc3 = (np.diff(m.conf_int(method=name)[["lower", "upper"]]) for name in (None, "hc3"))
        ratios.append(default / hc3)
    assert 0.97 < np.min(ratios) <= np.max(ratios) < 1.15


def test_unrelated_random_walks_have_no_held_out_skill():
    walks = (rng.normal(size=(200, 21)).cumsum(axis=0) for rng in np.random.default_rng(0).spawn(20))
    scores = [rk.fit(values[:, 1:], values[:, 0]).held_out.r2 for values in walks]
    assert np.quantile(scores, 0.75) <= 0


@cache
def compute_unrelated_series_auc(**options):
    """Return the mean held-out AUC of binomial fits of unrelated series."""
    scores = []
    for rng in np.random.default_rng(0).spawn(6):
        X, y = simulate_ar1(rng, 0.95, 300, 20), simulate_ar1(rng, 0.9, 300) > 0
        scores.append(rk.fit(X, y, family="binomial", **options).held_out.auc)
    return np.mean(scores)


@pytest.mark.parametrize("options", [{"cv": 5, "serial": True}, {"cv": 5}, {"lower": 0}])
def test_folds_and_bounds_give_unrelated_binary_series_no_skill(options):
    actual, expected = compute_unrelated_series_auc(**options), compute_unrelated_series_auc()
    assert max(actual, expected) < 0.62
    assert actual == pytest.approx(expected, abs=0.1)


def test_poisson_folds_ignore_a_sort_by_the_response(seeded_rng):
    X = seeded_rng.normal(size=(200, 30))
    y = seeded_rng.poisson(np.exp(1 + 0.1 * X[:, :10].sum(axis=1)))
    order = y.argsort()
    actual, expected = (rk.fit(X[rows], y[rows], family="poisson", cv=5).k for rows in (order, slice(None)))
    assert 0.5 < actual / expected < 2


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("copies", ["triplicate", "twice", "shuffled", "a third twice"])
def test_replicated_noise_has_no_held_out_skill(seeded_rng, family, copies):
    units = {
        "triplicate": np.arange(40).repeat(3),
        "twice": np.tile(np.arange(40), 2),
        "shuffled": seeded_rng.permutation(np.arange(40).repeat(2)),
        "a third twice": np.r_[:40, :14],
    }[copies]
    X, y = seeded_rng.normal(size=(40, 150))[units], draw_response(seeded_rng, family, np.zeros(40))[units]
    X += 0.05 * seeded_rng.normal(size=X.shape) * (copies == "triplicate")
    m, declared = rk.fit(X, y, family=family), rk.fit(X, y, family=family, groups=units)
    assert "replicates" in str(m.summary())
    assert_allclose([m.k, m.held_out.r2], [declared.k, declared.held_out.r2], rtol=1e-6)
    assert m.held_out.r2 < 0.2


def test_equal_rows_of_a_factorial_design_are_not_replicates(seeded_rng):
    X = seeded_rng.integers(2, size=(400, 6)).astype(float)
    y = 2 * X[:, 0] - 1 + seeded_rng.logistic(size=400) > 0
    order = np.lexsort([y, *X.T])
    assert rk.fit(X[order], y[order], family="binomial").held_out.how == "approximate leave-one-out"


def test_k_and_intervals_move_continuously_with_the_correlation(seeded_rng):
    X, shocks = simulate_ar1(seeded_rng, 0.9, 200, 10), seeded_rng.normal(size=200)
    results = []
    for rho in np.arange(-0.2, 0.9, 0.01):
        m = rk.fit(X, 0.3 * X[:, 0] + lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks))
        results.append([m.edf, np.diff(m.conf_int()[["lower", "upper"]])[1:].mean()])
    edf, widths = np.array(results).T
    assert widths[-1] > 1.5 * widths[0]
    assert np.abs(np.diff(np.log(widths))).max() < 0.06
    assert np.abs(np.diff(edf)).max() < 0.5


@pytest.mark.parametrize("family", FAMILIES)
def test_serial_true_barely_widens_intervals_of_independent_rows(seeded_rng, family):
    X = seeded_rng.normal(size=(200, 5))
    y = draw_response(seeded_rng, family, X[:, 0])
    declared, expected = (rk.fit(X, y, family=family, serial=serial) for serial in (True, False))
    widths = [np.diff(m.conf_int()[["lower", "upper"]]) for m in (declared, expected)]
    assert declared.k == expected.k
    assert np.median(widths[0] / widths[1]) < 1.1


def test_bands_of_unrelated_series_are_tuned_on_blocks_of_time(seeded_rng):
    X, y = simulate_ar1(seeded_rng, 0.95, 200, 20), simulate_ar1(seeded_rng, 0.95, 200)
    actual, independent = (rk.fit(X, y, bands=np.arange(20) % 2, serial=s) for s in ("auto", False))
    assert "ratios by held-out error" in " ".join(str(actual.summary()).split())
    assert actual.edf < independent.edf
