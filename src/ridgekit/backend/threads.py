"""Map-reduce on a thread pool.

BLAS threads barely accelerate the cross-products of a few hundred columns, so each thread processes its own
chunks while BLAS is limited to one thread. The thread count is the one that BLAS was configured to use.

The limit is process-wide in some libraries, but thread-local in MKL and in those built on OpenMP, so every
thread sets it. Apple's Accelerate cannot be limited this way, and keeps its own threads.
"""

import math
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from functools import cache, reduce
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from ridgekit.backend.arrays import ROW_ALIGNMENT, split_range
from ridgekit.errors import NotAvailableError

Item = TypeVar("Item")
Result = TypeVar("Result")

CACHE_ELEMENTS = 2**19
"""The number of float64 elements that fit in a core's cache. Larger arrays are chunked across threads."""

DEVICE_CHUNK_ELEMENTS = 2**26
"""The size of a chunk on a device, which is large enough to hide the latency of its operations."""

LARGE_DIMENSION = 1024
"""From this dimension of a Gram matrix, parallelism is left to BLAS and LAPACK."""

_MAX_SERIAL_MULTIPLICATIONS = 2**28
"""Up to this many multiplications, BLAS threads save less time than they then spend spin-waiting."""

_BLAS_LIMIT_LOCK = threading.Lock()
_THREAD_STATE = threading.local()
_POLARS_PROCESS: dict[str, int] = {}
"""The id of the first process in which this package ran polars."""


def register_polars_use() -> bool:
    """Record that polars may start its threads. Return False in a process forked after an earlier call."""
    return _POLARS_PROCESS.setdefault("id", os.getpid()) == os.getpid()


def check_not_forked() -> None:
    """Raise in a process forked after polars ran: its threads do not survive a fork, so it would deadlock."""
    if not register_polars_use():
        raise NotAvailableError(
            "This process was forked after its parent had run polars, so it cannot read a file, an Arrow "
            "table, a lazy query, or text that polars must convert. Start the workers with "
            'multiprocessing.get_context("spawn").'
        )


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    import_module("scipy.linalg")  # it may bundle a second BLAS, and only loaded libraries are detected
    # If NumPy uses Accelerate, another package may have loaded a BLAS whose limit has no effect on NumPy.
    blas_name = np.show_config("dicts").get("Build Dependencies", {}).get("blas", {}).get("name")
    return ThreadpoolController().select(user_api=[] if blas_name == "accelerate" else "blas")


@contextmanager
def _allocate_threads(max_threads: int) -> Iterator[int]:
    """Yield the number of threads to run. The BLAS limit may be process-wide, so it is set under a lock."""
    if max_threads < 2 or not _BLAS_LIMIT_LOCK.acquire(blocking=False):
        yield min(max_threads, getattr(_THREAD_STATE, "core_count", 1))
        return
    try:
        core_count = min((blas.num_threads for blas in _get_blas_controller().lib_controllers), default=1)
        if core_count < 2 or 2 * max_threads < core_count:
            yield 1
        else:
            with _get_blas_controller().limit(limits=1):
                yield min(core_count, max_threads)
    finally:
        _BLAS_LIMIT_LOCK.release()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread across several `map_merge` calls. Its threads spin-wait after each product."""
    previous_count = getattr(_THREAD_STATE, "core_count", 1)
    with _allocate_threads(1024) as _THREAD_STATE.core_count:
        try:
            yield
        finally:
            _THREAD_STATE.core_count = previous_count


def limit_blas_between_passes(
    row_count: int, column_count: int, target_count: int
) -> AbstractContextManager[None]:
    """Return a context that limits BLAS to one thread if passes are threaded and the factorization is small.

    A woken BLAS thread would spin-wait for 0.1 s, and occupy a core during the next pass over the rows, in
    this fit or the next. Data that fits in the cache uses no thread pool, so it skips the limit.
    """
    min_dimension = min(row_count, column_count)
    multiplications = min_dimension * (min_dimension**2 + 4 * column_count * target_count)
    needs_limit = row_count * column_count > CACHE_ELEMENTS and multiplications <= _MAX_SERIAL_MULTIPLICATIONS
    return limit_blas_threads() if needs_limit else nullcontext()


def map_merge(
    function: Callable[[Item], Result],
    merge: Callable[[Result, Result], Result],
    items: Sequence[Item],
    max_threads: int = 64,
) -> Result:
    """Merge function(item) over `items`, in order. An exception or an interrupt stops every thread."""
    with _allocate_threads(min(max_threads, len(items))) as thread_count:
        if thread_count == 1:
            return reduce(merge, map(function, items))
        from concurrent.futures import ThreadPoolExecutor

        stop_event = threading.Event()

        def process_slice(item_slice: slice) -> Result:
            head, *tail = items[item_slice]
            with _get_blas_controller().limit(limits=1):
                result = function(head)
                for item in tail:
                    if stop_event.is_set():
                        break
                    result = merge(result, function(item))
            return result

        # The calling thread takes the last and longest slice, since only it can dispatch to idle cores.
        *worker_slices, caller_slice = split_range(len(items), -(-len(items) // thread_count))
        with ThreadPoolExecutor(len(worker_slices)) as pool:
            try:
                # The context carries NumPy's error settings.
                futures = [pool.submit(copy_context().run, process_slice, s) for s in worker_slices]
                caller_result = process_slice(caller_slice)
                return reduce(merge, [*(future.result() for future in futures), caller_result])
            finally:
                stop_event.set()


def choose_max_threads(dimension: int) -> int:
    """Return the thread limit when each thread accumulates its own dimension × dimension matrix."""
    return 1 if dimension >= LARGE_DIMENSION else max(2**23 // dimension**2, 2)


def choose_chunk_size(count: int, nominal_size: int) -> int:
    """Return a size near `nominal_size` that splits `count` into an even number of chunks, for balance."""
    chunk_count = 2 * math.ceil(count / nominal_size / 2)
    return (
        math.ceil(count / chunk_count) + ROW_ALIGNMENT
        if 8 * ROW_ALIGNMENT <= nominal_size < count
        else nominal_size
    )


def add_itemwise(totals: Sequence[Any], increments: Sequence[Any]) -> list[Any]:
    """Add two sequences of arrays (or of lists) item by item, overwriting the items of `totals`."""
    return list(map(operator.iadd, totals, increments))
