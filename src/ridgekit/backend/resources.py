"""Operating system resources: checks of available memory, and atomic file writes."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ridgekit.errors import InputError, TooLargeError

MIN_CHECKED_BYTES = 2**28
"""Smaller allocations are not checked, since querying the available memory would dominate their cost."""

_CGROUP_MEMBERSHIP_FILE, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_CGROUP_MEMORY_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""For cgroups v2 and v1, by controller: the limit file, the usage file, and the key prefix in memory.stat."""


def _iter_cgroup_free_bytes() -> Iterator[int]:
    """Yield the bytes available under each cgroup limit on this process, as in a container or a cluster job.

    The limit of each ancestor applies too. The page cache counts as used, but is reclaimable.
    """
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller not in _CGROUP_MEMORY_FILES:
                continue
            *file_names, prefix = _CGROUP_MEMORY_FILES[controller]
            leaf = Path(path.lstrip("/"))
            for cgroup in (_CGROUP_ROOT / controller / ancestor for ancestor in (leaf, *leaf.parents)):
                with suppress(OSError, ValueError):  # the cgroup is not mounted, or its limit is "max"
                    limit, usage = (int((cgroup / name).read_text()) for name in file_names)
                    counters = dict(map(str.split, (cgroup / "memory.stat").read_text().splitlines()))
                    cache = sum(int(counters.get(f"{prefix}{lru}_file", 0)) for lru in ("active", "inactive"))
                    yield max(limit - usage + cache, 0)


def require_memory(byte_count: float, operation: str, remedy: str) -> None:
    """Raise TooLargeError, naming `operation` and `remedy`, unless `byte_count` bytes are available."""
    if byte_count < MIN_CHECKED_BYTES:
        return
    import psutil

    free_bytes = min([psutil.virtual_memory().available, *_iter_cgroup_free_bytes()])
    if byte_count > free_bytes:
        raise TooLargeError(
            f"{operation} needs about {byte_count / 1e9:,.1f} GB of memory, "
            f"and {free_bytes / 1e9:,.1f} GB is free. ",
            remedy,
        )


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block exits normally, and is deleted otherwise."""
    destination = Path(path).expanduser().resolve()
    if not destination.parent.is_dir():
        raise InputError(f"Cannot write {os.fspath(path)!r}: its directory does not exist.")
    try:
        existing_mode = destination.stat().st_mode
    except FileNotFoundError:
        existing_mode = None
    if existing_mode is not None and not stat.S_ISREG(existing_mode):
        raise InputError(f"Cannot write {os.fspath(path)!r}: it is a directory or a device, not a file.")
    temporary_path = destination.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        # It inherits an existing file's permissions at the end, and is private to its owner until then.
        temporary_path.touch(0o666 if existing_mode is None else 0o600, exist_ok=False)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if existing_mode is not None:
            temporary_path.chmod(existing_mode & 0o777)
        temporary_path.replace(destination)
    finally:
        temporary_path.unlink(missing_ok=True)
