"""A part: the coefficients, problem, selection and statistics of targets that share rows and a penalty."""

from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.design.schema import Schema
from ridgekit.inference.training_statistics import FoldError, LoadedStatistics
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.models.fitted import FittedModel
from ridgekit.models.least_squares import LeastSquaresModel
from ridgekit.resampling.dependence import INDEPENDENT, DependenceKind, RowDependence
from ridgekit.selection.interface import Selection, Tuning
from ridgekit.solvers.problem import Problem, Solution
from ridgekit.storage.archive import Contents, require_consistent
from ridgekit.storage.cross_products import compute_canonical_products
from ridgekit.storage.disclosure import Detail, is_too_large
from ridgekit.storage.penalty import pack_penalty, unpack_penalty
from ridgekit.storage.problem import pack_problem, unpack_problem
from ridgekit.storage.selection import pack_selection, unpack_selection
from ridgekit.storage.statistics import (
    NO_STATISTICS,
    Omissions,
    compute_shared_coefficients,
    pack_overall_test,
    pack_statistics,
    unpack_statistics,
)


def pack_part(
    model: LeastSquaresModel, detail: Detail, has_statistics: bool, omissions: Omissions
) -> Contents:
    """Return `model` as a part, with each target's statistics if `has_statistics`."""
    problem, sample, compute = model.problem, model.sample, omissions.compute_or_omit
    is_decomposable = not is_too_large(sample)
    spectrum = compute(lambda: problem.spectrum) if is_decomposable else None
    products = compute_canonical_products(problem) if detail >= Detail.CROSS_PRODUCTS else None
    targets = range(problem.target_count if has_statistics and is_decomposable else 0)
    approximates_intervals = model.statistics.approximates_intervals and detail == Detail.COLUMNS
    header: dict[str, Any] = {
        "held_out": None,
        "fit_notes": None,
        "approximate_intervals": approximates_intervals,
    }
    arrays: dict[str, Any] = {"intercepts": model.solution.intercepts, "slopes": model.solution.slopes}
    if not detail:
        # An eigenvalue may belong to a rare column, so only the totals over the spectrum are saved.
        arrays["rss"] = compute(lambda: model.rss_from_rows if spectrum is None else model.deviance)
    if not detail and is_decomposable:
        arrays["edf"], arrays["rank"] = compute(lambda: model.edf), compute(lambda: model.rank)
        arrays["noise_variance"] = compute(lambda: model.dispersion)
    if is_decomposable and not problem.penalty.is_bounded:
        arrays["left_out_error"] = compute(lambda: model.left_out_error)
    if not products:
        arrays["components"] = compute(lambda: pack_components(model, targets))
        notes = model.statistics.fit_notes
        header["fit_notes"] = (
            (compute(lambda: list(model.iter_fit_notes())) or []) if notes is None else notes
        )
    if error := compute(lambda: model.fold_error):
        header["held_out"] = error.description
        arrays |= {"held_out_error": error.errors, "baseline_error": error.baseline_errors}
    dependence = compute(lambda: model.dependence) or INDEPENDENT
    if products and not targets and spectrum and spectrum.residual_df:
        arrays["robust_coefficients"] = compute(lambda: compute_shared_coefficients(model.build_inference()))
    statistics = [
        compute(partial(_pack_target, model, j, detail, products, omissions)) or NO_STATISTICS
        for j in targets
    ]
    return (
        Contents.from_values(header, arrays)
        | pack_problem(problem, dependence, products, spectrum if detail else None, detail)
        | pack_penalties(model, detail)
        | pack_selection(omissions.add_note(model.selection))
        | Contents.from_items("statistics", statistics)
    )


def _pack_target(
    model: LeastSquaresModel,
    target: int,
    detail: Detail,
    products: CrossProducts | None,
    omissions: Omissions,
) -> Contents:
    inference = model.build_inference(target)
    has_error_scale = products is not None or model.statistics.approximates_intervals
    return pack_overall_test(inference, omissions) | (
        pack_statistics(inference, products, detail, has_error_scale, omissions)
        if detail
        else Contents({}, {})
    )


def pack_components(model: FittedModel, targets: range) -> list[list[Floats]] | None:
    """Return the df and the variances of the bands of each of `targets`."""
    return [[(c := model.select_target(j).components).df, c.variance] for j in targets] or None


