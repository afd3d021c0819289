"""Plots of a fit, drawn with matplotlib."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from numpy.typing import ArrayLike

from ridgekit.backend.lazy import cached_property
from ridgekit.backend.type_aliases import IntervalMethod, PerColumn, RuleName
from ridgekit.diagnostics import Diagnosis
from ridgekit.reporting.coefficient_table import CoefficientTable
from ridgekit.reporting.plots import along_k, coefficients, predictions, profiles, residuals, terms
from ridgekit.reporting.plots.canvas import serialize_drawing
from ridgekit.results.analyses import Analyses
from ridgekit.theory.estimator import Loss

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["GLMPlots", "Plots"]


class Plots:
    """The plots of a fit, as returned by `Fit.plot`. Each method draws one with matplotlib.

    A plot that does not exist for the fit raises NotAvailableError before anything is drawn.
    """

    def __init__(self, fit: Analyses) -> None:
        self._fit = fit

    @cached_property
    def _target_fit(self) -> Analyses:
        self._fit._model.require_one_target("A plot")
        return self._fit.target(0)

    def _require_least_squares(self, plot_name: str) -> Analyses:
        self._fit._require_least_squares(f"plot.{plot_name}")
        return self._target_fit

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """The diagnosis of the fit's predictors, from which `collinearity` is drawn."""
        return self._fit.diagnose()

    @serialize_drawing()
    def trace(
        self,
        ax: Axes | None = None,
        against: Literal["k", "df"] = "k",
        of: Literal["coefficients", "t"] = "coefficients",
        rules: RuleName | Iterable[RuleName] | None = None,
        up_to: float | None = None,
    ) -> Axes:
        """Draw the ridge trace: the coefficients as a function of k, with the fit's k marked.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.
        against : "k", or "df" for the effective degrees of freedom.
        of : "coefficients" on the correlation scale, or their "t" ratios, which are not tests.
        rules : the rules whose choices are marked. By default, those of "gcv", "hkb" and "trace" that apply.
        up_to : the largest k to show. By default, the plot ends where the coefficients stop changing.

        Returns
        -------
        The axes.
        """
        return along_k.draw_trace(ax, self._target_fit, against, of, rules, up_to)

    @serialize_drawing()
    def selection(self, ax: Axes | None = None) -> Axes:
        """Draw the criterion that chose k, near its minimum.

        If none did, it is GCV or, for groups and generalized linear models, the leave-one-out error.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.

        Returns
        -------
        The axes.
        """
        return along_k.draw_selection(ax, self._target_fit)

    @serialize_drawing()
    def mse(
        self,
        ax: Axes | None = None,
        of: Loss = "coefficients",
        beta: PerColumn | None = None,
        sigma2: float | None = None,
    ) -> Axes:
        """Draw the variance, the squared bias and their sum along k.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.
        of : whether the errors are those of the "coefficients" or of the "predictions".
        beta, sigma2 : the true slopes and noise variance. By default, their least-squares estimates.

        Returns
        -------
        The axes.
        """
        return along_k.draw_mse(ax, self._require_least_squares("mse"), of, beta, sigma2)

    @serialize_drawing()
    def vif(self, ax: Axes | None = None) -> Axes:
        """Draw Marquardt's ridge variance inflation factors along k.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.

        Returns
        -------
        The axes.
        """
        return along_k.draw_vifs(ax, self._require_least_squares("vif"))

    @serialize_drawing()
    def collinearity(self, ax: Axes | None = None) -> Axes:
        """Draw the correlations among the columns with the largest VIFs, with each VIF beside its row.

        For a generalized linear model the rows have their working weights.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.

        Returns
        -------
        The axes.
        """
        return coefficients.draw_collinearity(ax, self._fit, self.diagnosis)

    @serialize_drawing()
    def intervals(
        self,
        ax: Axes | None = None,
        level: float = 0.95,
        method: IntervalMethod | None = None,
        *,
        bound: float | None = None,
    ) -> Axes:
        """Draw the largest ridge estimates beside their intervals, on the correlation scale.

        For a generalized linear model they are log ratios for one standard deviation of each column.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.
        level, method, bound : the options of the intervals, as in `Fit.conf_int`.

        Returns
        -------
        The axes.
        """
        return coefficients.draw_intervals(
            ax, self._target_fit, CoefficientTable(self._target_fit, level, method, bound)
        )

    @serialize_drawing()
    def ellipses(
        self, ax: Axes | None = None, pair: Sequence[str | int] | None = None, level: float = 0.95
    ) -> Axes:
        """Draw the sampling covariance of two coefficients, under least squares and under ridge.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.
        pair : two names or positions. By default, the coefficient with the largest VIF, and the one whose
            estimate is most correlated with it.
        level : the coverage of the least-squares ellipse. Ridge's is drawn to the same scale.

        Returns
        -------
        The axes.
        """
        return coefficients.draw_ellipses(ax, self._require_least_squares("ellipses"), pair, level)

    @serialize_drawing()
    def residuals(self, ax: Axes | None = None, against: Literal["fitted", "normal"] = "fitted") -> Axes:
        """Draw the residuals, to check the model's assumptions.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.
        against : the "fitted" values or, for standardized residuals, "normal" quantiles.

        Returns
        -------
        The axes.
        """
        return residuals.draw_residuals(ax, self._require_least_squares("residuals"), against)

    @serialize_drawing()
    def profile(self, ax: Axes | None = None, positions: ArrayLike | None = None) -> Axes:
        """Draw the coefficients along the columns, as for a spectrum, a chromosome or a sequence of lags.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.
        positions : a number for each slope, such as its wavelength. By default, the numbers in the names if
            they are in order, as in nm900, nm902; and otherwise the columns' positions.

        Returns
        -------
        The axes.
        """
        return profiles.draw_profile(ax, self._require_least_squares("profile"), positions)

    @serialize_drawing()
    def scores(self, ax: Axes | None = None) -> Axes:
        """Draw the R² of each of several targets, in descending order.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.

        Returns
        -------
        The axes.
        """
        return profiles.draw_scores(ax, self._fit)

    @serialize_drawing()
    def term(self, name: str | None = None, ax: Axes | None = None, level: float = 0.95) -> Axes:
        """Draw the curve of a spline s(x), or the effects of re(group), on the scale of the link.

        Parameters
        ----------
        name : the term, as "s(age)", or its variable. It may be omitted if the model has only one.
        ax : the axes to draw on. By default, those of a new pyplot figure.
        level : the coverage probability of the credible intervals.

        Returns
        -------
        The axes.
        """
        return terms.draw_term(ax, self._target_fit._model, name, level)


class GLMPlots(Plots):
    """The plots of a generalized linear model, as returned by `GLMFit.plot`.

    It also has `selection`, `collinearity`, `intervals` and `term` of `Plots`. The others raise
    NotAvailableError.
    """

    def trace(  # type: ignore[override]
        self, ax: Axes | None = None, against: Literal["k", "df"] = "k", up_to: float | None = None
    ) -> Axes:
        """Draw the ridge trace: the coefficients as a function of k, with the fit's k marked.

        Parameters
        ----------
        ax, against, up_to : as in `Plots.trace`.

        Returns
        -------
        The axes.
        """
        return super().trace(ax, against, up_to=up_to)

    @serialize_drawing()
    def calibration(self, ax: Axes | None = None) -> Axes:
        """Draw the mean response against the mean prediction of held-out rows, by decile of the predictions.

        Parameters
        ----------
        ax : the axes to draw on. By default, those of a new pyplot figure.

        Returns
        -------
        The axes.
        """
        return predictions.draw_held_out_calibration(ax, self._fit._model)
