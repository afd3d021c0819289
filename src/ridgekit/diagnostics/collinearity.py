"""The statistics of a diagnosis. Each is computed on first access."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.backend.lazy import cached_property
from ridgekit.backend.resources import require_memory
from ridgekit.datasets.layout import INTERCEPT, Layout
from ridgekit.design.schema import Regression
from ridgekit.diagnostics import measures
from ridgekit.diagnostics.dependencies import Dependency, find_exact_dependencies
from ridgekit.diagnostics.predictors import ScaledPredictors
from ridgekit.diagnostics.terms import (
    HIGH_CONDITION_NUMBER,
    HIGH_VIF,
    SEVERE_VIF,
    EliminationStep,
    TermPartition,
    compute_log_gvif,
    compute_term_condition_number,
    run_backward_elimination,
)
from ridgekit.errors import InputError, Option
from ridgekit.selection.spectral_rules import find_k_for_vif_limit

if TYPE_CHECKING:
    import pandas as pd


class Collinearity:
    """The collinearity of a design, on the correlation scale regardless of a fit's penalty."""

    def __init__(self, data: Regression, columns: Indices | None = None) -> None:
        """Diagnose the design columns `columns` of `data`: by default, all that a fit reports."""
        self._data, self._layout = data, data.problem.layout
        self._columns = self._layout.independent_indices if columns is None else columns
        self._has_response = len(data.schema.responses) == 1

    @cached_property
    def _predictors(self) -> ScaledPredictors:
        return ScaledPredictors.from_problem(self._data.problem, self._columns)

    @cached_property
    def _terms(self) -> TermPartition:
        return TermPartition.from_layout(self._layout).select_columns(self._columns)

    @cached_property
    def _steps(self) -> list[EliminationStep]:
        return run_backward_elimination(self._predictors, self._terms, self.names)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The column names. A factor has one for each level except its first."""
        return tuple(self._layout.columns[j] for j in self._columns)

    @property
    def n(self) -> int:
        """The number of observations: the rows in use, or the sum of their counts."""
        return self._predictors.form.n

    @property
    def p(self) -> int:
        """The number of columns, not counting the intercept."""
        return len(self._columns)

    @property
    def rank(self) -> int:
        """The rank of the predictors, not counting the intercept."""
        return self._predictors.rank

    @property
    def intercept(self) -> bool:
        """Whether the model has an intercept, so that the columns are centered."""
        return self._predictors.intercept

    @property
    def too_few_rows(self) -> bool:
        """Whether there are too few rows for the columns to be linearly independent, for any values."""
        return self._predictors.is_wide

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes on the preprocessing of the data, such as rows that were dropped."""
        return tuple(self._data.schema.notes)

    @cached_property
    def vif(self) -> pd.Series:
        """Each column's variance inflation factor: by how much collinearity multiplies its slope's variance.

        It is 1/(1 − `r2`), and infinite for a constant or exactly dependent column.
        """
        import pandas as pd

        return pd.Series(self._predictors.vif, list(self.names), name="vif", copy=True)

    @property
    def tolerance(self) -> pd.Series:
        """The proportion of each column's variance that the other columns do not explain: 1/VIF."""
        return (1 / self.vif).rename("tolerance")

    @property
    def r2(self) -> pd.Series:
        """The R² of each column's regression on the others."""
        return (1 - self.tolerance).rename("r2")

    @cached_property
    def gvif(self) -> pd.DataFrame:
        """Fox and Monette's generalized VIF of each term, which does not depend on how a factor is coded.

        The columns are gvif, df, adjusted = GVIF^(1/(2·df)), and vif = GVIF^(1/df), on the scale of a VIF.
        """
        log_values, df = compute_log_gvif(self._predictors, self._terms), self._terms.df
        with np.errstate(over="ignore"):
            gvif = np.exp(log_values)
        columns = {
            "gvif": gvif,
            "df": df,
            "adjusted": np.exp(log_values / (2 * df)),
            "vif": np.exp(log_values / df),
        }
        return _to_frame(columns, self._terms.names)

    @cached_property
    def correlation(self) -> pd.DataFrame:
        """The columns' correlations, with NaN for a constant one. Without an intercept, their cosines."""
        description = f"The {self.p:,} × {self.p:,} correlation matrix"
        require_memory(16.0 * self.p**2, description, "Diagnose fewer columns.")
        matrix = self._predictors.gram_factor.T @ self._predictors.gram_factor
        np.clip(matrix, -1.0, 1.0, out=matrix)
        np.fill_diagonal(matrix, 1.0)
        matrix[self._predictors.constant_columns] = matrix[:, self._predictors.constant_columns] = np.nan
        return _to_frame(matrix, self.names, self.names)

    @property
    def eigenvalues(self) -> Floats:
        """The eigenvalues of the correlation matrix, descending, with p − rank trailing zeros."""
        return self._predictors.eigenvalues.copy()

    @property
    def condition_indices(self) -> Floats:
        """The largest eigenvalue of the correlation matrix divided by each eigenvalue."""
        return self._predictors.condition_indices.copy()

    @property
    def condition_number(self) -> float:
        """λ_max/λ_min of the correlation matrix. Some textbooks report its square root."""
        return float(self._predictors.condition_indices[-1])

    @cached_property
    def term_condition_number(self) -> float:
        """The condition number with each term's columns orthonormalized, which is independent of coding."""
        return compute_term_condition_number(self._predictors, self._terms)

    @cached_property
    def _uncentered(self) -> ScaledPredictors:
        return measures.build_uncentered_design(self._predictors)

    @property
    def belsley_indices(self) -> Floats:
        """Belsley's condition indices: the largest singular value divided by each singular value.

        They are those of the design with its intercept column, and with uncentered columns of unit norm.
        """
        return np.sqrt(self._uncentered.condition_indices)

    @cached_property
    def belsley_proportions(self) -> pd.DataFrame:
        """The proportion of each coefficient's variance associated with each of Belsley's indices."""
        proportions = measures.compute_variance_proportions(self._uncentered)
        names = (INTERCEPT, *self.names) if self.intercept else self.names
        return _to_frame(proportions, self.belsley_indices[: len(proportions)], names).rename_axis(
            "belsley_index"
        )

    @cached_property
    def overall(self) -> pd.DataFrame:
        """Measures of the entire design: the value, its customary limit, and whether the limit is crossed."""
        belsley = np.inf if self.rank < self.p else self.belsley_indices[-1]
        results = measures.compute_overall_measures(self._predictors, self._has_response) | {
            "belsley_condition_number": (belsley, measures.HIGH_BELSLEY_INDEX)
        }
        value, limit = np.array(list(results.values())).T
        flagged = np.where(np.array(list(results)) == "determinant", value < limit, value > limit)
        return _to_frame({"value": value, "limit": limit, "flagged": flagged}, results)

    @cached_property
    def individual(self) -> pd.DataFrame:
        """A row for each column: its VIF, tolerance and R², and the other published measures."""
        return _to_frame(measures.compute_column_measures(self._predictors, self._has_response), self.names)

    @cached_property
    def severity(self) -> Literal["none", "moderate", "severe", "exact"]:
        """One of "none", "moderate", "severe" or, for a rank-deficient design, "exact".

        It is severe if a term's VIF exceeds 10, and moderate if one exceeds 5 or the condition number is at
        least 100.
        """
        if self.rank < self.p:
            return "exact"
        max_vif = self.gvif["vif"].max()
        if max_vif > SEVERE_VIF:
            return "severe"
        return (
            "moderate"
            if max_vif > HIGH_VIF or self.term_condition_number >= HIGH_CONDITION_NUMBER
            else "none"
        )

    @cached_property
    def dependencies(self) -> tuple[Dependency, ...]:
        """The exact dependencies, then the near dependencies. Each left-hand side is the column to drop."""
        return (
            *find_exact_dependencies(self._predictors, self.names),
            *(step.dependency for step in self._steps),
        )

    @cached_property
    def redundant(self) -> tuple[str, ...]:
        """Columns that can be dropped together without loss: those that are constant or exactly dependent."""
        return tuple(dependency.column for dependency in self.dependencies if dependency.exact)

    @cached_property
    def drops(self) -> pd.DataFrame:
        """Terms to drop in order, after the redundant columns, with the largest VIF before and after each."""
        values = np.reshape([(step.vif, step.max_vif_after) for step in self._steps], (-1, 2))
        return _to_frame(values, [step.term for step in self._steps], ["vif", "largest_vif_after"])

    @cached_property
    def to_centre(self) -> dict[str, float]:
        """The means of the columns to center before their powers or interactions are formed.

        Each mean is more than half a standard deviation from zero, and a power or interaction of the column
        has a high VIF.
        """
        x, terms = self._predictors, self._terms
        if not x.intercept or x.is_wide:
            return {}
        mean, sd = x.form.products.x_mean.value, x.column_norms / np.sqrt(x.form.products.total_weight)
        vif, lower_orders = self.gvif["vif"].to_numpy(), terms.find_lower_orders()
        base_terms = {
            t for term, lower in lower_orders.items() if vif[term] > HIGH_VIF for t in lower
        } - lower_orders.keys()
        # A factor's column is named after its level, so its name differs from the term's.
        numeric_columns = (
            terms.starts[t] for t in sorted(base_terms) if self.names[terms.starts[t]] == terms.names[t]
        )
        return {self.names[j]: float(mean[j]) for j in numeric_columns if 2 * abs(mean[j]) > sd[j] > 0}

    @cached_property
    def after_drops(self) -> Self | None:
        """The diagnosis without `redundant` and `drops`, or None if no column would be left."""
        dropped = (*self.redundant, *self.drops.index)
        if len(self.redundant) == self.p:
            return None
        return self.without(*dropped) if dropped else self

    def without(self, *terms: str | int) -> Self:
        """Diagnose the design without `terms`, with no new pass over the rows.

        Parameters
        ----------
        terms : the names or indices of terms or columns.

        Returns
        -------
        Diagnosis
        """
        columns = np.setdiff1d(self._columns, self._layout.locate_columns(terms, "without()")).astype(np.intp)
        if not len(columns):
            raise InputError("without() would remove all predictors. Retain at least one.")
        return type(self)(self._data, columns)

    def ridge_k(self, vif_limit: float = SEVERE_VIF) -> float:
        """Find the smallest k at which no ridge VIF exceeds `vif_limit`.

        Parameters
        ----------
        vif_limit : the maximum VIF.

        Returns
        -------
        The k, on the correlation scale.
        """
        if not vif_limit > 0:
            raise InputError(Option("vif_limit"), f" must be positive, not {vif_limit!r}.")
        return float(find_k_for_vif_limit(self._predictors.spectrum, Layout(self.p), vif_limit)[0])


def _to_frame(values: Any, index: Any, columns: Any = None) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(values, list(index), None if columns is None else list(columns))
