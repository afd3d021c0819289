"""Inference for one target's least-squares solution, from its `TrainingStatistics` or from its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ridgekit.backend.arrays import Floats, sum_squares
from ridgekit.backend.lazy import cached_property
from ridgekit.errors import NotAvailableError
from ridgekit.inference import error_variance, omnibus, sandwich, serial
from ridgekit.inference.conformal import ErrorScale
from ridgekit.inference.sandwich import Sandwich, VarianceAndDf
from ridgekit.inference.training_statistics import (
    OptionalStatistic,
    TrainingStatistics,
    UnpenalizedStatistics,
)
from ridgekit.solvers.contrasts import Combinations, Contrasts
from ridgekit.solvers.leave_group_out import GroupDeletions, compute_group_deletions, count_effective_groups
from ridgekit.solvers.problem import Problem, Solution, solve_problem
from ridgekit.solvers.sample import Sample
from ridgekit.solvers.spectrum import Projection, Spectrum


def compute_predictable_fraction(problem: Problem) -> float:
    """Return the fraction of the rows that can be predicted when they are left out.

    A row with leverage 1 in the unpenalized columns cannot, and is skipped. If a group has such a
    direction, part of its error would be missing, so the result is NaN.
    """
    if not len(problem.spectrum.coordinates.unpenalized_axes):
        return 1.0
    problem = problem.select_targets(slice(0, 1))
    if problem.sample.groups is not None:
        return np.nan if compute_group_deletions(problem, np.inf).exact_projector.any() else 1.0
    return 1 - round(sandwich.compute_exact_projector(problem, np.inf).trace()) / problem.spectrum.n or np.nan


@dataclass(frozen=True, eq=False)
class TargetInference:
    """One target's variances and tests. Those that take a pass over the rows are cached in `statistics`."""

    solution: Solution
    """The solution for one target."""
    statistics: TrainingStatistics = field(default_factory=TrainingStatistics)
    full_problem: Problem | None = None
    """The problem of all the targets."""
    target: int = 0
    """The index of this target in `full_problem`."""
    _deletion_cache: dict[float, GroupDeletions] = field(default_factory=dict, init=False, repr=False)

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    @property
    def sample(self) -> Sample:
        return self.problem.sample

    @property
    def spectrum(self) -> Spectrum:
        return self.problem.spectrum

    @property
    def k(self) -> float:
        return float(self.solution.k[0])

    @property
    def total_target_count(self) -> int:
        return (self.full_problem or self.problem).target_count

    @cached_property
    def sigma2(self) -> float:
        return float(error_variance.estimate_noise_variance(self.problem)[0])

    @OptionalStatistic
    def error_scale(self) -> ErrorScale | None:
        return ErrorScale.from_solution(self.solution)

    @OptionalStatistic
    def robust_coefficients(self) -> Floats:
        """The df and the robust variance of the least-squares intercept and of each coefficient."""
        # One pass serves all the targets.
        problem, parent = self.full_problem or self.problem, self.statistics.parent
        shared = parent.unpenalized if parent and problem.target_count > 1 else UnpenalizedStatistics()
        if shared.robust_coefficients is None:
            shared.robust_coefficients = self.map_coefficients(
                lambda c: sandwich.make_variance_pass(
                    problem, c.compute_sensitivity(self.spectrum, 0.0)
                ).compute_statistic(problem, sandwich.PURPOSE)
            )
        return shared.robust_coefficients[:, [0, 1 + self.target]]

    @OptionalStatistic
    def robust_sandwich(self) -> Sandwich:
        return sandwich.estimate_balanced_sandwich(self.problem)

    @OptionalStatistic
    def leverage_statistics(self) -> Floats:
        """The df of a typical row's mean under unequal variances, and the number of rows with leverage 1."""
        return sandwich.compute_leverage_statistics(self.problem)

    @cached_property
    def _transformed_rows(self) -> Projection | None:
        """None unless the rows are a single series. A panel takes the jackknife over its blocks of time."""
        is_single_series = self.sample.is_serial and self.sample.has_one_row_per_period
        return serial.transform_rows(self.problem) if is_single_series else None

    @cached_property
    def _cosine_variance(self) -> serial.CosineVariance | None:
        rows = self._transformed_rows
        return None if rows is None else serial.CosineVariance.from_problem(self.problem, rows)

    def _get_deletions(self, k: float) -> GroupDeletions:
        if k not in self._deletion_cache:
            self.sample.require_training_data("Allowing for groups")
            self._deletion_cache[k] = compute_group_deletions(self.problem, k)
        return self._deletion_cache[k]

    @OptionalStatistic
    def group_variance(self) -> Floats:
        """Two variances from the errors R of left-out groups. Both are σ² for independent rows.

        The first is that of a new row, each group having the same weight. The second scales the variance of
        the fit: it matches ΣR'H_gg·R, and is the larger where the errors within a group are correlated.
        """
        deletions = self._get_deletions(self.k)
        has_errors, estimation_variance = deletions.error_counts > 0, deletions.estimation_variance.sum()
        if not has_errors.any():
            return np.full(2, np.nan)
        row_variance = float(
            np.mean(
                deletions.press[has_errors]
                / (deletions.error_counts + deletions.estimation_variance)[has_errors]
            )
        )
        # A column that is nonzero in only one group makes the estimation variance grow as 1/k.
        row_variance = row_variance if self.problem.has_few_residuals else max(row_variance, self.sigma2)
        fit_variance = (
            sum_squares(deletions.scores)
            @ self.spectrum.compute_hat_eigenvalues(self.k)
            / estimation_variance
            if estimation_variance > 1e-9
            else 0.0
        )
        return np.array([row_variance, max(row_variance, fit_variance)])

    def map_coefficients(self, function: Callable[[Contrasts], Floats]) -> Floats:
        """Return `function` of the contrasts of the intercept and each coefficient, in chunks."""
        return Combinations.from_layout(self.sample.layout).map_contrasts(self.spectrum, function)

    @OptionalStatistic
    def jackknife_variances(self) -> Floats:
        """The variance of the ridge intercept and of each coefficient, by the jackknife over groups."""
        jackknife = self.estimate_sandwich("cr3")
        return self.map_coefficients(
            lambda c: jackknife.compute_variance(c.compute_sensitivity(self.spectrum, self.k))
        )

    def compute_group_df(self, sensitivity: Floats) -> Floats:
        """Return the df of `dependence_sandwich` for each least-squares sensitivity·[Q U]'y, in [1, ν]."""
        self.sample.require_training_data("Allowing for groups in a combination")
        cosine = self._cosine_variance
        df = (
            cosine.compute_df(sensitivity)
            if cosine
            else count_effective_groups(self.problem, sensitivity) - 1
        )
        return np.clip(df, 1, self.spectrum.residual_df)

    @OptionalStatistic
    def coefficient_df(self) -> Floats:
        """The df of the intercept and each coefficient in `dependence_sandwich`, or NaN if it has none."""

        def compute_df(contrasts: Contrasts) -> Floats:
            assert self.dependence_sandwich is not None
            sensitivity = contrasts.compute_sensitivity(self.spectrum, 0.0)
            has_interval = (contrasts.null_space == 0) & (
                self.dependence_sandwich.compute_variance(sensitivity) > 0
            )
            return np.where(has_interval, self.compute_group_df(sensitivity), np.nan)

        return self.map_coefficients(compute_df)

    @OptionalStatistic
    def mean_df(self) -> Floats:
        """G* − 1 for the mean at a typical row, with γ each group's contribution to the fit's variance."""
        if cosine := self._cosine_variance:
            return np.clip([cosine.compute_mean_df()], 1, self.spectrum.residual_df)
        contributions = np.maximum(self._get_deletions(0.0).ols_estimation_variance, 0.0)
        return np.clip(
            [contributions.sum() ** 2 / max(contributions @ contributions, 1e-300) - 1],
            1,
            self.spectrum.residual_df,
        )

    @OptionalStatistic
    def dependence_sandwich(self) -> Sandwich:
        """For least squares: CR3 over the groups or, for a single series, a variance for each frequency."""
        cosine = self._cosine_variance
        return cosine.build_sandwich() if cosine else sandwich.estimate_cr3_sandwich(self._get_deletions(0.0))

    @OptionalStatistic
    def hc3_sandwich(self) -> Sandwich:
        """HC3 for least squares."""
        return sandwich.estimate_hc_sandwich(self.problem, 0.0, "hc3")

    def estimate_sandwich(self, kind: str, max_lag: int | None = None) -> Sandwich:
        """Return the sandwich from the residuals at k. `kind` is "hac", "hc0" to "hc3" or "cr0" to "cr3"."""
        if kind == "hac":
            return serial.estimate_newey_west(self.problem, self.sample.get_periods(), max_lag, self.k)
        if kind.startswith("hc"):
            return sandwich.estimate_hc_sandwich(self.problem, self.k, kind)
        if not self.sample.group_count:
            raise NotAvailableError("A cluster covariance needs a fit with groups.")
        if kind != "cr3":
            return Sandwich(
                sandwich.estimate_cluster_meat(self.problem, self.k, kind),
                self._get_deletions(self.k).exact_projector,
            )
        cached = None if self.k or self.sample.is_serial else self.dependence_sandwich
        return cached or sandwich.estimate_cr3_sandwich(self._get_deletions(self.k))

    @OptionalStatistic
    def robust_overall_test(self) -> omnibus.OverallTest:
        return omnibus.compute_robust_test(
            self.problem, self.statistics.unpenalized.sign_flip_p_value, self._transformed_rows
        )

    @cached_property
    def overall_test(self) -> omnibus.OverallTest | None:
        """None if there is nothing to test, or if the fit has groups and its rows are unavailable."""
        if (saved := self.statistics.unpenalized.robust_overall_test) is not None:
            return saved
        problem, untuned = self.problem, self.problem.penalty.reset_tuning()
        if untuned is not problem.penalty and (self.sample.has_gram_factor or self.sample.had_rows):
            # Band ratios and active bounds that were estimated from the response would invalidate the test.
            return TargetInference(
                solve_problem(problem.with_penalty(untuned), np.array([self.k]))
            ).overall_test
        if not self.spectrum.rank or not self.spectrum.total_sum_squares[0]:
            return None
        return self.robust_overall_test or (
            None if self.sample.group_count else omnibus.compute_classical_test(self.problem)
        )

    # These implement `intervals.UnpenalizedEstimate`.

    @property
    def noise_variance(self) -> float:
        return float(self.spectrum.rss_ols[0] / self.spectrum.residual_df)

    def compute_classical_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        variance = contrasts.compute_sampling_variance(self.spectrum, np.zeros(1))[:, 0]
        return self.noise_variance * variance, self.spectrum.residual_df

    def compute_hc3_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        return self._apply_sandwich(self.hc3_sandwich, contrasts), self.spectrum.residual_df

    def compute_balanced_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        if contrasts.coefficient_indices is not None and (table := self.robust_coefficients) is not None:
            return table[contrasts.coefficient_indices, 1], table[contrasts.coefficient_indices, 0]
        if not self.sample.has_rows and not self.sample.had_rows:
            return self.compute_typical_row_variance(contrasts)
        row_pass = sandwich.make_variance_pass(
            self.problem, contrasts.compute_sensitivity(self.spectrum, 0.0)
        )
        df, variance = row_pass.compute_statistic(self.problem, sandwich.PURPOSE).T
        return variance, df

    def compute_group_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        """Return CR3 (MacKinnon, Nielsen and Webb 2023) on G* − 1 df.

        G* is the effective number of groups that inform the estimate. With G − 1, an effect that occurs
        in 2 of 20 groups has a coverage of 80%.
        """
        variance = self._apply_sandwich(self.dependence_sandwich, contrasts)
        if contrasts.coefficient_indices is not None and self.coefficient_df is not None:
            return variance, np.nan_to_num(self.coefficient_df[contrasts.coefficient_indices], nan=1.0)
        return variance, self.compute_group_df(contrasts.compute_sensitivity(self.spectrum, 0.0))

    # These take the df of a typical row's mean, so that new rows need no training rows.

    def compute_typical_row_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        if self.leverage_statistics is None or self.robust_sandwich is None:  # as in a stream
            return self.compute_classical_variance(contrasts)
        return self._apply_sandwich(self.robust_sandwich, contrasts), self.leverage_statistics[0]

    def compute_typical_group_variance(self, contrasts: Contrasts) -> VarianceAndDf:
        assert self.mean_df is not None
        return self._apply_sandwich(self.dependence_sandwich, contrasts), self.mean_df[0]

    def _apply_sandwich(self, estimate: Sandwich | None, contrasts: Contrasts) -> Floats:
        assert estimate is not None
        return estimate.compute_variance(contrasts.compute_sensitivity(self.spectrum, 0.0))
