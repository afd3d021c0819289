"""The record of the statistics that take a pass over the training rows. None of them is per row.

A fit fills the record on demand, and `storage` fills it from a file. Either way, it is read through the
attributes that `Statistic` and `OptionalStatistic` decorate, each named as its field.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from ridgekit.backend.arrays import Floats
from ridgekit.datasets.checksum import verify_once
from ridgekit.families.metrics import Scores
from ridgekit.formatting.elements import Section
from ridgekit.inference.conformal import ErrorScale
from ridgekit.inference.likelihood_variances import MaximumLikelihood
from ridgekit.inference.omnibus import OverallTest
from ridgekit.inference.sandwich import Sandwich
from ridgekit.solvers.problem import Problem, Solution
from ridgekit.solvers.sample import Sample

T = TypeVar("T")


class FoldError(NamedTuple):
    errors: Floats | None
    """Each target's mean squared error."""
    description: str
    baseline_errors: Floats | None = None
    """What R² compares `errors` with, if that is not the response's variance."""


@dataclass(eq=False, slots=True)
class UnpenalizedStatistics:
    """The statistics that do not depend on k, which fits of one problem at different k share."""

    robust_coefficients: Floats | None = None
    leverage_statistics: Floats | None = None
    coefficient_df: Floats | None = None
    mean_df: Floats | None = None
    hc3_sandwich: Sandwich | None = None
    robust_sandwich: Sandwich | partial[Sandwich] | None = None
    dependence_sandwich: Sandwich | partial[Sandwich] | None = None
    """A loaded sandwich needs the decomposition, and so is a partial until it is first read."""
    robust_overall_test: OverallTest | None = None
    sign_flip_p_value: float | None = None


@dataclass(eq=False, slots=True)
class TrainingStatistics:
    """A field is None until it is computed or loaded. The attribute of the same name documents it."""

    unpenalized: UnpenalizedStatistics = field(default_factory=UnpenalizedStatistics)
    targets: dict[int, TrainingStatistics] = field(default_factory=dict)
    """The records of single targets."""
    parent: TrainingStatistics | None = None
    """For the record of a single target, that of all the targets."""

    # Of a `FittedModel`.
    fit_notes: list[str] | None = None
    edf: Floats | None = None
    rank: int | None = None
    noise_variance: Floats | None = None
    rss_from_rows: Floats | None = None
    left_out_error: Floats | None = None
    fold_error: FoldError | None = None
    component_values: Floats | None = None
    default_method: str | None = None
    default_estimates: Floats | None = None
    summary: list[Section] | None = None
    """For a model that was saved without column statistics: its default summary, or [] if that was unsafe."""
    has_withheld_factors: bool = False
    """Whether the penalty factors were estimated from the columns, and were not saved."""
    approximates_intervals: bool = False
    """Whether new observations get the approximate default interval of a compact file of version 2."""

    # Of a `TargetInference`.
    error_scale: ErrorScale | None = None
    group_variance: Floats | None = None
    jackknife_variances: Floats | None = None
    coefficient_variances: Floats | None = None

    # Of a model that is fitted by reweighting.
    deviances: Floats | None = None
    design: str | None = None
    dispersions: Floats | None = None
    scales: Floats | None = None
    inverse_scale: Floats | None = None
    vif: Floats | None = None
    held_out: Scores | None = None
    overall_test: OverallTest | None = None
    is_separated: bool | None = None
    working_solution: Solution | None = None
    weighted_problem: Problem | None = None
    maximum_likelihood: MaximumLikelihood | str | None = None
    weakly_penalized: Solution | None = None

    def get_target(self, target: int) -> TrainingStatistics:
        """Return the record of one target. That of a single target is its own target 0."""
        return self if self.parent else self.targets.setdefault(target, TrainingStatistics(parent=self))

    def copy_for_other_k(self) -> TrainingStatistics:
        """Return a record that shares the statistics that do not depend on k, and has no others."""
        other = TrainingStatistics(self.unpenalized, parent=self.parent)
        other.targets = {j: TrainingStatistics(s.unpenalized, parent=other) for j, s in self.targets.items()}
        return other


class LoadedStatistics(TrainingStatistics):
    """The record of a loaded model, whose targets take their values from it and not from the rows."""

    __slots__ = ()

    def get_target(self, target: int) -> TrainingStatistics:
        def select_target(values: Floats | None) -> Floats | None:
            return None if values is None else values[target : target + 1]

        record = super().get_target(target)
        record.fit_notes, record.rank = self.fit_notes, self.rank
        record.has_withheld_factors = self.has_withheld_factors
        for name in ("edf", "noise_variance", "rss_from_rows", "left_out_error", "component_values"):
            setattr(record, name, select_target(getattr(self, name)))
        if (shared := self.unpenalized.robust_coefficients) is not None:
            record.unpenalized.robust_coefficients = shared[:, [0, 1 + target]]
        if error := self.fold_error:
            record.fold_error = FoldError(
                select_target(error.errors), error.description, select_target(error.baseline_errors)
            )
        return record


class HasStatistics(Protocol):
    @property
    def statistics(self) -> TrainingStatistics: ...

    @property
    def sample(self) -> Sample: ...


class Statistic(Generic[T]):
    """An attribute cached in its owner's record. Computing it raises if it needs unavailable rows."""

    is_optional = False

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, owner: HasStatistics, owner_type: type) -> T:
        statistics = owner.statistics
        record = statistics.unpenalized if hasattr(statistics.unpenalized, self.name) else statistics
        value = getattr(record, self.name)
        if value is None and (not self.is_optional or owner.sample.has_rows or owner.sample.had_rows):
            with verify_once():
                value = self.compute(owner)
        setattr(record, self.name, value() if isinstance(value, partial) else value)
        return getattr(record, self.name)


class OptionalStatistic(Statistic[T | None]):
    """A `Statistic` that is None for a stream, which never had rows."""

    is_optional = True
