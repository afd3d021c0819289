"""The cost of a fit, measured by counting calls instead of timing."""

import numpy as np
import pytest
from definitions import make_correlated_data

import ridgekit as rk
from ridgekit.backend import threads
from ridgekit.linalg import svd
from ridgekit.linalg.cross_products import GramFactor
from ridgekit.solvers import folds


def record_calls(monkeypatch, namespace, name):
    """Return a list that records the arguments of each call to the attribute `name` of `namespace`."""
    calls, function = [], getattr(namespace, name)
    monkeypatch.setattr(namespace, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


@pytest.mark.parametrize("count", [40, 400])
def test_folds_need_at_most_one_merge_each(monkeypatch, count):
    merges = record_calls(monkeypatch, folds, folds.merge_cross_products.__name__)
    rk.fit(*make_correlated_data(2000, 3), k="cv", cv=count)
    assert count / 2 < len(merges) < count


@pytest.mark.parametrize("options", [{}, {"cv": 3}])
@pytest.mark.parametrize(("rows", "expected"), [(20_000, 1), (200, 2)])
def test_blas_is_single_threaded_between_threaded_passes(monkeypatch, options, rows, expected):
    from threadpoolctl import threadpool_limits

    def get_blas_thread_count():
        return max(
            (library.num_threads for library in threads._get_blas_controller().lib_controllers), default=0
        )

    thread_counts, eigh = set(), np.linalg.eigh
    monkeypatch.setattr(
        np.linalg, "eigh", lambda gram: thread_counts.add(get_blas_thread_count()) or eigh(gram)
    )
    get_blas_thread_count()  # loads every BLAS
    with threadpool_limits(2):
        if get_blas_thread_count() != 2:
            pytest.skip("the thread count of this BLAS cannot be set")
        rk.fit(*make_correlated_data(rows, 30), **options)
        assert thread_counts == {expected}
        assert get_blas_thread_count() == 2


@pytest.mark.parametrize(("perturbation", "uses_direct_svd"), [(0.0, False), (1e-10, True)])
def test_only_exact_dependency_skips_direct_svd(monkeypatch, seeded_rng, perturbation, uses_direct_svd):
    svds, a = (
        record_calls(monkeypatch, svd.ScaledFactor, "compute_direct_svd"),
        seeded_rng.normal(size=(90, 30)),
    )
    a[:, 7] = a[:, :5].sum(axis=1) + perturbation * seeded_rng.normal(size=90)
    decomposition = svd.ScaledFactor(
        GramFactor.from_matrix(a), np.ones(30), np.linalg.norm(a, axis=0), np.zeros(30), 90
    ).compute_svd()
    assert bool(svds) == uses_direct_svd
    np.testing.assert_allclose(decomposition.d, np.linalg.svdvals(a)[: 29 + uses_direct_svd], atol=1e-13)
    np.testing.assert_allclose(
        np.linalg.norm(a @ decomposition.basis.matrix, axis=0), decomposition.d, atol=1e-13
    )
