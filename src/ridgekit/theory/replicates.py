"""Simulated responses on a fixed design, as the targets of one problem.

With normal noise, a response enters the spectrum through z ~ N(dα, σ²I) and an independent RSS₀ ~ σ²χ²_ν.
These are drawn directly. Per-row responses consistent with them are generated only if a rule reads the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ridgekit.backend.arrays import (
    Floats,
    Indices,
    multiply_on_device,
    split_range,
    sum_squares,
    to_device,
    to_float64,
    to_host,
)
from ridgekit.backend.lazy import cached_property
from ridgekit.datasets import Block, Dataset
from ridgekit.linalg.cross_products import Mean
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.projection import project_all_rows
from ridgekit.solvers.sample import Sample
from ridgekit.solvers.spectrum import Spectrum
from ridgekit.theory.true_model import TrueModel

_MAX_BATCH_ELEMENTS = 2**22
_MAX_BATCH_SIZE = 2048


@dataclass(frozen=True, eq=False)
class ReplicateSampler:
    """Draws batches of replicates. Each replicate depends only on `seed` and its index."""

    true_model: TrueModel
    replicate_count: int
    seed: int

    @property
    def block(self) -> Block | None:
        """The rows, if they are in memory and each is one observation."""
        sample = self.true_model.problem.sample
        return sample.rows if isinstance(sample.rows, Block) and not sample.counts else None

    @cached_property
    def basis(self) -> Floats:
        """[Q U], an orthonormal basis of the unpenalized and the penalized columns."""
        return project_all_rows(self.true_model.problem, "Simulating a rule that reads the rows").basis

    def iter_batches(self) -> Iterator[Replicates]:
        spectrum, sigma2 = self.true_model.spectrum, self.true_model.sigma2
        normal_rng, chi2_rng = (np.random.default_rng((self.seed, stream)) for stream in (0, 1))
        elements_per_replicate = max(
            self.true_model.problem.layout.column_count, self.block.n if self.block else 0
        )
        for batch in split_range(
            self.replicate_count, min(_MAX_BATCH_ELEMENTS // elements_per_replicate, _MAX_BATCH_SIZE)
        ):
            indices = np.arange(batch.start, batch.stop)
            noise = np.sqrt(sigma2) * normal_rng.standard_normal((len(indices), spectrum.q + spectrum.rank)).T
            rss_ols = 2 * sigma2 * chi2_rng.standard_gamma(spectrum.residual_df / 2, len(indices))
            yield Replicates(self, indices, noise, rss_ols)


class Replicates(Problem):
    """A batch of replicates, as a problem whose spectrum is sampled instead of computed by decomposition."""

    def __init__(self, sampler: ReplicateSampler, indices: Indices, noise: Floats, rss_ols: Floats) -> None:
        """Build a batch from the error's projection `noise` on [Q U], and its residual sum of squares."""
        problem, spectrum = sampler.true_model.problem, sampler.true_model.spectrum
        coordinates, observed = spectrum.coordinates, problem.sample
        mean_noise = noise[: coordinates.intercept].sum(axis=0) / np.sqrt(coordinates.total_weight)
        simulated_coordinates = replace(
            coordinates,
            y_mean=Mean(0 * mean_noise, mean_noise),
            unpenalized_z=coordinates.unpenalized_z + noise[coordinates.intercept : spectrum.q],
        )
        simulated = replace(
            spectrum,
            device_z=spectrum.z + noise[spectrum.q :],
            rss_ols=rss_ols,
            coordinates=simulated_coordinates,
        )
        sample = _SimulatedSample(
            observed.layout, observed.products, sampler.block, observed.counts, observed.groups,
            sampler=sampler, indices=indices, spectrum=simulated,
        )  # fmt: skip
        super().__init__(sample, problem.penalty)
        self.sampler, self.indices, self.noise, self.spectrum = sampler, indices, noise, simulated

    @property
    def uses_krylov_folds(self) -> bool:
        return False

    def select_targets(self, targets: slice | Indices) -> Problem:
        indices = self.indices[targets]
        if len(indices) == self.target_count:
            return self
        return Replicates(self.sampler, indices, self.noise[:, targets], self.spectrum.rss_ols[targets])


@dataclass(frozen=True, eq=False, kw_only=True)
class _SimulatedSample(Sample):
    """The rows of the design, with responses that are generated on first access."""

    sampler: ReplicateSampler
    indices: Indices
    spectrum: Spectrum

    @property
    def target_count(self) -> int:
        return len(self.indices)

    def require_training_data(self, purpose: str) -> Dataset:
        return self._simulated_rows if self.rows else super().require_training_data(purpose)

    @cached_property
    def _simulated_rows(self) -> Block:
        """The rows with y = least-squares fit + a residual of the drawn norm and uniform direction."""
        spectrum, basis, rows = self.spectrum, self.sampler.basis, self.sampler.block
        assert rows is not None
        rows, slopes = rows.gather_rows(), spectrum.compute_slopes(np.zeros(self.target_count))
        y = to_host(multiply_on_device(to_float64(rows.x), slopes)) + spectrum.coordinates.compute_intercepts(
            slopes
        )
        if spectrum.residual_df:
            seeds = ((self.sampler.seed, 2, index) for index in self.indices.tolist())
            residual = np.array([np.random.default_rng(seed).standard_normal(rows.n) for seed in seeds]).T
            residual -= basis @ (basis.T @ residual)
            residual *= np.sqrt(spectrum.rss_ols / sum_squares(residual))
            y += residual if rows.weights is None else residual / np.sqrt(rows.weights)[:, None]
        return replace(rows, y=to_device(rows.x, y))
