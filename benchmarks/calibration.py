"""Check the coverage of intervals and the size of tests: `python benchmarks/calibration.py`.

Exits with 1 if a check fails. Only the public API is used, and k is selected again for each replicate. Unless
a scenario specifies otherwise, there are 50 rows of AR(1) predictors with ρ = 0.9, β is random with β'Σβ = 2,
and σ = 1.
"""

import argparse
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import ridgekit as rk

NEW_ROW_COUNT = 40


@dataclass(frozen=True)
class SimulatedData:
    """One design, with a column of `y` for each replicate, and new rows to predict."""

    x: np.ndarray
    beta: np.ndarray
    y: np.ndarray
    new_x: np.ndarray
    new_y: np.ndarray
    options: dict
    new_weights: np.ndarray | None = None

    def fit(self):
        return rk.fit(self.x, self.y, **self.options)


def build_ar1_covariance(p):
    return 0.9 ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))


def draw_coefficients(rng, p, replicate_count, signal_variance):
    beta = rng.standard_normal((p, replicate_count))
    return beta * np.sqrt(signal_variance / np.einsum("it,it->t", beta, build_ar1_covariance(p) @ beta))


def simulate_independent_rows(
    rng,
    replicate_count,
    signal_variance=2.0,
    *,
    p,
    n=50,
    weighted=False,
    unpenalized_count=0,
    heteroscedastic=False,
):
    """Simulate independent rows, with variance 0.1 + 0.9x₁² if `heteroscedastic`.

    The first `unpenalized_count` columns are unpenalized and have large slopes.
    """
    x = rng.standard_normal((n + NEW_ROW_COUNT, p)) @ np.linalg.cholesky(build_ar1_covariance(p)).T
    beta = draw_coefficients(rng, p, replicate_count, signal_variance)
    beta[:unpenalized_count] = 5 * rng.standard_normal((unpenalized_count, replicate_count))
    weights = np.exp(rng.standard_normal(len(x))) if weighted else np.ones(len(x))
    variance = 0.1 + 0.9 * x[:, 0] ** 2 if heteroscedastic else 1 / weights
    y = x @ beta + np.sqrt(variance)[:, None] * rng.standard_normal((len(x), replicate_count))
    options = {"unpenalized": range(unpenalized_count), "weights": weights[:n] if weighted else None}
    return SimulatedData(x[:n], beta, y[:n], x[n:], y[n:], options, weights[n:] if weighted else None)


def simulate_grouped_rows(
    rng,
    replicate_count,
    signal_variance=2.0,
    *,
    p,
    sizes,
    shared=0.5,
    treated_group_count=0,
    unpenalized_count=0,
):
    """Simulate groups that share half the noise variance and the fraction `shared` of the predictors'.

    New rows are in new groups. With `treated_group_count`, the first column is 1 in that many groups and 0 in
    the others.
    """
    n, groups = sum(sizes), np.repeat(np.arange(len(sizes) + NEW_ROW_COUNT), [*sizes, *[1] * NEW_ROW_COUNT])

    def draw_clustered(column_count, group_variance_fraction):
        group_effects = rng.standard_normal((groups[-1] + 1, column_count))[groups]
        return np.sqrt(group_variance_fraction) * group_effects + np.sqrt(
            1 - group_variance_fraction
        ) * rng.standard_normal(group_effects.shape)

    x, beta = (
        draw_clustered(p, shared) @ np.linalg.cholesky(build_ar1_covariance(p)).T,
        draw_coefficients(rng, p, replicate_count, signal_variance),
    )
    if treated_group_count:
        x[:, 0] = np.r_[
            groups[:n] < treated_group_count, rng.random(NEW_ROW_COUNT) < treated_group_count / len(sizes)
        ]
    beta[:unpenalized_count] = 5 * rng.standard_normal((unpenalized_count, replicate_count))
    y = x @ beta + draw_clustered(replicate_count, 0.5)
    return SimulatedData(
        x[:n], beta, y[:n], x[n:], y[n:], {"groups": groups[:n], "unpenalized": range(unpenalized_count)}
    )


def _extract_limits(table, replicate_count):
    return table[["lower", "upper"]].to_numpy().reshape(replicate_count, -1, 2).T


