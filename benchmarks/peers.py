"""Time each job against its fastest peer on the same data, and check that the results agree."""

import warnings
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import Ridge, RidgeCV

import ridgekit as rk
from benchmarks.timing import (
    assert_close,
    format_label,
    make_regression,
    measure_median_times,
    measure_peak_megabytes,
    measure_time_after_idle,
    report_speedup,
)

_BUFFER_MEGABYTES = 40


def make_eigh_baseline(X):
    return lambda: np.linalg.eigh(X.T @ X if len(X) > X.shape[1] else X @ X.T)


def compute_memory_budget(X):
    """Return the memory budget in MB for tall `X`: a tenth of its size, 12 p × p matrices and a buffer."""
    return (X.nbytes / 10 + 12 * 8 * X.shape[1] ** 2) / 1e6 + _BUFFER_MEGABYTES


def benchmark_default_fit():
    small = [(100, 10, 2, None), (10_000, 50, 6, None)]
    tall = [(1_000_000, 20, 12, 1 / 1.3), (200_000, 100, 8, 1 / 1.3), (50_000, 500, 5, 1 / 1.3)]
    for n, p, target, baseline_target in small + tall:
        for order in "CF":
            compare_default_fit("Default fit", *make_regression(n, p, order=order), target, baseline_target)


def benchmark_skewed_data():
    for n, p, target in [(10_000, 50, 6), (200_000, 100, 8), (50_000, 500, 2.5)]:
        compare_default_fit("Default fit, log-normal", *make_regression(n, p, skewed=True), target)


def compare_default_fit(job, X, y, target, baseline_target=None):
    peer = RidgeCV()
    ridgekit_seconds, peer_seconds, baseline_seconds = measure_median_times(
        lambda: rk.fit(X, y).coef, lambda: peer.fit(X, y), make_eigh_baseline(X)
    )
    assert_close(rk.fit(X, y, k=peer.alpha_, scale=False).coef, peer.coef_, 1e-7)
    report_speedup(
        format_label(job, X),
        ridgekit_seconds,
        peer_seconds,
        target,
        measure_peak_megabytes(lambda: rk.fit(X, y)),
        compute_memory_budget(X),
    )
    if baseline_target:
        report_speedup("  against X'X and eigh", ridgekit_seconds, baseline_seconds, baseline_target)


def benchmark_repeated_calls():
    X, y = make_regression(200_000, 100)
    for job, function in {
        "Fit": lambda: rk.fit(X, y).coef,
        "Summary": lambda: rk.fit(X, y).summary(),
    }.items():
        report_speedup(
            format_label(f"{job} in a loop, against one after a pause", X),
            *measure_median_times(function),
            measure_time_after_idle(function),
            0.9,
        )


def benchmark_summary():
    from statsmodels.api import OLS

    def summarize_ridgekit(X, y):
        model = rk.fit(X, y)
        return str(model.summary()), model.conf_int()

    def summarize_statsmodels(design, y):
        model = OLS(y, design).fit(cov_type="HC2")
        return str(model.summary()), model.conf_int()

    for job, skewed in {"Summary and intervals": False, "Summary and intervals, log-normal": True}.items():
        X, y = make_regression(200_000, 100, skewed=skewed)
        design = np.column_stack([np.ones(len(X)), X])
        report_speedup(
            format_label(job, X),
            *measure_median_times(
                partial(summarize_ridgekit, X, y), partial(summarize_statsmodels, design, y)
            ),
            15,
        )


def benchmark_fixed_k():
    for n, p, target in [(1_000_000, 20, 4), (200_000, 100, 2)]:
        for order in "CF":
            compare_fixed_k("Fixed k", *make_regression(n, p, order=order), Ridge(), target)


def compare_fixed_k(job, X, y, peer, target, tolerance=1e-8):
    def fit():
        return rk.fit(X, y, k=peer.alpha, scale=False).coef

    ridgekit_seconds, peer_seconds = measure_median_times(fit, lambda: peer.fit(X, y))
    assert_close(fit(), peer.coef_, tolerance)
    report_speedup(format_label(job, X), ridgekit_seconds, peer_seconds, target)


def benchmark_many_columns():
    X, y = make_regression(10_000, 2_000)
    ridgekit_seconds, baseline_seconds, summary_seconds = measure_median_times(
        lambda: rk.fit(X, y).coef, make_eigh_baseline(X), lambda: str(rk.fit(X, y).summary())
    )
    report_speedup(
        format_label("Default fit, against X'X and eigh", X), ridgekit_seconds, baseline_seconds, 1.2
    )
    report_speedup("  with its summary", summary_seconds, baseline_seconds)
    compare_fixed_k("Fixed k", X, y, Ridge(), 2)
    compare_fixed_k(
        "Fixed k, log-normal", *make_regression(10_000, 2_000, order="F", skewed=True), Ridge(), 2
    )
    compare_fixed_k("Fixed k", *make_regression(20_000, 4_000), Ridge(), 2)


