"""Statistics of a fit as functions of k.

Each has shape (len(ks), targets), or (len(ks), 1) if it does not depend on the target.
"""

import numpy as np

from ridgekit.backend.arrays import Floats, sum_squares
from ridgekit.datasets.layout import Layout
from ridgekit.errors import call_if_available
from ridgekit.inference import error_variance
from ridgekit.selection import criteria
from ridgekit.solvers.leave_one_out import compute_press_curve
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum
from ridgekit.theory.risk import Risk


def is_identified(spectrum: Spectrum, layout: Layout) -> bool:
    """Return whether the data determines every reported coefficient, except constant and fixed columns."""
    coordinates = spectrum.coordinates
    free_columns = np.setdiff1d(
        layout.reported_indices, np.r_[coordinates.constant_columns, coordinates.fixed_columns]
    )
    return spectrum.rank + len(coordinates.unpenalized_z) >= len(free_columns)


def compute_squared_norm(spectrum: Spectrum, ks: Floats) -> Floats:
    """Return ‖b(k)‖² = Σ(h·z/d)²."""
    return (spectrum.compute_shrinkage_factors(ks).T ** 2 / spectrum.eigenvalues) @ spectrum.z2


@np.errstate(divide="ignore", invalid="ignore")
def compute_r_squared(rss: Floats, tss: Floats) -> Floats:
    """Return 1 − rss/tss, rounded to 0 near zero: at k = ∞ the two differ only by rounding error."""
    r2 = 1 - rss / tss
    return np.where(np.abs(r2) < 1e-13, 0.0, r2)


def compute_fit_statistics(problem: Problem, ks: Floats) -> dict[str, Floats]:
    """Return the goodness of fit, the degrees of freedom and the selection criteria at each k."""
    spectrum = problem.spectrum
    rss, tss = spectrum.rss_ols + spectrum.compute_excess_rss(ks), problem.total_sum_squares
    df, sigma2 = spectrum.compute_effective_df(ks)[:, None], spectrum.compute_residual_variance(ks)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = {
            "df": df,
            "residual_df": spectrum.compute_residual_trace(ks)[:, None],
            "rss": rss,
            "sigma2": sigma2,
            "r2": compute_r_squared(rss, tss),
            "adjusted_r2": 1 - sigma2 * (spectrum.n - spectrum.coordinates.intercept) / tss,
            "f": spectrum.z2.sum(axis=0) / (spectrum.rank * sigma2),
            "gcv": criteria.compute_gcv(spectrum, ks).values,
        }
    if press := call_if_available(lambda: compute_press_curve(problem, ks)):
        statistics["press"] = np.add(*press)
    # A fit with RSS = 0 has an unbounded likelihood.
    statistics |= {
        "aic": np.where(rss > 0, criteria.compute_aic(spectrum, ks).values, -np.inf),
        "bic": np.where(rss > 0, criteria.compute_bic(spectrum, ks).values, -np.inf),
        "aicc": criteria.compute_aicc(spectrum, ks).values,
    }
    if spectrum.residual_df:
        statistics["cp"] = criteria.compute_cp(spectrum, ks).values
    return statistics


def compute_coefficient_statistics(spectrum: Spectrum, layout: Layout, ks: Floats) -> dict[str, Floats]:
    """Return the precision and norm of the coefficients, with the least-squares estimates for β and σ²."""
    if not spectrum.rank:
        return {}
    sigma2, eigenvalues = error_variance.estimate_ols_variance(spectrum), spectrum.eigenvalues
    risk = Risk.from_spectrum(spectrum, sigma2)
    variance, squared_bias = risk.compute_variance(ks), risk.compute_squared_bias(ks)
    # Ratios that are 0/0 at k = ∞ have converged to their limits at this k.
    finite_ks = np.minimum(ks, 1e20 * eigenvalues[0])
    # The eigenvalues of Cov b/σ², at `ks` and at `finite_ks`.
    cov_eigenvalues, finite_cov_eigenvalues = (
        (spectrum.compute_shrinkage_factors(grid) / spectrum.d[:, None]) ** 2 for grid in (ks, finite_ks)
    )
    min_eigenvalue = eigenvalues[-1] if is_identified(spectrum, layout) else 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "variance": variance,
            "squared_bias": squared_bias,
            "mse": variance + squared_bias,
            "efficiency": risk.compute_variance_reduction(ks) / squared_bias,
            "log_det": np.log(cov_eigenvalues).sum(axis=0)[:, None] + spectrum.rank * np.log(sigma2),
            "max_eigenvalue": np.outer(cov_eigenvalues.max(axis=0), sigma2),
            "length": np.sqrt(compute_squared_norm(spectrum, ks)),
            "condition_number": ((eigenvalues[0] + finite_ks) / (min_eigenvalue + finite_ks))[:, None],
            "m_scale": spectrum.compute_residual_factors(ks).sum(axis=0)[:, None],
            "isrm": sum_squares(finite_cov_eigenvalues / finite_cov_eigenvalues.mean(axis=0) - 1)[:, None],
        }
