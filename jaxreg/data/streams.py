"""Reshaping and prefetching streams of chunks."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from jaxreg.data.arrays import Chunk
from jaxreg.data.blocks import in_float64

T = TypeVar("T")

_SMALL_CHUNK = 2**17  # numbers


def concatenate(chunks: list[Chunk]) -> Chunk:
    return chunks[0] if len(chunks) == 1 else jax.tree.map(lambda *a: np.concatenate(a), *chunks)


def owned(chunk: Chunk) -> Chunk:
    """A copy, since a generator may refill the same buffer for its next chunk."""
    return jax.tree.map(np.array, chunk)


def gathered(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The same rows with small chunks joined, so that per-chunk costs stay small."""
    waiting: list[Chunk] = []
    rows = 0
    for chunk in chunks:
        width = chunk.X.shape[1]
        enough = max(_SMALL_CHUNK // max(width, 1), 4 * width)
        if waiting and (chunk.size >= enough or rows >= enough or waiting[0].X.shape[1] != width):
            yield concatenate(waiting)
            waiting, rows = [], 0
        if chunk.size >= enough:
            yield chunk
        else:
            waiting.append(owned(chunk))
            rows += chunk.size
    if waiting:
        yield concatenate(waiting)


def read_ahead(items: Iterable[T]) -> Iterator[T]:
    """Make each item in a second thread while the caller works on the one before."""
    iterator, end = iter(items), object()
    fetch: Any = in_float64(lambda: next(iterator, end))
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(fetch)
        while (item := pending.result()) is not end:
            pending = pool.submit(fetch)
            yield item
