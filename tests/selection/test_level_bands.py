"""The default rule's band for a factor with many levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import ridgekit as rk
from ridgekit.selection import level_bands
from ridgekit.selection.band_likelihood import _factorize_covariance


def simulate_table(family="gaussian", level_sd=0.0, row_count=600, level_count=100):
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=row_count), np.arange(row_count) % level_count
    eta = 0.3 * x + level_sd * rng.normal(size=level_count)[codes]
    responses = {
        "gaussian": eta + rng.normal(size=row_count),
        "poisson": rng.poisson(np.exp(eta)),
        "binomial": rng.binomial(1, expit(2 * eta)),
        "multinomial": (np.outer(eta, [-1.5, 0, 1.5]) + rng.gumbel(size=(row_count, 3))).argmax(axis=1),
    }
    return pd.DataFrame({"y": responses[family], "x": x, "site": [f"s{code}" for code in codes]})


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "multinomial"])
@pytest.mark.parametrize("is_tuned", [True, False])
def test_irrelevant_factor_does_not_shrink_other_effects(family, is_tuned, monkeypatch):
    if not is_tuned:
        monkeypatch.setattr(level_bands, "_MAX_TUNED_DIMENSION", 0)
    table = simulate_table(family, level_count=60)
    expected = rk.fit("y ~ x", data=table, family=family, k=0).coefficients.loc["x"]
    actual = rk.fit("y ~ x + site", data=table, family=family).coefficients.loc["x"]
    assert np.linalg.norm(actual - expected) < 0.12 * np.linalg.norm(expected)


def test_level_variance_matches_analysis_of_variance():
    table = simulate_table(level_sd=0.7)
    residuals = pd.Series(rk.fit("y ~ x", data=table, k=0).residuals).groupby(table["site"])
    expected = residuals.mean().var() - residuals.var().mean() / 6
    components = rk.fit("y ~ x + site", data=table).variance_components(level=None)
    assert components.loc["site levels", "variance"] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_bands_belong_to_the_default_rule_only(family, tmp_path):
    table = simulate_table(family, 0.2, 200, 20)
    default, by_aic = (rk.fit("y ~ x + site", data=table, family=family, k=k) for k in ("auto", "aic"))
    assert "site levels" in str(default.summary())
    assert "site levels" not in str(by_aic.summary())
    assert_allclose(default.at("aic").coef, by_aic.coef)
    assert_allclose(by_aic.at("auto").coef, default.coef)
    assert_allclose(default.at(default.k).coef, default.coef)
    assert_allclose(default.conf_int(), by_aic.conf_int(), atol=1e-7)
    assert default.overall_test.p_value == pytest.approx(by_aic.overall_test.p_value)
    default.save(tmp_path / "model.ridge")
    assert_allclose(rk.load(tmp_path / "model.ridge").conf_int(), default.conf_int(), atol=1e-7)
    assert "site levels" not in str(rk.fit("y ~ x + site", data=table, penalty_factors=1).summary())


def test_stream_has_the_bands_of_a_single_table():
    table = simulate_table(level_sd=0.3, row_count=300, level_count=20).astype({"site": "category"})
    stream = rk.Stream("y ~ x + site")
    for start in 0, 150:
        stream.add(table[start : start + 150])
    assert_allclose(stream.fit().coef, rk.fit("y ~ x + site", data=table).coef, atol=1e-7)


def test_covariance_below_the_rounding_error_of_its_kernel_is_factorized():
    columns = np.random.default_rng(0).normal(size=(40, 1))
    kernel = 1e19 * columns @ columns.T
    kernel[0, 1] = kernel[1, 0] = kernel[0, 1] * (1 + 1e-12)
    lower = _factorize_covariance(kernel.copy())
    assert_allclose(lower @ lower.T, kernel, rtol=1e-9)


def test_random_effect_with_many_groups_recovers_its_variance():
    rng = np.random.default_rng(0)
    groups, x = rng.integers(300, size=10_000), rng.normal(size=10_000)
    y = rng.random(10_000) < expit(0.5 * x + rng.normal(size=300)[groups])
    m = rk.fit("y ~ x + re(g)", data=pd.DataFrame({"x": x, "g": groups, "y": 1 * y}), family="binomial")
    assert m.coefficients["x"] == pytest.approx(0.5, abs=0.06)
    assert m.variance_components().loc["re(g)", "variance"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    ("term", "options"),
    [("s(z)", {}), ("re(unit)", {}), ("z", {"lower": {"x": 0}}), ("z", {"bands": {"named": ["z"]}})],
)
def test_factor_has_its_own_band_beside_a_structured_penalty(family, term, options):
    table = simulate_table(family, level_count=60).assign(z=np.sin(np.arange(600)), unit=np.arange(600) % 7)
    actual, expected = (
        rk.fit(f"y ~ x + {term}{factor}", data=table, family=family, serial=False, **options).coefficients[
            "x"
        ]
        for factor in (" + site", "")
    )
    assert_allclose(actual, expected, rtol=0.1)
