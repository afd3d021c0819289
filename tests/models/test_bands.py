"""Tuned bands and variance components, against mgcv and against brute force."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
from definitions import make_banded_data, save_and_load, solve_augmented
from scipy.optimize import minimize
from scipy.stats import chi2

import ridgekit as rk
from ridgekit.selection import band_candidates
from ridgekit.selection.band_ratios import tune_bands
from ridgekit.selection.interface import Tuning


def compute_reml_deviance(X, y, labels, ks, dispersion=None):
    """Return −2 × the restricted log-likelihood from the n × n covariance, for unit-norm columns."""
    contrasts = np.linalg.svd(np.ones((len(y), 1)))[0][:, 1:]
    a, z = contrasts.T @ X, contrasts.T @ y
    a /= np.linalg.norm(a, axis=0)
    covariance = np.eye(len(z)) + (a / np.asarray(ks)[labels]) @ a.T
    q = z @ np.linalg.solve(covariance, z)
    return np.linalg.slogdet(covariance)[1] + (q / dispersion if dispersion else len(z) * np.log(q))


def get_band_ks(m):
    return m.variance_components(None)["k"].to_numpy()[:-1]


# From mgcv 1.8-41: gam(y ~ A + B + C, paraPen = ..., weights = w, method = "REML").
@pytest.mark.parametrize(
    ("smooth", "ks", "df", "noise"),
    [
        (None, [3.93042129, 33.77111852, 176.44416296], [4.89270905, 17.15129643, 16.03842436], 1.17506562),
        ({"1": 2}, [4.08466943, 5.47433684, 195.82039022], [4.8890801, 17.7307912, 15.2644718], 1.20003658),
    ],
)
def test_band_penalties_match_mgcv(smooth, ks, df, noise):
    X, y, labels = make_banded_data(200, [5, 20, 30], [1, 0.2, 0.05])
    w = np.linspace(0.5, 2, 200)
    m = rk.fit(X, y, bands=labels, smooth=smooth, weights=w, scale=False, k="reml")
    table = m.variance_components(None)
    np.testing.assert_allclose(table["k"][:3], ks, rtol=1e-4)
    np.testing.assert_allclose(table["df"][:3], df, rtol=1e-5)
    np.testing.assert_allclose(table["variance"]["residual"] * w.mean(), noise, rtol=1e-5)
    np.testing.assert_allclose([table["share"].sum(), table["df"].sum()], [1, 199])


@pytest.mark.parametrize(("n", "sizes"), [(60, [3, 8, 12]), (40, [3, 30, 60])])
@pytest.mark.parametrize("dispersion", [None, 1.5])
def test_tuned_ratios_maximize_restricted_likelihood(n, sizes, dispersion):
    X, y, labels = make_banded_data(n, sizes, [1, 0.2, 0], seed=1)
    problem = rk.fit(X, y, bands=labels, k=1)._model.problem
    ratios = tune_bands(problem, Tuning("reml"), dispersion).penalty.band_ratios

    def compute_objective(log_ks):
        return compute_reml_deviance(X, y, labels, np.exp(np.clip(log_ks, -15, 30)), dispersion)

    actual = minimize(lambda k: compute_objective(k + np.log(ratios)), [-3.0], method="Nelder-Mead").fun
    assert actual <= min(minimize(compute_objective, np.full(3, start)).fun for start in (-4.0, 0.0)) + 1e-4


@pytest.mark.parametrize("options", [{"cv": 4}, {"groups": np.arange(80) // 20}])
def test_cross_validation_selects_ratios(options):
    X, y, labels = make_banded_data(80, [3, 40], [1, 0.1], seed=2)
    m = rk.fit(X, y, bands=labels, **options)
    folds = np.arange(80) // 20

    def compute_error(ks):
        total = 0.0
        for test in folds == np.unique(folds)[:, None]:
            intercept, coef = solve_augmented(X[~test], y[~test], 1.0, penalty_factors=np.asarray(ks)[labels])
            total += ((y[test] - intercept - X[test] @ coef) ** 2).sum()
        return total

    assert "ratios by held-out error" in str(m.summary()).replace("\n", " ")
    assert compute_error(get_band_ks(m)) <= 1.01 * min(
        map(compute_error, product(np.geomspace(1e-3, 1e3, 9), repeat=2))
    )


@pytest.mark.parametrize("n", [400, 50])
def test_noise_band_is_inactive(n):
    X, y, labels = make_banded_data(n, [4, 60], [1, 0], seed=3)
    m = rk.fit(X, y, bands={"signal": range(4)})
    assert m.variance_components(None)["df"]["other"] < 1e-4
    assert np.abs(m.coef[labels == 1]).max() < 1e-6
    assert "The band 'other' does not improve the fit, and is switched off." in m.notes
    if n > 64:
        np.testing.assert_allclose(m.conf_int(method="ols"), rk.fit(X, y).conf_int(method="ols"), atol=1e-9)


def test_twenty_bands_are_ranked_by_signal():
    X, y, labels = make_banded_data(600, [8] * 20, [0.5, 0.1, 0, 0] * 5)
    m = rk.fit(X, y, bands=labels)
    df = m.variance_components(None)["df"].to_numpy()[:-1].reshape(5, 4).mean(axis=0)
    assert df[0] > 7.5 > df[1] > 5 > 1.5 > df[2:].max()
    np.testing.assert_array_equal(m.coef, rk.fit(X, y, bands=labels).coef)


def test_numeric_k_keeps_ratios_and_rule_retunes_them():
    X, y, labels = make_banded_data(100, [4, 10], [1, 0.1])
    m = rk.fit(X, y, bands=labels)
    for model in (m, save_and_load(m)):
        np.testing.assert_allclose(model.at(m.k).coef, m.coef, rtol=1e-9)
        np.testing.assert_allclose(model.path([m.k]).coef[0], m.coef, rtol=1e-9)
        np.testing.assert_allclose(
            model.at(5).at("reml").coef, rk.fit(X, y, bands=labels, k="reml").coef, rtol=1e-5
        )
    expected = solve_augmented(X, y, 0.3, penalty_factors=np.asarray(m.penalty_factors))[1]
    np.testing.assert_allclose(m.at(0.3).coef, expected, rtol=1e-9)
    np.testing.assert_allclose(rk.fit(X, y, bands=labels, k=0.3).coef, rk.fit(X, y, k=0.3).coef)


def test_few_targets_match_separate_fits():
    X, Y, labels = make_banded_data(80, [4, 10], [[1, 0.05], [0.05, 1], [0, 0]], targets=3)
    Y[:, 2] = 7.0
    m = rk.fit(X, Y, bands=labels)
    for model, j in product((m, save_and_load(m), m.at(m.k)), range(2)):
        np.testing.assert_allclose(model.coef[j], rk.fit(X, Y[:, j], bands=labels).coef, rtol=1e-5)
    np.testing.assert_allclose(m.predict(X)[:, 2], 7.0)
    assert m.variance_components().shape == (9, 6)
    shared = rk.fit(X, Y, bands=labels, shared_k=True)
    np.testing.assert_array_equal(get_band_ks(shared.target(0)), get_band_ks(shared.target(1)))


@pytest.mark.parametrize(("band_count", "options"), [(3, {}), (3, {"cv": 4}), (8, {})])
def test_many_targets_have_separate_ratios(band_count, options):
    deviations = 0.5 * (
        np.eye(band_count)[np.arange(40) % band_count] + np.eye(band_count)[np.arange(40) % 2]
    )
    X, Y, labels = make_banded_data(1100, [48 // band_count] * band_count, deviations, targets=40)

    def compute_error(m):
        return ((Y[100:] - m.predict(X[100:])) ** 2).mean()

    m, unbanded = rk.fit(X[:100], Y[:100], bands=labels, **options), rk.fit(X[:100], Y[:100], **options)
    assert compute_error(m) - 1 < 0.7 * (compute_error(unbanded) - 1)
    np.testing.assert_allclose(m.at(m.k).coef, m.coef, atol=1e-9)
    np.testing.assert_allclose(
        m.coef[5],
        solve_augmented(X[:100], Y[:100, 5], 1, penalty_factors=get_band_ks(m.target(5))[labels])[1],
        atol=1e-9,
    )


def test_memory_is_independent_of_candidate_count(monkeypatch):
    monkeypatch.setattr(
        band_candidates, "MAX_CANDIDATE_THREADS", 1
    )  # otherwise the peak depends on thread scheduling

    def measure_peak_memory(band_count):
        tracemalloc.start()
        band_candidates.select_best_candidates(
            lambda ratios: np.full((1, 50_000), ratios.sum()), np.ones(band_count), []
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(4) < 1.5 * measure_peak_memory(2)


@pytest.mark.parametrize(("n", "sizes"), [(60, [20]), (40, [100]), (60, [6, 20]), (40, [6, 80])])
def test_share_limits_match_profile_likelihood(n, sizes):
    X, y, labels = make_banded_data(n, sizes, [0.3, 0.1][: len(sizes)], seed=4)
    m = rk.fit(X, y, bands=labels if len(sizes) > 1 else None, k="reml")
    table = m.variance_components(0.9)

    def compute_profile(share):
        def compute_objective(log_odds):
            odds = np.exp(np.clip(log_odds, -20, 15))[: len(sizes) - 1]
            return compute_reml_deviance(
                X, y, labels, np.divide(sizes, n) / np.r_[share / (1 - share) * (1 + odds.sum()), odds]
            )

        return min(minimize(compute_objective, [start], method="Nelder-Mead").fun for start in (-3.0, 1.0))

    minimum = compute_profile(min(table["share"].iloc[0], 1 - 1e-7))
    for limit in table.iloc[0][["lower", "upper"]]:
        increase = compute_profile(np.clip(limit, 1e-9, 1 - 1e-7)) - minimum
        assert increase == pytest.approx(chi2.ppf(0.9, 1), abs=0.01) or (
            not 1e-6 < limit < 1 - 1e-6 and increase < 2.71
        )
    assert ((table["lower"] <= table["share"] + 1e-6) & (table["share"] <= table["upper"] + 1e-6)).all()


def test_band_contributions_sum_to_prediction():
    X, y, _ = make_banded_data(50, [3, 3], [1, 0.5])
    table = pd.DataFrame(X + 10, list(range(100, 150)), list("abcdef"))
    m = rk.fit(table, y, bands={"early": ["a", "b"], "late": slice(3, None)}, unpenalized="c")
    contributions = m.predict_bands(table)
    assert list(contributions) == ["mean", "early", "late", "unpenalized"]
    assert contributions.index[0] == 100
    np.testing.assert_allclose(contributions.sum(axis=1), m.predict(table))
    np.testing.assert_allclose(contributions["early"], (X - X.mean(axis=0))[:, :2] @ m.coef[:2])


def test_model_saved_without_cross_products_preserves_components():
    X, y, labels = make_banded_data(30, [4, 60], [1, 0.2])
    m = rk.fit(X, y, bands=labels, smooth={"1": 1})
    saved = save_and_load(m)
    pd.testing.assert_frame_equal(saved.variance_components(None), m.variance_components(None))
    assert str(saved.summary()) == str(m.summary())
    with pytest.raises(ValueError, match="not saved with the model"):
        saved.at("reml")


def test_overall_test_is_independent_of_tuning():
    X, y, labels = make_banded_data(30, [5] * 12, [0] * 12, seed=1)
    assert rk.fit(X, y, bands=labels, k="reml").overall_test == rk.fit(X, y, penalty_factors=1).overall_test


@pytest.mark.parametrize("options", [{}, {"cv": 5}])
@pytest.mark.parametrize("targets", [4, 20])
def test_many_bands_on_few_rows_do_not_overfit(options, targets):
    X, Y, labels = make_banded_data(1050, [3] * 20, [0] * 20, targets=targets)
    m = rk.fit(X[:50], Y[:50], bands=labels, **options)
    test_r2 = 1 - np.mean((Y[50:] - m.predict(X[50:])) ** 2)
    assert test_r2 > -0.12
    assert m.held_out.r2.mean() < 0.08
