"""Summaries, paths, storage and the scikit-learn wrapper of generalized linear models."""

import pickle

import numpy as np
import pandas as pd
import pytest
from glm_reference import FAMILIES, simulate_glm_data
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import parametrize_with_checks

import ridgekit as rk
from ridgekit.errors import ModelFileError, NotAvailableError
from ridgekit.sklearn import RidgeClassifier
from ridgekit.storage import Contents, pack_model, unpack_model

parametrize_family = pytest.mark.parametrize("family", FAMILIES)


def make_table(family, n=120):
    X, y = simulate_glm_data(family, n, 3)
    y = y if family == "poisson" else np.array(["no", "yes", "<maybe>"])[y.astype(int)]
    return pd.DataFrame(X, columns=list("abc")).assign(
        site=np.resize(list("pqr"), n), y=y, unit=np.arange(n) // 4
    )


def test_binomial_summary_reports_odds_ratios():
    m = rk.fit("y ~ . - unit", data=make_table("binomial"))
    text, frame = str(m.summary()), m.summary().to_frame()
    for expected in (
        "Logistic",
        "'yes', against 'no'",
        "odds ratio",
        "log loss",
        "AUC",
        "Brier",
        "calibration slope",
    ):
        assert expected in text
    assert_allclose(frame["odds_ratio"], np.exp(m.coefficients))
    assert_allclose(frame[["lower", "upper"]], m.conf_int()[["lower", "upper"]])


def test_least_squares_on_binary_response_suggests_binomial():
    X, y = simulate_glm_data("binomial")
    assert 'family="binomial"' in str(rk.fit(X, y).summary())
    assert "binomial" not in str(rk.fit(X, y / 2).summary())


def test_multinomial_summary_uses_first_class_as_reference():
    m = rk.fit("y ~ a + b", data=make_table("multinomial"), k=0)
    expected = m.coefficients["yes"] - m.coefficients[m.classes[0]]
    assert_allclose(m.summary().to_frame().loc["yes", ["estimate", "ml_estimate"]].T, [expected] * 2)


def test_vif_uses_working_weights():
    X, y = simulate_glm_data("poisson")
    m = rk.fit(X, y, family="poisson")
    covariance = np.cov(X.T, aweights=m.fitted)
    assert_allclose(m.diagnose().vif, np.diag(np.linalg.inv(covariance)) * np.diag(covariance), rtol=1e-7)


@parametrize_family
def test_path_matches_fit_at_each_k(family):
    X, y = simulate_glm_data(family)
    m = rk.fit(X, y, family=family)
    path = m.path([0.1, 0, np.inf])
    for i, k in enumerate(path.k):
        refitted = rk.fit(X, y, family=family, k=k)
        assert_allclose(path.coef[i], refitted.coef, atol=1e-9)
        assert_allclose(path.table().iloc[i][["deviance", "edf"]], [refitted.deviance, refitted.edf])


def test_report_contains_all_figures():
    page = rk.fit("y ~ a + b + c", data=make_table("multinomial")).report()
    assert page.count("<figure>") == 5
    assert "Left out" not in page
    assert "<maybe>" not in page


@pytest.mark.parametrize("name", ["r2", "sigma2", "rss", "loo_r2", "theory", "simulate", "compare_rules"])
def test_least_squares_members_raise(name):
    with pytest.raises(NotAvailableError, match="defined for least squares"):
        getattr(rk.fit(*simulate_glm_data("poisson"), family="poisson", k=1), name)()


@parametrize_family
def test_one_column_response_gives_results_of_vector_response(family):
    X, y = simulate_glm_data(family)
    actual, expected = (rk.fit(X, response, family=family, k=1) for response in (y[:, None], y))
    for name in ("k", "edf", "coef", "intercept", "fitted"):
        assert_allclose(getattr(actual, name), getattr(expected, name), strict=True)
    assert_allclose(actual.predict(X), expected.predict(X), strict=True)
    assert_allclose(actual.validate(2).predictions, expected.validate(2).predictions, strict=True)


@parametrize_family
def test_simulate_function_rejects_glm_fit(family):
    with pytest.raises(NotAvailableError, match=f"defined for least squares, and this fit is {family}"):
        rk.simulate(rk.fit(*simulate_glm_data(family), family=family, k=1), replicates=2)


@parametrize_family
@pytest.mark.parametrize(("n", "groups"), [(120, None), (120, "unit"), (12, None)])
def test_loaded_model_matches_fit(family, n, groups, tmp_path):
    table, formula = make_table(family, n), "y ~ a + b + site" + " + offset(c)" * (family == "poisson")
    m = rk.fit(formula, data=table, family=family, groups=groups, k=0.1)
    m.save(tmp_path / "model")
    rk.load(tmp_path / "model").save(tmp_path / "again")
    saved = rk.load(tmp_path / "again")
    assert (saved.classes, saved.held_out) == (m.classes, m.held_out)
    assert_allclose(saved.predict(table), m.predict(table), rtol=1e-13)
    if n == 12:
        with pytest.raises(NotAvailableError, match="could reveal training rows"):
            saved.predict_interval(table)
        return
    assert str(saved.summary()) == str(m.summary())
    for method in None, "posterior":
        assert_allclose(
            saved.predict_interval(table, method=method), m.predict_interval(table, method=method), rtol=1e-7
        )


def test_loaded_model_preserves_intervals_under_separation(tmp_path):
    X, _ = simulate_glm_data("binomial")
    m = rk.fit(X, X[:, 0] > X[:, 1], family="binomial", k=0.01)
    m.save(tmp_path / "model")
    assert_allclose(rk.load(tmp_path / "model").predict_interval(X), m.predict_interval(X), rtol=1e-6)


@parametrize_family
def test_fit_survives_pickle_round_trip(family):
    import dask.array as da

    X, y = simulate_glm_data(family, n=40, p=2)
    m = rk.fit(da.from_array(X, 40) if family == "poisson" else X, y, family=family, k=0.1)
    expected = m.predict_interval(X)
    assert_allclose(pickle.loads(pickle.dumps(m)).predict_interval(X), expected, rtol=1e-7)


def test_corrupt_model_is_rejected():
    contents = pack_model(
        rk.fit(*simulate_glm_data("poisson"), family="poisson", k=1)._model, None, lambda *_: []
    )
    scaled = (Contents({}, {"scales": factor * contents.arrays["scales"]}) for factor in (0, 1e300))
    for change in (*scaled, Contents({"unpenalized": []}, {})):
        with pytest.raises(ModelFileError, match="damaged"):
            unpack_model(contents | change)


def test_classifier_matches_fit():
    table = make_table("multinomial")
    X = table[["a", "b", "site"]]
    classifier, m = pickle.loads(pickle.dumps(RidgeClassifier().fit(X, table["y"]))), rk.fit(X, table["y"])
    assert list(classifier.classes_) == classifier.fit_.classes == m.classes
    assert_allclose(classifier.predict_proba(X), m.predict(X))


@parametrize_with_checks([RidgeClassifier()])
def test_classifier_passes_sklearn_checks(estimator, check):
    check(estimator)
