"""From the user's input to a `Regression`: open the container, fit the design, and take the first pass."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from ridgekit.backend.arrays import Floats, is_sparse
from ridgekit.backend.resources import require_memory
from ridgekit.datasets import Block, Dataset, collect_row_values, select_dataset_targets
from ridgekit.datasets.batches import BatchDataset
from ridgekit.datasets.checksum import Checksum
from ridgekit.datasets.subsets import iter_missing_patterns, select_subset
from ridgekit.design.inputs import (
    ROLES,
    Roles,
    check_counts,
    check_row_order,
    convert_inferred_times,
    encode_groups,
    is_dask,
    is_formula,
    make_file_options,
    require_response,
    require_rows,
    resolve_time,
    split_roles,
    to_matrix,
    to_table,
)
from ridgekit.design.missing_values import RowCounts
from ridgekit.design.penalties import make_penalty
from ridgekit.design.schema import Regression
from ridgekit.design.training import Chunk, Design, ScanResult, describe_missing_values, merge_scans
from ridgekit.errors import InputError, NonFiniteError, Option
from ridgekit.linalg.accumulation import require_fit_memory
from ridgekit.options import FitOptions
from ridgekit.resampling.periods import attach_times
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample

if TYPE_CHECKING:
    from ridgekit.design.dask_source import DaskSource
    from ridgekit.design.spec import ModelSpec
    from ridgekit.io.table import Table

_MAX_PRECHECKED_CELLS = 2**15
"""A table up to this size is searched for missing values first, which costs less than a failed first pass."""


def prepare_regression(
    X: Any,
    y: Any,
    data: Any,
    options: FitOptions,
    *,
    needs_response: bool = True,
    separate_targets: bool = False,
    is_fixed_k: bool = False,
    infer_time: bool = False,
) -> Regression:
    """Return the regression of `y` (values or column names) on `X` (an array, table or formula for `data`).

    With `separate_targets`, each pattern of missing responses gets its own problem in `Regression.parts`.
    `is_fixed_k` means that only one given k is fitted, for which least squares may take a cheaper first pass.
    With `infer_time`, a table's date index or its only date column is the default for `time`.
    """
    formula = None
    if isinstance(X, str) and (data is not None or is_formula(X)):
        formula, X, y = (X, y, None) if data is None else (X, data, y)
        if hasattr(X, "chunks") if is_dask(X) else to_table(X) is None:
            raise InputError("A formula needs a data frame or a file's path, given as data.")
    elif data is not None:
        raise InputError("data requires a formula, as in fit('y ~ .', data=table). Otherwise pass X and y.")
    if needs_response:
        require_response(formula, y)
    if options.counts and options.weights is None:
        raise InputError(
            Option("counts", True), " says that the weights are counts, but there are no weights."
        )
    source, design = open_source(X, formula, y, options, separate_targets, infer_time)
    regression = _try_without_finite_check(source, design, options, is_fixed_k)
    return regression or _build_regression(source, *read_rows(source, design, True), options, is_fixed_k)


def _try_without_finite_check(
    source: LocalSource | DaskSource, design: Design, options: FitOptions, is_fixed_k: bool
) -> Regression | None:
    """Return the regression with no separate search for missing values, or None if it needs one.

    The search would be an extra pass over large data, whereas the cross-products of the first pass detect a
    non-finite value at no cost. A file's chunks are screened as they are parsed, so its first pass fails only
    if the dropped rows turn out to be the majority, which requires imputation.
    """
    if design.needs_statistics or source.should_check_first(design):
        return None
    try:
        return _build_regression(source, *read_rows(source, design, False), options, is_fixed_k)
    except NonFiniteError:
        return None


class LocalSource:
    """An array, a data frame or a file, with its roles. `DaskSource` has the same interface."""

    counts: RowCounts | None = None
    """Known after a scan or the first pass."""
    notes: tuple[str, ...] = ()

    def __init__(self, X: Any, roles: Roles, read: Any = None, infer_time: bool = False) -> None:
        self.table: Table | None = None
        self._screened_chunk: Chunk | None = None
        if (table := to_table(X)) is None:
            self.role_names, self.role_values = split_roles(roles, None, None)
            check_row_order(X, self.role_values)
            self.data, self.is_table, self.in_memory = to_matrix(X, "X"), False, True
            return
        from ridgekit.io.sources import open_table

        self.data = self.table = opened = open_table(table, make_file_options(read))
        self.is_table, self.in_memory = True, opened.in_memory
        row_count = opened.get_first_frame().row_count if opened.in_memory else None
        self.role_names, self.role_values = split_roles(roles, opened.header.names, row_count)
        check_row_order(X, self.role_values)
        infer_times = partial(_infer_times, opened) if infer_time else None
        self.notes = resolve_time(
            self.role_names, self.role_values, partial(_read_time_column, opened), infer_times
        )

    def build_spec(self, formula: str | None, options: FitOptions) -> ModelSpec:
        from ridgekit.design.spec import make_spec

        return make_spec(self.data, formula, self.role_names, options, self.notes)

    def should_check_first(self, design: Design) -> bool:
        """Return whether the data is an in-memory table that is small, or whose design is costly to build."""
        if design.spec is None or self.table is None or not self.in_memory:
            return False
        encoder = design.spec.encoder
        return (
            not encoder.is_identity
            or self.table.get_first_frame().row_count * len(encoder.terms) <= _MAX_PRECHECKED_CELLS
        )

    def scan_rows(self, design: Design, check_finite: bool) -> ScanResult | None:
        """Count the rows and compute the design's statistics. Return None if a file needs no such pass."""
        chunks = design.iter_chunks(self.data, self.role_values)
        if self.in_memory:
            (chunk,) = chunks
            self._screened_chunk, result = design.scan_chunk(chunk, check_finite)
            return result
        if not check_finite and not design.can_have_class_labels(self.role_values):
            return None
        return reduce(merge_scans, (design.scan_chunk(chunk)[1] for chunk in chunks))

    def build_rows(self, design: Design) -> Dataset:
        if self._screened_chunk is not None:
            block = design.build_block(self._screened_chunk)
            if not is_sparse(block.x):
                require_fit_memory(block)  # before the checksum, which reads every value
            return replace(block, checksum=Checksum(*block.fitted_arrays))
        return BatchDataset(partial(self._iter_blocks, design), design.layout)

    def _iter_blocks(self, design: Design) -> Iterator[Block]:
        total = RowCounts()
        for chunk, counts in map(design.filter_chunk, design.iter_chunks(self.data, self.role_values)):
            total += counts
            _require_merge_memory(total.used, design.layout.column_count)
            if chunk.row_count:
                yield design.build_block(chunk)
        if self.counts is None and design.refine_from_scan(total) is not None:
            raise NonFiniteError("Most rows have a missing value.")
        self.counts = total


