"""The fitted model: the interface that results, reports, validation and storage use for every family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.text import format_count
from ridgekit.backend.type_aliases import PerTarget
from ridgekit.datasets.checksum import verify_once
from ridgekit.design.new_rows import NewRows
from ridgekit.design.schema import Regression, Schema
from ridgekit.errors import NotAvailableError, Option
from ridgekit.families import FAMILIES
from ridgekit.families.base import Family, Label
from ridgekit.families.metrics import Scores
from ridgekit.inference.coefficients import IntervalTable
from ridgekit.inference.methods import Estimand
from ridgekit.inference.omnibus import OverallTest
from ridgekit.inference.training_statistics import TrainingStatistics
from ridgekit.inference.variance_components import VarianceComponents
from ridgekit.resampling.dependence import RowDependence, find_dependence
from ridgekit.resampling.folds import assign_folds, build_forward_folds
from ridgekit.resampling.splits import is_fold_count
from ridgekit.selection.interface import Selection, Tuning
from ridgekit.solvers.contrasts import Combinations
from ridgekit.solvers.folds import Splits
from ridgekit.solvers.problem import Problem, Solution
from ridgekit.solvers.sample import Sample
from ridgekit.solvers.solver import NO_CROSS_PRODUCTS

IntervalPredictor = Callable[[NewRows, Floats], Floats]
"""Maps new rows and their variances 1/weight to (rows, outputs, 3): prediction, lower and upper."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The prediction error on held-out rows. It is slightly optimistic if k was selected from the data.

    Attributes
    ----------
    r2 : 1 − MSE/variance of the response minus any offset. For a time series the denominator is the MSE of a
        naive forecast: the training mean, or the last value if the response resembles a random walk.
    rmse : the root mean squared error, weighted if the rows have weights.
    how : a description of how the rows were held out.
    """

    r2: PerTarget
    rmse: PerTarget
    how: str

    def __repr__(self) -> str:
        r2, rmse = (
            np.array2string(np.asarray(v), formatter={"float": "{:.4g}".format}) for v in (self.r2, self.rmse)
        )
        return f"HeldOut(r2={r2}, rmse={rmse}, how={self.how!r})"


class HeldOutFolds(NamedTuple):
    splits: Splits
    description: str
    is_forward: bool = False


@dataclass(frozen=True, eq=False)
class FittedModel(ABC):
    """Coefficients, their names, how k was chosen, and the statistics of the training rows.

    An output is a target or, if each class has its own coefficients, a class. A subclass supplies the
    statistics that depend on the algorithm: closed forms for least squares, and refits for reweighting.
    Arrays of statistics have one entry per target.
    """

    schema: Schema
    solution: Solution
    """The solution under the user's weights and the effective penalty, with one column per output."""
    selection: Selection
    tuning: Tuning
    initial_problem: Problem
    """The problem with the penalty that the user specified, before a rule tuned its factors or ratios."""
    statistics: TrainingStatistics = field(default_factory=TrainingStatistics)
    family: Family = FAMILIES["gaussian"]
    classes: tuple[Label, ...] = ()
    class_values: Floats | None = None
    """The numeric response value of each of `classes`, or None if the response holds class codes."""

    @property
    @abstractmethod
    def edf(self) -> Floats:
        """The trace of the hat matrix."""

    @property
    @abstractmethod
    def deviance(self) -> Floats:
        """For least squares, the residual sum of squares."""

    @property
    @abstractmethod
    def null_deviance(self) -> Floats:
        """The deviance of the model with only the intercept and the offset."""

    @property
    @abstractmethod
    def dispersion(self) -> Floats:
        """For least squares, the noise variance."""

    @property
    @abstractmethod
    def held_out(self) -> HeldOut | Scores | None:
        """The metrics on rows that are held out as the study design requires."""

    @property
    @abstractmethod
    def overall_test(self) -> OverallTest | None:
        """The test that all penalized coefficients are zero."""

    @property
    @abstractmethod
    def fitted_and_residuals(self) -> tuple[Floats, Floats]:
        """μ and y − μ for the training rows, with one column per output."""

    @property
    @abstractmethod
    def influence(self) -> dict[str, Floats]:
        """Each row's residuals, leverage and influence, by name."""

    @property
    @abstractmethod
    def weighted_problem(self) -> Problem:
        """The design under the working weights, which determine the effect of collinearity."""

    @property
    @abstractmethod
    def linear_solution(self) -> Solution:
        """The least-squares solution that has this model's posterior, on the link scale."""

    @abstractmethod
    def iter_fit_notes(self) -> Iterator[str]:
        """Yield the notes that concern neither the input nor the selection of k."""

    @abstractmethod
    def compute_intervals(
        self,
        level: float,
        method: str | None,
        bound: float | None = None,
        max_lag: int | None = None,
        combinations: Combinations | None = None,
    ) -> IntervalTable:
        """Return each output's intervals for `combinations`, or for the intercept and the coefficients."""

    @abstractmethod
    def build_interval_predictor(
        self, of: Estimand, method: str | None, level: float, bound: float | None = None
    ) -> IntervalPredictor:
        """Return the function that predicts new rows with intervals."""

    @abstractmethod
    def compute_covariance(self, kind: str, sigma2: float | None, max_lag: int | None) -> Floats:
        """Return the covariance matrix of the reported slopes."""

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    @property
    def sample(self) -> Sample:
        return self.problem.sample

    @property
    def regression(self) -> Regression:
        return Regression(self.schema, self.problem, family=self.family)

    @property
    def weighted_design(self) -> Regression:
        """The predictors under the working weights, without the responses, as `Diagnosis` takes them."""
        return Regression(replace(self.schema, responses=()), self.weighted_problem)

    @property
    def output_names(self) -> tuple[Label, ...]:
        return self.classes if self.family.per_class else self.schema.responses

    @property
    def is_vector(self) -> bool:
        """Whether results omit the axis of outputs."""
        return self.schema.vector and not self.family.per_class

    @property
    def n(self) -> Any:
        return self.sample.n

    @property
    def factors(self) -> Floats:
        """The multiplier of k for each design column."""
        if self.statistics.has_withheld_factors:
            raise NotAvailableError(NO_CROSS_PRODUCTS)
        return self.problem.penalty.compute_effective_factors(self.problem.layout.column_count)

    @cached_property
    @verify_once()
    def notes(self) -> list[str]:
        saved_notes = self.statistics.fit_notes
        return [
            *self.schema.notes,
            *self.selection.notes,
            *(self.iter_fit_notes() if saved_notes is None else saved_notes),
        ]

    @cached_property
    def components(self) -> VarianceComponents:
        """The variance components of a single target's bands."""
        saved_values = self.statistics.component_values
        solution = self.linear_solution if saved_values is None else self.solution
        return VarianceComponents.from_problem(
            solution.problem,
            solution.k[0],
            None if saved_values is None else saved_values[0],
            self.family.is_least_squares,
        )

    @cached_property
    def dependence(self) -> RowDependence:
        return self.selection.dependence or find_dependence(self.initial_problem, self.tuning.serial)

    def select_target(self, target: int) -> FittedModel:
        """Return the model of one target."""
        return self

    def find_caveat(self, method: str | None, is_dependent: bool = True) -> str | None:
        """Return a warning about the intervals of `method`, or None.

        Groups are a reason to warn only if `is_dependent`.
        """
        return None

    def build_forward_folds(self) -> Splits | None:
        """Return the forward folds of a series, or None if the family cannot be fitted or scored on them."""
        return build_forward_folds(self.sample, self.dependence)

    def assign_folds(self, cv: Any) -> Splits:
        """Return the splits of `cv`, which respect the row dependence and are stratified by class."""
        return assign_folds(self.problem, cv, self.dependence, stratify=bool(self.classes))

    def choose_held_out_folds(self, can_leave_out: bool) -> HeldOutFolds | None:
        """Return the folds of `held_out`, or None if each row or group is to be left out in turn."""
        cv = self.tuning.cv
        if self.dependence.kind == "serial" and is_fold_count(cv) and (splits := self.build_forward_folds()):
            return HeldOutFolds(splits, format_count(len(splits), "forward fold"), is_forward=True)
        if can_leave_out and cv is None and not self.problem.penalty.is_bounded:
            return None
        splits = self.assign_folds(cv)
        return HeldOutFolds(splits, f"{len(splits)}-fold cross-validation")

    def require_one_target(self, subject: str) -> None:
        """Raise NotAvailableError if there are several targets. `subject` begins the message."""
        if len(self.solution.k) > 1:
            raise NotAvailableError(
                f"{subject} is for one target, and this fit has {len(self.solution.k):,}. Choose one with ",
                Option("target", python_syntax="target(name or position)"),
                ".",
            )
