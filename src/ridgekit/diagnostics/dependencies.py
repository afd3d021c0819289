"""Linear dependencies among the columns, as equations in original units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, to_float64
from ridgekit.backend.text import escape_unprintable, format_list
from ridgekit.diagnostics.predictors import ScaledPredictors
from ridgekit.formatting import format_number
from ridgekit.linalg.gram_factorization import RANK_TOLERANCE
from ridgekit.solvers.problem import Problem

_MAX_EQUATION_TERMS = 8


@dataclass(frozen=True, repr=False)
class Dependency:
    """An exact or near linear dependency among the columns: column = constant + Σ coefficient·name.

    `r2` is the proportion of the variance of `column` that the right-hand side explains.
    """

    column: str
    constant: float
    coefficients: dict[str, float]
    """In original units, in column order."""
    r2: float
    exact: bool

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of all columns in the dependency, starting with the left-hand side."""
        return (self.column, *self.coefficients)

    @property
    def equation(self) -> str:
        """The dependency as text, such as "total = x1 + x2"."""
        digits = 7 if self.exact else 4
        summands = [(self.constant, format_number(abs(self.constant), digits))] if self.constant else []
        for name, value in list(self.coefficients.items())[:_MAX_EQUATION_TERMS]:
            magnitude = format_number(abs(value), digits)
            summands.append((value, ("" if magnitude == "1" else f"{magnitude}·") + escape_unprintable(name)))
        right_side = " ".join(f"{'-' if value < 0 else '+'} {text}" for value, text in summands) or "+ 0"
        right_side = right_side[2:] if right_side[0] == "+" else f"-{right_side[2:]}"
        if len(self.coefficients) > _MAX_EQUATION_TERMS:
            right_side += f" + … ({len(self.coefficients) - _MAX_EQUATION_TERMS:,} more)"
        return f"{escape_unprintable(self.column)} {'=' if self.exact else '≈'} {right_side}"

    def __repr__(self) -> str:
        return self.equation


def build_dependency(
    x: ScaledPredictors,
    names: Sequence[str],
    column: int,
    others: Indices,
    weights: Floats,
    r2: float | None = None,
) -> Dependency:
    """Return Z[:, column] ≈ Z[:, others]·weights in original units. It is exact unless `r2` is given."""
    order = np.argsort(others)
    others, mean = others[order], x.form.products.x_mean.value
    slopes = weights[order] / x.column_norms[others] * x.column_norms[column]
    constant = mean[column] - slopes @ mean[others]
    rounding_error = RANK_TOLERANCE * (abs(mean[column]) + np.abs(slopes) @ np.abs(mean[others]))
    if abs(constant) <= rounding_error + 1e-10 * x.column_norms[column] / np.sqrt(
        x.form.products.total_weight
    ):
        constant = 0.0
    coefficients = {names[j]: float(slope) for j, slope in zip(others, slopes, strict=True)}
    return Dependency(names[column], float(constant), coefficients, 1.0 if r2 is None else r2, r2 is None)


def find_exact_dependencies(x: ScaledPredictors, names: Sequence[str]) -> list[Dependency]:
    """Return a dependency for each constant column, and for each exact linear combination of others."""
    mean = x.form.products.x_mean.value
    dependencies = [Dependency(names[j], float(mean[j]), {}, 1.0, True) for j in x.constant_columns]
    for alias, sources in ({} if x.is_wide else x.aliases).items():
        weights, *_ = np.linalg.lstsq(x.gram_factor[:, sources], x.gram_factor[:, alias])
        dependencies.append(build_dependency(x, names, alias, sources, to_float64(weights)))
    return dependencies


def describe_exact_dependencies(problem: Problem) -> str | None:
    """Return a note that names the exactly dependent columns, or None if there are none or p ≥ n."""
    reported = problem.layout.independent_indices
    if problem.products.is_well_conditioned or len(reported) >= problem.products.n:
        return None
    if problem.solver.name == "spectrum":
        # A factor's full coding is never well conditioned, but the rank of the fit's existing spectrum can
        # rule out a dependency at no cost.
        spectrum = problem.spectrum
        varying = np.setdiff1d(reported, spectrum.coordinates.constant_columns)
        if spectrum.rank + spectrum.q - problem.penalty.intercept >= len(varying):
            return None
    names = tuple(problem.layout.columns[j] for j in reported)
    dependencies = [
        dependency
        for dependency in find_exact_dependencies(ScaledPredictors.from_problem(problem, reported), names)
        if dependency.coefficients
    ]
    if not dependencies:
        return None
    involved = {name for dependency in dependencies for name in dependency.columns}
    # Notes are saved, and any other coefficient may be a value from the only row of a level.
    equations = [d.equation for d in dependencies if np.allclose(np.abs([*d.coefficients.values()]), 1)]
    detail = f" ({format_list(equations, max_count=2)})" if equations else ""
    return (
        f"The columns {format_list([name for name in names if name in involved])} are exactly dependent"
        f"{detail}, so the data cannot separate their coefficients."
    )
