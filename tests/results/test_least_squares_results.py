"""Targets with separate rows, offsets, unseen levels, pickling and the estimator's shapes."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from definitions import make_correlated_data, save_and_load
from numpy.testing import assert_allclose
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

import ridgekit as rk
from ridgekit.io import files
from ridgekit.sklearn import RidgeRegressor


@pytest.fixture
def shops(seeded_rng):
    table = pd.DataFrame({"x": seeded_rng.normal(size=90), "g": seeded_rng.choice(list("abcdef"), 90)})
    return table.assign(
        y=table.x + table.g.map(ord) % 3 + seeded_rng.normal(size=90), t=seeded_rng.normal(size=90)
    )


def test_targets_with_separate_rows_match_separate_fits(seeded_rng):
    X, y = make_correlated_data(120, 4)
    Y = y[:, None] + seeded_rng.normal(size=(120, 4))
    Y[:30, [0, 3]] = Y[50:70, 1] = np.nan
    m = rk.fit(X, Y, missing="drop")
    separate_fits = [rk.fit(X, y, missing="drop") for y in Y.T]
    assert list(m.n) == [90, 100, 120, 90]
    for fit in (m, save_and_load(m), pickle.loads(pickle.dumps(m))):
        for name in ("k", "coef", "intercept", "r2", "edf", "sigma2", "loo_r2"):
            assert_allclose(getattr(fit, name), [getattr(separate, name) for separate in separate_fits], 1e-6)
        assert_allclose(fit.held_out.rmse, [separate.held_out.rmse for separate in separate_fits], 1e-6)
        assert_allclose(fit.conf_int(), pd.concat([separate.conf_int() for separate in separate_fits]), 1e-6)
        assert_allclose(
            fit.predict_interval(X),
            pd.concat([separate.predict_interval(X) for separate in separate_fits]),
            1e-6,
        )
        assert_allclose(fit.at([1, 2, 3, 4]).coef[1], separate_fits[1].at(2).coef)
        assert "n = 90 to 120" in str(fit.summary())
    assert_allclose(m.target(1).residuals, separate_fits[1].residuals, atol=1e-6)
    assert_allclose(m.at("gcv").k, [separate.at("gcv").k for separate in separate_fits], 1e-6)
    assert "4 targets" in m.report()
    for access in (m.path, lambda: m.residuals):
        with pytest.raises(rk.RidgeError, match="Choose one"):
            access()


def test_summary_header_reports_dropped_rows(shops):
    shops.loc[:4, "x"] = np.nan
    assert "5 of 90 rows" in str(rk.fit("y ~ x + g", data=shops).summary()).splitlines()[3]


def test_offset_is_subtracted_in_fit_and_added_in_prediction(shops):
    expected = rk.fit("y ~ x + g", data=shops.assign(y=shops.y - shops.t))
    in_formula, as_argument = (
        rk.fit("y ~ x + g + offset(t)", data=shops),
        rk.fit("y ~ x + g", data=shops, offset=shops.t),
    )
    for m, options in ((in_formula, {}), (save_and_load(in_formula), {}), (as_argument, {"offset": shops.t})):
        assert_allclose(m.predict(shops, **options), expected.predict(shops) + shops.t)
        assert_allclose(
            m.predict_interval(shops, **options), expected.predict_interval(shops).add(shops.t, axis=0)
        )
    assert_allclose(in_formula.fitted + in_formula.residuals, shops.y)


@pytest.mark.parametrize("of", ["observation", "mean"])
def test_unseen_level_has_prior_mean_and_wider_interval(shops, of):
    m = rk.fit("y ~ x + g", data=shops)
    with pytest.warns(UserWarning, match="new"):
        actual = m.predict_interval({"x": [0.0] * 7, "g": [*"abcdef", "new"]}, of=of)
    width = actual.upper - actual.lower
    assert actual.prediction[6] == pytest.approx(actual.prediction[:6].mean())
    assert width[6] > width[:6].max()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_cross_validation_accepts_level_absent_from_fold(shops):
    shops.loc[3, "g"] = "rare"
    assert np.isfinite(cross_val_score(RidgeRegressor(), shops[["x", "g"]], shops.y)).all()


def test_prediction_intervals_when_penalized_columns_are_aliased(shops):
    shops["rate"] = shops.g.map(ord) * 0.37
    actual = rk.fit("y ~ g + rate", data=shops, unpenalized=["g"]).predict_interval(shops)
    expected = rk.fit("y ~ g", data=shops, k=0).predict_interval(shops, method="ols")
    assert_allclose(actual.upper - actual.lower, expected.upper - expected.lower, rtol=0.25)


@pytest.mark.parametrize("source", ["frame", "file", "dask"])
def test_fit_survives_pickle_round_trip(shops, tmp_path, monkeypatch, source):
    monkeypatch.setattr(files, "STREAMING_THRESHOLD_BYTES", 0)
    shops.to_csv(path := tmp_path / "shops.csv", index=False)
    m = rk.fit(
        "y ~ x + g", data={"frame": shops, "file": path, "dask": dd.from_pandas(shops, 2)}[source], cv=3
    )
    for _ in range(2):  # before and after its statistics are cached
        unpickled = pickle.loads(pickle.dumps(m))
        assert str(unpickled.summary()) == str(m.summary())
        assert_allclose(unpickled.predict_interval(shops), m.predict_interval(shops))
        assert_allclose(unpickled.at(0.5).coef, m.at(0.5).coef)


def test_multi_target_intervals_preserve_multiindex(shops):
    new = shops.set_index(["g", "t"], drop=False)
    actual = rk.fit("y + t ~ x", data=shops).predict_interval(new)
    assert actual.loc["t"].index.equals(new.index)


def test_estimator_shapes_match_sklearn_ridge(shops):
    X = shops[["x", "t"]].assign(**{"Unnamed: 0": np.arange(90)})
    for y in (shops.y, shops[["y"]].to_numpy(), shops[["y", "t"]]):
        actual, expected = RidgeRegressor(1.0).fit(X, y), Ridge().fit(X, y)
        assert [np.shape(a) for a in (actual.coef_, actual.intercept_, actual.predict(X))] == [
            np.shape(a) for a in (expected.coef_, expected.intercept_, expected.predict(X))
        ]
    selector = SelectFromModel(RidgeRegressor(), max_features=2, threshold=0).fit(
        shops[["t", "g", "x"]], shops.y
    )
    assert list(selector.get_feature_names_out()) == ["g", "x"]
