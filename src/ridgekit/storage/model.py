"""A fitted model of any family as the sections of its file: schema, parts and, unless Gaussian, family."""

from collections.abc import Callable
from operator import attrgetter

import numpy as np

from ridgekit.datasets.checksum import verify_once
from ridgekit.errors import call_if_available
from ridgekit.formatting import Section
from ridgekit.models.fitted import FittedModel
from ridgekit.models.least_squares import LeastSquaresModel
from ridgekit.models.multi_target import MultiTargetModel
from ridgekit.models.reweighted import ReweightedModel
from ridgekit.storage.archive import Contents, require_consistent
from ridgekit.storage.disclosure import (
    MAX_SPARSE_FACTOR_SIZE,
    Detail,
    Disclosure,
    Mask,
    assess_disclosure,
    has_rare_missing_pattern,
    is_too_large,
)
from ridgekit.storage.family import assess_family, pack_family, unpack_family
from ridgekit.storage.part import pack_part, unpack_part
from ridgekit.storage.schema import pack_schema, unpack_schema
from ridgekit.storage.statistics import Omissions, is_affordable
from ridgekit.storage.summary import pack_summary, unpack_summary

_MIN_ROWS_PER_RANK = 2

SummaryExporter = Callable[[Mask, bool], list[Section]]
"""Maps the `rare_columns` and `is_wide` of a `Disclosure` to the default summary, or to [] if unsafe."""


@verify_once()
def pack_model(model: FittedModel, cross_products: bool | None, export_summary: SummaryExporter) -> Contents:
    """Return the contents of the file of `model`.

    With `cross_products` None, it has as much detail as is safe. False omits them, and True saves all.
    """
    omissions, sample = Omissions(), model.sample
    parts = (
        model.parts if isinstance(model, MultiTargetModel) else [(np.arange(len(model.solution.k)), model)]
    )
    available = min(_find_available_detail(part, omissions) for _, part in parts)
    disclosure = omissions.compute_or_omit(lambda: _assess_model(model)) or Disclosure.from_unknown_rows(
        sample
    )
    safe_detail = (
        disclosure.detail if sample.safe_detail is None else min(disclosure.detail, sample.safe_detail)
    )
    max_detail = safe_detail if cross_products is None else min(safe_detail, Detail.COLUMNS)
    detail = available if cross_products else Detail(min(available, max_detail))
    if cross_products:
        disclosure = Disclosure(detail, np.zeros_like(disclosure.rare_columns))
    contents = pack_schema(model.schema)
    if detail == Detail.COEFFICIENTS and len(model.solution.k) == 1:
        summary = omissions.compute_or_omit(
            lambda: export_summary(disclosure.rare_columns, disclosure.is_wide)
        )
        contents |= pack_summary(summary or [])
    if isinstance(model, ReweightedModel):
        contents |= pack_family(model, detail, omissions)
    else:
        has_statistics = is_affordable(sample, len(model.solution.k))
        sections = [
            Contents.from_values({}, {"targets": indices})
            | pack_part(part, detail, has_statistics, omissions)
            for indices, part in parts
            if isinstance(part, LeastSquaresModel)
        ]
        contents |= Contents.from_items("parts", sections)
    for header in contents.header["parts"]:
        header["safe_detail"] = int(safe_detail)
    return contents


def _find_available_detail(model: FittedModel, omissions: Omissions) -> Detail:
    """Return the most detail that `model` can supply, which is less if it was loaded or is very large."""
    sample = model.sample
    if not sample.has_column_statistics or is_too_large(sample):
        return Detail.COEFFICIENTS
    if omissions.compute_or_omit(lambda: model.edf) is None:
        return Detail.COEFFICIENTS
    if isinstance(model, ReweightedModel):
        working = omissions.compute_or_omit(lambda: model.working_solution.problem)
        has_factor = (
            working and sample.sparse_min_dimension * working.layout.column_count <= MAX_SPARSE_FACTOR_SIZE
        )
        return Detail.UNRESTRICTED if has_factor else Detail.COLUMNS
    return Detail.UNRESTRICTED if sample.has_gram_factor else Detail.COLUMNS


def _assess_model(model: FittedModel) -> Disclosure:
    """Return what is safe to save of `model`."""
    sample = model.sample
    if not sample.has_column_statistics or sample.safe_detail == Detail.COEFFICIENTS:
        return Disclosure.from_unknown_rows(sample)
    if isinstance(model, ReweightedModel):
        return assess_family(model)
    if not isinstance(model, MultiTargetModel) or model.has_shared_rows:
        return assess_disclosure(model.initial_problem, _MIN_ROWS_PER_RANK)
    if call_if_available(lambda: has_rare_missing_pattern([part.sample for _, part in model.parts])):
        return Disclosure.from_unknown_rows(sample)
    return min((_assess_model(part) for _, part in model.parts), key=attrgetter("detail"))


def unpack_model(contents: Contents) -> FittedModel:
    """Return the model in `contents`, or raise ModelFileError if its sections are invalid or inconsistent."""
    sections = contents.get_items("parts")
    require_consistent(sections, "parts")
    schema = unpack_schema(contents, len(sections[0].get_array("slopes", None, None)))
    target_indices = [section.get_array("targets", None) for section in sections]
    require_consistent(
        np.array_equal(np.sort(np.concatenate(target_indices)), np.arange(len(schema.responses))), "responses"
    )
    parts = []
    for indices, section in zip((values.astype(np.intp) for values in target_indices), sections, strict=True):
        parts.append((indices, unpack_part(section, schema.select_responses(indices))))
    model = MultiTargetModel.from_parts(schema, parts)
    fitted = unpack_family(contents, model) if "family" in contents.header else model
    if "summary" in contents.header:
        fitted.statistics.summary = unpack_summary(contents)
    fitted.statistics.approximates_intervals = any(
        part.statistics.approximates_intervals for _, part in parts
    )
    return fitted
