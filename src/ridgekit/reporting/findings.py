"""The sentences of a report: the findings that open it, the penalty and the assumptions."""

from collections.abc import Iterator

import numpy as np

from ridgekit.backend.text import format_count, format_list
from ridgekit.errors import call_if_available
from ridgekit.families.metrics import Scores
from ridgekit.formatting import format_number
from ridgekit.models.fitted import FittedModel
from ridgekit.reporting.coefficient_table import CoefficientTable, compute_effect_sizes, find_largest_effects
from ridgekit.results.analyses import Analyses


def _format_percent(proportion: float) -> str:
    """Format `proportion` so that only 1 is displayed as 100%."""
    return "over 99.9%" if 0.9995 <= proportion < 1 else f"{proportion:z.1%}"


def _describe_size(fit: Analyses) -> str:
    rows = f"{np.min(fit.n):,} to " * bool(np.ndim(fit.n)) + format_count(np.max(fit.n), "observation")
    return f"{format_count(len(fit._model.problem.layout.terms), 'predictor')} and {rows}"


def iter_fit_findings(fit: Analyses, diagnosis: tuple[str, ...], table: CoefficientTable) -> Iterator[str]:
    """Yield the findings of one target, one paragraph at a time."""
    sentences = list((_describe_r_squared if fit._model.family.is_least_squares else _describe_deviance)(fit))
    if (test := call_if_available(lambda: fit.overall_test)) and test.p_value > 1 - table.level:
        p_value = format_number(test.p_value, 2)
        sentences.append(f"The penalised predictors' part in this could be chance (p = {p_value}).")
    yield " ".join(sentences)
    if paragraph := " ".join([*_describe_largest_effects(fit), *_describe_intervals(fit, table)]):
        yield paragraph
    yield from diagnosis
    yield " ".join(_describe_shrinkage(fit, table))


def iter_multi_target_findings(fit: Analyses, diagnosis: tuple[str, ...]) -> Iterator[str]:
    yield f"There are {format_count(len(fit.responses), 'target')}, with {_describe_size(fit)}."
    rows = f"On rows that were held out ({fit.held_out.how})" if fit.held_out else "In these rows"
    r2 = fit.held_out.r2 if fit.held_out else fit.r2
    if len(r2 := r2[np.isfinite(r2)]):
        yield (
            f"{rows} the fits explain from {_format_percent(r2.min())} to {_format_percent(r2.max())} of a "
            f"target's variation, and the median is {_format_percent(np.median(r2))}."
        )
    yield from diagnosis


def _describe_r_squared(fit: Analyses) -> Iterator[str]:
    response, subject = fit.responses[0], f"With {_describe_size(fit)}, the fit"
    variation = f"the variation in {response}{'' if fit._model.problem.penalty.intercept else ' about zero'}"
    if not np.isfinite(fit.r2):
        yield f"{response} does not vary, so there is nothing to explain."
    elif (held_out := fit.held_out) is None:
        yield f"{subject} explains {_format_percent(fit.r2)} of {variation}."
    else:
        explained = f"explains {_format_percent(held_out.r2)} of {variation}"
        result = explained if held_out.r2 > 0 else f"predicts {response} no better than a constant"
        yield f"{subject} {result}, on rows that were held out ({held_out.how})."
        yield f"Its typical error there is {format_number(held_out.rmse, 3)}."
        yield f"On the training rows it explains {_format_percent(fit.r2)}."


def _describe_deviance(fit: Analyses) -> Iterator[str]:
    model, scores = fit._model, fit._model.held_out
    if isinstance(scores, Scores) and scores.auc is not None and np.isfinite(scores.auc):
        yield f"On rows that it did not see, the fit's AUC is {scores.auc:.2f}, where guessing gives 0.5."
    elif isinstance(scores, Scores) and scores.deviance is not None:
        yield f"On rows that it did not see, the fit's mean deviance is {format_number(scores.deviance, 3)}."
    percent = _format_percent(
        1 - model.deviance[0] / model.null_deviance[0] if model.null_deviance[0] > 0 else 0
    )
    yield f"With {_describe_size(fit)}, it explains {percent} of the training deviance of {fit.responses[0]}."