def _compute_bias_aware_intervals(sample, fit):
    """Return intervals bounded by each replicate's true penalized norm on the correlation scale."""
    weights, unpenalized_count = sample.options["weights"], len(sample.options["unpenalized"])
    centered = sample.x - np.average(sample.x, axis=0, weights=weights)
    column_norms = np.sqrt((np.ones(len(centered)) if weights is None else weights) @ centered**2)
    bounds = np.linalg.norm((column_norms[:, None] * sample.beta)[unpenalized_count:], axis=0)
    return pd.concat(fit.target(j).conf_int(method="bias-aware", bound=c) for j, c in enumerate(bounds))


def compute_interval(sample, fit, estimand, method):
    """Return the limits, of shape (2, estimands, replicates), and the true values."""
    replicate_count = sample.y.shape[1]
    if estimand in ("slopes", "first slope"):
        table = (
            _compute_bias_aware_intervals(sample, fit)
            if method == "bias-aware"
            else fit.conf_int(method=method)
        )
        count = 1 if estimand == "first slope" else len(sample.beta)
        return _extract_limits(table, replicate_count)[:, 1 : 1 + count], sample.beta[:count]
    if estimand == "mean":
        table = fit.predict_interval(sample.new_x, of="mean", method=method)
        return _extract_limits(table, replicate_count), sample.new_x @ sample.beta
    table = fit.predict_interval(sample.new_x, method=method, weights=sample.new_weights)
    return _extract_limits(table, replicate_count), sample.new_y


@dataclass(frozen=True)
class IntervalCheck:
    """The accepted range of an interval's coverage or, if `is_width_ratio`, of its width ÷ that of OLS."""

    estimand: str
    method: str | None
    low: float
    high: float
    is_width_ratio: bool = False

    def __str__(self):
        return f"{self.estimand}, {self.method or 'default'}{', width ÷ ols' if self.is_width_ratio else ''}"


@dataclass(frozen=True)
class CheckResult:
    scenario: str
    name: str
    value: float
    error: float
    """The Monte Carlo standard error, from the spread between designs."""
    low: float
    high: float

    @classmethod
    def from_values(cls, scenario, name, values, low, high):
        return cls(scenario, name, np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values)), low, high)

    @property
    def passed(self):
        return self.low <= self.value <= self.high

    def __str__(self):
        statistics = f"{self.value:6.3f} ± {self.error:.3f}  {self.low:5.3f} to {self.high:5.3f}"
        return f"{self.scenario:<30}{self.name:<36}{statistics}  {'pass' if self.passed else 'FAIL'}"


def measure_coverage(
    scenario, simulate_data, checks, rng, design_count, replicate_count
) -> Iterator[CheckResult]:
    values_by_check = defaultdict(list)
    for _ in range(design_count):
        sample = simulate_data(rng, replicate_count)
        fit = sample.fit()
        for check in checks:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # the negative controls are expected to warn
                (lower, upper), truth = compute_interval(sample, fit, check.estimand, check.method)
            if check.is_width_ratio:
                (ols_lower, ols_upper), _ = compute_interval(sample, fit, check.estimand, "ols")
                values_by_check[check].append(np.mean((upper - lower) / (ols_upper - ols_lower)))
            else:
                values_by_check[check].append(np.mean((lower <= truth) & (truth <= upper)))
    return (
        CheckResult.from_values(scenario, str(check), values_by_check[check], check.low, check.high)
        for check in checks
    )


def measure_test_size(scenario, simulate_data, rng, design_count, replicate_count) -> Iterator[CheckResult]:
    """Yield the rejection rate of the overall test at 5% when the penalized coefficients are zero.

    The classical test is exact here. The default takes the larger of two p-values, so its rate has no lower
    limit.
    """
    rates = []
    for _ in range(design_count):
        sample = simulate_data(rng, replicate_count, 0.0)
        fit = rk.fit(sample.x, sample.y, k=1.0, **sample.options)
        tests = (fit.target(j).overall_test for j in range(replicate_count))
        rates.append(
            np.mean(np.array([(t.p_value, t.classical_p_value) for t in tests], float) <= 0.05, axis=0)
        )
    default, classical = np.transpose(rates)
    yield CheckResult.from_values(scenario, "size of the overall test", default, 0.0, 0.07)
    if "groups" not in sample.options:
        yield CheckResult.from_values(scenario, "size of the classical test", classical, 0.03, 0.07)


