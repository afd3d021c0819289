"""Validate output paths before the command runs: each must be writable and must not overwrite an input."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ridgekit.backend.resources import write_atomically
from ridgekit.errors import InputError

_INPUT_DESCRIPTIONS = {"file": "the data", "model": "the model", "test": "the test data"}
_OUTPUT_FLAGS = ("output", "save", "report", "plot", "predictions")


class _DryRunAbort(Exception):
    """Aborts a trial write before it replaces the target."""


def check_output_paths(args: Namespace) -> None:
    flag_by_path: dict[Path, str] = {}
    for name in _OUTPUT_FLAGS:
        path = getattr(args, name, None)
        if path is None or (name, path) == ("output", "-"):
            continue
        if path in ("", "-"):
            raise InputError(f"--{name} needs a file name; got {path!r}.")
        with wrap_write_errors(path):
            target = Path(os.path.realpath(os.path.expanduser(path)))
            for input_name, description in _INPUT_DESCRIPTIONS.items():
                if (source := getattr(args, input_name, None)) and (
                    conflict := _describe_conflict(target, source)
                ):
                    raise InputError(f"--{name} {path!r} {conflict} {description}. Choose another path.")
            if flag_by_path.setdefault(target, name) != name:
                raise InputError(
                    f"--{flag_by_path[target]} and --{name} are both {path!r}. Use different paths."
                )
            if target.exists() and not os.access(target, os.W_OK):
                raise InputError(f"Cannot write {path!r}: it is read-only.")
            with suppress(_DryRunAbort), write_atomically(path):
                raise _DryRunAbort
        if name == "plot" and Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"--plot {path!r} must end in .png, .svg or .pdf.")


def _describe_conflict(target: Path, source: str) -> str | None:
    source = os.path.expanduser(source)
    if os.path.isdir(source) and target.is_relative_to(os.path.realpath(source)):
        return "is inside the directory that contains"
    with suppress(OSError):  # target or source does not exist
        if os.path.samestat(target.stat(), os.stat(0 if source == "-" else source)):
            return "would overwrite"
    return None


@contextmanager
def wrap_write_errors(path: str) -> Iterator[None]:
    """Convert an OSError to an InputError that names `path` instead of the temporary file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path!r}: {error.strerror or error}.") from None
