"""Write the image file of `--plot`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import TYPE_CHECKING

from ridgekit.backend.resources import write_atomically
from ridgekit.cli.paths import wrap_write_errors
from ridgekit.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def require_one_response(responses: list[str]) -> None:
    if len(responses) > 1:
        raise InputError(
            f"--plot requires one response; got {len(responses)}. Give --y one of them, "
            "and --exclude the others."
        )


@contextmanager
def open_figure(path: str, size_inches: tuple[float, float]) -> Iterator[Figure]:
    """Yield an empty figure of `size_inches`, and save it to `path` when the block ends."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=size_inches, dpi=150, layout="constrained")
    yield figure
    with wrap_write_errors(path), write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=PurePath(path).suffix[1:].lower())
