"""Check PyTorch fits on a GPU against NumPy's results, and time them against peers on that GPU."""

import os
import subprocess
import sys

import numpy as np

import ridgekit as rk
from benchmarks import timing
from benchmarks.timing import (
    assert_close,
    format_label,
    make_regression,
    measure_median_times,
    report_speedup,
)


def benchmark_gpu():
    try:
        import torch
    except ImportError:
        torch = None
    if torch is None or not torch.cuda.is_available():
        reason = "PyTorch is not installed" if torch is None else "PyTorch finds no CUDA device"
        print(f"There is no GPU to run on: {reason}. Nothing was checked or timed.")
    elif os.environ.get("SCIPY_ARRAY_API") != "1":
        # scikit-learn takes tensors only if this was set before SciPy was imported.
        completed = subprocess.run(
            [sys.executable, "-m", "benchmarks", "gpu"], env=os.environ | {"SCIPY_ARRAY_API": "1"}
        )
        timing.missed_targets.extend(["gpu"] if completed.returncode else [])
    else:
        print(torch.cuda.get_device_name())
        check_against_numpy(torch, "cuda")
        compare_with_peers(torch, "cuda")


def check_against_numpy(torch, device):
    """Check each kind of fit, tall and wide, with enough columns and targets to be solved on `device`."""

    def to_device(values):
        return torch.asarray(values, device=device)

    for n, p in (6_000, 140), (150, 900):
        (X, y), rows = make_regression(n, p), np.arange(n)
        y, new_rows, X_missing = y + X.mean(axis=1), X[:50].copy(), X.copy()
        X_missing[7::50, 3] = np.nan
        Y = y[:, None] + np.random.default_rng(0).normal(size=(n, 30))
        cases = [
            *(
                (X, response, options)
                for response in (y, Y)
                for options in ({}, {"k": 0.1}, {"k": "loo"}, {"cv": 5})
            ),
            *((X, y, options) for options in ({"groups": rows // 4}, {"bands": np.arange(p) % 2})),
            (X_missing, y, {"weights": 1.0 + rows % 3, "unpenalized": [0], "missing": "drop"}),
            (X_missing, y, {"missing": "impute"}),
            (X, y > np.median(y), {"family": "binomial"}),
        ]
        for x, response, options in cases:
            actual, expected = (
                rk.fit(to_device(x), to_device(response), **options),
                rk.fit(x, response, **options),
            )
            assert_close(actual.coef, expected.coef, 1e-6)
            assert_close(
                torch.asarray(actual.predict(to_device(new_rows))).cpu(), expected.predict(new_rows), 1e-6
            )
            if response.ndim == 1:
                assert_close(
                    actual.predict_interval(to_device(new_rows)), expected.predict_interval(new_rows), 1e-6
                )
        print(format_label(f"{len(cases)} kinds of fit give NumPy's answers", X))


def compare_with_peers(torch, device, row_fraction=1.0):
    """Time all libraries on the same float64 tensors. `row_fraction` multiplies the row counts."""
    from himalaya.backend import set_backend
    from himalaya.ridge import RidgeCV as Himalaya
    from sklearn import config_context
    from sklearn.linear_model import RidgeCV

    def with_synchronization(function):
        return lambda: (function(), torch.cuda.synchronize() if device == "cuda" else None)

    def compare_with_peer(job, shape, peer, **options):
        X, y = (
            torch.asarray(a, device=device) for a in make_regression(int(shape[0] * row_fraction), *shape[1:])
        )
        durations = measure_median_times(
            with_synchronization(lambda: rk.fit(X, y, **options).coef),
            with_synchronization(lambda: peer.fit(X, y)),
        )
        report_speedup(format_label(job, X), *durations, 2)

    ks = np.geomspace(1, 1e6, 20)
    with config_context(array_api_dispatch=True):
        compare_with_peer("Default fit, against scikit-learn", (2_000_000, 200), RidgeCV())
        peer = RidgeCV(ks, alpha_per_target=True)
        compare_with_peer("5,000 targets, against scikit-learn", (10_000, 500, 5_000), peer)
    set_backend("torch_cuda" if device == "cuda" else "torch")
    peer = Himalaya(ks, cv=5, fit_intercept=True, solver_params={"n_targets_batch": 1_000})
    compare_with_peer(
        "5,000 targets, 5-fold, against himalaya", (10_000, 500, 5_000), peer, cv=5, ks=ks, scale=False
    )
    set_backend("numpy")
