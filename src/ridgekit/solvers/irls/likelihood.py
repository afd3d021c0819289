"""A family's likelihood on a sample, and the weighted least-squares problem that approximates it."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, cross_multiply
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.threads import add_itemwise
from ridgekit.datasets import Block, Dataset, get_row_weights, map_dataset
from ridgekit.datasets.layout import Layout
from ridgekit.errors import NotAvailableError
from ridgekit.families.base import Family
from ridgekit.penalties.penalty import Penalty
from ridgekit.solvers.irls.predictor import MAX_EXPLICIT_ELEMENTS, LinearPredictor, Reweighting
from ridgekit.solvers.irls.responses import ResponseSummary, read_coded_response
from ridgekit.solvers.irls.working_products import compute_class_pair_products, reweight_null_products
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample

_MAX_UNCENTERED_MEAN_RATIO = 100.0
"""A column whose mean is this many standard deviations from zero is centered before it is multiplied."""


def _expand_periods(sample: Sample, component_count: int) -> Indices | None:
    """Return the periods of the working rows, of which each observation has `component_count`.

    The components of a single series are concatenated, so that one cosine transform serves them all.
    """
    if not sample.has_one_row_per_period:
        return sample.get_periods().repeat(component_count)
    if component_count == 1:
        return sample.periods
    return (sample.get_periods()[:, None] + sample.products.n * np.arange(component_count)).ravel()


@dataclass(frozen=True, eq=False)
class Likelihood:
    problem: Problem
    """The rows under the user's weights, which alone determine the scales of the penalty."""
    predictor: LinearPredictor
    responses: ResponseSummary

    @classmethod
    def from_problem(cls, problem: Problem, family: Family, responses: ResponseSummary) -> Likelihood:
        c = problem.standard_form.coordinates
        if family.per_class and (problem.penalty.is_bounded or c.towards.any()):
            raise NotAvailableError(
                "Only differences between the classes' coefficients are identified, so they cannot be "
                "bounded or shrunk towards a value."
            )
        needs_centering = (
            np.abs(c.x_mean.origin) * np.sqrt(c.total_weight) > _MAX_UNCENTERED_MEAN_RATIO * c.column_norms
        )
        # A multiclass working design has the intercepts as columns, so the other columns must be centered.
        needs_centering |= family.per_class and not problem.sample.sparse_min_dimension
        origin = np.where(needs_centering, c.x_mean.origin, 0.0)
        return cls(
            problem,
            LinearPredictor.from_family(
                family, len(responses.means), c.intercept, origin, responses.class_values
            ),
            responses,
        )

    @property
    def rows(self) -> Dataset:
        return self.problem.sample.require_training_data("Fitting at another k")

    @property
    def reference_variance(self) -> float:
        """The scale of the thresholds on variances: 1, or the mean of a discrete response if that is less."""
        return float(min(1.0, self.responses.means.min())) if self.predictor.family.is_discrete else 1.0

    @cached_property
    def penalty(self) -> Penalty:
        """The penalty of the working problem."""
        return self.predictor.build_working_penalty(
            self.problem.penalty.with_fixed_scales(self.problem.standard_form.coordinates)
        )

    def with_penalty(self, penalty: Penalty) -> Likelihood:
        """Return the likelihood of the same rows with `penalty`, which refers to the design's columns."""
        return replace(self, problem=Problem(self.problem.sample, penalty, False))

    @property
    def initial_theta(self) -> Floats:
        """θ of the intercept-only model, with the slopes at `towards` clipped to the bounds."""
        c, contrasts, bounds = (
            self.problem.standard_form.coordinates,
            self.predictor.contrasts,
            self.problem.penalty.bounds,
        )
        slopes = c.towards if bounds is None else np.clip(c.towards, *bounds)
        theta = np.zeros((1 + len(slopes), contrasts.shape[1]))
        if c.intercept:
            theta[0] = (
                self.responses.initial_intercepts @ contrasts
                - (c.x_mean.value - self.predictor.origin) @ slopes
            )
        theta[1:] += slopes[:, None]
        return theta

    def compute_step_norm(self, step: Floats) -> float:
        """Return the root-mean-square change in the linear predictor from a `step` in θ."""
        products = self.problem.sample.products
        mean_change = step[0] + (products.x_mean.value - self.predictor.origin) @ step[1:]
        return float(
            np.sqrt(
                np.square(products.gram_factor.apply_forward(step[1:])).sum() / products.total_weight
                + mean_change @ mean_change
            )
        )

    @np.errstate(over="ignore", invalid="ignore")
    def evaluate_deviance(self, theta: Floats) -> tuple[float, Floats]:
        """Return the deviance and the score, which is −½·∂deviance/∂θ, from one pass over the rows."""
        predictor, family = self.predictor, self.predictor.family

        @np.errstate(over="ignore", invalid="ignore")  # a Dask worker does not inherit the caller's settings
        def evaluate_chunk(chunk: Block) -> list[Any]:
            x, y, weights, eta = predictor.read_chunk(chunk, theta)
            row_scores = family.compute_score(y, eta) * weights[:, None]
            return [
                weights @ family.compute_deviance(y, eta),
                np.vstack([row_scores.sum(axis=0), cross_multiply(x, row_scores)]),
            ]

        deviance, score = self.rows.reduce_blocks(
            lambda block: block.map_reduce(evaluate_chunk, add_itemwise), add_itemwise
        )
        if not (np.isfinite(deviance) and np.isfinite(score).all()):
            return np.inf, np.zeros(theta.shape)
        score[0] *= predictor.intercept
        return float(deviance), score @ predictor.contrasts

    def make_reweighting(self, theta: Floats) -> Reweighting:
        return Reweighting(self.predictor, theta, self.reference_variance)

    def build_working_problem(self, theta: Floats) -> Problem:
        """Return the ridge problem whose solution is the Newton (Fisher scoring) step from `theta`."""
        base_sample, component_count, reweighting = (
            self.problem.sample,
            theta.shape[1],
            self.make_reweighting(theta),
        )
        rows, layout, working_products = map_dataset(self.rows, reweighting), base_sample.layout, None
        groups = None if base_sample.groups is None else base_sample.groups.repeat(component_count)
        is_tall = not base_sample.products.factor_is_rows
        if self.predictor.family.per_class:
            layout = Layout(len(self.predictor.flatten_theta(theta)) - 1)
            if (
                is_tall
                and base_sample.products.n * component_count * layout.column_count > MAX_EXPLICIT_ELEMENTS
            ):
                working_products = compute_class_pair_products(self.rows, rows, reweighting)
        elif (
            is_tall
            and not (self.responses.has_offset or theta[1:].any())
            and self.predictor.class_values is None
        ):
            working_products = reweight_null_products(base_sample.products, reweighting)
        sample = Sample.from_dataset(
            rows, layout, False, groups, base_sample.source_row_count, working_products
        )
        sample = replace(
            sample,
            serial_strength=base_sample.serial_strength,
            periods=_expand_periods(base_sample, component_count),
        )
        return Problem(sample, self.penalty, needs_spectrum=not sample.sparse_min_dimension)

    def sum_working_weights(self, theta: Floats) -> float:
        """Return the sum of the working weights at `theta`."""
        reweighting, values = self.make_reweighting(theta), self.predictor.class_values

        def sum_chunk_weights(chunk: Block) -> float:
            weights = reweighting.compute_working_terms(
                read_coded_response(chunk, values), reweighting.compute_eta(chunk)
            ).weights
            return float((get_row_weights(chunk) @ weights).sum())

        return self.rows.reduce_blocks(
            lambda block: block.map_reduce(sum_chunk_weights, operator.add), operator.add
        )
