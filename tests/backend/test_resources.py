"""Limits on memory and on threads."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from ridgekit.backend import resources, threads
from ridgekit.errors import TooLargeError


@pytest.mark.parametrize(
    ("line", "directory", "limit", "usage", "stat_key"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", "inactive_file"),
        ("0::/", "", "memory.max", "memory.current", "active_file"),
        (
            "4:memory:/docker/a",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_active_file",
        ),
    ],
)
def test_cgroup_memory_limit_is_enforced(tmp_path, monkeypatch, line, directory, limit, usage, stat_key):
    (tmp_path / "cgroup").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    (cgroup := tmp_path / directory).mkdir(exist_ok=True)
    for name, text in {
        limit: "1000000000",
        usage: "900000000",
        "memory.stat": f"{stat_key} 300000000",
    }.items():
        (cgroup / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**12))
    resources.require_memory(3.9e8, "The job", "")
    with pytest.raises(TooLargeError, match=r"0\.4 GB is free"):
        resources.require_memory(5e8, "The job", "")
    (cgroup / limit).write_text("max\n")
    resources.require_memory(5e8, "The job", "")


def test_thread_local_blas_limit_is_set_in_every_thread(monkeypatch):
    class Library(threading.local):
        num_threads = 4

    @contextmanager
    def limit_threads(limits):
        previous_count, library.num_threads = library.num_threads, limits
        yield
        library.num_threads = previous_count

    library = Library()
    monkeypatch.setattr(
        threads,
        "_get_blas_controller",
        lambda: SimpleNamespace(lib_controllers=[library], limit=limit_threads),
    )
    assert threads.map_merge(lambda _: [library.num_threads], list.__add__, range(8)) == [1] * 8
    assert library.num_threads == 4


def test_accelerate_disables_the_thread_pool(monkeypatch):
    monkeypatch.setattr(np, "show_config", lambda _: {"Build Dependencies": {"blas": {"name": "accelerate"}}})
    monkeypatch.setattr(threads, "_get_blas_controller", threads._get_blas_controller.__wrapped__)
    assert threads._get_blas_controller().lib_controllers == []
    assert threads.map_merge(lambda _: {threading.get_ident()}, set.union, range(8)) == {
        threading.get_ident()
    }
