"""Whether the rows are independent, replicates or a series.

The result depends on the sample alone, so it is the same for every family, penalty and k.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, Matrix, select_along_axis, to_host
from ridgekit.backend.type_aliases import Serial
from ridgekit.errors import InputError, NotAvailableError, Option
from ridgekit.resampling.autocorrelation import Autocorrelation, measure_autocorrelation
from ridgekit.resampling.levels import find_sorted_levels
from ridgekit.resampling.replicates import find_replicates
from ridgekit.resampling.screening import (
    MAX_PAIRS,
    MIN_AUTOCORRELATION,
    ScreenedRows,
    compute_autocorrelation,
    prepare_replicate_search,
    read_screened_periods,
    read_screened_rows,
)
from ridgekit.resampling.smoothness import MIN_ROWS, has_time_index, measure_smoothness
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample

DependenceKind = Literal["independent", "sorted", "serial", "replicates"]
""""sorted" rows are independent too, but consecutive ones are not a representative sample."""

_Z_RAMP_WITH_SMOOTH_PREDICTORS = (1.0, 1.5)
"""Serial errors do the most harm where the predictors are series too, so weak evidence is then enough."""

_Z_RAMP_WITH_TIME = (2.5, 4.0)
"""Otherwise a table that has dates may be a cross-section."""

_CORRELATION_RAMP = (0.1, 0.5)
"""Over these lag-1 correlations, k moves from that of independent rows to that of left-out blocks."""

_RANGES_PER_BLOCK = 3.0
_MIN_SERIES_BLOCKS, _MIN_PANEL_BLOCKS, _MAX_BLOCKS = 5, 3, 50
"""A panel's intervals depend only on its blocks, which must be long if it is strongly persistent."""

_TUNING_BLOCK_COUNTS = (5, 15, 45)
_MIN_PERSISTENT_RANGE = 2.0

_MIN_SORTED_Z_SCORE, _CERTAINLY_SORTED_AUTOCORRELATION = 4.0, 0.75


@dataclass(frozen=True, eq=False)
class RowDependence:
    kind: DependenceKind = "independent"
    groups: Indices | None = None
    """Each row's unit for replicates. For a series, its block of consecutive periods."""
    strength: float = 0.0
    """From 0 to 1: the evidence for a series, which is the weight of the serial estimate of a variance."""
    autocorrelation: Autocorrelation = Autocorrelation()  # noqa: RUF009  (immutable)

    @property
    def block_weight(self) -> float:
        """From 0 to 1: the weight of left-out blocks in the choice of k."""
        correlation = self.autocorrelation.min_correlation
        return self.strength**2 * float(np.interp(correlation, _CORRELATION_RAMP, (0, 1)))

    def list_block_designs(self, sample: Sample) -> list[tuple[float, RowDependence]]:
        """Return one or two copies with other blocks, and their weights, which add up to `block_weight`.

        Their block counts are the two of `_TUNING_BLOCK_COUNTS` around the one that the correlation range
        implies. With that count itself, k would jump whenever it changed.
        """
        periods, total = sample.get_periods(), self.block_weight
        count = _count_blocks(periods, self.autocorrelation)
        log_counts = np.log(_TUNING_BLOCK_COUNTS)
        weights = [total * np.interp(np.log(count), log_counts, row) for row in np.eye(len(log_counts))]
        return [
            (float(weight), replace(self, groups=assign_blocks(periods, block_count)))
            for weight, block_count in zip(weights, _TUNING_BLOCK_COUNTS, strict=True)
            if weight > 0
        ]

    def apply_to(self, problem: Problem) -> Problem:
        """Return `problem` with `groups` as its groups."""
        return problem if self.groups is None else problem.with_groups(self.groups, self.strength)


INDEPENDENT = RowDependence()


def find_dependence(problem: Problem, serial: Serial = "auto") -> RowDependence:
    """Return the dependence that `serial` declares or, for "auto", that the rows show."""
    sample = problem.sample
    if serial is False:
        return INDEPENDENT
    try:
        sample.require_training_data("Detecting dependence between rows")
    except NotAvailableError:  # a stream's rows are taken to be independent
        return INDEPENDENT
    if serial is True:
        return _build_declared_series(sample)
    # Groups and random effects are the user's own model of the dependence.
    if sample.groups is not None or problem.penalty.has_random_effects:
        return INDEPENDENT
    with sample.limit_blas_threads(), np.errstate(over="ignore", invalid="ignore"):
        series = None if sample.periods is None else _detect_along_time(sample, sample.periods)
        if sample.counts or (series and series.autocorrelation.correlation_range >= _MIN_PERSISTENT_RANGE):
            return series or INDEPENDENT
        # Replicates that have dates are correlated within a period, and would be classified as a panel.
        in_row_order = _detect_in_row_order(sample)
        return in_row_order if series is None or in_row_order.kind == "replicates" else series


@np.errstate(over="ignore", invalid="ignore")
def is_row_order_better(sample: Sample) -> bool:
    """Return whether the order of the rows shows a series more clearly than their inferred time does.

    A table's one date may be coarser than its rows, or may record something else, such as a revision.
    """
    periods = sample.get_periods()
    is_ascending = bool((np.diff(periods) >= 0).all())
    if sample.counts or (is_ascending and sample.has_one_row_per_period):
        return False
    if is_ascending and periods[-1] + 1 < MIN_ROWS:
        return True
    strength = _detect_in_row_order(replace(sample, periods=None)).strength
    return strength > 0 and strength > (_detect_along_time(sample, periods) or INDEPENDENT).strength


