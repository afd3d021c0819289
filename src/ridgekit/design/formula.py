"""Parse a formula into terms. formulaic expands the term algebra, and never evaluates a term.

Every column name is first replaced by a placeholder such as v12, so it cannot be parsed as syntax.
"""

from __future__ import annotations

import ast
import math
import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

from ridgekit.backend.text import escape_unprintable, format_list
from ridgekit.design.expressions import (
    FUNCTIONS,
    MAX_DEPTH,
    Expression,
    iter_input_columns,
    iter_label_columns,
)
from ridgekit.design.formula_hints import describe_unknown_function, reject_foreign_syntax
from ridgekit.design.splines import BASIS_SIZES, DEFAULT_BASIS_SIZE
from ridgekit.design.variables import MAX_DEGREE, Transform, Variable
from ridgekit.errors import InputError, TooLargeError
from ridgekit.io.columns import format_level
from ridgekit.io.names import Header

MAX_FORMULA_LENGTH = 1_000_000
MAX_TERMS = 250_000

Terms = tuple[tuple[str, ...], ...]

_TOKEN = re.compile(
    r"""`(?P<quoted>[^`]*)` | "[^"]*" | '[^']*' | %in%
      | (?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.])
      | (?:\w++::)?(?P<name>\.?\w[\w.]*+)(?P<suffix>\s*(?:\(|=(?!=)))? | [\^\s]""",
    re.VERBOSE,
)
_match_column_sum = re.compile(r"(?:v\d+|\.)(?:\+(?:v\d+|\.))*+").fullmatch
_GROUPING = re.compile(r"(?<!\w)re\((v\d+(?:[/:]v\d+)+)\)")
_DOT_STUBS = ("dot1", "dot2")
"""The placeholders that "." expands to while the other terms are being determined."""
_CONSTANTS = {"TRUE": "True", "True": "True", "FALSE": "False", "False": "False", "pi": "pi"}
_UNARY_TRANSFORMS: dict[str, Transform] = {
    "offset": "number",
    "scale": "scale",
    "center": "center",
}
_WRAPPERS = ("C", "factor", "poly", "scale", "center", "s", "re", "offset")
_SYMBOLS: dict[Any, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}


@dataclass(frozen=True)
class Formula:
    """Terms are tuples of names. A name is a key of `variables`, or else a column."""

    responses: tuple[str, ...]
    terms: Terms
    variables: dict[str, Variable]
    intercept: bool
    explicit_columns: frozenset[str]
    """The columns that the formula names explicitly, excluding those that "." expands to."""
    offsets: tuple[str, ...] = ()


def parse_formula(text: str, header: Header, unavailable: set[str]) -> Formula:
    """Parse `text`. "." expands to every column that is not `unavailable` and has no other use in `text`."""
    if len(text) > MAX_FORMULA_LENGTH:
        raise TooLargeError(
            f"A formula may have at most {MAX_FORMULA_LENGTH:,} characters. Write '.' for all columns."
        )
    if not set(text).isdisjoint("(|&%"):
        reject_foreign_syntax(text)
    parser = _Parser(header)
    left, tilde, right = _TOKEN.sub(parser.replace_token, text).partition("~")
    if not tilde or not right or "~" in right:
        raise InputError(f"A formula is written like 'y ~ a + b', with one '~'; got {text[:200]!r}.")
    if max(_compute_depths(left + right)) > MAX_DEPTH:
        raise TooLargeError(f"A formula's brackets may be nested at most {MAX_DEPTH} levels deep.")

    targets = parser.parse_responses(left) if left else ()
    right = _GROUPING.sub(_expand_grouping, right)
    excluded = unavailable.union(*map(parser.list_inputs, targets))
    if "." in right and "(" in right:
        excluded.update(*map(parser.list_covered_columns, parser.parse_terms(right, _DOT_STUBS)[0]))
    dot_placeholders = (
        tuple(f"v{j}" for j, name in enumerate(header.names) if name not in excluded) if "." in right else ()
    )
    terms, intercept = parser.parse_terms(right, dot_placeholders)
    if overlap := {(name,) for name in targets}.intersection(terms):
        raise InputError(f"{min(overlap)[0]!r} is on both sides of the formula.")
    for term in terms if parser.variables else ():
        for name in term if len(term) > 1 else ():
            if name in parser.offsets or (name in parser.variables and parser.variables[name].knots):
                raise InputError(
                    f"{name!r} must be a separate term, and cannot be part of {':'.join(term)!r}."
                )
        if len(groups := [name[3:-1] for name in term if parser.get_transform(name) == "random"]) > 1:
            raise InputError(
                f"A term can have only one re(); got {':'.join(term)!r}. Write re({'/'.join(groups)}) for "
                f"nested groups, or re({':'.join(groups)}) for their combinations alone."
            )
    offsets = tuple(name for name in parser.offsets if (name,) in terms)
    terms = tuple(sorted([term for term in terms if term[0] not in offsets] if offsets else terms, key=len))
    return Formula(targets, terms, parser.variables, intercept, frozenset(parser.explicit_columns), offsets)


