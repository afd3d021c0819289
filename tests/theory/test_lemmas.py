"""The classical results, each on random collinear designs with centered columns of unit norm."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import eigvalsh, inv, lstsq, norm
from numpy.testing import assert_allclose
from regressions import make_regression

from ridgekit.theory import Path, Theory


@st.composite
def generate_problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    p, k, sigma2 = draw(st.integers(1, 6)), 10 ** draw(st.floats(-4, 2)), 10 ** draw(st.floats(-3, 1))
    n = p + draw(st.integers(3, 20))
    X = rng.normal(size=(n, p)) + draw(st.floats(0, 30)) * rng.normal(size=(n, 1))
    X -= X.mean(axis=0)
    X /= norm(X, axis=0)
    beta = rng.normal(size=p)
    y = X @ beta + np.sqrt(sigma2) * rng.normal(size=n)
    y -= y.mean()
    data, R = make_regression(X, y), X.T @ X
    ols, ridge = Path(data, [0, k]).coef
    return SimpleNamespace(
        X=X, y=y, R=R, A=inv(R + k * np.eye(p)), p=p, k=k, beta=beta, sigma2=sigma2, rng=rng, data=data,
        ols=ols, ridge=ridge, theory=Theory(data, k, beta, sigma2),
    )  # fmt: skip


def with_random_problems(test):
    return settings(derandomize=True, max_examples=20, deadline=None)(given(generate_problems())(test))


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-8 * np.abs(expected).max())


@with_random_problems
def test_variance_is_sigma2_divided_by_one_minus_r2(case):
    tolerances = [
        lstsq(np.delete(case.X, j, 1), case.X[:, j])[1][0] if case.p > 1 else 1 for j in range(case.p)
    ]
    assert_close(np.diag(case.theory.cov(0)), case.sigma2 / np.array(tolerances))
    assert_close(Path(case.data, 0).vif[0], 1 / np.array(tolerances))


@with_random_problems
def test_least_squares_is_unbiased_with_inflated_norm(case):
    total_variance = case.sigma2 * np.trace(inv(case.R))
    assert not case.theory.bias(0).any()
    assert_close(case.theory.mse(0), total_variance)
    assert_close(case.theory.expected_squared_length(0), case.beta @ case.beta + total_variance)


@with_random_problems
def test_ridge_solves_penalized_normal_equations(case):
    assert_close(case.ols, lstsq(case.X, case.y)[0])
    assert_close(case.R @ case.ridge + case.k * case.ridge, case.X.T @ case.y)


@with_random_problems
def test_ridge_is_a_linear_map_of_least_squares(case):
    assert_close(case.theory.shrinkage_matrix(), case.A @ case.R)
    assert_close(case.theory.shrinkage_matrix() @ case.ols, case.ridge)


@with_random_problems
def test_ridge_has_smaller_norm(case):
    assert norm(case.ridge) < norm(case.ols)
    assert case.theory.expected_squared_length() < case.theory.expected_squared_length(0)


@with_random_problems
def test_covariance_and_mse(case):
    values, cov = eigvalsh(case.R), case.sigma2 * case.A @ case.R @ case.A
    assert_close(case.theory.cov(), cov)
    assert_close(case.theory.total_variance(), case.sigma2 * np.sum(values / (values + case.k) ** 2))
    assert_close(case.theory.mse(), np.trace(cov) + case.k**2 * case.beta @ case.A @ case.A @ case.beta)


@with_random_problems
def test_bias_increases_while_variance_and_r2_decrease(case):
    ks = case.k * np.array([0, 0.5, 1, 3])
    assert (np.diff(case.theory.squared_bias(ks)) > 0).all()
    assert (np.diff(case.theory.total_variance(ks)) < 0).all()
    assert (np.diff(Path(case.data, ks).statistics().r2) < 0).all()


@with_random_problems
def test_rss_decomposition(case):
    difference = case.ridge - case.ols
    expected = [
        norm(case.y - case.X @ case.ols) ** 2,
        difference @ case.R @ difference,
        norm(case.y - case.X @ case.ridge) ** 2,
    ]
    assert_allclose(case.theory.rss_decomposition(), expected, rtol=1e-7)


@with_random_problems
def test_some_k_has_lower_mse_than_least_squares(case):
    ks = np.logspace(-7, 5, 3000)
    for of in ("coefficients", "predictions"):
        intervals, best_k, mse = (
            case.theory.better_than_least_squares(of=of),
            case.theory.best_k(of=of),
            case.theory.mse(ks, of=of),
        )
        is_improving = np.any([(low < ks) & (ks < high) for low, high in intervals], axis=0)
        assert (is_improving == (mse < case.theory.mse(0, of=of))).all()
        assert case.theory.mse(best_k, of=of) <= mse.min() * (1 + 1e-12)
        assert intervals[0][0] == 0 < case.theory.sufficient_k() <= best_k * (1 + 1e-9)
        assert case.theory.dominating_k() <= intervals[0][1]


@with_random_problems
def test_ridge_dominates_least_squares_below_theobald_bound(case):
    k = case.theory.dominating_k()
    error = case.theory.cov(k) + np.outer(case.theory.bias(k), case.theory.bias(k))
    assert eigvalsh(case.theory.cov(0) - error).min() > 0


@with_random_problems
def test_ridge_solves_both_constrained_problems(case):
    excess = case.theory.rss_decomposition()["excess"]
    steps = case.ridge - case.ols + 0.1 * norm(case.ridge - case.ols) * case.rng.normal(size=(200, case.p))
    steps *= np.sqrt(excess / np.einsum("ij,jk,ik->i", steps, case.R, steps))[:, None]
    assert norm(case.ols + steps, axis=1).min() >= norm(case.ridge) * (1 - 1e-9)
    assert_allclose(case.theory.k_for_excess_rss(excess), case.k, rtol=1e-7)
    assert_allclose(case.theory.k_for_length(norm(case.ridge)), case.k, rtol=1e-7)
    assert_allclose(case.theory.k_for_df(1 + np.trace(case.A @ case.R)), case.k, rtol=1e-7)


@with_random_problems
def test_augmented_data(case):
    X, y = case.theory.augmented_data(standardized=True)
    assert_close(X, np.vstack([case.X, np.sqrt(case.k) * np.eye(case.p)]))
    assert_close(y, np.append(case.y, np.zeros(case.p)))
    assert_close(lstsq(X, y)[0], case.ridge)


@with_random_problems
def test_slopes_are_equivariant_to_shift_and_scale(case):
    scales = case.rng.uniform(0.01, 100, case.p)
    transformed = Path(make_regression(case.X * scales + 5, 3 * case.y + 7), case.k)
    assert_close(transformed.coef[0] * scales, 3 * case.ridge)


@with_random_problems
def test_ridge_has_less_variance_for_every_coefficient_and_prediction(case):
    assert eigvalsh(case.theory.cov(0) - case.theory.cov()).min() > 0
    new = case.rng.normal(size=(10, case.p))
    ridge, ols = (np.diag(new @ w @ new.T) + 1 / len(case.y) for w in (case.A @ case.R @ case.A, inv(case.R)))
    assert_close(case.theory.variance_ratio(new), ridge / ols)
    assert case.theory.variance_ratio(new).max() < 1
    assert case.theory.variance_ratio().max() < 1
