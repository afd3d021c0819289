"""The plots along k: the trace, the VIFs, the criterion that chose k, and the mean squared error."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.backend.type_aliases import PerColumn
from ridgekit.diagnostics.terms import SEVERE_VIF
from ridgekit.errors import InputError, NotAvailableError, Option, call_if_available
from ridgekit.reporting.coefficient_table import list_slope_labels
from ridgekit.reporting.plots import canvas
from ridgekit.reporting.plots.canvas import BLUE, GRAY, RED, format_k_label
from ridgekit.results.analyses import Analyses
from ridgekit.results.choices import check_choice
from ridgekit.selection.interface import Curve
from ridgekit.theory.estimator import Loss
from ridgekit.theory.path import build_default_k_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_MARKED_RULES = ("gcv", "hkb", "trace")
_GRID_SIZE = 80
_MAX_MARKED_CANDIDATES = 30
_LIKELIHOOD_RANGE = 25.0
"""How far above its minimum a criterion on the scale of −2 log likelihood is drawn."""


def build_k_grid(fit: Analyses, marked_ks: Iterable[float]) -> Floats:
    """Return the range over which the fit changes, extended by up to six decades to include `marked_ks`."""
    default_ks, finite_ks = build_default_k_grid(fit._model.problem), [k for k in marked_ks if 0 < k < np.inf]
    if default_ks[0]:  # the grid of an iterative solver, which is slow at smaller k
        return np.union1d(default_ks, finite_ks)
    clipped = np.clip(finite_ks, default_ks[1] / 1e6, default_ks[-1] * 1e6)
    low, high = clipped.min(initial=3 * default_ks[1]) / 3, clipped.max(initial=default_ks[-1] / 3) * 3
    return np.r_[0.0, np.union1d(np.geomspace(low, high, _GRID_SIZE), clipped)]


def _compute_rule_ks(fit: Analyses, rules: str | Iterable[str] | None) -> Iterator[tuple[str, float]]:
    """Yield the name and k of each of `rules`, or of each default rule that applies."""
    if rules is None:
        for name in _DEFAULT_MARKED_RULES if fit._model.family.is_least_squares else ():
            if refit := call_if_available(partial(fit.at, name)):
                yield name, refit.k
    elif names := [rules] if isinstance(rules, str) else list(rules):
        for name, row in fit.compare_rules(names).iterrows():
            if row["note"]:
                raise NotAvailableError(f"The rule {name!r} {row['note']}.")
            yield name, row["k"]


def _choose_trace_ks(fit: Analyses, marked_ks: Iterable[float], up_to: float | None) -> Floats | None:
    """Return the values of k to draw, or None for the default of `path`."""
    if up_to is not None and not 0 < up_to < np.inf:
        raise InputError(Option("up_to"), f" must be a finite k above zero, not {up_to!r}.")
    if not fit._model.family.is_least_squares:  # each k takes a refit, and k = 0 may have no estimate
        return None if up_to is None else np.geomspace(up_to / 1e3, up_to, 25)
    ks = build_k_grid(fit, marked_ks)
    return ks if up_to is None else np.r_[0.0, np.geomspace(min(ks[1], up_to / 10), up_to, len(ks))]


def draw_trace(
    ax: Axes | None,
    fit: Analyses,
    against: str,
    of: str,
    rules: str | Iterable[str] | None,
    up_to: float | None,
) -> Axes:
    check_choice(against, "against", "k", "df")
    check_choice(of, "of", "coefficients", "t")
    if of == "t":
        fit._require_least_squares('plot.trace(of="t")')
    marks = {format_k_label(fit.k): fit.k} | dict(_compute_rule_ks(fit, rules))
    path = fit.path(_choose_trace_ks(fit, marks.values(), up_to))
    values = (path.t if of == "t" else path.standardized).reshape(len(path.k), -1)
    x, spectrum = path.edf if against == "df" else path.k, None
    if not np.isfinite(values).any():
        raise NotAvailableError("There are no t ratios, since no coefficient has any sampling variance.")
    if against == "df" and not fit._model.family.is_least_squares:
        marks = {format_k_label(fit.k): fit.edf}
    elif against == "df":
        if not (spectrum := fit._model.problem.spectrum).rank:
            raise NotAvailableError("There is nothing to shrink, so every k has the same degrees of freedom.")
        marks = dict(zip(marks, spectrum.compute_effective_df(np.array(list(marks.values()))), strict=True))

    ax = canvas.prepare_axes(
        ax,
        "k" if against == "k" else "effective degrees of freedom",
        "t ratio (not a test)" if of == "t" else "coefficient on the correlation scale",
    )
    # Label the lines that are largest at the fit's k or, if it is beyond the path, at the first positive k.
    index = max(int(np.searchsorted(path.k, fit.k)) if fit.k <= path.k[-1] else 0, int(path.k[0] == 0))
    line_labels = canvas.draw_labeled_lines(ax, x, values, list_slope_labels(fit), np.abs(values[index]))
    ax.plot(x[[0, -1]], [0, 0], color=GRAY, linewidth=0.6, zorder=1)
    if against == "k":
        canvas.configure_k_axis(ax, x)
    elif spectrum is not None:
        low, high = spectrum.q, spectrum.q + spectrum.rank
        ax.set_xlim(low, high)
        ax.set_xticks([tick for tick in ax.get_xticks() if low <= tick <= high])
        ax.set_xlim(low - spectrum.rank / 100, high + spectrum.rank / 100)
    canvas.add_annotations(ax, marks, line_labels)
    return ax


def draw_vifs(ax: Axes | None, fit: Analyses) -> Axes:
    path = fit.path(build_k_grid(fit, [fit.k]))
    values = np.where(path.vif > 0, path.vif, np.nan)
    if np.isnan(values).all():
        raise NotAvailableError("Every predictor is constant, so there are no VIFs.")
    ax = canvas.prepare_axes(ax, "k", "ridge VIF")
    ax.set_yscale("log")
    line_labels = canvas.draw_labeled_lines(ax, path.k, values, path.names, values[0])
    min_start, max_vif = min(start for _, (_, start), _ in line_labels), np.nanmax(values)
    if max_vif >= 1:
        ax.plot(path.k[[0, -1]], [SEVERE_VIF] * 2, color=GRAY, linewidth=0.8, linestyle="--")
    ax.set_ylim(
        min(0.1, min_start / 30, max_vif / 300), 1.5 * (max(SEVERE_VIF, max_vif) if max_vif >= 1 else max_vif)
    )
    ax.yaxis.set_major_formatter(canvas.format_power_of_ten)
    ax.set_yticks([], minor=True)
    canvas.configure_k_axis(ax, path.k)
    canvas.add_annotations(ax, {format_k_label(fit.k): fit.k}, line_labels)
    return ax


def _find_curve(fit: Analyses) -> Curve:
    """Return the curve that chose k or, if there is none, the cheapest estimate of the prediction error."""
    model, curve = fit._model, fit._model.selection.curve
    if curve is None:
        rule = "gcv" if model.family.is_least_squares and model.sample.groups is None else "loo"
        curve = fit.at(rule)._model.selection.curve
    if curve is None or not ((curve.ks > 0) & np.isfinite(curve.ks + curve.values[:, 0])).any():
        raise NotAvailableError(f"No criterion was traced along k: it was {model.selection.how}.")
    return curve


def draw_selection(ax: Axes | None, fit: Analyses) -> Axes:
    curve, is_least_squares = _find_curve(fit), fit._model.family.is_least_squares
    is_finite = np.isfinite(curve.ks + curve.values[:, 0])
    ks, values = curve.ks[is_finite], curve.values[is_finite, 0]
    errors = np.zeros(len(ks)) if curve.errors is None else np.nan_to_num(curve.errors[is_finite, 0])
    # A search by refits also has few points, although they are not the user's candidates.
    has_markers = len(ks) <= _MAX_MARKED_CANDIDATES and (is_least_squares or fit._model.tuning.ks is not None)
    marks, limits = {format_k_label(fit.k): fit.k}, None
    if fit.k_1se is not None and fit.k_1se != fit.k:
        marks["one SE"] = fit.k_1se

    if has_markers or not ks[0]:  # the user's candidates, which are all displayed
        axis_ks = np.r_[ks, [k for k in marks.values() if k < np.inf]]
    else:
        limits = _compute_y_limits(curve.name, ks, values, errors, fit.k)
        visible_ks = ks[values <= limits[1]]
        axis_ks = (
            build_k_grid(fit, [*marks.values(), ks[values.argmin()] / 30])[1:]
            if is_least_squares
            else ks[ks >= visible_ks[0] / 10]
        )
        axis_ks = np.clip(axis_ks, ks[0], max([10 * visible_ks[-1], *marks.values(), ks[0]]))
        # The axis is linear below this decade, which would distort the curve.
        is_logarithmic = ks >= 10 ** np.floor(np.log10(min(axis_ks[0], ks[-1])))
        ks, values, errors = ks[is_logarithmic], values[is_logarithmic], errors[is_logarithmic]

    ax = canvas.prepare_axes(ax, "k", curve.name.removeprefix("approximate "))
    ax.plot(ks, values, color=BLUE, linewidth=1.6, marker="o" if has_markers else "", markersize=4)
    if errors.any():
        ax.fill_between(ks, values - errors, values + errors, color=BLUE, alpha=0.15, linewidth=0)
    if limits and limits[0] < limits[1] < values.max():
        ax.set_ylim(limits)
    canvas.configure_k_axis(ax, np.union1d(axis_ks, ks[:1]))
    canvas.add_annotations(ax, marks)
    return ax


def _compute_y_limits(name: str, ks: Floats, values: Floats, errors: Floats, k: float) -> tuple[float, float]:
    """Return limits around the minimum, which the criterion's large values far from it would flatten."""
    minimum, error = values.min(), errors[values.argmin()]
    default_range = minimum if name == "GCV" or name.endswith(("error", "deviance")) else _LIKELIHOOD_RANGE
    y_range = max(default_range, 4 * error, 1.3 * (np.interp(k, ks, values) - minimum))
    return minimum - error - y_range / 15, minimum + y_range


