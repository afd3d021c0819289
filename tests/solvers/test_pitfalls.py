"""Inputs on which other tools are silently wrong."""

import itertools
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from definitions import make_correlated_data, solve_augmented, solve_exactly
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import ridgekit as rk


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("k", ["auto", "loo", "gcv", "cv", 0.01])
def test_timestamp_column_keeps_precision(scale, k):
    X, y = make_correlated_data(100, 5)
    X = np.column_stack([X, 1.7e12 + np.random.default_rng(1).uniform(0, 3e10, 100)])
    m = rk.fit(X, y, k=k, scale=scale)
    assert solve_exactly(X, y, m.k, scale=scale).compute_error(m.coef) < 1e-11
    assert m.r2 > 0.95 * rk.fit(X, y, k=0).r2


@pytest.mark.parametrize("shape", [(100, 5), (20, 50)])
@pytest.mark.parametrize("factor", [1e8, 1e150, 1e-150, 1e200, 1e-200])
@pytest.mark.parametrize("k", ["auto", "loo", "cv"])
def test_predictions_are_invariant_to_column_scale(shape, factor, k):
    X, y = make_correlated_data(*shape)
    rescaled = X * np.r_[factor, np.ones(shape[1] - 1)]
    np.testing.assert_allclose(
        rk.fit(rescaled, y, k=k).predict(rescaled), rk.fit(X, y, k=k).predict(X), atol=1e-8
    )


@pytest.mark.parametrize("factor", [1e100, 1e-100])
def test_coefficients_are_equivariant_to_response_scale(factor):
    X, y = make_correlated_data(100, 5)
    for k in ("auto", "loo", "cv", "gcv", "aic", "cp", "hkb"):
        np.testing.assert_allclose(
            rk.fit(X, y * factor, k=k).coef / factor, rk.fit(X, y, k=k).coef, rtol=1e-7
        )


def test_float32_rows_with_large_mean_match_float64():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1_000_000, 3), dtype=np.float32) + np.float32([2020, 0, 0])
    y = X[:, 0] + rng.standard_normal(len(X), dtype=np.float32)
    m = rk.fit(X, y)
    assert m.coef[0] == pytest.approx(1, abs=0.005)
    np.testing.assert_allclose(m.coef, rk.fit(X.astype(float), y.astype(float)).coef, rtol=1e-9)
    np.testing.assert_allclose(m.predict(X), X.astype(float) @ m.coef + m.intercept, rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, bool, np.float16])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_narrow_dtypes_do_not_overflow(dtype, container):
    if dtype == np.float16 and container is not np.asarray:
        pytest.skip("SciPy has no sparse float16")
    rng = np.random.default_rng(0)
    X = (rng.integers(0, 120, (40_000, 4)) * (rng.random((40_000, 4)) < 0.3)).astype(dtype)
    y = X @ np.arange(4.0) + rng.normal(size=len(X))
    np.testing.assert_allclose(
        rk.fit(container(X), y, k=0.1).coef, solve_augmented(X.astype(float), y, 0.1)[1], atol=1e-10
    )


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("levels", [20, 300])
def test_sparse_indicators_with_large_column_match_dense(scale, levels):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.eye(levels)[np.arange(3000) % levels], 60_000 + 9_000 * rng.normal(size=3000)])
    y = X @ np.r_[rng.normal(size=levels), 1e-4] + 0.1 * rng.normal(size=3000)
    for k in (0.01, "auto"):
        m = rk.fit(sp.csc_matrix(X), y, k=k, scale=scale)
        np.testing.assert_allclose(m.coef, rk.fit(X, y, k=k, scale=scale).coef, rtol=1e-7)


def test_duplicate_columns_split_the_coefficient_equally():
    X, y = make_correlated_data(100, 5)
    m = rk.fit(np.column_stack([X, X[:, 2]]), y, k=0)
    expected = solve_augmented(X, y, 0)[1] * [1, 1, 0.5, 1, 1]
    np.testing.assert_allclose(m.coef, np.r_[expected, expected[2]])
    assert m.rank == 5
    assert any("x2" in note and "x5" in note and "x0" not in note for note in m.notes)


@pytest.mark.parametrize("perturbation", [0.0, 1e-12, 1e-9])
@pytest.mark.parametrize("seed", range(5))
def test_rounded_sum_column_with_near_collinearity_keeps_precision(perturbation, seed):
    X, y = make_correlated_data(50, 5, seed)
    X[:, 3], X[:, 4] = X[:, 0] + X[:, 1] + perturbation * X[:, 3], X[:, 2] + 1e-4 * X[:, 4]
    m = rk.fit(X, y, k=1.0).at(0.1)
    expected = solve_exactly(X, y, 0.1)
    assert expected.compute_error(m.coef) < 1e-10
    assert m.rss == pytest.approx(np.sum((y - expected.fitted) ** 2), rel=1e-9)


def test_all_indicators_with_intercept_give_minimum_norm_solution():
    X, y = make_correlated_data(100, 2)
    X = np.column_stack([X, np.eye(3)[np.arange(100) % 3]])
    m = rk.fit(X, y, k=0)
    assert solve_exactly(X, y, 0).compute_error(m.coef) < 1e-12
    assert any(all(name in note for name in ("x2", "x3", "x4")) for note in m.notes)


