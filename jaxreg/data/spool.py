"""Rows on disk, read back a bounded chunk at a time, in order or well shuffled."""

import tempfile
import weakref
from collections.abc import Callable, Iterator

import numpy as np

from jaxreg.data.arrays import Chunk
from jaxreg.data.source import Source
from jaxreg.errors import InputError

Reader = Callable[[np.ndarray], Chunk]

_STRATA = 1024


def reader_of(source: Source) -> Reader:
    """Random access to the rows. A stream is copied once to a nameless temporary file."""
    if source.whole is not None:
        return source.whole.take
    rows, features = source.shape
    file = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the reader
    columns = 0

    def read(indices: np.ndarray) -> Chunk:
        # Mapped afresh each time, so that pages already read do not stay resident.
        table = np.memmap(file, np.float64, "r", shape=(rows, columns)).take(indices, axis=0)
        return Chunk(table[:, :features], *table[:, features:].T)

    weakref.finalize(read, file.close)
    for chunk in source.chunks():
        table = np.column_stack([np.asarray(a, np.float64) for a in chunk if a is not None])
        columns = table.shape[1]
        try:
            file.write(np.ascontiguousarray(table).data)
            file.flush()
        except OSError as error:
            raise InputError(
                f"Training on this stream needs {8e-9 * rows * columns:.1f} GB in "
                f"{tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with room."
            ) from None
    return read


def in_order(count: int, chunk_rows: int) -> Iterator[np.ndarray]:
    for start in range(0, count, chunk_rows):
        yield np.arange(start, min(start + chunk_rows, count))


def shuffled(count: int, chunk_rows: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Every row once, in chunks that each take one run of rows from every part of the file.

    Runs keep reads sequential, and drawing from every part makes a chunk of a sorted file look
    like the whole. The rows within a chunk are left in order, for the caller to shuffle.
    """
    run = max(1, chunk_rows // _STRATA)
    chunks = -(-count // (run * _STRATA))
    runs = random.permuted(np.arange(_STRATA * chunks).reshape(_STRATA, chunks), axis=1)
    waiting = np.zeros(0, int)
    for starts in runs.T * run:
        indices = (starts[:, None] + np.arange(run)).ravel()
        waiting = np.append(waiting, indices[indices < count])
        while len(waiting) >= chunk_rows:
            # What is left over must be a fair sample too, not the end of the file.
            random.shuffle(waiting)
            yield np.sort(waiting[:chunk_rows])
            waiting = waiting[chunk_rows:]
    if len(waiting):
        yield waiting


def drawn(count: int, chunk_rows: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """`count` independent draws."""
    for indices in in_order(count, chunk_rows):
        yield np.sort(random.integers(count, size=len(indices)))
