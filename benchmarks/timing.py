"""Measure run time and peak memory, compare results, and print them against their targets."""

import gc
import subprocess
import sys
import time
import tracemalloc

import numpy as np

missed_targets = []


def measure_median_times(*functions, seconds=1.2):
    """Return the median time of each of `functions` over consecutive calls, as in a user's loop.

    The functions alternate, so that transient system load affects all equally. The first call of a round
    follows another function's, and may include imports or page faults, so it is discarded unless it lasts at
    least 8 * `seconds`.
    """
    durations_by_function = [[] for _ in functions]
    for _ in range(2):
        for durations, function in zip(durations_by_function, functions, strict=True):
            if sum(durations) > 4 * seconds:
                continue
            gc.collect(2 if seconds >= 0.5 else 1)
            round_durations = []
            while sum(round_durations) < (seconds / 2 if len(round_durations) > 1 else 8 * seconds):
                start = time.perf_counter()
                function()
                round_durations.append(time.perf_counter() - start)
            durations += round_durations[1:] or round_durations
    return [float(np.median(durations)) for durations in durations_by_function]


def measure_time_after_idle(function, idle_seconds=0.3):
    """Return the median time of `function` after `idle_seconds`, when all BLAS threads are asleep."""
    durations = []
    for _ in range(7):
        time.sleep(idle_seconds)
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return float(np.median(durations))


def measure_peak_megabytes(function):
    """Return the peak memory that `function` allocates, in MB."""
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1e6


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout


def assert_close(actual, expected, tolerance):
    actual, expected = np.asarray(actual), np.asarray(expected)
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    if not error <= tolerance:
        raise AssertionError(f"The relative error {error:.1e} exceeds tolerance={tolerance:.0e}.")


def format_duration(seconds):
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def report_speedup(job, ridgekit_seconds, peer_seconds, target=None, megabytes=None, max_megabytes=np.inf):
    """Print both times and their ratio. `target` is the minimum `peer_seconds / ridgekit_seconds`."""
    line = (
        f"{job:<66} {format_duration(ridgekit_seconds):>9} {format_duration(peer_seconds):>9} "
        f"{peer_seconds / ridgekit_seconds:8.2f}×"
    )
    if target is not None:
        is_met = peer_seconds / ridgekit_seconds >= target and (megabytes or 0) <= max_megabytes
        line += f" {target:7.3g}×  {'pass' if is_met else 'MISS'}"
        missed_targets.extend([] if is_met else [job.strip()])
    if megabytes is not None:
        line += f"  {megabytes:,.0f} MB" + (f" of {max_megabytes:,.0f}" if max_megabytes < np.inf else "")
    print(line, flush=True)


def format_label(job, X):
    order = ", Fortran" if isinstance(X, np.ndarray) and not X.flags.c_contiguous else ""
    return f"{job}, {X.shape[0]:,} × {X.shape[1]:,}{order}"


def make_regression(n, p, target_count=None, order="C", seed=0, skewed=False):
    """Return correlated normal or log-normal columns with nonzero means, and a noisy response."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((p, n)).T if order == "F" else rng.standard_normal((n, p))
    X += rng.standard_normal((n, 1))
    if skewed:
        X /= np.sqrt(2)
        np.exp(X, out=X)
    X += rng.uniform(-5, 5, p)
    shape = () if target_count is None else (target_count,)
    return X, X @ rng.standard_normal((p, *shape)) / np.sqrt(2 * p) + rng.standard_normal((n, *shape))
