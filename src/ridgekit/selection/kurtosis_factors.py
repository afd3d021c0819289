"""Penalty factors for rare and heavy-tailed columns.

Unit-norm scaling suits a column whose values have similar magnitudes. A column that is nonzero in 3 of 1,000
rows gets the same prior variance, overfits those 3 rows, and gives extreme predictions. Its factor here is
its kurtosis divided by that of a normal column, which for a rare indicator cancels the scaling.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, is_sparse, sum_squares, to_host
from ridgekit.datasets import Block
from ridgekit.errors import call_if_available
from ridgekit.penalties.penalty import Penalty
from ridgekit.solvers.problem import Problem

_NORMAL_KURTOSIS = 3.0

_HEAVY_TAIL_THRESHOLD = 1.5
"""The mean factor above which factors are considered. Normal columns exceed it in under 1% of samples."""

MAX_KURTOSIS_ROWS_PER_COLUMN = 200
"""With this many rows for each column, no penalty changes the error of prediction by more than 0.5%."""

MANY_ROWS_PER_COLUMN = 50
"""From this ratio on, predictions with and without factors are alike, so least squares uses them without a
comparison. Other families still compare, since the rows of a rare class carry little information."""

_MAX_SCREENING_ROWS, _MIN_SCREENING_ROWS, _SCREENING_CELLS = 256, 64, 2**19
"""With very many columns fewer rows are screened, since only the mean over the columns matters."""

_SCREENING_THRESHOLD = 1.25
"""On real tables, no sample of 256 rows from heavy-tailed columns had a mean factor below this."""


def list_candidate_penalties(problem: Problem, can_compare: bool = True) -> list[Penalty]:
    """Return the penalties among which the default rule selects by held-out error.

    Heavy-tailed columns add the one with kurtosis factors. It is the safer one, so it is the only candidate
    unless `can_compare` is set and the rows can be held out at a moderate cost.
    """
    if (penalty := build_kurtosis_penalty(problem)) is None:
        return [problem.penalty]
    is_affordable = not (problem.uses_krylov_folds and problem.solver.name == "krylov")
    has_comparison = can_compare and problem.sample.has_rows and is_affordable
    return [problem.penalty, penalty] if has_comparison else [penalty]


def build_kurtosis_penalty(problem: Problem) -> Penalty | None:
    """Return the penalty with factors max(1, kurtosis/3), or None if the columns are not heavy-tailed.

    The levels of a categorical share one scale, which already shrinks rare levels, so their factors stay 1.
    """
    sample, penalty = problem.sample, problem.penalty
    if (
        not penalty.is_adaptive
        or (sample.effective_row_count or sample.n)
        >= MAX_KURTOSIS_ROWS_PER_COLUMN * problem.layout.column_count
    ):
        return None
    coordinates, rows = problem.standard_form.coordinates, sample.rows
    is_eligible, center = coordinates.inverse_scale > 0, coordinates.x_mean.value
    penalized_count = np.count_nonzero(is_eligible)
    for columns in penalty.shared_scale_ranges:
        is_eligible[columns.start : columns.stop] = False

    def is_heavy_tailed(factors: Floats, threshold: float) -> bool:
        return bool(np.fmax(factors - 1, 0) @ is_eligible > (threshold - 1) * penalized_count)

    # Screening a subsample rules out heavy tails in most data at negligible cost.
    if isinstance(rows, Block) and rows.weights is None and not is_sparse(rows.x):
        sample.require_training_data("The fit")
        if not is_heavy_tailed(
            _estimate_factors(rows, center, coordinates.column_norms), _SCREENING_THRESHOLD
        ):
            return None
    if (moments := call_if_available(sample.compute_moments)) is None:
        return None
    factors = np.nan_to_num(moments.compute_kurtosis(center) / _NORMAL_KURTOSIS, nan=1.0, posinf=1.0)
    if not is_heavy_tailed(factors, _HEAVY_TAIL_THRESHOLD):
        return None
    factors = np.where(
        is_eligible, np.maximum(factors, 1.0), 1.0 if penalty.factors is None else penalty.factors
    )
    return replace(penalty, factors=factors, is_adaptive=False)


@lru_cache(maxsize=16)
def _sample_row_indices(n: int, count: int) -> Indices:
    return np.random.default_rng(0).integers(n, size=count)


@np.errstate(all="ignore")
def _estimate_factors(rows: Block, center: Floats, column_norms: Floats) -> Floats:
    """Estimate the factors from a subsample. One that misses a column's extremes has too little variance."""
    count = min(max(_SCREENING_CELLS // rows.p, _MIN_SCREENING_ROWS), _MAX_SCREENING_ROWS)
    subsample = rows.gather_rows() if rows.n <= count else rows.read_rows(_sample_row_indices(rows.n, count))
    squares = to_host(subsample.x) - center
    squares /= column_norms
    squares *= squares
    if rows.n <= count:
        return sum_squares(squares) * (rows.n / _NORMAL_KURTOSIS)
    column_sums = squares.sum(axis=0)
    kurtosis = sum_squares(squares) * subsample.n / column_sums**2
    return np.nan_to_num(
        np.fmax(kurtosis / _NORMAL_KURTOSIS, subsample.n / rows.n / column_sums), nan=1.0, posinf=rows.n
    )
