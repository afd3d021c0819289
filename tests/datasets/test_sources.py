"""Files, memory maps and Dask give the same fit as the rows in memory."""

import os
import signal
import sys
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import ridgekit as rk
from ridgekit.datasets import Block
from ridgekit.io import files, formats

FORMULA = "y ~ poly(u, 2) + v * g"
RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3)) + RNG.normal(size=(400, 1))
Y = X[:, 0] + 3 * RNG.normal(size=400)
TABLE = pd.DataFrame(
    {"u": X[:, 0], "v": X[:, 1], "y": Y, "w": np.arange(400) % 4, "site": np.arange(400) % 9}
)
TABLE["g"] = np.repeat(list("cab"), [200, 100, 100])
TABLE.loc[[5, 333], "v"] = np.nan


def assert_same_fit(fit, expected):
    for name in ("k", "coef", "residuals"):
        assert_allclose(getattr(fit, name), getattr(expected, name), 1e-6, 1e-8)
    assert_allclose(fit.conf_int(), expected.conf_int(), 1e-8)
    assert str(fit.summary()) == str(expected.summary())


@pytest.fixture
def force_streaming(monkeypatch):
    monkeypatch.setattr(files, "STREAMING_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(formats, "CHUNK_BYTES", 2**13)


@pytest.mark.parametrize("options", [{"k": "loo"}, {"k": "cv", "cv": 4, "weights": "w"}, {"groups": "site"}])
@pytest.mark.parametrize("source", ["csv", "directory", "dask"])
def test_table_sources_match_in_memory_fit(source, options, force_streaming, tmp_path):
    data = tmp_path
    if source == "csv":
        TABLE.to_csv(data := tmp_path / "rows.csv", index=False)
    elif source == "directory":
        TABLE[:150].to_parquet(tmp_path / "a.parquet", index=False)
        TABLE[150:].to_parquet(tmp_path / "b.parquet", index=False)
    else:
        data = dd.from_pandas(TABLE, npartitions=3)
    fit, expected = (rk.fit(FORMULA, data=rows, **options) for rows in (data, TABLE))
    assert_same_fit(fit, expected)
    actual = fit.predict(data)
    assert_allclose(actual.compute() if source == "dask" else actual, expected.predict(TABLE), 1e-6)


def test_modified_file_raises(force_streaming, tmp_path):
    TABLE.to_csv(path := tmp_path / "rows.csv", index=False)
    fit = rk.fit(FORMULA, data=path, k=1)
    TABLE.assign(y=Y[::-1]).to_csv(path, index=False)
    with pytest.raises(rk.RidgeError, match="has changed"):
        fit.at("loo")


@pytest.mark.parametrize("has_unknown_shape", [False, True])
def test_irregular_dask_chunks_match_in_memory_fit(has_unknown_shape):
    x, w = da.from_array(X, ((1, 0, 250, 149), 2)), np.arange(400) % 3
    x = x[x[:, 0] < 99] if has_unknown_shape else x
    fit, expected = rk.fit(x, da.from_array(Y, 77), weights=w, k="loo"), rk.fit(X, Y, weights=w, k="loo")
    assert_same_fit(fit, expected)
    assert_allclose(fit.predict(x).compute(), expected.predict(X), 1e-6)


def test_errors_name_the_global_row_index():
    with pytest.raises(rk.RidgeError, match=r"'x1'.*row 233"):
        rk.fit(da.from_array(TABLE[["u", "v"]][100:].to_numpy(), 70), Y[100:])
    frame = dd.from_pandas(TABLE[100:], npartitions=4)
    with pytest.raises(rk.RidgeError, match=r"'v'.*row 233"):
        rk.fit(frame[["u", "v"]], frame.y)


def test_fit_survives_worker_failure(tmp_path):
    marker_path = str(tmp_path / "worker_stopped")

    def stop_worker_once(block, block_id=None):
        if block_id[0] == 7 and not os.path.exists(marker_path):
            os.mkdir(marker_path)
            os._exit(1)
        return block

    x = da.from_array(X, (40, 3)).map_blocks(stop_worker_once, meta=X[:0])
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    # A fork server imports Dask's dependencies once, and not for each of the three workers.
    method = "spawn" if sys.platform == "win32" else "forkserver"
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": method}),
        LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster,
        Client(cluster),
    ):
        assert_same_fit(rk.fit(x, Y, k="loo"), rk.fit(X, Y, k="loo"))
    assert os.path.exists(marker_path)


def test_default_fit_and_summary_each_read_the_file_once(force_streaming, tmp_path, monkeypatch):
    passes, iter_frames = [], files.FileTable.iter_typed_frames
    monkeypatch.setattr(
        files.FileTable, "iter_typed_frames", lambda *arguments: passes.append(1) or iter_frames(*arguments)
    )
    TABLE.to_csv(path := tmp_path / "rows.csv", index=False)
    # With fewer than 200 rows per column, the row-order and kurtosis checks would each take another pass.
    fit = rk.fit("y ~ u", data=path)
    assert len(passes) == 1
    fit.summary()
    assert len(passes) == 2


