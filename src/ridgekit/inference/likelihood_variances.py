"""A maximum-likelihood estimate with its variances. It holds no rows, so a saved model may keep it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Floats, sum_squares
from ridgekit.inference.sandwich import Sandwich, VarianceAndDf
from ridgekit.solvers.contrasts import Contrasts
from ridgekit.solvers.problem import Solution

_BIAS_FRACTION = 0.5
"""The estimated bias and the standard error both grow with the estimate's own error. So half of that bias
restores the coverage of strong effects, and all of it would give 99.9% intervals."""


@dataclass(frozen=True, eq=False)
class JackknifeVariance:
    """The variance of the estimates when each observation, or each group, is left out."""

    sandwich: Sandwich
    df: Floats
    """The degrees of freedom of the intercept and each coefficient."""

    def get_df(self, contrasts: Contrasts) -> Floats | float:
        """Return `df` for coefficients, and its harmonic mean over the slopes for any other combination."""
        if contrasts.coefficient_indices is not None:
            return np.nan_to_num(self.df[contrasts.coefficient_indices], nan=1.0)
        slope_df = self.df[1:][~np.isnan(self.df[1:])]
        return len(slope_df) / (1 / slope_df).sum() if len(slope_df) else 1.0


@dataclass(frozen=True, eq=False)
class MaximumLikelihood:
    """The `intervals.UnpenalizedEstimate` of a family that is fitted by reweighting."""

    solution: Solution
    """The solution of the working problem at k = 0."""
    n: int
    component_count: int
    """The number of working rows per observation."""
    noise_variance: float
    """The dispersion."""
    noise_df: float
    row_jackknife: JackknifeVariance | None = None
    group_jackknife: JackknifeVariance | None = None
    bias: Floats | None = None
    """The first-order bias of the estimate along [Q U]."""

    @property
    def residual_df(self) -> float:
        spectrum = self.solution.problem.spectrum
        return max(self.n - (spectrum.q + spectrum.rank) / self.component_count, 1)

    def _apply_jackknife(self, jackknife: JackknifeVariance | None, contrasts: Contrasts) -> VarianceAndDf:
        assert jackknife is not None
        sensitivity = contrasts.compute_sensitivity(self.solution.problem.spectrum, 0.0)
        return jackknife.sandwich.compute_variance(sensitivity), jackknife.get_df(contrasts)

    def _compute_bias_allowance(self, contrasts: Contrasts) -> Floats | float:
        """Return the term that the default intervals add to a variance for the bias of the estimate."""
        if self.bias is None:
            return 0.0
        return (
            _BIAS_FRACTION * contrasts.compute_sensitivity(self.solution.problem.spectrum, 0.0) @ self.bias
        ) ** 2

    def compute_classical_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        sensitivity = contrasts.compute_sensitivity(self.solution.problem.spectrum, 0.0)
        return self.noise_variance * sum_squares(sensitivity.T), self.noise_df

    def compute_hc3_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        return self._apply_jackknife(self.row_jackknife, contrasts)[0], self.residual_df

    def compute_balanced_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        variance, df = self._apply_jackknife(self.row_jackknife, contrasts)
        return variance * self.residual_df / self.n + self._compute_bias_allowance(contrasts), df

    def compute_group_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        variance, df = self._apply_jackknife(self.group_jackknife, contrasts)
        return variance + self._compute_bias_allowance(contrasts), df
