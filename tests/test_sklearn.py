import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import get_scorer, log_loss, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import ridgekit as rk
from ridgekit.errors import InputError, NonFiniteError, NotAvailableError
from ridgekit.sklearn import RidgeClassifier, RidgeRegressor


def generate_data(n=60, p=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    return X, X[:, 0] - X[:, 1] + rng.normal(size=n)


@estimator_checks.parametrize_with_checks([RidgeRegressor()])
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_sklearn_feature_name_check():
    estimator_checks.check_dataframe_column_names_consistency("RidgeRegressor", RidgeRegressor())


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.coo_array, pd.DataFrame])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_unscaled_fit_equals_sklearn_ridge(container, fit_intercept):
    X, y = generate_data()
    Y, weights = np.c_[y, y**2], np.linspace(0.1, 2, 60)
    actual = RidgeRegressor(3.0, scale=False, fit_intercept=fit_intercept).fit(container(X), Y, weights)
    expected = Ridge(3.0, fit_intercept=fit_intercept).fit(X, Y, weights)
    assert_allclose(actual.coef_, expected.coef_, rtol=1e-10)
    assert_allclose(actual.predict(container(X)), expected.predict(X), rtol=1e-9)


@pytest.mark.parametrize("shape", [(60, 4), (12, 30)])
def test_count_weights_equal_repeated_rows_with_default_k(shape):
    X, y = generate_data(*shape)
    repeat_counts = np.arange(len(y)) % 4
    weighted = RidgeRegressor(counts=True).fit(X, y, repeat_counts)
    repeated = RidgeRegressor(serial=False).fit(X.repeat(repeat_counts, axis=0), y.repeat(repeat_counts))
    assert_allclose(weighted.predict(X), repeated.predict(X), rtol=1e-7)


def test_weights_are_precisions_by_default():
    X, y = generate_data()
    weights = 1.0 + np.arange(60) % 3
    expected = rk.fit(X, y, weights=weights).coef
    assert_allclose(RidgeRegressor().fit(X, y, weights / weights.sum()).coef_, expected, rtol=1e-7)
    assert_array_equal(RidgeRegressor().fit(X, y, weights).coef_, expected)
    with pytest.raises(InputError, match="must be integers"):
        RidgeRegressor(counts=True).fit(X, y, weights / 2)
    with pytest.raises(InputError, match="counts must be"):
        RidgeRegressor(counts="yes").fit(X, y)


def test_weights_and_groups_are_routed_through_a_search_and_a_pipeline():
    X, y = generate_data()
    weights, groups = np.linspace(0.5, 2, 60), np.arange(60) // 3
    with sklearn.config_context(enable_metadata_routing=True):
        ridge = RidgeRegressor().set_fit_request(sample_weight=True, groups=True)
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        scorer = get_scorer("r2").set_score_request(sample_weight=True)
        grid = {"ridgeregressor__k": ["auto", 1e3]}
        search = GridSearchCV(make_pipeline(scaler, ridge), grid, scoring=scorer, cv=GroupKFold(3))
        search.fit(X, y, sample_weight=weights, groups=groups)
    expected = rk.fit(X, y, weights=weights, groups=groups)
    assert search.best_estimator_[-1].k_ == pytest.approx(expected.k, rel=1e-6)
    assert_allclose(search.predict(X), expected.predict(X), rtol=1e-6)


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_frame_retains_names_and_categoricals(frame_type):
    X, y = generate_data()
    table = frame_type({"rain": X[:, 0], "sun": X[:, 1], "soil": ["clay", "loam", "sand"] * 20})
    ridge = RidgeRegressor(unpenalized="rain").fit(table, pd.Series(y, index=range(100, 160)))
    expected = rk.fit(table, y, unpenalized="rain")
    assert list(ridge.feature_names_in_) == ["rain", "sun", "soil"]
    assert ridge.fit_.names == expected.names
    assert_array_equal(pickle.loads(pickle.dumps(ridge)).predict(table), expected.predict(table))
    assert np.isfinite(cross_validate(ridge, table, y, cv=3)["test_score"]).all()


def test_pickle_contains_fit_without_training_rows():
    X, y = generate_data(20_000, 8)
    ridge = RidgeRegressor().fit(X, y)
    pickled = pickle.dumps(ridge)
    assert len(pickled) < 30_000
    assert str(pickle.loads(pickled).fit_.summary()) == str(ridge.fit_.summary())
    assert ridge.fit_.residuals.shape == y.shape
    assert not hasattr(clone(ridge), "coef_")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_data_is_not_copied_and_nan_is_detected(dtype):
    X, y = generate_data(200_000, 20)
    X = X.astype(dtype)
    peaks = []
    for fit in (rk.fit, rk.fit, RidgeRegressor().fit):
        tracemalloc.start()
        fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + X.nbytes / 2
    X[1234, 5] = np.nan
    with pytest.raises(NonFiniteError, match=r"'x5' .* row 1234"):
        RidgeRegressor().fit(X, y)


@pytest.mark.parametrize("weights", [np.ones(60), 1.0 + np.arange(60) % 3, np.linspace(0.1, 2, 60)])
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_partial_fit_gives_the_fit_of_all_rows(start, weights):
    X, y = generate_data()
    ridge = getattr(RidgeRegressor("reml", unpenalized=[1]), start)(X[:9], y[:9], weights[:9])
    for batch in (slice(9, 10), slice(10, 35), slice(35, 60)):
        assert (
            ridge.partial_fit(X[batch], y[batch], weights[batch]).fit_._model.problem.products.n == batch.stop
        )
        ridge = pickle.loads(pickle.dumps(ridge))
    assert_allclose(ridge.coef_, clone(ridge).fit(X, y, weights).coef_, rtol=1e-7)
    assert ridge.fit(X[:20], y[:20]).fit_._model.problem.products.n == 20


