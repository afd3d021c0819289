"""The default's test error, divided by that of a tuned `RidgeCV`.

A cell is a table with a number of training rows, or the degree-2 expansion of its first ten columns,
standardized. Its ratio is that of the two mean test errors over twelve splits.
"""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures, scale

import ridgekit as rk
from benchmarks.real_data import peers, tables
from benchmarks.real_data.measurements import Measurement

SPLIT_COUNT, MIN_TEST_ROWS, MAX_TEST_ROWS = 12, 50, 1000


def iter_cells(table):
    x, y = table.load_arrays()
    expanded = PolynomialFeatures(2, include_bias=False).fit_transform(scale(x[:, :10]))
    for label, columns, row_counts in (("", x, (25, 80, 400)), (" squared", expanded, (60, 250))):
        for n in row_counts:
            if n + MIN_TEST_ROWS <= len(y) and not (label and table.is_text):
                yield f"{table.item}{label}, n = {n}", columns, y, n


def split_train_test(rng, x, y, n):
    rows = rng.choice(len(y), min(len(y), n + MAX_TEST_ROWS), replace=False)
    return x[rows[:n]], y[rows[:n]], x[rows[n:]], y[rows[n:]]


def _compute_test_errors(x, y, new_x, new_y):
    predictions = rk.fit(x, y).predict(new_x), peers.predict_ridge_cv(x, y, new_x)
    return np.mean((np.array(predictions) - new_y) ** 2, axis=1)


def _estimate_log_ratio(sampler, name, *cell):
    """Return a cell's log error ratio, and its standard error by the delta method."""
    errors = np.array(
        [
            _compute_test_errors(*split_train_test(rng, *cell))
            for rng in sampler.make_generators(SPLIT_COUNT, name)
        ]
    )
    means = errors.mean(axis=0)
    return np.log(means[0] / means[1]), np.std(errors / means @ [1, -1], ddof=1) / np.sqrt(len(errors))


def _summarize_ratios(label, estimates, high):
    log_ratios, errors = np.array(list(estimates.values())).T
    mean, worst = np.exp(log_ratios.mean()), log_ratios.argmax()
    error = mean * np.linalg.norm(errors) / len(log_ratios)
    yield Measurement(f"{label}: geometric mean of {len(log_ratios)} cells", mean, error, high=high)
    yield Measurement("  median cell", np.exp(np.median(log_ratios)))
    yield Measurement(
        f"  worst: {list(estimates)[worst]}",
        np.exp(log_ratios[worst]),
        np.exp(log_ratios[worst]) * errors[worst],
        high=1.5,
    )


def compare_with_ridge_cv(sampler):
    listed, rare, held_out = (
        {cell[0]: _estimate_log_ratio(sampler, *cell) for table in table_set for cell in iter_cells(table)}
        for table_set in (tables.PREDICTION, tables.RARE_COLUMNS, tables.HELD_OUT)
    )
    yield from _summarize_ratios("All listed tables", listed | rare, 0.95)
    yield from _summarize_ratios("Rare columns", rare, 0.97)
    yield from _summarize_ratios("Held-out tables", held_out, 0.95)


def simulate_goals(rng, n=12_000, player_count=500):
    """Simulate plus-minus data: the scoring team, with six players per team and skewed playing time."""
    playing_time = rng.lognormal(0, 2, player_count).clip(max=20)
    player_indices = rng.choice(player_count, (n, 12), p=playing_time / playing_time.sum())
    signs = np.tile(np.repeat([1.0, -1.0], 6), n)
    x = sparse.csr_array((signs, (np.repeat(np.arange(n), 12), player_indices.ravel())), (n, player_count))
    return x, np.sign(x @ rng.normal(0, 0.08, player_count) + rng.standard_normal(n))


def measure_player_ratings(sampler):
    ratios = []
    for rng in sampler.make_generators(4, "goals"):
        x, y = simulate_goals(rng)
        fits = rk.fit(x[:6000], y[:6000]), rk.fit(x[:6000], y[:6000], scale=False)
        ratios.append([np.mean((fit.predict(x[6000:]) - y[6000:]) ** 2) / y[6000:].var() for fit in fits])
    yield Measurement.from_draws(
        "Simulated player ratings: test error ÷ that of none", ratios, high=1, peers=["unscaled"]
    )


def measure_light_tail_factors(sampler):
    has_factors = []
    for n, p in ((16, 6), (50, 20), (30, 3000), (300, 50)):
        for rng in sampler.make_generators(20, "Gaussian", n, p):
            factors = rk.fit(rng.standard_normal((n, p)), rng.standard_normal(n)).penalty_factors
            has_factors.append([factors is not None and np.any(np.asarray(factors) != 1)])
    yield Measurement.from_draws(
        "Gaussian columns: share of fits with penalty factors", has_factors, high=0.05
    )
