"""Passes over the rows, projected onto the basis [Q U] of the spectrum."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from ridgekit.backend.arrays import Matrix, concatenate_arrays, multiply_on_device, to_device, to_host
from ridgekit.backend.resources import require_memory
from ridgekit.backend.threads import add_itemwise
from ridgekit.datasets import Block
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Projection, Spectrum

T = TypeVar("T")


def make_projector(spectrum: Spectrum) -> Callable[[Block], Projection]:
    """Return a function that computes the `Projection` of a chunk of rows."""
    coordinates, q = spectrum.coordinates, spectrum.q
    x_mean, y_mean = coordinates.x_mean, coordinates.y_mean
    transform = np.zeros((len(coordinates.inverse_scale), q + spectrum.rank))
    transform[:, coordinates.intercept : q] = coordinates.unpenalized_directions
    np.divide(spectrum.loadings, spectrum.d, out=transform[:, q:])
    basis_offset = x_mean.offset @ transform
    basis_offset[: coordinates.intercept] = -1 / np.sqrt(coordinates.total_weight)
    ols_slopes = spectrum.compute_slopes(np.zeros(spectrum.target_count))
    residual_offset = y_mean.offset - x_mean.offset @ ols_slopes

    def project_chunk(chunk: Block) -> Projection:
        x, y, sqrt_weights = chunk.shift_and_weight(x_mean.origin, y_mean.origin)
        basis, row_scales = (
            multiply_on_device(x, transform),
            1.0 if chunk.weights is None else to_device(x, sqrt_weights),
        )
        basis -= row_scales * to_device(x, basis_offset)
        return Projection(
            basis, y - multiply_on_device(x, ols_slopes) - row_scales * to_device(x, residual_offset)
        )

    return project_chunk


def reduce_projections(
    problem: Problem,
    function: Callable[[Projection, Block], T],
    merge: Callable[[T, T], T],
    purpose: str,
    workspace_columns: int = 0,
) -> T:
    """Merge function(projection, chunk) over the rows. Each chunk's `labels` are its rows' group indices."""
    spectrum, dataset = problem.spectrum, problem.sample.require_training_data(purpose)
    stored_projection = spectrum.row_projection
    if stored_projection is not None:
        return dataset.reduce_blocks(
            lambda block: function(stored_projection, block), merge, problem.sample.groups
        )
    project_chunk, workspace_columns = make_projector(spectrum), workspace_columns + 2 * spectrum.rank

    def process_block(block: Block) -> T:
        return block.map_reduce(lambda chunk: function(project_chunk(chunk), chunk), merge, workspace_columns)

    return dataset.reduce_blocks(process_block, merge, problem.sample.groups)


@dataclass(frozen=True)
class RowPass(Generic[T]):
    """A statistic as finalize(Σ process_chunk(projection, chunk)), so that several share one data pass."""

    process_chunk: Callable[[Projection, Block], list[Any]]
    finalize: Callable[[list[Any]], T]
    workspace_columns: int = 0
    """The number of temporary elements that `process_chunk` needs per row."""

    def compute_statistic(self, problem: Problem, purpose: str) -> T:
        return run_passes(problem, purpose, self)[0]


def run_passes(problem: Problem, purpose: str, *passes: RowPass[Any]) -> list[Any]:
    """Return the statistic of each of `passes`, reading and projecting the rows once."""
    functions = [row_pass.process_chunk for row_pass in passes]  # only these are serialized for Dask workers
    totals = reduce_projections(
        problem,
        lambda projection, chunk: [function(projection, chunk) for function in functions],
        lambda left, right: list(map(add_itemwise, left, right)),
        purpose,
        max(row_pass.workspace_columns for row_pass in passes),
    )
    return [row_pass.finalize(sums) for row_pass, sums in zip(passes, totals, strict=True)]


def collect_projections(
    problem: Problem,
    function: Callable[[Projection, Block], list[Matrix]],
    purpose: str,
    on_host: bool = True,
) -> list[Matrix]:
    """Concatenate each array that `function` returns over all chunks. `on_host` moves them off the device."""
    chunk_lists = reduce_projections(
        problem,
        lambda projection, chunk: [[to_host(a) if on_host else a] for a in function(projection, chunk)],
        add_itemwise,
        purpose,
    )
    return [concatenate_arrays(chunks) for chunks in chunk_lists]


def project_all_rows(problem: Problem, purpose: str, on_host: bool = True) -> Projection:
    """Return the `Projection` of all the rows."""
    spectrum = problem.spectrum
    byte_count = 16.0 * spectrum.n * (spectrum.q + spectrum.rank + spectrum.target_count)
    require_memory(
        0 if problem.sample.counts else byte_count, purpose, "Use a method that does not store every row."
    )
    return Projection(
        *collect_projections(
            problem, lambda projection, _: [projection.basis, projection.residual], purpose, on_host
        )
    )
