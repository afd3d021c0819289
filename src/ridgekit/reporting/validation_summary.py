"""The summary of a validation."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.backend.text import format_count
from ridgekit.errors import Message
from ridgekit.formatting import DisplayTable, Document, Section, format_number
from ridgekit.models.validation.folds import CrossValidation
from ridgekit.reporting.coefficient_table import MAX_TABLE_ROWS
from ridgekit.reporting.summary import build_quartile_table
from ridgekit.results.validation import ValidationScores

if TYPE_CHECKING:
    import pandas as pd

SCORE_LABELS = {
    "rmse": "RMSE",
    "r2": "R²",
    "correlation": "Correlation",
    "log_loss": "Log loss",
    "auc": "AUC",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
    "accuracy": "Accuracy",
    "deviance": "Mean deviance",
}

_MIN_RELIABLE_UNITS = 10
"""With fewer independent units than this, the standard errors are imprecise, and a note says so."""


def format_to_precision(value: float, error: float) -> str:
    """Format `value` to the second significant digit of `error`, and to at most six significant digits."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else format_number(value)
    if not 0 < error < math.inf:
        return format_number(value, 3)
    magnitude = max(abs(value), error)
    last_digit = max(math.floor(math.log10(error)) - 1, math.floor(math.log10(magnitude)) - 5)
    if not 1e-5 < magnitude < 1e9:
        return f"{round(value, -last_digit):z.{max(math.floor(math.log10(magnitude)) - last_digit, 0)}e}"
    return f"{round(value, -last_digit):z,.{max(-last_digit, 0)}f}"


def list_summary_methods(validation: ValidationScores) -> list[str]:
    """Return the names of the methods that the summary compares with ridge."""
    has_coverage = validation._learner.family.is_least_squares and len(validation.responses) <= MAX_TABLE_ROWS
    return ["unpenalized", "mean", *["limits"] * has_coverage]


def summarize_validation(validation: ValidationScores) -> Document:
    methods = list_summary_methods(validation)
    lines = _describe_trials(validation, "limits" in methods - validation._run_methods(*methods).keys())
    subject = (
        validation.responses[0]
        if validation._learner.schema.vector
        else format_count(len(validation.responses), "target")
    )
    table = (
        _build_single_target_table(validation)
        if validation._learner.schema.vector
        else _build_multi_target_table(validation)
    )
    sections = [Section(f"Prediction of {subject}", [tuple(lines), table])]
    if notes := tuple(iter_validation_notes(validation, *methods)):
        sections.append(Section("Notes", [notes]))
    return Document(sections, partial(_build_score_frame, validation))


def _describe_trials(validation: ValidationScores, has_coverage: bool) -> Iterator[str]:
    minimum, maximum = np.min(validation.n), np.max(validation.n)
    rows = format_count(minimum, "row") if minimum == maximum else f"{minimum:,} to {maximum:,} rows"
    yield f"{rows} predicted in {validation.how}"
    ks = [
        k
        for trial in validation._trials
        if isinstance(trial, CrossValidation)
        for k in trial.k_by_fold.values()
    ]
    if ks and isinstance(validation._learner.tuning.k, str):
        low, high = (format_number(reduce(np.concatenate(ks)), 3) for reduce in (np.min, np.max))
        yield f"Each fold chose its own k: {low if low == high else f'from {low} to {high}'}"
    if has_coverage:
        suffix = "" if validation._learner.schema.vector else ", for the median target"
        coverage = f"{np.median(validation.coverage):.1%} of the responses{suffix}"
        yield f"The {100 * validation.level:g}% prediction intervals held {coverage}"


def iter_validation_notes(validation: ValidationScores, *methods: str) -> Iterator[str]:
    """Yield `notes`, the reason for each of `methods` that fails, and any caveat on the standard errors."""
    yield from validation.notes
    labels = {
        "unpenalized": f"{validation._learner.family.unpenalized_name} baseline",
        "mean": "baseline of the mean",
        "limits": "coverage",
    }
    for name, error in validation._run_methods(*methods).items():
        yield Message(f"There is no {labels[name]}. ", error.message.partition(". ")[0].rstrip("."), ".")
    unit_count = min(trial.scored_rows.batches.max() + 1 for trial in validation._trials)
    if 1 < unit_count < _MIN_RELIABLE_UNITS:
        yield (
            f"The standard errors rest on only {unit_count} independent parts of the data, so they are rough."
        )


def _build_single_target_table(validation: ValidationScores) -> DisplayTable:
    errors = [error[0] for error in validation._standard_errors.values()]

    def format_column(scores: dict[str, Floats]) -> list[str]:
        return [
            format_to_precision(value[0], error) for value, error in zip(scores.values(), errors, strict=True)
        ]

    columns = {
        "ridge": format_column(validation._scores),
        "standard error": format_column(validation._standard_errors),
    }
    columns |= {
        name: cells for name, scores in validation._baselines.items() if any(cells := format_column(scores))
    }
    return DisplayTable([SCORE_LABELS[name] for name in validation._scores], columns, left_aligned=())


def _build_multi_target_table(validation: ValidationScores) -> DisplayTable:
    columns = {SCORE_LABELS[name]: values for name, values in validation._scores.items()}
    columns |= {
        f"R² of {name.replace('mean', 'the mean')}": scores["r2"]
        for name, scores in validation._baselines.items()
    }
    columns = {name: values for name, values in columns.items() if not np.isnan(values).all()}
    if len(validation.responses) > MAX_TABLE_ROWS:
        return build_quartile_table(columns, 3)
    with_errors = {
        SCORE_LABELS[name]: list(map(format_with_error, validation._scores[name], errors))
        for name, errors in validation._standard_errors.items()
    }
    return DisplayTable(
        validation.responses, columns | with_errors, "(standard error)", digits=3, left_aligned=()
    )


def format_with_error(value: float, error: float) -> str:
    return format_to_precision(value, error) + (
        f" ({format_to_precision(error, error)})" if math.isfinite(error) else ""
    )


def _build_score_frame(validation: ValidationScores) -> pd.DataFrame:
    """Return a frame with a row for each score of each target."""
    import pandas as pd

    scores_by_column = {
        "ridge": validation._scores,
        "standard error": validation._standard_errors,
        **validation._baselines,
    }
    index = pd.MultiIndex.from_product(
        [validation.responses, list(validation._scores)], names=["target", "score"]
    )
    columns = {
        name: np.column_stack(list(scores.values())).ravel() for name, scores in scores_by_column.items()
    }
    return pd.DataFrame(columns, index.droplevel(0) if validation._learner.schema.vector else index)
