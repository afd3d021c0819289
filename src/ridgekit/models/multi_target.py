"""A model whose targets have different rows or different penalties, and are therefore fitted in parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.backend.lazy import cached_property
from ridgekit.design.schema import Schema
from ridgekit.errors import NotAvailableError, Option, call_if_available
from ridgekit.inference.target import TargetInference
from ridgekit.models.fitted import HeldOut
from ridgekit.models.least_squares import LeastSquaresModel
from ridgekit.resampling.dependence import RowDependence
from ridgekit.selection.interface import Selection
from ridgekit.solvers.problem import Problem, Solution

ModelPart = tuple[Indices, LeastSquaresModel]
"""The indices of a subset of the targets, and their model."""


def _gather_by_target(parts: Sequence[ModelPart], get_value: Callable[[LeastSquaresModel], Any]) -> Any:
    """Return `get_value` of each part, with the targets on the last axis.

    A part whose value is None gives NaN. If every value is None, so is the result.
    """
    part_values = [(targets, values) for targets, model in parts if (values := get_value(model)) is not None]
    if not part_values:
        return None
    gathered = np.full((*np.shape(part_values[0][1])[:-1], sum(len(targets) for targets, _ in parts)), np.nan)
    for targets, values in part_values:
        gathered[..., targets] = values
    return gathered


@dataclass(frozen=True, eq=False)
class MultiTargetModel(LeastSquaresModel):
    """Its `problem` describes only the predictors. The statistics of a target come from its part."""

    parts: Sequence[ModelPart] = ()
    has_shared_rows: bool = False
    """Whether `initial_problem` has the rows of every target."""

    @classmethod
    def from_parts(
        cls, schema: Schema, parts: Sequence[ModelPart], shared_problem: Problem | None = None
    ) -> LeastSquaresModel:
        """Combine `parts`. `shared_problem` is the problem of all the targets, if they have the same rows."""
        parts = [
            (targets[indices], submodel)
            for targets, model in parts
            for indices, submodel in (
                model.parts if isinstance(model, MultiTargetModel) else [(slice(None), model)]
            )
        ]
        first_model = parts[0][1]
        if len(parts) == 1:
            return first_model
        k, intercepts, slopes = (
            _gather_by_target(parts, attrgetter(f"solution.{name}")) for name in ("k", "intercepts", "slopes")
        )
        has_shared_rows = shared_problem is not None
        shared_problem = shared_problem or _clear_responses(
            max((model.initial_problem for _, model in parts), key=lambda p: p.sample.n), len(k)
        )
        notes = tuple(dict.fromkeys(note for _, model in parts for note in model.selection.notes))
        selection = Selection(
            k, first_model.selection.how, notes, k_1se=_gather_by_target(parts, attrgetter("selection.k_1se"))
        )
        return cls(
            schema,
            Solution(shared_problem, k, intercepts, slopes),
            selection,
            first_model.tuning,
            shared_problem,
            parts=parts,
            has_shared_rows=has_shared_rows,
        )

    @cached_property
    def _target_locations(self) -> dict[int, tuple[LeastSquaresModel, int]]:
        """For each target, the model of its part and its index in that model."""
        return {int(j): (model, i) for targets, model in self.parts for i, j in enumerate(targets)}

    def select_target(self, target: int) -> LeastSquaresModel:
        model, index = self._target_locations[target]
        return replace(model.select_target(index), schema=self.schema.select_target(target))

    def build_inference(self, target: int = 0) -> TargetInference:
        model, index = self._target_locations[target]
        return model.build_inference(index)

    def find_caveat(self, method: str | None, is_dependent: bool = True) -> str | None:
        return next(filter(None, (model.find_caveat(method, is_dependent) for _, model in self.parts)), None)

    @cached_property
    def dependence(self) -> RowDependence:
        return self.parts[0][1].dependence

    @property
    def n(self) -> Any:
        counts = _gather_by_target(self.parts, lambda model: [model.n]).astype(int)
        return int(counts[0]) if counts.min() == counts.max() else counts

    @property
    def rank(self) -> int:
        return max(model.rank for _, model in self.parts)

    @property
    def factors(self) -> Floats:
        return _gather_by_target(self.parts, lambda model: model.factors[:, None])

    @property
    def null_deviance(self) -> Floats:
        return _gather_by_target(self.parts, attrgetter("null_deviance"))

    @property
    def edf(self) -> Floats:
        return _gather_by_target(self.parts, attrgetter("edf"))

    @cached_property
    def dispersion(self) -> Floats:
        return _gather_by_target(self.parts, attrgetter("dispersion"))

    @cached_property
    def deviance(self) -> Floats:
        return _gather_by_target(self.parts, attrgetter("deviance"))

    @cached_property
    def loo_r2(self) -> Floats | None:
        return _gather_by_target(self.parts, attrgetter("loo_r2"))

    @cached_property
    def held_out(self) -> HeldOut | None:
        scores = _gather_by_target(
            self.parts, lambda model: model.held_out and [model.held_out.r2, model.held_out.rmse]
        )
        descriptions = dict.fromkeys(model.held_out.how for _, model in self.parts if model.held_out)
        return None if scores is None else HeldOut(scores[0], scores[1], " or ".join(descriptions))

    @cached_property
    def fitted_and_residuals(self) -> tuple[Floats, Floats]:
        if not self.has_shared_rows:
            self.parts[0][1].sample.require_training_data("Computing the residuals")
            raise NotAvailableError(
                "The targets have different rows, so each has its own residuals. Choose one with ",
                Option("target", python_syntax="target(name or position)"),
                ".",
            )
        return tuple(_gather_by_target(self.parts, lambda model: np.array(model.fitted_and_residuals)))

    @cached_property
    def notes(self) -> list[str]:
        return list(
            dict.fromkeys([*self.schema.notes, *(note for _, model in self.parts for note in model.notes)])
        )


def _clear_responses(problem: Problem, target_count: int) -> Problem:
    """Return `problem` with responses of zero, for the statistics that depend only on the predictors."""
    sample = problem.sample
    products = (call_if_available(lambda: problem.products) or sample.products).select_targets(
        np.zeros(target_count, np.intp)
    )
    products = replace(products, device_z=products.z * 0.0, residual_sum_squares=np.zeros(target_count))
    return Problem(
        replace(sample, products=products, rows=None, windows=None, rss_ols=None),
        problem.penalty,
    )
