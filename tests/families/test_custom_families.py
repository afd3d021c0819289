"""A new family needs one class and one entry in `FAMILIES`, even if its link is not canonical."""

import numpy as np
import pytest
import statsmodels.api as sm
from glm_reference import build_correlation_penalty, stack_parameters
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ridgekit as rk
from ridgekit.families import FAMILIES, Family
from ridgekit.families.links import LOG, Link
from ridgekit.families.metrics import CLASS_METRICS, MEAN_METRICS


class Gamma(Family):
    name = "gamma"
    title = "Gamma"
    link = LOG
    metrics = MEAN_METRICS
    ratio_name = "mean ratio"
    response_range = "positive"

    def is_valid_response(self, y):
        return y > 0

    def compute_deviance(self, y, eta):
        log_ratio = np.log(y) - eta[:, 0]
        return 2 * (np.expm1(log_ratio) - log_ratio)

    def compute_variance(self, eta):
        return np.exp(2 * eta)


class Probit(Family):
    name = "probit"
    title = "Probit"
    link = Link(special.ndtri, special.ndtr, stats.norm.pdf)
    metrics = CLASS_METRICS
    response_range = "0 or 1"
    is_discrete = is_probability = True

    def is_valid_response(self, y):
        return (y == 0) | (y == 1)

    def compute_deviance(self, y, eta):
        return -2 * special.log_ndtr((2 * y - 1) * eta[:, 0])

    def compute_variance(self, eta):
        return special.ndtr(eta) * special.ndtr(-eta)


REFERENCE_FAMILIES = {
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
}


@pytest.fixture(params=[Gamma(), Probit()], ids=lambda family: family.name)
def family(request, monkeypatch):
    monkeypatch.setitem(FAMILIES, request.param.name, request.param)
    return request.param.name


def simulate_data(family):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((150, 3))
    eta = 0.3 + X @ [0.6, -0.4, 0.0]
    y = rng.gamma(5, np.exp(eta) / 5) if family == "gamma" else 1.0 * (rng.random(150) < special.ndtr(eta))
    return X * [1, 2, 3] + 1, y


def fit_statsmodels(family, X, y, offset=None):
    return sm.GLM(y, sm.add_constant(X), REFERENCE_FAMILIES[family], offset).fit(tol=1e-14)


@pytest.mark.parametrize("has_offset", [False, True])
def test_unpenalized_fit_matches_statsmodels(family, has_offset):
    X, y = simulate_data(family)
    offset = np.sin(np.arange(len(y))) / 2 if has_offset else None
    fit = rk.fit(X, y, family=family, k=0, offset=offset, serial=False)
    expected = fit_statsmodels(family, X, y, offset)
    assert_allclose(stack_parameters(fit)[:, 0], expected.params, atol=1e-7)
    assert_allclose([fit.deviance, fit.dispersion], [expected.deviance, expected.scale], rtol=1e-6)
    assert_allclose(fit.summary(method="ols").to_frame()["ml_se"], expected.bse, rtol=1e-6)


@pytest.mark.parametrize("k", [0.01, 1.0, "auto"])
def test_penalized_fit_minimizes_the_objective(family, k):
    X, y = simulate_data(family)
    fit = rk.fit(X, y, family=family, k=k)
    reference, S = REFERENCE_FAMILIES[family], fit.k * build_correlation_penalty(X)

    def compute_objective(theta):
        return reference.deviance(y, reference.fitted(theta[0] + X @ theta[1:])) + theta[1:] @ S @ theta[1:]

    expected = optimize.minimize(compute_objective, np.zeros(4), jac="3-point", tol=1e-9)
    assert 0 < fit.k < np.inf
    assert_allclose(stack_parameters(fit)[:, 0], expected.x, atol=1e-6)


def test_inference_validation_and_storage(family, tmp_path):
    X, y = simulate_data(family)
    fit = rk.fit(X, y, family=family)
    assert f"{family.title()} ridge regression" in str(fit.summary())
    assert_allclose(fit.conf_int()["estimate"], fit_statsmodels(family, X, y).params, atol=1e-7)
    limits, means = fit.predict_interval(X), fit.predict(X)
    assert ((limits["lower"] < means) & (means < limits["upper"])).all()
    assert fit.validate(3).rmse == pytest.approx(fit.held_out.rmse, rel=0.1)
    fit.save(tmp_path / "model.ridge")
    loaded = rk.load(tmp_path / "model.ridge")
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.predict_interval(X), limits)


@pytest.mark.parametrize("family", [Gamma()], indirect=True, ids=["gamma"])
def test_continuous_dispersion_does_not_depend_on_integer_responses(family):
    X, y = simulate_data(family)
    y, weights = np.ceil(100 * y), np.linspace(0.5, 2, len(y))
    integer, rescaled = (rk.fit(X, y * scale, family=family, weights=weights) for scale in (1, np.pi * 1e-9))
    assert integer.dispersion < 0.5
    assert_allclose([integer.dispersion, integer.k], [rescaled.dispersion, rescaled.k], rtol=1e-5)
