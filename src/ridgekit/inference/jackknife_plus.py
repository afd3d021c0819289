"""Jackknife+ prediction intervals (Barber, Candès, Ramdas and Tibshirani 2021), with no refit.

With groups, whole groups are left out and each has the same weight (Lee, Barber and Willett 2023).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Matrix,
    get_namespace,
    is_on_device,
    multiply_on_device,
    scale_along_axis,
    select_along_axis,
    split_range,
    sum_squares,
    to_device,
    to_host,
)
from ridgekit.backend.resources import require_memory
from ridgekit.datasets import Block
from ridgekit.errors import Message, NotAvailableError, Option
from ridgekit.inference.target import TargetInference
from ridgekit.solvers.contrasts import Contrasts
from ridgekit.solvers.leave_group_out import compute_group_deletions
from ridgekit.solvers.leave_one_out import UNIT_LEVERAGE_TOLERANCE, Observations
from ridgekit.solvers.projection import collect_projections
from ridgekit.solvers.spectrum import Projection


@dataclass(frozen=True, eq=False)
class JackknifePlus:
    """Jackknife+ for one target. Each array has one entry per training row."""

    inference: TargetInference
    scores: Matrix
    """The decrease in [Q U]'y when the row is left out, on the rows' device."""
    errors: Floats
    """The row's absolute held-out error, at weight 1."""
    weights: Floats

    @classmethod
    def from_inference(cls, inference: TargetInference) -> JackknifePlus:
        problem, s = inference.problem, inference.spectrum
        read_rows, g = (
            Observations.make_reader(problem),
            s.compute_residual_factors(s.clip_to_positive(np.array([inference.k]))),
        )
        require_memory(
            32.0 * problem.products.n * (s.q + s.rank),
            "Jackknife+",
            Message("Use ", Option("method", "posterior"), "."),
        )

        def process_chunk(rows: Projection, chunk: Block) -> list[Matrix]:
            observed = read_rows(rows, chunk)
            return [
                observed.basis,
                *observed.compute_residuals(s.q, g, s.z),
                np.ones((chunk.n, 1)) if observed.frequencies is None else to_host(observed.frequencies),
            ]

        basis, residual, one_minus_h, frequencies = collect_projections(
            problem, process_chunk, "Jackknife+", on_host=False
        )
        if problem.sample.groups is None or problem.sample.is_serial:
            # A row with leverage 1 in the unpenalized columns has no leave-one-out error.
            predictable = np.flatnonzero(sum_squares(basis[:, : s.q].T) <= 1 - UNIT_LEVERAGE_TOLERANCE)
            loo_residuals = residual[predictable, 0] / one_minus_h[predictable, 0]
            return cls(
                inference,
                scale_along_axis(select_along_axis(basis, predictable), loo_residuals, 0),
                np.abs(loo_residuals),
                frequencies[predictable, 0],
            )
        deletions = compute_group_deletions(problem, inference.k or s.clip_to_positive(np.zeros(1))[0])
        if deletions.exact_projector.any():
            raise NotAvailableError(
                "Jackknife+ must predict each group from the others, but an unpenalized column or level is "
                "nonzero in only one group. Penalize it, or use ",
                Option("method", "cluster"),
                ".",
            )
        scores = select_along_axis(to_device(basis, deletions.scores), problem.sample.groups)
        errors = residual[:, 0] + to_host(
            multiply_on_device(basis * scores, s.compute_hat_eigenvalues(inference.k))
        )
        weights = (
            frequencies[:, 0] / np.bincount(problem.sample.groups, frequencies[:, 0])[problem.sample.groups]
        )
        return cls(inference, scores, np.abs(errors), weights)

    def compute_limits(self, contrasts: Contrasts, level: float, added_variance: Floats) -> Floats:
        """Return columns of center, lower and upper. `added_variance` is 1/weight of each new row."""
        s, k = self.inference.spectrum, self.inference.k
        sensitivity, limits = (
            contrasts.compute_sensitivity(s, k),
            np.tile(contrasts.compute_estimate(s, np.array([k])), 3),
        )
        sensitivity, error_scales, errors = (
            to_device(self.scores, a) for a in (sensitivity, np.sqrt(added_variance), self.errors)
        )
        for row_slice in split_range(len(limits), 2**22 // (len(self.errors) + 1)):
            change, margins = (
                sensitivity[row_slice, :] @ self.scores.T,
                error_scales[row_slice][:, None] * errors,
            )
            limits[row_slice, 1] += self._compute_lower_quantile(-change - margins, level)
            limits[row_slice, 2] -= self._compute_lower_quantile(change - margins, level)
        return limits

    def _compute_lower_quantile(self, values: Matrix, level: float) -> Floats:
        """Return the ⌊(1 − level)(n + 1)⌋-th smallest of each row of `values`, or −∞ if n is too small."""
        threshold = float((1 - level) * (self.weights.sum() + 1) - 1 + 1e-9)
        if threshold < 0:
            return np.full(values.shape[0], -np.inf)
        if (self.weights == 1).all() and not is_on_device(values):
            return np.partition(values, int(threshold), axis=1)[:, int(threshold)]
        xp = get_namespace(values)
        order = xp.argsort(values, axis=1, stable=False)
        weights = xp.take(to_device(values, self.weights), xp.reshape(order, (-1,)))
        exceeds_threshold = xp.cumulative_sum(xp.reshape(weights, order.shape), axis=1) > threshold
        index = xp.argmax(xp.astype(exceeds_threshold, xp.int8), axis=1, keepdims=True)
        return to_host(xp.take_along_axis(values, xp.take_along_axis(order, index, axis=1), axis=1))[:, 0]
