"""One self-contained HTML page: the findings, and then their tables and plots."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

from ridgekit.backend.resources import write_atomically
from ridgekit.backend.text import escape_unprintable, format_list
from ridgekit.backend.type_aliases import FilePath
from ridgekit.backend.version import VERSION
from ridgekit.errors import ConvergenceError, InputError, NotAvailableError, TooLargeError
from ridgekit.formatting import DisplayTable, Section
from ridgekit.formatting.document import render_sections
from ridgekit.formatting.renderers import HTML
from ridgekit.models.fitted import FittedModel
from ridgekit.reporting import findings
from ridgekit.reporting.coefficient_table import CoefficientTable
from ridgekit.reporting.plots import Plots, canvas, coefficients, profiles
from ridgekit.reporting.plots.predictions import PredictionPlots, draw_held_out_calibration
from ridgekit.reporting.summary import (
    build_method_section,
    build_overview_section,
    iter_band_sections,
    summarize_fit,
)
from ridgekit.results.structure import Structure
from ridgekit.results.trials import prepare_cross_validation
from ridgekit.results.validation import ValidationScores
from ridgekit.selection.rules import RULES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COMPARED_RULES = ("auto", "loo", "gcv", "reml", "aicc", "bic", "hkb", "lw", "trace", "vif")
_MIN_PROFILE_COLUMNS = 50
"""From this many columns, numbered names are likely to denote a spectrum, markers or lags."""
_FIGURE_INCHES = (5.0, 3.5)
_STYLE = {
    "svg.fonttype": "none",  # the browser renders the text, and supports more scripts than matplotlib's font
    # If the fallback font is named, matplotlib measures those scripts with it and does not warn.
    "font.family": ["sans-serif", "Last Resort High-Efficiency"],
    "svg.hashsalt": "ridgekit",  # so that the same fit gives the same page
    "axes.edgecolor": "#9aa1a9",
    "axes.labelcolor": "#20262d",
    "axes.formatter.limits": (-4, 6),
    "xtick.color": "#59616b",
    "ytick.color": "#59616b",
}


@dataclass
class Chapter:
    heading: str
    blocks: list[dict[str, str]] = field(default_factory=list)
    omitted: dict[str, list[str]] = field(default_factory=dict)
    """The names of the parts that are not available for this fit, keyed by the reason."""

    @contextmanager
    def record_omission(self, part_name: str) -> Iterator[None]:
        """List `part_name` as omitted, with the reason, if the block finds that it is not available."""
        try:
            yield
        except (NotAvailableError, TooLargeError) as error:
            self.omitted.setdefault(escape_unprintable(error), []).append(part_name)

    def add_sections(self, *sections: Section) -> None:
        """Add `sections`, except notes, since the page opens with all of the fit's."""
        self.blocks += [{"html": render_sections([s], HTML)} for s in sections if s.heading != "Notes"]

    def add_figure(self, name: str, draw: Callable[[Axes], object], caption: str) -> None:
        with self.record_omission(f"the plot of {name}"):
            self.blocks.append({"name": name, "svg": _render_svg(draw), "caption": caption})


