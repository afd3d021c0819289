"""Belsley's analysis, and the published measures that R's mctest collects."""

from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, sum_squares
from ridgekit.diagnostics.predictors import ScaledPredictors
from ridgekit.linalg.cross_products import CrossProducts, GramFactor, Mean

HIGH_BELSLEY_INDEX = 30.0
"""The condition index that indicates a strong dependency (Belsley, Kuh and Welsch 1980)."""


def build_uncentered_design(x: ScaledPredictors) -> ScaledPredictors:
    """Return Belsley's design: the intercept column, if any, then the uncentered columns of unit norm."""
    if not x.intercept:
        return x
    centered = x.form.products
    mean = Mean(np.r_[1.0, centered.x_mean.origin], np.r_[0.0, centered.x_mean.offset])
    gram_factor = GramFactor.from_matrix(np.column_stack([np.zeros(x.rank), x.gram_factor * x.column_norms]))
    empty_target = np.zeros((x.rank, 1)), np.zeros(1)
    products = CrossProducts(
        centered.n,
        centered.total_weight,
        mean,
        Mean.make_zero(1),
        gram_factor,
        *empty_target,
        np.r_[0.0, x.column_norms],
    )
    return ScaledPredictors(products, intercept=False)


def compute_variance_proportions(x: ScaledPredictors) -> Floats:
    """Return πᵢⱼ = Vⱼᵢ²/λᵢ divided by its sum over i (Belsley, Kuh and Welsch 1980).

    For a rank-deficient design, one final row represents all zero eigenvalues. In the limit its proportion
    is 1 for each column in an exact dependency.
    """
    proportions = (x.inverse_factor**2).T / x.vif
    return proportions if x.rank == x.p else np.vstack([proportions, np.isinf(x.vif)])


def _compute_response_statistics(x: ScaledPredictors) -> tuple[float, Floats, Floats]:
    """Return the response's R², its correlations rⱼ, and the decrease in R² without column j.

    That decrease is bⱼ²/(VIFⱼ·TSS).
    """
    spectrum = x.spectrum
    z = spectrum.z / np.sqrt(spectrum.total_sum_squares)
    correlations, slopes = spectrum.basis.apply_forward(
        np.hstack([z * spectrum.d[:, None], z / spectrum.d[:, None]])
    ).T
    return float(sum_squares(z)[0]), correlations, slopes**2 / x.vif


@np.errstate(divide="ignore", invalid="ignore")
def compute_overall_measures(x: ScaledPredictors, has_response: bool) -> dict[str, tuple[float, float]]:
    """Return the value of each measure of the design, and its customary threshold for collinearity."""
    from scipy.special import chdtri

    p, m, pair_count = x.p, x.spectrum.m, x.p * (x.p - 1) / 2
    log_det = np.log(x.eigenvalues).sum()
    is_testable = pair_count and p <= m
    varying_count = len(x.varying_columns)
    # Σ(λ − 1)² is the sum of the squared off-diagonal correlations, without forming the p × p matrix.
    off_diagonal = sum_squares(x.eigenvalues[:varying_count] - 1)
    measures = {
        "determinant": (np.exp(log_det), 0.01),
        "farrar_chi2": (
            -(m - (2 * p + 5) / 6) * log_det if is_testable else np.nan,
            chdtri(pair_count, 0.05),
        ),
        "red": (
            np.sqrt(off_diagonal / (varying_count * (varying_count - 1))) if varying_count > 1 else np.nan,
            0.5,
        ),
        "sum_inverse_eigenvalues": (x.vif.sum(), 5.0 * p),
    }
    if has_response:
        r2, _, r2_decreases = _compute_response_statistics(x)
        measures["theil"] = (r2 - r2_decreases.sum(), 0.5)
    return measures


@np.errstate(divide="ignore", invalid="ignore")
def compute_column_measures(x: ScaledPredictors, has_response: bool) -> dict[str, Any]:
    """Return the measures of each column.

    At full rank, the regression of a column on the others has df₁ = p − 1 and df₂ = n − p.
    """
    from scipy.special import fdtrc

    vif, r2 = x.vif, 1 - 1 / x.vif
    df1 = x.rank - np.isfinite(vif)
    df2 = x.spectrum.m - df1
    df_ratio = np.where((df1 > 0) & (df2 > 0), df2 / df1, np.nan)
    measures = {
        "vif": vif,
        "tolerance": 1 / vif,
        "r2": r2,
        "farrar_f": (vif - 1) * df_ratio,
        "farrar_p": fdtrc(df1, df2, (vif - 1) * df_ratio),
        "leamer": 1 / np.sqrt(vif),
        "ind1": 1 / (vif * df_ratio),
        "ind2": r2 / r2.mean(),
    }
    if has_response:
        response_r2, correlations, _ = _compute_response_statistics(x)
        measures |= {
            "cvif": vif * (1 - response_r2) / (1 - sum_squares(correlations)),
            "klein": r2 > response_r2,
        }
    return measures
