"""The rows that a validation scores, and the jackknife standard errors of their scores."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.backend.lazy import cached_property
from ridgekit.errors import RidgeError
from ridgekit.families.base import Family
from ridgekit.families.offset_r2 import compute_offset_r2
from ridgekit.models.validation.learners import Learner, RowPredictor
from ridgekit.resampling.dependence import assign_blocks

PredictorBuilder = Callable[[Learner], RowPredictor]
"""Builds a learner's predictor: that of the ridge fit, of a baseline, or of interval limits."""

_MIN_BATCH_COUNT, _MAX_BATCH_COUNT = 30, 200
"""A standard error has a relative error of 13% with 30 batches, and of 5% with 200."""

_SERIES_BATCH_COUNT = 5
"""Forecast errors stay correlated for longer than residuals do, so a series has few, long batches."""

_MAX_JACKKNIFE_VALUES = 2**21
"""The number of values that all replicates together may read, unless `_MIN_BATCH_COUNT` requires more."""


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """One entry per prediction of a row, so a row in overlapping test sets has several entries."""

    targets: Indices
    positions: Indices
    """Each entry's row position in the user's data."""
    y: Floats
    """(entries, targets). A class is its code."""
    weights: Floats
    units: Indices
    """Entries of different units are independent."""
    offset: Floats | None

    @cached_property
    def batches(self) -> Indices:
        """Each entry's batch. Units are assigned at random, since round-robin could alias with a cycle."""
        unit_codes = np.unique(self.units, return_inverse=True)[1]
        batch_count = np.clip(_MAX_JACKKNIFE_VALUES // self.y.size, _MIN_BATCH_COUNT, _MAX_BATCH_COUNT)
        return np.random.default_rng(0).permutation(unit_codes.max() + 1)[unit_codes] % batch_count

    def compute_scores(
        self,
        family: Family,
        predicted: Floats,
        *ranking: Floats,
        entries: slice | NDArray[np.bool_] = slice(None),
    ) -> dict[str, Floats]:
        """Return each of the metrics of `family` on `entries`, with a value for each target."""
        values = self.y[entries], predicted[entries], self.weights[entries]
        scores = family.compute_metrics(*values, *(a[entries] for a in ranking))
        if self.offset is not None and "r2" in scores:
            scores["r2"] = compute_offset_r2(family.link, *values, self.offset[entries])
        return scores

    def compute_jackknife_replicates(self, family: Family, predicted: Floats, *ranking: Floats) -> Floats:
        """Return the scores without each batch: (batches, scores, targets). One batch gives NaN."""
        if not (last_batch := self.batches.max()):
            return np.nan * np.array([list(self.compute_scores(family, predicted).values())])
        masks = (self.batches != batch for batch in range(last_batch + 1))
        return np.array(
            [list(self.compute_scores(family, predicted, *ranking, entries=mask).values()) for mask in masks]
        )


@np.errstate(invalid="ignore")
def compute_jackknife_error(replicates: Floats) -> Floats:
    """Return Tukey's (1958) standard error from the leave-one-batch-out `replicates` on the first axis."""
    return np.sqrt((len(replicates) - 1) * replicates.var(axis=0))


def assign_series_batches(periods: Indices) -> Indices:
    """Return the batch of consecutive periods to which each tested row of a series belongs."""
    return assign_blocks(np.unique(periods, return_inverse=True)[1], _SERIES_BATCH_COUNT)


class Trial(Protocol):
    """An evaluation of a learner, by cross-validation or on a test set."""

    @property
    def learner(self) -> Learner: ...

    @property
    def scored_rows(self) -> ScoredRows: ...

    @property
    def row_positions(self) -> Indices:
        """The positions of all the rows, including those that are not scored."""

    def predict(self, methods: Mapping[str, PredictorBuilder]) -> dict[str, Floats | RidgeError]:
        """Return each method's result for each entry of `scored_rows`, or the error that it raised."""
