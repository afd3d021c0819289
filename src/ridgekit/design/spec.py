"""The use of each column of a table in a model: predictor, response, another role, or unused."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any

import numpy as np

from ridgekit.backend.lazy import cached_property
from ridgekit.backend.text import format_list
from ridgekit.design.column_statistics import MAX_LEVELS, ColumnStatistics
from ridgekit.design.encoder import Encoder, list_input_columns
from ridgekit.design.expressions import iter_input_columns
from ridgekit.design.formula import Formula, Terms, parse_formula
from ridgekit.design.inputs import Roles
from ridgekit.design.variables import MISSING_LEVEL, Variable
from ridgekit.errors import InputError
from ridgekit.io.cells import Kind, get_missing_tokens, is_number, make_invalid_cell_error
from ridgekit.io.columns import find_spelling_variants
from ridgekit.io.frame import Frame
from ridgekit.io.options import FileOptions
from ridgekit.io.sources import open_table
from ridgekit.io.table import Table
from ridgekit.io.typed_frames import iter_typed_frames
from ridgekit.options import FitOptions

# The reasons for which a column that the user did not name is unused.
_EMPTY, _IDENTIFIER, _COUNTER = "it has no values", "it only names the rows", "it only numbers the rows"

# A linear trend has the same values as a row counter, so only the column name distinguishes them.
_UNIT_WORDS = (
    *("row", "obs", "observation", "case", "record", "sample", "serial", "subject", "subj", "patient", "pat"),
    *("person", "participant", "respondent", "student", "pupil", "customer", "user", "study"),
)
_ID_PATTERN = re.compile(
    rf"(?i:(.*[\W_]|u|{'|'.join(_UNIT_WORDS)})?id|id([\W_].*|code|n[or]|num|number|{'|'.join(_UNIT_WORDS)})"
    r"|row[._ ]?names?)|.*[a-z]I[dD]"
)
_COUNTER_NAMES = {*_UNIT_WORDS, "#", "n°", "order", "index", "idx"} | {
    f"{prefix}{separator}{suffix}"
    for prefix in ("", *_UNIT_WORDS, "s", "sl", "sr")
    for separator in ("", " ", "_", ".", ". ")
    for suffix in ("no", "no.", "nr", "nr.", "num", "number")
}
_GENERATED_NAMES = {"X", "Unnamed: 0", "level_0"} | {
    f"{prefix}{i}" for prefix in ("X.", "...", "Unnamed: 0.") for i in range(1, 10)
}
"""The names that R and pandas give to row numbers each time that a table is written and read again."""
_MIN_COUNTER_ROWS = 5
"""Fewer values than this can be consecutive integers by chance."""


@dataclass(frozen=True, eq=False)
class ModelSpec:
    encoder: Encoder
    """The terms and offsets, not fitted yet."""
    responses: dict[str, Variable | None]
    """None for an untransformed column."""
    weights: str | None
    groups: str | None
    time: str | None
    """The name of the time column, whose values are read separately."""
    kinds: dict[str, Kind]
    """The kind of each input column that holds dates or labels."""
    inferred_factors: frozenset[str]
    """The text columns that are factors or classes without the user having declared them."""
    categorical: frozenset[str]
    counts: bool | None
    explicit_columns: frozenset[str]
    """The columns that the user named, as opposed to those that the formula's dot implies."""
    notes: tuple[str, ...]
    unused_columns: dict[str, str]
    """The columns that were automatically excluded from the predictors, each with the reason."""
    file_options: FileOptions

    @cached_property
    def response_inputs(self) -> list[str]:
        """The columns from which the responses are computed."""
        return list_input_columns(list(self.responses), {name: v for name, v in self.responses.items() if v})

    @cached_property
    def role_inputs(self) -> list[str]:
        """The columns of the weights, the groups and the offsets."""
        offsets = self.encoder.offsets
        return list_input_columns([*filter(None, (self.weights, self.groups)), *offsets], offsets)

    @cached_property
    def inputs(self) -> list[str]:
        """Every column that is read."""
        return list(dict.fromkeys(self.response_inputs + self.encoder.predictors + self.role_inputs))

    @property
    def has_classes(self) -> bool:
        return any(
            v.has_levels if v else self.kinds.get(name) == "label" for name, v in self.responses.items()
        )

    @property
    def needs_statistics(self) -> bool:
        return self.has_classes or any(variable.is_learned for variable in self.encoder.variables.values())

    @property
    def provisionally_unused(self) -> dict[str, str]:
        """The `unused_columns` whose reason further rows could invalidate."""
        return {name: reason for name, reason in self.unused_columns.items() if reason != _COUNTER}

    def open_partition(self, data: Any) -> Table:
        """Open another partition of the table with the parsing conventions of the first."""
        return open_table(data, self.file_options, self.encoder.conventions)

    def with_conventions(self, table: Table) -> ModelSpec:
        """Return a copy with the parsing conventions that reading the first frame of `table` determines."""
        next(self.iter_frames(table))
        return replace(self, encoder=replace(self.encoder, conventions=table.conventions))

    def iter_frames(self, table: Table) -> Iterator[Frame]:
        return iter_typed_frames(table, self.inputs, self.kinds)

    def read_roles(self, frame: Frame, role_values: Roles) -> Roles:
        """Return `role_values` with the roles that are columns of `frame`. The two offsets are summed."""
        roles = dict(role_values)
        if self.has_classes:
            ((name, variable),) = self.responses.items()
            roles["y"] = (variable or Variable(name)).read_labels(name, frame)
        elif self.responses:
            columns = [
                v.compute_values(name, frame) if v else frame.get_numbers(name)
                for name, v in self.responses.items()
            ]
            roles["y"] = np.array(columns, dtype=np.float64).T
        if self.weights:
            roles["weights"] = np.asarray(frame.get_numbers(self.weights), dtype=np.float64)
        if self.groups:
            roles["groups"] = frame.get_column(self.groups)
        if self.encoder.offsets:
            roles["offset"] = self.encoder.compute_offset(frame) + roles.get("offset", 0.0)
        return roles

    def drop_identifiers(self, statistics: ColumnStatistics, row_count: int) -> ModelSpec | None:
        """Return a copy without the text columns that identify the used rows, or None if there are none."""
        identifiers = {
            name: _IDENTIFIER
            for name in sorted(self.inferred_factors - self.explicit_columns)
            if row_count >= 20 and _is_nearly_unique(len(statistics.levels.get(name, ())), row_count)
        }
        if not identifiers:
            return None
        unused_columns = self.unused_columns | identifiers
        encoder = replace(
            self.encoder,
            terms=_drop_unused_terms(self.encoder.terms, unused_columns),
            variables={name: v for name, v in self.encoder.variables.items() if name not in identifiers},
            kinds={name: kind for name, kind in self.encoder.kinds.items() if name not in identifiers},
        )
        factors = self.inferred_factors.difference(identifiers)
        return replace(self, encoder=encoder, inferred_factors=factors, unused_columns=unused_columns)

    def check_levels(self, encoder: Encoder) -> None:
        """Reject a numeric column whose leading rows were text, and a model whose factors have one level."""
        for name in self.inferred_factors:
            levels = encoder.variables[name].levels if name in encoder.variables else encoder.classes
            non_numeric = [level for level in levels if not is_number(level) and level != MISSING_LEVEL]
            if non_numeric and 2 * len(non_numeric) < len(levels):
                problem = f"Column {name!r} holds mostly numbers, but also"
                raise make_invalid_cell_error(problem, non_numeric[0], self.file_options)
        if encoder.variables and not encoder.layout.names:
            raise InputError(
                f"There is no predictor to fit: {format_list(list(encoder.variables))} has only one level."
            )

    def describe_columns(self, encoder: Encoder) -> list[str]:
        """Return `notes`, and notes on unused columns, near-duplicate levels and single-level factors."""
        notes = [*self.notes, *_describe_unused(self.unused_columns)]
        for name, variable in encoder.variables.items():
            for level, first in list(find_spelling_variants(variable.levels).items())[:1]:
                notes.append(
                    f"{name!r} has both {first!r} and {level!r}, which are fitted as different levels."
                )
            if len(variable.levels) == 1:
                notes.append(f"{name!r} has only the level {variable.levels[0]!r}, so it explains nothing.")
        return notes