def benchmark_ill_conditioned():
    X, y = make_regression(160_000, 90)
    rotation = np.linalg.qr(np.random.default_rng(1).standard_normal((90, 90)))[0]
    X = X @ (np.geomspace(1, 1e-6, 90)[:, None] * rotation)
    compare_fixed_k("Eigenvalue ratio 1e12, k = 1e-11", X, y, Ridge(1e-11, solver="svd"), 4, 1e-6)


def benchmark_leave_one_out():
    for n, p, target in [(200_000, 100, 20), (50_000, 500, 10)]:
        compare_leave_one_out(*make_regression(n, p), target)


def compare_leave_one_out(X, y, target):
    from fastridge import RidgeLOOCV

    alphas = np.geomspace(1e-1, 1e6, 50)
    peer = RidgeLOOCV(alphas, normalize=False)
    ridgekit_seconds, peer_seconds = measure_median_times(
        lambda: rk.fit(X, y, k="loo").coef, lambda: peer.fit(X, y)
    )
    assert_close(rk.fit(X, y, k="loo", ks=alphas, scale=False).coef, np.ravel(peer.coef_), 1e-7)
    report_speedup(format_label("Leave-one-out", X), ridgekit_seconds, peer_seconds, target)


def benchmark_wide_data():
    for n, order, target in [(500, "C", 1), (500, "F", 1), (2_000, "C", 1.5)]:
        compare_wide_fit(*make_regression(n, 20_000, order=order), target)


def compare_wide_fit(X, y, target):
    peer = RidgeCV()
    ridgekit_seconds, peer_seconds = measure_median_times(lambda: rk.fit(X, y).coef, lambda: peer.fit(X, y))
    assert_close(rk.fit(X, y, k=peer.alpha_, scale=False).coef, peer.coef_, 1e-7)
    report_speedup(format_label("Wide", X), ridgekit_seconds, peer_seconds, target)


def benchmark_k_fold():
    X, y = make_regression(50_000, 200)
    peer = RidgeCV(np.geomspace(1e-1, 1e6, 20), cv=5, scoring="neg_mean_squared_error")
    ridgekit_seconds, peer_seconds = measure_median_times(
        lambda: rk.fit(X, y, cv=5).coef, lambda: peer.fit(X, y)
    )
    assert_close(rk.fit(X, y, cv=5, ks=peer.alphas, scale=False).coef, peer.coef_, 1e-8)
    report_speedup(format_label("5-fold", X), ridgekit_seconds, peer_seconds, 100)


def benchmark_many_targets():
    from himalaya.ridge import RidgeCV as Himalaya

    X, Y = make_regression(3_000, 500, 5_000)
    alphas = np.geomspace(1e0, 1e6, 20)
    options = {"ks": alphas, "scale": False}
    peer = RidgeCV(alphas, alpha_per_target=True)
    ridgekit_seconds, loo_seconds, peer_seconds = measure_median_times(
        lambda: rk.fit(X, Y).coef, lambda: rk.fit(X, Y, k="loo", **options).coef, lambda: peer.fit(X, Y)
    )
    assert_close(rk.fit(X, Y, k="loo", **options).coef, peer.coef_, 1e-8)
    report_speedup(
        format_label("5,000 targets", X),
        ridgekit_seconds,
        peer_seconds,
        10,
        megabytes=measure_peak_megabytes(lambda: rk.fit(X, Y)),
    )
    report_speedup("  the same by leave-one-out, 20 values", loo_seconds, peer_seconds, 4)
    peer = Himalaya(alphas, cv=5, fit_intercept=True, solver_params={"n_targets_batch": 500})
    ridgekit_seconds, peer_seconds = measure_median_times(
        lambda: rk.fit(X, Y, cv=5, **options).coef, lambda: peer.fit(X, Y)
    )
    model = rk.fit(X, Y, cv=5, **options)
    is_same_k = np.isclose(model.k, peer.best_alphas_)
    assert_close(is_same_k.mean(), 1, 0.02)
    assert_close(model.coef[is_same_k], peer.coef_.T[is_same_k], 1e-8)
    report_speedup("  the same, 5-fold, 20 values", ridgekit_seconds, peer_seconds, 7)


def benchmark_vifs():
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    X, _ = make_regression(20_000, 50)
    design, peer_vifs = np.column_stack([X, np.ones(len(X))]), []
    ridgekit_seconds, peer_seconds = measure_median_times(
        lambda: rk.diagnose(X).vif,
        lambda: peer_vifs.append([variance_inflation_factor(design, j) for j in range(50)]),
    )
    assert_close(rk.diagnose(X).vif, peer_vifs[0], 1e-8)
    report_speedup(format_label("All VIFs", X), ridgekit_seconds, peer_seconds, 400)


