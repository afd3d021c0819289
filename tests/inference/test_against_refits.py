"""Each closed-form result against dense matrices or refits, on every kind of design."""

from functools import cache

import numpy as np
import pytest
from inference.dense import (
    CASES,
    SHORT,
    TALL,
    WIDE,
    DenseReference,
    assert_close,
    compute_limits,
    compute_quadratic_forms,
)
from scipy import optimize, stats

CASE_K_PAIRS = [(name, k) for name in CASES for k in (0.3, np.inf)] + [(name, 0.0) for name in TALL | SHORT]
parametrize_case_and_k = pytest.mark.parametrize(("name", "k"), CASE_K_PAIRS)
parametrize_case = pytest.mark.parametrize("name", CASES)
parametrize_tall_case = pytest.mark.parametrize("name", TALL | SHORT)


@cache
def get_reference(name):
    return DenseReference(CASES[name])


@cache
def fit_case(name, k, grouped=False):
    return CASES[name].fit(k, grouped)


@parametrize_case_and_k
def test_covariances(name, k):
    d = get_reference(name)
    rows = d.slopes
    if k == 0 and not d.is_identified(rows).all():
        k = 1e-3  # the minimum-norm solution depends on the column scales, which pinv ignores
    m, e, sensitivity = fit_case(name, k), d.compute_residuals(k), rows @ d.compute_smoother(k)
    one_minus_h, residual_df = 1 - np.diag(d.compute_hat_matrix(k)), d.n - np.trace(d.compute_hat_matrix(k))
    assert_close(m.sigma2, d.sigma2, 1e-5)
    assert_close(m.cov("sampling"), m.sigma2 * sensitivity @ sensitivity.T)
    assert_close(m.cov("sampling", sigma2=2.0), 2 * sensitivity @ sensitivity.T)
    for kind, noise in {"hc0": e**2, "hc1": e**2 * d.n / residual_df, "hc2": e**2 / one_minus_h}.items():
        assert_close(m.cov(kind), sensitivity * noise @ sensitivity.T)
    assert_close(m.cov("hc3"), rows @ d.compute_jackknife(k, np.arange(d.n)) @ rows.T)
    if k < np.inf and (k or name in TALL):
        assert_close(
            m.cov("posterior"), rows @ d.invert_penalized_gram(k) @ rows.T * d.compute_penalized_rss(k) / d.m
        )
    m, group_scores = fit_case(name, k, True), sensitivity * e @ np.eye(8)[d.groups]
    assert_close(m.cov("cr0"), group_scores @ group_scores.T)
    assert_close(m.cov("cluster"), group_scores @ group_scores.T * 8 / 7 * (d.n - 1) / residual_df)
    assert_close(m.cov("cr3"), rows @ d.compute_jackknife(k, d.groups) @ rows.T * 7 / 8)
    assert_close(
        m.summary().to_frame()["sampling_sd"] ** 2,
        compute_quadratic_forms(d.reported, d.compute_jackknife(k, d.groups)) * 7 / 8,
    )


@parametrize_case
def test_posterior_covariance_at_infinite_k(name):
    d = get_reference(name)
    sensitivity = d.slopes @ d.compute_smoother(np.inf)
    assert_close(
        fit_case(name, np.inf).cov("posterior"),
        sensitivity @ sensitivity.T * np.sum(d.compute_residuals(np.inf) ** 2) / d.m,
    )


def iter_intervals(name, m, **options):
    """Yield for each interval call: its result, its combinations of θ, and a new observation's 1/weight."""
    d, new = get_reference(name), CASES[name].new_rows
    combinations = np.random.default_rng(0).normal(size=(3, len(d.reported)))
    yield m.conf_int(**options), d.reported, 0.0
    yield m.conf_int(**options, combinations=combinations), combinations @ d.reported, 0.0
    yield m.predict_interval(new, of="mean", **options), d.new, 0.0
    if options["method"] not in ("hc3", "cluster", "bias-aware"):
        yield m.predict_interval(new, weights=[1, 2, 4, 0.5], **options), d.new, 1 / np.array([1, 2, 4, 0.5])


