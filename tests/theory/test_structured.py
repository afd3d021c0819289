"""`Theory` with structured penalties, compared with the matrix formulas."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from regressions import make_regression

from ridgekit.design.penalties import make_penalty
from ridgekit.errors import NotAvailableError
from ridgekit.options import FitOptions
from ridgekit.solvers.problem import Problem
from ridgekit.theory import Theory

RNG = np.random.default_rng(0)
X, Y, BETA = RNG.normal(size=(30, 6)), RNG.normal(size=30), RNG.normal(size=6)
GRAM = 29 * np.cov(X.T)


def prepare_with_penalty(**options):
    regression = make_regression(X, Y)
    penalty = make_penalty(regression.problem.layout, FitOptions(**{"scale": False} | options), True)
    return replace(regression, problem=Problem(regression.problem.sample, penalty))


@pytest.mark.parametrize("order", [1, 2])
def test_difference_penalty_matches_matrix_formulas(order):
    differences = np.diff(np.eye(6), order, axis=0)
    penalty = differences.T @ differences
    theory = Theory(prepare_with_penalty(penalty_matrix=penalty), 3.0, BETA, 2.0)
    inverse = np.linalg.inv(GRAM + 3 * penalty)
    assert_allclose(theory.shrinkage_matrix(), inverse @ GRAM, atol=1e-12)
    assert_allclose(theory.bias(), inverse @ GRAM @ BETA - BETA, atol=1e-12)
    assert_allclose(theory.cov(), 2 * inverse @ GRAM @ inverse, atol=1e-12)
    slopes = np.linalg.lstsq(*theory.augmented_data())[0][1:]
    assert_allclose(slopes, inverse @ X.T @ (Y - Y.mean()), atol=1e-12)


def test_fixed_coefficient_is_excluded_from_augmented_data():
    theory = Theory(prepare_with_penalty(penalty_factors={"x0": np.inf}, towards={"x0": 2.0}), 3.0)
    adjusted_y = Y - 2 * X[:, 0]
    expected = np.linalg.solve(GRAM[1:, 1:] + 3 * np.eye(5), X[:, 1:].T @ (adjusted_y - adjusted_y.mean()))
    assert_allclose(np.linalg.lstsq(*theory.augmented_data())[0][1:], expected, atol=1e-12)


def test_bounds_raise():
    with pytest.raises(NotAvailableError, match="bounds"):
        Theory(prepare_with_penalty(lower=0), 1.0)
