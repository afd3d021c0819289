"""Outputs of R's `lm` with sandwich, mgcv, lmridge and ridge, converted to ridgekit's conventions."""

import numpy as np
import pandas as pd
import pytest
from inference.dense import assert_close
from reference.loader import load_cases, load_design
from scipy import stats

import ridgekit as rk


def iter_cases(name, **fields):
    for case in load_cases(name, **fields):
        yield case, *load_design(case["dataset"])


def compute_column_norms(x):
    return np.linalg.norm(x - x.mean(axis=0), axis=0)


def compute_r_standard_errors(m, x):
    """Return the standard errors of lmridge and ridge on the correlation scale.

    Their residual degrees of freedom do not count the intercept.
    """
    with pytest.warns(UserWarning, match="bias"):
        intervals = m.conf_int(method="sampling")[1:]
    eigenvalues = np.linalg.svd((x - x.mean(axis=0)) / compute_column_norms(x), compute_uv=False) ** 2
    shrinkage_factors = eigenvalues / (eigenvalues + m.k)
    nu = len(x) - np.sum(2 * shrinkage_factors - shrinkage_factors**2)
    half_widths = (intervals["upper"] - intervals["estimate"]).to_numpy() * compute_column_norms(x)
    return half_widths / stats.t.ppf(0.975, len(x) - m.edf) * np.sqrt((nu - 1) / nu)


def test_longley_in_nist_units(longley):
    x = longley.drop(columns="Employed") * [1, 1000, 10, 10, 1000, 1]
    intervals = rk.fit(x, 1000 * longley["Employed"]).conf_int(method="posterior")[1:]
    expected_slopes = [19.5234, 0.00771183, -1.32137, -0.779726, -0.105578, 885.024]
    expected_se = [75.7359, 0.0188023, 0.345972, 0.256870, 0.168860, 454.502]
    np.testing.assert_allclose(intervals["estimate"], expected_slopes, rtol=1e-5)
    np.testing.assert_allclose(
        (intervals["upper"] - intervals["estimate"]) / stats.t.ppf(0.975, 15), expected_se, rtol=1e-5
    )


def test_longley_example_equals_rescaled_nist_data(longley, shared):
    nist = pd.read_csv(shared / "nist" / "longley.csv").to_numpy()
    np.testing.assert_allclose(longley * [1, 1000, 10, 10, 1000, 1, 1000], np.roll(nist, -1, 1), rtol=1e-15)


def test_cement_matches_lm(cement):
    m = rk.fit("y ~ .", data=cement, k=0)
    table = m.summary(method="ols").to_frame()
    assert_close(table.loc["x1", ["ls_se", "p_value"]], [0.7447698671309773, 0.07082168742971974])
    assert_close(table.loc["x1", ["lower", "upper"]], [-0.1663397458710425, 3.268545040887939])
    assert_close(
        m.predict_interval(cement[:1], method="ols"),
        [[78.4952395815018, 71.4722230066962, 85.51825615630742]],
    )
    assert_close(
        m.predict_interval(cement[:1], of="mean", method="ols"),
        [[78.4952395815018, 74.31104655978963, 82.67943260321398]],
    )
    row = m.influence().loc[7, ["leverage", "cooks_distance", "studentized"]]
    assert_close(row, [0.4085395687247565, 0.3935331464827029, -1.9674829938292995])
    assert_close(
        [m.overall_test.statistic, np.sum(m.loo_residuals**2)], [111.4791718212612, 110.34655690423575]
    )


def test_longley_matches_lmridge(longley):
    x = longley.to_numpy()[:, :6]
    m = rk.fit(x, longley["Employed"].to_numpy(), k=0.001)
    assert_close(compute_r_standard_errors(m, x)[0], 2.569680497685119)
    assert_close(np.sum(m.loo_residuals**2), 2.9743532907470103)
    assert_close(m.summary().to_frame()["ridge_vif"].iloc[1], 63.878997258227365)


def test_inference_matches_lm_and_sandwich():
    for case, x, y in iter_cases("lm"):
        expected, m = case["values"], rk.fit(x, y, k=0)
        table, influence = m.summary(method="ols").to_frame(), m.influence()
        results = {
            "coef": table["ls_estimate"],
            "se": table["ls_se"],
            "p_value": table["p_value"],
            "confint95": m.conf_int(method="ols")[["lower", "upper"]],
            "sigma": np.sqrt(m.sigma2),
            "F": m.overall_test.statistic,
            "hat": m.leverage,
            "cooks": influence["cooks_distance"],
            "rstudent": influence["studentized"],
            "PRESS": (1 - m.loo_r2) * m.total,
            "prediction95_first3": m.predict_interval(x[:3], method="ols"),
            "confidence95_first3": m.predict_interval(x[:3], of="mean", method="ols"),
        }
        for name, actual in results.items():
            assert_close(actual, expected[name], 1e-9, name)
        assert_close(m.cov(), np.array(expected["vcov"])[1:, 1:], 1e-9)
        for name in ("HC0", "HC1", "HC2", "HC3"):
            assert_close(
                m.cov(name.lower()), np.array(expected[name])[1:, 1:], 1e-8 if name == "HC3" else 1e-7
            )
        assert_close(m.summary(method="hc3").to_frame()["ls_se"] ** 2, np.diag(expected["HC3"]), 1e-8)
        m = rk.fit(x, y, k=0, groups=expected["groups"])
        assert_close(m.cov("cr0"), np.array(expected["CR0"])[1:, 1:], 1e-7)
        assert_close(m.cov("cluster"), np.array(expected["CR1"])[1:, 1:], 1e-7)


def test_covariances_match_mgcv():
    for case, x, y in iter_cases("mgcv"):
        expected = case["values"]
        m, scales = rk.fit(x, y, k=expected["sp"]), np.outer(compute_column_norms(x), compute_column_norms(x))
        assert_close(m.cov("posterior", expected["scale"]) * scales, np.array(expected["Vp"])[1:, 1:])
        assert_close(m.cov("sampling", expected["scale"]) * scales, np.array(expected["Ve"])[1:, 1:])
        assert_close(m.leverage.sum(), expected["edf_total"])


def test_vif_press_and_covariance_match_lmridge():
    for case, x, y in iter_cases("lmridge", scaling="sc"):
        expected = case["values"]
        for i, k in enumerate(case["k"]):
            m = rk.fit(x, y, k=k)
            assert_close(m.summary().to_frame()["ridge_vif"][1:], expected["vif"][i])
            assert_close(np.sum(m.loo_residuals**2), expected["PRESS"][i])
            if case["dataset"] != "wide":
                assert_close(compute_r_standard_errors(m, x), expected["se_scaled"][i])
                cov = m.cov(sigma2=expected["rsigma2"][i]) * np.outer(
                    compute_column_norms(x), compute_column_norms(x)
                )
                assert_close(cov, expected["vcov_scaled"][i])


def test_standard_errors_match_ridge():
    for case, x, y in iter_cases("ridge", mode="fixed"):
        assert_close(
            compute_r_standard_errors(rk.fit(x, y, k=case["k"]), x), case["values"]["se_scaled"], 1e-9
        )
