"""The names and the fitted encoder of a model, and the encoding of new rows."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    is_sparse,
    select_along_axis,
    to_indices,
)
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.text import format_count, format_suggestion
from ridgekit.datasets import Dataset, collect_row_values
from ridgekit.datasets.layout import Layout
from ridgekit.design.inputs import (
    check_row_order,
    convert_roles,
    describe_row,
    find_non_finite_entries,
    is_dask,
    make_file_options,
    to_numeric_array,
    to_table,
)
from ridgekit.design.missing_values import (
    RowCounts,
    count_missing,
    impute_means,
)
from ridgekit.design.new_rows import NewRows
from ridgekit.errors import InputError, NonFiniteError, Option
from ridgekit.families import FAMILIES
from ridgekit.families.base import Family
from ridgekit.solvers.contrasts import Combinations
from ridgekit.solvers.problem import Problem

if TYPE_CHECKING:
    from ridgekit.design.encoder import Encoder
    from ridgekit.design.variables import Variable
    from ridgekit.io.table import Table


@dataclass(frozen=True, eq=False)
class Schema:
    """The names and the fitted encoder of a model, which label its results and encode new rows."""

    layout: Layout
    responses: tuple[str, ...]
    """Empty if there is no response. The sample then has one target of zeros."""
    vector: bool = True
    """Whether there is one response, and results have no target axis."""
    encoder: Encoder | None = None
    """Present for a table, and for an array whose model imputes or has classes or an offset."""
    notes: tuple[str, ...] = ()
    drops_missing: bool = False
    """Whether an incomplete row is dropped, and predicted as NaN, instead of raising an error."""
    labels: Any = None
    """The pandas index of the training rows."""
    counts: RowCounts = field(default_factory=RowCounts)
    unused_columns: Mapping[str, str] = field(default_factory=dict)
    """The columns that were automatically excluded from the predictors, each with the reason."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels of a text or categorical response, which is encoded as indices into them."""
        return self.encoder.classes if self.encoder else ()

    @property
    def response_variables(self) -> Mapping[str, Variable]:
        """The responses that the formula computes from columns, by name."""
        return self.encoder.response_variables if self.encoder else {}

    @property
    def has_offset(self) -> bool:
        return self.encoder is not None and bool(self.encoder.offsets or self.encoder.has_external_offset)

    def get_row_labels(self, rows: Dataset) -> Any:
        """Return the pandas labels of the used `rows`, or their positions if there is no pandas index."""
        positions = collect_row_values(rows, lambda block: to_indices(block.positions))
        return positions if self.labels is None else self.labels[positions]

    def locate_target(self, target: int | str) -> int:
        """Return the nonnegative index of `target`, which is a response's name or index."""
        count = len(self.responses)
        if isinstance(target, str) and target in self.responses:
            return self.responses.index(target)
        if isinstance(target, int | np.integer) and -count <= target < count:
            return int(target) % count
        raise InputError(
            f"There is no target {target!r} among the {count:,}.{format_suggestion(target, self.responses)}"
        )

    def select_responses(self, targets: Indices) -> Schema:
        """Return the schema of the responses at the indices `targets`."""
        return replace(self, responses=tuple(self.responses[j] for j in targets))

    def select_target(self, target: int) -> Schema:
        """Return the schema of the single response at index `target`."""
        return replace(self, responses=self.responses[target : target + 1], vector=True)

    def open_table(self, table: Any, read: Any = None) -> Table:
        """Open a table of new rows with the parsing conventions of the training table. None is an array."""
        from ridgekit.io.sources import open_table

        if table is None:
            raise InputError("The offset or the weights name a column, but the new rows are not a table.")
        return open_table(table, make_file_options(read), self._conventions)

    @cached_property
    def _conventions(self) -> dict[str, Any]:
        """The encoder's conventions, and each column's levels, which decide the use of value labels."""
        if (encoder := self.encoder) is None:
            return {}
        levels: dict[Any, Any] = {name: () for name in encoder.inputs if name not in encoder.kinds}
        levels |= dict.fromkeys(self.responses, self.classes)
        levels |= {v.expression: v.levels for v in encoder.variables.values() if v.has_levels}
        return {**encoder.conventions, "levels": levels}

    def iter_new_rows(
        self, new: Any, read: Any = None, check_finite: bool = True, offset: Any = None, warn: bool = True
    ) -> Iterator[NewRows]:
        """Yield the encoded rows of `new`. Without `check_finite`, an array is not searched for NaN or ±inf.

        `offset` holds the new rows' offsets or names their column, if the model was given offset values.
        With `warn`, the first unseen level gives a warning.
        """
        check_row_order(new, {"offset": offset})
        if isinstance(offset, str):
            from ridgekit.io.typed_frames import read_numeric_column

            new = self.open_table(to_table(new), read)
            offset = read_numeric_column(new, offset, "The offset is said to be")
        offsets, stop, has_warned = self._convert_offset(offset), 0, not warn
        for rows in self._encode_batches(new, read, check_finite or offsets is not None):
            if rows.warning and not has_warned:
                warnings.warn(rows.warning, stacklevel=4)
            stop, has_warned = stop + rows.row_count, has_warned or bool(rows.warning)
            if offsets is not None:
                values = (
                    offsets[stop - rows.row_count : stop]
                    if len(offsets) > 1
                    else np.repeat(offsets, rows.row_count)
                )
                if len(values) < rows.row_count:
                    break
                rows = replace(
                    rows, offset=values[rows.row_indices] + (0 if rows.offset is None else rows.offset)
                )
            yield rows
        if offsets is not None and len(offsets) not in (1, stop):
            raise InputError(
                Option("offset"), f" has {len(offsets):,} values, which is not one for each new row."
            )

    def _convert_offset(self, offset: Any) -> Floats | None:
        is_required = self.encoder is not None and self.encoder.has_external_offset
        if is_required and offset is None:
            raise InputError("The model has an offset, so new rows need theirs. Pass ", Option("offset"), ".")
        if offset is None:
            return None
        if not is_required:
            reason = "reads its offset from the new table" if self.has_offset else "was fitted without one"
            raise InputError(Option("offset"), f" does not apply, as the model {reason}.")
        values = convert_roles({"offset": [offset] if np.isscalar(offset) else offset}, 0, False)["offset"]
        entries = find_non_finite_entries(values, ["offset"])
        count_missing(entries, np.ones(len(values), bool), describe_row, reject_missing=True)
        return values

    def _encode_batches(self, new: Any, read: Any, check_finite: bool) -> Iterator[NewRows]:
        encoder, p = self.encoder, self.layout.column_count
        if is_dask(new):
            is_matrix = hasattr(new, "chunks") and new.ndim == 2
            for partition in new.rechunk({1: -1}).blocks if is_matrix else new.partitions:
                yield from self._encode_batches(partition.compute(), read, True)
        elif (table := to_table(new, allow_row=p > 1, names=encoder.inputs if encoder else ())) is not None:
            yield from self._encode_table(self.open_table(table, read))
        elif encoder is not None and (encoder.offsets or not encoder.is_identity):
            raise InputError(
                "The model has factors, transforms or an offset column, so new data must be a table "
                "with named columns."
            )
        else:
            x = _convert_new_array(new, p)
            yield self.filter_new_rows(x) if check_finite else NewRows(x, x.shape[0])

    def _encode_table(self, table: Table) -> Iterator[NewRows]:
        start, encoder = 0, self.encoder
        if encoder is None or encoder.is_positional:
            encoder = _match_array_columns(table, self.layout.columns, encoder)
        for rows in encoder.encode_rows(table):
            if rows.missing_by_column and not self.drops_missing and not table.is_file:
                row = np.setdiff1d(np.arange(rows.row_count), rows.row_indices)[0]
                raise NonFiniteError(
                    f"The new data has missing values in {', '.join(map(repr, rows.missing_by_column))}, "
                    f"first in {describe_row(row, start)}. A fit with ",
                    Option("missing", "drop"),
                    " predicts NaN for such rows.",
                )
            yield rows
            start += rows.row_count

    def filter_new_rows(self, x: Matrix) -> NewRows:
        """Return the new rows `x` with missing values imputed, dropped or rejected, as in training."""
        n, entries = x.shape[0], find_non_finite_entries(x, self.layout.columns)
        if not entries:
            return NewRows(x, n)
        by_row, by_column = count_missing(entries, np.ones(n, bool), describe_row, not self.drops_missing)
        if self.encoder is not None and self.encoder.imputes:
            return NewRows(impute_means(x, self.encoder.means), n)
        indices = np.flatnonzero(by_row == 0)
        return NewRows(select_along_axis(x, indices), n, indices, missing_by_column=by_column)

    def build_mean_combinations(self, new: Any) -> Combinations:
        """Return the mean response at each row of `new`, which must be complete and fit in memory."""
        rows, *other_batches = self._encode_batches(new, None, True)
        if rows.retained_indices is not None:
            raise NonFiniteError(
                rows.warning or "The new rows have missing values. Complete or remove those rows."
            )
        if other_batches:
            raise InputError("The new rows do not fit in memory as one batch. Pass a subset of them.")
        return rows.means


