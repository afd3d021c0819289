"""`trusts_residuals`: a version 1 model estimates σ² by least squares even with few residual df."""

import numpy as np
import pytest
from definitions import save_and_load
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.storage import pack_model, unpack_model


@pytest.fixture
def model_and_variances(seeded_rng):
    """A model of two targets with 5 residual df and `trusts_residuals` set, and its least-squares σ²."""
    X = seeded_rng.normal(size=(30, 24))
    Y = X[:, :2] + seeded_rng.normal(size=(30, 2))
    fit = rk.fit(X, Y, k=1.0)
    variances = np.linalg.lstsq(np.c_[np.ones(30), X], Y)[1] / 5
    assert not np.isclose(fit.sigma2, variances, rtol=0.01).any()
    contents = pack_model(fit._model, True, lambda *_: [])
    contents.header["parts"][0]["trusts_residuals"] = True
    return rk.Fit(unpack_model(contents)), variances


def test_flag_survives_at_and_target(model_and_variances):
    model, expected = model_and_variances
    assert_allclose(model.sigma2, expected)
    assert_allclose(model.at(0.3).sigma2, expected)
    assert_allclose(model.at("gcv").sigma2, expected)
    assert_allclose(model.target(1).sigma2, expected[1])
    assert_allclose(model.target(1).at(0.3).sigma2, expected[1])
    assert_allclose(model.at(0.3).target(1).sigma2, expected[1])


@pytest.mark.parametrize("cross_products", [True, False])
def test_flag_survives_saving_again(model_and_variances, cross_products):
    model, expected = model_and_variances
    loaded = save_and_load(save_and_load(model, cross_products=cross_products), cross_products=cross_products)
    assert_allclose(loaded.sigma2, expected)
    assert_allclose(loaded.conf_int(), model.conf_int())
    for target in (loaded.target(1), model.at(0.3).target(1)):
        assert_allclose(target.sigma2, expected[1])
        assert_allclose(save_and_load(target, cross_products=cross_products).sigma2, expected[1])
