"""The axes, colors and k-axis that the plots share, and literal labels that do not overlap."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.formatting import format_number
from ridgekit.formatting.elements import truncate_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

BLUE, RED, GRAY = "#1764a8", "#c8501e", "#737b85"
COLORS = (BLUE, RED, "#1b8562", "#8a4fa8", "#a87b00", "#c2407d", "#1590a8", "#7a5540", "#66801a", "#3d4a8c")
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": "small"}
"""The properties of any text that may hold a user's label."""
LineLabel = tuple[str, tuple[float, float], str]
"""The name, the first point and the color of a line."""

_MAX_UNLABELED_LINES = 3000
_LEADER_POINTS = 14
"""The length of the leader that joins a label to its line."""
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MATPLOTLIB_LOCK = threading.RLock()


@contextmanager
def serialize_drawing() -> Iterator[None]:
    """Draw in one thread at a time, since matplotlib's settings and font caches are process-wide."""
    with _MATPLOTLIB_LOCK:
        yield


def prepare_axes(ax: Axes | None, xlabel: str = "", ylabel: str = "") -> Axes:
    """Return `ax`, or the axes of a new pyplot figure, with these labels and the shared style."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(xlabel, LITERAL_TEXT, fontsize="medium")
    ax.set_ylabel(ylabel, LITERAL_TEXT, fontsize="medium")
    ax.tick_params(labelsize="small")
    return ax


def find_largest(values: Floats, count: int) -> Indices:
    """Return the indices of the `count` largest values, in descending order. NaN is the smallest."""
    return np.argsort(-values, kind="stable")[:count]


def add_remark(ax: Axes, text: str) -> None:
    """Write `text` above the axes."""
    ax.set_title(text, LITERAL_TEXT, loc="right", color=GRAY)


def add_legend(ax: Axes) -> None:
    """Add a one-row legend above the axes, where it covers no data."""
    ax.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize="small", borderaxespad=0,
        handlelength=1.5, columnspacing=1.2,
    )  # fmt: skip


def format_power_of_ten(value: float, _: object = None) -> str:
    if value == 0 or 1e-3 <= value <= 1e3:
        return f"{value:g}"
    return "10" + f"{np.log10(value):.0f}".translate(_SUPERSCRIPTS)


def configure_k_axis(ax: Axes, ks: Floats) -> None:
    """Make the x-axis logarithmic over the positive sorted `ks`, and linear below, so that it includes 0."""
    min_exponent, max_exponent = int(np.floor(np.log10(ks[ks > 0][0]))), int(np.ceil(np.log10(ks[-1])))
    step = (max_exponent - min_exponent) // 6 + 1
    ax.set_xscale("symlog", linthresh=10.0**min_exponent, linscale=0.7 * step)
    ticks = [0.0, *(10.0**power for power in range(min_exponent, max_exponent + 1) if power % step == 0)]
    ax.set_xticks(ticks, [format_power_of_ten(tick) for tick in ticks], **LITERAL_TEXT)
    ax.set_xticks([], minor=True)
    ax.set_xlim(-0.1 * 10.0**min_exponent, ks[-1])


def resolve_overlaps(targets: Floats, sizes: Floats, low: float, high: float) -> Floats:
    """Return centers near `targets`, in the same order, at which intervals of `sizes` do not overlap.

    After subtracting the tightly packed centers, the offsets only have to be monotonic. The result is the
    mean of their cumulative maximum and their reverse cumulative minimum.
    """
    order = np.argsort(targets, kind="stable")
    packed_centers = np.cumsum(sizes[order]) - sizes[order] / 2
    offsets = targets[order] - packed_centers
    offsets = (np.maximum.accumulate(offsets) + np.minimum.accumulate(offsets[::-1])[::-1]) / 2
    centers = np.empty(len(targets))
    centers[order] = np.clip(offsets, low, high - sizes.sum()) + packed_centers
    return centers


def _measure_texts(ax: Axes, texts: Sequence[Text]) -> Floats:
    """Return the width and height of each text, with a margin, as fractions of the axes."""
    margin = 0.35 * texts[0].get_fontproperties().get_size_in_points() * ax.figure.dpi / 72
    return ((np.array([text.get_window_extent().size for text in texts]) + margin) / ax.bbox.size).T


def _add_margins(ax: Axes, left: float = 0.0, right: float = 0.0, top: float = 0.0) -> None:
    """Extend the limits so that these fractions of the axes are empty."""
    data_fraction = 1 - left - right
    corners = [(-left / data_fraction, 0), (1 + right / data_fraction, 1 / (1 - top))]
    (x0, y0), (x1, y1) = (ax.transScale + ax.transLimits).inverted().transform(corners)
    ax.set(xlim=(x0, x1), ylim=(y0, y1))


def _to_axes_coordinates(ax: Axes, x: Any, y: Any) -> Floats:
    """Transform the data coordinates `x` and `y` to fractions of the axes."""
    return (ax.transScale + ax.transLimits).transform(np.column_stack(np.broadcast_arrays(x, y))).T


def _draw_leader(
    ax: Axes, point: tuple[float, float], transform: Any, end: tuple[float, float], color: Any
) -> None:
    from matplotlib.patches import ConnectionPatch

    leader = ConnectionPatch(point, end, transform, ax.transAxes, color=color, linewidth=0.6, alpha=0.7)
    ax.add_artist(leader).set_in_layout(False)


def draw_labeled_lines(
    ax: Axes, x: Floats, values: Floats, names: Sequence[str], priorities: Floats
) -> list[LineLabel]:
    """Draw each column of `values`. Return the labels of the colored lines, which have the top priorities."""
    from matplotlib.collections import LineCollection

    order = find_largest(priorities, len(names))
    order = order[np.isfinite(values[:, order]).any(axis=0)]
    max_label_count = max(int(ax.bbox.height * 72 / ax.figure.dpi / 17), 1)
    label_count = min(max_label_count, len(COLORS) if len(order) <= len(COLORS) else 6)
    line_labels = []
    for rank, j in enumerate(order[:label_count]):
        # If there are enough colors, a column has the same color in every plot.
        name, color = truncate_label(names[j]), COLORS[j if len(names) <= len(COLORS) else rank]
        # A legend that the user adds must not parse $ as mathtext, nor skip a leading underscore.
        label = "\u200b" * name.startswith("_") + name.replace("$", r"\$")
        ax.plot(x, values[:, j], color=color, linewidth=1.6, label=label, zorder=3)
        start = np.argmax(np.isfinite(values[:, j]))
        line_labels.append((name, (x[start], values[start, j]), color))
    unlabeled = order[label_count:]
    if len(unlabeled):
        # More lines would not be visible, so sample them evenly by priority.
        sampled = unlabeled[:: -(-len(unlabeled) // _MAX_UNLABELED_LINES)]
        points = np.stack(np.broadcast_arrays(x, values[:, sampled].T), axis=-1)
        alpha = float(np.clip(3 / np.sqrt(len(sampled)), 0.07, 0.5))
        ax.add_collection(
            LineCollection(
                list(points), colors=GRAY, linewidths=0.6, alpha=alpha, rasterized=len(sampled) > 30
            )
        )
        sample_text = f"{len(sampled):,} of " if len(sampled) < len(unlabeled) else ""
        add_remark(ax, f"{sample_text}{len(unlabeled):,} more in grey")
    ax.autoscale_view()
    return line_labels


def add_annotations(ax: Axes, marks: Mapping[str, float], line_labels: Sequence[LineLabel] = ()) -> None:
    """Draw `line_labels` in a margin beside the lines' first points, and `marks` in a margin at the top.

    The first mark is the fit's k. The margins are inside the axes, so they need no layout engine.
    """
    from matplotlib.transforms import Bbox, TransformedBbox

    left, right = ax.get_xlim()
    line_texts = [
        ax.text(0, 0, name, LITERAL_TEXT, color=c, transform=ax.transAxes) for name, _, c in line_labels
    ]
    colors = [ax.xaxis.label.get_color(), *[GRAY] * (len(marks) - 1)]
    mark_texts = [
        ax.text(
            0,
            0,
            label + " →" * bool(x > right),
            LITERAL_TEXT,
            color=c,
            transform=ax.transAxes,
            ha="center",
        )
        for (label, x), c in zip(marks.items(), colors, strict=True)
    ]
    leader_size = _LEADER_POINTS * ax.figure.dpi / 72 / np.array(ax.bbox.size)
    if _measure_texts(ax, mark_texts)[0].sum() > 1:
        for mark_text in mark_texts:
            mark_text.set(rotation=90, fontsize=7)
        font_size = 7 * min(1.0, 0.95 / _measure_texts(ax, mark_texts)[0].sum())
        for mark_text in mark_texts:
            mark_text.set_fontsize(font_size)
    widths, heights = _measure_texts(ax, mark_texts)
    top = min(heights.max() + leader_size[1] / 2, 0.5)
    if line_texts:
        label_widths, label_heights = _measure_texts(ax, line_texts)
        side_margin = min(label_widths.max() + leader_size[0], 0.55)
        starts = np.array([start for _, start, _ in line_labels]).T
        is_left = _to_axes_coordinates(ax, *starts)[0, 0] < 0.5
        _add_margins(ax, left=side_margin * is_left, right=side_margin * (not is_left))
        ax.spines["bottom"].set_bounds(left, right)
    _add_margins(ax, right=0.01, top=top)
    # Clip the curves below the marks' labels.
    clip_box = TransformedBbox(Bbox.from_extents(0, 0, 1, 1 - top), ax.transAxes)
    for artist in (*ax.lines, *ax.collections):
        artist.set_clip_box(clip_box)

    positions = np.minimum(list(marks.values()), right)
    centers = resolve_overlaps(_to_axes_coordinates(ax, positions, ax.get_ylim()[0])[0], widths, 0, 1)
    for mark_text, x, center, color in zip(mark_texts, positions, centers, colors, strict=True):
        is_fit_mark = mark_text is mark_texts[0]
        ax.axvline(
            x,
            0,
            1 - top,
            color=color,
            linewidth=1 if is_fit_mark else 0.7,
            linestyle="-" if is_fit_mark else ":",
        )
        mark_text.set(position=(center, 1 - top + leader_size[1] / 2), va="bottom")
        _draw_leader(
            ax, (x, 1 - top), ax.get_xaxis_transform(), (center, 1 - top + leader_size[1] / 2.5), color
        )
    if line_texts:
        edge, direction = (
            (side_margin - leader_size[0], 1) if is_left else (1 - side_margin + leader_size[0], -1)
        )
        y_centers = resolve_overlaps(_to_axes_coordinates(ax, *starts)[1], label_heights, 0, 1 - top)
        for text, (_, start, color), y_center in zip(line_texts, line_labels, y_centers, strict=True):
            text.set(position=(edge, y_center), ha="right" if is_left else "left", va="center")
            _draw_leader(ax, start, ax.transData, (edge + direction * leader_size[0] / 6, y_center), color)


def format_k_label(k: float) -> str:
    return f"k = {'∞' if np.isinf(k) else format_number(k, 3)}"
