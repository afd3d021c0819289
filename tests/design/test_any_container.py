"""A random table gives the same fit in every container."""

import array_api_strict as xp
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.design import inputs
from ridgekit.io import files, formats

TERMS = ["a", "n", "g", "on", "day", "log(b)", "poly(a, 2)", "s(b, k=5)", "a:g", "C(n)", "re(h)", "scale(b)"]


def generate_case(rng):
    n = int(rng.integers(60, 120))
    table = pd.DataFrame(
        {
            "Id": np.arange(n),
            "a": rng.normal(size=n) * 10.0 ** rng.integers(-3, 4),
            "b": rng.uniform(1, 5, n),
            "n": rng.integers(0, 4, n),
            "g": rng.choice(["low", "mid", "é, high"], n),
            "h": rng.choice(list("uvwxyz"), n),
            "on": rng.random(n) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "w": rng.integers(0, 4, n),
            "y": rng.normal(size=n),
        }
    )
    for name in rng.choice(["a", "b", "g", "day", "y"], 3, replace=False):
        table[name] = table[name].mask(rng.random(n) < rng.choice([0.03, 0.35]))
    predictors = ". - w" if rng.random() < 0.25 else " + ".join(rng.choice(TERMS, 4, replace=False))
    choices = {"weights": [None, "w"], "missing": [None, "impute"], "coding": ["full", "treatment"]}
    return table, f"y ~ {predictors}", {name: values[rng.integers(2)] for name, values in choices.items()}


@pytest.mark.parametrize("seed", range(8))
def test_all_containers_give_the_same_fit(seed, tmp_path, monkeypatch):
    table, formula, options = generate_case(np.random.default_rng(seed))
    expected, used_rows = (
        rk.fit(formula, data=table, k=0.3, **options),
        table[table.y.notna() & (table.w > 0)],
    )

    def assert_same_fit(data):
        m = rk.fit(formula, data=data, k=0.3, **options)
        assert (m.n, m.names) == (expected.n, expected.names)
        assert_allclose(m.predict(used_rows), expected.predict(used_rows), rtol=1e-7, atol=1e-9)

    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet", index=False, row_group_size=25)
    in_memory = [table.convert_dtypes(), pl.from_pandas(table), pa.Table.from_pandas(table), dict(table)]
    for data in (*in_memory, dd.from_pandas(table, npartitions=4), *tmp_path.iterdir()):
        assert_same_fit(data)
    monkeypatch.setattr(files, "STREAMING_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(formats, "CHUNK_BYTES", 2**12)
    for path in tmp_path.iterdir():
        assert_same_fit(path)


@pytest.mark.parametrize("devices", [("device1", "CPU_DEVICE"), ("CPU_DEVICE", "device1"), (None, "device1")])
def test_other_arguments_may_be_on_any_device(devices):
    def move_to_device(values, device):
        return values if device is None else xp.asarray(values, device=xp.Device(device))

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    x[3, 1], options = np.nan, {"weights": y**2, "groups": np.arange(30) // 3, "towards": np.ones(3)}
    device_options = {name: move_to_device(values, devices[1]) for name, values in options.items()}
    m = rk.fit(
        move_to_device(x, devices[0]),
        move_to_device(y, devices[1]),
        k=0.5,
        missing="impute",
        **device_options,
    )
    assert_allclose(m.coef, rk.fit(x, y, k=0.5, missing="impute", **options).coef)


def test_host_tensors_in_any_precision_or_layout():
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).integers(-8, 8, (40, 3)) / 4
    y, base_tensor = x @ [1, 2, 3] + np.arange(40) % 3, torch.tensor(x)
    expected = rk.fit(x, y, k=0.1, weights=y**2 + 1)
    for tensor in (
        base_tensor.half(),
        base_tensor.bfloat16(),
        base_tensor.to_sparse(),
        base_tensor.clone().requires_grad_(),
    ):
        m = rk.fit(tensor, torch.tensor(y).half(), k=0.1, weights=torch.tensor(y**2 + 1))
        assert_allclose(m.coef, expected.coef)
        assert_allclose(*m.prediction_intervals(tensor), *expected.prediction_intervals(x))
    assert isinstance(expected.predict(base_tensor), torch.Tensor)


@pytest.mark.parametrize("shape", [(60, 4), (12, 30)])
def test_jax_arrays_that_stay_on_their_device(monkeypatch, seeded_rng, shape):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr(inputs, "ensure_float64_device", lambda x, view_on_cpu: x)  # treat the CPU as a GPU
    x = seeded_rng.normal(size=shape)
    y = x.sum(axis=1) + seeded_rng.normal(size=len(x))
    with jax.enable_x64():
        m = rk.fit(jax.numpy.asarray(x), jax.numpy.asarray(y), k=0.1)
        assert_allclose(m.summary().to_frame(), rk.fit(x, y, k=0.1).summary().to_frame(), rtol=1e-6)


def test_single_precision_jax_is_summed_in_double():
    jnp = pytest.importorskip("jax.numpy")
    x = np.random.default_rng(0).integers(-999, 999, (200, 2)) / 64
    x, y = np.c_[x, x.sum(axis=1)], x[:, 0] + np.arange(200) % 3
    m = rk.fit(jnp.asarray(x), jnp.asarray(y), k=0)
    assert_allclose(m.coef, rk.fit(x, y, k=0).coef)
    assert_allclose(m.predict(jnp.asarray(x)), m.predict(x), rtol=1e-6, atol=1e-6)
