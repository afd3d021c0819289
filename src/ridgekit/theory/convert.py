"""Conversion between k and the penalty parameters of other tools."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ridgekit.backend.arrays import Floats
from ridgekit.backend.text import format_list, format_suggestion
from ridgekit.backend.type_aliases import FamilyName
from ridgekit.errors import InputError, NotAvailableError, Option
from ridgekit.options import check_keywords
from ridgekit.solvers.problem import Problem
from ridgekit.theory.checks import to_float_array, validate_non_negative
from ridgekit.theory.estimator import PerK
from ridgekit.theory.protocols import FitLike

Tool: TypeAlias = Literal[
    "ridgekit", "mass", "genridge", "glmnet", "lmridge", "lmridge-scaled", "ridge", "ridge-scale", "mgcv",
    "sklearn", "sklearn-unit", "statsmodels", "statsmodels-unit", "statsmodels-raw", "glum",
]  # fmt: skip


@dataclass(frozen=True)
class Convention:
    """A tool's penalty is k times `multiplier`, called with the data statistics that `arguments` names."""

    arguments: tuple[str, ...] = ()
    multiplier: Callable[..., Any] = lambda: 1.0
    supports_weights: bool = False
    """Whether the conversion holds with weights, where n is their sum."""
    supports_no_intercept: bool = False
    """Whether the conversion holds without an intercept."""
    is_reciprocal: bool = False
    """Whether the tool's parameter is 1/(k·multiplier)."""


_IDENTITY = Convention(supports_weights=True, supports_no_intercept=True)
_PER_ROW = Convention(("n",), lambda n: 1 / n, supports_weights=True, supports_no_intercept=True)

SCALED_CONVENTIONS = {
    "ridgekit": _IDENTITY,
    "mass": Convention(("n",), lambda n: n, supports_no_intercept=True),
    "genridge": Convention(("n",), lambda n: n),
    "glmnet": Convention(("sd_y",), lambda sd_y: sd_y, supports_weights=True),
    "lmridge": Convention(),
    "lmridge-scaled": Convention(("n",), lambda n: n - 1),
    "ridge": Convention(),
    "ridge-scale": Convention(("n",), lambda n: n - 1),
    "mgcv": _IDENTITY,
    "sklearn": Convention(("n",), lambda n: n, supports_weights=True),
    "sklearn-unit": _IDENTITY,
    "statsmodels": Convention(),
    "statsmodels-unit": Convention(("n",), lambda n: 1 / n, supports_no_intercept=True),
    "statsmodels-raw": Convention(("variances",), lambda variances: variances, supports_no_intercept=True),
    "glum": Convention(supports_weights=True),
}
UNSCALED_CONVENTIONS = {
    "ridgekit": _IDENTITY,
    "glmnet": Convention(("n", "sd_y"), lambda n, sd_y: sd_y / n, supports_weights=True),
    "lmridge": Convention(),
    "ridge": Convention(),
    "mgcv": _IDENTITY,
    "sklearn": _IDENTITY,
    "statsmodels": Convention(("n",), lambda n: 1 / n, supports_no_intercept=True),
    "glum": _PER_ROW,
}

# For generalized linear models each tool penalizes half the mean deviance, except that
# `LogisticRegression` takes C = 1/k.
_RECIPROCAL = replace(_IDENTITY, is_reciprocal=True)
_POISSON_CONVENTIONS = (
    {"ridgekit": _IDENTITY, "sklearn-unit": _PER_ROW}
    | dict.fromkeys(["glmnet", "glum", "sklearn"], SCALED_CONVENTIONS["glum"]),
    {"ridgekit": _IDENTITY} | dict.fromkeys(["glmnet", "glum", "sklearn"], _PER_ROW),
)
_BINOMIAL_CONVENTIONS = (
    _POISSON_CONVENTIONS[0]
    | {"sklearn": replace(SCALED_CONVENTIONS["sklearn"], is_reciprocal=True), "sklearn-unit": _RECIPROCAL},
    _POISSON_CONVENTIONS[1] | {"sklearn": _RECIPROCAL},
)
_CONVENTIONS_BY_FAMILY = {
    "gaussian": (SCALED_CONVENTIONS, UNSCALED_CONVENTIONS),
    "poisson": _POISSON_CONVENTIONS,
    "binomial": _BINOMIAL_CONVENTIONS,
    "multinomial": tuple(
        {tool: convention for tool, convention in conventions.items() if tool != "glum"}
        for conventions in _BINOMIAL_CONVENTIONS
    ),
}
"""For each family, the conventions with scale=True and those with scale=False."""

