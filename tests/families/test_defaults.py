"""Defaults of generalized linear models: kurtosis factors, rank metrics, bias, bounds and rare classes."""

import numpy as np
import pytest
from glm_reference import FAMILIES, simulate_glm_data
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn.metrics import roc_auc_score

import ridgekit as rk
from ridgekit.solvers.contrasts import Combinations


def test_rare_indicator_with_a_strong_effect_keeps_its_risk():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(2000) % 100 == 0, rng.normal(size=(2000, 19))])
    y = rng.random(2000) < special.expit(-2.9 + np.log(55) * X[:, 0] + 0.3 * X[:, 1:].sum(axis=1))
    m = rk.fit(X, y, family="binomial")
    assert m.predict(X[::100]).mean() == pytest.approx(y[::100].mean(), abs=0.05)


def test_rare_indicators_without_effect_keep_their_kurtosis_factors():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=200), rng.random((200, 30)) < 0.02])
    m = rk.fit(X, rng.random(200) < special.expit(2 * X[:, 0]), family="binomial")
    assert np.median(m.penalty_factors) > 5


@pytest.mark.parametrize("options", [{}, {"cv": 5}, {"groups": np.arange(200) // 4}])
@pytest.mark.parametrize("level_count", [2, 3])
def test_held_out_auc_ties_rows_with_equal_predictors(options, level_count):
    rng = np.random.default_rng(0)
    codes = rng.integers(level_count, size=200)
    y = rng.random(200) < special.expit(1.5 * codes - 1)
    m = rk.fit(np.eye(level_count)[codes, 1:], y, family="binomial", **options)
    assert m.held_out.auc == pytest.approx(roc_auc_score(y, codes))
    assert m.held_out.calibration_slope == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("cv", [None, 4])
def test_held_out_auc_of_noise_is_one_half(cv):
    rng, aucs = np.random.default_rng(0), []
    for _ in range(15):
        X, y = rng.normal(size=(100, 5)), rng.random(100) < 0.5
        aucs.append(rk.fit(X, y, family="binomial", ks=[3.0], cv=cv, serial=False).held_out.auc)
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("family", FAMILIES)
def test_bias_matches_the_gradient_of_the_log_determinant(family):
    """For a canonical link, the first-order bias is −I⁻¹·∇ ½·log|I| (Firth 1993)."""
    X, y = simulate_glm_data(family, 80, 2)
    m, design = rk.fit(X, y, family=family, k=0), np.column_stack([np.ones(80), X])
    theta = np.column_stack([np.atleast_1d(m.intercept), np.atleast_2d(m.coef)])
    theta = theta[1:] - theta[0] if family == "multinomial" else theta

    def compute_information(flat_theta):
        eta = design @ flat_theta.reshape(theta.shape).T
        if family == "poisson":
            return design.T * np.exp(eta[:, 0]) @ design
        probabilities = special.softmax(np.column_stack([np.zeros(80), eta]), axis=1)[:, 1:]
        pairs = zip(probabilities, design, strict=True)
        return sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in pairs)

    gradient = optimize.approx_fprime(theta.ravel(), lambda t: np.linalg.slogdet(compute_information(t))[1])
    expected = -m.dispersion * np.linalg.solve(compute_information(theta.ravel()), gradient)[:3] / 2
    model = m._model
    estimate, class_weights = model.maximum_likelihood, np.array([-1, 1, 0] if len(theta) > 1 else [1])
    spectrum, coefficients = (
        estimate.solution.problem.spectrum,
        Combinations.from_layout(model.problem.layout),
    )
    contrasts = model.predictor.to_working_combinations(coefficients, class_weights).to_contrasts(spectrum)
    assert_allclose(
        contrasts.compute_sensitivity(spectrum, 0.0) @ estimate.bias, expected, rtol=1e-3, atol=1e-6
    )


def test_default_intervals_cover_strong_logistic_effects():
    rng, covered = np.random.default_rng(0), []
    for _ in range(40):
        X = rng.normal(size=(200, 30))
        y = rng.random(200) < special.expit(1.5 * X[:, :3].sum(axis=1))
        limits = rk.fit(X, y, family="binomial", k=1e-3, serial=False).conf_int()[1:4]
        covered += list((limits["lower"] <= 1.5) & (limits["upper"] >= 1.5))
    assert np.mean(covered) >= 0.93


def test_smoothing_towards_values_outside_the_bounds_converges():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 5))
    y = rng.poisson(np.exp(0.1 * X.sum(axis=1)))
    towards = np.linspace(-1, 0.5, 5)
    limit = rk.fit(X, y, family="poisson", smooth=1, lower=0, towards=towards, k=np.inf)
    assert_allclose(limit.coef, towards + 1, atol=1e-7)  # the smallest shift that satisfies the bounds
    assert (limit.at("auto", cv=2).coef >= 0).all()


@pytest.mark.parametrize("groups", [None, np.arange(60) // 3])
def test_class_with_one_row_is_always_trained_on(groups):
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.array(["a", "b"] * 30)
    y[7] = "c"
    m = rk.fit(X, y, cv=3, ks=[0.1, 1], groups=groups)
    assert m.classes == ["a", "b", "c"]
    untested_rows = np.flatnonzero(np.isnan(m.validate(cv=3).predictions[:, 0]))
    assert untested_rows.tolist() == ([7] if groups is None else [6, 7, 8])


def test_held_out_auc_is_undefined_with_one_event(seeded_rng):
    held_out = rk.fit(seeded_rng.normal(size=(100, 5)), np.arange(100) == 7, family="binomial").held_out
    assert np.isnan(held_out.auc)
    assert np.isfinite(held_out.log_loss)
