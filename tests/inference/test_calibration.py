"""A small seeded run of benchmarks/calibration.py, and cases in which other tools' intervals undercover."""

import calibration
import numpy as np
import pytest

import ridgekit as rk


def assert_calibrated(result):
    """Assert that `result` is in its range to 2 Monte Carlo errors. The full benchmark has no tolerance."""
    assert result.low - 2 * result.error <= result.value <= result.high + 2 * result.error, str(result)


@pytest.mark.parametrize(
    "name",
    [
        "p = 20",
        "p = 100, weights",
        "p = 20, 3 unpenalised",
        "30 groups of 5, p = 10",
        "2 of 20 groups treated",
        "25 × 3 near copies, p = 150",
    ],
)
def test_coverage(name):
    for result in calibration.measure_coverage(
        name, *calibration.SCENARIOS[name], np.random.default_rng(0), 12, 8
    ):
        assert_calibrated(result)


@pytest.mark.parametrize("name", ["p = 20, weights", "p = 100", "22 groups of 2 or 40, p = 150"])
def test_overall_test_size(name):
    for result in calibration.measure_test_size(
        name, calibration.SCENARIOS[name][0], np.random.default_rng(0), 8, 15
    ):
        assert_calibrated(result)


@pytest.mark.parametrize("name", ["p = 20", "p = 49", "p = 100"])
def test_risk(name):
    assert_calibrated(
        calibration.measure_risk(name, calibration.RISKS[name], np.random.default_rng(0), 10, 100)
    )


def test_risk_on_longley():
    assert_calibrated(calibration.measure_longley_risk(np.random.default_rng(0), 400))


def is_covered(table, truth):
    return (table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy())


def test_highly_correlated_columns_with_alternating_coefficients():
    rng, beta = np.random.default_rng(0), np.array([0, 1.5, 0, 1, 0, 1, 0])
    x = rng.multivariate_normal(np.zeros(6), 0.95 + 0.05 * np.eye(6), 60)
    m = rk.fit(x, (x @ beta[1:])[:, None] + rng.normal(size=(60, 400)), k="loo")
    with pytest.warns(UserWarning, match="bias"):
        sampling = m.conf_int(method="sampling")
    valid, biased = (is_covered(t, np.tile(beta, 400)).reshape(400, 7) for t in (m.conf_int(), sampling))
    assert valid.mean() == pytest.approx(0.95, abs=0.015)
    assert valid.mean(axis=0).min() > 0.92
    assert biased[:, 1:].mean() < 0.65


def test_new_observations_with_40_rows_and_25_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(140, 25))
    y = x @ rng.normal(size=(25, 600)) + rng.normal(size=(140, 600))
    m = rk.fit(x[:40], y[:40])
    assert is_covered(m.predict_interval(x[40:]), y[40:].T.ravel()).mean() == pytest.approx(0.95, abs=0.015)
    assert np.mean(np.abs(y[40:] - m.predict(x[40:])) < 1.96 * m.residuals.std(axis=0)) < 0.65


def test_grouped_held_out_error_matches_test_error_for_replicates():
    rng, estimated_mse, test_mse = np.random.default_rng(0), [], []
    for _ in range(6):
        sample = calibration.simulate_grouped_rows(rng, 1, p=300, sizes=[3] * 40, shared=0.99)
        m = rk.fit(sample.x, sample.y[:, 0], groups=sample.options["groups"])
        estimated_mse.append((1 - m.loo_r2) * m.total / m.n)
        test_mse.append(np.mean((m.predict(sample.new_x) - sample.new_y[:, 0]) ** 2))
    assert np.sqrt(np.mean(estimated_mse) / np.mean(test_mse)) == pytest.approx(1, abs=0.12)
