"""CSV, TSV and whitespace-separated text.

Each piece of the file goes to pandas' C parser, on a few threads. That parser pads short rows and
knows no line numbers, so a piece with anything irregular is read again, row by row.
"""

import io
import os
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

from jaxreg.errors import InputError
from jaxreg.files import lines
from jaxreg.files.cells import commonest, is_blank, is_number
from jaxreg.files.delimiter import find_delimiter
from jaxreg.files.header import Row, find_heading
from jaxreg.files.lines import Piece
from jaxreg.files.source import Block, File, Options, Source
from jaxreg.schema import MISSING_NUMBERS, quoted

PIECE_BYTES = 4 << 20
_BYTES_PER_COLUMN = 2048  # pandas has a cost per column and piece, so wide files get large pieces.
_THREADS = min(os.cpu_count() or 1, 4)
_MISSING = {form(text) for text in MISSING_NUMBERS for form in (str, str.upper, str.title)} | {
    "NaN"
}


class Delimited(Source):
    """A text file with one row to a line."""

    def __init__(self, file: File, options: Options) -> None:
        super().__init__(file, options)
        self.encoding = options.encoding or lines.detect_encoding(file)
        text, top = lines.opening(file, self.encoding, options.header)
        self.delimiter = find_delimiter(text, options, file)
        rows = list(lines.split_rows(text, self.delimiter, top, file))
        self.check_width(max(len(cells) for _, cells in rows))
        heading = find_heading(rows, options, file.name)
        self.start = next((line for line, _ in rows if line >= heading.start), heading.start)
        body = [cells for line, cells in rows if line >= self.start]
        first = next(self._pieces(lines.HEAD_BYTES), Piece(b"", self.start, 0, 1.0))
        self._align(heading.names, body, starts_quoted=first.data.startswith(b'"'))
        self.sample = self._row_by_row(first)
        self.usual_decimal = self._usual_decimal()

    def _align(self, names: list[str], rows: list[list[str]], starts_quoted: bool) -> None:
        """Put the names over the data's columns, and settle how many cells a row may have."""
        rows = body = [cells for cells in rows if not all(map(is_blank, cells))]
        width = Counter(map(len, body)).most_common(1)[0][0] if body else len(names)
        body = [cells for cells in body if len(cells) == width]
        if names[0] == "#" and len(names) == width + 1:  # As NumPy's savetxt writes a header.
            names = names[1:]
        names = [names[0].removeprefix("# "), *names[1:]]
        if len(names) == width - 1 and not all(is_blank(cells[-1]) for cells in body):
            # R names no index. A number that is not in quotes could be half of a split cell.
            labels = self.delimiter == " " or starts_quoted or not is_number(body[0][0])
            counts = all(cells[0] == str(row) for row, cells in enumerate(body, 1))
            labels |= counts and self.delimiter != ","
            if labels and len({cells[0] for cells in body}) == len(rows) > 1:
                names = ["", *names]
        self.widths = {len(names)}
        while not names[-1] and len(names) > 1 and self._unused(body, len(names) - 1):
            names = names[:-1]
        self.widths |= {max(width, len(names))}
        self.name_columns(names)

    @staticmethod
    def _unused(body: list[list[str]], position: int) -> bool:
        filled = sum(
            not is_blank(cell) for cells in body for cell in cells[position : position + 1]
        )
        return 2 * filled <= len(body)

    def _usual_decimal(self) -> str:
        """The mark to assume if no cell shows it, or "" if 1.234 may well mean a thousand."""
        if self.delimiter == ";":
            return ""
        pairs = zip(self.sample.columns, self.surveys, strict=True)
        numeric = [(cells, survey) for cells, survey in pairs if survey.kind == "number"]
        if any(survey.decimal for _, survey in numeric):
            return "."
        dotted = [[cell for cell in cells if "." in cell] for cells, _ in numeric]
        for (cells, survey), fractions in zip(numeric, dotted, strict=True):
            # A program that prints three decimals prints them in every cell, and one that prints
            # only as many as it needs ends none with 0.
            mixed = fractions and any(map(str.isdecimal, cells))
            zeros = [cell.rstrip().endswith("0") for cell in fractions]
            if self.delimiter == ",":
                doubtful = mixed and any(zeros)
            else:
                all_round = fractions and all(zeros) and not (len(dotted) > 1 and all(dotted))
                doubtful = mixed or all_round or "," in "".join(cells)
            if doubtful or (fractions and survey.currency):
                return ""
        return "."

    def blocks(self, numeric: Collection[int], labels: Collection[int]) -> Iterator[Block]:
        plain = [position for position in numeric if self.surveys[position].plain]
        decimal = commonest(Counter(self.notations[position].decimal for position in plain))
        floats = {position for position in plain if self.notations[position].decimal == decimal}
        texts = {*numeric, *labels} - floats
        # With no mark known, one that never occurs leaves each 1.234 to be judged row by row.
        read = partial(self._read, floats=floats, texts=texts, decimal=decimal or "\x01")
        # Once it has freed a block this large, glibc reuses the parser's buffers rather than
        # mapping them afresh for each piece, which took a quarter of the time.
        np.empty(30 << 20, np.uint8)
        return _map_ahead(read, self._pieces(max(PIECE_BYTES, _BYTES_PER_COLUMN * len(self.names))))

    def verbatim_blocks(self) -> Iterator[Block]:
        return (self._row_by_row(piece, True) for piece in self._pieces(PIECE_BYTES // 4))

    def _pieces(self, size: int) -> Iterator[Piece]:
        return lines.pieces(self.file, self.encoding, self.delimiter, size, self.start)

    def _read(self, piece: Piece, floats: set[int], texts: set[int], decimal: str) -> Block:
        keeps_text = texts or max(self.widths) > len(self.names)  # Else one list is quicker.
        try:
            frame = pd.read_csv(
                io.BytesIO(piece.data),
                sep=r"\s+" if self.delimiter == " " else self.delimiter,
                decimal=decimal,
                header=None,
                skipinitialspace=b" " in piece.data,  # It slows the parser by a third.
                dtype=dict.fromkeys(texts, object),
                keep_default_na=False,
                na_values=dict.fromkeys(floats, _MISSING) if keeps_text else _MISSING,
                low_memory=False,
            )
        except (ValueError, IndexError, OverflowError):
            return self._row_by_row(piece)
        columns = [series.to_numpy() for _, series in frame.items()]
        if not self._is_regular(piece, columns, floats):
            return self._row_by_row(piece)
        for position in floats:
            columns[position] = columns[position].astype(np.float64, copy=False)
        return self._block(
            columns[: len(self.names)], piece.first_line + np.arange(piece.lines), piece
        )

    def _is_regular(self, piece: Piece, columns: list[np.ndarray], floats: set[int]) -> bool:
        """Whether the C parser met only full rows, one to a line, with numbers where due."""
        width = len(self.names)
        if len(columns) not in self.widths or len(columns[0]) != piece.lines or 0 in piece.data:
            return False
        if any(columns[position].dtype.kind not in "iuf" for position in floats):
            return False
        if not all(_gaps(column).all() for column in columns[width:]):
            return False
        if not _gaps(columns[-1]).any():
            return True
        # A gap in the last column may be a short row that was padded, or part of an empty row.
        if np.logical_and.reduce([_gaps(column) for column in columns]).any():
            return False
        if self.delimiter != " " and b'"' not in piece.data:
            return lines.count(piece.data, self.delimiter) == piece.lines * (len(columns) - 1)
        return all(len(cells) in self.widths for _, cells in self._rows(piece))

    def _rows(self, piece: Piece) -> Iterator[Row]:
        return lines.split_rows(piece.data.decode(), self.delimiter, piece.first_line, self.file)

    def _row_by_row(self, piece: Piece, keep_empty: bool = False) -> Block:
        width = len(self.names)
        table: list[str] = []
        numbers = []
        for line, cells in self._rows(piece):
            text = "".join(cells)
            if not text.strip() or text.startswith("```"):
                if not (keep_empty and max(len(cells), 1) >= width and not text.strip()):
                    continue
                cells = [""] * width
            elif len(cells) not in self.widths or (cells[width:] and cells[width].strip()):
                raise self._ragged(line, cells)
            elif "\n" in text and self._swallows_rows(cells):
                raise lines.open_quote(self.file, line)
            table += cells[:width]
            numbers.append(line)
        columns = list(np.array(table, object).reshape(-1, width).T)
        return self._block(columns, np.array(numbers, int), piece)

    def _swallows_rows(self, cells: list[str]) -> bool:
        """Whether a cell of many lines is really rows that lie between two stray quotes."""
        marks = len(self.names) - 1
        return self.delimiter != " " and any(
            marks
            and cell.count(self.delimiter) == marks * cell.count("\n")
            and any(map(is_number, cell.partition("\n")[2].split(self.delimiter)))
            for cell in cells
            if "\n" in cell
        )

    def _block(self, columns: list[np.ndarray], numbers: np.ndarray, piece: Piece) -> Block:
        return Block(columns, numbers, f"{self.file.name}, line", piece.done)

    def _ragged(self, line: int, cells: list[str]) -> InputError:
        count = len(cells)
        if count in self.widths:
            count = max(at + 1 for at, cell in enumerate(cells) if not is_blank(cell))
        return InputError(
            f"{self.file.name}, line {line}: the row {quoted(self.delimiter.join(cells))} has "
            f"{count} cell{'s' * (count != 1)}, but the table has {len(self.names)} columns. "
            "Correct or remove the row, and put quotes around a cell that holds the delimiter. "
            "If the file's form was misjudged, pass --delimiter or --header."
        )


def _gaps(column: np.ndarray) -> np.ndarray:
    return pd.isna(column) | (column == "") if column.dtype == object else pd.isna(column)


def _map_ahead(read: Callable[[Piece], Block], pieces: Iterable[Piece]) -> Iterator[Block]:
    """`map` on threads. Unlike the executor's own, it reads only a few pieces ahead."""
    with ThreadPoolExecutor(_THREADS) as pool:
        pending: deque[Future[Block]] = deque()
        for piece in pieces:
            pending.append(pool.submit(read, piece))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
