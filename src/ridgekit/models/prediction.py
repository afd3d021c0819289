"""Predictions for new rows, and their intervals."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from ridgekit.backend.arrays import Floats, Matrix, concatenate_arrays, is_all_finite, to_host
from ridgekit.backend.type_aliases import PerRow, Predictors, ReadOptions
from ridgekit.datasets.checksum import verify_once
from ridgekit.datasets.linear_predictor import compute_linear_predictor
from ridgekit.design.new_rows import NewRows
from ridgekit.design.schema import Schema
from ridgekit.errors import NotAvailableError, Option, call_if_available
from ridgekit.families.base import Family
from ridgekit.inference import compact_intervals, intervals, methods
from ridgekit.inference.intervals import Interval, Pivot, compute_t_limits
from ridgekit.inference.target import TargetInference
from ridgekit.models.fitted import FittedModel, IntervalPredictor
from ridgekit.solvers.contrasts import Combinations
from ridgekit.solvers.irls.predictor import LinearPredictor
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample
from ridgekit.solvers.solver import NO_CROSS_PRODUCTS

_MAX_CACHED_INTERVALS = 32
"""The number of targets whose intervals are kept between chunks of new rows. Each holds a p × p matrix."""

_LimitFunction = Callable[[NewRows, Combinations, Floats, Floats], Floats]
"""Maps new rows, their means, their predictions and their variances 1/weight to center, lower and upper."""


@dataclass(frozen=True, eq=False)
class PointPredictor:
    """The coefficients and the inverse link. It holds no rows, so it can be sent to a worker."""

    family: Family
    intercepts: Floats
    slopes: Floats

    @classmethod
    def from_model(cls, model: FittedModel) -> PointPredictor:
        return cls(model.family, model.solution.intercepts, model.solution.slopes)

    def predict_link(self, rows: NewRows) -> Matrix:
        return rows.with_offset(compute_linear_predictor(rows.x, self.intercepts, self.slopes))

    def predict_mean(self, rows: NewRows, weights: Floats | None = None) -> Floats:
        """Return the mean of each row and output, on the host. `weights` do not affect it."""
        return self.family.compute_mean(to_host(self.predict_link(rows)))

    def iter_predictions(
        self, schema: Schema, is_link: bool, new: Predictors, read: ReadOptions | None, offset: PerRow | None
    ) -> Iterator[Matrix]:
        """Yield the predictions of each chunk of `new`. For least squares they stay on its device."""
        for rows in schema.iter_new_rows(new, read, check_finite=False, offset=offset):
            values = self.predict_link(rows)
            if not is_all_finite(values) and rows.retained_indices is None and rows.offset is None:
                values = self.predict_link(rows := schema.filter_new_rows(rows.x))
            if not self.family.is_least_squares:
                values = to_host(values) if is_link else self.family.compute_mean(to_host(values))
            values = rows.expand_to_all_rows(values)
            yield values[:, 0] if schema.vector and not self.family.per_class else values

    def predict_all(self, schema: Schema, is_link: bool, new: Predictors) -> Matrix:
        """Return the predictions of all chunks of `new` as one array."""
        return concatenate_arrays(list(self.iter_predictions(schema, is_link, new, None, None)))


@verify_once()
def build_least_squares_predictor(
    model: FittedModel,
    build_inference: Callable[[int], TargetInference],
    of: methods.Estimand,
    method: str | None,
    level: float,
    bound: float | None,
) -> IntervalPredictor:
    """Return the function that predicts new rows with intervals. `build_inference` takes a target index."""

    @lru_cache(maxsize=_MAX_CACHED_INTERVALS)
    def get_limits(target: int) -> _LimitFunction:
        inference, is_observation = build_inference(target), (of, bound) == ("observation", None)
        is_held_out = str(method).casefold() == "held-out"
        if is_observation and (is_held_out or (method is None and model.statistics.approximates_intervals)):
            methods.check_level(level)
            if (held_out := model.held_out) is None:
                raise NotAvailableError(
                    "The interval 'held-out' needs a held-out error, and this fit has none."
                )
            error = np.asarray(held_out.rmse)[target] ** 2
            if not is_held_out:
                return partial(_compute_version_2_limits, inference, error, level)
            edf = call_if_available(lambda: model.edf[target]) or 0.0
            return partial(_compute_held_out_limits, inference.sample, error, edf, level)
        if is_observation and not inference.sample.has_gram_factor:
            raise NotAvailableError(
                NO_CROSS_PRODUCTS, " ", Option("method", "held-out"), " needs only the held-out error."
            )
        interval = methods.build_interval(inference, of, method, level, bound)
        compute = partial(_compute_limits, inference, interval, level, method is None and of == "mean")
        if of == "mean" and str(method or "posterior").casefold() == "posterior":
            return _allow_for_band_ratios(compute, inference.problem, level)
        return compute

    @verify_once()
    def predict_intervals(rows: NewRows, variances: Floats) -> Floats:
        means = rows.means
        centers = means.a @ model.solution.slopes + model.solution.intercepts
        table = np.stack([get_limits(j)(rows, means, c, variances) for j, c in enumerate(centers.T)], axis=1)
        table[:, :, 0] = centers
        return table if rows.offset is None else table + rows.offset[:, None, None]

    get_limits(0)  # an invalid request raises before any row is read
    return predict_intervals


def _allow_for_band_ratios(compute_limits: _LimitFunction, problem: Problem, level: float) -> _LimitFunction:
    """Return `compute_limits` of a mean, widened if band ratios were tuned on data with few residuals."""
    ratios = problem.penalty.band_ratios
    # An infinite ratio removes its band's columns, so the problem may no longer appear to be wide.
    is_wide = ratios is not None and (problem.has_few_residuals or np.isinf(ratios).any())
    if not is_wide or problem.penalty.is_bounded or not problem.has_variation[0]:
        return compute_limits
    from ridgekit.inference.ratio_uncertainty import build_ratio_pivots, widen_limits

    pivots = build_ratio_pivots(problem)
    return lambda rows, means, predictions, variances: widen_limits(
        compute_limits(rows, means, predictions, variances), pivots, means, predictions, level
    )


def _compute_added_variances(
    inference: TargetInference, rows: NewRows, variances: Floats
) -> tuple[Floats, Floats]:
    """Return each row's noise variance and the prior variance of its unseen levels, in units of σ²."""
    prior_variances = rows.compute_prior_variance(inference.spectrum.coordinates.inverse_scale)
    with np.errstate(divide="ignore"):
        prior_variances[prior_variances > 0] /= inference.k
    return np.where(np.isnan(variances), 1 / inference.sample.default_weight, variances), prior_variances