_STATISTIC_DESCRIPTIONS = {
    "n": "the number of rows",
    "sd_y": "the response's standard deviation with divisor n",
    "variances": "the predictors' variances with divisor n",
}


@check_keywords()
def convert_k(
    value: ArrayLike | FitLike,
    *,
    to: Tool = "ridgekit",
    source: Tool = "ridgekit",
    fit: FitLike | None = None,
    n: float | None = None,
    sd_y: ArrayLike | None = None,
    variances: ArrayLike | None = None,
    scale: bool | None = None,
    family: FamilyName | None = None,
) -> PerK:
    """Convert a penalty of one tool to the penalty with which another tool gives the same fit.

    Parameters
    ----------
    value : the penalty of `source`: a number, an array, or a fit, whose k is used.
    to, source : the tools to convert to and from. A suffix, as in "sklearn-unit", names a column scaling.
    fit : a fit of the same data. It supplies the defaults of `n`, `sd_y`, `variances`, `scale` and `family`.
    n : the number of rows, or the sum of the weights.
    sd_y : the response's standard deviation with divisor n, for glmnet.
    variances : the predictors' variances with divisor n, for "statsmodels-raw".
    scale : False if both tools penalize the slopes in their original units. That is a different estimator,
        which no k of a scaled fit reproduces.
    family : the family of both fits. For "binomial" and "multinomial", scikit-learn's penalty is C.

    Returns
    -------
    A float or an array. "statsmodels-raw" has one penalty per column, on an additional last axis.

    Examples
    --------
    >>> import ridgekit as rk
    >>> rk.convert_k(0.25, to="mass", n=16)
    4.0
    """
    if isinstance(value, FitLike):
        if source != "ridgekit":
            raise InputError(
                f"source must be 'ridgekit' when value is a fit; got {source!r}. "
                f"To convert from {source}, pass its penalty as value and the fit as fit=."
            )
        fit, value = value, value.k
    if fit is not None and not isinstance(fit, FitLike):
        raise InputError(f"fit must be the result of ridgekit.fit, not a {type(fit).__name__}.")
    problem = None if fit is None else fit._model.problem
    scale = (problem is None or problem.penalty.scale) if scale is None else scale
    statistics = {"n": n, "sd_y": sd_y, "variances": variances}
    fit_family = getattr(fit, "family", "gaussian")
    valid_families = list(_CONVENTIONS_BY_FAMILY) if fit is None else [fit_family]
    if family not in (None, *valid_families):
        choices = format_list(list(map(repr, valid_families)), conjunction="or")
        raise InputError(Option("family"), f" must be {choices}, not {family!r}.")

    def resolve_multiplier(tool: str, parameter: str) -> tuple[Any, bool, bool]:
        """Return the multiplier of `tool`, whether it is per column, and whether to take the reciprocal."""
        convention = _find_convention(tool, parameter, scale, family or fit_family)
        if problem is not None and tool != "ridgekit":
            _require_equivalent_fit(problem, tool, convention)
        multiplier = convention.multiplier(
            *(_resolve_statistic(name, statistics[name], problem, tool) for name in convention.arguments)
        )
        if not np.all(multiplier > 0):
            raise InputError(f"Converting for {tool} requires n to be at least 2.")
        return multiplier, "variances" in convention.arguments, convention.is_reciprocal

    divisor, is_source_per_column, is_source_reciprocal = resolve_multiplier(source, "source")
    factor, is_target_per_column, is_target_reciprocal = resolve_multiplier(to, "to")
    penalty = _invert_if(validate_non_negative(value, "The penalty"), is_source_reciprocal)
    try:
        np.broadcast_shapes(
            penalty.shape,
            np.shape(divisor),
            () if is_target_per_column or is_source_per_column else np.shape(factor),
        )
    except ValueError:
        raise InputError(
            f"value has shape {penalty.shape}, which does not match the number of targets or columns."
        ) from None
    k = _reduce_to_common_k(penalty / divisor) if is_source_per_column else penalty / divisor
    result = _invert_if(
        np.multiply.outer(k, factor) if is_target_per_column else k * factor, is_target_reciprocal
    )
    return result if result.ndim else float(result)


