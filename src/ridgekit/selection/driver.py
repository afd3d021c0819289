"""The application of a rule for k: option validation, folds, the penalty, batches of targets and notes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from numbers import Real
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, split_range
from ridgekit.backend.text import format_list, format_suggestion
from ridgekit.backend.type_aliases import Folds, Serial
from ridgekit.errors import InputError, Message, NotAvailableError, Option
from ridgekit.resampling.dependence import INDEPENDENT, RowDependence, find_dependence
from ridgekit.resampling.folds import assign_folds
from ridgekit.resampling.refit_folds import make_splits_trainable
from ridgekit.selection.auto import select_conservative_k
from ridgekit.selection.interface import (
    HOW_FIXED_K,
    HOW_ZERO_RANK,
    PER_TARGET_FIELDS,
    ROWS,
    VIF_LIMIT,
    RefitResult,
    Rule,
    Selection,
    Tuning,
    parse_k_values,
)
from ridgekit.selection.kurtosis_factors import MANY_ROWS_PER_COLUMN, list_candidate_penalties
from ridgekit.selection.level_bands import tune_level_bands, tune_working_level_bands
from ridgekit.selection.performance_iteration import fit_with_tuned_bands
from ridgekit.selection.refit_rules import is_chosen_by_folds, refit_auto, select_by_held_out_deviance
from ridgekit.selection.rules import FOLD_RULE_NAMES, RULE_ALIASES, RULES
from ridgekit.selection.serial import interpolate_selections
from ridgekit.solvers.irls.likelihood import Likelihood
from ridgekit.solvers.irls.newton import minimize_penalized_deviance
from ridgekit.solvers.irls.reduction import RowSpaceReduction
from ridgekit.solvers.problem import Problem

_TARGET_BATCH_SIZE = 8192
"""A search stores its criterion for every k and target, so larger target counts are split into batches."""

_CONSERVATIVE_AUTO = replace(RULES["auto"], select_for_least_squares=select_conservative_k)

_LEVEL_BANDS_SUFFIX = ", with a multiple of it for each band"
_ZERO_K_NOTE = "The rule chose k = 0, which is least squares: it found no shrinkage worthwhile."
_INFINITE_K_NOTE = "The rule chose an infinite k: the penalised predictors do not improve the fit."


def find_rule(name: str) -> Rule:
    """Return the rule with this name or alias, ignoring case."""
    key = name.strip().casefold()
    if (rule := RULES.get(RULE_ALIASES.get(key, key))) is None:
        raise InputError(
            f"There is no rule {name!r} for k.{format_suggestion(name, RULES)} "
            f"Give a number, or one of {format_list(list(RULES), len(RULES), 'or')}."
        )
    return rule


def make_tuning(
    k: object,
    ks: object = None,
    cv: Folds | None = None,
    shared_k: bool = False,
    vif_limit: float = VIF_LIMIT,
    serial: Serial = "auto",
) -> Tuning:
    """Validate the options for k, and return them as a `Tuning`."""
    name = find_rule(k).name if isinstance(k, str) else None
    name_or_values = name or parse_k_values(k, "k")
    if ks is not None and name is None:
        raise InputError(
            Option("ks"),
            " holds candidates for a rule, but ",
            Option("k"),
            " is a number. Give one or the other.",
        )
    if cv is not None and name not in FOLD_RULE_NAMES:
        raise InputError(
            Option("cv"),
            " sets the folds of ",
            Option("k", "cv"),
            ", so it has no effect with ",
            Option("k", k),
            ".",
        )
    if not isinstance(vif_limit, Real) or not 0 < vif_limit < np.inf:
        raise InputError(Option("vif_limit"), f" must be a positive number, not {vif_limit!r}.")
    if not isinstance(serial, bool | np.bool_) and not (isinstance(serial, str) and serial == "auto"):
        raise InputError(Option("serial"), f" must be True, False or 'auto', not {serial!r}.")
    return Tuning(
        k=name_or_values,
        ks=None if ks is None else np.unique(parse_k_values(ks, "ks")),
        cv=list(cv) if isinstance(cv, Iterator) else cv,
        shared_k=bool(shared_k),
        vif_limit=vif_limit,
        serial=serial if isinstance(serial, str) else bool(serial),
    )


def needs_spectrum(problem: Problem, tuning: Tuning) -> bool:
    """Return whether selecting k will decompose `problem`."""
    return isinstance(tuning.k, str) and not (
        problem.uses_krylov_folds and (tuning.cv is not None or tuning.k.startswith("cv"))
    )


def find_dependence_if_needed(problem: Problem, tuning: Tuning) -> RowDependence | None:
    """Return the rows' dependence, or None if it would have to be detected and does not affect k."""
    is_needed = tuning.rule_name in FOLD_RULE_NAMES or tuning.serial != "auto"
    return find_dependence(problem, tuning.serial) if is_needed else None


