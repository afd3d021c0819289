"""The checks of a response that a table's other columns get when they are read."""

from collections.abc import Sequence

import numpy as np

from ridgekit.errors import InputError, Option
from ridgekit.io.cells import infer_kind, is_number
from ridgekit.io.columns import Array, Categorical, find_spelling_variants, fold_level


def is_word(label: str) -> bool:
    """Return whether the case of `label` is only a style, unlike in the letter a or the genotype AaBb."""
    styles = label.lower(), label.upper(), label.title(), label.capitalize()
    return label in styles and len(set(filter(str.isalpha, label.casefold()))) > 1


def merge_spelling_variants(name: str, classes: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the `classes` of the response `name` with one spelling of each word, and the notes on that."""
    variants = find_spelling_variants(classes)
    for label, first in variants.items():
        if not (is_word(label) and is_word(first)):
            raise InputError(
                f"The response {name!r} has both {first!r} and {label!r}, which differ only in case or form. "
                "If they are one class, use one spelling. If not, name the response in ",
                Option("categorical"),
                ", or use numbers as labels.",
            )
    notes = [f"In {name!r}, {label!r} is the same class as {first!r}." for label, first in variants.items()]
    return tuple(label for label in classes if label not in variants), tuple(notes)


def encode_classes(y: Categorical, classes: Sequence[str]) -> Array:
    """Return each row's index in `classes`, or NaN, with shape (rows, 1). An exact match takes precedence."""
    codes = {fold_level(label): j for j, label in enumerate(classes)}
    exact_codes = {label: j for j, label in enumerate(classes)}
    level_codes = [exact_codes.get(level, codes.get(fold_level(level), np.nan)) for level in y.levels]
    return np.array([*level_codes, np.nan])[y.codes, None]


def reject_numeric_text(name: str, y: Categorical) -> None:
    """Raise InputError if the text values `y` are measurements. Integers alone are class labels."""
    other_levels = [level for level in y.levels if not level.lstrip("+-").isdigit()]
    if not y.is_declared and other_levels and infer_kind(y.levels[:1000]) == "number":
        level = min(other_levels, key=is_number)
        raise InputError(
            f"The response {name!r} holds numbers as text, and has {level!r} in row "
            f"{np.argmax(y.codes == y.levels.index(level))} (counting from 0). Convert it to numbers, with "
            "NaN for a missing value. If the values are classes, specify ",
            Option("family", "multinomial"),
            ".",
        )