def make_sparse_regression(n, p, nonzeros_per_row, skewed=False):
    """Return a CSR matrix and a response. If `skewed`, column frequency is a power law in rank."""
    rng = np.random.default_rng(0)
    quantiles = rng.random(n * nonzeros_per_row)
    columns = (p * quantiles**3 if skewed else p * quantiles).astype(np.int32)
    row_pointers = np.arange(n + 1, dtype=np.int32) * nonzeros_per_row
    X = sp.csr_array((rng.standard_normal(n * nonzeros_per_row), columns, row_pointers), shape=(n, p))
    X.sum_duplicates()
    return X, X @ rng.standard_normal(p) / np.sqrt(nonzeros_per_row) + rng.standard_normal(n)


def benchmark_sparse_data():
    compare_fixed_k("Sparse, fixed k", *make_sparse_regression(500_000, 2_000, 10), Ridge(tol=1e-11), 1)
    X, y = make_sparse_regression(130_000, 36_000, 25, skewed=True)
    peer = RidgeCV(np.geomspace(0.1, 1e3, 10), cv=5, scoring="neg_mean_squared_error")
    with warnings.catch_warnings(action="ignore"):
        ridgekit_seconds, unscaled_seconds, peer_seconds = measure_median_times(
            lambda: rk.fit(X, y).coef, lambda: rk.fit(X, y, scale=False).coef, lambda: peer.fit(X, y)
        )
    assert_close(rk.fit(X, y, k=peer.alpha_, scale=False).coef, peer.coef_, 3e-2)  # the peer stops at 1e-4
    report_speedup(format_label("Sparse, 5-fold, skewed", X), ridgekit_seconds, peer_seconds, 6)
    report_speedup("  the same, unscaled", unscaled_seconds, peer_seconds, 6)


def benchmark_scaling():
    """Check that a tenfold increase in each dimension takes at most twelve times as long."""
    (X_tall, y_tall), (X, Y) = make_regression(3_000_000, 30), make_regression(30_000, 40, 1_000)
    y, row_indices, X_wide = Y[:, 0] - Y[:, 0].mean(), np.arange(len(X)), make_regression(100, 30_000)[0]
    jobs = {
        "rows": (300_000, lambda count: rk.fit(X_tall[:count], y_tall[:count])),
        "groups": (40, lambda count: rk.fit(X, y, groups=row_indices % count)),
        "folds": (100, lambda count: rk.fit(X, y, cv=count)),
        "targets": (100, lambda count: rk.fit(X, Y[:, :count])),
        "bands": (3, lambda count: rk.fit(X, y, bands=np.arange(40) % count)),
        "rows, logistic": (
            30_000,
            lambda count: rk.fit(X_tall[:count], y_tall[:count] > 0, family="binomial"),
        ),
        "rows, validated": (30_000, lambda count: rk.fit(X_tall[:count], y_tall[:count]).validate()),
        "rows, bounded": (30_000, lambda count: rk.fit(X_tall[:count], y_tall[:count], lower=0)),
        "targets in bands": (100, lambda count: rk.fit(X, Y[:, :count], bands=np.arange(40) % 3)),
        "groups, logistic": (
            40,
            lambda count: rk.fit(X, y > 0, family="binomial", groups=row_indices % count),
        ),
        "folds, logistic": (3, lambda count: rk.fit(X, y > 0, family="binomial", cv=count)),
        "columns, wide": (3_000, lambda count: rk.fit(X_wide[:, :count], y[:100]).summary()),
        "columns, wide, logistic": (
            3_000,
            lambda count: rk.fit(X_wide[:, :count], y[:100] > 0, family="binomial"),
        ),
    }
    for name, (count, function) in jobs.items():
        small_seconds, large_seconds = measure_median_times(
            partial(function, count), partial(function, 10 * count)
        )
        report_speedup(
            f"{10 * count:,} {name}, against twelve fits of {count:,}", large_seconds, 12 * small_seconds, 1
        )


def benchmark_rules():
    import pandas as pd

    X, y = make_regression(20_000, 5)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, level=pd.Categorical(np.arange(len(X)) * 7 % 1_000))
    model = rk.fit("y ~ .", data=table)
    all_rules_seconds, cv_seconds, loo_seconds = measure_median_times(
        model.compare_rules, lambda: model.at("cv"), lambda: model.at("loo")
    )
    report_speedup(
        "compare_rules, 1,000 levels, against its folds and leave-one-out",
        all_rules_seconds,
        cv_seconds + loo_seconds,
        0.7,
    )
