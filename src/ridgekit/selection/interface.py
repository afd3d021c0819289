"""The interface of a rule for k: its options (`Tuning`), its requirements and its result (`Selection`)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, is_on_device, to_host
from ridgekit.backend.type_aliases import Folds, Serial
from ridgekit.errors import InputError, Option
from ridgekit.resampling.dependence import RowDependence
from ridgekit.selection.criteria import CriterionValues, SearchGrid, compute_search_range
from ridgekit.solvers.folds import Splits
from ridgekit.solvers.irls.newton import Optimum
from ridgekit.solvers.problem import Problem
from ridgekit.solvers.spectrum import Spectrum

VIF_LIMIT = 10.0
"""Marquardt's (1970) recommended maximum."""

PER_TARGET_FIELDS = ("k", "k_1se", "guard_p", "overruled", "error")
"""The array fields of a `Selection`."""

# Values of `Selection.how`.
HOW_FIXED_K = "given"
HOW_GUARD = "chosen automatically, by {}, because the guard fired"
HOW_POSTERIOR_MODE = "chosen automatically, as the posterior mode under the Jeffreys prior"
HOW_ZERO_RANK = "set to {}, since there is nothing to shrink"


@dataclass(frozen=True, eq=False)
class Tuning:
    """The options for k. They are validated before any data is read."""

    k: str | Floats = "auto"
    """A rule's name, or fixed values."""
    ks: Floats | None = None
    """Ascending candidates, which replace the continuous search."""
    cv: Folds | Splits | None = None
    shared_k: bool = False
    """Whether all targets have the same k."""
    vif_limit: float = VIF_LIMIT
    serial: Serial = "auto"

    @property
    def rule_name(self) -> str | None:
        """The rule's name, or None if k is fixed."""
        return self.k if isinstance(self.k, str) else None

    @property
    def is_fixed_k(self) -> bool:
        """Whether k is fixed at the same finite value for every target."""
        return not isinstance(self.k, str) and bool(self.k.min() == self.k.max() < np.inf)

    def make_grid(self, spectrum: Spectrum, step: float) -> SearchGrid:
        """Return the candidates `ks` or, without them, a grid with spacing `step` in log k."""
        return (
            SearchGrid.from_range(*compute_search_range(spectrum), step)
            if self.ks is None
            else SearchGrid(self.ks)
        )

    def select_targets(self, targets: Indices, target_count: int) -> Tuning:
        """Return the options for `targets`, a subset of `target_count` targets."""
        if isinstance(self.k, str) or len(self.k) != target_count:
            return self
        return replace(self, k=self.k[targets])

    def pool_targets(self, values: Floats) -> Floats:
        """Return `values`, summed over its last axis if `shared_k` is set."""
        return values.sum(axis=-1, keepdims=True) if self.shared_k else values


def parse_k_values(values: object, option_name: str) -> Floats:
    """Return a number or a list of numbers as a vector of k values. Zero and infinity are valid."""
    values = to_host(values) if is_on_device(values) else values
    ks = np.array(values, ndmin=1) if np.iterable(values) or isinstance(values, Real) else np.array([None])
    if ks.dtype.kind not in "fiu" or ks.ndim != 1 or not len(ks):
        raise InputError(Option(option_name), f" must be a number or a list of numbers, not {values!r:.60}.")
    if not (ks >= 0).all():
        raise InputError(Option(option_name), f" cannot be negative or NaN; got {ks[np.argmin(ks >= 0)]:g}.")
    return ks.astype(np.float64)


@dataclass(frozen=True, eq=False)
class Curve:
    """A criterion as a function of k, with one column per target or one pooled column."""

    name: str
    ks: Floats
    values: Floats
    errors: Floats | None = None
    """Standard errors, from the variance between folds."""

    @classmethod
    def from_grid(
        cls, name: str, grid: SearchGrid, values: Floats, errors: Floats | None = None, min_index: int = 0
    ) -> Curve:
        """Return the curve on the interior of `grid`, from `min_index` on."""
        indices = slice(max(grid.interior.start, min_index), grid.interior.stop)
        return cls(name, grid.ks[indices], values[indices], None if errors is None else errors[indices])


