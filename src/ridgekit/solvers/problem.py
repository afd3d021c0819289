"""A penalized least-squares problem, which owns its decompositions, and its solution at a given k."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats, Indices, is_on_device, is_sparse
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.threads import limit_blas_threads
from ridgekit.datasets import Block
from ridgekit.errors import NotAvailableError
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.linalg.gram_factorization import MAX_GRAM_CONDITION
from ridgekit.penalties.penalty import Penalty
from ridgekit.solvers.refinement import refine_solution
from ridgekit.solvers.sample import Sample
from ridgekit.solvers.solver import NO_CROSS_PRODUCTS, choose_solver
from ridgekit.solvers.spectrum import Spectrum
from ridgekit.solvers.standard_form import StandardForm

_NULL_EIGENVALUE_RATIO = 1e-6
"""An eigenvalue below this fraction of the median is the rounding error of a direction that was removed."""

_NULL_VARIANCE_RATIO = 0.1
"""Noise is isotropic, so a direction with under this fraction of the adjacent ones' variance was removed."""

_MAX_REFINED_TARGETS = 8
"""The refinement of each target takes separate passes over the rows."""

_MAX_ALWAYS_REFINED_ELEMENTS = 2**14
"""Up to this n·p, least squares is always refined, since the cost is negligible."""


