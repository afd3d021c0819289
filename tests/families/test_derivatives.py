"""Each family's score and working weights are derivatives of its deviance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ridgekit as rk
from ridgekit.families import FAMILIES
from ridgekit.solvers.irls.likelihood import Likelihood
from ridgekit.solvers.irls.newton import minimize_penalized_deviance
from ridgekit.solvers.irls.responses import ResponseSummary

each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def simulate_rows(family):
    rng = np.random.default_rng(0)
    y = rng.random(40) if family.name == "binomial" else 1.0 * rng.integers(4, size=40)
    return y, rng.uniform(-2, 2, (40, 4 if family.per_class else 1))


def compute_central_differences(function, eta, step=1e-4):
    """Return the derivatives of `function` in each column of `eta`, along a new last axis."""
    shifts = step * np.eye(eta.shape[1])
    return np.stack([function(eta + shift) - function(eta - shift) for shift in shifts], axis=-1) / (2 * step)


@each_family
def test_score_is_minus_half_the_gradient(family):
    y, eta = simulate_rows(family)
    gradient = compute_central_differences(lambda eta: family.compute_deviance(y, eta), eta)
    assert_allclose(family.compute_score(y, eta), -gradient / 2, atol=1e-7)


@each_family
def test_working_terms_sum_to_the_score_and_half_the_hessian(family):
    y, eta = simulate_rows(family)
    weights, scores, directions = family.compute_working_terms(y, eta)
    directions = np.ones((len(y), 1, 1)) if directions is None else directions

    def compute_gradient(eta):
        return compute_central_differences(lambda eta: family.compute_deviance(y, eta), eta)

    hessian = compute_central_differences(compute_gradient, eta)
    assert_allclose(np.einsum("ij,ijk,ijl->ikl", weights, directions, directions), hessian / 2, atol=1e-6)
    assert_allclose(np.einsum("ij,ijk->ik", scores, directions), -compute_gradient(eta) / 2, atol=1e-7)


@each_family
def test_link_is_consistent_with_its_inverse_and_derivative(family):
    link, eta = family.link, np.linspace(-3, 3, 13)[:, None]
    assert_allclose(link.apply(link.invert(eta)), eta, atol=1e-12)
    assert_allclose(link.differentiate(eta), compute_central_differences(link.invert, eta)[:, 0], rtol=1e-7)


@pytest.mark.parametrize("k", [0.0, 0.3])
@pytest.mark.parametrize("mean", [-50.0, 0.0, 50.0])
def test_gaussian_reweighting_converges_in_one_newton_step(k, mean, monkeypatch):
    rng, family = np.random.default_rng(0), FAMILIES["gaussian"]
    X = rng.standard_normal((60, 4))
    y = mean + stats.zscore(X.sum(axis=1) + rng.standard_normal(60))
    expected = rk.fit(X, y, k=k, weights=rng.uniform(0.5, 2, 60))
    problem = expected._model.problem
    responses = ResponseSummary.from_dataset(problem.sample.rows, family, ("y",), (), False)
    likelihood, build_working_problem = (
        Likelihood.from_problem(problem, family, responses),
        Likelihood.build_working_problem,
    )
    iterates = []

    def record_iterate(self: Likelihood, theta):
        iterates.append(theta)
        return build_working_problem(self, theta)

    monkeypatch.setattr(Likelihood, build_working_problem.__name__, record_iterate)
    monkeypatch.setattr("ridgekit.solvers.irls.newton.has_cheap_inverse", lambda working: False)  # no L-BFGS
    optimum = minimize_penalized_deviance(likelihood, k)
    assert len(iterates) == 2  # the second working problem only confirms convergence
    for theta in iterates[1], optimum.theta:
        actual = np.vstack(likelihood.predictor.compute_coefficients(theta))[:, 0]
        assert_allclose(actual, np.r_[expected.intercept, expected.coef], rtol=1e-10)
