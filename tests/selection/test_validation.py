"""Cross-validation from merged factors, compared with refitting each fold."""

from functools import cache

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from definitions import make_correlated_data, solve_augmented
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit

import ridgekit as rk
from ridgekit.selection import validation
from ridgekit.solvers import krylov, solver

KS = [1e-4, 0.03, 2.0]


def compute_refit_errors(X, y, k, pairs, weights, **options):
    """Return each fold's weighted squared error, and its weight."""
    fold_errors = []
    for train, test in pairs:
        intercept, coef = solve_augmented(X[train], y[train], k, weights[train], **options)
        fold_errors.append((weights[test] @ (y[test] - intercept - X[test] @ coef) ** 2, weights[test].sum()))
    return np.array(fold_errors).T


SPLITTERS = [
    KFold(5),
    KFold(20, shuffle=True, random_state=0),
    TimeSeriesSplit(4, gap=2),
    ShuffleSplit(6, test_size=0.2, train_size=0.6, random_state=0),
    RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
]


@pytest.mark.parametrize("splitter", SPLITTERS, ids=repr)
@pytest.mark.parametrize("p", [6, 90])
@pytest.mark.parametrize("intercept", [True, False])
def test_cv_curve_matches_refits(splitter, p, intercept):
    X, y = make_correlated_data(60, p)
    X += np.linspace(0, 3, 60)[:, None]
    weights = np.random.default_rng(0).uniform(0.5, 2, 60)
    options = {
        "intercept": intercept,
        "penalty_factors": np.r_[0, 2, np.ones(p - 2)],
        "towards": np.full(p, 0.1),
    }
    pairs = list(splitter.split(X))
    folds = [compute_refit_errors(X, y, k, pairs, weights, **options) for k in KS]
    for cv in (splitter, iter(pairs)):
        curve = rk.fit(X, y, k="cv", cv=cv, ks=KS, weights=weights, **options).curve
        np.testing.assert_allclose(
            curve.iloc[:, 0], [errors.sum() / sizes.sum() for errors, sizes in folds], rtol=1e-8
        )


@pytest.mark.parametrize("design", ["tall", "wide", "square folds", "equal eigenvalues", "strong signal"])
def test_multi_target_curves_match_single_target_curves(design):
    rng = np.random.default_rng(0)
    X = make_correlated_data(80, {"wide": 200, "square folds": 63}.get(design, 7))[0]
    if design == "equal eigenvalues":
        X = np.tile(scipy.linalg.hadamard(8)[:, 1:], (10, 1))
    Y = X @ rng.normal(size=(X.shape[1], 12)) * (1e5 if design == "strong signal" else 0.3)
    Y += rng.normal(size=Y.shape)
    options = {"cv": 5, "ks": np.geomspace(1e-9, 1e4, 14)}
    joint_fit = rk.fit(X, Y, **options)
    for j in range(12):
        np.testing.assert_allclose(joint_fit.target(j).curve, rk.fit(X, Y[:, j], **options).curve, rtol=1e-7)


def test_continuous_minimum_and_one_se_k_match_refits():
    X, y = make_correlated_data(50, 12, noise=2)
    m = rk.fit(X, y, cv=5)

    def compute_errors(k):
        return compute_refit_errors(X, y, k, KFold(5).split(X), np.ones(50))[0] / 10

    min_errors = compute_errors(m.k)
    assert min_errors.mean() < min(compute_errors(m.k * 1.001).mean(), compute_errors(m.k / 1.001).mean())
    assert compute_errors(m.k_1se).mean() == pytest.approx(
        min_errors.mean() + min_errors.std(ddof=1) / np.sqrt(5), rel=1e-5
    )
    assert rk.fit(X, y, k="cv-1se").k == m.k_1se


def test_one_fold_per_row_matches_refits():
    X, y = make_correlated_data(25, 4)
    expected = [compute_refit_errors(X, y, k, KFold(25).split(X), np.ones(25))[0].mean() for k in KS]
    np.testing.assert_allclose(rk.fit(X, y, cv=25, ks=KS).curve.iloc[:, 0], expected)


@pytest.mark.parametrize("closed_form", [True, False])
@pytest.mark.parametrize("p", [5, 80])
def test_leave_group_out_matches_refits(monkeypatch, closed_form, p):
    monkeypatch.setattr(validation, "_is_closed_form_cheaper", lambda *_: closed_form)
    X, y = make_correlated_data(60, p)
    rng = np.random.default_rng(0)
    groups, weights = (
        rng.permutation(np.repeat(np.arange(8), [1, 2, 2, 5, 5, 10, 15, 20])),
        rng.uniform(0.5, 2, 60),
    )
    options = {"penalty_factors": np.r_[0 if closed_form else 2, np.ones(p - 1)]}
    column_norms = np.sqrt(weights @ (X - weights @ X / weights.sum()) ** 2)
    pairs = [(groups != g, groups == g) for g in range(8)]
    expected = [
        compute_refit_errors(X, y, k, pairs, weights, lengths=column_norms, **options)[0].sum() for k in KS
    ]
    m = rk.fit(X, y, groups=[f"g{g}" for g in groups], weights=weights, ks=KS, **options)
    np.testing.assert_allclose(m.curve.iloc[:, 0] * weights.sum(), expected, rtol=1e-8)


