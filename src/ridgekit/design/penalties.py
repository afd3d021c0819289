"""Build a `Penalty` from the options that describe it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.datasets.layout import Layout
from ridgekit.design.bands import make_bands, make_difference_bases, resolve_columns
from ridgekit.design.penalty_matrix import decompose_penalty_matrix
from ridgekit.errors import InputError, Message, Option
from ridgekit.options import FitOptions
from ridgekit.penalties.axes import Axes
from ridgekit.penalties.penalty import Penalty

_STRUCTURE_OPTIONS = ("bands", "smooth", "penalty_matrix", "lower", "upper")


def make_penalty(layout: Layout, options: FitOptions, intercept: bool) -> Penalty:
    """Return the penalty defined by `options` and by the splines and random effects of `layout`."""
    scale, towards = options.scale, options.towards
    if (
        towards is not None
        and not np.isfinite(towards := _resolve_column_values(towards, layout, "towards", 0.0)).all()
    ):
        raise InputError(Option("towards"), " must be finite.")
    is_structured = any(getattr(options, name) is not None for name in _STRUCTURE_OPTIONS) or bool(
        layout.random_terms
    )
    has_default_scales = scale and options.penalty_factors is None
    penalty = Penalty(
        bool(intercept),
        scale,
        _resolve_factors(layout, options),
        towards,
        list_shared_scale_columns(layout),
        is_adaptive=has_default_scales and not is_structured,
        allows_level_bands=has_default_scales and options.smooth is None and options.penalty_matrix is None,
    )
    return _with_structure(penalty, layout, options) if is_structured else penalty


def list_shared_scale_columns(layout: Layout) -> tuple[range, ...]:
    """Return the column range of each term whose columns are scaled by one common factor."""
    return tuple(term.columns for term in layout.compound_terms if term.has_shared_scale)


def _with_structure(penalty: Penalty, layout: Layout, options: FitOptions) -> Penalty:
    factors, smooth = penalty.compute_effective_factors(layout.column_count), options.smooth
    if (matrix := options.penalty_matrix) is None:
        bands = make_bands(layout, options.bands, factors)
        penalty = replace(penalty, axes=Axes(make_difference_bases(layout, smooth, bands, factors)))
    else:
        random_names = [term.name for term in layout.random_terms]
        if smooth is not None or random_names:
            raise InputError(
                Option("penalty_matrix"),
                " defines the entire penalty, so it cannot be combined with ",
                random_names[0] if random_names else Option("smooth"),
                ", which defines a penalty too.",
            )
        factors, axes = decompose_penalty_matrix(layout, matrix, factors)
        bands = make_bands(layout, options.bands, factors)
        penalty = replace(penalty, scale=False, factors=factors, axes=axes)
    penalty = replace(penalty, bands=bands, bounds=_resolve_bounds(layout, options, penalty))
    if (coupled_bands := penalty.find_coupled_bands(layout.column_count)) is not None:
        raise InputError(
            f"The penalty couples columns of the bands {coupled_bands[0]!r} and {coupled_bands[1]!r}, "
            "so they cannot each have a k. Put those columns in one band."
        )
    return penalty


def _resolve_factors(layout: Layout, options: FitOptions) -> Floats | None:
    factors = None
    if (value := options.penalty_factors) is not None:
        factors = _resolve_column_values(value, layout, "penalty_factors", 1.0, is_per_term=True)
        if (factors < 0).any():
            name = layout.columns[np.argmin(factors)]
            raise InputError(Option("penalty_factors"), f" cannot be negative, but that of {name!r} is.")
    value = options.unpenalized
    if value is not None and (columns := resolve_columns(value, layout, "unpenalized")):
        factors = np.ones(layout.column_count) if factors is None else factors
        factors[columns] = 0.0
    return factors


def _resolve_bounds(layout: Layout, options: FitOptions, penalty: Penalty) -> Floats | None:
    bounds = np.empty((2, layout.column_count))
    for bound, option_name, unbounded in zip(bounds, ("lower", "upper"), (-np.inf, np.inf), strict=True):
        bound[:] = (
            unbounded
            if getattr(options, option_name) is None
            else _resolve_column_values(getattr(options, option_name), layout, option_name, unbounded)
        )
        if (bound == -unbounded).any():
            name = layout.columns[np.argmax(bound == -unbounded)]
            raise InputError(
                Option(option_name), f" is {-unbounded} for {name!r}, which no coefficient can satisfy."
            )
        for term in layout.compound_terms:
            if term.has_shared_scale and (bound[term.columns] != unbounded).any():
                coding_hint = (
                    Message(", or pass ", Option("coding", "treatment")) if term.kind == "plain" else ""
                )
                raise InputError(
                    Option(option_name),
                    f" cannot bound {term.name!r}, whose coefficients are identified only up to a common "
                    "shift. Give the other bounds by name",
                    coding_hint,
                    ".",
                )
    lower, upper = bounds
    for j in np.flatnonzero(lower > upper)[:1]:
        raise InputError(
            f"The lower bound of {layout.columns[j]!r}, {lower[j]:g}, is above its upper bound, {upper[j]:g}."
        )
    towards = np.zeros(layout.column_count) if penalty.towards is None else penalty.towards
    is_fixed = penalty.compute_effective_factors(layout.column_count) == np.inf
    for j in np.flatnonzero(is_fixed & ((towards < lower) | (towards > upper)))[:1]:
        raise InputError(
            f"An infinite penalty factor fixes {layout.columns[j]!r} at {towards[j]:g}, outside its bounds."
        )
    return bounds if np.isfinite(bounds).any() else None


def _resolve_column_values(
    option_value: Any, layout: Layout, option_name: str, default: float, is_per_term: bool = False
) -> Floats:
    """Return a value per design column.

    A mapping overrides `default` by name. Otherwise `option_value` must be a scalar, or hold one value per
    reported slope or, if `is_per_term`, per term.
    """
    values, is_mapping = np.full(layout.column_count, default), hasattr(option_value, "items")
    try:
        numbers = np.array(
            [value for _, value in option_value.items()] if is_mapping else option_value, dtype=np.float64
        )
    except (TypeError, ValueError):
        raise InputError(Option(option_name), " must hold numbers.") from None
    if np.isnan(numbers).any() or (is_mapping and numbers.ndim != 1):
        raise InputError(Option(option_name), " must hold single numbers, and none that is missing (NaN).")
    if is_mapping:
        for (key, _), value in zip(option_value.items(), numbers, strict=True):
            values[layout.locate_columns([key], option_name)] = value
        return values
    expected_count = len(layout.terms if is_per_term else layout.reported_indices)
    if numbers.shape not in ((), (expected_count,)):
        raise InputError(
            Option(option_name),
            f" must hold {expected_count:,} values, or map names to values; it holds {numbers.size:,}.",
        )
    if is_per_term:
        return np.repeat(
            np.broadcast_to(numbers, expected_count), [len(term.columns) for term in layout.terms]
        )
    values[layout.reported_indices] = numbers
    return values
