"""The regularization path: the fit at many values of k."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ridgekit.backend.arrays import Floats
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.resources import require_memory
from ridgekit.backend.text import format_count
from ridgekit.design.schema import Regression
from ridgekit.errors import Message, Option, call_if_available
from ridgekit.penalties.penalty import Coordinates
from ridgekit.selection.interface import parse_k_values
from ridgekit.solvers import krylov
from ridgekit.solvers.contrasts import compute_ridge_vifs
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.solver import MatrixFreeSolver
from ridgekit.theory.path_statistics import compute_coefficient_statistics, compute_fit_statistics

if TYPE_CHECKING:
    import pandas as pd

_KS_PER_DECADE = 5
_MAX_DEFAULT_K_COUNT = 100
_MEMORY_REMEDY = Message("Give fewer values in ", Option("ks"), ".")


def build_default_k_grid(problem: Problem) -> Floats:
    """Return 0 followed by a logarithmic grid over full decades, from below λ_min/100 to above 10·λ_max.

    Without a spectrum the grid surrounds the mean eigenvalue, and omits the small k at which the
    iterative solver is slow.
    """
    if (spectrum := call_if_available(lambda: problem.spectrum)) is None:
        column_norms = problem.standard_form.design.scaled_norms
        return np.logspace(-2, 3, 5 * _KS_PER_DECADE + 1) * (
            np.mean(column_norms**2) if len(column_norms) else 1.0
        )
    eigenvalues = spectrum.eigenvalues if spectrum.rank else np.ones(1)
    min_exponent, max_exponent = (
        int(np.floor(np.log10(eigenvalues[-1]))) - 2,
        int(np.ceil(np.log10(eigenvalues[0]))) + 1,
    )
    return np.append(
        0.0,
        np.logspace(
            min_exponent,
            max_exponent,
            min(_KS_PER_DECADE * (max_exponent - min_exponent) + 1, _MAX_DEFAULT_K_COUNT),
        ),
    )


class Path:
    """A fit's coefficients and statistics at each value in `k`. It is returned by `Fit.path`.

    Arrays have the axes (k, coefficient), or (k, target, coefficient) with several targets.
    Each is computed on first access.
    """

    def __init__(self, data: Regression, ks: ArrayLike | None = None) -> None:
        self.data = data
        self.k = build_default_k_grid(data.problem) if ks is None else parse_k_values(ks, "ks")

    def __repr__(self) -> str:
        k_range = f"{len(self.k):,} values of k from {self.k.min():.4g} to {self.k.max():.4g}"
        return f"<Path of {format_count(len(self.names), 'coefficient')} at {k_range}>"

    @property
    def names(self) -> tuple[str, ...]:
        """The slopes' names, in the order of the arrays' last axis."""
        return self.data.problem.layout.names

    @property
    def coef(self) -> Floats:
        """The slopes in original units, with a row for each k."""
        return self._drop_target_axis(self._estimates[1])

    @property
    def intercept(self) -> Floats:
        """The intercept at each k."""
        return self._drop_target_axis(self._estimates[0])

    @cached_property
    def edf(self) -> Floats:
        """The effective degrees of freedom at each k, intercept included."""
        return self.data.problem.spectrum.compute_effective_df(self.k)

    @cached_property
    def standardized(self) -> Floats:
        """The coefficients of centered columns of unit norm: the correlation scale."""
        return self.coef * self._coordinates.column_norms[self.data.problem.layout.reported_indices]

    @cached_property
    def vif(self) -> Floats:
        """Marquardt's ridge VIFs, which do not depend on the response. The shape is always (len(ks), p)."""
        problem = self.data.problem
        return compute_ridge_vifs(problem.spectrum, problem.layout, self.k).T

    @cached_property
    def t(self) -> Floats:
        """Each coefficient divided by its sampling SD, with σ² from the residuals at that k.

        The ratio is NaN where the SD is 0. It shows where the ridge trace stabilizes. It ignores the bias, so
        for k > 0 it is not a test statistic.
        """
        sigma2 = self.data.problem.spectrum.compute_residual_variance(self.k)
        sd = self._drop_target_axis(np.sqrt(sigma2[:, :, None] * self.vif[:, None, :]))
        return np.divide(self.standardized, sd, out=np.full(sd.shape, np.nan), where=sd > 0)

    def statistics(self) -> pd.DataFrame:
        """Return the statistics of the fit at each k, such as its df, RSS, R², GCV and maximum VIF.

        Returns
        -------
        A frame indexed by k or, with several targets, by (k, response).
        """
        return self._to_frame(self._statistics)

    def table(self) -> pd.DataFrame:
        """Return the path as one table. For sparse data too large to decompose, it has only the estimates.

        Returns
        -------
        A frame indexed by k, with the columns intercept, coef[name], t[name] and vif[name], followed by
        those of `statistics`.
        """
        import pandas as pd

        shape = self._estimates[1].shape
        require_memory(56.0 * np.prod(shape), "This table", _MEMORY_REMEDY)
        blocks, statistics = {"coef": self.coef}, []
        if call_if_available(lambda: self.data.problem.spectrum):
            blocks |= {"t": self.t, "vif": np.broadcast_to(self.vif[:, None, :], shape)}
            statistics = [self.statistics()]
        intercepts = self._to_frame({"intercept": self._estimates[0]})
        frames = [
            pd.DataFrame(
                values.reshape(len(intercepts), -1),
                intercepts.index,
                [f"{prefix}[{name}]" for name in self.names],
            )
            for prefix, values in blocks.items()
        ]
        return pd.concat([intercepts, *frames, *statistics], axis=1)

    @property
    def _coordinates(self) -> Coordinates:
        problem = self.data.problem
        return (call_if_available(lambda: problem.spectrum) or problem.standard_form).coordinates

    @cached_property
    def _estimates(self) -> tuple[Floats, Floats]:
        """The intercepts, of shape (len(ks), targets), and the reported slopes, (len(ks), targets, p)."""
        problem, coordinates, ks = self.data.problem, self._coordinates, self.k
        k_count, target_count, p = len(ks), problem.target_count, problem.layout.column_count
        require_memory(
            8.0 * k_count * p * (target_count + 3),
            f"A path of {k_count:,} × {target_count:,} × {p:,}",
            _MEMORY_REMEDY,
        )
        intercepts, slopes = (
            np.empty((k_count, target_count)),
            np.empty((k_count, target_count, len(self.names))),
        )

        def store_estimates(index: Any, target_coordinates: Coordinates, design_slopes: Floats) -> None:
            intercepts[index], reported = problem.layout.apply_contrast(
                target_coordinates.compute_intercepts(design_slopes), design_slopes
            )
            slopes[index] = reported.T

        if isinstance(problem.solver, MatrixFreeSolver):
            problem.sample.verify_gram_factor()
            for j in range(target_count):
                target_coordinates = coordinates.select_targets(slice(j, j + 1))
                store_estimates(
                    np.s_[:, j],
                    target_coordinates,
                    target_coordinates.compute_slopes(krylov.solve_krylov_path(problem.standard_form, j, ks)),
                )
        elif target_count == 1:
            store_estimates(np.s_[:, 0], coordinates, problem.spectrum.compute_slopes(ks))
        else:
            for i in range(k_count):
                store_estimates(i, coordinates, problem.spectrum.compute_slopes(ks[i : i + 1]))
        return intercepts, slopes

    @cached_property
    def _statistics(self) -> dict[str, Floats]:
        problem = self.data.problem
        return (
            compute_fit_statistics(problem, self.k)
            | compute_coefficient_statistics(problem.spectrum, problem.layout, self.k)
            | {"max_vif": self.vif.max(axis=1, keepdims=True)}
        )

    def _drop_target_axis(self, values: Floats) -> Floats:
        """Drop the target axis of `values` if the response is a vector."""
        return values[:, 0] if self.data.schema.vector else values

    def _to_frame(self, columns: dict[str, Floats]) -> pd.DataFrame:
        import pandas as pd

        index = pd.Index(self.k, name="k")
        if not self.data.schema.vector:
            index = pd.MultiIndex.from_product([index, self.data.schema.responses], names=["k", "response"])
        shape = len(self.k), self.data.problem.target_count
        return pd.DataFrame(
            {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}, index
        )
