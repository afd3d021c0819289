"""Evidence from the predictors that neighboring rows are neighbors in time.

Sorting a table makes its columns autocorrelated too. But a column of a sorted table is a slow trend plus
independent noise, so a row resembles the next one no more than it resembles the fifth. In a series it does.
The statistic for that is the local autocorrelation 1 − γ(1)/mean(γ(3), …, γ(6)), where γ(l) is the mean
squared difference at lag l. It is 0 for any sorted table, also one that is sorted by a column outside the
model, 0.78 for a random walk and 0.95 for a line. Only the sort keys themselves have to be excluded.
"""

from __future__ import annotations

import math

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, sum_squares

MIN_ROWS = 12
_REFERENCE_LAGS = (3, 4, 5, 6)

_MIN_LOCAL_AUTOCORRELATION, _LOCAL_AUTOCORRELATION_RAMP = 0.4, 0.1
"""Most published cross-sections are below 0.4, and most real series are above 0.6."""

_MIN_LOCAL_Z_SCORE = 3.0
"""Under independence the local autocorrelation has a standard deviation of about 1/√n."""

_MIN_DISTINCT_VALUES = 10

_MIN_LOG_SPACING_CHANGE = 0.55
"""Adjacent spacings of sorted random numbers differ by a median factor of exp(1.1). This is half of that."""

_MAX_DETERMINISTIC_ROUGHNESS = 0.01
"""The variance of fourth differences over that of first ones: 20 for a random walk, and 0 for a cubic."""


def is_sort_key(column: Floats) -> bool:
    """Return whether the rows are sorted by `column`, overall or within the levels of another key."""
    steps = np.diff(column)
    changes = steps[steps != 0]
    if 2 * len(changes) <= len(steps):
        return True
    is_rising = changes > 0
    is_sawtooth = not 0.2 < is_rising.mean() < 0.8 and 2 * abs(changes.sum()) < np.abs(changes).sum()
    if is_sawtooth or np.mean(is_rising[1:] != is_rising[:-1]) > 0.1:
        return bool(is_sawtooth)
    # A trend is monotone too, but its steps are regular. A smooth function of a key inherits its spacings.
    has_irregular_spacings = np.median(np.abs(np.diff(np.log(np.abs(changes))))) > _MIN_LOG_SPACING_CHANGE
    return bool(has_irregular_spacings or len(changes) < 0.9 * len(steps))


def has_time_index(columns: Floats) -> bool:
    """Return whether a column counts the rows in equal integer steps, as a year does."""
    steps = np.diff(columns, axis=0)
    is_counter = (steps == steps[0]).all(axis=0) & (steps[0] != 0) & (steps[0] % 1 == 0)
    return bool(is_counter.any())


def _compute_variogram(values: Floats, lag: int, windows: Indices) -> Floats:
    differences = (values[lag:] - values[:-lag])[windows[lag:] == windows[:-lag]]
    return sum_squares(differences) / max(len(differences), 1)


def _is_stochastic(column: Floats) -> bool:
    """Return False for a column with few values, and for a smooth function of an even grid."""
    roughness, step = (np.median(np.diff(column, order) ** 2) for order in (4, 1))
    is_rough = bool(roughness > _MAX_DETERMINISTIC_ROUGHNESS * step)
    return is_rough and len(np.unique(column)) >= _MIN_DISTINCT_VALUES


def measure_smoothness(columns: Floats, responses: Floats, windows: Indices) -> float:
    """Return the evidence, from 0 to 1, that one of `columns` is a time series.

    Sort keys among `columns` and `responses` are regressed out. Only rows of one window are compared.
    """
    if len(columns) < MIN_ROWS:
        return 0.0
    values = np.hstack([columns, responses])
    values = values - values.mean(axis=0)
    is_key = np.array([is_sort_key(column) for column in values.T])
    indices = [j for j in range(columns.shape[1]) if not is_key[j] and _is_stochastic(values[:, j])]
    if not indices:
        return 0.0
    candidates, keys = values[:, indices], values[:, is_key][:, : len(values) // 2]
    keys = keys / np.maximum(np.sqrt(sum_squares(keys)), 1e-300)
    adjusted = candidates - keys @ np.linalg.lstsq(keys, candidates)[0]
    # A key that is rougher than a column cannot be what makes that column smooth.
    raw_variogram, adjusted_variogram = (
        _compute_variogram(matrix, 1, windows) for matrix in (candidates, adjusted)
    )
    adjusted = np.where(adjusted_variogram > 1.5 * raw_variogram, candidates, adjusted)[
        :, adjusted_variogram > 1e-12 * raw_variogram
    ]
    reference = np.mean([_compute_variogram(adjusted, lag, windows) for lag in _REFERENCE_LAGS], axis=0)
    local_autocorrelation = 1 - _compute_variogram(adjusted, 1, windows) / np.maximum(reference, 1e-300)
    threshold = max(_MIN_LOCAL_AUTOCORRELATION, _MIN_LOCAL_Z_SCORE / math.sqrt(len(columns)))
    return float(
        np.clip((local_autocorrelation.max(initial=0.0) - threshold) / _LOCAL_AUTOCORRELATION_RAMP, 0, 1)
    )
