"""The fitted model of the Gaussian family, whose statistics have closed forms in the spectrum."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.backend.lazy import cached_property
from ridgekit.datasets.block import collect_row_values, get_row_weights
from ridgekit.datasets.checksum import verify_once
from ridgekit.errors import call_if_available
from ridgekit.inference import error_variance, methods
from ridgekit.inference.coefficients import IntervalTable, compute_target_intervals
from ridgekit.inference.covariance import compute_covariance
from ridgekit.inference.influence import compute_influence
from ridgekit.inference.methods import Estimand
from ridgekit.inference.omnibus import OverallTest
from ridgekit.inference.target import TargetInference, compute_predictable_fraction
from ridgekit.inference.training_statistics import FoldError, OptionalStatistic, Statistic
from ridgekit.models.fitted import FittedModel, HeldOut, HeldOutFolds, IntervalPredictor
from ridgekit.models.notes import iter_least_squares_notes
from ridgekit.models.prediction import build_least_squares_predictor
from ridgekit.resampling.baseline import compute_baseline_errors
from ridgekit.selection.bounded import compute_bounded_error_at
from ridgekit.selection.interface import HOW_GUARD
from ridgekit.selection.validation import compute_fold_error_at, compute_held_out_error_at
from ridgekit.solvers import leave_one_out
from ridgekit.solvers.contrasts import Combinations
from ridgekit.solvers.folds import describe_leave_out
from ridgekit.solvers.problem import Problem, Solution


def compute_left_out_error(solution: Solution, press: Floats | None = None) -> Floats:
    """Return each target's leave-one-out or leave-one-group-out MSE, or NaN. `press` may be precomputed."""
    problem = solution.problem
    if problem.layout.imputed_indices:  # refits predict every row, and `press` would keep the imputed means
        return compute_held_out_error_at(problem, solution.k)
    errors = (
        compute_held_out_error_at(problem, solution.k)
        if press is None
        else press / problem.products.total_weight
    )
    return errors / compute_predictable_fraction(problem)


