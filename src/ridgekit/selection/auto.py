"""The default k: the posterior mode under the Jeffreys prior, with a guard against lack of fit."""

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.selection import criteria
from ridgekit.selection.criteria import COARSE_STEP, FINE_STEP, SearchGrid
from ridgekit.selection.interface import HOW_GUARD, HOW_POSTERIOR_MODE, ROWS, Curve, Selection, Tuning
from ridgekit.selection.validation import compute_held_out_error, select_by_cv, select_by_leave_out
from ridgekit.solvers.folds import describe_leave_out
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum

LACK_OF_FIT_LEVEL = 0.01

_PRESS_THRESHOLD = 12.0
"""The reduction in n·log(PRESS) that occurred by chance in under 5% of simulated fits."""

_PRESS_TOLERANCE = 2.0
"""AIC's penalty per parameter. A k within this of the minimum of n·log(PRESS) is equivalent to the best."""

_MIN_RESIDUAL_DF = 6
"""Leave-one-out errors with fewer degrees of freedom than this are too often small by chance."""


def select_auto_k(problem: Problem, tuning: Tuning) -> Selection:
    """Return the guarded posterior mode or, with folds or groups, the k of minimum held-out error."""
    if tuning.cv is not None or problem.solver.scores_by_folds:
        return select_by_cv(problem, tuning)
    if problem.sample.groups is not None:
        return select_by_leave_out(problem, tuning)
    spectrum = problem.informative_spectrum
    grid = tuning.make_grid(spectrum, FINE_STEP)
    posterior = criteria.compute_posterior(spectrum, grid.ks, problem.target_count if tuning.shared_k else 1)
    selection = Selection.from_minimum(tuning, grid, posterior, "−2 log posterior", HOW_POSTERIOR_MODE)
    if not criteria.is_k_identifiable(spectrum):
        note = "All eigenvalues are equal and the rows are too few, so the data cannot tell which k is best."
        return selection._replace(notes=(note,))
    if not problem.has_few_residuals:
        selection = _apply_f_test_guard(problem, tuning, selection)
    # Survey and decay weights are not precisions, so the likelihood attributes noise to signal.
    has_uneven_weights = (problem.sample.effective_row_count or np.inf) < spectrum.n / 2
    if problem.has_few_residuals or (has_uneven_weights and ROWS.is_met(problem, tuning)):
        return _apply_press_guard(problem, tuning, selection)
    return selection


def select_conservative_k(problem: Problem, tuning: Tuning) -> Selection:
    """Apply `select_auto_k` to heavy-tailed columns, where undershrinkage costs far more than overshrinkage.

    k is increased to the largest value whose held-out error is within `_PRESS_TOLERANCE` of the minimum.
    """
    selection = select_auto_k(problem, tuning)
    if selection.error is not None:  # selected by folds or groups
        return selection
    grid, scores = _compute_prediction_error(problem, tuning, slice(None))
    errors, min_error, row_count = _summarize_errors(problem, tuning, grid, scores)
    max_error = min_error * np.exp(_PRESS_TOLERANCE / row_count)
    k = np.maximum(selection.k, grid.find_largest_within(errors, max_error))
    if (k > selection.k).any():
        how = "chosen automatically, as the largest that predicts held-out rows as well as the best"
        selection = Selection(
            k, how, curve=Curve.from_grid(f"{describe_leave_out(problem.sample)} error", grid, errors)
        )
    return selection._replace(error=grid.interpolate_at(scores.values, k))


def _compute_prediction_error(
    problem: Problem, tuning: Tuning, targets: slice | Indices
) -> tuple[SearchGrid, criteria.CriterionValues]:
    """Return a grid and the leave-one-out error of `targets` on it, or GCV if the rows are unavailable."""
    problem = problem.select_targets(targets)
    grid = tuning.make_grid(problem.informative_spectrum, COARSE_STEP)
    if not ROWS.is_met(problem, tuning):
        return grid, criteria.compute_gcv(problem.informative_spectrum, grid.ks)
    return grid, compute_held_out_error(problem, grid.ks, informative=True)


