"""Limitations of the intervals of a bounded fit, which are conditional on its active bounds."""

from ridgekit.solvers.problem import Problem

_MIN_ROWS_PER_COLUMN = 2
"""With fewer, the bounds select the few columns that fit the noise by chance, and intervals undercover."""


def describe_conditioning(problem: Problem) -> str | None:
    """Return the warning that the intervals are conditional, or None if no bound is active."""
    if problem.penalty.active_bounds is None:
        return None
    return (
        "The intervals are conditional on which slopes are at their bounds. They leave out the uncertainty "
        "of that, may cross a bound, and do not exist for a slope that is held."
    )


def supports_intervals(problem: Problem) -> bool:
    """Return whether no bound is active, or there are enough rows for conditional intervals."""
    return (
        problem.penalty.active_bounds is None
        or problem.sample.n >= _MIN_ROWS_PER_COLUMN * problem.layout.column_count
    )