class Problem:
    """min Σw·(y − Xβ)² + k·penalty(β), for any k. Each stage is computed on first use."""

    def __init__(
        self,
        sample: Sample,
        penalty: Penalty,
        needs_spectrum: bool = True,
        parent: tuple[Problem, slice | Indices] | None = None,
    ) -> None:
        """Choose the solver. Unless choosing k `needs_spectrum`, it may be a cheaper one for a single k.

        `parent` is a problem on the same rows whose decompositions are shared, with these targets' indices.
        """
        self.sample, self.penalty, self._parent = sample, penalty, parent
        self.layout, self.target_count = sample.layout, sample.target_count
        self.solver = choose_solver(sample, needs_spectrum)

    @property
    def uses_krylov_folds(self) -> bool:
        return self.solver.uses_krylov_folds

    @cached_property
    def products(self) -> CrossProducts:
        """The cross-products with a factor of at most p rows. It raises if the solver cannot supply them."""
        if self._parent is not None and self.sample.needs_factor_pass:
            return self._parent[0].products.select_targets(self._parent[1])
        return self.solver.compute_products()

    @cached_property
    def standard_form(self) -> StandardForm:
        """The standard form on the sample's Gram factor, which keeps sparse rows sparse."""
        sample, penalty = self.sample, self.penalty
        if not sample.has_column_statistics:
            raise NotAvailableError(NO_CROSS_PRODUCTS)
        if not sample.has_gram_factor:  # no column can be projected out, but the scales are still valid
            factors = None if penalty.factors is None else np.where(penalty.factors > 0, penalty.factors, 1.0)
            penalty = Penalty(
                penalty.intercept, penalty.scale, factors, shared_scale_ranges=penalty.shared_scale_ranges
            )
        sample.verify_gram_factor()
        with limit_blas_threads() if sample.sparse_min_dimension else nullcontext():
            return StandardForm(sample.products, penalty, sample.counts)

    @cached_property
    def dense_standard_form(self) -> StandardForm:
        """The standard form on a Gram factor that can be decomposed."""
        if self.products is self.sample.products:
            return self.standard_form
        return StandardForm(self.products, self.penalty, self.sample.counts)

    @cached_property
    def spectrum(self) -> Spectrum:
        if self._parent is not None and self._parent[0].penalty is self.penalty:
            return self._parent[0].spectrum.select_targets(self._parent[1])
        with self.sample.limit_blas_threads():
            spectrum = self.dense_standard_form.spectrum
        if self.sample.rss_ols is not None and not len(spectrum.coordinates.fixed_columns):
            spectrum = replace(spectrum, rss_ols=self.sample.rss_ols)
        # Duplicate rows of wide data fit perfectly, but carry no information about the noise.
        design_rank = spectrum.rank + spectrum.q
        is_wide = self.layout.column_count > design_rank or spectrum.n < 2 * design_rank
        is_perfect_fit = spectrum.residual_df > 0 and is_wide and not spectrum.rss_ols.any()
        if is_perfect_fit and self.sample.count_distinct_rows(design_rank) == design_rank:
            return replace(spectrum, m=spectrum.rank)
        return spectrum

    @cached_property
    def informative_rank(self) -> int | None:
        """The number of directions that are informative about the noise, or None if all of them are.

        Wide data has one direction per row. If X and y are both zero along some, the user has removed those,
        by centering within runs, by regressing out confounders or by duplicating a row.
        """
        if self._parent is not None and self._parent[0].penalty is self.penalty:
            return self._parent[0].informative_rank
        s = self.spectrum
        if self.layout.column_count < s.m or not s.rank:
            return s.rank if s.m < s.n - s.q else None
        rank = int(np.count_nonzero(s.eigenvalues >= _NULL_EIGENVALUE_RATIO * np.median(s.eigenvalues)))
        if 0 < s.m - rank <= rank:
            target_weights = 1 / np.where(s.total_sum_squares > 0, s.total_sum_squares, np.inf)
            null_variance = (s.rss_ols + s.z2[rank:].sum(axis=0)) @ target_weights / (s.m - rank)
            if null_variance < _NULL_VARIANCE_RATIO * s.z2[rank // 2 : rank].mean(axis=0) @ target_weights:
                return rank
        return s.rank if s.m < s.n - s.q else None

    @cached_property
    def informative_spectrum(self) -> Spectrum:
        """The spectrum truncated to `informative_rank`, for likelihoods. Its basis is not truncated."""
        s, rank = self.spectrum, self.informative_rank
        return (
            s
            if rank is None
            else replace(s, d=s.d[:rank], device_z=s.z[:rank], rss_ols=0 * s.rss_ols, m=rank)
        )

    @property
    def has_few_residuals(self) -> bool:
        """Whether the ridge model estimates the noise variance better than the least-squares residuals do.

        It does if the residual degrees of freedom are under half the rank, from about p = 2n/3 on.
        """
        s = self.informative_spectrum
        return not s.residual_df or 2 * s.residual_df < s.rank

    @property
    def total_sum_squares(self) -> Floats:
        """Each target's weighted sum of squares about its mean, or about zero without an intercept."""
        products, centered_sum_squares = self.sample.products, self.sample.centered_sum_squares
        return (
            centered_sum_squares
            if self.penalty.intercept
            else centered_sum_squares + products.total_weight * products.y_mean.value**2
        )

    @cached_property
    def has_variation(self) -> NDArray[np.bool_]:
        """Whether each target has variation left for the penalized columns to explain."""
        return (self.total_sum_squares if self.uses_krylov_folds else self.spectrum.total_sum_squares) > 0

    def _derive_problem(self, sample: Sample, penalty: Penalty, targets: slice | Indices) -> Problem:
        return Problem(sample, penalty, self.solver.name == "spectrum", (self, targets))

    def with_penalty(self, penalty: Penalty) -> Problem:
        """Return the problem of the same sample with `penalty`, without another pass over the rows."""
        return self._derive_problem(self.sample, penalty, slice(None))

    def with_groups(self, groups: Indices, serial_strength: float) -> Problem:
        """Return a copy with these `groups`, which are blocks of time if `serial_strength` > 0."""
        sample = replace(self.sample, groups=groups, serial_strength=serial_strength)
        return self._derive_problem(sample, self.penalty, slice(None))

    def select_targets(self, targets: slice | Indices) -> Problem:
        """Return the problem of `targets`, which shares this one's decompositions."""
        if len(np.arange(self.target_count)[targets]) == self.target_count:
            return self
        return self._derive_problem(self.sample.select_targets(targets), self.penalty, targets)


@dataclass(frozen=True, eq=False)
class Solution:
    problem: Problem
    k: Floats
    """(targets,)."""
    intercepts: Floats
    slopes: Floats
    """(columns, targets), with a slope for every level of a factor."""

    def select_target(self, target: int) -> Solution:
        """Return the solution of the target at index `target`."""
        column = slice(target, target + 1)
        return Solution(
            self.problem.select_targets(column),
            self.k[column],
            self.intercepts[column],
            self.slopes[:, column].copy(),
        )


def solve_problem(problem: Problem, k: Floats, refine: bool = False) -> Solution:
    """Return the solution at `k`. Inaccurate Cholesky and Krylov solves fall back to the spectrum.

    With `refine`, an ill-conditioned solution is refined against the rows, and a large problem may start
    from cross-products in single precision.
    """
    problem.sample.verify_gram_factor()
    with problem.sample.limit_blas_threads():
        slopes = problem.solver.solve_directly(problem, k, refine)
        if slopes is not None:
            return Solution(problem, k, problem.standard_form.coordinates.compute_intercepts(slopes), slopes)
        slopes = problem.spectrum.compute_slopes(k)
        intercepts = problem.spectrum.coordinates.compute_intercepts(slopes)
        for j in _find_targets_to_refine(problem, k) if refine else ():
            target_problem = problem.select_targets(slice(j, j + 1))
            rows = target_problem.sample.require_training_data("Refinement")
            assert isinstance(rows, Block)
            intercepts[j], slopes[:, j] = refine_solution(rows, target_problem.spectrum, k[j], slopes[:, j])
        return Solution(problem, k, intercepts, slopes)


def _find_targets_to_refine(problem: Problem, k: Floats) -> Indices:
    """Return the indices of the targets whose solution at `k` benefits from iterative refinement."""
    rows, spectrum, products = problem.sample.rows, problem.spectrum, problem.products
    is_dense = isinstance(rows, Block) and not is_sparse(rows.x) and not is_on_device(rows.x)
    if (
        not is_dense
        or not spectrum.rank
        or products.factor_is_rows
        or problem.target_count > _MAX_REFINED_TARGETS
    ):
        return np.empty(0, np.intp)
    needs_refinement = (
        k == 0 if products.n * products.p <= _MAX_ALWAYS_REFINED_ELEMENTS else np.zeros(len(k), bool)
    )
    if not problem.standard_form.products.is_well_conditioned:
        needs_refinement |= (spectrum.eigenvalues[0] + k) / MAX_GRAM_CONDITION > spectrum.eigenvalues[-1] + k
    return needs_refinement.nonzero()[0]
