import numpy as np
import pandas as pd
import pytest
from numpy.linalg import lstsq, matrix_rank
from numpy.testing import assert_allclose
from regressions import make_regression
from theory.designs import DESIGN_KINDS, Design

from ridgekit.errors import InputError, NotAvailableError
from ridgekit.theory import Path, Theory, for_design


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("kind", DESIGN_KINDS)
def test_moments_match_explicit_linear_map(kind):
    design, k, sigma2 = Design.from_kind(kind), 0.2, 1.7
    theory = for_design(design.X, beta=design.beta, sigma2=sigma2, k=k, **design.options)
    bias, cov = (
        design.compute_slopes(k, design.X @ design.beta) - design.beta,
        sigma2 * design.compute_slope_map(k) / design.w @ design.compute_slope_map(k).T,
    )
    assert_close(theory.bias(), bias)
    assert_close(theory.bias(standardized=True), bias * design.column_norms)
    assert_close(theory.cov(), cov)
    assert_close(theory.shrinkage_matrix(), design.compute_slope_map(k) @ design.X)
    assert_close(
        theory.shrinkage_matrix(standardized=True),
        design.column_norms[:, None] * design.compute_slope_map(k) @ design.X / design.column_norms,
    )
    assert_close(theory.coefficients().mse, np.diag(cov) + bias**2)
    assert_close(theory.total_variance(), design.scales**2 @ np.diag(cov))
    assert_close(theory.squared_bias(), design.scales**2 @ bias**2)
    assert_close(
        theory.expected_squared_length(),
        design.scales**2 @ (np.diag(cov) + (design.beta + bias - design.towards) ** 2),
    )

    new = np.random.default_rng(1).normal(size=(4, len(design.beta)))
    predictions = theory.predictions(new)
    assert_close(predictions.variance, sigma2 * design.compute_hat_matrix(k, new) ** 2 @ (1 / design.w))
    assert_close(predictions.bias, (new - design.mean_weights @ design.X) @ bias)
    assert (predictions.variance_ratio < 1).all()
    assert_close(theory.mse(of="predictions"), np.average(theory.predictions(design.X).mse, weights=design.w))


@pytest.mark.parametrize("kind", DESIGN_KINDS)
def test_least_squares_on_the_augmented_data_is_ridge(kind):
    design = Design.from_kind(kind)
    theory, slopes = Theory(design.prepare_regression(), 0.2), design.compute_slopes(0.2, design.y)
    X, y = theory.augmented_data()
    assert matrix_rank(X) == X.shape[1]
    assert_close(lstsq(X, y)[0][design.intercept :], slopes)
    assert_close(lstsq(*theory.augmented_data(standardized=True))[0], slopes * design.column_norms)


def test_cement_matches_corrected_published_values(cement):
    theory = Theory(make_regression("y ~ .", data=cement), 0.1)
    assert theory.mse() == pytest.approx(448.75, abs=0.005)
    assert_allclose(theory.rss_decomposition()[["excess", "ridge"]], [11.10, 58.97], atol=0.005)
    assert theory.k_for_excess_rss(58.97) == pytest.approx(0.315, abs=5e-4)
    assert theory.cov(0).loc["x1", "x1"] == pytest.approx(0.555, abs=5e-4)
    assert theory.cov(0, standardized=True).loc["x1", "x1"] == pytest.approx(230.3, abs=0.05)


def test_one_predictor_has_closed_forms():
    x = np.array([[-1.0], [0.0], [1.0]]) / np.sqrt(2)
    theory = for_design(x, beta=[3.0], sigma2=2.0)
    assert_close(theory.best_k(), 2 / 9)
    assert_close(theory.better_than_least_squares(), [(0, 2 * 2 / (9 - 2))])
    assert for_design(x, beta=[1.0], sigma2=2.0).better_than_least_squares() == [(0, np.inf)]
    assert for_design(x, beta=[0.0], sigma2=2.0).best_k() == np.inf
    noise_free = for_design(x, beta=[1.0], sigma2=0)
    assert (noise_free.best_k(), noise_free.better_than_least_squares()) == (0, [])


