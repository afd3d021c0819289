"""Write UTF-8 text to standard output and standard error."""

import io
import os
import sys
from contextlib import suppress
from typing import TextIO

from ridgekit.backend.text import escape_unprintable
from ridgekit.cli.flags import format_options_as_flags


def write_stream(text: str, stream: TextIO | None) -> None:
    if stream is None:  # the stream was closed before the process started
        raise BrokenPipeError
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Otherwise the flush at exit fails too, and prints an error ("Note on SIGPIPE" in Python's docs).
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), stream.fileno())
        raise


def print_diagnostic(severity: str, message: str) -> None:
    """Print `message` as one line on standard error. `severity` is "error" or "note"."""
    with suppress(OSError):  # standard error is closed, so this failure cannot be reported
        write_stream(
            f"ridgekit: {severity}: {escape_unprintable(format_options_as_flags(message))}\n", sys.stderr
        )
