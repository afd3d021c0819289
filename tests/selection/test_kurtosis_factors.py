"""The default penalty for rare and heavy-tailed columns."""

import dask.array as da
import numpy as np
import pytest
from definitions import make_correlated_data, save_and_load
from numpy.testing import assert_allclose
from scipy import sparse, stats

import ridgekit as rk


def make_word_counts(rng, n, p=60):
    """Return word counts, most of them rare, and a response that depends on the 10 most frequent."""
    X = rng.poisson(2.0 / np.arange(1, p + 1) ** 1.5, (n, p)).astype(float)
    return X, X[:, :10] @ np.resize([1.0, -1.0], 10) + rng.normal(size=n)


def test_kurtosis_factors_reduce_test_error_on_rare_columns():
    errors = np.zeros(2)
    for rng in np.random.default_rng(0).spawn(12):
        (X, y), (new_X, new_y) = make_word_counts(rng, 120), make_word_counts(rng, 1000)
        errors += [np.mean((rk.fit(X, y, penalty_factors=f).predict(new_X) - new_y) ** 2) for f in (None, 1)]
    assert errors[0] < 0.95 * errors[1]


def test_factors_equal_kurtosis_over_three_for_every_container(seeded_rng):
    X, y = make_word_counts(seeded_rng, 3200)
    X, y = X[:, X.std(axis=0) > 0] + 1e6 * (np.arange(np.count_nonzero(X.std(axis=0))) == 0), y
    expected, stream = np.maximum(stats.kurtosis(X, fisher=False) / 3, 1), rk.Stream()
    for rows in np.array_split(np.arange(3200), [5, 40, 900]):
        stream.add(X[rows], y[rows])
    dense = rk.fit(X, y)
    other_fits = (
        rk.fit(sparse.csr_array(X), y),
        rk.fit(da.from_array(X, (700, -1)), y),
        stream.fit(),
        save_and_load(dense),
    )
    for m in (dense, *other_fits):
        assert_allclose(m.penalty_factors, expected, 1e-7)
        assert_allclose(m.coef, rk.fit(X, y, k=m.k, penalty_factors=expected).coef, 1e-6, 1e-9)


def test_fixed_k_retains_factors_and_rule_resets_them(seeded_rng):
    X, y = make_word_counts(seeded_rng, 120)
    m = rk.fit(X, y)
    assert m.penalty_factors.max() > 10
    assert_allclose(m.at(m.k).coef, m.coef)
    assert_allclose(m.path([m.k]).coef[0], m.coef)
    assert_allclose(m.at("gcv").coef, rk.fit(X, y, k="gcv").coef)
    assert_allclose(m.at(1.0).at("gcv").at("auto").coef, m.coef)
    assert_allclose(m.compare_rules(["auto", "gcv"]).k, [m.k, m.at("gcv").k])


@pytest.mark.parametrize("options", [{"k": 0.5}, {"k": "loo"}, {"scale": False}, {"penalty_factors": 1}])
def test_only_default_options_estimate_factors(seeded_rng, options):
    assert (rk.fit(*make_word_counts(seeded_rng, 120), **options).penalty_factors == 1).all()


def test_unpenalized_and_light_tailed_columns_keep_their_factors(seeded_rng, longley, cement):
    assert rk.fit(*make_word_counts(seeded_rng, 120), unpenalized=[9]).penalty_factors["x9"] == 0
    for m in (rk.fit(longley, "Employed"), rk.fit(cement, "y"), rk.fit(*make_correlated_data(30, 2000))):
        assert (m.penalty_factors == 1).all()
