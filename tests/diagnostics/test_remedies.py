"""Remedies that respect the term hierarchy, and the summary of wide data."""

import numpy as np
import pandas as pd
import pytest

import ridgekit as rk


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.uniform(20, 60, 80), "z": rng.normal(10, 1, 80), "g": list("ab") * 40})


@pytest.mark.parametrize(
    ("terms", "drops", "centered"),
    [
        ("I(x**2) + x + z", ["I(x^2)"], ["x"]),
        ("x + I(x**2) + I(x**3)", ["I(x^3)", "I(x^2)"], ["x"]),
        ("x * z", ["x:z"], ["x", "z"]),
        ("x + z + I(x * z)", ["I(x*z)"], ["x", "z"]),
        ("z * g", ["z:g"], ["z"]),
    ],
)
def test_higher_order_terms_are_dropped_first_and_centering_is_first_remedy(table, terms, drops, centered):
    diagnosis = rk.diagnose(f"~ {terms}", data=table)
    assert [name.replace(" ", "") for name in diagnosis.drops.index] == drops
    assert diagnosis.to_centre == pytest.approx(table[centered].mean().to_dict())
    assert diagnosis.remedies[0].startswith("Centre")
    after = rk.diagnose(f"~ {terms}", data=table.assign(**(table[centered] - pd.Series(diagnosis.to_centre))))
    assert after.gvif["vif"].max() < diagnosis.gvif["vif"].max() / 5
    assert not after.to_centre


def test_wide_data_summary_omits_vifs_and_advice_to_collect_rows():
    X = np.random.default_rng(1).normal(size=(12, 40))
    X[:, 1:] -= np.outer(X[:, 0], X[:, 0] @ X[:, 1:]) / (X[:, 0] @ X[:, 0])
    text = repr(rk.diagnose(X, intercept=False))
    assert "Variance inflation" not in text
    assert "Collect" not in text
    assert "infinite VIF" not in text
