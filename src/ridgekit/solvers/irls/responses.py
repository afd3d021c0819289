"""One pass over the responses, which validates them and determines the initial intercepts and weight type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ridgekit.backend.arrays import Floats
from ridgekit.backend.text import format_list
from ridgekit.backend.threads import add_itemwise
from ridgekit.datasets import Block, Dataset, get_row_weights, read_responses
from ridgekit.errors import InputError, Option
from ridgekit.families.base import Family, Label
from ridgekit.families.links import LOG

_MAX_CLASSES = 100
"""The cost is cubic in the class count. A response with more is usually an identifier or a measurement."""


def read_coded_response(block: Block, values: Floats | None = None) -> Floats:
    """Return the response of each row in use or, given the classes' `values`, its code. x is not copied."""
    y = read_responses(block)[:, 0]
    return y if values is None else np.searchsorted(values, y).astype(np.float64)


def _has_fractions(values: Floats) -> bool:
    return bool((np.abs(values - np.rint(values)) > 1e-6 * np.maximum(values, 1)).any())


def _find_class_values(rows: Dataset, family: Family, name: str) -> Floats | None:
    """Return the distinct values of a numeric response if they are class labels, and not already codes."""

    def merge_values(left: Floats, right: Floats) -> Floats:
        return np.union1d(left, right)[: _MAX_CLASSES + 1]

    values = rows.reduce_blocks(
        lambda block: merge_values(read_coded_response(block), np.empty(0)), merge_values
    )
    if not family.per_class:
        return values if len(values) == 2 and not family.is_valid_response(values).all() else None
    if len(values) > 2 and _has_fractions(values):
        raise InputError(
            f"The response {name} has fractions, which are unlikely to be class labels. Convert it to text."
        )
    return values


@dataclass(frozen=True, eq=False)
class ResponseSummary:
    classes: tuple[Label, ...]
    """The labels in the order of their codes. Empty unless the family models probabilities."""
    class_values: Floats | None
    """The numbers that represent `classes` in the rows, or None if the rows hold the codes."""
    means: Floats
    """The mean response, or each class's proportion."""
    initial_intercepts: Floats
    """The intercepts of the intercept-only model. With an offset they are exact only for Poisson."""
    has_integer_counts: bool
    """Whether every response is an integer count. If not, a weight is a number of trials or an exposure."""
    has_event_counts: bool
    """Whether each response, or each one times its weight, is a number of events."""
    has_offset: bool
    weight_variance_ratio: float
    """Σw²r²/Σwr² for the deviations r from the mean: the dispersion that sampling weights cause."""

    @classmethod
    def from_dataset(
        cls,
        rows: Dataset,
        family: Family,
        names: tuple[str, ...],
        classes: tuple[Label, ...],
        has_offset: bool,
    ) -> ResponseSummary:
        """Validate and summarize the responses `names`. `classes` are the labels of a categorical one."""
        name, values = repr(names[0]), None
        if len(names) > 1:
            raise InputError(
                Option("family", family.name),
                f" takes one response, not {len(names):,}. For successes among trials, give their "
                "proportion as the response and the trials as ",
                Option("weights"),
                ".",
            )
        if family.is_probability and not classes:
            values = _find_class_values(rows, family, name)
            classes = (0, 1) if values is None else tuple(int(v) if v % 1 == 0 else float(v) for v in values)
        _check_classes(classes, family, name)
        class_count = len(classes)

        def sum_block(block: Block) -> list[Any]:
            y, weights, offset = read_coded_response(block, values), get_row_weights(block), block.offset
            if not (is_valid := family.is_valid_response(y)).all():
                raise InputError(
                    "With ",
                    Option("family", family.name),
                    f" the response must be {family.response_range}, but {name} is {y[is_valid.argmin()]:g} "
                    f"in row {block.positions[is_valid.argmin()]} (counting from 0).",
                )
            if offset is not None and family.per_class:
                raise InputError("An offset shifts all classes equally, and so has no effect. Omit it.")
            offset_sum = 0.0 if offset is None else weights @ offset
            log_exposure = (
                np.log(weights.sum()) if offset is None else scipy.special.logsumexp(offset, b=weights)
            )
            fractions = np.array([(y % 1).any(), (y % 1).any() and _has_fractions(weights * y)], np.float64)
            moments = np.array(
                [_sum_powers(y, w, class_count * family.per_class) for w in (weights, weights**2)]
            )
            return [offset_sum, [log_exposure], fractions, weights @ (y != 1), moments]

        offset_sum, log_exposures, fractions, non_event_weight, moments = rows.reduce_blocks(
            sum_block, add_itemwise
        )
        total_weight, means = moments[0, 0], moments[0, 2:] / moments[0, 0]
        is_present = means > 0 if family.per_class else np.array([non_event_weight > 0, means[0] > 0])
        is_rate = family.link is LOG and not classes
        if is_rate and not means[0]:
            raise InputError(f"The response {name} is 0 in every row in use, so there is no rate to fit.")
        if classes and np.count_nonzero(is_present[:class_count]) < 2:
            label = classes[is_present.argmax()]
            raise InputError(f"The response {name} has only one class, {label!r}, in the rows in use.")
        if classes and not is_present.all():
            raise InputError(f"No row in use is of the class {classes[is_present.argmin()]!r} of {name}.")
        mean_offset = (
            np.logaddexp.reduce(log_exposures) - np.log(total_weight)
            if is_rate
            else offset_sum / total_weight
        )
        return cls(
            classes,
            values,
            means,
            family.link.apply(means) - mean_offset,
            family.is_discrete and not fractions[0],
            family.is_discrete and not fractions[1],
            has_offset,
            _compute_variance_ratio(moments, means),
        )


def _sum_powers(y: Floats, weights: Floats, class_count: int) -> Floats:
    """Return Σw, Σwy² and then Σwy. With a `class_count`, y stands for the indicators of its classes."""
    if class_count:
        return np.r_[weights.sum(), weights.sum(), np.bincount(y.astype(np.intp), weights, class_count)]
    return np.array([weights.sum(), weights @ y**2, weights @ y])


def _compute_variance_ratio(moments: Floats, means: Floats) -> float:
    """Return Σw²r²/Σwr². `moments` holds `_sum_powers` under the weights and under their squares."""
    linear, quadratic = moments[:, 1] - 2 * moments[:, 2:] @ means + moments[:, 0] * (means @ means)
    is_resolved = min(linear / moments[0, 1], quadratic / moments[1, 1]) > 1e-10
    return float(quadratic / linear if is_resolved else moments[1, 0] / moments[0, 0])


def _check_classes(classes: tuple[Label, ...], family: Family, name: str) -> None:
    if len(classes) > _MAX_CLASSES:
        raise InputError(
            f"The response {name} has more than {_MAX_CLASSES} classes, which is too many to fit."
        )
    if not family.per_class and len(classes) > 2 * family.is_probability:
        raise InputError(
            f"The response {name} has the classes {format_list(list(map(repr, classes)))}, which ",
            Option("family", family.name),
            " does not support. Omit ",
            Option("family"),
            ".",
        )
