"""Inference with few residual degrees of freedom, and with directions projected out of the data."""

import numpy as np
import pytest
from definitions import make_correlated_data
from numpy.testing import assert_allclose

import ridgekit as rk

PROJECTED_OUT = {
    "centered within runs": (np.repeat(np.eye(3), 20, axis=0), True),
    "residualized on confounds": (np.c_[np.ones(60), np.random.default_rng(1).normal(size=(60, 2))], True),
    "centered, with no intercept": (np.ones((60, 1)), False),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", PROJECTED_OUT)
def test_residualized_noise_is_not_a_perfect_fit(seeded_rng, name, dtype):
    (removed, intercept), noise = PROJECTED_OUT[name], seeded_rng.normal(size=(60, 201))
    noise = (noise - removed @ np.linalg.lstsq(removed, noise)[0]).astype(dtype)
    X, y = noise[:, 1:], noise[:, 0]
    m = rk.fit(X, y, intercept=intercept, serial=False)
    assert abs(m.held_out.r2) < 0.15
    assert m.overall_test.p_value > 0.05
    # This equals a fit with those directions unpenalized, whose means do not affect the others.
    covariates = removed[:, 1:] if intercept else removed[:, :0]
    expected = rk.fit(np.c_[covariates, X], y, unpenalized=range(covariates.shape[1]), serial=False)
    assert_allclose([m.k, m.sigma2], [expected.k, expected.sigma2], 1e-3)


def test_sigma_is_stable_under_a_duplicated_row():
    X, y = make_correlated_data(60, 400)
    duplicated = rk.fit(np.r_[X, X[:1]], np.r_[y, y[0] + 0.01])
    assert duplicated.sigma2**0.5 == pytest.approx(rk.fit(X, y).sigma2 ** 0.5, rel=0.1)
    assert duplicated.rss > 0


def test_intervals_are_stable_as_p_crosses_n(seeded_rng):
    X = seeded_rng.normal(size=(170, 8)) @ seeded_rng.normal(size=(8, 160)) + seeded_rng.normal(
        size=(170, 160)
    )
    y = X[:150, :140] @ seeded_rng.normal(0, 0.04, 140) + seeded_rng.normal(size=150)
    sigmas, widths = [], []
    for p in (144, 147, 148, 149, 155):
        m = rk.fit(X[:150, :p], y)
        mean, row = (m.predict_interval(X[150:, :p], of=of) for of in ("mean", "observation"))
        assert (row.lower <= mean.lower).all()
        assert (mean.upper <= row.upper).all()
        assert m.overall_test.p_value < 0.001
        sigmas.append(m.sigma2), widths.append(np.mean(mean.upper - mean.lower))
    assert max(sigmas) < 1.15 * min(sigmas)
    assert max(widths) < 1.15 * min(widths)


def test_ols_method_uses_least_squares_residual_variance():
    X, y = make_correlated_data(20, 17)
    design = np.c_[np.ones(20), X]
    s2 = np.linalg.lstsq(design, y)[1][0] / 2
    actual = rk.fit(X, y).summary(method="ols").to_frame()["ls_se"]
    assert_allclose(actual, np.sqrt(s2 * np.linalg.inv(design.T @ design).diagonal()), 1e-7)
