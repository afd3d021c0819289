"""The rows stay on their device. Each transfer from array-api-strict's device to the host is recorded."""

import array_api_strict as xp
import numpy as np
import pytest

import ridgekit as rk

N, P = 30_000, 20
ROWS = np.arange(N)


def to_strict_device(values):
    return xp.asarray(values, device=xp.Device("device1"))


@pytest.fixture
def transfer_sizes(monkeypatch):
    sizes, from_dlpack = [], np.from_dlpack
    monkeypatch.setattr(
        np, "from_dlpack", lambda x, **options: sizes.append(x.size) or from_dlpack(x, **options)
    )
    return sizes


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": "loo"},
        {"cv": 5},
        {"missing": "drop"},
        {"missing": "impute", "cv": 3},
        {"serial": True},
        {"bands": np.arange(P) % 2},
        {"lower": 0},
        {"groups": ROWS % 12},
        {"groups": ROWS // 100, "unpenalized": [0], "k": 0},
    ],
    ids=lambda options: ", ".join(options),
)
def test_fit_and_intervals_keep_rows_on_device(transfer_sizes, seeded_rng, options):
    X = seeded_rng.normal(size=(N, P))
    y = X[:, 0] + seeded_rng.normal(size=N)
    X[5, 3] = np.nan if "missing" in options else 0.0
    m, expected = rk.fit(to_strict_device(X), to_strict_device(y), **options), rk.fit(X, y, **options)
    np.testing.assert_allclose(m.summary().to_frame(), expected.summary().to_frame(), rtol=1e-6)
    assert 0 < sum(transfer_sizes) < X.size / 4


@pytest.mark.parametrize("options", [{"missing": "impute"}, {"groups": ROWS % 12}], ids=", ".join)
def test_jackknife_plus_and_validation_keep_rows_on_device(transfer_sizes, seeded_rng, options):
    X = seeded_rng.normal(size=(N, 2 * P))
    y, X_new = X[:, 0] + seeded_rng.normal(size=N), X[-5:].copy()
    X[:900:7, 3] = np.nan if "missing" in options else 0.0
    m, expected = rk.fit(to_strict_device(X), y, **options), rk.fit(X, y, **options)
    for compute in (
        lambda m: m.predict_interval(X_new, method="jackknife+"),
        lambda m: m.validate(cv=2).rmse,
    ):
        np.testing.assert_allclose(compute(m), compute(expected), rtol=1e-7)
    assert 0 < sum(transfer_sizes) < X.size / 2


def test_irls_transfers_only_per_row_vectors(transfer_sizes, seeded_rng):
    X = seeded_rng.normal(size=(3000, P))
    y = X[:, 0] + seeded_rng.logistic(size=3000) > 0
    m, expected = rk.fit(to_strict_device(X), y, family="binomial"), rk.fit(X, y, family="binomial")
    np.testing.assert_allclose(m.summary().to_frame(), expected.summary().to_frame(), rtol=1e-6)
    assert 0 < max(transfer_sizes) <= len(X) * 3


@pytest.mark.parametrize("options", [{}, {"k": 0.1}, {"cv": 3, "ks": [0.01, 0.1, 1]}], ids=", ".join)
def test_multi_target_fit_transfers_coefficients_once(transfer_sizes, seeded_rng, options):
    X = seeded_rng.normal(size=(600, 150))
    Y = X @ seeded_rng.normal(size=(150, 1201)) + 10 * seeded_rng.normal(size=(600, 1201))
    m = rk.fit(to_strict_device(X), to_strict_device(Y), serial=False, **options)
    np.testing.assert_allclose(m.coef, rk.fit(X, Y, serial=False, **options).coef, atol=1e-7)
    assert sum(size % m.coef.size == 0 for size in transfer_sizes) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"cv": 3},
        {"k": "loo"},
        {"unpenalized": [0], "towards": 0.1, "cv": 3},
        {"intercept": False},
        {"k": "gcv"},
    ],
    ids=", ".join,
)
@pytest.mark.parametrize("shape", [(300, 10), (140, 200)])
def test_multi_target_device_fit_matches_host(seeded_rng, shape, options):
    X = seeded_rng.normal(size=shape)
    X[:, 2] = 4.0
    Y = X[:, :5].sum(axis=1, keepdims=True) + seeded_rng.normal(size=(len(X), 40))
    Y[:, 0] = X[:, 1]
    m = rk.fit(to_strict_device(X), to_strict_device(Y), **options)
    np.testing.assert_allclose(m.coef, rk.fit(X, Y, **options).coef, atol=1e-6)


def test_many_targets_stay_on_the_device(transfer_sizes, seeded_rng):
    X = seeded_rng.normal(size=(N, 10))
    Y = X[:, :1] + seeded_rng.normal(size=(N, 40))
    m = rk.fit(to_strict_device(X), to_strict_device(Y), serial=False)
    np.testing.assert_allclose(m.loo_r2, rk.fit(X, Y, serial=False).loo_r2)
    assert 0 < sum(transfer_sizes) < Y.size / 20


def test_wide_folds_transfer_kernels_instead_of_rows(transfer_sizes, seeded_rng):
    X = seeded_rng.normal(size=(500, 3000))
    y = X[:, :900].sum(axis=1) + seeded_rng.normal(size=500)
    options = {"k": "cv", "cv": 2, "serial": False}
    np.testing.assert_allclose(
        rk.fit(to_strict_device(X), y, **options).k, rk.fit(X, y, **options).k, rtol=1e-6
    )
    assert transfer_sizes
    assert max(transfer_sizes) <= len(X) ** 2
