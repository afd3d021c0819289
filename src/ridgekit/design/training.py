"""The transformation of training data into blocks of a design matrix.

Training data arrives in chunks: a whole array or table, row ranges of a file, Dask partitions or a stream's
batches. Each chunk is screened for missing values. Statistics of all rows, such as factor levels, are
computed per chunk and merged. Then each chunk is encoded as a `Block`. Every record here can be pickled and
sent to a worker.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    is_on_device,
    select_along_axis,
    to_device,
    to_host,
)
from ridgekit.backend.text import format_count, format_list
from ridgekit.datasets import Block, ColumnStack, Dataset
from ridgekit.datasets.layout import Layout
from ridgekit.design.inputs import (
    NonFiniteEntries,
    Roles,
    check_indexes,
    check_lengths,
    convert_roles,
    describe_row,
    find_non_finite_entries,
    find_non_finite_in_frame,
    get_response_names,
    has_numeric_dtype,
)
from ridgekit.design.missing_values import (
    RowCounts,
    compute_missing_mask,
    impute_means,
    select_rows,
)
from ridgekit.design.schema import Schema
from ridgekit.errors import InputError
from ridgekit.families import FAMILIES
from ridgekit.families.base import Family
from ridgekit.penalties.penalty import Penalty

if TYPE_CHECKING:
    from ridgekit.design.column_statistics import ColumnStatistics
    from ridgekit.design.encoder import Encoder
    from ridgekit.design.spec import ModelSpec
    from ridgekit.io.frame import Frame
    from ridgekit.io.table import Table

ScanResult: TypeAlias = "tuple[RowCounts, ColumnStatistics | None]"

_MAX_COPIED_CELLS = 2**17
"""Data up to this size is copied, so that the fit is unaffected if the caller modifies it later."""


@dataclass(eq=False)
class Chunk:
    """Consecutive rows of the user's data, beginning at row `start`."""

    x: Any
    """A `Frame` for a table, and otherwise the matrix of predictors."""
    roles: Roles
    start: int
    input_row_count: int
    retained_indices: Indices | None = None
    """The used rows, if screening dropped any. A matrix `x` still contains the dropped rows."""

    @property
    def row_count(self) -> int:
        return self.input_row_count if self.retained_indices is None else len(self.retained_indices)


