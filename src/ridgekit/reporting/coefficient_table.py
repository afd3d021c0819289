"""The ridge estimates of one target and, in separate sections, their intervals."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ridgekit.backend.arrays import Floats, Indices
from ridgekit.backend.text import format_list
from ridgekit.datasets.layout import INTERCEPT
from ridgekit.errors import Message, NotAvailableError, Option, call_if_available
from ridgekit.formatting import DisplayTable, Section, format_number
from ridgekit.inference import active_bounds
from ridgekit.inference.coefficients import compute_coefficient_variances
from ridgekit.inference.intervals import compute_t_tests
from ridgekit.inference.methods import IntervalMethod, check_level
from ridgekit.models.fitted import FittedModel
from ridgekit.models.least_squares import LeastSquaresModel
from ridgekit.models.reweighted import ReweightedModel
from ridgekit.results.estimates import Estimates

if TYPE_CHECKING:
    import pandas as pd

MAX_TABLE_ROWS = 40
"""A longer table is truncated to its largest rows."""

_TRUNCATED_ROW_COUNT = 20
_SAMPLING_SD_REMARK = (
    "The sampling SD is spread alone: it leaves out the bias, so do not build intervals from it."
)
_RIDGE_VIF_REMARK = "VIF at k is Marquardt's, the diagonal of (R + kI)⁻¹R(R + kI)⁻¹."
_UNTESTABLE_REMARK = "On this data, single coefficients cannot be tested without assumptions."
_PER_CLASS_REMARK = (
    "Each class has its own coefficients, which sum to zero. A difference is a log odds ratio."
)


def format_p_value(p_value: float) -> str:
    return "< 1e-16" if p_value < 1e-16 else format_number(p_value, 2)


def get_column_norms(model: FittedModel) -> Floats:
    """Return the factors that put the reported slopes on the correlation scale: 0 for a constant column."""
    return model.problem.standard_form.coordinates.column_norms[model.problem.layout.reported_indices]


def compute_effect_sizes(fit: Estimates) -> Floats:
    """Return each slope's magnitude on the correlation scale, maximized over the targets or classes."""
    return np.abs(np.atleast_2d(fit.coef)).max(axis=0) * get_column_norms(fit._model)


def find_largest_effects(fit: Estimates, max_count: int = 3) -> list[int]:
    """Return the indices of the largest nonzero slopes, apart from splines and random effects."""
    sizes = compute_effect_sizes(fit) * fit._model.problem.layout.is_slope
    return [j for j in np.argsort(-sizes, kind="stable")[:max_count].tolist() if sizes[j]]


def list_slope_labels(fit: Estimates) -> list[str]:
    """Return a label for each entry of the flattened `coef` of one target."""
    prefixes = [f"{label}: " for label in fit.classes] if fit._model.family.per_class else [""]
    return [prefix + name for prefix in prefixes for name in fit.names]


