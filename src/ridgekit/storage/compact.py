"""The problem of a compact model, which was saved without cross-products, which could reveal rows.

The file stores the singular values and the rotated response U'y, which identify no row without the singular
vectors. They determine the degrees of freedom, σ and R².
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.errors import NotAvailableError
from ridgekit.penalties.penalty import Penalty
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample
from ridgekit.solvers.solver import NO_CROSS_PRODUCTS, Solver
from ridgekit.solvers.spectrum import Spectrum


class _UnavailableBasis:
    """A placeholder for the singular vectors. Accessing a public attribute raises NotAvailableError."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else NotAvailableError(NO_CROSS_PRODUCTS)


class _EigenvalueSolver(Solver):
    """A solver that supplies traces from the saved eigenvalues, and nothing that needs the eigenvectors."""

    def check_decomposable(self) -> None:
        raise NotAvailableError(NO_CROSS_PRODUCTS)


class CompactProblem(Problem):
    """A problem whose spectrum has no basis. `d`, `z`, `q` and `m` are the fields of `Spectrum`."""

    def __init__(self, sample: Sample, penalty: Penalty, d: Floats, z: Floats, q: int, m: int) -> None:
        super().__init__(sample, penalty)
        assert sample.rss_ols is not None
        basis: Any = _UnavailableBasis()
        self.solver = _EigenvalueSolver(sample)
        self.spectrum = Spectrum(d, z, sample.rss_ols, sample.n, q, m, basis, self.standard_form.coordinates)

    def select_targets(self, targets: slice | Indices) -> Problem:
        if len(np.arange(self.target_count)[targets]) == self.target_count:
            return self
        spectrum = self.spectrum
        problem = type(self)(
            self.sample.select_targets(targets),
            self.penalty,
            spectrum.d,
            spectrum.z[:, targets],
            spectrum.q,
            spectrum.m,
        )
        problem.informative_rank = self.informative_rank
        return problem
