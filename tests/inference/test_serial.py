"""Intervals for a series, against statsmodels and against the definition."""

import numpy as np
import pytest
import statsmodels.api as sm
from definitions import save_and_load, simulate_ar1
from numpy.testing import assert_allclose
from scipy.fft import dct
from scipy.stats import t

import ridgekit as rk


@pytest.fixture
def series(seeded_rng):
    X = simulate_ar1(seeded_rng, 0.8, 120, 3)
    return X, X[:, 0] + simulate_ar1(seeded_rng, 0.8, 120)


def get_limits(m, **options):
    return m.conf_int(**options)[["lower", "upper"]].to_numpy()


@pytest.mark.parametrize("max_lag", [None, 0, 7, 119])
@pytest.mark.parametrize("weights", [None, 1.0 + np.arange(120) % 3])
def test_hac_equals_statsmodels(series, seeded_rng, max_lag, weights):
    (X, y), order = series, seeded_rng.permutation(120)
    model = sm.WLS(y, sm.add_constant(X), 1.0 if weights is None else weights)
    expected = model.fit(cov_type="HAC", cov_kwds={"maxlags": max_lag})
    m = rk.fit(X[order], y[order], time=order, weights=None if weights is None else weights[order])
    assert_allclose(get_limits(m, method="hac", max_lag=max_lag), expected.conf_int())
    assert_allclose(
        m.summary(method="hac", max_lag=max_lag).to_frame()["p_value"], expected.pvalues, atol=1e-12
    )
    assert_allclose(m.at(0).cov("hac", max_lag=max_lag), expected.cov_params()[1:, 1:])


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_hac_of_a_glm_equals_statsmodels(series, family):
    X, y = series[0], 1.0 * (series[1] > 0) if family == "binomial" else np.round(np.exp(series[1]))
    model = sm.GLM(y, sm.add_constant(X), getattr(sm.families, family.title())())
    expected = model.fit(cov_type="HAC", cov_kwds={"maxlags": 5}, tol=1e-12).conf_int()
    assert_allclose(get_limits(rk.fit(X, y, family=family), method="hac", max_lag=5), expected, rtol=1e-6)


def test_hac_of_a_panel_equals_driscoll_kraay(series):
    (X, y), time = series, np.arange(120) % 40
    options = {"maxlags": 3, "time": time, "use_correction": False, "df_correction": False}
    expected = sm.OLS(y, sm.add_constant(X)).fit(cov_type="hac-groupsum", cov_kwds=options).conf_int()
    assert_allclose(get_limits(rk.fit(X, y, time=time), method="hac", max_lag=3), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_lag": 3}, "applies only to"),
        ({"method": "hac", "max_lag": -1}, "non-negative integer"),
        ({"method": "hac", "max_lag": 1.5}, "non-negative integer"),
    ],
)
def test_invalid_max_lag_raises(series, options, message):
    with pytest.raises(rk.RidgeError, match=message):
        rk.fit(*series).conf_int(**options)


def test_hac_requires_training_rows(series):
    X, y = series
    for m in (rk.fit(X, y), rk.fit(X, y > 0, family="binomial")):
        with pytest.raises(rk.RidgeError, match="rows"):
            save_and_load(m).conf_int(method="hac")


def test_serial_slope_interval_matches_definition(series):
    X, y = series
    design, response = dct(sm.add_constant(X), norm="ortho", axis=0), dct(y, norm="ortho")
    weights = np.linalg.pinv(design)
    hat = design @ weights
    variances = (response - hat @ response)[1:] ** 2 / (1 - hat.diagonal()[1:]) ** 1.6
    padded = np.r_[variances[0], variances, variances[-1]]
    smoothed, squares = (padded[:-2] + 2 * variances + padded[2:]) / 4, weights[1:, 1:] ** 2
    df = np.maximum(squares.sum(axis=1) ** 2 / (squares**2).sum(axis=1), 2)
    half_widths = t.ppf(0.975, df) * np.sqrt(squares @ smoothed)
    assert_allclose(np.diff(get_limits(rk.fit(X, y, serial=True)))[1:, 0], 2 * half_widths)
