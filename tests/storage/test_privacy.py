"""By default a model file has no statistic of fewer than five rows, apart from the coefficients."""

import json
import pickle
import re
import warnings

import numpy as np
import pytest
from definitions import make_correlated_data, save_and_load
from numpy.testing import assert_allclose, assert_array_equal

import ridgekit as rk
from ridgekit.errors import NotAvailableError
from ridgekit.sklearn import RidgeRegressor


def save_and_read_arrays(model, directory, **options):
    model.save(directory / "model", **options)
    with np.load(directory / "model") as file:
        return {name: file[name] for name in file if name != "model.json"}


def contains_row_space(arrays, X):
    """Return whether the file's p-vectors span the centered rows, which determines sparse rows."""
    p, centered = X.shape[1], X - X.mean(axis=0)
    vectors = np.vstack(
        [a if a.shape[-1] == p else a.T for a in map(np.atleast_2d, arrays.values()) if p in a.shape]
    )
    residuals = centered.T - vectors.T @ np.linalg.lstsq(vectors.T, centered.T)[0]
    return np.linalg.norm(residuals) < 0.5 * np.linalg.norm(centered)


def test_wide_cross_products_are_saved_only_on_request(seeded_rng, tmp_path):
    X = (seeded_rng.random((50, 3000)) < 0.02).astype(float)
    model = rk.fit(X, X[:, :40].sum(axis=1) + seeded_rng.normal(size=50))
    assert not contains_row_space(save_and_read_arrays(model, tmp_path), X)
    assert contains_row_space(save_and_read_arrays(model, tmp_path, cross_products=True), X)
    assert_allclose(rk.load(tmp_path / "model").at(2.0).coef, model.at(2.0).coef, atol=1e-10)