def draw_mse(ax: Axes | None, fit: Analyses, of: Loss, beta: PerColumn | None, sigma2: float | None) -> Axes:
    theory = fit.theory(beta, sigma2)
    marks = {format_k_label(fit.k): fit.k, "least MSE": theory.best_k(of=of)}
    ks = build_k_grid(fit, marks.values())
    variance, bias = theory.total_variance(ks, of=of), theory.squared_bias(ks, of=of)
    total = variance + bias

    ax = canvas.prepare_axes(ax, "k", f"squared error of the {of}")
    ax.plot(ks, variance, color=BLUE, linewidth=1.4, label="variance")
    ax.plot(ks, bias, color=RED, linewidth=1.4, linestyle="--", label="squared bias")
    ax.plot(ks, total, color=ax.xaxis.label.get_color(), linewidth=2, label="MSE")
    ax.plot(ks[[0, -1]], total[[0, 0]], color=GRAY, linewidth=0.8, linestyle="--")
    y_max = min(max(2.5 * total[0], 1.2 * theory.mse(of=of)), 1.05 * total.max())
    ax.set_ylim(0, y_max or 1.0)
    canvas.configure_k_axis(ax, ks)
    canvas.add_legend(ax)
    canvas.add_annotations(ax, marks)
    return ax
