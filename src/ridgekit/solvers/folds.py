"""Cross-validation in one pass: cross-products for each cell of rows, merged into training and test sets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    Matrix,
    concatenate_arrays,
    is_sparse,
    scale_along_axis,
    select_along_axis,
    split_range,
    sum_squares,
    to_device,
    to_host,
)
from ridgekit.backend.resources import require_memory
from ridgekit.backend.threads import limit_blas_between_passes
from ridgekit.datasets import Block, Dataset, map_dataset
from ridgekit.datasets.subsets import select_subset
from ridgekit.linalg.accumulation import compute_cross_products
from ridgekit.linalg.cross_products import (
    CrossProducts,
    merge_cross_products,
    stack_cross_products,
)
from ridgekit.linalg.svd import DualBasis
from ridgekit.penalties.penalty import Coordinates, Penalty
from ridgekit.solvers.filters import LowRankFilters
from ridgekit.solvers.sample import Sample
from ridgekit.solvers.spectrum import Spectrum
from ridgekit.solvers.standard_form import StandardForm

if TYPE_CHECKING:
    from ridgekit.solvers.imputation import FoldImputation

_MIN_PARTIAL_FRACTION_TARGETS = 8
_MAX_CANCELLATION = 1e4
"""A partial-fraction sum whose terms exceed it by more than this ratio is recomputed directly."""

_MAX_REFITTED_UNITS, _IMPUTED_FOLD_COUNT = 100, 10
"""Imputed data with at most this many units and columns is refitted without each unit. Larger data
takes this many folds."""

T = TypeVar("T")

SplitCells = tuple[Indices, Indices]
"""The training cells and the test cells of one split."""


@dataclass(frozen=True, eq=False)
class Splits:
    """Train/test splits: a cell is a set of rows that no split separates; a split is two sets of cells."""

    cells: Indices
    """The index of each row's cell, from 0."""
    pairs: Sequence[SplitCells] | None = None
    """The training and test cells of each split. None means leave one cell out."""

    def __len__(self) -> int:
        return int(self.cells.max()) + 1 if self.pairs is None else len(self.pairs)

    def __iter__(self) -> Iterator[SplitCells]:
        if self.pairs is not None:
            return iter(self.pairs)
        all_cells = np.arange(len(self))
        return ((np.delete(all_cells, cell), all_cells[cell : cell + 1]) for cell in all_cells)

    def find_rows(self, cells: Indices) -> Indices:
        """Return the indices of the rows in `cells`."""
        return np.flatnonzero(np.isin(self.cells, cells))


def split_imputed_units(sample: Sample) -> Splits | None:
    """Return the splits that replace leave-one-out or leave-one-group-out, if values were imputed.

    The closed forms would keep the left-out rows in the imputed means. Each row or group is its own fold or,
    in larger data, they are assigned at random, since round-robin could alias with a cycle.
    """
    if not sample.layout.imputed_indices:
        return None
    units = np.arange(sample.products.n) if sample.groups is None else sample.groups
    if max(unit_count := units.max() + 1, sample.layout.column_count) <= _MAX_REFITTED_UNITS:
        return Splits(units)
    return Splits(np.random.default_rng(0).permutation(unit_count)[units] % _IMPUTED_FOLD_COUNT)


def describe_leave_out(sample: Sample, group_name: str = "group") -> str:
    """Return the name of the method that leaves out the rows, or the groups, of `sample`."""
    if (splits := split_imputed_units(sample)) and len(splits) < (sample.group_count or sample.products.n):
        return f"{len(splits)}-fold cross-validation"
    return "leave-one-out" if sample.groups is None else f"leave-one-{group_name}-out"


def _reduce_by_cell(
    dataset: Dataset, cells: Indices, function: Callable[[Block], T], merge: Callable[[T, T], T]
) -> dict[int, T]:
    """Merge function(rows) over the rows of each cell, in one pass."""

    def process_block(block: Block) -> dict[int, T]:
        assert block.labels is not None
        order = np.argsort(block.labels, kind="stable")
        block_cells, starts = np.unique(block.labels[order], return_index=True)
        return {
            cell: function(block.select_rows(index))
            for cell, index in zip(block_cells, np.split(order, starts[1:]), strict=True)
        }

    def merge_cells(left: dict[int, T], right: dict[int, T]) -> dict[int, T]:
        return left | {
            cell: merge(left[cell], value) if cell in left else value for cell, value in right.items()
        }

    return dataset.reduce_blocks(process_block, merge_cells, cells)


