"""Residuals, leverages and leave-one-out errors, which take another pass over the rows.

All are expressed in g = k/(λ+k): the residual is e₀ + U(g∘z), and one minus the leverage is m₀ + U²g, where
e₀ and m₀ are the values at k = 0. Subtracting the leverage from one would cancel catastrophically for wide
data and small k.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import (
    Floats,
    Matrix,
    get_namespace,
    is_on_device,
    multiply_on_device,
    scale_along_axis,
    split_range,
    sum_squares,
    to_device,
    to_float64,
    to_host,
)
from ridgekit.backend.threads import add_itemwise
from ridgekit.datasets import Block, collect_row_values, read_responses
from ridgekit.solvers.filters import LowRankFilters
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.projection import RowPass, reduce_projections
from ridgekit.solvers.quadratic_press import QuadraticPress
from ridgekit.solvers.spectrum import Projection

UNIT_LEVERAGE_TOLERANCE = 1e-9
"""A leverage within this distance of 1 is treated as exactly 1."""


@dataclass(frozen=True, eq=False)
class Observations:
    """Projected rows, scaled to single observations. A row with frequency weight 3 has `frequencies` = 3."""

    basis: Matrix
    squared_basis: Matrix
    residual: Matrix
    """e₀."""
    one_minus_h0: Matrix
    """m₀, as a column. Both m₀ and e₀ are exactly zero for a row with least-squares leverage 1."""
    frequencies: Matrix | None
    has_unit_leverage: Matrix
    """Whether the row has least-squares leverage 1, as a column."""
    is_absorbed: Matrix
    """Whether the row has leverage 1 in the unpenalized columns. Other rows cannot predict it at any k."""

    @classmethod
    def make_reader(
        cls, problem: Problem, informative: bool = False
    ) -> Callable[[Projection, Block], Observations]:
        """Return a function that converts a chunk's projection to `Observations`.

        With `informative`, a row of wide data is left out together with the linear constraints that determine
        it from the other rows: its duplicates, or the group means that the user removed from X and y.
        """
        spectrum, has_frequency_weights = problem.spectrum, problem.sample.counts
        q, is_saturated = spectrum.q, spectrum.n == spectrum.q + spectrum.rank
        has_unpenalized = len(spectrum.coordinates.unpenalized_axes) > 0
        rank = problem.informative_rank if informative else None
        # The mask keeps the informative components of [Q U]. Those span every row, so each has leverage 1.
        component_mask = (
            None if rank is None else (np.arange(q + spectrum.rank) < q + rank).astype(np.float64)
        )

        is_interpolating = is_saturated or component_mask is not None
        min_exact_leverage = 0.0 if is_interpolating else 1 - UNIT_LEVERAGE_TOLERANCE

        def read_observations(projection: Projection, chunk: Block) -> Observations:
            """Return the chunk's residuals e₀ and 1 − leverage m₀ at k = 0, per single observation."""
            basis, residual, frequencies = projection.basis, projection.residual, None
            xp = get_namespace(basis)
            if has_frequency_weights and chunk.weights is not None:
                frequencies = to_device(basis, chunk.weights[:, None])
                basis, residual = basis / xp.sqrt(frequencies), residual / xp.sqrt(frequencies)
            basis = scale_along_axis(basis, component_mask, axis=1)
            squares = basis * basis
            leverage = multiply_on_device(squares, np.ones((squares.shape[1], 1)))
            if component_mask is not None:
                squares /= xp.clip(leverage, 1e-300, None)
            is_exact = leverage >= min_exact_leverage
            inexact_mask, is_absorbed = to_float64(~is_exact), xp.zeros_like(is_exact)
            one_minus_h0 = (1.0 - leverage) * inexact_mask
            if has_unpenalized:
                is_absorbed = xp.sum(squares[:, :q], axis=1, keepdims=True) > 1 - UNIT_LEVERAGE_TOLERANCE
                one_minus_h0 += to_float64(is_absorbed)
            return cls(
                basis, squares, residual * inexact_mask, one_minus_h0, frequencies, is_exact, is_absorbed
            )

        return read_observations

    def select_rows(self, row_mask: NDArray[np.bool_]) -> Observations:
        return Observations(*(None if values is None else values[row_mask] for values in vars(self).values()))

    def compute_residuals(self, q: int, g: Floats, z: Floats) -> tuple[Floats, Floats]:
        """Return the residuals and 1 − leverage, of shape (rows, targets), given each target's `g`."""
        residual, one_minus_h = self._compute_device_residuals(q, g, z)
        return to_host(residual), to_host(one_minus_h)

    def _compute_device_residuals(self, q: int, g: Floats, z: Floats) -> tuple[Matrix, Matrix]:
        residual = self.residual + multiply_on_device(self.basis[:, q:], g * z)
        return residual, self.one_minus_h0 + multiply_on_device(self.squared_basis[:, q:], g)

    def compute_press(self, q: int, g: Floats, z: Floats) -> Floats:
        """Return each target's sum of squared leave-one-out errors, given its `g`."""
        errors = operator.truediv(*self._compute_device_residuals(q, g, z))
        return sum_squares(errors if self.frequencies is None else errors * self.frequencies**0.5)


