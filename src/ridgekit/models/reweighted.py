"""The fitted generalized linear model. Its statistics come from the working problems of IRLS."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.text import format_list
from ridgekit.datasets.block import collect_row_values, map_dataset
from ridgekit.datasets.checksum import verify_once
from ridgekit.design.new_rows import NewRows
from ridgekit.diagnostics.diagnosis import Diagnosis
from ridgekit.errors import (
    ConvergenceError,
    InputError,
    NotAvailableError,
    Option,
    call_if_available,
)
from ridgekit.families.metrics import Scores, evaluate_metrics
from ridgekit.families.offset_r2 import compute_offset_r2
from ridgekit.inference import intervals
from ridgekit.inference.coefficients import IntervalTable
from ridgekit.inference.covariance import compute_covariance
from ridgekit.inference.intervals import Pivot
from ridgekit.inference.likelihood_variances import MaximumLikelihood
from ridgekit.inference.maximum_likelihood import (
    build_weak_prior,
    compute_likelihood_influence,
    compute_score_test,
    estimate_group_dispersion,
    estimate_maximum_likelihood,
    with_known_dispersion,
)
from ridgekit.inference.methods import (
    METHODS,
    POSTERIOR_UNDER_SEPARATION,
    Estimand,
    IntervalMethod,
    check_level,
)
from ridgekit.inference.omnibus import OverallTest
from ridgekit.inference.serial import check_max_lag
from ridgekit.inference.target import TargetInference
from ridgekit.inference.training_statistics import OptionalStatistic, Statistic
from ridgekit.models.fitted import FittedModel, IntervalPredictor
from ridgekit.models.notes import iter_design_notes, iter_structure_notes
from ridgekit.models.prediction import PointPredictor, compute_link_limits
from ridgekit.penalties.penalty import Penalty
from ridgekit.resampling.refit_folds import build_usable_forward_folds, make_folds, make_splits_trainable
from ridgekit.selection.refit_rules import describe_leave_out_method
from ridgekit.solvers.contrasts import Combinations
from ridgekit.solvers.folds import Splits
from ridgekit.solvers.irls.dispersion import estimate_dispersion
from ridgekit.solvers.irls.leave_out import HeldOutPredictions, predict_left_out
from ridgekit.solvers.irls.newton import Optimum, SeparationError, minimize_penalized_deviance
from ridgekit.solvers.irls.predictor import LinearPredictor
from ridgekit.solvers.irls.responses import read_coded_response
from ridgekit.solvers.problem import Problem, Solution
from ridgekit.solvers.sample import Sample
from ridgekit.solvers.solver import NO_CROSS_PRODUCTS


@dataclass(frozen=True, eq=False, kw_only=True)
class ReweightedModel(FittedModel):
    predictor: LinearPredictor
    theta: Floats
    optimum: Optimum | None = None
    """None for a loaded model."""

    def __post_init__(self) -> None:
        # There is always one target, so results omit that axis even if y was passed as a one-column matrix.
        if not self.schema.vector:
            object.__setattr__(self, "schema", replace(self.schema, vector=True))

    def require_optimum(self, purpose: str | None = None) -> Optimum:
        """Return `optimum` after verifying the training rows. `purpose` begins the error message."""
        if self.optimum is None and purpose is None:
            raise NotAvailableError(NO_CROSS_PRODUCTS)
        self.sample.require_training_data(purpose or "Inference")
        assert self.optimum is not None
        return self.optimum

    @property
    def k(self) -> float:
        return float(self.selection.k[0])

    @cached_property
    def _grouped_optimum(self) -> Optimum:
        """The optimum whose groups are the replicated units, or the time blocks of a series."""
        return self.require_optimum().with_groups(self.dependence.groups, self.dependence.strength)

    @Statistic
    def design(self) -> str:
        """The name of the interval method that is valid under the row dependence."""
        sample = self._grouped_optimum.likelihood.problem.sample
        return "serial" if sample.is_serial else "robust" if sample.groups is None else "cluster"

    @Statistic
    def working_solution(self) -> Solution:
        return (self.optimum or self.require_optimum()).solution

    @property
    def linear_solution(self) -> Solution:
        if self.family.per_class or self.problem.penalty.is_bounded:
            raise NotAvailableError(
                "Terms and variance components are not available for a multinomial or bounded fit."
            )
        return with_known_dispersion(self.working_solution, self.dispersions[1])

    @Statistic
    def edf(self) -> Floats:
        return self.working_solution.problem.spectrum.compute_effective_df(self.selection.k)

    @Statistic
    def scales(self) -> Floats:
        return self.problem.standard_form.coordinates.scales

    @Statistic
    def inverse_scale(self) -> Floats:
        return self.problem.standard_form.coordinates.inverse_scale

    @Statistic
    def deviances(self) -> Floats:
        """`deviance` and `null_deviance`."""
        optimum = self.require_optimum()
        null_penalty = Penalty(
            self.predictor.intercept, factors=np.full(self.problem.layout.column_count, np.inf)
        )
        return np.array(
            [
                optimum.deviance,
                minimize_penalized_deviance(optimum.likelihood.with_penalty(null_penalty), np.inf).deviance,
            ]
        )

    @Statistic
    def dispersions(self) -> Floats:
        """The dispersion for independent rows, and the between-group one that the posterior uses."""
        return np.array(
            [estimate_dispersion(self._grouped_optimum)[0], estimate_group_dispersion(self._grouped_optimum)]
        )

    @property
    def deviance(self) -> Floats:
        return self.deviances[:1]

    @property
    def null_deviance(self) -> Floats:
        return self.deviances[1:]

    @property
    def dispersion(self) -> Floats:
        return self.dispersions[:1]

    @Statistic
    def weighted_problem(self) -> Problem:
        optimum = self.require_optimum()
        sample = optimum.working_problem.sample
        if self.family.per_class:  # the classes' working weights are summed
            rows = map_dataset(
                optimum.likelihood.rows, optimum.likelihood.make_reweighting(self.theta).apply_summed_weights
            )
            sample = Sample.from_dataset(rows, self.problem.layout)
        return Problem(sample, Penalty(self.predictor.intercept))

    @Statistic
    def vif(self) -> Floats:
        """The variance inflation factor of each reported slope, or NaN if the diagnosis omits it."""
        return Diagnosis(self.weighted_design).vif.reindex(self.problem.layout.names).to_numpy()

    @cached_property
    @verify_once()
    def fitted_and_residuals(self) -> tuple[Floats, Floats]:
        likelihood = self.require_optimum("Finding the fitted values").likelihood
        y = collect_row_values(likelihood.rows, partial(read_coded_response, values=self.class_values))
        eta = collect_row_values(likelihood.rows, likelihood.make_reweighting(self.theta).compute_eta)
        return self.family.compute_mean(eta), self.family.compute_residuals(y, eta)

    @cached_property
    @verify_once()
    def influence(self) -> dict[str, Floats]:
        optimum = self.require_optimum("Measuring influence")
        return compute_likelihood_influence(optimum, self.dispersion[0] * self.edf[0])

    def compute_covariance(self, kind: str, sigma2: float | None, max_lag: int | None) -> Floats:
        if (
            self.family.per_class
            or self.problem.penalty.is_bounded
            or (self.sample.counts and kind.startswith("hc"))
        ):
            raise NotAvailableError(
                f"The covariance {kind!r} is not available for a multinomial or bounded fit, nor are the "
                "'hc' kinds for rows with counts. For intervals, use `conf_int(combinations=...)`."
            )
        sigma2 = self.dispersion[0] if kind in ("sampling", "posterior") and sigma2 is None else sigma2
        return compute_covariance(TargetInference(self.working_solution), kind, sigma2, max_lag)

    def iter_fit_notes(self) -> Iterator[str]:
        yield from iter_design_notes(self.problem)
        working = self.working_solution
        if not call_if_available(lambda: working.problem.spectrum):
            return
        if not self.family.per_class:
            yield from iter_structure_notes(working.problem, working.k)
        if self._uses_maximum_likelihood and isinstance(self.maximum_likelihood, str):
            yield f"{self.maximum_likelihood}. The default intervals are therefore those of the posterior."

    # Held-out scores

    def build_forward_folds(self) -> Splits | None:
        return build_usable_forward_folds(self.require_optimum("Validation").likelihood, self.dependence)

    def assign_folds(self, cv: Any) -> Splits:
        likelihood = self.require_optimum("Validation").likelihood
        return make_splits_trainable(likelihood, super().assign_folds(cv), cv, self.dependence)

    def predict_held_out_rows(self) -> tuple[HeldOutPredictions, str]:
        """Return the held-out linear predictors, and a description of how the rows were held out."""
        optimum = self.require_optimum("The held-out error")
        can_leave_out = self.selection.k_1se is None and not optimum.working_problem.solver.scores_by_folds
        # A step from the full fit would keep the left-out rows in the imputed means.
        can_leave_out &= not self.problem.layout.imputed_indices
        if (held_out_folds := self.choose_held_out_folds(can_leave_out)) is None:
            return predict_left_out(self._grouped_optimum), describe_leave_out_method(
                self._grouped_optimum.likelihood
            )
        folds = make_folds(optimum.likelihood, held_out_folds.splits)
        by_fold = [
            fold.predict_for_ranking(
                minimize_penalized_deviance(fold.training.likelihood, self.k).theta, optimum
            )
            for fold in folds
        ]
        return HeldOutPredictions(
            *map(np.concatenate, zip(*by_fold, strict=True))
        ), held_out_folds.description

    @OptionalStatistic
    def held_out(self) -> Scores | None:
        predictions, description = self.predict_held_out_rows()
        if not len(predictions.y):
            return None
        means, *ranking = map(
            self.predictor.compute_mean, (predictions.eta, predictions.ranking_eta, predictions.fitted_eta)
        )
        values = evaluate_metrics(self.family.metrics, predictions.y, means, predictions.weights, ranking)
        if "auc" in values and np.array_equal(codes := predictions.y.astype(np.intp), predictions.y):
            class_sizes = np.bincount(codes, predictions.weights if self.sample.counts else None)
            if (class_sizes == 1).any():  # no fit can rank the only row of a class without having seen it
                values |= {"auc": np.nan, "calibration_slope": np.nan}
        if self.schema.has_offset and "r2" in values:
            rows = predictions.y[:, None], means[:, None], predictions.weights, predictions.offset
            values["r2"] = float(compute_offset_r2(self.family.link, *rows)[0])
        return Scores(description, **values)

    # Tests and intervals

    @OptionalStatistic
    def overall_test(self) -> OverallTest | None:
        """The score test under the initial penalty. A penalty tuned on the response would invalidate it."""
        likelihood = self._grouped_optimum.likelihood.with_penalty(
            replace(self.initial_problem.penalty, bounds=None)
        )
        return compute_score_test(minimize_penalized_deviance(likelihood, np.inf))

    @property
    def _uses_maximum_likelihood(self) -> bool:
        """False under bounds, and for splines and random effects, which are draws from the prior."""
        return not (self.problem.layout.random_terms or self.problem.penalty.is_bounded)

    @Statistic
    def maximum_likelihood(self) -> MaximumLikelihood | str:
        """The unpenalized estimate, or the reason that there is none."""
        optimum = self._grouped_optimum
        if self.problem.penalty.is_bounded:
            return "The estimates are bounded"
        if not optimum.working_problem.spectrum.residual_df:
            return "There are no more rows than coefficients, so the unpenalised estimate is of no use"
        try:
            return estimate_maximum_likelihood(minimize_penalized_deviance(optimum.likelihood, 0.0, optimum))
        except SeparationError:
            cause = "separate the classes" if self.classes else "pick out only zero counts"
            return f"The predictors {cause} in some rows, so the unpenalised estimate does not exist"
        except ConvergenceError:
            return "The unpenalised estimate could not be found"

    @Statistic
    def is_separated(self) -> bool:
        """Whether the predictors separate the responses although the rank is less than n/2."""
        is_tall = self._uses_maximum_likelihood and 2 * self.problem.spectrum.rank < self.sample.n
        return is_tall and isinstance(self.maximum_likelihood, str)

    @Statistic
    def weakly_penalized(self) -> Solution:
        """The solution under a weakly informative prior, which gives the intervals under separation."""
        likelihood, (penalty, k) = self._grouped_optimum.likelihood, build_weak_prior(self.problem)
        return minimize_penalized_deviance(likelihood.with_penalty(penalty), k * self.dispersions[1]).solution

    @Statistic
    def default_method(self) -> str:
        self.working_solution.problem.solver.check_decomposable()
        has_estimate = self._uses_maximum_likelihood and not isinstance(self.maximum_likelihood, str)
        return self.design if has_estimate else "posterior"

    def _find_method(
        self, name: str | None, bound: float | None, max_lag: int | None = None
    ) -> IntervalMethod:
        """Return the interval method `name`, or the default. Raise if it does not apply to this model."""
        check_max_lag(name, max_lag)
        if bound is not None:
            raise InputError(Option("bound"), f" is for least squares, and this fit is {self.family.name}.")
        if self.problem.penalty.is_bounded:
            raise NotAvailableError(
                "Bounded estimates have no valid intervals here. Fit without the bounds for those."
            )
        key = str(name or self.default_method).casefold()
        if key == "posterior" and self.is_separated:
            return POSTERIOR_UNDER_SEPARATION
        valid_names = [
            m.name for m in METHODS.values() if m.likelihood_form and self.design in m.likelihood_form.designs
        ]
        if key not in valid_names:
            names = format_list(list(map(repr, valid_names)), len(valid_names))
            raise NotAvailableError(
                f"The interval {name!r} does not apply to this fit. Methods that do: {names}."
            )
        if (
            METHODS[key].has_p_values
            and key != self.statistics.default_method
            and isinstance(self.maximum_likelihood, str)
        ):
            raise NotAvailableError(f"{self.maximum_likelihood}. Use ", Option("method", "posterior"), ".")
        return METHODS[key].to_likelihood_method()

    def _build_pivot(self, method: IntervalMethod, max_lag: int | None = None) -> Any:
        if method is POSTERIOR_UNDER_SEPARATION:
            return intervals.build_laplace_pivot(self.weakly_penalized, self.dispersions[1])
        if not method.has_p_values:
            solution = with_known_dispersion(self.working_solution, self.dispersions[1])
            return intervals.build_posterior_pivot(TargetInference(solution))
        if method.name != "hac":
            return method.builders["coefficient"](self.maximum_likelihood)
        self.require_optimum("The interval 'hac'")
        periods = self.sample.get_periods().repeat(self.theta.shape[1])
        return method.builders["coefficient"](self.maximum_likelihood, max_lag, periods)

    def _estimate_by_class(self, pivot: Pivot, combinations: Combinations | None) -> Floats:
        """Return the pivot's estimates for each class, and then for each later class minus the first."""
        if combinations is None:
            combinations = Combinations.from_layout(self.problem.layout)
        identity = np.eye(self.predictor.output_count)
        class_weights = (*identity, *(identity[1:] - identity[0]))
        return np.stack(
            [
                pivot.estimate_combinations(self.predictor.to_working_combinations(combinations, weights))
                for weights in class_weights
            ]
        )

    @Statistic
    def default_estimates(self) -> Floats:
        return self._estimate_by_class(self._build_pivot(self._find_method(None, None)), None)

    @verify_once()
    def compute_intervals(
        self,
        level: float,
        method: str | None,
        bound: float | None = None,
        max_lag: int | None = None,
        combinations: Combinations | None = None,
    ) -> IntervalTable:
        """Return each class's intervals, followed by those of each later class minus the first."""
        check_level(level)
        interval_method = self._find_method(method, bound, max_lag)
        if combinations is None and interval_method.name == self.statistics.default_method:
            return IntervalTable.from_estimates(interval_method, self.default_estimates, level)
        estimates = self._estimate_by_class(self._build_pivot(interval_method, max_lag), combinations)
        return IntervalTable.from_estimates(interval_method, estimates, level)

    @verify_once()
    def build_interval_predictor(
        self, of: Estimand, method: str | None, level: float, bound: float | None = None
    ) -> IntervalPredictor:
        check_level(level)
        if of != "mean":
            raise NotAvailableError(
                f"A {self.family.name} fit has intervals only for the mean, not for an observation. Pass ",
                Option("of", "mean"),
                ".",
            )
        interval_method = self._find_method(method, bound)
        get_pivot = lru_cache(
            lambda name: self._build_pivot(interval_method if name == interval_method.name else METHODS[name])
        )
        get_pivot(interval_method.name)  # an invalid request raises before any row is read

        def compute_limits(name: str, rows: NewRows) -> Floats:
            prior_variance: Floats | float = np.nan
            if name == "posterior":
                prior_variance = (
                    rows.compute_prior_variance(self.inverse_scale)
                    * self.dispersions[1]
                    / max(self.k, 1e-300)
                )
            return compute_link_limits(self.predictor, get_pivot(name), rows, level, prior_variance)

        @np.errstate(over="ignore", invalid="ignore")
        def predict_intervals(rows: NewRows, variances: Floats) -> Floats:
            table = compute_limits(interval_method.name, rows)
            if method is None and interval_method.has_p_values and np.isnan(table).any():
                # Maximum likelihood does not identify a mean outside the span of the training rows.
                table = np.where(np.isnan(table), compute_limits("posterior", rows), table)
            table[:, :, 0] = PointPredictor.from_model(self).predict_mean(rows)
            return table

        return predict_intervals