def _build_declared_series(sample: Sample) -> RowDependence:
    if sample.groups is not None:
        raise InputError(
            Option("serial", True),
            " divides the rows into blocks of time, which would replace ",
            Option("groups"),
            ". Pass only one of them.",
        )
    rows = (
        read_screened_rows(sample)
        if sample.periods is None
        else read_screened_periods(sample, sample.periods)
    )
    return _build_series(sample, 1.0, measure_autocorrelation(rows))


def _count_blocks(periods: Indices, autocorrelation: Autocorrelation) -> float:
    return float(periods.max() + 1) / (_RANGES_PER_BLOCK * autocorrelation.correlation_range)


def assign_blocks(periods: Indices, block_count: int) -> Indices:
    """Return each row's block, among at most `block_count` blocks of equally many consecutive periods."""
    period_count = int(periods.max()) + 1
    return periods * min(block_count, period_count) // period_count


def _build_series(sample: Sample, strength: float, autocorrelation: Autocorrelation) -> RowDependence:
    periods = sample.get_periods()
    if sample.layout.random_terms:
        # Leaving out a block removes an interval of a spline of time, so blocks would oversmooth it.
        autocorrelation = autocorrelation._replace(min_correlation=0.0)
    min_count = _MIN_SERIES_BLOCKS if sample.has_one_row_per_period else _MIN_PANEL_BLOCKS
    block_count = int(np.clip(2 + _count_blocks(periods, autocorrelation), min_count, _MAX_BLOCKS))
    return RowDependence("serial", assign_blocks(periods, block_count), strength, autocorrelation)


def _test_residuals(
    sample: Sample, rows: ScreenedRows, smoothness: float, has_time: bool
) -> RowDependence | None:
    """Return the series that the residuals show, given the evidence from the predictors, or None."""
    autocorrelation = measure_autocorrelation(rows)
    strength = max(
        smoothness * np.interp(autocorrelation.z_score, _Z_RAMP_WITH_SMOOTH_PREDICTORS, (0, 1)),
        has_time * np.interp(autocorrelation.z_score, _Z_RAMP_WITH_TIME, (0, 1)),
    )
    return _build_series(sample, float(strength), autocorrelation) if strength > 0 else None


def _select_candidates(sample: Sample, rows: ScreenedRows, values: Matrix) -> Floats:
    """Return the autocorrelated columns of `values`, except those of splines, which are smooth by design."""
    is_candidate = compute_autocorrelation(values) > MIN_AUTOCORRELATION
    for term in sample.layout.random_terms:
        is_candidate &= ~np.isin(rows.column_indices, term.columns)
    return to_host(select_along_axis(values, is_candidate.nonzero()[0], axis=1))


def _detect_along_time(sample: Sample, periods: Indices) -> RowDependence | None:
    if periods.max() + 1 < MIN_ROWS:
        return None
    rows = read_screened_periods(sample, periods)
    means, starts = rows.predictors, rows.period_starts
    if starts is not None:
        means = np.add.reduceat(to_host(means), starts) / np.diff(starts, append=means.shape[0])[:, None]
    candidates = _select_candidates(sample, rows, means)
    smoothness = measure_smoothness(candidates, candidates[:, :0], np.zeros(len(candidates), np.intp))
    return _test_residuals(sample, rows, smoothness, has_time=True)


def _detect_in_row_order(sample: Sample) -> RowDependence:
    rows = read_screened_rows(sample)
    search = prepare_replicate_search(sample, rows)
    if search and (units := find_replicates(sample, search)) is not None:
        return RowDependence("replicates", units)
    candidates = _select_candidates(sample, rows, rows.predictors)
    if candidates.size and sample.periods is None and len(candidates) >= MIN_ROWS:
        smoothness = measure_smoothness(candidates, rows.responses, rows.windows)
        has_time = has_time_index(candidates[rows.windows == 0])
        if (smoothness or has_time) and (series := _test_residuals(sample, rows, smoothness, has_time)):
            return series
        if smoothness:  # the rows are probably in time order, where consecutive folds are the safe ones
            return INDEPENDENT
    return RowDependence("sorted") if _is_sorted(sample, rows.responses) else INDEPENDENT


def _is_sorted(sample: Sample, responses: Floats) -> bool:
    """Return whether the rows are sorted by the response, or by anything else that predicts it."""
    threshold = min(
        _MIN_SORTED_Z_SCORE / math.sqrt(min(len(responses), MAX_PAIRS)), _CERTAINLY_SORTED_AUTOCORRELATION
    )
    if not compute_autocorrelation(responses).max() > threshold:
        return False
    steps = np.diff(responses, axis=0)
    is_monotone = np.maximum(np.mean(steps >= 0, axis=0), np.mean(steps <= 0, axis=0)) >= 0.9
    # A table that is sorted by a factor of the model has its folds drawn within the levels instead.
    return bool(is_monotone.any()) or find_sorted_levels(sample) is None