def _read_time_column(table: Table, name: str) -> tuple[str, Floats]:
    """Return the exact name and the values of the column or index level `name`."""
    from ridgekit.io.times import convert_times, read_times

    if name not in table.header.name_set and name in getattr(table.index, "names", ()):
        return name, convert_times(table.index.get_level_values(name))
    name = table.header.find_column(name, "The time is said to be")
    return name, read_times(table, name)


def _infer_times(table: Table) -> Floats | None:
    """Return the times in the date index of `table` or in its only date column, or None."""
    from ridgekit.io.frame import find_date_index
    from ridgekit.io.table import find_date_columns
    from ridgekit.io.times import read_times

    if (index := find_date_index(table.index)) is not None:
        return convert_inferred_times(index)
    header, is_text = table.header, table.get_first_frame().is_text
    # As in a frame, an index of text is not parsed, and a date index takes precedence over the columns.
    names = [name for name in find_date_columns(table) if not (name in header.index_names and is_text(name))]
    names = list(dict.fromkeys([*names, *header.period_names]))
    levels = [name for name in names if name in header.row_name_columns]
    names = levels if len(levels) == 1 else [name for name in names if name not in levels]
    return convert_inferred_times(read_times(table, names[0])) if len(names) == 1 else None


def _require_merge_memory(n: int, p: int) -> None:
    """Check that the merged cross-products fit in memory, which they may not although each chunk does."""
    require_memory(
        48.0 * min(n, p) * p,
        f"A chunked fit of {n:,} rows and {p:,} columns",
        "Use fewer columns, or pass a sparse matrix if most entries are zero.",
    )


