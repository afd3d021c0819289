"""The dispersion of the responses, and a working problem in which it is known."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ridgekit.backend.lazy import cached_property
from ridgekit.solvers.irls.newton import Optimum
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum

_KNOWN_VARIANCE_DF = 10**8


def estimate_dispersion(optimum: Optimum) -> tuple[float, float]:
    """Return the dispersion and its degrees of freedom.

    A class label cannot be overdispersed. Otherwise the dispersion is Pearson's χ² over its degrees of
    freedom, and at least 1 if the responses are numbers of events. A precision weight on an integer count is
    a sampling weight, whose scale is arbitrary. The design effect is Kish's, with each row weighted by its
    squared deviation, since the weights may depend on the response (as in a case-control study).
    """
    likelihood, working = optimum.likelihood, optimum.working_problem
    sample, responses = likelihood.problem.sample, likelihood.responses
    mean_weight = design_effect = 1.0
    if responses.has_integer_counts and sample.effective_row_count is not None:
        mean_weight = sample.default_weight
        design_effect = responses.weight_variance_ratio / mean_weight
    if responses.has_integer_counts and likelihood.predictor.family.is_probability:
        return mean_weight * design_effect, np.inf
    k = optimum.solution.k
    df = sample.n - float(working.spectrum.compute_effective_df(k)[0])
    pearson = float(working.spectrum.compute_rss(k)[0]) / df if df > 1e-6 else 0.0
    min_dispersion = mean_weight if responses.has_event_counts else 1e-20 * likelihood.reference_variance
    return design_effect * max(pearson, min_dispersion), df if pearson > min_dispersion else np.inf


class KnownDispersionProblem(Problem):
    """A working problem whose noise variance is estimated from `_KNOWN_VARIANCE_DF` residuals.

    The criteria and the posterior of least squares then become those of a known variance.
    """

    def __init__(self, working: Problem, dispersion: float) -> None:
        super().__init__(working.sample, working.penalty)
        self._working, self._dispersion = working, dispersion

    @cached_property
    def spectrum(self) -> Spectrum:
        s = self._working.spectrum
        return replace(
            s, m=s.rank + _KNOWN_VARIANCE_DF, rss_ols=np.array([self._dispersion * _KNOWN_VARIANCE_DF])
        )