@cache
def make_replicated_data(seed):
    """Return 240 samples with 3 replicates each, and the groups of the first 40, which are for training."""
    rng = np.random.default_rng(seed)
    scores, loadings = rng.normal(size=(240, 8)), rng.normal(size=(8, 1000))
    samples = scores @ loadings + 2 * rng.normal(size=(240, 1000))
    X = np.repeat(samples, 3, axis=0) + 0.2 * rng.normal(size=(720, 1000))
    return X, np.repeat(scores[:, 0] + 0.3 * rng.normal(size=240), 3), np.arange(120) // 3


@pytest.mark.parametrize("cv", [None, 10, GroupKFold(10)], ids=repr)
def test_replicated_measurements_do_not_leak(cv):
    errors = []
    for X, y, groups in map(make_replicated_data, range(8)):
        m = rk.fit(X[:120], y[:120], groups=groups, cv=cv)
        errors.append([m.curve.iloc[:, 0].min(), np.mean((m.predict(X[120:]) - y[120:]) ** 2)])
    estimated_rmse, test_rmse = np.sqrt(np.mean(errors, axis=0))
    assert estimated_rmse == pytest.approx(test_rmse, rel=0.15)


def test_splitter_that_splits_a_group_is_rejected():
    X, y, groups = make_replicated_data(0)
    with pytest.raises(ValueError, match="one group on both sides"):
        rk.fit(X[:120], y[:120], groups=groups, cv=ShuffleSplit(2, random_state=0))


def test_split_indices_include_zero_weight_rows():
    X, y = make_correlated_data(40, 3)
    weights = (np.arange(40) % 4 > 0).astype(float)
    pairs = list(KFold(4).split(X))
    expected = [compute_refit_errors(X, y, k, pairs, weights)[0].sum() / 30 for k in KS]
    np.testing.assert_allclose(rk.fit(X, y, cv=pairs, ks=KS, weights=weights).curve.iloc[:, 0], expected)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (1, "between 2 and the number of rows"),
        ([], "no splits"),
        ([([0, 1, 2], [2, 3])], "both trained on and tested"),
        ([([0, 1, 2], [40])], "row 40, which is not in the data"),
        ("five", "must be a number of folds"),
    ],
)
def test_invalid_cv_is_rejected(cv, message):
    with pytest.raises(ValueError, match=message):
        rk.fit(*make_correlated_data(40, 3), cv=cv)


@pytest.mark.parametrize("max_vectors", [300, 12])
def test_sparse_columns_of_unequal_norm_are_preconditioned(seeded_rng, monkeypatch, max_vectors):
    """Davidson's method falls back to Lanczos when it exceeds `max_vectors`."""
    X = sp.random_array((600, 200), density=0.1, rng=seeded_rng) @ sp.diags_array(np.geomspace(1, 100, 200))
    y = X @ seeded_rng.normal(size=200) + 30 * seeded_rng.normal(size=600)
    options = {"cv": 5, "scale": False, "unpenalized": [3]}
    expected, lanczos_calls, lanczos = rk.fit(X.toarray(), y, **options), [], krylov.iterate_lanczos

    def record_lanczos(*args):
        lanczos_calls.append(True)
        yield from lanczos(*args)

    monkeypatch.setattr(solver, "_MIN_KRYLOV_FOLD_DIMENSION", 100)
    monkeypatch.setattr(krylov, "_MAX_DAVIDSON_VECTORS", max_vectors)
    monkeypatch.setattr(krylov, "iterate_lanczos", record_lanczos)
    m = rk.fit(X, y, **options)
    assert bool(lanczos_calls) == (max_vectors == 12)
    assert_allclose([m.k, m.k_1se], [expected.k, expected.k_1se], rtol=1e-5)


@pytest.mark.parametrize("response_scale", [1.0, 1e-60])
def test_leave_one_out_for_more_targets_than_columns(seeded_rng, response_scale):
    X, weights = make_correlated_data(60, 5)[0], seeded_rng.uniform(0.5, 2, 60)
    X[7] *= 30  # its leverage is near one
    Y, ks = (
        response_scale * (X @ seeded_rng.normal(size=(5, 40)) + seeded_rng.normal(size=(60, 40))),
        np.geomspace(1e-6, 100, 12),
    )
    m = rk.fit(X, Y, k="loo", ks=ks, weights=weights, scale=False, unpenalized=[0])
    pairs, options = list(KFold(60).split(X)), {"penalty_factors": [0, 1, 1, 1, 1], "lengths": np.ones(5)}
    for j in (0, 39):
        expected = [
            compute_refit_errors(X, Y[:, j], k, pairs, weights, **options)[0].sum() / weights.sum()
            for k in ks
        ]
        assert_allclose(m.target(j).curve.iloc[:, 0], expected, rtol=1e-11)


def test_krylov_folds_match_spectral_folds(seeded_rng, monkeypatch):
    X = sp.random_array((400, 150), density=0.1, rng=seeded_rng)
    y = X @ seeded_rng.normal(size=150) + seeded_rng.normal(size=400)
    expected = rk.fit(X.toarray(), y, cv=5)
    monkeypatch.setattr(solver, "_MIN_KRYLOV_FOLD_DIMENSION", 100)
    m = rk.fit(X, y, cv=5)
    assert_allclose([m.k, m.k_1se, m.edf], [expected.k, expected.k_1se, expected.edf], rtol=1e-5)
