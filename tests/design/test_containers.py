import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from definitions import make_correlated_data, save_and_load
from numpy.testing import assert_allclose, assert_array_equal

import ridgekit as rk

RNG = np.random.default_rng(0)
X, Y, NAMES = RNG.normal(size=(30, 3)), RNG.normal(size=30), ["x0", "x1", "x2"]
FRAME = pd.DataFrame(X, columns=NAMES)
CONTAINERS = {
    "numpy": np.asarray,
    "list": np.ndarray.tolist,
    "masked": lambda x: np.ma.array(np.nan_to_num(x, posinf=np.inf), mask=np.isnan(x)),
    "pandas": lambda x: pd.DataFrame(x, columns=NAMES),
    "polars": lambda x: pl.DataFrame(x, NAMES, orient="row"),
    "arrow": lambda x: pa.table(list(x.T), NAMES),
    "dict": lambda x: dict(zip(NAMES, x.T, strict=True)),
}
for_each_container = pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)


def corrupt_entry(value, dtype=float):
    x = X.astype(dtype)
    x[7, 1] = value
    return x


def solve_normal_equations(x, y, k=0.1):
    centered = x - x.mean(axis=0)
    gram = centered.T @ centered
    return np.linalg.solve(gram + k * np.diag(gram.diagonal()), centered.T @ y)


@for_each_container
def test_fit_matches_definition_and_input_is_unmodified(container):
    x, y = X.copy(), Y.copy()
    fit = rk.fit(container(x), y, k=0.1)
    assert_allclose(fit.coef, solve_normal_equations(X, Y))
    assert_allclose(fit.predict(container(x)), X @ fit.coef + fit.intercept)
    assert_array_equal(np.c_[x, y], np.c_[X, Y])


def test_formulas_and_files(tmp_path):
    FRAME.assign(y=Y).to_csv(path := tmp_path / "rows.csv", index=False)
    for fit in (
        rk.fit("y ~ .", data=path, k=0.1),
        rk.fit(path, "y", k=0.1),
        rk.fit(FRAME.assign(y=Y), "y", k=0.1),
    ):
        assert_allclose(fit.coef, solve_normal_equations(X, Y))


@for_each_container
def test_incomplete_rows_can_be_dropped(container):
    fit = rk.fit(container(corrupt_entry(np.nan)), Y, k=0.1, missing="drop")
    assert_allclose(fit.coef, solve_normal_equations(np.delete(X, 7, 0), np.delete(Y, 7)))
    assert fit.notes[0] == "1 of 30 rows was dropped for missing values in x1 (1)."
    assert np.flatnonzero(np.isnan(fit.predict(container(corrupt_entry(np.nan))))).tolist() == [7]


@for_each_container
@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (corrupt_entry(np.nan), Y, {}, "'x1' has a missing value.* row 7"),
        (corrupt_entry(np.inf), Y, {}, "'x1' is infinite in row 7"),
        (corrupt_entry(np.inf), Y, {"missing": "drop"}, "'x1' is infinite in row 7"),
        (X, corrupt_entry(np.nan)[:, 1], {}, "(response|'y).* missing value.* row 7"),
        (X, Y[1:], {}, "30 rows, but y has 29"),
        (X[:1], Y[:1], {}, "Too few rows"),
        (X, Y, {"k": -1}, "k cannot be negative"),
        (X, Y, {"k": "gvc"}, "'gvc'"),
    ],
)
def test_invalid_input_error_names_the_cause(container, x, y, options, message):
    with pytest.raises(rk.RidgeError, match=message):
        rk.fit(container(x), y, **options)


@pytest.mark.parametrize("container", ["numpy", "list", "pandas", "dict"])
def test_non_numeric_entry_error_names_column_row_and_value(container):
    with pytest.raises(rk.RidgeError, match=r"(?=.*'x1')(?=.*'oops')(?=.*row 7)"):
        rk.fit(CONTAINERS[container](corrupt_entry("oops", object)), Y)


def test_mismatched_indexes_are_rejected():
    with pytest.raises(rk.RidgeError, match="indexes of the table and y differ"):
        rk.fit(FRAME, pd.Series(Y)[::-1])


