"""The scores of held-out predictions, with their standard errors and baselines."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.text import format_count
from ridgekit.backend.type_aliases import PerTarget
from ridgekit.errors import NotAvailableError, RidgeError
from ridgekit.formatting import format_number
from ridgekit.models.validation.folds import CrossValidation
from ridgekit.models.validation.inflation import compute_score_errors
from ridgekit.models.validation.learners import Learner
from ridgekit.models.validation.scored_rows import PredictorBuilder, Trial

if TYPE_CHECKING:
    import pandas as pd

_RANK_METRICS = ("correlation", "auc", "calibration_slope")
"""These are meaningless for the mean, whose predictions differ only by which rows were held out."""


def _make_score_property(name: str, docstring: str) -> Any:
    def get_score(self: ValidationScores) -> PerTarget:
        if name not in self._scores:
            raise NotAvailableError(
                f"A {self._learner.family.name} fit has no {name}. Its scores are {', '.join(self._scores)}."
            )
        return self._drop_target_axis(self._scores[name])

    get_score.__doc__ = docstring
    return property(get_score)


class ValidationPlan(NamedTuple):
    """The trials of a validation, before any of them is fitted."""

    learner: Learner
    trials: Sequence[Trial]
    description: str
    level: float
    row_labels: Any
    notes: list[str]


class ValidationScores:
    """The numerical part of `api.validation.Validation`, which documents it."""

    def __init__(self, plan: ValidationPlan) -> None:
        self._learner, self._trials, self._row_labels = plan.learner, plan.trials, plan.row_labels
        self.how, self.level, self.notes = plan.description, plan.level, plan.notes
        self._results: dict[str, list[Floats] | RidgeError] = {}
        self._get_predictions("ridge")

    rmse = _make_score_property("rmse", "The root mean squared error, weighted if the rows are.")
    r2 = _make_score_property(
        "r2", "One minus the mean squared error over that of the tested rows' mean, adjusted for any offset."
    )
    correlation = _make_score_property(
        "correlation", "Pearson's correlation of the predictions with the responses."
    )
    log_loss = _make_score_property(
        "log_loss", "The mean of −log(the probability given to the observed class)."
    )
    auc = _make_score_property("auc", "The probability that an event is ranked above a non-event.")
    brier = _make_score_property("brier", "The mean squared error of the probabilities.")
    calibration_slope = _make_score_property(
        "calibration_slope", "Under 1 if the probabilities are too extreme."
    )
    accuracy = _make_score_property(
        "accuracy", "The proportion of rows whose most probable class is the observed one."
    )
    deviance = _make_score_property("deviance", "The mean Poisson deviance.")

    @property
    def responses(self) -> list[str]:
        """The targets' names."""
        return list(self._learner.schema.responses)

    @property
    def n(self) -> PerTarget:
        """The number of rows that were tested."""
        counts = self._gather_by_target(
            [len(np.unique(trial.scored_rows.positions)) for trial in self._trials]
        ).astype(int)
        return int(counts[0]) if counts.min() == counts.max() else counts

    @property
    def scores(self) -> pd.Series | pd.DataFrame:
        """All of the family's scores by name. Several targets have a row each."""
        return self._to_table(self._scores)

    @property
    def standard_errors(self) -> pd.Series | pd.DataFrame:
        """The jackknife standard errors of `scores`. Groups, replicates and time blocks are kept intact.

        In cross-validation they are increased, to allow for shared training rows and for skewed losses.
        """
        return self._to_table(self._standard_errors)

    @cached_property
    def predictions(self) -> Floats:
        """The prediction of each row in use or, after `score`, of each new row.

        It is NaN for a row that was not tested, and the mean for one that was tested several times. Several
        targets, or more than two classes, have a column each.
        """
        return self._gather_by_row(self._get_predictions("ridge"))

    @cached_property
    def observed(self) -> Floats:
        """The response of each row of `predictions`. A class is its index in the fit's `classes`."""
        return self._gather_by_row([trial.scored_rows.y for trial in self._trials])

    @cached_property
    def coverage(self) -> PerTarget:
        """The proportion of the responses inside their default prediction intervals at `level`."""
        if not self._learner.family.is_least_squares:
            raise NotAvailableError(
                f"`coverage` is defined for least squares, and this fit is {self._learner.family.name}."
            )
        proportions = []
        for trial, limits in zip(self._trials, self._get_predictions("limits"), strict=True):
            y, frequencies = (
                trial.scored_rows.y,
                trial.scored_rows.weights**trial.learner.problem.sample.counts,
            )
            proportions.append(
                np.average((limits[..., 0] <= y) & (y <= limits[..., 1]), axis=0, weights=frequencies)
            )
        return self._drop_target_axis(self._gather_by_target(proportions))

    @property
    def baselines(self) -> pd.DataFrame:
        """The same rows' scores for the fit with no penalty, and for the mean, with a row for each.

        A baseline that cannot be fitted, as when the predictors separate the classes, is NaN.
        """
        import pandas as pd

        tables = {name: self._to_table(scores) for name, scores in self._baselines.items()}
        return pd.DataFrame(tables).T if self._learner.schema.vector else pd.concat(tables)

    def to_frame(self) -> pd.DataFrame:
        """Return the responses and their predictions, indexed by the row labels.

        Returns
        -------
        A frame of observed and prediction. Several targets, or more than two classes, have a column each.
        """
        import pandas as pd

        index = self._row_indices if self._row_labels is None else self._row_labels[self._row_indices]
        classes, columns = self._learner.classes, dict[str, Any]()
        for kind, values in (("observed", self.observed), ("prediction", self.predictions)):
            names = classes or self.responses
            columns |= (
                {kind: values}
                if values.ndim == 1
                else {f"{kind} {name}": column for name, column in zip(names, values.T, strict=True)}
            )
        if classes and not (self.observed % 1 > 0).any():
            codes = np.nan_to_num(self.observed, nan=-1).astype(np.intp)
            columns["observed"] = np.array([*classes, None], object)[codes]
        return pd.DataFrame(columns, index)

    def __repr__(self) -> str:
        if not self._learner.schema.vector:
            return f"<validation of {format_count(len(self.responses), 'target')}: {self.how}>"
        scores = ", ".join(f"{name}={format_number(values[0])}" for name, values in self._scores.items())
        return f"<validation: {scores}; {self.how}>"

    def _run_methods(self, *names: str) -> dict[str, RidgeError]:
        """Cache the predictions of the methods `names` in one pass over the folds. Return the failures."""
        available_methods: dict[str, PredictorBuilder] = {
            "ridge": Learner.build_ridge_predictor,
            "unpenalized": Learner.build_unpenalized_predictor,
            "mean": Learner.build_mean_predictor,
            "limits": partial(Learner.build_limits_predictor, level=self.level),
        }
        requested_names = names
        if self._learner.classes and isinstance(first := self._trials[0], CrossValidation):
            names += tuple(f"{name} ranking" for name in names if name in ("ridge", "unpenalized"))
            available_methods |= {
                "ridge ranking": lambda fold: fold.build_ranking_predictor(first.learner),
                "unpenalized ranking": lambda fold: fold.unpenalized.build_ranking_predictor(
                    first.learner.unpenalized
                ),
            }
        methods = {name: available_methods[name] for name in names if name not in self._results}
        trial_results = [trial.predict(methods) for trial in self._trials] if methods else []
        for name in methods:
            results: list[Any] = [result[name] for result in trial_results]
            self._results[name] = next((error for error in results if isinstance(error, RidgeError)), results)
        return {
            name: error for name in requested_names if isinstance(error := self._results[name], RidgeError)
        }

    def _get_predictions(self, method: str) -> list[Floats]:
        """Return each trial's predictions by `method`, or raise the error that prevented them."""
        self._run_methods(method)
        if isinstance(result := self._results[method], RidgeError):
            raise result
        return result

    def _get_ranking(self, method: str) -> list[Floats]:
        """Return the `ranking` of `evaluate_metrics` if `method` was cross-validated on classes."""
        result = self._results.get(f"{method} ranking")
        return list(np.moveaxis(result[0], -1, 0)) if isinstance(result, list) else []

    def _compute_scores(self, method: str) -> dict[str, Floats]:
        pairs = zip(self._trials, self._get_predictions(method), strict=True)
        trial_scores = [
            trial.scored_rows.compute_scores(self._learner.family, values, *self._get_ranking(method))
            for trial, values in pairs
        ]
        return {
            name: self._gather_by_target([scores[name] for scores in trial_scores])
            for name in trial_scores[0]
        }

    @cached_property
    def _scores(self) -> dict[str, Floats]:
        return self._compute_scores("ridge")

    @cached_property
    def _baselines(self) -> dict[str, dict[str, Floats]]:
        failures = self._run_methods("unpenalized", "mean")
        missing = dict.fromkeys(self._scores, np.full(len(self.responses), np.nan))
        unpenalized, mean = (
            missing if name in failures else self._compute_scores(name) for name in ("unpenalized", "mean")
        )
        mean = {name: missing[name] if name in _RANK_METRICS else values for name, values in mean.items()}
        return {self._learner.family.unpenalized_name: unpenalized, "mean": mean}

    @cached_property
    def _replicates(self) -> list[Floats]:
        """For each trial, the scores without each batch: (batches, scores, targets)."""
        pairs = zip(self._trials, self._get_predictions("ridge"), strict=True)
        return [
            trial.scored_rows.compute_jackknife_replicates(
                self._learner.family, values, *self._get_ranking("ridge")
            )
            for trial, values in pairs
        ]

    @cached_property
    def _standard_errors(self) -> dict[str, Floats]:
        errors = list(
            map(compute_score_errors, self._trials, self._get_predictions("ridge"), self._replicates)
        )
        return {
            name: self._gather_by_target([trial_errors[j] for trial_errors in errors])
            for j, name in enumerate(self._scores)
        }

    @cached_property
    def _row_indices(self) -> Indices:
        first, *others = (trial.row_positions for trial in self._trials)
        return np.unique(np.concatenate([first, *others])) if others else first

    def _gather_by_row(self, trial_values: list[Floats]) -> Floats:
        """Return each row's mean over its tests, or NaN if it has none."""
        is_vector = self._learner.schema.vector
        table = np.full(
            (len(self._row_indices), trial_values[0].shape[1] if is_vector else len(self.responses)), np.nan
        )
        for trial, values in zip(self._trials, trial_values, strict=True):
            indices = np.searchsorted(self._row_indices, trial.scored_rows.positions)
            test_counts, sums = (
                np.bincount(indices, minlength=len(table)),
                np.zeros((len(table), values.shape[1])),
            )
            np.add.at(sums, indices, values)
            table[:, slice(None) if is_vector else trial.scored_rows.targets] = (
                sums / np.where(test_counts, test_counts, np.nan)[:, None]
            )
        return table[:, 0] if is_vector and table.shape[1] == 1 else table

    def _gather_by_target(self, trial_values: Sequence[Any]) -> Floats:
        result = np.empty(len(self.responses))
        for trial, values in zip(self._trials, trial_values, strict=True):
            result[trial.scored_rows.targets] = values
        return result

    def _drop_target_axis(self, values: Floats) -> PerTarget:
        return float(values[0]) if self._learner.schema.vector else values

    def _to_table(self, scores: dict[str, Floats]) -> pd.Series | pd.DataFrame:
        import pandas as pd

        table = pd.DataFrame(scores, self.responses)
        return table.iloc[0] if self._learner.schema.vector else table
