"""The text and tables of a diagnosis."""

from collections.abc import Iterator

import numpy as np

from ridgekit.backend.text import escape_unprintable, format_count, format_list
from ridgekit.diagnostics.collinearity import Collinearity
from ridgekit.diagnostics.dependencies import Dependency
from ridgekit.diagnostics.terms import HIGH_CONDITION_NUMBER, HIGH_VIF, SEVERE_VIF
from ridgekit.formatting import DisplayTable, Section, format_number

_MAX_DISPLAYED_DEPENDENCIES = 5
_MAX_TABLE_ROWS = 20
_MEASURE_LABELS = {
    "determinant": "Determinant of the correlations",
    "farrar_chi2": "Farrar and Glauber's χ²",
    "red": "Red indicator",
    "sum_inverse_eigenvalues": "Sum of inverse eigenvalues",
    "theil": "Theil's measure",
    "belsley_condition_number": "Belsley's condition number",
}


def iter_findings(diagnosis: Collinearity) -> Iterator[str]:
    yield from (
        _describe_rank_deficiency(diagnosis)
        if diagnosis.severity == "exact"
        else _describe_severity(diagnosis)
    )
    dependencies = [dependency for dependency in diagnosis.dependencies if dependency.coefficients]
    yield from map(_describe_dependency, dependencies[:_MAX_DISPLAYED_DEPENDENCIES])
    if (omitted_count := len(dependencies) - _MAX_DISPLAYED_DEPENDENCIES) > 0:
        yield f"The list `dependencies` has {format_count(omitted_count, 'more relation')}."
    df = diagnosis.n - diagnosis.intercept
    if len(diagnosis.drops) and df >= 2 * (df - diagnosis.rank + 1):
        yield (
            f"With {format_count(diagnosis.n, 'row')} for {format_count(diagnosis.p, 'column')}, "
            "even unrelated columns would have VIFs of about "
            f"{format_number(df / (df - diagnosis.rank + 1), 2)}."
        )
    if not diagnosis.intercept:
        yield "The model has no intercept, so no column was centred, and a large mean counts as collinearity."


def _describe_severity(diagnosis: Collinearity) -> Iterator[str]:
    vif = diagnosis.gvif["vif"].sort_values(ascending=False, kind="stable")
    limit = SEVERE_VIF if diagnosis.severity == "severe" else HIGH_VIF
    inflated_terms, max_term = list(vif.index[vif > limit]), escape_unprintable(vif.index[0])
    if inflated_terms:
        yield (
            f"Collinearity is {diagnosis.severity}: the VIF is above {limit:g} for "
            f"{format_list(inflated_terms)}. The largest, {format_number(vif.iloc[0])} for {max_term}, "
            f"makes a least-squares standard error {format_number(np.sqrt(vif.iloc[0]), 3)} times what it "
            "would be with uncorrelated predictors."
        )
    elif diagnosis.severity == "moderate":
        yield f"Collinearity is moderate, and spread over many columns: no VIF is above {HIGH_VIF:g}."
    else:
        yield f"Collinearity is not a problem: the largest VIF is only {format_number(vif.iloc[0])}."
    qualifier = " between terms" if len(vif) < diagnosis.p else ""
    comparison = "below" if diagnosis.term_condition_number < HIGH_CONDITION_NUMBER else "past"
    yield (
        f"The condition number{qualifier} is {format_number(diagnosis.term_condition_number)}, "
        f"{comparison} the {HIGH_CONDITION_NUMBER:g} at which it signals a problem."
    )


def _describe_rank_deficiency(diagnosis: Collinearity) -> Iterator[str]:
    constant_columns = [
        dependency.column for dependency in diagnosis.dependencies if not dependency.coefficients
    ]
    if diagnosis.too_few_rows:
        yield (
            f"There are too few rows: {diagnosis.n:,} for {format_count(diagnosis.p, 'column')}, "
            f"whose rank is {diagnosis.rank:,}. The columns are bound to be exactly dependent, so VIFs do "
            "not apply and least squares has no unique solution. This is usual for wide data, and ridge "
            "regression is made for it."
        )
        cumulative_variance = np.cumsum(diagnosis.eigenvalues)
        component_count = int(np.searchsorted(cumulative_variance, 0.9 * cumulative_variance[-1])) + 1
        yield (
            f"It takes {format_count(component_count, 'principal component')} to carry 90% of the "
            "predictors' variance."
        )
    else:
        yield (
            f"Collinearity is exact: the rank is {diagnosis.rank:,} for "
            f"{format_count(diagnosis.p, 'column')}, "
            "so least squares has no unique solution. The VIF is infinite for "
            f"{format_list(list(diagnosis.vif.index[np.isinf(diagnosis.vif)]))}."
        )
    if constant_columns:
        verb, kind = (
            "is" if len(constant_columns) == 1 else "are",
            "constant" if diagnosis.intercept else "all zero",
        )
        yield f"{format_list(constant_columns)} {verb} {kind}, which says nothing about the response."


def _describe_dependency(dependency: Dependency) -> str:
    names = format_list(dependency.columns)
    if dependency.exact:
        return f"{names} are exactly dependent: {dependency.equation}."
    tolerance = 1 - dependency.r2
    r2 = (
        f"{dependency.r2:.{1 - int(np.floor(np.log10(tolerance)))}f}"
        if tolerance > 1e-7
        else "above 0.9999999"
    )
    return f"{names} are nearly dependent: {dependency.equation} (R² {r2})."


