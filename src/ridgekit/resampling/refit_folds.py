"""Cross-validation by refitting. Each fold computes its own scaling."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.datasets import Block, Dataset, collect_row_values, get_row_weights
from ridgekit.datasets.block import get_row_offsets
from ridgekit.errors import InputError
from ridgekit.resampling.dependence import INDEPENDENT, RowDependence
from ridgekit.resampling.folds import build_forward_folds
from ridgekit.resampling.splits import is_fold_count
from ridgekit.solvers.folds import Splits, make_fold_selector
from ridgekit.solvers.irls.leave_out import HeldOutPredictions, match_coefficients
from ridgekit.solvers.irls.likelihood import Likelihood
from ridgekit.solvers.irls.newton import Optimum
from ridgekit.solvers.irls.reduction import RowSpaceReduction
from ridgekit.solvers.irls.responses import read_coded_response
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample


@dataclass(frozen=True, eq=False)
class RefitFold:
    """The training likelihood and the test rows of one split."""

    training: RowSpaceReduction
    test: Dataset

    def predict_test_rows(self, theta: Floats) -> HeldOutPredictions:
        """Return the test rows' predictions at `theta`, the parameters of a fit to `training.likelihood`."""
        predictor, theta = self.training.full_likelihood.predictor, self.training.expand_theta(theta)

        def predict_chunk(chunk: Block) -> list[tuple[Floats, ...]]:
            return [
                (
                    read_coded_response(chunk, predictor.class_values),
                    predictor.compute_eta(chunk, theta),
                    get_row_weights(chunk),
                    get_row_offsets(chunk),
                )
            ]

        chunks = self.test.reduce_blocks(
            lambda block: block.map_reduce(predict_chunk, operator.iadd), operator.iadd
        )
        y, eta, weights, offset = map(np.concatenate, zip(*chunks, strict=True))
        return HeldOutPredictions(y, eta, weights, eta, eta, offset)

    def predict_for_ranking(self, theta: Floats, full_fit: Optimum) -> HeldOutPredictions:
        """Return `predict_test_rows`, with the `ranking_eta` and the `fitted_eta` that `full_fit` defines."""
        likelihood = full_fit.likelihood
        matched = match_coefficients(
            self.training.expand_theta(theta),
            full_fit.theta,
            likelihood.problem.sample.products,
            likelihood.predictor.origin,
        )
        predict = replace(self, training=RowSpaceReduction(likelihood, likelihood)).predict_test_rows
        return self.predict_test_rows(theta)._replace(
            ranking_eta=predict(matched).eta, fitted_eta=predict(full_fit.theta).eta
        )


def _read_responses(likelihood: Likelihood) -> Floats:
    return collect_row_values(
        likelihood.rows, partial(read_coded_response, values=likelihood.predictor.class_values)
    )


def make_folds(likelihood: Likelihood, splits: Splits) -> list[RefitFold]:
    problem, rows, y = likelihood.problem, likelihood.rows, _read_responses(likelihood)
    folds, select_fold = [], make_fold_selector(rows, splits)
    for fold_number, split in enumerate(splits, 1):
        train, test = select_fold(split)
        if missing := _describe_missing_outcome(likelihood, y[splits.find_rows(split[0])]):
            raise InputError(
                f"The training rows of fold {fold_number} have {missing}, so it cannot be predicted. "
                "Use folds that each contain such rows, or remove those rows."
            )
        sample = Sample.from_dataset(train, problem.layout, problem.sample.counts)
        folds.append(
            RefitFold(
                RowSpaceReduction.from_likelihood(
                    replace(likelihood, problem=Problem(sample, problem.penalty, False))
                ),
                test,
            )
        )
    return folds


def make_splits_trainable(
    likelihood: Likelihood, splits: Splits, cv: Any, dependence: RowDependence | None
) -> Splits:
    """Return the generated `splits` with every outcome in each training set. Listed ones are unchanged.

    A class may occur in only a part of a series, whose other splits are dropped. Otherwise the rows of a
    class that lies within one fold are always trained on, together with the rest of their groups.
    """
    if not is_fold_count(cv):
        return splits
    y, dependence = _read_responses(likelihood), dependence or INDEPENDENT
    if len(pairs := _select_trainable(likelihood, splits, y)) == len(splits):
        return splits
    if dependence.kind == "serial":
        return Splits(splits.cells, pairs) if pairs else splits
    groups = dependence.apply_to(likelihood.problem).sample.groups
    units = np.arange(len(y)) if groups is None else groups
    confined = [
        units[mask] for mask in _find_outcome_rows(likelihood, y).values() if not np.ptp(splits.cells[mask])
    ]
    # The rows that are never tested form the first cell.
    cells = np.unique(
        np.where(np.isin(units, np.concatenate(confined)), -1, splits.cells), return_inverse=True
    )[1]
    return Splits(cells, list(Splits(cells))[1:]) if cells.any() else splits


def _find_outcome_rows(likelihood: Likelihood, y: Floats) -> dict[str, NDArray[np.bool_]]:
    """Return a mask of the rows of each outcome that a fit requires, by its description."""
    classes = likelihood.responses.classes
    if not classes:
        return {"count above zero": y != 0}
    masks = (
        [y == code for code in range(len(classes))]
        if likelihood.predictor.family.per_class
        else [y < 1, y > 0]
    )
    return {f"row of the class {label!r}": mask for label, mask in zip(classes, masks, strict=True)}


def _describe_missing_outcome(likelihood: Likelihood, y: Floats) -> str | None:
    return next(
        (f"no {name}" for name, mask in _find_outcome_rows(likelihood, y).items() if not mask.any()), None
    )


def build_usable_forward_folds(likelihood: Likelihood, dependence: RowDependence) -> Splits | None:
    """Return the forward folds that can be trained, or None unless their test rows have every outcome."""
    splits, y = build_forward_folds(likelihood.problem.sample, dependence), _read_responses(likelihood)
    if not (pairs := _select_trainable(likelihood, splits, y)):
        return None
    test_rows = splits.find_rows(np.concatenate([test for _, test in pairs]))
    return None if _describe_missing_outcome(likelihood, y[test_rows]) else Splits(splits.cells, pairs)


def _select_trainable(likelihood: Likelihood, splits: Splits, y: Floats) -> list[tuple[Indices, Indices]]:
    return [
        pair for pair in splits if not _describe_missing_outcome(likelihood, y[splits.find_rows(pair[0])])
    ]
