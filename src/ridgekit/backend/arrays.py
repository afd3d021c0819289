"""Array operations whose implementation depends on the storage: NumPy, SciPy sparse or a device array."""

import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Matrix: TypeAlias = Any
"""A NumPy array, a SciPy sparse array, or an array that follows the array API."""

EPS = float(np.finfo(np.float64).eps)

ROW_ALIGNMENT = 128
"""Chunks are processed fastest when their row count is a multiple of this."""


def is_sparse(x: object) -> bool:
    sparse = None if type(x) is np.ndarray else sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(x)


def is_on_device(x: object) -> bool:
    """Return whether `x` belongs to another array library, such as PyTorch or CuPy."""
    return not isinstance(x, np.ndarray) and hasattr(x, "__dlpack__") and hasattr(x, "device")


def ensure_float64_device(x: Matrix, view_as_numpy: bool = True) -> Matrix:
    """Return another library's array `x` on a device that can accumulate in float64.

    It is moved to the host if its device lacks float64, as Apple's MPS and JAX's default configuration do.
    With `view_as_numpy`, a CPU array becomes a NumPy view, for which the solvers are faster. A sparse tensor
    becomes a SciPy array.
    """
    import array_api_compat as compat

    if compat.is_torch_array(x):
        torch, x = sys.modules["torch"], x.detach()
        if x.layout != torch.strided:
            from scipy.sparse import coo_array

            x = x.to_sparse_coo().coalesce()
            return coo_array((to_host(x.values()), tuple(to_host(x.indices()))), shape=tuple(x.shape))
        return to_host(x) if x.device.type == "mps" or (view_as_numpy and x.device.type == "cpu") else x
    if compat.is_jax_array(x) and (
        not sys.modules["jax"].config.jax_enable_x64
        or (view_as_numpy and all(device.platform == "cpu" for device in x.devices()))
    ):
        return _from_jax(x)
    if compat.is_cupy_array(x) and x.device != sys.modules["cupy"].cuda.Device():
        return to_host(x)  # CuPy computes only on its current device
    return x


def _from_jax(x: Matrix) -> NDArray[Any]:
    """Return a read-only NumPy view of `x`, or a float32 copy if NumPy lacks its dtype."""
    values = np.asarray(x)
    return values.astype(np.float32) if values.dtype.kind == "V" else values


def get_namespace(x: Matrix) -> Any:
    """Return the array API namespace of a device array, and NumPy for any other `x`."""
    if not is_on_device(x):
        return np
    from array_api_compat import array_namespace

    return array_namespace(x)


def to_host(x: Matrix) -> NDArray[Any]:
    """Return `x` as a dense NumPy array."""
    if type(x) is np.ndarray:
        return x
    if is_sparse(x):
        return x.toarray()
    if not is_on_device(x):
        return np.asarray(x)
    import array_api_compat as compat

    if compat.is_torch_array(x):
        x = x.detach().cpu().resolve_conj().resolve_neg()
        # NumPy has no bfloat16 or float8.
        return (x.float() if x.is_floating_point() and x.element_size() < 4 else x).numpy()
    if compat.is_cupy_array(x):
        return x.get()
    if compat.is_jax_array(x):
        return _from_jax(x).copy()
    return np.array(np.from_dlpack(x, device="cpu"))  # NumPy 2.1 returns it read-only


def to_device(x: Matrix, value: Matrix) -> Matrix:
    """Return `value` on the device of `x`."""
    if type(x) is type(value) is np.ndarray:
        return value
    if not is_on_device(x):
        return to_host(value) if is_on_device(value) else value
    if type(value) is type(x) and value.device == x.device:
        return value
    return get_namespace(x).asarray(np.array(to_host(value), order="C"), device=x.device)


def to_float64(x: Matrix) -> Matrix:
    """Return `x` as float64 in the same storage, without a copy if it is float64 already."""
    if is_on_device(x):
        xp = get_namespace(x)
        return xp.astype(x, xp.float64, copy=False)
    return x.astype(np.float64, copy=False) if is_sparse(x) else np.asarray(x, dtype=np.float64)


def select_along_axis(x: Matrix, index: slice | Indices, axis: int = 0) -> Matrix:
    """Return the rows (axis=0) or columns (axis=1) of `x` at `index`."""
    if is_sparse(x) and x.format == "csr" and not axis and isinstance(index, slice) and index.step is None:
        start, stop, _ = index.indices(x.shape[0])
        entries, indptr = slice(x.indptr[start], x.indptr[stop]), x.indptr[start : stop + 1] - x.indptr[start]
        empty = type(x)((stop - start, x.shape[1]))
        return _attach_buffers(empty, x.data[entries], x.indices[entries], indptr)
    if not is_on_device(x):
        return x[:, index] if axis else x[index]
    if isinstance(index, slice):
        return x[:, index] if axis else x[index, :]
    return get_namespace(x).take(x, to_device(x, index), axis=axis)


def transpose_matrix(x: Matrix) -> Matrix:
    """Return x' as a view of the memory of `x`."""
    if is_sparse(x) and x.format == "csr":
        from scipy.sparse import csc_array

        return _attach_buffers(csc_array(x.shape[::-1]), x.data, x.indices, x.indptr)
    return x.T


def _attach_buffers(empty: Matrix, *buffers: NDArray[Any]) -> Matrix:
    """Set data, indices and indptr of `empty`. SciPy's constructor would copy a view of a larger array."""
    empty.data, empty.indices, empty.indptr = buffers
    return empty


def multiply_on_device(x: Matrix, right: Floats) -> Matrix:
    """Return x @ right on the device of `x`."""
    return x @ to_device(x, right)


