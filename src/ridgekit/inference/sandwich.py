"""Sandwich variances. The meat is the covariance of [Q U]'y, estimated from the residuals at k.

The default for least squares estimates a row's variance as σᵢ² = eᵢ²(1 − h̄)/(1 − hᵢ)², which is HC3
(MacKinnon and White 1985) rescaled to be unbiased when all leverages are equal. A row with leverage 1 has no
residual, and takes s². The variance Σaᵢ²σᵢ² of an estimate a'y has (Σa²)²/Σa⁴ degrees of freedom.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    cross_multiply,
    get_namespace,
    multiply_on_device,
    select_along_axis,
    sum_squares,
    to_device,
    to_host,
)
from ridgekit.datasets import Block
from ridgekit.solvers.leave_group_out import GroupDeletions
from ridgekit.solvers.leave_one_out import UNIT_LEVERAGE_TOLERANCE, Observations
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.projection import RowPass, reduce_projections
from ridgekit.solvers.spectrum import Projection, Spectrum

VarianceAndDf = tuple[Floats, Floats | float]
"""The variances of some estimates, and their degrees of freedom."""

PURPOSE = "A robust interval"

NORMAL_ROWS_PER_DF = 3.0
"""For normal weights a, (Σa²)²/Σa⁴ is a third of the rows."""


@dataclass(frozen=True, eq=False)
class Sandwich:
    """A covariance of [Q U]'y, from which the variance of any linear estimate follows.

    A row or group with leverage 1 has no residual from which to estimate its variance. The textbook
    formula would count that variance as zero. Here, every result that depends on it is NaN.
    """

    meat: Floats
    exact_projector: Floats
    """The projector on the directions with leverage 1."""

    @classmethod
    def from_meat(cls, meat: Floats) -> "Sandwich":
        """Return the sandwich of a `meat` that estimates the variance in every direction."""
        return cls(meat, np.zeros_like(meat))

    def _is_inestimable(self, sensitivity: Floats) -> np.ndarray:
        if not self.exact_projector.any():
            return np.zeros(len(sensitivity), bool)
        return sum_squares((sensitivity @ self.exact_projector).T) > UNIT_LEVERAGE_TOLERANCE * sum_squares(
            sensitivity.T
        )

    def compute_variance(self, sensitivity: Floats) -> Floats:
        """Return the variance of each row of sensitivity·[Q U]'y."""
        variance = np.maximum(np.einsum("ij,ij->i", sensitivity @ self.meat, sensitivity), 0.0)
        return np.where(self._is_inestimable(sensitivity), np.nan, variance)

    def compute_covariance(self, sensitivity: Floats) -> Floats:
        covariance, is_inestimable = (
            sensitivity @ self.meat @ sensitivity.T,
            self._is_inestimable(sensitivity),
        )
        covariance[is_inestimable] = covariance[:, is_inestimable] = np.nan
        return covariance


def sum_score_products(scores: Matrix) -> Floats:
    """Return the meat Σ sᵢsᵢ' over the rows sᵢ of `scores`, on the host."""
    return cross_multiply(scores, scores)


def normalize_sensitivity(sensitivity: Floats) -> tuple[Floats, Floats]:
    """Return (sensitivity/scales)' and the column `scales`, so that fourth powers stay in range."""
    scales = np.abs(sensitivity).max(axis=1, keepdims=True, initial=1e-300)
    return (sensitivity / scales).T, scales


def sum_fourth_powers(squares: Matrix, row_weights: Floats) -> Floats:
    """Return Σ row_weights·a⁴ for each column a² of `squares`."""
    return cross_multiply(squares * squares, row_weights[:, None])[:, 0]


def compute_satterthwaite_df(normalized: Floats, fourth_power_sums: Floats) -> Floats:
    """Return (Σa²)²/Σa⁴ for the weights a = [Q U]·normalized, and 1 where a = 0 (Satterthwaite 1946)."""
    df = np.ones(len(fourth_power_sums))
    return np.divide(sum_squares(normalized) ** 2, fourth_power_sums, out=df, where=fourth_power_sums > 0)


def compute_ridge_residuals(rows: Projection, q: int, gz: Floats) -> Matrix:
    """Return the weighted residuals e₀ + U·gz, where `gz` is g(k)·U'y. At k = ∞, g = 1."""
    return rows.residual + multiply_on_device(rows.basis[:, q:], gz)


