"""Intervals and tests on independent rows. A large table is the population and defines the true slopes."""

from functools import cache, partial

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

import ridgekit as rk
from benchmarks.real_data import peers, tables
from benchmarks.real_data.measurements import Measurement, compute_slope_limits, extract_limits, is_covered
from ridgekit.sklearn import RidgeRegressor

TABLE_SETS = {"Listed": tables.POPULATIONS, "Held out": tables.HELD_OUT_POPULATIONS}
WEIGHTED_ROW_COUNT = 400


@cache
def fit_population(table):
    return peers.LeastSquares(*table.load_arrays())


@cache
def _compute_sampling_probabilities(table):
    """Return log-normal sampling probabilities that increase with the response."""
    _, y = table.load_arrays()
    noise = np.random.default_rng(0).standard_normal(len(y))
    probabilities = np.exp(0.3 * ndtri(rankdata(y) / (len(y) + 1)) + 0.9 * noise)
    return probabilities / probabilities.sum()


def sample_uniformly(rng, table, n):
    return rng.integers(len(table.load_arrays()[1]), size=n), None


def sample_with_survey_weights(rng, table, n=WEIGHTED_ROW_COUNT):
    """Return row indices and their weights, proportional to inverse sampling probabilities and rounded up."""
    probabilities = _compute_sampling_probabilities(table)
    rows = rng.choice(len(probabilities), n, p=probabilities)
    return rows, np.ceil(100 / probabilities[rows] / len(probabilities))


def sample_with_decay_weights(rng, table, n=WEIGHTED_ROW_COUNT):
    return sample_uniformly(rng, table, n)[0], np.exp(np.linspace(-6, 0, n))


def simulate_gaussian_data(rng, n, p=5, slope=0.0):
    x = rng.standard_normal((n, p))
    return x, slope * x.sum(axis=1) + rng.standard_normal(n)


def _fit_estimator(x, y, weights):
    return RidgeRegressor().fit(x, y, sample_weight=weights).fit_


def _compute_slope_coverage(rng, table, sample_rows, fit=rk.fit):
    (x, y), (rows, weights) = table.load_arrays(), sample_rows(rng, table)
    ridgekit_limits = compute_slope_limits(fit(x[rows], y[rows], weights=weights))
    peer_limits = peers.LeastSquares(x[rows], y[rows], weights).iter_intervals()
    return [
        is_covered(limits, fit_population(table).slopes).mean() for limits in (ridgekit_limits, *peer_limits)
    ]


def _test_null_sample(rng, table, sample_rows, fit=rk.fit):
    """Run both tests under the null hypothesis: y is the population's residuals with random signs."""
    rows, weights = sample_rows(rng, table)
    x, y = (
        table.load_arrays()[0][rows],
        fit_population(table).residuals[rows] * rng.choice([-1, 1], len(rows)),
    )
    return _run_both_tests(fit(x, y, weights=weights), peers.LeastSquares(x, y, weights))


def _run_both_tests(fit, least_squares):
    return [fit.overall_test.p_value <= 0.05, least_squares.f_test_p_value <= 0.05]


def _measure_tables(sampler, replicate_count, name, table_set, measure, *arguments):
    streams = ((table, sampler.make_generators(replicate_count, name, table)) for table in table_set)
    return np.array([[measure(rng, table, *arguments) for rng in rngs] for table, rngs in streams], float)


def _build_sampling_schemes():
    unweighted = {f"n = {n:,}": partial(sample_uniformly, n=n) for n in (50, 200, 1000)}
    return unweighted | {
        "survey weights": sample_with_survey_weights,
        "decay weights": sample_with_decay_weights,
    }


def measure_slope_coverage(sampler):
    for label, table_set in TABLE_SETS.items():
        for (name, sample_rows), low in zip(
            _build_sampling_schemes().items(), (0.95, 0.94, 0.93, 0.93, 0.93), strict=True
        ):
            results = _measure_tables(sampler, 100, name, table_set, _compute_slope_coverage, sample_rows)
            yield Measurement.from_draws(
                f"{label}: coverage of slopes, {name}", results, low, peers=peers.INTERVAL_METHODS
            )


def measure_interval_width(sampler):
    for n, high in ((16, np.inf), (30, np.inf), (100, 1.07)):
        ratios = []
        for x, y in (simulate_gaussian_data(rng, n) for rng in sampler.make_generators(150, "width", n)):
            classical, hc3 = (np.diff(limits) for limits in peers.LeastSquares(x, y).iter_intervals())
            ratios.append(
                [np.mean(w / classical) for w in (np.diff(compute_slope_limits(rk.fit(x, y))), hc3)]
            )
        yield Measurement.from_draws(
            f"Ideal noise: width ÷ classical, n = {n}", ratios, high=high, peers=["HC3"]
        )


