"""Covariance matrices of the reported slopes, each allowing for the penalty."""

from typing import get_args

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.backend.resources import require_memory
from ridgekit.backend.text import format_list
from ridgekit.backend.type_aliases import CovarianceKind
from ridgekit.datasets.layout import Layout
from ridgekit.errors import InputError, NotAvailableError, Option
from ridgekit.inference.error_variance import compute_conditional_sigma2
from ridgekit.inference.methods import check_non_negative
from ridgekit.inference.serial import check_max_lag
from ridgekit.inference.target import TargetInference
from ridgekit.solvers.contrasts import Combinations, Contrasts
from ridgekit.solvers.spectrum import Spectrum

_KINDS = get_args(CovarianceKind)


def _build_slope_contrasts(spectrum: Spectrum, layout: Layout) -> Contrasts:
    p = layout.column_count
    require_memory(32.0 * p * p, f"A {p:,} × {p:,} covariance", "`conf_int` and `summary` do not form it.")
    return Combinations.from_layout(layout)[1:].to_contrasts(spectrum)


def compute_sampling_covariance(spectrum: Spectrum, layout: Layout, k: float) -> Floats:
    """Return Cov/σ² at a fixed `k`: (R + kI)⁻¹R(R + kI)⁻¹. It excludes the bias."""
    sensitivity = _build_slope_contrasts(spectrum, layout).compute_sensitivity(spectrum, k)
    return sensitivity @ sensitivity.T


def _compute_posterior_covariance(spectrum: Spectrum, layout: Layout, k: float) -> Floats:
    """Return Cov/σ² given `k`: (R + kI)⁻¹. A direction in the null space keeps its prior variance, 1/k."""
    slopes = _build_slope_contrasts(spectrum, layout)
    factor = np.hstack([slopes.unpenalized, slopes.row_space / np.sqrt(spectrum.eigenvalues + k)])
    matrix = factor @ factor.T
    unidentified = np.flatnonzero((slopes.null_space > 0) & (slopes.null_space < np.inf))
    if len(unidentified):
        if not k:
            raise NotAvailableError(
                "The posterior variance is infinite at k = 0 for a rank-deficient design. Use k > 0."
            )
        a = Combinations.from_layout(layout).a[unidentified + 1] @ spectrum.coordinates.map_directions(
            np.eye(layout.column_count)
        )
        matrix[np.ix_(unidentified, unidentified)] += (
            a @ a.T - slopes.row_space[unidentified] @ slopes.row_space[unidentified].T
        ) / k
    return matrix


def compute_covariance(
    inference: TargetInference, kind: str, sigma2: float | None = None, max_lag: int | None = None
) -> Floats:
    """Return the slopes' covariance of this `kind`. `sigma2` replaces the estimated noise variance."""
    spectrum, layout, k = inference.spectrum, inference.problem.layout, inference.k
    check_max_lag(kind, max_lag)
    if kind not in _KINDS:
        raise InputError(f"There is no covariance {kind!r}. Choose {format_list(_KINDS, len(_KINDS), 'or')}.")
    check_non_negative("sigma2", sigma2)
    if kind == "sampling":
        sigma2 = inference.sigma2 if sigma2 is None else sigma2
        return sigma2 * compute_sampling_covariance(spectrum, layout, k)
    if kind == "posterior":
        sigma2 = compute_conditional_sigma2(spectrum, np.array([k]))[0, 0] if sigma2 is None else sigma2
        return sigma2 * _compute_posterior_covariance(spectrum, layout, k)
    if sigma2 is not None:
        raise InputError(
            Option("sigma2"),
            f" does not apply to the covariance {kind!r}, which is estimated from the residuals.",
        )
    sensitivity = _build_slope_contrasts(spectrum, layout).compute_sensitivity(spectrum, k)
    return inference.estimate_sandwich("cr1" if kind == "cluster" else kind, max_lag).compute_covariance(
        sensitivity
    )