def _make_cell_merger(
    dataset: Dataset, splits: Splits, p: int, target_count: int
) -> Callable[[Indices], CrossProducts]:
    """Return a function that computes the cross-products of any ascending set of cells."""
    cell_count, n = int(splits.cells.max()) + 1, len(splits.cells)
    if isinstance(dataset, Block) and (n <= 2 * p or cell_count > 2 * len(splits) + 1):
        # Gram factors of wide cells, or of the many small cells of random splits, are as large as the rows.
        return lambda cells: compute_cross_products(dataset.select_rows(splits.find_rows(cells)))
    # Each level of the tree stores either the rows or a p × p factor per node.
    stored_rows = sum(min((cell_count >> level) * p, n) for level in range(cell_count.bit_length()))
    require_memory(
        12.0 * stored_rows * (p + target_count), f"Storing {cell_count:,} folds", "Use fewer folds."
    )
    leaves = _reduce_by_cell(dataset, splits.cells, compute_cross_products, merge_cross_products)

    @cache
    def get_node(start: int, stop: int) -> CrossProducts:
        """Return the segment tree node with the cross-products of the cells in range(start, stop)."""
        if stop - start == 1:
            return leaves[start]
        middle = (start + stop) // 2
        return merge_cross_products(get_node(start, middle), get_node(middle, stop))

    def find_cover(cells: Indices, start: int, stop: int) -> list[CrossProducts]:
        """Return the segment tree nodes that cover `cells`, so a fold costs O(log cell_count) factors."""
        if len(cells) == stop - start:
            return [get_node(start, stop)] if cell_count > 16 else [leaves[cell] for cell in cells]
        middle = (start + stop) // 2
        split = np.searchsorted(cells, middle)
        return (
            find_cover(cells[:split], start, middle) + find_cover(cells[split:], middle, stop)
            if len(cells)
            else []
        )

    return lambda cells: stack_cross_products(find_cover(cells, 0, cell_count))


@dataclass(frozen=True, eq=False)
class HeldOutProducts:
    """Test cross-products, centered at the training means. The errors are response − predict(slopes)."""

    test: CrossProducts
    train_coordinates: Coordinates

    @property
    def _x_mean_row(self) -> Floats:
        """The row that accounts for the difference between the test and training means of X."""
        return np.sqrt(self.test.total_weight) * self.test.x_mean.subtract_mean(self.train_coordinates.x_mean)

    def predict(self, slopes: Floats) -> Floats:
        return np.vstack([self.test.gram_factor.apply_forward(slopes), self._x_mean_row @ slopes])

    def predict_components(self, spectrum: Spectrum) -> Floats:
        """Return the prediction of each right singular vector of the training `spectrum`."""
        basis, coordinates, factor = spectrum.basis, self.train_coordinates, self.test.gram_factor
        is_diagonal_map = not len(coordinates.unpenalized_axes) and not coordinates.axes.bases
        if is_diagonal_map and isinstance(basis, DualBasis) and not is_sparse(basis.gram_factor.matrix):
            rows, mean_row = (
                basis.project_by_kernel(scale_along_axis(a, coordinates.inverse_scale, axis=1))
                for a in (factor.matrix, to_device(factor.matrix, self._x_mean_row[None, :]))
            )
            return np.vstack([factor.apply_deflation(rows), mean_row])
        return np.hstack([self.predict(loadings) for loadings in spectrum.iter_loadings()])

    @property
    def response(self) -> Floats:
        return to_host(self._device_response)

    @property
    def _device_response(self) -> Matrix:
        mean_row = np.sqrt(self.test.total_weight) * self.test.y_mean.subtract_mean(
            self.train_coordinates.y_mean
        )
        return concatenate_arrays([self.test.device_z, mean_row[None, :]])

    @property
    def null_errors(self) -> Floats:
        """The errors at k = ∞."""
        return to_host(self.device_null_errors)

    @property
    def device_null_errors(self) -> Matrix:
        coordinates, y = self.train_coordinates, self._device_response
        column_count = self.test.target_count if len(coordinates.unpenalized_axes) else 1
        return y - to_device(
            y, self.predict(coordinates.compute_slopes(np.zeros((self.test.p, column_count))))
        )


