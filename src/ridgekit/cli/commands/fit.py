"""`ridgekit fit`."""

from argparse import Namespace
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from ridgekit.api import functions
from ridgekit.api.fit import Fit
from ridgekit.cli.inputs import build_keywords
from ridgekit.cli.output import Columns, render_result, write_output
from ridgekit.cli.paths import wrap_write_errors
from ridgekit.errors import InputError, Option, call_if_available
from ridgekit.families.metrics import Scores
from ridgekit.formatting import Section
from ridgekit.reporting.coefficient_table import CoefficientTable

_MAX_SUMMARIES = 10
"""With more responses than this, the text has only the overview."""

_LEAST_SQUARES_KEYS = "n p rank responses k k_how k_1se intercept coef edf sigma2 r2 loo_r2"
_GLM_KEYS = (
    "family n p responses classes k k_how k_1se intercept coef edf deviance null_deviance dispersion held_out"
)
"""The leading keys of the JSON object, in order. Most are attributes of the fit."""


def run_command(args: Namespace) -> None:
    if args.cross_products is not None and not args.save:
        raise InputError(Option("cross_products", args.cross_products), " requires --save.")
    if args.max_lag is not None and args.report:
        raise InputError(Option("max_lag"), " does not apply to --report, which uses the default.")
    fit = functions.fit(**build_keywords(args), k=args.k, ks=args.ks, shared_k=args.shared_k)
    caveat = args.interval and fit._model.find_caveat(args.interval)  # the text has it under the intervals
    notes, test = [*fit.notes, *filter(None, [caveat])], None
    if args.test is not None:
        from ridgekit.cli.commands import validate

        test = validate.score_test_file(fit, args)
        notes += [*test.notes, *(validate.describe_test_scores(test) if args.form == "csv" else ())]
    # Render the result first, so that a rejected request writes no file.
    text = render_result(
        args,
        notes,
        lambda: _build_sections(fit, args) + (test.summary().sections if test else []),
        lambda: _build_record(fit, args) | ({"test": validate.build_validation_record(test)} if test else {}),
        lambda: _build_columns(fit, args),
    )
    if args.report:
        with wrap_write_errors(args.report):
            fit.report(args.report, level=args.level, method=args.interval, bound=args.bound)
    if args.save:
        with wrap_write_errors(args.save):
            fit.save(args.save, cross_products=args.cross_products)
    write_output(args, [text])


def _build_sections(fit: Fit, args: Namespace) -> list[Section]:
    options = {"level": args.level, "method": args.interval, "bound": args.bound, "max_lag": args.max_lag}
    if not 1 < len(fit.responses) <= _MAX_SUMMARIES:
        return fit.summary(**options).sections
    summaries = (fit.target(j).summary(**options) for j in range(len(fit.responses)))
    return fit.summary().sections + [
        s for summary in summaries for s in summary.sections if s.heading != "Notes"
    ]


def _build_tables(fit: Fit, args: Namespace) -> list[CoefficientTable]:
    options = args.level, args.interval, args.bound, args.max_lag
    return [CoefficientTable(fit.target(j), *options) for j in range(len(fit.responses))]


def _build_record(fit: Fit, args: Namespace) -> dict[str, Any]:
    """Return the JSON object. A value that differs between responses or classes is keyed by them."""
    model, names, tables = fit._model, fit.names, _build_tables(fit, args)

    def map_to_outputs(values: Any) -> Any:
        # There is one fewer comparison than there are classes, and the first class is the reference.
        keys = map(str, model.output_names[-len(values) :])
        return dict(zip(keys, values, strict=True)) if len(model.output_names) > 1 else values[0]

    def get_attribute(name: str) -> Any:
        value = call_if_available(partial(getattr, fit, name))
        if isinstance(value, Scores):
            return value.figures | {"how": value.how}
        return map_to_outputs(value) if isinstance(value, np.ndarray) else value

    values = {
        "n": fit.n,
        "p": len(names),
        "k_how": model.selection.how,
        "coef": map_to_outputs(
            [dict(zip(names, row.tolist(), strict=True)) for row in np.atleast_2d(fit.coef)]
        ),
    }
    keys = (_LEAST_SQUARES_KEYS if model.family.is_least_squares else _GLM_KEYS).split()
    test = call_if_available(lambda: fit.overall_test)
    return {key: values[key] if key in values else get_attribute(key) for key in keys} | {
        "overall_test": test and asdict(test),
        "interval_method": tables[0].method and tables[0].method.name,
        "level": args.level,
        "coefficients": map_to_outputs([record for table in tables for record in _convert_table(table)]),
    }


def _convert_table(table: CoefficientTable) -> list[dict[str, dict[str, float]]]:
    """Return {coefficient name: {column name: value}} for each comparison of `table`."""
    return [
        {
            name: dict(zip(table.columns, row, strict=True))
            for name, row in zip(table.names, rows, strict=True)
        }
        for rows in np.stack(list(table.columns.values()), axis=2).tolist()
    ]


def _build_columns(fit: Fit, args: Namespace) -> Columns:
    tables = _build_tables(fit, args)
    names, comparisons = tables[0].names, tables[0].comparisons
    key, labels = ("comparison", comparisons) if comparisons else ("response", fit.responses)
    label_column = {key: [label for label in labels for _ in names]} if comparisons or tables[1:] else {}
    values = {name: np.ravel([table.columns[name] for table in tables]) for name in tables[0].columns}
    k = np.repeat(fit.k, tables[0].centers.size)
    return {**label_column, "name": names * len(labels), **values, "k": k}
