"""The table of flags for the options of `fit`, and the formatting of an option as a flag."""

from __future__ import annotations

import re
from argparse import BooleanOptionalAction, Namespace
from collections.abc import Container
from typing import Any

from ridgekit.cli import values
from ridgekit.errors import Message, Option

Flags = dict[str, dict[str, Any]]
"""The `add_argument` settings by library keyword. An omitted flag keeps the library's default."""

_COLUMN_LIST: dict[str, Any] = {"action": "append", "metavar": "COLUMN"}
_NAMED_VALUES: dict[str, Any] = {"type": values.parse_named_values, "metavar": "NAME=VALUE,..."}
_STORE_FALSE = {"action": "store_false"}

# fmt: off
MODEL: Flags = {
    "exclude": _COLUMN_LIST | {"help": "exclude a column from the predictors"},
    "categorical": _COLUMN_LIST | {"help": "treat a column as categorical"},
    "coding": {"choices": ("full", "treatment"),
               "help": "fit every level of a factor (the default), or all but the first"},
    "missing": {"choices": ("drop", "impute", "error"),
                "help": "for missing values (default: drop the rows, or impute if that loses over half)"},
    "weights": {"metavar": "COLUMN", "help": "each row's precision"},
    "counts": {"action": BooleanOptionalAction, "help": "whether the weights are numbers of observations"},
    "groups": {"metavar": "COLUMN",
               "help": "rows with the same label are held out together, and may be correlated"},
    "intercept": _STORE_FALSE | {"help": "fit through the origin"},
}
PENALTY: Flags = {
    "unpenalized": _COLUMN_LIST | {"help": "exclude a term from the penalty"},
    "penalty_factors": _NAMED_VALUES | {"help": "multipliers of k"},
    "towards": _NAMED_VALUES | {"help": "shrink towards these values, not zero"},
    "scale": _STORE_FALSE | {"help": "penalize the unscaled columns; k is then scikit-learn's alpha"},
}
FITTING: Flags = {
    "time": {"metavar": "COLUMN",
             "help": "dates or numbers that order the rows (default: the only column of dates, if any)"},
    "serial": {"action": BooleanOptionalAction,
               "help": "whether adjacent rows are dependent, as in a time series (default: tested)"},
    "offset": {"metavar": "COLUMN", "help": "a known part of the linear predictor, such as log exposure"},
    "check_offset": _STORE_FALSE | {"help": "accept an offset that looks like an unlogged exposure"},
    "bands": {"action": values.BandsAction, "metavar": "NAME=COLUMN,...",
              "help": "columns that share a separately tuned penalty; repeat for each band"},
    "smooth": {"type": values.parse_difference_orders, "metavar": "ORDER",
               "help": "penalize differences of adjacent coefficients: 1, 2 or BAND=2,..."},
    "penalty_matrix": {"type": values.read_matrix, "metavar": "FILE",
                       "help": "the matrix S of the penalty k·β'Sβ, as comma-separated numbers"},
    "lower": _NAMED_VALUES | {"help": "lower bounds of the slopes, or one for all"},
    "upper": _NAMED_VALUES | {"help": "upper bounds of the slopes, or one for all"},
    # The keys of `FAMILIES` are repeated here, since importing it would import NumPy for --help.
    "family": {"choices": ("gaussian", "binomial", "poisson", "multinomial"),
               "help": "the response distribution (default: gaussian, unless the response is text)"},
}
"""Options of `fit` that `diagnose` and `simulate` do not accept."""
RULE: Flags = {
    "cv": {"type": values.parse_folds, "metavar": "FOLDS",
           "help": "cross-validate with this many folds, or with those that a column labels"},
    "vif_limit": {"type": values.parse_number, "metavar": "VIF",
                  "help": "the limit of rule vif (default: 10)"},
}
READING: Flags = {
    "sep": {"metavar": "CHAR", "help": "the character between fields, or tab"},
    "decimal": {"metavar": "MARK", "help": "the decimal mark: . or ,"},
    "encoding": {"metavar": "NAME", "help": "such as cp1252 (default: UTF-8)"},
    "sheet": {"metavar": "NAME", "help": "a workbook's sheet, by name or by number from 1"},
    "header": {"type": values.parse_integer, "metavar": "ROW",
               "help": "the row of the column names, or 0 for none"},
    "dates": {"choices": ("dmy", "mdy", "ymd"), "help": "the order of dates such as 01/02/03"},
    "na": {"metavar": "LIST", "help": "the missing-value markers, such as NA,-999"},
    "totals": _STORE_FALSE | {"help": "fit a row that looks like the sum or the average of the others"},
    "progress": _STORE_FALSE | {"default": True, "help": "disable the progress bar"},
}
# fmt: on

_FLAG_OVERRIDES = {
    "method": "--interval",
    "path": "`ridgekit trace`",
    "save": "`ridgekit fit --save`",
    "target": "--y, and --exclude the others",
    "to_frame": "--json and --csv",
}
"""Command-line equivalents of the options and methods whose flag differs from their name."""


def collect_keywords(args: Namespace, flags: Flags, column_names: Container[str] = ()) -> dict[str, Any]:
    """Return the keyword arguments for the entries of `flags` that are set in `args`.

    A value that is in `column_names` is not split at its commas.
    """
    keywords = {name: value for name in flags if (value := getattr(args, name, None)) is not None}
    list_options = (name for name in keywords if flags[name].get("action") == "append")
    return keywords | {name: values.parse_names(keywords[name], column_names) for name in list_options}


def format_flag(option: Option) -> str:
    """Format `option` as a flag, such as `--counts`, `--no-scale`, `--k cv` or `--decimal ','`."""
    name, value = option.name, option.value
    flag = _FLAG_OVERRIDES.get(name) or f"--{'no-' * (value is False)}{name.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return flag
    is_unquoted = name not in READING and re.fullmatch(r"[\w.+-]+", str(value))
    return f"{flag} {value if is_unquoted else repr(value)}"


def format_options_as_flags(text: str) -> str:
    """Return `text` with each `Option` part formatted as a flag."""
    return text.format_options(format_flag) if isinstance(text, Message) else text
