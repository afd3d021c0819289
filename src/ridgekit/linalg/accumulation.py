"""Accumulate a block's cross-products in one pass and factorize them, with more passes only for precision."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Matrix,
    apply_matrix,
    compute_column_norms,
    cross_multiply,
    get_namespace,
    is_on_device,
    is_sparse,
    multiply_on_device,
    select_along_axis,
    split_range,
    subtract_origin,
    subtract_outer,
    sum_squares,
    to_device,
    to_host,
)
from ridgekit.backend.resources import MIN_CHECKED_BYTES, require_memory
from ridgekit.backend.threads import (
    CACHE_ELEMENTS,
    LARGE_DIMENSION,
    add_itemwise,
    limit_blas_between_passes,
    map_merge,
)
from ridgekit.datasets import Block, get_row_weights, read_responses
from ridgekit.errors import InputError
from ridgekit.linalg.centered_rows import CenteredRows
from ridgekit.linalg.cross_products import CrossProducts, GramFactor, Mean, merge_cross_products
from ridgekit.linalg.gram_factorization import MAX_GRAM_CONDITION, CholeskyFactor, TwoPassFactor
from ridgekit.linalg.scipy_blas import BLAS_CHUNK_ROWS, GramAccumulator, is_float32_faster, multiply_matrices

_MAX_STANDARDIZED_MEAN = 16
"""A mean within this many standard deviations of zero may be subtracted from the products, not the rows."""


def require_fit_memory(block: Block) -> None:
    """Raise TooLargeError unless the cross-products of `block` and their decomposition fit in memory."""
    n, p, target_count = block.n, block.p, block.y.shape[1]
    max_rank, copied_elements = min(n, p), n * p if n <= p and not is_sparse(block.x) else 0
    byte_count = 8.0 * (copied_elements + 6 * max_rank**2 + (4 * max_rank + p) * target_count)
    if byte_count >= MIN_CHECKED_BYTES:
        require_memory(
            byte_count,
            f"A fit of {n:,} rows, {p:,} columns and {target_count:,} target(s)",
            "Fit fewer targets at a time, use fewer columns, or pass a sparse matrix if most values are 0.",
        )


def compute_cross_products(block: Block, is_fixed_k: bool = False) -> CrossProducts:
    """Return the cross-products of `block`.

    `is_fixed_k` means that only the coefficients at a given k are needed yet. The Gram matrix of very many
    columns is then accumulated in float32.
    """
    n, p, target_count = block.n, block.p, block.y.shape[1]
    require_fit_memory(block)
    with np.errstate(over="ignore", invalid="ignore"), limit_blas_between_passes(n, p, target_count):
        if n <= p:
            return wrap_rows_as_factor(block)
        use_float32 = is_fixed_k and _uses_scipy_blas(block) and is_float32_faster(p, target_count)
        return (
            _try_gram_matrix(block, use_float32)
            or block.map_reduce(wrap_rows_as_factor, merge_cross_products).compress_factor()
        )


def estimate_origin(sampled_rows: Matrix) -> Floats:
    """Return a point near the column means, to subtract before multiplying.

    It is exact for a constant column. It is zero where the mean is within the mean absolute deviation, which
    preserves sparsity.
    """
    if is_sparse(sampled_rows):
        origin = np.zeros(sampled_rows.shape[1])
        nonzero_counts = np.bincount(sampled_rows.indices, minlength=len(origin))
        dense_columns = np.flatnonzero(2 * nonzero_counts > sampled_rows.shape[0])
        origin[dense_columns] = estimate_origin(sampled_rows[:, dense_columns].toarray())
        return origin
    values = np.asarray(to_host(sampled_rows), dtype=np.float64)
    weights = np.full(len(values), 1 / len(values))
    mean = values[0] + weights @ (values - values[0])
    return np.where(np.abs(mean) > weights @ np.abs(values - mean), mean, 0.0)


def wrap_rows_as_factor(block: Block) -> CrossProducts:
    """Return cross-products whose Gram factor is the rows. It is minimal for wide data, and stays sparse."""
    sample = block.sample_rows()
    origin, y_origin = estimate_origin(sample.x), estimate_origin(sample.y)
    x, y, sqrt_weights, x_sum, raw_squares = _copy_weighted_rows(block.gather_rows(), origin, y_origin)
    total_weight = float(sum_squares(sqrt_weights)[0])
    offset, y_offset = x_sum / total_weight, cross_multiply(y, sqrt_weights)[:, 0] / total_weight
    factor, z = (
        GramFactor(x, sqrt_weights / np.sqrt(total_weight)),
        subtract_outer(y, sqrt_weights[:, 0], y_offset),
    )
    if not (np.isfinite(offset).all() and np.isfinite(sum_squares(z)).all()):
        block.require_finite()
        raise InputError("The values are too large: their sums of squares overflow float64. Rescale X and y.")
    norms = np.sqrt(raw_squares - total_weight * offset**2)
    is_imprecise = ~(norms > np.maximum(1e-2 * np.sqrt(raw_squares), 1e-140)) | np.isinf(raw_squares)
    if is_sparse(x):
        is_imprecise &= (raw_squares > 0) | (offset != 0)
    if is_imprecise.any():
        norms[is_imprecise] = compute_column_norms(factor.to_dense(np.flatnonzero(is_imprecise)))
    return CrossProducts(
        block.n,
        total_weight,
        Mean(origin, offset),
        Mean(y_origin, y_offset),
        factor,
        z,
        np.zeros(len(y_offset)),
        norms,
        factor_is_rows=True,
        effective_row_count=block.effective_row_count,
    )


def _copy_weighted_rows(
    block: Block, origin: Floats, y_origin: Floats
) -> tuple[Matrix, Matrix, Floats, Floats, Floats]:
    """Return the x, y and √w of `Block.shift_and_weight`, and that x's weighted sums and sums of squares.

    The Gram factor outlives the call, so a dense x must not share the caller's memory.
    """
    if not isinstance(block.x, np.ndarray) or block.x.size <= CACHE_ELEMENTS:
        x, y, sqrt_weights = block.shift_and_weight(origin, y_origin)
        if is_sparse(x):
            x = x.tocsc() if block.n <= block.p else x
        elif block.weights is None and not origin.any():
            x = get_namespace(x).asarray(x, copy=True)
        return x, y, sqrt_weights, cross_multiply(x, sqrt_weights)[:, 0], sum_squares(x)
    x, sqrt_weights = (
        np.empty_like(block.x, np.float64, subok=False),
        np.sqrt(get_row_weights(block))[:, None],
    )
    is_column_major = block.x.strides[0] < block.x.strides[1]

    def copy_chunk(index: slice) -> list[Floats]:
        rows, columns = (slice(None), index) if is_column_major else (index, slice(None))
        chunk = np.subtract(block.x[rows, columns], origin[columns], out=x[rows, columns])
        if block.weights is not None:
            chunk *= sqrt_weights[rows]
        sums = np.zeros((2, block.p))
        sums[:, columns] = sqrt_weights[rows, 0] @ chunk, sum_squares(chunk)
        return [sums]

    count = x.shape[is_column_major]
    (sums,) = map_merge(
        copy_chunk, add_itemwise, list(split_range(count, max(CACHE_ELEMENTS * count // x.size, 16)))
    )
    return x, subtract_origin(block.y, y_origin) * sqrt_weights, sqrt_weights, sums[0], sums[1]


class _CenteredSums(NamedTuple):
    """The result of the first pass over `block`. `xx`, `xy` and `yy` are about the means."""

    block: Block
    total_weight: float
    x_mean: Mean
    y_mean: Mean
    xx: Floats
    xy: Matrix
    yy: Floats
    raw_squares: Floats
    """Each column's sum of squares about its origin."""

    def to_cross_products(
        self,
        matrix: Matrix,
        z: Matrix,
        rss: Floats,
        norms: Floats,
        correlation: Floats | None = None,
        is_well_conditioned: bool = False,
    ) -> CrossProducts:
        """Return the cross-products that have these means and the Gram factor `matrix`."""
        return CrossProducts(
            self.block.n,
            self.total_weight,
            self.x_mean,
            self.y_mean,
            GramFactor.from_matrix(matrix),
            z,
            rss,
            norms,
            correlation,
            is_well_conditioned,
            factor_is_rows=isinstance(matrix, CenteredRows),
            effective_row_count=self.block.effective_row_count,
        )


