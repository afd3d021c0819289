"""The cross-products section: the sufficient statistics that replace the training rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, compute_column_norms, sum_squares
from ridgekit.backend.resources import require_memory
from ridgekit.linalg.cross_products import CrossProducts, GramFactor, Mean
from ridgekit.penalties.penalty import Penalty
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum
from ridgekit.solvers.standard_form import StandardForm
from ridgekit.storage.archive import Contents, require_consistent
from ridgekit.storage.disclosure import Detail


def pack_cross_products(products: CrossProducts, detail: Detail) -> Contents:
    """Return the section of `products`, with the arrays that `detail` allows."""
    products = products if detail >= Detail.CROSS_PRODUCTS else drop_gram_factor(products)
    arrays: dict[str, Any] = {
        "weight": products.total_weight,
        "y_mean": [products.y_mean.origin, products.y_mean.offset],
        "remainder": products.residual_sum_squares,
    }
    if detail >= Detail.COLUMNS:
        arrays |= {
            "x_mean": [products.x_mean.origin, products.x_mean.offset],
            "lengths": products.column_norms,
        }
    if detail >= Detail.CROSS_PRODUCTS:
        arrays |= {"root": products.gram_factor.matrix, "z": products.z}
    return Contents.from_values({"rows": int(products.n)}, arrays)


def unpack_cross_products(contents: Contents, p: int, target_count: int) -> CrossProducts:
    """Return the cross-products of `p` columns. What was not saved is NaN, or a factor with no rows."""
    n, total_weight = contents.get_field("rows", int), float(contents.get_array("weight"))
    require_consistent(2 <= n < 2**63, "rows")
    require_consistent(total_weight > 0, "weight")
    x_mean, y_mean = Mean(*np.full((2, p), np.nan)), Mean(*contents.get_array("y_mean", 2, target_count))
    factor, z, norms = np.empty((0, p)), np.empty((0, target_count)), np.full(p, np.nan)
    if not {"x_mean", "lengths", "root"}.isdisjoint(contents.arrays):
        x_mean, norms = Mean(*contents.get_array("x_mean", 2, p)), contents.get_array("lengths", p, minimum=0)
    if "root" in contents.arrays:
        factor = contents.get_array("root", None, p)
        require_consistent(len(factor) <= min(n, p) and (norms.any() or not factor.any()), "root")
        z = contents.get_array("z", len(factor), target_count)
        # A column that is constant up to rounding may have been dropped from the factor.
        with np.errstate(over="ignore"):
            is_varying = norms > 1e-9 * np.sqrt(total_weight) * np.abs(x_mean.value)
            factor_norms = compute_column_norms(factor)
            require_consistent(
                ((factor_norms <= 2 * norms) & (2 * factor_norms >= norms))[is_varying].all(), "root"
            )
    effective_rows = contents.get_optional_array("effective_rows", minimum=0)
    return CrossProducts(
        n,
        total_weight,
        x_mean,
        y_mean,
        GramFactor.from_matrix(factor),
        z,
        contents.get_array("remainder", target_count, minimum=0),
        norms,
        effective_row_count=np.nan if effective_rows is None else float(effective_rows),
    )


def compute_canonical_products(problem: Problem) -> CrossProducts:
    """Return `problem.products` with a Gram factor that depends only on X'X, and so contains no rows.

    A Cholesky factor is canonical. Any other factor A becomes U'A = diag(d)·V'·diag(column_norms), from the
    SVD of its normalized columns. Applying U', instead of evaluating the right side, transforms each column
    orthogonally, which preserves its precision and any exact linear dependency.
    """
    products = problem.products
    if problem.sample.rss_ols is not None:
        return products  # loaded from a file, and so canonical already
    factor = products.gram_factor
    require_memory(24.0 * factor.row_count * products.p, "Saving this fit", "Its coefficients are in `coef`.")
    if products.is_well_conditioned and not np.tril(factor.to_dense(), -1).any():
        return products
    design = StandardForm(products, Penalty()).design
    svd = design.compute_svd()
    left_vectors = svd.left_vectors
    if left_vectors is None:
        left_vectors = np.linalg.qr(factor.apply_forward(design.inverse_scale[:, None] * svd.basis.matrix)).Q
    matrix, z = factor.apply_transpose(left_vectors).T, left_vectors.T @ products.z
    rss_ols = products.residual_sum_squares + sum_squares(products.z - left_vectors @ z)
    signs = np.where(matrix @ design.inverse_scale < 0, -1.0, 1.0)[:, None]
    matrix *= signs
    return CrossProducts(
        products.n,
        products.total_weight,
        products.x_mean,
        products.y_mean,
        GramFactor.from_matrix(matrix),
        z * signs,
        rss_ols,
        products.column_norms,
        effective_row_count=products.effective_row_count,
    )


def drop_gram_factor(products: CrossProducts) -> CrossProducts:
    """Return `products` with an empty Gram factor, and the total sum of squares as the residual one."""
    empty_factor, total_sum_squares = (
        GramFactor.from_matrix(np.empty((0, products.p))),
        products.residual_sum_squares + sum_squares(products.z),
    )
    return replace(
        products,
        gram_factor=empty_factor,
        device_z=products.z[:0],
        residual_sum_squares=total_sum_squares,
        correlation=None,
        factor_is_rows=False,
    )


def compute_factor_basis(products: CrossProducts, spectrum: Spectrum) -> Floats:
    """Return the orthonormal B with (√weight·ȳ, z) = B·[Q U]'y, within the span of the design.

    Singular vectors are not unique (signs, repeated singular values), so a covariance of [Q U]'y cannot be
    saved directly. That of (√weight·ȳ, z) does not depend on the decomposition of the Gram factor.
    """
    coordinates = spectrum.coordinates
    directions = np.hstack([coordinates.unpenalized_directions, spectrum.loadings / spectrum.d])
    centered = products.gram_factor.apply_forward(directions)
    if not coordinates.intercept:
        return np.vstack([np.sqrt(products.total_weight) * products.x_mean.value @ directions, centered])
    basis = np.pad(centered, ((1, 0), (1, 0)))
    basis[0, 0] = 1.0
    return basis
