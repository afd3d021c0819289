"""Resolve the `bands` and `smooth` options to design columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.backend.text import format_count
from ridgekit.datasets.layout import Layout
from ridgekit.errors import InputError, Option
from ridgekit.penalties.axes import DifferenceBasis, Eigenbasis, PenaltyBasis
from ridgekit.penalties.penalty import DEFAULT_BAND, Band

RESERVED_BAND_NAMES = ("residual", "unpenalized", "mean", "offset")
"""The names that results use for the components of a response that belong to no band."""

_SPLINE_ORDER = 2


def resolve_columns(selector: Any, layout: Layout, option_name: str) -> list[int]:
    """Return the design columns of `selector`: a name, a position, a list of those, a slice or a mask."""
    if isinstance(selector, slice):
        try:
            return [j for term in layout.terms[selector] for j in term.columns]
        except TypeError:
            raise InputError(Option(option_name), f" takes a slice of positions, not {selector!r}.") from None
    keys: list[Any] = (
        list(selector) if isinstance(selector, Iterable) and not isinstance(selector, str) else [selector]
    )
    if keys and all(isinstance(key, bool | np.bool_) for key in keys) and len(keys) == len(layout.terms):
        return [
            j
            for term, is_selected in zip(layout.terms, keys, strict=True)
            if is_selected
            for j in term.columns
        ]
    return layout.locate_columns(keys, option_name)


def _select_penalized(columns: Iterable[int], factors: Floats) -> Indices:
    indices = np.fromiter(columns, np.intp)
    return indices[(factors[indices] > 0) & (factors[indices] < np.inf)]


def make_bands(layout: Layout, band_spec: Any, factors: Floats) -> tuple[Band, ...]:
    """Return the bands of `band_spec`, one per unassigned spline or random effect, and `DEFAULT_BAND`.

    Each keeps only its penalized columns, in the order in which they were given.
    """
    if band_spec is None and not layout.random_terms:
        return ()
    columns_by_band = {} if band_spec is None else _resolve_bands(layout, band_spec)
    band_by_column: dict[int, str] = {}
    for name, columns in columns_by_band.items():
        if name in RESERVED_BAND_NAMES:
            raise InputError(
                f"A band cannot be called {name!r}, which is reserved for a component of the results."
            )
        for j in columns:
            if band_by_column.setdefault(j, name) != name:
                raise InputError(
                    f"Bands cannot overlap, but {layout.columns[j]!r} is in both "
                    f"{band_by_column[j]!r} and {name!r}."
                )
    for term in layout.random_terms:
        if unassigned := [j for j in term.columns if j not in band_by_column]:
            columns_by_band[term.name] = columns_by_band.get(term.name, []) + unassigned
            band_by_column |= dict.fromkeys(unassigned, term.name)
    columns_by_band[DEFAULT_BAND] = columns_by_band.get(DEFAULT_BAND, []) + [
        j for j in range(layout.column_count) if j not in band_by_column
    ]
    random_effect_columns = [list(term.columns) for term in layout.random_terms if term.kind == "random"]
    bands = (
        Band(name, _select_penalized(dict.fromkeys(columns), factors), columns in random_effect_columns)
        for name, columns in columns_by_band.items()
    )
    return tuple(band for band in bands if len(band.columns))


def _resolve_bands(layout: Layout, band_spec: Any) -> dict[str, list[int]]:
    """Return each band's design columns. `band_spec` is {band: columns} or a label for each predictor."""
    columns_by_band: dict[str, list[int]] = {}
    if isinstance(band_spec, Mapping):
        for name, columns in band_spec.items():
            columns_by_band.setdefault(str(name), []).extend(resolve_columns(columns, layout, "bands"))
            if not columns_by_band[str(name)]:
                raise InputError(f"The band {name!r} has no columns.")
        return columns_by_band
    if (
        isinstance(band_spec, str)
        or not isinstance(band_spec, Iterable)
        or np.ndim(np.asarray(band_spec, object)) != 1
    ):
        raise InputError(
            Option("bands"), " must be a label for each predictor, or map each band's name to its columns."
        )
    labels = list(band_spec)
    if not all(np.isscalar(label) and label == label for label in labels):
        raise InputError(Option("bands"), " has a label that is missing, or is not a single value.")
    if hasattr(band_spec, "items") and all(isinstance(key, str) for key, _ in band_spec.items()):
        columns_by_label = [layout.locate_columns([key], "bands") for key, _ in band_spec.items()]
    elif len(labels) == len(layout.terms):
        columns_by_label = [list(term.columns) for term in layout.terms]
    else:
        raise InputError(
            Option("bands"),
            f" holds {format_count(len(labels), 'label')}, but there must be one for each of the "
            f"{format_count(len(layout.terms), 'predictor')}.",
        )
    for label, columns in zip(labels, columns_by_label, strict=True):
        columns_by_band.setdefault(str(label), []).extend(columns)
    return columns_by_band