def assert_limits_close(actual, expected, tolerance=1e-8):
    """Compare the limits, but not a prediction, which is the ridge fit's whatever the interval's center."""
    first_column = int("prediction" in actual)
    assert_close(actual.to_numpy()[:, first_column:], expected[:, first_column:], tolerance)


def mask_unidentified(d, rows, values):
    return np.where(d.is_identified(rows)[:, None], values, np.nan)


@parametrize_tall_case
def test_least_squares_intervals(name):
    d, m = get_reference(name), fit_case(name, 0.3)
    classical = d.sigma2 * d.compute_smoother(0) @ d.compute_smoother(0).T
    for method, covariance in {"ols": classical, "hc3": d.compute_jackknife(0, np.arange(d.n))}.items():
        for actual, rows, new in iter_intervals(name, m, method=method, level=0.9):
            variance = compute_quadratic_forms(rows, covariance) + new * d.sigma2
            assert_limits_close(
                actual,
                mask_unidentified(d, rows, compute_limits(rows @ d.compute_theta(0), variance, d.nu, 0.9)),
            )
    assert_close(m.predict_interval(CASES[name].new_rows)["prediction"], d.new @ d.compute_theta(0.3))


@parametrize_tall_case
def test_cluster_intervals(name):
    d, m = get_reference(name), fit_case(name, 0.3, True)
    residual_maker = np.eye(d.n) - d.compute_hat_matrix(0)

    def compute_df(rows):
        weights, members = rows @ d.compute_smoother(0), [d.groups == g for g in range(8)]
        contributions = np.array(
            [
                compute_quadratic_forms(weights[:, i], np.linalg.inv(residual_maker[np.ix_(i, i)]))
                for i in members
            ]
        )
        return np.maximum(contributions.sum(axis=0) ** 2 / (contributions**2).sum(axis=0) - 1, 1)

    blocks = (residual_maker[np.ix_(d.groups == g, d.groups == g)] for g in range(8))
    group_variances = np.array([np.trace(np.linalg.inv(block)) - len(block) for block in blocks])
    typical_df = group_variances.sum() ** 2 / (group_variances @ group_variances) - 1
    for actual, rows, _ in iter_intervals(name, m, method="cluster"):
        variance = compute_quadratic_forms(rows, d.compute_jackknife(0, d.groups)) * 7 / 8
        expected = compute_limits(
            rows @ d.compute_theta(0), variance, typical_df if "prediction" in actual else compute_df(rows)
        )
        assert_limits_close(actual, mask_unidentified(d, rows, expected))


@parametrize_case
def test_intervals_for_a_new_group(name):
    d, m, k = get_reference(name), fit_case(name, 0.3, True), 0.3
    errors, hat, ratios, hat_quadratic, variance_sum = (
        d.compute_held_out_errors(k, d.groups),
        d.compute_hat_matrix(k),
        [],
        0.0,
        0.0,
    )
    for in_group in (d.groups == g for g in range(8)):
        other_rows, group_rows = d.a[~in_group], d.a[in_group]
        variances = compute_quadratic_forms(
            group_rows, np.linalg.inv(other_rows.T @ other_rows + k * np.diag(d.penalty))
        )
        ratios.append(np.sum(errors[in_group] ** 2) / np.sum(1 + variances))
        hat_quadratic += errors[in_group] @ hat[np.ix_(in_group, in_group)] @ errors[in_group]
        variance_sum += variances.sum()
    noise = max(np.mean(ratios), np.sum(d.compute_residuals(0) ** 2) / d.nu if d.nu else 0)
    variance = max(noise, hat_quadratic / variance_sum) * compute_quadratic_forms(
        d.new, d.invert_penalized_gram(k)
    )
    variance += noise * np.sqrt(2 / 8) * (~d.is_identified(d.new) | (d.nu == 0))
    assert_close(
        m.predict_interval(CASES[name].new_rows, weights=1),
        compute_limits(d.new @ d.compute_theta(k), variance + noise, 7),
    )
    if not d.nu:
        assert_close(
            m.predict_interval(CASES[name].new_rows, of="mean"),
            compute_limits(d.new @ d.compute_theta(k), variance, 7),
        )


