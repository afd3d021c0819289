"""The plots of columns and their coefficients: correlations, intervals and covariance ellipses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.backend.text import format_list
from ridgekit.datasets.layout import Layout
from ridgekit.diagnostics import Diagnosis
from ridgekit.errors import InputError, NotAvailableError
from ridgekit.formatting import format_number
from ridgekit.formatting.elements import truncate_label
from ridgekit.inference.methods import check_level
from ridgekit.reporting.coefficient_table import CoefficientTable, get_column_norms, list_slope_labels
from ridgekit.reporting.plots import canvas
from ridgekit.reporting.plots.along_k import build_k_grid
from ridgekit.reporting.plots.canvas import BLUE, GRAY, LITERAL_TEXT, RED
from ridgekit.results.analyses import Analyses
from ridgekit.solvers.contrasts import Combinations, Contrasts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CORRELATION_COLUMNS = 12
_MAX_LARGE_FONT_COLUMNS = 8
_MAX_INTERVALS = 15


def draw_collinearity(ax: Axes | None, fit: Analyses, diagnosis: Diagnosis) -> Axes:
    from matplotlib.colors import LinearSegmentedColormap

    vif = diagnosis.vif.reindex(fit.names).to_numpy()
    layout = fit._model.problem.layout
    is_diagnosed = np.isin(layout.reported_indices, layout.independent_indices)
    weighted_design = fit._model.weighted_design
    norms = weighted_design.problem.standard_form.coordinates.column_norms[
        weighted_design.problem.layout.reported_indices
    ]
    varying_indices = np.flatnonzero(norms * is_diagnosed)
    if len(varying_indices) < 2:
        raise NotAvailableError("Correlations need at least two predictors that vary.")
    # In wide data every VIF is infinite, and the coefficients break the tie.
    sizes = np.abs(np.atleast_2d(fit.coef)).max(axis=0) * norms
    indices = np.sort(
        varying_indices[
            np.lexsort((-sizes[varying_indices], -vif[varying_indices]))[:_MAX_CORRELATION_COLUMNS]
        ]
    )
    correlations = Diagnosis(weighted_design, layout.reported_indices[indices]).correlation.to_numpy()
    positions, names = np.arange(len(indices)), [truncate_label(fit.names[j], 18) for j in indices]

    ax = canvas.prepare_axes(ax)
    colors = LinearSegmentedColormap.from_list("correlation", [RED, "#f6f6f4", BLUE])
    edges = np.arange(len(indices) + 1) - 0.5
    ax.pcolormesh(edges, edges, correlations, cmap=colors, vmin=-1, vmax=1, edgecolors="white", linewidth=1)
    ax.set_ylim(edges[-1], edges[0])
    ax.set_xticks(positions, names, rotation=40, ha="right", rotation_mode="anchor", **LITERAL_TEXT)
    ax.set_yticks(positions, names, **LITERAL_TEXT)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    row_transform = ax.get_yaxis_transform()
    for position, value in enumerate([] if diagnosis.too_few_rows else vif[indices]):
        text = f"VIF {'∞' if np.isinf(value) else format_number(value, 3 if value < 999 else 4)}"
        ax.text(1.02, position, text, LITERAL_TEXT, transform=row_transform, va="center")
    has_large_font = len(indices) <= _MAX_LARGE_FONT_COLUMNS
    for (i, j), value in np.ndenumerate(correlations):
        text = f"{value:z.2f}".replace("-", "−")
        text = text if has_large_font else text.replace("0.", ".").replace("1.00", "1")
        style = {
            "color": "white" if abs(value) > 0.7 else "black",
            "fontsize": 8.3 if has_large_font else 6.9,
        }
        ax.text(j, i, text, LITERAL_TEXT | style, ha="center", va="center")
    if len(indices) < len(vif):
        canvas.add_remark(ax, f"{len(indices)} of {len(vif):,} columns")
    return ax


def draw_intervals(ax: Axes | None, fit: Analyses, table: CoefficientTable) -> Axes:
    model = fit._model
    if table.method is None and "sampling_sd" not in table.columns:
        raise NotAvailableError(table.unavailable_reason)
    if not (is_slope := np.tile(model.problem.layout.is_slope, len(table.centers))).any():
        raise NotAvailableError("The model has only splines and random effects. Draw those with plot.term().")
    scales, x_label = get_column_norms(model), "coefficient on the correlation scale"
    if model.family.ratio_name:
        scales = scales / np.sqrt(model.sample.products.total_weight)
        x_label = f"log {model.family.ratio_name} for a standard deviation"

    def scale_slopes(values: Floats) -> Floats:
        return (values[:, -len(scales) :] * scales).ravel()

    estimates, centers = scale_slopes(table.columns["estimate"]), scale_slopes(table.centers)
    # At an infinite k every ridge estimate is zero, and the intervals' centers break the tie.
    order = np.lexsort((-np.abs(centers), -np.abs(estimates)))
    indices, names = order[is_slope[order]][:_MAX_INTERVALS], list_slope_labels(fit)[-len(estimates) :]
    positions = np.arange(len(indices))

    ax = canvas.prepare_axes(ax, x_label)
    ax.axvline(0, color=GRAY, linewidth=0.6)
    ax.plot(estimates[indices], positions, "D", color=RED, markersize=4, zorder=4, label="ridge")
    if table.method:
        limits = np.array(
            [scale_slopes(table.columns["lower"]), centers, scale_slopes(table.columns["upper"])]
        )[:, indices]
        is_identified = np.isfinite(limits).all(axis=0)
        (lower, center, upper), y = limits[:, is_identified], positions[is_identified]
        label = f"{table.method.heading[0].lower() + table.method.heading[1:]}, {100 * table.level:g}%"
        ax.hlines(y, lower, upper, color=BLUE, linewidth=1.6)
        ax.plot(center, y, "o", color=BLUE, markerfacecolor="white", markersize=8, zorder=3, label=label)
        for position in positions[~is_identified]:
            ax.text(
                1.02,
                position,
                "not identified",
                LITERAL_TEXT,
                color=GRAY,
                transform=ax.get_yaxis_transform(),
                va="center",
            )
    ax.set_yticks(positions, [truncate_label(names[j]) for j in indices], **LITERAL_TEXT)
    ax.set_ylim(len(indices) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=5)
    omitted = [f"the largest {len(indices)} of {is_slope.sum():,}"] * int(len(indices) < is_slope.sum())
    omitted += ["least squares gives no intervals here"] * (not table.method)
    if omitted:
        ax.set_xlabel("\n".join([ax.get_xlabel(), f"({'; '.join(omitted)})"]), fontsize="small")
    canvas.add_legend(ax)
    return ax


def _choose_pair(fit: Analyses, pair: Sequence[str | int] | None) -> list[int]:
    """Return the indices, among the reported slopes, of two that least squares identifies."""
    spectrum, layout = fit._model.problem.spectrum, fit._model.problem.layout
    slopes = Combinations.from_layout(layout)[1:]

    def compute_variances(contrasts: Contrasts) -> Floats:
        return np.column_stack(
            [contrasts.null_space, contrasts.compute_sampling_variance(spectrum, np.zeros(1))]
        )

    null_space, variance = slopes.map_contrasts(spectrum, compute_variances).T
    identified = np.flatnonzero((null_space == 0) & (variance > 0))
    if pair is not None:
        indices = Layout(len(null_space), layout.names).locate_columns(
            [pair] if isinstance(pair, str) else pair, "pair"
        )
        if len(indices) != 2 or indices[0] == indices[1]:
            raise InputError(f"pair must name two different coefficients, not {pair!r}.")
        if unidentified_names := [repr(layout.names[j]) for j in indices if j not in identified]:
            raise NotAvailableError(
                f"Least squares does not identify {format_list(unidentified_names)}. Choose another pair."
            )
        return indices
    if len(identified) < 2:
        raise NotAvailableError("The ellipses need two coefficients that least squares identifies.")
    first_index = int(identified[np.argmax((variance * get_column_norms(fit._model) ** 2)[identified])])
    sensitivity, other_indices = (
        slopes[first_index : first_index + 1].to_contrasts(spectrum).compute_sensitivity(spectrum, 0.0)[0],
        identified[identified != first_index],
    )
    covariance = slopes.map_contrasts(
        spectrum, lambda contrasts: contrasts.compute_sensitivity(spectrum, 0.0) @ sensitivity
    )
    return [
        first_index,
        int(other_indices[np.argmax(np.abs(covariance[other_indices]) / np.sqrt(variance[other_indices]))]),
    ]


def draw_ellipses(ax: Axes | None, fit: Analyses, pair: Sequence[str | int] | None, level: float) -> Axes:
    """Draw (b − b̂)'Cov⁻¹(b − b̂) = 2F(2, ν), which for least squares bounds the joint confidence region."""
    from matplotlib.lines import Line2D

    check_level(level)
    spectrum = fit._model.problem.spectrum
    if not spectrum.residual_df:
        raise NotAvailableError(
            "The ellipses require least squares, which needs more rows than coefficients."
        )
    indices, slopes = _choose_pair(fit, pair), Combinations.from_layout(fit._model.problem.layout)[1:]
    contrasts = Combinations(slopes.a[indices], slopes.c[indices]).to_contrasts(spectrum)
    radius = np.sqrt(
        fit.sigma2 * spectrum.residual_df * np.expm1(-2 * np.log1p(-level) / spectrum.residual_df)
    )
    angles = np.linspace(0, 2 * np.pi, 181)
    circle = radius * np.column_stack([np.cos(angles), np.sin(angles)])

    ax = canvas.prepare_axes(
        ax, *(f"coefficient of {truncate_label(fit._model.problem.layout.names[j])}" for j in indices)
    )
    path = contrasts.compute_estimate(spectrum, np.r_[build_k_grid(fit, [fit.k]), np.inf])
    for k, color, label in (
        (0.0, BLUE, "least squares"),
        (fit.k, RED, f"ridge, {canvas.format_k_label(fit.k)}"),
    ):
        center = contrasts.compute_estimate(spectrum, np.array([k]))[:, 0]
        boundary = center + circle @ np.linalg.qr(contrasts.compute_sensitivity(spectrum, k).T, mode="r")
        ax.fill(*boundary.T, facecolor=(color, 0.12), edgecolor=color, linewidth=1.3, label=label)
        ax.plot(*center, "o", color=color, markersize=4.5, zorder=3)
    # Unlike plot, add_artist does not extend the axis limits to the end of the path.
    ax.add_artist(Line2D(*path, color=GRAY, linewidth=1, linestyle=":", label="path"))
    ax.locator_params(nbins=5)
    canvas.add_legend(ax)
    return ax
