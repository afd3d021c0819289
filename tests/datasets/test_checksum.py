"""After the user modifies the training data, each result is the original one or an error."""

import pickle

import array_api_strict
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from public_results import assert_equal_or_raises, list_readers, read_result

import ridgekit as rk
from ridgekit.datasets import checksum
from ridgekit.errors import InputError

ROW_COUNT = 20_000
"""With 8 columns, large enough that `fit` does not copy X."""


def simulate_data(row_count, family="gaussian", target_count=1):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 8))
    Y = X[:, :1] + rng.normal(size=(row_count, target_count))
    return X, (
        Y if family == "gaussian" else np.digitize(Y, [0.0] if family == "binomial" else [-1, 1])
    ).squeeze()


@pytest.mark.parametrize(
    ("container", "family", "target_count", "options"),
    [
        (np.asarray, "gaussian", 1, {}),
        (np.asfortranarray, "gaussian", 1, {"k": 1.0}),
        (np.asarray, "gaussian", 2, {"groups": np.arange(200) // 10}),
        (np.asarray, "gaussian", 1, {"bands": {"a": [0, 1, 2], "b": [3, 4, 5, 6, 7]}}),
        (np.asarray, "gaussian", 1, {"lower": 0}),
        (sp.csr_array, "gaussian", 1, {"k": 1.0}),
        (np.asarray, "binomial", 1, {"k": 1.0}),
        (sp.csr_array, "poisson", 1, {}),
        (np.asarray, "multinomial", 1, {"k": 1.0}),
    ],
)
def test_every_result_is_original_or_raises(monkeypatch, container, family, target_count, options):
    monkeypatch.setattr("ridgekit.design.training._MAX_COPIED_CELLS", 0)
    X, y = simulate_data(200, family, target_count)
    original, shared = rk.fit(container(X.copy()), y, family=family, **options), container(X.copy())
    model = rk.fit(shared, y, family=family, **options)
    (shared.data[101:102] if sp.issparse(shared) else shared[13, 5:6])[:] = 50.0
    errors = {
        name
        for name, reader in list_readers(X[:3]).items()
        if assert_equal_or_raises(read_result(reader, model), read_result(reader, original), name)
    }
    assert "residuals" in errors
    assert not errors & {"k", "coef", "predict"}


def swap_rows(X, y):
    X[[5, 77]], y[[5, 77]] = X[[77, 5]], y[[77, 5]]


def increment_last_bit(X, y):
    X[12_345, 3] = np.nextafter(X[12_345, 3], np.inf)


def modify_response(X, y):
    y[777] += 1


@pytest.mark.parametrize("modify", [swap_rows, increment_last_bit, modify_response])
@pytest.mark.parametrize(
    "container",
    [np.asarray, lambda X: X[:, ::-1], lambda X: pd.DataFrame(X, list(range(len(X))), copy=False)],
)
def test_any_modification_is_detected(container, modify):
    X, y = simulate_data(ROW_COUNT)
    model = rk.fit(container(X), y)
    modify(X, y)
    with pytest.raises(InputError, match="changed after the fit"):
        model.conf_int()


def test_modification_on_a_device_is_detected():
    X, y = (array_api_strict.asarray(values) for values in simulate_data(500))
    model = rk.fit(X, y)
    X[123, 4] += 1e-6
    with pytest.raises(InputError, match="changed after the fit"):
        model.conf_int()


def test_modified_dask_source_is_detected():
    X, y = simulate_data(500)
    source = da.arange(500, chunks=250).map_blocks(
        lambda rows: X[rows], new_axis=1, chunks=(250, 8), dtype=float
    )
    model = rk.fit(source, y)
    X[123, 4] += 1e-3
    with pytest.raises(InputError, match="has changed"):
        model.conf_int()


def test_pickle_keeps_the_state_of_the_rows():
    X, y = simulate_data(ROW_COUNT)
    model = rk.fit(X[:, ::-1], y)
    restored = pickle.loads(pickle.dumps(model))
    expected = rk.fit(X[:, ::-1].copy(), y).conf_int()
    X[9, 0] = 100.0
    assert_allclose(restored.conf_int(), expected)
    with pytest.raises(InputError, match="changed after the fit"):
        pickle.loads(pickle.dumps(model)).conf_int()


@pytest.mark.parametrize(("family", "target_count"), [("gaussian", 1), ("gaussian", 40), ("binomial", 1)])
def test_a_call_reads_the_rows_for_their_checksum_a_few_times(monkeypatch, family, target_count):
    X, y = simulate_data(300, family, target_count)
    calls, compute_checksum = [], checksum.compute_checksum
    monkeypatch.setattr(
        checksum, "compute_checksum", lambda arrays: calls.append(1) or compute_checksum(arrays)
    )
    rk.fit(X, y, family=family)
    assert len(calls) == 1
    counts = {}
    for name, reader in list_readers(X[:3]).items():
        model = rk.fit(X, y, family=family)
        calls.clear()
        read_result(reader, model)
        counts[name] = len(calls)
    assert {name: count for name, count in counts.items() if count > 3} == {}