@dataclass(frozen=True, eq=False)
class Design:
    """The transformation of each chunk of training data into a block."""

    spec: ModelSpec | None
    """None for an array."""
    layout: Layout
    """For a table, it is empty until `fit_encoder`."""
    responses: tuple[str, ...]
    vector: bool
    missing: str
    """A value of the option, or "auto": drop if that retains half of the usable rows, otherwise impute."""
    family_name: str | None = None
    separate_targets: bool = False
    """Whether a row in which only some responses are missing is retained, with NaN for those."""
    has_external_offset: bool = False
    """Whether an offset was given as values rather than as a column."""
    encoder: Encoder | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def from_roles(
        cls,
        spec: ModelSpec | None,
        data: Any,
        role_values: Roles,
        missing: str,
        family: str | None = None,
        separate_targets: bool = False,
    ) -> Design:
        """Return the unfitted design of a table with `spec`, or of the array `data`."""
        responses, vector = get_response_names(role_values["y"]) if "y" in role_values else ((), True)
        if spec is not None and spec.responses:
            if responses:
                raise InputError("The response is given twice: as y, and as a column of the table.")
            responses, vector = tuple(spec.responses), len(spec.responses) == 1
        layout = Layout(0 if spec else data.shape[1])
        separate_targets = separate_targets and len(responses) > 1
        return cls(
            spec, layout, responses, vector, missing, family, separate_targets, "offset" in role_values
        )

    @property
    def allows_classes(self) -> bool:
        return self.family_name not in (None, "gaussian")

    @property
    def family(self) -> Family:
        """The named family or, by default, the one that suits the response's classes."""
        class_count = len(self.encoder.classes) if self.encoder else 0
        default = "multinomial" if class_count > 2 else "binomial" if class_count else "gaussian"
        return FAMILIES.get(self.family_name or default, FAMILIES[default])

    @property
    def needs_statistics(self) -> bool:
        """Whether `ColumnStatistics` of all rows are required before any row can be encoded."""
        return self.missing == "impute" or (self.spec is not None and self.spec.needs_statistics)

    def can_have_class_labels(self, role_values: Roles) -> bool:
        """Return whether y is given as values that may be labels, which must be collected before encoding."""
        return self.allows_classes and "y" in role_values and not has_numeric_dtype(role_values["y"])

    def iter_chunks(self, data: Any, role_values: Roles, start: int | None = None) -> Iterator[Chunk]:
        """Yield the chunks of an opened table or a matrix. `start` is the first row of a Dask partition."""
        first_row = start or 0
        columns = convert_roles(role_values, first_row, self.allows_classes)
        if self.family_name == "auto" and hasattr(columns.get("y"), "codes") and not start:
            from ridgekit.design.responses import reject_numeric_text

            reject_numeric_text(self.responses[0], columns["y"])
        if self.spec is None:
            check_lengths(columns, data.shape[0], "X")
            yield Chunk(data, columns, first_row, data.shape[0])
            return
        check_indexes(data.index, role_values)
        frames, stop = self.spec.iter_frames(data), 0
        columns = {
            role: to_host(column) if is_on_device(column) else column for role, column in columns.items()
        }
        if isinstance(columns.get("y"), np.ndarray):
            columns["y"] = data.screen_values(self.responses, columns["y"])
        for frame in frames:
            begin, stop = stop, stop + frame.row_count
            if any(len(column) < stop for column in columns.values()):
                check_lengths(columns, stop + sum(remaining.row_count for remaining in frames), "The table")
            if start is not None:
                frame = replace(frame, describe_row=partial(describe_row, start=start + begin))
            roles = {role: column[begin:stop] for role, column in columns.items()}
            chunk = Chunk(frame, roles, first_row + begin, frame.row_count)
            has_weights = self.spec.weights or "weights" in roles
            if has_weights and self.spec.counts is None and self.responses and not chunk.start:
                self._check_weight_type(self.spec, chunk, data)
            yield chunk
        check_lengths(columns, stop, "The table")

    def _check_weight_type(self, spec: ModelSpec, chunk: Chunk, table: Table) -> None:
        """Raise InputError if the leading rows of `table`, whose first chunk is `chunk`, are frequencies."""
        from ridgekit.design.ambiguous_roles import MAX_SAMPLE_ROWS, reject_frequency_table

        rows = np.arange(min(chunk.row_count, MAX_SAMPLE_ROWS))
        roles = {role: column[rows] for role, column in chunk.roles.items()}
        sample = self.filter_chunk(Chunk(chunk.x.select_rows(rows, spec.inputs), roles, 0, len(rows)))[0]
        rows = rows if sample.retained_indices is None else sample.retained_indices
        reject_frequency_table(spec, sample.x, self._read_roles(sample), table.get_first_frame(), rows)

    def filter_chunk(self, chunk: Chunk, check_finite: bool = True) -> tuple[Chunk, RowCounts]:
        """Return `chunk` without the rows that have zero weight or must be dropped, and the row counts.

        Without `check_finite`, the predictors and a numeric y given as values are not searched.
        """
        spec, row_count = self.spec, chunk.input_row_count
        frame: Frame = chunk.x
        describe = frame.describe_row if spec else partial(describe_row, start=chunk.start)
        x_entries, y_entries, role_entries = self._find_non_finite(chunk, check_finite)
        weights = frame.get_numbers(spec.weights) if spec and spec.weights else chunk.roles.get("weights")
        if weights is not None and (is_negative := weights < 0).any():
            row = int(is_negative.argmax())
            subject = repr(spec.weights) if spec and spec.weights else "the weight"
            raise InputError(
                f"Weights cannot be negative, but {subject} is {weights[row]:g} in {describe(row)}."
            )
        if not (x_entries or y_entries or role_entries) and (weights is None or weights.all()):
            return chunk, RowCounts(row_count, row_count, 0, row_count)
        # A row with zero weight is removed, since it would still contribute its factor levels and its range.
        has_weight = np.ones(row_count, bool) if weights is None else weights != 0
        targets = spec.response_inputs if spec and spec.responses else self.responses
        target_count = len(targets) if self.separate_targets else 0
        is_used, counts = select_rows(
            x_entries, y_entries, role_entries, has_weight, describe, self.missing, target_count
        )
        if counts.used == row_count:
            return chunk, counts
        indices = np.flatnonzero(is_used)
        roles = {role: select_along_axis(column, indices) for role, column in chunk.roles.items()}
        x = frame.select_rows(indices, spec.inputs) if spec else chunk.x
        return Chunk(x, roles, chunk.start, row_count, indices), counts

    def _find_non_finite(self, chunk: Chunk, check_finite: bool) -> tuple[list[NonFiniteEntries], ...]:
        """Return the non-finite entries of the predictors, of the responses and of the other roles."""
        spec, y_entries, role_entries = self.spec, [], []
        for role, values in chunk.roles.items():
            if role != "y":
                name = spec.time if role == "time" and spec and spec.time else role
                role_entries += find_non_finite_entries(values, [name])
            elif check_finite or hasattr(values, "codes"):
                y_entries = find_non_finite_entries(values, self.responses)
        if spec is None:
            x_entries = find_non_finite_entries(chunk.x, self.layout.columns) if check_finite else []
            return x_entries, y_entries, role_entries
        return (
            find_non_finite_in_frame(chunk.x, spec.encoder.predictors) if check_finite else [],
            y_entries + find_non_finite_in_frame(chunk.x, spec.response_inputs),
            role_entries + find_non_finite_in_frame(chunk.x, spec.role_inputs),
        )

    def _read_roles(self, chunk: Chunk) -> Roles:
        return chunk.roles if self.spec is None else self.spec.read_roles(chunk.x, chunk.roles)

    def scan_chunk(self, chunk: Chunk, check_finite: bool = True) -> tuple[Chunk, ScanResult]:
        """Screen `chunk`, and return it with its row counts and any statistics that the encoder requires."""
        chunk, counts = self.filter_chunk(chunk, check_finite)
        if not self.needs_statistics and not hasattr(chunk.roles.get("y"), "codes"):
            return chunk, (counts, None)
        from ridgekit.design.column_statistics import ColumnStatistics

        roles, encoder = self._read_roles(chunk), self.spec.encoder if self.spec else None
        frame: Frame = chunk.x
        statistics = ColumnStatistics.from_frame(frame, encoder.variables if encoder else {}, roles.get("y"))
        if self.missing == "impute" and chunk.row_count and (encoder is None or encoder.numeric_inputs):
            x = frame.get_matrix(encoder.numeric_inputs) if encoder else chunk.x
            statistics = statistics.with_sums(
                x, None if encoder else chunk.retained_indices, roles.get("weights")
            )
        return chunk, (counts, statistics)

    def refine_from_scan(
        self, counts: RowCounts, statistics: ColumnStatistics | None = None
    ) -> Design | None:
        """Return the design to scan with instead, or None if the scan of all rows confirms this one."""
        if self.missing == "auto" and 2 * counts.used < counts.usable:
            return replace(self, missing="impute")
        if self.spec and statistics and (spec := self.spec.drop_identifiers(statistics, counts.used)):
            return replace(self, spec=spec)
        if not counts.used and counts.dropped:
            remedy = "Exclude the columns with the most missing values."
            raise InputError(" ".join(["No row is complete.", *describe_missing_values(counts), remedy]))
        if not counts.used:
            raise InputError("Too few rows: every complete row has a weight of zero.")
        return None

    def fit_encoder(self, statistics: ColumnStatistics | None, counts: RowCounts | None = None) -> Design:
        """Return the design with its encoder. An array has one only for imputation, classes or an offset."""
        if self.spec is None and statistics is None and not self.has_external_offset:
            return self
        from ridgekit.design.encoder import Encoder

        encoder = (
            self.spec.encoder
            if self.spec
            else Encoder.from_numeric_columns(self.layout.columns, is_positional=True)
        )
        if statistics is not None:
            encoder = statistics.fit_encoder(encoder, counts.imputed_by_column if counts else ())
        classes, notes = encoder.classes, self.notes
        if classes and not (self.spec and self.responses[0] in self.spec.categorical):
            from ridgekit.design.responses import merge_spelling_variants

            classes, notes = merge_spelling_variants(self.responses[0], classes)
        encoder = encoder.with_fields(
            classes=classes,
            responses=self.responses,
            imputes=self.missing == "impute",
            has_external_offset=self.has_external_offset,
        )
        if self.spec is not None:
            self.spec.check_levels(encoder)
        return replace(self, layout=encoder.layout, encoder=encoder, notes=notes)

    def build_block(self, chunk: Chunk) -> Block:
        """Encode a screened chunk. The block's labels are the groups."""
        roles, encoder, indices = self._read_roles(chunk), self.encoder, chunk.retained_indices
        positions: Any = range(chunk.start, chunk.start + chunk.input_row_count)
        positions = positions if indices is None else chunk.start + indices
        weights, groups, offset, times = map(roles.get, ("weights", "groups", "offset", "time"))
        x, y, missing_mask = chunk.x, self._encode_response(roles.get("y"), offset, chunk.row_count), None
        if encoder is not None and self.spec is not None:
            frame: Frame = chunk.x
            x, indices = encoder.build_matrix(frame), None
            missing_mask = (
                compute_missing_mask(frame.get_matrix(list(encoder.imputed_columns)))
                if encoder.imputed_columns
                else None
            )
        elif encoder is not None and encoder.imputed_columns:
            x, missing_mask = (
                impute_means(x, encoder.means),
                compute_missing_mask(x, encoder.layout.imputed_indices),
            )
        if indices is not None:  # x still contains the dropped rows, so y is padded to match
            retained_y, y = to_host(y), np.zeros((chunk.input_row_count, y.shape[1]))
            y[indices] = retained_y
        y = to_device(x, y) if is_on_device(x) else to_host(y)
        if (
            isinstance(x, np.ndarray | ColumnStack)
            and len(y) * (x.shape[1] + y.shape[1]) <= _MAX_COPIED_CELLS
        ):
            x, y = np.array(x, dtype=np.float64), np.array(y, dtype=np.float64)
        if groups is not None and hasattr(groups, "codes"):
            groups = np.array(groups.levels, dtype=object)[groups.codes]
        return Block(x, y, self.layout, positions, weights, groups, indices, offset, missing_mask, times)

    def _encode_response(self, y: Any, offset: Floats | None, row_count: int) -> Matrix:
        """Return `y` as a matrix: class labels become codes, and least squares subtracts `offset`."""
        if y is None:
            return np.zeros((row_count, 1))
        if hasattr(y, "codes"):
            if self.encoder is None or not self.encoder.classes:
                raise InputError("y must hold numbers.")
            from ridgekit.design.responses import encode_classes

            return encode_classes(y, self.encoder.classes)
        if offset is not None and self.family.is_least_squares:
            return to_host(y) - offset[:, None]
        return y

    def check_offset(self, rows: Dataset) -> None:
        """Raise InputError if the offset of the encoded `rows` is implausible on the scale of the link."""
        names = [*(self.spec.encoder.offsets if self.spec else ()), *["offset"] * self.has_external_offset]
        if names and not (self.family.is_least_squares or self.family.per_class):
            from ridgekit.design.ambiguous_roles import reject_unlogged_offset

            reject_unlogged_offset(rows, self.family, names)

    def build_schema(self, penalty: Penalty, counts: RowCounts, table: Table | None = None) -> Schema:
        """Return the schema of a design whose encoder is fitted and whose rows have been read."""
        encoder, spec, notes = self.encoder, self.spec, self.notes + describe_missing_values(counts)
        if encoder is not None and spec is not None:
            notes = (*(table.notes if table else ()), *spec.describe_columns(encoder), *notes)
            encoder = encoder.with_fit_settings(
                penalty.factors, table.conventions if table else encoder.conventions
            )
        return Schema(
            self.layout,
            self.responses,
            self.vector,
            encoder,
            notes,
            drops_missing=self.missing != "error",
            labels=table and table.index,
            counts=counts,
            unused_columns=spec.unused_columns if spec else {},
        )


