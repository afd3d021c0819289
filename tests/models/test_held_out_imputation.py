"""Held-out errors with imputed values, against refits that impute from their own training rows."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import log_loss

import ridgekit as rk
from ridgekit.solvers import solver
from ridgekit.solvers.folds import split_imputed_units


def make_data(n, p):
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(n, p))
    y = X[:, :3].sum(axis=1) + rng.normal(size=n)
    return np.where(rng.random(X.shape) < 0.3, np.nan, X), y


def predict_by_refitting(X, y, folds, **options):
    predictions = np.empty(len(y))
    for is_test in folds == np.unique(folds)[:, None]:
        imputed = np.where(np.isnan(X), np.nanmean(X[~is_test], axis=0), X)
        predictions[is_test] = rk.fit(imputed[~is_test], y[~is_test], **options).predict(imputed[is_test])
    return predictions


@pytest.mark.parametrize(
    ("shape", "group_size", "description"),
    [
        ((20, 4), None, "leave-one-out"),
        ((12, 30), None, "leave-one-out"),
        ((24, 4), 3, "leave-one-group-out"),
        ((120, 4), None, "10-fold cross-validation"),
    ],
)
def test_leave_out_error_matches_refits(shape, group_size, description):
    X, y = make_data(*shape)
    units, ks = np.arange(len(y)) // (group_size or 1), [2.0, 20.0]
    options = {"missing": "impute", "scale": False, "groups": units if group_size else None, "serial": False}
    m = rk.fit(X, y, k="loo", ks=ks, **options)
    folds = units if len(y) <= 100 else split_imputed_units(m._model.sample).cells
    expected = [np.mean((y - predict_by_refitting(X, y, folds, k=k, scale=False)) ** 2) for k in ks]
    np.testing.assert_allclose(m.curve.iloc[:, 0], expected)
    assert description in str(m.summary())
    assert m.held_out.how == description
    assert m.held_out.rmse**2 == pytest.approx(min(expected))
    assert m.loo_r2 == pytest.approx(1 - min(expected) / y.var())


def test_krylov_folds_match_refits(monkeypatch):
    monkeypatch.setattr(solver, "SPARSE_SPECTRUM_LIMIT", 5)
    (X, y), folds = make_data(60, 10), np.arange(60) % 3
    m = rk.fit(sparse.csr_array(X), y, k="cv", ks=[0.5], cv=folds, missing="impute")
    assert m.solver == "krylov"
    assert m.held_out.rmse**2 == pytest.approx(np.mean((y - predict_by_refitting(X, y, folds, k=0.5)) ** 2))


@pytest.mark.parametrize("k", ["auto", "loo", "cv"])
def test_glm_folds_match_refits(k):
    (X, y), groups = make_data(60, 4), np.arange(60) % 3
    y = 1.0 * (y > 3)
    m = rk.fit(X, y, k=k, ks=[0.05], groups=groups, family="binomial", missing="impute", penalty_factors=1)
    expected = log_loss(y, predict_by_refitting(X, y, groups, k=0.05, family="binomial"))
    assert m.curve.iloc[0, 0] == pytest.approx(2 * expected)
    assert m.held_out.log_loss == pytest.approx(expected)
    assert m.at(0.05).held_out.log_loss == pytest.approx(expected)


def test_rare_sparse_columns_have_the_error_of_new_rows(monkeypatch):
    """A column whose few values are small is scaled up, in a fold as in the full fit."""
    monkeypatch.setattr(solver, "SPARSE_SPECTRUM_LIMIT", 5)
    X = sparse.random_array((3000, 300), density=0.01, rng=0, format="csr")
    y, folds = np.random.default_rng(0).normal(size=3000), np.arange(300) // 60
    m, predictions = (
        rk.fit(X[:300], y[:300], k=1.0),
        predict_by_refitting(X[:300].toarray(), y[:300], folds, k=1.0),
    )
    assert m.held_out.rmse**2 == pytest.approx(np.mean((y[:300] - predictions) ** 2), rel=1e-4)
    assert max(m.held_out.r2, m.score(X[300:], y[300:]).r2) < -1
