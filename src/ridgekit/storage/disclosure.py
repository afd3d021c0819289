"""How much a model file may contain, so that no statistic in it describes fewer than `MIN_ROWS` rows."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import (
    Floats,
    cross_multiply,
    scale_along_axis,
    select_along_axis,
    subtract_origin,
    sum_squares,
    to_float64,
    to_host,
    to_indices,
)
from ridgekit.datasets import Block, collect_row_values, get_row_weights
from ridgekit.errors import NotAvailableError, call_if_available
from ridgekit.linalg.moments import has_indicator_variance
from ridgekit.penalties.penalty import Penalty
from ridgekit.solvers.leave_one_out import UNIT_LEVERAGE_TOLERANCE
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.projection import collect_projections
from ridgekit.solvers.sample import Sample
from ridgekit.solvers.spectrum import Projection

Mask = NDArray[np.bool_]

MIN_ROWS = 5
"""The usual minimum cell size of statistical disclosure control."""

MAX_SPARSE_FACTOR_SIZE = 2**25
"""The Gram factor of sparse data is dense. It is not saved if it has more elements than this."""

_MIN_SEARCHED_LEVERAGE, _MAX_SEARCHES = 0.05, 128
"""The search for a concentrated direction starts from this many rows, and ignores those of less leverage."""


class Detail(IntEnum):
    """Each level adds to the previous one."""

    COEFFICIENTS = 0
    """The coefficients, and statistics of the whole fit."""
    COLUMNS = 1
    """The mean and norm of each column, and the variances and intervals of each coefficient."""
    CROSS_PRODUCTS = 2
    UNRESTRICTED = 3
    """Every target's robust cross-products too, however few the rows are."""


@dataclass(frozen=True, eq=False)
class Disclosure:
    """The detail that is safe to save and, if that is only the coefficients, the reason."""

    detail: Detail
    rare_columns: Mask
    """The design columns whose statistics describe too few rows."""
    is_wide: bool = False
    """Whether the columns determine the rows, so that the statistics of all of them together are unsafe."""

    @classmethod
    def from_unknown_rows(cls, sample: Sample) -> Disclosure:
        return cls(Detail.COEFFICIENTS, np.ones(sample.layout.column_count, bool))


def is_too_large(sample: Sample) -> bool:
    """Return whether `sample` is sparse, and too large to be decomposed for saving."""
    return sample.sparse_min_dimension * sample.layout.column_count > MAX_SPARSE_FACTOR_SIZE


def assess_disclosure(problem: Problem, min_rows_per_rank: float, has_classes: bool = False) -> Disclosure:
    """Return what is safe to save of `problem`. It raises InputError if the training rows were modified.

    A Gram factor of rank r gives about r²/2 equations in the n·r coordinates of the rows. If n/r is at most
    `min_rows_per_rank`, knowing that the data is integer or sparse is enough to recover the rows.
    """
    sample, p = problem.sample, problem.layout.column_count
    is_rare = _find_rare_columns(sample)
    design = _build_design_problem(problem)
    spectrum = None if is_too_large(sample) else call_if_available(lambda: design.spectrum)
    rank = spectrum.rank + spectrum.q if spectrum else len(problem.layout.independent_indices) + 1
    is_wide = (spectrum.residual_df if spectrum else sample.n - rank) < MIN_ROWS
    if is_wide or is_rare.any():
        return Disclosure(Detail.COEFFICIENTS, is_rare[:p], is_wide)
    if spectrum and _has_concentrated_direction(design):
        return Disclosure.from_unknown_rows(sample)
    is_tall = sample.products.n > min_rows_per_rank * (rank - 1)
    is_tall = is_tall and not _has_rare_overlap(sample, has_classes)
    return Disclosure(Detail.CROSS_PRODUCTS if is_tall else Detail.COLUMNS, is_rare[:p])


def has_rare_missing_pattern(samples: Sequence[Sample]) -> bool:
    """Return whether differences between the sums of `samples` could isolate fewer than `MIN_ROWS` rows."""
    row_sets = [
        collect_row_values(sample.require_training_data("Saving"), lambda block: to_indices(block.positions))
        for sample in samples
    ]
    # Integers add exactly, so the rows that are in the same samples get the same code.
    codes = np.zeros(max(map(np.max, row_sets)) + 1, np.int64)
    for positions, code in zip(
        row_sets, np.random.default_rng(0).integers(1, 2**40, len(samples)), strict=True
    ):
        codes[positions] += code
    return bool(np.unique_counts(codes[codes > 0]).counts.min() < MIN_ROWS)


def _build_design_problem(problem: Problem) -> Problem:
    """Return a problem of one target whose spectrum spans the constant and every column."""
    penalty = problem.penalty
    if problem.sample.has_gram_factor and (
        not penalty.intercept or len(penalty.find_fixed_columns(problem.layout.column_count))
    ):
        problem = problem.with_penalty(Penalty(shared_scale_ranges=penalty.shared_scale_ranges))
    return problem.select_targets(slice(0, 1))


