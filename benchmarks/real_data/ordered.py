"""Rows in order: time series, sorted files, and replicates that are not declared as groups."""

import numpy as np
from scipy.signal import lfilter
from sklearn.model_selection import TimeSeriesSplit

import ridgekit as rk
from benchmarks.real_data import peers, tables
from benchmarks.real_data.independent import fit_population, sample_uniformly
from benchmarks.real_data.measurements import Measurement, compute_slope_limits, extract_limits, is_covered
from benchmarks.real_data.penalty import split_train_test

TABLE_SETS = {"Development": tables.SERIES + tables.HELD_OUT_SERIES, "Validation": tables.VALIDATION_SERIES}
BLOCK_JACKKNIFE_BASELINE = {
    ("Development", 50): (4.886, 0.107),
    ("Development", 200): (7.686, 0.073),
    ("Validation", 50): (6.324, 0.065),
    ("Validation", 200): (13.968, 0.048),
}
"""The mean width ratio and the test's size under a jackknife over five fixed blocks, as in version 0.3."""
HORIZON = 12


def simulate_ar1(rng, rho, *shape):
    """Return stationary AR(1) series of unit variance, with time along axis 0."""
    innovations = rng.standard_normal(shape)
    innovations[1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], innovations, axis=0)


def simulate_null_series(rng, rho, n=100, p=3):
    return simulate_ar1(rng, rho, n, p), simulate_ar1(rng, rho, n)


def sample_null_series(rng, table, n):
    """Return a window of `n` real predictor rows, and another window's residuals with a random sign."""
    x, noise = table.load_arrays()[0], fit_population(table).residuals
    predictor_start, residual_start = rng.integers(len(x) - n + 1, size=2)
    return x[predictor_start : predictor_start + n], rng.choice([-1, 1]) * noise[
        residual_start : residual_start + n
    ]


def filter_by_length(table_set, n):
    """Return the tables with at least 2`n` rows.

    Two windows of a shorter series would nearly coincide, which makes the residuals orthogonal to the
    predictors.
    """
    return [table for table in table_set if len(table.load_arrays()[1]) >= 2 * n]


def _evaluate_null_fit(x, y, **options):
    """Return each method's coverage of zero slopes, whether each test rejects, and the width ratio."""
    fit, least_squares = rk.fit(x, y, **options), peers.LeastSquares(x, y)
    limits, robust_limits = compute_slope_limits(fit), compute_slope_limits(rk.fit(x, y, serial=False))
    coverage = [
        is_covered(method_limits, 0).mean() for method_limits in (limits, *least_squares.iter_intervals())
    ]
    width_ratio = np.nanmean(np.diff(limits) / np.diff(robust_limits))
    return [*coverage, fit.overall_test.p_value <= 0.05, least_squares.f_test_p_value <= 0.05, width_ratio]


def _summarize_inference(name, results, low, max_size, max_width=np.inf):
    results = np.array(results, float)
    yield Measurement.from_draws(
        f"{name}: coverage of slopes", results[..., :3], low, peers=peers.INTERVAL_METHODS
    )
    yield Measurement.from_draws("  size of the 5% test", results[..., 3:5], high=max_size, peers=["F"])
    yield Measurement.from_draws("  width ÷ that with serial=False", results[..., 5:], high=max_width)


def measure_series_inference(sampler):
    for rho in (0.5, 0.9):
        results = [
            _evaluate_null_fit(*simulate_null_series(rng, rho))
            for rng in sampler.make_generators(400, "AR(1)", rho)
        ]
        yield from _summarize_inference(f"AR(1), ρ = {rho}", results, 0.94, 0.08)
    for label, table_set in TABLE_SETS.items():
        for n, low in ((50, 0.92), (200, 0.94)):
            streams = (
                (table, sampler.make_generators(300, table, n)) for table in filter_by_length(table_set, n)
            )
            results = [
                [_evaluate_null_fit(*sample_null_series(rng, table, n)) for rng in rngs]
                for table, rngs in streams
            ]
            width, size = BLOCK_JACKKNIFE_BASELINE.get((label, n), (np.inf, np.inf))
            yield from _summarize_inference(f"{label} series, n = {n}", results, low, size, 0.6 * width)