def pack_penalties(model: FittedModel, detail: Detail) -> Contents:
    """Return the effective penalty and, if a rule changed more than its ratios, the user's.

    Factors that the default rule estimated are statistics of single columns.
    """
    penalty, initial = model.problem.penalty, model.initial_problem.penalty
    is_estimated = penalty.factors is not None and not np.array_equal(penalty.factors, initial.factors)  # type: ignore[arg-type]
    is_withheld = model.statistics.has_withheld_factors or (is_estimated and not detail)
    has_initial = detail >= Detail.CROSS_PRODUCTS and (
        is_estimated or len(penalty.bands) != len(initial.bands)
    )
    return (
        pack_penalty(replace(penalty, factors=initial.factors) if is_withheld else penalty)
        | Contents({"withheld_factors": is_withheld}, {})
        | Contents.from_items("initial_penalty", [pack_penalty(initial)] if has_initial else [])
    )


def pack_placeholder_part(problem: Problem, selection: Selection, detail: Detail) -> Contents:
    """Return the only part of a file that stores `problem`, which has one target.

    The family section has the coefficients, so those that the format requires here are zero.
    """
    products = problem.products if detail >= Detail.CROSS_PRODUCTS else None
    slopes = np.zeros((problem.layout.column_count, 1))
    arrays = {"targets": [0], "intercepts": [0], "slopes": slopes, "rss": None if products else [0]}
    header: dict[str, Any] = {
        "held_out": None,
        "fit_notes": None,
        "approximate_intervals": False,
        "statistics": [],
    }
    return (
        Contents.from_values(header, arrays)
        | pack_problem(problem, INDEPENDENT, products, problem.spectrum if products else None, detail)
        | pack_selection(selection)
    )


def unpack_part(contents: Contents, schema: Schema) -> LeastSquaresModel:
    """Return the model of the part whose targets are `schema.responses`."""
    p, target_count = schema.layout.column_count, len(schema.responses)
    slopes, kind = contents.get_array("slopes", p, target_count), contents.get_field("order", str)
    require_consistent(slopes.size, "slopes")
    require_consistent(kind in get_args(DependenceKind), "order")
    problem = unpack_problem(contents, schema.layout, target_count)
    selection = unpack_selection(contents, target_count)._replace(dependence=RowDependence(kind))
    solution = Solution(problem, selection.k, contents.get_array("intercepts", target_count), slopes)
    get_array, record = partial(contents.get_optional_array, finite=False), LoadedStatistics()
    errors = get_array("held_out_error", target_count)
    description = contents.get_field("held_out", str, *[type(None)] * (errors is None))
    if description is not None:
        record.fold_error = FoldError(errors, description, get_array("baseline_error", target_count))
    record.edf, record.noise_variance = (
        get_array("edf", target_count),
        get_array("noise_variance", target_count),
    )
    if (rank := contents.get_optional_array("rank", minimum=0)) is not None:
        record.rank = int(rank)
    record.has_withheld_factors = contents.get_field("withheld_factors", bool)
    record.approximates_intervals = contents.get_field("approximate_intervals", bool)
    record.unpenalized.robust_coefficients = get_array(
        "robust_coefficients", len(schema.layout.reported_indices) + 1, target_count + 1
    )
    record.left_out_error = get_array("left_out_error", target_count)
    record.component_values = get_array("components", target_count, 2, max(len(problem.penalty.bands), 1) + 1)
    record.rss_from_rows = contents.get_optional_array("rss", target_count, minimum=0)
    if contents.get_field("fit_notes", list, type(None)) is not None:
        record.fit_notes = list(contents.get_strings("fit_notes"))
    statistics = contents.get_items("statistics")
    require_consistent(len(statistics) in (0, target_count), "statistics")
    for target, section in enumerate(statistics):
        unpack_statistics(section, problem, record.get_target(target))
    initial_problem = problem
    for item in contents.get_items("initial_penalty"):
        require_consistent(problem.sample.has_gram_factor, "initial_penalty")
        initial_problem = problem.with_penalty(unpack_penalty(item, schema.layout))
    return LeastSquaresModel(schema, solution, selection, Tuning(selection.k), initial_problem, record)
