"""The variables that terms are products of: a transformed column, a polynomial, a spline or a factor."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from typing import Literal

import numpy as np

from ridgekit.backend.lazy import cached_property
from ridgekit.backend.text import format_list, format_suggestion
from ridgekit.design.expressions import (
    Expression,
    evaluate_expression,
    iter_input_columns,
    iter_label_columns,
)
from ridgekit.design.polynomials import evaluate_orthonormal_polynomials
from ridgekit.design.splines import evaluate_b_splines
from ridgekit.errors import InputError, NonFiniteError
from ridgekit.io.columns import Array, Categorical, fold_level, format_level, to_categorical
from ridgekit.io.frame import Frame

Transform = Literal["number", "factor", "powers", "poly", "scale", "center", "spline", "random"]

Entry = tuple[Array | int, Array | None]
"""One non-zero in each row: its column within a variable or a term, and its value (None for 1)."""

MAX_DEGREE = 20
MISSING_LEVEL = "(missing)"


@dataclass(frozen=True)
class Variable:
    """An expression, its transform into design columns, and the parameters learned from the training rows."""

    expression: Expression
    transform: Transform = "number"
    degree: int = 1
    levels: tuple[str, ...] = ()
    """A factor's levels, the baseline first. Before they are learned, only the `ref` argument, if any."""
    centers: tuple[float, ...] = ()
    norms: tuple[float, ...] = ()
    knots: tuple[float, ...] = ()
    """A spline's knots. Before they are learned, placeholders that give the knot count."""

    @property
    def has_levels(self) -> bool:
        return self.transform in ("factor", "random")

    @property
    def is_crossed(self) -> bool:
        """Whether its levels are combinations of the levels of several columns, joined by colons."""
        return isinstance(self.expression, tuple) and self.expression[0] == ":"

    @property
    def label_columns(self) -> set[str]:
        """The input columns that are read as labels. Any others must hold numbers."""
        return set(iter_label_columns(self.expression) if self.has_levels else ())

    @property
    def is_learned(self) -> bool:
        """Whether the transform has parameters that depend on all training rows."""
        return self.transform not in ("number", "powers")

    @property
    def column_count(self) -> int:
        return len(self.levels) if self.has_levels else len(self.knots) + 2 if self.knots else self.degree

    @property
    def nonzero_count(self) -> int:
        """The number of its design columns that are nonzero in each row."""
        return 4 if self.knots else self.degree

    def list_column_names(self, name: str) -> list[str]:
        if self.transform in ("number", "scale", "center"):
            return [name]
        return [f"{name}[{label}]" for label in self.levels or range(1, self.column_count + 1)]

    def compute_values(self, name: str, frame: Frame) -> Array:
        """Return the values of `expression`. They are NaN only where an input column has a missing value."""
        return self._require_finite(evaluate_expression(self.expression, frame.get_numbers), name, frame)

    def _require_finite(self, values: Array, name: str, frame: Frame) -> Array:
        """Return `values`. Raise NonFiniteError if one is not finite and its inputs are not missing."""
        if np.isfinite(values).all():
            return values
        columns = {
            column_name: frame.get_numbers(column_name) for column_name in iter_input_columns(self.expression)
        }
        if (is_undefined := ~np.isfinite(values) & ~np.isnan([*columns.values()]).any(axis=0)).any():
            row = int(is_undefined.argmax())
            inputs = [f"{column_name} is {column[row]:g}" for column_name, column in columns.items()]
            raise NonFiniteError(
                f"{name!r} is not a finite number in {frame.describe_row(row)}, where {format_list(inputs)}. "
                "Change the transform, or remove the row."
            )
        return values

    def compute_entries(self, name: str, frame: Frame) -> list[Entry]:
        """Return the nonzero design entries of a variable that is not a factor."""
        x = self.compute_values(name, frame)
        if self.transform == "number":
            return [(0, x)]
        first_indices: Array | int = 0
        columns: Iterable[Array]
        with np.errstate(all="ignore"):
            if self.transform == "spline":
                first_indices, columns = evaluate_b_splines(x, self.knots)
            elif self.transform == "center":
                columns = [x - self.centers[0]]
            elif self.transform == "scale":
                columns = [(x - self.centers[0]) * (np.sqrt(1 - self.norms[0] ** -2) / self.norms[1])]
            elif self.transform == "poly":
                columns = evaluate_orthonormal_polynomials(x, self.centers, self.norms)
            else:
                columns = [x ** (power + 1) for power in range(self.degree)]
        return [
            (first_indices + j, self._require_finite(column, name, frame)) for j, column in enumerate(columns)
        ]

    def read_labels(self, name: str, frame: Frame, is_response: bool = True) -> Categorical:
        """Return the values of `expression` as labels, which may be missing."""
        match self.expression:
            case str(column):
                return to_categorical(frame.get_column(column))
            case (":", outer, inner):
                return _cross_factors(*(Variable(part).read_levels(name, frame) for part in (outer, inner)))
            case (operator, str(column), (label,)):
                return compare_labels(to_categorical(frame.get_column(column)), operator, label, is_response)
        return to_categorical(self.compute_values(name, frame))

    def read_levels(self, name: str, frame: Frame) -> Categorical:
        """Return each row's level, with `MISSING_LEVEL` for a missing value."""
        column = self.read_labels(name, frame, is_response=False)
        if not len(column) or column.codes.min() >= 0:
            return column
        codes = np.where(column.codes < 0, len(column.levels), column.codes)
        return replace(column, codes=codes, levels=[*column.levels, MISSING_LEVEL])

    def with_levels(self, name: str, levels: list[str]) -> Variable:
        """Return a copy with `levels`, of which the `ref` argument, if any, is moved to the front."""
        index = replace(self, levels=tuple(levels)).get_level_index(self.levels[0]) if self.levels else 0
        if index < 0:
            raise InputError(
                f"{name!r} has no level {self.levels[0]!r}. Its levels are {format_list(levels)}."
            )
        return replace(self, levels=(levels[index], *levels[:index], *levels[index + 1 :]))

    def _parse_level(self, level: str) -> object:
        return tuple(map(parse_level, level.split(":"))) if self.is_crossed else parse_level(level)

    @cached_property
    def _indices_by_level(self) -> dict[str, int]:
        return {level: j for j, level in enumerate(self.levels)}

    @cached_property
    def _indices_by_value(self) -> dict[object, int]:
        indices: dict[object, int] = {}
        for j, value in enumerate(map(self._parse_level, map(format_level, self.levels))):
            indices[value] = -1 if value in indices else j
        return indices

    def get_level_index(self, level: str) -> int:
        """Return the index of `level`, or −1. Libraries differ, so 1.0 and True also match "1" and "TRUE"."""
        index = self._indices_by_level.get(level)
        return self._indices_by_value.get(self._parse_level(level), -1) if index is None else index

    def encode_levels(self, name: str, frame: Frame) -> Array:
        """Return each row's index in `levels`, or −1 for an unseen level."""
        column = self.read_levels(name, frame)
        return np.array([self.get_level_index(level) for level in column.levels], dtype=np.intp)[column.codes]

    def describe_unseen_level(self, name: str, frame: Frame, row: int) -> str:
        """Return the message for a `row` whose level is not in `levels`."""
        column = self.read_levels(name, frame)
        level = column.levels[column.codes[row]]
        hint = (
            format_suggestion(level, self.levels[:10_000]) or f" Its levels are {format_list(self.levels)}."
        )
        return f"{name!r} is {level!r} in {frame.describe_row(row)}, a level that the fit has not seen.{hint}"