def make_singleton_level_table(rng):
    g = np.where(np.arange(80) == 5, "alone", rng.choice(["a", "b"], 80))
    return {"x": rng.normal(size=80), "g": g, "y": rng.normal(size=80), "site": np.arange(80) // 4}


def list_column_arrays(model, directory):
    """Return the names of the saved arrays that have an axis of the columns or of the coefficients."""
    lengths = {len(model.penalty_factors), len(model.names), len(model.names) + 1}
    arrays = save_and_read_arrays(model, directory)
    return {name.rpartition("/")[2] for name, array in arrays.items() if lengths & {*array.shape}}


@pytest.mark.parametrize("options", [{}, {"groups": "site"}, {"unpenalized": "x"}, {"weights": "site"}])
def test_singleton_level_leaves_only_statistics_of_the_whole_fit(seeded_rng, tmp_path, options):
    table = make_singleton_level_table(seeded_rng)
    model = rk.fit("y ~ x + g", data=table, **options)
    loaded = save_and_load(save_and_load(model))
    assert_array_equal(loaded.predict(table), model.predict(table))
    assert_allclose([loaded.r2, loaded.edf, loaded.held_out.r2], [model.r2, model.edf, model.held_out.r2])
    assert loaded.overall_test == model.overall_test
    for query in (
        loaded.summary,
        loaded.conf_int,
        lambda: loaded.at(1.0),
        lambda: loaded.predict_interval(table),
    ):
        with pytest.raises(NotAvailableError, match="cross_products=True"):
            query()


@pytest.mark.parametrize("coding", ["full", "treatment"])
@pytest.mark.parametrize("level", ["a site", "z site"])
@pytest.mark.parametrize("row_count", [1, 2, 4])
def test_small_site_is_not_in_the_file(seeded_rng, tmp_path, row_count, level, coding):
    age, income = seeded_rng.uniform(20, 80, 200).round(3), seeded_rng.uniform(1000, 9000, 200).round(3)
    site = np.where(np.arange(200) < row_count, level, seeded_rng.choice(["b", "c"], 200))
    table = {"site": site, "age": age, "income": income, "y": seeded_rng.normal(size=200) + age / 20}
    model = rk.fit("y ~ site * (age + income)", data=table, coding=coding)
    assert list_column_arrays(model, tmp_path) == {"slopes"}
    with np.load(tmp_path / "model") as file:
        header = file["model.json"].decode()
    assert json.loads(header)["summary"] == []
    assert not re.search(f"{age[0]:.3f}|{income[0]:.3f}", header)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial"])
@pytest.mark.parametrize("kind", ["indicator", "complement", "difference"])
@pytest.mark.parametrize(("row_count", "is_safe"), [(2, False), (4, False), (5, True)])
def test_cross_products_need_five_rows_in_every_direction(
    seeded_rng, tmp_path, family, kind, row_count, is_safe
):
    X, indicator = (
        seeded_rng.normal(size=(400, 11)),
        np.arange(400) % 50 + 50 * (np.arange(400) >= 50 * row_count) == 3,
    )
    X[:, 0] = {"indicator": indicator, "complement": 1 - indicator, "difference": X[:, 1] + indicator}[kind]
    model = rk.fit(X, seeded_rng.integers(2 + (family == "multinomial"), size=400), family=family, k=1.0)
    assert ("root" in list_column_arrays(model, tmp_path)) == is_safe
    for source in () if is_safe else (model, save_and_load(model, cross_products=True)):
        assert list_column_arrays(source, tmp_path) == {"slopes"}


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_wide_file_has_only_slopes_for_each_column(seeded_rng, tmp_path, family):
    X = (seeded_rng.random((30, 3000)) < seeded_rng.uniform(0.02, 0.5, 3000)).astype(float)
    model = rk.fit(X, np.arange(30) % 2 * 1.0, family=family)
    assert list_column_arrays(model, tmp_path) == {"slopes"}


@pytest.mark.parametrize(("family", "y"), [("gaussian", [0.0, 0.0]), ("multinomial", [0, 1])])
def test_rare_response_value_omits_cross_products(seeded_rng, tmp_path, family, y):
    y = np.resize(y, 100)
    y[40:42] = 2
    model = rk.fit(seeded_rng.normal(size=(100, 9)), y, family=family, k=1.0)
    assert list_column_arrays(model, tmp_path) == {"slopes"}


@pytest.mark.parametrize(("missing_count", "is_safe"), [(1, False), (5, True)])
def test_targets_whose_rows_nearly_coincide_omit_cross_products(seeded_rng, tmp_path, missing_count, is_safe):
    X, Y = seeded_rng.normal(size=(100, 7)), seeded_rng.normal(size=(100, 2))
    Y[:missing_count, 0] = np.nan
    assert ("parts/0/root" in save_and_read_arrays(rk.fit(X, Y, missing="drop"), tmp_path)) == is_safe


def test_saving_only_the_coefficients_warns_unless_requested(seeded_rng, tmp_path):
    model = rk.fit("y ~ x + g", data=make_singleton_level_table(seeded_rng))
    with pytest.warns(UserWarning, match="no default intervals") as caught:
        model.save(tmp_path / "model")
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        model.save(tmp_path / "model", cross_products=False)


def test_stream_with_a_rare_indicator_omits_cross_products(seeded_rng, tmp_path):
    X = seeded_rng.normal(size=(100, 7))
    X[:, 0] = np.arange(100) == 3
    stream = rk.Stream()
    stream.add(X, seeded_rng.normal(size=100))
    assert list_column_arrays(stream.fit(), tmp_path) == {"slopes"}


def test_summary_is_saved_if_it_displays_no_small_group(seeded_rng):
    table = {"x": seeded_rng.normal(size=90), "g": np.arange(90) // 3, "y": seeded_rng.normal(size=90)}
    model = rk.fit("y ~ x + re(g)", data=table)
    loaded = save_and_load(model)
    assert loaded.summary().to_latex() == model.summary().to_latex()
    with pytest.raises(NotAvailableError, match="cross_products=True"):
        loaded.conf_int()


def test_held_out_prediction_intervals_of_a_wide_model_have_nominal_coverage(seeded_rng):
    X = make_correlated_data(460, 150, rho=0.8)[0]
    Y = X @ seeded_rng.normal(0, 0.1, (150, 20)) + seeded_rng.normal(size=(460, 20))
    model = rk.fit(X[:60], Y[:60])
    loaded = save_and_load(model)
    assert str(loaded.summary()) == str(model.summary())
    with pytest.raises(NotAvailableError, match='method="held-out"'):
        loaded.predict_interval(X[60:])
    actual, expected = loaded.predict_interval(X[60:], method="held-out"), model.predict_interval(X[60:])
    y_true = Y[60:].T.ravel()
    assert 0.93 < np.mean((actual.lower < y_true) & (y_true < actual.upper)) < 0.975
    assert np.mean(actual.upper - actual.lower) < 1.1 * np.mean(expected.upper - expected.lower)


def test_estimator_pickle_excludes_wide_rows(seeded_rng):
    X, y = seeded_rng.normal(size=(30, 2000)), seeded_rng.normal(size=30)
    saved = pickle.dumps(estimator := RidgeRegressor().fit(X, y))
    assert len(saved) < X.nbytes / 2
    assert_array_equal(pickle.loads(saved).predict(X), estimator.predict(X))


@pytest.mark.parametrize(("overlap", "is_safe"), [(0, True), (1, False), (5, True)])
def test_cross_product_of_two_columns_needs_five_rows(seeded_rng, tmp_path, overlap, is_safe):
    X = seeded_rng.uniform(1, 9, size=(100, 3))
    X[50:, 0], X[:, 1] = 0, np.arange(100) >= 50 - overlap
    model = rk.fit(X, seeded_rng.normal(size=100))
    for source in (model, save_and_load(model, cross_products=True)):
        arrays = save_and_read_arrays(source, tmp_path)
        assert "parts/0/lengths" in arrays
        assert ("parts/0/root" in arrays) == is_safe