class Selection(NamedTuple):
    """The selected k, the method that selected it, and that method's by-products."""

    k: Floats
    """One entry per target, or one shared entry."""
    how: str
    """The method, as the completion of "k was ..."."""
    notes: tuple[str, ...] = ()
    curve: Curve | None = None
    k_1se: Floats | None = None
    guard_p: Floats | None = None
    """The p-value of the default rule's lack-of-fit test."""
    overruled: Floats | None = None
    """For each target, 1 if the default rule's guard replaced the posterior mode."""
    error: Floats | None = None
    """Each target's held-out mean squared error at its k, if the rule computed it."""
    problem: Problem | None = None
    """The problem that k applies to, if the rule can also select the penalty."""
    dependence: RowDependence | None = None
    """The dependence between the rows, if it is known."""

    @classmethod
    def from_minimum(
        cls, tuning: Tuning, grid: SearchGrid, criterion: CriterionValues, name: str, how: str
    ) -> Selection:
        """Return the selection that minimizes `criterion` on `grid`. `name` labels its curve."""
        k = grid.find_minimum(tuning.pool_targets(criterion.excess))
        return cls(k, how, curve=Curve.from_grid(name, grid, tuning.pool_targets(criterion.values)))

    @property
    def is_chosen_by_guard(self) -> bool:
        """Whether the guard selected the k of any target."""
        return self.overruled is not None and bool(self.overruled.any())

    def with_one_se_k(self) -> Selection:
        """Return a copy whose k is `k_1se`, if the folds supplied standard errors."""
        how = f"{self.how}, as the largest within one standard error"
        return self if self.k_1se is None else self._replace(k=self.k_1se, how=how)

    def select_targets(self, targets: slice | Indices) -> Selection:
        """Return the selection of `targets`. Arrays that all the targets share are unchanged."""

        def select_columns(values: Any) -> Any:
            return values if values is None or values.shape[-1] == 1 else values[..., targets]

        curve = self.curve and replace(
            self.curve, values=select_columns(self.curve.values), errors=select_columns(self.curve.errors)
        )
        arrays = {name: select_columns(getattr(self, name)) for name in PER_TARGET_FIELDS}
        return self._replace(curve=curve, **arrays)


RefitResult = tuple[Optimum, Selection]
RefitRule = Callable[[Optimum, Tuning], RefitResult]
"""Its first argument is a warm start: initially the null fit, without the penalized predictors."""


@dataclass(frozen=True)
class RuleRequirement:
    """A condition under which a rule applies."""

    description: str
    is_met: Callable[[Problem, Tuning], bool]


SPECTRUM = RuleRequirement(
    "the spectrum, which sparse data this large does not have",
    lambda problem, tuning: not problem.solver.limitation,
)
ROWS = RuleRequirement(
    "the rows, which a stream or a saved model does not keep",
    lambda problem, tuning: problem.sample.has_rows,
)
ROWS_TO_HOLD_OUT = RuleRequirement(
    f"{ROWS.description}. A stream can use it without groups or folds",
    lambda problem, tuning: (
        ROWS.is_met(problem, tuning)
        or (
            not problem.sample.had_rows
            and problem.sample.groups is None
            and tuning.cv is None
            and SPECTRUM.is_met(problem, tuning)
        )
    ),
)
NOISE_ESTIMATE = RuleRequirement(
    "a least-squares estimate of σ², and so more rows than coefficients",
    lambda problem, tuning: problem.spectrum.residual_df > 0,
)
THREE_EXTRA_ROWS = RuleRequirement(
    "at least three more rows than unpenalised columns", lambda problem, tuning: problem.spectrum.m > 2
)
TWO_COLUMNS = RuleRequirement(
    "at least two penalised predictors", lambda problem, tuning: problem.spectrum.rank >= 2
)
SEPARATE_K = RuleRequirement(
    "a k for each target, having no pooled form", lambda problem, tuning: not tuning.shared_k
)
NO_CANDIDATES = RuleRequirement(
    "no candidates, since it does not search", lambda problem, tuning: tuning.ks is None
)


@dataclass(frozen=True)
class Rule:
    """A method of selecting k, with its citation (`source`) and its definition."""

    name: str
    source: str
    definition: str
    requirements: tuple[RuleRequirement, ...]
    select_for_least_squares: Callable[[Problem, Tuning], Selection]
    """The form for least squares, whose spectrum gives the fit at every k."""
    select_by_refitting: RefitRule | None = None
    """The form for the other families, if the rule is defined for them."""

    def describe_unmet_requirement(self, problem: Problem, tuning: Tuning) -> str | None:
        """Return a description of the first unmet requirement, or None if the rule applies."""
        unmet = (requirement for requirement in self.requirements if not requirement.is_met(problem, tuning))
        return next((f"needs {requirement.description}" for requirement in unmet), None)
