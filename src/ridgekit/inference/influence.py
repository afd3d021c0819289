"""Residuals, leverage and influence of each row. At k = 0 these are R's measures for `lm`."""

import numpy as np

from ridgekit.backend.arrays import Floats, multiply_on_device, to_host
from ridgekit.datasets import Block
from ridgekit.inference import error_variance
from ridgekit.inference.target import TargetInference
from ridgekit.solvers.leave_one_out import UNIT_LEVERAGE_TOLERANCE, Observations
from ridgekit.solvers.projection import collect_projections
from ridgekit.solvers.spectrum import Projection


def compute_influence(inference: TargetInference) -> dict[str, Floats]:
    """Return each row's measures. With the hat matrix H and leave-one-out residual R = e/(1 − Hᵢᵢ):

    standardized = e/(σ·√((I − H)²)ᵢᵢ), and studentized the same with σ from least squares without the row;
    Cook's distance = ‖ŷ − ŷ₍ᵢ₎‖²/(df·σ²) = R²(H²)ᵢᵢ/(df·σ²);  DFFITS = Hᵢᵢ·R/(σ₍ᵢ₎·√(H²)ᵢᵢ).
    """
    problem, s = inference.problem, inference.spectrum
    read_rows, hat = Observations.make_reader(problem), s.compute_hat_eigenvalues(inference.k)
    sigma2 = error_variance.estimate_ols_variance(s)[0] if s.residual_df else inference.sigma2
    q, z, counts = s.q, s.z, problem.sample.counts  # only these are serialized for Dask workers
    g = s.compute_residual_factors(s.clip_to_positive(np.array([inference.k])))
    axis_weights = np.column_stack(
        [hat, hat**2, np.r_[np.zeros(s.q), g[:, 0] ** 2], np.arange(len(hat)) < s.q]
    )

    def process_chunk(rows: Projection, chunk: Block) -> list[Floats]:
        observed = read_rows(rows, chunk)
        sqrt_weights = np.ones(chunk.n) if chunk.weights is None or counts else np.sqrt(chunk.weights)
        sums = (
            to_host(a)
            for a in (
                multiply_on_device(observed.squared_basis, axis_weights),
                observed.residual,
                observed.one_minus_h0,
            )
        )
        return [np.column_stack([*observed.compute_residuals(q, g, z), *sums, sqrt_weights])]

    residual, one_minus_h, leverage, h2, g2, unpenalized, e0, one_minus_h0, sqrt_weights = (
        collect_projections(problem, process_chunk, "Measuring influence")[0].T
    )
    # A row with leverage 1 in the unpenalized columns cannot be predicted from the others.
    residual = np.where(unpenalized > 1 - UNIT_LEVERAGE_TOLERANCE, np.nan, residual)
    with np.errstate(divide="ignore", invalid="ignore"):
        loo_residual, residual_scale = residual / one_minus_h, np.sqrt(one_minus_h0 + g2)
        loo_rss = np.maximum(s.rss_ols[0] - np.where(one_minus_h0 > 0, e0**2 / one_minus_h0, 0.0), 0.0)
        loo_sigma = np.sqrt(loo_rss / (s.residual_df - 1)) if s.residual_df > 1 else np.nan
        return {
            "leverage": leverage,
            "loo_residual": loo_residual / sqrt_weights,
            "standardized": residual / residual_scale / np.sqrt(sigma2),
            "studentized": residual / residual_scale / loo_sigma,
            "cooks_distance": loo_residual**2 * h2 / (hat.sum() * sigma2),
            "dffits": leverage * loo_residual / np.sqrt(h2) / loo_sigma,
        }
