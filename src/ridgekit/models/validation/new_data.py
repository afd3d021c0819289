"""Evaluation of a fitted model on a test set."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.text import format_count
from ridgekit.errors import InputError, Option, RidgeError
from ridgekit.models.validation.learners import Learner, RowPredictor
from ridgekit.models.validation.outcomes import Outcomes
from ridgekit.models.validation.scored_rows import PredictorBuilder, ScoredRows, assign_series_batches


@dataclass(frozen=True, eq=False)
class NewDataTrial:
    """The rows of a test set that have a prediction, a nonzero weight and a value of each of `targets`."""

    learner: Learner
    outcomes: Outcomes
    targets: Indices
    output_indices: Indices
    """The columns of the learner's predictions that belong to `targets`."""
    scored_indices: Indices
    ridge_predictions: Floats
    """The learner's predictions for every row, NaN where there is none."""
    offset: Floats

    @property
    def row_positions(self) -> Indices:
        return np.arange(len(self.outcomes.y))

    @cached_property
    def scored_rows(self) -> ScoredRows:
        outcomes, indices, kind = self.outcomes, self.scored_indices, self.learner.dependence.kind
        y = outcomes.y[indices][:, self.targets]
        if outcomes.groups is not None:
            units = outcomes.groups[indices]
        elif kind == "replicates":
            units = np.r_[0, np.diff(y, axis=0).any(axis=1).cumsum()]
        else:
            units = assign_series_batches(indices) if kind == "serial" else indices
        weights = np.nan_to_num(outcomes.weights[indices], nan=1.0)
        offset = self.offset[indices] if self.learner.schema.has_offset else None
        return ScoredRows(self.targets, indices, y, weights, units, offset)

    def predict(self, methods: Mapping[str, PredictorBuilder]) -> dict[str, Floats | RidgeError]:
        predictions: dict[str, Floats | RidgeError] = {}
        for name, method in methods.items():
            try:
                values = (
                    self.ridge_predictions
                    if name == "ridge"
                    else _predict_test_set(self.learner, method, self.outcomes, warn=False)
                )
                predictions[name] = values[self.scored_indices][:, self.output_indices]
            except RidgeError as error:
                predictions[name] = error
        return predictions


def _build_offset_predictor(learner: Learner) -> RowPredictor:
    """Return the ridge predictor with each row's offset, or 0, appended as a column."""
    predict = learner.build_ridge_predictor()
    return lambda rows, weights: np.hstack(
        [predict(rows, weights), rows.with_offset(np.zeros((len(weights), 1)))]
    )


def _predict_test_set(
    learner: Learner, method: PredictorBuilder, outcomes: Outcomes, warn: bool = True
) -> Floats:
    """Return the result of `method` for each row of the test set, with NaN for the dropped rows."""
    predict, chunks, stop = method(learner), [], 0
    weights = np.where(outcomes.weights == 0, np.nan, outcomes.weights)
    for rows in learner.schema.iter_new_rows(outcomes.new, offset=outcomes.offset, warn=warn):
        start, stop = stop, stop + rows.row_count
        if stop <= len(weights):
            chunks.append(rows.expand_to_all_rows(predict(rows, weights[start:stop][rows.row_indices])))
    if stop != len(weights):
        raise InputError(
            f"The new data has {format_count(stop, 'row')}, but ", Option("y"), f" has {len(weights):,}."
        )
    return np.concatenate(chunks)


def iter_new_data_trials(full_learner: Learner, outcomes: Outcomes) -> Iterator[NewDataTrial]:
    """Yield a trial for each subset of targets that has the same training rows and the same scored rows."""
    for targets, learner in full_learner.split_by_target():
        predictions, offset = np.hsplit(_predict_test_set(learner, _build_offset_predictor, outcomes), [-1])
        is_scorable = (
            ~np.isnan(predictions[:, :1])
            & (outcomes.weights != 0)[:, None]
            & ~np.isnan(outcomes.y[:, targets])
        )
        targets_by_pattern: dict[bytes, list[int]] = {}
        for j, pattern in enumerate(np.packbits(is_scorable, axis=0).T):
            targets_by_pattern.setdefault(pattern.tobytes(), []).append(j)
        for members in map(np.array, targets_by_pattern.values()):
            if not len(row_indices := np.flatnonzero(is_scorable[:, members[0]])):
                name = learner.schema.responses[members[0]]
                raise InputError(
                    f"No new row has both a prediction and a value of {name!r}, so no row can be scored."
                )
            columns = members if predictions.shape[1] == len(targets) else np.arange(predictions.shape[1])
            yield NewDataTrial(
                learner, outcomes, targets[members], columns, row_indices, predictions, offset[:, 0]
            )
