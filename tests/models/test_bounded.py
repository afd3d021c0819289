"""Bounded fits, against the KKT conditions and against refits."""

import numpy as np
import pytest
from definitions import make_banded_data, make_correlated_data, save_and_load
from scipy.optimize import nnls

import ridgekit as rk


def assert_optimal(m, X, y, lower, upper, factors=1.0):
    """Assert the KKT conditions: the gradient is zero at free slopes, and descent is infeasible at bounds."""
    centered = X - X.mean(axis=0)
    squares, residual = (centered**2).sum(axis=0), y - m.predict(X)
    descent = (centered.T @ residual - m.k * factors * squares * m.coef) / np.sqrt(squares)
    assert ((lower <= m.coef) & (m.coef <= upper)).all()
    assert descent[m.coef < upper].max(initial=0) < 1e-9
    assert descent[m.coef > lower].min(initial=0) > -1e-9
    assert abs(residual.sum()) < 1e-9


@pytest.mark.parametrize("shape", [(80, 12), (20, 40), (30, 300)])
@pytest.mark.parametrize("k", [0.0, 1e-6, 0.5, "auto"])
def test_fit_satisfies_kkt_conditions(shape, k):
    X, y = make_correlated_data(*shape, rho=0.9)
    lower, upper = np.where(np.arange(shape[1]) % 3, 0.0, -np.inf), 0.4
    factors = np.r_[0.0, np.ones(shape[1] - 1)]
    m = rk.fit(X, y, k=k, lower=lower, upper=upper, unpenalized=[0])
    assert_optimal(m, X, y, lower, upper, factors)
    for refitted in (m.at(0.02), save_and_load(m, cross_products=True).at(0.02)):
        assert_optimal(refitted, X, y, lower, upper, factors)


def test_duplicate_and_constant_columns_and_infinite_k():
    X, y = make_correlated_data(40, 5)
    X[:, 3], X[:, 4] = X[:, 0], 2.0
    m = rk.fit(X, y, k=0, lower=0.05)
    assert m.coef[4] == 0.05
    np.testing.assert_allclose(
        m.rss, nnls((X - X.mean(0))[:, :3], y - y.mean() - (X - X.mean(0)).sum(1) / 20)[1] ** 2
    )
    np.testing.assert_array_equal(m.at(np.inf).coef, 0.05)


def test_each_fold_has_separate_active_bounds():
    X, y = make_correlated_data(60, 10, noise=3)
    ks, errors = np.geomspace(0.01, 1000, 11), np.zeros(11)
    for test in np.arange(60) // 15 == np.arange(4)[:, None]:
        x_mean, y_mean = X[~test].mean(axis=0), y[~test].mean()
        for i, k in enumerate(ks):
            coef = nnls(
                np.vstack([X[~test] - x_mean, np.sqrt(k) * np.eye(10)]),
                np.r_[y[~test] - y_mean, np.zeros(10)],
            )[0]
            errors[i] += ((y[test] - y_mean - (X[test] - x_mean) @ coef) ** 2).sum() / 60
    m = rk.fit(X, y, lower=0, cv=4, ks=ks, scale=False)
    np.testing.assert_allclose(m.curve.iloc[:, 0], errors, rtol=1e-9)
    assert m.k == ks[errors.argmin()]
    assert m.held_out.rmse == pytest.approx(np.sqrt(errors.min()))
    assert m.at(ks[0]).held_out.rmse == pytest.approx(np.sqrt(errors[0]))
    assert m.at("cv-1se", ks=ks).k == m.k_1se > m.k


def test_held_out_r2_of_noise_is_negative():
    rng = np.random.default_rng(0)
    m = rk.fit(rng.normal(size=(40, 60)), rng.normal(size=40), lower=0, k=1e-3)
    assert m.held_out.r2 < 0
    assert m.loo_r2 is None
    with pytest.raises(ValueError, match="active bounds as given"):
        m.conf_int()
    assert "At a bound" in str(m.summary())


def test_intervals_match_fit_of_free_columns_and_warn():
    X, y = make_correlated_data(100, 6)
    m = rk.fit(X, y, lower=0)
    is_free = m.coef > 0
    with pytest.warns(UserWarning, match="conditional on which slopes"):
        actual = m.conf_int(method="ols").to_numpy()[1:]
    np.testing.assert_allclose(actual[is_free], rk.fit(X[:, is_free], y).conf_int(method="ols")[1:])
    assert np.isnan(actual[~is_free]).all()
    assert 0 < is_free.sum() < 6
    for method in (m.path, m.compare_rules, m.variance_components, m.theory):
        with pytest.raises(ValueError, match="bounds"):
            method()


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_intervals_warn_if_any_target_has_an_active_bound(order, seeded_rng):
    X = seeded_rng.normal(size=(80, 2))
    Y = X @ [[1, 1], [1, -1]] + seeded_rng.normal(size=(80, 2))
    with pytest.warns(UserWarning, match="conditional on which slopes"):
        rk.fit(X, Y[:, order], lower=0, k=0.1).conf_int()


def test_bounds_apply_to_targets_bands_and_streams():
    X, Y, labels = make_banded_data(90, [4, 8], [1, 0.2], targets=3)
    m = rk.fit(X, Y, lower=0, bands=labels)
    for j in range(3):
        target_fit = m.target(j)
        assert_optimal(target_fit, X, Y[:, j], 0, np.inf, np.asarray(target_fit.penalty_factors))
    np.testing.assert_allclose(save_and_load(m).at(m.k).coef, m.coef, atol=1e-9)
    streamed = rk.Stream(lower=0).add(X, Y[:, 0]).fit()
    assert_optimal(streamed, X, Y[:, 0], 0, np.inf)
    assert streamed.k == pytest.approx(rk.fit(X, Y[:, 0]).k)
