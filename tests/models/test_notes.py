import numpy as np
import pytest

import ridgekit as rk


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(
    ("options", "coefficient"), [({"lower": 0.5}, 0.5), ({"upper": -0.5}, -0.5), ({"towards": 0.5}, 0)]
)
def test_note_on_constant_column_matches_its_coefficient(family, options, coefficient):
    rng = np.random.default_rng(0)
    m = rk.fit(
        np.c_[rng.normal(size=30), np.ones(30)], rng.integers(2, size=30), k=1, family=family, **options
    )
    assert m.coef[1] == coefficient
    assert any("its coefficient is 0" in note for note in m.notes) == (coefficient == 0)
    assert any("'x1'" in note for note in m.notes)