def compute_risk_ratio(x, y, beta, second_moments, options):
    """Return the default's excess prediction error ÷ that of the best single k for these replicates."""
    fit = rk.fit(x, y, **options)

    def compute_risk(model):
        errors = np.vstack([model.intercept, model.coef.T - beta])
        return np.mean(np.einsum("it,it->t", errors, second_moments @ errors))

    return compute_risk(fit) / min(compute_risk(fit.at(k)) for k in np.r_[0.0, np.geomspace(1e-8, 1e3, 111)])


def measure_risk(scenario, simulate_data, rng, design_count, replicate_count) -> CheckResult:
    ratios = []
    for _ in range(design_count):
        sample = simulate_data(rng, replicate_count)
        moments = np.pad(build_ar1_covariance(len(sample.beta)), (1, 0))
        moments[0, 0] = 1.0
        ratios.append(compute_risk_ratio(sample.x, sample.y, sample.beta, moments, sample.options))
    return CheckResult.from_values(scenario, "excess risk ratio", ratios, 0.0, 1.15)


def measure_longley_risk(rng, replicate_count) -> CheckResult:
    """Measure the risk with strong signal on the last principal component, detected only by the F test."""
    x = np.loadtxt(Path(__file__).parents[1] / "examples" / "longley.csv", delimiter=",", skiprows=1)[:, :6]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(x.T @ x / len(x))
    beta, design = eigenvectors[:, :1] * np.sqrt(20 / eigenvalues[0]), np.column_stack([np.ones(len(x)), x])
    draws = (x @ beta + rng.standard_normal((len(x), replicate_count // 4)) for _ in range(4))
    ratios = [compute_risk_ratio(x, y, beta, design.T @ design / len(x), {}) for y in draws]
    return CheckResult.from_values("Longley, weakest direction", "excess risk ratio", ratios, 0.0, 1.10)


# A default is the wider of a named interval and a robust one, so it may overcover as HC3 does.
EXACT_CHECKS = [
    IntervalCheck("slopes", "ols", 0.94, 0.96),
    IntervalCheck("mean", "ols", 0.94, 0.96),
    IntervalCheck("slopes", None, 0.94, 0.98),
    IntervalCheck("mean", None, 0.94, 0.98),
]
SHRINKAGE_CHECKS = [
    IntervalCheck("observation", "posterior", 0.94, 0.96),
    IntervalCheck("observation", None, 0.94, 0.98),
    IntervalCheck("mean", "posterior", 0.93, 0.965),
    IntervalCheck("slopes", "posterior", 0.91, 0.97),
    IntervalCheck("observation", "jackknife+", 0.945, 0.97),
    IntervalCheck("slopes", "bias-aware", 0.945, 1.0),
]
WIDTH_CHECKS = [
    IntervalCheck("slopes", "posterior", 0, 0.56, True),
    IntervalCheck("observation", "posterior", 0, 0.88, True),
]
# Leave-one-group-out intervals are conservative by design, especially with few or unequal groups.
NEW_GROUP_CHECKS = [IntervalCheck("mean", None, 0.94, 1.0), IntervalCheck("observation", None, 0.94, 0.99)]
CLUSTER_CHECKS = [IntervalCheck("slopes", None, 0.94, 0.99), *NEW_GROUP_CHECKS]
GROUP_JACKKNIFE_CHECK = IntervalCheck("observation", "jackknife+", 0.945, 0.99)  # nominal: 0.95·(G + 1)/G
UNEQUAL_GROUP_SIZES = [60, 30, 15, 8, *[3] * 16]

SCENARIOS: dict[str, tuple[Callable, list[IntervalCheck]]] = {
    "p = 20": (
        partial(simulate_independent_rows, p=20),
        [*EXACT_CHECKS, *SHRINKAGE_CHECKS, *WIDTH_CHECKS, IntervalCheck("slopes", "sampling", 0, 0.8)],
    ),
    "p = 100": (partial(simulate_independent_rows, p=100), SHRINKAGE_CHECKS),
    "p = 20, weights": (
        partial(simulate_independent_rows, p=20, weighted=True),
        EXACT_CHECKS + SHRINKAGE_CHECKS,
    ),
    "p = 100, weights": (partial(simulate_independent_rows, p=100, weighted=True), SHRINKAGE_CHECKS),
    "p = 20, 3 unpenalised": (
        partial(simulate_independent_rows, p=20, unpenalized_count=3),
        EXACT_CHECKS + SHRINKAGE_CHECKS,
    ),
    "p = 100, 3 unpenalised": (
        partial(simulate_independent_rows, p=100, unpenalized_count=3),
        SHRINKAGE_CHECKS,
    ),
    "p = 5, uneven noise": (
        partial(simulate_independent_rows, p=5, heteroscedastic=True),
        [IntervalCheck("slopes", "hc3", 0.94, 0.98), IntervalCheck("observation", "jackknife+", 0.945, 0.97)],
    ),
    "30 groups of 5, p = 10": (
        partial(simulate_grouped_rows, p=10, sizes=[5] * 30),
        [*CLUSTER_CHECKS, GROUP_JACKKNIFE_CHECK, IntervalCheck("mean", "ols", 0, 0.9)],
    ),
    "30 groups of 5, 3 unpenalised": (
        partial(simulate_grouped_rows, p=10, sizes=[5] * 30, unpenalized_count=3),
        CLUSTER_CHECKS,
    ),
    "6 groups of 20, p = 4": (partial(simulate_grouped_rows, p=4, sizes=[20] * 6), CLUSTER_CHECKS),
    "20 groups of 3 to 60, p = 4": (
        partial(simulate_grouped_rows, p=4, sizes=UNEQUAL_GROUP_SIZES),
        CLUSTER_CHECKS,
    ),
    "2 of 20 groups treated": (
        partial(simulate_grouped_rows, p=4, sizes=[5] * 20, treated_group_count=2),
        [IntervalCheck("first slope", None, 0.94, 1.0), *NEW_GROUP_CHECKS],
    ),
    "25 groups of 3, p = 150": (
        partial(simulate_grouped_rows, p=150, sizes=[3] * 25),
        [*NEW_GROUP_CHECKS, GROUP_JACKKNIFE_CHECK],
    ),
    "25 × 3 near copies, p = 150": (
        partial(simulate_grouped_rows, p=150, sizes=[3] * 25, shared=0.99),
        [*NEW_GROUP_CHECKS, GROUP_JACKKNIFE_CHECK],
    ),
    "22 groups of 2 or 40, p = 150": (
        partial(simulate_grouped_rows, p=150, sizes=[40, 40, *[2] * 20]),
        NEW_GROUP_CHECKS,
    ),
    "25 × 3 exact copies, p = 150": (
        partial(simulate_grouped_rows, p=150, sizes=[3] * 25, shared=1.0),
        NEW_GROUP_CHECKS,
    ),
}
RISKS = {f"p = {p}": partial(simulate_independent_rows, p=p) for p in (20, 49, 100)} | {
    name: SCENARIOS[name][0] for name in ("p = 20, weights", "p = 20, 3 unpenalised")
}


def run_scenarios(seed) -> Iterator[CheckResult]:
    """Yield all results. Each scenario has a separate random stream, so adding one changes no other."""

    def make_rng(*names):
        return np.random.default_rng([seed, *"".join(names).encode()])

    for name, simulate_data in RISKS.items():
        yield measure_risk(name, simulate_data, make_rng("risk", name), 20, 200)
    yield measure_longley_risk(make_rng("Longley"), 2000)
    for name, (simulate_data, checks) in SCENARIOS.items():
        yield from measure_coverage(name, simulate_data, checks, make_rng(name), 40, 50)
        if name != "p = 5, uneven noise":  # the F test assumes homoscedastic noise
            yield from measure_test_size(name, simulate_data, make_rng("size", name), 30, 50)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    print(f"{'scenario':<30}{'check':<36}{'measured':>14}  {'accepted':>14}")
    failure_count = 0
    for result in run_scenarios(parser.parse_args().seed):
        print(result, flush=True)
        failure_count += not result.passed
    print(f"{failure_count} missed." if failure_count else "All passed.")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
