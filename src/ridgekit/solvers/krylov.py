"""Ridge regression by Krylov methods, for sparse data that is too large to decompose.

A'A + kI has the same Krylov space for every k, so one Lanczos run solves a whole path. If the column norms
differ widely, a subspace built from preconditioned residuals needs far fewer vectors. A solution is returned
only if its residual meets the tolerance.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.errors import ConvergenceError
from ridgekit.linalg.svd import ScaledFactor
from ridgekit.solvers.standard_form import StandardForm

_TOLERANCE = 1e-11
"""The maximum relative residual of the normal equations, with unit-norm columns."""

MAX_KRYLOV_STEPS = 5000
_MAX_BASIS_ELEMENTS = 2**27

_MIN_PRECONDITIONING_RATIO = 30.0
"""From this ratio of the maximum to the median squared column norm, preconditioning saves time."""

_MAX_DAVIDSON_VECTORS = 300
"""Each vector is orthogonalized against all earlier ones, so beyond this count Lanczos is cheaper."""

_EXPANSION_OFFSETS = np.array([0, 4, 8, 12])
"""The grid offsets, below the smallest converged k, whose residuals expand the Davidson subspace."""


def _apply_gram(design: ScaledFactor, v: Floats) -> Floats:
    """Return A'Av."""
    return design.inverse_scale * design.gram_factor.apply_gram((design.inverse_scale * v)[:, None])[:, 0]


def _compute_rhs(form: StandardForm, target: int) -> Floats:
    """Return A'z, the right-hand side of the normal equations."""
    return (
        form.design.inverse_scale
        * form.design.gram_factor.apply_transpose(form.z[:, target : target + 1])[:, 0]
    )


def _run_conjugate_gradients(
    design: ScaledFactor, rhs: Floats, k: float, start: Floats, max_steps: int
) -> Floats:
    """Solve (A'A + kI)b = rhs from `start`. Jacobi preconditioning compensates for unequal column norms."""
    from scipy.sparse.linalg import LinearOperator, cg

    if k == np.inf:
        return np.zeros(len(rhs))
    # At k = 0 only the unscaled iteration stays in the row space, and so finds the minimum-norm solution.
    scales = 1 / np.sqrt((design.column_norms * design.inverse_scale) ** 2 + k) if k else np.ones(len(rhs))
    system = LinearOperator(
        (len(rhs),) * 2,
        lambda v: scales * (_apply_gram(design, scales * v) + k * scales * v),
        dtype=np.float64,
    )
    scaled_rhs = scales * rhs
    solution, _ = cg(system, scaled_rhs, start / scales, rtol=_TOLERANCE / 2, maxiter=max_steps)
    residual_norm = np.linalg.norm(scaled_rhs - system @ solution)
    if not residual_norm <= _TOLERANCE * np.linalg.norm(scaled_rhs):
        raise ConvergenceError(
            f"At k = {k:.3g} the sparse solver's relative residual was "
            f"{residual_norm / np.linalg.norm(scaled_rhs):.1e} after {max_steps:,} steps, "
            f"above the tolerance of {_TOLERANCE:.0e}. Use a larger k."
        )
    return scales * solution


def solve_krylov(form: StandardForm, k: Floats, max_steps: int) -> Floats:
    """Return the slopes of each target at its entry of `k`, by conjugate gradients."""
    start = np.zeros(form.products.p)
    b = [
        _run_conjugate_gradients(form.design, _compute_rhs(form, j), k[j], start, max_steps)
        for j in range(len(k))
    ]
    return form.coordinates.compute_slopes(np.column_stack(b))


@dataclass(frozen=True, eq=False)
class KrylovIterate:
    """The estimate b(k) ≈ Σⱼ weights[j, k]·vⱼ, over the `new_vectors` of this and all earlier iterates."""

    new_vectors: Floats
    weights: Floats
    residual: Floats
    """The relative residual norm at each k. It may be infinite where the iteration has not converged."""


