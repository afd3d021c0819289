"""The true β and σ² of a design, in the coordinates of its spectrum."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ridgekit.backend.arrays import Floats, scale_along_axis, to_host
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.text import format_list, format_suggestion
from ridgekit.datasets.layout import Layout
from ridgekit.design.schema import Regression
from ridgekit.errors import InputError, NotAvailableError, Option
from ridgekit.inference import error_variance
from ridgekit.linalg.cross_products import Mean
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum
from ridgekit.theory.checks import to_float_array, validate_scalar
from ridgekit.theory.path_statistics import is_identified
from ridgekit.theory.risk import Risk

_BETA, _SIGMA2 = Option("beta"), Option("sigma2")


def to_reported_slopes(layout: Layout, slopes: Floats) -> Floats:
    """Convert each column of `slopes` from design columns to reported coefficients."""
    return layout.apply_contrast(np.zeros(slopes.shape[1]), slopes)[1]


@dataclass(frozen=True, eq=False)
class TrueModel:
    problem: Problem
    """A problem with a single target."""
    spectrum: Spectrum
    """The spectrum of the noise-free response: z = d∘α, and its fit at any k is the expected fit."""
    beta: Floats
    """The reported coefficients, in original units."""
    sigma2: float
    unidentified: Floats
    """The component of β in the null space of the design, as a column of design slopes. No k recovers it."""
    null_space_bias2: float
    """The squared norm of `unidentified` on the correlation scale."""

    @classmethod
    def from_regression(cls, data: Regression, beta: Any, sigma2: Any) -> Self:
        """Build the true model. `beta` and `sigma2` default to their least-squares estimates if None."""
        if not data.schema.responses and (beta is None or sigma2 is None):
            raise InputError(
                "Both ", _BETA, " and ", _SIGMA2, " are required when there is no response to estimate them."
            )
        problem = data.problem
        if problem.target_count > 1:
            raise InputError(
                f"Expected one response; got {problem.target_count:,}. Give ",
                Option("y", python_syntax="y, or a fit's target(),"),
                " one of them.",
            )
        if problem.penalty.is_bounded:
            raise NotAvailableError("The formulas for bias and variance do not hold for a fit with bounds.")
        spectrum, layout, coordinates = problem.spectrum, problem.layout, problem.spectrum.coordinates
        sigma2 = (
            float(error_variance.estimate_ols_variance(spectrum)[0])
            if sigma2 is None
            else validate_scalar(sigma2, "sigma2")
        )
        if not np.isfinite(sigma2):
            raise InputError(_SIGMA2, f" must be finite, not {sigma2}. Specify the noise variance.")
        unidentified, null_space_bias2 = np.zeros((layout.column_count, 1)), 0.0
        if beta is None:
            beta = to_reported_slopes(layout, spectrum.compute_slopes(np.zeros(1)))[:, 0]
        else:
            beta, slopes = _validate_beta(beta, layout.names), np.zeros((layout.column_count, 1))
            slopes[layout.reported_indices, 0] = beta
            deviation = slopes - coordinates.towards[:, None]
            for j in coordinates.fixed_columns[deviation[coordinates.fixed_columns, 0] != 0]:
                raise InputError(
                    _BETA,
                    f" must be {coordinates.towards[j]:g} for {layout.columns[j]!r}, whose coefficient is "
                    f"fixed at that value; got {slopes[j, 0]:g}.",
                )
            z = (
                spectrum.basis.project_rows(coordinates.standardize_deviations(deviation).T).T
                * spectrum.d[:, None]
            )
            unpenalized_z = coordinates.overlap @ coordinates.to_axes(deviation)
            spectrum = replace(
                spectrum, device_z=z, coordinates=replace(coordinates, unpenalized_z=unpenalized_z)
            )
            unidentified[coordinates.constant_columns] = slopes[coordinates.constant_columns]
            if not is_identified(spectrum, layout):
                unidentified = slopes - spectrum.compute_slopes(np.zeros(1))
                null_space_bias2 = _compute_min_squared_norm(
                    coordinates.to_axes(unidentified)[:, 0], coordinates.inverse_scale, layout
                )
        centered = replace(spectrum.coordinates, y_mean=Mean.make_zero(1))
        noise_free = replace(
            spectrum,
            rss_ols=np.zeros(1),
            m=spectrum.n - spectrum.q,
            coordinates=centered,
            row_projection=None,
        )
        return cls(problem, noise_free, beta, sigma2, unidentified, null_space_bias2)

    @cached_property
    def alpha(self) -> Floats:
        """The true coefficients in the eigenvector basis, as a column."""
        return self.spectrum.compute_rotated_coefficients(np.zeros(1))

    def build_risk(self, loss: str) -> Risk:
        """Return the risk under `loss`, which is the public parameter `of`."""
        if loss not in ("coefficients", "predictions"):
            raise InputError(Option("of"), f' must be "coefficients" or "predictions", not {loss!r}.')
        risk = Risk.from_spectrum(self.spectrum, np.array([self.sigma2]), self.null_space_bias2)
        return risk if loss == "coefficients" else risk.to_prediction_risk()

    def compute_bias(self, k: float) -> Floats:
        """Return E β̂(k) − β = −V(g∘α) − `unidentified`, as reported coefficients in original units."""
        rotated = self.spectrum.compute_residual_factors(np.array([k])) * self.alpha
        shrinkage = self.spectrum.coordinates.map_directions(self.spectrum.basis.apply_forward(rotated))
        return 0.0 - to_reported_slopes(self.problem.layout, shrinkage + self.unidentified)[:, 0]


def _validate_beta(beta: Any, names: tuple[str, ...]) -> Floats:
    """Return β as a vector, from a sequence in the order of `names`, a mapping or a labeled Series."""
    if hasattr(beta, "keys") and any(isinstance(key, str) for key in beta.keys()):  # noqa: SIM118
        beta = dict(beta)
        for key in beta.keys() - set(names):
            raise InputError(
                _BETA, f" names {key!r}, which is not a coefficient.{format_suggestion(key, names)}"
            )
        if missing_names := [name for name in names if name not in beta]:
            raise InputError(_BETA, f" has no value for {format_list(missing_names)}.")
        beta = [beta[name] for name in names]
    values = np.atleast_1d(to_float_array(beta, "beta"))
    if values.shape != (len(names),):
        raise InputError(
            _BETA,
            f" must have one value for each of {format_list(names)}, and none for the intercept. "
            f"Its shape is {values.shape}.",
        )
    for j in np.flatnonzero(~np.isfinite(values)):
        raise InputError(_BETA, f" must be finite, but is {values[j]} for {names[j]!r}.")
    return values


def _compute_min_squared_norm(slopes: Floats, inverse_scale: Floats, layout: Layout) -> float:
    """Return the minimum squared norm, on the penalty's scale, over slopes that report as `slopes` does.

    Adding a constant to every level of a factor changes no reported coefficient, so it is not an error.
    """
    scales = 1 / np.where(inverse_scale > 0, inverse_scale, np.inf)
    b = slopes * scales
    if layout.contrast is not None:
        from scipy.sparse import eye_array

        identity = eye_array(layout.column_count, format="csc")
        dropped = np.setdiff1d(np.arange(layout.column_count), layout.reported_indices)
        shifts = (
            identity[:, dropped] - identity[:, layout.reported_indices] @ layout.contrast[1:, 1:][:, dropped]
        )
        shifts = scale_along_axis(shifts, scales, axis=0)
        b = b - shifts @ np.linalg.lstsq(to_host(shifts.T @ shifts), shifts.T @ b)[0]
    return float(b @ b)
