"""python -m benchmarks.structured [JOB ...]: compare bands, bounds and additive models with their peers.

Each peer runs once, since it takes seconds or minutes. Exits with 1 if a target is missed.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import ridgekit as rk
from benchmarks import timing
from benchmarks.timing import (
    assert_close,
    make_regression,
    measure_median_times,
    measure_peak_megabytes,
    report_speedup,
)

BAND_SIZES = (40, 160, 300)


def time_single_call(function):
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def simulate_imaging_data(n=2400, target_count=2000, band_sizes=BAND_SIZES, seed=0):
    """Return training and test data with features in bands, and random band variances for each target."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(band_sizes)), band_sizes)
    X = np.hstack(
        [rng.standard_normal((2 * n, p)) + 0.5 * rng.standard_normal((2 * n, 1)) for p in band_sizes]
    )
    signal_variances = rng.dirichlet(np.full(len(band_sizes), 0.3), target_count) * rng.uniform(
        0.02, 0.8, (target_count, 1)
    )
    beta = rng.standard_normal((len(labels), target_count)) * np.sqrt(signal_variances / band_sizes).T[labels]
    Y = X @ beta + rng.standard_normal((2 * n, target_count))
    return X[:n], Y[:n], X[n:], Y[n:], labels


def compute_mean_r2(Y, predicted):
    return float(np.mean(1 - ((Y - predicted) ** 2).mean(axis=0) / Y.var(axis=0)))


def benchmark_bands():
    from himalaya.ridge import GroupRidgeCV

    X, Y, X_test, Y_test, labels = simulate_imaging_data()
    search = {"n_iter": 20, "alphas": np.logspace(0, 6, 13), "progress_bar": False}
    peer = GroupRidgeCV(groups=labels, cv=5, fit_intercept=True, solver_params=search, random_state=0)
    _, peer_seconds = time_single_call(lambda: peer.fit(X, Y))
    peer_r2 = compute_mean_r2(Y_test, peer.predict(X_test))
    for job, options, target in [("by likelihood", {}, 50), ("on five folds", {"cv": 5}, 8)]:

        def fit(options=options):
            return rk.fit(X, Y, bands=labels, **options)

        (ridgekit_seconds,), r2 = (
            measure_median_times(fit, seconds=3),
            compute_mean_r2(Y_test, fit().predict(X_test)),
        )
        report_speedup(
            f"Three bands, 2,000 targets, {job}",
            ridgekit_seconds,
            peer_seconds,
            target,
            megabytes=measure_peak_megabytes(fit),
        )
        print(f"    test R² {r2:.4f}; himalaya {peer_r2:.4f}" + "  MISSED" * (r2 < peer_r2))
        timing.missed_targets.extend([f"test R² {job}"] * (r2 < peer_r2))


def benchmark_bounds():
    from glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV

    X, y = make_regression(50_000, 200)
    y += X.mean(axis=1) * 3  # so that about half of the slopes are at their bound
    ks, options = np.geomspace(1, 1e6, 20), {"l1_ratio": 0, "lower_bounds": np.zeros(200)}

    def fit():
        return rk.fit(X, y, lower=0, cv=5, ks=ks, scale=False)

    # glum's objective is half the mean squared error, so its alpha is k/n.
    _, peer_seconds = time_single_call(
        lambda: GeneralizedLinearRegressorCV(alphas=ks[::-1] / len(y), cv=5, **options).fit(X, y)
    )
    (ridgekit_seconds,), model = measure_median_times(fit), fit()
    assert_close(
        model.coef,
        GeneralizedLinearRegressor(alpha=model.k / len(y), gradient_tol=1e-9, **options).fit(X, y).coef_,
        1e-4,
    )
    report_speedup("Non-negative, 5-fold, 20 values, 50,000 × 200", ridgekit_seconds, peer_seconds, 40)


def simulate_additive_data(n=100_000, level_count=200, seed=0):
    """Return a table and its true mean: random intercepts and four curves after Gu and Wahba (1991).

    The last curve is constant.
    """
    rng = np.random.default_rng(seed)
    (a, b, c, d), level = rng.random((4, n)), rng.integers(level_count, size=n)
    bump = 0.2 * c**11 * (10 * (1 - c)) ** 6 + 10 * (10 * c) ** 3 * (1 - c) ** 10
    mean = 2 * np.sin(np.pi * a) + np.exp(2 * b) + bump + rng.standard_normal(level_count)[level]
    group = pd.Categorical([f"g{i}" for i in level])
    return pd.DataFrame(
        {"y": mean + 2 * rng.standard_normal(n), "a": a, "b": b, "c": c, "d": d, "g": group}
    ), mean


BAM_SCRIPT = """
library(mgcv); d <- read.csv("table.csv", stringsAsFactors = TRUE)
f <- y ~ s(a, bs = "ps") + s(b, bs = "ps") + s(c, bs = "ps") + s(d, bs = "ps") + s(g, bs = "re")
seconds <- system.time(m <- bam(f, data = d))[["elapsed"]]
write(c(seconds, fitted(m)), "output.txt", ncolumns = 1)
"""


def benchmark_additive_model():
    if not shutil.which("Rscript"):
        print("Additive model: skipped, since R and mgcv are not installed")
        return
    table, mean = simulate_additive_data()
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(Path(directory, "table.csv"), index=False)
        subprocess.run(["Rscript", "-e", BAM_SCRIPT], cwd=directory, check=True, capture_output=True)
        peer_seconds, *fitted = np.loadtxt(Path(directory, "output.txt"))

    def fit():
        return rk.fit("y ~ s(a) + s(b) + s(c) + s(d) + re(g)", data=table)

    report_speedup("Four splines, 200 intercepts, 100,000 rows", *measure_median_times(fit), peer_seconds, 20)
    errors = [np.sqrt(np.mean((values - mean) ** 2)) for values in (fit().fitted, fitted)]
    print("    error of the fitted mean {:.4f}; bam {:.4f}".format(*errors))


JOBS = {"bands": benchmark_bands, "bounds": benchmark_bounds, "additive": benchmark_additive_model}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}; all by default")
    job_names = parser.parse_args().jobs or list(JOBS)
    for name in set(job_names) - JOBS.keys():
        parser.error(f"there is no job {name!r}")
    warnings.simplefilter("ignore")
    print(f"{'':66} {'ridgekit':>9} {'peer':>9} {'ratio':>9}")
    for name in job_names:
        JOBS[name]()
    raise SystemExit(f"\nMissed: {'; '.join(timing.missed_targets)}" if timing.missed_targets else 0)