def _compute_held_out_limits(
    sample: Sample,
    error: float,
    edf: float,
    level: float,
    rows: NewRows,
    means: Combinations,
    predictions: Floats,
    variances: Floats,
) -> Floats:
    """Return limits from the held-out mean squared `error`. A level unseen in training gets NaN."""
    variances = np.where(np.isnan(variances), 1 / sample.default_weight, variances)
    variances[rows.compute_prior_variance(np.ones(rows.x.shape[1])) > 0] = np.nan
    half_width = compact_intervals.compute_held_out_half_width(sample, error, edf, variances, level)
    return predictions[:, None] + np.outer(half_width, [0, -1, 1])


def _compute_version_2_limits(
    inference: TargetInference,
    error: float,
    level: float,
    rows: NewRows,
    means: Combinations,
    predictions: Floats,
    variances: Floats,
) -> Floats:
    """Return limits from the held-out mean squared `error`, for a compact file of version 2."""
    added_variances = np.add(*_compute_added_variances(inference, rows, variances))
    half_width = compact_intervals.compute_version_2_half_width(
        inference, error, means.a, predictions, added_variances, level
    )
    return predictions[:, None] + np.outer(half_width, [0, -1, 1])


def _compute_limits(
    inference: TargetInference,
    interval: Interval,
    level: float,
    shrinks_new_levels: bool,
    rows: NewRows,
    means: Combinations,
    predictions: Floats,
    variances: Floats,
) -> Floats:
    def apply_interval(row_interval: Interval, added_variances: Floats) -> Floats:
        spectrum = inference.spectrum
        return np.concatenate(
            [
                row_interval.compute_limits(
                    means[chunk].to_contrasts(spectrum), level, added_variances[chunk]
                )
                for chunk in means.split_rows(spectrum)
            ]
        )

    variances, prior_variances = _compute_added_variances(inference, rows, variances)
    limits = apply_interval(interval, variances + prior_variances)
    if shrinks_new_levels and prior_variances.any():
        shrinkage_interval = (
            intervals.build_leave_group_out_pivot
            if inference.sample.group_count
            else intervals.build_posterior_pivot
        )(inference)
        limits[prior_variances > 0] = apply_interval(shrinkage_interval, prior_variances)[prior_variances > 0]
    return limits


@np.errstate(over="ignore")
def compute_link_limits(
    predictor: LinearPredictor, pivot: Pivot, rows: NewRows, level: float, prior_variance: Floats | float
) -> Floats:
    """Return (rows, outputs, 3): center, lower and upper for the mean, from those of η or the log odds.

    `prior_variance` is added for the rows that have a level unseen in training.
    """
    from scipy.special import expit, logsumexp, softmax

    family, coefficients = (
        predictor.family,
        predictor.compute_coefficients(predictor.extract_theta(pivot.solution)),
    )
    eta, limits = to_host(PointPredictor(family, *coefficients).predict_link(rows)), []
    added_variances = np.where(
        rows.compute_prior_variance(np.ones(rows.x.shape[1])) > 0, prior_variance, 0.0
    )[:, None]
    for j in range(predictor.output_count):
        center, gradient = eta[:, j], np.ones((len(eta), 1))
        if family.per_class:
            other_eta = np.where(np.arange(predictor.output_count) == j, -np.inf, eta)
            center, gradient = center - logsumexp(other_eta, axis=1), -softmax(other_eta, axis=1)
            gradient[:, j] = 1.0
        estimates = pivot.estimate_combinations(predictor.to_working_combinations(rows.means, gradient))
        estimates[:, 0] = center
        estimates[:, 1::2] = np.sqrt(
            estimates[:, 1::2] ** 2 + added_variances * (gradient**2).sum(axis=1, keepdims=True)
        )
        limits.append(compute_t_limits(estimates, level))
    table = (expit if family.per_class else family.link.invert)(np.stack(limits, axis=1))
    table[:, :, 1:].sort(axis=2)  # a decreasing link swaps the lower and upper limits
    return table
