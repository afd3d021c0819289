"""Migration of older versions of the model file to the current version."""

from typing import Any

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, sum_squares
from ridgekit.backend.lazy import cached_property
from ridgekit.penalties.penalty import Penalty
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.sample import Sample
from ridgekit.storage.archive import Contents, require_consistent
from ridgekit.storage.compact import CompactProblem
from ridgekit.storage.statistics import MAX_TARGETS_WITH_STATISTICS

WORKING_PROBLEM_KEYS = ("working", "weighted_design", "unpenalized", "weakly_penalized")

_RENAMED_STATISTICS = {
    "cluster": "cluster_sandwich/meat",
    "exact_groups": "cluster_sandwich/exact",
    "sign_flips": "overall_test",
}


class Version1Problem(Problem):
    """A problem whose σ is that of least squares whenever the residual df is positive, as in version 1.

    The header field `trusts_residuals` selects this class, and derived problems preserve it.
    """

    @property
    def has_few_residuals(self) -> bool:
        return not self.informative_spectrum.residual_df

    @cached_property
    def informative_rank(self) -> int | None:
        spectrum = self.spectrum
        return spectrum.rank if spectrum.m < spectrum.n - spectrum.q else None

    def _derive_problem(self, sample: Sample, penalty: Penalty, targets: slice | Indices) -> Problem:
        return Version1Problem(sample, penalty, parent=(self, targets))


class CompactVersion1Problem(CompactProblem, Version1Problem):
    """The problem of a version 1 model that was saved again without its cross-products."""


def migrate_contents(contents: Contents) -> Contents:
    """Return `contents` in the current version of the format."""
    version = contents.header["version"]
    contents = _migrate_version_1(contents) if version == 1 else contents
    return _migrate_version_2(contents) if version <= 2 else contents


def _migrate_version_2(old: Contents) -> Contents:
    """Return `old` with the fields of version 3, at the values that leave its results unchanged."""
    header = _migrate_parts(old)
    if "family" in header:
        header["order"] = "serial" if header.get("design") == "serial" else "independent"
        for key in WORKING_PROBLEM_KEYS:
            header[key] = [_migrate_parts(item) for item in old.get_items(key)]
    return Contents(header, old.arrays)


def _migrate_parts(old: Contents) -> dict[str, Any]:
    added_fields = {"had_rows": False, "withheld_factors": False, "initial_penalty": []}
    parts = [
        part.header | added_fields | {"approximate_intervals": "singular_values" in part.arrays}
        for part in old.get_items("parts")
    ]
    return old.header | {"parts": parts}


def _migrate_version_1(old: Contents) -> Contents:
    """Return `old` as a single part. It has no robust statistics, so its default intervals are unchanged."""
    target_count, group_count = old.get_array("slopes", None, None).shape[1], old.get_field("groups", int)
    errors = _compute_left_out_errors(old, target_count)
    header = old.header | {
        "order": "independent",
        "trusts_residuals": True,
        "held_out": None if errors is None else f"leave-one{'-group' if group_count else ''}-out",
        "fit_notes": None,
    }
    arrays = old.arrays | {
        "targets": np.arange(target_count),
        "remainder": old.get_array("floor", target_count),
        "held_out_error": errors,
        "left_out_error": errors,
    }
    target_indices = range(target_count if target_count <= MAX_TARGETS_WITH_STATISTICS else 0)
    statistics = Contents.from_items(
        "statistics", [_migrate_statistics(old, f"{j}/", group_count) for j in target_indices]
    )
    return Contents(old.header, {}) | Contents.from_items(
        "parts", [Contents.from_values(header, arrays) | statistics]
    )


def _compute_left_out_errors(old: Contents, target_count: int) -> Floats | None:
    """Return each target's leave-one-out mean squared error, which version 1 stored as R²."""
    if (r2 := old.get_optional_array("loo_r2", target_count, finite=False)) is None:
        return old.get_optional_array("0/held_out_error", 1, finite=False) if target_count == 1 else None
    total_weight = float(old.get_array("weight"))
    require_consistent(total_weight > 0, "weight")
    variance = (
        old.get_array("floor", target_count) + sum_squares(old.get_array("z", None, target_count))
    ) / total_weight
    squared_mean = (
        0.0 if old.get_field("intercept", bool) else old.get_array("y_mean", 2, target_count).sum(axis=0) ** 2
    )
    return (1 - r2) * (variance + squared_mean)


def _migrate_statistics(old: Contents, prefix: str, group_count: int) -> Contents:
    """Return the statistics of the target whose arrays start with `prefix`."""
    names = (name.removeprefix(prefix) for name in old.arrays if name.startswith(prefix))
    arrays: dict[str, Any] = {
        _RENAMED_STATISTICS.get(name, name): old.arrays[prefix + name] for name in names
    }
    if (df := old.get_optional_array(prefix + "coefficient_df", None, finite=False)) is not None:
        df = df[1:][df[1:] > 0]
        arrays["mean_df"] = [len(df) / (1 / df).sum() if len(df) else 1.0]
    return Contents.from_values(
        {"test": f"sign flips of {group_count:,} groups" if "overall_test" in arrays else None}, arrays
    )
