"""Reference implementations of ridge regression from its definition, and generators of test data."""

import tempfile
from dataclasses import dataclass

import mpmath
import numpy as np
from scipy.signal import lfilter

import ridgekit as rk
from ridgekit.linalg import accumulation, scipy_blas
from ridgekit.linalg import gram_factorization as gram_module


@dataclass
class ExactSolution:
    intercept: float
    coef: np.ndarray
    column_norms: np.ndarray
    fitted: np.ndarray

    def compute_error(self, coef):
        """Return the maximum relative error of `coef` after standardization."""
        magnitude = np.abs(self.coef * self.column_norms).max()
        return np.abs((coef - self.coef) * self.column_norms).max() / (magnitude or 1.0)


@mpmath.workdps(120)
def solve_exactly(X, y, k, weights=None, intercept=True, scale=True, penalty_factors=1.0, towards=0.0):
    """Solve the penalized normal equations in 120 digits. k = 0 is their limit, the minimum-norm solution."""
    to_mpf = np.frompyfunc(lambda value: mpmath.mpf(float(value)), 1, 1)
    n, p = X.shape
    X, y, w = to_mpf(X), to_mpf(y), to_mpf(np.ones(n) if weights is None else weights)
    factors, towards = (to_mpf(np.broadcast_to(a, p)) for a in (penalty_factors, towards))
    x_mean, y_mean = (w @ X / w.sum(), w @ y / w.sum()) if intercept else (0 * X[0], 0)
    centered = X - x_mean
    gram = (centered.T * w) @ centered
    norms = np.array([mpmath.sqrt(value) for value in gram.diagonal()])
    is_varying = np.array(
        [len(set(column[w > 0])) > 1 if intercept else any(column[w > 0]) for column in X.T]
    )
    penalty = factors * (norms**2 if scale else 1)
    penalty *= k or mpmath.mpf(10) ** -50 * (1 if scale else min(norms[is_varying]) ** 2)
    scales = norms[is_varying]
    system = (gram + np.diag(penalty))[np.ix_(is_varying, is_varying)] / np.outer(scales, scales)
    rhs = ((centered.T * w) @ (y - y_mean) + penalty * towards)[is_varying] / scales
    coef = 0 * norms
    coef[is_varying] = np.array(list(mpmath.lu_solve(system.tolist(), rhs.tolist()))) / scales
    fitted_intercept = y_mean - x_mean @ coef
    return ExactSolution(
        float(fitted_intercept),
        coef.astype(float),
        norms.astype(float),
        (X @ coef + fitted_intercept).astype(float),
    )


def solve_augmented(X, y, k, weights=None, intercept=True, penalty_factors=1.0, towards=0.0, lengths=None):
    """Return the intercept and slopes from the augmented least-squares problem in float64."""
    n, p = X.shape
    w = np.ones(n) if weights is None else weights
    x_mean, y_mean = (w @ X / w.sum(), w @ y / w.sum()) if intercept else (np.zeros(p), 0.0)
    rows = (X - x_mean) * np.sqrt(w)[:, None]
    lengths = np.linalg.norm(rows, axis=0) if lengths is None else lengths
    sqrt_penalty = np.sqrt(k * np.broadcast_to(penalty_factors, p))
    design = np.vstack([rows / lengths, np.diag(sqrt_penalty)])
    coef = (
        np.linalg.lstsq(design, np.r_[(y - y_mean) * np.sqrt(w), sqrt_penalty * towards * lengths])[0]
        / lengths
    )
    return y_mean - x_mean @ coef, coef


def make_correlated_data(n, p, seed=0, rho=0.5, noise=1.0):
    """Return equicorrelated normal columns, and a response that is linear in them plus noise."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - rho) * rng.normal(size=(n, p)) + np.sqrt(rho) * rng.normal(size=(n, 1))
    return X, X @ rng.normal(size=p) / np.sqrt(p / 5) + noise * rng.normal(size=n)


def save_and_load(model, **options):
    """Return `model` after saving it with `options` and loading it."""
    with tempfile.TemporaryDirectory() as directory:
        model.save(f"{directory}/model", **options)
        return rk.load(f"{directory}/model")


def set_large_dimension(monkeypatch, dimension):
    """Make Gram matrices of at least `dimension` columns use SciPy's BLAS and the float32 start."""
    for module in (gram_module, scipy_blas, accumulation):
        monkeypatch.setattr(module, "LARGE_DIMENSION", dimension)


def make_difference_penalty(p, order):
    """Return the matrix S for which β'Sβ is the sum of squared differences of adjacent coefficients."""
    rows = np.diff(np.eye(p), order, axis=0)
    return rows.T @ rows


@mpmath.workdps(60)
def solve_quadratic_penalty(X, y, S, weights=None, intercept=True, towards=0.0):
    """Minimize Σw·(y − Xβ)² + (β − towards)'S(β − towards) in 60 digits. Return the intercept, then β."""
    to_mpf = np.frompyfunc(lambda value: mpmath.mpf(float(value)), 1, 1)
    X, y, S = to_mpf(X), to_mpf(y), to_mpf(S)
    w = to_mpf(np.ones(len(y)) if weights is None else weights)
    x_mean, y_mean = (w @ X / w.sum(), w @ y / w.sum()) if intercept else (0 * X[0], 0)
    weighted = (X - x_mean).T * w
    rhs = weighted @ (y - y_mean) + S @ to_mpf(np.broadcast_to(towards, len(S)))
    coef = np.array(list(mpmath.lu_solve((weighted @ (X - x_mean) + S).tolist(), rhs.tolist())))
    return np.r_[y_mean - x_mean @ coef, coef].astype(float)


def make_banded_data(n, sizes, deviations, seed=0, targets=None):
    """Return X, y and band labels. The coefficients of band j have standard deviation deviations[j]."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(size=(n, len(labels))) + 0.5 * rng.normal(size=(n, 1))
    beta = (rng.normal(size=(targets or 1, len(labels))) * np.asarray(deviations)[..., labels]).T
    y = X @ beta + rng.normal(size=(n, targets or 1))
    return X, y if targets else y[:, 0], labels


def make_clinic_table(n=300, levels=15, seed=0):
    """Return a table with a linear effect of x, a nonlinear one of age, and a random intercept by clinic."""
    rng = np.random.default_rng(seed)
    x, age, level = rng.normal(size=n), rng.uniform(20, 80, n), rng.integers(levels, size=n)
    y = 0.5 * x + np.sin(age / 8) + 0.8 * rng.normal(size=levels)[level] + 0.6 * rng.normal(size=n)
    return {"y": y, "x": x, "age": age, "clinic": np.array([f"c{i:02}" for i in level])}


def simulate_ar1(rng, rho, *shape):
    """Return stationary AR(1) columns of unit variance."""
    shocks = rng.normal(size=(shape[0] + 50, *shape[1:]))
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks, axis=0)[50:]


def compute_refitted_rmse(X, y, k, splits):
    errors = [y[test] - rk.fit(X[train], y[train], k=k).predict(X[test]) for train, test in splits]
    return np.sqrt(np.mean(np.concatenate(errors) ** 2))