def render_report(
    fit: Structure,
    path: FilePath | None,
    title: str | None,
    level: float,
    method: str | None,
    bound: float | None,
) -> str:
    """Return the page, and write it to `path` unless that is None. The options are those of `Fit.report`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    plots, overview, diagnosis = Plots(fit), build_overview_section(fit), Chapter("Diagnosis")
    main_finding: tuple[str, ...] = ()
    is_wide = False
    with diagnosis.record_omission("the diagnosis"):
        diagnosis.add_sections(*plots.diagnosis.summary().sections)
        is_wide = plots.diagnosis.too_few_rows
        main_finding = () if is_wide else plots.diagnosis.findings[:1]  # wide data is always collinear
    if not is_wide:
        diagnosis.add_figure(
            "correlations",
            plots.collinearity,
            "Those among the columns with the largest VIFs. A VIF can be large though no correlation is."
            if fit._model.family.is_least_squares
            else "Each row counts by its working weight, as it does in the fit.",
        )
    if len(fit.responses) > 1:
        sentences = findings.iter_multi_target_findings(fit, main_finding)
        sections = summarize_fit(fit, level, method, bound).sections
        chapters = [_build_targets_chapter(fit, plots, sections), diagnosis]
    else:
        target = fit.target(0)
        table = CoefficientTable(target, level, method, bound)
        sentences = findings.iter_fit_findings(target, main_finding, table)
        chapters = [
            _build_fit_chapter(target._model, plots, overview),
            _build_coefficients_chapter(target, plots, table),
            diagnosis,
            _build_selection_chapter(target, plots, is_wide),
        ]
    loader = PackageLoader("ridgekit.reporting", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    html = environment.get_template("report.html").render(
        title=escape_unprintable(overview.heading if title is None else title),
        findings=map(escape_unprintable, sentences),
        notes=[escape_unprintable(note) for note in fit.notes],
        chapters=chapters,
        format_list=format_list,
        version=VERSION,
    )
    if path is not None:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(html.encode())
    return html


def _render_svg(draw: Callable[[Axes], object]) -> str:
    """Return the plot as base64 SVG, without reading or changing pyplot's state or the user's style."""
    from matplotlib import style
    from matplotlib.figure import Figure

    image = io.BytesIO()
    with canvas.serialize_drawing(), style.context(["default", _STYLE]):
        figure = Figure(_FIGURE_INCHES, layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return base64.b64encode(image.getvalue()).decode()


def _build_targets_chapter(fit: Structure, plots: Plots, summary: list[Section]) -> Chapter:
    chapter = Chapter("Fit")
    chapter.add_sections(*summary)
    chapter.add_figure(
        "the scores",
        plots.scores,
        "The share of each target's variation that is explained. At zero, the mean predicts as well.",
    )
    if fit._model.problem.penalty.bands:
        with chapter.record_omission("the bands"):
            shares_by_band = fit.variance_components()["share"].groupby(level=-1, sort=False)
            quartiles = shares_by_band.quantile([0.25, 0.5, 0.75]).unstack()
            table = DisplayTable.from_frame(
                quartiles.set_axis(["lower quartile", "median", "upper quartile"], axis=1), digits=3
            )
            chapter.add_sections(Section("Each band's share of the variance, over the targets", [table]))
    reason = "For those, take one target alone: in Python, target(name).report()."
    chapter.omitted[reason] = ["the choice of k", "the coefficients", "the residuals"]
    return chapter


def _build_selection_chapter(fit: Structure, plots: Plots, is_wide: bool) -> Chapter:
    chapter, model = Chapter("The choice of k"), fit._model
    is_from_curve = model.selection.curve is not None and not model.selection.is_chosen_by_guard
    chapter.add_sections(
        Section("The penalty", [*findings.describe_penalty(model)]), build_method_section(model)
    )
    if model.family.is_least_squares:
        with chapter.record_omission("what other rules choose"):
            chapter.add_sections(_build_rules_section(fit))
    chapter.add_figure(
        "the ridge trace",
        plots.trace,
        "The coefficients as the penalty k grows. The solid mark is this fit, and any dotted marks are the "
        "choices of other rules.",
    )
    chapter.add_figure(
        "the selection curve",
        plots.selection,
        "Lower is better. Where the curve is flat, the data says little about k. "
        + ("" if is_from_curve else "This fit's k was not chosen from this curve. ")
        + ("The band is one standard error." if fit.k_1se is not None and is_from_curve else ""),
    )
    # The next two plots compare ridge with least squares, which has no unique solution for wide data.
    if is_wide or not model.family.is_least_squares:
        return chapter
    chapter.add_figure(
        "VIFs",
        plots.vif,
        "Each coefficient's variance, over what least squares would give with uncorrelated columns. Any "
        "dashed line is at 10. Where the rank is short, k = 0 is the solution of minimum length.",
    )
    chapter.add_figure(
        "bias and variance",
        plots.mse,
        "What a fixed k would do if the least-squares estimates were the truth and the errors independent. "
        "The level line is least squares. On collinear data its estimates are too long, so this tends to "
        "overstate the bias.",
    )
    return chapter


def _build_rules_section(fit: Structure) -> Section:
    fit.edf  # noqa: B018  (without a spectrum this raises, before any rule runs)
    choices = fit.compare_rules(COMPARED_RULES).dropna(subset="k").sort_values("k", kind="stable")
    columns, remarks = {"k": choices["k"], "effective df": choices["edf"]}, []
    if choices["loo_rmse"].notna().any():
        columns["RMSE"] = choices["loo_rmse"]
        unit = "row" if fit._model.sample.groups is None else "group"
        remarks = [f"RMSE is the root-mean-square error of prediction when each {unit} is left out in turn."]
    labels = [f"{name} ({RULES[name].source})" for name in choices.index]
    return Section("What other rules choose", [DisplayTable(labels, columns, digits=4), *remarks])


def _build_coefficients_chapter(fit: Structure, plots: Plots, table: CoefficientTable) -> Chapter:
    chapter, is_least_squares = Chapter("Coefficients"), fit._model.family.is_least_squares
    chapter.add_sections(*iter_band_sections(fit._model))
    names = list(compress(fit.names, ~table.is_unpenalized[-len(fit.names) :]))
    if is_least_squares and len(names) >= _MIN_PROFILE_COLUMNS and profiles.parse_positions(names):
        chapter.add_figure(
            "the coefficients by position", plots.profile, "Every slope, in its column's place."
        )
    chapter.add_sections(*table.build_sections())
    for term in fit._model.problem.layout.random_terms:
        chapter.add_figure(
            term.name,
            partial(plots.term, term.name, level=table.level),
            "On the scale of the link. " * (not is_least_squares)
            + "The intervals are calibrated on average over the picture, and not at each place in it.",
        )
    scaling = "coefficient is multiplied by its column's length"
    chapter.add_figure(
        "the estimates",
        partial(coefficients.draw_intervals, fit=fit, table=table),
        f"Each {scaling if is_least_squares else 'is for one standard deviation of its column'}, so that "
        "their sizes can be compared.",
    )
    if is_least_squares:
        chapter.add_figure(
            "the covariance ellipses",
            partial(plots.ellipses, level=table.level),
            f"The blue ellipse is the {100 * table.level:g}% joint region of least squares, given "
            "independent, "
            "constant-variance normal errors. Ridge's is drawn to the same scale, and shows its "
            "spread but not "
            "its bias.",
        )
    return chapter


def _draw_validation(model: FittedModel, draw: Callable[[PredictionPlots, Axes], object], ax: Axes) -> None:
    """Cross-validate `model` and call `draw`. A fold that cannot be fitted makes the plot unavailable."""
    try:
        draw(PredictionPlots(ValidationScores(prepare_cross_validation(model, None, 0.95))), ax)
    except (InputError, ConvergenceError) as error:
        raise NotAvailableError(error.message) from None


def _build_fit_chapter(model: FittedModel, plots: Plots, overview: Section) -> Chapter:
    chapter, fold_caption = (
        Chapter("Fit and assumptions"),
        "Each row is predicted by a fit to the other folds.",
    )
    assumptions = tuple(findings.describe_assumptions(model))
    chapter.add_sections(Section("The fit", overview.elements), Section("Assumptions", [assumptions]))
    if model.family.is_least_squares:
        chapter.add_figure(
            "predictions", partial(_draw_validation, model, PredictionPlots.predicted), fold_caption
        )
        chapter.add_figure(
            "residuals",
            plots.residuals,
            "They should form an even band. A curve suggests a missing term, a funnel unequal "
            "variances, and a "
            "slope the effect of shrinkage.",
        )
        chapter.add_figure(
            "normal quantiles",
            partial(plots.residuals, against="normal"),
            "Normal errors lie near the line. Points that bend away at the ends show heavy tails or "
            "outliers.",
        )
    else:
        chapter.add_figure(
            "calibration",
            partial(draw_held_out_calibration, model=model),
            "Held-out rows, grouped by their predictions. Points near the line mean that the predictions "
            "can be taken at face value.",
        )
    if len(model.classes) == 2:
        chapter.add_figure(
            "the ROC curve",
            partial(_draw_validation, model, PredictionPlots.roc),
            f"{fold_caption} Guessing would follow the diagonal.",
        )
    return chapter
