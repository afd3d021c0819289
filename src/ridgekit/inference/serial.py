"""Sandwich variances of least squares for a series: in the cosine domain, and by Newey and West.

The cosine transform nearly diagonalizes a stationary covariance, so it turns serial correlation into unequal
variances. With a the transform of an estimate's weights, its variance is Σa²v over the frequencies, where

    v = (1 − w)·s² + w·smooth(e²/(1 − h)^δ),

e is the transform of the residuals, h is the frequency's leverage and w is the strength of the evidence for a
series. The sum has (Σa²)²/(w²·Σa⁴) degrees of freedom (Satterthwaite 1946), so w = 0 gives the classical
interval.
"""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    compute_dct,
    multiply_on_device,
    scale_along_axis,
    select_along_axis,
    split_range,
    sum_squares,
    to_host,
)
from ridgekit.errors import InputError, Option
from ridgekit.inference.sandwich import (
    NORMAL_ROWS_PER_DF,
    Sandwich,
    compute_satterthwaite_df,
    normalize_sensitivity,
    sum_fourth_powers,
    sum_group_scores,
    sum_score_products,
)
from ridgekit.solvers.leave_one_out import UNIT_LEVERAGE_TOLERANCE
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.projection import project_all_rows
from ridgekit.solvers.spectrum import Projection

_LEVERAGE_POWER = 1.6
"""δ. A power of 1 is unbiased for a flat spectrum, but a fit absorbs the noisiest frequencies."""

_MIN_DF = 2.0
_PURPOSE = "Allowing for serial correlation"


def transform_rows(problem: Problem) -> Projection:
    """Return the cosine transform, along time, of the basis and the least-squares residuals."""
    rows, periods = project_all_rows(problem, _PURPOSE, on_host=False), problem.sample.periods
    arrays = rows.basis, rows.residual
    if periods is not None:
        arrays = tuple(select_along_axis(array, np.argsort(periods)) for array in arrays)
    return Projection(*map(compute_dct, arrays))


def _apply_smoothing(values: Floats) -> Floats:
    """Return `values` averaged with weights ¼, ½, ¼.

    An estimate may depend on a single frequency, whose power can be small by chance.
    """
    return np.convolve(np.pad(values, 1, mode="edge"), [0.25, 0.5, 0.25], "valid")


@dataclass(frozen=True, eq=False)
class CosineVariance:
    """The variance of each frequency of one target's errors."""

    basis: Matrix
    leverages: Floats
    variances: Floats
    squared_errors: Floats
    """The squared relative standard error of each of `variances`, over that of a χ² on 1 df."""

    @classmethod
    def from_problem(cls, problem: Problem, transformed: Projection) -> CosineVariance:
        """Return the variances of a series. `transformed` is `transform_rows(problem)`."""
        spectrum, strength = problem.spectrum, problem.sample.serial_strength
        leverages, power = sum_squares(transformed.basis.T), to_host(transformed.residual)[:, 0] ** 2
        corrections = np.maximum(1 - leverages, UNIT_LEVERAGE_TOLERANCE) ** _LEVERAGE_POWER
        variances, squared_errors = power / corrections, np.full(len(power), strength**2)
        # The intercept absorbs frequency 0. It takes the mean of the next few, where the spectrum is flat.
        is_absorbed, frequency_count = (
            leverages > 1 - UNIT_LEVERAGE_TOLERANCE,
            max(problem.sample.group_count // 2, 1),
        )
        lowest = slice(1, 1 + frequency_count)
        is_absorbed[0] = True
        variances[is_absorbed] = power[lowest].sum() / corrections[lowest].sum()
        variances[1:] = _apply_smoothing(variances[1:])
        squared_errors[is_absorbed] /= frequency_count
        classical_variance = spectrum.rss_ols[0] / max(spectrum.residual_df, 1)
        return cls(
            transformed.basis,
            leverages,
            (1 - strength) * classical_variance + strength * variances,
            squared_errors,
        )

    def build_sandwich(self) -> Sandwich:
        scores = scale_along_axis(self.basis, np.sqrt(self.variances), axis=0)
        return Sandwich.from_meat(sum_score_products(scores))

    def compute_df(self, sensitivity: Floats) -> Floats:
        """Return the degrees of freedom of the variance of each row of sensitivity·[Q U]'y."""
        normalized, _ = normalize_sensitivity(sensitivity)
        fourth_power_sums = np.empty(len(sensitivity))
        for columns in split_range(len(sensitivity), 2**23 // len(self.variances)):
            squares = multiply_on_device(self.basis, normalized[:, columns]) ** 2
            fourth_power_sums[columns] = sum_fourth_powers(squares, self.squared_errors)
        return np.maximum(compute_satterthwaite_df(normalized, fourth_power_sums), _MIN_DF)

    def compute_mean_df(self) -> float:
        """Return the df of a typical row's mean, whose squared weights are proportional to the leverages."""
        df = self.leverages.sum() ** 2 / (self.leverages**2 @ self.squared_errors)
        return max(df / NORMAL_ROWS_PER_DF, _MIN_DF)


def check_max_lag(method: str | None, max_lag: int | None) -> None:
    """Raise unless `max_lag` is None, or is a valid number of lags for the method "hac"."""
    if max_lag is None:
        return
    if str(method).casefold() != "hac":
        raise InputError(Option("max_lag"), " applies only to ", Option("method", "hac"), ".")
    if not isinstance(max_lag, Integral) or isinstance(max_lag, bool) or max_lag < 0:
        raise InputError(Option("max_lag"), f" must be a non-negative integer, not {max_lag!r}.")


def estimate_newey_west(problem: Problem, periods: Indices, max_lag: int | None, k: float = 0.0) -> Sandwich:
    """Return Σ (1 − |t − s|/(max_lag + 1))·SₜSₛ' over the periods t and s at most `max_lag` apart.

    Sₜ is Σuᵢeᵢ over the rows of period t, for the residuals at `k` (Newey and West 1987; Driscoll and
    Kraay 1998). The default `max_lag` is ⌊4·(T/100)^(2/9)⌋ for T periods. There is no small-sample
    correction.
    """
    spectrum, rows, period_count = (
        problem.spectrum,
        project_all_rows(problem, _PURPOSE),
        int(periods.max()) + 1,
    )
    bandwidth = 1 + (int(4 * (period_count / 100) ** (2 / 9)) if max_lag is None else int(max_lag))
    gz = spectrum.compute_residual_factors(np.array([k])) * spectrum.z
    scores = sum_group_scores(rows, spectrum.q, gz, periods, period_count)
    # Bartlett's weights are the overlaps of moving sums, so the cost does not grow with max_lag.
    window = min(bandwidth, period_count)
    totals = np.pad(scores, ((window, window - 1), (0, 0))).cumsum(axis=0)
    moving_sums = totals[window:] - totals[:-window]
    meat = (moving_sums.T @ moving_sums + (bandwidth - window) * np.outer(totals[-1], totals[-1])) / bandwidth
    return Sandwich.from_meat(meat)