@pytest.mark.parametrize("value", [7.0, 0.1, 0.0, 7e150])
@pytest.mark.parametrize("shape", [(100, 5), (10, 30)])
def test_constant_column_has_zero_coefficient(value, shape):
    X, y = make_correlated_data(*shape)
    m = rk.fit(np.insert(X, 1, value, axis=1), y)
    np.testing.assert_allclose(m.coef, np.insert(rk.fit(X, y).coef, 1, 0.0), rtol=1e-7)
    assert "Column 'x1' is constant, so its coefficient is 0." in m.notes


@pytest.mark.parametrize(
    "k", ["auto", "loo", "cv", "gcv", "reml", "aicc", "hkb", "cule", "trace", "vif", 0.1]
)
def test_constant_response_or_design_gives_zero_slopes(k):
    X, y = make_correlated_data(30, 3)
    for m, intercept in ((rk.fit(X, np.full(30, 2.5), k=k), 2.5), (rk.fit(0 * X + 3, y, k=k), y.mean())):
        np.testing.assert_allclose(np.r_[m.intercept, m.coef], [intercept, 0, 0, 0])
        assert m.notes[-1] in " ".join(str(m.summary()).split())


def test_predictions_do_not_depend_on_the_order_of_levels():
    y = np.repeat([0.0, 1, 10], 8) + np.random.default_rng(0).normal(size=24)
    actual = []
    for order in itertools.permutations("abc"):
        table = pd.DataFrame({"g": pd.Categorical(np.repeat(list("abc"), 8), order), "y": y})
        actual.append(rk.fit("y ~ g", data=table, k=0.5).predict({"g": list("abc")}))
    np.testing.assert_allclose(actual, [actual[0]] * 6)


def test_shifting_the_response_moves_only_the_intercept():
    X, y = make_correlated_data(100, 5)
    m, shifted = rk.fit(X, y), rk.fit(X, y + 1000)
    np.testing.assert_allclose(
        np.r_[shifted.intercept - 1000, shifted.coef], np.r_[m.intercept, m.coef], rtol=1e-8
    )


def test_level_with_only_zero_weights_is_dropped():
    X, y = make_correlated_data(30, 1)
    table = pd.DataFrame({"x": X[:, 0], "g": list("abc") * 10, "y": y})
    has_weight = table.g != "a"
    m = rk.fit("y ~ poly(x, 2) + g", data=table, weights=has_weight.astype(float))
    assert str(m.summary()) == str(rk.fit("y ~ poly(x, 2) + g", data=table[has_weight]).summary())


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("k", ["auto", "loo"])
def test_tall_data_is_not_copied(order, k):
    X, y = make_correlated_data(400_000, 50)
    X = np.asarray(X, order=order)
    X += 5
    X.flags.writeable = False
    with threadpool_limits(2):
        rk.fit(X[:100], y[:100], k=k)
        tracemalloc.start()
        rk.fit(X, y, k=k)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.nbytes / 10


def test_modified_training_rows_raise():
    X, y = make_correlated_data(50_000, 4)
    m = rk.fit(X, y)
    X -= X.mean(axis=0)
    with pytest.raises(ValueError, match="changed after the fit"):
        m.influence()


def test_concurrent_fits_agree_and_restore_blas_limits():
    X, y = make_correlated_data(60_000, 20)
    with threadpool_limits(1):
        expected = rk.fit(X, y).coef
    initial_limits, actual = threadpool_info(), []
    threads = [threading.Thread(target=lambda: actual.append(rk.fit(X, y).coef)) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_allclose(actual, [expected] * 6, rtol=1e-11)
    assert threadpool_info() == initial_limits


@pytest.mark.parametrize("seed", range(12))
def test_replicated_wide_rows_with_large_mean_keep_their_rank(seed):
    X, y = make_correlated_data(16, 40, seed)
    assert rk.fit(np.repeat(X, 2, axis=0) + 100, np.repeat(y, 2)).rank == 15


@pytest.mark.parametrize("shape", [(200, 5), (14, 20)])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("size", [1e6, 1e12, 1e18])
def test_unscaled_timestamp_with_all_indicators_keeps_precision(seeded_rng, shape, container, size):
    n, t = shape[0], np.linspace(10, 11, shape[0])
    X = np.c_[
        np.eye(6)[np.arange(n) % 6],
        t * size,
        seeded_rng.normal(size=n) * size**0.5,
        seeded_rng.poisson(0.5, shape),
    ]
    y = X[:, 0] + t + seeded_rng.normal(size=n)
    m, expected = rk.fit(container(X), y, k=2, scale=False), solve_exactly(X, y, 2, scale=False)
    assert expected.compute_error(m.coef) < 1e-11
    assert_allclose(m.predict(X), expected.fitted, atol=1e-10)


@pytest.mark.parametrize("k", [1e-20, 1e-12, 1e-3])
def test_leave_group_out_is_accurate_with_near_duplicate_rows(seeded_rng, k):
    X, y = make_correlated_data(12, 16)
    X[1] = X[0] + 1e-8 * seeded_rng.normal(size=16)
    y[1], groups = y[0], np.arange(12) // 3
    m, errors = rk.fit(X, y, k=k, groups=groups, scale=False), []
    for in_group in (groups == g for g in range(4)):
        refit = solve_exactly(X[~in_group], y[~in_group], k, scale=False)
        errors += list(y[in_group] - refit.intercept - X[in_group] @ refit.coef)
    assert_allclose(1 - m.loo_r2, np.sum(np.square(errors)) / m.total, rtol=1e-5)
    assert np.isfinite(m.at("auto").predict_interval(X)).all(axis=None)