def _uses_scipy_blas(block: Block) -> bool:
    return block.p >= LARGE_DIMENSION and not is_sparse(block.x) and not is_on_device(block.x)


def _try_gram_matrix(block: Block, use_float32: bool) -> CrossProducts | None:
    """Return the cross-products of a tall block from X'X, or None if its squares overflow or underflow."""
    if (
        block.n <= 256
        and block.weights is None
        and block.selected_rows is None
        and isinstance(block.x, np.ndarray)
    ):
        # Every row is within √n standard deviations of the mean, so the first is an adequate origin.
        sample, origin, y_origin = block, block.x[0].astype(np.float64), block.y[0].astype(np.float64)
    else:
        sample = block.sample_rows()
        origin, y_origin = estimate_origin(sample.x), estimate_origin(sample.y)

    xx, raw_squares, xy, yy, x_sum, y_sum, total_weight = _accumulate_sums(
        block, origin, y_origin, use_float32
    )
    if not math.isfinite(raw_squares.sum() + yy.sum()):
        block.require_finite()
        return None
    varying_columns: Any = slice(None)
    if raw_squares.min() < 1e-260:
        varying_columns = raw_squares >= 1e-260
        if (to_host(sample.x) != origin)[:, ~varying_columns].any():
            return None
    x_mean, y_mean = Mean(origin, x_sum / total_weight), Mean(y_origin, y_sum / total_weight)
    for rows in (slice(start, start + 128) for start in range(0, block.p, 128)):  # avoids a p × p temporary
        xx[rows] -= np.multiply(x_sum[rows, None], x_mean.offset, dtype=xx.dtype)
    xy = subtract_outer(xy, x_sum, y_mean.offset)
    yy -= y_sum * y_mean.offset
    sums = _CenteredSums(block, total_weight, x_mean, y_mean, xx, xy, yy, raw_squares)
    if not use_float32:
        return _factorize_sums(sums, varying_columns)
    return _wrap_float32_sums(sums) or _try_gram_matrix(block, use_float32=False)