def _compute_depths(code: str) -> list[int]:
    """Return the number of open brackets after each character of `code`."""
    return list(accumulate((char in "([{") - (char in ")]}") for char in code))


def _split_top_level(code: str, separator: str) -> list[str]:
    """Split `code` at each character outside all brackets that matches the regular expression `separator`."""
    depths = _compute_depths(code)
    indices = [match.start() for match in re.finditer(separator, code) if not depths[match.start()]]
    return [code[start + 1 : stop] for start, stop in pairwise([-1, *indices, len(code)])]


def _normalize_code(code: str) -> str:
    """Return `code` spaced as formulaic spaces a term, or unchanged if it is not a valid expression."""
    with suppress(SyntaxError, RecursionError, MemoryError):
        return ast.unparse(ast.parse(code, mode="eval"))
    return code


def _is_single_operand(code: str) -> bool:
    """Return whether `code` has no operator outside brackets."""
    return len(_split_top_level(code, r"[^\w)]")) == 1


def _expand_grouping(call: re.Match[str]) -> str:
    """Rewrite re(a/b) as (re(a) + re(a@b)). "@" stands for ":", which is not a Python operator."""
    groups = accumulate(call[1].replace(":", "@").split("/"), "{}@{}".format)
    return f"({'+'.join(f're({group})' for group in groups)})"


