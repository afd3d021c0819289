import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import ridgekit as rk
from ridgekit import stream as stream_module
from ridgekit.errors import InputError, NotAvailableError, TooLargeError


def generate_data(n=700, p=5, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + 3 * rng.normal(size=(n, 1)) + np.arange(p)
    return x, x @ rng.normal(size=p) + 4 * rng.normal(size=n)


def build_stream(boundaries, *arrays, formula=None, **options):
    stream = rk.Stream(formula, **options)
    for start, stop in pairwise([0, *boundaries, arrays[0].shape[0]]):
        stream.add(*(a[start:stop] for a in arrays))
    return stream


def assert_same_fit(fit, expected, rtol=1e-9):
    assert (fit.n, fit.names) == (expected.n, expected.names)
    for name in ("k", "coef", "intercept", "edf", "sigma2"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol, 1e-12, err_msg=name)


@pytest.fixture
def table():
    x, y = generate_data(600, 2)
    labels = np.repeat(["c", "a", "b"], 200)
    g = pd.Categorical(labels, ["never", "a", "b", "c"])
    return pd.DataFrame({"u": x[:, 0], "v": np.exp(x[:, 1] / 5), "g": g, "y": y + 3 * (labels == "a")})


@pytest.mark.parametrize(
    "boundaries", [[], [0, 0, 1, 3, 3, 400], range(1, 700)], ids=["one", "uneven", "rows"]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"intercept": False, "scale": False},
        {"unpenalized": [1], "towards": [1, 0, 2, 0, 0]},
        {"counts": True},
    ],
)
def test_any_batching_gives_the_fit_of_all_rows(boundaries, options):
    x, y = generate_data()
    w = np.arange(700) % 4
    stream = build_stream(boundaries, x, y, w, **options)
    assert_same_fit(stream.fit(0.1), rk.fit(x, y, weights=w, k=0.1, **options))
    assert_same_fit(stream.fit("reml"), rk.fit(x, y, weights=w, k="reml", **options), 1e-6)
    assert stream.n == (w.sum() if options.get("counts") else 525)


@pytest.mark.parametrize("boundaries", [[7], range(1, 30)])
def test_wide_data_with_repeated_rows(boundaries):
    x, y = generate_data(20, 60)
    x, y = np.vstack([x, x[:10]]), np.r_[y, y[:10]]
    fit, expected = build_stream(boundaries, x, y).fit("reml"), rk.fit(x, y, k="reml")
    assert_same_fit(fit, expected, 1e-6)
    assert any("exact copies" in note for note in fit.notes)


@pytest.mark.parametrize("step", [1, 300])
def test_ill_conditioned_columns_far_from_zero(step):
    t = np.tile(np.arange(21.0), 50)
    x = np.column_stack([t + 1e8, *(t**power for power in range(2, 7))])
    fit = build_stream(range(step, len(t), step), x, x @ np.ones(6) - 1e8).fit(0)
    assert_allclose(fit.coef, 1, rtol=1e-7)


def test_sparse_and_dense_batches_with_several_targets():
    x = sparse.random_array((900, 30), density=0.1, rng=0, format="csr")
    y = np.column_stack([generate_data(900, seed=seed)[1] for seed in range(3)])
    stream = build_stream([5, 500], x[:600], y[:600]).add(x[600:].toarray(), y[600:])
    assert_same_fit(stream.fit([0.1, 1, 2]), rk.fit(x.toarray(), y, k=[0.1, 1, 2]))


def test_single_rows_are_buffered_in_bounded_memory(monkeypatch):
    calls, cross_products_of = [], stream_module.compute_cross_products
    monkeypatch.setattr(
        stream_module, "compute_cross_products", lambda block: calls.append(1) or cross_products_of(block)
    )
    x, y = generate_data(1024)
    stream = build_stream(range(1, 1024), x, y)
    assert len(calls) == 4
    assert len(pickle.dumps(stream)) < 4000


def test_tables_are_matched_by_name_and_unused_levels_are_dropped(table):
    formula = "y ~ log(v) + u * g"
    table.loc[[0, 300], "u"] = np.nan
    stream = rk.Stream(formula, unpenalized="u").add(table[:0]).add(table[:1]).add(table[1:100].iloc[:, ::-1])
    stream.add(pl.from_pandas(table[100:].astype({"g": str})))
    fit, expected = stream.fit(0.2), rk.fit(formula, data=table, k=0.2, unpenalized="u")
    assert_same_fit(fit, expected)
    assert fit.notes == expected.notes
    assert_allclose(fit.conf_int(), expected.conf_int(method="ols"))
    assert_allclose(fit.predict(table), expected.predict(table))
    assert "Ridge regression of y" in str(fit.summary())