def iter_remedies(diagnosis: Collinearity) -> Iterator[str]:
    if diagnosis.severity == "none":
        return
    if diagnosis.redundant:
        suffix = "" if len(diagnosis.drops) else _describe_remaining_vifs(diagnosis)
        yield f"Drop {format_list(diagnosis.redundant)}: no information is lost.{suffix}"
    if diagnosis.to_centre:
        means = format_list(
            [f"{format_number(mean)} from {name}" for name, mean in diagnosis.to_centre.items()]
        )
        yield (
            f"Centre before forming powers and interactions: subtract {means}. The collinearity that comes "
            "only from the distance to zero then goes, and no term is given up."
        )
    if len(diagnosis.drops):
        prefix = (
            "If that is not enough, drop"
            if diagnosis.to_centre
            else "Then drop"
            if diagnosis.redundant
            else "Drop"
        )
        yield (
            f"{prefix} {format_list(list(diagnosis.drops.index))}, if the question allows: those that remain "
            f"take over the effect of what is dropped.{_describe_remaining_vifs(diagnosis)}"
        )
        max_vif = diagnosis.drops["vif"].iloc[0]
        yield (
            "Collect more rows, above all rows that break the pattern. With more of the same kind, it would "
            f"take about {format_number(float(f'{max_vif * diagnosis.n:.2g}'), 2)} rows to estimate "
            f"{escape_unprintable(diagnosis.drops.index[0])} as well as {diagnosis.n:,} "
            "uncorrelated rows would."
        )
    if len(diagnosis.drops) and diagnosis.severity != "exact" and len(diagnosis.gvif) == diagnosis.p:
        limit = SEVERE_VIF if diagnosis.severity == "severe" else HIGH_VIF
        yield (
            "Keep every column and use ridge regression, which accepts some bias for less variance. "
            f"No ridge VIF is above {limit:g} once k is past about "
            f"{format_number(diagnosis.ridge_k(limit), 3)}."
        )
    elif not _has_only_constant_dependencies(diagnosis):
        yield "Keep every column and use ridge regression, which has one stable solution for each k > 0."


def _has_only_constant_dependencies(diagnosis: Collinearity) -> bool:
    """Return whether the only dependencies are constant columns, which ridge does not remedy."""
    return (
        bool(diagnosis.redundant)
        and not diagnosis.too_few_rows
        and not any(dependency.coefficients for dependency in diagnosis.dependencies)
    )


def _describe_remaining_vifs(diagnosis: Collinearity) -> str:
    if diagnosis.after_drops is None or diagnosis.too_few_rows:
        return ""
    vif = diagnosis.after_drops.gvif["vif"].sort_values(ascending=False, kind="stable")
    values = format_list([f"{name} {format_number(value, 3)}" for name, value in vif.items()], max_count=6)
    caveat = " That is still high, so dropping a few columns is no cure." if vif.iloc[0] > HIGH_VIF else ""
    return f" The VIFs are then {values}.{caveat}"


def iter_sections(
    diagnosis: Collinearity, findings: tuple[str, ...], remedies: tuple[str, ...]
) -> Iterator[Section]:
    yield Section(
        f"Collinearity of {format_count(diagnosis.p, 'column')} in {format_count(diagnosis.n, 'row')}: "
        f"{diagnosis.severity}",
        [findings],
    )
    if remedies:
        yield Section("Remedies", [remedies])
    if not diagnosis.too_few_rows:
        yield _build_vif_section(diagnosis)
    yield _build_eigenvalue_section(diagnosis)
    # With too few rows, every measure except "red" is necessarily zero or infinite.
    overall = diagnosis.overall.loc[["red"]] if diagnosis.too_few_rows else diagnosis.overall
    yield Section(
        "Other measures", [DisplayTable.from_frame(overall.dropna().rename(index=_MEASURE_LABELS), 4)]
    )
    if diagnosis.notes:
        yield Section("Notes", [diagnosis.notes])


def _build_vif_section(diagnosis: Collinearity) -> Section:
    terms, heading = diagnosis.gvif, "Variance inflation"
    if len(terms) > _MAX_TABLE_ROWS:
        heading += f": the largest {_MAX_TABLE_ROWS} of {len(terms):,}"
        terms = terms.nlargest(_MAX_TABLE_ROWS, "vif")
    vif = terms["vif"].to_numpy()
    if len(diagnosis.gvif) == diagnosis.p:
        columns = {"VIF": vif, "tolerance": 1 / vif, "R²": 1 - 1 / vif, "SE ratio": np.sqrt(vif)}
        return Section(heading, [DisplayTable(terms.index, columns)])
    columns = {"df": terms["df"], "GVIF": terms["gvif"], "VIF": vif, "SE ratio": np.sqrt(vif)}
    return Section(
        heading, [DisplayTable(terms.index, columns), "For a term of several columns, VIF is GVIF^(1/df)."]
    )


def _build_eigenvalue_section(diagnosis: Collinearity) -> Section:
    """Tabulate the largest and the smallest eigenvalues, up to and including the first zero."""
    eigenvalue_count, count_per_end = min(diagnosis.rank + 1, diagnosis.p), _MAX_TABLE_ROWS // 4
    indices = (
        np.arange(eigenvalue_count)
        if eigenvalue_count <= 3 * count_per_end
        else np.r_[:count_per_end, eigenvalue_count - count_per_end : eigenvalue_count]
    )
    heading = "Eigenvalues" + (f": {len(indices)} of {diagnosis.p:,}" if len(indices) < diagnosis.p else "")
    columns = {
        "eigenvalue": diagnosis.eigenvalues[indices],
        "condition index": diagnosis.condition_indices[indices],
    }
    return Section(heading, [DisplayTable(indices + 1, columns)])