def measure_test_size(sampler):
    for label, table_set in TABLE_SETS.items():
        replicate_count = 960 // len(table_set)
        results = {
            name: _measure_tables(sampler, replicate_count, name, table_set, _test_null_sample, sample_rows)
            for name, sample_rows in _build_sampling_schemes().items()
        }
        for name, rejected in results.items():
            yield Measurement.from_draws(
                f"{label}: size of the 5% test, {name}", rejected, high=0.06, peers=["F"]
            )
        pooled = np.concatenate(list(results.values()), axis=1)
        worst = pooled[..., 0].mean(axis=1).argmax()
        yield Measurement.from_draws(
            f"  worst table: {table_set[worst]}", pooled[worst], high=0.10, peers=["F"]
        )


def measure_test_power(sampler):
    samples = (simulate_gaussian_data(rng, 100, slope=0.13) for rng in sampler.make_generators(600, "power"))
    ridgekit_rejected, f_rejected = np.array(
        [_run_both_tests(rk.fit(x, y), peers.LeastSquares(x, y)) for x, y in samples], float
    ).T
    results = np.column_stack([f_rejected - ridgekit_rejected, f_rejected])
    yield Measurement.from_draws(
        "Ideal noise: power lost against F, n = 100", results, high=0.04, peers=["F's power"]
    )


def _compute_tercile_coverage(rng, table, n):
    """Return ridgekit's and the classical coverage within each tercile of the predictions."""
    (x, y), rows, new_rows = (
        table.load_arrays(),
        sample_uniformly(rng, table, n)[0],
        sample_uniformly(rng, table, 600)[0],
    )
    intervals = rk.fit(x[rows], y[rows]).predict_interval(x[new_rows])
    classical = peers.LeastSquares(x[rows], y[rows]).compute_prediction_limits(x[new_rows])
    terciles = intervals["prediction"].to_numpy().argsort().reshape(3, -1)
    return [
        [is_covered(v[i], y[new_rows][i]).mean() for v in (extract_limits(intervals), classical)]
        for i in terciles
    ]


def measure_prediction_coverage(sampler):
    for label, table_set in TABLE_SETS.items():
        for n in (100, 400):
            results = _measure_tables(sampler, 50, f"new rows {n}", table_set, _compute_tercile_coverage, n)
            overall, means = results.mean(axis=2), results[..., 0].mean(axis=1)
            worst, (table, tercile) = means.mean(axis=1).argmin(), divmod(means.argmin(), 3)
            for name, draws, low in (
                (f"{label}: coverage of new rows, n = {n}", overall, 0.94),
                (f"  worst table: {table_set[worst]}", overall[worst], 0.94),
                (f"  worst third: {table_set[table]}", results[table, :, tercile], 0.90),
            ):
                yield Measurement.from_draws(name, draws, low, peers=["classical"])


def _compute_error_ratio(rng, table):
    """Return the estimator's test error ÷ that of `rk.fit` with the same weights as precisions."""
    (x, y), (rows, weights), new_rows = (
        table.load_arrays(),
        sample_with_survey_weights(rng, table, 50),
        sample_uniformly(rng, table, 500)[0],
    )
    fits = (fit(x[rows], y[rows], weights=weights) for fit in (_fit_estimator, rk.fit))
    return [np.divide(*(np.mean((fit.predict(x[new_rows]) - y[new_rows]) ** 2) for fit in fits))]


def measure_integer_weights(sampler):
    measure = partial(_measure_tables, sampler, 80, "estimator", tables.POPULATIONS)
    yield Measurement.from_draws(
        "Coverage of slopes",
        measure(_compute_slope_coverage, sample_with_survey_weights, _fit_estimator),
        0.93,
        peers=peers.INTERVAL_METHODS,
    )
    yield Measurement.from_draws(
        "Size of the 5% test",
        measure(_test_null_sample, sample_with_survey_weights, _fit_estimator),
        high=0.06,
        peers=["F"],
    )
    ratios = _measure_tables(sampler, 10, "estimator", tables.POPULATIONS, _compute_error_ratio)
    yield Measurement("Largest test error ÷ that with precisions", ratios.max(), high=1.001)
    rng = sampler.make_generators(1, "nudge")[0]
    (x, y), weights = simulate_gaussian_data(rng, 100), rng.integers(50, 500, 100)
    p_values = [
        _fit_estimator(x, y, weights + perturbation).overall_test.p_value for perturbation in (0, 1e-6)
    ]
    yield Measurement("Change in p when 10⁻⁶ is added to the weights", np.ptp(p_values), high=0.001)
