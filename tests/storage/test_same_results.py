"""For every kind of model, each public result after saving or pickling equals the live one or raises."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from definitions import save_and_load
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from public_results import assert_equal_or_raises, list_readers, read_result

import ridgekit as rk

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FAMILIES = ("gaussian", "gaussian", "targets", "incomplete targets", "binomial", "poisson", "multinomial")
SHAPES = ((90, 4), (30, 18), (24, 50))
COLUMNS = (
    "normal",
    "heavy-tailed",
    "sparse",
    "factor",
    "many levels",
    "rare level",
    "spline",
    "random effect",
)
PENALTIES = ("default", "fixed", "bands", "bounds", "smooth", "unpenalized", "no intercept")
DESIGNS = ("independent", "weights", "counts", "groups", "series", "replicates")
FORMULAS = {
    "factor": "g",
    "many levels": "g",
    "rare level": "x0 * g",
    "spline": "s(t)",
    "random effect": "re(g)",
}


def fit_case(family, shape, columns, penalty, design):
    """Return a fit under heteroscedastic noise, and three rows to predict."""
    rng, (n, p) = np.random.default_rng(0), shape
    X = rng.standard_t(2, (n, p)) if columns == "heavy-tailed" else rng.normal(size=(n, p))
    noise = rng.normal(size=(n, 3)) * np.exp(X[:, :1].clip(-2, 2) / 2)
    if design == "replicates":
        X, noise = np.repeat(X[::3], 3, axis=0) + X / 100, np.repeat(noise[::3], 3, axis=0)
    Y = X[:, 1:2].clip(-2, 2) + noise
    Y[: 6 * (family == "incomplete targets"), 0] = np.nan
    y = {
        "gaussian": Y[:, 0],
        "binomial": Y[:, 0] > 0,
        "poisson": np.floor(np.exp(Y[:, 0].clip(None, 4) / 2)),
        "multinomial": np.digitize(Y[:, 0], [-0.5, 0.5]),
    }.get(family, Y)
    options = {
        "fixed": {"k": 0.5},
        "bands": {"bands": {"a": [0, 1], "b": list(range(2, p))}},
        "bounds": {"lower": {0: 0, 2: 0, 3: 0}},
        "smooth": {"smooth": 1},
        "unpenalized": {"unpenalized": [1]},
        "no intercept": {"intercept": False},
    }.get(penalty, {}) | {
        "weights": {"weights": rng.uniform(0.2, 3, n)},
        "counts": {"weights": 1 + np.arange(n) % 3, "counts": True},
        "groups": {"groups": np.arange(n) // 3},
        "series": {"serial": True},
    }.get(design, {})
    options |= {"missing": "drop"} if "targets" in family else {"family": family}
    if columns not in FORMULAS:
        return rk.fit(sp.csr_array(X) if columns == "sparse" else X, y, **options), X[:3]
    levels = np.where(
        (np.arange(n) == 7) & (columns == "rare level"),
        "z",
        np.array([*"abcdefghijkl"])[np.arange(n) % (12 if columns == "many levels" else 3)],
    )
    table = pd.DataFrame(X).add_prefix("x").assign(g=levels, t=rng.uniform(size=n))
    responses = pd.DataFrame(y).add_prefix("y")
    formula = f"{' + '.join(responses)} ~ {' + '.join(table.columns[:p])} + {FORMULAS[columns]}"
    return rk.fit(formula, data=table.join(responses), **options), table[:3]


def list_unavailable_results(model, restored, new):
    """Assert that each result of `restored` is that of `model` or an error, and return the errors' names."""
    return {
        name
        for name, reader in list_readers(new).items()
        # Targets that were tuned together are tuned separately once loaded.
        if name != "at(reml)" or len(model.responses) == 1
        if isinstance(actual := read_result(reader, restored), rk.RidgeError)
        or assert_equal_or_raises(actual, read_result(reader, model), name)
    }


@settings(
    max_examples=20, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.tuples(*map(st.sampled_from, (FAMILIES, SHAPES, COLUMNS, PENALTIES, DESIGNS))),
    st.sampled_from([None, True, False]),
)
def test_each_loaded_result_is_the_same_or_raises(case, cross_products):
    try:
        model, new = fit_case(*case)
    except rk.RidgeError:
        return  # the combination of options is refused
    loaded = save_and_load(model, cross_products=cross_products)
    assert not list_unavailable_results(model, loaded, new) & {"k", "coef", "predict", "notes"}


@pytest.mark.parametrize(
    "case",
    [
        ("gaussian", (90, 4), "normal", "bands", "independent"),
        ("gaussian", (90, 4), "normal", "bounds", "independent"),
        ("gaussian", (90, 4), "spline", "default", "independent"),
        ("gaussian", (24, 50), "normal", "default", "groups"),
        ("binomial", (24, 50), "normal", "bands", "independent"),
        ("binomial", (90, 4), "normal", "default", "replicates"),
    ],
)
def test_summary_and_overall_test_are_saved(case):
    model, new = fit_case(*case)
    loaded = save_and_load(save_and_load(model))
    assert not list_unavailable_results(model, loaded, new) & {"summary", "overall_test", "held_out"}


def test_duplicate_rows_are_known_after_a_band_is_switched_off():
    model, new = fit_case("gaussian", (24, 50), "random effect", "bands", "counts")
    assert "at(reml)" not in list_unavailable_results(model, save_and_load(model, cross_products=True), new)


@pytest.mark.parametrize(
    ("target_count", "saved"), [(40, {"conf_int(None)", "predict_interval"}), (520, {"conf_int(None)"})]
)
def test_many_targets_keep_their_intervals(seeded_rng, target_count, saved):
    X = seeded_rng.normal(size=(60, 2))
    model = rk.fit(X, seeded_rng.normal(size=(60, target_count)) * np.exp(X[:, :1]))
    loaded, readers = save_and_load(model), list_readers(X[:2])
    for name in ("conf_int(None)", "predict_interval", "predict_interval(mean)", "target(0).conf_int"):
        actual = read_result(readers[name], loaded)
        if name in saved or not isinstance(actual, rk.RidgeError):
            assert not assert_equal_or_raises(actual, read_result(readers[name], model), name)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_model_is_saved_and_pickled_after_its_file_is_deleted(monkeypatch, tmp_path, family):
    X = np.random.default_rng(0).normal(size=(90, 3))
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": (X[:, 0] + X[:, 2] > 0) * 1})
    monkeypatch.setattr("ridgekit.io.files.STREAMING_THRESHOLD_BYTES", 0)
    table.to_csv(tmp_path / "rows.csv", index=False)
    model = rk.fit("y ~ .", data=tmp_path / "rows.csv", family=family)
    original = rk.fit("y ~ .", data=table, family=family)
    (tmp_path / "rows.csv").unlink()
    for restored in (save_and_load(model), pickle.loads(pickle.dumps(model))):
        assert "could not be saved" in " ".join(restored.notes)
        for name, reader in list_readers(table[:3]).items():
            if name != "notes":
                has_raised = assert_equal_or_raises(
                    read_result(reader, restored), read_result(reader, original), name
                )
                assert not (has_raised and name in ("coef", "predict"))


def test_coefficients_are_saved_after_a_dask_source_is_deleted(seeded_rng, tmp_path):
    table = pd.DataFrame(seeded_rng.normal(size=(90, 2)), columns=["x", "y"])
    table.to_parquet(path := tmp_path / "rows.parquet")
    model = rk.fit("y ~ x", data=dd.read_parquet(path))
    path.unlink()
    assert (save_and_load(model).predict(table) == model.predict(table)).all()
