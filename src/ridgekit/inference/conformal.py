"""The scale of a new row's error, estimated from the leave-one-out errors of the training rows.

The errors are studentized, and divided by a log-linear model of their magnitude in the ranks of the
prediction and of the leverage. A quantile of these scores, rescaled for the new row, is the half-width (as
in the locally weighted conformal intervals of Lei, G'Sell, Rinaldo, Tibshirani and Wasserman 2018).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Floats, to_host, to_indices
from ridgekit.datasets import Block, get_row_weights
from ridgekit.solvers.leave_one_out import Observations
from ridgekit.solvers.problem import Solution
from ridgekit.solvers.projection import collect_projections
from ridgekit.solvers.spectrum import Projection

_MAX_ROWS = 20_000
"""A sample of this many rows estimates a 95% quantile to within 0.0015 of its level."""

_MAX_SCORES, _KNOT_COUNT = 1999, 64
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
_SCORING_STEPS = 8


@dataclass(frozen=True, eq=False)
class ErrorScale:
    """Quantiles and two slopes. None describes a single row, so a saved model may keep them."""

    knots: Floats
    """Evenly spaced quantiles of the held-out predictions and of their variances h/(1 − h): (2, knots)."""
    slopes: Floats
    """The slopes of the log absolute error on the two ranks."""
    scores: Floats
    """The scaled errors, ascending, or evenly spaced quantiles of them."""

    @classmethod
    def from_solution(cls, solution: Solution) -> ErrorScale | None:
        """Return the scale for one target, or None if no row has a nonzero leave-one-out error."""
        magnitudes, *covariates = _sample_loo_errors(solution)
        if not magnitudes.any():
            return None
        knots = np.quantile(covariates, (np.arange(_KNOT_COUNT) + 0.5) / _KNOT_COUNT, axis=1).T
        ranks = _compute_ranks(knots, covariates)
        slopes, self_influence = _fit_log_linear(ranks, magnitudes / magnitudes.mean())
        scores = np.sort(magnitudes * np.exp(self_influence - ranks @ slopes))
        if len(scores) > _MAX_SCORES:
            scores = scores[np.arange(1, _MAX_SCORES + 1) * len(scores) // (_MAX_SCORES + 1)]
        return cls(knots, slopes, scores)

    def compute_half_width(
        self, prediction: Floats, variance: Floats, added_variance: Floats, level: float
    ) -> Floats:
        """Return the half-widths. `variance` is the prediction's and `added_variance` the row's, over σ²."""
        rank = min(int(np.ceil(level * (len(self.scores) + 1) - 1e-9)), len(self.scores))
        scale = np.exp(_compute_ranks(self.knots, [prediction, variance]) @ self.slopes)
        return self.scores[rank - 1] * scale * np.sqrt(added_variance + variance)


def _sample_loo_errors(solution: Solution) -> Floats:
    """Return rows of absolute studentized leave-one-out errors, predictions and prediction variances."""
    problem = solution.problem
    s, counts, read_rows = (
        problem.spectrum,
        problem.sample.counts,
        Observations.make_reader(problem, informative=True),
    )
    q, z, g = s.q, s.z, s.compute_residual_factors(s.clip_to_positive(solution.k))
    sampling_fraction = _MAX_ROWS / problem.sample.products.n

    def process_chunk(rows: Projection, chunk: Block) -> list[Floats]:
        observed = read_rows(rows, chunk)
        residual, one_minus_h = (values[:, 0] for values in observed.compute_residuals(q, g, z))
        weights = get_row_weights(chunk)
        precision, frequencies = (np.ones(chunk.n), weights) if counts else (weights, np.ones(chunk.n))
        prediction = to_host(chunk.gather_rows().y)[:, 0] - residual / one_minus_h / np.sqrt(precision)
        variance = np.maximum(1 / one_minus_h - 1, 0) / precision
        table = np.column_stack([np.abs(residual) / np.sqrt(one_minus_h), prediction, variance, frequencies])
        # Multiples of the golden ratio are equidistributed, and do not alias with a period of the data.
        is_sampled = to_indices(chunk.positions) * _GOLDEN_RATIO_CONJUGATE % 1 < sampling_fraction
        return [table[is_sampled & ~to_host(observed.is_absorbed)[:, 0]]]

    (table,) = collect_projections(problem, process_chunk, "A robust prediction interval")
    cumulative = np.cumsum(table[:, 3])
    row_count = int(min(cumulative[-1], max(_MAX_ROWS, len(table)))) if len(table) else 0
    return table[
        np.searchsorted(cumulative, (np.arange(row_count) + 0.5) * cumulative[-1:] / row_count), :3
    ].T


def _compute_ranks(knots: Floats, covariates: list[Floats]) -> Floats:
    """Return ranks from −½ to ½, with a column for each covariate. Ties get their mid-rank."""
    knot_ranks = (np.arange(knots.shape[1]) + 0.5) / knots.shape[1] - 0.5
    columns = []
    for quantiles, values in zip(knots, covariates, strict=True):
        # Knots that differ by rounding alone are ties, as in a balanced design.
        tie_labels = np.r_[0, np.cumsum(np.diff(quantiles) > 1e-9 * np.abs(quantiles[1:]))]
        tie_counts = np.bincount(tie_labels)
        columns.append(
            np.interp(
                values,
                np.bincount(tie_labels, quantiles) / tie_counts,
                np.bincount(tie_labels, knot_ranks) / tie_counts,
            )
        )
    return np.column_stack(columns)


def _fit_log_linear(ranks: Floats, magnitudes: Floats) -> tuple[Floats, Floats]:
    """Return the slopes of log E[magnitude] by damped Fisher scoring, and each row's self-influence.

    Both are shrunk by the James–Stein factor, so that they vanish where chance would explain them.
    """
    inverse, slopes = np.linalg.pinv(ranks.T @ ranks, hermitian=True), np.zeros(ranks.shape[1])
    for _ in range(_SCORING_STEPS):
        relative = magnitudes * np.exp(-ranks @ slopes)
        relative = relative / relative.mean() - 1
        slopes += 0.7 * inverse @ (relative @ ranks)
    explained = max(float(np.sum((ranks @ slopes) ** 2)), 1e-300)
    shrinkage = max(0.0, 1 - 2 * len(slopes) * relative.var() / explained)
    return shrinkage * slopes, shrinkage * np.vecdot(ranks @ inverse, ranks) * relative
