"""A comparison of the k that several rules select."""

from dataclasses import replace
from typing import Any

import numpy as np

from ridgekit.resampling.dependence import RowDependence
from ridgekit.selection.driver import select_k
from ridgekit.selection.interface import ROWS, Rule, Selection, Tuning
from ridgekit.selection.validation import compute_held_out_error
from ridgekit.solvers.problem import Problem


def build_rule_comparison(
    rules: list[Rule], problem: Problem, tuning: Tuning, dependence: RowDependence
) -> dict[str, Any]:
    """Return the columns of `compare_rules` for one target. An inapplicable rule has NaN and a note."""
    notes = [rule.describe_unmet_requirement(problem, tuning) or "" for rule in rules]
    k, edf, error = np.full((3, len(rules)), np.nan)
    selections: dict[str, Selection] = {}
    for i, rule in enumerate(rules):
        if rule.name == "cv-1se" and "cv" in selections and (k_1se := selections["cv"].k_1se) is not None:
            k[i] = k_1se[0]
        elif not notes[i]:
            rule_tuning = replace(tuning, k=rule.name, cv=None if rule.name == "auto" else tuning.cv)
            selections[rule.name] = select_k(problem, rule_tuning, dependence)
            k[i] = selections[rule.name].k[0]
    # The default rule may have selected a different penalty.
    problems = [
        selections[rule.name].problem or problem if rule.name in selections else problem for rule in rules
    ]
    for rule_problem in () if problem.solver.scores_by_folds else set(problems):
        mask = ~np.isnan(k) & [other is rule_problem for other in problems]
        edf[mask] = rule_problem.spectrum.compute_effective_df(k[mask])
        if ROWS.is_met(rule_problem, tuning) and mask.any():
            error[mask] = np.sqrt(np.maximum(compute_held_out_error(rule_problem, k[mask]).values[:, 0], 0.0))
    return {"k": k, "edf": edf, "loo_rmse": error, "note": notes}
