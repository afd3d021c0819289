"""Variance components are REML estimates at any k, and a mean's interval allows for their uncertainty."""

import numpy as np
import pytest

import ridgekit as rk

BAND_SIZES, BAND_VARIANCES = [5, 100], [0.4, 0.2]
BAND_LABELS = np.repeat([0, 1], BAND_SIZES)


def simulate_bands(rng, n):
    X = rng.normal(size=(n, len(BAND_LABELS)))
    mean = X @ rng.normal(scale=np.sqrt(np.divide(BAND_VARIANCES, BAND_SIZES))[BAND_LABELS])
    return X, mean, mean + np.sqrt(0.4) * rng.normal(size=n)


def assert_within_limits(table):
    assert table["share"].between(table["lower"], table["upper"]).all()


@pytest.mark.parametrize("bands", [None, BAND_LABELS])
@pytest.mark.parametrize("k", ["auto", "cv-1se", 0.0, 1e3, np.inf])
def test_variances_do_not_depend_on_k(k, bands):
    X, _, y = simulate_bands(np.random.default_rng(0), 60)
    actual, expected = (rk.fit(X, y, k=rule, bands=bands).variance_components() for rule in (k, "reml"))
    columns = ["variance", "share", "lower", "upper"]
    np.testing.assert_allclose(actual[columns], expected[columns], atol=1e-5)
    assert_within_limits(actual)


def test_wheat_heritability_is_within_its_limits(shared):
    wheat = np.load(shared.parent / "data" / "wheat.npz")
    table = rk.fit(wheat["markers"], wheat["yields"][:, 0]).variance_components()
    assert table.loc["all", "lower"] + 0.05 < table.loc["all", "share"] < table.loc["all", "upper"] - 0.05


def test_mean_intervals_of_wide_bands_have_nominal_coverage():
    rng, coverages = np.random.default_rng(0), []
    for _ in range(25):
        X, mean, y = simulate_bands(rng, 140)
        m = rk.fit(X[:40], y[:40], bands=BAND_LABELS, serial=False)
        limits = m.predict_interval(X[40:], of="mean")
        coverages.append(np.mean((limits["lower"] < mean[40:]) & (mean[40:] < limits["upper"])))
    assert 0.93 < np.mean(coverages) < 0.99