def test_new_rows_are_matched_by_name():
    fit = rk.fit(FRAME, Y, k=0.1)
    expected = X @ fit.coef + fit.intercept
    assert_allclose(fit.predict(FRAME[NAMES[::-1]].assign(extra="text")), expected)
    for row in (X[0], FRAME.iloc[0][::-1], FRAME.iloc[0][::-1].to_dict()):
        assert_allclose(fit.predict(row), expected[:1])
    assert fit.predict(FRAME[:0]).shape == fit.predict(X[:0]).shape == (0,)
    with pytest.raises(rk.RidgeError, match="needs the column 'x2'"):
        fit.predict(FRAME[NAMES[:2]])


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow"])
def test_responses_retain_their_names(container):
    assert rk.fit(X[:, :2] ** 2, CONTAINERS[container](X), k=1).responses == NAMES


def test_numeric_column_labels_are_names():
    X, y = make_correlated_data(30, 3)
    table = pd.DataFrame(X, columns=[2, 0, 1.5])
    m = rk.fit(table, y, k=1, unpenalized=[2], towards={1.5: 9})
    assert_allclose(m.coef, rk.fit(X, y, k=1, unpenalized=[True, False, False], towards=[0, 0, 9]).coef)
    assert_allclose(m.predict(table.iloc[0].sort_index()), m.predict(X[:1]))


def test_one_row_with_a_date():
    table = pd.DataFrame(
        {"day": pd.date_range("2020", periods=5), "x": [1, 3, 2, 5, 4], "y": [1, 2, 4, 4, 7]}
    )
    m = rk.fit(table, "y", k=0.1)
    assert_allclose(m.predict(table.iloc[2]), m.predict(table)[2])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_large_integer_ids_with_missing_value_stay_distinct(library):
    X, y = make_correlated_data(60, 1)
    ids, columns = [None, *(2**55 + i // 3 for i in range(1, 60))], {"x": X[:, 0], "y": y}
    table = (
        pd.DataFrame(columns | {"g": pd.array(ids)})
        if library == "pandas"
        else pl.DataFrame(columns | {"g": ids})
    )
    assert len(rk.fit("y ~ C(g)", data=table).names) == 19
    for m in (
        rk.fit("y ~ x", data=table, groups="g"),
        rk.fit("y ~ x", data=table, groups=table["g"]),
        rk.fit(X, y, groups=table["g"], missing="drop"),
    ):
        assert "20 groups" in m.overall_test.name


@pytest.mark.parametrize("source", ["csv", "parquet", "frame", "dask"])
def test_missing_code_is_matched_by_value_and_saved(source, tmp_path):
    X, y = make_correlated_data(30, 2)
    clean = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).mask(np.eye(30, 3, dtype=bool))
    data = with_missing_codes = clean.fillna(-999.0)
    if source in ("csv", "parquet"):
        getattr(with_missing_codes, f"to_{source}")(data := tmp_path / "rows", index=False)
    data = dd.from_pandas(with_missing_codes, npartitions=2) if source == "dask" else data
    m, expected = rk.fit("y ~ .", data=data, read={"na": "-999"}), rk.fit("y ~ .", data=clean)
    assert_allclose(save_and_load(m).predict(with_missing_codes), expected.predict(clean))
    assert_allclose(m.predict_interval(data), expected.predict_interval(clean))


def test_predictions_stay_aligned_with_file_rows(write_csv):
    table = {"cover": ["none", "total"] * 3, "x": [1, 2, 3, 5, 4, 9], "y": [1, 3, 2, 6, 4, 8]}
    m = rk.fit(table, "y", k=0.1)
    first, last = m.predict({"cover": ["none", "total"], "x": [3, 2]})
    assert_allclose(m.predict(write_csv("cover,x\nnone,3\n,\n\ntotal,2\n,\n")), [first, np.nan, last])


def test_array_model_does_not_skip_empty_column(write_csv):
    m = rk.fit(*make_correlated_data(20, 3))
    with pytest.raises(rk.RidgeError, match="has 4 columns"):
        m.predict(write_csv("a,b,c,y\n,1,2,3\n,4,5,6\n"))
    assert_allclose(m.predict(write_csv("a,b,c\n1,2,3\n4,,6\n")), [m.predict([1, 2, 3])[0], np.nan])


def test_dask_rejects_unused_column_inferred_from_first_partitions():
    table = pd.DataFrame(
        {"who": [f"s{i % 10_000}" for i in range(20_000)], "x": np.arange(20_000) % 7, "y": 1.0}
    )
    with pytest.raises(rk.RidgeError, match="first partitions 'who'"):
        rk.fit("y ~ .", data=dd.from_pandas(table, npartitions=4))
