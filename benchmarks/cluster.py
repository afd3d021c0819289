"""A default fit on a local Dask cluster: the bytes transferred, and the scaling from one worker to two.

Run as `python benchmarks/cluster.py [ROWS [COLUMNS]]`.
"""

import sys
import time

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait

import ridgekit as rk


def get_bytes_sent():
    """Return the bytes sent on all interfaces, including loopback. Other traffic inflates this count."""
    return psutil.net_io_counters().bytes_sent


def measure_fit(worker_count, n, p):
    loopback_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=worker_count, threads_per_worker=1, **loopback_options) as cluster,
        Client(cluster),
    ):
        rng, chunk_row_count = da.random.default_rng(0), -(-n // 16)
        x = rng.standard_normal((n, p), chunks=(chunk_row_count, p))
        y = x.mean(axis=1) + rng.standard_normal(n, chunks=chunk_row_count)
        # One array keeps each row's predictors and response on the same worker.
        joined = da.hstack([x, y[:, None]]).rechunk({1: -1}).persist()
        wait(joined)
        rk.fit(joined[:, :p], joined[:, p])  # the workers import their libraries
        initial_bytes, start = get_bytes_sent(), time.perf_counter()
        fit = rk.fit(joined[:, :p], joined[:, p])
        return time.perf_counter() - start, get_bytes_sent() - initial_bytes, fit.coef


def main(n=2_000_000, p=50):
    (one_worker_seconds, _, expected), (two_worker_seconds, bytes_sent, coef) = (
        measure_fit(worker_count, n, p) for worker_count in (1, 2)
    )
    np.testing.assert_allclose(coef, expected, rtol=1e-9)
    print(f"{n:,} × {p} in 16 partitions: {8 * n * (p + 1):,} bytes, and {bytes_sent:,} sent in the fit")
    print(
        f"one worker {one_worker_seconds:.2f} s, two workers {two_worker_seconds:.2f} s: "
        f"{one_worker_seconds / two_worker_seconds:.2f} times faster"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