def _summarize_errors(
    problem: Problem, tuning: Tuning, grid: SearchGrid, scores: criteria.CriterionValues
) -> tuple[Floats, Floats, float]:
    """Return the pooled errors on `grid`, their reliable minimum, and the n of n·log(PRESS)."""
    spectrum, errors = problem.informative_spectrum, np.maximum(tuning.pool_targets(scores.values), 1e-300)
    k = grid.find_minimum(errors, _find_first_reliable_index(spectrum, grid))
    return (
        errors,
        grid.interpolate_at(errors, k),
        min(spectrum.m, problem.sample.effective_row_count or np.inf),
    )


def _find_first_reliable_index(spectrum: Spectrum, grid: SearchGrid) -> int:
    """Return the first index of `grid` at which the residuals have enough degrees of freedom.

    With about as many columns as rows, the error at a tiny k depends on one or two weak directions. It is
    then small by chance in a few percent of fits, and a guard that used it would double the average risk.
    """
    nu, ks = spectrum.residual_df, spectrum.clip_to_positive(grid.ks)
    squared_factors = spectrum.compute_residual_factors(ks) ** 2
    satterthwaite_df = (nu + squared_factors.sum(axis=0)) ** 2 / (nu + (squared_factors**2).sum(axis=0))
    return int(np.argmax(satterthwaite_df >= min(_MIN_RESIDUAL_DF, spectrum.m / 2)))


def _apply_f_test_guard(problem: Problem, tuning: Tuning, selection: Selection) -> Selection:
    """Test whether the shrinkage removes signal: F = (Σg·z²/r)/s² on (r, ν) degrees of freedom."""
    from scipy.special import fdtrc

    spectrum = problem.spectrum
    f_statistic = (
        spectrum.compute_excess_objective(selection.k)
        * (spectrum.residual_df / spectrum.rank)
        / np.where(spectrum.rss_ols, spectrum.rss_ols, np.inf)
    )
    p_value = fdtrc(
        spectrum.rank,
        spectrum.residual_df,
        f_statistic.mean(keepdims=True) if tuning.shared_k else f_statistic,
    )
    selection, rejected = selection._replace(guard_p=p_value), (p_value < LACK_OF_FIT_LEVEL).nonzero()[0]
    if not len(rejected):
        return selection
    grid, scores = _compute_prediction_error(problem, tuning, slice(None) if tuning.shared_k else rejected)
    k = selection.k.copy()
    k[rejected] = np.minimum(
        k[rejected],
        grid.find_minimum(tuning.pool_targets(scores.excess), _find_first_reliable_index(spectrum, grid)),
    )
    return _replace_k(
        problem, tuning, selection, k, "shrank away real signal, by a lack-of-fit test at the 1% level"
    )


def _apply_press_guard(problem: Problem, tuning: Tuning, selection: Selection) -> Selection:
    """Compare n·log(PRESS(k₀)/min PRESS) with 12, for fits whose F test is undefined or unreliable."""
    grid, scores = _compute_prediction_error(problem, tuning, slice(None))
    errors, min_error, row_count = _summarize_errors(problem, tuning, grid, scores)
    statistic = row_count * np.log(grid.interpolate_at(errors, selection.k) / min_error)
    k = np.where(statistic > _PRESS_THRESHOLD, grid.find_minimum(errors), selection.k)
    return _replace_k(
        problem, tuning, selection, k, "predicted held-out rows clearly worse than the best k did"
    )


def _replace_k(problem: Problem, tuning: Tuning, selection: Selection, k: Floats, reason: str) -> Selection:
    """Return `selection` with the guard's `k`, and with notes that give the `reason` for any change."""
    is_changed, method, notes = k != selection.k, describe_leave_out(problem.sample), list(selection.notes)
    if not ROWS.is_met(problem, tuning):
        method = "GCV"
        notes.append("The rows cannot be read twice, so GCV stood in for leave-one-out in checking k.")
    if not is_changed.any():
        return selection._replace(notes=tuple(notes))
    if len(k) == 1:
        notes.append(f"The posterior mode, k = {selection.k[0]:.3g}, {reason}, so {method} chose k.")
        selection = selection._replace(how=HOW_GUARD.format(method))
    overruled = np.maximum(is_changed, 0.0 if selection.overruled is None else selection.overruled)
    return selection._replace(k=k, notes=tuple(notes), overruled=overruled)