def make_spec(
    table: Table,
    formula: str | None,
    role_names: Roles,
    options: FitOptions,
    notes: tuple[str, ...] = (),
    is_complete: bool = True,
) -> ModelSpec:
    """Determine the use and kind of each column of `table`, which holds all the rows if `is_complete`.

    `role_names` holds the roles that name columns. `notes` are appended to the notes on the columns.
    """
    if formula is not None and "y" in role_names:
        raise InputError("Give the response either in the formula or by name, not both.")
    header, time = table.header, role_names.get("time")
    weights, groups, offset = (
        header.find_column(role_names[role], f"The {role} {verb} said to be") if role in role_names else None
        for role, verb in (("weights", "are"), ("groups", "are"), ("offset", "is"))
    )
    role_columns = set(filter(None, (weights, groups, offset)))
    categorical = _match_columns(table, options.categorical, "The categorical columns include")
    excluded = _match_columns(table, options.exclude, "The excluded columns include")
    non_predictors = excluded | role_columns | (set() if time is None else {time})

    if formula is not None:
        parsed = parse_formula(formula, header, non_predictors)
    else:
        targets = dict.fromkeys(
            header.find_column(name, "The response is said to be") for name in role_names.get("y", ())
        )
        terms: Terms = tuple(
            [(name,) for name in header.names if name not in non_predictors and name not in targets]
        )
        parsed = Formula(tuple(targets), terms, {}, True, frozenset(targets))
    inputs = list_input_columns(
        [*parsed.responses, *chain.from_iterable(parsed.terms), *parsed.offsets], parsed.variables
    )
    if conflicts := excluded.intersection(inputs):
        raise InputError(f"Column {min(conflicts)!r} is excluded, but the model names it.")
    if not table.get_first_frame().row_count and not any(
        frame.row_count for frame in table.scan_frames(inputs)
    ):
        raise InputError("The table has no rows of data.")

    allow_classes = options.family not in (None, "gaussian")
    numeric_columns = _find_numeric_columns(parsed, allow_classes) | {weights, offset}
    label_columns = (categorical | {groups} | _find_factor_columns(parsed)) - numeric_columns
    if groups and groups not in categorical and any(groups in term for term in parsed.terms):
        label_columns.discard(groups)
    kinds = table.infer_kinds({*inputs, *role_columns} - label_columns)
    kinds |= dict.fromkeys({*inputs, *role_columns}.intersection(label_columns), "label")
    implicit_columns = [name for name in inputs if name not in parsed.explicit_columns]
    unused_columns = _find_unused_columns(table, implicit_columns, kinds, categorical, is_complete)
    terms = _drop_unused_terms(parsed.terms, unused_columns)
    kinds = {
        name: kind
        for name, kind in kinds.items()
        if name not in unused_columns and kind in ("date", "label", "empty")
    }
    for name, kind in kinds.items():
        if kind == "empty":
            raise InputError(f"Column {name!r} has no values.")
        if kind == "label" and name in numeric_columns:
            raise InputError(
                f"Column {name!r} must hold numbers for its use in the model, but it holds labels."
            )

    term_names = set(chain.from_iterable(terms)) if kinds or categorical or parsed.variables else set()
    factors = [
        name
        for name in header.names
        if name in term_names and (name in categorical or kinds.get(name) == "label")
    ]
    variables = {name: variable for name, variable in parsed.variables.items() if name in term_names}
    variables |= {name: Variable(name, "factor") for name in factors}
    offsets = {name: parsed.variables[name] for name in parsed.offsets} | (
        {offset: Variable(offset)} if offset else {}
    )
    intercept = options.intercept and parsed.intercept
    response_variables = {name: v for name, v in parsed.variables.items() if name in parsed.responses}
    encoder = Encoder(
        terms,
        variables,
        {},
        (),
        intercept,
        options.coding or "full",
        offsets=offsets,
        response_variables=response_variables,
    )
    if kinds:
        names = encoder.inputs + list_input_columns(list(response_variables), response_variables)
        encoder = replace(encoder, kinds={name: kinds[name] for name in names if name in kinds})
    if date_columns := [name for name in inputs if kinds.get(name) == "date" and name not in categorical]:
        notes = (f"Dates in {format_list(date_columns)} are counted in days since 1970-01-01.", *notes)
    if header.renamed:
        notes = (f"Columns that repeat a name are called {format_list(list(header.renamed))}.", *notes)
    return ModelSpec(
        encoder=encoder,
        responses={name: parsed.variables.get(name) for name in parsed.responses},
        weights=weights,
        groups=groups,
        time=time,
        kinds=kinds,
        inferred_factors=frozenset(
            name
            for name in (*factors, *(name for name in parsed.responses if kinds.get(name) == "label"))
            if name not in categorical and table.get_first_frame().is_text(name)
        ),
        categorical=frozenset(categorical),
        counts=options.counts,
        explicit_columns=parsed.explicit_columns,
        notes=notes,
        unused_columns=unused_columns,
        file_options=table.options,
    )


