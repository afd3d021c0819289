"""The notes that a fit reports about its design, its response and its penalty."""

from collections.abc import Iterator

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.backend.text import format_count, format_list
from ridgekit.diagnostics import describe_exact_dependencies
from ridgekit.errors import Message, Option, call_if_available
from ridgekit.solvers.problem import Problem

_MAX_INACTIVE_BAND_DF = 1e-2
"""A band is reported as switched off if its degrees of freedom cannot exceed this."""


def iter_design_notes(problem: Problem) -> Iterator[str]:
    """Yield the notes that depend only on the predictors."""
    coordinates, layout = problem.standard_form.coordinates, problem.layout
    bounds = problem.penalty.bounds
    # If its bounds exclude 0, a constant column's coefficient is at a bound, which has its own note.
    columns = (j for j in coordinates.constant_columns if bounds is None or bounds[0, j] <= 0 <= bounds[1, j])
    if names := [repr(layout.columns[j]) for j in columns]:
        description = "constant" if coordinates.intercept else "zero throughout"
        if len(names) == 1:
            yield f"Column {names[0]} is {description}, so its coefficient is 0."
        else:
            yield f"Columns {format_list(names)} are {description}, so their coefficients are 0."
    if note := problem.solver.limitation or describe_exact_dependencies(problem):
        yield note


def _has_binary_response(problem: Problem) -> bool:
    """Return whether the response is 0 or 1: its variance is then mean·(1 − mean). No rows are read."""
    products = problem.sample.products
    mean, sum_squares = (
        float(products.y_mean.value[0]),
        float(np.square(products.z).sum() + products.residual_sum_squares[0]),
    )
    return 0 < mean < 1 and abs(sum_squares / (products.total_weight * mean * (1 - mean)) - 1) < 1e-12


def iter_least_squares_notes(problem: Problem, k: Floats) -> Iterator[str]:
    """Yield all the notes of a least-squares fit of `problem` at `k`."""
    yield from iter_design_notes(problem)
    if problem.target_count == 1 and _has_binary_response(problem):
        yield Message(
            "The response is 0 or 1. For probabilities and odds ratios, pass ",
            Option("family", "binomial"),
            ".",
        )
    yield from iter_structure_notes(problem, k)
    if (spectrum := call_if_available(lambda: problem.spectrum)) is None:
        return
    coordinates, layout = problem.standard_form.coordinates, problem.layout
    varying_count = len(layout.reported_indices) - len(coordinates.constant_columns) + coordinates.intercept
    if spectrum.rank + spectrum.q < varying_count and (k == 0).any():
        yield "Least squares has many solutions here. At k = 0 the one of minimum length is given."
    if spectrum.m < spectrum.n - spectrum.q:
        yield "Some rows are exact copies of others, and so do not count towards the estimate of the noise."
    elif problem.informative_rank is not None:
        directions = format_count(spectrum.m - problem.informative_rank, "direction")
        yield (
            f"The predictors and the response both vanish along {directions}, as they do after centring "
            "within runs or clearing confounds, or if a row is entered twice. Those do not count "
            "towards the estimate of the noise."
        )
    if constant_count := np.count_nonzero(spectrum.total_sum_squares == 0):
        subject = "the response" if spectrum.target_count == 1 else f"{constant_count:,} of the responses"
        yield f"There is no variation left in {subject} for the penalised predictors to explain."
    if problem.informative_spectrum.residual_df and np.any(
        (spectrum.rss_ols == 0) & (spectrum.total_sum_squares > 0)
    ):
        subject = "The response" if spectrum.target_count == 1 else "At least one response"
        yield f"{subject} is an exact linear function of the predictors, so there is no noise to estimate."


def iter_structure_notes(problem: Problem, k: Floats) -> Iterator[str]:
    """Yield the notes on a single target's inactive bands and active bounds."""
    penalty, names = problem.penalty, problem.layout.columns
    if len(k) > 1:
        return
    if penalty.band_ratios is not None and k[0] < np.inf and not problem.solver.limitation:
        coordinates = problem.spectrum.coordinates
        squared_norms = (coordinates.axis_norms * coordinates.inverse_scale) ** 2
        for band in penalty.bands:
            if squared_norms[band.columns].sum() <= _MAX_INACTIVE_BAND_DF * k[0]:
                suffix = " but for its unpenalised trend" * bool(
                    np.isin(band.columns, coordinates.unpenalized_axes).any()
                )
                yield f"The band {band.name!r} does not improve the fit, and is switched off{suffix}."
    if penalty.active_bounds is not None:
        active_names = [repr(names[j]) for j in np.flatnonzero(~np.isnan(penalty.active_bounds))]
        yield (
            f"At a bound: {format_list(active_names)}. Degrees of freedom and intervals are conditional on "
            "which slopes are at their bounds."
        )
