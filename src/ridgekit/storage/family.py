"""The family section of a generalized linear model: its coefficients, statistics and working problems.

The schema, penalty and selection are in the same sections as for least squares, in one part without
cross-products. Each working problem that is saved is nested as a schema and a part.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, get_args

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.datasets.layout import Layout
from ridgekit.design.schema import Schema
from ridgekit.families import FAMILIES
from ridgekit.families.metrics import Scores
from ridgekit.inference.likelihood_variances import JackknifeVariance, MaximumLikelihood
from ridgekit.inference.maximum_likelihood import build_weak_prior
from ridgekit.inference.sandwich import Sandwich
from ridgekit.inference.training_statistics import TrainingStatistics
from ridgekit.models.fitted import FittedModel
from ridgekit.models.reweighted import ReweightedModel
from ridgekit.penalties.penalty import Penalty
from ridgekit.resampling.dependence import INDEPENDENT, DependenceKind, RowDependence
from ridgekit.selection.interface import HOW_FIXED_K, Selection
from ridgekit.solvers.irls.predictor import LinearPredictor
from ridgekit.solvers.problem import Problem, Solution, solve_problem
from ridgekit.solvers.sample import Sample
from ridgekit.storage.archive import Contents, require_consistent
from ridgekit.storage.cross_products import compute_canonical_products, compute_factor_basis
from ridgekit.storage.disclosure import MIN_ROWS, Detail, Disclosure, assess_disclosure
from ridgekit.storage.migration import WORKING_PROBLEM_KEYS
from ridgekit.storage.part import pack_components, pack_penalties, pack_placeholder_part
from ridgekit.storage.penalty import pack_penalty
from ridgekit.storage.problem import unpack_problem
from ridgekit.storage.schema import pack_schema
from ridgekit.storage.statistics import Omissions, list_test_values, unpack_overall_test

_MIN_ROWS_PER_COEFFICIENT = 4
"""Several sets of cross-products are saved, so this threshold is higher than that of least squares."""


def assess_family(model: ReweightedModel) -> Disclosure:
    """Return what is safe to save of `model`. Sums over a class reveal as much as those over a level."""
    disclosure = assess_disclosure(
        model.problem, _MIN_ROWS_PER_COEFFICIENT * model.theta.shape[1], bool(model.classes)
    )
    if model.optimum is None:
        return disclosure
    class_sizes = model.optimum.likelihood.responses.means * model.sample.n
    has_rare_class = model.family.per_class and class_sizes.min() < MIN_ROWS - 0.5
    return replace(disclosure, detail=Detail.COEFFICIENTS) if has_rare_class else disclosure


def pack_family(model: ReweightedModel, detail: Detail, omissions: Omissions) -> Contents:
    """Return the family section of `model`, and its part."""
    compute = omissions.compute_or_omit
    scores, test, edf = (
        compute(lambda: model.held_out),
        compute(lambda: model.overall_test),
        compute(lambda: model.edf),
    )
    header = {
        "family": model.family.name,
        "response_classes": list(model.classes),
        "separated": bool(compute(lambda: model.is_separated)),
        "design": compute(lambda: model.design) or "robust",
        "order": (compute(lambda: model.dependence) or INDEPENDENT).kind,
        "default_method": compute(lambda: model.default_method),
        "family_notes": compute(lambda: model.notes) or [],
        "scores": scores and scores.how,
        "overall_test": test and test.name,
    }
    arrays = {
        "deviances": compute(lambda: model.deviances),
        "dispersions": compute(lambda: model.dispersions),
        "edf": None if edf is None else edf[0],
        "class_values": model.class_values,
        "score_values": scores and [getattr(scores, name) for name in model.family.metrics],
        "overall_test_values": test and list_test_values(test),
    }
    if detail:
        arrays |= {
            "vif": compute(lambda: model.vif),
            "default_table": compute(lambda: model.default_estimates),
            "theta": model.theta,
            "origin": model.predictor.origin,
            "scales": model.scales,
            "inverse_scale": model.inverse_scale,
        }
    else:  # the origin is the columns' means
        arrays |= {"intercepts": model.solution.intercepts, "slopes": model.solution.slopes}
    problems = {}
    if detail >= Detail.CROSS_PRODUCTS:
        problems = compute(lambda: _pack_working_problems(model)) or {}
    elif model.problem.penalty.bands:
        arrays["components"] = compute(lambda: pack_components(model, range(1)))
    part = pack_placeholder_part(
        model.problem, omissions.add_note(model.selection), min(detail, Detail.COLUMNS)
    )
    part |= pack_penalties(model, min(detail, Detail.COLUMNS))
    contents = Contents.from_items("parts", [part]) | Contents.from_values(header, arrays)
    for key in WORKING_PROBLEM_KEYS:
        contents |= Contents.from_items(key, [problems[key]] if key in problems else [])
    return contents


def unpack_family(contents: Contents, part: FittedModel) -> ReweightedModel:
    """Return the model of the family section. `part` supplies its schema, problem and selection."""
    name = contents.get_field("family", str)
    require_consistent(
        name in FAMILIES and not FAMILIES[name].is_least_squares and len(part.schema.responses) == 1,
        "family",
    )
    family, problem = FAMILIES[name], part.problem
    classes = tuple(contents.get_field("response_classes", list))
    p, output_count = problem.layout.column_count, len(classes) if family.per_class else 1
    is_valid_count = len(classes) >= 2 if family.per_class else len(classes) == 2 * family.is_probability
    require_consistent(
        is_valid_count and all(isinstance(label, str | int | float) for label in classes), "response_classes"
    )
    class_values = contents.get_optional_array("class_values", len(classes))
    has_columns = problem.sample.has_column_statistics
    origin = contents.get_array("origin", p) if has_columns else np.zeros(p)
    predictor = LinearPredictor.from_family(
        family, output_count, problem.penalty.intercept, origin, class_values
    )
    slope_count, edf = len(problem.layout.reported_indices), contents.get_optional_array("edf", minimum=0)
    record = TrainingStatistics(
        overall_test=unpack_overall_test(contents, "overall_test", "overall_test_values"),
        is_separated=contents.get_field("separated", bool),
        design=contents.get_field("design", str),
        default_method=contents.get_field("default_method", str, type(None)),
        fit_notes=[
            note
            for note in contents.get_strings("family_notes")
            if note not in part.schema.notes + part.selection.notes
        ],
        has_withheld_factors=part.statistics.has_withheld_factors,
        component_values=contents.get_optional_array(
            "components", 1, 2, len(problem.penalty.bands) + 1, finite=False
        ),
        deviances=contents.get_optional_array("deviances", 2),
        dispersions=contents.get_optional_array("dispersions", 2, minimum=0),
        edf=None if edf is None else edf[None],
        vif=contents.get_optional_array("vif", slope_count, finite=False),
        default_estimates=contents.get_optional_array(
            "default_table", 2 * output_count - 1, 1 + slope_count, None, finite=False
        ),
    )
    require_consistent(record.design in ("robust", "cluster", "serial"), "design")
    require_consistent(record.default_method in (None, "posterior", record.design), "default_method")
    require_consistent(
        record.default_estimates is None or record.default_estimates.shape[2] in (3, 5, 7), "default_table"
    )
    if (description := contents.get_field("scores", str, type(None))) is not None:
        scores = contents.get_array("score_values", len(family.metrics), finite=False).tolist()
        record.held_out = Scores(description, **dict(zip(family.metrics, scores, strict=True)))
    if has_columns:
        theta = contents.get_array("theta", 1 + p, max(output_count - 1, 1))
        coefficients = predictor.compute_coefficients(theta)
        _unpack_working_problems(contents, part, predictor, theta, record)
    else:
        coefficients = (
            contents.get_array("intercepts", output_count),
            contents.get_array("slopes", p, output_count),
        )
        theta = np.vstack(coefficients) @ predictor.contrasts
    kind = contents.get_field("order", str)
    require_consistent(kind in get_args(DependenceKind), "order")
    selection = part.selection._replace(dependence=RowDependence(kind))
    return ReweightedModel(
        part.schema, Solution(problem, selection.k, *coefficients), selection, part.tuning, problem, record,
        family, classes, class_values, predictor=predictor, theta=theta,
    )  # fmt: skip


def _unpack_working_problems(
    contents: Contents,
    part: FittedModel,
    predictor: LinearPredictor,
    theta: Floats,
    record: TrainingStatistics,
) -> None:
    """Store the columns' scales in `record`, and the working problems if they were saved."""
    problem, family = part.problem, predictor.family
    p, slope_count = problem.layout.column_count, len(problem.layout.reported_indices)
    scales = record.scales = contents.get_array("scales", p, minimum=0)
    record.inverse_scale = contents.get_array("inverse_scale", p, minimum=0)
    # A column's scale is 1, its norm, or a mean of norms.
    coordinates = problem.standard_form.coordinates
    active_scales, norms = (
        np.delete(scales, coordinates.constant_columns),
        np.r_[1.0, np.delete(coordinates.column_norms, coordinates.constant_columns)],
    )
    require_consistent(
        ((norms.min() / 2 <= active_scales) & (active_scales / 2 <= norms.max())).all(), "scales"
    )
    penalty = predictor.build_working_penalty(replace(problem.penalty, scales=scales))
    layout = Layout(len(predictor.flatten_theta(theta)) - 1) if family.per_class else problem.layout
    for item in contents.get_items("working"):
        record.working_solution = solve_problem(
            _unpack_working_problem(item, layout, penalty), part.selection.k
        )
        record.maximum_likelihood = "The unpenalised estimate does not exist"
    for item in contents.get_items("weighted_design"):
        record.weighted_problem = _unpack_working_problem(item, problem.layout, Penalty(predictor.intercept))
    for item in contents.get_items("unpenalized"):
        working = _unpack_working_problem(item, layout, penalty)
        record.maximum_likelihood = _unpack_maximum_likelihood(
            item, working, problem.sample.n, theta.shape[1], slope_count
        )
    for item in contents.get_items("weakly_penalized"):
        weak_penalty, k = build_weak_prior(problem)
        working = _unpack_working_problem(item, layout, predictor.build_working_penalty(weak_penalty))
        record.weakly_penalized = solve_problem(working, k * contents.get_array("dispersions", 2)[1:])
    require_consistent(
        record.default_method != record.design or not isinstance(record.maximum_likelihood, str),
        "unpenalized",
    )


