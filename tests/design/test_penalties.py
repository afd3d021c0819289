"""The options of a structured penalty, and the errors for invalid values."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from definitions import make_correlated_data, make_difference_penalty, solve_quadratic_penalty

import ridgekit as rk

X, Y = make_correlated_data(40, 4)
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(y=Y, f=list("pqrs") * 10)
INDEFINITE = np.array([[1, 2, 0, 0], [2, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def fit_table(formula="y ~ a + b + c + d", **options):
    return rk.fit(formula, data=TABLE, **options)


@pytest.mark.parametrize(
    "bands",
    [
        {"u": ["a", "c"], "v": ["b", "d"]},
        {"u": [0, 2]},
        {"u": slice(0, None, 2)},
        {"u": [True, False, True, False]},
        np.array([7, 1, 7, 1]),
        pd.Series(list("uuvv"), list("acdb")),
    ],
)
def test_equivalent_band_specifications_give_the_same_fit(bands):
    np.testing.assert_allclose(fit_table(bands=bands).coef, fit_table(bands=list("uvuv")).coef)


def test_labeled_penalty_matrix_is_aligned_by_name():
    S = pd.DataFrame(make_difference_penalty(4, 1) + np.diag([1.0, 2, 3, 4]), list("abcd"), list("abcd"))
    m = fit_table(penalty_matrix=S.loc[list("cadb"), list("cadb")], k=2)
    np.testing.assert_allclose(m.coefficients, solve_quadratic_penalty(X, Y, 2 * S.to_numpy()))


def test_penalty_matrix_applies_to_treatment_coded_slopes():
    S, dummies = make_difference_penalty(3, 1) + np.eye(3), pd.get_dummies(TABLE["f"], dtype=float).to_numpy()
    np.testing.assert_allclose(
        fit_table("y ~ f", penalty_matrix=S, k=2).coefficients,
        solve_quadratic_penalty(dummies[:, 1:], Y, 2 * S),
    )


def test_factor_levels_are_smoothed_in_order():
    dummies = pd.get_dummies(TABLE["f"], dtype=float).to_numpy()
    expected = solve_quadratic_penalty(dummies[:, 1:], Y, 3 * make_difference_penalty(4, 1)[1:, 1:])
    np.testing.assert_allclose(fit_table("y ~ f", smooth={"f": 1}, scale=False, k=3).coefficients, expected)


def test_thousands_of_smoothed_columns_keep_their_null_space():
    rng = np.random.default_rng(0)
    spectra, line = rng.normal(size=(20, 6000)), np.linspace(-1, 3, 6000)
    np.testing.assert_allclose(rk.fit(spectra, spectra @ line, smooth=2, k=1e9).coef, line, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bands": {"u": ["a", "b"], "v": ["b"]}}, "overlap, but 'b' is in both 'u' and 'v'"),
        ({"bands": {"u": ["e"]}}, "names 'e', which is not a predictor"),
        ({"bands": {"u": []}}, "'u' has no columns"),
        ({"bands": {"residual": "a"}}, "cannot be called 'residual'"),
        ({"bands": [1, 2]}, "holds 2 labels, but there must be one for each of the 4"),
        ({"bands": [1, 2, None, 1]}, "label that is missing"),
        ({"bands": "a"}, "a label for each predictor"),
        ({"smooth": 3}, "1 or 2, not 3"),
        ({"smooth": True}, "1 or 2, not True"),
        ({"smooth": {"e": 1}}, "names 'e'"),
        ({"smooth": 2, "bands": list("uuuv")}, "at least 3 penalized columns, but 'v' has 1"),
        ({"smooth": 1, "penalty_factors": {"a": 2}}, "same penalty factor"),
        ({"smooth": 1, "formula": "y ~ f"}, "needs penalized numeric columns"),
        ({"smooth": 1, "penalty_matrix": np.eye(4)}, "cannot be combined with smooth"),
        ({"penalty_matrix": np.eye(3)}, "must be 4 × 4, .* but it is 3 × 3"),
        ({"penalty_matrix": "S"}, "matrix of numbers"),
        ({"penalty_matrix": np.full((4, 4), np.nan)}, "must be finite"),
        ({"penalty_matrix": np.triu(np.ones((4, 4)))}, "symmetric, but is not between 'a' and 'b'"),
        ({"penalty_matrix": -np.eye(4)}, "semi-definite, but its diagonal is -1 for 'a'"),
        ({"penalty_matrix": sp.csr_array(INDEFINITE)}, "semi-definite, but it has a negative eigenvalue"),
        ({"penalty_matrix": make_difference_penalty(4, 1), "bands": list("uuvv")}, "couples .* 'u' and 'v'"),
        ({"lower": {"b": 2}, "upper": 1}, "lower bound of 'b', 2, is above its upper bound, 1"),
        ({"lower": [0, 0]}, "must hold 4 values"),
        ({"lower": np.nan}, "missing"),
        ({"lower": np.inf}, "no coefficient can satisfy"),
        ({"lower": 1, "penalty_factors": {"a": np.inf}}, "fixes 'a' at 0, outside its bounds"),
        ({"lower": 0, "formula": "y ~ a + f"}, "cannot bound 'f'.*treatment"),
        ({"towards": np.inf}, "must be finite"),
    ],
)
def test_invalid_penalty_error_names_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        fit_table(**options)
