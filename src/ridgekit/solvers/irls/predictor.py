"""The linear predictor, and the rows of its weighted least-squares problem.

The coefficients θ have a row for the intercept and one for each design column.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from ridgekit.backend.arrays import Floats, is_sparse, multiply_on_device, subtract_origin, to_device, to_host
from ridgekit.backend.lazy import cached_property
from ridgekit.datasets import Block, get_row_weights
from ridgekit.datasets.kronecker import KroneckerMatrix, compute_row_kronecker
from ridgekit.datasets.layout import Layout
from ridgekit.families.base import Family, WorkingTerms
from ridgekit.linalg.cross_products import Mean
from ridgekit.penalties.axes import Axes
from ridgekit.penalties.penalty import Penalty
from ridgekit.solvers.contrasts import Combinations
from ridgekit.solvers.irls.responses import read_coded_response
from ridgekit.solvers.problem import Problem, Solution

_MIN_WORKING_WEIGHT = 1e-14
"""The lower bound on a working weight. It shortens the steps, but does not change the solution."""

_MAX_WORKING_RESIDUAL = 1e7
"""The upper bound on a working residual, so that a very improbable row causes no loss of precision."""

MAX_EXPLICIT_ELEMENTS = 2**19
"""Up to this number of elements, a multiclass working design is formed explicitly."""


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """The linear predictor η = [1, x − origin]·θ·contrasts' + offset, with one column. It holds no rows."""

    family: Family
    output_count: int
    """The number of columns of η: 1, unless each class has its own coefficients."""
    intercept: bool
    origin: Floats
    class_values: Floats | None = None
    """The numbers that represent the classes in the rows, or None if the rows hold the codes."""

    @staticmethod
    def from_family(
        family: Family, output_count: int, intercept: bool, origin: Floats, class_values: Floats | None
    ) -> LinearPredictor:
        """Return an instance of the class that `family` requires."""
        predictor_type = MulticlassPredictor if family.per_class else LinearPredictor
        return predictor_type(family, output_count, intercept, origin, class_values)

    @cached_property
    def contrasts(self) -> Floats:
        """(columns of η, columns of θ)."""
        return np.ones((1, 1))

    def compute_eta(self, chunk: Block, theta: Floats, x: Any = None) -> Floats:
        """Return η for a `chunk` without `selected_rows`. `x` is its x − origin, if already computed."""
        by_class = theta @ self.contrasts.T
        x = subtract_origin(chunk.x, self.origin) if x is None else x
        eta = to_host(multiply_on_device(x, by_class[1:])) + by_class[0]
        return eta if chunk.offset is None else eta + chunk.offset[:, None]

    def read_chunk(self, chunk: Block, theta: Floats) -> tuple[Any, Floats, Floats, Floats]:
        """Return x − origin, the coded response, the weights and η."""
        x = subtract_origin(chunk.x, self.origin)
        return (
            x,
            read_coded_response(chunk, self.class_values),
            get_row_weights(chunk),
            self.compute_eta(chunk, theta, x),
        )

    def compute_mean(self, eta: Floats) -> Floats:
        """Return μ, with a column per class only if each class has its own coefficients."""
        return self.family.compute_mean(eta[:, 0])

    def compute_coefficients(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the intercepts at x = 0 and the slopes, with a column for each column of η."""
        by_class = theta @ self.contrasts.T
        return by_class[0] - self.origin @ by_class[1:], by_class[1:]

    def flatten_theta(self, theta: Floats) -> Floats:
        """Return `theta` as the intercept and the slopes of the working problem."""
        return theta[:, 0]

    def reshape_theta(self, flat_theta: Floats) -> Floats:
        """Invert `flatten_theta`."""
        return flat_theta[:, None]

    def build_working_penalty(self, penalty: Penalty) -> Penalty:
        """Return the working problem's penalty, given the design's `penalty` with fixed scales."""
        return penalty

    def compute_column_means(self, working: Problem) -> Floats:
        """Return the means of the columns of `working`, relative to the origin."""
        return working.standard_form.coordinates.x_mean.subtract_mean(Mean(self.origin, 0 * self.origin))

    def extract_theta(self, solution: Solution) -> Floats:
        """Return the θ of a `solution` of the working problem."""
        working, slopes = solution.problem, solution.slopes[:, 0]
        intercept = (
            working.standard_form.coordinates.y_mean.value[0] - self.compute_column_means(working) @ slopes
        )
        return self.reshape_theta(np.r_[intercept, slopes])

    def to_working_combinations(self, combinations: Combinations, class_weights: Floats) -> Combinations:
        """Return Σ class_weights[class]·(that class's `combinations`), in the working problem.

        `class_weights` has one row, or one per combination.
        """
        return combinations


class MulticlassPredictor(LinearPredictor):
    """A linear predictor with a column for each of K classes.

    θ has K − 1 columns, along orthonormal contrasts, so that the classes' coefficients sum to zero and are
    penalized equally. The working problem has no intercept: its slopes are the concatenated columns of θ.
    """

    @cached_property
    def contrasts(self) -> Floats:
        return scipy.linalg.helmert(self.output_count).T

    def compute_mean(self, eta: Floats) -> Floats:
        return self.family.compute_mean(eta)

    def flatten_theta(self, theta: Floats) -> Floats:
        return np.r_[0.0, theta[1 - self.intercept :].T.ravel()]

    def reshape_theta(self, flat_theta: Floats) -> Floats:
        theta = np.zeros((1 + len(self.origin), self.output_count - 1))
        theta[1 - self.intercept :] = flat_theta[1:].reshape(self.output_count - 1, -1).T
        return theta

    def build_working_penalty(self, penalty: Penalty) -> Penalty:
        """Return `penalty` repeated for each column of θ."""
        assert penalty.scales is not None
        p, intercept_count = len(self.origin), int(self.intercept)
        starts = intercept_count + (p + intercept_count) * np.arange(self.output_count - 1)
        factors = np.ones(p) if penalty.factors is None else penalty.factors
        bases = (replace(basis, columns=basis.columns + i) for i in starts for basis in penalty.axes.bases)
        bands = (replace(band, columns=(starts[:, None] + band.columns).ravel()) for band in penalty.bands)
        return Penalty(
            intercept=False,
            factors=np.tile(np.r_[np.zeros(intercept_count), factors], len(starts)),
            scales=np.tile(np.r_[np.ones(intercept_count), penalty.scales], len(starts)),
            axes=Axes(tuple(bases)),
            bands=tuple(bands),
            band_ratios=penalty.band_ratios,
        )

    def compute_column_means(self, working: Problem) -> Floats:
        return working.standard_form.coordinates.x_mean.value

    def to_working_combinations(self, combinations: Combinations, class_weights: Floats) -> Combinations:
        c = combinations.c
        left = np.broadcast_to(class_weights @ self.contrasts, (len(c), self.output_count - 1))
        a = compute_row_kronecker(
            left, subtract_origin(combinations.a, self.origin, c), c if self.intercept else None
        )
        return Combinations(a, np.zeros(len(left)), combinations.coefficient_indices)


@dataclass(frozen=True, eq=False)
class Reweighting:
    """Maps rows to those of the working problem at θ. It is the only object that is sent to a worker."""

    predictor: LinearPredictor
    theta: Floats
    reference_variance: float

    def compute_working_terms(self, y: Floats, eta: Floats) -> WorkingTerms:
        """Return the family's working terms, with the weights bounded below."""
        terms = self.predictor.family.compute_working_terms(y, eta)
        min_weights = np.maximum(
            np.abs(terms.scores) / _MAX_WORKING_RESIDUAL, _MIN_WORKING_WEIGHT * self.reference_variance
        )
        return terms._replace(weights=np.maximum(terms.weights, min_weights))

    def compute_eta(self, block: Block) -> Floats:
        return np.vstack(
            block.map_reduce(lambda chunk: [self.predictor.compute_eta(chunk, self.theta)], operator.iadd)
        )

    def __call__(self, block: Block) -> Block:
        """Return `block` with the weights w·v and the response η − offset + score/v. x is not copied."""
        predictor, eta = self.predictor, self.compute_eta(block)
        working_weights, scores, directions = self.compute_working_terms(
            read_coded_response(block, predictor.class_values), eta
        )
        weights = get_row_weights(block)[:, None] * working_weights
        if directions is None:
            z = scores / working_weights + (eta if block.offset is None else eta - block.offset[:, None])
            return self.with_response(block, z, weights[:, 0])
        z = scores / working_weights + (directions @ eta[:, :, None])[:, :, 0]
        source_rows = np.arange(block.n).repeat(z.shape[1])
        left = directions.reshape(z.size, -1) @ predictor.contrasts
        x: Any = KroneckerMatrix(block, predictor.origin, predictor.intercept, source_rows, left)
        if z.size * x.shape[1] <= MAX_EXPLICIT_ELEMENTS:
            x = to_host(x.to_matrix())
        elif is_sparse(block.x) or z.size <= x.shape[1]:
            x = x.to_matrix()
        labels = None if block.labels is None else block.labels[source_rows]
        return Block(
            x,
            z.reshape(-1, 1),
            Layout(x.shape[1]),
            range(z.size),
            weights.ravel(),
            labels,
            checksum=block.checksum,
        )

    def apply_summed_weights(self, block: Block) -> Block:
        """Return `block` weighted by the sum of its classes' working weights, with a response of zero."""
        p = self.predictor.family.compute_mean(self.compute_eta(block))
        working_weights = np.maximum((p * (1 - p)).sum(axis=1), _MIN_WORKING_WEIGHT)
        return self.with_response(block, np.zeros((block.n, 1)), get_row_weights(block) * working_weights)

    @staticmethod
    def with_response(block: Block, z: Floats, weights: Floats) -> Block:
        if block.selected_rows is not None:
            z, selected_z = np.zeros((block.x.shape[0], z.shape[1])), z
            z[block.selected_rows] = selected_z
        return replace(block, y=to_device(block.x, z), weights=weights)
