"""`ridgekit trace`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from ridgekit.api import functions
from ridgekit.api.functions import Fit
from ridgekit.cli.inputs import build_keywords
from ridgekit.cli.output import build_notes_section, extract_columns, render_result, write_output
from ridgekit.cli.plot_files import open_figure, require_one_response
from ridgekit.cli.values import parse_names
from ridgekit.errors import InputError, Option, call_if_available
from ridgekit.formatting import DisplayTable, Section, format_number
from ridgekit.reporting.coefficient_table import list_slope_labels
from ridgekit.theory import Path

_MAX_PREDICTORS = 21
_MAX_RESPONSES = 10
_TABLE_HEADINGS = {
    "coef": "Coefficients",
    "standardized": "Coefficients on the correlation scale",
    "t": "Coefficients over their sampling SDs (not tests, for k > 0)",
    "vif": "Ridge VIFs",
}
_STATISTIC_HEADINGS = {
    "df": "effective df",
    "rss": "RSS",
    "r2": "R²",
    "gcv": "GCV",
    "press": "PRESS",
    "variance": "variance",
    "squared_bias": "bias²",
    "mse": "MSE",
    "max_vif": "max VIF",
    "edf": "effective df",
    "deviance": "deviance",
    "loo_deviance": "mean deviance, left out",
}


def run_command(args: Namespace) -> None:
    fit = functions.fit(**build_keywords(args), k=args.k)
    if args.plot:
        require_one_response(fit.responses)
    if not fit._model.family.is_least_squares and (args.rules or args.show in ("t", "vif")):
        option = Option("rules") if args.rules else Option("show", args.show)
        raise InputError(option, f" is for least squares, and this fit is {fit.family}.")
    path = fit.path(args.ks)
    text = render_result(
        args,
        fit.notes,
        lambda: [*_iter_sections(fit, path, args.show), *build_notes_section(fit.notes)],
        lambda: _build_record(fit, path),
        lambda: extract_columns(path.table()),
    )
    if args.plot:
        of: Literal["t", "coefficients"] = "t" if args.show == "t" else "coefficients"
        up_to = None if args.ks is None else path.k[path.k < np.inf].max(initial=0.0) or None
        from ridgekit.reporting.plots import Plots

        rules: Any = parse_names(args.rules) or None
        with open_figure(args.plot, (8, 5)) as figure:
            Plots(fit).trace(figure.subplots(), args.against, of, rules, up_to)
    write_output(args, [text])


def _build_record(fit: Fit, path: Path) -> dict[str, Any]:
    k = fit.k if np.ndim(fit.k) == 0 else dict(zip(fit.responses, fit.k, strict=True))
    return {"n": fit.n, "k": k, "k_how": fit._model.selection.how, "path": extract_columns(path.table())}


def _iter_sections(fit: Fit, path: Path, show: str) -> Iterator[Section]:
    response_count = len(fit.responses)
    for j in range(min(response_count, _MAX_RESPONSES)):
        target = fit.target(j)
        yield from _iter_target_sections(target, path if response_count == 1 else target.path(path.k), show)
    if response_count > _MAX_RESPONSES:
        yield Section(
            "", [f"These are {_MAX_RESPONSES} of {response_count:,} responses. --json and --csv have all."]
        )


def _iter_target_sections(fit: Fit, path: Path, show: str) -> Iterator[Section]:
    labels, names = [format_number(k) for k in path.k], list_slope_labels(fit)
    values, sizes = (
        getattr(path, show).reshape(len(labels), -1),
        np.abs(path.standardized).max(axis=0).ravel(),
    )
    indices = np.sort(np.argsort(-sizes, kind="stable")[:_MAX_PREDICTORS])
    elements: list[Any] = [DisplayTable(labels, {names[j]: values[:, j] for j in indices}, "k")]
    if len(indices) < len(names):
        elements.append(
            f"These are the {len(indices)} largest of {len(names):,} once standardised. "
            "All are in --json and --csv."
        )
    yield Section(
        f"Ridge trace of {fit.responses[0]}", [f"k = {format_number(fit.k)} was {fit._model.selection.how}."]
    )
    yield Section(_TABLE_HEADINGS[show], elements)
    if (statistics := call_if_available(path.statistics)) is not None:
        columns = {
            text: statistics[name].to_numpy()
            for name, text in _STATISTIC_HEADINGS.items()
            if name in statistics
        }
        caveat = (
            "Variance, bias² and MSE are those of the coefficients, with least squares taken as the truth."
        )
        remarks = [caveat] * fit._model.family.is_least_squares
        yield Section("The fit", [DisplayTable(labels, columns, "k", digits=4), *remarks])
