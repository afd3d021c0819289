"""R² with an offset is relative to the model with only the intercept and the offset."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit

import ridgekit as rk

INVERSE_LINKS = {"gaussian": np.positive, "poisson": np.exp, "binomial": expit}


def make_data(family):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(90, 2)), 1.5 * rng.normal(size=90)
    mean = INVERSE_LINKS[family](X[:, 0] + offset)
    sample = {"gaussian": rng.normal, "poisson": rng.poisson, "binomial": lambda p: rng.binomial(1, p)}[
        family
    ]
    return X, sample(mean), offset, rng.uniform(1, 2, 90)


@pytest.mark.parametrize("family", INVERSE_LINKS)
def test_every_r2_has_the_same_denominator(family):
    X, y, offset, weights = make_data(family)
    invert, folds = INVERSE_LINKS[family], np.arange(90) % 3
    intercept = brentq(lambda a: weights @ (y - invert(a + offset)), -10, 10)
    null_error = np.average((y - invert(intercept + offset)) ** 2, weights=weights)
    m = rk.fit(X, y, family=family, offset=offset, weights=weights, k=0.1)
    results = [m.held_out, m.validate(folds), m.score(X, y, offset=offset, weights=weights)]
    for scores in results:
        assert scores.r2 == pytest.approx(1 - scores.rmse**2 / null_error)
    assert rk.compare({"a": m, "b": m.at(1.0)}, folds).scores.loc["r2", "a"] == results[1].r2
    if family == "gaussian":
        assert (m.loo_r2, m.r2) == pytest.approx((results[0].r2, results[2].r2))


def test_models_with_different_offsets_share_no_r2():
    X, y, offset, _ = make_data("gaussian")
    comparison = rk.compare({"none": rk.fit(X, y), "offset": rk.fit(X, y, offset=offset)}, 3)
    assert comparison.scores.index.tolist() == ["rmse", "correlation"]
    assert "R²" not in str(comparison)
