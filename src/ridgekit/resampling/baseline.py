"""The naive forecasts that the held-out R² of a series is measured against."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.datasets import collect_row_values, get_row_weights, read_responses
from ridgekit.solvers.folds import Splits
from ridgekit.solvers.sample import Sample

_UNIT_ROOT_CRITICAL_VALUE = 27.0
"""The 5% point of T·Σ(Δy)²/Σ(y − ȳ)² for a random walk of T periods (Sargan and Bhargava 1983)."""


def _is_random_walk(responses: Floats, periods: Indices) -> NDArray[np.bool_]:
    """Return, for each target, whether the means of its periods fail to reject a unit root."""
    sizes = np.bincount(periods)
    means = np.add.reduceat(responses[np.argsort(periods)], sizes.cumsum() - sizes) / sizes[:, None]
    return np.square(np.diff(means, axis=0)).sum(axis=0) < _UNIT_ROOT_CRITICAL_VALUE * means.var(axis=0)


def compute_baseline_errors(sample: Sample, splits: Splits) -> tuple[Floats, NDArray[np.bool_]]:
    """Return each target's baseline MSE on forward `splits`, and whether it is the no-change forecast's.

    The baseline is the mean of the training rows. But a random walk has no mean, and any trending predictor
    would beat that baseline. It is then the mean of the period before the fold, if that forecasts better.
    """
    rows, periods = sample.require_training_data("Cross-validation"), sample.get_periods()
    responses, weights = collect_row_values(rows, read_responses), collect_row_values(rows, get_row_weights)
    responses -= responses[0].copy()  # so that a constant target has an error of exactly 0
    errors, test_weight = np.zeros((2, sample.target_count)), 0.0
    for train, test in splits:
        in_previous_cell, test_indices = splits.cells == test[0] - 1, splits.find_rows(test)
        in_last_period = in_previous_cell & (periods == periods[in_previous_cell].max())
        source_weights = weights * np.array([np.isin(splits.cells, train), in_last_period])
        forecasts = source_weights @ responses / source_weights.sum(axis=1, keepdims=True)
        errors += weights[test_indices] @ np.square(responses[test_indices] - forecasts[:, None])
        test_weight += weights[test_indices].sum()
    is_no_change = (errors[1] < errors[0]) & _is_random_walk(responses, periods)
    return np.where(is_no_change, errors[1], errors[0]) / test_weight, is_no_change
