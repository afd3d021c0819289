"""Progress bars on standard error. They are disabled unless the caller enables them."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_DISPLAY_DELAY_SECONDS = 1.5
"""A task that finishes sooner displays no bar."""

_IS_ENABLED = ContextVar("is_progress_enabled", default=False)


@contextmanager
def show_progress(enabled: bool = True) -> Iterator[None]:
    """Enable or disable progress bars in this thread, for the duration of the context."""
    token = _IS_ENABLED.set(enabled)
    try:
        yield
    finally:
        _IS_ENABLED.reset(token)


@contextmanager
def create_progress_bar(
    label: str, total: float | None = 1.0, enabled: bool = False
) -> Iterator[Callable[[float], object]]:
    """Yield a callback that takes the completed part of `total`. If `total` is None, steps are counted.

    `enabled` displays this bar even outside `show_progress`.
    """
    if not (enabled or _IS_ENABLED.get()):
        yield lambda completed: None
        return
    from tqdm import tqdm

    template = "{percentage:3.0f}% |{bar}| {elapsed}<{remaining}" if total else "step {n}, {elapsed}"
    with tqdm(
        total=total,
        delay=_DISPLAY_DELAY_SECONDS,
        leave=False,
        bar_format=f"{label} {template}",
        file=sys.stderr,
    ) as bar:
        yield lambda completed: bar.update(min(completed, total or completed) - bar.n)


def track_progress(steps: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield `steps`, and advance a progress bar after each."""
    with create_progress_bar(label, total) as update_progress:
        for completed, step in enumerate(steps, 1):
            yield step
            update_progress(completed)
