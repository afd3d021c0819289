"""The table of interval methods, which defines `method=`, the defaults, the summary's text and the errors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from ridgekit.backend.text import format_list
from ridgekit.errors import InputError, NotAvailableError, Option, call_if_available
from ridgekit.inference import active_bounds, intervals
from ridgekit.inference.bias_aware import BiasAware
from ridgekit.inference.intervals import Interval
from ridgekit.inference.jackknife_plus import JackknifePlus
from ridgekit.inference.serial import check_max_lag
from ridgekit.inference.target import TargetInference

Estimand = Literal["coefficient", "mean", "observation"]


class MethodRequirement(NamedTuple):
    """A condition for an interval method to apply to a fit and an estimand."""

    message: str
    """Completes the error message "The interval ..." if the condition is not met."""
    is_met: Callable[[TargetInference, Estimand], object]


def _has_robust_variances(inference: TargetInference, estimand: Estimand) -> bool:
    """Return whether the robust interval can be computed. No pass over the rows is made to find out."""
    if inference.sample.has_rows:
        return True
    name = {"coefficient": "robust_coefficients", "mean": "robust_sandwich", "observation": "error_scale"}
    return call_if_available(partial(getattr, inference, name[estimand])) is not None


_BOUNDS = MethodRequirement(
    "would take the active bounds as given, which with under two rows for each column makes it far too "
    "narrow",
    lambda fit, _: active_bounds.supports_intervals(fit.problem),
)
_NULL_RESIDUALS = MethodRequirement("needs more rows than unpenalized columns", lambda fit, _: fit.spectrum.m)
_GROUPS = MethodRequirement("needs a fit with groups", lambda fit, _: fit.sample.group_count)
_SERIES = MethodRequirement("needs rows in a series", lambda fit, _: fit.sample.is_serial)
_RESIDUALS = MethodRequirement(
    "is based on least squares, which needs more rows than coefficients",
    lambda fit, _: fit.spectrum.residual_df,
)
_RESIDUALS_FOR_SLOPES = MethodRequirement(
    _RESIDUALS.message, lambda fit, estimand: estimand != "coefficient" or fit.spectrum.residual_df
)
_RESIDUALS_UNLESS_OBSERVATION = MethodRequirement(
    _RESIDUALS.message, lambda fit, estimand: estimand == "observation" or fit.spectrum.residual_df
)
_ROWS = MethodRequirement(
    "needs the rows, which a stream or a saved model does not keep", lambda fit, _: fit.sample.has_rows
)
_ROW_VARIANCES = MethodRequirement(_ROWS.message, _has_robust_variances)
_GROUP_ERRORS = MethodRequirement(
    "needs the rows, which a saved model does not keep",
    lambda fit, estimand: (
        call_if_available(
            lambda: fit.dependence_sandwich if estimand == "coefficient" else fit.group_variance
        )
        is not None
    ),
)


class LikelihoodForm(NamedTuple):
    """A method as it applies to a family that is fitted by reweighting."""

    assumptions: str
    designs: tuple[str, ...] = ("robust", "cluster", "serial")
    """The study designs that it suits, each named by its default method."""
    heading: str | None = None
    """The default is that of least squares, with maximum likelihood in its place."""


@dataclass(frozen=True)
class IntervalMethod:
    name: str
    heading: str
    assumptions: str
    """The assumptions of its intervals, as the summary states them."""
    builders: Mapping[Estimand, Callable[..., Interval]]
    """Each takes a `TargetInference`, and then `bound` or `max_lag` if the method has that option."""
    requirements: tuple[MethodRequirement, ...] = ()
    has_p_values: bool = False
    """Whether it also gives p-values."""
    takes_bound: bool = False
    allows_for_groups: bool = False
    warning: str | None = None
    likelihood_form: LikelihoodForm | None = None
    """None if the method is defined only for least squares."""

    def to_likelihood_method(self) -> IntervalMethod:
        assert self.likelihood_form is not None
        heading = self.likelihood_form.heading or self.heading.replace("Least squares", "Maximum likelihood")
        return replace(self, heading=heading, assumptions=self.likelihood_form.assumptions)

    def describe_unmet_requirement(self, inference: TargetInference, estimand: Estimand) -> str | None:
        """Return why the method does not apply, or None if it does."""
        if estimand not in self.builders:
            return f"is not a method for a single {estimand}"
        requirements = _BOUNDS, _NULL_RESIDUALS, *self.requirements
        return next((message for message, is_met in requirements if not is_met(inference, estimand)), None)


def _map_estimands(
    builder: Callable[..., Interval], *estimands: Estimand
) -> dict[Estimand, Callable[..., Interval]]:
    """Map each of `estimands`, by default all three, to `builder`."""
    return dict.fromkeys(estimands or ("coefficient", "mean", "observation"), builder)


_SHRINKAGE_NOTE = "The ridge estimate is shrunk and may lie outside the interval."
_VALID_GIVEN = "Valid however k was chosen, given"
_SERIAL_TEXT = f"{_VALID_GIVEN} that rows far apart are nearly independent. {_SHRINKAGE_NOTE}"
_HAC_TEXT = f"{_VALID_GIVEN} a long series with correlation only up to max_lag. {_SHRINKAGE_NOTE}"
_CLUSTER_TEXT = f"{_VALID_GIVEN} independent groups and enough of them. {_SHRINKAGE_NOTE}"
_POSTERIOR_TEXT = (
    "credible intervals, integrated over k. They are calibrated on average, if the coefficients resemble a "
    "draw from the prior, and they are not tests."
)
_METHOD_TABLE = (
    IntervalMethod(
        "robust",
        "Least squares, robust",
        f"{_VALID_GIVEN} independent rows. Their variances may differ. {_SHRINKAGE_NOTE}",
        {
            "coefficient": intervals.build_robust_pivot,
            "mean": intervals.build_robust_mean_interval,
            "observation": partial(intervals.build_observation_interval, intervals.build_posterior_pivot),
        },
        (_RESIDUALS_UNLESS_OBSERVATION, _ROW_VARIANCES),
        has_p_values=True,
        likelihood_form=LikelihoodForm(
            f"{_VALID_GIVEN} independent rows. Their variances need not be the family's. {_SHRINKAGE_NOTE}",
            ("robust", "serial"),
        ),
    ),
    IntervalMethod(
        "serial",
        "Least squares, allowing for serial rows",
        _SERIAL_TEXT,
        {
            "coefficient": intervals.build_serial_pivot,
            "mean": intervals.build_serial_mean_interval,
            "observation": partial(
                intervals.build_observation_interval, intervals.build_leave_group_out_pivot
            ),
        },
        (_SERIES, _RESIDUALS_FOR_SLOPES, _GROUP_ERRORS),
        has_p_values=True,
        allows_for_groups=True,
        likelihood_form=LikelihoodForm(_SERIAL_TEXT, ("serial",)),
    ),
    IntervalMethod(
        "ols",
        "Least squares",
        f"{_VALID_GIVEN} independent, constant-variance normal errors. {_SHRINKAGE_NOTE}",
        _map_estimands(intervals.build_classical_pivot),
        (_RESIDUALS,),
        has_p_values=True,
        likelihood_form=LikelihoodForm(
            f"{_VALID_GIVEN} independent rows with the family's variance, times the dispersion. "
            f"{_SHRINKAGE_NOTE}",
            heading="Maximum likelihood (Wald)",
        ),
    ),
    IntervalMethod(
        "hc3",
        "Least squares, robust (HC3)",
        f"{_VALID_GIVEN} independent errors. {_SHRINKAGE_NOTE}",
        _map_estimands(intervals.build_hc3_pivot, "coefficient", "mean"),
        (_RESIDUALS, _ROWS),
        has_p_values=True,
        likelihood_form=LikelihoodForm(
            f"{_VALID_GIVEN} independent rows. {_SHRINKAGE_NOTE}", ("robust", "serial")
        ),
    ),
    IntervalMethod(
        "hac",
        "Least squares, Newey–West (HAC)",
        _HAC_TEXT,
        _map_estimands(intervals.build_hac_pivot, "coefficient", "mean"),
        (_RESIDUALS, _ROWS),
        has_p_values=True,
        allows_for_groups=True,
        likelihood_form=LikelihoodForm(_HAC_TEXT),
    ),
    IntervalMethod(
        "cluster",
        "Least squares, allowing for groups",
        _CLUSTER_TEXT,
        {
            "coefficient": intervals.build_cluster_pivot,
            "mean": intervals.build_cluster_mean_interval,
            "observation": intervals.build_leave_group_out_pivot,
        },
        (_GROUPS, _RESIDUALS_FOR_SLOPES, _GROUP_ERRORS),
        has_p_values=True,
        allows_for_groups=True,
        likelihood_form=LikelihoodForm(_CLUSTER_TEXT, ("cluster", "serial")),
    ),
    IntervalMethod(
        "posterior",
        "Posterior",
        f"These are {_POSTERIOR_TEXT}",
        _map_estimands(intervals.build_posterior_pivot),
        likelihood_form=LikelihoodForm(f"These are approximate {_POSTERIOR_TEXT}"),
    ),
    IntervalMethod(
        "jackknife+",
        "Jackknife+",
        "Valid for rows, or groups, that are exchangeable with the new ones.",
        _map_estimands(JackknifePlus.from_inference, "observation"),
        (_ROWS,),
        allows_for_groups=True,
    ),
    IntervalMethod(
        "bias-aware",
        "Bias-aware",
        "Valid if the other coefficients' length is within the given bound.",
        _map_estimands(BiasAware, "coefficient", "mean"),
        takes_bound=True,
    ),
    IntervalMethod(
        "sampling",
        "Sampling",
        "These leave out the bias, and so cover far less often than they say.",
        _map_estimands(intervals.build_sampling_pivot),
        warning="Sampling intervals leave out the bias, so they cover far less often than they say.",
    ),
)
METHODS = {method.name: method for method in _METHOD_TABLE}

WEAK_PRIOR_SD = 2.5
"""The prior SD of the effect of one SD of a column, on the link scale (after Gelman et al. 2008)."""

POSTERIOR_UNDER_SEPARATION = IntervalMethod(
    "posterior",
    "Posterior under a weak prior",
    f"These are approximate credible intervals. Their prior, with an SD of {WEAK_PRIOR_SD} for the "
    "effect of one SD of a column, does not depend on k, and shrinks only what the data cannot bound. "
    f"{_SHRINKAGE_NOTE}",
    {},
)
"""The meaning of "posterior" where the predictors separate the classes. The fit's own prior would shrink
every coefficient, and not only those that have no estimate."""


def select_default_method(inference: TargetInference, estimand: Estimand) -> IntervalMethod:
    """Return the method for the study's design, or a classical one for a stream, which has no rows."""
    if inference.sample.group_count:
        return METHODS["serial" if inference.sample.is_serial else "cluster"]
    if inference.problem.penalty.has_random_effects or (
        estimand == "mean" and inference.problem.has_few_residuals
    ):
        return METHODS["posterior"]
    reason = METHODS["robust"].describe_unmet_requirement(inference, estimand)
    if not reason or (reason == _ROW_VARIANCES.message and inference.sample.had_rows):
        return METHODS["robust"]
    return METHODS["posterior" if estimand == "observation" else "ols"]


