"""The plots across many columns or many targets: the coefficients by position, and the scores."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ridgekit.backend.arrays import Floats
from ridgekit.errors import InputError, NotAvailableError, Option
from ridgekit.formatting.elements import truncate_label
from ridgekit.reporting.plots import canvas
from ridgekit.reporting.plots.canvas import BLUE, GRAY, LITERAL_TEXT
from ridgekit.results.analyses import Analyses
from ridgekit.theory.checks import to_float_array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LABELED_TARGETS = 15
_MAX_MARKERS = 60
_MAX_VECTOR_POINTS = 3000
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


def parse_positions(names: Sequence[str]) -> tuple[Floats, str] | None:
    """Return the numbers in names such as nm900 and nm902, and their common text, if they are monotonic."""
    split_names = [_NUMBER.split(name) for name in names]
    if any(len(tokens) != 3 or tokens[::2] != split_names[0][::2] for tokens in split_names):
        return None
    values = np.array([float(tokens[1]) for tokens in split_names])
    return (
        (values, "".join(split_names[0][::2]).strip(" _."))
        if len(set(np.sign(np.diff(values)))) == 1
        else None
    )


def draw_profile(ax: Axes | None, fit: Analyses, positions: ArrayLike | None) -> Axes:
    slope_count, label, is_penalized = (
        len(fit.names),
        "position",
        fit._model.factors[fit._model.problem.layout.reported_indices] > 0,
    )
    if positions is not None:
        x = to_float_array(positions, "positions")
        if x.shape != (slope_count,) or not np.isfinite(x).all():
            raise InputError(
                Option("positions"), f" must hold a finite number for each of {slope_count:,} slopes."
            )
    elif parsed := parse_positions(fit.names) or (
        is_penalized.any() and parse_positions(list(compress(fit.names, is_penalized)))
    ):
        x, label = parsed[0], f"position ({truncate_label(parsed[1])})" if parsed[1] else label
    else:
        x, label = np.arange(slope_count, dtype=float), "column, counting from 0"
    # Unpenalized controls beside the markers have no position.
    order, slopes = (
        np.argsort(x, kind="stable"),
        fit.coef if len(x) == slope_count else fit.coef[is_penalized],
    )

    ax = canvas.prepare_axes(ax, label, "coefficient in original units")
    ax.axhline(0, color=GRAY, linewidth=0.6)
    ax.plot(
        x[order],
        slopes[order],
        color=BLUE,
        linewidth=1.1,
        marker="o" if slope_count <= _MAX_MARKERS else "None",
        markersize=3,
        rasterized=slope_count > _MAX_VECTOR_POINTS,
    )
    return ax


def draw_scores(ax: Axes | None, fit: Analyses) -> Axes:
    if len(fit.responses) < 2:
        raise NotAvailableError("A plot of scores compares several targets, and this fit has one.")
    held_out = None if fit.held_out is None else fit.held_out.r2
    r2 = fit.r2 if held_out is None else held_out
    order = canvas.find_largest(r2, int(np.isfinite(r2).sum()))
    ranks, has_labels = np.arange(1, len(order) + 1), len(order) <= _MAX_LABELED_TARGETS

    ax = canvas.prepare_axes(ax, "" if has_labels else "targets, from the best predicted to the worst", "R²")
    ax.axhline(0, color=GRAY, linewidth=0.6)
    marker_size, is_rasterized = 5 if has_labels else 2, len(order) > _MAX_VECTOR_POINTS
    ax.plot(
        ranks,
        fit.r2[order],
        "o",
        color=GRAY,
        markersize=marker_size,
        rasterized=is_rasterized,
        label="in training",
    )
    if held_out is not None:
        ax.plot(
            ranks,
            held_out[order],
            "D",
            color=BLUE,
            markersize=marker_size,
            rasterized=is_rasterized,
            label="left out",
        )
    if has_labels:
        responses = fit.responses
        names = [truncate_label(responses[j], 18) for j in order]
        ax.set_xticks(ranks, names, rotation=40, ha="right", rotation_mode="anchor", **LITERAL_TEXT)
    canvas.add_legend(ax)
    return ax
