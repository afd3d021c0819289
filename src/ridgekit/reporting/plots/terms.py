"""A spline's fitted curve, or a random effect's levels, with their intervals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ridgekit.formatting.elements import truncate_label
from ridgekit.models.fitted import FittedModel
from ridgekit.reporting.plots.canvas import BLUE, GRAY, LITERAL_TEXT, add_remark, prepare_axes
from ridgekit.results.structure import Structure, find_term

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LABELS = 30


def draw_term(ax: Axes | None, model: FittedModel, name: str | None, level: float) -> Axes:
    """Draw a spline's curve, or a random effect's levels sorted by effect and, if few, labeled."""
    table, term = Structure(model).term(name, level), find_term(model, name)
    label, effect_label = (
        truncate_label(term.name, 40),
        f"Effect on {truncate_label(model.schema.responses[0])}",
    )
    if term.kind == "spline":
        ax = prepare_axes(ax, label, effect_label)
        ax.axhline(0.0, color=GRAY, linewidth=0.8)
        ax.fill_between(table.index, table["lower"], table["upper"], color=BLUE, alpha=0.2, linewidth=0)
        ax.plot(table.index, table["estimate"], color=BLUE)
    else:
        ax, table = prepare_axes(ax, effect_label, label), table.sort_values("estimate", kind="stable")
        positions, has_labels = np.arange(len(table)), len(table) <= _MAX_LABELS
        ax.axvline(0.0, color=GRAY, linewidth=0.8)
        ax.hlines(
            positions,
            table["lower"],
            table["upper"],
            color=BLUE,
            alpha=0.5,
            linewidth=1.5 if has_labels else 0.6,
        )
        ax.plot(table["estimate"], positions, "o", color=BLUE, markersize=4 if has_labels else 1.5)
        ax.set_yticks(
            positions if has_labels else [],
            [truncate_label(level_name) for level_name in table.index] if has_labels else [],
            **LITERAL_TEXT,
        )
    add_remark(ax, f"{100 * level:g}% credible intervals")
    return ax
