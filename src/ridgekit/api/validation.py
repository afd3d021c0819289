"""The result of `Fit.validate` and `Fit.score`."""

from __future__ import annotations

from ridgekit.formatting import Document
from ridgekit.reporting.plots.predictions import PredictionPlots
from ridgekit.reporting.validation_summary import summarize_validation
from ridgekit.results.validation import ValidationScores


class Validation(ValidationScores):
    """The scores of a fit on rows that it has not seen. It is returned by `Fit.validate` and `Fit.score`.

    With several targets, each number becomes an array whose first axis is the target. The standard errors,
    the coverage and the baselines are computed on first access.

    Attributes
    ----------
    how : a description of the rows that were predicted.
    level : the nominal coverage of the prediction intervals.
    notes : caveats on the scores, as sentences.
    """

    def summary(self) -> Document:
        """Return the scores with their standard errors, beside those of the baselines.

        Returns
        -------
        A document that prints in a terminal or a notebook, and has `to_frame`, `to_markdown`, `to_latex` and
        `to_html`.
        """
        return summarize_validation(self)

    @property
    def plot(self) -> PredictionPlots:
        """`plot.predicted()`, `plot.calibration()` and `plot.roc()`. Each takes and returns axes."""
        return PredictionPlots(self)
