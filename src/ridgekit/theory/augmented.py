"""Ridge regression as least squares on the data with one additional row per penalized column."""

import numpy as np

from ridgekit.backend.arrays import Floats, to_host
from ridgekit.backend.resources import require_memory
from ridgekit.datasets import Block, collect_row_values
from ridgekit.datasets.layout import INTERCEPT
from ridgekit.errors import NotAvailableError
from ridgekit.solvers.problem import Problem


def build_augmented_data(problem: Problem, k: float, standardized: bool) -> tuple[Floats, Floats, list[str]]:
    """Return X = [√w·X; √k·D], y = [√w·y; √k·D·towards] and the column names of X.

    The penalty is k‖D(β − towards)‖².
    """
    if k == np.inf:
        raise NotAvailableError("augmented_data() requires a finite k; got inf.")
    spectrum, coordinates, p = problem.spectrum, problem.spectrum.coordinates, problem.layout.column_count
    rows, penalized = (
        problem.sample.require_training_data("The augmented data"),
        np.flatnonzero(coordinates.inverse_scale),
    )
    row_count = (problem.products.n if problem.sample.counts else spectrum.n) + len(penalized)
    require_memory(
        24.0 * (row_count + p) * p,
        f"The {row_count:,} × {p:,} augmented matrix",
        "Use fewer columns or rows.",
    )
    origins = (
        (coordinates.x_mean.value, coordinates.y_mean.value) if standardized else (np.zeros(p), np.zeros(1))
    )

    def weight_block(block: Block) -> Floats:
        x, y, intercept_column = block.gather_rows().shift_and_weight(*origins)
        return np.hstack([intercept_column, to_host(x), to_host(y)])

    penalty_rows = np.zeros((len(penalized), p + 2))
    penalty_rows[:, 1:-1] = np.sqrt(k) * coordinates.standardize_deviations(np.eye(p))[penalized]
    penalty_rows[:, -1] = penalty_rows[:, 1:-1] @ coordinates.towards
    matrix = np.vstack([collect_row_values(rows, weight_block), penalty_rows])
    matrix[:, -1] -= matrix[:, 1 + coordinates.fixed_columns] @ coordinates.towards[coordinates.fixed_columns]
    varying = np.setdiff1d(np.arange(p), np.r_[coordinates.constant_columns, coordinates.fixed_columns])
    if standardized:
        matrix[:, 1 + varying] /= coordinates.column_norms[varying]
    columns = np.append(0, 1 + varying) if coordinates.intercept and not standardized else 1 + varying
    names = (INTERCEPT, *problem.layout.columns)
    return matrix[:, columns], matrix[:, -1], [names[j] for j in columns]
