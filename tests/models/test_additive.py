"""Splines and random intercepts, against R's nlme 3.1 and mgcv 1.9-4."""

import numpy as np
import pandas as pd
import pytest
from definitions import make_clinic_table, save_and_load
from matplotlib.figure import Figure

import ridgekit as rk

FORMULA = "y ~ x + s(age) + re(clinic)"


def test_one_random_effect_matches_nlme():
    """lme(y ~ x + age, random = ~ 1 | clinic)."""
    m = rk.fit("y ~ x + age + re(clinic)", data=make_clinic_table(), unpenalized=["x", "age"], k="reml")
    np.testing.assert_allclose(m.variance_components()["variance"], [0.589833728, 0.656848245], rtol=1e-5)
    np.testing.assert_allclose(m.coefficients[:3], [-1.5574419713, 0.4350173877, 0.0210656331], rtol=1e-6)
    np.testing.assert_allclose(
        m.term()["estimate"][:3], [-0.5367566407, -0.0212064017, -0.3229335129], rtol=1e-5
    )
    np.testing.assert_allclose(
        np.sqrt(np.diag(m.cov("posterior"))[:2]), [0.04677658724, 0.00295644026], rtol=1e-5
    )
    assert list(m.term("clinic").index[:2]) == ["c00", "c01"]


def test_additive_model_matches_mgcv():
    """gam(y ~ x + B + s(clinic, bs = "re"), paraPen = list(B = list(crossprod(D))), method = "REML").

    B is the centered splineDesign of age on the same knots, and D is diff(diff(diag(10)) / diff(greville)).
    """
    fitted = rk.fit(FORMULA, data=make_clinic_table(), unpenalized="x", k="reml")
    np.testing.assert_allclose(fitted.fitted[:3], [-0.3756305677, -0.3425982617, 1.7020887933], rtol=1e-5)
    for m in (fitted, save_and_load(fitted)):
        table, curve = m.variance_components(), m.term("age", points=4)
        np.testing.assert_allclose(table["df"][:2], [6.075609093, 13.635862181], rtol=1e-5)
        np.testing.assert_allclose(np.sqrt(table["variance"][1:]), [0.7786522950, 0.5474056695], rtol=1e-5)
        np.testing.assert_allclose(
            curve["estimate"], [0.8279740903, -0.9720588628, 0.9676119962, -0.4009019260], rtol=1e-5
        )
        # mgcv's standard errors treat the penalties as known. The intervals also allow for the spline's k.
        errors = np.array([0.17504870984, 0.07462652417, 0.06607317511, 0.17039166543])
        basis = (
            m._model.schema.encoder.evaluate_spline_grid("s(age)", 4)[1]
            - m._model.problem.products.x_mean.value[1:11]
        )
        covariance = m.cov("posterior").to_numpy()[1:11, 1:11]
        np.testing.assert_allclose(np.sqrt(np.diag(basis @ covariance @ basis.T)), errors, rtol=1e-5)
        width_ratio = (curve["upper"] - curve["estimate"]) / 1.968 / errors
        assert ((width_ratio > 1) & (width_ratio < 1.1)).all()


def test_spline_of_linear_effect_has_one_df():
    data = make_clinic_table()
    m = rk.fit("y ~ s(x) + s(age) + re(clinic)", data=data)
    assert m.variance_components(None)["df"]["s(x)"] == pytest.approx(1, abs=1e-4)
    assert not [note for note in m.notes if "dependent" in note or "constant" in note]


@pytest.mark.parametrize("options", [{}, {"groups": "clinic"}])
def test_sorting_by_level_preserves_random_effect_variance(options):
    table = pd.DataFrame(make_clinic_table()).sort_values(["clinic", "age"])
    components = rk.fit(FORMULA, data=table, **options).variance_components(None)
    assert components["variance"]["re(clinic)"] == pytest.approx(0.778**2, rel=0.2)


def test_spline_recovers_periodic_signal_without_trend():
    rng = np.random.default_rng(0)
    x, z = rng.random((2, 400))
    wave = 0.4 * np.cos(16 * np.pi * x)
    m = rk.fit("y ~ s(x, k=40) + z", data={"y": wave + 3 * z + 0.5 * rng.normal(size=400), "x": x, "z": z})
    assert np.corrcoef(m.predict_bands({"x": x, "z": z}).iloc[:, 1], wave)[0, 1] > 0.9


def test_term_plots_match_term_estimates():
    m = rk.fit(FORMULA, data=make_clinic_table())
    curve, effects = (m.plot.term(name, Figure().add_subplot()) for name in ("s(age)", "clinic"))
    np.testing.assert_allclose(curve.lines[-1].get_ydata(), m.term("age")["estimate"])
    np.testing.assert_allclose(effects.lines[-1].get_xdata(), np.sort(m.term("clinic")["estimate"]))
    with pytest.raises(ValueError, match=r"'s\(age\)' or 're\(clinic\)'"):
        m.term()


@pytest.mark.parametrize(
    "options", [{}, {"weights": np.arange(300) % 3 + 1, "counts": True}, {"intercept": False}]
)
def test_term_matches_coefficients_and_inactive_term_has_nonzero_width(options):
    data = make_clinic_table() | {"batch": np.arange(300) % 7}
    m = rk.fit("y ~ s(x) + s(age) + re(clinic) + re(batch)", data=data, **options)
    np.testing.assert_allclose(m.term("clinic")["estimate"], m.coefficients.filter(like="clinic"), atol=1e-8)
    curve = m.term("x", points=3)
    contributions = m.predict_bands({name: values[:3] for name, values in data.items()} | {"x": curve.index})
    np.testing.assert_allclose(np.diff(curve["estimate"]), np.diff(contributions["s(x)"]), atol=1e-8)
    batches = m.term("batch")
    assert (batches["upper"] - batches["lower"]).min() > 0.1
