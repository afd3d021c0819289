"""Approximate leave-one-out and leave-group-out predictions, by one Newton step from the full fit.

That is exact leave-one-out in the working problem (Pregibon 1981; Rad and Maleki 2020). An observation of K
classes is K − 1 working rows, and a row with a frequency weight represents that many observations.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ridgekit.backend.arrays import Floats, Matrix, get_namespace, multiply_on_device, to_device, to_host
from ridgekit.backend.lazy import cached_property
from ridgekit.datasets import Block, get_row_weights
from ridgekit.datasets.block import get_row_offsets
from ridgekit.families.base import Family
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.solvers.irls.newton import Optimum
from ridgekit.solvers.irls.responses import read_coded_response
from ridgekit.solvers.leave_group_out import compute_group_deletions
from ridgekit.solvers.leave_one_out import UNIT_LEVERAGE_TOLERANCE
from ridgekit.solvers.projection import make_projector

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class WorkingChunk:
    """A chunk of rows in the working spectrum's coordinates. Arrays are (rows, response components, ...)."""

    chunk: Block
    y: Floats
    eta: Floats
    basis: Matrix
    """Each observation's rows of [Q U]. This is the only array that stays on the rows' device."""
    pearson_residuals: Floats
    sqrt_weights: Floats
    """The square roots of the working weights."""
    directions: Floats | None
    frequencies: Floats
    hat_eigenvalues: Floats

    @cached_property
    def leverage(self) -> Floats:
        """Each observation's block of the hat matrix."""
        if self.directions is None:
            return to_host(multiply_on_device(self.basis[:, 0, :] ** 2, self.hat_eigenvalues))[:, None, None]
        return to_host((self.basis * to_device(self.basis, self.hat_eigenvalues)) @ self.basis.mT)

    def compute_scores(self, errors: Floats) -> Matrix:
        """Return each observation's term of [Q U]'errors."""
        return (to_device(self.basis, errors[:, None, :]) @ self.basis)[:, 0, :]

    @cached_property
    def errors(self) -> Floats:
        """(I − H)⁻¹e, and NaN for an observation with leverage 1."""
        if self.directions is None:
            one_minus_h = 1 - self.leverage[:, 0]
            return self.pearson_residuals / np.where(
                one_minus_h > UNIT_LEVERAGE_TOLERANCE, one_minus_h, np.nan
            )
        eigenvalues, eigenvectors = np.linalg.eigh(np.eye(self.sqrt_weights.shape[1]) - self.leverage)
        rotated = (self.pearson_residuals[:, None, :] @ eigenvectors)[:, 0] / np.where(
            eigenvalues > UNIT_LEVERAGE_TOLERANCE, eigenvalues, np.nan
        )
        return (eigenvectors @ rotated[:, :, None])[:, :, 0]


def reduce_working_chunks(
    optimum: Optimum, function: Callable[[WorkingChunk], T], merge: Callable[[T, T], T]
) -> T:
    """Apply `function` to each chunk of rows, and `merge` the results. A chunk's labels are its groups."""
    likelihood, s = optimum.likelihood, optimum.working_problem.spectrum
    reweighting, has_frequencies = (
        likelihood.make_reweighting(optimum.expansion_point),
        likelihood.problem.sample.counts,
    )
    hat_eigenvalues, component_count = s.compute_hat_eigenvalues(optimum.k), optimum.theta.shape[1]
    stored_basis = None if s.row_projection is None else s.row_projection.basis
    project = make_projector(s) if stored_basis is None else None

    def process_chunk(chunk: Block) -> T:
        y, eta, weights = (
            read_coded_response(chunk, reweighting.predictor.class_values),
            reweighting.compute_eta(chunk),
            get_row_weights(chunk),
        )
        working_weights, scores, directions = reweighting.compute_working_terms(y, eta)
        basis = stored_basis if project is None else project(reweighting(chunk)).basis
        basis = get_namespace(basis).reshape(basis, (chunk.n, component_count, len(hat_eigenvalues)))
        frequencies = weights if has_frequencies else np.ones(chunk.n)
        sqrt_weights = np.sqrt(working_weights * (weights / frequencies)[:, None])
        basis = basis / to_device(basis, np.sqrt(frequencies)[:, None, None]) if has_frequencies else basis
        return function(
            WorkingChunk(
                chunk,
                y,
                eta,
                basis,
                sqrt_weights * scores / working_weights,
                sqrt_weights,
                directions,
                frequencies,
                hat_eigenvalues,
            )
        )

    def process_block(block: Block) -> T:
        return (
            process_chunk(block.gather_rows())
            if project is None
            else block.map_reduce(process_chunk, merge, 2 * component_count * len(hat_eigenvalues))
        )

    return likelihood.rows.reduce_blocks(process_block, merge, likelihood.problem.sample.groups)