@np.errstate(divide="ignore")
def _invert_if(values: Floats, is_reciprocal: bool) -> Floats:
    return 1 / values if is_reciprocal else values


def _find_convention(tool: str, parameter: str, scale: bool, family: str) -> Convention:
    """Return the convention of `tool`, which was passed as the argument `parameter`."""
    scaled, unscaled = _CONVENTIONS_BY_FAMILY[family]
    name = str(tool).strip().casefold().replace("scikit-learn", "sklearn")
    if name not in SCALED_CONVENTIONS:
        raise InputError(
            f"{parameter}={tool!r} is not a supported tool.{format_suggestion(tool, SCALED_CONVENTIONS)} "
            f"Use {format_list(list(SCALED_CONVENTIONS), len(SCALED_CONVENTIONS), 'or')}."
        )
    if name not in scaled:
        raise NotAvailableError(
            f"{parameter}={tool!r} is not supported for a {family} fit. "
            f"Use {format_list(list(scaled)[1:], conjunction='or')}."
        )
    if not scale and name not in unscaled:
        raise NotAvailableError(
            f"{tool} scales the predictors, so it has no equivalent of a fit with scale=False. "
            f"Use {format_list(list(unscaled)[1:], 9, 'or')}."
        )
    return (scaled if scale else unscaled)[name]


def _require_equivalent_fit(problem: Problem, tool: str, convention: Convention) -> None:
    """Raise NotAvailableError if `problem` has a feature that no scalar penalty of `tool` reproduces."""
    penalty = problem.penalty
    unsupported = {
        "unpenalized columns or penalty factors": penalty.factors is not None,
        "bands, smoothing, a penalty matrix or bounds": penalty.is_structured,
        "shrinkage towards values": problem.standard_form.coordinates.towards.any(),
        'one scale for all levels of a factor (see coding="treatment")': penalty.scale
        and penalty.shared_scale_ranges,
        "weights": not convention.supports_weights and problem.sample.effective_row_count is not None,
        "no intercept": not penalty.intercept and not convention.supports_no_intercept,
    }
    for feature in filter(unsupported.get, unsupported):
        raise NotAvailableError(f"No single penalty makes {tool} reproduce a fit with {feature}.")


def _resolve_statistic(name: str, value: Any, problem: Problem | None, tool: str) -> Floats:
    """Validate and return `value`. If it is None, compute the statistic `name` from `problem`."""
    description = _STATISTIC_DESCRIPTIONS[name]
    if value is None:
        if problem is None:
            raise InputError(f"Converting for {tool} requires {name}, {description}. Pass {name}= or fit=.")
        coordinates = problem.standard_form.coordinates
        value = {
            "n": coordinates.total_weight,
            "sd_y": np.sqrt(problem.total_sum_squares / coordinates.total_weight).squeeze(),
            "variances": coordinates.column_norms**2 / coordinates.total_weight,
        }[name]
    array = to_float_array(value, name)
    if not (np.isfinite(array) & (array > 0)).all():
        raise InputError(f"{name}, {description}, must be finite and positive; got {array.tolist()!r:.60}.")
    return array


def _reduce_to_common_k(ks: Floats) -> Floats:
    """Return the k implied by the per-column values on the last axis of `ks`, which must all be equal."""
    ks = np.atleast_1d(ks)
    if not np.allclose(ks, ks[..., :1], rtol=1e-6, atol=0.0):
        raise NotAvailableError(
            "The penalties are not proportional to the variances, so no k matches them. "
            "For one penalty on raw columns, use source='statsmodels' with scale=False."
        )
    return ks.mean(axis=-1)
