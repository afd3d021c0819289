"""The linear predictor x·slopes + intercepts in float64, without a converted copy of a large x."""

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Matrix,
    is_on_device,
    is_sparse,
    multiply_on_device,
    split_range,
    to_device,
    to_float64,
)
from ridgekit.backend.resources import require_memory
from ridgekit.backend.threads import map_merge
from ridgekit.datasets.columns import ColumnStack

_CHUNK_ELEMENTS = 2**18


def compute_linear_predictor(x: Matrix, intercepts: Floats, slopes: Floats) -> Matrix:
    """Return x @ slopes + intercepts. NaN and infinity propagate silently, for the caller to detect."""

    @np.errstate(invalid="ignore", over="ignore")
    def predict_chunk(chunk: Matrix) -> Matrix:
        values = multiply_on_device(to_float64(chunk), slopes)
        values += to_device(values, intercepts)
        return values

    n, p = x.shape
    byte_count = 0 if is_on_device(x) else 8.0 * n * len(intercepts)
    require_memory(byte_count, "This prediction", "Predict fewer rows at a time.")
    is_blas_compatible = isinstance(x, np.ndarray) and x.dtype == np.float64 and x.flags.forc
    if is_blas_compatible or n * p <= _CHUNK_ELEMENTS or is_sparse(x) or is_on_device(x):
        return predict_chunk(x)
    output = np.empty((n, len(intercepts)))
    min_rows = min(8192, 2**23 // p) if isinstance(x, ColumnStack) else 0
    slices = list(split_range(n, max(_CHUNK_ELEMENTS // p, min_rows)))
    map_merge(lambda rows: np.copyto(output[rows], predict_chunk(x[rows])), lambda *_: None, slices)
    return output