def measure_panels(sampler):
    for unit_count, period_count, low in ((5, 60, 0.92), (20, 200, 0.92), (50, 20, -np.inf)):
        time = np.repeat(np.arange(period_count), unit_count)
        rngs = sampler.make_generators(300, "panel", unit_count)
        panels = (simulate_ar1(rng, 0.95, period_count, 4 * unit_count).reshape(-1, 4) for rng in rngs)
        results = [_evaluate_null_fit(values[:, 1:], values[:, 0], time=time) for values in panels]
        yield from _summarize_inference(
            f"AR(0.95), {unit_count} units × {period_count} periods", results, low, np.inf
        )


def sample_forecast_window(rng, table, n):
    x, y = table.load_arrays()
    end = rng.integers(n, len(y) - HORIZON + 1)
    return x[end - n : end], y[end - n : end], x[end : end + HORIZON], y[end : end + HORIZON]


def _compute_prediction_coverage(x, y, new_x, new_y):
    limits = (
        extract_limits(rk.fit(x, y).predict_interval(new_x)),
        peers.LeastSquares(x, y).compute_prediction_limits(new_x),
    )
    return [is_covered(method_limits, new_y).mean() for method_limits in limits]


def measure_forecast_coverage(sampler):
    for label, table_set in TABLE_SETS.items():
        streams = ((table, sampler.make_generators(50, "future", table)) for table in table_set)
        results = [
            [_compute_prediction_coverage(*sample_forecast_window(rng, table, 100)) for rng in rngs]
            for table, rngs in streams
        ]
        yield Measurement.from_draws(
            f"{label} series: coverage of the next {HORIZON} rows", results, peers=["classical"]
        )


def simulate_many_series(rng, n=600, p=300, test_row_count=2000, signal_variance=0.3):
    x = simulate_ar1(rng, 0.8, n + test_row_count, p)
    y = x @ rng.normal(0, np.sqrt(signal_variance / p), p) + simulate_ar1(rng, 0.5, n + test_row_count)
    return x[:n], y[:n], x[n:], y[n:]


def simulate_overlapping_response(rng, n=600, p=20, test_row_count=2000):
    """Return training and test data whose noise is a sum of `HORIZON` consecutive innovations."""
    x = simulate_ar1(rng, 0.9, n + test_row_count, p)
    noise = np.convolve(rng.standard_normal(n + test_row_count + HORIZON - 1), np.ones(HORIZON), "valid")
    y = x @ rng.normal(0, np.sqrt(0.5 / p), p) + noise / np.sqrt(HORIZON)
    return x[:n], y[:n], x[n:], y[n:]


def _compute_r2_optimism(x, y, new_x, new_y, **options):
    fit = rk.fit(x, y, **options)
    test_r2 = 1 - np.mean((fit.predict(new_x) - new_y) ** 2) / np.mean((new_y - y.mean()) ** 2)
    return fit.held_out.r2 - test_r2, fit.loo_r2 - test_r2


def measure_held_out_error(sampler):
    for name, simulate, count, options, low in (
        ("600 × 300 series", simulate_many_series, 12, {}, -0.08),
        (
            "The same with cv=TimeSeriesSplit(5)",
            simulate_many_series,
            12,
            {"cv": TimeSeriesSplit(5)},
            -np.inf,
        ),
        (f"A {HORIZON}-step overlapping response", simulate_overlapping_response, 100, {}, -0.08),
    ):
        results = [
            _compute_r2_optimism(*simulate(rng), **options)
            for rng in sampler.make_generators(count, "many series")
        ]
        yield Measurement.from_draws(f"{name}: R² claimed − delivered", results, low, 0.08, ["leave-one-out"])
    walks = (
        rng.standard_normal((200, 21)).cumsum(axis=0) for rng in sampler.make_generators(200, "random walks")
    )
    fits = [rk.fit(values[:, 1:], values[:, 0]) for values in walks]
    scores = [[fit.held_out.r2, fit.loo_r2] for fit in fits]
    yield Measurement.from_draws(
        "21 unrelated random walks: held-out R²", scores, high=0, peers=["leave-one-out"]
    )
    yield Measurement.from_draws("  share above 0", np.array(scores) > 0, peers=["leave-one-out"])