def _accumulate_sums(block: Block, origin: Floats, y_origin: Floats, use_float32: bool) -> list[Any]:
    """Return X'X, its diagonal, X'y, y'y, the sums of X and y, and Σw. `use_float32` affects only X'X."""
    accumulator = (
        GramAccumulator(block.p, np.float32 if use_float32 else np.float64)
        if _uses_scipy_blas(block)
        else None
    )

    def process_chunk(chunk: Block) -> list[Any]:
        x, y, sqrt_weights = chunk.shift_and_weight(origin, y_origin)
        total_weight = float(chunk.n if chunk.weights is None else chunk.weights.sum())
        if accumulator is None:
            x_squares, xy, x_sum = (
                cross_multiply(x, x),
                multiply_on_device(x.T, y) if is_on_device(x) else cross_multiply(x, y),
                cross_multiply(x, sqrt_weights),
            )
        else:
            accumulator.add_rows(x)
            x_squares, xy, x_sum = (
                sum_squares(x),
                multiply_matrices(x.T, y),
                multiply_matrices(x.T, sqrt_weights),
            )
        return [
            x_squares,
            xy,
            sum_squares(y),
            x_sum[:, 0],
            cross_multiply(y, sqrt_weights)[:, 0],
            total_weight,
        ]

    if accumulator is None:
        xx, *sums = block.map_reduce(process_chunk, add_itemwise)
        return [xx, xx.diagonal().copy(), *sums]
    sums = reduce(
        add_itemwise, (process_chunk(block.read_rows(rows)) for rows in split_range(block.n, BLAS_CHUNK_ROWS))
    )
    return [accumulator.finalize_gram(), *sums]


def _wrap_float32_sums(sums: _CenteredSums) -> CrossProducts | None:
    """Return the rows as the Gram factor, with float32 correlations, or None if those are out of range."""
    block, total_weight, x_mean, y_mean, xx, *_, raw_squares = sums
    squares = raw_squares - total_weight * x_mean.offset**2
    is_in_range = (squares > np.maximum(raw_squares / _MAX_STANDARDIZED_MEAN**2, 1e-25)) & (
        raw_squares < 1e35
    )
    if not ((raw_squares == 0) | is_in_range).all():
        return None
    norms = np.sqrt(squares)
    column_scales = np.where(raw_squares > 0, norms, 1.0).astype(xx.dtype)
    xx /= column_scales
    xx /= column_scales[:, None]
    has_large_mean = np.abs(x_mean.value) * np.sqrt(total_weight) > _MAX_STANDARDIZED_MEAN * norms
    origin = np.where(has_large_mean, x_mean.origin, 0.0)
    rows = CenteredRows(block, origin, (x_mean.origin - origin) + x_mean.offset)
    y = subtract_origin(read_responses(block), y_mean.origin)
    z = rows.sqrt_weights * (y - y_mean.offset)
    return sums.to_cross_products(rows, z, np.zeros(y.shape[1]), norms, correlation=xx)


