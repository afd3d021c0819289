"""Fit a regression of any family, and refit a model with other options for k."""

from __future__ import annotations

from dataclasses import replace

from ridgekit.datasets.checksum import verify_once
from ridgekit.design.schema import Regression, Schema
from ridgekit.inference.training_statistics import TrainingStatistics
from ridgekit.models.fitted import FittedModel
from ridgekit.models.least_squares import LeastSquaresModel
from ridgekit.models.multi_target import MultiTargetModel
from ridgekit.models.reweighted import ReweightedModel
from ridgekit.models.structured import TunedPart, tune_parts
from ridgekit.penalties.penalty import Penalty
from ridgekit.selection.driver import get_single_k, needs_spectrum, select_k, select_reweighted_fit
from ridgekit.selection.interface import HOW_FIXED_K, Selection, Tuning
from ridgekit.solvers.irls.likelihood import Likelihood
from ridgekit.solvers.irls.newton import Optimum, minimize_penalized_deviance
from ridgekit.solvers.irls.responses import ResponseSummary
from ridgekit.solvers.problem import Problem, Solution, solve_problem


@verify_once()
def fit_model(regression: Regression, tuning: Tuning) -> FittedModel:
    """Return the model of `regression` at the k that `tuning` specifies or selects."""
    schema, family = regression.schema, regression.family
    initial_problem = _add_level_bands(regression.problem, tuning)
    if not family.is_least_squares:
        responses = ResponseSummary.from_dataset(
            initial_problem.sample.require_training_data("The fit"),
            family,
            schema.responses,
            schema.classes,
            schema.has_offset,
        )
        likelihood = Likelihood.from_problem(initial_problem, family, responses)
        return _build_reweighted_model(
            schema, initial_problem, tuning, *select_reweighted_fit(likelihood, tuning)
        )
    if not regression.parts:
        return _fit_least_squares(schema, initial_problem, tuning)
    parts = []
    for targets, problem in regression.parts:
        part_tuning = tuning.select_targets(targets, len(schema.responses))
        part_schema, problem = schema.select_responses(targets), _add_level_bands(problem, tuning)
        parts.append((targets, _fit_least_squares(part_schema, problem, part_tuning)))
    return MultiTargetModel.from_parts(schema, parts)


@verify_once()
def refit_model(model: FittedModel, tuning: Tuning) -> FittedModel:
    """Return `model` at another k.

    A numeric k keeps the effective penalty, and a rule starts from the initial one.
    """
    if not isinstance(model, ReweightedModel):
        return _refit_least_squares(model, tuning)
    optimum = model.require_optimum("Fitting at another k")
    if isinstance(tuning.k, str):
        optimum, selection = select_reweighted_fit(
            replace(optimum.likelihood, problem=model.initial_problem), tuning
        )
    else:
        optimum = minimize_penalized_deviance(optimum.likelihood, get_single_k(tuning), optimum)
        selection = Selection(tuning.k, HOW_FIXED_K, dependence=model.selection.dependence)
    return _build_reweighted_model(model.schema, model.initial_problem, tuning, optimum, selection)


def _build_reweighted_model(
    schema: Schema, initial_problem: Problem, tuning: Tuning, optimum: Optimum, selection: Selection
) -> ReweightedModel:
    likelihood, predictor = optimum.likelihood, optimum.likelihood.predictor
    problem = likelihood.problem
    if problem.sample is not initial_problem.sample:  # discard the groups that dependence detection added
        problem = initial_problem.with_penalty(problem.penalty)
    return ReweightedModel(
        schema,
        Solution(problem, selection.k, *predictor.compute_coefficients(optimum.theta)),
        selection,
        tuning,
        initial_problem,
        family=predictor.family,
        classes=likelihood.responses.classes,
        class_values=predictor.class_values,
        predictor=predictor,
        theta=optimum.theta,
        optimum=optimum,
    )


def _add_level_bands(problem: Problem, tuning: Tuning) -> Problem:
    """Return `problem` with the default rule's level bands, if a structured penalty will tune them."""
    is_applicable = problem.penalty.is_structured and tuning.rule_name == "auto"
    banded = problem.penalty.with_level_bands(problem.layout) if is_applicable else None
    return problem if banded is None else problem.with_penalty(banded)


def _needs_tuning(penalty: Penalty) -> bool:
    """Return whether a fit must determine band ratios or active bounds as well as k."""
    return len(penalty.bands) > 1 or penalty.is_bounded or penalty.has_random_effects


def _fit_least_squares(schema: Schema, initial_problem: Problem, tuning: Tuning) -> LeastSquaresModel:
    if _needs_tuning(initial_problem.penalty):
        return _solve_parts(schema, initial_problem, tune_parts(initial_problem, tuning), tuning)
    if not needs_spectrum(initial_problem, tuning):
        initial_problem = Problem(initial_problem.sample, initial_problem.penalty, needs_spectrum=False)
    with initial_problem.sample.limit_blas_threads():
        selection = select_k(initial_problem, tuning)
        solution = solve_problem(selection.problem or initial_problem, selection.k, refine=True)
    return LeastSquaresModel(schema, solution, selection, tuning, initial_problem)


def _refit_least_squares(model: FittedModel, tuning: Tuning) -> LeastSquaresModel:
    is_rule = isinstance(tuning.k, str)
    if isinstance(model, MultiTargetModel):
        if is_rule and model.has_shared_rows:
            return _fit_least_squares(model.schema, model.initial_problem, tuning)
        target_count = len(model.solution.k)
        parts = [
            (targets, _refit_least_squares(part, tuning.select_targets(targets, target_count)))
            for targets, part in model.parts
        ]
        shared_problem = model.initial_problem if model.has_shared_rows else None
        return MultiTargetModel.from_parts(model.schema, parts, shared_problem)
    start_problem = model.initial_problem if is_rule else model.problem
    penalty, dependence = model.problem.penalty, model.selection.dependence
    if penalty.is_bounded or (is_rule and _needs_tuning(start_problem.penalty)):
        return _solve_parts(
            model.schema, model.initial_problem, tune_parts(start_problem, tuning, dependence), tuning
        )
    with start_problem.sample.limit_blas_threads():
        selection = select_k(start_problem, tuning, dependence)
    problem = selection.problem or start_problem
    statistics = model.statistics.copy_for_other_k() if problem is model.problem else TrainingStatistics()
    return LeastSquaresModel(
        model.schema,
        solve_problem(problem, selection.k),
        selection,
        tuning,
        model.initial_problem,
        statistics,
    )


def _solve_parts(
    schema: Schema, initial_problem: Problem, parts: list[TunedPart], tuning: Tuning
) -> LeastSquaresModel:
    """Solve each of `parts` at its selected k, and combine the models."""
    models = []
    for targets, problem, selection in parts:
        # Tuned ratios spread the eigenvalues without loss of precision, so they need no refinement.
        solution = solve_problem(
            problem,
            selection.k,
            refine=initial_problem.target_count == 1 and problem.penalty.band_ratios is None,
        )
        part_problem = initial_problem if len(parts) == 1 else problem.with_penalty(initial_problem.penalty)
        model = LeastSquaresModel(schema.select_responses(targets), solution, selection, tuning, part_problem)
        models.append((targets, model))
    return MultiTargetModel.from_parts(schema, models, initial_problem)
