"""Parsing of the `combinations` argument: linear combinations of the coefficients."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ridgekit.backend.text import format_suggestion
from ridgekit.datasets.layout import INTERCEPT, Layout
from ridgekit.design.inputs import to_numeric_array
from ridgekit.errors import InputError
from ridgekit.solvers.contrasts import Combinations


def parse_combinations(
    combinations: Any, layout: Layout, has_intercept: bool
) -> tuple[list[Any], Combinations | None]:
    """Return the labels and the parsed `combinations`: {label: {name: weight}}, a frame or a matrix.

    A matrix has a column for each slope, optionally preceded by one for the intercept. If `combinations` is
    None, return the coefficient names and None.
    """
    names = [INTERCEPT, *layout.names]
    if combinations is None:
        return names if has_intercept else names[1:], None
    if hasattr(combinations, "to_dicts"):
        combinations = dict(enumerate(combinations.to_dicts()))
    elif hasattr(combinations, "to_dict"):
        combinations = combinations.to_dict("index") if combinations.ndim == 2 else combinations.to_dict()
    if isinstance(combinations, Mapping):
        rows = (
            combinations
            if all(isinstance(row, Mapping) for row in combinations.values())
            else {"combination": combinations}
        )
        labels, index_by_name = list(rows), {name: j for j, name in enumerate(names)}
        matrix = np.zeros((len(rows), len(names)))
        for i, row in enumerate(rows.values()):
            for name in row.keys() - index_by_name.keys():
                raise InputError(f"There is no coefficient {name!r}.{format_suggestion(name, names)}")
            matrix[i, [index_by_name[name] for name in row]] = to_numeric_array(
                list(row.values()), "A combination"
            )
    else:
        matrix = np.atleast_2d(np.asarray(to_numeric_array(combinations, "combinations"), dtype=np.float64))
        if matrix.ndim > 2:
            raise InputError(f"combinations must be a vector or a matrix, not {matrix.ndim}-dimensional.")
        if matrix.shape[1] not in (len(names) - 1, len(names)):
            raise InputError(
                f"A combination needs {len(names) - 1:,} weights, or {len(names):,} with the "
                f"intercept's first, not {matrix.shape[1]:,}."
            )
        labels, matrix = list(range(len(matrix))), np.pad(matrix, ((0, 0), (len(names) - matrix.shape[1], 0)))
    if not np.isfinite(matrix).all():
        raise InputError("The weights of a combination must be finite.")
    return labels, Combinations.from_matrix(matrix if layout.contrast is None else matrix @ layout.contrast)