def sum_group_scores(rows: Projection, q: int, gz: Floats, labels: Indices, label_count: int) -> Floats:
    """Return Σ uᵢeᵢ over the rows with each label, for the residuals e of `compute_ridge_residuals`."""
    from scipy.sparse import csc_array

    residuals, n = to_host(compute_ridge_residuals(rows, q, gz))[:, 0], len(labels)
    return csc_array((residuals, labels, np.arange(n + 1)), shape=(label_count, n)) @ to_host(rows.basis)


def compute_exact_projector(problem: Problem, k: float) -> Floats:
    """Return Σ uᵢuᵢ' over the rows with leverage 1 at `k`. For k > 0 that needs an unpenalized column."""
    s, read_rows = problem.spectrum, Observations.make_reader(problem)
    column_count = s.q + s.rank
    if k and not len(s.coordinates.unpenalized_axes):
        return np.zeros((column_count, column_count))
    axis_weights = np.where(np.arange(column_count)[:, None] < (s.q if k else column_count), 1.0, 0.0)

    def process_chunk(rows: Projection, chunk: Block) -> Floats:
        is_exact = (
            to_host(multiply_on_device(read_rows(rows, chunk).squared_basis, axis_weights))[:, 0]
            > 1 - UNIT_LEVERAGE_TOLERANCE
        )
        return sum_score_products(to_host(select_along_axis(rows.basis, np.flatnonzero(is_exact))))

    return reduce_projections(problem, process_chunk, operator.add, "A robust covariance")


def _compute_residual_df(s: Spectrum, k: float) -> float:
    """Return n − df at `k`, or NaN if it is 0."""
    return (
        float(s.n - s.q - s.rank + s.compute_residual_factors(s.clip_to_positive(np.array([k]))).sum())
        or np.nan
    )


def _accumulate_meat(problem: Problem, estimate_errors: Callable[[Observations], Matrix]) -> Floats:
    """Return Σ uᵢuᵢ'·rᵢ² over the rows, where `estimate_errors` gives r as a column."""
    read_rows = Observations.make_reader(problem)

    def process_chunk(rows: Projection, chunk: Block) -> Floats:
        return sum_score_products(rows.basis * estimate_errors(read_rows(rows, chunk)))

    return reduce_projections(problem, process_chunk, operator.add, "A robust covariance")


def estimate_hc_sandwich(problem: Problem, k: float, kind: str) -> Sandwich:
    """Return Σ uᵢuᵢ'·eᵢ²/(1 − hᵢ)^δ, with δ = 0 for "hc0" and "hc1", 1 for "hc2" and 2 for "hc3".

    White 1980; MacKinnon and White 1985. "hc1" is scaled by n/(n − df).
    """
    s = problem.spectrum
    g, power = (
        s.compute_residual_factors(s.clip_to_positive(np.array([k]))),
        {"hc2": 0.5, "hc3": 1.0}.get(kind, 0.0),
    )

    def estimate_errors(rows: Observations) -> Matrix:
        residuals, one_minus_h = rows.compute_residuals(s.q, g, s.z)
        # At k = 0, the residual of a row with leverage 1 must be exactly zero.
        return to_device(rows.basis, (residuals if k else to_host(rows.residual)) / one_minus_h**power)

    meat = _accumulate_meat(problem, estimate_errors)
    return Sandwich(
        meat * (s.n / _compute_residual_df(s, k) if kind == "hc1" else 1.0),
        compute_exact_projector(problem, k),
    )


def estimate_cr3_sandwich(deletions: GroupDeletions) -> Sandwich:
    """Return CR3: the jackknife over groups."""
    # Errors in directions with leverage 1 are never used, and could cause catastrophic cancellation.
    scores = (
        deletions.scores - deletions.scores @ deletions.exact_projector
        if deletions.exact_projector.any()
        else deletions.scores
    )
    return Sandwich(scores.T @ scores * (1 - 1 / len(scores)), deletions.exact_projector)


