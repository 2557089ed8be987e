"""Who uses the host's cores: our threads, or those of BLAS."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_MOST_THREADS = 8
_BLAS_LIMIT_LOCK = threading.Lock()


def in_threads(work: Callable[[Iterator[int]], Any], starts: range) -> list[Any]:
    """Share `starts` out among threads. BLAS's own threads gain nothing on narrow blocks."""

    abandoned = threading.Event()

    def quiet_work(span: range) -> Any:
        with np.errstate(all="ignore"):  # callers check what comes back, and name the row
            return work(start for start in span if not abandoned.is_set())

    threads = threads_for(len(starts))
    if threads == 1:
        return [quiet_work(starts)]
    spans = [starts[span] for span in even_slices(len(starts), threads)]
    with _BLAS_LIMIT_LOCK, _blas().limit(limits=max(1, _usable_cores() // _MOST_THREADS)):
        pool = ThreadPoolExecutor(threads)
        try:
            return list(pool.map(quiet_work, spans))
        finally:
            abandoned.set()  # so that Ctrl-C does not wait for the rest of the pass
            pool.shutdown()


@contextlib.contextmanager
def without_waking_blas(size: int) -> Iterator[None]:
    """For work on a size x size matrix. Once woken, BLAS's threads spin for 0.1 s, on our cores."""
    if not 16 < size < 512:  # a smaller one does not wake them, and a larger one repays it
        yield
        return
    with _BLAS_LIMIT_LOCK, _blas().limit(limits=1):
        yield


def even_slices(count: int, parts: int) -> list[slice]:
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def threads_for(blocks: int) -> int:
    return max(1, min(_usable_cores(), _MOST_THREADS, blocks // 2))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
