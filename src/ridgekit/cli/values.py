"""Parse the text of a flag into the value that the library accepts."""

import math
import re
from argparse import Action, ArgumentError, ArgumentTypeError, Namespace
from collections.abc import Container, Iterable

MAX_GRID_SIZE = 100_000


def parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        hint = ". Write decimals with a point" if "," in text else ""
        raise ArgumentTypeError(f"{text!r} is not a number{hint}") from None


def parse_integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not an integer") from None


def parse_folds(text: str) -> int | str:
    """Return `text` as a fold count if it is an integer, and otherwise as a column name."""
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,9}", text) else text


def parse_level(text: str) -> float:
    if not 0 < parse_number(text) < 1:
        raise ArgumentTypeError(f"must lie between 0 and 1, such as 0.95, not {text}")
    return parse_number(text)


def parse_numbers(text: str) -> list[float]:
    return [parse_number(part) for part in text.split(",")]


def parse_penalty(text: str) -> float | list[float] | str:
    """Parse a number or a list with one number per response. Other text is returned as a rule name."""
    try:
        return parse_numbers(text) if "," in text else parse_number(text)
    except ArgumentTypeError:
        return text


def parse_grid(text: str) -> list[float]:
    """Parse a list of numbers, or LOW:HIGH:COUNT for a geometric sequence."""
    if text.count(":") != 2:
        return parse_numbers(text)
    low_text, high_text, count_text = text.split(":")
    low, high, step_count = parse_number(low_text), parse_number(high_text), parse_integer(count_text) - 1
    if not (0 < low < high < math.inf and 0 < step_count < MAX_GRID_SIZE):
        raise ArgumentTypeError(
            f"LOW:HIGH:COUNT needs 0 < LOW < HIGH, and a COUNT from 2 to {MAX_GRID_SIZE:,}"
        )
    log_low, log_high = math.log10(low), math.log10(high)
    return [
        low,
        *(10 ** (log_low + (log_high - log_low) * i / step_count) for i in range(1, step_count)),
        high,
    ]


def parse_named_values(text: str) -> dict[str, float] | list[float] | float:
    """Parse NAME=VALUE,NAME=VALUE, a list of numbers in predictor order, or one number for all predictors."""
    if "=" not in text:
        return parse_numbers(text) if "," in text else parse_number(text)
    # A name may contain commas and equals signs, so a pair ends only at a number.
    pairs = re.findall(r"(.+?)(?:=\s*([-+.\d][^=,]*)(?:,|$)|$)", text, re.DOTALL)
    for name, value in pairs:
        if not value:
            raise ArgumentTypeError(f"{name!r} is not of the form NAME=NUMBER")
    return {name.strip(): parse_number(value) for name, value in pairs}


def parse_names(arguments: Iterable[str] | None, column_names: Container[str] = ()) -> list[str]:
    """Split each of `arguments` at commas outside brackets, unless it is in `column_names`.

    A term such as poly(a, 2) therefore stays one name.
    """
    parsed_names: list[str] = []
    for text in arguments or ():
        parsed_names += (
            [text] if text in column_names else map(str.strip, re.split(r",(?![^(\[]*[)\]])", text))
        )
    return parsed_names


class BandsAction(Action):
    """Collect each NAME=COLUMN,COLUMN argument into one mapping from band name to columns."""

    def __call__(self, _: object, args: Namespace, text: object, flag: str | None = None) -> None:
        name, _, columns = str(text).partition("=")
        if not columns:
            raise ArgumentError(self, f"{text!r} is not of the form NAME=COLUMN,COLUMN")
        bands = getattr(args, self.dest) or {}
        setattr(args, self.dest, bands | {name: [*bands.get(name, ()), *parse_names([columns])]})


def parse_difference_orders(text: str) -> int | dict[str, int]:
    """Parse one difference order for all bands, or BAND=ORDER,BAND=ORDER."""
    if "=" not in text:
        return parse_integer(text)
    return {
        name: parse_integer(order)
        for name, _, order in (pair.rpartition("=") for pair in parse_names([text]))
    }


def read_matrix(path: str) -> object:
    """Read a matrix from `path`, which has one line of comma-separated numbers per row."""
    import numpy as np

    try:
        with open(path, encoding="utf-8-sig") as file:
            return np.loadtxt(file, delimiter=",", ndmin=2)
    except (OSError, ValueError) as error:
        raise ArgumentTypeError(f"cannot read {path!r} as comma-separated numbers: {error}") from None