def test_mse_can_cross_least_squares_level_twice():
    X = np.diag([1e-1] + [1.0] * 60)
    theory = for_design(X, beta=[np.sqrt(150)] + [0] * 60, sigma2=1, intercept=False, scale=False)
    (_, first_crossing), (second_crossing, end) = theory.better_than_least_squares()
    assert_close(theory.mse([first_crossing, second_crossing]), theory.mse([0, 0]))
    assert theory.mse(np.sqrt(first_crossing * second_crossing)) > theory.mse(0)
    assert end == np.inf


@pytest.mark.parametrize("has_duplicate", [False, True])
def test_results_are_invariant_to_reference_level(cement, has_duplicate):
    table, extra = cement.assign(g=list("abcabcabcabca"), z=cement.x1), {"z": 0.5} if has_duplicate else {}
    first, second = (
        for_design(
            f"~ x1 + C(g, ref='{ref}')" + " + z" * has_duplicate, data=table, beta=beta, sigma2=2, k=0.3
        )
        for ref, beta in (("a", [1, 2, 5, *extra.values()]), ("c", [1, -5, -3, *extra.values()]))
    )
    assert_close(first.mse([0, 0.3, np.inf]), second.mse([0, 0.3, np.inf]))
    assert_close(first.predictions(table), second.predictions(table))
    assert (first.squared_bias(0) > 0) == has_duplicate
    mean = table.x1 + table.g.map({"a": 0, "b": 2, "c": 5}) + 0.5 * has_duplicate * table.z
    expected = Path(
        make_regression("y ~ x1 + g" + " + z" * has_duplicate, data=table.assign(y=mean)), 0.3
    ).coef[0]
    assert_close(first.beta + first.bias(), expected)
    assert_close(first.shrinkage_matrix() @ first.beta, expected)


def test_constant_column_coefficient_is_unidentified(cement):
    theory = for_design(cement[["x1", "x2"]].assign(c=4.0), beta=[1, 2, 3], sigma2=1)
    assert_close(theory.bias(), [0, 0, -3])
    assert np.isnan(theory.variance_ratio()["c"])


def test_beta_is_matched_by_name(cement):
    beta = pd.Series({"x2": 2.0, "x1": 1.0})
    assert list(Theory(make_regression("y ~ x1 + x2", data=cement), 0.1, beta).beta) == [1, 2]


def test_multiple_responses_raise(cement):
    with pytest.raises(InputError, match="one response"):
        Theory(make_regression("y + x4 ~ x1 + x2", data=cement), 0.1)


def test_extreme_constraints_give_zero_or_infinite_k(cement):
    theory = Theory(make_regression(cement, "y"), 0.1)
    assert theory.k_for_length(1e9) == theory.k_for_excess_rss(0) == theory.k_for_df(5) == 0
    assert theory.k_for_length(0) == theory.k_for_excess_rss(1e9) == theory.k_for_df(1) == np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: Theory(data, -1), "k cannot be negative"),
        (lambda data: Theory(data, 0, [1, 2]), "one value for each of x1"),
        (lambda data: Theory(data, 0, {"x1": 1}), "no value for x2, x3 and x4"),
        (lambda data: Theory(data, 0, {"X1": 1}), "Did you mean 'x1'"),
        (lambda data: Theory(data, 0, [1, 2, np.nan, 4]), "nan for 'x3'"),
        (lambda data: Theory(data, 0, sigma2=np.inf), "sigma2 must be finite"),
        (lambda data: Theory(data, 0).k_for_df(6), "between 1"),
        (lambda data: Theory(data, 0).mse(of="rows"), "of must be"),
        (lambda data: Theory(data, 0).bias([1, 2]), "a single number"),
    ],
)
def test_invalid_arguments_raise(cement, call, message):
    with pytest.raises(InputError, match=message):
        call(make_regression(cement, "y"))


def test_rss_decomposition_without_response_raises(cement):
    with pytest.raises(NotAvailableError, match="requires a response"):
        for_design(cement[["x1"]], beta=[1], sigma2=1).rss_decomposition()