def make_difference_bases(
    layout: Layout, smooth: Any, bands: tuple[Band, ...], factors: Floats
) -> tuple[PenaltyBasis, ...]:
    """Return the column sequences with a difference penalty: each spline, and those that `smooth` names."""
    sequences = _resolve_smooth(layout, smooth, bands, factors)
    for term in layout.compound_terms:
        if term.kind == "spline" and len(columns := _select_penalized(term.columns, factors)):
            sequences.setdefault(term.name, (columns, _SPLINE_ORDER))
    is_smoothed = np.zeros(layout.column_count, bool)
    for name, (columns, order) in sequences.items():
        if not isinstance(order, int | np.integer) or isinstance(order, bool) or order not in (1, 2):
            raise InputError(Option("smooth"), f" is the order of the differences, 1 or 2, not {order!r}.")
        if len(columns) <= order:
            raise InputError(
                f"Differences of order {order} need at least {order + 1} penalized columns, but {name!r} has "
                f"{len(columns)}."
            )
        if np.ptp(factors[columns]):
            raise InputError(
                f"The columns of {name!r} are smoothed together, so they must have the same penalty factor."
            )
        if is_smoothed[columns].any():
            raise InputError(f"Some columns of {name!r} would be smoothed twice. Name each only once.")
        is_smoothed[columns] = True
    splines = {term.name: term for term in layout.compound_terms if term.kind == "spline"}
    return tuple(
        Eigenbasis.from_abscissae(columns, np.take(spline.abscissae, columns - spline.columns.start))
        if (spline := splines.get(name)) and order == _SPLINE_ORDER and set(columns) <= set(spline.columns)
        else DifferenceBasis(columns, int(order))
        for name, (columns, order) in sequences.items()
    )


def _resolve_smooth(
    layout: Layout, smooth: Any, bands: tuple[Band, ...], factors: Floats
) -> dict[str, tuple[Indices, Any]]:
    """Return the columns and the difference order of each band or term that `smooth` applies to."""
    if smooth is None:
        return {}
    columns = {band.name: band.columns for band in bands}
    if isinstance(smooth, Mapping):
        # A key that is not a band may name a term, such as an ordered factor.
        for key in smooth:
            if str(key) not in columns:
                columns[str(key)] = _select_penalized(layout.locate_columns([key], "smooth"), factors)
        return {str(key): (columns[str(key)], order) for key, order in smooth.items()}
    is_numeric = np.ones(layout.column_count, bool)
    for term in layout.compound_terms:
        is_numeric[term.columns] = False
    columns = columns or {"the model": _select_penalized(range(layout.column_count), factors)}
    sequences = {
        name: (indices[is_numeric[indices]], smooth)
        for name, indices in columns.items()
        if is_numeric[indices].any()
    }
    if not sequences:
        raise InputError(Option("smooth"), " needs penalized numeric columns, and the model has none.")
    return sequences