def _compute_sorted_error_ratio(sampler, table, **options):
    errors = np.zeros(2)
    for rng in sampler.make_generators(6, "sorted", table):
        x, y, new_x, new_y = split_train_test(rng, *table.load_arrays(), 80)
        fits = (rk.fit(x[rows], y[rows], **options) for rows in (y.argsort(), np.arange(len(y))))
        errors += [np.mean((fit.predict(new_x) - new_y) ** 2) for fit in fits]
    return errors[0] / errors[1]


def _compute_width_ratio(rng, table, key):
    (x, y), rows = table.load_arrays(), sample_uniformly(rng, table, 200)[0]
    rows = rows[np.argsort(key(rows, x[rows], y[rows]), kind="stable")]
    default_widths, independent_widths = (
        np.diff(compute_slope_limits(rk.fit(x[rows], y[rows], **options)))
        for options in ({}, {"serial": False})
    )
    return [np.nanmean(default_widths / independent_widths)]


SORT_KEYS = {
    "random": lambda rows, x, y: np.zeros(len(y)),
    "the file's": lambda rows, x, y: rows,
    "a predictor's": lambda rows, x, y: x[:, 0],
    "the response's": lambda rows, x, y: y,
}


def measure_sorted_rows(sampler):
    for name, options in (("default", {}), ("cv=5", {"cv": 5})):
        log_ratios = np.log(
            [_compute_sorted_error_ratio(sampler, table, **options) for table in tables.PREDICTION]
        )
        mean = np.exp(log_ratios.mean())
        yield Measurement(
            f"Sorted by y, {name}: test error ÷ shuffled",
            mean,
            log_ratios.std() / np.sqrt(len(log_ratios)),
            high=1.10,
        )


def measure_false_positives(sampler):
    for name, key in SORT_KEYS.items():
        streams = ((table, sampler.make_generators(15, name, table)) for table in tables.POPULATIONS)
        results = [[_compute_width_ratio(rng, table, key) for rng in rngs] for table, rngs in streams]
        # A file's order, or a predictor's, can show real structure that the model leaves out.
        high = 1.02 if name in ("random", "the response's") else np.inf
        yield Measurement.from_draws(
            f"Rows in {name} order: width ÷ that with serial=False", results, high=high
        )


def simulate_triplicates(rng, p, unit_count=30, new_unit_count=100):
    """Return training and test data, and the true slopes on the observed columns.

    Each training unit has one response and three noisy measurements of its columns.
    """
    latent_x, slopes = rng.standard_normal((unit_count + new_unit_count, p)), rng.normal(0, p**-0.5, p)
    y = latent_x @ slopes + rng.standard_normal(len(latent_x))
    unit_indices = np.r_[np.repeat(np.arange(unit_count), 3), unit_count : unit_count + new_unit_count]
    x, y, n = (
        latent_x[unit_indices] + rng.normal(0, 0.1, (len(unit_indices), p)),
        y[unit_indices],
        3 * unit_count,
    )
    return x[:n], y[:n], x[n:], y[n:], slopes / 1.01


def measure_replicate_coverage(sampler):
    results = []
    for x, y, _, _, truth in (
        simulate_triplicates(rng, 5) for rng in sampler.make_generators(200, "replicates")
    ):
        limits = compute_slope_limits(rk.fit(x, y)), *peers.LeastSquares(x, y).iter_intervals()
        results.append([is_covered(method_limits, truth).mean() for method_limits in limits])
    yield Measurement.from_draws(
        "30 units measured three times: coverage of slopes", results, 0.93, peers=peers.INTERVAL_METHODS
    )
    for p in (5, 60, 150):
        samples = (simulate_triplicates(rng, p)[:4] for rng in sampler.make_generators(120, "new units", p))
        results = [
            [is_covered(extract_limits(rk.fit(x, y).predict_interval(new_x)), new_y).mean()]
            for x, y, new_x, new_y in samples
        ]
        yield Measurement.from_draws(f"  of new units, p = {p}", results, 0.93)
