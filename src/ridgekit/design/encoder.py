"""Encode table rows as rows of a design matrix, identically for training and for prediction."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.backend.lazy import cached_property
from ridgekit.backend.resources import require_memory
from ridgekit.backend.text import format_count
from ridgekit.datasets.columns import ColumnStack
from ridgekit.datasets.layout import INTERCEPT, Layout
from ridgekit.design.coding import TermCoding
from ridgekit.design.encoder_serialization import parse_encoder_fields, require_valid, serialize_variables
from ridgekit.design.expressions import iter_input_columns
from ridgekit.design.inputs import find_non_finite_in_frame
from ridgekit.design.missing_values import count_missing
from ridgekit.design.new_rows import NewRows
from ridgekit.design.splines import evaluate_b_splines
from ridgekit.design.variables import Entry, Variable
from ridgekit.errors import InputError, NonFiniteError
from ridgekit.io.cells import Kind
from ridgekit.io.columns import Array
from ridgekit.io.frame import Frame
from ridgekit.io.names import deduplicate_names
from ridgekit.io.sources import open_table
from ridgekit.io.typed_frames import iter_typed_frames

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MIN_SPARSE_COLUMNS = 256
"""The minimum column count at which a design may be sparse."""


def list_input_columns(names: Sequence[str], variables: Mapping[str, Variable]) -> list[str]:
    """Return the distinct table columns that the variables or columns in `names` depend on."""
    if not variables:
        return list(dict.fromkeys(names))
    columns_by_name = (
        iter_input_columns(variables[name].expression) if name in variables else (name,) for name in names
    )
    return list(dict.fromkeys(chain.from_iterable(columns_by_name)))


@dataclass(frozen=True, eq=False)
class Encoder:
    """Terms are tuples of names. A name is a key of `variables`, or else a column that is used unchanged."""

    terms: tuple[tuple[str, ...], ...]
    variables: Mapping[str, Variable]
    kinds: Mapping[str, Kind]
    """The columns that hold dates or labels. All others hold numbers."""
    responses: tuple[str, ...]
    intercept: bool
    coding: str
    conventions: Mapping[str, Any] = field(default_factory=dict)
    """How the training table was read, such as its decimal mark and its spellings of missing."""
    offsets: Mapping[str, Variable] = field(default_factory=dict)
    has_external_offset: bool = False
    """Whether the offset was passed as an array, so that prediction requires one too."""
    imputes: bool = False
    imputation_means: Mapping[str, float] = field(default_factory=dict)
    """If the model imputes, the training mean of each numeric column."""
    imputed_columns: tuple[str, ...] = ()
    """The numeric columns that are main effects and had missing values in the training rows."""
    classes: tuple[str, ...] = ()
    penalized_factors: tuple[str, ...] = ()
    """The factors whose levels are all drawn from one prior, as a new level would be."""
    is_positional: bool = False
    """Whether the model was fitted to an array."""
    response_variables: Mapping[str, Variable] = field(default_factory=dict)
    """The responses that the formula computes from columns, such as log(y) or y == "case"."""

    @cached_property
    def predictors(self) -> list[str]:
        """The table columns that the terms depend on."""
        return list_input_columns(list(chain.from_iterable(self.terms)), self.variables)

    @cached_property
    def inputs(self) -> list[str]:
        """The columns that prediction needs."""
        offsets = list_input_columns(list(self.offsets), self.offsets)
        return list(dict.fromkeys(self.predictors + offsets)) if offsets else self.predictors

    @cached_property
    def numeric_inputs(self) -> list[str]:
        """The predictors that are used other than as a factor."""
        factors = {name for name, variable in self.variables.items() if variable.has_levels}
        return list_input_columns(
            [name for name in chain.from_iterable(self.terms) if name not in factors], self.variables
        )

    @property
    def means(self) -> Array:
        return np.array([self.imputation_means.get(name, np.nan) for name in self.numeric_inputs])

    @cached_property
    def is_identity(self) -> bool:
        """Whether every term is one untransformed numeric column."""
        return not self.variables and set(map(len, self.terms)) == {1}

    @cached_property
    def _coding(self) -> TermCoding:
        return TermCoding(self.terms, self.variables, self.intercept)

    @cached_property
    def layout(self) -> Layout:
        if self.is_identity:
            layout = Layout(len(self.terms), tuple(deduplicate_names(self.predictors, [INTERCEPT])))
        else:
            layout = self._coding.build_layout(full=self.coding == "full")
        if not self.imputed_columns:
            return layout
        if self.is_identity:
            indices = {term: j for j, term in enumerate(self.terms)}
        else:
            indices = {(name,): self._get_term_columns((name,)).start for name in self.imputed_columns}
        return replace(layout, imputed_indices=tuple(indices[name,] for name in self.imputed_columns))

    @cached_property
    def is_sparse(self) -> bool:
        """Whether to build a sparse design.

        Per row, dense cross-products cost p² operations. Sparse ones cost nnz², each about 200 times slower.
        """
        if self.is_identity or self._coding.column_count < MIN_SPARSE_COLUMNS:
            return False
        nonzero_counts = {name: variable.nonzero_count for name, variable in self.variables.items()}
        nonzeros_per_row = sum(np.prod([nonzero_counts.get(name, 1) for name in term]) for term in self.terms)
        return bool(self._coding.column_count > 14 * nonzeros_per_row)

    def to_dict(self) -> dict[str, Any]:
        """Return JSON data, without training rows. The keys are fixed by the model file format."""
        return {
            "terms": [list(term) for term in self.terms],
            "variables": serialize_variables(self.variables),
            "kinds": dict(self.kinds),
            "responses": list(self.responses),
            "intercept": self.intercept,
            "coding": self.coding,
            "conventions": dict(self.conventions),
            "offsets": serialize_variables(self.offsets),
            "offset_apart": self.has_external_offset,
            "imputes": self.imputes,
            "fills": dict(self.imputation_means),
            "imputed": list(self.imputed_columns),
            "classes": list(self.classes),
            "penalised_factors": list(self.penalized_factors),
            "by_position": self.is_positional,
            "response_variables": serialize_variables(self.response_variables),
        }

    @classmethod
    def from_dict(cls, data: object) -> Encoder:
        """Invert `to_dict`. Raise ModelFileError if `data` is invalid."""
        fields = parse_encoder_fields(data)
        encoder = cls(
            terms=fields["terms"],
            variables=fields["variables"],
            kinds=fields["kinds"],
            responses=fields["responses"],
            intercept=fields["intercept"],
            coding=fields["coding"],
            conventions=fields["conventions"],
            offsets=fields["offsets"],
            has_external_offset=fields["offset_apart"],
            imputes=fields["imputes"],
            imputation_means=fields["fills"],
            imputed_columns=fields["imputed"],
            classes=fields["classes"],
            penalized_factors=fields["penalised_factors"],
            is_positional=fields["by_position"],
            response_variables=fields["response_variables"],
        )
        require_valid(
            set(encoder.imputation_means) == set(encoder.numeric_inputs if encoder.imputes else ()), "fills"
        )
        require_valid(encoder.is_identity or encoder._coding.is_retained.any(), "levels")
        return encoder

    @classmethod
    def from_numeric_columns(cls, names: Sequence[str], is_positional: bool = False) -> Encoder:
        """Return the encoder that passes the numeric columns `names` through unchanged."""
        return cls(tuple((name,) for name in names), {}, {}, (), True, "full", is_positional=is_positional)

    def with_fields(self, **changes: Any) -> Encoder:
        """Return a copy with `changes`, keeping the cached properties. `changes` must not affect those."""
        encoder = replace(self, **changes)
        vars(encoder).update(vars(self) | changes)
        return encoder

    def with_fit_settings(self, penalty_factors: Array | None, conventions: Mapping[str, Any]) -> Encoder:
        """Return a copy with `conventions`, and with the `penalized_factors` implied by `penalty_factors`."""
        is_full_coding = self.coding == "full"
        penalized = [
            name
            for name, variable in self.variables.items()
            if variable.transform == "random" or (is_full_coding and variable.has_levels)
        ]
        if penalized and penalty_factors is not None:
            factor_terms = (term for term in self.terms if not set(term).isdisjoint(penalized))
            unpenalized_names = {
                name
                for term in factor_terms
                if not penalty_factors[self._get_term_columns(term)].all()
                for name in term
            }
            penalized = [name for name in penalized if name not in unpenalized_names]
        return self.with_fields(penalized_factors=tuple(penalized), conventions=conventions)

    def _get_term_columns(self, term: tuple[str, ...]) -> range:
        columns, is_retained = self._coding.term_columns[term], self._coding.is_retained
        return (
            columns
            if self.coding == "full"
            else range(int(is_retained[: columns.start].sum()), int(is_retained[: columns.stop].sum()))
        )

    def evaluate_spline_grid(self, name: str, point_count: int = 200) -> tuple[Array, Array]:
        """Return an even grid over the training range of the spline `name`, and its basis on that grid."""
        knots = self.variables[name].knots
        grid, basis = np.linspace(knots[0], knots[-1], point_count), np.zeros((point_count, len(knots) + 2))
        first_indices, splines = evaluate_b_splines(grid, knots)
        np.put_along_axis(basis, first_indices[:, None] + np.arange(4), splines.T, axis=1)
        return grid, basis

    def compute_offset(self, frame: Frame) -> Array | None:
        """Return the sum of the offsets for each row of `frame`, or None if there are none."""
        return (
            np.sum([variable.compute_values(name, frame) for name, variable in self.offsets.items()], axis=0)
            if self.offsets
            else None
        )

    def encode_rows(self, data: Any) -> Iterator[NewRows]:
        """Yield the design of `data` in chunks, omitting the rows that cannot be predicted."""
        table = open_table(data, conventions=self.conventions)
        for frame in iter_typed_frames(table, self.inputs, self.kinds):
            row_count, is_retained = frame.row_count, np.ones(frame.row_count, bool)
            missing_counts, warning = dict[str, int](), None
            if non_finite := find_non_finite_in_frame(frame, self.inputs):
                count_missing(non_finite, is_retained, frame.describe_row)  # raises for an infinite value
                if self.imputes:  # only an offset cannot be imputed
                    offset_inputs = list_input_columns(list(self.offsets), self.offsets)
                    non_finite = [entry for entry in non_finite if entry[0][0] in offset_inputs]
                missing, missing_counts = count_missing(non_finite, is_retained, frame.describe_row)
                is_retained = missing == 0
                frame = (
                    frame.select_rows(np.flatnonzero(is_retained), self.inputs) if missing_counts else frame
                )
            codes = self._encode_factors(frame)
            if unseen_masks := {name: indices < 0 for name, indices in codes.items() if (indices < 0).any()}:
                is_dropped = np.zeros(frame.row_count, bool)
                for name in unseen_masks.keys() - set(self.penalized_factors):
                    is_dropped |= unseen_masks[name]
                warning = self._format_unseen_warning(frame, unseen_masks, is_dropped)
                is_retained[np.flatnonzero(is_retained)[is_dropped]] = False
                frame = frame.select_rows(np.flatnonzero(~is_dropped), self.inputs)
                codes = {name: indices[~is_dropped] for name, indices in codes.items()}
            x, squares = self._build_design(frame, codes)
            retained_indices = None if frame.row_count == row_count else np.flatnonzero(is_retained)
            yield NewRows(
                x, row_count, retained_indices, self.compute_offset(frame), squares, missing_counts, warning
            )

    def _format_unseen_warning(
        self, frame: Frame, unseen_masks: Mapping[str, Array], is_dropped: Array
    ) -> str:
        name = min(unseen_masks, key=self.penalized_factors.__contains__)
        prior_mean_count = int((np.any([*unseen_masks.values()], axis=0) & ~is_dropped).sum())
        sentences = [
            self.variables[name].describe_unseen_level(name, frame, int(unseen_masks[name].argmax()))
        ]
        if is_dropped.any():
            sentences.append(
                f"There is no prediction for {format_count(is_dropped.sum(), 'row')} with such a level."
            )
        if prior_mean_count:
            sentences.append(
                f"In {format_count(prior_mean_count, 'row')}, a new level is given the prior mean "
                "of its factor's levels."
            )
        return " ".join(sentences)

    def _encode_factors(self, frame: Frame) -> dict[str, Array]:
        return {
            name: variable.encode_levels(name, frame)
            for name, variable in self.variables.items()
            if variable.has_levels
        }

    def build_matrix(self, frame: Frame) -> Array | ColumnStack | csr_array:
        """Return the design matrix of `frame`, which holds screened training rows."""
        codes = self._encode_factors(frame)
        for name, indices in codes.items():
            if (indices < 0).any():
                raise InputError(
                    self.variables[name].describe_unseen_level(name, frame, int(indices.argmin()))
                )
        return self._build_design(frame, codes)[0]

    def _build_design(self, frame: Frame, codes: Mapping[str, Array]) -> tuple[Any, dict[range, Array]]:
        """Return the design matrix, and the squared entries of unseen levels as `NewRows` stores them."""
        if self.imputation_means:
            incomplete_names = [
                names[0] for names, *_ in find_non_finite_in_frame(frame, [*self.imputation_means])
            ]
            columns = ((name, frame.get_numbers(name)) for name in incomplete_names)
            frame = frame.with_columns(
                {
                    name: np.where(np.isnan(values), np.float64(self.imputation_means[name]), values)
                    for name, values in columns
                }
            )
        if self.is_identity:
            return frame.get_matrix(self.predictors), {}
        variable_entries: dict[str, list[Entry]] = {
            name: [(np.maximum(codes[name], 0), None)]
            if name in codes
            else variable.compute_entries(name, frame)
            for name, variable in self.variables.items()
        }
        require_memory(
            8.0 * frame.row_count * self._interaction_column_count,
            "The design",
            "Give a file's path, which is streamed.",
        )
        entries = [self._compute_term_entries(term, variable_entries, frame) for term in self.terms]
        squares = {}
        unseen_masks = {name: indices < 0 for name, indices in codes.items() if (indices < 0).any()}
        for j, term in enumerate(self.terms if unseen_masks else ()):
            if masks := [unseen_masks[name] for name in term if name in unseen_masks]:
                is_unseen = np.any(masks, axis=0)
                values = [np.asarray(1.0 if v is None else v, np.float64) for _, v in entries[j]]
                squares[self._get_term_columns(term)] = is_unseen * sum(v**2 for v in values)
                entries[j] = [
                    (indices, v * ~is_unseen) for (indices, _), v in zip(entries[j], values, strict=True)
                ]
        x = (
            self._assemble_sparse(entries, frame.row_count)
            if self.is_sparse
            else self._assemble_dense(entries)
        )
        return x, squares

    @cached_property
    def _interaction_column_count(self) -> int:
        term_columns = self._coding.term_columns
        return sum(1 if self.is_sparse else len(term_columns[term]) for term in self.terms if len(term) > 1)

    def _compute_term_entries(
        self, term: tuple[str, ...], variable_entries: Mapping[str, list[Entry]], frame: Frame
    ) -> list[Entry]:
        """Return the row-wise Kronecker product of the variables of `term`."""
        entries, *remaining_entries = (
            variable_entries.get(name) or [(0, frame.get_numbers(name))] for name in term
        )
        stride = self._coding.sizes.get(term[0], 1)
        for name, next_entries in zip(term[1:], remaining_entries, strict=True):
            entries = [
                (i + stride * j, _multiply_entries(u, v, term, frame))
                for j, v in next_entries
                for i, u in entries
            ]
            stride *= self._coding.sizes.get(name, 1)
        return entries

    def _assemble_dense(self, entries: list[list[Entry]]) -> ColumnStack:
        columns: list[Any] = []
        for column_range, term_entries in zip(self._coding.term_columns.values(), entries, strict=True):
            if isinstance(term_entries[0][0], int):
                columns += [values for _, values in term_entries]
                continue
            rows = np.arange(np.size(term_entries[0][0]))
            block = np.zeros(
                (len(column_range), len(rows)), dtype=bool if term_entries[0][1] is None else np.float64
            )
            for indices, values in term_entries:
                block[indices, rows] = True if values is None else values
            columns.extend(block)
        if self.coding == "treatment":
            columns = list(compress(columns, self._coding.is_retained))
        return ColumnStack(columns)

    def _assemble_sparse(self, entries: list[list[Entry]], row_count: int) -> csr_array:
        from scipy.sparse import csr_array

        column_ranges = self._coding.term_columns.values()
        flat_entries = [
            (columns.start, *entry)
            for columns, term_entries in zip(column_ranges, entries, strict=True)
            for entry in term_entries
        ]
        index_type = np.int32 if row_count * len(flat_entries) < 2**31 else np.int64
        indices, data = (
            np.empty((row_count, len(flat_entries)), index_type),
            np.empty((row_count, len(flat_entries))),
        )
        for j, (start, offsets, values) in enumerate(flat_entries):
            indices[:, j], data[:, j] = start + offsets, 1.0 if values is None else values
        row_starts = np.arange(row_count + 1, dtype=index_type) * len(flat_entries)
        matrix = csr_array(
            (data.ravel(), indices.ravel(), row_starts), shape=(row_count, self._coding.column_count)
        )
        matrix.sort_indices()
        return matrix[:, np.flatnonzero(self._coding.is_retained)] if self.coding == "treatment" else matrix


def _multiply_entries(u: Array | None, v: Array | None, term: tuple[str, ...], frame: Frame) -> Array | None:
    """Return u·v, where None represents 1. Raise NonFiniteError on overflow."""
    if u is None or v is None:
        return v if u is None else u
    with np.errstate(all="ignore"):
        product = np.multiply(u, v, dtype=np.float64)
    if not np.isfinite(product).all():
        row_description = frame.describe_row(int(np.isfinite(product).argmin()))
        raise NonFiniteError(f"{':'.join(term)!r} overflows in {row_description}. Rescale its columns.")
    return product
