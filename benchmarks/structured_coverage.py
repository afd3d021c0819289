"""python -m benchmarks.structured_coverage [DRAWS]: the coverage of 95% intervals of structured fits."""

import sys
import warnings
from collections import defaultdict

import numpy as np

import ridgekit as rk


def compute_coverage(table, truth):
    """Return the proportion of the non-NaN intervals in `table` that contain `truth`."""
    lower, upper = (np.asarray(table[limit]) for limit in ("lower", "upper"))
    is_covered = ((lower <= truth + 1e-9) & (truth - 1e-9 <= upper))[~np.isnan(lower)]
    return is_covered.mean() if is_covered.size else np.nan


def measure_banded_coverage(rng, n, band_sizes, variance_proportions):
    labels = np.repeat(np.arange(len(band_sizes)), band_sizes)
    X = rng.standard_normal((n + 100, len(labels)))
    mean = X @ (
        rng.standard_normal(len(labels)) * np.sqrt(np.divide(variance_proportions, band_sizes))[labels]
    )
    y = mean + np.sqrt(1 - sum(variance_proportions)) * rng.standard_normal(len(X))
    model = rk.fit(X[:n], y[:n], bands=labels)
    return {
        "shares": compute_coverage(
            model.variance_components(), np.r_[variance_proportions, 1 - sum(variance_proportions)]
        ),
        "means": compute_coverage(model.predict_interval(X[n:], of="mean"), mean[n:]),
        "new rows": compute_coverage(model.predict_interval(X[n:]), y[n:]),
    }


def measure_additive_coverage(rng, n, level_count):
    (a, b), level, effects = (
        rng.random((2, n + 100)),
        np.arange(n + 100) % level_count,
        rng.standard_normal(level_count),
    )
    x = rng.standard_normal(level_count)[level]
    mean = np.sin(2 * np.pi * a) + b**2 + 0.5 * x + effects[level]
    table = {
        "y": mean + rng.standard_normal(n + 100),
        "a": a,
        "b": b,
        "x": x,
        "g": [f"{g:03}" for g in level],
    }
    train, test = ({name: values[rows] for name, values in table.items()} for rows in (np.s_[:n], np.s_[n:]))
    model = rk.fit("y ~ x + s(a) + s(b) + re(g)", data=train, unpenalized="x")
    sine_term, quadratic_term = model.term("a"), model.term("b")
    return {
        "wavy curve": compute_coverage(
            sine_term, np.sin(2 * np.pi * sine_term.index) - np.sin(2 * np.pi * a[:n]).mean()
        ),
        "nearly straight curve": compute_coverage(
            quadratic_term, quadratic_term.index**2 - (b[:n] ** 2).mean()
        ),
        "effects": compute_coverage(model.term("g"), effects),
        "a level's covariate": compute_coverage(model.conf_int().loc[["x"]], 0.5),
        "means": compute_coverage(model.predict_interval(test, of="mean"), mean[n:]),
        "new rows": compute_coverage(model.predict_interval(test), test["y"]),
    }


def measure_smooth_coverage(rng, n, p):
    X, beta = rng.standard_normal((n + 100, p)), np.exp(-(np.linspace(-3, 3, p) ** 2)) * 4 / np.sqrt(p)
    y = X @ beta + rng.standard_normal(n + 100)
    model = rk.fit(X[:n], y[:n], smooth=2)
    return {
        "slopes (posterior)": compute_coverage(model.conf_int(method="posterior")[1:], beta),
        "new rows": compute_coverage(model.predict_interval(X[n:]), y[n:]),
    }


def measure_bounded_coverage(rng, n, p):
    X = rng.standard_normal((n + 100, p)) + 0.5 * rng.standard_normal((n + 100, 1))
    beta = np.maximum(rng.standard_normal(p), 0) / np.sqrt(p)
    y = X @ beta + rng.standard_normal(n + 100)
    model = rk.fit(X[:n], y[:n], lower=0)
    return {
        "free slopes": compute_coverage(model.conf_int()[1:], beta),
        "means": compute_coverage(model.predict_interval(X[n:], of="mean"), X[n:] @ beta),
        "new rows": compute_coverage(model.predict_interval(X[n:]), y[n:]),
    }


CASES = [
    ("banded", measure_banded_coverage, 200, [500], [0.5]),
    ("banded", measure_banded_coverage, 200, [5, 40, 20], [0.3, 0.1, 0.0]),
    ("banded", measure_banded_coverage, 100, [10, 300], [0.4, 0.2]),
    ("additive", measure_additive_coverage, 200, 20),
    ("smooth", measure_smooth_coverage, 60, 100),
    ("bounded", measure_bounded_coverage, 200, 10),
    ("bounded", measure_bounded_coverage, 60, 30),
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    draw_count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    for case_name, measure_case, *arguments in CASES:
        rng, coverages = np.random.default_rng(0), defaultdict(list)
        for _ in range(draw_count):
            for name, coverage in measure_case(rng, *arguments).items():
                coverages[name].append(coverage)
        summaries = (
            f"{name} {np.nanmean(v):.3f} ± {np.nanstd(v) / draw_count**0.5:.3f}"
            for name, v in coverages.items()
        )
        print(case_name, *arguments, "|", "; ".join(summaries), flush=True)
