"""The reduction of wide data to its at most n principal components (Hastie and Tibshirani 2004).

The scaled slopes lie in the row space for any working weights, so one decomposition reduces the cost of
every later step from n²p to n³.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.datasets import Block, get_row_weights, read_responses
from ridgekit.datasets.layout import Layout
from ridgekit.penalties.penalty import Penalty
from ridgekit.solvers.irls.likelihood import Likelihood
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample

_MIN_COLUMNS_PER_ROW = 2


@dataclass(frozen=True, eq=False)
class RowSpaceReduction:
    full_likelihood: Likelihood
    likelihood: Likelihood
    """A likelihood with the same fits and fewer columns, or `full_likelihood` if that would be no faster."""

    @classmethod
    def from_likelihood(cls, full_likelihood: Likelihood) -> RowSpaceReduction:
        problem, rows = full_likelihood.problem, full_likelihood.rows
        if (
            not isinstance(rows, Block)
            or rows.p < _MIN_COLUMNS_PER_ROW * rows.n
            or problem.uses_krylov_folds
            or problem.penalty.is_bounded
            or problem.penalty.has_untuned_bands
            or full_likelihood.initial_theta[1:].any()
        ):
            return cls(full_likelihood, full_likelihood)
        s, intercept_count = problem.spectrum, int(problem.penalty.intercept)
        if s.row_projection is None or not s.rank:
            return cls(full_likelihood, full_likelihood)
        x = (
            s.row_projection.basis[:, intercept_count:]
            * np.r_[np.ones(s.q - intercept_count), s.d]
            / np.sqrt(get_row_weights(rows))[:, None]
        )
        y, layout = read_responses(rows), Layout(x.shape[1])
        block = Block(x, y, layout, rows.positions, rows.weights, offset=rows.offset)
        sample = Sample.from_dataset(
            block, layout, problem.sample.counts, problem.sample.groups, periods=problem.sample.periods
        )
        penalty = Penalty(
            bool(intercept_count),
            scale=False,
            factors=np.r_[np.zeros(s.q - intercept_count), np.ones(s.rank)],
        )
        predictor = replace(full_likelihood.predictor, origin=np.zeros(layout.column_count))
        return cls(
            full_likelihood, Likelihood(Problem(sample, penalty), predictor, full_likelihood.responses)
        )

    def expand_theta(self, theta: Floats) -> Floats:
        """Return the full design's θ, given the reduced design's `theta`."""
        if self.likelihood is self.full_likelihood:
            return theta
        s = self.full_likelihood.problem.spectrum
        c, unpenalized = s.coordinates, theta[1 : len(theta) - s.rank]
        slopes = (
            c.map_directions(s.basis.apply_forward(theta[-s.rank :])) + c.unpenalized_directions @ unpenalized
        )
        return np.vstack(
            [theta[0] - (c.x_mean.value - self.full_likelihood.predictor.origin) @ slopes, slopes]
        )
