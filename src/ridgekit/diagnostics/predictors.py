"""The predictors on the correlation scale: Z = U·diag(d)·V', with centered columns of unit norm."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, sum_squares
from ridgekit.backend.lazy import cached_property
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.linalg.gram_factorization import RANK_TOLERANCE
from ridgekit.penalties.penalty import Penalty
from ridgekit.solvers.contrasts import Combinations, Contrasts
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum
from ridgekit.solvers.standard_form import StandardForm

_NULL_SPACE_TOLERANCE = 1e-9
"""A coefficient is unidentified if more than this fraction of its direction lies outside the row space."""


@dataclass(frozen=True, eq=False)
class ColumnBasis:
    """A maximal set of linearly independent columns, which span all other columns."""

    columns: Indices
    gram_factor: Floats
    """A with A'A = R, their correlation matrix."""
    inverse_factor: Floats
    """W with WW' = R⁻¹."""


class ScaledPredictors:
    """The single decomposition from which every diagnostic is computed, so that all use the same rank."""

    def __init__(self, products: CrossProducts, intercept: bool, counts: bool = False) -> None:
        self.form = StandardForm(products, Penalty(intercept=intercept), counts)
        self.intercept, self.p, self.row_count = intercept, products.p, products.n
        self.column_norms = self.form.coordinates.column_norms
        self.constant_columns = self.form.coordinates.constant_columns
        self.varying_columns = self.form.design.active_columns

    @classmethod
    def from_problem(cls, problem: Problem, columns: Indices) -> ScaledPredictors:
        """Decompose the design columns `columns` of `problem`, regardless of its penalty."""
        products = (
            problem.products
            if len(columns) == problem.products.p
            else problem.products.select_columns(columns)
        )
        return cls(products, problem.penalty.intercept, problem.sample.counts)

    @property
    def spectrum(self) -> Spectrum:
        return self.form.spectrum

    @property
    def rank(self) -> int:
        return self.spectrum.rank

    @property
    def is_wide(self) -> bool:
        """Whether there are too few rows for the non-constant columns to be linearly independent."""
        return len(self.varying_columns) > self.row_count - self.intercept

    @cached_property
    def eigenvalues(self) -> Floats:
        """All p eigenvalues of the correlation matrix, in descending order."""
        return np.concatenate([self.spectrum.eigenvalues, np.zeros(self.p - self.rank)])

    @cached_property
    def condition_indices(self) -> Floats:
        """λ₁/λⱼ."""
        eigenvalues = self.spectrum.eigenvalues
        return np.concatenate([eigenvalues[:1] / eigenvalues, np.full(self.p - self.rank, np.inf)])

    @cached_property
    def gram_factor(self) -> Floats:
        """diag(d)·V', whose columns have the same norms and inner products as those of Z."""
        return (self.spectrum.basis.matrix * self.spectrum.d).T

    @cached_property
    def inverse_factor(self) -> Floats:
        """V/d, a square root of the pseudo-inverse R⁺."""
        return self.spectrum.basis.matrix / self.spectrum.d

    @cached_property
    def column_basis(self) -> ColumnBasis:
        if self.rank == len(self.varying_columns):
            return ColumnBasis(
                self.varying_columns,
                self.gram_factor[:, self.varying_columns],
                self.inverse_factor[self.varying_columns],
            )
        from scipy.linalg import qr

        # Pivoting omits the column with the largest weight in each dependency: a total, and not one of its
        # summands. The decreasing scale factor breaks ties in favor of the earlier column.
        v = self.spectrum.basis.matrix
        _, pivots = qr(v.T * np.linspace(1 + 1e-4, 1, self.p), mode="r", pivoting=True)
        columns = np.sort(pivots[: self.rank]).astype(np.intp)
        return ColumnBasis(
            columns, self.gram_factor[:, columns], np.linalg.inv(v[columns]).T / self.spectrum.d
        )

    @cached_property
    def aliases(self) -> dict[int, Indices]:
        """For each redundant non-constant column, the basis columns of which it is a linear combination."""
        if self.rank == len(self.varying_columns):
            return {}
        basis, noise = self.column_basis, self.form.design.relative_errors
        redundant = np.setdiff1d(self.varying_columns, basis.columns)
        weights = np.abs(basis.inverse_factor @ self.gram_factor[:, redundant])
        # Omitting column j from a dependency adds weightⱼ/√VIFⱼ to its residual. Column j is not involved if
        # that is below the rounding error.
        rounding_error = 10 * RANK_TOLERANCE * (1 + weights.sum(axis=0))
        rounding_error += 2 * (noise[redundant] + noise[basis.columns] @ weights)
        thresholds = np.outer(np.sqrt(sum_squares(basis.inverse_factor.T)), rounding_error)
        is_involved = weights > np.minimum(thresholds, 1e-2 * weights.max(axis=0, initial=0.0))
        return {int(j): basis.columns[mask] for j, mask in zip(redundant, is_involved.T, strict=True)}

    @cached_property
    def vif(self) -> Floats:
        """(R⁻¹)ⱼⱼ = Σᵢ Vⱼᵢ²/λᵢ, or infinity for an exact linear combination of the other columns."""
        from scipy.sparse import diags_array

        def compute_variances(contrasts: Contrasts) -> Floats:
            return np.column_stack(
                [contrasts.compute_sampling_variance(self.spectrum, np.zeros(1)), contrasts.null_space]
            )

        # A VIF is Var(slope × column norm)/σ². Unlike the slope's own variance, it cannot overflow.
        slopes = Combinations(diags_array(self.column_norms, format="csr"), np.zeros(self.p))
        vif, null_space = slopes.map_contrasts(self.spectrum, compute_variances).T
        vif[self.constant_columns] = np.inf
        if self.is_wide:
            vif[null_space > _NULL_SPACE_TOLERANCE] = np.inf
        else:
            for alias, sources in self.aliases.items():
                vif[alias] = vif[sources] = np.inf
        return np.maximum(vif, 1.0)
