"""The coefficients from each container and solver, compared with a high-precision solution."""

import tempfile
from functools import cache

import array_api_strict as xp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from definitions import (
    make_banded_data,
    make_correlated_data,
    make_difference_penalty,
    save_and_load,
    set_large_dimension,
    solve_augmented,
    solve_exactly,
    solve_quadratic_penalty,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.optimize import lsq_linear

import ridgekit as rk
from ridgekit.datasets import block
from ridgekit.design import training
from ridgekit.io import files, formats
from ridgekit.solvers import solver

deterministic = settings(
    max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


def to_strict_device(values):
    return xp.asarray(np.array(values), device=xp.Device("device1"))


def fit_stream(X, y, k, weights=None, **options):
    streams = rk.Stream(**options), rk.Stream(**options)
    for i, rows in enumerate(np.split(np.arange(len(X)), [1, 2, len(X) // 2 + 2])):
        streams[i % 2].add(X[rows], y[rows], weights=None if weights is None else weights[rows])
    streams[0].merge(streams[1])
    return streams[0].fit(k=k)


def fit_dask(X, y, **options):
    import dask.array as da

    return rk.fit(da.from_array(X, chunks=(len(X) // 3 + 1, -1)), y, **options)


def fit_memory_map(X, y, **options):
    with tempfile.TemporaryFile() as file:
        copy = np.memmap(file, X.dtype, "w+", shape=X.shape)
        copy[:] = X
        return rk.fit(copy, y, **options)


def fit_with_scipy_blas(X, y, **options):
    """Fit as with thousands of columns, whose Gram matrix is accumulated by SciPy's BLAS."""
    with pytest.MonkeyPatch.context() as patch:
        set_large_dimension(patch, 2)
        patch.setattr(solver, "_MAX_SPECTRAL_DIMENSION", 999)
        m = rk.fit(X, y, **options)
        assert np.all(m.edf >= 0)  # computes the spectrum while the threshold is patched
    return m


def fit_from_float32(X, y, **options):
    """Fit as with thousands of columns, where a fixed k starts from a float32 Gram matrix."""
    with pytest.MonkeyPatch.context() as patch:
        set_large_dimension(patch, 2)
        patch.setattr(solver, "_MAX_SPECTRAL_DIMENSION", 0)
        return rk.fit(X, y, **options)


ROUTES = {
    "C order": lambda X, y, **o: rk.fit(np.ascontiguousarray(X), y, **o),
    "Fortran order": lambda X, y, **o: rk.fit(np.asfortranarray(X), y, **o),
    "strided": lambda X, y, **o: rk.fit(np.repeat(X, 2, axis=1)[:, ::2], y, **o),
    "memory map": fit_memory_map,
    "pandas": lambda X, y, **o: rk.fit(pd.DataFrame(X), y, **o),
    "polars": lambda X, y, **o: rk.fit(pl.from_numpy(X, orient="row"), y, **o),
    "at": lambda X, y, k, **o: rk.fit(X, y, k=1.0, **o).at(k),
    "targets": lambda X, y, **o: rk.fit(X, np.column_stack([y[::-1], y]), **o).target(1),
    "sparse": lambda X, y, **o: rk.fit(sp.coo_array(X), y, **o),
    "device": lambda X, y, **o: rk.fit(to_strict_device(X), to_strict_device(y), **o),
    "SciPy BLAS": fit_with_scipy_blas,
    "single precision": fit_from_float32,
    "stream": fit_stream,
    "dask": fit_dask,
}
REFINED_ROUTES = {"C order", "Fortran order", "strided", "pandas", "polars", "targets"}


@st.composite
def draw_case(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, p = draw(st.sampled_from([(40, 6), (25, 1), (60, 3), (12, 9), (9, 8), (8, 8), (6, 11), (3, 7)]))
    rank, ratio = min(n, p), 10.0 ** draw(st.sampled_from([0, 3, 6, 8, 11, 14]))
    left, right = (np.linalg.qr(rng.normal(size=(size, rank)))[0] for size in (n, p))
    X = left * np.geomspace(1, ratio**-0.5, rank) @ right.T * np.sqrt(n)
    y = X @ rng.normal(size=p) + draw(st.sampled_from([1.0, 1e-3, 1e-9])) * rng.normal(size=n)
    options = {"intercept": draw(st.booleans()) or draw(st.booleans()), "scale": draw(st.integers(0, 3)) > 0}
    if options["intercept"] and draw(st.booleans()):
        offset = 1e8 if ratio <= 1e6 else 100
        X, y = X + offset * rng.integers(-1, 2, p), y + offset
    if draw(st.booleans()):
        X *= 10.0 ** (rng.integers(-2, 3, p) * (1 if draw(st.booleans()) or not options["scale"] else 12))
    perturbation = draw(st.sampled_from([None, None, "copy", "constant", "float32", "sorted"]))
    if perturbation == "copy" and p > 2:
        X[:, -1] = -2 * X[:, 1]
    elif perturbation == "constant" and p > 2:
        X[:, -1] = 7.1
    elif perturbation == "float32" and (np.ptp(X, axis=0) > 1e-4 * np.abs(X).max(axis=0)).all():
        X = X.astype(np.float32)
    elif perturbation == "sorted":
        order = np.argsort(X[:, 0])
        X, y = X[order], y[order]
    if draw(st.booleans()):
        options["weights"] = np.exp(rng.normal(size=n)) * (np.arange(n) != 4)
    if p > 1 and draw(st.booleans()):
        options["penalty_factors"] = np.r_[draw(st.sampled_from([0.0, 3.0])), np.exp(rng.normal(size=p - 1))]
    if draw(st.integers(0, 3)) == 0:
        options["towards"] = rng.normal(size=p) / np.where(np.ptp(X, axis=0), np.ptp(X, axis=0), 1)
    return X, y, draw(st.sampled_from([0.0, 1e-10, 1e-5, 0.1, 50.0])), options


def compute_error_bound(X, y, k, expected, options):
    """Return the error of a backward-stable solver, ε·κ·(1 + κ·‖r‖/‖A‖‖b‖), with a margin."""
    w = options.get("weights", np.ones(len(X)))
    is_varying = expected.column_norms > 1e-60 * np.abs(X).max(axis=0)
    X, norms = X[:, is_varying].astype(float), expected.column_norms[is_varying]
    design = (
        (X - X[0] - w @ (X - X[0]) / w.sum() if options["intercept"] else X) * np.sqrt(w)[:, None] / norms
    )
    sqrt_penalty = np.sqrt(
        k * np.broadcast_to(options.get("penalty_factors", 1.0), len(is_varying))[is_varying]
    )
    d = np.linalg.svd(
        np.vstack([design, np.diag(np.minimum(sqrt_penalty / (1 if options["scale"] else norms), 1))])
    )[1]
    kappa = d[0] / d[d > 1e-14][-1]
    residual = np.linalg.norm(np.sqrt(w) * (y - expected.fitted)) / np.linalg.norm(
        expected.coef * expected.column_norms
    )
    # With unequal column norms, the minimum-norm solution depends on the last bit of the large columns.
    is_ambiguous = not options["scale"] and np.linalg.matrix_rank(design) < len(norms)
    min_norm_error = 1e-16 * kappa * is_ambiguous * (norms.max() / norms.min()) ** 2
    return 1e-14 * kappa * (1 + kappa * residual) + min_norm_error


@pytest.fixture
def small_blocks(monkeypatch):
    """Process small inputs like large ones: without a copy, and in several chunks."""
    monkeypatch.setattr(training, "_MAX_COPIED_CELLS", 0)
    monkeypatch.setattr(block, "CACHE_ELEMENTS", 1)


@pytest.mark.parametrize("route", ROUTES)
@deterministic
@given(draw_case())
def test_each_route_matches_high_precision_solution(small_blocks, route, case):
    X, y, k, options = case
    original, expected = X.copy(), solve_exactly(X, y, k, **options)
    m = ROUTES[route](X, y, k=k, **options)
    is_refined = route in REFINED_ROUTES and m.n > m.rank == X.shape[1]
    tolerance = 1e-9 if is_refined else 1e-9 + compute_error_bound(X, y, k, expected, options)
    assert expected.compute_error(m.coef) <= tolerance
    magnitude = (
        np.abs(y).max()
        + np.abs(expected.coef * expected.column_norms).max()
        * np.abs(X / np.where(expected.coef, expected.column_norms, np.inf)).max()
    )
    assert abs(m.intercept - expected.intercept) <= tolerance * magnitude
    np.testing.assert_array_equal(X, original)


def test_saturated_ill_conditioned_fit_is_accurate_at_positive_k():
    for rng in map(np.random.default_rng, range(20)):
        left, right = (np.linalg.qr(rng.normal(size=(size, 8)))[0] for size in (9, 8))
        X, y = left * np.geomspace(1, 1e-7, 8) @ right.T, rng.normal(size=9)
        assert solve_exactly(X, y, 0.1).compute_error(rk.fit(X, y, k=0.1).coef) <= 1e-11


def test_saturated_ill_conditioned_fit_is_backward_stable_without_refinement():
    """With p + 1 rows and no intercept, the centered columns are far worse conditioned than X itself."""
    options = {"intercept": False, "scale": False}
    for rng in map(np.random.default_rng, (319, 559)):
        left, right = (np.linalg.qr(rng.normal(size=(size, 8)))[0] for size in (9, 8))
        X = 3 * left * np.geomspace(1, 1e-7, 8) @ right.T
        y = X @ rng.normal(size=8) + 1e-9 * rng.normal(size=9)
        expected = solve_exactly(X, y, 0.0, **options)
        actual = ROUTES["device"](X, y, k=0.0, **options).coef
        assert expected.compute_error(actual) <= 2 * np.finfo(float).eps * np.linalg.cond(X)


@pytest.mark.parametrize("shape", [(400, 150), (120, 300)])
@pytest.mark.parametrize("route", ROUTES)
def test_larger_fit_with_all_options_matches_augmented_least_squares(route, shape):
    X, y = make_correlated_data(*shape)
    rng = np.random.default_rng(1)
    options = {
        "weights": rng.uniform(0.2, 2, shape[0]),
        "penalty_factors": np.r_[0, 0, rng.uniform(0.5, 2, shape[1] - 2)],
        "towards": rng.normal(size=shape[1]) / 10,
    }
    m = ROUTES[route](X + 50, y, k=0.03, **options)
    intercept, coef = solve_augmented(X + 50, y, 0.03, **options)
    np.testing.assert_allclose(np.r_[m.intercept, m.coef], np.r_[intercept, coef], rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("shape", [(90, 7), (25, 60)])
@pytest.mark.parametrize("route", [name for name in ROUTES if name not in ("at", "stream")])
def test_every_route_gives_the_same_statistics(small_blocks, route, shape):
    X, y = make_correlated_data(*shape)
    n = len(y)
    weights, groups = np.random.default_rng(2).uniform(0.5, 2, n), np.arange(n) // 3
    for options in ({}, {"k": "loo", "weights": weights}, {"cv": 4}, {"groups": groups, "unpenalized": [1]}):
        m, expected = ROUTES[route](X, y, **options), rk.fit(X, y, **options)
        for name in ("k", "coef", "edf", "sigma2", "r2", "loo_r2", "residuals", "leverage"):
            np.testing.assert_allclose(getattr(m, name), getattr(expected, name), rtol=1e-6, err_msg=name)
        np.testing.assert_allclose(m.summary().to_frame(), expected.summary().to_frame(), rtol=1e-6)
        np.testing.assert_allclose(m.cov("hc3"), expected.cov("hc3"), rtol=1e-5)
        for method in (None, "jackknife+"):
            actual, reference = (fit.predict_interval(X[:3], 0.7, method=method) for fit in (m, expected))
            np.testing.assert_allclose(actual, reference, rtol=1e-6)


@settings(deterministic, max_examples=25)
@given(draw_case())
def test_streamed_file_matches_high_precision_solution(tmp_path, monkeypatch, case):
    X, y, k, options = case
    monkeypatch.setattr(files, "STREAMING_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(formats, "CHUNK_BYTES", 500)
    pl.from_numpy(X.astype(float), orient="row").write_csv(tmp_path / "rows.csv")
    expected = solve_exactly(X, y, k, **options)
    m = rk.fit(tmp_path / "rows.csv", y, k=k, read={"header": 1}, **options)
    assert expected.compute_error(m.coef) <= 1e-9 + compute_error_bound(X, y, k, expected, options)


def test_predictions_stay_on_the_device():
    X, y = make_correlated_data(30, 4)
    m = rk.fit(to_strict_device(X.astype(np.float32)), y)
    predicted = m.predict(to_strict_device(X))
    assert predicted.device == xp.Device("device1")
    np.testing.assert_allclose(np.from_dlpack(predicted, device="cpu"), X @ m.coef + m.intercept)


@pytest.mark.parametrize("shape", [(300, 70), (30, 80)])
@pytest.mark.parametrize("k", ["auto", "loo", "cv"])
def test_pytorch_input_matches_numpy(shape, k):
    torch = pytest.importorskip("torch")
    X, y = make_correlated_data(*shape)
    Y = y[:, None] + np.random.default_rng(0).normal(size=(len(y), 6))
    m = rk.fit(torch.tensor(X, requires_grad=True), torch.tensor(Y), k=k)
    np.testing.assert_allclose(m.predict(torch.tensor(X)).numpy(), rk.fit(X, Y, k=k).predict(X), atol=1e-7)


@pytest.mark.parametrize("shape", [(300, 120), (120, 300)])
@pytest.mark.parametrize("intercept", [True, False])
def test_krylov_solver_matches_dense_fit(monkeypatch, shape, intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.2)
    X[:, 0] = 60_000 + 5_000 * rng.normal(size=shape[0])
    Y = X[:, 1:] @ rng.normal(size=(shape[1] - 1, 2)) + X[:, :1] / 5_000 + 3 * rng.normal(size=(shape[0], 2))
    options = {"weights": rng.uniform(0.5, 2, shape[0]), "unpenalized": [3], "intercept": intercept}
    dense = rk.fit(X, Y, k="cv", **options)
    monkeypatch.setattr(solver, "SPARSE_SPECTRUM_LIMIT", 50)
    m = rk.fit(sp.csr_matrix(X), Y, penalty_factors=1, **options)
    np.testing.assert_allclose(m.k, dense.k, rtol=1e-3)
    np.testing.assert_allclose(m.coef, dense.at(m.k).coef, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(m.target(1).r2, dense.at(m.k).r2[1])
    np.testing.assert_allclose(m.path([0.01, 1]).coef, dense.path([0.01, 1]).coef, rtol=1e-6, atol=1e-9)
    assert "no degrees of freedom" in m.notes[-1]
    with pytest.raises(ValueError, match="no affordable spectrum"):
        m.conf_int()


STRUCTURED_ROUTES = ROUTES | {
    "saved": lambda X, y, k, **o: save_and_load(rk.fit(X, y, k=1.0, **o), cross_products=True).at(k)
}


@cache
def make_structured_case(name, n):
    """Return X with 12 columns, y, k, the options, and the expected intercept and slopes."""
    rng = np.random.default_rng(n)
    X, y = make_correlated_data(n, 12)
    X, w, towards = X * rng.uniform(0.5, 2, 12) + 30, rng.uniform(0.3, 2, n), rng.normal(size=12) / 5
    squares = w @ (X - w @ X / w.sum()) ** 2
    options, penalty_factor = (
        {"weights": w, "towards": towards},
        rng.integers(-3, 4, size=(5, 7)).astype(float),
    )
    if name == "smooth":
        options |= {"smooth": 2, "unpenalized": [0]}
        S = block_diag(0, squares[1:].mean() * make_difference_penalty(11, 2))
    elif name == "smooth band":
        options |= {"bands": {"a": [4, 2, 0, 1, 3]}, "smooth": {"a": 1}, "scale": False, "intercept": False}
        S = np.eye(12)
        S[np.ix_([4, 2, 0, 1, 3], [4, 2, 0, 1, 3])] = make_difference_penalty(5, 1)
    elif name == "matrix":
        scales = 2.0 ** rng.integers(-6, 7, 12)
        S = block_diag(
            penalty_factor.T @ penalty_factor, 0, 3, make_difference_penalty(3, 1) + np.eye(3)
        ) * np.outer(scales, scales)
        options["penalty_matrix"] = sp.csr_array(S) if n < 12 else S
    elif name == "infinite factor":
        options["penalty_factors"] = np.r_[np.inf, 0, np.full(10, 2.0)]
        S = np.diag(np.r_[1e30, 0, 2 * squares[2:]])
    else:
        options |= {"lower": -0.1, "upper": np.r_[np.inf, np.full(11, 0.3)]}
        options |= {"smooth": 1} if name == "smooth bounds" else {}
        S = squares.mean() * make_difference_penalty(12, 1) if name == "smooth bounds" else np.diag(squares)
        eigenvalues, eigenvectors = np.linalg.eigh(S / 40)
        sqrt_penalty = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T
        rows, response = (np.sqrt(w) * (a - w @ a / w.sum()).T for a in (X, y))
        system = np.vstack([rows.T, sqrt_penalty]), np.r_[response, sqrt_penalty @ towards]
        coef = lsq_linear(*system, (-0.1, options["upper"]), method="bvls", tol=1e-14).x
        assert 0 < np.count_nonzero(np.isclose(coef, -0.1) | np.isclose(coef, 0.3)) < 12
        return X, y, 1 / 40, options, np.r_[w @ (y - X @ coef) / w.sum(), coef]
    return (
        X,
        y,
        0.25,
        options,
        solve_quadratic_penalty(X, y, S / 4, w, options.get("intercept", True), towards),
    )


@pytest.mark.parametrize("n", [40, 9])
@pytest.mark.parametrize(
    "name", ["smooth", "smooth band", "matrix", "infinite factor", "bounds", "smooth bounds"]
)
def test_each_route_solves_each_structured_problem(small_blocks, name, n):
    X, y, k, options, expected = make_structured_case(name, n)
    for route, fit in STRUCTURED_ROUTES.items():
        m = fit(X, y, k=k, **options)
        np.testing.assert_allclose(np.r_[m.intercept, m.coef], expected, rtol=1e-8, atol=1e-10, err_msg=route)


@pytest.mark.parametrize("n", [90, 25])
def test_each_route_selects_the_same_band_penalties(small_blocks, n):
    X, y, labels = make_banded_data(n, [4, 10, 20], [1, 0.3, 0])
    options = {"bands": labels, "smooth": {"1": 1}, "weights": np.linspace(0.5, 2, n), "k": "reml"}
    expected = rk.fit(X, y, **options)
    for route, fit in STRUCTURED_ROUTES.items():
        m = fit(X, y, **options)
        np.testing.assert_allclose(m.coef, expected.coef, atol=1e-5, err_msg=route)
        actual, reference = (model.variance_components(None)["share"] for model in (m, expected))
        np.testing.assert_allclose(actual, reference, atol=1e-5, err_msg=route)


def test_krylov_solver_with_smooth_band_matches_dense_fit(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 120)) * (rng.random((200, 120)) < 0.2)
    y = X @ np.sin(np.arange(120) / 5) + rng.normal(size=200)
    options = {"bands": {"lags": range(20)}, "smooth": {"lags": 2}, "k": 0.5}
    dense = rk.fit(X, y, **options)
    monkeypatch.setattr(solver, "SPARSE_SPECTRUM_LIMIT", 50)
    np.testing.assert_allclose(rk.fit(sp.csr_array(X), y, **options).coef, dense.coef, rtol=1e-6, atol=1e-9)
    for unsupported in ({"bands": options["bands"]}, {"lower": 0}):
        with pytest.raises(ValueError, match="Sparse data with more than"):
            rk.fit(sp.csr_array(X), y, **unsupported)
