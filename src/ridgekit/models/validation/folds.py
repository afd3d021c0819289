"""Cross-validation of the entire fitting procedure. Each training fold is fitted as a separate data set."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, select_along_axis, sum_squares, to_host, to_indices
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.progress import track_progress
from ridgekit.datasets import Block, Dataset, collect_row_values, get_row_weights
from ridgekit.design.inputs import encode_groups
from ridgekit.design.new_rows import NewRows
from ridgekit.errors import InputError, Option, RidgeError
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.models.validation.learners import Learner, RowPredictor
from ridgekit.models.validation.scored_rows import PredictorBuilder, ScoredRows, assign_series_batches
from ridgekit.resampling.periods import rank_times
from ridgekit.resampling.splits import DEFAULT_FOLDS, is_fold_count, make_splits
from ridgekit.solvers.folds import Splits, iter_fold_products, make_fold_selector
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """A `Trial` that refits `learner` on the training rows of each of `splits`."""

    learner: Learner
    targets: Indices
    splits: Splits
    dependence_source: Learner
    """The learner whose groups or detected dependence determine which rows are independent."""
    k_by_fold: dict[int, Floats] = field(default_factory=dict)
    """The selected k by fold number."""

    @cached_property
    def row_positions(self) -> Indices:
        return collect_row_values(
            self.learner.problem.sample.require_training_data("Validation"),
            lambda block: to_indices(block.positions),
        )

    @cached_property
    def tested_indices(self) -> Indices:
        """The index, among the rows in use, of each entry of `scored_rows`."""
        return np.concatenate([self.splits.find_rows(test) for _, test in self.splits])

    @cached_property
    def scored_rows(self) -> ScoredRows:
        rows, dependence = (
            self.learner.problem.sample.require_training_data("Validation"),
            self.dependence_source.dependence,
        )
        indices, sample = self.tested_indices, self.dependence_source.problem.sample
        groups = sample.groups if dependence.groups is None else dependence.groups
        units = indices if groups is None else groups[indices]
        if dependence.kind == "serial":
            units = assign_series_batches(sample.get_periods()[indices])
        y, weights = (
            collect_row_values(rows, self.learner.response_reader),
            collect_row_values(rows, get_row_weights),
        )
        offset = (
            collect_row_values(rows, operator.attrgetter("offset"))[indices]
            if self.learner.schema.has_offset
            else None
        )
        return ScoredRows(
            self.targets, self.row_positions[indices], y[indices], weights[indices], units, offset
        )

    def predict(self, methods: Mapping[str, PredictorBuilder]) -> dict[str, Floats | RidgeError]:
        predictions: dict[str, list[Floats]] = {name: [] for name in methods}
        errors: dict[str, RidgeError] = {}
        for fold_number, (learner, test) in enumerate(
            track_progress(self._iter_folds(), "Validating", len(self.splits)), 1
        ):
            predictors = {}
            for name in predictions.keys() - errors.keys():
                try:
                    predictors[name] = methods[name](learner)
                except RidgeError as error:
                    errors[name] = type(error)(f"In the training rows of fold {fold_number}: ", error.message)
            if not predictors:
                break
            if "ridge" in predictors:
                self.k_by_fold[fold_number] = learner.model.selection.k
            for chunk_predictions in test.reduce_blocks(
                partial(_predict_block, predictors, _find_absent_levels(learner)), operator.iadd
            ):
                for name, values in chunk_predictions.items():
                    predictions[name].append(values)
        return {name: errors.get(name) or np.concatenate(predictions[name]) for name in methods}

    def _iter_folds(self) -> Iterator[tuple[Learner, Dataset]]:
        """Yield each split's unfitted learner on its training rows, and its test rows."""
        full_sample, tuning = self.learner.problem.sample, self.learner.tuning
        select_fold = make_fold_selector(
            full_sample.require_training_data("Validation"), self.splits, renumber=True
        )
        for fold_number, (split, products) in enumerate(
            zip(self.splits, self._iter_training_products(), strict=False), 1
        ):
            indices, (train, test) = self.splits.find_rows(split[0]), select_fold(split)
            if len(indices) < 2 or (
                full_sample.groups is not None and not np.ptp(full_sample.groups[indices])
            ):
                unit = "row" if full_sample.groups is None else "group"
                raise InputError(
                    f"Fold {fold_number} has only one training {unit}; at least 2 are required. Change ",
                    Option("cv"),
                    ".",
                )
            groups = None if full_sample.groups is None else encode_groups(full_sample.groups[indices])
            periods = None if full_sample.periods is None else rank_times(full_sample.periods[indices])
            sample = Sample.from_dataset(
                train, full_sample.layout, full_sample.counts, groups, len(indices), products, periods=periods
            )
            problem = Problem(sample, self.learner.problem.penalty)
            yield (
                self.learner.with_problem(
                    problem, replace(tuning, cv=self._restrict_inner_folds(problem, indices))
                ),
                test,
            )

    def _iter_training_products(self) -> Iterator[CrossProducts | None]:
        """Return each training set's cross-products from one pass, or None for sparse or wide data."""
        full_sample = self.learner.problem.sample
        if isinstance(full_sample.rows, Block) and (
            full_sample.sparse_min_dimension or full_sample.rows.n <= 2 * full_sample.layout.column_count
        ):
            return repeat(None)
        fold_products = iter_fold_products(
            full_sample.require_training_data("Validation"),
            self.splits,
            full_sample.layout.column_count,
            full_sample.target_count,
        )
        return (train.compress_factor() for train, _ in fold_products)

    def _restrict_inner_folds(self, problem: Problem, indices: Indices) -> Any:
        """Return the user's `cv`, which selects k, restricted to the training rows at `indices`.

        A fold count or a splitter is applied to those rows. Explicit splits drop all other rows.
        """
        cv: Any = self.learner.tuning.cv
        unit_count = problem.sample.group_count or len(indices)
        if is_fold_count(cv):
            return cv and min(cv, unit_count)
        if hasattr(cv, "split"):
            try:
                return make_splits(problem, cv)
            except (InputError, IndexError):  # the splitter stores row indices, as PredefinedSplit does
                pass
        present_cells, cells = np.unique(self._inner_splits.cells[indices], return_inverse=True)
        pairs = [
            (np.flatnonzero(np.isin(present_cells, train)), np.flatnonzero(np.isin(present_cells, test)))
            for train, test in self._inner_splits
        ]
        nonempty_pairs = [(train, test) for train, test in pairs if len(train) and len(test)]
        return Splits(cells, nonempty_pairs) if nonempty_pairs else min(DEFAULT_FOLDS, unit_count)

    @cached_property
    def _inner_splits(self) -> Splits:
        return make_splits(self.learner.problem, self.learner.tuning.cv)


