"""The design matrix of new rows, some of which may have no prediction."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, Matrix, is_sparse, to_device, to_host
from ridgekit.solvers.contrasts import Combinations


@dataclass(frozen=True, eq=False)
class NewRows:
    """The encoded rows at `retained_indices` among `row_count` new rows.

    Each of the other rows has a missing value or an unseen factor level.
    """

    x: Matrix
    row_count: int
    retained_indices: Indices | None = None
    offset: Floats | None = None
    """One value per retained row."""
    unseen_level_squares: Mapping[range, Floats] = field(default_factory=dict)
    """By a term's columns: each retained row's squared entry in the column its unseen level would have."""
    missing_by_column: Mapping[str, int] = field(default_factory=dict)
    """The number of missing values that caused rows to be dropped."""
    warning: str | None = None

    @property
    def row_indices(self) -> range | Indices:
        """The index of each retained row among the new rows."""
        return range(self.row_count) if self.retained_indices is None else self.retained_indices

    def with_offset(self, values: Matrix) -> Matrix:
        """Add the offset to `values`, which holds x·β for each retained row and target."""
        return values if self.offset is None else values + to_device(values, self.offset[:, None])

    def compute_prior_variance(self, inverse_scale: Floats) -> Floats:
        """Return the variance that unseen levels add to each retained row's mean, in units of σ²/k.

        An unseen level's coefficient is drawn from the same prior as the other levels of its term.
        """
        term_variances = (
            squares * inverse_scale[columns].max(initial=0) ** 2
            for columns, squares in self.unseen_level_squares.items()
        )
        return sum(term_variances, np.zeros(self.x.shape[0]))

    def expand_to_all_rows(self, values: Matrix) -> Matrix:
        """Expand `values`, one per retained row, to all `row_count` rows, with NaN for the dropped rows."""
        if self.retained_indices is None:
            return values
        expanded = np.full((self.row_count, *values.shape[1:]), np.nan)
        expanded[self.retained_indices] = to_host(values)
        return expanded

    @property
    def means(self) -> Combinations:
        """The mean response at each retained row, without its offset."""
        return Combinations(self.x if is_sparse(self.x) else to_host(self.x), np.ones(self.x.shape[0]))
