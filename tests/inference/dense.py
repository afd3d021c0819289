"""A reference implementation of ridge inference, by dense matrices and refits, and its test designs."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse, stats

import ridgekit as rk


@dataclass
class Case:
    """`x` is the numeric design. `table`, if any, is the input of `fit`, followed by the new rows."""

    x: np.ndarray
    y: np.ndarray
    new: np.ndarray
    groups: np.ndarray
    options: dict = field(default_factory=dict)
    container: object = np.asarray
    table: pd.DataFrame | None = None
    level_count: int = 0
    """The number of trailing columns that are the indicators of a factor."""

    def fit(self, k, grouped=False):
        x = self.container(self.x) if self.table is None else self.table[: len(self.x)]
        return rk.fit(x, self.y, k=k, groups=self.groups if grouped else None, **self.options)

    @property
    def new_rows(self):
        return self.container(self.new) if self.table is None else self.table[len(self.x) :]


def make_case(n=30, p=5, seed=0, **options):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(n + 4, p)) + rng.normal(size=(n + 4, 1))) * rng.uniform(0.5, 3, p) + rng.normal(
        size=p
    )
    y = 2 + x[:n] @ rng.normal(size=p) / np.sqrt(p) + rng.normal(size=n)
    return Case(x[:n], y, x[n:], np.r_[np.arange(8), rng.integers(8, size=n - 8)], options)


def _transform_columns(case, transform):
    all_rows = transform(np.vstack([case.x, case.new]))
    case.x, case.new = all_rows[: len(case.x)], all_rows[len(case.x) :]
    return case


def _make_sparse(case):
    case.container = sparse.csr_array
    return _transform_columns(case, lambda x: x * (np.random.default_rng(1).random(x.shape) < 0.6))


def _add_factor(case):
    codes = np.random.default_rng(2).permutation(len(case.x) + 4) % 3
    case.table = (
        pd.DataFrame(np.vstack([case.x, case.new])).add_prefix("x").assign(f=np.array([*"abc"])[codes])
    )
    case.level_count = 3
    return _transform_columns(case, lambda x: np.hstack([x, np.eye(3)[codes]]))


_WEIGHTS = np.random.default_rng(3).uniform(0.3, 3, 30)
_COMBINED_OPTIONS = {"weights": _WEIGHTS, "unpenalized": [1], "towards": [0.3, 0, -1, 0.5, 0]}

TALL = {
    "default": make_case(),
    "weights": make_case(weights=_WEIGHTS),
    "unpenalized": make_case(unpenalized=[0, 3]),
    "all unpenalized": make_case(unpenalized=range(5)),
    "penalty factors": make_case(penalty_factors=[1, 0.2, 5, 0, 2]),
    "towards": make_case(towards=[1, -1, 0.5, 0, 2]),
    "no intercept": make_case(intercept=False),
    "unscaled": make_case(scale=False),
    "all options": make_case(**_COMBINED_OPTIONS, penalty_factors=[2, 1, 0.5, 1, 3]),
    "all options, no intercept": make_case(**_COMBINED_OPTIONS, intercept=False, scale=False),
    "sparse": _make_sparse(make_case(**_COMBINED_OPTIONS)),
    "one column": make_case(p=1),
}
SHORT = {
    "factor": _add_factor(make_case(weights=_WEIGHTS)),
    "lost rank": _transform_columns(make_case(), lambda x: np.column_stack([x, x[:, 0] + x[:, 1]])),
    "lost rank, unpenalized": _transform_columns(
        make_case(unpenalized=[0]), lambda x: np.column_stack([x, x[:, 0] - x[:, 1]])
    ),
}
WIDE = {
    "wide": make_case(p=45),
    "square": make_case(p=29),
    "wide, all options": make_case(
        p=45, weights=_WEIGHTS, unpenalized=[1, 7], towards=np.linspace(-0.2, 0.2, 45)
    ),
    "wide, no intercept": make_case(p=45, intercept=False, scale=False),
    "wide, sparse": _make_sparse(make_case(p=45, weights=_WEIGHTS, unpenalized=[2])),
}
CASES = TALL | SHORT | WIDE


class DenseReference:
    """θ = (intercept, slopes) minimizes ‖√w(y − Aθ)‖² + k·Σ penaltyⱼ·(θⱼ − towardsⱼ)²."""

    def __init__(self, case):
        options, (n, p) = case.options, case.x.shape
        self.n, self.groups, self.weights = n, case.groups, options.get("weights", np.ones(n))
        intercept_count = int(options.get("intercept", True))
        squared_norms = self.weights @ (case.x - intercept_count * np.average(case.x, 0, self.weights)) ** 2
        if case.level_count:
            squared_norms[-case.level_count :] = squared_norms[-case.level_count :].mean()
        penalty = (squared_norms if options.get("scale", True) else np.ones(p)) * options.get(
            "penalty_factors", 1
        )
        penalty[list(options.get("unpenalized", ()))] = 0
        self.penalty = np.r_[np.zeros(intercept_count), penalty]
        self.towards = np.r_[np.zeros(intercept_count), options.get("towards", np.zeros(p))]
        self.sqrt_weights = np.sqrt(self.weights)
        self.a = self.sqrt_weights[:, None] * np.column_stack([np.ones((n, intercept_count)), case.x])
        self.y = self.sqrt_weights * case.y
        self.new = np.column_stack([np.ones((len(case.new), intercept_count)), case.new])
        self.reported = np.eye(intercept_count + p)
        if case.level_count:
            self.reported[[0, *range(1 - case.level_count, 0)], -case.level_count] = [
                1,
                *[-1] * (case.level_count - 1),
            ]
            self.reported = np.delete(self.reported, -case.level_count, axis=0)
        self.slopes = self.reported[intercept_count:]
        self.is_unpenalized = self.penalty == 0
        self.m, self.nu = n - self.is_unpenalized.sum(), n - np.linalg.matrix_rank(self.a)

    def compute_smoother(self, k, rows=slice(None)):
        """Return the matrix that maps y − A·towards to θ − towards."""
        a = self.a[rows]
        if k == np.inf:
            return np.linalg.pinv(a * self.is_unpenalized)
        if k == 0:
            return np.linalg.pinv(a, rcond=1e-11)
        return np.linalg.solve(a.T @ a + k * np.diag(self.penalty), a.T)

    def compute_theta(self, k, rows=slice(None)):
        return self.towards + self.compute_smoother(k, rows) @ (self.y - self.a @ self.towards)[rows]

    def compute_hat_matrix(self, k):
        return self.a @ self.compute_smoother(k)

    def compute_residuals(self, k):
        return self.y - self.a @ self.compute_theta(k)

    def refit_without_each(self, k, labels):
        """Return θ from a refit without each label's rows, with the column scales fixed."""
        return np.array([self.compute_theta(k, labels != label) for label in np.unique(labels)])

    def compute_held_out_errors(self, k, labels):
        return self.y - (self.a * self.refit_without_each(k, labels)[labels]).sum(axis=1)

    def compute_jackknife(self, k, labels):
        change = self.refit_without_each(k, labels) - self.compute_theta(k)
        return change.T @ change

    def compute_penalized_rss(self, k):
        return (
            np.sum(self.compute_residuals(k) ** 2)
            + k * self.penalty @ (self.compute_theta(k) - self.towards) ** 2
        )

    def invert_penalized_gram(self, k):
        return np.linalg.inv(self.a.T @ self.a + k * np.diag(self.penalty))

    @cached_property
    def contrasts(self):
        """An orthonormal basis of the responses that the unpenalized columns cannot explain."""
        return (
            np.linalg.svd(self.a[:, self.is_unpenalized])[0][:, self.is_unpenalized.sum() :]
            if self.is_unpenalized.any()
            else np.eye(self.n)
        )

    @cached_property
    def kernel(self):
        z = self.contrasts.T @ self.a[:, ~self.is_unpenalized] / np.sqrt(self.penalty[~self.is_unpenalized])
        return z @ z.T

    def compute_log_likelihood(self, k):
        """Return the REML log-likelihood of y ~ N(A·towards, σ²(I + ZZ'/k)), with σ² profiled out."""
        y, v = self.contrasts.T @ (self.y - self.a @ self.towards), np.eye(self.m) + self.kernel / k
        return -np.linalg.slogdet(v)[1] / 2 - self.m / 2 * np.log(y @ np.linalg.solve(v, y))

    @cached_property
    def posterior_of_k(self):
        if self.is_unpenalized.all():
            return [(1.0, 1.0)]
        ks, log_densities = np.exp(np.arange(-17.0, 24.0, 0.4)), []
        for k in ks:
            h = np.linalg.solve(self.kernel + k * np.eye(self.m), self.kernel)
            centered_hat = h - np.trace(h) / self.m * np.eye(self.m)
            log_densities.append(self.compute_log_likelihood(k) + np.log(np.sum(centered_hat**2)) / 2)
        weights = np.exp(log_densities - np.max(log_densities))
        return list(zip(ks, weights / weights.sum(), strict=True))

    @cached_property
    def sigma2(self):
        if self.nu:
            return np.sum(self.compute_residuals(0) ** 2) / self.nu
        return sum(w * self.compute_penalized_rss(k) for k, w in self.posterior_of_k) / self.m

    def is_identified(self, rows):
        return np.abs(rows @ self.compute_smoother(0) @ self.a - rows).max(axis=1) < 1e-8


def compute_quadratic_forms(rows, matrix):
    return np.einsum("ij,jk,ik->i", rows, matrix, rows)


def compute_limits(center, variance, df, level=0.95):
    half_width = stats.t.ppf((1 + level) / 2, df) * np.sqrt(variance)
    return np.column_stack([center, center - half_width, center + half_width])


def assert_close(actual, expected, tolerance=1e-8, label=""):
    """Assert equality to `tolerance` times the largest entry, with NaN at the same indices."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale + 1e-300, err_msg=label)