def _match_columns(table: Table, names: Any, message_prefix: str) -> set[str]:
    """Return the columns of `table` that match `names`, which is None, one name or several."""
    names = () if names is None else [names] if np.isscalar(names) else names
    return {table.header.match_column(name, message_prefix) for name in names}


def _find_factor_columns(formula: Formula) -> set[str]:
    """Return the columns that C(), re() or a comparison reads as labels, and that are not also in a term."""
    names = {name for variable in formula.variables.values() for name in variable.label_columns}
    return names.difference(*formula.terms if names else ())


def _find_numeric_columns(formula: Formula, allow_classes: bool) -> set[str | None]:
    """Return the columns that must be numeric: transformed ones, and responses that cannot be classes."""
    names: set[str | None] = (
        set() if allow_classes and len(formula.responses) == 1 else set(formula.responses)
    )
    for name, variable in formula.variables.items():
        if name in names and variable.has_levels:
            raise InputError(
                f"The response {name} has classes, so it must be the only response of a binomial or "
                "multinomial fit."
            )
        names.update({*iter_input_columns(variable.expression)} - variable.label_columns)
    return names


# Unused columns: empty columns, row identifiers and row counters.


def _find_unused_columns(
    table: Table, names: list[str], kinds: Mapping[str, Kind], categorical: Collection[str], is_complete: bool
) -> dict[str, str]:
    """Return those of the columns `names` that are not predictors, each with the reason.

    A numeric column counts as empty only if `table` is the complete data.
    """
    frame, reasons = (
        table.get_first_frame(),
        {name: _IDENTIFIER for name in table.header.row_name_columns if name in names},
    )
    if is_complete:
        typed_names = [name for name in names if name not in kinds or not table.is_untyped]
        if frame.numeric_block is not None and frame.row_count:
            block_names, matrix = frame.numeric_block
            nonempty_names = set(compress(block_names, (matrix[0] == matrix[0]).tolist()))
            typed_names = [name for name in typed_names if name not in nonempty_names]
        reasons |= dict.fromkeys(table.find_empty_columns(typed_names), _EMPTY)
    candidates = [
        name
        for name in names
        if (lowercase_name := name.lower()) in _COUNTER_NAMES
        or name in _GENERATED_NAMES
        or "id" in (lowercase_name[:2], lowercase_name[-2:])
        or lowercase_name[:3] == "row"
        or name in kinds
    ]
    for name in candidates:
        kind = kinds.get(name, "number")
        if kind == "empty":
            reasons[name] = _EMPTY
        elif name in categorical or name in reasons:
            continue
        elif kind == "label" and frame.is_text(name) and _is_identifier(table, name):
            reasons[name] = _IDENTIFIER
        elif kind == "number" and _is_row_counter(frame, name):
            reasons[name] = _COUNTER
    if reasons.get("X") == _COUNTER and len(table.header.names) - len(reasons) < 2:
        del reasons["X"]  # a textbook's table of X and Y
    return reasons


