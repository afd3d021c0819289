"""The penalty section: factors, prior mean, bands, bases and bounds."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.datasets.layout import Layout
from ridgekit.design.penalties import list_shared_scale_columns
from ridgekit.penalties.axes import Axes, DifferenceBasis, Eigenbasis, PenaltyBasis
from ridgekit.penalties.penalty import Band, Penalty
from ridgekit.storage.archive import Contents, require_consistent


def pack_penalty(penalty: Penalty) -> Contents:
    """Return the section of `penalty`. An option that is not in use has no key."""
    header: dict[str, Any] = {"intercept": bool(penalty.intercept), "scale": bool(penalty.scale)}
    arrays: dict[str, Any] = {
        "penalty_factors": penalty.factors,
        "towards": penalty.towards,
        "bounds": penalty.bounds,
        "band_ratios": penalty.band_ratios,
        "active_bounds": penalty.active_bounds,
    }
    if penalty.bands:
        header["bands"] = [band.name for band in penalty.bands]
        arrays["random_bands"] = [band.is_random for band in penalty.bands]
        arrays |= _pack_column_sets("band", [band.columns for band in penalty.bands])
    if bases := penalty.axes.bases:
        arrays |= _pack_column_sets("basis", [basis.columns for basis in bases])
        arrays["basis_nullity"] = [basis.nullity for basis in bases]
        for i, basis in enumerate(bases):
            if isinstance(basis, Eigenbasis):
                arrays[f"basis/{i}"] = [basis.matrix, basis.inverse]
    return Contents.from_values(header, arrays)


def unpack_penalty(contents: Contents, layout: Layout) -> Penalty:
    """Return the penalty on the columns of `layout`."""
    p = layout.column_count
    penalty = Penalty(
        contents.get_field("intercept", bool),
        contents.get_field("scale", bool),
        contents.get_optional_array("penalty_factors", p, minimum=0, finite=False),
        contents.get_optional_array("towards", p),
        list_shared_scale_columns(layout),
    )
    factors, bands, bases = penalty.compute_effective_factors(p), [], []
    if "bands" in contents.header:
        names, column_sets = contents.get_strings("bands"), _unpack_column_sets(contents, "band", factors)
        require_consistent(len(set(names)) == len(names) == len(column_sets), "bands")
        is_random = contents.get_array("random_bands", len(names)).astype(bool).tolist()
        bands = list(map(Band, names, column_sets, is_random))
        require_consistent(
            sum(map(len, column_sets)) == np.count_nonzero((factors > 0) & (factors < np.inf)), "bands"
        )
    if "basis_sizes" in contents.arrays:
        column_sets = _unpack_column_sets(contents, "basis", factors)
        for i, nullity in enumerate(_unpack_integers(contents, "basis_nullity", len(column_sets), p)):
            require_consistent(
                nullity < len(column_sets[i]) and not np.ptp(factors[column_sets[i]]), "basis_nullity"
            )
            bases.append(_unpack_basis(contents, f"basis/{i}", column_sets[i], int(nullity)))
    if (bounds := contents.get_optional_array("bounds", 2, p, finite=False)) is not None:
        require_consistent(
            ((bounds[0] <= bounds[1]) & (bounds[0] < np.inf) & (bounds[1] > -np.inf)).all(), "bounds"
        )
    penalty = replace(penalty, bands=tuple(bands), axes=Axes(tuple(bases)), bounds=bounds)
    require_consistent(penalty.find_coupled_bands(p) is None, "bands")
    ratios = contents.get_optional_array("band_ratios", len(penalty.bands), minimum=1.0, finite=False)
    if (active := contents.get_optional_array("active_bounds", p, finite=False)) is not None:
        require_consistent(penalty.is_bounded and not np.isinf(active).any(), "active_bounds")
        require_consistent((np.isnan(active) | (active == penalty.bounds).any(axis=0)).all(), "active_bounds")
    return replace(penalty, band_ratios=ratios, active_bounds=active)


def _unpack_basis(contents: Contents, name: str, columns: Indices, nullity: int) -> PenaltyBasis:
    """Return the eigenbasis stored as `name`, or a difference basis if there is no such array."""
    if (matrices := contents.get_optional_array(name, 2, len(columns), len(columns))) is None:
        require_consistent(nullity in (1, 2), name)
        return DifferenceBasis(columns, nullity)
    with np.errstate(all="ignore"):
        require_consistent(np.allclose(np.einsum("ij,ji->i", matrices[1], matrices[0]), 1.0), name)
    return Eigenbasis(columns, nullity, *matrices)


def _pack_column_sets(name: str, column_sets: list[Indices]) -> dict[str, Any]:
    """Return `column_sets` as two arrays: the concatenated column indices, and the size of each set."""
    return {
        f"{name}_columns": np.concatenate(column_sets),
        f"{name}_sizes": [len(columns) for columns in column_sets],
    }


def _unpack_column_sets(contents: Contents, name: str, factors: Floats) -> list[Indices]:
    """Return the sets that `_pack_column_sets` stored. They must be nonempty, disjoint and penalized."""
    sizes = _unpack_integers(contents, f"{name}_sizes", None, len(factors))
    columns = _unpack_integers(contents, f"{name}_columns", int(sizes.sum()), len(factors) - 1)
    require_consistent(
        len(sizes) and sizes.all() and len(np.unique(columns)) == len(columns), f"{name}_columns"
    )
    require_consistent(((factors[columns] > 0) & (factors[columns] < np.inf)).all(), f"{name}_columns")
    return np.split(columns, np.cumsum(sizes)[:-1])


def _unpack_integers(contents: Contents, name: str, length: int | None, maximum: int) -> Indices:
    """Return the array `name`, which must contain integers from 0 to `maximum`."""
    values = contents.get_array(name, length, minimum=0)
    require_consistent((values <= maximum).all() and (values == np.rint(values)).all(), name)
    return values.astype(np.intp)
