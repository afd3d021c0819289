"""Small data sets for generalized linear models, and a reference solver for their penalized fits."""

import numpy as np
from scipy import optimize, special

FAMILIES = ("binomial", "poisson", "multinomial")


def make_reference_data(n=60):
    """Return the data behind the reference values from R. It does not depend on a random generator."""
    i = np.arange(1.0, n + 1)
    u = np.modf(i[:, None] ** 2 * np.sqrt([2.0, 3.0, 5.0, 7.0, 11.0, 13.0]))[0]
    X = np.column_stack([4 * u[:, 0], 10 + u[:, 0] + u[:, 1], 30 * u[:, 2] ** 2])
    eta, trials = 0.6 * X[:, 0] - 0.05 * X[:, 2] - 0.7, 2 + np.floor(9 * u[:, 4])
    responses = {
        "binomial": 1.0 * (u[:, 3] < special.expit(eta)),
        "poisson": np.floor(-2 * np.exp(eta) * np.log(u[:, 3])),
        "multinomial": 1.0 * np.digitize(eta + special.logit(u[:, 3]), [-0.7, 0.9]),
        "shares": np.floor((trials + 1) * special.expit(eta + 2 * special.logit(u[:, 5]))) / trials,
    }
    return X, responses, trials


def simulate_glm_data(family, n=120, p=5, seed=0, strength=1.0):
    """Return correlated columns with different scales, and a response sampled from `family`."""
    rng = np.random.default_rng(seed)
    z = (rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1))) / 1.22
    eta = strength * z @ rng.standard_normal((p, 3)) / np.sqrt(p)
    if family == "multinomial":
        y = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    else:
        y = (
            rng.poisson(np.exp(eta[:, 0]))
            if family == "poisson"
            else rng.random(n) < special.expit(eta[:, 0])
        )
    return z * rng.uniform(0.5, 3, p) + rng.uniform(-2, 2, p), y.astype(float)


def compute_penalized_gradient(family, X, y, theta, S, weights=1.0, offset=0.0):
    """Return half the gradient of deviance + β'Sβ. `theta` has a column per class, intercepts first."""
    design = np.column_stack([np.ones(len(y)), X])
    eta = design @ theta + np.reshape(offset, (-1, 1))
    if family == "multinomial":
        residuals = special.softmax(eta, axis=1) - np.eye(theta.shape[1])[y.astype(int)]
    else:
        residuals = (np.exp if family == "poisson" else special.expit)(eta) - y[:, None]
    return design.T @ (residuals * np.reshape(weights, (-1, 1))) + np.pad(S, (1, 0)) @ theta


def solve_score_equations(family, X, y, S, weights=1.0, offset=0.0):
    """Return the θ at which `compute_penalized_gradient` is zero, solved by MINPACK."""
    shape = X.shape[1] + 1, 3 if family == "multinomial" else 1

    def evaluate_equations(flat_theta):
        theta = flat_theta.reshape(shape)
        half_gradient = compute_penalized_gradient(family, X, y, theta, S, weights, offset)
        return (half_gradient + theta.sum(axis=1, keepdims=True) * (family == "multinomial")).ravel()

    solution = optimize.root(evaluate_equations, np.zeros(shape).ravel(), method="lm", tol=1e-15)
    assert np.abs(solution.fun).max() < 1e-8
    return solution.x.reshape(shape)


def stack_parameters(fit):
    return np.column_stack([np.atleast_1d(fit.intercept), np.atleast_2d(fit.coef)]).T


def build_correlation_penalty(X, weights=None):
    """Return the penalty matrix of the correlation scale: the centered columns' squared norms."""
    weights = np.ones(len(X)) if weights is None else weights
    return np.diag(weights @ (X - np.average(X, axis=0, weights=weights)) ** 2)
