"""Conversion of pandas data frames."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ridgekit.io.sources import open_table


@pytest.mark.parametrize("has_text", [False, True])
def test_tall_frame_is_not_copied(has_text):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 20))).add_prefix("x")
    data["y"] = "label" if has_text else 1.0
    frame = open_table(data).get_first_frame()
    for name in data.select_dtypes("number"):
        assert np.shares_memory(frame.get_column(name), data[name].to_numpy())
        assert not frame.get_column(name).flags.writeable


@pytest.mark.parametrize("column_count", [2, 12])
def test_mixed_dtypes_preserve_values_and_dtypes(column_count):
    values = [np.arange(5) + 2**60, np.arange(5) / 3, np.arange(5, dtype=np.int8), np.arange(5) > 2]
    data = pd.DataFrame({f"x{j}": np.roll(values[j % 4], j) for j in range(4 * column_count)})
    frame = open_table(data.assign(label="a")).get_first_frame()
    assert frame.non_numeric_names == ["label"]
    for name in data:
        assert_array_equal(frame.get_column(name), data[name].to_numpy(), strict=True)