def _find_absent_levels(learner: Learner) -> dict[range, Indices]:
    """Return, by the column range of each penalized factor, the columns of levels absent from training."""
    is_zero = learner.problem.sample.products.column_norms == 0
    is_zero &= learner.problem.sample.products.x_mean.value == 0
    factor_ranges = (term.columns for term in learner.problem.layout.compound_terms if term.has_shared_scale)
    return {
        columns: columns.start + np.flatnonzero(is_zero[columns])
        for columns in factor_ranges
        if is_zero[columns].any()
    }


def _predict_block(
    predictors: Mapping[str, RowPredictor], absent_columns: Mapping[range, Indices], block: Block
) -> list[dict[str, Floats]]:
    """Return the results of `predictors` by name, for each chunk of `block`."""
    predictions = []
    for chunk in map(block.read_rows, block.split_rows()):
        unseen_squares = {
            term: sum_squares(np.asarray(to_host(select_along_axis(chunk.x, columns, axis=1)), np.float64).T)
            for term, columns in absent_columns.items()
        }
        rows = NewRows(chunk.x, chunk.n, offset=chunk.offset, unseen_level_squares=unseen_squares)
        predictions.append(
            {name: predict(rows, get_row_weights(chunk)) for name, predict in predictors.items()}
        )
    return predictions
