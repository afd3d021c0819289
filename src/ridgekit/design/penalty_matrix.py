"""Validate `penalty_matrix`, and decompose it into its diagonal blocks."""

from __future__ import annotations

from typing import Any

import numpy as np

from ridgekit.backend.arrays import EPS, Floats, Indices, Matrix, is_sparse, scale_along_axis, to_host
from ridgekit.backend.resources import require_memory
from ridgekit.datasets.layout import Layout
from ridgekit.errors import InputError, Option, TooLargeError
from ridgekit.penalties.axes import Axes, Eigenbasis

_OPTION = Option("penalty_matrix")

_ROUNDING_TOLERANCE = 1e-6
"""Asymmetry or a negative eigenvalue of this relative size is attributed to float32 or decimal rounding."""

MAX_BLOCK_SIZE = 10_000
"""The eigenvectors of a block this large take some minutes and several gigabytes."""


def decompose_penalty_matrix(layout: Layout, penalty_matrix: Any, factors: Floats) -> tuple[Floats, Axes]:
    """Return the factors and the axes of β'F^½SF^½β, where S is `penalty_matrix` and F is diag(`factors`).

    A column that S couples to no other needs only a factor, so a diagonal or block-diagonal S costs little.
    """
    from scipy.sparse.csgraph import connected_components

    is_fixed = factors == np.inf
    sqrt_factors = np.sqrt(np.where(is_fixed, 0.0, factors))
    matrix = scale_along_axis(
        scale_along_axis(_validate_matrix(layout, penalty_matrix), sqrt_factors, 0), sqrt_factors, 1
    ).tocsr()
    matrix.eliminate_zeros()
    _, block_labels = connected_components(matrix, directed=False)
    factors, bases, order = matrix.diagonal(), [], np.argsort(block_labels, kind="stable")
    for columns in np.split(order, np.cumsum(np.bincount(block_labels))[:-1]):
        if len(columns) > 1:
            bases.append(_compute_eigenbasis(layout, matrix, columns))
            factors[columns] = 1.0
    return np.where(is_fixed, np.inf, factors), Axes(tuple(bases))


def _validate_matrix(layout: Layout, penalty_matrix: Any) -> Matrix:
    """Return `penalty_matrix` as a symmetric sparse array on the design columns."""
    from scipy.sparse import csr_array, eye_array

    try:
        values = (
            penalty_matrix.astype(np.float64)
            if is_sparse(penalty_matrix)
            else to_host(penalty_matrix).astype(np.float64)
        )
    except (TypeError, ValueError):
        raise InputError(_OPTION, " must be a matrix of numbers.") from None
    p = len(layout.reported_indices)
    if values.shape not in ((p, p), (layout.column_count,) * 2):
        actual_shape = " × ".join(f"{size:,}" for size in values.shape) or "a single number"
        raise InputError(
            _OPTION,
            f" must be {p:,} × {p:,}, with a row and a column for each slope, but it is {actual_shape}.",
        )
    matrix, size = csr_array(values), values.shape[0]
    if not np.isfinite(matrix.data).all():
        raise InputError(_OPTION, " must be finite, with no missing value.")
    names, labels = (
        layout.names if size == p else layout.columns,
        list(getattr(penalty_matrix, "columns", ())),
    )
    if layout.labels and labels and all(isinstance(label, str) for label in labels):
        if missing_names := set(names) - set(labels):
            raise InputError(_OPTION, f" has named columns, but none for {min(missing_names)!r}.")
        order = np.argsort(labels)[np.argsort(np.argsort(names))]
        matrix = matrix[order][:, order]
    diagonal = matrix.diagonal()
    for j in np.flatnonzero((diagonal < 0) | ((diagonal == 0) & (abs(matrix).sum(axis=1) > 0)))[:1]:
        raise InputError(
            _OPTION, f" must be positive semi-definite, but its diagonal is {diagonal[j]:g} for {names[j]!r}."
        )
    asymmetry = abs(matrix - matrix.T).tocoo()
    is_asymmetric = asymmetry.data > _ROUNDING_TOLERANCE * np.sqrt(
        diagonal[asymmetry.row] * diagonal[asymmetry.col]
    )
    for i, j in zip(asymmetry.row[is_asymmetric][:1], asymmetry.col[is_asymmetric][:1], strict=True):
        raise InputError(_OPTION, f" must be symmetric, but is not between {names[i]!r} and {names[j]!r}.")
    # A factor's reported slopes are differences between its levels.
    contrast = eye_array(size) if layout.contrast is None or size != p else layout.contrast[1:, 1:]
    return contrast.T @ ((matrix + matrix.T) / 2) @ contrast


def _compute_eigenbasis(layout: Layout, matrix: Matrix, columns: Indices) -> Eigenbasis:
    """Diagonalize the block at `columns`, scaled to a unit diagonal so that its rank is scale-invariant."""
    size, remedy = len(columns), "Split it into blocks, or pass smooth for differences of adjacent columns."
    if size > MAX_BLOCK_SIZE:
        raise TooLargeError(
            _OPTION, f" couples {size:,} columns, and the limit is {MAX_BLOCK_SIZE:,}. {remedy}"
        )
    require_memory(48.0 * size**2, f"A penalty matrix that couples {size:,} columns", remedy)
    block = matrix[columns][:, columns].toarray()
    scales = np.sqrt(block.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(block / np.outer(scales, scales))
    if eigenvalues[0] < -_ROUNDING_TOLERANCE * eigenvalues[-1]:
        name = layout.columns[columns[np.argmax(np.abs(eigenvectors[:, 0]))]]
        raise InputError(
            _OPTION,
            f" must be positive semi-definite, but it has a negative eigenvalue, mostly along {name!r}. "
            "It would reward large coefficients in that direction.",
        )
    tolerance = max(size * EPS * eigenvalues[-1], -2 * eigenvalues[0])
    return Eigenbasis.from_eigenpairs(
        columns, np.where(eigenvalues > tolerance, eigenvalues, 0.0), eigenvectors, scales
    )
