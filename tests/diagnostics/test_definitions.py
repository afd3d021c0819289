"""Each statistic compared with a direct evaluation of its definition."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats

from ridgekit.diagnostics import diagnose

FAST_SETTINGS = settings(max_examples=25, derandomize=True, deadline=None)


@st.composite
def generate_designs(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    p = draw(st.integers(2, 7))
    n = p + draw(st.integers(3, 40))
    latent_component = rng.normal(size=(n, 2)) @ rng.normal(size=(2, p))
    X = (
        latent_component
        + draw(st.sampled_from([3, 0.3, 0.01])) * rng.normal(size=(n, p))
        + 3 * rng.normal(size=p)
    )
    return X, X @ rng.normal(size=p) + rng.normal(size=n), rng


def compute_r2(X, y, w=None, intercept=True):
    w = np.ones(len(y)) if w is None else w
    A = np.column_stack([np.ones((len(y), int(intercept))), X]) * np.sqrt(w)[:, None]
    residual = y * np.sqrt(w) - A @ np.linalg.lstsq(A, y * np.sqrt(w))[0]
    return 1 - residual @ residual / (w @ (y - intercept * np.average(y, weights=w)) ** 2)


def compute_column_r2(X, **options):
    return np.array([compute_r2(np.delete(X, j, axis=1), X[:, j], **options) for j in range(X.shape[1])])


@FAST_SETTINGS
@given(generate_designs(), st.booleans(), st.booleans())
def test_vif_matches_auxiliary_regressions(design, weighted, intercept):
    X, _, rng = design
    w = rng.uniform(0.2, 3, len(X)) if weighted else None
    diagnosis, expected = (
        diagnose(X, weights=w, intercept=intercept),
        compute_column_r2(X, w=w, intercept=intercept),
    )
    assert_allclose(diagnosis.r2, expected, atol=1e-9)
    assert_allclose(diagnosis.tolerance, 1 - expected, rtol=1e-8)
    assert_allclose(diagnosis.vif, 1 / (1 - expected), rtol=1e-8)


@FAST_SETTINGS
@given(generate_designs())
def test_vif_inflates_the_least_squares_variance(design):
    X, _, _ = design
    diagnosis, centered = diagnose(X), X - X.mean(axis=0)
    variances = (np.linalg.pinv(np.column_stack([np.ones(len(X)), X]))[1:] ** 2).sum(axis=1)
    assert_allclose(variances, diagnosis.vif / (centered**2).sum(axis=0), rtol=1e-8)


@FAST_SETTINGS
@given(generate_designs())
def test_mse_and_excess_squared_norm_equal_sum_of_vifs(design):
    X, _, rng = design
    (n, p), diagnosis = X.shape, diagnose(X)
    Z = (X - X.mean(axis=0)) / X.std(axis=0) / np.sqrt(n)
    beta = rng.normal(size=p)
    # These 2n errors have mean zero and covariance I exactly, so their average is the expectation.
    errors = np.sqrt(n) * np.hstack([np.eye(n), -np.eye(n)])
    estimates = np.linalg.lstsq(Z, (Z @ beta)[:, None] + errors)[0].T
    trace = diagnosis.overall["value"]["sum_inverse_eigenvalues"]
    assert_allclose(((estimates - beta) ** 2).sum(axis=1).mean(), trace, rtol=1e-8)
    assert_allclose((estimates**2).sum(axis=1).mean(), beta @ beta + trace, rtol=1e-8)
    assert_allclose((1 / diagnosis.eigenvalues).sum(), trace, rtol=1e-9)


@FAST_SETTINGS
@given(generate_designs())
def test_eigenvalues_match_correlation_matrix(design):
    X, _, _ = design
    diagnosis, R = diagnose(X), np.corrcoef(X.T)
    values = np.linalg.eigvalsh(R)[::-1]
    assert_allclose(diagnosis.correlation, R, atol=1e-10)
    assert_allclose(diagnosis.eigenvalues, values, rtol=1e-7)
    assert_allclose(diagnosis.condition_indices, values[0] / values, rtol=1e-7)
    assert diagnosis.vif.max() <= diagnosis.condition_number <= diagnosis.p * diagnosis.vif.sum()
    assert_allclose(diagnosis.belsley_proportions.sum(), 1)


@FAST_SETTINGS
@given(generate_designs())
def test_theil_and_farrar_measures_match_definitions(design):
    X, y, _ = design
    (n, p), diagnosis, full_r2 = X.shape, diagnose(X, y), compute_r2(X, y)
    theil = full_r2 - sum(full_r2 - compute_r2(np.delete(X, j, axis=1), y) for j in range(p))
    assert diagnosis.overall["value"]["theil"] == pytest.approx(theil, abs=1e-8)
    f = compute_column_r2(X) / (p - 1) / ((1 - compute_column_r2(X)) / (n - p))
    assert_allclose(diagnosis.individual["farrar_p"], stats.f.sf(f, p - 1, n - p), rtol=1e-6)
    for other in diagnose(X), diagnose(X, np.column_stack([y, y**2])):
        assert "theil" not in other.overall.index
        assert "cvif" not in other.individual


@FAST_SETTINGS
@given(generate_designs(), st.sampled_from([1e8, 1e150, 1e-150]), st.booleans())
def test_diagnostics_are_invariant_to_column_scaling(design, unit, exact):
    X, y, rng = design
    X = np.column_stack([X, X[:, 0] - 2 * X[:, 1] + 3]) if exact else X
    units = np.where(rng.random(X.shape[1]) < 0.5, unit, 1.0)
    before, after = diagnose(X, y), diagnose(X * units, y)
    for name in (
        "vif",
        "condition_indices",
        "correlation",
        "belsley_indices",
        "belsley_proportions",
        "drops",
    ):
        assert_allclose(getattr(after, name), getattr(before, name), rtol=1e-7, atol=1e-9)
    assert_allclose(after.overall["value"], before.overall["value"], rtol=1e-7)
    assert after.severity == before.severity
    scale = dict(zip(before.names, units, strict=True))
    for actual, expected in zip(after.dependencies, before.dependencies, strict=True):
        assert actual.columns == expected.columns
        assert_allclose(actual.constant / scale[actual.column], expected.constant, rtol=1e-6)
        for name, value in expected.coefficients.items():
            assert_allclose(actual.coefficients[name] * scale[name] / scale[actual.column], value, rtol=1e-6)


@FAST_SETTINGS
@given(generate_designs())
def test_elimination_steps_match_explicit_regressions(design):
    X, _, _ = design
    diagnosis, table = diagnose(X), pd.DataFrame(X).add_prefix("x")
    for dependency, (name, step) in zip(diagnosis.dependencies, diagnosis.drops.iterrows(), strict=True):
        vif = 1 / (1 - compute_column_r2(table.to_numpy()))
        assert_allclose([step["vif"], vif[table.columns.get_loc(name)]], vif.max(), rtol=1e-6)
        column, others = table.pop(name), table[list(dependency.coefficients)]
        fitted = np.linalg.lstsq(np.column_stack([np.ones(len(X)), others]), column)[0]
        assert_allclose([dependency.constant, *dependency.coefficients.values()], fitted, rtol=1e-6)
        assert 0.8 <= dependency.r2 == pytest.approx(compute_r2(others, column.to_numpy()))
        assert_allclose(
            step["largest_vif_after"], 1 / (1 - compute_column_r2(table.to_numpy()).max()), rtol=1e-7
        )
    assert_allclose(diagnosis.after_drops.vif, 1 / (1 - compute_column_r2(table.to_numpy())), rtol=1e-7)
    assert diagnosis.after_drops.vif.max() <= 5


def test_vifs_of_1e14_are_accurate():
    X = np.random.default_rng(0).normal(size=(30, 4))
    X[:, 2] = X[:, 0] + X[:, 1] + 1e-7 * X[:, 2]
    with mpmath.workdps(60):
        A = mpmath.matrix(np.column_stack([np.ones(30), X]).tolist())
        inverse = (A.T * A) ** -1
    diagnosis = diagnose(X)
    assert_allclose(
        diagnosis.vif, [float(inverse[j + 1, j + 1]) * 30 * X[:, j].var() for j in range(4)], rtol=1e-7
    )
    assert [dependency.columns for dependency in diagnosis.dependencies] == [("x2", "x0", "x1")]
    assert_allclose(diagnosis.drops["largest_vif_after"], diagnose(X[:, [0, 1, 3]]).vif.max(), rtol=1e-7)


def test_gvif_is_the_ratio_of_determinants():
    rng = np.random.default_rng(1)
    level = rng.integers(4, size=80)
    table = pd.DataFrame({"g": np.array(list("abcd"))[level], "u": level + rng.normal(size=80)})
    table["v"] = rng.normal(size=80)
    R = pd.get_dummies(table, drop_first=True).corr().to_numpy()
    gvif = np.linalg.det(R[:2, :2]) * np.linalg.det(R[2:, 2:]) / np.linalg.det(R)
    for coding in "full", "treatment":
        assert_allclose(
            diagnose(table, coding=coding).gvif.loc["g"], [gvif, 3, gvif ** (1 / 6), gvif ** (1 / 3)]
        )


def test_max_ridge_vif_equals_limit_at_ridge_k(cement):
    diagnosis = diagnose(cement, "y")
    R = cement.drop(columns="y").corr().to_numpy()
    inverse = np.linalg.inv(R + diagnosis.ridge_k(5) * np.eye(4))
    assert np.diag(inverse @ R @ inverse).max() == pytest.approx(5, rel=1e-6)


def test_equivalent_inputs_give_equal_measures(cement):
    X, y = cement.drop(columns="y").to_numpy(float), cement["y"].to_numpy()
    counts = np.arange(13) % 4
    with_counts, repeated = (
        diagnose(X, y, weights=counts, counts=True),
        diagnose(X.repeat(counts, axis=0), y.repeat(counts)),
    )
    weighted, removed = diagnose(X, y, weights=1.0 * (counts > 0)), diagnose(X[counts > 0], y[counts > 0])
    default, penalized = diagnose(X, y), diagnose(X, y, scale=False, unpenalized=[1])
    from_sparse = diagnose(sparse.csr_array(X), y)
    for actual, expected in (
        (with_counts, repeated),
        (weighted, removed),
        (penalized, default),
        (from_sparse, default),
    ):
        pd.testing.assert_frame_equal(actual.individual, expected.individual, rtol=1e-8)
        pd.testing.assert_frame_equal(actual.overall, expected.overall, rtol=1e-8)


@settings(FAST_SETTINGS, max_examples=60)
@given(generate_designs(), st.sampled_from([0, 1e3, 1e7]), st.sampled_from([1, 1e-5]))
def test_exact_dependency_includes_only_involved_columns(design, offset, separation):
    X, _, rng = design
    X[:, 1] = X[:, 0] + separation * (X[:, 1] - X[:, 0])
    X += offset * (separation == 1)
    weights = rng.integers(1, 4, X.shape[1]) * (rng.random(X.shape[1]) < 0.5)
    weights[0] = 1
    diagnosis = diagnose(np.column_stack([X, X @ weights + 5]))
    is_involved = np.r_[weights > 0, True]
    assert list(np.isinf(diagnosis.vif)) == list(is_involved)
    assert_allclose(diagnosis.vif[~is_involved], diagnose(X).vif[weights == 0], rtol=1e-5)
    assert [set(dependency.columns) for dependency in diagnosis.dependencies if dependency.exact] == [
        set(diagnosis.vif.index[is_involved])
    ]


def test_exact_and_near_dependencies_together_preserve_response_r2():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 3)) + 1e-3 * rng.normal(size=(40, 3)) + 3
    y = X.sum(axis=1) + rng.normal(size=40)
    theil = diagnose(np.column_stack([X, X[:, 0] - 2 * X[:, 1] + 3]), y).overall["value"]["theil"]
    # Only the removal of the third column reduces R², so Theil's measure is the R² without it.
    assert theil == pytest.approx(compute_r2(X[:, :2], y), rel=1e-8)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_vif_is_accurate_when_squares_overflow(unit):
    X = np.random.default_rng(0).normal(size=(30, 4)) @ np.triu(np.ones((4, 4)))
    np.testing.assert_allclose(diagnose(X * unit).vif, np.linalg.inv(np.corrcoef(X.T)).diagonal())