def compute_test_errors(train: CrossProducts, test: CrossProducts, penalty: Penalty, ks: Floats) -> Floats:
    """Return the sum of squared errors on `test` of the fit to `train`, of shape (len(ks), targets).

    It is ‖null_errors − design·(h∘a)‖², where a = z/d is least squares in the training spectrum.
    """
    spectrum = StandardForm(train, penalty).compute_partial_spectrum()
    test_set, z = HeldOutProducts(test, spectrum.coordinates), spectrum.device_z
    design, a = test_set.predict_components(spectrum), z / to_device(z, spectrum.d[:, None])
    null_errors = to_device(z, test_set.device_null_errors)
    errors, direct_targets = np.empty((len(ks), spectrum.target_count)), np.arange(spectrum.target_count)
    if spectrum.target_count >= _MIN_PARTIAL_FRACTION_TARGETS:
        errors, magnitude = _sum_partial_fractions(spectrum, design, null_errors, a, ks)
        direct_targets = np.flatnonzero(
            ~(magnitude <= _MAX_CANCELLATION * (errors + test.residual_sum_squares)).all(axis=0)
        )
    filters = LowRankFilters(spectrum.compute_shrinkage_factors(ks))
    for chunk in split_range(len(direct_targets), 2**21 // (len(design) * len(ks))):
        targets = direct_targets[chunk]
        fitted = filters.apply_modes(to_device(z, design), select_along_axis(a, targets, axis=1))
        errors[:, targets] = sum_squares(
            select_along_axis(null_errors, targets, axis=1)[:, :, None] - fitted
        ).T
    return errors + test.residual_sum_squares


@np.errstate(all="ignore")
def _sum_partial_fractions(
    spectrum: Spectrum, design: Floats, null_errors: Matrix, a: Matrix, ks: Floats
) -> tuple[Floats, Floats]:
    """Return ‖null_errors − design·a + design·(g∘a)‖² at every k, and the magnitude of its terms.

    For g = k/(λ+k), gᵢgⱼ = (λᵢgᵢ − λⱼgⱼ)/(λᵢ − λⱼ), so the double sum in the square becomes a single sum, and
    all k together cost about as much as one.
    """
    eigenvalues, g, gram = (
        spectrum.eigenvalues[:, None],
        spectrum.compute_residual_factors(ks).T,
        design.T @ design,
    )
    eigengaps = eigenvalues - eigenvalues.T
    np.fill_diagonal(eigengaps, np.inf)
    design, g, off_diagonal, diagonal = (
        to_device(a, v) for v in (design, g, gram * (eigenvalues / eigengaps), g**2 * gram.diagonal())
    )
    ols_errors = null_errors - design @ a
    linear_terms = 2 * a * (design.T @ ols_errors + off_diagonal @ a)
    square_terms = sum_squares(ols_errors) + to_host(diagonal @ a**2)
    return square_terms + to_host(g @ linear_terms), square_terms + to_host(g @ abs(linear_terms))


def _make_fold_imputer(dataset: Dataset, splits: Splits) -> Callable[[SplitCells], FoldImputation] | None:
    """Return a function from a split to its imputation, after one pass, or None if no value is imputed."""
    if not dataset.layout.imputed_indices:
        return None
    from ridgekit.solvers.imputation import FoldImputation, merge_summaries, summarize_imputed_columns

    summaries = _reduce_by_cell(dataset, splits.cells, summarize_imputed_columns, merge_summaries)
    return lambda split: FoldImputation.from_summaries(
        *(merge_summaries(*map(summaries.__getitem__, cells)) for cells in split)
    )


def make_fold_selector(
    dataset: Dataset, splits: Splits, renumber: bool = False
) -> Callable[[SplitCells], list[Dataset]]:
    """Return a function from a split to its training and test rows, imputed with the training means.

    `renumber` is as in `select_subset`.
    """
    impute_fold, n = _make_fold_imputer(dataset, splits), len(splits.cells)

    def select_fold(split: SplitCells) -> list[Dataset]:
        subsets = [select_subset(dataset, splits.find_rows(cells), n, renumber=renumber) for cells in split]
        imputation = impute_fold and impute_fold(split)
        return [map_dataset(rows, imputation.apply_to_rows) if imputation else rows for rows in subsets]

    return select_fold


def iter_fold_products(
    dataset: Dataset, splits: Splits, p: int, target_count: int
) -> Iterator[tuple[CrossProducts, CrossProducts]]:
    """Yield the cross-products of each split's training and test rows, imputed with the training means."""
    columns = np.array(dataset.layout.imputed_indices, np.intp)
    if impute_fold := _make_fold_imputer(dataset, splits):
        from ridgekit.solvers.imputation import append_missing_indicators

        dataset = map_dataset(dataset, append_missing_indicators)
    merge_cells = _make_cell_merger(dataset, splits, p + len(columns), target_count)
    for split in splits:
        train, test = map(merge_cells, split)
        if impute_fold:
            impute = impute_fold(split).apply_to_products
            train, test = impute(train, columns, is_training=True), impute(test, columns, is_training=False)
        yield train, test


def iter_fold_errors(
    dataset: Dataset, splits: Splits, penalty: Penalty, ks: Floats, p: int, target_count: int
) -> Iterator[tuple[float, Floats]]:
    """Yield each split's test weight and weighted sum of squared errors, of shape (len(ks), targets)."""
    for train, test in iter_fold_products(dataset, splits, p, target_count):
        with limit_blas_between_passes(len(splits.cells), p, target_count):
            errors = compute_test_errors(train, test, penalty, ks)
        yield test.total_weight, errors