def _pack_working_problems(model: ReweightedModel) -> dict[str, Contents]:
    """Return the working problems by their keys in the file."""
    problems = {
        "working": _pack_working_problem(model.working_solution.problem),
        "weighted_design": _pack_working_problem(model.weighted_problem),
    }
    if not isinstance(model.maximum_likelihood, str):
        problems["unpenalized"] = _pack_maximum_likelihood(model.maximum_likelihood)
    if model.is_separated:
        problems["weakly_penalized"] = _pack_working_problem(model.weakly_penalized.problem)
    return problems


def _pack_working_problem(problem: Problem) -> Contents:
    """Return the cross-products of `problem` as a file of one target, "z", with the default penalty."""
    layout = Layout(problem.layout.column_count)
    sample = Sample(layout, compute_canonical_products(problem), rss_ols=problem.spectrum.rss_ols)
    penalty, selection = Penalty(problem.penalty.intercept), Selection(np.ones(1), HOW_FIXED_K)
    part = pack_placeholder_part(Problem(sample, penalty), selection, Detail.CROSS_PRODUCTS) | pack_penalty(
        penalty
    )
    return pack_schema(Schema(layout, ("z",))) | Contents.from_items("parts", [part])


def _unpack_working_problem(contents: Contents, layout: Layout, penalty: Penalty) -> Problem:
    """Return the problem of the cross-products in `contents` under `penalty`."""
    parts = contents.get_items("parts")
    require_consistent(len(parts) == 1 and "root" in parts[0].arrays, "root")
    return Problem(unpack_problem(parts[0], layout, 1).sample, penalty)


