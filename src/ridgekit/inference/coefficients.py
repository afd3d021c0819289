"""The variances and intervals of the coefficients."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.inference import methods
from ridgekit.inference.intervals import Pivot, compute_t_limits
from ridgekit.inference.target import TargetInference
from ridgekit.solvers.contrasts import Combinations, Contrasts


def compute_coefficient_variances(inference: TargetInference) -> Floats:
    """Return the variances over σ² of the intercept and each coefficient: a column at k, and one at 0.

    The second is infinite for a coefficient that least squares does not identify.
    """
    if (saved := inference.statistics.coefficient_variances) is not None:
        return saved

    def compute_variances(contrasts: Contrasts) -> Floats:
        variances = contrasts.compute_sampling_variance(inference.spectrum, np.array([inference.k, 0.0]))
        variances[contrasts.null_space > 0, 1] = np.inf
        return variances

    return inference.map_coefficients(compute_variances)


class IntervalTable(NamedTuple):
    """One method's intervals. The first axis is the target or the class, and the second the coefficient."""

    method: methods.IntervalMethod
    limits: Floats
    """The center, the lower limit and the upper limit."""
    estimates: Floats | None = None
    """The columns that `compute_t_limits` and `compute_t_tests` take, for t intervals only."""

    @classmethod
    def from_estimates(cls, method: methods.IntervalMethod, estimates: Floats, level: float) -> IntervalTable:
        return cls(method, np.stack([compute_t_limits(rows, level) for rows in estimates]), estimates)


def compute_target_intervals(
    inference: TargetInference,
    level: float,
    name: str | None,
    bound: float | None = None,
    max_lag: int | None = None,
    combinations: Combinations | None = None,
) -> IntervalTable:
    """Return one target's intervals by the method `name`. The default `combinations` are the coefficients."""
    methods.check_level(level)
    saved_name, saved_estimates = inference.statistics.default_method, inference.statistics.default_estimates
    is_default_request = name in (None, saved_name) and all(
        option is None for option in (bound, max_lag, combinations)
    )
    if is_default_request and saved_name and saved_estimates is not None:
        return IntervalTable.from_estimates(methods.METHODS[saved_name], saved_estimates, level)
    interval = methods.build_interval(inference, "coefficient", name, level, bound, max_lag)
    method = methods.find_method(inference, "coefficient", name)
    if combinations is None:
        combinations = Combinations.from_layout(inference.sample.layout)
    if isinstance(interval, Pivot):
        return IntervalTable.from_estimates(method, interval.estimate_combinations(combinations)[None], level)
    limits = combinations.map_contrasts(
        inference.spectrum, lambda c: interval.compute_limits(c, level, np.zeros(1))
    )
    return IntervalTable(method, limits[None])
