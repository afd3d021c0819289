"""A fixed k with very many columns: a float32 Gram matrix, and iterative refinement in float64."""

import numpy as np
import pandas as pd
import pytest
from definitions import make_correlated_data, save_and_load, set_large_dimension, solve_augmented

import ridgekit as rk
from ridgekit.linalg import accumulation, centered_rows, cross_products
from ridgekit.solvers import cholesky


@pytest.fixture
def attempts(monkeypatch):
    """Return a list that records (use_float32, succeeded) for each Cholesky solve."""
    set_large_dimension(monkeypatch, 60)
    for module in (centered_rows, cross_products, accumulation):
        monkeypatch.setattr(module, "BLAS_CHUNK_ROWS", 100)
    calls, solve = [], cholesky.solve_cholesky

    def record_solve(form, k, **options):
        slopes = solve(form, k, **options)
        calls.append((any(options.values()), slopes is not None))
        return slopes

    monkeypatch.setattr(cholesky, solve.__name__, record_solve)
    return calls


def compute_expected(X, y, k, scale=True, **options):
    return (
        solve_augmented(X, y, k, **options)
        if scale
        else solve_augmented(X, y, k, penalty_factors=1 / X.var(axis=0) / len(X))
    )


def compute_relative_error(m, X, y, k, **options):
    intercept, coef = compute_expected(X, y, k, **options)
    return np.abs(np.r_[m.intercept - intercept, m.coef - coef]).max() / np.abs(np.r_[intercept, coef]).max()


@pytest.mark.parametrize("shape", [(500, 120), (120, 500)])
@pytest.mark.parametrize("container", [np.array, np.asfortranarray, pd.DataFrame])
@pytest.mark.parametrize(
    "options", [{}, {"scale": False}, {"intercept": False}, {"penalty_factors": 0}, {"weights": 1}], ids=str
)
def test_float32_start_is_used_and_reaches_float64_accuracy(attempts, seeded_rng, shape, container, options):
    X, y = make_correlated_data(*shape)
    X[:, 5] += 100
    if "weights" in options:
        options = {"weights": seeded_rng.uniform(0.5, 2, shape[0])}
    elif "penalty_factors" in options:
        options = {"penalty_factors": np.r_[0, 0, np.ones(shape[1] - 2)]}
    m = rk.fit(container(X), y, k=0.5, **options)
    assert attempts == [(True, True)]
    assert compute_relative_error(m, X, y, 0.5, **options) < 1e-11


def test_slow_refinement_falls_back_to_float64(attempts, monkeypatch):
    X, y = make_correlated_data(500, 120)
    monkeypatch.setattr(cholesky, "_MAX_CONVERGENCE_RATE", 1e-12)
    assert compute_relative_error(rk.fit(X, y, k=0.5), X, y, 0.5) < 1e-11
    assert attempts == [(True, False), (False, True)]


@pytest.mark.parametrize("shape", [(500, 120), (120, 500)])
@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e-30, 1), (1e30, 1), (1, 1e-60), (1, 1e60)])
def test_values_outside_float32_range_are_solved(attempts, shape, x_scale, y_scale):
    X, y = make_correlated_data(*shape)
    m = rk.fit(X * x_scale, y * y_scale, k=0.5 * x_scale**2, scale=False)
    np.testing.assert_allclose(m.coef * x_scale / y_scale, compute_expected(X, y, 0.5, False)[1], atol=1e-11)


def test_statistics_are_computed_in_float64(attempts, monkeypatch):
    X, y = make_correlated_data(500, 120)
    m = rk.fit(X, y, k=0.5)
    monkeypatch.undo()
    expected = rk.fit(X, y, k=0.5)
    np.testing.assert_allclose(m.summary().to_frame(), expected.summary().to_frame(), rtol=1e-9)
    np.testing.assert_allclose(m.at(3.0).coef, expected.at(3.0).coef, atol=1e-12)
    np.testing.assert_allclose(m.diagnose().vif, expected.diagnose().vif, rtol=1e-10)


@pytest.mark.parametrize("index", [np.s_[:], np.s_[1, 7]])
def test_modified_rows_raise_but_model_can_be_saved(attempts, index):
    X, y = make_correlated_data(1500, 120)
    m, X_new = rk.fit(X, y, k=0.5), X[:3].copy()
    X[index] += 1
    with pytest.raises(ValueError, match="changed after the fit"):
        m.edf  # noqa: B018
    np.testing.assert_array_equal(save_and_load(m).predict(X_new), m.predict(X_new))


def test_many_unpenalized_columns_match_least_squares():
    X, y = make_correlated_data(400, 150)
    assert compute_relative_error(rk.fit(X, y, k=1.0, penalty_factors=0), X, y, 0.0) < 1e-9
