"""The findings of a diagnosis, especially for degenerate inputs on which other tools fail."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from regressions import make_regression

from ridgekit.diagnostics import describe_exact_dependencies, diagnose
from ridgekit.errors import InputError


def generate_normal_table(n, p, seed=0):
    return pd.DataFrame(
        np.random.default_rng(seed).normal(size=(n, p)), columns=[f"x{j + 1}" for j in range(p)]
    )


def render_and_validate(diagnosis):
    """Assert that every output format renders, in at most 100 columns of text. Return the text."""
    json.dumps(diagnosis.to_dict(), allow_nan=False)
    assert diagnosis.summary().to_html()
    assert list(diagnosis.summary().to_frame().index) == list(diagnosis.names)
    assert max(map(len, repr(diagnosis).splitlines())) <= 100
    return " ".join(repr(diagnosis).split())


def get_dependency_note(X, **options):
    problem = make_regression(X, needs_response=False, **options).problem
    note = describe_exact_dependencies(problem)
    assert problem.spectrum.rank
    assert describe_exact_dependencies(problem) == note
    return note


def test_cement_findings_and_remedies(cement):
    diagnosis = diagnose(cement, "y")
    assert diagnosis.findings[0].startswith(
        "Collinearity is severe: the VIF is above 10 for x4, x2, x3 and x1."
    )
    assert [set(dependency.columns) for dependency in diagnosis.dependencies] == [{"x1", "x2", "x3", "x4"}]
    assert list(diagnosis.drops.index) == ["x4"]
    assert "The VIFs are then x1 3.25, x3 3.14 and x2 1.06." in render_and_validate(diagnosis)
    assert_allclose(diagnosis.without("x2").vif, diagnose(cement[["x1", "x3", "x4"]]).vif)
    assert diagnosis.to_dict()["vif"] == diagnosis.vif.to_dict()


@pytest.mark.parametrize(("r2", "severity"), [(0.79, "none"), (0.81, "moderate"), (0.91, "severe")])
def test_severity_thresholds(r2, severity):
    a, b = np.array([1.0, 1, -1, -1]), np.array([1.0, -1, 1, -1])
    diagnosis = diagnose(np.column_stack([a, np.sqrt(r2) * a + np.sqrt(1 - r2) * b]))
    assert diagnosis.severity == severity
    assert bool(diagnosis.remedies) == (severity != "none")


def test_a_large_condition_number_alone_is_moderate():
    diagnosis = diagnose(
        generate_normal_table(2000, 100).to_numpy() + generate_normal_table(2000, 1, seed=1).to_numpy()
    )
    assert diagnosis.vif.max() < 5
    assert diagnosis.severity == "moderate"
    assert "spread over many columns" in render_and_validate(diagnosis)


def test_exact_sum_with_an_independent_column():
    X = generate_normal_table(100, 4).assign(x3=lambda t: t.x1 + t.x2)
    diagnosis = diagnose(X)
    assert list(np.isinf(diagnosis.vif)) == [True, True, True, False]
    assert diagnosis.vif["x4"] == pytest.approx(diagnose(X.drop(columns="x3")).vif["x4"])
    assert (diagnosis.severity, diagnosis.condition_number, diagnosis.rank, diagnosis.redundant) == (
        "exact",
        np.inf,
        3,
        ("x3",),
    )
    assert "x3 = x1 + x2." in render_and_validate(diagnosis)
    assert list(diagnosis.belsley_proportions.loc[np.inf]) == [0, 1, 1, 1, 0]
    assert diagnosis.after_drops.severity == "none"
    assert diagnosis.to_dict()["vif"]["x1"] == "inf"
    assert get_dependency_note(X).startswith("The columns x1, x2 and x3 are exactly dependent (x3 = x1 + x2)")


def test_disjoint_dependencies_are_reported_separately():
    X = generate_normal_table(60, 6)
    X = X.assign(
        f=32 + 1.8 * X.x1, copy=X.x2, near=X.x3 - 2 * X.x4 + 0.01 * generate_normal_table(60, 1, seed=1).x1
    )
    diagnosis = diagnose(X)
    assert [dependency.equation for dependency in diagnosis.dependencies[:2]] == [
        "f = 32 + 1.8·x1",
        "copy = x2",
    ]
    assert [(dependency.exact, set(dependency.columns)) for dependency in diagnosis.dependencies[2:]] == [
        (False, {"near", "x3", "x4"})
    ]
    assert "Then drop near" in render_and_validate(diagnosis)


def test_small_coefficient_in_exact_dependency_is_detected():
    diagnosis = diagnose(generate_normal_table(50, 4).assign(x3=lambda t: t.x1 + 1e-9 * t.x2))
    assert list(np.isinf(diagnosis.vif)) == [True, True, True, False]


def test_exact_dependency_among_timestamps():
    X = generate_normal_table(50, 3)
    X = X.assign(x1=1.7e12 + 1e6 * X.x1, x2=1e3 * X.x2).assign(end=lambda t: t.x1 + t.x2)
    assert list(np.isinf(diagnose(X).vif)) == [True, True, False, True]


@pytest.mark.parametrize("value", [7.0, 0.1, 0.0, 7e150])
def test_a_constant_column(value):
    X = generate_normal_table(40, 3).assign(x2=value)
    diagnosis = diagnose(X, generate_normal_table(40, 1, seed=1).x1)
    assert diagnosis.vif["x2"] == np.inf
    assert_allclose(diagnosis.vif.drop("x2"), diagnose(X.drop(columns="x2")).vif)
    assert diagnosis.correlation["x2"].isna().all()
    assert diagnosis.dependencies[0].constant == value
    assert "x2 is constant" in render_and_validate(diagnosis)
    assert get_dependency_note(X) is None


def test_single_column_and_all_constant_designs():
    diagnosis = diagnose(generate_normal_table(10, 1))
    assert_allclose([diagnosis.vif["x1"], diagnosis.condition_number], 1)
    assert "not a problem" in render_and_validate(diagnosis)
    diagnosis = diagnose(np.ones((10, 2)), np.ones(10))
    assert "x0 and x1 are constant" in render_and_validate(diagnosis)
    assert diagnosis.after_drops is None


def test_independent_columns_in_different_units():
    assert diagnose(generate_normal_table(5000, 2) * [1, 1e5]).condition_number == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("levels", ["abc", "cab"])
@pytest.mark.parametrize("level_count", [98, 998])
def test_rare_factor_level_does_not_inflate_gvif(levels, level_count):
    X = generate_normal_table(4 + 2 * level_count, 1).assign(
        g=np.repeat(list(levels), [4, level_count, level_count])
    )
    diagnosis = diagnose(X)
    assert (diagnosis.vif.max() > 10) == (levels == "abc")
    assert diagnosis.gvif["gvif"]["g"] == pytest.approx(diagnosis.vif["x1"])
    assert diagnosis.term_condition_number < 1.5
    assert (diagnosis.severity, diagnosis.dependencies) == ("none", ())
    assert "GVIF" in render_and_validate(diagnosis)
    assert get_dependency_note(X) is None


def test_factor_is_dropped_as_one_term():
    level = np.arange(90) % 3
    X = 0.1 * generate_normal_table(90, 4) + np.column_stack(
        [level == 1, level == 2, level == 1, level == 2]
    ) * [1, 1, 0, 0]
    X = X.assign(x3=X.x3 + (level == 1), x4=X.x4 + (level == 2), g=np.array(list("abc"))[level])
    diagnosis = diagnose(X)
    assert diagnosis.drops.index[0] == "g"
    assert diagnosis.drops["vif"]["g"] == pytest.approx(diagnosis.gvif["vif"]["g"])
    assert diagnosis.drops["largest_vif_after"]["g"] == pytest.approx(diagnosis.without("g").vif.max())
    dependency, design = diagnosis.dependencies[0], pd.get_dummies(X, drop_first=True, dtype=float)
    design.columns = diagnosis.names
    residual = design[dependency.column] - design[list(dependency.coefficients)] @ pd.Series(
        dependency.coefficients
    )
    assert residual.mean() == pytest.approx(dependency.constant)
    assert residual.std() < 0.25 * design[dependency.column].std()


def test_all_dummies_and_an_intercept():
    X = pd.get_dummies(np.repeat(list("abc"), 8), dtype=float)
    assert "c = 1 - a - b" in get_dependency_note(X)
    assert get_dependency_note(X, intercept=False) is None
    assert "no intercept" in render_and_validate(diagnose(X, intercept=False))


@pytest.mark.parametrize("shape", [(10, 10), (20, 50), (2, 3)])
def test_too_few_rows(shape):
    X = generate_normal_table(*shape)
    diagnosis = diagnose(X, np.arange(shape[0]))
    assert (diagnosis.severity, diagnosis.rank, diagnosis.condition_number) == ("exact", shape[0] - 1, np.inf)
    assert np.isinf(diagnosis.vif).all()
    assert "too few rows" in render_and_validate(diagnosis)
    assert diagnosis.belsley_indices[-1] == np.inf
    assert get_dependency_note(X) is None


def test_identified_column_of_wide_data_has_finite_vif():
    base_columns = generate_normal_table(8, 3)
    X = np.column_stack(
        [base_columns[["x1", "x2"]] @ generate_normal_table(2, 12).to_numpy(), base_columns.x3]
    )
    assert_allclose(diagnose(X).vif, [*[np.inf] * 12, diagnose(base_columns).vif["x3"]])


def test_wide_data_has_short_summary_and_forms_no_square_matrix():
    X = np.random.default_rng(0).normal(size=(30, 8000))
    tracemalloc.start()
    try:
        text, peak = repr(diagnose(X)), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8000**2
    assert len(text.splitlines()) < 60


def test_summary_of_many_dependencies_is_truncated():
    base = generate_normal_table(300, 40).to_numpy()
    diagnosis = diagnose(np.hstack([base, base + 0.01 * generate_normal_table(300, 40, seed=1).to_numpy()]))
    assert len(diagnosis.drops) == 25
    assert all(len(dependency.columns) == 2 for dependency in diagnosis.dependencies)
    assert "still high" in render_and_validate(diagnosis)
    assert len(repr(diagnosis).splitlines()) < 90


def test_invalid_input_raises_immediately(cement):
    X = cement.to_numpy(float)
    X[3, 1] = np.inf
    with pytest.raises(InputError, match="x1"):
        diagnose(X)
    diagnosis = diagnose(cement, "y")
    with pytest.raises(InputError, match="not a predictor"):
        diagnosis.without("x9")
    with pytest.raises(InputError, match="at least one"):
        diagnosis.without(*diagnosis.names)
    with pytest.raises(InputError, match="vif_limit"):
        diagnosis.ridge_k(0)
