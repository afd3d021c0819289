"""The algorithms for large, wide and lazy data give the same results as the default one."""

import numpy as np
import pytest
from glm_reference import (
    FAMILIES,
    build_correlation_penalty,
    compute_penalized_gradient,
    simulate_glm_data,
    stack_parameters,
)
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.selection import performance_iteration as mode
from ridgekit.solvers.irls import likelihood, predictor


def test_class_pair_products_match_explicit_design(monkeypatch):
    X, y = simulate_glm_data("multinomial", p=3)
    weights = np.arange(len(y)) % 4
    for design in X, np.column_stack([X, X[:, 0] - X[:, 1], np.ones(len(y))]):
        with monkeypatch.context() as patch:
            reference = rk.fit(design, y, family="multinomial", weights=weights)
            expected = (
                reference.k,
                reference.predict_interval(design),
                reference.held_out.log_loss,
                reference.overall_test.p_value,
            )
            for module in likelihood, predictor:
                patch.setattr(module, "MAX_EXPLICIT_ELEMENTS", 0)
            m = rk.fit(design, y, family="multinomial", weights=weights)
            actual = m.k, m.predict_interval(design), m.held_out.log_loss, m.overall_test.p_value
        for actual_value, expected_value in zip(actual, expected, strict=True):
            assert_allclose(actual_value, expected_value, rtol=1e-5)


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_extrapolated_k_is_close_to_the_mode(family, monkeypatch):
    X, y = simulate_glm_data(family, n=600, p=10)
    reference = rk.fit(X, y, family=family)
    monkeypatch.setattr(mode, "_MAX_CHEAP_HESSIAN_COST", 0)
    m = rk.fit(X, y, family=family)
    assert m.k == pytest.approx(reference.k, rel=0.15)
    assert_allclose(
        compute_penalized_gradient(family, X, y, stack_parameters(m), m.k * build_correlation_penalty(X)),
        0,
        atol=1e-9,
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_wide_data_solves_score_equations_along_path(family):
    X, y = simulate_glm_data(family, n=30, p=70)
    weights, factors = np.linspace(0.5, 2, 30), np.r_[0, np.linspace(1, 3, 69)]
    m = rk.fit(X, y, family=family, weights=weights, penalty_factors=factors, k=0.5)
    assert_allclose(
        compute_penalized_gradient(
            family, X, y, stack_parameters(m), 0.5 * factors * build_correlation_penalty(X, weights), weights
        ),
        0,
        atol=1e-9,
    )
    assert_allclose(m.path([2.0]).coef[0], m.at(2).coef, atol=1e-9)


def test_array_api_input_matches_numpy():
    import array_api_strict as xp

    X, y = simulate_glm_data("poisson", n=60, p=2)
    assert str(rk.fit(xp.asarray(X), y, family="poisson").summary()) == str(
        rk.fit(X, y, family="poisson").summary()
    )


def test_dask_folds_and_groups_match_numpy():
    import dask.array as da

    X, y = simulate_glm_data("multinomial", n=60, p=2)
    groups, lazy = np.arange(60) // 4, da.from_array(X, (35, 2))
    for options in {"cv": 2, "ks": [1.0]}, {"groups": groups, "k": 0.1}:
        m, expected = (rk.fit(rows, y, family="multinomial", **options) for rows in (lazy, X))
        assert m.held_out.log_loss == pytest.approx(expected.held_out.log_loss)