class _Parser:
    """Translates between the column names of `header` and placeholders, and collects the variables."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.placeholders = {name: f"v{j}" for j, name in enumerate(header.names)}
        self.names = {code: name for name, code in self.placeholders.items()} | dict.fromkeys(_DOT_STUBS, ".")
        self.explicit_columns: set[str] = set()
        self.offsets: list[str] = []
        self.variables: dict[str, Variable] = {}

    def replace_token(self, token: re.Match[str]) -> str:
        """Return the text that replaces `token` in the input to formulaic."""
        name = token["name"] if token["quoted"] is None else token["quoted"]
        if name is None:
            if token[0].isspace():
                adjacent_characters = (
                    token.string[: token.start()][-1:],
                    token.string[token.end() : token.end() + 80].lstrip()[:1],
                )
                if all(re.match(r"[\w`]", char) for char in adjacent_characters):
                    raise InputError(
                        "The formula has two names with no operator between them, "
                        f"after {token.string[: token.start()][-30:]!r}. "
                        "Join terms with '+', and put a name with spaces in backticks: `my column`."
                    )
                return ""
            if token[0][0] in "'\"":  # escapes keep a label's characters from being parsed as syntax
                return '"' + re.sub(r"\W", lambda char: rf"\U{ord(char[0]):08x}", token[0][1:-1]) + '"'
            # In R, a %in% b is a:b. formulaic would add b.
            return {"^": "**", "%in%": ":"}.get(token[0], token[0])
        if suffix := token["suffix"]:
            function = name.removeprefix("np.").removeprefix("as.")
            valid_names = [*FUNCTIONS, *_WRAPPERS, "I"]
            if suffix[-1] == "(" and function not in (*valid_names, "cbind"):
                raise InputError(describe_unknown_function(name, valid_names))
            return function + suffix[-1]
        if token["name"] in _CONSTANTS and name not in self.header.name_set:
            return _CONSTANTS[name]
        column = self.header.find_column(name, "The formula names")
        self.explicit_columns.add(column)
        return self.placeholders[column]

    def restore_names(self, code: str) -> str:
        """Return `code` with each placeholder replaced by its column name."""
        replacements = ChainMap({" ** ": "^", " @ ": ":"}, self.names)
        return re.sub(
            r""""[^"]*"|'[^']*'|\bv\d+\b| \*\* | @ """,
            lambda match: replacements.get(match[0], match[0]),
            code,
        )

    def get_transform(self, name: str) -> Transform | None:
        return self.variables[name].transform if name in self.variables else None

    def list_inputs(self, name: str) -> list[str]:
        return list(iter_input_columns(self.variables[name].expression)) if name in self.variables else [name]

    def list_covered_columns(self, term: tuple[str, ...]) -> list[str]:
        """Return the columns that `term` removes from ".": x for s(x) or re(x), but none for log(x)."""
        return [
            column
            for name in term
            if name in self.offsets
            or self.get_transform(name) == "random"
            or (
                len(term) == 1 and name in self.variables and isinstance(self.variables[name].expression, str)
            )
            for column in self.list_inputs(name)
        ]

    def parse_responses(self, code: str) -> tuple[str, ...]:
        """Return the names of the responses: the arguments of cbind(), a sum's terms, or one expression."""
        if code.startswith("cbind(") and _is_single_operand(code):
            operands = _split_top_level(code[6:-1], ",")
        else:
            operands = self._split_response_sum(code)
        names = tuple(dict.fromkeys(self.register_variable(_normalize_code(operand)) for operand in operands))
        for name in names:
            if name in self.offsets or self.get_transform(name) not in (None, "number", "factor"):
                raise InputError(
                    f"The response cannot be {name!r}: it must be a column or arithmetic on columns."
                )
        return names

    def _split_response_sum(self, code: str) -> list[str]:
        """Return the responses that "+" separates. Raise InputError if it could also mean addition."""
        is_bracketed = code[0] == "(" and _is_single_operand(code)
        operands = _split_top_level(code[1:-1] if is_bracketed else code, r"(?<=[\w)])(?<![\d.][eE])\+")
        has_columns = [bool(re.search(r"\bv\d", operand)) for operand in operands]
        if sum(has_columns) < 2:
            return [code]
        if (
            is_bracketed
            or not all(has_columns)
            or not all(o[0] != "(" and _is_single_operand(o) for o in operands)
        ):
            addition, several = (
                escape_unprintable(self.restore_names(_normalize_code(call)))
                for call in (f"I({code})", f"cbind({','.join(operands)})")
            )
            raise InputError(
                "On the left of this formula, '+' could add or could separate responses. Write "
                f"{addition} for one response, or {several} for several."
            )
        return operands

    def parse_terms(self, code: str, dot_placeholders: tuple[str, ...]) -> tuple[Terms, bool]:
        """Return the terms of the right side of the formula, and whether it has an intercept."""
        # A sum of columns bypasses formulaic. Measured, that is 1.5 to 7.7 times as fast, and it avoids an
        # import of 0.6 s.
        if _match_column_sum(code):
            placeholders = (
                name
                for operand in code.split("+")
                for name in (dot_placeholders if operand == "." else (operand,))
            )
            return tuple((self.names[operand],) for operand in dict.fromkeys(placeholders)), True
        terms = _expand_terms(code, dot_placeholders)
        if isinstance(terms, str):
            raise InputError(f"The formula cannot be read: {escape_unprintable(self.restore_names(terms))}")
        named_terms = tuple(tuple(map(self.register_variable, term)) for term in terms if term != ("1",))
        return named_terms, ("1",) in terms

    def register_variable(self, code: str) -> str:
        """Return the name of the factor `code`, adding it to `variables` unless it is a bare column."""
        if code not in self.names:
            name = self.restore_names(code)
            try:
                variable = _parse_variable(ast.parse(code, mode="eval").body, self.names.__getitem__)
                if not any(iter_input_columns(variable.expression)):
                    raise ValueError("it refers to no column")
            except (ValueError, SyntaxError, KeyError, OverflowError, RecursionError, MemoryError) as error:
                reason = error if type(error) is ValueError else "it is not arithmetic on columns"
                raise InputError(f"The formula cannot use {name!r}: {reason}.") from None
            while name in self.header.name_set or name in self.variables:
                name += "'"
            self.names[code], self.variables[name] = name, variable
            if code.startswith("offset("):
                self.offsets.append(name)
        return self.names[code]


