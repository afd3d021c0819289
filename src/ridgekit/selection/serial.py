"""The default k of a time series, interpolated between that of independent rows and that of blocks."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.selection.criteria import FINE_STEP, SearchGrid, compute_search_range
from ridgekit.selection.interface import Selection
from ridgekit.solvers.spectrum import Spectrum


def interpolate_selections(
    spectrum: Spectrum,
    independent: Selection,
    by_blocks: Sequence[tuple[float, Selection]],
    candidates: Floats | None = None,
) -> Selection:
    """Return the k whose effective df is the weighted mean of those of the selections.

    `by_blocks` holds weights and selections, and `independent` has the remaining weight. Degrees of freedom
    are averaged because a k may be 0 or infinite. With `candidates`, the one with the nearest df is taken.
    """
    block_weight = sum(weight for weight, _ in by_blocks)
    weighted = [(1 - block_weight, independent), *by_blocks]
    ks = np.array([selection.k for weight, selection in weighted if weight > 1e-9])
    df = sum(weight * spectrum.compute_effective_df(selection.k) for weight, selection in weighted)
    if candidates is not None:
        k = candidates[np.abs(spectrum.compute_effective_df(candidates)[:, None] - df).argmin(axis=0)]
    else:
        grid = SearchGrid.from_range(*compute_search_range(spectrum), FINE_STEP / 10)
        grid_ks = grid.ks[grid.interior]
        k = np.exp(np.interp(-df, -spectrum.compute_effective_df(grid_ks), np.log(grid_ks)))
        k = np.clip(k, ks.min(axis=0), ks.max(axis=0))
    how = f"chosen automatically, with a weight of {block_weight:.2f} for leaving out blocks of time"
    _, dominant = max(by_blocks, key=itemgetter(0))
    notes = tuple(note for note in dominant.notes if np.array_equal(k, dominant.k))
    return Selection(k, how, notes, dominant.curve, error=dominant.error)
