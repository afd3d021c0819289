"""The summary of a fit: its data and scores, its coefficients, and then its method."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats
from ridgekit.backend.text import format_count, format_list
from ridgekit.errors import Message, NotAvailableError, Option, call_if_available
from ridgekit.families.metrics import Scores
from ridgekit.formatting import DisplayTable, Document, Section, format_number
from ridgekit.inference.omnibus import DRAW_COUNT, OverallTest
from ridgekit.inference.serial import check_max_lag
from ridgekit.models.fitted import FittedModel
from ridgekit.models.summary_statistics import cache_summary_statistics
from ridgekit.reporting.coefficient_table import (
    MAX_TABLE_ROWS,
    CoefficientTable,
    find_largest_effects,
    format_p_value,
)
from ridgekit.results.analyses import Analyses
from ridgekit.selection.auto import LACK_OF_FIT_LEVEL
from ridgekit.selection.interface import HOW_FIXED_K
from ridgekit.solvers.solver import NO_CROSS_PRODUCTS

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_LEVEL = 0.95
_LARGEST_EFFECT_COUNT = 3
_SCORE_LABELS = {
    "log_loss": "log loss",
    "auc": "AUC",
    "brier": "Brier score",
    "calibration_slope": "calibration slope",
    "deviance": "mean deviance",
}
_TARGET_HEADINGS = {
    "held_out_r2": "held-out R²",
    "r2": "R²",
    "n": "n",
    "k": "k",
    "edf": "effective df",
    "sigma": "σ",
}
_DEPENDENCE_REMARKS = {
    "serial": "The rows are taken as a series: neighbours, in time or space, are alike. The held-out error, "
    "the intervals and the overall test allow for that",
    "replicates": "Rows that repeat one observation are taken as replicates of one unit",
}


def summarize_fit(
    fit: Analyses, level: float, method: str | None, bound: float | None, max_lag: int | None = None
) -> Document:
    model = fit._model
    check_max_lag(method, max_lag)
    if (saved := model.statistics.summary) is not None:
        if not saved or (level, method, bound) != (_DEFAULT_LEVEL, None, None):
            _raise_not_saved()
        return Document(saved, _raise_not_saved)
    cache_summary_statistics(model)
    if len(fit.responses) > 1:
        if method is not None or bound is not None:
            model.require_one_target("A summary with intervals")
        statistics = _collect_target_statistics(fit)
        sections = [_build_targets_section(fit.responses, statistics)]
        to_frame = partial(_build_frame, fit.responses, statistics)
    else:
        table = CoefficientTable(fit, level, method, bound, max_lag)
        sections, to_frame = [*iter_band_sections(model), *table.build_sections()], partial(table.to_frame)
    sections = [build_overview_section(fit), *sections, build_method_section(model)]
    if notes := tuple(note for note in fit.notes if note not in model.schema.notes):
        sections.append(Section("Notes", [notes]))
    return Document(sections, to_frame)


def _raise_not_saved() -> NoReturn:
    raise NotAvailableError(NO_CROSS_PRODUCTS)


def export_summary(fit: Analyses, rare_columns: NDArray[np.bool_], is_wide: bool) -> list[Section]:
    """Return the sections of one target's default summary, or [] if it is unsafe to save.

    It is if it displays a statistic of any of `rare_columns` or, if `is_wide`, of every column.
    """
    if fit._model.statistics.summary is not None:
        return fit._model.statistics.summary
    is_unsafe = CoefficientTable(fit, _DEFAULT_LEVEL, None, None).displays_statistics(rare_columns, is_wide)
    return [] if is_unsafe else summarize_fit(fit, _DEFAULT_LEVEL, None, None).sections


def _build_frame(labels: list[str], columns: dict[str, Floats]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(columns, labels)


def _format_range(values: Floats, digits: int = 4) -> str:
    minimum, maximum = (format_number(value, digits) for value in (np.min(values), np.max(values)))
    return minimum if minimum == maximum else f"{minimum} to {maximum}"


def build_overview_section(fit: Analyses) -> Section:
    """Return the first section: the data, the scores and the overall test."""
    family, target_count = fit._model.family, len(fit.responses)
    prefix = "Ridge" if family.is_least_squares else f"{family.title} ridge"
    subject = format_count(target_count, "target") if target_count > 1 else fit.responses[0]
    lines = (
        *_describe_data(fit),
        *_describe_held_out(fit),
        *(() if target_count > 1 else _describe_fit(fit)),
    )
    return Section(f"{prefix} regression of {subject}", [lines])


def _describe_data(fit: Analyses) -> Iterator[str]:
    model, classes = fit._model, fit.classes
    row_counts = f"{np.min(fit.n):,}" + f" to {np.max(fit.n):,}" * bool(np.ndim(fit.n))
    rank = None if model.problem.penalty.is_bounded else call_if_available(lambda: fit.rank)
    yield f"n = {row_counts}, p = {len(fit.names):,}" + ("" if rank is None else f", rank = {rank:,}")
    yield from model.schema.notes
    if model.family.per_class:
        yield f"The classes are {format_list(list(map(repr, classes)), 12)}"
    elif classes and classes != [0, 1]:
        yield f"The event is {classes[1]!r}, against {classes[0]!r}"
    if remark := _DEPENDENCE_REMARKS.get(model.dependence.kind):
        yield Message(remark, ". If they are independent, pass ", Option("serial", False))


def _describe_held_out(fit: Analyses) -> Iterator[str]:
    if (held_out := fit._model.held_out) is None:
        return
    caveat = (
        "" if fit._model.selection.how == HOW_FIXED_K else "; a little optimistic, since the data chose k"
    )
    if isinstance(held_out, Scores):
        scores = ", ".join(
            f"{label} = {format_number(value)}"
            for name, label in _SCORE_LABELS.items()
            if np.isfinite(value := held_out.figures.get(name, np.nan))
        )
        yield f"Held out: {scores} ({held_out.how}{caveat})"
    elif len(r2 := held_out.r2[np.isfinite(held_out.r2)]) and len(fit.responses) > 1:
        r2_range = f"from {r2.min():z.4f} to {r2.max():z.4f}"
        yield f"Held-out R² = {np.median(r2):z.4f} at the median, {r2_range} ({held_out.how})"
    elif len(r2):
        yield f"Held-out R² = {r2[0]:z.4f}, RMSE = {format_number(held_out.rmse[0])} ({held_out.how}{caveat})"


def _describe_fit(fit: Analyses) -> Iterator[str]:
    """Yield the training score, the overall test and the largest effects of one target."""
    model, problem = fit._model, fit._model.problem
    if not model.family.is_least_squares:
        deviance, null_deviance = format_number(model.deviance[0]), format_number(model.null_deviance[0])
        yield f"Training deviance = {deviance}, against {null_deviance} without slopes"
    elif np.isfinite(r2 := float(np.sum(fit.r2))):
        yield f"R² = {r2:.4f}{'' if problem.penalty.intercept else ' (about zero)'} on the training rows"
    else:
        yield "R² is not defined"
    if test := call_if_available(lambda: model.overall_test):
        is_partial = model.family.is_least_squares and problem.spectrum.q > problem.penalty.intercept
        yield f"Overall test{' of the penalised terms' if is_partial else ''}: {_format_test(test)}"
    names = [model.problem.layout.names[j] for j in find_largest_effects(fit, _LARGEST_EFFECT_COUNT)]
    # A longer table is already sorted by effect size.
    if names and _LARGEST_EFFECT_COUNT < problem.layout.is_slope.sum() < MAX_TABLE_ROWS:
        yield f"Largest effects, for their columns' spread: {format_list(names)}"


def _format_test(test: OverallTest) -> str:
    is_simulated = not test.name.startswith(("F", "score"))

    def format_clause(p_value: float) -> str:
        is_minimal = is_simulated and p_value <= 1 / (DRAW_COUNT + 1)
        text = f"≤ {format_number(p_value, 1)}" if is_minimal else format_p_value(p_value)
        return f"p {text}" if text[0] in "<≤" else f"p = {text}"

    name = test.name if is_simulated else f"{test.name} = {format_number(test.statistic)}"
    clause, classical = format_clause(test.p_value), test.classical_p_value
    if classical is None or format_clause(classical) == clause:
        return f"{name}, {clause}"
    return f"{name}, {clause} ({format_clause(classical)} if the errors are independent and alike)"


def iter_band_sections(model: FittedModel) -> Iterator[Section]:
    """Yield the table of one target's bands, if it has any: k and, if available, the variance components."""
    if not (penalty := model.problem.penalty).bands:
        return
    if (components := call_if_available(lambda: model.components)) is None:
        ratios = np.ones(len(penalty.bands)) if penalty.band_ratios is None else penalty.band_ratios
        columns = {"k": np.where(ratios < np.inf, model.solution.k[0], 1) * ratios}
    else:
        columns = {"k": components.k, "df": components.df[:-1]}
        if not penalty.is_bounded:
            columns["variance"] = components.variance[:-1]
        if not penalty.is_bounded and model.family.is_least_squares:  # a share needs a residual variance
            columns["share"] = components.proportions[:-1]
    yield Section("Bands", [DisplayTable([band.name for band in penalty.bands], columns, digits=4)])


