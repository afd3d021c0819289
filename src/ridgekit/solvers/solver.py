"""The solvers of a penalized least-squares problem. One is chosen per problem, by cost."""

from __future__ import annotations

from typing import ClassVar, Protocol

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.backend.threads import limit_blas_threads
from ridgekit.errors import ConvergenceError, Message, NotAvailableError, Option
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.linalg.scipy_blas import is_float32_faster
from ridgekit.solvers import cholesky, krylov
from ridgekit.solvers.sample import Sample
from ridgekit.solvers.standard_form import StandardForm

SPARSE_SPECTRUM_LIMIT = 6000
"""Sparse data with more rows and more columns than this is not decomposed, which would take half a minute."""

_MAX_SPECTRAL_DIMENSION = 100
"""Up to this min(rows, columns), a spectrum costs so little that no other solver is faster."""

_MIN_KRYLOV_FOLD_DIMENSION = 1500
"""From this min(rows, columns), a spectrum per fold of one sparse target costs more than a Lanczos run."""

NO_CROSS_PRODUCTS = Message(
    "This result was not saved with the model, since it is too large or could reveal training rows, as with "
    "wide data or a level of fewer than 5 rows. Compute it before saving, or save with ",
    Option("cross_products", True),
    " and treat that file as you would the data.",
)


class StandardForms(Protocol):
    """The standard forms of a problem, which are computed on first use."""

    @property
    def standard_form(self) -> StandardForm: ...

    @property
    def dense_standard_form(self) -> StandardForm: ...


class Solver:
    """The spectral solver, and the base class of the others. One decomposition serves all k."""

    name: ClassVar[str] = "spectrum"
    scores_by_folds: ClassVar[bool] = False
    """Whether held-out errors come from folds, because the solver supplies no leverages."""
    limitation: str | None = None
    """A note on the statistics that the solver does not supply."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    @property
    def uses_krylov_folds(self) -> bool:
        """A spectrum per fold costs min(rows, columns)³, and a Lanczos run a few passes per target."""
        limit = _MIN_KRYLOV_FOLD_DIMENSION * self.sample.target_count ** (1 / 3)
        return self.scores_by_folds or self.sample.sparse_min_dimension > limit

    def solve_directly(self, forms: StandardForms, k: Floats, refine: bool) -> Floats | None:
        """Return the slopes at `k` without a spectrum, or None if the spectrum is to supply them."""
        return None

    def check_decomposable(self) -> None:
        """Raise NotAvailableError unless the sample's cross-products can be decomposed."""

    def compute_products(self) -> CrossProducts:
        """Return the cross-products with a factor of at most p rows, which may take a pass over the rows."""
        self.check_decomposable()
        return self.sample.compute_dense_products() if self.sample.needs_factor_pass else self.sample.products


class CholeskySolver(Solver):
    """For a single k and many dense columns. It falls back to the spectrum if it would lose accuracy."""

    name = "cholesky"

    def solve_directly(self, forms: StandardForms, k: Floats, refine: bool) -> Floats | None:
        if not k.min() == k.max() < np.inf:
            return None
        products = self.sample.products
        is_wide = (
            products.factor_is_rows
            and isinstance(products.gram_factor.matrix, np.ndarray)
            and forms.standard_form.design.is_wide
        )
        if refine and (products.is_float32 or (is_wide and is_float32_faster(products.n, len(k)))):
            with np.errstate(all="ignore"):
                if (
                    slopes := cholesky.solve_cholesky(forms.standard_form, k[0], use_float32=True)
                ) is not None:
                    return slopes
        return cholesky.solve_cholesky(forms.dense_standard_form, k[0])


class KrylovSolver(Solver):
    """For a fixed k and sparse rows. Its iteration limit is the estimated cost of the spectrum."""

    name = "krylov"

    @limit_blas_threads()
    def solve_directly(self, forms: StandardForms, k: Floats, refine: bool) -> Floats | None:
        x, dimension = self.sample.products.gram_factor.matrix, self.sample.sparse_min_dimension
        max_steps = int((dimension**3 / 200 + 2 * x.nnz**2 / max(x.shape)) / ((x.nnz + 2e4) * len(k)))
        try:
            return (
                krylov.solve_krylov(forms.standard_form, k, max_steps)
                if max_steps >= 10 and k.min() > 0
                else None
            )
        except ConvergenceError:
            return None


class MatrixFreeSolver(Solver):
    """For sparse rows that are too large to decompose. It converges or raises."""

    name = "krylov"
    scores_by_folds = True
    limitation = (
        "The data is sparse and too large for a spectrum, so a Krylov method solved it to a tolerance. "
        "There are no degrees of freedom, intervals or diagnostics."
    )

    @limit_blas_threads()
    def solve_directly(self, forms: StandardForms, k: Floats, refine: bool) -> Floats:
        return krylov.solve_krylov(forms.standard_form, k, krylov.MAX_KRYLOV_STEPS)

    def check_decomposable(self) -> None:
        raise NotAvailableError(
            f"Sparse data with more than {SPARSE_SPECTRUM_LIMIT:,} rows and columns has no affordable "
            "spectrum, so there are no degrees of freedom, intervals, diagnostics, likelihood rules, bounds "
            "or tuned bands. It has coefficients, predictions, residuals, a path, ",
            Option("penalty_factors"),
            " and ",
            Option("k", "cv"),
            ".",
        )


class StoredSolver(Solver):
    """For a model that was saved without its cross-products. It solves nothing."""

    scores_by_folds = True
    limitation = (
        "No spectrum was saved, since the sparse data was too large or the rows had changed. "
        "There are no degrees of freedom, intervals or diagnostics."
    )

    def __init__(self, sample: Sample) -> None:
        super().__init__(sample)
        if min(sample.products.n, sample.products.p) > SPARSE_SPECTRUM_LIMIT:
            self.limitation = MatrixFreeSolver.limitation

    def check_decomposable(self) -> None:
        raise NotAvailableError(NO_CROSS_PRODUCTS)


def choose_solver(sample: Sample, needs_spectrum: bool) -> Solver:
    """Return the cheapest solver for `sample`. `needs_spectrum` means that choosing k will decompose it."""
    if not sample.has_gram_factor:
        return StoredSolver(sample)
    if sample.sparse_min_dimension > SPARSE_SPECTRUM_LIMIT:
        return MatrixFreeSolver(sample)
    if needs_spectrum:
        return Solver(sample)
    if sample.sparse_min_dimension > _MAX_SPECTRAL_DIMENSION:
        return KrylovSolver(sample)
    is_large = (
        min(sample.products.gram_factor.row_count, sample.layout.column_count) > _MAX_SPECTRAL_DIMENSION
    )
    return CholeskySolver(sample) if is_large else Solver(sample)