def _find_rare_columns(sample: Sample) -> Mask:
    """Return, for each column of x and then of y, whether it is constant but for under `MIN_ROWS` rows."""
    try:
        rows = sample.require_training_data("Saving")
    except NotAvailableError:
        is_indicator, means = _find_indicators(sample)
        return is_indicator & (sample.n * np.minimum(means, 1 - means) < MIN_ROWS - 0.5)
    # If there are so few exceptions, then the median of twice as many rows is the common value.
    heads = [block.read_rows(np.arange(min(block.n, 2 * MIN_ROWS - 1))) for block in sample.window_blocks]
    head = np.vstack([np.hstack([to_host(block.x), to_host(block.y)]) for block in heads[: 2 * MIN_ROWS]])
    common_values = np.split(np.median(head[: 2 * MIN_ROWS - 1].astype(float), axis=0), [sample.products.p])
    has_frequencies = sample.counts

    def count_exceptions(chunk: Block) -> Floats:
        frequencies = get_row_weights(chunk) if has_frequencies else np.ones(chunk.n)
        is_exception = (
            subtract_origin(*pair) != 0 for pair in zip((chunk.x, chunk.y), common_values, strict=True)
        )
        return np.concatenate(
            [cross_multiply(to_float64(mask), frequencies[:, None])[:, 0] for mask in is_exception]
        )

    counts = rows.reduce_blocks(lambda block: block.map_reduce(count_exceptions, operator.add), operator.add)
    return (counts > 0) & (counts < MIN_ROWS)


def _has_rare_overlap(sample: Sample, has_classes: bool) -> bool:
    """Return whether two columns, of which one is not 0/1, are both nonzero in under `MIN_ROWS` rows.

    Their cross-product is then a sum of the values in those rows. The second column may be a response,
    whose codes are no measurements if `has_classes`. B-splines are exempt, since their tails always meet so.
    """
    if not (rows := call_if_available(lambda: sample.require_training_data("Saving"))):
        return False
    is_indicator, has_frequencies = _find_indicators(sample)[0], sample.counts

    def count_overlaps(chunk: Block) -> Floats:
        x, y = (to_float64(to_float64(values) != 0) for values in (chunk.x, chunk.y))
        weighted = scale_along_axis(x, chunk.weights if has_frequencies else None, axis=0)
        return np.hstack([cross_multiply(weighted, x), cross_multiply(weighted, y)])

    counts = rows.reduce_blocks(lambda block: block.map_reduce(count_overlaps, operator.add), operator.add)
    is_indicator[len(counts) :] |= has_classes
    is_exempt = is_indicator[: len(counts), None] & is_indicator
    for term in (term for term in sample.layout.random_terms if term.kind == "spline"):
        is_exempt[term.columns] = is_exempt[:, term.columns] = True
    return bool(((counts > 0) & (counts < MIN_ROWS) & ~is_exempt).any())


def _find_indicators(sample: Sample) -> tuple[Mask, Floats]:
    """Return whether each column of x and then of y is 0/1, and its mean."""
    products = sample.products
    means = np.r_[products.x_mean.value, products.y_mean.value]
    variances = np.r_[products.column_norms**2, sample.centered_sum_squares] / products.total_weight
    return has_indicator_variance(means, variances), means


def _has_concentrated_direction(problem: Problem) -> bool:
    """Return whether a search finds a combination of columns that is nonzero in under `MIN_ROWS` rows.

    Such a combination is a null vector of I − H on those m rows, one of which has a leverage of at least 1/m.
    From each such row, a pivoted Cholesky factorization adds the rows that most reduce its entry of I − H.
    """
    has_frequencies = problem.sample.counts

    def select_high_leverage_rows(rows: Projection, chunk: Block) -> list[Floats]:
        is_selected = sum_squares(rows.basis.T) >= _MIN_SEARCHED_LEVERAGE
        is_selected &= get_row_weights(chunk) < MIN_ROWS if has_frequencies else True
        return [select_along_axis(rows.basis, np.flatnonzero(is_selected))]

    try:
        (basis,) = collect_projections(problem, select_high_leverage_rows, "Saving")
    except NotAvailableError:
        return False
    leverages = sum_squares(basis.T)
    for start in np.argsort(-leverages)[: min(np.sum(leverages > 1 / MIN_ROWS), _MAX_SEARCHES)]:
        diagonal, column, factors = 1 - leverages, -basis @ basis[start], np.empty((0, len(basis)))
        column[start] = 0.0
        for _ in range(MIN_ROWS - 2):
            pivot = np.argmax(column**2 / np.maximum(diagonal, UNIT_LEVERAGE_TOLERANCE))
            if pivot == start or diagonal[pivot] < UNIT_LEVERAGE_TOLERANCE:
                break
            factor = (np.arange(len(basis)) == pivot) - basis @ basis[pivot] - factors[:, pivot] @ factors
            factor /= np.sqrt(diagonal[pivot])
            diagonal, column = diagonal - factor**2, column - factor[start] * factor
            column[start], factors = 0.0, np.vstack([factors, factor])
        if diagonal[start] < UNIT_LEVERAGE_TOLERANCE:
            return True
    return False
