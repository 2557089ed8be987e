"""Parquet files, read in batches."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from jaxreg.files.header import name_of
from jaxreg.files.source import (
    BLOCK_CELLS,
    SAMPLE_CELLS,
    Block,
    File,
    Options,
    Source,
    missing_package,
)


class Parquet(Source):
    """A Parquet file. Columns that are not numeric are judged as their text would be."""

    def __init__(self, file: File, options: Options) -> None:
        super().__init__(file, options)
        try:
            import pyarrow.parquet
        except ImportError:
            raise missing_package("pyarrow", file) from None
        with file.reading(pyarrow.ArrowException), file.path.open("rb") as stream:
            schema = pyarrow.parquet.read_schema(stream)
        # pandas stores its index last, where it would be taken for the target.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self._order = sorted(range(len(schema)), key=lambda at: schema.names[at] not in index)
        names = [schema.names[at] for at in self._order]
        self.name_columns([name_of(name) for name in names])
        nothing = Block([np.empty(0)] * len(names), np.empty(0, int), "")
        everything = range(len(names))
        self.sample = next(self._blocks(SAMPLE_CELLS, everything, ()), nothing)

    def blocks(self, numeric: Collection[int], labels: Collection[int]) -> Iterator[Block]:
        return self._blocks(2 * BLOCK_CELLS, set(numeric), set(labels))

    def verbatim_blocks(self) -> Iterator[Block]:
        return self._blocks(BLOCK_CELLS // 4, (), range(len(self.names)))

    def _blocks(
        self, cells: int, numeric: Collection[int], labels: Collection[int]
    ) -> Iterator[Block]:
        import pyarrow.parquet

        with self.file.reading(pyarrow.ArrowException), self.file.path.open("rb") as stream:
            # Buffered, so that a huge row group is not held whole.
            reader = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            read = 0
            for batch in reader.iter_batches(max(cells // max(len(self.names), 1), 100)):
                unread = np.broadcast_to(np.nan, len(batch))
                columns = [
                    _cells(array, at in numeric) if at in numeric or at in labels else unread
                    for at, array in enumerate(map(batch.column, self._order))
                ]
                rows = read + 1 + np.arange(len(batch))
                read += len(batch)
                yield Block(
                    columns, rows, f"{self.file.name}, row", read / reader.metadata.num_rows
                )


def _cells(array: Any, as_floats: bool) -> np.ndarray:
    """Floats where they are wanted and stored; else each value as a Python number or as text."""
    from pyarrow import types

    if as_floats and (types.is_integer(array.type) or types.is_floating(array.type)):
        return array.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    values = ["" if value is None else value for value in array.to_pylist()]
    return np.array([cell if type(cell) in (int, float) else str(cell) for cell in values], object)
