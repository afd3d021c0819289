"""An exact fit from batches that are read once, in memory that does not grow with the row count."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ridgekit.api.fit import Fit
from ridgekit.backend.arrays import is_sparse, to_host
from ridgekit.backend.resources import require_memory
from ridgekit.backend.text import format_list
from ridgekit.backend.type_aliases import (
    Columns,
    DataFrame,
    MatrixLike,
    PerColumn,
    PerRow,
    Predictors,
    ReadOptions,
    Response,
    RuleName,
)
from ridgekit.datasets import Block
from ridgekit.design.inputs import check_counts, require_rows
from ridgekit.design.missing_values import RowCounts
from ridgekit.design.penalties import list_shared_scale_columns, make_penalty
from ridgekit.design.schema import Regression
from ridgekit.design.stream_batches import make_stream_design, open_batch, read_batch
from ridgekit.design.training import Design, describe_missing_values
from ridgekit.errors import InputError, Option
from ridgekit.linalg.accumulation import compute_cross_products
from ridgekit.linalg.cross_products import CrossProducts, merge_cross_products
from ridgekit.linalg.moments import ColumnMoments
from ridgekit.models.fitting import fit_model
from ridgekit.options import FitOptions, check_keywords
from ridgekit.penalties.penalty import Penalty
from ridgekit.selection.driver import make_tuning
from ridgekit.selection.interface import VIF_LIMIT
from ridgekit.selection.kurtosis_factors import MAX_KURTOSIS_ROWS_PER_COLUMN
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample

if TYPE_CHECKING:
    from ridgekit.design.column_statistics import ColumnStatistics

T = TypeVar("T")

_MIN_BUFFER_ROWS = 256
_MAX_BUFFERED_MAGNITUDE = 1e100
"""The squares and products of values below this cannot overflow."""


@dataclass(frozen=True, eq=False)
class _StreamState:
    """The statistics of the rows so far. It is immutable, so a failed batch leaves a stream unchanged."""

    n: int = 0
    products: CrossProducts | None = None
    buffer: tuple[Block, ...] = ()
    """Copies of small batches, held until there are enough rows to justify a p × p factorization."""
    buffered_row_count: int = 0
    row_hashes: frozenset[bytes] = frozenset()
    """Hashes of the distinct rows. Their number is irrelevant once it exceeds p + 1."""
    counts: RowCounts = field(default_factory=RowCounts)
    levels: ColumnStatistics | None = None
    """The factor levels that have occurred."""
    notes: tuple[str, ...] = ()
    """The notes of the tables that the rows came from."""
    moments: ColumnMoments | None = None
    """The column moments, accumulated until there are so many rows that kurtosis is irrelevant."""

    def summarize_block(self, block: Block, are_counts: bool) -> _StreamState:
        """Return the state of the next `block` alone, to be added to this one."""
        n = round(block.weights.sum()) if are_counts and block.weights is not None else block.n
        needs_hashes = len(self.row_hashes) <= block.p + 1
        state = _StreamState(
            n, row_hashes=frozenset(block.hash_distinct_rows(block.p + 1) if needs_hashes else ())
        )
        if block.n < _compute_buffer_capacity(block.p):
            rows = block.gather_rows()
            x, y = (np.array(to_host(values), dtype=np.float64) for values in (rows.x, rows.y))
            weights = np.ones(block.n) if block.weights is None else block.weights.copy()
            # A batch that could fail later, by NaN or overflow, is not buffered, so that it fails now.
            if all(np.abs(values).max() < _MAX_BUFFERED_MAGNITUDE for values in (x, y, weights)):
                x = rows.x.astype(np.float64) if is_sparse(rows.x) else x
                buffered = Block(x, y, block.layout, range(block.n), weights)
                return replace(state, buffer=(buffered,), buffered_row_count=block.n)
        products = compute_cross_products(block)
        products = replace(products, device_z=products.z)  # on the host, so that the stream can be pickled
        return replace(state, products=products, moments=self._compute_moments(block))

    def __add__(self, other: _StreamState) -> _StreamState:
        total = _StreamState(
            self.n + other.n,
            _merge_optional(self.products, other.products, merge_cross_products),
            self.buffer + other.buffer,
            self.buffered_row_count + other.buffered_row_count,
            self.row_hashes | other.row_hashes if other.row_hashes else self.row_hashes,
            self.counts + other.counts,
            _merge_optional(self.levels, other.levels, lambda left, right: left.merge_with(right)),
            tuple(dict.fromkeys(self.notes + other.notes)),
            _merge_optional(self.moments, other.moments, operator.add),
        )
        is_full = total.buffer and total.buffered_row_count >= _compute_buffer_capacity(total.buffer[0].p)
        return total.flush_buffer() if is_full else total

    def flush_buffer(self) -> _StreamState:
        """Return the state with the buffered rows merged into `products`."""
        if not self.buffer:
            return self
        x = np.concatenate([to_host(block.x) for block in self.buffer])
        y, weights = (np.concatenate([getattr(b, name) for b in self.buffer]) for name in ("y", "weights"))
        rows = Block(x, y, self.buffer[0].layout, range(len(x)), weights)
        return replace(self, buffer=(), buffered_row_count=0) + _StreamState(
            products=compute_cross_products(rows), moments=self._compute_moments(rows)
        )

    def _compute_moments(self, block: Block) -> ColumnMoments | None:
        """Return the moments of the next `block`, or None if `products` already covers enough rows."""
        has_enough_rows = (
            self.products is not None
            and self.products.effective_row_count >= MAX_KURTOSIS_ROWS_PER_COLUMN * block.p
        )
        return None if has_enough_rows else ColumnMoments.from_block(block)


def _compute_buffer_capacity(p: int) -> int:
    return max(2 * p, _MIN_BUFFER_ROWS)


def _merge_optional(left: T | None, right: T | None, combine: Callable[[T, T], T]) -> T | None:
    return combine(left, right) if left and right else left or right


class Stream:
    """Add batches of rows, and fit at any time. At a given k, the result is that of `fit` on all the rows.

    A factor must be a pandas Categorical or a polars Enum that lists all its levels in the first batch.
    Results that need the rows again, such as k="loo" or the residuals, are not available. So the rows are
    assumed to be independent, and the intervals assume equal variances.

    Parameters
    ----------
    formula : a formula such as "y ~ .", for batches that are tables.
    missing : whether an incomplete row is dropped or is an error. A formula drops it by default.
    counts : whether the weights are integer numbers of observations, and not precisions, as in `fit`.
    intercept : whether to fit an intercept, which is never penalized.
    scale : whether the penalty applies to columns scaled to unit norm. Unscaled, k is scikit-learn's alpha.
    unpenalized : names or positions of predictors that are not penalized.
    penalty_factors : a multiplier of k for each predictor, by name or in order.
    towards : a value to shrink each coefficient towards, by name or in order. The default is 0.
    bands : a label for each predictor, or {"name": columns}. Each band gets its own tuned penalty.
    smooth : 1 or 2, to penalize differences of adjacent coefficients; or {"band": order}.
    penalty_matrix : a positive semi-definite S. The penalty is k·β'Sβ, with β in original units.
    lower, upper : bounds on the slopes: one number for all, one for each, or some by name.
    read : how to read the batches that are tables or files, such as {"na": "-999"}.

    Examples
    --------
    >>> import ridgekit as rk
    >>> stream = rk.Stream("y ~ x").add({"x": [1, 2], "y": [3, 5]}).add({"x": [3, 4], "y": [7, 9]})
    >>> stream.fit(k=0).coef.round(6)
    array([2.])
    """

    @check_keywords(
        groups=" Leaving out groups needs the rows again, which a stream does not keep. Give a "
        "file's path to fit.",
        **dict.fromkeys(("weights", "offset"), " Give it to add, with each batch."),
    )
    def __init__(
        self,
        formula: str | None = None,
        *,
        missing: Literal["drop", "error"] | None = None,
        counts: bool | None = None,
        intercept: bool = True,
        scale: bool = True,
        unpenalized: Columns | None = None,
        penalty_factors: PerColumn | None = None,
        towards: PerColumn | None = None,
        bands: Sequence[str | int] | Mapping[str, Columns | slice] | None = None,
        smooth: Literal[1, 2] | Mapping[str, Literal[1, 2]] | None = None,
        penalty_matrix: MatrixLike | DataFrame | None = None,
        lower: PerColumn | None = None,
        upper: PerColumn | None = None,
        read: ReadOptions | None = None,
    ) -> None:
        if formula is not None and not isinstance(formula, str):
            raise InputError(
                f"formula must be a string or None, not {type(formula).__name__}. Pass data to add."
            )
        if missing == "impute":
            raise InputError(
                Option("missing", missing),
                " needs the means of all the rows first. Give a file's path to fit.",
            )
        self._options = FitOptions(
            missing=("error" if formula is None else "drop") if missing is None else missing,
            counts=counts,
            intercept=intercept,
            scale=scale,
            unpenalized=unpenalized,
            penalty_factors=penalty_factors,
            towards=towards,
            bands=bands,
            smooth=smooth,
            penalty_matrix=penalty_matrix,
            lower=lower,
            upper=upper,
            read=read,
        )
        self._formula, self._state = formula, _StreamState()
        self._model: tuple[Design, Penalty] | None = None

    def _make_penalty(self, design: Design) -> Penalty:
        allows_intercept = design.encoder is None or self._formula is None or design.encoder.intercept
        return make_penalty(design.layout, self._options, self._options.intercept and allows_intercept)

    @property
    def n(self) -> int:
        """The number of observations so far: the used rows, or the sum of their counts."""
        return self._state.n

    def add(
        self,
        X: Predictors,
        y: Response | None = None,
        weights: PerRow | None = None,
        *,
        offset: PerRow | None = None,
    ) -> Self:
        """Add a batch of rows. A rejected batch leaves the stream unchanged.

        Parameters
        ----------
        X : an array, a sparse matrix, a table or a small file's path. A table's columns are matched by name.
        y : the response, a matrix of several, or the names of a table's columns. A formula has its own.
        weights : each row's weight, or a column's name.
        offset : a known part of each row's response, or a column's name.

        Returns
        -------
        This stream.
        """
        design, penalty = self._model or (None, None)
        roles, has_counts = {"y": y, "weights": weights, "offset": offset}, bool(self._options.counts)
        source = open_batch(design, X, roles, self._formula, self._options.read)
        if source is None:
            return self
        design = design or make_stream_design(source, self._formula, self._options)
        if penalty is None:
            p = design.layout.column_count
            require_memory(
                64.0 * p * (p + len(design.responses)),
                f"A stream of {p:,} columns",
                "Use fewer columns, or pass all the rows to fit if they are few or sparse.",
            )
            penalty = self._make_penalty(design)
        block, counts, levels = read_batch(design, source)
        if block is not None and has_counts:
            check_counts(block.weights, block.positions)
        batch = _StreamState() if block is None else self._state.summarize_block(block, has_counts)
        batch = replace(
            batch, counts=counts, levels=levels, notes=tuple(source.table.notes if source.table else ())
        )
        self._model, self._state = (design, penalty), self._state + batch
        return self

    def merge(self, other: Stream) -> Self:
        """Add the rows of another stream, such as one that was built on another machine.

        Parameters
        ----------
        other : a stream with the same columns and options. It is not changed.

        Returns
        -------
        This stream.
        """
        if not isinstance(other, Stream):
            raise InputError(f"Only a stream can be merged, not {type(other).__name__}. Pass data to add.")
        if other._model is None:
            return self
        other_design, other_penalty = other._model
        design, penalty = self._model or (other_design, self._make_penalty(other_design))
        for kind, names, other_names in (
            ("predictors", design.layout.columns, other_design.layout.columns),
            ("responses", design.responses, other_design.responses),
        ):
            if names != other_names:
                raise InputError(
                    f"The streams must have the same {kind} in the same order, but one has "
                    f"{format_list(names)}, and the other has {format_list(other_names)}."
                )
        is_equal = {
            "formula": "".join((self._formula or "").split()) == "".join((other._formula or "").split()),
            "missing": self._options.missing == other._options.missing,
            "counts": bool(self._options.counts) == bool(other._options.counts),
            "offset": design.has_external_offset == other_design.has_external_offset,
        }
        for name in [name for name in is_equal if not is_equal[name]] + penalty.list_differences(
            other_penalty
        ):
            raise InputError(f"The streams differ in {name}. Create both with the same options.")
        needs_hashes = len(self._state.row_hashes) <= design.layout.column_count + 1
        other_state = other._state if needs_hashes else replace(other._state, row_hashes=frozenset())
        self._model, self._state = (design, penalty), self._state + other_state
        return self

    def fit(
        self,
        k: RuleName | ArrayLike = "auto",
        ks: ArrayLike | None = None,
        shared_k: bool = False,
        vif_limit: float = VIF_LIMIT,
    ) -> Fit:
        """Fit the rows so far. Later batches do not change the result.

        Parameters
        ----------
        k : a number on the correlation scale, one for each target, or a rule that needs no rows.
        ks : candidates, to restrict the rule's search.
        shared_k : choose one k for all targets, not one for each.
        vif_limit : the largest variance inflation factor that k="vif" allows.

        Returns
        -------
        A `Fit` that has no training rows.
        """
        tuning, state = make_tuning(k, ks, None, shared_k, vif_limit), self._state.flush_buffer()
        require_rows(state.products.n if state.products else 0, notes=describe_missing_values(state.counts))
        assert self._model is not None
        assert state.products is not None
        (declared_design, penalty), products = self._model, state.products.compress_factor()
        design = declared_design if state.levels is None else declared_design.fit_encoder(state.levels)
        layout, moments = design.layout, state.moments
        if layout.column_count < declared_design.layout.column_count:
            # A declared level that never occurred is dropped from the model, as for a single table.
            indices = np.array(
                [declared_design.layout.locate_columns([name], "A level")[0] for name in layout.columns]
            )
            factors, towards = (None if a is None else a[indices] for a in (penalty.factors, penalty.towards))
            penalty = replace(
                penalty,
                factors=factors,
                towards=towards,
                shared_scale_ranges=list_shared_scale_columns(layout),
            )
            penalty = self._make_penalty(design) if penalty.is_structured else penalty
            products = products.select_columns(indices).compress_factor()
            moments = moments and ColumnMoments(moments.origin[indices], moments.power_sums[:, indices])
        sample = Sample(
            layout,
            products,
            counts=bool(self._options.counts),
            distinct_row_count=len(state.row_hashes),
            moments=moments,
        )
        schema = design.build_schema(penalty, state.counts)
        schema = replace(schema, notes=(*state.notes, *schema.notes))
        return Fit(fit_model(Regression(schema, Problem(sample, penalty)), tuning))

    def __repr__(self) -> str:
        return f"<ridge stream: n={self.n:,}>"
