"""`diagnose`, and its result: the collinearity statistics, with findings and remedies as text."""

from __future__ import annotations

from dataclasses import asdict

from ridgekit.backend.lazy import cached_property
from ridgekit.backend.type_aliases import (
    Coding,
    Columns,
    Missing,
    PerColumn,
    PerRow,
    Predictors,
    ReadOptions,
    Response,
    TableLike,
)
from ridgekit.design.preparation import prepare_regression
from ridgekit.diagnostics.collinearity import Collinearity
from ridgekit.diagnostics.summary import iter_findings, iter_remedies, iter_sections
from ridgekit.formatting import Document, to_json_value
from ridgekit.options import FitOptions, check_keywords


@check_keywords()
def diagnose(
    X: Predictors,
    y: Response | None = None,
    *,
    data: TableLike | None = None,
    weights: PerRow | None = None,
    counts: bool = False,
    groups: PerRow | None = None,
    intercept: bool = True,
    scale: bool = True,
    unpenalized: Columns | None = None,
    penalty_factors: PerColumn | None = None,
    towards: PerColumn | None = None,
    missing: Missing | None = None,
    coding: Coding | None = None,
    categorical: Columns | None = None,
    exclude: Columns | None = None,
    read: ReadOptions | None = None,
) -> Diagnosis:
    """Measure the collinearity of the predictors, identify their dependencies, and suggest remedies.

    Parameters
    ----------
    X : an array, a table, a file path, or a formula for the table `data`.
    y : the response, or its column name. It is optional, and only a few measures use it.
    data : the table of a formula.
    weights, counts : each row's weight or a column name, and whether the weights are frequency counts.
    groups : a label for each row, or a column name.
    intercept : whether the model has an intercept. Without one, no column is centered.
    missing, coding, categorical, exclude, read : how a table is encoded as a design, as in `ridgekit.fit`.
    scale, unpenalized, penalty_factors, towards : accepted as in `ridgekit.fit`. They affect no statistic.

    Returns
    -------
    A `Diagnosis`, which prints as findings, remedies and tables.

    Examples
    --------
    >>> import ridgekit as rk
    >>> d = rk.diagnose(rk.example("cement"), "y")
    >>> d.severity, round(d.vif["x4"]), list(d.drops.index)
    ('severe', 283, ['x4'])
    """
    options = FitOptions(
        weights=weights, counts=counts, groups=groups, intercept=intercept, scale=scale,
        unpenalized=unpenalized, penalty_factors=penalty_factors, towards=towards, missing=missing,
        coding=coding, categorical=categorical, exclude=exclude, read=read,
    )  # fmt: skip
    diagnosis = Diagnosis(prepare_regression(X, y, data, options, needs_response=False))
    # Read the rows eagerly, so that this call reports invalid values and later mutation has no effect.
    _ = diagnosis.n
    return diagnosis


class Diagnosis(Collinearity):
    """The collinearity of a design, on the correlation scale regardless of a fit's penalty.

    It is returned by `ridgekit.diagnose` and `Fit.diagnose`. Each statistic is computed on first access.
    """

    @cached_property
    def findings(self) -> tuple[str, ...]:
        """The findings as sentences, in decreasing order of importance."""
        return tuple(iter_findings(self))

    @cached_property
    def remedies(self) -> tuple[str, ...]:
        """The remedies as sentences: center or drop columns, collect more rows, or use ridge."""
        return tuple(iter_remedies(self))

    def summary(self) -> Document:
        """Return the findings, the remedies, and tables of the VIFs, the eigenvalues and other measures.

        Returns
        -------
        A `Document`, whose `to_frame` gives each column's measures.
        """
        return Document(list(iter_sections(self, self.findings, self.remedies)), self.individual.copy)

    def to_dict(self) -> dict[str, object]:
        """Return every statistic, finding and remedy as a dictionary.

        Returns
        -------
        A JSON-serializable dictionary, with "inf" for infinite values and None for undefined ones.
        """
        scalars = ("n", "p", "rank", "intercept", "severity", "condition_number", "term_condition_number")
        lists = ("findings", "remedies", "notes", "eigenvalues", "condition_indices", "redundant")
        result = {name: getattr(self, name) for name in (*scalars, *lists)}
        result |= {name: column.to_dict() for name, column in self.individual.items()}
        result |= {name: getattr(self, name).to_dict("index") for name in ("gvif", "overall", "drops")}
        result["dependencies"] = [
            asdict(dependency) | {"equation": dependency.equation} for dependency in self.dependencies
        ]
        result["vif_after_drops"] = self.after_drops and self.after_drops.vif.to_dict()
        # For wide data these are as large as the data, and show only that every column is involved.
        result["belsley_indices"] = None if self.too_few_rows else self.belsley_indices
        result["belsley_proportions"] = (
            None if self.too_few_rows else self.belsley_proportions.to_dict("list")
        )
        return to_json_value(result)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
