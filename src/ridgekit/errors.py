"""The errors that ridgekit raises, and the options that they name. All are ValueErrors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    """An option that a message names. Each interface formats it, as `scale=False` or as a CLI flag."""

    name: str
    value: object = None
    """None names the option alone."""
    python_syntax: str | None = None
    """The Python syntax for the option, if that is not `name=value`."""

    def __str__(self) -> str:
        if self.python_syntax is not None or self.value is None:
            return self.python_syntax or self.name
        return f'{self.name}="{self.value}"' if isinstance(self.value, str) else f"{self.name}={self.value!r}"


class Message(str):
    """A string for Python users that records which of its `parts` are options."""

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(
            p for part in parts for p in (part.parts if isinstance(part, Message) else [part])
        )
        return message

    def format_options(self, format_option: Callable[[Option], str]) -> str:
        """Return the text, with each option formatted by `format_option`."""
        return "".join(format_option(part) if isinstance(part, Option) else part for part in self.parts)


class RidgeError(ValueError):
    """Base of every error that is about the user's data or request.

    Its arguments are strings and `Option`s. `message` retains both, and `options` lists the latter.
    """

    def __init__(self, *parts: str | Option) -> None:
        self.message = Message(*parts)
        super().__init__(self.message)

    @property
    def options(self) -> list[Option]:
        """The options that the message names."""
        return [part for part in self.message.parts if isinstance(part, Option)]


class InputError(RidgeError):
    """The data or an argument is invalid."""


class NonFiniteError(InputError):
    """A value is missing or infinite."""


class NotAvailableError(RidgeError, AttributeError):
    """The request is well formed, but the method does not exist for this data.

    It is also an AttributeError, so `hasattr` is False for a property that raises it.
    """


class TooLargeError(RidgeError):
    """The job would not fit in memory, or exceeds a documented limit."""


class ConvergenceError(RidgeError):
    """An iterative solver did not reach its tolerance."""


class ModelFileError(RidgeError):
    """A saved model is corrupt, is not a ridgekit file, or has a newer format version."""


def call_if_available(compute: Callable[[], T]) -> T | None:
    """Return `compute()`, or None if it raises NotAvailableError. This is for optional parts of an output."""
    try:
        return compute()
    except NotAvailableError:
        return None
