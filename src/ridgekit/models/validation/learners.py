"""A fitting procedure with its training rows, which validation refits on each fold."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.backend.lazy import cached_property
from ridgekit.datasets import Block, read_responses
from ridgekit.design.new_rows import NewRows
from ridgekit.design.schema import Regression, Schema
from ridgekit.errors import InputError, NotAvailableError
from ridgekit.families.base import Family, Label
from ridgekit.models.fitted import FittedModel
from ridgekit.models.fitting import fit_model
from ridgekit.models.multi_target import MultiTargetModel
from ridgekit.models.prediction import PointPredictor
from ridgekit.penalties.penalty import Penalty
from ridgekit.resampling.dependence import RowDependence
from ridgekit.selection.interface import Tuning
from ridgekit.solvers.folds import Splits
from ridgekit.solvers.irls.leave_out import match_coefficients
from ridgekit.solvers.irls.responses import read_coded_response
from ridgekit.solvers.problem import Problem

DEFAULT_VALIDATION_FOLDS = 10

RowPredictor = Callable[[NewRows, Floats], Floats]
"""Maps new rows and their weights, which are NaN if unspecified, to a result per retained row."""


@dataclass(frozen=True, eq=False)
class Learner:
    """The options of a fit, with the rows to apply them to. `model` is fitted on first access."""

    reference: FittedModel
    """The fit to all the rows. Every refit has the same schema, family and classes."""
    problem: Problem
    """The training rows, with the initial penalty."""
    tuning: Tuning
    is_fitted: bool = False
    """Whether `reference` is the result of this procedure."""

    @classmethod
    def from_model(cls, model: FittedModel) -> Self:
        """Return the learner that produced `model`.

        A rule starts from the initial penalty, and a numeric k keeps the effective one, as in `Fit.at`.
        """
        if isinstance(model.tuning.k, str):
            return cls(model, model.initial_problem, model.tuning, True)
        problem = Problem(model.initial_problem.sample, model.problem.penalty.release_bounds())
        return cls(model, problem, replace(model.tuning, k=model.solution.k), True)

    @property
    def schema(self) -> Schema:
        return self.reference.schema

    @property
    def family(self) -> Family:
        return self.reference.family

    @property
    def classes(self) -> tuple[Label, ...]:
        return self.reference.classes

    @cached_property
    def model(self) -> FittedModel:
        if self.is_fitted:
            return self.reference
        model = fit_model(Regression(self.schema, self.problem, family=self.family), self.tuning)
        if len(model.classes) < len(self.classes):
            absent_class = next(label for label in self.classes if label not in model.classes)
            raise InputError(
                f"The response {self.schema.responses[0]!r} has no row of class {absent_class!r}."
            )
        return model

    def with_problem(self, problem: Problem, tuning: Tuning) -> Self:
        """Return the same procedure, not yet fitted, for `problem` and `tuning`."""
        return type(self)(self.reference, problem, tuning)

    def split_by_target(self) -> list[tuple[Indices, Learner]]:
        """Return the indices and the learner of each subset of targets that shares its rows and penalty."""
        model = self.reference
        if isinstance(model, MultiTargetModel) and not (
            model.has_shared_rows and isinstance(self.tuning.k, str)
        ):
            return [(targets, self.from_model(part)) for targets, part in model.parts]
        return [(np.arange(len(self.schema.responses)), self)]

    @property
    def dependence(self) -> RowDependence:
        return self.model.dependence

    @property
    def has_learned_penalty(self) -> bool:
        """Whether a numeric k retains penalty factors or band ratios that a rule tuned on all the rows."""
        penalty, initial_penalty = self.problem.penalty, self.model.initial_problem.penalty
        return penalty.band_ratios is not None or penalty.factors is not initial_penalty.factors

    def build_splits(self, cv: Any) -> Splits:
        """Return the splits of `cv`, which is as in `Fit.validate`."""
        sample, dependence = self.problem.sample, self.dependence
        if cv is None and dependence.kind == "serial" and (splits := self.model.build_forward_folds()):
            return splits
        if cv is None:
            groups = dependence.groups if dependence.kind == "replicates" else sample.groups
            cv = min(DEFAULT_VALIDATION_FOLDS, sample.products.n if groups is None else groups.max() + 1)
        return self.model.assign_folds(list(cv) if isinstance(cv, Iterator) else cv)

    @property
    def response_reader(self) -> Callable[[Block], Floats]:
        """The function that reads a block's responses. It holds no rows, so it can be sent to a worker."""
        return partial(_read_responses, self.family, self.reference.class_values)

    def encode_responses(self, y: Floats) -> Floats:
        """Validate a test set's numeric responses, and return them with each class value as its code."""
        values, is_missing = self.reference.class_values, np.isnan(y)
        is_valid = is_missing | (self.family.is_valid_response(y) if values is None else np.isin(y, values))
        if not is_valid.all():
            expected = self.family.response_range if values is None else "one of the training classes"
            raise InputError(
                f"The response must be {expected}, but it is {y[~is_valid][0]:g} in row {is_valid.argmin()} "
                "(counting from 0)."
            )
        return y if values is None else np.where(is_missing, np.nan, np.searchsorted(values, y))

    def build_ridge_predictor(self) -> RowPredictor:
        """Return the predictor of the fitted model. Like the baselines, it can be sent to a worker."""
        return PointPredictor.from_model(self.model).predict_mean

    def build_ranking_predictor(self, full_learner: Learner) -> RowPredictor:
        """Return the predictor of the `ranking` of `evaluate_metrics`, whose two parts are the last axis."""
        solutions = self.model.solution, full_learner.model.solution
        theta, reference = (np.vstack([solution.intercepts, solution.slopes]) for solution in solutions)
        matched = match_coefficients(theta, reference, full_learner.problem.sample.products)
        return partial(
            _predict_each, [PointPredictor(self.family, t[0], t[1:]) for t in (matched, reference)]
        )

    def build_unpenalized_predictor(self) -> RowPredictor:
        return self.unpenalized.build_ridge_predictor()

    @cached_property
    def unpenalized(self) -> Learner:
        """The procedure without a penalty or bounds: the minimum-norm fit, if it is not unique."""
        problem = self.problem
        if not self.family.is_least_squares:
            problem.sample.require_training_data("It")
            if problem.layout.column_count >= problem.sample.n:
                raise NotAvailableError("There are no more rows than coefficients.")
        problem.solver.check_decomposable()
        no_penalty = Penalty(
            problem.penalty.intercept, shared_scale_ranges=problem.penalty.shared_scale_ranges
        )
        return self.with_problem(problem.with_penalty(no_penalty), Tuning(np.zeros(1), serial=False))

    def build_mean_predictor(self) -> RowPredictor:
        """Return the predictor that has only the intercept and the offset."""
        sample = self.problem.sample
        if self.family.is_least_squares:
            return partial(_predict_constant, sample.products.y_mean.value)
        sample.require_training_data("It")
        null_penalty = Penalty(factors=np.full(sample.layout.column_count, np.inf))
        return self.with_problem(
            Problem(sample, null_penalty, False), Tuning(np.ones(1), serial=False)
        ).build_ridge_predictor()

    def build_limits_predictor(self, level: float) -> RowPredictor:
        """Return the predictor of the default prediction intervals' limits, of shape (rows, targets, 2)."""
        predict, has_counts = (
            self.model.build_interval_predictor("observation", None, level),
            self.problem.sample.counts,
        )
        return lambda rows, weights: predict(rows, 1 / weights ** (not has_counts))[:, :, 1:]


def _read_responses(family: Family, class_values: Floats | None, block: Block) -> Floats:
    if not family.is_least_squares:
        return read_coded_response(block, class_values)[:, None]
    y = read_responses(block)  # the rows of least squares hold the response minus the offset
    return y if block.offset is None else y + block.offset[:, None]


def _predict_each(predictors: list[PointPredictor], rows: NewRows, _: Floats) -> Floats:
    return np.stack([predictor.predict_mean(rows) for predictor in predictors], axis=-1)


def _predict_constant(means: Floats, rows: NewRows, _: Floats) -> Floats:
    return rows.with_offset(np.tile(means, (rows.x.shape[0], 1)))
