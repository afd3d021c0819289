import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from theory.designs import Design

import ridgekit as rk
from ridgekit.errors import InputError, NotAvailableError
from ridgekit.theory import convert_k
from ridgekit.theory.convert import SCALED_CONVENTIONS, UNSCALED_CONVENTIONS


@pytest.mark.parametrize("kind", ["plain", "weights", "wide"])
def test_scikit_learn_gives_the_same_fit(kind):
    design = Design.from_kind(kind)
    fit, unscaled_fit = (
        rk.fit(design.X, design.y, k=0.3, scale=scale, **design.options) for scale in (True, False)
    )
    z_scores = StandardScaler().fit(design.X, sample_weight=design.w).transform(design.X)
    for ridge_fit, tool, X in (
        (fit, "scikit-learn", z_scores),
        (fit, "sklearn-unit", design.X / design.column_norms),
        (unscaled_fit, "sklearn", design.X),
    ):
        peer_fit = Ridge(convert_k(ridge_fit, to=tool)).fit(X, design.y, sample_weight=design.w)
        assert_allclose(peer_fit.predict(X), ridge_fit.predict(design.X), rtol=1e-9)


def test_statsmodels_gives_the_same_fit():
    sm = pytest.importorskip("statsmodels.api")
    design = Design.from_kind("plain")
    fit, unscaled_fit = (rk.fit(design.X, design.y, k=0.3, scale=scale) for scale in (True, False))
    for ridge_fit, tool, X in (
        (fit, "statsmodels", design.centered / design.X.std(axis=0)),
        (fit, "statsmodels-unit", design.centered / design.column_norms),
        (fit, "statsmodels-raw", design.X),
        (unscaled_fit, "statsmodels", design.X),
    ):
        alpha = np.append(0, np.broadcast_to(convert_k(ridge_fit, to=tool), 5))
        peer_fit = sm.OLS(design.y, sm.add_constant(X)).fit_regularized(L1_wt=0, alpha=alpha)
        assert_allclose(peer_fit.fittedvalues, ridge_fit.predict(design.X), rtol=1e-9)


@pytest.mark.parametrize(("scale", "tools"), [(True, SCALED_CONVENTIONS), (False, UNSCALED_CONVENTIONS)])
def test_conversion_round_trips_for_every_pair_of_tools(scale, tools):
    statistics, ks = {"n": 13, "sd_y": 2.5, "variances": [1.0, 4.0], "scale": scale}, [0, 0.1, np.inf]
    for source in tools:
        for target in tools:
            converted = convert_k(
                convert_k(ks, to=source, **statistics), source=source, to=target, **statistics
            )
            assert_allclose(convert_k(converted, source=target, **statistics), ks)


def test_scalar_converts_to_scalar_and_fit_converts_per_target(cement):
    assert convert_k(0.5, to="MASS", n=16) == 8.0
    fit = rk.fit("y + x4 ~ x1 + x2", data=cement, k=0.1)
    assert_allclose(convert_k(fit, to="glmnet"), 0.1 * cement[["y", "x4"]].std(ddof=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "mass"}, "requires n"),
        ({"to": "glmnet", "n": 5}, "requires sd_y"),
        ({"to": "glmnt"}, "Did you mean 'glmnet'"),
        ({"to": "mass", "n": -3}, "finite and positive"),
        ({"source": "ridge-scale", "n": 1}, "at least 2"),
        ({"to": "mass", "fit": 3}, "fit must be"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(InputError, match=message):
        convert_k(0.1, **options)


@pytest.mark.parametrize(
    ("kind", "tool", "message"),
    [
        ("unscaled", "mass", "scale=False"),
        ("weights", "lmridge", "weights"),
        ("origin", "ridge", "no intercept"),
        ("unpenalized", "sklearn", "unpenalized"),
        ("towards", "glmnet", "towards"),
    ],
)
def test_fit_without_equivalent_penalty_raises(kind, tool, message):
    design = Design.from_kind(kind)
    with pytest.raises(NotAvailableError, match=message):
        convert_k(rk.fit(design.X, design.y, k=0.1, **design.options), to=tool)


def test_scalar_alpha_on_raw_columns_raises():
    with pytest.raises(NotAvailableError, match="scale=False"):
        convert_k(0.1, source="statsmodels-raw", variances=[1, 2])


def test_unequal_weights_with_mean_one_are_detected(cement):
    m = rk.fit(cement, "y", k=0.1, weights=np.linspace(0.5, 1.5, len(cement)))
    with pytest.raises(NotAvailableError, match="weights"):
        rk.convert_k(m, to="mass")