def find_method(inference: TargetInference, estimand: Estimand, name: str | None) -> IntervalMethod:
    """Return the method `name`, or the default. If it does not apply, the error lists those that do."""
    method = METHODS.get(str(name).casefold()) if name else select_default_method(inference, estimand)
    reason = (
        method.describe_unmet_requirement(inference, estimand)
        if method
        else f"is not a method for a single {estimand}"
    )
    if reason or method is None:
        subject = f"interval {method.name if method else name!r}" if name else "default interval"
        alternatives = [
            repr(other.name)
            for other in METHODS.values()
            if not other.describe_unmet_requirement(inference, estimand)
        ]
        raise NotAvailableError(
            f"The {subject} {reason}. Methods that apply: {format_list(alternatives) or 'none'}."
        )
    return method


def describe_limitations(
    inference: TargetInference, name: str | None, is_dependent: bool = True
) -> str | None:
    """Return why the intervals, or those of the method `name`, may be invalid, or None.

    Groups are a reason only if `is_dependent`: the rows are known to be dependent.
    """
    method = METHODS.get(str(name).casefold())
    if bounds_warning := active_bounds.describe_conditioning(inference.problem):
        return bounds_warning
    if method is None or method.warning or not inference.sample.group_count:
        return method.warning if method else None
    if method.name == "hac" and not inference.sample.is_serial:
        return "The interval 'hac' ignores the groups. It is too narrow if distant rows of a group are alike."
    if not is_dependent or method.allows_for_groups:
        return None
    rows = "neighbouring rows" if inference.sample.is_serial else "the rows of a group"
    return (
        f"The interval {method.name!r} treats the rows as independent. It is too narrow if {rows} are alike."
    )