class LeastSquaresModel(FittedModel):
    def select_target(self, target: int) -> LeastSquaresModel:
        index, solution = slice(target, target + 1), self.solution.select_target(target)
        initial_problem = (
            solution.problem
            if self.initial_problem is self.problem
            else self.initial_problem.select_targets(index)
        )
        selection = self.selection.select_targets(index)
        description = HOW_GUARD.format("prediction error") if selection.is_chosen_by_guard else selection.how
        selection = selection._replace(how=description, notes=(), problem=None, dependence=self.dependence)
        statistics = self.statistics.get_target(target)
        return LeastSquaresModel(
            self.schema.select_target(target), solution, selection, self.tuning, initial_problem, statistics
        )

    @cached_property
    def _grouped_solution(self) -> Solution:
        """The solution on a sample whose groups are the time blocks of a series, or the replicated units."""
        return replace(self.solution, problem=self.dependence.apply_to(self.problem))

    def build_inference(self, target: int = 0) -> TargetInference:
        """Return the inference for one target, which allows for the row dependence."""
        solution = self._grouped_solution
        target_solution = solution.select_target(target) if len(solution.k) > 1 else solution
        return TargetInference(target_solution, self.statistics.get_target(target), solution.problem, target)

    @Statistic
    def rank(self) -> int:
        """The rank of the columns, apart from the intercept."""
        return self.problem.spectrum.rank + self.problem.spectrum.q - self.problem.penalty.intercept

    @Statistic
    def edf(self) -> Floats:
        return self.problem.spectrum.compute_effective_df(self.solution.k)

    @cached_property
    def deviance(self) -> Floats:
        spectrum = call_if_available(lambda: self.problem.spectrum)
        return self.rss_from_rows if spectrum is None else spectrum.compute_rss(self.solution.k)

    @Statistic
    def rss_from_rows(self) -> Floats:
        """The residual sum of squares from a pass over the rows, for a solver that has no spectrum."""
        return (
            collect_row_values(self.sample.require_training_data("RSS"), get_row_weights)
            @ self.fitted_and_residuals[1] ** 2
        )

    @property
    def null_deviance(self) -> Floats:
        return self.problem.total_sum_squares

    @property
    def dispersion(self) -> Floats:
        return self.noise_variance

    @Statistic
    def noise_variance(self) -> Floats:
        return error_variance.estimate_noise_variance(self.problem)

    @cached_property
    def fitted_and_residuals(self) -> tuple[Floats, Floats]:
        y, residuals = leave_one_out.compute_training_residuals(
            self.problem, self.solution.intercepts, self.solution.slopes
        )
        if self.schema.has_offset:
            y = (
                y
                + collect_row_values(
                    self.sample.require_training_data("The offset"), lambda block: block.offset
                )[:, None]
            )
        return y - residuals, residuals

    @property
    def weighted_problem(self) -> Problem:
        return self.problem

    @property
    def linear_solution(self) -> Solution:
        return self.solution

    def iter_fit_notes(self) -> Iterator[str]:
        return iter_least_squares_notes(self.problem, self.solution.k)

    @property
    def overall_test(self) -> OverallTest | None:
        self.require_one_target("The overall test")
        return self.build_inference().overall_test

    @cached_property
    def influence(self) -> dict[str, Floats]:
        self.require_one_target("Influence")
        return compute_influence(self.build_inference())

    @verify_once()
    def compute_covariance(self, kind: str, sigma2: float | None, max_lag: int | None) -> Floats:
        self.require_one_target("A covariance")
        return compute_covariance(self.build_inference(), kind, sigma2, max_lag)

    @verify_once()
    def compute_intervals(
        self,
        level: float,
        method: str | None,
        bound: float | None = None,
        max_lag: int | None = None,
        combinations: Combinations | None = None,
    ) -> IntervalTable:
        tables = [
            compute_target_intervals(self.build_inference(j), level, method, bound, max_lag, combinations)
            for j in range(len(self.solution.k))
        ]
        limits = np.concatenate([table.limits for table in tables])
        return IntervalTable(tables[-1].method, limits) if len(tables) > 1 else tables[0]

    def build_interval_predictor(
        self, of: Estimand, method: str | None, level: float, bound: float | None = None
    ) -> IntervalPredictor:
        return build_least_squares_predictor(self, self.build_inference, of, method, level, bound)

    def find_caveat(self, method: str | None, is_dependent: bool = True) -> str | None:
        return methods.describe_limitations(self.build_inference(), method, is_dependent)

    @OptionalStatistic
    def left_out_error(self) -> Floats:
        """Each target's mean squared error when each row, or each of the user's groups, is left out."""
        return compute_left_out_error(self.solution)

    @OptionalStatistic
    def fold_error(self) -> FoldError:
        """Each target's mean squared error when rows are held out as the study design requires."""
        scores_by_folds = self.problem.solver.scores_by_folds
        if scores_by_folds and not self.solution.k.all():
            return FoldError(None, "")  # at k = 0, the Krylov solver may not converge on a fold
        if folds := self.choose_held_out_folds(can_leave_out=not scores_by_folds):
            return self._compute_fold_error(folds)
        if self.dependence.kind == "replicates":
            solution = self._grouped_solution
            return FoldError(
                compute_left_out_error(solution), describe_leave_out(solution.problem.sample, "unit")
            )
        return FoldError(self.left_out_error, describe_leave_out(self.sample))

    def _compute_fold_error(self, folds: HeldOutFolds) -> FoldError:
        problem, errors = self.problem, self.selection.error
        # A rule that uses folds has already scored these splits, unless they are forward folds.
        if errors is None or self.selection.k_1se is None or folds.is_forward:
            compute_errors = compute_bounded_error_at if problem.penalty.is_bounded else compute_fold_error_at
            errors = compute_errors(problem, folds.splits, self.solution.k)
        if not folds.is_forward:
            return FoldError(errors, folds.description)
        baseline_errors, is_no_change = compute_baseline_errors(problem.sample, folds.splits)
        suffix = ", against the last period's value" * bool(is_no_change.all())
        return FoldError(errors, folds.description + suffix, baseline_errors)

    def _score_errors(
        self, errors: Floats | None, description: str, variance: Floats | None = None
    ) -> HeldOut | None:
        if errors is None:
            return None
        variance = self.null_deviance / self.sample.products.total_weight if variance is None else variance
        r2 = 1 - errors / np.where(variance > 0, variance, np.nan)
        # At k = ∞ the forecasts equal the baseline's, so R² is 0 apart from rounding error.
        scores = HeldOut(np.where(np.abs(r2) < 1e-12, 0.0, r2), np.sqrt(np.maximum(errors, 0.0)), description)
        return None if len(errors) == 1 and np.isnan(r2[0]) else scores

    @cached_property
    def held_out(self) -> HeldOut | None:
        return self.fold_error and self._score_errors(*self.fold_error)

    @cached_property
    def loo_r2(self) -> Floats | None:
        if self.problem.penalty.is_bounded:
            return None  # the active bounds would stay fixed, although they depend on the omitted row
        scores = self._score_errors(self.left_out_error, "")
        return scores.r2 if scores else None