def build_method_section(model: FittedModel) -> Section:
    """Return the section on the penalty, its selection, and the noise or dispersion."""
    return Section("Method", [(*_describe_penalty(model), *_describe_dispersion(model))])


def _describe_penalty(model: FittedModel) -> Iterator[str]:
    problem, selection, k = model.problem, model.selection, model.selection.k
    if len(k) > 1 and model.null_deviance.any():
        k = k[model.null_deviance > 0]
    yield f"k = {_format_range(k)}{'' if problem.penalty.scale else ' on unscaled columns'}, {selection.how}"
    if selection.guard_p is not None and len(selection.k) == 1 and np.isfinite(p := selection.guard_p[0]):
        is_rejected = p < LACK_OF_FIT_LEVEL
        # With unequal weights, another test may have rejected.
        if is_rejected or not selection.is_chosen_by_guard:
            outcome = "fired" if is_rejected else "did not fire"
            yield f"The guard against too much shrinkage {outcome} (p = {format_number(p, 2)})"
    if (factors := problem.penalty.factors) is not None:
        if len(unpenalized := np.flatnonzero(factors == 0)):
            yield f"Unpenalised: {format_list([problem.layout.columns[j] for j in unpenalized])}"
        if len(distinct_factors := np.unique(factors[(factors > 0) & (factors < np.inf)])) > 1:
            yield f"The penalty factors range from {_format_range(distinct_factors, 3)}"