@dataclass(frozen=True, eq=False)
class Regression:
    """A problem with its schema, before k is chosen."""

    schema: Schema
    problem: Problem
    parts: tuple[tuple[Indices, Problem], ...] = ()
    """If the responses have different missing rows: the target indices and the problem of each pattern.

    `problem` is then only the first of these.
    """
    family: Family = FAMILIES["gaussian"]


def _convert_new_array(new: Any, column_count: int) -> Matrix:
    """Return the array `new` as a matrix. A vector is one row, unless `column_count` is 1."""
    x = to_numeric_array(new, "X", view_on_cpu=False)
    if x.ndim == 1:
        x = x[:, None] if column_count == 1 else x[None, :]
    if x.shape[1] != column_count:
        raise InputError(
            f"The model has {format_count(column_count, 'predictor')}, but the new data has {x.shape[1]:,}."
        )
    return x.astype(np.float64, copy=False) if is_sparse(x) else x


def _match_array_columns(table: Table, names: tuple[str, ...], encoder: Encoder | None) -> Encoder:
    """Return an encoder of `table` for a model of an array: by `names` if it has them, else by position."""
    from ridgekit.design.encoder import Encoder

    if table.header.name_set.issuperset(names):
        return encoder or Encoder.from_numeric_columns(names)
    columns = [name for name in table.header.names if name not in table.header.row_name_columns]
    if len(columns) != len(names):
        raise InputError(
            f"The model was fitted to an array of {format_count(len(names), 'predictor')}, but the "
            f"new data has {len(columns):,} columns."
        )
    if encoder is None or not encoder.imputes:
        return Encoder.from_numeric_columns(columns)
    means = dict(zip(columns, encoder.means, strict=True))
    return replace(Encoder.from_numeric_columns(columns), imputes=True, imputation_means=means)