def _is_nearly_unique(distinct_count: int, row_count: int) -> bool:
    """Return whether a column with `distinct_count` values identifies rows rather than grouping them.

    At a ratio of 2/3, at least half of the values occur only once. Pairs, the smallest groups, have 1/2.
    """
    return distinct_count > 2 and distinct_count >= (2 / 3 if row_count >= 20 else 0.95) * row_count


def _is_identifier(table: Table, name: str) -> bool:
    missing_texts = set(get_missing_tokens(table.options, "label") if table.is_untyped else [""])
    distinct_values, count = set[str](), 0
    for frame in table.scan_frames([name]):
        texts = frame.get_strings(name).drop_nulls()
        for start in range(0, len(texts), 2**10):
            values = [text for text in map(str.strip, texts.slice(start, 2**10)) if text not in missing_texts]
            distinct_values.update(values)
            count += len(values)
            is_unique = _is_nearly_unique(len(distinct_values), count)
            if len(distinct_values) > MAX_LEVELS or (count >= 20 and not is_unique):
                return is_unique
    return _is_nearly_unique(len(distinct_values), count)


def _is_row_counter(frame: Frame, name: str) -> bool:
    """Return whether the leading values are integers: nearly unique for an ID name, otherwise dense."""
    is_id_name = _ID_PATTERN.fullmatch(name)
    if not is_id_name and name.lower() not in _COUNTER_NAMES and name not in _GENERATED_NAMES:
        return False
    if name in frame.non_numeric_names and frame.is_text(name):
        values = frame.get_strings(name).head(10_000).str.strip_chars().cast(float, strict=False).to_numpy()
    else:
        values = frame.get_numbers(name)[:10_000]
    values = values[values == values]
    if len(values) < _MIN_COUNTER_ROWS or not np.isfinite(values).all() or (values != np.rint(values)).any():
        return False
    distinct_count = len(np.unique(values))
    if is_id_name:  # the name is evidence too, so one duplicate is allowed even in a small table
        return _is_nearly_unique(distinct_count + 1, len(values))
    return distinct_count == len(values) and _is_nearly_unique(distinct_count, int(np.ptp(values)) + 1)


def _drop_unused_terms(terms: Terms, unused_columns: Mapping[str, str]) -> Terms:
    if unused_columns:
        terms = tuple(term for term in terms if unused_columns.keys().isdisjoint(term))
    if not terms:
        raise InputError(" ".join(["There is no predictor to fit.", *_describe_unused(unused_columns)]))
    return terms


def _describe_unused(reasons: Mapping[str, str]) -> Iterator[str]:
    for reason in dict.fromkeys(reasons.values()):
        names = [repr(name) for name in reasons if reasons[name] == reason]
        if len(names) == 1:
            yield f"Column {names[0]} was left out: {reason}."
        else:
            yield f"Columns {format_list(names)} were left out: {reason.replace('it', 'each', 1)}."
