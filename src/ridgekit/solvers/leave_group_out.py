"""Leave-one-group-out errors in closed form.

A group's held-out errors are (I − H_gg)⁻¹e_g, the block form of the leave-one-out identity. As in that case,
I − H_gg = M₀ + U·diag(g)·U' is computed by adding to M₀, its value at k = 0.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    apply_matrix,
    compute_r_factor,
    cross_multiply,
    get_namespace,
    is_on_device,
    multiply_on_device,
    split_range,
    sum_squares,
    to_device,
    to_float64,
    to_host,
)
from ridgekit.backend.threads import CACHE_ELEMENTS, add_itemwise, choose_max_threads, map_merge
from ridgekit.datasets import Block, collect_row_values, get_row_weights
from ridgekit.linalg.gram_factorization import MAX_GRAM_CONDITION
from ridgekit.solvers.leave_one_out import UNIT_LEVERAGE_TOLERANCE
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.projection import make_projector, project_all_rows
from ridgekit.solvers.spectrum import Projection

_PURPOSE = "Leaving out groups"

_MAX_PAIRWISE_GROUP_SIZE = 16
"""Up to this group size, the products of each pair of a group's rows are precomputed once for all k."""


@dataclass(frozen=True, eq=False)
class _GroupBatch:
    """Groups of equal size along the first axis, each rotated so that M₀ = diag(one_minus_h0)."""

    group_indices: Indices
    basis: Matrix
    residual: Matrix
    one_minus_h0: Matrix
    absorbed_basis: Matrix
    """The directions along Q that lie within the group, such as its own indicator. Other rows are 0."""

    def compute_errors(self, q: int, g: Floats, z: Floats) -> Matrix:
        """Return (I − H_gg)⁻¹e_g at one k."""
        u, solve = self.basis[:, :, q:], get_namespace(self.basis).linalg.solve
        if self._is_graded(g):
            r, group_size = self._factorize_by_qr(u, g, z), u.shape[1]
            return solve(r[:, :group_size, :group_size], r[:, :group_size, group_size:])
        return solve(self._build_residual_matrix(u, g), self.residual + multiply_on_device(u, g[:, None] * z))

    def compute_press(self, q: int, g: Floats, z: Floats) -> Floats:
        """Return the sum of squared held-out errors, with a row for each column of `g`."""
        u, xp, (group_count, size, _) = self.basis[:, :, q:], get_namespace(self.basis), self.basis.shape
        total = np.empty((g.shape[1], z.shape[1]))
        is_pairwise = ~self._is_graded(g) & (
            size <= _MAX_PAIRWISE_GROUP_SIZE and len(g) > 0 and g.shape[1] > size
        )
        for i in np.flatnonzero(~is_pairwise):
            total[i] = sum_squares(_flatten_groups(self.compute_errors(q, g[:, i], z)))
        if len(k_indices := np.flatnonzero(is_pairwise)):
            # With the groups on the last axis, each elimination step is vectorized over all of them.
            u, residual = _move_groups_last(u), _move_groups_last(self.residual)
            pair_products = u[:, None, :, :] * u[None, :, :, :]
            m0 = _move_groups_last(self.one_minus_h0[:, :, None] * _make_identity(self.basis))
            for chunk in split_range(len(k_indices), 2**18 // (group_count * size * (size + z.shape[1]))):
                g_rows = g[:, k_indices[chunk]].T
                matrices = apply_matrix(g_rows, pair_products) + m0[:, :, None, :]
                residual_change = apply_matrix((g_rows[:, None, :] * z.T).reshape(-1, len(z)), u)
                rhs = (
                    xp.reshape(residual_change, (size, len(g_rows), -1, group_count))
                    + residual[:, None, :, :]
                )
                errors = _solve_batched(matrices[:, :, :, None, :], rhs)
                total[k_indices[chunk]] = to_host(xp.sum(errors * errors, axis=(0, 3)))
        return total

    def compute_inverse_trace(self, q: int, g: Floats) -> Floats:
        """Return tr (I − H_gg)⁻¹ − tr I."""
        u, xp = self.basis[:, :, q:], get_namespace(self.basis)
        if self._is_graded(g):
            diagonal = xp.sum(xp.linalg.inv(self._factorize_by_qr(u, g, np.empty((len(g), 0)))) ** 2, axis=2)
        else:
            diagonal = xp.linalg.diagonal(xp.linalg.inv(self._build_residual_matrix(u, g)))
        return to_host(xp.sum(diagonal - 1.0, axis=1))

    def _is_graded(self, g: Floats) -> NDArray[np.bool_]:
        """Return, for each k, whether forming I − H_gg would lose its small terms to its largest `g`."""
        min_m0 = float(get_namespace(self.basis).min(self.one_minus_h0))
        return MAX_GRAM_CONDITION * 100 * (g.min(axis=0, initial=1.0) + min_m0) < g.max(axis=0, initial=0.0)

    def _build_residual_matrix(self, u: Matrix, g: Floats) -> Matrix:
        """Return I − H_gg."""
        matrix = (u * to_device(u, g)) @ u.mT
        matrix += self.one_minus_h0[:, :, None] * _make_identity(u)
        return matrix

    def _factorize_by_qr(self, u: Matrix, g: Floats, z: Floats) -> Matrix:
        """Return R of the least-squares problem with normal equations (I − H_gg)x = e_g, large rows first."""
        xp, (group_count, _, rank) = get_namespace(u), u.shape
        sqrt_m0 = xp.sqrt(self.one_minus_h0)[:, :, None]
        residual = self.residual[:, :, : z.shape[1]] * _compute_reciprocals(sqrt_m0)
        ridge_rows = xp.concat(
            [u.mT, xp.broadcast_to(to_device(u, z), (group_count, rank, z.shape[1]))], axis=2
        )
        ols_rows = xp.concat([sqrt_m0 * _make_identity(u), residual], axis=2)
        ridge_rows = xp.flip(to_device(u, np.sqrt(g)[:, None]) * ridge_rows, axis=1)
        return compute_r_factor(xp.concat([ols_rows, ridge_rows], axis=1))


def _make_identity(groups: Matrix) -> Matrix:
    """Return the identity matrix with the size of one group, on the device of `groups`."""
    return get_namespace(groups).eye(groups.shape[1], dtype=groups.dtype, device=groups.device)


def _compute_reciprocals(values: Matrix) -> Matrix:
    """Return the reciprocal of each positive value, and 0 for each zero."""
    positive_mask = to_float64(values > 0.0)
    return positive_mask / (values + (1.0 - positive_mask))


def _move_groups_last(groups: Matrix) -> Matrix:
    """Move the first axis to the end. Flattening forces the same order in memory."""
    xp, (group_count, *shape) = get_namespace(groups), groups.shape
    return xp.reshape(xp.reshape(xp.permute_dims(groups, (1, 2, 0)), (-1,)), (*shape, group_count))


def _flatten_groups(groups: Matrix) -> Matrix:
    group_count, group_size, column_count = groups.shape
    return get_namespace(groups).reshape(groups, (group_count * group_size, column_count))


def _solve_batched(a: Matrix, b: Matrix) -> Matrix:
    """Solve Σⱼ a[i, j]·x[j] = b[i] for a positive definite `a`, at each index of the trailing axes.

    This is Gaussian elimination. For such small systems, LAPACK's call overhead exceeds the arithmetic.
    """
    pivot, xp = a[0, :1, ...], get_namespace(a)
    if a.shape[0] == 1:
        return b / pivot
    row = a[0, 1:, ...]
    multipliers = row / pivot
    tail = _solve_batched(
        a[1:, 1:, ...] - multipliers[:, None, ...] * row, b[1:, ...] - multipliers * b[:1, ...]
    )
    return xp.concat([b[:1, ...] / pivot - xp.sum(multipliers * tail, axis=0, keepdims=True), tail])


def _sum_over_groups(problem: Problem, function: Callable[[_GroupBatch], list[Any]]) -> list[Any]:
    """Sum function(batch) over batches that cover all the groups."""
    assert problem.sample.groups is not None
    spectrum, dataset = problem.spectrum, problem.sample.require_training_data(_PURPOSE)
    q, basis_size = spectrum.q, spectrum.q + spectrum.rank
    group_sizes, order = np.bincount(problem.sample.groups), np.argsort(problem.sample.groups, kind="stable")
    starts = np.cumsum(group_sizes) - group_sizes
    if isinstance(dataset, Block) and spectrum.row_projection is None:
        project_chunk = make_projector(spectrum)

        def project_rows(index: Indices) -> Projection:
            return project_chunk(dataset.read_rows(index))

    else:
        full_projection = project_all_rows(problem, _PURPOSE)

        def project_rows(index: Indices) -> Projection:
            return Projection(full_projection.basis[index], full_projection.residual[index])

    def make_batch(group_indices: Indices) -> _GroupBatch:
        size = int(group_sizes[group_indices[0]])
        projection = project_rows(order[starts[group_indices, None] + np.arange(size)].ravel())
        xp = get_namespace(projection.basis)
        augmented = xp.concat([projection.basis, projection.residual], axis=1)
        augmented = xp.reshape(augmented, (len(group_indices), size, -1))
        if size > augmented.shape[2]:
            augmented = compute_r_factor(augmented)
        basis = augmented[:, :, :basis_size]
        m0, absorbed_basis = _make_identity(basis) - basis @ basis.mT, basis[:, :0, :q]
        if len(spectrum.coordinates.unpenalized_axes):
            # An unpenalized direction that lies within this group cannot be predicted from the other groups.
            eigenvalues, eigenvectors = xp.linalg.eigh(basis[:, :, :q] @ basis[:, :, :q].mT)
            absorbed_mask = to_float64(eigenvalues > 1 - UNIT_LEVERAGE_TOLERANCE)
            m0 += (eigenvectors * absorbed_mask[:, None, :]) @ eigenvectors.mT
            absorbed_basis = (eigenvectors.mT @ basis[:, :, :q]) * absorbed_mask[:, :, None]
        one_minus_h0, rotation = xp.linalg.eigh(m0)
        augmented, inexact_mask = rotation.mT @ augmented, to_float64(one_minus_h0 > UNIT_LEVERAGE_TOLERANCE)
        basis, residual = (
            augmented[:, :, :basis_size],
            augmented[:, :, basis_size:] * inexact_mask[:, :, None],
        )
        return _GroupBatch(group_indices, basis, residual, one_minus_h0 * inexact_mask, absorbed_basis)

    uses_device, row_size = (
        isinstance(dataset, Block) and is_on_device(dataset.x),
        basis_size + spectrum.target_count,
    )
    groups_by_size = {size: np.flatnonzero(group_sizes == size) for size in np.unique(group_sizes).tolist()}
    batches = [
        group_indices[chunk]
        for size, group_indices in groups_by_size.items()
        for chunk in split_range(len(group_indices), (2**24 if uses_device else 2**18) // (size * row_size))
    ]
    is_serial = uses_device or len(order) * row_size <= CACHE_ELEMENTS
    max_threads = 1 if is_serial else min(choose_max_threads(basis_size), len(group_sizes) // 2)
    return map_merge(
        lambda indices: function(make_batch(indices)), add_itemwise, batches, max(max_threads, 1)
    )


def compute_group_press(problem: Problem, ks: Floats) -> Floats:
    """Return the leave-one-group-out sum of squared errors, of shape (len(ks), targets)."""
    spectrum = problem.spectrum
    g = spectrum.compute_residual_factors(spectrum.clip_to_positive(ks))
    return _sum_over_groups(problem, lambda batch: [batch.compute_press(spectrum.q, g, spectrum.z)])[0]


@dataclass(frozen=True, eq=False)
class GroupDeletions:
    """The leave-one-group-out statistics of a single target at one k."""

    scores: Floats
    """For each group, [Q U]_g' times its held-out errors, which is the group's influence on the fit."""
    press: Floats
    """Each group's sum of squared held-out errors."""
    estimation_variance: Floats
    """tr (I − H_gg)⁻¹H_gg. For independent rows, E[press] = σ²·(estimation_variance + error_counts)."""
    ols_estimation_variance: Floats
    """The same trace at k = 0, over the directions that the other groups also identify."""
    error_counts: Floats
    """Each group's observation count, minus the number of unpenalized directions that lie within it."""
    exact_projector: Floats
    """The projector, along [Q U], onto the directions that are fitted exactly within a single group."""


def compute_group_deletions(problem: Problem, k: float) -> GroupDeletions:
    sample, spectrum = problem.sample, problem.spectrum
    assert sample.groups is not None
    g = spectrum.compute_residual_factors(spectrum.clip_to_positive(np.array([k])))[:, 0]
    q, basis_size = spectrum.q, spectrum.q + spectrum.rank
    scores = np.empty((sample.group_count, basis_size))
    frequencies = (
        collect_row_values(sample.require_training_data(_PURPOSE), get_row_weights) if sample.counts else None
    )
    group_press, estimation_variance, ols_variance = np.empty((3, len(scores)))
    error_counts = np.bincount(sample.groups, frequencies).astype(np.float64)

    def process_batch(batch: _GroupBatch) -> list[Floats]:
        exact_projector, groups = np.zeros((basis_size, basis_size)), batch.group_indices
        xp, errors = get_namespace(batch.basis), batch.compute_errors(q, g, spectrum.z)
        scores[groups] = to_host((batch.basis.mT @ errors)[:, :, 0])
        group_press[groups] = to_host(xp.sum(errors**2, axis=(1, 2)))
        estimation_variance[groups] = batch.compute_inverse_trace(q, g)
        identified_mask = to_float64(batch.one_minus_h0 > 0.0)
        ols_variance[groups] = to_host(
            xp.sum(_compute_reciprocals(batch.one_minus_h0) - identified_mask, axis=1)
        )
        if batch.absorbed_basis.shape[1]:
            error_counts[groups] -= to_host(
                xp.sum(to_float64(xp.any(batch.absorbed_basis != 0.0, axis=2)), axis=1)
            )
            exact_projector[:q, :q] += cross_multiply(
                _flatten_groups(batch.absorbed_basis), _flatten_groups(batch.absorbed_basis)
            )
        if not k:
            interpolated = _flatten_groups(batch.basis * (1.0 - identified_mask)[:, :, None])
            exact_projector += cross_multiply(interpolated, interpolated)
        return [exact_projector]

    return GroupDeletions(
        scores,
        group_press,
        estimation_variance,
        ols_variance,
        error_counts,
        *_sum_over_groups(problem, process_batch),
    )


def count_effective_groups(problem: Problem, sensitivity: Floats) -> Floats:
    """Return the effective group count in the jackknife variance of each OLS estimate sensitivity·[Q U]'y.

    G* = (Σγ)²/Σγ² (Carter, Schnepel and Steigerwald 2017). Here γ = w'(I − H_gg)⁻¹w is a group's expected
    contribution to that variance for independent rows, and w holds the estimate's weights on its responses.
    """
    normalized = (sensitivity / np.abs(sensitivity).max(axis=1, keepdims=True, initial=1e-300)).T

    def process_batch(batch: _GroupBatch) -> list[Floats]:
        sums, squares = np.empty((2, len(sensitivity)))
        xp, (group_count, size, _) = get_namespace(batch.basis), batch.basis.shape
        inflated = _flatten_groups(
            batch.basis * _compute_reciprocals(xp.sqrt(batch.one_minus_h0))[:, :, None]
        )
        for chunk in split_range(len(sensitivity), 2**21 // (group_count * size)):
            gamma = xp.sum(
                xp.reshape(multiply_on_device(inflated, normalized[:, chunk]) ** 2, (group_count, size, -1)),
                axis=1,
            )
            sums[chunk], squares[chunk] = to_host(xp.sum(gamma, axis=0)), sum_squares(gamma)
        return [sums, squares]

    sums, squares = _sum_over_groups(problem, process_batch)
    return np.divide(sums**2, squares, out=np.ones(len(sensitivity)), where=squares > 0)