@parametrize_case
def test_posterior_intervals(name):
    d = get_reference(name)
    grid = [
        (w, d.compute_penalized_rss(k) / d.m, d.invert_penalized_gram(k), d.compute_theta(k))
        for k, w in d.posterior_of_k
    ]
    for k in (0.3, np.inf):
        theta = d.compute_theta(k)
        second_moment = sum(w * (s2 * inverse + np.outer(b - theta, b - theta)) for w, s2, inverse, b in grid)
        noise = sum(w * s2 for w, s2, *_ in grid)
        for actual, rows, new in iter_intervals(name, fit_case(name, k), method="posterior"):
            assert_close(
                actual,
                compute_limits(rows @ theta, compute_quadratic_forms(rows, second_moment) + new * noise, d.m),
                1e-4,
            )


@parametrize_case
def test_sampling_intervals(name):
    d, k = get_reference(name), 0.3
    residual_maker = np.eye(d.n) - d.compute_hat_matrix(k)
    noise = np.sum(d.compute_residuals(k) ** 2) / np.sum(residual_maker**2)
    with pytest.warns(UserWarning, match="leave out the bias"):
        results = list(iter_intervals(name, fit_case(name, k), method="sampling"))
    for actual, rows, new in results:
        variance = noise * (np.sum((rows @ d.compute_smoother(k)) ** 2, axis=1) + new)
        assert_close(actual, compute_limits(rows @ d.compute_theta(k), variance, np.trace(residual_maker)))


@pytest.mark.parametrize(
    "name", ["default", "all options", "no intercept", "lost rank", "wide", "wide, all options"]
)
def test_bias_aware_interval_has_minimum_width_under_worst_case_bias(name):
    d, m, bound = get_reference(name), fit_case(name, 0.3), 4.0
    actual, df, scales = m.conf_int(method="bias-aware", bound=bound), d.nu or d.m, np.sqrt(d.penalty)
    j = np.flatnonzero(~d.is_unpenalized)[0]
    others = ~d.is_unpenalized & (np.arange(len(scales)) != j)

    def compute_interval(log_kappa):
        weights = d.compute_smoother(np.exp(log_kappa))[j]
        weights = weights / (weights @ d.a[:, j])
        error = np.sqrt(m.sigma2 * weights @ weights)
        bias = bound * np.linalg.norm(weights @ d.a[:, others] / scales[others]) / error
        q = optimize.brentq(lambda q: np.diff(stats.t.cdf([-q - bias, q - bias], df))[0] - 0.95, 0, bias + 9)
        return q * error, d.towards[j] + weights @ (d.y - d.a @ d.towards)

    best = optimize.minimize_scalar(lambda v: compute_interval(v)[0], bounds=(-9, 9), options={"xatol": 1e-3})
    (half_width, center), (estimate, lower, upper) = compute_interval(best.x), actual.iloc[j]
    assert half_width * (1 - 1e-5) <= (upper - lower) / 2 <= half_width * 1.001
    assert abs(estimate - center) < 0.02 * half_width


@parametrize_case_and_k
@pytest.mark.parametrize("grouped", [False, True])
def test_jackknife_plus_and_held_out_r2(name, k, grouped):
    d, m, weights = get_reference(name), fit_case(name, k, grouped), np.array([1, 2, 4, 0.5])
    labels = d.groups if grouped else np.arange(d.n)
    errors, row_weights = d.compute_held_out_errors(k, labels), 1 / np.bincount(labels)[labels]
    predictions = d.new @ d.refit_without_each(k, labels)[labels].T
    margins = np.abs(errors) / np.sqrt(weights)[:, None]

    def compute_upper_quantile(values):
        """Return the 72% quantile, with the weight of one extra group at infinity."""
        with_infinity = np.column_stack([values, np.full(4, np.inf)])
        return np.quantile(with_infinity, 0.72, axis=1, weights=np.r_[row_weights, 1], method="inverted_cdf")

    actual = m.predict_interval(CASES[name].new_rows, 0.72, method="jackknife+", weights=weights)
    assert_close(
        actual,
        np.column_stack(
            [
                d.new @ d.compute_theta(k),
                -compute_upper_quantile(margins - predictions),
                compute_upper_quantile(margins + predictions),
            ]
        ),
    )
    y = CASES[name].y
    mean = np.average(y, weights=d.weights) * CASES[name].options.get("intercept", True)
    assert_close(1 - m.loo_r2, errors @ errors / (d.weights @ (y - mean) ** 2))


