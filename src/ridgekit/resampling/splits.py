"""Convert the `cv` option to train/test splits."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ridgekit.backend.arrays import Indices, to_indices
from ridgekit.backend.type_aliases import Split
from ridgekit.datasets import collect_row_values, read_responses
from ridgekit.errors import InputError, Option
from ridgekit.resampling.levels import assign_within_levels
from ridgekit.solvers.folds import Splits
from ridgekit.solvers.problem import Problem

DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class ForwardSplitter:
    """Divides the periods, or the groups, into a first block to train on and `fold_count` blocks to test."""

    fold_count: int

    def split(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None) -> Iterator[Split]:
        units = np.arange(np.shape(X)[0]) if groups is None else groups
        _, first_indices, unit_indices = np.unique(units, return_index=True, return_inverse=True)
        if not 2 <= self.fold_count < len(first_indices):
            raise ValueError(
                f"forward splitting takes from 2 to {len(first_indices) - 1:,} folds; got {self.fold_count}."
            )
        ranks = np.argsort(np.argsort(first_indices))[unit_indices]
        yield from build_pairs(ranks * (self.fold_count + 1) // len(first_indices), forward=True)


def build_pairs(folds: Indices, forward: bool) -> list[Split]:
    """Return pairs that test each fold after training on the others or, if `forward`, on the earlier ones."""
    return [
        (np.flatnonzero(folds < j if forward else folds != j), np.flatnonzero(folds == j))
        for j in range(forward, folds.max() + 1)
    ]


def _is_forward_splitter(cv: Any) -> bool:
    model_selection = sys.modules.get("sklearn.model_selection")
    return isinstance(cv, (ForwardSplitter, getattr(model_selection, "TimeSeriesSplit", ForwardSplitter)))


def _split_periods(splitter: Any, periods: Indices) -> list[Any]:
    """Apply a splitter that assumes time order to the periods, so that none is on both sides of a split."""
    try:
        pairs = list(splitter.split(np.empty((periods.max() + 1, 0)), None, None))
    except ValueError as error:
        raise ValueError(
            f"it splits the {periods.max() + 1:,} distinct times, and not the rows. {error}"
        ) from error
    return [[np.flatnonzero(np.isin(periods, subset)) for subset in pair] for pair in pairs]


def is_fold_count(cv: Any) -> bool:
    """Return whether `cv` is None or an integer, so that ridgekit assigns the rows to folds."""
    return cv is None or isinstance(cv, int | np.integer)


def make_splits(problem: Problem, cv: Any) -> Splits:
    """Return the splits of `cv`: None, a fold count, a splitter, (train, test) pairs or a label per row."""
    if isinstance(cv, Splits):
        return cv
    rows, groups = problem.sample.require_training_data("Cross-validation"), problem.sample.groups
    positions = collect_row_values(rows, lambda block: to_indices(block.positions))
    n = len(positions)
    if is_fold_count(cv):
        unit_count = n if groups is None else int(groups.max()) + 1
        fold_count = min(DEFAULT_FOLDS, unit_count) if cv is None else int(cv)
        if not 2 <= fold_count <= unit_count:
            unit_name = "rows" if groups is None else "groups"
            raise InputError(
                Option("cv"), f" must be between 2 and the number of {unit_name} ({unit_count:,}), not {cv}."
            )
        if groups is None:
            contiguous_folds = np.repeat(
                np.arange(fold_count), n // fold_count + (np.arange(fold_count) < n % fold_count)
            )
            return Splits(assign_within_levels(problem.sample, contiguous_folds))
        # Round-robin assignment in descending order of group size keeps the fold sizes nearly equal.
        fold_by_group = np.empty(unit_count, np.intp)
        fold_by_group[np.argsort(-np.bincount(groups), kind="stable")] = np.arange(unit_count) % fold_count
        return Splits(fold_by_group[groups])
    if hasattr(cv, "split") and not isinstance(cv, str):
        y = collect_row_values(rows, lambda block: read_responses(block)[:, 0])
        try:
            if problem.sample.periods is not None and _is_forward_splitter(cv):
                # A forecast of a panel has the same groups on both sides.
                return _convert_pairs_to_splits(_split_periods(cv, problem.sample.periods), n, None)
            pairs = list(cv.split(np.empty((n, 0)), y, None if _ignores_groups(cv) else groups))
        except ValueError as error:
            raise InputError(
                "The splitter given as ", Option("cv"), f" rejected the data: {error}"
            ) from error
        return _convert_pairs_to_splits(pairs, n, groups)
    if isinstance(cv, str) or not isinstance(cv, Iterable):
        raise InputError(
            Option("cv"), f" must be a number of folds, a splitter or (train, test) pairs, not {cv!r}."
        )
    if len(cv := list(cv)) and np.isscalar(cv[0]):
        cv = _convert_labels_to_pairs(np.asarray(cv), problem.sample.source_row_count or n, positions)
    return _convert_pairs_to_splits(
        [_map_pair_to_used_rows(positions, pair, problem.sample.source_row_count) for pair in cv], n, groups
    )


def _ignores_groups(splitter: Any) -> bool:
    """Return whether `splitter` is one of scikit-learn's that warn if they are given groups."""
    is_builtin = type(splitter).__module__.startswith("sklearn.") and hasattr(
        splitter, "get_metadata_routing"
    )
    return is_builtin and not splitter.get_metadata_routing().consumes("split", ["groups"])


