"""Coefficients against R's MASS and NIST's certified values."""

import numpy as np
import pytest
from accuracy import load_nist_dataset
from definitions import set_large_dimension
from reference.loader import load_cases, load_table

import ridgekit as rk
from ridgekit.solvers import solver

MASS_AT_ONE_HUNDREDTH = {
    ("longley", "Employed ~ ."): [-766.4812560785903, 0.07302505630662742, 0.011957424702148433,
        -0.011323247223960654, -0.006071562039317601, 0.04545610519899763, 0.4193389601836791],
    ("cement", "y ~ ."): [82.6755642433797, 1.3152096465694645, 0.30611535802518136, -0.12901809632123543,
        -0.3429387596609966],
    ("cement", "y ~ . - 1"): [0, 2.4601913272795706, 1.0663768095519157, 1.003206392552498,
        0.4510107353142965],
}  # fmt: skip


@pytest.mark.parametrize(("table", "formula"), MASS_AT_ONE_HUNDREDTH)
def test_example_coefficients_match_mass(request, table, formula):
    m = rk.fit(formula, data=request.getfixturevalue(table), k=0.01)
    np.testing.assert_allclose(np.r_[m.intercept, m.coef], MASS_AT_ONE_HUNDREDTH[table, formula], rtol=1e-9)


def test_all_reference_cases_match_mass():
    for case in load_cases("mass"):
        for k, expected in zip(case["k"], case["values"]["coef"], strict=True):
            m = rk.fit(case["formula"], data=load_table(case["dataset"]), k=k, coding="treatment")
            actual = np.r_[m.intercept, m.coef][not case["intercept"] :]
            assert np.abs(actual - expected).max() <= 1e-9 * np.abs(expected).max()


NIST = ["norris", "pontius", "noint1", "noint2", "filip", "longley", *(f"wampler{i}" for i in range(1, 6))]


@pytest.mark.parametrize("route", ["default", "SciPy BLAS", "single precision"])
@pytest.mark.parametrize("name", NIST)
def test_fit_matches_nist_certified_values(shared, monkeypatch, name, route):
    if route != "default":
        set_large_dimension(monkeypatch, 2)
    if route == "single precision":
        monkeypatch.setattr(solver, "_MAX_SPECTRAL_DIMENSION", 0)
    X, y, certified = load_nist_dataset(shared / "nist", name)
    m = rk.fit(X, y, k=0, intercept=certified["intercept"])
    actual = np.r_[m.intercept, m.coef][not certified["intercept"] :]
    np.testing.assert_allclose(actual, certified["coef"], rtol=1e-7 if name == "filip" else 1e-10)
    np.testing.assert_allclose(np.sqrt(m.sigma2), certified["residual_sd"], rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(m.r2, certified["r2"], rtol=1e-9)


def test_integer_polynomial_with_large_residuals_is_recovered():
    """Sixth differences are orthogonal to every quintic, so the exact coefficients are all 1."""
    powers = np.arange(21.0)[:, None] ** np.arange(1, 6)
    noise = np.convolve(np.random.default_rng(0).integers(-400_000, 400_000, 15), [1, -6, 15, -20, 15, -6, 1])
    m = rk.fit(powers, 1 + powers.sum(axis=1) + noise, k=0)
    np.testing.assert_allclose(np.r_[m.intercept, m.coef], 1, rtol=1e-10)
