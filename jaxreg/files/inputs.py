"""Reads the rows that a saved model is to predict."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxreg.errors import InputError
from jaxreg.files.cells import is_blank
from jaxreg.files.formats import Paths, as_texts, find_files, open_source
from jaxreg.files.source import BLOCK_CELLS, Block, Options, Source
from jaxreg.schema import Schema, find_columns, fold, listing


def read_inputs(
    source: Paths,
    schema: Schema,
    *,
    na: str | float | Iterable[str | float] = (),
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
    progress: Callable[[float], None] | None = None,
) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Yield a table's cells as text, and their features under `schema`, a chunk at a time.

    Every row keeps its place: a missing cell is NaN in X. There is always at least
    one chunk, so that the columns' names are known. The options are those of `read_table`.
    """
    schema = replace(schema, na=schema.na + as_texts(na))
    wanted = tuple(column.name for column in schema.columns)
    options = Options(schema.na, encoding, delimiter, decimal, header, sheet, wanted)
    files = find_files(source)
    step = max(4 * BLOCK_CELLS // max(len(schema.feature_names), 1), 1)
    first = open_source(files[0], options)
    for count, file in enumerate(files):
        table = open_source(file, options) if count else first
        positions = find_columns(wanted, table.names, file.name)
        order: Iterable[int] = range(len(first.names))
        if table.names != first.names:
            known = set(map(fold, first.names))
            if extra := [name for name in table.names if fold(name) not in known]:
                raise InputError(
                    f"{file.name} has columns that {first.file.name} lacks ({listing(extra)}), so "
                    "their rows do not fit one table. Take the files one at a time."
                )
            order = find_columns(first.names, table.names, file.name)
        for block in _without_empty_end(table):
            for start in range(0, max(len(block.lines), 1), step):
                part = block.part(slice(start, start + step))
                cells = [
                    table.numbers(part, at) if column.levels is None else part.columns[at]
                    for at, column in zip(positions, schema.columns, strict=True)
                ]
                texts = np.array([[*map(str, part.columns[at])] for at in order], object).T
                frame = pd.DataFrame(texts, columns=first.header, dtype=object)
                yield frame, schema.encode_cells(cells, len(frame), part.where)
            if progress:
                progress((count + block.done) / len(files))


def _without_empty_end(source: Source) -> Iterator[Block]:
    """The blocks, less the empty rows that spreadsheets leave below a table."""
    held: list[Block] = []
    any_rows = False
    for block in source.verbatim_blocks():
        end = len(block.lines)
        while end and all(is_blank(column[end - 1]) for column in block.columns):
            end -= 1
        if end:
            yield from [*held, block.part(slice(end))]
            held, any_rows = [], True
        if end < len(block.lines):
            held.append(block.part(slice(end, None)))
    if not any_rows:
        yield source.sample.part(slice(0))