class HeldOutPredictions(NamedTuple):
    """The linear predictors of held-out rows."""

    y: Floats
    eta: Floats
    weights: Floats
    ranking_eta: Floats
    """`eta` with each held-out fit shifted and scaled to the mean and the spread of the fit to all rows.

    Leaving out an event lowers all predictions, which ranks no row differently within that fit. Pooled with
    other fits, it would give a model with no signal an AUC of 0.
    """
    fitted_eta: Floats
    """That of the fit to all rows. It identifies the rows that every fit ties."""
    offset: Floats

    @np.errstate(over="ignore", invalid="ignore")
    def compute_mean_deviance(self, family: Family) -> float:
        """Return the weighted mean of the unit deviances."""
        total_weight = self.weights.sum()
        return (
            float(self.weights @ family.compute_deviance(self.y, self.eta) / total_weight)
            if total_weight
            else np.inf
        )


def match_coefficients(
    theta: Floats, reference: Floats, products: CrossProducts, origin: Floats | float = 0.0
) -> Floats:
    """Return `theta`, shifted and scaled to give η the mean and the SD that `reference` does on `products`.

    The first row of each holds the intercepts at `origin`, and the others the slopes.
    """
    spread, reference_spread = (
        np.linalg.norm(products.gram_factor.apply_forward(t[1:])) for t in (theta, reference)
    )
    matched = theta * (reference_spread / spread if spread else 0.0)
    matched[0] += np.r_[1.0, products.x_mean.value - origin] @ (reference - matched)
    return matched


def _compute_intercept_basis(optimum: Optimum) -> Floats:
    """Return an orthonormal basis, along [Q U], of the changes that add a constant to a linear predictor."""
    s, predictor = optimum.working_problem.spectrum, optimum.likelihood.predictor
    intercept_basis = np.eye(s.q + s.rank, optimum.theta.shape[1] * predictor.intercept)
    if predictor.family.per_class and predictor.intercept:
        intercept_basis[: s.q] = np.linalg.qr(s.coordinates.overlap[:, :: len(optimum.theta)]).Q
    return intercept_basis


def predict_left_out(optimum: Optimum) -> HeldOutPredictions:
    """Return each row's linear predictor from the fit without it or its group, for the rows that have one."""
    is_grouped, contrasts = (
        optimum.working_problem.sample.groups is not None,
        optimum.likelihood.predictor.contrasts,
    )
    scores, intercept_basis = (
        compute_group_deletions(optimum.working_problem, optimum.k).scores if is_grouped else None,
        _compute_intercept_basis(optimum),
    )

    s = optimum.working_problem.spectrum
    # The coordinates of the fit along [Q U], without the intercepts.
    fit = np.r_[np.zeros(int(s.coordinates.intercept)), s.coordinates.unpenalized_z[:, 0], s.z[:, 0]]
    fit = s.compute_hat_eigenvalues(optimum.k) * (fit - fit @ intercept_basis @ intercept_basis.T)

    def predict_chunk(rows: WorkingChunk) -> list[Any]:
        xp, device_fit = get_namespace(rows.basis), to_device(rows.basis, fit)
        change = rows.compute_scores(rows.errors) if scores is None else scores[rows.chunk.labels]
        change = to_device(rows.basis, change) * to_device(rows.basis, rows.hat_eigenvalues)
        intercept_change = multiply_on_device(multiply_on_device(change, intercept_basis), intercept_basis.T)
        matched = device_fit - change + intercept_change
        norms = xp.clip(xp.linalg.vector_norm(matched, axis=1, keepdims=True), 1e-150, None)
        matched *= float(np.linalg.norm(fit)) / norms
        eta_change = np.concatenate(
            [to_host(rows.basis @ c[:, :, None]) for c in (change, device_fit - matched)], 2
        )
        eta_change /= rows.sqrt_weights[:, :, None]
        if rows.directions is not None:
            eta_change = contrasts @ np.linalg.solve(rows.directions @ contrasts, eta_change)
        eta, ranking_eta = rows.eta - np.moveaxis(eta_change, 2, 0)
        return [
            (rows.y, eta, get_row_weights(rows.chunk), ranking_eta, rows.eta, get_row_offsets(rows.chunk))
        ]

    arrays = [
        np.concatenate(array)
        for array in zip(*reduce_working_chunks(optimum, predict_chunk, operator.iadd), strict=True)
    ]
    is_predictable = np.isfinite(arrays[1]).all(axis=1)
    return HeldOutPredictions(*(array[is_predictable] for array in arrays))