def test_default_fit_computes_each_chunk_of_a_dask_array_once(seeded_rng):
    x, computed = seeded_rng.normal(size=(2000, 2)), []
    lazy = da.from_array(x, (500, 2)).map_blocks(lambda block: computed.append(1) or block, meta=x[:0])
    rk.fit(lazy, x[:, 0] + seeded_rng.normal(size=2000))
    assert len(computed) == 4


def test_streamed_factor_of_many_levels_stays_sparse(force_streaming, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "CHUNK_BYTES", 2**15)  # still fewer rows in a chunk than levels
    table = pd.concat([TABLE] * 3, ignore_index=True).assign(g=[f"g{i % 300}" for i in range(1200)])
    table["y"] += np.random.default_rng(1).normal(size=1200)
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    fit, expected = (rk.fit("y ~ u + g", data=rows, k="cv", cv=KFold(3)) for rows in (path, table))
    assert fit._model.problem.sample.rows.reduce_blocks(lambda block: {block.x.format}, set.union) == {"csr"}
    assert_same_fit(fit, expected)


def test_memory_map_is_not_copied(tmp_path):
    x, y = np.tile(X, (100, 1)).astype(np.float32), np.tile(Y, 100)
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    fit = rk.fit(mapped, y, k="loo")
    assert np.shares_memory(fit._model.problem.sample.rows.x, mapped)
    assert_allclose(fit.predict(mapped), rk.fit(x.astype(float), y, k="loo").predict(x), 1e-6)


@pytest.mark.parametrize(
    "x", [np.broadcast_to(1.0, (200_000,) * 2), da.ones((200_000,) * 2, chunks=(500, -1))]
)
def test_fit_larger_than_memory_raises(x):
    with pytest.raises(rk.RidgeError, match=r"200,000 columns.* needs about .* GB"):
        rk.fit(x, np.arange(200_000.0))


def test_interrupt_stops_all_threads(monkeypatch):
    x, initial_count, original, calls = (
        np.broadcast_to(X[:1], (10**7, 3)),
        threading.active_count(),
        Block.shift_and_weight,
        [],
    )

    def raise_interrupt(*arguments):
        calls.append(1)
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        return original(*arguments)

    monkeypatch.setattr(Block, original.__name__, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        rk.fit(x, x[:, 0])
    assert calls
    assert threading.active_count() <= initial_count


def test_dask_data_with_several_targets_and_groups_matches_memory():
    frame, ys, groups = dd.from_pandas(TABLE, npartitions=11), TABLE[["y", "w"]], TABLE.site.to_numpy()
    for x, in_memory in ((da.from_array(X, 35), X), (frame[["u", "g"]], TABLE[["u", "g"]])):
        fit = rk.fit(x, frame[["y", "w"]].repartition(npartitions=2), groups=da.from_array(groups, 90))
        expected = rk.fit(in_memory, ys, groups=groups)
        assert fit.responses == ["y", "w"]
        assert_allclose(fit.predict(x).compute(), expected.predict(in_memory), 1e-6)
    assert_same_fit(rk.fit(da.from_array(X, 35), frame.y), rk.fit(X, TABLE.y))


@pytest.fixture
def merged_frame():
    left, right = TABLE[["u", "g", "site"]].assign(key=range(400)), TABLE[["w", "y"]].assign(key=range(400))
    return dd.from_pandas(left, npartitions=3).merge(dd.from_pandas(right, npartitions=2), on="key")


@pytest.mark.parametrize("is_separate", [False, True])
def test_merge_with_nondeterministic_order_matches_memory(merged_frame, is_separate):
    def shuffle_partition(partition):
        return partition.sample(frac=1)

    # A disk shuffle reorders its rows only by timing, so force a reordering.
    frame, expected = (
        merged_frame.map_partitions(shuffle_partition),
        rk.fit("y ~ u + w", data=TABLE, groups="site"),
    )
    if is_separate:
        fit = rk.fit(frame[["u", "w"]], frame.y, groups=frame.site)
    else:
        fit = rk.fit("y ~ u + w", data=frame, groups="site")
    assert_allclose(fit.k, expected.k, 1e-6)
    assert_allclose(fit.conf_int(), expected.conf_int(), 1e-6)


def test_shuffled_rows_cannot_be_aligned_by_position(merged_frame):
    for X, y in (
        (merged_frame[["u"]], Y),
        (merged_frame[["u"]].to_dask_array(), merged_frame.y.to_dask_array()),
    ):
        with pytest.raises(rk.RidgeError, match="no fixed order"):
            rk.fit(X, y)
    persisted = merged_frame.persist()
    fit = rk.fit(persisted[["u"]].to_dask_array(), persisted.y.to_dask_array(), k=1)
    assert_allclose(fit.coef, rk.fit(TABLE.u, Y, k=1).coef)


def test_reordered_partition_raises():
    frame = dd.from_pandas(TABLE, npartitions=2).map_partitions(lambda partition: partition.sample(frac=1))
    with pytest.raises(rk.RidgeError, match="or its order, has changed"):
        rk.fit("y ~ u", data=frame, groups="site")


def test_sorted_frame_keeps_its_order():
    frame, in_memory = dd.from_pandas(TABLE, npartitions=4).sort_values("u"), TABLE.sort_values("u")
    assert_allclose(
        rk.fit(frame[["w"]], frame.y, k=1).residuals, rk.fit(in_memory[["w"]], in_memory.y, k=1).residuals
    )
