"""Validation of an option that takes one of a few strings."""

from ridgekit.backend.text import format_list
from ridgekit.errors import InputError, Option


def check_choice(value: str, option_name: str, *choices: str) -> None:
    """Raise an InputError that names `option_name`, unless `value` is one of `choices`."""
    if value not in choices:
        raise InputError(
            Option(option_name),
            f" must be {format_list([repr(c) for c in choices], conjunction='or')}, not {value!r}.",
        )
