"""The penalty section of a model file: bands, bases and bounds."""

import numpy as np
import pytest
from definitions import make_difference_penalty

from ridgekit.datasets.layout import Layout
from ridgekit.design.penalties import make_penalty
from ridgekit.errors import ModelFileError
from ridgekit.options import FitOptions
from ridgekit.storage.archive import Contents
from ridgekit.storage.penalty import pack_penalty, unpack_penalty

MATRIX = np.kron(np.eye(2), make_difference_penalty(3, 1))
PENALTY = make_penalty(Layout(6), FitOptions(bands=[0, 0, 0, 1, 1, 1], penalty_matrix=MATRIX, lower=0), True)


def pack_and_unpack(**changes):
    """Return PENALTY after packing it, replacing the arrays in `changes`, and unpacking it."""
    return unpack_penalty(pack_penalty(PENALTY) | Contents.from_values({}, changes), Layout(6))


def test_round_trip_preserves_structure():
    assert pack_and_unpack().list_differences(PENALTY) == []
    assert pack_and_unpack().list_differences(
        make_penalty(Layout(6), FitOptions(smooth=1, scale=False), True)
    )[-3:] == [
        "bands",
        "smooth or penalty_matrix",
        "lower or upper",
    ]


@pytest.mark.parametrize(
    "changes",
    [
        {"band_columns": [0, 1, 2, 3, 4, 6]},
        {"band_columns": [0, 1, 2, 3, 4, 4]},
        {"band_columns": [0, 1, 3, 2, 4, 5]},
        {"band_sizes": [6, 0]},
        {"basis_sizes": [2.5, 3.5]},
        {"basis_nullity": [1, 3]},
        {"basis/0": np.zeros((2, 3, 3))},
        {"bounds": [[1] * 6, [0] * 6]},
        {"band_ratios": [1, np.nan]},
        {"band_ratios": [1, 2, 3]},
        {"active_bounds": [5] * 6},
    ],
)
def test_corrupt_structure_is_rejected(changes):
    with pytest.raises(ModelFileError, match="damaged"):
        pack_and_unpack(**changes)
