"""Plots of held-out predictions. Their size does not grow with the number of rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.errors import InputError, NotAvailableError, Option
from ridgekit.families.metrics import compute_auc, make_indicators
from ridgekit.formatting import format_number
from ridgekit.formatting.elements import truncate_label
from ridgekit.models.fitted import FittedModel
from ridgekit.models.reweighted import ReweightedModel
from ridgekit.reporting.plots import canvas
from ridgekit.reporting.plots.canvas import BLUE, COLORS, GRAY, serialize_drawing
from ridgekit.reporting.plots.residuals import compute_binned_means, draw_points
from ridgekit.results.validation import ValidationScores

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_BINS = 10
_ROWS_PER_BIN = 10
_MAX_ROC_STEPS = 1000


class PredictionPlots:
    """The plots of a validation, as returned by its `plot`. Each method draws one.

    A plot that does not exist for the family raises NotAvailableError before anything is drawn.
    """

    def __init__(self, validation: ValidationScores) -> None:
        self._validation, self._learner = validation, validation._learner

    def _get_held_out_rows(self, target: int | str | None) -> tuple[int, Floats, Floats, Floats]:
        """Return the index of `target`, and its responses, predictions (by class, if any) and weights."""
        validation, schema = self._validation, self._learner.schema
        if target is None and len(schema.responses) > 1:
            raise InputError(
                f"There are {len(schema.responses):,} targets. Choose one with ", Option("target"), "."
            )
        j = schema.locate_target(target or 0)
        pairs = zip(validation._trials, validation._get_predictions("ridge"), strict=True)
        scored_rows, predicted = next(
            (trial.scored_rows, values) for trial, values in pairs if j in trial.scored_rows.targets
        )
        column = int(np.argmax(scored_rows.targets == j))
        is_per_class = predicted.shape[1] > len(scored_rows.targets)
        return (
            j,
            scored_rows.y[:, column],
            predicted if is_per_class else predicted[:, column],
            scored_rows.weights,
        )

    @serialize_drawing()
    def predicted(self, ax: Axes | None = None, target: int | str | None = None) -> Axes:
        """Draw each response against its held-out prediction. Unbiased ones are centered on the diagonal.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.
        target : the name or position of one of several targets.

        Returns
        -------
        The axes.
        """
        if self._learner.classes:
            raise NotAvailableError("For classes, draw plot.calibration() or plot.roc().")
        j, y, predicted, _ = self._get_held_out_rows(target)
        name, scores = truncate_label(self._validation.responses[j], 30), self._validation._scores
        ax = canvas.prepare_axes(ax, f"predicted {name}", f"observed {name}")
        draw_points(ax, predicted, y)
        _draw_diagonal(ax, min(y.min(), predicted.min()), max(y.max(), predicted.max()))
        score_text = f"R² = {scores['r2'][j]:z.3f}, RMSE = {format_number(scores['rmse'][j], 3)}"
        ax.text(0.98, 0.02, score_text, canvas.LITERAL_TEXT, transform=ax.transAxes, ha="right", va="bottom")
        return ax

    @serialize_drawing()
    def calibration(self, ax: Axes | None = None, target: int | str | None = None) -> Axes:
        """Draw the mean response against the mean prediction, by decile of the predictions.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.
        target : the name or position of one of several targets.

        Returns
        -------
        The axes.
        """
        return _draw_calibration(ax, *self._get_held_out_rows(target)[1:], bool(self._learner.classes))

    @serialize_drawing()
    def roc(self, ax: Axes | None = None) -> Axes:
        """Draw the ROC curve: the true positive rate against the false positive rate.

        With more than two classes, the ten most frequent each have a one-against-rest curve.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.

        Returns
        -------
        The axes.
        """
        if not (classes := self._learner.classes):
            raise NotAvailableError(
                f"A ROC curve is for classes, and this fit is {self._learner.family.name}."
            )
        _, y, predicted, weights = self._get_held_out_rows(None)
        if ranking := self._validation._get_ranking("ridge"):
            predicted = ranking[0].reshape(predicted.shape).round(12)
        if predicted.ndim == 1:
            events, predicted, classes = y[:, None], predicted[:, None], classes[1:]
        else:
            events = make_indicators(y, len(classes))
        counts = np.where(weights @ (1 - events) > 0, weights @ events, 0.0)
        if not counts.any():
            raise NotAvailableError("The tested rows are all of one class, so there is no ROC curve.")
        ax = canvas.prepare_axes(
            ax, "false positive rate (1 − specificity)", "true positive rate (sensitivity)"
        )
        class_indices = np.sort(canvas.find_largest(counts, min(len(COLORS), int(np.count_nonzero(counts)))))
        lines, labels = [], []
        for j, color in zip(class_indices, COLORS, strict=False):
            class_rows = events[:, j], predicted[:, j], weights
            lines += ax.plot(*_compute_roc(*class_rows), color=color, linewidth=1.6)
            labels.append(f"{truncate_label(classes[j])}: AUC = {compute_auc(*class_rows):.3f}")
        _draw_diagonal(ax, 0.0, 1.0)
        for text, label in zip(
            ax.legend(lines, ["."] * len(lines), loc="lower right", frameon=False).get_texts(),
            labels,
            strict=True,
        ):
            text.set(text=label, **canvas.LITERAL_TEXT)
        return ax


def _compute_roc(y: Floats, predicted: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the curve. Tied predictions form one sloping step, and a long curve is sampled evenly."""
    ranks = np.unique(-predicted, return_inverse=True)[1]
    false_positives, true_positives = (
        np.r_[0.0, np.bincount(ranks, weights * indicator).cumsum()] / (weights @ indicator)
        for indicator in (1 - y, y)
    )
    distances = false_positives + true_positives
    indices = np.unique(np.searchsorted(distances, np.linspace(0, distances[-1], _MAX_ROC_STEPS)))
    return (
        (false_positives, true_positives)
        if len(distances) <= _MAX_ROC_STEPS
        else (false_positives[indices], true_positives[indices])
    )


def draw_held_out_calibration(ax: Axes | None, model: FittedModel) -> Axes:
    """Draw the calibration of the predictions behind a generalized linear model's `held_out`."""
    assert isinstance(model, ReweightedModel)
    rows = model.predict_held_out_rows()[0]
    return _draw_calibration(
        ax, rows.y, model.predictor.compute_mean(rows.ranking_eta), rows.weights, bool(model.classes)
    )


def _draw_calibration(
    ax: Axes | None, y: Floats, predicted: Floats, weights: Floats, is_probability: bool
) -> Axes:
    """Draw the binned means. If `predicted` has a column per class, each probability is one prediction."""
    if predicted.ndim == 2:
        class_count = predicted.shape[1]
        y, predicted, weights = (
            make_indicators(y, class_count).ravel(),
            predicted.ravel(),
            weights.repeat(class_count),
        )
    mean, observed = compute_binned_means(
        predicted, y, weights, int(np.clip(len(y) // _ROWS_PER_BIN, 3, _MAX_BINS))
    )
    labels = (
        ("predicted probability", "observed share") if is_probability else ("predicted mean", "observed mean")
    )
    ax = canvas.prepare_axes(ax, *labels)
    ax.plot(mean, observed, "o-", color=BLUE, linewidth=1.4, markersize=5)
    _draw_diagonal(ax, 0.0 if is_probability else min(*mean, *observed), max(*mean, *observed))
    return ax


def _draw_diagonal(ax: Axes, low: float, high: float) -> None:
    ax.plot([low, high], [low, high], color=GRAY, linewidth=0.8, linestyle="--", zorder=1)
    ax.locator_params(nbins=6)
