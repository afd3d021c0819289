"""`validate` against a loop of `fit` and `predict`."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn import metrics
from sklearn.model_selection import KFold, PredefinedSplit, ShuffleSplit, TimeSeriesSplit

import ridgekit as rk
from ridgekit.errors import InputError, NotAvailableError
from ridgekit.io import files, formats

PER_ROW_OPTIONS = ("weights", "groups", "offset")


def make_data(n=90, p=6, targets=None, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 3
    shape = (p,) if targets is None else (p, targets)
    mean = (X - 3) @ rng.normal(size=shape) / np.sqrt(p)
    return X, mean + rng.normal(size=mean.shape), rng


def make_split_pairs(labels):
    return [(np.flatnonzero(labels != j), np.flatnonzero(labels == j)) for j in np.unique(labels)]


def iter_fold_fits(X, y, pairs, options):
    for train, test in pairs:
        fold_options = {
            name: value[train] if name in PER_ROW_OPTIONS else value for name, value in options.items()
        }
        yield (
            rk.fit(X[train], y[train], **fold_options),
            test,
            {"offset": options["offset"][test]} if "offset" in fold_options else {},
        )


def predict_by_refitting(X, y, pairs, **options):
    predictions = None
    for m, test, offset in iter_fold_fits(X, y, pairs, options):
        predicted = m.predict(X[test], **offset)
        predictions = np.full((len(y), *predicted.shape[1:]), np.nan) if predictions is None else predictions
        predictions[test] = predicted
    return predictions


def insert_missing_values(X, rng):
    return np.where(rng.random(X.shape) < [0.2, 0, 0.3, *[0] * (X.shape[1] - 3)], np.nan, X)


def make_case(name):
    X, y, rng = make_data()
    n, weights = len(y), rng.uniform(0.2, 3, len(y))
    if name == "heavy tails":
        X = np.exp(1.5 * rng.normal(size=(n, 20)))
        return X, y + np.log(X[:, 0]), {}
    if name in ("wide", "wide with missing values"):
        X, y, _ = make_data(30, 70)
        return (X, y, {}) if name == "wide" else (insert_missing_values(X, rng), y, {"missing": "impute"})
    if name.startswith("sparse"):
        X = X * (rng.random(X.shape) < 0.4)
        has_missing = name == "sparse with missing values"
        return (
            sparse.csr_array(insert_missing_values(X, rng) if has_missing else X),
            y,
            {"missing": "impute"} if has_missing else {},
        )
    if "targets" in name:
        X, Y, _ = make_data(targets=12 if name == "many targets" else 3)
        options = {
            "targets with separate rows": {"missing": "drop"},
            "targets with separate k": {"k": [0.1, 1.0, 3.0]},
        }
        options |= {
            "targets with bands": {"bands": [0, 0, 0, 1, 1, 1]},
            "targets share k": {"shared_k": True},
        }
        Y[rng.random(Y.shape) < [0.2 * (name == "targets with separate rows")] + [0] * (Y.shape[1] - 1)] = (
            np.nan
        )
        return X, Y, options.get(name, {})
    return {
        "default": (X, y, {}),
        "fixed k": (X, y, {"k": 0.3, "intercept": False, "unpenalized": [1]}),
        "weights": (X, y, {"weights": weights}),
        "counts": (X, y, {"weights": np.ceil(weights), "counts": True}),
        "groups": (X, y, {"groups": np.arange(n) % 15}),
        "missing values": (insert_missing_values(X, rng), y, {"missing": "impute", "weights": weights}),
        "missing values and inner folds": (
            insert_missing_values(X, rng),
            y,
            {"missing": "impute", "k": "cv", "cv": 4},
        ),
        "offset": (X, y + weights, {"offset": weights}),
        "inner splitter": (X, y, {"k": "cv", "cv": TimeSeriesSplit(3)}),
        "time series": (X, y, {"serial": True}),
        "bands": (X, y, {"bands": [0, 0, 0, 1, 1, 1]}),
        "smooth": (X, y, {"smooth": 1}),
        "bounds": (X, y, {"lower": 0}),
        "binomial": (
            insert_missing_values(X, rng),
            1.0 + (y > 0),
            {"family": "binomial", "missing": "impute"},
        ),
        "poisson": (
            X,
            rng.poisson(weights * np.exp(y / 3)),
            {"family": "poisson", "offset": np.log(weights)},
        ),
        "multinomial": (X, np.array(["a", "b", "c"])[np.digitize(y, [-0.5, 0.5])], {}),
    }[name]


COVERAGE_CASES = ["default", "weights", "counts", "groups", "missing values", "offset", "time series", "wide"]
TUNING_CASES = [
    "fixed k",
    "missing values and inner folds",
    "inner splitter",
    "bands",
    "smooth",
    "bounds",
    "heavy tails",
]
SHAPE_CASES = [
    "wide with missing values",
    "sparse",
    "sparse with missing values",
    "many targets",
    "targets share k",
    "targets with separate k",
]
FAMILIES = ["binomial", "poisson", "multinomial"]


@pytest.mark.parametrize(
    "name",
    [
        *COVERAGE_CASES,
        *TUNING_CASES,
        *SHAPE_CASES,
        "targets with bands",
        "targets with separate rows",
        *FAMILIES,
    ],
)
def test_predictions_match_explicit_refits(name):
    X, y, options = make_case(name)
    labels = np.arange(len(y)) % 3
    actual = rk.fit(X, y, **options).validate(labels).predictions
    expected = predict_by_refitting(X, y, make_split_pairs(labels), **options)
    if name == "targets with separate rows":
        expected[np.isnan(y)] = np.nan
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", COVERAGE_CASES)
def test_coverage_and_baselines_match_explicit_refits(name):
    X, y, options = make_case(name)
    pairs, weights = make_split_pairs(np.arange(len(y)) % 3), options.get("weights", np.ones(len(y)))
    v, is_covered = rk.fit(X, y, **options).validate(pairs, level=0.6), np.zeros(len(y))
    for m, test, offset in iter_fold_fits(X, y, pairs, options):
        weight_options = {"weights": weights[test]} if "weights" in options and name != "counts" else {}
        limits = m.predict_interval(X[test], 0.6, **offset, **weight_options)
        is_covered[test] = (limits["lower"] <= y[test]) & (y[test] <= limits["upper"])
    assert v.coverage == pytest.approx(np.average(is_covered, weights=weights if name == "counts" else None))
    for baseline, k in (("least squares", 0), ("mean", np.inf)):
        predicted, offset = predict_by_refitting(X, y, pairs, **options, k=k), options.get("offset", 0)
        expected = metrics.r2_score(y - offset, predicted - offset, sample_weight=weights)
        assert v.baselines.loc[baseline, "r2"] == pytest.approx(expected, abs=1e-8)


def test_scores_and_standard_errors_match_definitions():
    X, y, _ = make_data()
    v = rk.fit(X, y).validate()
    np.testing.assert_allclose(v.predictions, predict_by_refitting(X, y, list(KFold(10).split(X))), atol=1e-7)
    assert v.r2 == pytest.approx(metrics.r2_score(y, v.predictions))
    assert v.rmse == pytest.approx(metrics.root_mean_squared_error(y, v.predictions))
    assert v.correlation == pytest.approx(np.corrcoef(y, v.predictions)[0, 1])
    by_delta_method = np.std((y - v.predictions) ** 2, ddof=1) / np.sqrt(len(y)) / (2 * v.rmse)
    inflation = v.rmse**2 / np.mean(rk.fit(X, y).residuals ** 2)
    inflation *= 1 + 1.08 * stats.skew((y - v.predictions) ** 2) ** 2 / len(y)
    assert v.standard_errors["rmse"] == pytest.approx(inflation * by_delta_method, rel=0.03)
    with pytest.raises(NotAvailableError, match="gaussian fit has no auc"):
        _ = v.auc


def test_replicated_rows_do_not_reduce_standard_errors():
    X, y, _ = make_data(60)
    single = rk.fit(X, y, k=0.1).validate(5)
    replicate_indices = np.arange(60).repeat(4)
    grouped = rk.fit(X[replicate_indices], y[replicate_indices], k=0.1, groups=replicate_indices).validate(
        replicate_indices // 12
    )
    undeclared = rk.fit(X[replicate_indices], y[replicate_indices], k=0.1).validate(5)
    np.testing.assert_allclose(grouped.standard_errors, single.standard_errors, rtol=1e-6)
    assert undeclared.how.endswith("by units")
    np.testing.assert_allclose(undeclared.standard_errors, single.standard_errors, rtol=0.2)


def test_validation_auc_ties_rows_with_equal_predictors():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=200)
    y = rng.random(200) < 0.3 + 0.35 * x
    v = rk.fit(x[:, None], y, family="binomial").validate(5)
    assert v.auc == pytest.approx(metrics.roc_auc_score(y, x))
    assert v.baselines["auc"].iloc[0] == pytest.approx(v.auc)


def test_sorted_rows_and_classes_use_round_robin_folds():
    X, y, _ = make_data()
    X, y = X[np.argsort(y)], np.sort(y)
    round_robin = make_split_pairs(np.arange(len(y)) % 3)
    np.testing.assert_allclose(
        rk.fit(X, y).validate(3).predictions, predict_by_refitting(X, y, round_robin), atol=1e-7
    )
    classes = np.where(y > 1, "yes", "no")
    v = rk.fit(X, classes).validate(3)
    np.testing.assert_allclose(v.predictions, predict_by_refitting(X, classes, round_robin), atol=1e-6)
    ranking = np.empty(len(y))
    for train, test in round_robin:
        eta = rk.fit(X[train], classes[train]).predict(X, scale="link")
        ranking[test] = (eta[test] - eta.mean()) / eta.std()
    assert v.auc == pytest.approx(metrics.roc_auc_score(y > 1, ranking))
    assert v.log_loss == pytest.approx(metrics.log_loss(y > 1, v.predictions))
    assert v.baselines.loc["mean", "brier"] == pytest.approx(np.var(y > 1), rel=0.01)
    assert v.to_frame()["observed"].tolist() == classes.tolist()


def test_folds_of_table_sorted_by_factor_retain_all_levels():
    X, y, rng = make_data(120)
    site = np.arange(120) // 12
    table = pd.DataFrame({"x": X[:, 0], "site": site, "y": y + 4 * rng.normal(size=10)[site]})
    m, baseline = rk.fit("y ~ x + re(site)", data=table), rk.fit("y ~ x", data=table, serial=False)
    assert m.validate().r2 == pytest.approx(m.loo_r2, abs=0.02)
    assert rk.compare({"baseline": baseline, "sites": m}).scores.loc["r2", "sites"] == m.validate().r2
    assert rk.fit("y ~ x + re(site)", data=table, groups="site").validate(2).r2 < 0.2


def test_untested_rows_and_overlapping_test_sets():
    X, y, _ = make_data()
    m = rk.fit(X, y)
    forward = m.validate(TimeSeriesSplit(2))
    np.testing.assert_allclose(
        forward.predictions, predict_by_refitting(X, y, TimeSeriesSplit(2).split(X)), atol=1e-7
    )
    assert forward.n == 60
    assert "30 of the 90 rows" in forward.notes[0]

    assert "To judge forecasts" in rk.fit(X, y, serial=True).validate(2).notes[0]

    pairs = [(np.sort(a), b) for a, b in ShuffleSplit(4, test_size=0.5, random_state=0).split(X)]
    split_predictions = np.ma.masked_invalid([predict_by_refitting(X, y, [pair]) for pair in pairs])
    shuffled = m.validate(iter(pairs))
    np.testing.assert_allclose(shuffled.predictions, split_predictions.mean(axis=0).filled(np.nan), atol=1e-7)
    assert shuffled.rmse == pytest.approx(np.sqrt(((split_predictions - y) ** 2).mean()))
    repeated = m.validate(pairs + pairs)
    np.testing.assert_allclose(repeated.standard_errors, shuffled.standard_errors)


@pytest.mark.parametrize("make_cv", [lambda labels: labels, make_split_pairs, PredefinedSplit])
def test_explicit_inner_folds_are_restricted_to_training_rows(make_cv):
    X, y, _ = make_data()
    inner, outer = np.arange(90) % 4, np.arange(90) // 30
    v = rk.fit(X, y, k="cv", cv=make_cv(inner)).validate(outer)
    for train, test in make_split_pairs(outer):
        expected = rk.fit(X[train], y[train], k="cv", cv=inner[train]).predict(X[test])
        np.testing.assert_allclose(v.predictions[test], expected, atol=1e-7)


def test_streamed_file_and_dask_match_array(tmp_path, monkeypatch):
    import dask
    import dask.array as da

    X, y, rng = make_data(60, 3)
    X, y[5] = insert_missing_values(X, rng), np.nan
    options = {"groups": np.arange(60) // 4, "missing": "impute", "k": 0.1}
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    monkeypatch.setattr(files, "STREAMING_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(formats, "CHUNK_BYTES", 2500)
    expected = rk.fit(X, y, **options).validate(2)
    assert 5 not in expected.to_frame().index
    with dask.config.set(scheduler="synchronous"):
        for data in ((tmp_path / "rows.csv", "y"), (da.from_array(X, 30), y)):
            v = rk.fit(*data, **options).validate(2)
            np.testing.assert_allclose(v.predictions, expected.predictions, atol=1e-7)
            np.testing.assert_allclose(v.standard_errors, expected.standard_errors, atol=1e-7)
        assert v.coverage == expected.coverage


@pytest.mark.filterwarnings("ignore:.*level")
def test_level_absent_from_training_fold_is_unseen():
    X, y, rng = make_data()
    site = np.arange(90) // 10
    table = pd.DataFrame({"x": X[:, 0], "site": site.astype(str), "y": y + 3 * rng.normal(size=9)[site]})
    options, labels = {"categorical": "site", "serial": False}, np.arange(90) // 30
    v, is_covered = rk.fit("y ~ .", data=table, **options).validate(labels), []
    for train, test in make_split_pairs(labels):
        limits = rk.fit("y ~ .", data=table.iloc[train], **options).predict_interval(table.iloc[test])
        np.testing.assert_allclose(v.predictions[test], limits["prediction"], atol=1e-6)
        is_covered += table["y"].iloc[test].between(limits["lower"], limits["upper"]).tolist()
    assert v.coverage == np.mean(is_covered)


def test_bands_tuned_on_noise_have_low_validation_r2():
    rng = np.random.default_rng(1)
    m = rk.fit(rng.normal(size=(40, 40)), rng.normal(size=40), bands=np.arange(40) // 5)
    assert m.validate(4).r2 < 0.1
    assert "optimistic" in m.at(m.k).validate(4).notes[0]


def test_invalid_validation_requests_raise(tmp_path):
    X, y, _ = make_data()
    rk.fit(X, y).save(tmp_path / "model")
    with pytest.raises(NotAvailableError, match="Validation needs the training rows"):
        rk.load(tmp_path / "model").validate()
    with pytest.raises(InputError, match="one group on both sides"):
        rk.fit(X, y, groups=np.arange(90) % 9).validate(KFold(3))
    with pytest.raises(InputError, match="only one training group"):
        rk.fit(X, y, groups=np.arange(90) % 2).validate(2)
    with pytest.raises(InputError, match="fold 1: The response 'y' has no row of class 7"):
        rk.fit(X, np.r_[7, np.arange(89) % 3], family="multinomial").validate(np.arange(90) % 2)
