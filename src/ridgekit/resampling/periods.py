"""Convert the times of the rows to period indices."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.errors import InputError, Option
from ridgekit.resampling.dependence import is_row_order_better
from ridgekit.solvers.sample import Sample

MISSING_TIME = -1e18
"""The time of a row that lacks an inferred date. Such rows stay in the fit, as its first period."""

_MAX_MISSING_FRACTION = 0.1


def rank_times(times: Floats | Indices) -> Indices | None:
    """Return each time's rank among the distinct `times`, or None if all are equal."""
    steps = np.diff(times)
    is_sorted = bool((steps >= 0).all())
    periods = np.r_[0, np.cumsum(steps > 0)] if is_sorted else np.unique(times, return_inverse=True)[1]
    return periods if periods.any() else None


def attach_times(sample: Sample, times: Floats, is_inferred: bool) -> Sample:
    """Return `sample` with the periods of `times`. Inferred times that do not order the rows are ignored."""
    timed_sample = replace(sample, periods=rank_times(times))
    if not is_inferred:
        if timed_sample.periods is None:
            raise InputError(Option("time"), " must have at least 2 distinct values in the rows in use.")
        return timed_sample
    is_incomplete = np.mean(times == MISSING_TIME) > _MAX_MISSING_FRACTION
    return (
        sample
        if timed_sample.periods is None or is_incomplete or is_row_order_better(timed_sample)
        else timed_sample
    )
