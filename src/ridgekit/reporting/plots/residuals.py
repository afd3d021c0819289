"""The plots of residuals. Their size does not grow with the number of rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.backend.text import format_count
from ridgekit.datasets import collect_row_values, get_row_weights
from ridgekit.errors import NotAvailableError
from ridgekit.formatting.elements import truncate_label
from ridgekit.reporting.plots import canvas
from ridgekit.reporting.plots.canvas import BLUE, GRAY, RED
from ridgekit.results.analyses import Analyses
from ridgekit.results.choices import check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 3000
_MAX_QUANTILES = 400
_ROWS_PER_MEAN = 40
_MAX_MEANS = 20


def draw_residuals(ax: Axes | None, fit: Analyses, against: str) -> Axes:
    check_choice(against, "against", "fitted", "normal")
    return _draw_against_fitted(ax, fit) if against == "fitted" else _draw_normal_quantiles(ax, fit)


def draw_points(ax: Axes, x: Floats, y: Floats) -> None:
    """Draw a point for each row or, for many rows, their density."""
    from matplotlib.colors import LinearSegmentedColormap

    if len(x) <= _MAX_POINTS:
        size, alpha = np.clip(60 / len(x) ** 0.33, 5, 24), np.clip(12 / np.sqrt(len(x)), 0.3, 0.85)
        ax.scatter(x, y, size, color=BLUE, alpha=alpha, linewidths=0, rasterized=len(x) > 300)
    else:
        colormap = LinearSegmentedColormap.from_list("rows", ["#9dc0e0", "#0b3358"])
        ax.hexbin(x, y, gridsize=60, bins="log", mincnt=1, cmap=colormap, linewidths=0.1, rasterized=True)
        canvas.add_remark(ax, f"{format_count(len(x), 'row')}: darker where there are more")


def compute_binned_means(x: Floats, y: Floats, weights: Floats, bin_count: int) -> list[Floats]:
    """Return the weighted means of `x` and of `y` in each nonempty quantile bin of `x`."""
    bins = np.searchsorted(np.quantile(x, np.arange(1, bin_count) / bin_count), x)
    totals = np.bincount(bins, weights)
    return [np.bincount(bins, weights * values)[totals > 0] / totals[totals > 0] for values in (x, y)]


def _draw_against_fitted(ax: Axes | None, fit: Analyses) -> Axes:
    weights = collect_row_values(
        fit._model.sample.require_training_data("A plot of residuals"),
        get_row_weights,
    )
    # A precision makes its row's residual smaller. A count only repeats the row.
    has_precisions = not fit._model.sample.counts and bool((weights != 1).any())
    x, y = fit.fitted, fit.residuals * np.sqrt(weights) if has_precisions else fit.residuals
    if np.ptp(x) < 1e-13 * np.ptp(fit.residuals):
        x = np.full(len(x), x[0])  # a constant fit, whose rounding errors must not fill the axis
    name = truncate_label(fit.responses[0], 30)

    ax = canvas.prepare_axes(ax, f"fitted {name}", "residual × √weight" if has_precisions else "residual")
    draw_points(ax, x, y)
    ax.axhline(0, color=GRAY, linewidth=0.6)
    if (bin_count := min(len(x) // _ROWS_PER_MEAN, _MAX_MEANS)) >= 4 and x.min() < x.max():
        frequencies = weights if fit._model.sample.counts else np.ones(len(x))
        ax.plot(*compute_binned_means(x, y, frequencies, bin_count), color=RED, label="local mean")
    ax.locator_params(axis="x", nbins=5)
    return ax


def _draw_normal_quantiles(ax: Axes | None, fit: Analyses) -> Axes:
    """Draw the i-th of n sorted values against Φ⁻¹((i − ½)/n). A row with a count is that many rows.

    The line passes through the quartiles, since shrinkage can make the standard deviation exceed 1.
    """
    from scipy.special import ndtr, ndtri

    values = fit.influence()["standardized"].to_numpy()
    counts = np.ones(len(values))
    if fit._model.sample.counts:
        counts = collect_row_values(
            fit._model.sample.require_training_data("A plot of residuals"),
            lambda block: block.weights,
        )
    order = np.argsort(values)
    order = order[np.isfinite(values[order])]
    if not len(order):
        raise NotAvailableError("The noise variance is 0, so the residuals cannot be standardized.")
    values, counts = values[order], counts[order]
    probabilities = (np.cumsum(counts) - counts / 2) / counts.sum()
    lower, upper = np.interp([0.25, 0.75], probabilities, values)
    if len(values) > _MAX_QUANTILES:
        # Equal steps along the axis retain every point in the tails, and subsample only the center.
        steps = ndtr(np.linspace(ndtri(probabilities[0]), ndtri(probabilities[-1]), _MAX_QUANTILES))
        indices = np.union1d(np.searchsorted(probabilities, steps[1:-1]), [0, len(values) - 1])
        values, probabilities = values[indices], probabilities[indices]

    ax = canvas.prepare_axes(ax, "normal quantile", "standardised residual")
    ax.scatter(
        ndtri(probabilities), values, 22 if len(values) < 60 else 8, color=BLUE, alpha=0.85, linewidths=0
    )
    ax.axline((0, (lower + upper) / 2), slope=(upper - lower) / (2 * ndtri(0.75)), color=GRAY, linewidth=0.8)
    return ax