def test_responses_are_matched_by_name(table):
    stream = rk.Stream().add(table[["u", "g"]][:300], table[["y", "v"]][:300])
    stream.add(table[["g", "u"]][300:], table[["v", "y"]][300:])
    assert_same_fit(stream.fit(0.1), rk.fit(table[["u", "g"]], table[["y", "v"]], k=0.1))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ poly(u, 2)", "depends on all the rows"),
        ("y ~ scale(u)", "depends on all the rows"),
        ("y ~ text", "all the levels of 'text'"),
        ("y ~ C(u)", "all the levels"),
        ("y ~ . - text", "cannot classify a column.*'id'"),
    ],
)
def test_terms_that_need_all_rows_are_rejected(table, formula, message):
    with pytest.raises(InputError, match=message):
        rk.Stream(formula).add(table.assign(text=table.g.astype(str), id=[f"r{i}" for i in range(600)]))


@pytest.mark.parametrize("n", [3, 400])
def test_rejected_batch_leaves_stream_unchanged(n):
    x, y = generate_data(n)
    stream = build_stream([400], *generate_data(450))
    snapshot, x_with_nan = stream.fit(1), x.copy()
    x_with_nan[2, 1] = np.nan
    for batch, message in [
        ((x_with_nan, y), "'x1' has a missing value.*row 2"),
        ((x[:, :4], y), "5 predictors"),
        ((x, y[1:]), "y has"),
        ((x, x), "1 response"),
        ((x, y * 1e200), "too large"),
        ((x, y, -np.ones(n)), "negative"),
        ((pd.DataFrame(x), y), "began with an array"),
    ]:
        with pytest.raises(InputError, match=message):
            stream.add(*batch)
    assert_same_fit(stream.fit(1), snapshot, rtol=0)


def test_unseen_level_and_changed_response_are_rejected(table):
    stream = rk.Stream().add(table, "y")
    with pytest.raises(InputError, match="'g' is 'z'"):
        stream.add(table.assign(g="z"), "y")
    with pytest.raises(InputError, match="y named y"):
        stream.add(table, "u")
    assert stream.n == 600


@pytest.mark.parametrize("shape", [(10, 3), (10, 40), (400, 3)])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array, pd.DataFrame])
def test_fit_is_unaffected_by_input_mutation_and_later_batches(shape, container):
    x, y = generate_data(*shape)
    expected, batch, w = rk.fit(container(x), y, k=1), container(x), np.ones(len(y))
    stream = rk.Stream().add(batch, y, w)
    batch *= 2
    y[:], w[:] = 0, 5
    fit = stream.fit(1)
    stream.add(batch, y)
    assert_same_fit(fit, expected)


def test_merged_streams_survive_pickling(table):
    first, second = (rk.Stream("y ~ .").add(batch) for batch in (table[:150], table[150:]))
    snapshot = pickle.dumps(second)
    merged = rk.Stream("y ~ .").merge(pickle.loads(pickle.dumps(first))).merge(second).merge(rk.Stream())
    assert_same_fit(merged.fit(0.1), rk.fit("y ~ .", data=table, k=0.1))
    assert_array_equal(second.fit(1).coef, pickle.loads(snapshot).fit(1).coef)
    assert second.n == 450


def test_incompatible_streams_are_not_merged():
    x, y = generate_data()
    stream = rk.Stream().add(x, y)
    for other, message in [
        (rk.Stream().add(x[:, :2], y), "same predictors"),
        (rk.Stream(scale=False).add(x, y), "differ in scale"),
        (rk.Stream(unpenalized=0).add(x, y), "differ in unpenalized"),
    ]:
        with pytest.raises(InputError, match=message):
            stream.merge(other)
    assert stream.n == 700


def test_empty_stream_loo_and_oversized_batch_are_rejected():
    with pytest.raises(InputError, match="Too few rows"):
        rk.Stream().fit()
    with pytest.raises(NotAvailableError, match="rows"):
        rk.Stream().add(*generate_data()).fit("loo")
    with pytest.raises(TooLargeError, match=r"200,000 columns needs about .* GB"):
        rk.Stream().add(np.broadcast_to(1.0, (200_000, 200_000)), np.ones(200_000))


def test_stream_reports_file_notes(write_csv):
    path = write_csv("Sales\n\nx,y\n1,2\n2,5\n3,5\nTotal,12\n")
    assert rk.Stream().add(path, "y").fit(k=1).notes == rk.fit(path, "y", k=1).notes != []
