"""The overall test: that all penalized coefficients are zero.

The classical tests assume normal errors with equal variances. Each is paired with a test that gives the
null residuals random signs, and so preserves each row's variance. The larger p-value is reported.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    get_namespace,
    multiply_on_device,
    sum_squares,
)
from ridgekit.datasets import Block
from ridgekit.inference.sandwich import compute_ridge_residuals, estimate_cr3_sandwich, sum_score_products
from ridgekit.inference.serial import transform_rows
from ridgekit.selection import criteria
from ridgekit.selection.criteria import COARSE_STEP, SearchGrid, compute_search_range
from ridgekit.solvers.leave_group_out import compute_group_deletions
from ridgekit.solvers.leave_one_out import UNIT_LEVERAGE_TOLERANCE
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.projection import RowPass, project_all_rows
from ridgekit.solvers.spectrum import Projection, Spectrum

DRAW_COUNT = 1999
_MAX_FLIPPED_GROUPS = 512
"""More groups than this are pooled before their signs are flipped."""

_PURPOSE = "The overall test"


@dataclass(frozen=True)
class OverallTest:
    """The test that all penalized coefficients are zero.

    Attributes
    ----------
    name, statistic : those of the test.
    p_value : allowing for unequal variances and for the study's design, if the rows were available.
    classical_p_value : that for independent normal errors with equal variances, as in R's `lm`. It is None
        if `p_value` is already the classical one, or there are groups.
    """

    name: str
    statistic: float
    p_value: float
    classical_p_value: float | None = None

    def __repr__(self) -> str:
        return f"OverallTest({self.name!r}, statistic={self.statistic:.4g}, p_value={self.p_value:.2g})"


def compute_classical_test(problem: Problem) -> OverallTest:
    """Return the test for independent normal errors with equal variances. It needs no rows."""
    if problem.has_few_residuals:
        s = problem.informative_spectrum
        rng = np.random.default_rng(0)
        z, rss = (
            rng.standard_normal((s.rank, DRAW_COUNT)),
            2 * rng.standard_gamma(s.residual_df / 2, DRAW_COUNT),
        )
        return OverallTest("simulated likelihood ratio", *_test_likelihood_ratio(s, z, rss))
    from scipy.special import fdtrc

    s = problem.spectrum
    f = float(s.z2.mean() / (s.rss_ols[0] / s.residual_df) if s.rss_ols[0] else np.inf)
    return OverallTest(f"F({s.rank}, {s.residual_df})", f, float(fdtrc(s.rank, s.residual_df, f)))


def compute_robust_test(
    problem: Problem, sign_flip_p_value: float | None = None, transformed: Projection | None = None
) -> OverallTest:
    """Return the test for the study's design: rows with unequal variances, groups, or a series.

    The cosine transform of a series turns serial correlation into unequal variances, which sign flips
    allow for. `sign_flip_p_value` and `transformed` are the results of `make_sign_flip_pass` and
    `transform_rows`, if they are already computed.
    """
    sample = problem.sample
    if sample.group_count and not sample.is_serial:
        return OverallTest(f"sign flips of {sample.group_count:,} groups", *_test_flipped_groups(problem))
    test, row_pass = compute_classical_test(problem), make_sign_flip_pass(problem)
    if problem.has_few_residuals and not sample.counts:
        sign_flip_p_value = _test_flipped_likelihood_ratio(problem)
    p_values = [
        test.p_value,
        row_pass.compute_statistic(problem, _PURPOSE) if sign_flip_p_value is None else sign_flip_p_value,
    ]
    if sample.is_serial and sample.has_one_row_per_period:
        totals = row_pass.process_chunk(transformed or transform_rows(problem), None)  # type: ignore[arg-type]
        p_values.append(row_pass.finalize(totals))
    elif sample.is_serial:
        p_values.append(
            _test_flipped_groups(problem)[1] if problem.has_few_residuals else _test_blocks(problem)
        )
    return replace(test, p_value=max(p_values), classical_p_value=test.p_value)


def _test_blocks(problem: Problem) -> float:
    """Return the p-value of ‖U'y‖² over its jackknife variance, as F with Satterthwaite's df and G − 1.

    A panel may have only G = 3 blocks of time, too few for random signs to give a p-value below 1/4.
    """
    from scipy.special import fdtrc

    s, sandwich = problem.spectrum, estimate_cr3_sandwich(compute_group_deletions(problem, 0.0))
    z = s.z[:, 0] - sandwich.exact_projector[s.q :, s.q :] @ s.z[:, 0]
    variance = np.trace(meat := sandwich.meat[s.q :, s.q :])
    if not variance > 0:
        return 0.0  # the blocks have no residuals, so the other tests decide
    df = 1 / np.sum((meat / variance) ** 2)
    return float(fdtrc(df, problem.sample.group_count - 1, z @ z / variance))


def _compare_with_draws(statistics: Floats) -> tuple[float, float]:
    """Return the observed `statistics[0]`, and the fraction of `statistics` that are at least as large."""
    return float(statistics[0]), float(np.mean(statistics >= statistics[0] * (1 - 1e-9) - 1e-14))


def _test_likelihood_ratio(s: Spectrum, z: Floats, rss: Floats) -> tuple[float, float]:
    """Return 2·(max l(k) − l(∞)) and its p-value (Crainiceanu and Ruppert 2004).

    `z` and `rss` are U'y and RSS₀ of responses simulated under the null hypothesis.
    """
    simulated = replace(s, device_z=np.hstack([s.z, z]), rss_ols=np.r_[s.rss_ols, rss])
    deviance = criteria.compute_reml(
        simulated, SearchGrid.from_range(*compute_search_range(s), COARSE_STEP).ks
    ).excess
    return _compare_with_draws(np.maximum(-deviance.min(axis=0), 0.0))


def _test_flipped_likelihood_ratio(problem: Problem) -> float:
    s, informative, rows = problem.spectrum, problem.informative_spectrum, project_all_rows(problem, _PURPOSE)
    null_residuals = compute_ridge_residuals(rows, s.q, s.z)
    # Signs are assigned by the rank of |residual|, so the result does not depend on the row order.
    ranks = np.abs(null_residuals[:, 0]).argsort(kind="stable").argsort()
    flipped = (
        np.random.default_rng(0).choice([-1.0, 1.0], (len(null_residuals), DRAW_COUNT))[ranks]
        * null_residuals
    )
    projections = rows.basis[:, : s.q + informative.rank].T @ flipped
    rss = np.maximum(sum_squares(null_residuals) - sum_squares(projections), 0.0) * bool(
        informative.residual_df
    )
    return _test_likelihood_ratio(informative, projections[s.q :], rss)[1]


def make_sign_flip_pass(problem: Problem) -> RowPass[float]:
    """Return the pass that computes the p-value of ‖U'y‖² under random signs.

    The null distribution is a scaled χ² with the same mean and variance (Satterthwaite 1946).
    """
    from scipy.special import chdtrc

    s, counts = problem.spectrum, problem.sample.counts
    q, z, axis_weights = s.q, s.z, np.ones(s.rank)
    if problem.has_few_residuals:  # the unweighted sum is then nearly constant, and has no power
        axis_weights = s.compute_shrinkage_factors(np.array([s.eigenvalues.mean()]))[:, 0]
    y_norm = float(np.sqrt(s.total_sum_squares[0]))  # divided out, so that fourth powers cannot overflow

    def process_chunk(rows: Projection, chunk: Block | None) -> list[Floats]:
        basis, null_residuals = rows.basis, compute_ridge_residuals(rows, q, z) / y_norm
        xp, frequencies = get_namespace(basis), chunk.weights if counts and chunk else None
        inverse_frequencies = (
            1.0 if frequencies is None else xp.asarray(1 / frequencies[:, None], device=basis.device)
        )
        one_minus_h = 1.0 - multiply_on_device(basis[:, :q] ** 2, np.ones((q, 1))) * inverse_frequencies
        variance = (
            null_residuals**2 * inverse_frequencies / xp.clip(one_minus_h, UNIT_LEVERAGE_TOLERANCE, None)
        )
        scores = basis[:, q:] * xp.sqrt(variance)
        products = sum_score_products(scores)
        scores *= scores
        return [
            products,
            sum_squares(multiply_on_device(scores, axis_weights[:, None]) * inverse_frequencies**0.5),
        ]

    def compute_p_value(totals: list[Floats]) -> float:
        products, diagonal = totals
        mean, variance = (
            axis_weights @ products.diagonal(),
            2 * (axis_weights @ products**2 @ axis_weights - diagonal[0]),
        )
        if not variance > 1e-12 * mean**2:
            return 1.0  # one row determines the statistic, which its sign does not change
        return float(
            chdtrc(2 * mean**2 / variance, axis_weights @ (z[:, 0] / y_norm) ** 2 * 2 * mean / variance)
        )

    return RowPass(process_chunk, compute_p_value, 2 * s.rank)


def _test_flipped_groups(problem: Problem) -> tuple[float, float]:
    """Return the fraction of ‖y‖² along the leading directions, and its p-value by group sign flips.

    Flipping preserves any dependence within a group. It is applied to each group's error when it is left
    out of the null fit, as in the WCR-S bootstrap (MacKinnon, Nielsen and Webb 2023). Ordinary residuals
    are too small for a large group, and with them a 5% test rejected up to 20% of the time.
    """
    s, deletions, group_count = (
        problem.spectrum,
        compute_group_deletions(problem, np.inf),
        problem.sample.group_count,
    )
    pooled = np.zeros((min(group_count, _MAX_FLIPPED_GROUPS), s.q + s.rank))
    np.add.at(pooled, np.arange(group_count) % len(pooled), deletions.scores)
    flipped = np.random.default_rng(0).choice([-1.0, 1.0], (DRAW_COUNT, len(pooled))) @ pooled
    axis_weights, total = (
        s.compute_shrinkage_factors(np.array([s.eigenvalues.mean()]))[:, 0],
        deletions.press.sum(),
    )
    null_rss = np.maximum(total - sum_squares(flipped[:, : s.q].T), 1e-12 * s.total_sum_squares[0])
    observed = s.z2[:, 0] @ axis_weights / s.total_sum_squares[0]
    statistic, p_value = _compare_with_draws(
        np.r_[observed, flipped[:, s.q :] ** 2 @ axis_weights / null_rss]
    )
    return statistic, max(p_value, 0.5 ** (len(pooled) - 1))  # G groups have 2^(G − 1) distinct sign patterns