def _factorize_sums(sums: _CenteredSums, varying_columns: Any) -> CrossProducts:
    """Return cross-products with a Gram factor of at most p rows. `varying_columns` is a mask or a slice."""
    block, *_, xx, xy, yy, raw_squares = sums
    p = block.p
    # Where centering canceled most of a column's sum of squares, its norm is not yet known accurately.
    norms = np.sqrt(np.maximum(xx.diagonal(), raw_squares / MAX_GRAM_CONDITION))
    column_scales = norms[varying_columns][:, None]
    if not len(column_scales):
        return sums.to_cross_products(np.empty((0, p)), np.empty((0, len(yy))), yy, np.zeros(p))
    all_vary = len(column_scales) == p
    gram = xx if all_vary else xx[np.ix_(varying_columns, varying_columns)]
    gram /= column_scales
    gram /= column_scales.T
    cancellation = float((raw_squares[varying_columns] / column_scales[:, 0] ** 2 - 1).sum())

    def compute_products(directions: Floats, of_residual: bool = False) -> list[Floats]:
        padded = np.zeros((p, directions.shape[1]))
        padded[varying_columns] = directions / column_scales
        xw, ww = _compute_directional_products(sums, padded, of_residual)
        return [xw[varying_columns] / column_scales, ww]

    cholesky = CholeskyFactor.try_factorize(gram, cancellation)
    solver = cholesky or TwoPassFactor.from_gram(gram, compute_products, cancellation)

    # The RSS is a difference. Where it is tiny relative to its terms, recompute it from the residuals.
    xy = xy if cholesky else to_host(xy)
    xy = xy if all_vary else select_along_axis(xy, varying_columns.nonzero()[0])
    z = z_step = solver.solve_transpose(xy / to_device(xy, column_scales))
    max_norm = 1e4 * np.sqrt(yy)
    b = b_step = (
        solver.solve_factor(z) if isinstance(solver, CholeskyFactor) else solver.solve_truncated(z, max_norm)
    )
    is_saturated = z.shape[0] >= block.n - 1
    for iteration in range(4):
        rss = yy - sum_squares(z_step)
        is_precise = (
            is_saturated or (rss * MAX_GRAM_CONDITION >= yy + (sum_squares(b_step) if cholesky else 0)).all()
        )
        # A saturated fit has no RSS by which to judge convergence, so a two-pass factor takes a second step.
        if iteration == 3 or (is_precise and (cholesky or iteration > is_saturated)):
            break
        xr, yy = compute_products(to_host(b), of_residual=True)
        z_step = solver.solve_transpose(to_device(b, xr))
        z, b_step = apply_matrix(solver.matrix, b) + z_step, solver.solve_factor(z_step)
        b = b + b_step
        if is_saturated and isinstance(solver, TwoPassFactor):  # rounding a huge b would corrupt z at k > 0
            b = solver.solve_truncated(z, max_norm)

    factor = solver.matrix * column_scales.T
    if not all_vary:
        factor, varying_factor = np.zeros((len(factor), p)), factor
        factor[:, varying_columns] = varying_factor
    rss = np.zeros(len(rss)) if is_saturated else np.maximum(rss, 0)
    norms, correlation = (norms, gram) if cholesky and all_vary else (compute_column_norms(factor), None)
    return sums.to_cross_products(factor, z, rss, norms, correlation, bool(cholesky))


def _compute_directional_products(sums: _CenteredSums, directions: Floats, of_residual: bool) -> list[Floats]:
    """Return X'W and W'W for W = X·directions, in one pass over the centered rows.

    With `of_residual`, W = y − X·directions, and only the diagonal of W'W is computed.
    """
    block, total_weight, x_mean, y_mean, *_ = sums
    w_offset = x_mean.offset @ directions - (y_mean.offset if of_residual else 0.0)

    def process_chunk(chunk: Block) -> list[Floats]:
        x, y, sqrt_weights = chunk.shift_and_weight(x_mean.origin, y_mean.origin)
        w = multiply_on_device(x, directions)
        w -= to_device(w, sqrt_weights) * to_device(w, w_offset)
        if of_residual:
            w = y - w
        return [
            cross_multiply(x, w),
            sum_squares(w) if of_residual else cross_multiply(w, w),
            cross_multiply(w, sqrt_weights)[:, 0],
        ]

    xw, ww, w_sum = block.map_reduce(process_chunk, add_itemwise, workspace_columns=directions.shape[1])
    return [
        xw - np.outer(x_mean.offset, w_sum),
        ww - (w_sum**2 if of_residual else np.outer(w_sum, w_sum)) / total_weight,
    ]
