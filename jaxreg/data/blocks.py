"""Folds a kernel over blocks of rows, wherever the rows live, without ever copying them whole."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.data.arrays import Chunk
from jaxreg.data.threads import even_slices, in_threads, threads_for

T = TypeVar("T")

FEW_COLUMNS = 6  # up to this width, products of whole columns beat BLAS's matrix kernels
_HOST_BLOCK = 2**17  # numbers; a block stays in the cache between its passes
_DEVICE_BLOCK = 2**26


def fold(
    kernel: Callable[..., Any],
    combine: Callable[[Any, Any], Any],
    chunk: Chunk,
    shift: np.ndarray,
    *arguments: Any,
    by_columns: bool = False,
) -> Any:
    """Combine `kernel(table, weights, *arguments)` over float64 blocks of [1, X, y] - shift.

    `by_columns` lays host blocks out column by column, for kernels that work that way.
    """
    if isinstance(chunk.X, jax.Array):
        rows = max(_DEVICE_BLOCK // len(shift), 1)
        results = [
            _device_block(kernel, min(rows, chunk.size - start), start, chunk, shift, *arguments)
            for start in range(0, chunk.size, rows)
        ]
        return functools.reduce(combine, jax.device_get(results))

    width = len(shift)
    # A kernel's result may be width x width, so a block must be well taller than that.
    blocks = -(-chunk.size // max(_HOST_BLOCK // width, 3 * width))
    threads = threads_for(blocks)
    by_columns |= width <= FEW_COLUMNS or chunk.X.flags.f_contiguous
    rows = -(-chunk.size // (-(-blocks // threads) * threads))  # as many for each thread

    def fold_span(starts: Iterator[int]) -> Any:
        buffer = np.ones((rows, width), order="F" if by_columns else "C")

        def run(start: int) -> Any:
            X, y, weights = chunk.take(slice(start, start + rows))
            table = buffer[: len(X)]
            np.subtract(X, shift[1:-1], out=table[:, 1:-1])
            np.subtract(y, shift[-1], out=table[:, -1])
            return kernel(table, weights, *arguments)

        return functools.reduce(combine, map(run, starts))

    return functools.reduce(combine, in_threads(fold_span, range(0, chunk.size, rows)))


def on_each_device(
    work: Callable[[Chunk], T], chunk: Chunk, devices: Sequence[Any] | None
) -> list[T]:
    """Apply `work`, side by side, to the rows on each of `devices` or else wherever they lie."""
    if devices is None and not isinstance(chunk.X, jax.Array):
        return [work(chunk)]
    pieces = [p for p in (spread(chunk, devices) if devices else shards_of(chunk)) if p.size]
    with ThreadPoolExecutor(len(pieces)) as pool:
        return list(pool.map(in_float64(work), pieces))


def in_float64(work: Callable[..., T]) -> Callable[..., T]:
    """For use in another thread, which does not inherit the caller's setting."""

    def run(*arguments: Any) -> T:
        with jax.enable_x64(True):
            return work(*arguments)

    return run


def shards_of(chunk: Chunk) -> Iterator[Chunk]:
    """The rows that each device already holds, in order, with their targets and weights."""
    shards = [shard for shard in chunk.X.addressable_shards if shard.replica_id == 0]
    if any(shard.data.shape[1] != chunk.X.shape[1] for shard in shards):  # split by columns
        yield jax.device_put(chunk, shards[0].device)
        return
    for shard in sorted(shards, key=lambda shard: shard.index[0].start or 0):
        columns = [_rows_of(column, shard.index[0]) for column in chunk[1:]]
        yield Chunk(shard.data, *jax.device_put(columns, shard.device))


def spread(chunk: Chunk, devices: Sequence[Any]) -> list[Chunk]:
    """One run of consecutive rows per device. Rows that are already so placed do not move."""
    if isinstance(chunk.X, jax.Array):
        shards = list(shards_of(chunk))
        if [shard.X.device for shard in shards] == list(devices):
            return shards
    spans = even_slices(chunk.size, len(devices))
    return [jax.device_put(chunk.take(s), device) for s, device in zip(spans, devices, strict=True)]


def _rows_of(column: Any, rows: slice) -> Any:
    if column is None or rows == slice(None):
        return column
    shards = getattr(column, "addressable_shards", ())
    held = [shard.data for shard in shards if shard.index[0] == rows]
    return held[0] if held else np.asarray(column)[rows]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _device_block(
    kernel: Callable[..., Any], rows: int, start: int, chunk: Chunk, shift: Any, *arguments: Any
) -> Any:
    X, y, weights = jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, start, rows), chunk)
    table = jnp.column_stack([jnp.ones(rows), X - shift[1:-1], y - shift[-1]])
    return kernel(table, weights, *arguments)