def test_single_row_batches_and_rejected_batch():
    X, y = generate_data()
    ridge = RidgeRegressor(0.1)
    for i in range(60):
        ridge.partial_fit(X[[i]], y[[i]])
    with pytest.raises(NonFiniteError):
        ridge.partial_fit(X[:3] * np.nan, y[:3])
    assert_allclose(ridge.predict(X), rk.fit(X, y, k=0.1).predict(X), rtol=1e-9)


def test_partial_fit_rejects_cv_and_groups():
    X, y = generate_data()
    with pytest.raises(NotAvailableError, match="cross-validate"):
        RidgeRegressor(cv=3).partial_fit(X, y)
    with pytest.raises(NotAvailableError, match="groups"):
        RidgeRegressor().fit(X, y, groups=np.arange(60) // 3).partial_fit(X, y)


def test_scikit_learn_is_optional():
    script = (
        "import sys, ridgekit; ridgekit.fit([[1], [2], [4]], [1, 2, 3]); assert 'sklearn' not in sys.modules;"
        "sys.modules['sklearn'] = None; import ridgekit.sklearn"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "pip install scikit-learn" in result.stderr


def test_poisson_rates_equal_sklearn_poisson_regressor(seeded_rng):
    X, exposure = seeded_rng.normal(size=(200, 4)), seeded_rng.uniform(1, 5, 200)
    rates = seeded_rng.poisson(exposure * np.exp(X[:, 0] / 2)) / exposure
    actual = RidgeRegressor(0.1 * exposure.sum(), family="poisson", scale=False).fit(X, rates, exposure)
    expected = PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, rates, exposure)
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-9)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(actual)).predict(X), expected.predict(X), rtol=1e-8)
    with pytest.raises(ValueError, match="RidgeClassifier"):
        RidgeRegressor(family="binomial").fit(X, rates > 1)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 2.0, 1: 0.5}])
def test_class_weights_and_sample_weights_combine_as_in_sklearn(class_weight):
    X, y = generate_data()
    labels = (y > 0).astype(int)
    weights = np.where(labels, 1.0, 9.0) * (np.arange(60) > 0)
    actual = RidgeClassifier(2.0, scale=False, class_weight=class_weight).fit(X, labels, weights)
    expected = LogisticRegression(C=0.5, class_weight=class_weight, solver="newton-cholesky", tol=1e-12)
    assert_allclose(actual.predict_proba(X), expected.fit(X, labels, weights).predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("thresholds", [[0], [-1, 1]])
def test_row_without_probabilities_has_no_class(thresholds):
    X, y = generate_data()
    classifier = RidgeClassifier(1.0, missing="drop").fit(X, np.digitize(y, thresholds))
    X[7, 1] = np.nan
    assert np.isnan(classifier.predict_proba(X)[7]).all()
    with pytest.raises(NonFiniteError, match=r"Row 7 .* has no class"):
        classifier.predict(X)


@pytest.mark.parametrize("classes", [[3, 7], [False, True], [-1.0, 1.0], ["a", "b", "c"], [2, 10, 100]])
def test_fit_of_classifier_scores_original_labels(classes):
    X, y = generate_data()
    labels = np.array(classes)[y.argsort().argsort() * len(classes) // 60]
    classifier = RidgeClassifier(0.1).fit(X, labels)
    for fit in (classifier.fit_, pickle.loads(pickle.dumps(classifier)).fit_):
        scores = fit.score(X, labels)
        assert scores.log_loss == pytest.approx(log_loss(labels, classifier.predict_proba(X)))
        assert scores.accuracy == pytest.approx(classifier.score(X, labels))


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_offset_is_routed_to_fit_predict_and_score(family):
    X, y = generate_data()
    offset = np.linspace(-1, 1, 60)
    y = {"gaussian": y + offset, "poisson": np.exp(y / 3 + offset).round(), "binomial": y + offset > 0}[
        family
    ]
    estimator = RidgeClassifier(0.1) if family == "binomial" else RidgeRegressor(0.1, family=family)
    method = "predict_proba" if family == "binomial" else "predict"
    expected = rk.fit(X, y, k=0.1, family=family, offset=offset).predict(X, offset=offset)
    score = np.mean((expected > 0.5) == y) if family == "binomial" else r2_score(y, expected)
    with sklearn.config_context(enable_metadata_routing=True):
        for name in ("fit", method, "score"):
            getattr(estimator, f"set_{name}_request")(offset=True)
        pipeline = make_pipeline(StandardScaler(), estimator)
        pipeline.fit(X, y, offset=pd.Series(offset, range(100, 160)))
        assert_allclose(
            getattr(pipeline, method)(X, offset=offset).reshape(60, -1)[:, -1], expected, rtol=1e-6
        )
        assert pipeline.score(X, y, offset=offset) == pytest.approx(score)
    with pytest.raises(InputError, match="new rows need theirs"):
        estimator.predict(X)
    table = pd.DataFrame(X).add_prefix("x").assign(known=offset)
    assert estimator.fit(table, y, offset="known").score(table, y) == pytest.approx(score)


def test_partial_fit_accepts_offset():
    X, y = generate_data()
    ridge, offset = RidgeRegressor(0.1), np.linspace(-1, 1, 60)
    for batch in (slice(30), slice(30, 60)):
        ridge.partial_fit(X[batch], y[batch], offset=offset[batch])
    assert_allclose(ridge.predict(X, offset), RidgeRegressor(0.1).fit(X, y - offset).predict(X) + offset)