def select_k(problem: Problem, tuning: Tuning, dependence: RowDependence | None = None) -> Selection:
    """Return each least-squares target's k, fixed or by a rule. Pass the rows' `dependence` if known."""
    dependence = dependence or find_dependence_if_needed(problem, tuning)
    if not isinstance(tuning.k, str):
        return Selection(
            _broadcast_fixed_k(tuning.k, problem.target_count), HOW_FIXED_K, dependence=dependence
        )
    if tuning.shared_k and problem.target_count == 1:
        tuning = replace(tuning, shared_k=False)
    is_auto = tuning.rule_name == "auto"
    uses_folds = (
        tuning.cv is not None or problem.solver.scores_by_folds
        if is_auto
        else tuning.rule_name in FOLD_RULE_NAMES
    )
    # Without rows there are no folds, and `apply_rule` reports the unmet requirement.
    if uses_folds and ROWS.is_met(problem, tuning):
        tuning = replace(tuning, cv=assign_folds(problem, tuning.cv, dependence or INDEPENDENT))
    if is_auto:
        return _select_penalty_and_k(problem, tuning, dependence or INDEPENDENT)
    return apply_rule(RULES[str(tuning.k)], problem, tuning)._replace(dependence=dependence)


def _broadcast_fixed_k(k: Floats, target_count: int) -> Floats:
    if len(k) not in (1, target_count):
        raise InputError(
            Option("k"),
            f" must have one value, or one per target ({target_count:,}); got {len(k):,}. To select among "
            "candidates use ",
            Option("ks"),
            ", and to fit at each value use ",
            Option("path"),
            ".",
        )
    return np.repeat(k, target_count // len(k))


def _select_penalty_and_k(problem: Problem, tuning: Tuning, dependence: RowDependence) -> Selection:
    """Apply the default rule for the rows' `dependence`, with any bands and factors that it tunes."""
    sample, block_folds = problem.sample, []
    if banded := problem.penalty.with_level_bands(problem.layout):
        problem = tune_level_bands(problem, banded)
    if tuning.cv is None and dependence.block_weight > 0:
        designs = dependence.list_block_designs(sample)
        block_folds = [(weight, assign_folds(problem, None, design)) for weight, design in designs]

    def select_for_problem(candidate: Problem, rule: Rule) -> Selection:
        has_units = dependence.kind == "replicates" and tuning.cv is None
        selection = apply_rule(rule, dependence.apply_to(candidate) if has_units else candidate, tuning)
        if block_folds and candidate.spectrum.rank:
            by_blocks = [
                (weight, apply_rule(rule, candidate, replace(tuning, cv=cv))) for weight, cv in block_folds
            ]
            selection = interpolate_selections(candidate.spectrum, selection, by_blocks, tuning.ks)
        return selection._replace(problem=candidate, dependence=dependence)

    row_count = sample.effective_row_count or sample.n
    penalties = list_candidate_penalties(
        problem, row_count < MANY_ROWS_PER_COLUMN * problem.layout.column_count
    )
    rule = _CONSERVATIVE_AUTO if len(penalties) > 1 else RULES["auto"]
    candidates = (
        problem if penalty is problem.penalty else problem.with_penalty(penalty) for penalty in penalties
    )
    selection = min((select_for_problem(candidate, rule) for candidate in candidates), key=_sum_log_errors)
    return selection._replace(how=selection.how + _LEVEL_BANDS_SUFFIX) if banded else selection


def _sum_log_errors(selection: Selection) -> float:
    """Return the sum of the targets' log held-out errors, which weights all targets equally."""
    return 0.0 if selection.error is None else float(np.log(selection.error[selection.error > 0]).sum())


def apply_rule(rule: Rule, problem: Problem, tuning: Tuning) -> Selection:
    """Apply the least-squares form of `rule`. The selection has one k per target."""
    if reason := rule.describe_unmet_requirement(problem, tuning):
        names = [
            name for name, other in RULES.items() if not other.describe_unmet_requirement(problem, tuning)
        ]
        raise NotAvailableError(
            f"The rule {rule.name!r} {reason}. Rules that apply here: {format_list(names, len(names))}."
        )
    if not problem.uses_krylov_folds and not problem.spectrum.rank:
        return Selection(np.zeros(problem.target_count), HOW_ZERO_RANK.format(0))
    # A constant target, such as a voxel outside the mask, has the same fit at every k, so it is excluded.
    if tuning.shared_k and len(varying := problem.has_variation.nonzero()[0]):
        selection = rule.select_for_least_squares(problem.select_targets(varying), tuning)
        if selection.error is not None:
            error = np.zeros(problem.target_count)
            error[varying] = selection.error
            selection = selection._replace(error=error)
    elif tuning.shared_k or problem.target_count <= _TARGET_BATCH_SIZE:
        selection = rule.select_for_least_squares(problem, tuning)
    else:
        selection = _apply_in_batches(rule, problem, tuning)
    k = selection.k.repeat(problem.target_count // len(selection.k))
    notes = selection.notes + _build_boundary_notes(
        tuning, k[problem.has_variation] if problem.target_count > 1 else k
    )
    if selection.overruled is not None and len(selection.overruled) > 1:
        count = np.count_nonzero(selection.overruled)
        notes += (f"For {count:,} of the targets the guard fired, so prediction error chose their k.",)
    return selection._replace(k=k, notes=notes)


def _apply_in_batches(rule: Rule, problem: Problem, tuning: Tuning) -> Selection:
    """Apply `rule` to `_TARGET_BATCH_SIZE` targets at a time, to bound memory. The curves are discarded."""
    batches = [
        rule.select_for_least_squares(problem.select_targets(targets), tuning)._replace(curve=None)
        for targets in split_range(problem.target_count, _TARGET_BATCH_SIZE)
    ]

    def concatenate_field(name: str) -> Any:
        values = [getattr(batch, name) for batch in batches]
        if all(value is None for value in values):
            return None
        return np.concatenate(
            [np.zeros(len(b.k)) if value is None else value for b, value in zip(batches, values, strict=True)]
        )

    notes = tuple(dict.fromkeys(note for batch in batches for note in batch.notes))
    return batches[0]._replace(notes=notes, **{name: concatenate_field(name) for name in PER_TARGET_FIELDS})


def _build_boundary_notes(tuning: Tuning, k: Floats) -> tuple[str, ...]:
    """Return a note for each end of the search range at which some entry of `k` lies."""
    if tuning.ks is None and len(k) == 1 and 0 < k[0] < np.inf:
        return ()
    if tuning.ks is None:
        notes = {0.0: _ZERO_K_NOTE, np.inf: _INFINITE_K_NOTE}
    else:
        notes = {
            boundary: Message(
                f"The best candidate, {boundary:g}, is the {label} of ",
                Option("ks"),
                ", so a better k may lie beyond it.",
            )
            for boundary, label in ((tuning.ks[0], "smallest"), (tuning.ks[-1], "largest"))
            if len(tuning.ks) > 1 and 0 < boundary < np.inf
        }
    return tuple(
        note if len(k) == 1 else Message(note, f" ({count:,} of {len(k):,} targets)")
        for boundary, note in notes.items()
        if (count := np.count_nonzero(k == boundary))
    )


def get_single_k(tuning: Tuning) -> float:
    """Return the fixed k of a generalized linear model, which has a single value."""
    if len(tuning.k) != 1:
        raise InputError(
            Option("k"),
            f" must be one number; got {len(tuning.k):,}. To select among candidates use ",
            Option("ks"),
            ".",
        )
    return float(tuning.k[0])


def select_reweighted_fit(likelihood: Likelihood, tuning: Tuning) -> RefitResult:
    """Return the fit of a generalized linear model at the fixed k or at a rule's, and the selection."""
    dependence = find_dependence_if_needed(likelihood.problem, tuning)
    if is_chosen_by_folds(likelihood.problem, tuning):
        stratify = bool(likelihood.responses.classes)
        splits = assign_folds(likelihood.problem, tuning.cv, dependence or INDEPENDENT, stratify)
        tuning = replace(tuning, cv=make_splits_trainable(likelihood, splits, tuning.cv, dependence))
    if tuning.rule_name != "auto":
        return _fit_reduced_likelihood(likelihood, tuning, dependence)
    if banded := likelihood.problem.penalty.with_level_bands(likelihood.problem.layout):
        likelihood = tune_working_level_bands(likelihood, banded)
    results = [
        _fit_reduced_likelihood(
            likelihood if penalty is likelihood.problem.penalty else likelihood.with_penalty(penalty),
            tuning,
            dependence,
        )
        for penalty in list_candidate_penalties(likelihood.problem)
    ]
    optimum, selection = reduce(select_by_held_out_deviance, results)
    return optimum, selection._replace(how=selection.how + _LEVEL_BANDS_SUFFIX) if banded else selection


def _fit_reduced_likelihood(
    likelihood: Likelihood, tuning: Tuning, dependence: RowDependence | None
) -> RefitResult:
    """Select k under the penalty of `likelihood`, in its row space if that is cheaper."""
    # Each fold computes its own scaling, which requires the unreduced columns.
    reduction = (
        RowSpaceReduction(likelihood, likelihood)
        if is_chosen_by_folds(likelihood.problem, tuning)
        else RowSpaceReduction.from_likelihood(likelihood)
    )
    if isinstance(tuning.k, str):
        optimum, selection = _apply_refit_rule(
            RULES[tuning.k], reduction.likelihood, tuning, dependence or INDEPENDENT
        )
    else:
        optimum, selection = (
            minimize_penalized_deviance(reduction.likelihood, get_single_k(tuning)),
            Selection(tuning.k, HOW_FIXED_K),
        )
    if reduction.likelihood is not likelihood:
        optimum = minimize_penalized_deviance(likelihood, optimum.k, reduction.expand_theta(optimum.theta))
    return optimum, selection._replace(dependence=dependence)


def _apply_refit_rule(
    rule: Rule, likelihood: Likelihood, tuning: Tuning, dependence: RowDependence
) -> RefitResult:
    """Apply the refitting form of `rule`, starting from the null fit."""
    if rule.select_by_refitting is None:
        names = [repr(other.name) for other in RULES.values() if other.select_by_refitting]
        raise NotAvailableError(
            f"The rule {rule.name!r} is defined for least squares. For a {likelihood.predictor.family.name} "
            f"fit, give a number or {format_list(names, len(names), 'or')}."
        )
    if likelihood.problem.penalty.is_bounded and rule.name not in FOLD_RULE_NAMES:
        raise NotAvailableError(
            Option("k", rule.name),
            " does not support bounds, because the active set changes with k. Use ",
            Option("k", "cv"),
            ".",
        )
    null = minimize_penalized_deviance(likelihood, np.inf)
    working = (
        null.working_problem.with_penalty(likelihood.penalty)
        if likelihood.penalty.is_bounded
        else null.working_problem
    )
    if not (
        len(working.standard_form.design.active_columns)
        if working.uses_krylov_folds
        else working.spectrum.rank
    ):
        return null, Selection(null.solution.k, HOW_ZERO_RANK.format("infinity"))
    select = partial(refit_auto, dependence=dependence) if rule.name == "auto" else rule.select_by_refitting
    optimum, selection = select(fit_with_tuned_bands(null, use_prior=rule.name != "reml"), tuning)
    if selection.k[0] == np.inf:
        selection = selection._replace(notes=(*selection.notes, _INFINITE_K_NOTE))
    return optimum, selection
