"""Imputation within a fold, from the means of its training rows.

`design` imputes raw columns that hold NaN. Here the rows are already encoded and imputed, and
`Block.missing_mask` marks the values to replace.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    compute_column_norms,
    concatenate_arrays,
    cross_multiply,
    get_namespace,
    is_sparse,
    select_along_axis,
    to_device,
    to_float64,
    to_host,
)
from ridgekit.datasets import Block, get_row_weights
from ridgekit.linalg.cross_products import CrossProducts, GramFactor, Mean


def summarize_imputed_columns(block: Block) -> Floats:
    """Return five rows, with an entry for each imputed column of `block`.

    They are the weighted sum, total weight, maximum and negated minimum of the observed values, and the value
    that was imputed. The last three are −∞ if there is no such value.
    """

    def summarize_chunk(chunk: Block) -> Floats:
        arrays: list[Any] = [
            select_along_axis(chunk.x, np.array(chunk.layout.imputed_indices), axis=1),
            chunk.missing_mask,
        ]
        x, is_missing = (to_host(a) if is_sparse(a) else a for a in arrays)
        xp, x, weights = get_namespace(x), to_float64(x), get_row_weights(chunk)
        sums = (cross_multiply(a, weights) for a in (xp.where(is_missing, 0.0, x), to_float64(~is_missing)))
        maxima = (
            to_host(xp.max(xp.where(is_excluded, -np.inf, a), axis=0))
            for is_excluded, a in ((is_missing, x), (is_missing, -x), (~is_missing, x))
        )
        return np.array([*sums, *maxima])

    return block.map_reduce(summarize_chunk, merge_summaries)


def merge_summaries(*summaries: Floats) -> Floats:
    """Combine results of `summarize_imputed_columns` for disjoint rows."""
    stacked = np.array(summaries)
    return np.vstack([stacked[:, :2].sum(axis=0), stacked[:, 2:].max(axis=0)])


@dataclass(frozen=True, eq=False)
class FoldImputation:
    """The imputed values of one split, which apply to rows or to their cross-products."""

    means: Floats
    """The training mean of each imputed column. One with no observed value keeps the full fit's."""
    shifts: Floats
    """`means` minus the full fit's imputed values."""
    is_constant: NDArray[np.bool_]
    """Whether the column is constant in the training rows."""

    @classmethod
    def from_summaries(cls, train: Floats, test: Floats) -> FoldImputation:
        """Return the imputation for the `summarize_imputed_columns` of a split's training and test rows."""
        total, weight, maximum, negated_minimum, _ = train
        imputed = np.nan_to_num(np.maximum(train[4], test[4]), neginf=0.0)
        # Clipping removes the rounding error that would make a constant column vary.
        means = np.where(
            weight > 0, np.clip(total / np.where(weight > 0, weight, 1), -negated_minimum, maximum), imputed
        )
        return cls(means, means - imputed, maximum <= -negated_minimum)

    def apply_to_rows(self, block: Block) -> Block:
        """Return a copy of `block` with `means` as its imputed values."""
        block, imputed_indices = block.gather_rows(), np.array(block.layout.imputed_indices)
        assert block.missing_mask is not None
        if is_sparse(block.x):
            from scipy.sparse import csr_array

            rows, mask_columns = block.missing_mask.nonzero()
            indicators, replacements = (
                csr_array((v, (rows, imputed_indices[mask_columns])), block.x.shape)
                for v in (np.ones(len(rows)), self.means[mask_columns])
            )
            return replace(block, x=csr_array(block.x - block.x.multiply(indicators) + replacements))
        xp, x = get_namespace(block.x), to_float64(block.x)
        # Each column's index in `missing_mask`. One that is not imputed maps to an appended column of False.
        mask_indices = np.full(block.p, len(imputed_indices))
        mask_indices[imputed_indices] = np.arange(len(imputed_indices))
        is_missing = select_along_axis(
            concatenate_arrays([block.missing_mask, xp.zeros_like(block.missing_mask[:, :1])], axis=1),
            mask_indices,
            axis=1,
        )
        return replace(
            block, x=xp.where(is_missing, to_device(x, np.append(self.means, 0.0)[mask_indices]), x)
        )

    def apply_to_products(
        self, products: CrossProducts, columns: Indices, is_training: bool
    ) -> CrossProducts:
        """Convert the cross-products of `append_missing_indicators` to those of `apply_to_rows`.

        This takes no pass over the rows: changing the imputed value of one of `columns` by δ adds δ times its
        indicator.
        """
        p, augmented = products.p - len(columns), products.gram_factor.to_dense()
        factor, offset = augmented[:, :p].copy(), products.x_mean.offset[:p].copy()
        factor[:, columns] += augmented[:, p:] * self.shifts
        factor[:, columns[self.is_constant & is_training]] = 0.0
        offset[columns] += products.x_mean.value[p:] * self.shifts
        return replace(
            products,
            x_mean=Mean(products.x_mean.origin[:p], offset),
            gram_factor=GramFactor.from_matrix(factor),
            column_norms=compute_column_norms(factor),
            correlation=None,
            is_well_conditioned=False,
            factor_is_rows=False,
        ).compress_factor()


def append_missing_indicators(block: Block) -> Block:
    """Return `block` with its `missing_mask` appended to x as further columns."""
    if is_sparse(block.x):
        from scipy.sparse import csr_array, hstack

        return replace(
            block, x=hstack([block.x, csr_array(block.missing_mask)], format="csr"), missing_mask=None
        )
    return replace(
        block,
        x=concatenate_arrays([to_float64(block.x), to_float64(block.missing_mask)], axis=1),
        missing_mask=None,
    )
