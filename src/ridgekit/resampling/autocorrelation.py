"""The autocorrelation of least-squares residuals: its significance, its size and its range."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    compute_dct,
    concatenate_arrays,
    cross_multiply,
    get_namespace,
    multiply_on_device,
    scale_along_axis,
    select_along_axis,
    sum_squares,
    to_device,
    to_host,
)
from ridgekit.resampling.screening import ScreenedRows, select_evenly

_ALTERNATIVE_DECAYS = (0.0, 0.8)
"""The tests weight lag l by decay^(l − 1). Lag 1 alone misses a slow drift under rough noise."""

_MAX_EFFECTIVE_PERIODS = 400
"""Longer series are tested as if they had this length, so that a negligible correlation does not count."""

_MAX_CORRELATION = 0.99

_MIN_PERIODS_PER_COLUMN = 8
"""More smooth columns would absorb all the slow variation of the response, and with it the evidence."""


class Autocorrelation(NamedTuple):
    z_score: float = 0.0
    """Against independent errors."""
    min_correlation: float = 0.0
    """The lag-1 correlation, corrected for the bias that fitting causes, minus two standard errors.

    For a panel it is at least the correlation within a period, minus two standard errors.
    """
    correlation_range: float = 1.0
    """1 + 2Σρ(l): the number of periods that carry the information of one independent period."""


def _build_basis(rows: ScreenedRows, period_count: int) -> Matrix:
    """Return an orthonormal basis of the constant, the predictors and the offset, on the rows' device."""
    row_count = len(rows.responses)
    indices = select_evenly(
        np.arange(rows.predictors.shape[1]), max(period_count // _MIN_PERIODS_PER_COLUMN, 1)
    )
    design = concatenate_arrays(
        [select_along_axis(rows.predictors, indices, axis=1)]
        + ([] if rows.offset is None else [rows.offset[:, None]]),
        axis=1,
    )
    design = design - get_namespace(design).mean(design, axis=0)
    design = scale_along_axis(design, 1 / np.maximum(np.sqrt(sum_squares(design)), 1e-300), axis=1)
    eigenvalues, vectors = np.linalg.eigh(cross_multiply(design, design))
    retained = eigenvalues > 1e-10
    basis = multiply_on_device(design, vectors[:, retained] / np.sqrt(eigenvalues[retained]))
    return concatenate_arrays([to_device(basis, np.full((row_count, 1), row_count**-0.5)), basis], axis=1)


def _test_series(series: Floats, basis: Matrix) -> Floats:
    """Return a z-score for each of `_ALTERNATIVE_DECAYS` (rows) and each column of `series`.

    The columns are residuals orthogonal to `basis`. Each statistic is a quadratic form Σg(ω)e(ω)² in their
    cosine transform, standardized by its mean and variance under independence (Durbin and Watson 1950).
    """
    period_count, df = len(series), max(len(series) - basis.shape[1], 1)
    basis, power = compute_dct(basis), compute_dct(series) ** 2
    power *= df / np.maximum(power.sum(axis=0), 1e-300)
    cosines, leverages = np.cos(np.pi * np.arange(period_count) / period_count), sum_squares(basis.T)
    z_scores = []
    for decay in _ALTERNATIVE_DECAYS:
        gains = (cosines - decay) / (1 + decay**2 - 2 * decay * cosines)
        gains -= gains @ (1 - leverages) / df
        projected = cross_multiply(basis, scale_along_axis(basis, gains, axis=0))
        variance = 2 * (gains**2 @ (1 - 2 * leverages) + np.sum(projected**2))
        z_scores.append(gains @ power / np.sqrt(np.maximum(variance, 1e-12)))
    return np.array(z_scores)


def _estimate_range(series: Floats, correlation: float) -> float:
    """Return the larger of the AR(1) range and 1 + 2Σρ(l), with the columns' mean ρ made monotone in l."""
    period_count = len(series)
    power = np.abs(np.fft.rfft(series, 2 * period_count, axis=0)) ** 2
    covariances = np.fft.irfft(power, axis=0)[:period_count]
    correlations = (covariances[1:] / np.maximum(covariances[0], 1e-300)).mean(axis=1)
    decaying = np.maximum(np.minimum.accumulate(correlations), 0)
    return max((1 + correlation) / (1 - correlation), 1 + 2 * float(decaying.sum()))


def _summarize_tests(series: Floats, z_scores: Floats, df: int) -> Autocorrelation:
    """Pool the columns of `series`, which are taken as independent. `z_scores` is from `_test_series`."""
    z_scores = z_scores.mean(axis=1)
    correlation = float(np.clip(z_scores[0] / math.sqrt(df), 0, _MAX_CORRELATION))
    z_score = float(z_scores.max()) * math.sqrt(min(series.shape[1], _MAX_EFFECTIVE_PERIODS / len(series)))
    return Autocorrelation(z_score, correlation - 2 / math.sqrt(df), _estimate_range(series, correlation))


def _measure_panel(residuals: Floats, basis: Floats, period_starts: Indices) -> Autocorrelation:
    """Test the scores of the intercept and of the slopes, summed by period (Driscoll and Kraay 1998)."""
    period_sizes = np.diff(period_starts, append=len(residuals))
    scores = np.add.reduceat(basis * residuals[:, None], period_starts) / np.sqrt(period_sizes)[:, None]
    scores -= scores.mean(axis=0)
    constant = np.full((len(scores), 1), len(scores) ** -0.5)
    score_blocks = [block for block in (scores[:, :1], scores[:, 1:]) if block.size]
    tests = [_summarize_tests(block, _test_series(block, constant), len(block) - 1) for block in score_blocks]
    # A shock that the rows of a period share is dependence too, even if it does not persist.
    sums, squares, fourth_powers = (np.add.reduceat(residuals**power, period_starts) for power in (1, 2, 4))
    pair_products = (sums**2 - squares).sum()
    shared_z_score = pair_products / math.sqrt(max(2 * (squares**2 - fourth_powers).sum(), 1e-300))
    within_period = pair_products / max((period_sizes - 1) @ squares, 1e-300)
    shared = Autocorrelation(shared_z_score, within_period * (1 - 2 / max(shared_z_score, 2)))
    return Autocorrelation(*np.max([*tests, shared], axis=0).tolist())


def measure_autocorrelation(rows: ScreenedRows) -> Autocorrelation:
    """Regress the responses on the predictors, and measure the residuals: of several, the upper quartile."""
    period_count = len(rows.responses if rows.period_starts is None else rows.period_starts)
    basis, centered = _build_basis(rows, period_count), rows.responses - rows.responses.mean(axis=0)
    centered /= np.maximum(np.abs(centered).max(axis=0), 1e-300)
    residuals = centered - to_host(multiply_on_device(basis, cross_multiply(basis, centered)))
    residuals *= np.abs(residuals).max(axis=0) > 1e-6  # an exact fit leaves only rounding error
    if rows.period_starts is None:
        z_scores, df = _test_series(residuals, basis), max(len(residuals) - basis.shape[1], 1)
        results = [_summarize_tests(residuals[:, [j]], z_scores[:, [j]], df) for j in range(len(residuals.T))]
    else:
        basis = to_host(basis)
        results = [_measure_panel(column, basis, rows.period_starts) for column in residuals.T]
    return Autocorrelation(*np.quantile(results, 0.75, axis=0, method="higher").tolist())
