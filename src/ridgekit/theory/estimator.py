"""The exact properties of the ridge estimator at a fixed k."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ridgekit.backend.arrays import Floats
from ridgekit.backend.resources import require_memory
from ridgekit.backend.type_aliases import (
    Coding,
    Columns,
    Missing,
    PerColumn,
    PerRow,
    Predictors,
    ReadOptions,
    TableLike,
)
from ridgekit.design.preparation import prepare_regression
from ridgekit.design.schema import Regression
from ridgekit.errors import InputError, NotAvailableError
from ridgekit.inference import covariance
from ridgekit.options import FitOptions, check_keywords
from ridgekit.selection.criteria import find_smallest_k
from ridgekit.solvers.contrasts import Combinations
from ridgekit.solvers.spectrum import Spectrum
from ridgekit.theory.augmented import build_augmented_data
from ridgekit.theory.checks import validate_non_negative, validate_scalar
from ridgekit.theory.path_statistics import compute_squared_norm
from ridgekit.theory.true_model import TrueModel, to_reported_slopes

if TYPE_CHECKING:
    import pandas as pd

Loss: TypeAlias = Literal["coefficients", "predictions"]
PerK: TypeAlias = Any
"""A float for a scalar k, and an array otherwise. A type checker cannot infer which."""


class Theory:
    """The bias and variance of ridge on a design, given the true β and σ² and a k that is independent of y.

    Results for single coefficients and predictions are in original units, unless `standardized` selects
    centered columns of unit norm. Totals over the coefficients are on the scale on which the penalty is
    k‖b‖², by default that same correlation scale; they exclude unpenalized columns, and measure b from
    `towards`. With of="predictions" a total is the mean over the design's rows, in the response's units.
    For a rank-deficient design, "least squares" is the minimum-norm solution.

    It is returned by `Fit.theory` and `ridgekit.theory.for_design`, which set its `k`, `beta` and `sigma2`.
    """

    def __init__(
        self, data: Regression, k: float, beta: PerColumn | None = None, sigma2: float | None = None
    ) -> None:
        self.true_model = TrueModel.from_regression(data, beta, sigma2)
        self.data, self.k = data, validate_scalar(k, "k")
        self._spectrum, self._layout = data.problem.spectrum, data.problem.layout
        self.names, self.sigma2 = self._layout.names, self.true_model.sigma2

    def __repr__(self) -> str:
        return (
            f"<Theory at k = {self.k:.4g} and σ² = {self.sigma2:.4g}: the coefficients' MSE is "
            f"{self.mse():.4g}, against {self.mse(0):.4g} for least squares>"
        )

    @property
    def beta(self) -> pd.Series:
        """The coefficients that are assumed to be true."""
        return self._to_series(self.true_model.beta, "beta")

    def cov(self, k: float | None = None, *, standardized: bool = False) -> pd.DataFrame:
        """Return the sampling covariance of the ridge slopes.

        With R the predictors' correlation matrix, it is σ²(R + kI)⁻¹R(R + kI)⁻¹ on the correlation scale.

        Parameters
        ----------
        k : the penalty. The default is `self.k`.
        standardized : whether to use the correlation scale instead of original units.

        Returns
        -------
        A square frame, indexed by coefficient name.
        """
        scales = self._get_column_scales(standardized)
        cov = covariance.compute_sampling_covariance(self._spectrum, self._layout, self._resolve_k(k))
        return self._to_square_frame(self.sigma2 * cov * np.outer(scales, scales))

    def shrinkage_matrix(self, k: float | None = None, *, standardized: bool = False) -> pd.DataFrame:
        """Return the matrix that maps the least-squares slopes to ridge's, and β to ridge's expectation.

        With R the correlation matrix, it is (R + kI)⁻¹R. All slopes are measured from `towards`.

        Parameters
        ----------
        k : the penalty. The default is `self.k`.
        standardized : whether to use the correlation scale instead of original units.

        Returns
        -------
        A square frame, indexed by coefficient name.
        """
        spectrum, layout, coordinates = self._spectrum, self._layout, self._spectrum.coordinates
        scales = self._get_column_scales(standardized)
        require_memory(48.0 * layout.column_count**2, "The shrinkage matrix", "bias() gives its effect on β.")
        identity = np.eye(layout.column_count)[:, layout.reported_indices]
        rotated = spectrum.basis.project_rows(coordinates.standardize_deviations(identity).T).T
        matrix = spectrum.loadings @ (
            spectrum.compute_shrinkage_factors(np.array([self._resolve_k(k)])) * rotated
        )
        matrix += coordinates.unpenalized_directions @ (coordinates.overlap @ coordinates.to_axes(identity))
        return self._to_square_frame(
            to_reported_slopes(layout, matrix) * scales[:, None] / np.where(scales > 0, scales, 1.0)
        )

    def bias(self, k: float | None = None, *, standardized: bool = False) -> pd.Series:
        """Return the expected value of each ridge slope minus its true value.

        With R the predictors' correlation matrix, it is −k(R + kI)⁻¹β on the correlation scale.

        Parameters
        ----------
        k : the penalty. The default is `self.k`.
        standardized : whether to use the correlation scale instead of original units.

        Returns
        -------
        A series, indexed by coefficient name.
        """
        bias = self.true_model.compute_bias(self._resolve_k(k))
        return self._to_series(bias * self._get_column_scales(standardized), "bias")

    def coefficients(self, k: float | None = None) -> pd.DataFrame:
        """Return the error of each ridge slope in original units, with the least-squares variance.

        Parameters
        ----------
        k : the penalty. The default is `self.k`.

        Returns
        -------
        A frame with one row per slope, and the columns bias, variance, mse, least_squares_variance and
        variance_ratio.
        """
        slopes, k = Combinations.from_layout(self._layout)[1:], self._resolve_k(k)
        return self._build_error_table(slopes, k, self.true_model.compute_bias(k), list(self.names))

    def predictions(self, new: Predictors, k: float | None = None) -> pd.DataFrame:
        """Return the error of the estimated mean response at new rows, with the least-squares variance.

        Parameters
        ----------
        new : the rows, as an array, a table or a file path.
        k : the penalty. The default is `self.k`.

        Returns
        -------
        A frame with one row per row of `new`, and the columns bias, variance, mse, least_squares_variance and
        variance_ratio.
        """
        true_model, rows, k = (
            self.true_model,
            self.data.schema.build_mean_combinations(new),
            self._resolve_k(k),
        )
        shrinkage = true_model.spectrum.compute_residual_factors(np.array([k])) * true_model.alpha
        negative_bias = rows.map_contrasts(self._spectrum, lambda contrasts: contrasts.row_space @ shrinkage)[
            :, 0
        ]
        unidentified, x_mean = true_model.unidentified[:, 0], self._spectrum.coordinates.x_mean.value
        if unidentified.any():
            negative_bias += rows.a @ unidentified - rows.c * (x_mean @ unidentified)
        index: Any = getattr(new, "index", None)
        return self._build_error_table(
            rows, k, 0.0 - negative_bias, index if np.shape(index) == negative_bias.shape else None
        )

    def variance_ratio(self, new: Predictors | None = None, k: float | None = None) -> pd.Series:
        """Return the ridge variance divided by the least-squares variance. The ratio is at most 1.

        Parameters
        ----------
        new : rows at which to compare the predictions. By default, the slopes are compared.
        k : the penalty. The default is `self.k`.

        Returns
        -------
        A series with one entry per slope, or per row of `new`.
        """
        return (self.coefficients(k) if new is None else self.predictions(new, k))["variance_ratio"]

    def total_variance(self, k: ArrayLike | None = None, *, of: Loss = "coefficients") -> PerK:
        """Return the total variance of the estimator: for the slopes, σ²·Σλ/(λ + k)² over the eigenvalues λ.

        Parameters
        ----------
        k : a penalty or an array of penalties. The default is `self.k`.
        of : "coefficients" to sum over the penalized slopes, or "predictions" to average over the rows.

        Returns
        -------
        A float, or an array with the shape of `k`.
        """
        return self._evaluate_at(self.true_model.build_risk(of).compute_variance, k)

    def squared_bias(self, k: ArrayLike | None = None, *, of: Loss = "coefficients") -> PerK:
        """Return the total squared bias of the estimator, including any unidentified component of β.

        Parameters
        ----------
        k : a penalty or an array of penalties. The default is `self.k`.
        of : "coefficients" to sum over the penalized slopes, or "predictions" to average over the rows.

        Returns
        -------
        A float, or an array with the shape of `k`.
        """
        return self._evaluate_at(self.true_model.build_risk(of).compute_squared_bias, k)

    def mse(self, k: ArrayLike | None = None, *, of: Loss = "coefficients") -> PerK:
        """Return the mean squared error of the estimator: its total variance plus its squared bias.

        Parameters
        ----------
        k : a penalty or an array of penalties. The default is `self.k`.
        of : "coefficients" to sum over the penalized slopes, or "predictions" to average over the rows.

        Returns
        -------
        A float, or an array with the shape of `k`.

        Examples
        --------
        >>> import ridgekit as rk
        >>> t = rk.fit(rk.example("cement"), "y", k=0.001).theory()
        >>> t.mse() < t.mse(0)
        True
        """
        return self._evaluate_at(self.true_model.build_risk(of).compute_mse, k)

    def expected_squared_length(self, k: ArrayLike | None = None) -> PerK:
        """Return the expected sum of squared slopes. For least squares it is β'β plus the total variance.

        Parameters
        ----------
        k : a penalty or an array of penalties. The default is `self.k`.

        Returns
        -------
        A float, or an array with the shape of `k`.
        """
        squared_norm = self._evaluate_at(lambda ks: compute_squared_norm(self.true_model.spectrum, ks), k)
        return squared_norm + self.total_variance(k)

    def better_than_least_squares(self, *, of: Loss = "coefficients") -> list[tuple[float, float]]:
        """Find the values of k at which ridge has a smaller mean squared error than least squares.

        Parameters
        ----------
        of : "coefficients" to sum over the penalized slopes, or "predictions" to average over the rows.

        Returns
        -------
        A list of intervals (low, high). If `sigma2` is positive, the first starts at 0.
        """
        return self.true_model.build_risk(of).find_improving_intervals()

    def best_k(self, *, of: Loss = "coefficients") -> float:
        """Find the fixed k that minimizes the mean squared error.

        Parameters
        ----------
        of : "coefficients" to sum over the penalized slopes, or "predictions" to average over the rows.

        Returns
        -------
        The optimal k, which may be infinite.
        """
        return self.true_model.build_risk(of).find_best_k()

    def sufficient_k(self) -> float:
        """Return a k below which the mean squared error always decreases (Hoerl and Kennard 1970).

        Returns
        -------
        σ²/max αᵢ², where α holds the true slopes in the eigenvector basis.
        """
        return self.true_model.build_risk("coefficients").sufficient_k

    def dominating_k(self) -> float:
        """Return a k below which ridge dominates least squares for every estimable function (Theobald 1974).

        Returns
        -------
        2σ²/β'β, on the correlation scale.
        """
        squared_norm = float(np.sum(self.true_model.alpha**2))
        return 2 * self.sigma2 / squared_norm if squared_norm else np.inf

    def rss_decomposition(self, k: float | None = None) -> pd.Series:
        """Split the observed residual sum of squares into that of least squares and the excess of shrinkage.

        Parameters
        ----------
        k : the penalty. The default is `self.k`.

        Returns
        -------
        A series of least_squares, excess and their sum, ridge.
        """
        import pandas as pd

        rss_ols = float(self._get_observed_spectrum("rss_decomposition").rss_ols[0])
        excess = self._evaluate_at(self._spectrum.compute_excess_rss, self._resolve_k(k))
        return pd.Series({"least_squares": rss_ols, "excess": excess, "ridge": rss_ols + excess}, name="rss")

    def augmented_data(
        self, k: float | None = None, *, standardized: bool = False
    ) -> tuple[pd.DataFrame, pd.Series]:
        """Return the data with one additional row per penalized column. Its least-squares fit is ridge's.

        Parameters
        ----------
        k : the penalty. The default is `self.k`.
        standardized : whether to use the correlation scale instead of original units.

        Returns
        -------
        X and y. They include the weights and the intercept column, so fit them without weights or an
        intercept. Constant columns are omitted, and a factor has a column for every level.
        """
        import pandas as pd

        self._get_observed_spectrum("augmented_data")
        X, y, names = build_augmented_data(self.data.problem, self._resolve_k(k), standardized)
        return pd.DataFrame(X, columns=names), pd.Series(y)

    def k_for_length(self, length: float) -> float:
        """Find the k that minimizes the residual sum of squares subject to a bound on the slopes' norm.

        Parameters
        ----------
        length : the maximum Euclidean norm of the slopes, on the scale of the penalty.

        Returns
        -------
        The k, which is 0 if least squares already satisfies the bound.
        """
        spectrum, limit = self._get_observed_spectrum("k_for_length"), validate_scalar(length, "length")
        return self._find_smallest_k(lambda ks: np.sqrt(compute_squared_norm(spectrum, ks)[:, 0]) <= limit)

    def k_for_excess_rss(self, excess: float) -> float:
        """Find the k that minimizes the slopes' norm subject to a bound on the residual sum of squares.

        Parameters
        ----------
        excess : the maximum amount by which the residual sum of squares may exceed that of least squares.

        Returns
        -------
        The k, which is infinite if slopes of zero satisfy the bound.
        """
        spectrum, limit = self._get_observed_spectrum("k_for_excess_rss"), validate_scalar(excess, "excess")
        return self._find_smallest_k(lambda ks: spectrum.compute_excess_rss(ks)[:, 0] >= limit)

    def k_for_df(self, df: float) -> float:
        """Find the k at which the fit has `df` effective degrees of freedom.

        Parameters
        ----------
        df : the trace of the hat matrix, intercept included.

        Returns
        -------
        The k.
        """
        spectrum, q, df = self._spectrum, self._spectrum.q, validate_scalar(df, "df")
        if not q <= df <= q + spectrum.rank:
            raise InputError(f"df must lie between {q} (k = ∞) and {q + spectrum.rank} (k = 0), not {df:g}.")
        return self._find_smallest_k(lambda ks: spectrum.compute_shrinkage_factors(ks).sum(axis=0) <= df - q)

    def _find_smallest_k(self, predicate: Callable[[Floats], np.ndarray]) -> float:
        return float(find_smallest_k(predicate, self._spectrum, 1)[0])

    def _get_observed_spectrum(self, method_name: str) -> Spectrum:
        """Return the spectrum of the observed response, or raise NotAvailableError if there is none."""
        if not self.data.schema.responses:
            raise NotAvailableError(
                f"{method_name}() requires a response. Fit a model with a response, and call its theory()."
            )
        return self._spectrum

    def _evaluate_at(self, function: Callable[[Floats], Floats], k: ArrayLike | None) -> PerK:
        """Return `function` of `k`: a float for a scalar, and otherwise an array with the shape of `k`."""
        ks = validate_non_negative(self.k if k is None else k, "k")
        values = function(ks.ravel()).reshape(ks.shape)
        return values if ks.ndim else float(values)

    def _resolve_k(self, k: float | None) -> float:
        return self.k if k is None else validate_scalar(k, "k")

    def _get_column_scales(self, standardized: bool) -> Floats:
        column_norms = self._spectrum.coordinates.column_norms[self._layout.reported_indices]
        return column_norms if standardized else np.ones(len(column_norms))

    def _build_error_table(self, functions: Combinations, k: float, bias: Floats, index: Any) -> pd.DataFrame:
        """Return the bias, variance and MSE of each linear function of the coefficients in `functions`."""
        import pandas as pd

        ridge, ols = functions.map_contrasts(
            self._spectrum,
            lambda contrasts: contrasts.compute_sampling_variance(self._spectrum, np.array([k, 0.0])),
        ).T
        columns = {
            "bias": bias,
            "variance": self.sigma2 * ridge,
            "mse": self.sigma2 * ridge + bias**2,
            "least_squares_variance": self.sigma2 * ols,
            "variance_ratio": np.divide(ridge, ols, out=np.full(len(ols), np.nan), where=ols > 0),
        }
        return pd.DataFrame(columns, index)

    def _to_series(self, values: Floats, name: str) -> pd.Series:
        import pandas as pd

        return pd.Series(values, list(self.names), name=name, copy=True)

    def _to_square_frame(self, values: Floats) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(values, list(self.names), list(self.names))


@check_keywords()
def for_design(
    X: Predictors,
    *,
    beta: PerColumn,
    sigma2: float,
    k: float = 0,
    data: TableLike | None = None,
    weights: PerRow | None = None,
    counts: bool = False,
    groups: PerRow | None = None,
    intercept: bool = True,
    scale: bool = True,
    unpenalized: Columns | None = None,
    penalty_factors: PerColumn | None = None,
    towards: PerColumn | None = None,
    missing: Missing | None = None,
    coding: Coding | None = None,
    categorical: Columns | None = None,
    exclude: Columns | None = None,
    read: ReadOptions | None = None,
) -> Theory:
    """Return the exact bias and variance of ridge on a design without a response.

    Parameters
    ----------
    X : an array, a table, a file path, or a formula such as "~ a + b" for the table `data`.
    beta : the true slopes in original units, in order or by name.
    sigma2 : the true variance of the noise.
    k : the default penalty of the result's methods.
    data : the table of a formula.
    weights, counts : each row's weight or a column name, and whether the weights are frequency counts.
    groups : a label for each row, or a column name.
    intercept : whether the model has an intercept. Without one, no column is centered.
    missing, coding, categorical, exclude, read : how a table is encoded as a design, as in `ridgekit.fit`.
    scale, unpenalized, penalty_factors, towards : the form of the penalty, as in `ridgekit.fit`.

    Returns
    -------
    Theory

    Examples
    --------
    >>> import ridgekit as rk
    >>> t = rk.theory.for_design([[1, 1], [2, 3], [3, 2], [4, 4]], beta=[1, 1], sigma2=1, k=0.1)
    >>> round(t.mse(0), 2), round(t.mse(), 2)
    (5.56, 2.75)
    """
    options = FitOptions(
        weights=weights, counts=counts, groups=groups, intercept=intercept, scale=scale,
        unpenalized=unpenalized, penalty_factors=penalty_factors, towards=towards, missing=missing,
        coding=coding, categorical=categorical, exclude=exclude, read=read,
    )  # fmt: skip
    return Theory(prepare_regression(X, None, data, options, needs_response=False), k, beta, sigma2)
