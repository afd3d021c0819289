"""A result that a fit does not have is absent for `hasattr` and `inspect`, and raises with its reason."""

import inspect

import numpy as np
import pytest

import ridgekit as rk
from ridgekit.errors import NotAvailableError


@pytest.mark.parametrize(
    ("family", "is_loaded", "name", "reason"),
    [("binomial", False, "r2", "least squares"), ("gaussian", True, "residuals", "training rows")],
)
def test_unavailable_property_is_absent(family, is_loaded, name, reason, tmp_path):
    rng = np.random.default_rng(0)
    m = rk.fit(rng.normal(size=(40, 2)), rng.integers(2, size=40), k=1.0, family=family)
    if is_loaded:
        m.save(tmp_path / "model")
        m = rk.load(tmp_path / "model")
    assert not hasattr(m, name)
    assert name in dir(m)
    assert "coef" in dict(inspect.getmembers(m))
    with pytest.raises(NotAvailableError, match=reason):
        getattr(m, name)
