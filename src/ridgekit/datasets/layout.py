"""The names and terms of the design columns, and the contrast that gives the reported coefficients."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.text import format_suggestion, map_normalized_names, normalize_name
from ridgekit.errors import InputError, Option

if TYPE_CHECKING:
    from scipy.sparse import csr_array

INTERCEPT = "Intercept"

_match_single_factor = re.compile(r"(?:C|factor|re)\(([^(),]+)(?:,[^()]*)?\)").fullmatch
"""Matches a term such as C(year), which can also be referred to by its column's name."""


@dataclass(frozen=True)
class Term:
    """Adjacent design columns that encode one variable or interaction."""

    name: str
    columns: range
    has_shared_scale: bool = False
    kind: Literal["plain", "spline", "random"] = "plain"
    """A spline's B-splines, or a random effect's levels, have a separate penalty."""
    abscissae: tuple[float, ...] = field(default=(), compare=False)
    """A spline's Greville abscissae: the position of each coefficient along its variable."""


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of a design.

    A categorical has one design column per level, but is reported as differences from its first level.
    `retained_indices` lists the reported design columns, and `contrast` is the matrix that turns
    (intercept, design coefficients) into (intercept, reported coefficients). Both are None where every
    column is reported unchanged.
    """

    column_count: int
    labels: tuple[str, ...] | None = None
    compound_terms: tuple[Term, ...] = ()
    """The terms other than a single column that has the term's name."""
    retained_indices: NDArray[np.intp] | None = None
    contrast: csr_array | None = None
    imputed_indices: tuple[int, ...] = ()
    """The columns in which missing values were imputed with the column mean."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The design columns' names: x0, x1, ... for a bare array."""
        return self.labels or tuple(f"x{j}" for j in range(self.column_count))

    @cached_property
    def reported_indices(self) -> NDArray[np.intp]:
        return np.arange(self.column_count) if self.retained_indices is None else self.retained_indices

    @cached_property
    def random_terms(self) -> tuple[Term, ...]:
        """The splines and random effects, whose coefficients mean little one at a time."""
        return tuple(term for term in self.compound_terms if term.kind != "plain")

    @cached_property
    def is_slope(self) -> NDArray[np.bool_]:
        """Which reported coefficients belong to no spline or random effect."""
        return ~np.isin(self.reported_indices, [j for term in self.random_terms for j in term.columns])

    @cached_property
    def independent_indices(self) -> NDArray[np.intp]:
        """The reported columns except the first of each of `random_terms`, whose columns sum to 1."""
        first_columns = [term.columns.start for term in self.random_terms]
        return np.setdiff1d(self.reported_indices, first_columns) if first_columns else self.reported_indices

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The reported coefficients' names."""
        return (
            self.columns
            if self.retained_indices is None
            else tuple(self.columns[j] for j in self.retained_indices)
        )

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """Every term, in the order of the columns."""
        covered = {j for term in self.compound_terms for j in term.columns}
        single_column_terms = (
            Term(name, range(j, j + 1)) for j, name in enumerate(self.columns) if j not in covered
        )
        return tuple(
            sorted((*self.compound_terms, *single_column_terms), key=lambda term: term.columns.start)
        )

    @cached_property
    def _columns_by_name(self) -> dict[str, range]:
        columns = {name: range(j, j + 1) for j, name in enumerate(self.columns)}
        terms = {term.name: term.columns for term in self.compound_terms}
        factors = {match[1]: terms[name] for name in terms if (match := _match_single_factor(name))}
        return factors | columns | terms

    def apply_contrast(self, intercepts: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """Return the reported intercepts and (p, targets) slopes, from those of the design columns."""
        if self.contrast is None:
            return intercepts, slopes
        coefficients = self.contrast @ np.vstack([intercepts, slopes])
        return coefficients[0], coefficients[1:]

    def locate_columns(self, keys: Iterable[str | int], option_name: str) -> list[int]:
        """Return the design columns of `keys`, which are names or positions among the terms.

        An integer that equals a column label, such as a wavelength, is treated as a name.
        """
        indices: list[int] = []
        for key in keys:
            is_integer = isinstance(key, int | np.integer) and not isinstance(key, bool)
            if (self.labels or not is_integer) and (columns := self._find_columns(str(key))) is not None:
                indices.extend(columns)
            elif is_integer:
                term_count, index = len(self.terms) if self.compound_terms else self.column_count, int(key)
                if not -term_count <= index < term_count:
                    raise InputError(
                        Option(option_name),
                        f" names position {key}, but there are only {term_count} predictors.",
                    )
                indices.extend(self.terms[index].columns if self.compound_terms else [index % term_count])
            else:
                enclosing_terms = [term.name for term in self.compound_terms if f"({key}" in term.name]
                hint = (
                    f" Did you mean {enclosing_terms[0]!r}?"
                    if enclosing_terms
                    else format_suggestion(key, self._columns_by_name)
                )
                raise InputError(Option(option_name), f" names {key!r}, which is not a predictor.{hint}")
        return indices

    def _find_columns(self, name: str) -> range | None:
        """Return the columns of `name`, or else those of the only name that normalizes to the same string."""
        matched_name = (
            name
            if name in self._columns_by_name
            else self._names_by_normalized_name.get(normalize_name(name))
        )
        return None if matched_name is None else self._columns_by_name[matched_name]

    @cached_property
    def _names_by_normalized_name(self) -> dict[str, str | None]:
        return map_normalized_names(self._columns_by_name)
