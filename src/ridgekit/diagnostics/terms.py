"""Collinearity between terms. No result here depends on the coding of a factor or a polynomial."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Floats, Indices, compute_r_factor, sum_squares
from ridgekit.datasets.layout import Layout
from ridgekit.diagnostics.dependencies import Dependency, build_dependency
from ridgekit.diagnostics.predictors import ScaledPredictors

HIGH_VIF, SEVERE_VIF = 5.0, 10.0
HIGH_CONDITION_NUMBER = 100.0
"""The customary thresholds (Montgomery, Peck and Vining, Introduction to Linear Regression Analysis)."""
MAX_DROP_COUNT = 25
"""The maximum number of elimination steps. Dropping more terms is not a practical remedy."""

_MAX_RESIDUAL_VARIANCE_RATIO = 1.5
"""An equation keeps the fewest columns whose residual variance is at most this multiple of the minimum."""


@dataclass(frozen=True, eq=False)
class TermPartition:
    """Term t has the columns starts[t] to starts[t] + df[t] − 1."""

    names: list[str]
    starts: Indices
    df: Indices

    @classmethod
    def from_layout(cls, layout: Layout) -> TermPartition:
        starts = np.array([term.columns.start for term in layout.terms])
        return cls([term.name for term in layout.terms], starts, np.diff(starts, append=layout.column_count))

    def get_columns(self, term: int) -> slice:
        return slice(self.starts[term], self.starts[term] + self.df[term])

    @property
    def multi_column_terms(self) -> Indices:
        """The indices of the terms with more than one column."""
        return np.flatnonzero(self.df > 1)

    def select_columns(self, columns: Indices) -> TermPartition:
        """Return the partition of the sorted subset `columns`, without the terms that become empty."""
        starts = np.searchsorted(columns, self.starts)
        df = np.diff(starts, append=len(columns))
        return TermPartition([self.names[t] for t in np.flatnonzero(df)], starts[df > 0], df[df > 0])

    def find_lower_orders(self) -> dict[int, list[int]]:
        """Map each power or interaction to its lower-order terms: x for I(x**2); a and b for a:b."""
        powers = [_parse_powers(name) for name in self.names]
        terms_by_variable: dict[str, set[int]] = {}
        for term, term_powers in enumerate(powers):
            for variable in term_powers:
                terms_by_variable.setdefault(variable, set()).add(term)
        lower_orders = {}
        for term, term_powers in enumerate(powers):
            if term_powers.total() > 1:
                candidates = {t for variable in term_powers for t in terms_by_variable[variable]}
                lower_orders[term] = [t for t in sorted(candidates) if powers[t] < term_powers]
        return lower_orders


def _parse_powers(name: str) -> Counter[str]:
    """Return the power of each variable in the term `name`: {x: 2, z: 1} for I(x**2):z."""
    powers: Counter[str] = Counter()
    for component in name.replace("**", "^").replace("²", "^2").split(":"):
        for factor in (component[2:-1] if component.startswith("I(") else component).split("*"):
            match = re.fullmatch(r"(.+)\^ ?([1-9])", factor.strip())
            powers[(match[1] if match else factor).strip()] += int(match[2]) if match else 1
    return powers


@dataclass(frozen=True)
class EliminationStep:
    """One step of the backward elimination. Its VIFs are GVIF^(1/df): the VIF, for a single column."""

    term: str
    vif: float
    max_vif_after: float
    dependency: Dependency


def _compute_log_det(a: Floats) -> float:
    """Return log det a'a."""
    return 2 * float(np.log(np.abs(compute_r_factor(a).diagonal())).sum())


def compute_log_gvif(x: ScaledPredictors, terms: TermPartition) -> Floats:
    """Return log(det R₁₁·det (R⁻¹)₁₁), which is the log of Fox and Monette's det R₁₁·det R₂₂/det R."""
    log_gvif = np.maximum.reduceat(np.log(x.vif), terms.starts)
    for term in terms.multi_column_terms[np.isfinite(log_gvif[terms.multi_column_terms])]:
        columns = terms.get_columns(term)
        log_gvif[term] = max(
            _compute_log_det(x.gram_factor[:, columns]) + _compute_log_det(x.inverse_factor[columns].T), 0.0
        )
    return log_gvif


