"""The cross-products of a working problem, where its structure makes them cheaper than a full pass."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    concatenate_arrays,
    cross_multiply,
    is_sparse,
    scale_along_axis,
    sum_squares,
    to_device,
    to_host,
)
from ridgekit.backend.resources import require_memory
from ridgekit.backend.threads import add_itemwise
from ridgekit.datasets import Block, Dataset
from ridgekit.linalg.cross_products import CrossProducts, GramFactor, Mean
from ridgekit.linalg.gram_factorization import CholeskyFactor, TwoPassFactor
from ridgekit.solvers.irls.predictor import Reweighting


def reweight_null_products(products: CrossProducts, reweighting: Reweighting) -> CrossProducts:
    """Rescale `products`: without slopes or an offset, the weight is constant and z is linear in y."""
    eta = reweighting.theta[:1]
    weight, score, _ = reweighting.compute_working_terms(products.y_mean.value, eta)
    sqrt_weight = float(np.sqrt(weight[0, 0]))
    family = reweighting.predictor.family
    response_scale = (
        1 / sqrt_weight
        if family.compute_variance(eta) is None
        else sqrt_weight / family.link.differentiate(eta).item()
    )
    return replace(
        products,
        total_weight=products.total_weight * sqrt_weight**2,
        y_mean=Mean(eta[0], (score / weight)[0]),
        gram_factor=GramFactor.from_matrix(sqrt_weight * products.gram_factor.matrix),
        device_z=products.z * response_scale,
        residual_sum_squares=products.residual_sum_squares * response_scale**2,
        column_norms=sqrt_weight * products.column_norms,
    )


def compute_class_pair_products(rows: Dataset, working: Dataset, reweighting: Reweighting) -> CrossProducts:
    """Return the multiclass cross-products, from diag(p) − pp' = Σ pⱼpₗ·(eⱼ − eₗ)(eⱼ − eₗ)' over j < l.

    That takes K(K − 1)/2 Gram matrices of the columns, where the `working` rows would take (K − 1)³.
    """
    predictor, theta = reweighting.predictor, reweighting.theta
    pairs, flat_theta = (
        np.array(list(combinations(range(predictor.output_count), 2))),
        predictor.flatten_theta(theta)[1:],
    )
    require_memory(
        64.0 * len(flat_theta) ** 2,
        f"A fit of {len(flat_theta):,} coefficients",
        "Use fewer columns or classes.",
    )

    def sum_chunk(chunk: Block) -> list[Any]:
        x, y, weights, eta = predictor.read_chunk(chunk, theta)
        x, p = to_host(x) if is_sparse(x) else x, predictor.compute_mean(eta)
        x = concatenate_arrays([to_device(x, np.ones((chunk.n, 1)))] * predictor.intercept + [x], axis=1)
        weighted_designs = (
            scale_along_axis(x, np.sqrt(weights * p[:, j] * p[:, other]), axis=0) for j, other in pairs
        )
        score = cross_multiply(x, predictor.family.compute_score(y, eta) * weights[:, None])
        pearson = weights @ (1 / np.maximum(p[np.arange(chunk.n), y.astype(np.intp)], 1e-100) - 1)
        return [
            np.array([cross_multiply(design, design) for design in weighted_designs]),
            score,
            pearson,
            chunk.n,
        ]

    grams, score, pearson, n = rows.reduce_blocks(
        lambda block: block.map_reduce(sum_chunk, add_itemwise, 2 * block.p), add_itemwise
    )
    differences = predictor.contrasts[pairs[:, 0]] - predictor.contrasts[pairs[:, 1]]
    hessian = (
        np.tensordot(differences[:, :, None] * differences[:, None, :], grams, (0, 0))
        .swapaxes(1, 2)
        .reshape(len(flat_theta), -1)
    )
    column_norms = np.sqrt(hessian.diagonal())
    nonzero_indices = np.flatnonzero(column_norms)
    column_scales = column_norms[nonzero_indices, None]
    gram = hessian[np.ix_(nonzero_indices, nonzero_indices)] / column_scales / column_scales.T

    def compute_products(minor_vectors: Floats) -> list[Floats]:
        directions = np.zeros((len(flat_theta), minor_vectors.shape[1]))
        directions[nonzero_indices] = minor_vectors / column_scales

        def project_chunk(chunk: Block) -> list[Floats]:
            x = chunk.shift_and_weight(np.zeros(len(flat_theta)), np.zeros(1))[0]
            return [cross_multiply(x, projected := x @ directions), cross_multiply(projected, projected)]

        xw, ww = working.reduce_blocks(
            lambda block: block.map_reduce(project_chunk, add_itemwise), add_itemwise
        )
        return [xw[nonzero_indices] / column_scales, ww]

    factorization = CholeskyFactor.try_factorize(gram) or TwoPassFactor.from_gram(gram, compute_products)
    gram_factor = np.zeros((len(factorization.matrix), len(flat_theta)))
    gram_factor[:, nonzero_indices] = factorization.matrix * column_scales.T
    step = factorization.solve_transpose(
        (score @ predictor.contrasts).T.reshape(-1, 1)[nonzero_indices] / column_scales
    )
    z, residual_sum_squares = (
        gram_factor @ flat_theta[:, None] + step,
        np.maximum(pearson - sum_squares(step), 0.0),
    )
    # The intercepts are among the columns, so nothing is centered, and the total weight is never used.
    return CrossProducts(
        n * theta.shape[1],
        float(n * theta.shape[1]),
        Mean.make_zero(len(flat_theta)),
        Mean.make_zero(1),
        GramFactor.from_matrix(gram_factor),
        z,
        residual_sum_squares,
        column_norms,
    )
