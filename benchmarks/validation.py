"""Validation: its speed against scikit-learn's, and the calibration of its standard errors.

python -m benchmarks.validation [speed | errors [REPLICATES]]
"""

import sys

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import ridgekit as rk
from benchmarks.timing import format_label, make_regression, measure_median_times, report_speedup


def benchmark_speed():
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import cross_val_predict

    for order in "CF":
        X, y = make_regression(120_000, 90, order=order)
        ridgekit_seconds, peer_seconds = measure_median_times(
            lambda X=X, y=y: rk.fit(X, y).validate(10).r2,
            lambda X=X, y=y: cross_val_predict(RidgeCV(), X, y, cv=10),
        )
        report_speedup(format_label("Fit and 10-fold validation", X), ridgekit_seconds, peer_seconds, 15)


def simulate_study(design, rng, n):
    """Return X, y and the fit options, from a population in which 3 of 10 columns have small slopes."""
    values, options = rng.standard_normal((n, 11)), {}
    if design == "groups":
        options["groups"] = np.arange(n) // 10
        values = (values + rng.standard_normal((n // 10, 11))[options["groups"]]) / np.sqrt(2)
    elif design == "series":
        values = lfilter([0.6], [1, -0.8], values, axis=0)
    X, mean = values[:, :10], values[:, :10] @ np.r_[np.full(7, 0.4), np.full(3, 0.2)]
    if design == "binomial":
        return X, 1.0 * (rng.random(n) < expit(mean)), {"family": "binomial"}
    return X, mean + values[:, 10], options


def measure_standard_errors(replicate_count=200):
    """Compare standard errors with actual errors. The true score is the full fit's on 20,000 new rows."""
    print(f"{'':34} {'SD of error':>12} {'mean SE':>9} {'95% coverage':>13}")
    for design, n, score in [
        ("independent", 300, "rmse"),
        ("groups", 400, "rmse"),
        ("series", 600, "rmse"),
        ("binomial", 300, "auc"),
    ]:
        rng, results = np.random.default_rng(0), []
        test_data = simulate_study(design, rng, 20_000)
        for _ in range(int(replicate_count)):
            X, y, options = simulate_study(design, rng, n)
            models = {"seven": rk.fit(X[:, :7], y, **options), "ten": rk.fit(X, y, **options)}
            comparison = rk.compare(models)
            truth = [
                getattr(model.score(test_data[0][:, : len(model.coef)], test_data[1]), score)
                for model in models.values()
            ]
            difference, standard_error, _, upper = comparison.differences.loc["ten", score]
            score_statistics = (
                comparison.scores.loc[score, "ten"] - truth[1],
                comparison.standard_errors.loc[score, "ten"],
            )
            results.append(
                [
                    *score_statistics,
                    difference - (truth[1] - truth[0]),
                    standard_error,
                    (upper - difference) / standard_error,
                ]
            )
        *statistics, t = np.transpose(results)
        for quantity, (estimation_error, standard_error) in (
            (score, statistics[:2]),
            (f"{score} difference", statistics[2:]),
        ):
            coverage = np.mean(np.abs(estimation_error) <= t * standard_error)
            print(
                f"{design + ', ' + quantity:34} {estimation_error.std():12.4f} "
                f"{standard_error.mean():9.4f} {coverage:13.3f}",
                flush=True,
            )


if __name__ == "__main__":
    for name, job in {"speed": benchmark_speed, "errors": measure_standard_errors}.items():
        if sys.argv[1:2] in ([], [name]):
            job(*sys.argv[2:])
