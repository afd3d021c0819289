"""Map terms to design columns, and the full design, which has every level, to treatment coding.

Within a term the first variable varies fastest, as in R. A factor loses its baseline in a term when the
rest of that term is already spanned by an earlier one (Chambers and Hastie, Statistical Models in S).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import reduce
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.datasets.layout import INTERCEPT, Layout, Term
from ridgekit.design.splines import compute_greville_abscissae
from ridgekit.design.variables import Variable
from ridgekit.errors import TooLargeError
from ridgekit.io.columns import Array
from ridgekit.io.names import deduplicate_names

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_DESIGN_COLUMNS = 2_000_000

Names = tuple[str, ...]


class TermCoding:
    """The columns of the full design, in which every factor has all its levels."""

    def __init__(self, terms: tuple[Names, ...], variables: Mapping[str, Variable], intercept: bool) -> None:
        self.terms, self.variables = terms, variables
        self.factors = {name for name, variable in variables.items() if variable.transform == "factor"}
        self.sizes = {name: variable.column_count for name, variable in variables.items()}
        self.term_columns: dict[Names, range] = {}
        self.column_count = 0
        for term in terms:
            self.term_columns[term] = range(
                self.column_count, self.column_count + math.prod(self._get_shape(term))
            )
            self.column_count = self.term_columns[term].stop
            if self.column_count > MAX_DESIGN_COLUMNS:
                raise TooLargeError(
                    f"With {':'.join(term)!r} the design has more than {MAX_DESIGN_COLUMNS:,} columns. "
                    "Use fewer levels."
                )
        self.is_retained = np.ones(self.column_count, dtype=bool)
        self.spanning_terms: dict[Names, dict[Names, Names]] = {}
        """For each term with a factor: those of its margins that an earlier term spans, and that term."""
        terms_by_numeric_variables: dict[frozenset[str], list[Names]] = {
            frozenset(): [()] if intercept else []
        }
        for term in terms if self.factors else ():
            earlier_terms = terms_by_numeric_variables.setdefault(frozenset(term) - self.factors, [])
            if not self.factors.isdisjoint(term):
                self._drop_baselines(term, earlier_terms)
            earlier_terms.append(term)

    def _get_shape(self, term: Names) -> list[int]:
        return [self.sizes.get(name, 1) for name in term]

    def _compute_cell_indices(self, term: Names) -> dict[str, Array]:
        """Return the level index, or power index, of each variable in each column of `term`."""
        shape = self._get_shape(term)
        return dict(zip(term, np.unravel_index(np.arange(math.prod(shape)), shape, order="F"), strict=True))

    def _drop_baselines(self, term: Names, earlier_terms: list[Names]) -> None:
        """Update `is_retained` for `term`. `earlier_terms` are those with the same numeric variables."""
        columns, cells = self.term_columns[term], self._compute_cell_indices(term)
        is_retained = self.is_retained[columns.start : columns.stop]
        spanning_terms = self.spanning_terms[term] = {}
        factors = tuple(name for name in term if name in self.factors)
        for factor in factors:
            margin = set(term) - {factor}
            spanning_term = next((other for other in earlier_terms if margin.issubset(other)), None)
            if spanning_term is not None:
                spanning_terms[factor,] = spanning_term
                is_retained &= cells[factor] > 0
        if not spanning_terms and earlier_terms:
            # As in y ~ a:b, the cells sum to a column that is already spanned. R gives NA for the last one.
            spanning_terms[factors] = earlier_terms[0]
            is_retained &= ~np.all([cells[name] == self.sizes[name] - 1 for name in factors], axis=0)

    def build_layout(self, full: bool) -> Layout:
        """Return the layout of the full design if `full`, and otherwise that of treatment coding."""
        labels: list[str] = []
        compound_terms = []
        for term in self.terms:
            start, columns = len(labels), self.term_columns[term]
            variable_labels = [
                self.variables[variable_name].list_column_names(variable_name)
                if variable_name in self.variables
                else [variable_name]
                for variable_name in reversed(term)
            ]
            cells = [":".join(reversed(cell)) for cell in product(*variable_labels)]
            labels += (
                cells
                if full
                else [cell for cell, j in zip(cells, columns, strict=True) if self.is_retained[j]]
            )
            if labels[start:] not in ([], [name := ":".join(term)]):
                transforms = {
                    self.variables[variable_name].transform
                    for variable_name in term
                    if variable_name in self.variables
                }
                kind: Any = (
                    "spline" if "spline" in transforms else "random" if "random" in transforms else "plain"
                )
                has_shared_scale = kind != "plain" or (full and term in self.spanning_terms)
                abscissae = compute_greville_abscissae(self.variables[name].knots) if kind == "spline" else ()
                compound_terms.append(
                    Term(name, range(start, len(labels)), has_shared_scale, kind, tuple(abscissae))
                )
        unique_labels = tuple(
            deduplicate_names(labels, [INTERCEPT, *dict.fromkeys(term.name for term in compound_terms)])
        )
        if not full or self.is_retained.all():
            return Layout(len(labels), unique_labels, tuple(compound_terms))
        return Layout(
            len(labels),
            unique_labels,
            tuple(compound_terms),
            np.flatnonzero(self.is_retained),
            self._build_contrast(),
        )

    def _build_contrast(self) -> csr_array:
        """Return the matrix C for which [1, X] = [1, X[:, is_retained]] C.

        A dropped column is a margin minus the other cells of that margin, and the margin is a sum of an
        earlier term's columns. Each such rule is one column of a square matrix S with [1, X] = [1, X] S.
        Rules refer to columns with fewer baselines or to earlier terms, so the powers of S converge to C.
        """
        from scipy import sparse

        retained_indices = np.flatnonzero(np.r_[True, self.is_retained])
        entries = [(retained_indices, retained_indices, np.ones(len(retained_indices)))]
        for term, spanning_terms in self.spanning_terms.items():
            columns, cells = np.array(self.term_columns[term]) + 1, self._compute_cell_indices(term)
            is_pending = ~self.is_retained[columns - 1]
            for summed_factors, spanning_term in spanning_terms.items():
                margin_names = [name for name in term if name not in summed_factors]
                is_dropped = (
                    is_pending & (cells[summed_factors[0]] == 0) if len(summed_factors) == 1 else is_pending
                )
                is_pending = is_pending & ~is_dropped
                margins = self._compute_margin_indices(term, margin_names)
                dropped_by_margin = np.zeros(margins.max() + 1, dtype=np.intp)
                dropped_by_margin[margins[is_dropped]] = columns[is_dropped]
                spanning_columns = (
                    np.array(self.term_columns[spanning_term]) + 1
                    if spanning_term
                    else np.zeros(1, dtype=np.intp)
                )
                for rows, targets, sign in (
                    (
                        spanning_columns,
                        dropped_by_margin[self._compute_margin_indices(spanning_term, margin_names)],
                        1.0,
                    ),
                    (columns[~is_dropped], dropped_by_margin[margins[~is_dropped]], -1.0),
                ):
                    entries.append(
                        (rows[targets > 0], targets[targets > 0], np.full((targets > 0).sum(), sign))
                    )
        rows, columns, signs = map(np.concatenate, zip(*entries, strict=True))
        substitution = sparse.csr_array(
            (signs, (rows, columns)), shape=(self.column_count + 1, self.column_count + 1)
        )
        while substitution[np.flatnonzero(~self.is_retained) + 1].count_nonzero():
            substitution = substitution @ substitution
        return substitution[retained_indices]

    def _compute_margin_indices(self, term: Names, margin_names: list[str]) -> Array:
        """Return the flat index of each column of `term` in the cross of the variables `margin_names`."""
        cells = self._compute_cell_indices(term) if term else {}
        start = np.zeros(math.prod(self._get_shape(term)), dtype=np.intp)
        return reduce(lambda index, name: index * self.sizes.get(name, 1) + cells[name], margin_names, start)
