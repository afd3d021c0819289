"""`ridgekit validate`, and the scoring of `ridgekit fit --test`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from ridgekit.api import functions
from ridgekit.api.functions import Fit
from ridgekit.api.validation import Validation
from ridgekit.cli.inputs import build_file_options, build_keywords
from ridgekit.cli.output import extract_columns, format_csv, render_result, write_file, write_output
from ridgekit.cli.plot_files import open_figure, require_one_response
from ridgekit.errors import InputError
from ridgekit.models.validation.learners import DEFAULT_VALIDATION_FOLDS
from ridgekit.reporting.validation_summary import iter_validation_notes, list_summary_methods


def run_command(args: Namespace) -> None:
    keywords = build_keywords(args, default_fold_count=DEFAULT_VALIDATION_FOLDS)
    folds, keywords["cv"] = keywords["cv"], args.inner_cv
    if args.inner_cv is not None and (args.k not in ("auto", "cv", "cv-1se") or args.inner_cv < 2):
        raise InputError(
            "--inner-cv requires at least 2 folds, and --k auto, cv or cv-1se; "
            f"got --inner-cv {args.inner_cv} and --k {args.k}."
        )
    fit = functions.fit(**keywords, k=args.k, ks=args.ks, shared_k=args.shared_k)
    if args.plot:
        require_one_response(fit.responses)
    validation = fit.validate(folds, args.level)
    validation.notes = [*fit._model.schema.notes, *validation.notes]
    summary = validation.summary()
    text = render_result(
        args,
        iter_validation_notes(validation, *list_summary_methods(validation)),
        lambda: summary.sections,
        lambda: build_validation_record(validation),
        lambda: extract_columns(summary.to_frame()),
    )
    if args.plot:
        with open_figure(args.plot, (10, 4.8)) as figure:
            left, right = figure.subplots(1, 2)
            (validation.plot.roc if fit.classes else validation.plot.predicted)(left)
            validation.plot.calibration(right)
    if args.predictions:
        write_file(args.predictions, [format_csv(_build_prediction_columns(validation, fit))])
    write_output(args, [text])


def _build_prediction_columns(validation: Validation, fit: Fit) -> dict[str, Any]:
    """Return the predictions with a row for each row of the file, so that the two can be joined."""
    row_count = max(fit._model.schema.counts.total, validation._row_indices[-1] + 1)
    table = validation.to_frame().reindex(np.arange(row_count))
    return {
        name: column.to_numpy()
        if column.dtype.kind == "f"
        else ["" if value is None or value != value else str(value) for value in column]
        for name, column in table.items()
    }


def score_test_file(fit: Fit, args: Namespace) -> Validation:
    """Score `fit` on the file `args.test`, with its columns of weights and groups if it has them."""
    table: Any = fit._model.schema.open_table(args.test, build_file_options(args))
    roles = {role: name for role in ("weights", "groups") if (name := getattr(args, role))}
    validation = fit.score(
        table,
        level=args.level,
        **{role: name for role, name in roles.items() if name in table.header.name_set},
    )
    if args.weights and args.weights not in table.header.name_set:
        validation.notes.append(
            f"The test file has no column {args.weights!r}, so its rows have equal weights."
        )
    return validation


def describe_test_scores(validation: Validation) -> Iterator[str]:
    """Yield the scores as notes, for CSV output."""
    for j, name in enumerate(validation.responses):
        scores = ", ".join(f"{score} = {values[j]:.6g}" for score, values in validation._scores.items())
        yield f"On the test file, {name!r} has {scores}."


def build_validation_record(validation: Validation) -> dict[str, Any]:
    """Return the JSON object. With several responses, each score is an object keyed by the response."""
    has_limits = validation._learner.family.is_least_squares
    failures = validation._run_methods("unpenalized", "mean", *["limits"] * has_limits)

    def map_to_responses(values: Any) -> Any:
        values = np.broadcast_to(values, len(validation.responses))
        return dict(zip(validation.responses, values, strict=True)) if len(values) > 1 else values[0]

    def convert_scores(scores: dict[str, Any]) -> dict[str, Any]:
        return {name: map_to_responses(values) for name, values in scores.items()}

    return {
        "how": validation.how,
        "n": map_to_responses(validation.n),
        "responses": validation.responses,
        **convert_scores(validation._scores),
        "standard_errors": convert_scores(validation._standard_errors),
        "level": validation.level,
        "coverage": map_to_responses(validation.coverage)
        if has_limits and "limits" not in failures
        else None,
        "baselines": {name: convert_scores(scores) for name, scores in validation._baselines.items()},
    }
