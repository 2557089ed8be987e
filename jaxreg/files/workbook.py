"""Excel workbooks (xlsx), read a row at a time."""

import contextlib
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

import numpy as np

from jaxreg.errors import InputError
from jaxreg.files.cells import is_blank, is_number
from jaxreg.files.header import HEAD_ROWS, Row, find_heading, head, holds
from jaxreg.files.source import SAMPLE_CELLS, Block, File, Options, Source, missing_package
from jaxreg.schema import fold, listing, quoted

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    SyntaxError,
)


class Workbook(Source):
    """The table on one sheet."""

    usual_decimal = ""  # For numbers stored as text, which may come from any locale.

    def __init__(self, file: File, options: Options) -> None:
        super().__init__(file, options)
        with self._open() as book:
            declared = {sheet.title: sheet.max_row for sheet in book.worksheets}
            heads = {
                sheet.title: list(islice(_rows(sheet), HEAD_ROWS)) for sheet in book.worksheets
            }
            visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
            self.sheet = self._choose(heads, visible)
            self.declared_rows = declared[self.sheet] or 1 << 20
            rows = heads[self.sheet]
            self.check_width(max((len(cells) for _, cells in rows), default=0))
            heading = find_heading(rows, options, f"{file.name}, sheet {quoted(self.sheet)}")
            self.start = heading.start
            self.name_columns(heading.names)
            nothing = self._block([], 1.0)
            self.sample = next(self._blocks(book, keep_empty=False), nothing)
        self._refuse_bare_formulas()

    def _refuse_bare_formulas(self) -> None:
        """A program may write formulas without their values, and such a column reads as empty."""
        named = [position for position, name in enumerate(self.header) if name]
        empty = [at for at in named if all(map(is_blank, self.sample.columns[at]))]
        if not (empty and len(self.sample.lines)):
            return
        with self._open(values=False) as book:
            _, cells = next(islice(_rows(book[self.sheet]), self.sample.lines[0] - 1, None))
        for at in empty:
            # A formula that was calculated may give "" too, but only if it says so.
            if at < len(cells) and str(cells[at]).startswith("=") and '""' not in str(cells[at]):
                raise InputError(
                    f"Column {quoted(self.names[at])} of {self.file.name} holds formulas that were "
                    "never calculated. Open the workbook in a spreadsheet program and save it."
                )

    @contextlib.contextmanager
    def _open(self, values: bool = True) -> Iterator[Any]:
        try:
            import openpyxl
        except ImportError:
            raise missing_package("openpyxl", self.file) from None
        # Given a stream, openpyxl does not judge the file by its extension.
        with self.file.reading(*_DAMAGE), self.file.path.open("rb") as stream:
            if "[Content_Types].xml" not in zipfile.ZipFile(stream).namelist():
                raise InputError(
                    f"{self.file.name} is a zip archive but not an xlsx workbook. "
                    "Unpack it, or save the table as CSV or xlsx."
                )
            with warnings.catch_warnings(action="ignore"):  # They are about styles.
                book = openpyxl.load_workbook(stream, read_only=True, data_only=values)
            yield book

    def _choose(self, heads: dict[str, list[Row]], visible: list[str]) -> str:
        """The sheet that was asked for, or else the only one that holds a table."""
        if (asked := self.options.sheet) is not None:
            titles = {str(number): title for number, title in enumerate(heads, 1)}
            titles |= {fold(title): title for title in heads}
            if fold(asked) not in titles:
                raise InputError(
                    f"{self.file.name} has no sheet {quoted(asked)}. "
                    f"Its sheets are {listing(list(heads))}."
                )
            return titles[fold(asked)]

        def merit(title: str) -> tuple[bool, bool, bool]:
            rows = [cells for _, cells in head(heads[title])]
            numeric = sum(any(map(is_number, cells)) for cells in rows)
            named = any(holds(cells, self.options.expected) for cells in rows[:30])
            return named and numeric > 0, numeric > 1 and 2 * numeric >= len(rows), bool(rows)

        merits = {title: merit(title) for title in visible or heads}
        best = [title for title in merits if merits[title] == max(merits.values())]
        if len(best) > 1 and any(merits[best[0]]):
            raise InputError(
                f"{self.file.name} has tables on the sheets {listing(best)}. "
                "Choose one with --sheet."
            )
        return best[0]

    def blocks(self, numeric: Collection[int], labels: Collection[int]) -> Iterator[Block]:
        if self.sample.done == 1:  # The sample is the whole sheet, and openpyxl is slow.
            yield self.sample
            return
        with self._open() as book:
            yield from self._blocks(book, keep_empty=False)

    def verbatim_blocks(self) -> Iterator[Block]:
        with self._open() as book:
            yield from self._blocks(book, keep_empty=True)

    def _blocks(self, book: Any, keep_empty: bool) -> Iterator[Block]:
        rows = (
            (line, cells)
            for line, cells in _rows(book[self.sheet])
            if line >= self.start and (keep_empty or not all(map(is_blank, cells)))
        )
        size = SAMPLE_CELLS // len(self.names)
        while batch := list(islice(rows, size)):
            done = 1.0 if len(batch) < size else min(batch[-1][0] / self.declared_rows, 0.99)
            yield self._block(batch, done)

    def _block(self, rows: list[Row], done: float) -> Block:
        width = len(self.names)
        table = np.array([(cells + [""] * width)[:width] for _, cells in rows], object)
        lines = np.array([line for line, _ in rows], int)
        place = f"{self.file.name}, sheet {quoted(self.sheet)}, row"
        return Block(list(table.reshape(-1, width).T), lines, place, done)


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs declare a range that leaves out rows.
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = [_cell(value) for value in values]
        while cells and is_blank(cells[-1]):
            cells.pop()
        yield line, cells


def _cell(value: object) -> str | float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    return "" if value is None else str(value)
