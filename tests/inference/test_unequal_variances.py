"""The robust intervals and the overall test: against their definitions, and on a skewed population."""

import itertools

import numpy as np
import pytest
from definitions import make_correlated_data, save_and_load
from numpy.testing import assert_allclose
from scipy import stats

import ridgekit as rk
from ridgekit.sklearn import RidgeRegressor


def compute_reference_limits(X, y, weights, combinations):
    sqrt_weights = np.sqrt(weights)
    design, y = sqrt_weights[:, None] * np.c_[np.ones(len(y)), X], sqrt_weights * y
    inverse = np.linalg.pinv(design)
    h, e, nu = np.einsum("ij,ji->i", design, inverse), y - design @ (inverse @ y), len(y) - design.shape[1]
    a, s2, is_exact = combinations @ inverse, e @ e / nu, h > 1 - 1e-9
    variances = np.where(is_exact, s2, e**2 * (1 - h.mean()) / np.where(is_exact, 1, 1 - h) ** 2)
    df = np.clip((a**2).sum(axis=1) ** 2 / (a**4).sum(axis=1), 1, nu)
    classical = stats.t.ppf(0.975, nu) * np.sqrt(s2 * (a**2).sum(axis=1))
    half_width = np.maximum(classical, stats.t.ppf(0.975, df) * np.sqrt(a**2 @ variances))
    return (a @ y)[:, None] + np.outer(half_width, [0, -1, 1])


@pytest.mark.parametrize("has_unit_leverage", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_robust_intervals_match_definition(seeded_rng, weighted, has_unit_leverage):
    X = np.c_[
        seeded_rng.lognormal(size=(40, 3)),
        np.arange(40) == 7 if has_unit_leverage else seeded_rng.normal(size=40),
    ]
    Y = X[:, :1] * (1 + seeded_rng.normal(size=(40, 2)))
    weights = seeded_rng.lognormal(size=40) if weighted else np.ones(40)
    m, combinations = rk.fit(X, Y, weights=weights), seeded_rng.normal(size=(3, 5))
    for j in range(2):
        assert_allclose(
            m.conf_int().loc[f"y{j}"], compute_reference_limits(X, Y[:, j], weights, np.eye(5)), 1e-8
        )
        assert_allclose(
            m.target(j).conf_int(combinations=combinations),
            compute_reference_limits(X, Y[:, j], weights, combinations),
            1e-8,
        )


def test_sign_flip_test_matches_moments_of_all_sign_patterns(seeded_rng):
    X = seeded_rng.lognormal(size=(12, 2))
    y = X[:, 0] * (4 + seeded_rng.normal(size=12))
    u, null_residuals = np.linalg.qr(X - X.mean(axis=0)).Q, y - y.mean()
    signs = np.array(list(itertools.product([-1, 1], repeat=12)))
    flipped = ((signs * null_residuals / np.sqrt(11 / 12) @ u) ** 2).sum(axis=1)
    mean, variance = flipped.mean(), flipped.var()
    expected = stats.chi2.sf(np.sum((null_residuals @ u) ** 2) * 2 * mean / variance, 2 * mean**2 / variance)
    test = rk.fit(X, y, serial=False).overall_test
    assert expected > test.classical_p_value
    assert test.p_value == pytest.approx(expected)


def simulate_skewed_data(rng, n):
    """Return X, y and noise whose SD grows with the mean. The slopes are 1, 0 and 0."""
    X = rng.lognormal(0, 0.8, (n, 3))
    noise = X[:, 0] * rng.standard_t(8, n)
    return X, X[:, 0] + noise, noise


def compute_coverage(table, truth):
    return np.mean((table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy()))


@pytest.mark.parametrize("survey", [False, True])
def test_defaults_are_calibrated_under_heteroscedasticity(survey):
    results = []
    for rng in np.random.default_rng(0).spawn(150):
        X, y, noise = simulate_skewed_data(rng, 150)
        weights = np.ceil(100 * rng.lognormal(size=150)) if survey else None
        m, null_fit = (RidgeRegressor().fit(X, response, weights).fit_ for response in (y, noise))
        coverages = [compute_coverage(m.conf_int(method=method)[1:2], 1) for method in (None, "ols")]
        test = null_fit.overall_test
        results.append([*coverages, test.p_value <= 0.05, test.classical_p_value <= 0.05])
    robust, classical, size, classical_size = np.mean(results, axis=0)
    assert robust >= 0.92 > 0.7 > classical
    assert size <= 0.08 < 0.25 < classical_size


def test_new_rows_are_covered_where_the_predictions_are_high():
    results = []
    for rng in np.random.default_rng(0).spawn(20):
        m, (new, y, _) = rk.fit(*simulate_skewed_data(rng, 300)[:2]), simulate_skewed_data(rng, 600)
        high = np.argsort(m.predict(new))[400:]
        results.append(
            [
                compute_coverage(m.predict_interval(new[high], method=method), y[high])
                for method in (None, "posterior")
            ]
        )
    robust, posterior = np.mean(results, axis=0)
    assert robust >= 0.9 > posterior


def test_loaded_model_keeps_robust_intervals_and_stream_falls_back_to_ols(seeded_rng):
    X, y, _ = simulate_skewed_data(seeded_rng, 200)
    m, streamed = rk.fit(X, y), rk.Stream().add(X, y).fit()
    for call in (
        lambda m: m.conf_int(),
        lambda m: m.predict_interval(X),
        lambda m: m.predict_interval(X, of="mean"),
    ):
        assert_allclose(call(save_and_load(m)), call(m), 1e-8)
    assert save_and_load(m).overall_test == m.overall_test
    assert_allclose(streamed.conf_int(), m.conf_int(method="ols"))
    assert "equal variances and independent rows are assumed" in " ".join(str(streamed.summary()).split())


def test_single_summary_pass_equals_separate_passes():
    X, y = make_correlated_data(2000, 4)
    single_pass, separate_passes = rk.fit(X, y), rk.fit(X, y)
    single_pass.summary()
    assert_allclose(single_pass.conf_int(), separate_passes.conf_int(), 1e-12)
    assert_allclose(single_pass.held_out.r2, separate_passes.held_out.r2, 1e-12)
    assert_allclose(single_pass.overall_test.p_value, separate_passes.overall_test.p_value, 1e-9)


def test_a_grouped_mean_does_not_depend_on_the_order_of_levels(seeded_rng):
    level = np.where(np.arange(120) % 40 == 0, "rare", np.where(np.arange(120) % 2, "odd", "even"))
    table = {
        "x": seeded_rng.normal(size=120),
        "g": level,
        "y": seeded_rng.normal(size=120),
        "site": np.arange(120) // 6,
    }
    actual, expected = (
        rk.fit(f"y ~ x + C(g, ref='{ref}')", data=table, groups="site").predict_interval(table, of="mean")
        for ref in ("rare", "odd")
    )
    assert_allclose(actual, expected, 1e-7)