def check_level(level: float) -> None:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(Option("level"), f" must lie between 0 and 1, such as 0.95, not {level!r}.")


def check_non_negative(name: str, value: float | None) -> None:
    """Raise unless the `value` of the option `name` is None, or finite and at least 0."""
    if value is not None and not (isinstance(value, Real) and 0 <= value < np.inf):
        raise InputError(Option(name), f" must be a finite number that is not negative, not {value!r}.")


def build_interval(
    inference: TargetInference,
    estimand: Estimand,
    name: str | None,
    level: float,
    bound: float | None,
    max_lag: int | None = None,
) -> Interval:
    """Validate the options, and return the interval of the method `name` for `estimand`."""
    check_level(level)
    check_max_lag(name, max_lag)
    method = find_method(inference, estimand, name)
    if method.takes_bound != (bound is not None):
        raise InputError(
            Option("bound"),
            " is required by, and applies only to, ",
            Option("method", "bias-aware"),
            ". It is an assumed upper bound on the coefficients' Euclidean norm on the "
            "correlation scale. It cannot be estimated from the same data.",
        )
    check_non_negative("bound", bound)
    # At most one of these is given, and only to a method that takes it.
    interval = method.builders[estimand](
        inference, *(value for value in (bound, max_lag) if value is not None)
    )
    if (name, method.name, estimand) == (None, "ols", "mean"):
        return intervals.FallbackInterval(interval, intervals.build_posterior_pivot(inference))
    return interval