class CoefficientTable:
    """The intercept and the coefficients of one target, with the statistics that its model supplies.

    Attributes
    ----------
    comparisons : a label for each later class against the first, if each class has its own coefficients.
    columns : arrays with a row for each comparison, or one row, and a column for each of `names`.
    method : that of the intervals. If it is None there are none, and `unavailable_reason` says why.
    """

    def __init__(
        self,
        fit: Estimates,
        level: float,
        method: str | None,
        bound: float | None,
        max_lag: int | None = None,
    ) -> None:
        check_level(level)
        self._fit, self.level = fit, level
        model, family, layout = fit._model, fit._model.family, fit._model.problem.layout
        self._rows = rows = slice(int(not model.problem.penalty.intercept), None)
        self.names = [INTERCEPT, *fit.names][rows]
        self.comparisons = [f"{c} against {fit.classes[0]}" for c in fit.classes[1:] if family.per_class]
        self.is_slope = np.r_[True, layout.is_slope][rows]
        self.is_unpenalized = np.r_[True, model.factors[layout.reported_indices] == 0][rows]
        self._coefficients = np.column_stack([np.atleast_1d(fit.intercept), np.atleast_2d(fit.coef)])[:, rows]
        estimates = self._coefficients[1:] - self._coefficients[0] if self.comparisons else self._coefficients
        self.columns: dict[str, Floats] = {"estimate": estimates}
        if family.ratio_name:
            with np.errstate(over="ignore"):
                self.columns[family.ratio_name.replace(" ", "_")] = np.exp(estimates)
        self._is_level = self._mask_columns(
            [j for term in layout.compound_terms if term.has_shared_scale for j in term.columns]
        )
        self._is_fixed = self._mask_columns(model.problem.penalty.find_fixed_columns(layout.column_count))
        self._is_unidentified = np.ones(len(self.names), bool)
        """Whether a missing interval would be due to collinearity."""
        self._group_noun, self._is_default = "", method is None and bound is None
        self._working_vifs: Floats | None = None
        call_if_available(partial(self._add_variances, model))
        self.method: IntervalMethod | None = None
        self.centers, self.unavailable_reason = estimates, ""
        try:
            self._add_intervals(method, bound, max_lag)
        except NotAvailableError as error:
            if not self._is_default:
                raise
            self.unavailable_reason = error.message

    def _mask_columns(self, design_columns: Any) -> Any:
        """Return whether each of `names` is among `design_columns`."""
        is_member = np.isin(self._fit._model.problem.layout.reported_indices, design_columns)
        return np.r_[False, is_member][self._rows]

    def _add_variances(self, model: FittedModel) -> None:
        """Add the VIFs and, for least squares, the sampling SDs."""
        if isinstance(model, ReweightedModel):
            self._working_vifs = np.r_[np.nan, model.vif][self._rows]
        elif isinstance(model, LeastSquaresModel):
            inference = model.build_inference()
            at_k, at_zero = compute_coefficient_variances(inference).T
            if inference.sample.group_count:
                self._group_noun = "block" if inference.sample.is_serial else "group"
            variances = inference.jackknife_variances if self._group_noun else at_k * inference.sigma2
            norms = np.r_[np.nan, get_column_norms(model)][self._rows]
            squares = np.where((norms > 0) & ~self._is_fixed, norms, np.nan) ** 2
            self.columns |= {
                "sampling_sd": np.sqrt(at_k * np.nan if variances is None else variances)[None, self._rows],
                "vif": at_zero[None, self._rows] * squares,
                "ridge_vif": at_k[None, self._rows] * squares,
            }
            self._is_unidentified = np.isinf(at_zero[self._rows])

    def _add_intervals(self, method: str | None, bound: float | None, max_lag: int | None) -> None:
        model = self._fit._model
        table = model.compute_intervals(self.level, method, bound, max_lag)
        has_no_identified_slope = (
            "vif" in self.columns and self._is_unidentified[-len(self._fit.names) :].all()
        )
        if self._is_default and table.method.has_p_values and has_no_identified_slope:
            return
        # The differences between classes follow the classes' own intervals.
        index = np.s_[-len(self.centers) :, self._rows]
        self.method, (self.centers, lower, upper) = table.method, np.moveaxis(table.limits[index], 2, 0)
        if table.method.has_p_values and table.estimates is not None:
            prefix = "ls" if model.family.is_least_squares else "ml"
            errors, p_values = np.stack(
                [compute_t_tests(estimates).T for estimates in table.estimates[index]], 1
            )
            self.columns |= {f"{prefix}_estimate": self.centers, "lower": lower, "upper": upper}
            self.columns |= {f"{prefix}_se": errors, "p_value": p_values}
        else:
            self.columns |= {"centre": self.centers, "lower": lower, "upper": upper}

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        index = self.names
        if self.comparisons:
            index = pd.MultiIndex.from_product([self._fit.classes[1:], self.names])
        vifs = {} if self._working_vifs is None else {"vif": np.tile(self._working_vifs, len(self.centers))}
        return pd.DataFrame({name: values.ravel() for name, values in self.columns.items()} | vifs, index)

    def _select_displayed_rows(self) -> Indices:
        """Return all the slopes or, of many, the unpenalized and then the largest, with levels last."""
        if np.count_nonzero(self.is_slope) <= MAX_TABLE_ROWS:
            return np.flatnonzero(self.is_slope)
        sizes = np.nan_to_num(np.r_[np.nan, compute_effect_sizes(self._fit)][self._rows], nan=np.inf)
        has_few_unpenalized = np.count_nonzero(self.is_unpenalized) <= MAX_TABLE_ROWS
        is_pinned = self.is_unpenalized & (~self._is_level | has_few_unpenalized)
        order = np.lexsort((-sizes, self._is_level, ~is_pinned))
        return order[self.is_slope[order]][: _TRUNCATED_ROW_COUNT + max(int(is_pinned.sum()) - 1, 0)]

    def displays_statistics(self, columns: NDArray[np.bool_], or_all: bool) -> bool:
        """Return whether statistics are displayed for any design `columns` or, with `or_all`, for all."""
        contrast, indices = self._fit._model.problem.layout.contrast, self._select_displayed_rows()
        is_involved = np.r_[False, columns] if contrast is None else abs(contrast) @ np.r_[False, columns] > 0
        has_statistics = "vif" in self.columns or self._working_vifs is not None or self.method is not None
        is_complete = or_all and len(indices) == len(self.names)
        return has_statistics and (is_complete or bool(is_involved[self._rows][indices].any()))

    @np.errstate(over="ignore")
    def build_sections(self) -> list[Section]:
        indices = self._select_displayed_rows()
        elements = [*self._iter_estimate_elements(indices), *self._iter_remarks(len(indices))]
        sections = [Section("Ridge estimates", elements)]
        if self.method is not None:
            sections += self._iter_interval_sections(self.method, indices)
            sections[-1].elements.append(self._describe_validity(self.method, indices))
        return sections

    def _iter_estimate_elements(self, indices: Indices) -> Iterator[Any]:
        """Yield the table of estimates, and the paragraph that explains its columns."""
        coefficients, ratio_name = self._coefficients[:, indices], self._fit._model.family.ratio_name
        columns, sentences = {"estimate": coefficients[0]}, []
        if self.comparisons:
            columns = dict(zip(map(str, self._fit.classes), coefficients, strict=True))
            sentences.append(_PER_CLASS_REMARK)
        elif ratio_name:
            columns[ratio_name] = np.exp(coefficients[0])
            sentences.append(f"Each {ratio_name} is for one unit more of its column, with the others held.")
        if self._working_vifs is not None and np.isfinite(self._working_vifs).any():
            columns["VIF" + " " * ("VIF" in columns)] = self._working_vifs[indices]  # a class may be "VIF"
            sentences.append("The VIFs are under the working weights.")
        if "sampling_sd" in self.columns:
            columns["sampling SD"] = self.columns["sampling_sd"][0, indices]
            sentences.append(_SAMPLING_SD_REMARK)
            if self._group_noun:
                sentences.append(f"It comes from leaving out each {self._group_noun} in turn.")
            if np.isfinite(vifs := self.columns["vif"]).any():
                columns |= {"VIF": vifs[0, indices], "VIF at k": self.columns["ridge_vif"][0, indices]}
                sentences.append(_RIDGE_VIF_REMARK)
        yield DisplayTable([self.names[j] for j in indices], columns)
        if sentences:
            yield " ".join(sentences)

    def _iter_remarks(self, displayed_count: int) -> Iterator[str]:
        """Yield a paragraph on each part that the table omits."""
        model, has_unpenalized_slopes = self._fit._model, self.is_unpenalized[1:].any()
        if (terms := model.problem.layout.random_terms) and not self.comparisons:
            option = Option("to_frame", python_syntax="term(name)")
            yield Message(f"For {format_list([term.name for term in terms])}, see ", option, ".")
        if displayed_count < (row_count := np.count_nonzero(self.is_slope)):
            subset = "unpenalised and the largest" if has_unpenalized_slopes else f"{displayed_count} largest"
            yield Message(
                f"These are the {subset} of {row_count:,} once standardised"
                f"{', with the levels of factors last' if self._is_level.any() else ''}. All are in ",
                Option("to_frame", python_syntax="summary().to_frame()"),
                ".",
            )
        if self.method is None and "sampling_sd" in self.columns:
            remedy = (
                " ",
                Option("method", "posterior"),
                " takes the others to be random, as a mixed model does.",
            )
            yield Message(_UNTESTABLE_REMARK, *(remedy if has_unpenalized_slopes else ()))
        elif self.method is None and not model.family.is_least_squares:
            yield self.unavailable_reason

    def _iter_interval_sections(self, method: IntervalMethod, indices: Indices) -> Iterator[Section]:
        family, labels = self._fit._model.family, [self.names[j] for j in indices]
        center_heading = family.ratio_name or (family.unpenalized_name if method.has_p_values else "centre")
        limits = {
            center_heading: self.centers,
            "lower": self.columns["lower"],
            "upper": self.columns["upper"],
        }
        is_fixed, is_unidentified = self._is_fixed[indices], self._is_unidentified[indices]
        missing_text = "not identified" if is_unidentified.any() else "not available"
        if is_fixed.any() and not (is_unidentified & ~is_fixed).any():
            missing_text = "held"
        for i, comparison in enumerate(self.comparisons or [""]):
            columns: dict[str, Any] = {
                heading: np.exp(values[i, indices]) if family.ratio_name else values[i, indices]
                for heading, values in limits.items()
            }
            if "p_value" in self.columns:
                p_values = self.columns["p_value"][i, indices]
                columns["p-value"] = [None if np.isnan(p) else format_p_value(p) for p in p_values]
            yield Section(
                f"{method.heading}: {100 * self.level:g}% intervals" + f", {comparison}" * bool(comparison),
                [DisplayTable(labels, columns, missing_text=missing_text, left_aligned=())],
            )

    def _describe_validity(self, method: IntervalMethod, indices: Indices) -> str:
        """Return the assumptions under which the intervals of `method` hold."""
        text = active_bounds.describe_conditioning(self._fit._model.problem) or method.assumptions
        if self._is_default and method.name == "ols":
            text += (
                " With no rows at hand, equal variances and independent rows are assumed, and not checked."
            )
        if self._group_noun and not method.allows_for_groups:
            text += (
                " They treat the rows as independent, and are too narrow if "
                f"a {self._group_noun}'s rows are alike."
            )
        if (np.isnan(self.columns["lower"]) & ~self._is_unidentified)[:, indices].any():
            unit = "group" if method.allows_for_groups else "row"
            text += f" A coefficient that rests on a single {unit} has no residual to measure its error by."
            if self._is_level.any():
                text += " If that is a factor's first level, choose another with C(name, ref=...)."
        return text
