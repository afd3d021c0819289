"""The messages for syntax of R, patsy, mgcv and lme4 that a formula writes in another way."""

import re

from ridgekit.backend.text import format_list, format_suggestion
from ridgekit.errors import InputError

_HINTS_BY_FUNCTIONS = {
    "bs ns rcs cr cs cc ps pb pspline lspline lsp mSpline bSpline lo tp spline": (
        "For a smooth curve, write s(x), or s(x, k=20) for 20 B-splines."
    ),
    "te ti t2": "Write s(a) + s(b), or poly(a, 2) * poly(b, 2) for a surface.",
    "Error random frailty ranef": "For a random intercept, write re(g).",
    "strata ordered character category": "For a factor, write C(g).",
    "relevel Treatment": 'For a baseline level, write C(g, ref="b").',
    "interaction": "For combinations of levels, write a:b, or re(a:b) for a random intercept.",
    "pol polym": "For a polynomial, write poly(x, 2).",
    "standardize mean sd std": "Write center(x) to subtract the mean, or scale(x) to standardize.",
    "Q": "Put a name with spaces or symbols in backticks: `net pay`.",
    "c": 'Write cbind(y1, y2) for several responses, or C(g, ref="b") for a baseline level.',
    "ln": "For the natural logarithm, write log(x).",
    "pow power square": "For a power, write I(x^2).",
    "min max minimum maximum clip": "For two values, write pmin(a, b) or pmax(a, b).",
    "ifelse where cut": 'For an indicator, write I(x > 0) or I(g == "a").',
    "numeric integer double float int": "A numeric column needs no conversion: write its name.",
}
_HINTS_BY_PATTERN = {
    r"\bs\([^()]{,200},\s*(?:\d|(?:bs|df|m|by)\s*=)": (
        "s() has only the parameter k. Write s(x, k=20) for a curve, or re(g) for a random intercept."
    ),
    r"\bC\([^()]{,200},\s*(?:Treatment|Sum|Helmert|Diff|Poly|contr\.\w+)\b": (
        'C() has only treatment contrasts. Write C(g), or C(g, ref="b") for a baseline level.'
    ),
    r"\b(?:C|factor)\([\w.\s]+:": "for combinations of levels, write C(a):C(b).",
    r"\braw\s*=\s*[TF]\b": "write raw=TRUE or raw=FALSE.",
    r"\bscale\([^()]{,200},": "scale() has no parameters. Write center(x) to subtract only the mean.",
    r"\blog\([^()]{,200},": "log() has no base. Write log2(x), log10(x) or I(log(x) / log(3)).",
    r"%in%\s*(?:\(|\.(?!\w))": "%in% takes one term on its right. Write a:b:c for a nested in b and c.",
    r"%in%\s*c\(": 'compare a column with one label at a time, as in I(g == "a").',
    r"&|[<>=][^()|+]{,200}\)?\s*\|": "write I((a > 0) * (b > 0)) for 'and', or pmax(a > 0, b > 0) for 'or'.",
    r"\|": (
        "it has no '|'. Write re(g) for (1 | g), re(a/b) for (1 | a/b), re(g):x for (0 + x | g), and "
        "re(g) + re(g):x for (x | g), with independent intercepts and slopes. Write C(g) for fixed effects."
    ),
}


def reject_foreign_syntax(text: str) -> None:
    """Raise InputError, with the equivalent, if the formula `text` has another library's syntax."""
    code = re.sub(r"""`[^`]*`|"[^"]*"|'[^']*'""", "_", text)
    for pattern, hint in _HINTS_BY_PATTERN.items():
        if re.search(pattern, code):
            raise InputError(f"The formula cannot be read: {hint}")


def describe_unknown_function(name: str, valid_names: list[str]) -> str:
    """Return the message for a call of `name`, with its equivalent or else the closest of `valid_names`."""
    function = name.rpartition(".")[2]
    hints = (f" {hint}" for functions, hint in _HINTS_BY_FUNCTIONS.items() if function in functions.split())
    hint = (
        next(hints, "")
        or format_suggestion(name, valid_names)
        or f" It has {format_list(valid_names, max_count=len(valid_names))}."
    )
    return f"A formula has no function {name!r}.{hint}"
