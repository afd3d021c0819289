"""The problem section: the sample's cross-products or its spectrum, its groups, and the penalty."""

from typing import Any

import numpy as np

from ridgekit.backend.resources import require_memory
from ridgekit.datasets.layout import Layout
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.resampling.dependence import RowDependence
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample
from ridgekit.solvers.spectrum import Spectrum
from ridgekit.storage.archive import Contents, require_consistent
from ridgekit.storage.compact import CompactProblem
from ridgekit.storage.cross_products import pack_cross_products, unpack_cross_products
from ridgekit.storage.disclosure import Detail
from ridgekit.storage.migration import CompactVersion1Problem, Version1Problem
from ridgekit.storage.penalty import unpack_penalty


def pack_problem(
    problem: Problem,
    dependence: RowDependence,
    products: CrossProducts | None,
    spectrum: Spectrum | None,
    detail: Detail,
) -> Contents:
    """Return the section of `problem`, with no penalty. `products` and `spectrum` may be None."""
    sample, untuned, full_spectrum = problem.sample, problem.penalty.reset_tuning(), spectrum
    if products and untuned is not problem.penalty:  # a band that is switched off would hide duplicate rows
        full_spectrum = problem.with_penalty(untuned).spectrum
    header: dict[str, Any] = {
        "counts": bool(sample.counts),
        "groups": sample.group_count if dependence.groups is None else int(dependence.groups.max()) + 1,
        "order": dependence.kind,
        "had_rows": sample.had_rows or sample.has_rows,
        "repeated_rows": bool(full_spectrum and full_spectrum.m < full_spectrum.n - full_spectrum.q),
        "trusts_residuals": isinstance(problem, Version1Problem),
    }
    arrays = {
        "effective_rows": sample.effective_row_count,
        "least_squares_rss": spectrum and spectrum.rss_ols,
    }
    if spectrum and not products:
        header["unpenalized_rank"] = spectrum.q
        arrays |= {"singular_values": spectrum.d, "rotated_response": spectrum.z}
    return Contents.from_values(header, arrays) | pack_cross_products(products or sample.products, detail)


def unpack_problem(contents: Contents, layout: Layout, target_count: int) -> Problem:
    """Return the problem, which is a `CompactProblem` if only its spectrum was saved."""
    has_counts, group_count = contents.get_field("counts", bool), contents.get_field("groups", int)
    penalty = unpack_penalty(contents, layout)
    products = unpack_cross_products(contents, layout.column_count, target_count)
    is_serial, has_repeated_rows = (
        contents.get_field("order", str) == "serial",
        contents.get_field("repeated_rows", bool),
    )
    require_consistent(not has_counts or products.n <= round(products.total_weight), "counts")
    require_consistent((group_count == 0 and not is_serial) or 2 <= group_count <= products.n, "groups")
    require_memory(8.0 * group_count, f"A model of {group_count:,} groups", "The file may be damaged.")
    has_factor, d = (
        "root" in contents.arrays,
        contents.get_optional_array("singular_values", None, minimum=1e-300),
    )
    rss_ols = None
    if has_factor or d is not None:
        rss_ols = contents.get_array("least_squares_rss", target_count, minimum=0)
    if has_factor and len(penalty.find_fixed_columns(layout.column_count)):
        # The saved RSS is that of the free columns alone. All of them fit duplicated wide rows exactly.
        rss_ols = np.zeros(target_count) if has_repeated_rows else None
    safe_detail = contents.get_field("safe_detail", int) if "safe_detail" in contents.header else None
    require_consistent(safe_detail in (None, *Detail), "safe_detail")
    sample = Sample(
        layout,
        products,
        counts=has_counts,
        groups=np.arange(group_count) if group_count else None,
        distinct_row_count=products.gram_factor.row_count + 1 if has_repeated_rows else None,
        rss_ols=rss_ols,
        has_gram_factor=has_factor,
        has_column_statistics="lengths" in contents.arrays,
        safe_detail=safe_detail,
        had_rows=contents.get_field("had_rows", bool),
        serial_strength=float(is_serial),
    )
    is_version_1 = contents.get_field("trusts_residuals", bool)
    if has_factor or d is None:
        return (Version1Problem if is_version_1 else Problem)(sample, penalty)
    q = contents.get_field("unpenalized_rank", int)
    require_consistent(0 <= q <= sample.n - len(d), "unpenalized_rank")
    z = contents.get_array("rotated_response", len(d), target_count)
    return (CompactVersion1Problem if is_version_1 else CompactProblem)(
        sample, penalty, d, z, q, len(d) if has_repeated_rows else sample.n - q
    )