def _pack_maximum_likelihood(estimate: MaximumLikelihood) -> Contents:
    """Return the working problem at k = 0, with the dispersion and the jackknife variances."""
    problem = estimate.solution.problem
    contents = _pack_working_problem(problem)
    saved_problem = _unpack_working_problem(contents, problem.layout, problem.penalty)
    basis = compute_factor_basis(saved_problem.products, problem.spectrum)
    arrays: dict[str, Any] = {"dispersion": [estimate.noise_variance, estimate.noise_df]}
    arrays["bias"] = None if estimate.bias is None else basis @ estimate.bias
    for key, jackknife in (("of_rows", estimate.row_jackknife), ("of_groups", estimate.group_jackknife)):
        if jackknife:
            arrays[key] = [
                basis @ matrix @ basis.T
                for matrix in (jackknife.sandwich.meat, jackknife.sandwich.exact_projector)
            ]
            arrays[f"{key}_df"] = jackknife.df
    return contents | Contents.from_values({}, arrays)


def _unpack_maximum_likelihood(
    contents: Contents, problem: Problem, n: int, component_count: int, slope_count: int
) -> MaximumLikelihood:
    """Return the estimate whose working problem is `problem`. `slope_count` counts the reported slopes."""
    basis = compute_factor_basis(problem.products, problem.spectrum)

    def unpack_jackknife(key: str) -> JackknifeVariance | None:
        if (matrices := contents.get_optional_array(key, 2, len(basis), len(basis), finite=False)) is None:
            return None
        return JackknifeVariance(
            Sandwich(*(basis.T @ matrices @ basis)),
            contents.get_array(f"{key}_df", 1 + slope_count, finite=False),
        )

    dispersion = contents.get_array("dispersion", 2, minimum=0, finite=False).tolist()
    return MaximumLikelihood(
        solve_problem(problem, np.zeros(1)),
        n,
        component_count,
        dispersion[0],
        dispersion[1],
        unpack_jackknife("of_rows"),
        unpack_jackknife("of_groups"),
        None if (bias := contents.get_optional_array("bias", len(basis))) is None else basis.T @ bias,
    )
