"""Imputation, per-target rows, unseen levels and unused columns."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from definitions import save_and_load
from numpy.testing import assert_allclose, assert_array_equal
from regressions import make_regression
from scipy import sparse

import ridgekit as rk
from ridgekit.io import files, formats
from ridgekit.solvers.folds import Splits, iter_fold_errors


def generate_incomplete_data(n, p, missing_fraction=0.15, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + np.linspace(0, 3, n)[:, None] + 100 * (np.arange(p) == 1)
    y = x @ rng.normal(size=p) + rng.normal(size=n)
    x[:, 1:][rng.random((n, p - 1)) < missing_fraction] = np.nan
    return x, y


def compute_weighted_means(x, w):
    return w @ np.nan_to_num(x) / (w @ ~np.isnan(x))


def impute_means(x, means):
    return np.where(np.isnan(x), means, x)


@pytest.mark.parametrize(
    "container", [np.array, sparse.csr_array, pd.DataFrame, lambda x: da.from_array(x, 17)]
)
def test_missing_values_are_imputed_with_training_means(container):
    (x, y), w, new = (
        generate_incomplete_data(60, 4),
        np.arange(60.0) % 3,
        generate_incomplete_data(5, 4, 0.5, seed=1)[0],
    )
    new[0, 0], means = np.nan, compute_weighted_means(x, w)
    m = rk.fit(container(x), y, weights=w, missing="impute", k=0.1)
    expected = rk.fit(impute_means(x, means), y, weights=w, k=0.1)
    assert_allclose(m.coef, expected.coef)
    for model in (m, save_and_load(m)):
        for rows in (container(new), pd.DataFrame(new)):
            assert_allclose(np.asarray(model.predict(rows)), expected.predict(impute_means(new, means)))
    counts = m._model.schema.counts
    assert (counts.used, sum(counts.imputed_by_column.values())) == (40, np.isnan(x[w > 0]).sum())


@pytest.mark.parametrize("shape", [(90, 5), (24, 40)])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array, lambda x: dd.from_array(x, 11)])
def test_each_fold_is_imputed_with_its_own_means(shape, container):
    (x, y), w, ks = generate_incomplete_data(*shape), 1.0 + np.arange(shape[0]) % 3, np.array([0.01, 1.0])
    fold_ids = np.arange(len(y)) * 3 // len(y)
    x[:, 2], x[:, 3] = np.where(fold_ids == 0, x[:, 2], np.sin(y)), np.where(np.isnan(x[:, 3]), np.nan, 0.0)
    x[0, 2], x[1, 3], x[-1, 3] = np.nan, 1.0, np.nan  # missing in one fold only, and a rare value
    problem = make_regression(container(x), y, weights=w, missing="impute").problem
    actual = iter_fold_errors(problem.sample.rows, Splits(fold_ids), problem.penalty, ks, shape[1], 1)
    for fold_id, (_, errors) in enumerate(actual):
        train = fold_ids != fold_id
        imputed = impute_means(x, compute_weighted_means(x[train], w[train]))
        for k, error in zip(ks, errors[:, 0], strict=True):
            predicted = rk.fit(imputed[train], y[train], weights=w[train], k=k).predict(imputed[~train])
            assert_allclose(error, w[~train] @ (y[~train] - predicted) ** 2, rtol=1e-8)


@pytest.fixture
def houses():
    x, y = generate_incomplete_data(80, 3)
    pool = np.where(np.arange(80) % 10 < 7, None, np.tile(["large", "small"], 40))
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "pool": pool, "y": y})


@pytest.mark.parametrize("source", ["frame", "dask", "stream"])
@pytest.mark.parametrize("formula", ["y ~ .", "y ~ a + log(b) + a:pool", "y ~ a + b + c"])
def test_default_imputes_if_most_rows_would_be_dropped(houses, source, formula, tmp_path, monkeypatch):
    data = houses = houses.assign(c=np.where(houses.pool.isna(), np.nan, np.arange(80.0) % 7))
    if source == "stream":
        monkeypatch.setattr(files, "STREAMING_THRESHOLD_BYTES", 0)
        monkeypatch.setattr(formats, "CHUNK_BYTES", 2**10)
        houses.to_csv(data := tmp_path / "houses.csv", index=False)
    m = rk.fit(formula, data=dd.from_pandas(data, npartitions=3) if source == "dask" else data, k=0.1)
    imputed = houses.fillna({"b": houses.b.mean(), "c": houses.c.mean(), "pool": "none"})
    assert m.n == 80
    assert_allclose(save_and_load(m).predict(houses), rk.fit(formula, data=imputed, k=0.1).predict(imputed))
    assert "imputed" in m.notes[0]


def test_rows_are_dropped_if_half_remain_or_on_request(houses):
    assert rk.fit("y ~ a + b", data=houses).n == houses.b.notna().sum()
    assert rk.fit("y ~ .", data=houses, missing="drop").n == len(houses.dropna())
    houses.loc[houses.pool.isna(), "y"] = np.nan
    assert rk.fit("y ~ .", data=houses).n == len(houses.dropna())


@pytest.mark.parametrize("source", ["array", "frame", "dask"])
def test_each_target_is_fitted_to_its_complete_rows(source):
    rng = np.random.default_rng(0)
    x, y, groups = rng.normal(size=(60, 2)), rng.normal(size=(60, 4)), np.arange(60) // 4
    y[:25, [0, 2]] = y[::3, 1] = y[0] = x[50, 0] = np.nan
    data = pd.DataFrame(np.c_[x, y], columns=list("abpqrs"))
    arguments = (
        (x, y) if source == "array" else (dd.from_pandas(data, 3) if source == "dask" else data, list("pqrs"))
    )
    regression = make_regression(*arguments, missing="drop", groups=groups, separate_targets=True)
    assert [targets.tolist() for targets, _ in regression.parts] == [[0, 2], [1], [3]]
    assert (regression.schema.counts.dropped, regression.schema.counts.used) == (2, 58)
    for targets, problem in regression.parts:
        single_target_problem = make_regression(x, y[:, targets], missing="drop", groups=groups).problem
        assert_allclose(
            problem.spectrum.compute_rss(np.ones(len(targets))),
            single_target_problem.spectrum.compute_rss(np.ones(len(targets))),
        )
        assert_array_equal(problem.sample.groups, single_target_problem.sample.groups)
        fold_ids, p = Splits(problem.sample.groups % 2), problem.penalty
        actual, expected = (
            next(iter_fold_errors(item.sample.rows, fold_ids, p, np.ones(1), 2, len(targets)))[1]
            for item in (problem, single_target_problem)
        )
        assert_allclose(actual, expected)


@pytest.fixture
def shops():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=60), "town": np.tile(list("abcd"), 15)})
    return table.assign(y=table.x + np.tile([0, 1, 5, 2], 15) + rng.normal(size=60))


NEW_ROWS = pd.DataFrame({"x": 2.0, "town": list("abcdz")})


@pytest.mark.parametrize("formula", ["y ~ x + town", "y ~ x * town", "y ~ x + re(town)"])
def test_unseen_level_of_penalized_factor_gets_prior_mean(shops, formula):
    m = (
        save_and_load(rk.fit(formula, data=shops, k=0.3))
        if "re" not in formula
        else rk.fit(formula, data=shops, k=0.3)
    )
    with pytest.warns(UserWarning, match="'z' in row 4.*prior mean"):
        actual = m.predict(NEW_ROWS)
    solution = m._model.solution
    assert_allclose(actual[4], solution.intercepts[0] + 2 * solution.slopes[0, 0])
    assert_allclose(actual[:4], m.predict(NEW_ROWS[:4]))
    with pytest.warns(UserWarning, match="prior mean"):
        (rows,) = m._model.schema.iter_new_rows(NEW_ROWS)
    assert_array_equal(
        rows.compute_prior_variance(np.ones(rows.x.shape[1])), [0, 0, 0, 0, 5 if "*" in formula else 1]
    )


@pytest.mark.parametrize("options", [{"unpenalized": "town"}, {"coding": "treatment"}])
def test_unseen_level_without_prior_predicts_nan_for_its_row(shops, options):
    m = rk.fit(shops, "y", k=0.3, **options)
    with pytest.warns(UserWarning, match="no prediction for 1 row"):
        assert_allclose(m.predict(NEW_ROWS[::-1]), [np.nan, *m.predict(NEW_ROWS[3::-1])])


@pytest.mark.parametrize(
    ("name", "values", "is_retained"),
    [
        ("Id", np.arange(1, 61), False),
        ("patient_id", 7 * np.arange(60) + 1000, False),
        ("No.", np.arange(60, 0, -1), False),
        ("t", np.arange(1, 61), True),
        ("Year", np.arange(1947, 2007), True),
        ("acid", np.arange(1, 61), True),
        ("index", np.arange(60) * 3 + 100, True),
        ("site_id", np.arange(60) // 3, True),
        ("name", [f"n{i % 54}" for i in range(60)], False),
        ("pair", [f"n{i % 30}" for i in range(60)], True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_row_counters_and_identifiers_are_excluded(shops, name, values, is_retained):
    table = shops.assign(**{name: values})
    schema = rk.fit("y ~ .", data=table, k=1)._model.schema
    assert (name in schema.encoder.inputs, name in schema.unused_columns) == (is_retained, not is_retained)
    assert name in rk.fit(f"y ~ . + `{name}`", data=table, k=1)._model.schema.encoder.inputs


def test_identifier_with_duplicates_only_in_dropped_rows_is_excluded(shops):
    table = shops.assign(who=[f"n{i}" for i in range(35)] + ["unknown"] * 25)
    table.loc[35:, "y"] = table.loc[3, "who"] = None
    m = rk.fit("y ~ .", data=table, k=1)
    assert_allclose(m.coef, rk.fit("y ~ .", data=shops[:35], k=1).coef)
    assert "Column 'who' was left out: it only names the rows." in m.notes