def _describe_dispersion(model: FittedModel) -> Iterator[str]:
    problem, sample = model.problem, model.sample
    if model.family.is_least_squares and sample.effective_row_count is not None:
        yield (
            f"The weights are precisions: mean {format_number(sample.default_weight)}, effective n = "
            f"{sample.effective_row_count:,.0f}. σ is that of a row of weight 1"
        )
    if len(model.selection.k) > 1 or (edf := call_if_available(lambda: model.edf)) is None:
        return
    line, dispersion = f"Effective df = {format_number(edf[0])}", model.dispersion[0]
    if not model.family.is_least_squares:
        yield line
        if dispersion != 1 or not model.classes:
            yield (
                f"Dispersion = {format_number(dispersion)}, which the choice of k and the intervals allow for"
            )
        return
    source = f"on {problem.spectrum.residual_df:,} df"
    if problem.has_few_residuals:
        residuals = "few residuals" if problem.informative_spectrum.residual_df else "no residual"
        source = f"(model-based: least squares leaves {residuals})"
    if sample.group_count or model.dependence.groups is not None:
        source += ", as if the rows were independent"
    yield f"{line}, σ = {format_number(np.sqrt(dispersion))} {source}"


def _collect_target_statistics(fit: Analyses) -> dict[str, Floats]:
    """Return the available statistics of several targets, by the column label of the summary's frame."""
    statistics = {
        "k": fit.k,
        "n": fit.n if np.ndim(fit.n) else None,
        "edf": call_if_available(lambda: fit.edf),
        "sigma": call_if_available(lambda: np.sqrt(fit.sigma2)),
        "r2": fit.r2,
        "loo_r2": call_if_available(lambda: fit.loo_r2),
        "held_out_r2": fit.held_out and fit.held_out.r2,
        "held_out_rmse": fit.held_out and fit.held_out.rmse,
    }
    return {name: values for name, values in statistics.items() if values is not None}


def build_quartile_table(columns: Mapping[str, Floats], digits: int) -> DisplayTable:
    """Return the five-number summary of each of `columns`, ignoring NaN."""
    return DisplayTable(
        ["least", "lower quartile", "median", "upper quartile", "greatest"],
        {
            name: np.nanquantile(values, np.linspace(0, 1, 5), method="nearest")
            for name, values in columns.items()
            if not np.isnan(values).all()
        },
        digits=digits,
    )


def _build_targets_section(responses: list[str], statistics: dict[str, Floats]) -> Section:
    columns = {heading: statistics[name] for name, heading in _TARGET_HEADINGS.items() if name in statistics}
    table = DisplayTable(responses, columns, digits=4)
    if len(responses) > MAX_TABLE_ROWS:
        is_included = np.isfinite(statistics["r2"]) | ~np.isfinite(statistics["r2"]).any()
        table = build_quartile_table({name: values[is_included] for name, values in columns.items()}, 4)
    option = Option("to_frame", python_syntax="target(name).summary()")
    return Section(
        "Targets", [table, Message("Each target's coefficients and intervals are in ", option, ".")]
    )
