"""Tuning of a penalty that has bands or bounds: first the band ratios, then k, then the active bounds."""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from ridgekit.backend.arrays import Indices
from ridgekit.backend.threads import map_merge
from ridgekit.resampling.dependence import RowDependence
from ridgekit.resampling.folds import assign_folds
from ridgekit.selection.band_candidates import MAX_CANDIDATE_THREADS
from ridgekit.selection.band_ratios import TunedTargets, tune_bands_per_target, uses_folds_for_ratios
from ridgekit.selection.bounded import cross_validate_bounded
from ridgekit.selection.driver import find_dependence_if_needed, select_k
from ridgekit.selection.interface import ROWS, Selection, Tuning
from ridgekit.selection.rules import FOLD_RULE_NAMES
from ridgekit.solvers.active_bounds import split_by_active_set
from ridgekit.solvers.problem import Problem

TunedPart = tuple[Indices, Problem, Selection]
"""The indices of a subset of the targets, their problem, and their selection of k."""


def tune_parts(problem: Problem, tuning: Tuning, dependence: RowDependence | None = None) -> list[TunedPart]:
    """Return one part per distinct tuned penalty. `dependence` is the row dependence, if already known.

    A rule tunes the band ratios again, and a numeric k keeps those of `problem`.
    """
    penalty, dependence = problem.penalty, dependence or find_dependence_if_needed(problem, tuning)
    if penalty.is_bounded:
        problem.solver.check_decomposable()
    if not isinstance(tuning.k, str):
        parts = [(np.arange(problem.target_count), problem, select_k(problem, tuning, dependence))]
    else:
        untuned = (
            problem if penalty.reset_tuning() is penalty else problem.with_penalty(penalty.reset_tuning())
        )
        parts = _tune_by_rule(untuned, tuning, dependence)
    if not penalty.is_bounded:
        return parts
    return [
        (targets[indices], active_problem, selection.select_targets(indices))
        for targets, part_problem, selection in parts
        for indices, active_problem in split_by_active_set(part_problem, selection.k)
    ]


def _tune_by_rule(problem: Problem, tuning: Tuning, dependence: RowDependence | None) -> list[TunedPart]:
    penalty, sample = problem.penalty, problem.sample
    if tuning.k == "auto" and tuning.cv is None and penalty.has_random_effects:
        # A held-out group may contain all rows of a level, and is then uninformative about its variance.
        is_dependent = sample.groups is not None or (dependence is not None and dependence.groups is not None)
        tuning = replace(tuning, k="reml") if is_dependent else tuning
    uses_folds = tuning.k in FOLD_RULE_NAMES and ROWS.is_met(problem, tuning)
    ratio_tuning = bound_tuning = tuning
    if uses_folds and dependence is not None:
        # Under weak dependence the likelihood estimates the ratios better than a few time blocks do.
        is_dependent = dependence.kind == "replicates" or dependence.block_weight >= 0.5
        if is_dependent or penalty.is_bounded or uses_folds_for_ratios(problem, tuning):
            bound_tuning = replace(tuning, cv=assign_folds(problem, tuning.cv, dependence))
        if is_dependent or uses_folds_for_ratios(problem, tuning):
            ratio_tuning = bound_tuning
    criterion = "held-out error" if uses_folds_for_ratios(problem, ratio_tuning) else "restricted likelihood"
    suffix = f", with the bands' ratios by {criterion}" * (len(penalty.bands) > 1)

    def select_part_k(tuned: TunedTargets) -> list[TunedPart]:
        """Select k for the targets that share one set of band ratios."""
        if penalty.is_bounded and uses_folds:
            selection = cross_validate_bounded(tuned.problem, bound_tuning)
        else:
            selection = tuned.selection or select_k(tuned.problem, tuning, dependence)
            selection = selection._replace(
                how=selection.how + ", as if there were no bounds" * penalty.is_bounded
            )
        tuned.problem.spectrum  # noqa: B018  (computes the decomposition on the worker thread)
        description, part_dependence = selection.how + suffix, selection.dependence or dependence
        return [
            (
                tuned.targets,
                tuned.problem,
                selection._replace(how=description, problem=None, dependence=part_dependence),
            )
        ]

    # A file or a Dask graph supports only one pass at a time.
    thread_count = 1 if sample.is_out_of_core else MAX_CANDIDATE_THREADS
    return map_merge(select_part_k, operator.add, tune_bands_per_target(problem, ratio_tuning), thread_count)