def apply_matrix(left: Matrix, x: Matrix) -> Matrix:
    """Return left @ x on the device of `x`."""
    return to_device(x, left) @ x


def cross_multiply(a: Matrix, b: Matrix) -> Floats:
    """Return a'b as a NumPy array."""
    if type(a) is np.ndarray and type(b) is np.ndarray:
        # matmul holds the GIL when its result is small, however long the sums. dot copies a strided operand.
        return a.T.dot(b) if a.flags.forc and a.size <= 500 * len(a) else a.T @ b
    return to_host(transpose_matrix(a) @ to_device(a, b))


def subtract_outer(x: Matrix, column: Floats, row: Floats) -> Matrix:
    """Return x − column·row' on the device of `x`."""
    return x - to_device(x, column[:, None]) * to_device(x, row)


def scale_along_axis(x: Matrix, factors: Floats | None, axis: int) -> Matrix:
    """Return `x` with each row (axis=0) or column (axis=1) multiplied by its entry of `factors`."""
    if factors is None:
        return x
    if is_sparse(x):
        from scipy.sparse import diags_array

        return x @ diags_array(factors) if axis else diags_array(factors) @ x
    return x * to_device(x, factors if axis else factors[:, None])


def subtract_origin(x: Matrix, origin: Floats, row_scales: Floats | None = None) -> Matrix:
    """Return x − row_scales·origin' in float64, where `row_scales` defaults to ones.

    A sparse `x` fills in only the columns where `origin` is nonzero. If `origin` is all zero, the result may
    be `x` itself.
    """
    if not np.count_nonzero(origin):
        return to_float64(x)
    if is_sparse(x):
        from scipy.sparse import csr_array

        column = np.ones(x.shape[0]) if row_scales is None else row_scales
        return x - csr_array(column[:, None]) @ csr_array(origin[None, :])
    if is_on_device(x):
        x = to_float64(x)
        return x - to_device(x, origin) if row_scales is None else subtract_outer(x, row_scales, origin)
    shift = origin if row_scales is None else np.outer(row_scales, origin)
    if isinstance(x, np.ndarray):
        if row_scales is None and x.flags.c_contiguous and x.shape[1] < 256 and len(x) % ROW_ALIGNMENT == 0:
            # NumPy broadcasts slowly along short rows, so treat ROW_ALIGNMENT of them as one.
            long_rows = x.reshape(-1, ROW_ALIGNMENT * x.shape[1])
            return np.subtract(long_rows, np.tile(origin, ROW_ALIGNMENT), dtype=np.float64).reshape(x.shape)
        return np.subtract(x, shift, dtype=np.float64)
    dense = np.asarray(x)
    dense -= shift
    return dense


def sum_squares(x: Matrix) -> Floats:
    """Return the sum of squares of each column of `x`."""
    if isinstance(x, np.ndarray):
        return x.ravel().dot(x) if x.shape[1:] == (1,) else np.einsum("i...,i...->...", x, x)
    if is_sparse(x):
        return x.power(2).sum(axis=0)
    return to_host(get_namespace(x).sum(x * x, axis=0))


def sum_products(a: Matrix, b: Matrix) -> Floats:
    """Return the inner product of each column of a dense `a` with the same column of `b`."""
    return to_host(get_namespace(a).sum(a * b, axis=0)) if is_on_device(a) else np.einsum("ij,ij->j", a, b)


def compute_column_norms(x: Floats) -> Floats:
    """Return the Euclidean norm of each column of `x`, even if its square would overflow or underflow."""
    norms = np.sqrt(sum_squares(x))
    is_extreme = (norms < 1e-140) | (norms > 1e140)
    norms[is_extreme] = np.hypot.reduce(x[:, is_extreme], axis=0, initial=0.0)
    return norms


def is_all_finite(x: Matrix) -> bool:
    if isinstance(x, np.ndarray):
        return bool(np.isfinite(x).all())
    xp = get_namespace(x)
    return bool(xp.all(xp.isfinite(x)))


def concatenate_arrays(arrays: list[Matrix], axis: int = 0) -> Matrix:
    """Concatenate `arrays` along `axis`, on the device of the first."""
    head, *tail = arrays
    return (
        get_namespace(head).concat([head, *(to_device(head, a) for a in tail)], axis=axis) if tail else head
    )


def compute_dct(x: Matrix) -> Matrix:
    """Return the orthonormal DCT-II of each column. On a device it is half of a zero-padded FFT."""
    if not is_on_device(x):
        from scipy.fft import dct

        return dct(x, norm="ortho", axis=0)
    xp, n = get_namespace(x), x.shape[0]
    twiddle_factors = np.exp(-0.5j * np.pi * np.arange(n) / n) * np.sqrt(np.where(np.arange(n), 2 / n, 1 / n))
    return xp.real(scale_along_axis(xp.fft.rfft(x, n=2 * n, axis=0)[:n, :], twiddle_factors, axis=0))


def compute_r_factor(x: Matrix) -> Matrix:
    """Return R from the Householder QR factorization of a matrix, or of each in a stack."""
    return get_namespace(x).linalg.qr(x)[1] if is_on_device(x) else np.linalg.qr(x, mode="r")


def to_indices(positions: range | Indices) -> Indices:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions


def split_range(count: int, max_size: int, alignment: int = 1) -> Iterator[slice]:
    """Split range(count) into nearly equal slices of at most `max_size`, at multiples of `alignment`."""
    unit_count = -(-count // alignment)
    slice_count = -(-unit_count // max(max_size // alignment, 1))
    boundaries = (min(unit_count * i // slice_count * alignment, count) for i in range(slice_count + 1))
    return (slice(start, stop) for start, stop in pairwise(boundaries if slice_count else ()))
