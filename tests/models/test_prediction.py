"""Intervals for the mean of a generalized linear model."""

import numpy as np
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.families.links import LOG
from ridgekit.families.poisson import Poisson


def test_decreasing_link_orders_lower_and_upper_limits(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 2))
    fit = rk.fit(X, rng.poisson(np.exp(0.5 * X[:, 0])), family="poisson", k=0.1)
    expected = 1 / fit.predict_interval(X[:5])[["upper", "lower"]].to_numpy()
    monkeypatch.setattr(Poisson, "link", LOG._replace(invert=lambda eta: np.exp(-eta)))
    actual = fit.predict_interval(X[:5])[["lower", "upper"]].to_numpy()
    assert_allclose(actual, expected, rtol=1e-12)