def compute_press_curve(problem: Problem, ks: Floats, informative: bool = False) -> tuple[Floats, Floats]:
    """Return the leave-one-out sum of squares as a baseline for each target and an excess over it at each k.

    Separating the two preserves the minimum of a curve that is constant to twelve digits, as with many
    rows. `informative` is as in `Observations.make_reader`.
    """
    spectrum, read_observations = problem.spectrum, Observations.make_reader(problem, informative)
    q, z, g = spectrum.q, spectrum.device_z, spectrum.compute_residual_factors(spectrum.clip_to_positive(ks))
    filters, dataset = LowRankFilters.from_factors(g, spectrum), problem.sample.rows
    can_expand = isinstance(dataset, Block) and not is_on_device(dataset.x) and not problem.sample.counts
    expansion = (
        QuadraticPress.try_create(spectrum, g) if can_expand and problem.informative_rank is None else None
    )

    def process_chunk(projection: Projection, chunk: Block) -> list[Floats]:
        observations = read_observations(projection, chunk)
        leverage_drop = filters.combine_modes(
            multiply_on_device(observations.squared_basis[:, q:], filters.modes)
        )
        if expansion is None:
            return sum_directly(observations, leverage_drop)
        e0, m0 = observations.residual, observations.one_minus_h0
        is_low_leverage = m0 > 0.5
        is_high = ~is_low_leverage[:, 0]
        baseline, excess = (
            sum_directly(observations.select_rows(is_high), leverage_drop[is_high])
            if is_high.any()
            else (0.0, 0.0)
        )
        low_excess, grams = expansion.sum_terms(
            observations.basis[:, q:], e0, m0, leverage_drop, is_low_leverage
        )
        low_baseline = np.einsum("it,it,i->t", e0, e0, (is_low_leverage / np.maximum(m0, 0.5) ** 2)[:, 0])
        return [baseline + low_baseline, excess + low_excess, grams]

    def sum_directly(observations: Observations, leverage_drop: Matrix) -> list[Floats]:
        xp, n = get_namespace(observations.basis), observations.basis.shape[0]
        e0, m0 = observations.residual, observations.one_minus_h0
        # The error at k = 0 is the baseline only for low-leverage rows, where it has the size of the others.
        low_leverage_mask = to_float64(m0 > 0.5)
        baseline_errors = low_leverage_mask * e0 / (m0 + (1.0 - low_leverage_mask))
        high_leverage_residuals = (1.0 - low_leverage_mask) * e0
        inflation = 1.0 / (leverage_drop + m0)
        if observations.frequencies is not None:
            sqrt_frequencies = xp.sqrt(observations.frequencies)
            inflation, baseline_errors = inflation * sqrt_frequencies, baseline_errors * sqrt_frequencies
            leverage_drop = leverage_drop / sqrt_frequencies
        has_baseline = bool(xp.any(baseline_errors != 0.0))
        has_high_leverage = bool(xp.any(high_leverage_residuals != 0.0))
        u, excess = observations.basis[:, q:], np.empty((z.shape[1], len(ks)))
        for targets in split_range(
            z.shape[1], max((2**26 if is_on_device(u) else 2**20) // (n * len(ks)), 8)
        ):
            change = filters.combine_modes(filters.apply_modes(u, z[:, targets]))
            if has_baseline:
                change -= baseline_errors[:, targets, None] * leverage_drop[:, None, :]
            if has_high_leverage:
                change += high_leverage_residuals[:, targets, None]
            change *= inflation[:, None, :]
            excess[targets] = sum_squares(change)
            if has_baseline:
                cross_term = baseline_errors[:, targets].mT[:, None, :] @ xp.permute_dims(change, (1, 0, 2))
                excess[targets] += 2 * to_host(cross_term)[:, 0]
        return [sum_squares(baseline_errors), excess.T]

    baseline, excess, *grams = reduce_projections(
        problem, process_chunk, add_itemwise, "Leave-one-out", 2 * len(ks)
    )
    return baseline, excess if expansion is None else excess + expansion.compute_quadratic_term(*grams)


def make_press_pass(problem: Problem, k: Floats) -> RowPass[Floats]:
    """Return the pass that computes each target's leave-one-out sum of squares at its entry of `k`."""
    spectrum, read_observations = problem.spectrum, Observations.make_reader(problem, informative=True)
    q, z, g = spectrum.q, spectrum.z, spectrum.compute_residual_factors(spectrum.clip_to_positive(k))

    def process_chunk(projection: Projection, chunk: Block) -> list[Floats]:
        return [read_observations(projection, chunk).compute_press(q, g, z)]

    return RowPass(process_chunk, operator.itemgetter(0), 3 * len(k))


def compute_training_residuals(problem: Problem, intercepts: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """Return the responses y and the unweighted residuals y − ŷ, without computing the spectrum."""

    def process_chunk(chunk: Block) -> list[Floats]:
        y = read_responses(chunk)
        return [np.hstack([y, y - intercepts - to_host(multiply_on_device(to_float64(chunk.x), slopes))])]

    dataset = problem.sample.require_training_data("Computing the residuals")
    y, residual = np.hsplit(
        collect_row_values(dataset, lambda block: np.vstack(block.map_reduce(process_chunk, operator.iadd))),
        2,
    )
    return y, residual