def merge_scans(left: ScanResult, right: ScanResult) -> ScanResult:
    statistics = left[1].merge_with(right[1]) if left[1] and right[1] else left[1] or right[1]
    return left[0] + right[0], statistics


def describe_missing_values(counts: RowCounts) -> tuple[str, ...]:
    """Return the notes on dropped rows, imputed values and missing responses."""
    notes: tuple[str, ...] = ()
    if counts.dropped:
        notes += (
            f"{counts.dropped:,} of {format_count(counts.total, 'row')} "
            f"{'was' if counts.dropped == 1 else 'were'} dropped for missing values in "
            f"{_format_column_counts(counts.dropped_by_column)}.",
        )
    if counts.imputed:
        value_count = sum(counts.imputed_by_column.values())
        notes += (
            f"{format_count(value_count, 'missing value')} in {counts.imputed:,} of "
            f"{format_count(counts.used, 'row')} "
            f"{'was' if value_count == 1 else 'were'} imputed, by the mean of a number and by a level of its "
            f"own in a factor: {_format_column_counts(counts.imputed_by_column)}.",
        )
    if counts.partial:
        notes += (
            f"Some responses are missing in {format_count(counts.partial, 'row')}, so each is fitted to "
            "its own rows.",
        )
    return notes


def _format_column_counts(counts: Mapping[str, int]) -> str:
    return format_list([f"{name} ({count:,})" for name, count in Counter(counts).most_common()])
