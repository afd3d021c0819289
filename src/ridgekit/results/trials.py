"""Prepare the trials of `validate`, `score` and `compare`, with their descriptions and notes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ridgekit.backend.text import format_count
from ridgekit.errors import Message, Option
from ridgekit.inference.methods import check_level
from ridgekit.models.fitted import FittedModel
from ridgekit.models.validation.folds import CrossValidation
from ridgekit.models.validation.learners import Learner
from ridgekit.models.validation.new_data import iter_new_data_trials
from ridgekit.models.validation.outcomes import Outcomes
from ridgekit.results.validation import ValidationPlan
from ridgekit.solvers.folds import Splits


def prepare_cross_validation(model: FittedModel, cv: Any, level: float) -> ValidationPlan:
    cv, full_learner, trials = list(cv) if isinstance(cv, Iterator) else cv, Learner.from_model(model), []
    for targets, learner in full_learner.split_by_target():
        learner.problem.sample.require_training_data("Validation")
        trials.append(CrossValidation(learner, targets, learner.build_splits(cv), learner))
    return build_fold_plan(full_learner, trials, level)


def build_fold_plan(learner: Learner, trials: list[CrossValidation], level: float) -> ValidationPlan:
    check_level(level)
    notes = list(dict.fromkeys(note for trial in trials for note in _iter_fold_notes(trial)))
    description = _describe_splits(trials[0].splits, trials[0].dependence_source)
    return ValidationPlan(learner, trials, description, level, learner.schema.labels, notes)


def _describe_splits(splits: Splits, dependence_source: Learner) -> str:
    cell_count = splits.cells.max() + 1
    is_k_fold = cell_count == len(splits) and all(len(train) == cell_count - 1 for train, _ in splits)
    description = (
        f"{len(splits):,}-fold cross-validation"
        if is_k_fold
        else f"validation on {format_count(len(splits), 'split')}"
    )
    sample = dependence_source.problem.sample
    if dependence_source.dependence.kind == "serial" or sample.periods is not None:
        periods = sample.get_periods()
        split_periods = ([periods[splits.find_rows(cells)] for cells in pair] for pair in splits)
        if all(train.max() < test.min() for train, test in split_periods):
            return f"{description}, forward in time"
    if sample.groups is not None:
        return f"{description}, by groups"
    unit_name = {"serial": "blocks of time", "replicates": "units"}.get(dependence_source.dependence.kind)
    return f"{description}, by {unit_name}" if unit_name and splits.pairs is None else description


def _iter_fold_notes(trial: CrossValidation) -> Iterator[str]:
    row_count, tested_count = (
        len(trial.row_positions),
        np.count_nonzero(np.bincount(trial.scored_rows.positions)),
    )
    if tested_count < row_count:
        yield (
            f"No split tests {row_count - tested_count:,} of the {row_count:,} rows, so they have no "
            "prediction."
        )
    if tested_count < len(trial.scored_rows.positions):
        yield "The test sets overlap. Every test is scored, and a row's prediction is the mean."
    if trial.dependence_source.dependence.kind == "serial" and trial.splits.pairs is None:
        option = Option("forward", python_syntax="cv=TimeSeriesSplit()")
        yield Message("Blocks are predicted from later rows too. To judge forecasts, pass ", option, ".")
    if trial.learner.has_learned_penalty:
        yield (
            "Since k is a number, the folds keep the penalty factors or the bands' ratios that a rule "
            "learned from all the rows. The scores are therefore a little optimistic."
        )


def prepare_test_set(
    model: FittedModel, new: Any, roles: Mapping[str, Any], offset: Any, level: float, read: Any
) -> ValidationPlan:
    check_level(level)
    learner = Learner.from_model(model)
    outcomes = Outcomes.from_inputs(learner, new, roles, offset, read)
    trials, notes = list(iter_new_data_trials(learner, outcomes)), list[str]()
    if unscored_count := len(outcomes.y) - min(len(trial.scored_indices) for trial in trials):
        prefix = "Up to " * (len(trials) > 1)
        notes.append(
            f"{prefix}{unscored_count:,} of the {len(outcomes.y):,} new rows had no response, no "
            "prediction or no "
            "weight, and went unscored."
        )
    has_groups = (
        trials[0].learner.problem.sample.groups is not None
        and trials[0].learner.dependence.kind == "independent"
    )
    if has_groups and outcomes.groups is None:
        notes.append(
            Message(
                "The fit has groups, but the standard errors take the new rows as independent. Give their ",
                Option("groups"),
                ".",
            )
        )
    return ValidationPlan(learner, trials, "a test set", level, outcomes.labels, notes)