@parametrize_case_and_k
def test_influence(name, k):
    d, m, rows = get_reference(name), fit_case(name, k), np.arange(30)
    actual, hat, e = m.influence(), d.compute_hat_matrix(k), d.compute_residuals(k)
    fit_changes = (d.compute_theta(k) - d.refit_without_each(k, rows)) @ d.a.T
    residual_scales = np.linalg.norm(np.eye(d.n) - hat, axis=1)
    assert_close(actual["residual"], e / d.sqrt_weights)
    assert_close(actual["fitted"] + actual["residual"], CASES[name].y)
    assert_close(m.leverage, np.diag(hat))
    assert_close(m.loo_residuals, d.compute_held_out_errors(k, rows) / d.sqrt_weights)
    assert_close(actual["standardized"], e / residual_scales / np.sqrt(m.sigma2))
    if not hat.any():
        return
    assert_close(actual["cooks_distance"], (fit_changes**2).sum(axis=1) / np.trace(hat) / m.sigma2)
    sigma = np.nan
    if d.nu:
        loo_errors = (d.y - d.refit_without_each(0, rows) @ d.a.T) * (1 - np.eye(d.n))
        sigma = np.sqrt((loo_errors**2).sum(axis=1) / (d.nu - 1))
    assert_close(actual["studentized"], e / residual_scales / sigma)
    assert_close(actual["dffits"], np.diag(fit_changes) / np.linalg.norm(hat, axis=1) / sigma)


@pytest.mark.parametrize("name", [name for name in TALL | SHORT if name != "all unpenalized"])
def test_f_test(name):
    d, test = get_reference(name), fit_case(name, 0.3).overall_test
    f = (np.sum(d.compute_residuals(np.inf) ** 2) / d.sigma2 - d.nu) / (d.m - d.nu)
    assert test.name == f"F({d.m - d.nu}, {d.nu})"
    assert (test.statistic, test.classical_p_value) == pytest.approx(
        (f, stats.f.sf(f, d.m - d.nu, d.nu)), rel=1e-7
    )


@pytest.mark.parametrize("name", WIDE)
def test_likelihood_ratio(name):
    d = get_reference(name)
    best = max(map(d.compute_log_likelihood, np.exp(np.arange(-15, 20, 0.1))))
    expected = 2 * (best - d.compute_log_likelihood(np.inf))
    assert fit_case(name, 0.3).overall_test.statistic == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("name", ["default", "all options", "no intercept", "factor", "wide", "wide, sparse"])
def test_group_sign_flips_match_full_enumeration(name):
    d, test = get_reference(name), fit_case(name, 0.3, True).overall_test
    signs = 1 - 2 * (np.arange(256)[:, None] >> np.arange(8) & 1)
    k = np.trace(d.kernel) / (d.m - d.nu)

    def compute_statistic(responses):
        projected = responses @ d.contrasts
        return compute_quadratic_forms(projected, np.linalg.solve(d.kernel + k * np.eye(d.m), d.kernel)) / (
            projected**2
        ).sum(axis=1)

    (observed,) = compute_statistic(d.compute_residuals(np.inf)[None])
    p = max(
        np.mean(
            compute_statistic(signs[:, d.groups] * d.compute_held_out_errors(np.inf, d.groups)) >= observed
        ),
        2 / 256,
    )
    assert_close(test.statistic, observed)
    assert test.p_value == pytest.approx(p, abs=4 * np.sqrt(p * (1 - p) / 2000) + 1e-3)