def _convert_labels_to_pairs(
    labels: NDArray[Any], source_row_count: int, positions: Indices
) -> list[tuple[Indices, Indices]]:
    if len(labels) != source_row_count:
        raise InputError(
            Option("cv"), f" holds {len(labels):,} fold labels, but the data has {source_row_count:,} rows."
        )
    if (is_missing := labels[positions] != labels[positions]).any():
        raise InputError(
            Option("cv"), f" has no fold for row {positions[is_missing.argmax()]} (counting from 0)."
        )
    return [
        (positions[labels[positions] != fold], positions[labels[positions] == fold])
        for fold in np.unique(labels[positions])
    ]


def _map_pair_to_used_rows(positions: Indices, pair: Any, source_row_count: int | None) -> list[Indices]:
    """Renumber positions in the user's data as positions among the rows in use."""
    if not isinstance(pair, Iterable) or len(subsets := [np.asarray(subset) for subset in pair]) != 2:
        raise InputError("Each item of cv must be a pair: the training rows and the test rows.")
    renumbered = []
    for subset in subsets:
        indices = np.flatnonzero(subset) if subset.dtype == bool else subset
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise InputError("The rows in cv must be given as lists of integer positions.")
        out_of_range = indices[(indices < 0) | (indices >= (source_row_count or np.inf))]
        if len(out_of_range):
            raise InputError(Option("cv"), f" names row {out_of_range[0]}, which is not in the data.")
        if len(np.unique(indices)) < len(indices):
            raise InputError("A split in cv names a row twice. Use weights to count a row more than once.")
        renumbered.append(np.flatnonzero(np.isin(positions, indices)))
    return renumbered


def _convert_pairs_to_splits(pairs: list[Any], n: int, groups: Indices | None) -> Splits:
    """Validate `pairs`, and partition the `n` rows into cells that no split divides."""
    if not pairs:
        raise InputError(Option("cv"), " holds no splits.")
    cells = np.zeros(n, np.intp)
    for split_number, (train, test) in enumerate(pairs, 1):
        if not len(train) or not len(test):
            raise InputError(
                f"Split {split_number} of ",
                Option("cv"),
                f" has no {'test' if len(train) else 'training'} rows.",
            )
        membership = np.zeros(n, np.intp)
        membership[train] = 1
        if membership[test].any():
            raise InputError(
                f"Split {split_number} of ", Option("cv"), " has rows that are both trained on and tested."
            )
        if groups is not None and np.isin(groups[test], groups[train]).any():
            raise InputError(
                f"Split {split_number} of ",
                Option("cv"),
                " puts one group on both sides, so its errors would be too small. "
                "Use a number of folds, or a splitter that keeps each group in one fold.",
            )
        membership[test] = 2
        refined_cells = 3 * cells + (2 - membership)
        cells = (np.cumsum(np.bincount(refined_cells) > 0) - 1)[refined_cells]
    return Splits(cells, [tuple(np.flatnonzero(np.bincount(cells[rows])) for rows in pair) for pair in pairs])  # type: ignore[misc]