def _describe_shrinkage(fit: Analyses, table: CoefficientTable) -> Iterator[str]:
    problem = fit._model.problem
    yield "The penalty is infinite." if np.isinf(fit.k) else f"The penalty is k = {format_number(fit.k)}."
    if not fit.k:
        yield f"This is {fit._model.family.unpenalized_name}: nothing is shrunk."
    elif "ridge_vif" in table.columns and problem.spectrum.rank:
        max_df = problem.spectrum.q + problem.spectrum.rank
        text = (
            f"It keeps {format_number(fit.edf, 3 + len(str(max_df)) // 2)} of {max_df:,} degrees of freedom"
        )
        vif, ridge_vif = (np.nanmax(table.columns[name]) for name in ("vif", "ridge_vif"))
        # The VIFs of a factor's columns depend on its reference level, so the diagnosis does not quote them.
        if 2 * ridge_vif < vif < np.inf and np.isfinite(fit.k) and not problem.layout.compound_terms:
            text += f", and lowers the largest VIF from {format_number(vif)} to {format_number(ridge_vif, 3)}"
        yield f"{text}."


def _describe_largest_effects(fit: Analyses) -> Iterator[str]:
    indices = [] if fit._model.family.per_class else find_largest_effects(fit)
    effects = [f"{fit.names[j]} ({format_number(fit.coef[j], 3)} per unit)" for j in indices]
    if len(effects) > 1:
        yield (
            f"For their columns' spread, the largest ridge coefficients are those of {format_list(effects)}."
        )
    elif effects:
        yield f"The only ridge coefficient other than zero is that of {effects[0]}."


def _describe_intervals(fit: Analyses, table: CoefficientTable) -> Iterator[str]:
    """Yield which slopes have an interval that excludes no effect."""
    names, ratio_name, is_slope = fit.names, fit._model.family.ratio_name, fit._model.problem.layout.is_slope
    if table.method is None or not (ratio_name or "p_value" in table.columns):
        return
    slopes = {name: values[:, -len(names) :] for name, values in table.columns.items()}
    if not (interval_count := np.count_nonzero(np.isfinite(slopes["lower"]) & is_slope)):
        return
    excludes_zero = ((slopes["lower"] > 0) | (slopes["upper"] < 0)).any(axis=0) & is_slope
    sort_keys = np.fmin.reduce(slopes["p_value"]) if "p_value" in slopes else -compute_effect_sizes(fit)
    significant_names = [names[j] for j in np.argsort(sort_keys, kind="stable") if excludes_zero[j]]
    interval = f"{100 * table.level:g}% {'interval' if table.method.has_p_values else 'credible interval'}"
    interval = f"{interval} of the {ratio_name}" if ratio_name else f"least-squares {interval}"
    null_value = "1" if ratio_name else "zero"
    if not significant_names:
        yield f"No slope has a {interval} that excludes {null_value}."
        return
    yield f"The {interval} excludes {null_value} for {format_list(significant_names, 6)}."
    if table.method.has_p_values and (expected_count := interval_count * (1 - table.level)) >= 1:
        yield (
            f"Of {interval_count:,} intervals, about {expected_count:,.0f} would do so by chance if no "
            "predictor mattered."
        )


def describe_penalty(model: FittedModel) -> Iterator[str]:
    """Yield the definition of k, for a reader who does not know ridge regression."""
    family, penalty = model.family, model.problem.penalty
    yield (
        "Ridge regression minimises the "
        f"{'residual sum of squares' if family.is_least_squares else 'deviance'} "
        "plus k times the sum of the squared penalised coefficients. At k = 0 it is "
        f"{family.unpenalized_name}. "
        "As k grows, the estimates vary less from sample to sample, and are more biased."
    )
    yield (
        f"The columns are first {'centred and ' * penalty.intercept}scaled to unit length, so k does not "
        "depend on their units."
        if penalty.scale
        else "Here the columns are not scaled, so k depends on their units."
    )
    if penalty.axes.bases:
        yield "Some of what is penalised here are combinations of coefficients, such as their differences."


def describe_assumptions(model: FittedModel) -> Iterator[str]:
    kind = model.dependence.kind
    if model.family.is_least_squares:
        subject, condition = "mean response is", "the predictors are related in the same way"
    else:
        subject = "log odds are" if model.classes else "log of the mean is"
        condition = "the outcome is as common as it is here"
    yield f"The {subject} linear in the columns as they were given."
    if kind == "serial":
        yield "Rows far apart in the series are nearly independent, and the future resembles the past."
    elif kind == "replicates" or model.sample.group_count or model.statistics.design == "cluster":
        yield "Groups are independent of each other, though rows within a group need not be."
    else:
        yield (
            "Rows are independent. If they fall into groups, the errors and the intervals here may "
            "be too small."
        )
    yield "A coefficient is an association with the other columns held fixed, and need not be a cause."
    yield f"Predictions hold for rows like these, in which {condition}."