def iterate_lanczos(
    form: StandardForm, target: int, ks: Floats, stored_length: int
) -> Iterator[KrylovIterate]:
    """Yield a Lanczos iterate every few steps, until the Krylov space or the memory budget is exhausted.

    The caller stores `stored_length` elements for each vector.
    """
    from scipy.linalg import eigh_tridiagonal

    rhs = _compute_rhs(form, target)
    rhs_norm = float(np.linalg.norm(rhs))
    if not rhs_norm:
        yield KrylovIterate(rhs[:, None], np.zeros((1, len(ks))), np.zeros(len(ks)))
        return
    v, previous_v, beta = rhs / rhs_norm, rhs, 0.0
    diagonal: list[float] = []
    off_diagonal: list[float] = []
    new_vectors = []
    max_steps = min(MAX_KRYLOV_STEPS, max(_MAX_BASIS_ELEMENTS // stored_length, 50))
    for step in range(1, max_steps + 1):
        new_vectors.append(v)
        w = _apply_gram(form.design, v) - beta * previous_v
        diagonal.append(float(w @ v))
        w -= diagonal[-1] * v
        beta = float(np.linalg.norm(w))
        is_last_step = step == max_steps or beta <= 1e-14 * diagonal[-1]
        if is_last_step or len(new_vectors) >= min(6 + step // 8, 64):
            weights = _solve_projected(
                eigh_tridiagonal(np.array(diagonal), np.array(off_diagonal)), rhs_norm, ks
            )
            yield KrylovIterate(np.array(new_vectors).T, weights, beta * np.abs(weights[-1]) / rhs_norm)
            new_vectors = []
        if is_last_step:
            return
        off_diagonal.append(beta)
        v, previous_v = w / beta, v


def iterate_davidson(
    form: StandardForm, target: int, ks: Floats, tolerance: float
) -> Iterator[KrylovIterate]:
    """Yield iterates that converge from the largest k downward, in one growing subspace (Davidson 1975).

    Each k has its own diagonal preconditioner, so they share no Krylov space. Instead the preconditioned
    residuals of a few k expand an orthonormal basis V, and V'(A'A + kI)V is solved for all k. Nothing is
    yielded if the column norms are too similar for preconditioning to help.
    """
    design, rhs = form.design, _compute_rhs(form, target)
    rhs_norm = float(np.linalg.norm(rhs))
    max_vectors = min(_MAX_DAVIDSON_VECTORS, _MAX_BASIS_ELEMENTS // (4 * len(rhs)))
    if not rhs_norm or design.scaled_norms.max() ** 2 < _MIN_PRECONDITIONING_RATIO * np.median(
        design.scaled_norms**2
    ):
        return
    inverse_scale, diagonal = design.inverse_scale, (design.column_norms * design.inverse_scale) ** 2
    basis, images = np.empty((2, max_vectors, len(rhs)))
    projected_gram, residual_norms = np.zeros((max_vectors, max_vectors)), np.full(len(ks), np.inf)
    new_vectors, count = rhs[None, :] / rhs_norm, 0
    while 0 < len(new_vectors) <= max_vectors - count:
        added, count = slice(count, count + len(new_vectors)), count + len(new_vectors)
        basis[added] = new_vectors
        images[added] = (
            inverse_scale
            * design.gram_factor.apply_gram(np.ascontiguousarray((inverse_scale * new_vectors).T)).T
        )
        projected_gram[added, :count] = images[added] @ basis[:count].T
        weights = _solve_projected(np.linalg.eigh(projected_gram[:count, :count]), rhs_norm, ks)
        # Compute residuals for one window of the grid at a time, until a window has an unconverged k.
        while (residual_norms > tolerance).any():
            last_unconverged = np.flatnonzero(residual_norms > tolerance)[-1]
            window = np.arange(last_unconverged, max(last_unconverged - _EXPANSION_OFFSETS[-1] - 4, -1), -1)
            residuals = rhs - weights.T[window] @ images[:count]
            residuals -= (weights * ks).T[window] @ basis[:count]
            residual_norms[window] = np.sqrt(np.vecdot(residuals, residuals)) / rhs_norm
            if (residual_norms[window] > tolerance).any():
                break
        yield KrylovIterate(
            new_vectors.T, weights, np.where(residual_norms > tolerance, np.inf, residual_norms)
        )
        if not (residual_norms > tolerance).any():
            return
        offsets = np.unique(
            np.minimum(np.argmax(residual_norms[window] > tolerance) + _EXPANSION_OFFSETS, len(window) - 1)
        )
        new_vectors = _orthogonalize_rows(
            residuals[offsets] / (diagonal + ks[window[offsets], None]), basis[:count]
        )


def _orthogonalize_rows(rows: Floats, basis: Floats) -> Floats:
    """Orthonormalize `rows` against each other and the orthonormal `basis`, in two passes (Parlett 1980)."""
    for _ in range(2):
        rows = rows / np.sqrt(np.vecdot(rows, rows) + 1e-300)[:, None]
        rows -= (rows @ basis.T) @ basis
        eigenvalues, eigenvectors = np.linalg.eigh(rows @ rows.T)
        rows = (eigenvectors[:, eigenvalues > 1e-12] / np.sqrt(eigenvalues[eigenvalues > 1e-12])).T @ rows
    return rows


def _solve_projected(eigenpairs: tuple[Floats, Floats], rhs_norm: float, ks: Floats) -> Floats:
    """Return (H + kI)⁻¹·rhs_norm·e₁ for each k, from the `eigenpairs` of the projected matrix H."""
    eigenvalues, eigenvectors = eigenpairs
    return eigenvectors @ (
        rhs_norm * eigenvectors[0, :, None] / (np.maximum(eigenvalues, 1e-300)[:, None] + ks)
    )


def solve_krylov_path(form: StandardForm, target: int, ks: Floats) -> Floats:
    """Return the penalized coefficients at each k, by one Lanczos run refined by conjugate gradients."""
    vectors = []
    for iterate in iterate_lanczos(form, target, ks, form.products.p):
        vectors.append(iterate.new_vectors)
        if iterate.residual.max() <= _TOLERANCE / 10:
            break
    rhs, starts = _compute_rhs(form, target), (np.hstack(vectors) @ iterate.weights).T
    return np.column_stack(
        [
            _run_conjugate_gradients(form.design, rhs, k, b, MAX_KRYLOV_STEPS)
            for k, b in zip(ks, starts, strict=True)
        ]
    )