def estimate_cluster_meat(problem: Problem, k: float, kind: str) -> Floats:
    """Return Σ ss' with s = Σ uᵢeᵢ in each group (Liang and Zeger 1986).

    The `kind` "cr1" is scaled by G/(G − 1)·(n − 1)/(n − df).
    """
    s, group_count = problem.spectrum, problem.sample.group_count
    q, gz = s.q, s.compute_residual_factors(np.array([k])) * s.z

    def process_chunk(rows: Projection, chunk: Block) -> Floats:
        assert chunk.labels is not None
        return sum_group_scores(rows, q, gz, chunk.labels, group_count)

    scores = reduce_projections(problem, process_chunk, operator.add, "Allowing for groups")
    return (
        scores.T
        @ scores
        * (group_count / (group_count - 1) * (s.n - 1) / _compute_residual_df(s, k) if kind == "cr1" else 1.0)
    )


def _make_variance_estimator(problem: Problem) -> Callable[[Observations], Matrix]:
    """Return the function that estimates σᵢ² for each row and target."""
    s = problem.spectrum
    s2, residual_fraction = s.rss_ols / s.residual_df, s.residual_df / s.n

    def estimate_variances(rows: Observations) -> Matrix:
        xp = get_namespace(rows.residual)
        is_exact = xp.astype(rows.has_unit_leverage, rows.residual.dtype)
        return residual_fraction * (
            rows.residual / (rows.one_minus_h0 + is_exact)
        ) ** 2 + is_exact * to_device(is_exact, s2)

    return estimate_variances


def make_variance_pass(problem: Problem, sensitivity: Floats) -> RowPass[Floats]:
    """Return the pass that gives each row of sensitivity·[Q U]'y its df and each target's variance."""
    read_rows, estimate_variances = Observations.make_reader(problem), _make_variance_estimator(problem)
    normalized, scales = normalize_sensitivity(sensitivity)

    def process_chunk(rows: Projection, chunk: Block) -> list[Floats]:
        observed, squares = read_rows(rows, chunk), multiply_on_device(rows.basis, normalized)
        squares *= squares
        frequencies, xp = observed.frequencies, get_namespace(squares)
        fourth_power_sums = sum_squares(squares if frequencies is None else squares / xp.sqrt(frequencies))
        return [fourth_power_sums, cross_multiply(squares, estimate_variances(observed))]

    def finalize_sums(totals: list[Floats]) -> Floats:
        df = np.clip(compute_satterthwaite_df(normalized, totals[0]), 1, problem.spectrum.residual_df)
        return np.column_stack([df, totals[1] * scales * scales])

    return RowPass(process_chunk, finalize_sums, len(sensitivity))


def estimate_balanced_sandwich(problem: Problem) -> Sandwich:
    """Return Σuᵢuᵢ'σᵢ² for one target, with the rescaled HC3 variances σᵢ²."""
    estimate_variances = _make_variance_estimator(problem)
    meat = _accumulate_meat(problem, lambda rows: get_namespace(rows.basis).sqrt(estimate_variances(rows)))
    return Sandwich.from_meat(meat)


def compute_leverage_statistics(problem: Problem) -> Floats:
    """Return the df of the mean at a typical row, and the number of rows with leverage 1.

    Exact df would need a pass over the rows for each new row. A typical mean gives row i a weight whose
    square is proportional to its leverage hᵢ, so its effective number of rows is about (Σh)²/Σh².
    """
    s, read_rows = problem.spectrum, Observations.make_reader(problem)

    def process_chunk(rows: Projection, chunk: Block) -> Floats:
        observed = read_rows(rows, chunk)
        xp, leverage = (
            get_namespace(rows.basis),
            multiply_on_device(observed.squared_basis, np.ones((observed.squared_basis.shape[1], 1))),
        )
        leverage = leverage if observed.frequencies is None else leverage * xp.sqrt(observed.frequencies)
        return np.r_[
            sum_squares(leverage), sum_squares(xp.astype(observed.has_unit_leverage, leverage.dtype))
        ]

    leverage_sum_squares, exact_row_count = reduce_projections(problem, process_chunk, operator.add, PURPOSE)
    df = (s.q + s.rank) ** 2 / max(leverage_sum_squares, 1e-300) / NORMAL_ROWS_PER_DF
    return np.array([np.clip(df, 1, max(s.residual_df, 1)), exact_row_count])