def compute_term_condition_number(x: ScaledPredictors, terms: TermPartition) -> float:
    """Return λ₁/λₚ after orthonormalizing the columns within each term."""
    if x.rank < x.p or not len(terms.multi_column_terms):
        return float(x.condition_indices[-1])
    gram_factor = x.gram_factor.copy()
    for columns in map(terms.get_columns, terms.multi_column_terms):
        gram_factor[:, columns] = np.linalg.qr(gram_factor[:, columns])[0]
    d = np.linalg.svd(gram_factor, compute_uv=False)
    return float((d[0] / d[-1]) ** 2)


def run_backward_elimination(
    x: ScaledPredictors, terms: TermPartition, names: Sequence[str]
) -> list[EliminationStep]:
    """Among the basis columns, repeatedly drop the term with the largest VIF until none exceeds `HIGH_VIF`.

    A term is retained while any power or interaction that contains it is retained.

    Each drop exposes one near-dependency: the dropped term's regression on those that remain. Dropping a
    term projects its rows of W out of the others, which keeps WW' = R⁻¹ without squaring anything.
    """
    if x.is_wide or not x.rank:
        return []
    basis = x.column_basis
    terms, inverse_factor = terms.select_columns(basis.columns), basis.inverse_factor.copy()
    is_retained = np.ones(x.rank, dtype=bool)
    term_log_dets = {
        term: _compute_log_det(basis.gram_factor[:, terms.get_columns(term)])
        for term in terms.multi_column_terms
    }

    def compute_vif() -> Floats:
        vif = sum_squares(inverse_factor.T)[terms.starts]
        for term in terms.multi_column_terms[is_retained[terms.starts[terms.multi_column_terms]]]:
            log_gvif = term_log_dets[term] + _compute_log_det(inverse_factor[terms.get_columns(term)].T)
            vif[term] = np.exp(log_gvif / terms.df[term])
        return np.where(is_retained[terms.starts], np.maximum(vif, 1.0), 0.0)

    steps: list[EliminationStep] = []
    vif = compute_vif()
    lower_orders = terms.find_lower_orders()
    while len(steps) < MAX_DROP_COUNT:
        eligible_vif = vif.copy()
        eligible_vif[[t for higher, lower in lower_orders.items() if vif[higher] for t in lower]] = 0.0
        if eligible_vif.max() <= HIGH_VIF:
            break
        # If two terms tie within rounding error, drop the later one.
        term = np.flatnonzero(eligible_vif >= (1 - 1e-6) * eligible_vif.max())[-1]
        columns = terms.get_columns(term)
        # The unit-norm combination of the term's columns that the other terms explain best.
        upper = compute_r_factor(basis.gram_factor[:, columns])
        left_vectors, _, directions = np.linalg.svd(upper @ inverse_factor[columns], full_matrices=False)
        combination = np.linalg.solve(upper, left_vectors[:, 0])
        projections = inverse_factor @ directions.T
        inverse_factor -= projections @ directions
        is_retained[columns] = False
        retained = np.flatnonzero(is_retained)
        t_ratios = np.abs(projections[retained, 0]) / np.sqrt(sum_squares(inverse_factor.T)[retained])
        dependency = _fit_dependency(
            x, names, columns, combination, retained[np.argsort(-t_ratios, kind="stable")]
        )
        vif_before, vif = vif[term], compute_vif()
        steps.append(EliminationStep(terms.names[term], float(vif_before), float(vif.max()), dependency))
    return steps


def _fit_dependency(
    x: ScaledPredictors, names: Sequence[str], columns: slice, combination: Floats, ranked: Indices
) -> Dependency:
    """Regress the `combination` of the basis `columns` on the shortest sufficient prefix of `ranked`."""
    basis = x.column_basis
    upper = compute_r_factor(
        np.column_stack([basis.gram_factor[:, ranked], basis.gram_factor[:, columns] @ combination])
    )
    rss = np.cumsum(upper[::-1, -1] ** 2)[::-1]
    df = x.spectrum.m - np.arange(len(rss))
    rss_thresholds = np.minimum(
        _MAX_RESIDUAL_VARIANCE_RATIO * rss[-1] * df / df[-1], max(1 / HIGH_VIF, rss[-1])
    )
    column_count = int(np.argmax(rss <= rss_thresholds))
    weights = np.linalg.solve(upper[:column_count, :column_count], upper[:column_count, -1])
    pivot = int(np.argmax(np.abs(combination)))
    others = np.concatenate([np.delete(basis.columns[columns], pivot), basis.columns[ranked[:column_count]]])
    weights = np.concatenate([-np.delete(combination, pivot), weights]) / combination[pivot]
    return build_dependency(
        x, names, basis.columns[columns][pivot], others, weights, float(1 - rss[column_count])
    )
