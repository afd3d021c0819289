"""The statistics of all rows that an encoder requires: factor levels, spline knots, moments and means."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    cross_multiply,
    get_namespace,
    is_sparse,
    select_along_axis,
    split_range,
    to_float64,
)
from ridgekit.design.encoder import Encoder
from ridgekit.design.polynomials import GaussRule
from ridgekit.design.splines import are_valid_knots, compute_knots, sample_distinct_values
from ridgekit.design.variables import Variable, sort_levels
from ridgekit.errors import InputError, TooLargeError
from ridgekit.io.columns import Categorical
from ridgekit.io.frame import Frame

MAX_LEVELS = 1_000_000
_RESPONSE_KEY = "the response"


@dataclass(frozen=True, eq=False)
class ColumnStatistics:
    """Statistics of some rows, by variable name, that merge exactly. The default is those of no rows."""

    levels: dict[str, frozenset[str]] = field(default_factory=dict)
    level_orders: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The order of the levels, if the column's type declares one."""
    quadrature_rules: dict[str, tuple[int, GaussRule]] = field(default_factory=dict)
    """A degree, and a Gauss rule that has the variable's moments for polynomials of that degree."""
    samples: dict[str, Floats] = field(default_factory=dict)
    """A sample of bounded size of the distinct values of each spline's argument."""
    sums: Floats | None = None
    """For each numeric column, the weighted sum of the non-missing values, and their total weight."""

    def __post_init__(self) -> None:
        for name, levels in self.levels.items():
            if len(levels) > MAX_LEVELS:
                raise TooLargeError(
                    f"{name!r} has more than {MAX_LEVELS:,} levels. Pool the rare levels, or exclude it."
                )

    @classmethod
    def from_frame(cls, frame: Frame, variables: Mapping[str, Variable], y: Any = None) -> ColumnStatistics:
        """Return the statistics of `variables` in `frame`, and the levels of `y` if it is categorical."""
        factors, rules, samples = {_RESPONSE_KEY: y} if isinstance(y, Categorical) else {}, {}, {}
        for name, variable in variables.items():
            if not frame.row_count or not variable.is_learned:
                continue
            if variable.has_levels:
                factors[name] = variable.read_levels(name, frame)
                continue
            x = variable.compute_values(name, frame)
            if len(x := x[~np.isnan(x)]) and variable.knots:
                samples[name] = sample_distinct_values(x)
            elif len(x):
                rules[name] = variable.degree, GaussRule(x, np.ones(len(x))).reduce_to_degree(variable.degree)
        return cls(
            {name: frozenset(column.get_observed_levels()) for name, column in factors.items()},
            {name: tuple(dict.fromkeys(column.levels)) for name, column in factors.items() if column.ordered},
            rules,
            samples,
        )

    def with_sums(self, x: Matrix, row_indices: Indices | None, weights: Floats | None) -> ColumnStatistics:
        """Return a copy with the `sums` of the columns of `x` over `row_indices`, by default all rows."""
        n, sums = x.shape[0] if row_indices is None else len(row_indices), np.zeros((2, x.shape[1]))
        for row_slice in split_range(n, n if is_sparse(x) else 2**20 // x.shape[1]):
            values = select_along_axis(x, row_slice if row_indices is None else row_indices[row_slice])
            w = np.ones(values.shape[0]) if weights is None else weights[row_slice]
            if is_sparse(values):
                is_missing, values = values.astype(np.float64), values.astype(np.float64)
                is_missing.data, values.data = 1.0 * np.isnan(values.data), np.nan_to_num(values.data)
                sums += [w @ values, w.sum() - w @ is_missing]
            else:
                xp, values = get_namespace(values), to_float64(values)
                is_present = ~xp.isnan(values)
                sums += [
                    cross_multiply(a, w) for a in (xp.where(is_present, values, 0.0), to_float64(is_present))
                ]
        return replace(self, sums=sums)

    def merge_with(self, other: ColumnStatistics) -> ColumnStatistics:
        """Return the statistics of the rows of both."""
        levels, orders = dict(self.levels), dict(self.level_orders)
        rules, samples = dict(self.quadrature_rules), dict(self.samples)
        for name, other_levels in other.levels.items():
            levels[name] = levels.get(name, other_levels) | other_levels
        for name, order in other.level_orders.items():
            orders[name] = tuple(dict.fromkeys((*orders.get(name, ()), *order)))
        for name, (degree, rule) in other.quadrature_rules.items():
            rules[name] = (
                degree,
                rules[name][1].merge_with(rule).reduce_to_degree(degree) if name in rules else rule,
            )
        for name, sample in other.samples.items():
            samples[name] = sample_distinct_values(np.r_[sample, samples.get(name, sample)])
        sums = [statistics.sums for statistics in (self, other) if statistics.sums is not None]
        return ColumnStatistics(levels, orders, rules, samples, np.sum(sums, axis=0) if sums else None)

    def fit_encoder(self, encoder: Encoder, imputed_columns: Collection[str] = ()) -> Encoder:
        """Return the unfitted `encoder` with these statistics. `imputed_columns` have missing values."""
        means: dict[str, float] = {}
        if self.sums is not None:
            if (is_empty := self.sums[1] <= 0).any():
                raise InputError(f"Column {encoder.numeric_inputs[is_empty.argmax()]!r} has no values.")
            means = dict(zip(encoder.numeric_inputs, (self.sums[0] / self.sums[1]).tolist(), strict=True))
        variables = encoder.variables
        raw_columns = (term[0] for term in encoder.terms if len(term) == 1 and term[0] not in variables)
        classes = self._sort_levels(_RESPONSE_KEY) if _RESPONSE_KEY in self.levels else []
        responses = {
            name: variable.with_levels(name, classes) if variable.has_levels else variable
            for name, variable in encoder.response_variables.items()
        }
        return replace(
            encoder,
            variables={name: self._fit_variable(name, variable) for name, variable in variables.items()},
            imputation_means=means,
            imputed_columns=tuple(name for name in raw_columns if name in imputed_columns)
            if imputed_columns
            else (),
            response_variables=responses,
            classes=next((variable.levels for variable in responses.values()), ()) or tuple(classes),
        )

    def _fit_variable(self, name: str, variable: Variable) -> Variable:
        if not variable.is_learned:
            return variable
        if name not in self.levels and name not in self.quadrature_rules and name not in self.samples:
            raise InputError(f"There is no complete row from which to learn {name!r}.")
        if variable.has_levels:
            return variable.with_levels(name, self._sort_levels(name, variable.is_crossed))
        if variable.knots:
            knots = tuple(compute_knots(self.samples[name], len(variable.knots)).tolist())
            if not are_valid_knots(knots):
                raise InputError(
                    f"{name!r} needs values that differ by more than the rounding error of their range, "
                    f"{knots[0]:g} to {knots[-1]:g}. Remove any extreme value, or transform the column."
                )
            return replace(variable, knots=knots)
        degree = 0 if variable.transform == "center" else variable.degree
        centers, norms = self.quadrature_rules[name][1].compute_recurrence(degree)
        if len(norms) <= degree:
            raise InputError(f"{name!r} needs at least {degree + 1} distinct values, and has {len(norms)}.")
        return replace(variable, centers=tuple(centers), norms=tuple(norms))

    def _sort_levels(self, name: str, is_crossed: bool = False) -> list[str]:
        """Return the observed levels of `name`: those with a declared order first, then the rest sorted."""
        levels = [level for level in self.level_orders.get(name, ()) if level in self.levels[name]]
        return levels + sort_levels(self.levels[name].difference(levels), is_crossed)