def _cross_factors(outer: Categorical, inner: Categorical) -> Categorical:
    """Return the observed combinations of two factors. Escaping keeps "a:b" × "c" apart from "a" × "b:c"."""
    cells, codes = np.unique(outer.codes * len(inner.levels) + inner.codes, return_inverse=True)
    suffixes = [re.sub(r"[\\:]", r"\\\g<0>", level) for level in inner.levels]
    pairs = (divmod(cell, len(suffixes)) for cell in cells.tolist())
    return Categorical(codes, [f"{outer.levels[i]}:{suffixes[j]}" for i, j in pairs])


def compare_labels(column: Categorical, operator: str, label: str, is_response: bool = True) -> Categorical:
    """Return `column` == `label`, or != according to `operator`, with the levels False and True.

    The classes of a response must differ by more than case or form. Levels such as "Aa" and "aa" need not.
    """
    for level in column.get_observed_levels() if is_response else ():
        if fold_level(level) == fold_level(label) and parse_level(level) != parse_level(label):
            raise InputError(
                f"The response has the label {level!r}, which differs from the formula's {label!r} only in "
                "letter case or form. Use one spelling in both, or compute the event as a column."
            )
    results = [(parse_level(level) == parse_level(label)) == (operator == "==") for level in column.levels]
    return Categorical(np.array([*results, -1], np.intp)[column.codes], ["False", "True"])


def parse_level(level: str) -> Decimal | str:
    """Return `level` as a number if it parses as one, and otherwise unchanged."""
    try:
        number = Decimal({"true": "1", "false": "0"}.get(level.lower(), level))
    except InvalidOperation:
        return level
    return number if number.is_finite() and "_" not in level else level


def sort_levels(levels: Iterable[str], is_crossed: bool = False) -> list[str]:
    """Sort `levels`: numbers by value, then strings case-insensitively, and `MISSING_LEVEL` last.

    If `is_crossed`, each level is a combination, which is sorted by each of its parts in turn.
    """

    def get_sort_key(level: str) -> tuple[bool, Decimal | str, str]:
        value = parse_level(level)
        return (True, value.casefold(), level.swapcase()) if isinstance(value, str) else (False, value, level)

    return sorted(
        levels,
        key=lambda level: (
            level == MISSING_LEVEL,
            *map(get_sort_key, level.split(":") if is_crossed else [level]),
        ),
    )
