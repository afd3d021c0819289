"""Serialize an encoder's variables, and validate a serialized encoder.

The string keys here belong to the model file format, and are independent of the attribute names.
"""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args

from ridgekit.design.expressions import FUNCTIONS, MAX_DEPTH, UFUNCS, Expression, iter_input_columns
from ridgekit.design.formula import parse_formula
from ridgekit.design.splines import BASIS_SIZES, are_valid_knots
from ridgekit.design.variables import MAX_DEGREE, Transform, Variable
from ridgekit.errors import ModelFileError, RidgeError
from ridgekit.io.names import Header

_VARIABLE_FIELD_TYPES = {
    "expression": object,
    "form": str,
    "degree": int,
    "levels": list,
    "centres": list,
    "norms": list,
    "knots": list,
}
_ENCODER_FIELD_TYPES = {
    "terms": list,
    "variables": dict,
    "kinds": dict,
    "responses": list,
    "intercept": bool,
    "coding": str,
    "conventions": dict,
    "offsets": dict,
    "offset_apart": bool,
    "imputes": bool,
    "fills": dict,
    "imputed": list,
    "classes": list,
    "penalised_factors": list,
    "by_position": bool,
    "response_variables": dict,
}
_match_function_call = re.compile(rf"(?:I|{'|'.join(FUNCTIONS)})\(.+\)'*").fullmatch
_COLUMN_IN_RESPONSE = re.compile(
    r"(?<![\w.])(?!pi\b|[\d.]+(?:e[+-]?\d+)?(?![\w.]))\w(?:(?! [-+*/<>=!]=? )[^(),^])*+(?!\()"
)
"""An operand that is not a number or a function. In a response's name, an operator has a space each side."""


def serialize_variables(variables: Mapping[str, Variable]) -> dict[str, Any]:
    """Return `variables` as JSON data."""
    return {
        name: {
            "expression": _serialize_expression(variable.expression),
            "form": variable.transform,
            "degree": variable.degree,
            "levels": list(variable.levels),
            "centres": list(variable.centers),
            "norms": list(variable.norms),
            "knots": list(variable.knots),
        }
        for name, variable in variables.items()
    }


def _serialize_expression(expression: Expression) -> Any:
    return list(map(_serialize_expression, expression)) if isinstance(expression, tuple) else expression


def require_valid(condition: object, key: str) -> None:
    """Raise a ModelFileError that names `key`, unless `condition` is true."""
    if not condition:
        raise ModelFileError(f"The model's description of its columns is damaged: see {key!r}.")


def _extract_fields(data: Any, key: str, types: Mapping[str, Any]) -> dict[str, Any]:
    require_valid(isinstance(data, dict), key)
    for name, expected_type in types.items():
        require_valid(name in data and isinstance(data[name], expected_type), name)
    return {name: data[name] for name in types}


def _parse_names(data: Any, key: str) -> tuple[str, ...]:
    require_valid(isinstance(data, list) and all(isinstance(name, str) for name in data), key)
    require_valid(len(set(data)) == len(data), key)
    return tuple(data)


def _parse_number(value: Any, key: str) -> float:
    require_valid(type(value) in (int, float) and abs(value) <= sys.float_info.max, key)
    return float(value)


def _parse_expression(data: Any, depth: int = 0) -> Expression:
    if not isinstance(data, list):
        return data if isinstance(data, str) else _parse_number(data, "expression")
    is_function = data and isinstance(data[0], str) and data[0] in UFUNCS
    require_valid(is_function and len(data) == UFUNCS[data[0]].nin + 1 and depth <= MAX_DEPTH, "expression")
    return (data[0], *(_parse_expression(argument, depth + 1) for argument in data[1:]))


def _parse_factor_expression(data: Any, depth: int = 0) -> Expression:
    match data:
        case ["==" | "!=" as operator, str(column), [str(label)]] if not depth:
            return (operator, column, (label,))
        case [":", str() | [":", *_] as outer, str(inner)] if depth <= MAX_DEPTH:
            return (":", _parse_factor_expression(outer, depth + 1), inner)
    return _parse_expression(data)


