"""Run one command, and convert an exception to a one-line message and an exit status."""

import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from ridgekit.cli.arguments import UsageError, parse_arguments
from ridgekit.cli.paths import check_output_paths
from ridgekit.cli.terminal import print_diagnostic
from ridgekit.errors import Message, RidgeError

EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv` (default: `sys.argv[1:]`) and return its exit status."""
    try:
        args = parse_arguments(argv)
        check_output_paths(args)
        from ridgekit.backend.progress import show_progress  # deferred, so that --help does not import NumPy

        with _handle_signals(), _show_warnings_as_notes(), show_progress(args.progress):
            import_module(f"ridgekit.cli.commands.{args.command}").run_command(args)
    except SystemExit:  # raised by argparse after --help and --version
        return 0
    except UsageError as error:
        return _report_failure(str(error), EXIT_USAGE)
    except RidgeError as error:
        return _report_failure(error.message, EXIT_FAILURE)
    except KeyboardInterrupt:
        return _report_failure("Interrupted.", EXIT_INTERRUPTED)
    except BrokenPipeError:
        return _report_failure("The output was closed before all of it was written.", EXIT_BROKEN_PIPE)
    except OSError as error:
        location = f" for {error.filename!r}" if error.filename else ""
        return _report_failure(f"{error.strerror or error}{location}.", EXIT_FAILURE)
    except MemoryError:
        return _report_failure(
            "The machine ran out of memory. Use fewer columns or fewer responses.", EXIT_FAILURE
        )
    except ValueError as error:
        from numpy.linalg import LinAlgError  # deferred, so that --help does not import NumPy

        if not isinstance(error, LinAlgError):
            raise
        return _report_failure(
            f"The linear algebra failed: {error}. Look for extreme values in the data.", EXIT_FAILURE
        )
    return 0


@contextmanager
def _show_warnings_as_notes() -> Iterator[None]:
    """Set the program's format for warnings. The filters are not changed."""
    previous_hook, warnings.showwarning = warnings.showwarning, _show_warning
    try:
        yield
    finally:
        warnings.showwarning = previous_hook


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    parts = getattr(message, "args", ())
    print_diagnostic("note", parts[0] if parts and isinstance(parts[0], Message) else str(message))


def _report_failure(message: str, status: int) -> int:
    print_diagnostic("error", message)
    return status


@contextmanager
def _handle_signals() -> Iterator[None]:
    """Raise KeyboardInterrupt promptly on SIGINT and SIGTERM, so that temporary files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Importing polars installs a SIGINT handler that does not interrupt a blocking read of standard input.
    import_module("polars")
    signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