@lru_cache(maxsize=16)
def _expand_terms(code: str, dot_placeholders: tuple[str, ...]) -> Terms | str:
    """Return the terms of one side of a formula, or an error message."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(feature_flags=set())
    context = {"__formulaic_variables_available__": dot_placeholders}
    try:
        root = parser.get_ast(code, context=context)
        _reject_numbers(root)
        if _estimate_term_count(root, len(dot_placeholders)) > MAX_TERMS:
            raise TooLargeError(
                f"The formula expands to too many terms: the limit is {MAX_TERMS:,} products."
            )
        terms = parser.get_terms(code, context=context).root
    except InputError as error:
        return str(error)
    except FormulaicError as error:
        return str(error).partition("\n")[0] + " Arithmetic and comparisons belong in I()."
    except (SyntaxError, RecursionError, MemoryError, AttributeError, TypeError, StopIteration):
        return "check its brackets, commas and operators."
    return tuple(tuple(factor.expr for factor in term.factors) for term in terms)


def _reject_numbers(root: Any) -> None:
    """Reject a number in the syntax tree `root`, except an exponent, or a 0 or 1 in the outermost sum.

    In a + (b - 1), R removes the intercept and patsy keeps it. formulaic has already rewritten 0 as -1.
    """
    nodes = [(root, True)]
    for node, is_outermost in nodes:
        symbol = node.operator.symbol if hasattr(node, "operator") else None
        for index, argument in enumerate(getattr(node, "args", ())[: 1 if symbol == "**" else None]):
            is_summand = is_outermost and symbol in ("+", "-")
            token = getattr(argument, "token", "")
            if re.match(r"[\d.]", token) and not (is_summand and token == "1"):
                raise InputError(
                    "write arithmetic in I(), as in I(x / 2), and '- 1' or '+ 0' outside all brackets."
                )
            nodes.append((argument, is_summand and not index))


def _estimate_term_count(root: Any, dot_count: int) -> float:
    """Return an upper bound on the products that expanding the syntax tree `root` would form."""
    nodes = [root]
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    sizes: dict[int, float] = {}
    for node in reversed(nodes):
        symbol = node.operator.symbol if hasattr(node, "operator") else None
        operand_sizes = [sizes[id(argument)] for argument in getattr(node, "args", ())]
        size = {
            None: 1,
            ".": max(dot_count, 2),
            "-": sum(operand_sizes[:1]),
            ":": math.prod(operand_sizes),
            "*": math.prod(operand_sizes) + sum(operand_sizes),
        }.get(symbol, sum(operand_sizes))
        if symbol == "**":
            power = str(getattr(node.args[1], "token", ""))
            if not power.isdecimal() or not 0 < int(power) <= MAX_DEGREE:
                raise InputError(
                    f"outside I(), '^' takes an integer from 1 to {MAX_DEGREE}, as in (a + b + c)^2."
                )
            if operand_sizes[0] == 1 and int(power) > 1:
                base = getattr(node.args[0], "token", "(…)")
                raise InputError(
                    f"a power of one term adds no new term. For arithmetic, write I({base}^{power})."
                )
            size = operand_sizes[0] ** int(power)
        if size > MAX_TERMS:
            return math.inf
        sizes[id(node)] = size
    return sizes[id(root)]


def _parse_variable(node: ast.expr, get_column_name: Callable[[str], str]) -> Variable:
    match node:
        case ast.Call(ast.Name("C" | "factor"), [argument], keywords):
            baseline = _parse_arguments([], keywords, ["ref"]).values()
            return Variable(
                _parse_factor(argument, get_column_name), "factor", levels=tuple(map(format_level, baseline))
            )
        case ast.Call(ast.Name("re"), [ast.BinOp(op=op)]) if not isinstance(op, ast.MatMult):
            raise ValueError(
                "write re(a/b) for nested columns, re(a:b) for their combinations, re(a) + re(b) for crossed "
                "ones, and arithmetic in I()"
            )
        case ast.Call(ast.Name("re"), [argument], []):
            return Variable(_parse_factor(argument, get_column_name), "random")
        case ast.Call(ast.Name("poly"), [argument, *positional], keywords):
            parameters = _parse_arguments(positional, keywords, ["degree", "raw"])
            degree = parameters.get("degree", 1)
            if not isinstance(degree, int) or not 1 <= degree <= MAX_DEGREE:
                raise ValueError(f"the degree must be an integer from 1 to {MAX_DEGREE}")
            return Variable(
                _parse_expression(argument, get_column_name),
                "powers" if parameters.get("raw") else "poly",
                int(degree),
            )
        case ast.Call(ast.Name("s"), [argument], keywords):
            basis_size = _parse_arguments([], keywords, ["k"]).get("k", DEFAULT_BASIS_SIZE)
            if not isinstance(basis_size, int) or basis_size not in BASIS_SIZES:
                raise ValueError(
                    f"k, the number of B-splines, must be from {BASIS_SIZES[0]} to {BASIS_SIZES[-1]}"
                )
            return Variable(
                _parse_expression(argument, get_column_name), "spline", knots=(0.0,) * (basis_size - 2)
            )
        case ast.Call(ast.Name(name), [argument], []) if name in _UNARY_TRANSFORMS:
            return Variable(_parse_expression(argument, get_column_name), _UNARY_TRANSFORMS[name])
    expression = _parse_factor(node, get_column_name)
    is_factor = not isinstance(expression, str) and any(iter_label_columns(expression))
    return Variable(expression, "factor" if is_factor else "number")


def _parse_factor(node: ast.expr, get_column_name: Callable[[str], str], depth: int = 0) -> Expression:
    """Parse a combination of columns, the comparison of a column with a label, or else arithmetic."""
    match node:
        case ast.Call(ast.Name("I"), [ast.Compare() as comparison], []):
            return _parse_factor(comparison, get_column_name)
        case ast.BinOp(ast.Name() | ast.BinOp(op=ast.MatMult()) as outer, ast.MatMult(), ast.Name(inner)) if (
            depth < MAX_DEPTH
        ):
            return (":", _parse_factor(outer, get_column_name, depth + 1), get_column_name(inner))
        case ast.Compare(
            ast.Name(column), [ast.Eq() | ast.NotEq() as op], [ast.Constant(str(label))]
        ) | ast.Compare(ast.Constant(str(label)), [ast.Eq() | ast.NotEq() as op], [ast.Name(column)]):
            return (_SYMBOLS[type(op)], get_column_name(column), (format_level(label),))
    return _parse_expression(node, get_column_name)


def _parse_arguments(
    positional: Sequence[ast.expr], keywords: Sequence[ast.keyword], names: list[str]
) -> dict[Any, Any]:
    """Return the literal arguments of a call by parameter name. `names` lists the valid parameters."""
    nodes: dict[Any, ast.expr] = dict(zip(names, positional, strict=False)) | {
        keyword.arg: keyword.value for keyword in keywords
    }
    values = {
        name: ast.literal_eval(node)
        for name, node in nodes.items()
        if isinstance(getattr(node, "operand", node), ast.Constant)
    }
    if len(values) < len(positional) + len(keywords) or not values.keys() <= set(names):
        raise ValueError(f"it takes one column, and a literal value for {format_list(names)}")
    return values


def _parse_expression(node: ast.expr, get_column_name: Callable[[str], str], depth: int = 0) -> Expression:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is more than {MAX_DEPTH} operations deep")

    def build_call(function: str, *arguments: ast.expr) -> Expression:
        return (
            function,
            *(_parse_expression(argument, get_column_name, depth + 1) for argument in arguments),
        )

    match node:
        case ast.Name(name):
            return math.pi if name == "pi" else get_column_name(name)
        case ast.Constant(int() | float() as number) if math.isfinite(number):
            return float(number)
        case ast.Constant(str()):
            raise ValueError(
                """it is not arithmetic on columns. A label needs its own variable, as in I(g == "a"):x"""
            )
        case ast.UnaryOp(ast.USub(), operand):
            return build_call("-", ast.Constant(0), operand)
        case ast.Call(ast.Name("I"), [inner], []) | ast.UnaryOp(ast.UAdd(), inner):
            return _parse_expression(inner, get_column_name, depth + 1)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _SYMBOLS:
            return build_call(_SYMBOLS[type(op)], left, right)
        case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS:
            if len(arguments) != FUNCTIONS[name].nin:
                raise ValueError(
                    f"{name} takes {'one argument' if FUNCTIONS[name].nin == 1 else 'two arguments'}"
                )
            return build_call(name, *arguments)
        case ast.Call(ast.Name(name)) if name in _WRAPPERS:
            raise ValueError(f"{name}() takes one column, and cannot be nested in another expression")
    raise ValueError("it is not arithmetic on columns")