def open_source(
    X: Any,
    formula: str | None,
    y: Any,
    options: FitOptions,
    separate_targets: bool = False,
    infer_time: bool = False,
) -> tuple[LocalSource | DaskSource, Design]:
    """Open the container `X`, and return it with its design, whose encoder is not fitted yet."""
    roles = {role: getattr(options, role) for role in ROLES} | {"y": y}
    source: LocalSource | DaskSource
    if is_dask(X):
        from ridgekit.design import dask_source

        source = dask_source.DaskSource(X, roles, infer_time)
    else:
        source = LocalSource(X, roles, options.read, infer_time)
    spec = source.build_spec(formula, options) if source.is_table else None
    if spec is None:
        for name in ("categorical", "exclude", "coding", "read"):
            if getattr(options, name) is not None:
                raise InputError(Option(name), " applies to a table or a file, but X is an array.")
        if not all(shape := source.data.shape):
            raise InputError(f"X has no {'columns' if shape[0] else 'rows'}.")
    drops_by_default = formula is not None or (source.table is not None and source.table.is_file)
    missing = options.missing or ("auto" if drops_by_default else "error")
    design = Design.from_roles(
        spec, source.data, source.role_values, missing, options.family, separate_targets
    )
    return source, design


def read_rows(source: LocalSource | DaskSource, design: Design, check_finite: bool) -> tuple[Design, Dataset]:
    """Return `design` with its encoder fitted to `source`, and the encoded rows.

    Without `check_finite`, a missing value may raise a NonFiniteError in the first pass over the rows.
    """
    scan = source.scan_rows(design, check_finite or design.needs_statistics)
    while scan and (refined_design := design.refine_from_scan(*scan)):
        design = refined_design
        scan = source.scan_rows(design, True)
    source.counts, statistics = scan or (None, None)
    design = design.fit_encoder(statistics, source.counts)
    if source.counts is not None and not source.in_memory:
        _require_merge_memory(source.counts.used, design.layout.column_count)
    return design, source.build_rows(design)


def _build_regression(
    source: LocalSource | DaskSource, design: Design, rows: Dataset, options: FitOptions, is_fixed_k: bool
) -> Regression:
    """Validate `rows`, whose labels are their groups, build the penalty, and take the first pass."""
    is_weighted, encoder = options.weights is not None, design.encoder
    if source.counts is not None:
        require_rows(source.counts.used, is_weighted, describe_missing_values(source.counts))
    if options.counts:
        rows.reduce_blocks(lambda block: check_counts(block.weights, block.positions), lambda *_: None)
    if options.check_offset:
        design.check_offset(rows)
    groups = None
    if options.groups is not None:
        groups = collect_row_values(rows, lambda block: block.labels)
        rows = replace(rows, labels=None) if isinstance(rows, Block) else rows
    times = collect_row_values(rows, lambda block: block.times) if "time" in source.role_values else None
    intercept = encoder.intercept if design.spec and encoder else options.intercept
    penalty = make_penalty(design.layout, options, intercept)
    is_fixed_k = is_fixed_k and design.family.is_least_squares and not penalty.is_structured

    def build_problem(rows: Dataset, groups: Any, times: Any) -> Problem:
        group_codes = None if groups is None else encode_groups(groups)
        input_row_count = source.counts.total if source.counts else None
        sample = Sample.from_dataset(
            rows, design.layout, bool(options.counts), group_codes, input_row_count, is_fixed_k=is_fixed_k
        )
        require_rows(sample.products.n, is_weighted)
        if times is not None:
            sample = attach_times(sample, times, is_inferred=options.time is None)
        if input_row_count is None and source.counts:  # a file's length is known only after the first pass
            sample = replace(sample, source_row_count=source.counts.total)
        return Problem(sample, penalty)

    parts = []
    for targets, is_present in iter_missing_patterns(rows) if source.counts and source.counts.partial else ():
        note = f"Those are the rows that have the response {design.responses[targets[0]]!r}."
        require_rows(int(is_present.sum()), is_weighted, (note,))
        target_rows = select_subset(
            select_dataset_targets(rows, targets), is_present.nonzero()[0], len(is_present)
        )
        target_groups, target_times = (None if a is None else a[is_present] for a in (groups, times))
        parts.append((targets, build_problem(target_rows, target_groups, target_times)))
    problem = parts[0][1] if parts else build_problem(rows, groups, times)
    assert source.counts is not None
    return Regression(
        design.build_schema(penalty, source.counts, source.table), problem, tuple(parts), design.family
    )
