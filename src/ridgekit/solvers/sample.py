"""The data of a regression, without a penalty: its rows, cross-products, weights and groups."""

from __future__ import annotations

import operator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, is_sparse, sum_squares
from ridgekit.backend.threads import limit_blas_between_passes, limit_blas_threads
from ridgekit.datasets import Block, Dataset, select_dataset_targets
from ridgekit.datasets.layout import Layout
from ridgekit.datasets.windows import MAX_WINDOW_ROWS, Windows
from ridgekit.errors import InputError, NotAvailableError, call_if_available
from ridgekit.linalg.accumulation import compute_cross_products, wrap_rows_as_factor
from ridgekit.linalg.cross_products import CrossProducts, merge_cross_products
from ridgekit.linalg.moments import ColumnMoments


@dataclass(frozen=True, eq=False)
class Sample:
    """A stream or a saved model has no `rows`, and supplies the statistics that they would determine."""

    layout: Layout
    products: CrossProducts
    """For sparse rows in memory the Gram factor is the rows themselves, since a dense one may be too large.
    The same holds for very wide rows at a fixed k, which need no factor.
    """
    rows: Dataset | None = None
    counts: bool = False
    """Whether the weights are frequencies, and not precisions."""
    groups: Indices | None = None
    """Each row's group, numbered from 0. Without rows, each group's number once."""
    source_row_count: int | None = None
    """The number of input rows, including dropped ones, if it is known."""
    distinct_row_count: int | None = None
    """Without rows: the number of distinct rows of x, or any number above the rank if there are more."""
    rss_ols: Floats | None = None
    """Without rows: each target's least-squares RSS on all the columns, exactly zero for a perfect fit."""
    has_gram_factor: bool = True
    """False for a model that was saved with only its sizes, means and sums of squares."""
    has_column_statistics: bool = True
    """False for a model that was saved without its columns' means and norms too. They are then NaN."""
    had_rows: bool = False
    """Whether this is a saved model whose fit had rows. It raises where a stream has a default."""
    safe_detail: int | None = None
    """For a saved model: the `Detail` that its rows allowed, which limits what saving it again keeps."""
    moments: ColumnMoments | None = None
    """Without rows: the columns' moments, if they were stored."""
    serial_strength: float = 0.0
    """Above 0 if the groups are blocks of a series, and not independent units. See `RowDependence`."""
    periods: Indices | None = None
    """The rank of each row's time among the distinct times, if the data has a time."""
    windows: Windows | None = None
    """Windows of consecutive rows, stored by the first pass over rows that are not in memory."""

    @classmethod
    def from_dataset(
        cls,
        rows: Dataset,
        layout: Layout,
        counts: bool = False,
        groups: Indices | None = None,
        source_row_count: int | None = None,
        products: CrossProducts | None = None,
        is_fixed_k: bool = False,
        periods: Indices | None = None,
    ) -> Sample:
        """Compute the cross-products of `rows`, which detects missing values, unless `products` is given.

        `is_fixed_k` means that only the solution at a fixed k is required for now.
        """
        windows = None
        if products is None and isinstance(rows, Block):
            with limit_blas_threads() if is_sparse(rows.x) else nullcontext():
                products = (
                    wrap_rows_as_factor(rows)
                    if is_sparse(rows.x)
                    else compute_cross_products(rows, is_fixed_k).compress_factor()
                )
        elif products is None:
            products, windows = rows.reduce_blocks(
                lambda block: (compute_cross_products(block), Windows.from_block(block)),
                lambda a, b: (merge_cross_products(a[0], b[0]), a[1] + b[1]),
            )
            products = products.compress_factor()
        return cls(
            layout,
            products,
            rows,
            counts,
            groups,
            source_row_count,
            periods=periods,
            windows=windows,
        )

    @property
    def has_rows(self) -> bool:
        """Whether another pass over the rows is possible. For a stream or a loaded model it is not."""
        return self.rows is not None

    @property
    def is_serial(self) -> bool:
        return self.serial_strength > 0

    def get_periods(self) -> Indices:
        """Return `periods` or, without a time, each row's index."""
        return np.arange(self.products.n) if self.periods is None else self.periods

    @property
    def has_one_row_per_period(self) -> bool:
        return not self.counts and (self.periods is None or self.periods.max() + 1 == len(self.periods))

    @property
    def centered_sum_squares(self) -> Floats:
        """Each target's weighted sum of squares about its mean."""
        return sum_squares(self.products.device_z) + self.products.residual_sum_squares

    @property
    def n(self) -> int:
        """The number of observations: the rows in use, or the sum of their frequencies."""
        return round(self.products.total_weight) if self.counts else self.products.n

    @property
    def target_count(self) -> int:
        return self.products.target_count

    @property
    def group_count(self) -> int:
        """0 for independent rows."""
        return 0 if self.groups is None else int(self.groups.max()) + 1

    @property
    def sparse_min_dimension(self) -> int:
        """min(rows, columns) for sparse rows in memory, and otherwise 0."""
        rows = self.rows
        return min(rows.n, rows.p) if isinstance(rows, Block) and is_sparse(rows.x) else 0

    @property
    def needs_factor_pass(self) -> bool:
        """Whether a Gram factor that can be decomposed takes another pass over the rows."""
        return self.products.is_float32 or self.sparse_min_dimension > 0

    @property
    def is_out_of_core(self) -> bool:
        """Whether each pass reads a file or computes a Dask graph."""
        return not isinstance(self.rows, Block | None)

    def verify_gram_factor(self) -> None:
        """Raise if the Gram factor is the user's rows, and those were modified."""
        if self.needs_factor_pass:
            self.require_training_data("Solving")

    def compute_dense_products(self) -> CrossProducts:
        """Return the cross-products from another pass."""
        rows = self.require_training_data("The spectrum")
        return rows.reduce_blocks(compute_cross_products, merge_cross_products).compress_factor()

    def compute_moments(self) -> ColumnMoments:
        """Return `moments`, or compute them in a pass over the rows."""
        return self.moments or self.require_training_data("The fit").reduce_blocks(
            ColumnMoments.from_block, operator.add
        )

    @property
    def effective_row_count(self) -> float | None:
        """Kish's (Σw)²/Σw², if the weights are precisions that are not all 1."""
        products = self.products
        has_unit_weights = (
            products.total_weight == products.n and abs(products.effective_row_count / products.n - 1) < 1e-9
        )
        is_unweighted = self.counts or has_unit_weights or np.isnan(products.effective_row_count)
        return None if is_unweighted else float(products.effective_row_count)

    @property
    def default_weight(self) -> float:
        """The default weight of a new row: the mean of the precisions."""
        return 1.0 if self.effective_row_count is None else self.products.total_weight / self.products.n

    def limit_blas_threads(self) -> AbstractContextManager[None]:
        """Return a context that reserves the cores for passes over the rows, if the algebra is small."""
        return limit_blas_between_passes(self.products.n, self.products.p, self.target_count)

    @property
    def window_blocks(self) -> tuple[Block, ...]:
        """The blocks of `windows`, which are read now unless the first pass stored them."""
        if self.windows is not None:
            return self.windows.blocks
        rows = self.require_training_data("Reading the order of the rows")
        if isinstance(rows, Block) and rows.n <= MAX_WINDOW_ROWS:
            return (rows.gather_rows(),)
        return (
            Windows.read_views(rows)
            if isinstance(rows, Block)
            else rows.reduce_blocks(Windows.from_block, operator.add).blocks
        )

    def require_training_data(self, purpose: str) -> Dataset:
        """Return the rows for another pass. Raise if they are absent or modified, naming `purpose`."""
        if self.rows is None:
            raise NotAvailableError(
                f"{purpose} needs the training rows, which a stream or a saved model does not keep."
            )
        if isinstance(self.rows, Block) and self.rows.checksum and not self.rows.checksum.is_valid():
            raise InputError(f"{purpose} needs the training rows, but they were changed after the fit.")
        return self.rows

    def count_distinct_rows(self, max_count: int) -> int | None:
        """Return the number of distinct rows of x, any number above `max_count`, or None if it is unknown."""
        if not (rows := call_if_available(lambda: self.require_training_data("The fit"))):
            return self.distinct_row_count
        return len(rows.reduce_blocks(lambda block: block.hash_distinct_rows(max_count), operator.or_))

    def select_targets(self, targets: slice | Indices) -> Sample:
        """Return the sample of the same rows with the responses `targets`."""
        rows = self.rows and select_dataset_targets(self.require_training_data("Selecting targets"), targets)
        return replace(
            self,
            products=self.products.select_targets(targets),
            rows=rows,
            rss_ols=None if self.rss_ols is None else self.rss_ols[targets],
            windows=self.windows and self.windows.select_targets(targets),
        )