def _parse_variable(data: Any) -> Variable:
    fields = _extract_fields(
        {"knots": [], **data} if isinstance(data, dict) else data,
        "variables",
        _VARIABLE_FIELD_TYPES,
    )
    transform, degree = fields["form"], fields["degree"]
    levels = _parse_names(fields["levels"], "levels")
    expression = (_parse_factor_expression if levels else _parse_expression)(fields["expression"])
    centers, norms, knots = (
        tuple(_parse_number(value, key) for value in fields[key]) for key in ("centres", "norms", "knots")
    )
    require_valid(transform in get_args(Transform), "form")
    require_valid(any(iter_input_columns(expression)), "expression")
    require_valid(1 <= degree <= (MAX_DEGREE if transform in ("poly", "powers") else 1), "degree")
    require_valid(bool(levels) == (transform in ("factor", "random")), "levels")
    require_valid(
        len(knots) + 2 in BASIS_SIZES and are_valid_knots(knots) if transform == "spline" else not knots,
        "knots",
    )
    parameter_count = {"poly": degree + 1, "scale": 2, "center": 1}.get(transform, 0)
    require_valid(len(centers) == len(norms) == parameter_count and all(norm > 0 for norm in norms), "norms")
    require_valid(not norms or norms[0] >= 0.999, "norms")
    return Variable(expression, transform, degree, levels, centers, norms, knots)


def _migrate_version_1(data: Any) -> Any:
    """Convert a serialized encoder of format version 1 to the current format."""
    if not isinstance(data, dict) or "conventions" in data:
        return data
    na = _extract_fields(data, "encoder", {"na": str | None})["na"]
    # Each field that version 1 lacks defaults to the empty value of its type.
    added_keys = (
        "offsets",
        "offset_apart",
        "imputes",
        "fills",
        "imputed",
        "classes",
        "penalised_factors",
        "by_position",
    )
    defaults = {key: _ENCODER_FIELD_TYPES[key]() for key in added_keys}
    return data | defaults | {"conventions": {} if na is None else {"na": na}}


def _migrate_responses(data: Any) -> Any:
    """Add "response_variables" to an encoder of format version 1 or 2, by parsing names such as log(y)."""
    if not isinstance(data, dict) or "response_variables" in data:
        return data
    variables: dict[str, Variable] = {}
    for name in filter(_match_function_call, _parse_names(data.get("responses"), "responses")):
        text = _COLUMN_IN_RESPONSE.sub(r"`\g<0>`", name.rstrip("'"))
        with suppress(RidgeError, KeyError):  # the name is that of a column, such as "log(a, b)"
            formula = parse_formula(f"{text} ~ 1", Header([*{*text.split("`")[1::2]}]), set())
            variables[name] = formula.variables[formula.responses[0]]
    return data | {"response_variables": serialize_variables(variables)}


def parse_encoder_fields(data: object) -> dict[str, Any]:
    """Validate the output of `Encoder.to_dict`, and return its parsed values by file key."""
    fields = _extract_fields(_migrate_responses(_migrate_version_1(data)), "encoder", _ENCODER_FIELD_TYPES)
    terms = tuple(_parse_names(term, "terms") for term in fields["terms"])
    require_valid(terms and all(terms) and len(set(map(frozenset, terms))) == len(terms), "terms")
    require_valid(fields["variables"].keys() <= {name for term in terms for name in term}, "variables")
    require_valid(all(kind in ("date", "label") for kind in fields["kinds"].values()), "kinds")
    require_valid(fields["coding"] in ("full", "treatment"), "coding")
    for key in ("variables", "offsets", "response_variables"):
        fields[key] = {name: _parse_variable(variable) for name, variable in fields[key].items()}
    require_valid(all(offset.transform == "number" for offset in fields["offsets"].values()), "offsets")
    for key in ("responses", "imputed", "classes", "penalised_factors"):
        fields[key] = _parse_names(fields[key], key)
    fields["fills"] = {name: _parse_number(value, "fills") for name, value in fields["fills"].items()}
    column_terms = {term[0] for term in terms if len(term) == 1} - fields["variables"].keys()
    require_valid(column_terms.intersection(fields["fills"]).issuperset(fields["imputed"]), "imputed")
    return fields | {"terms": terms}
