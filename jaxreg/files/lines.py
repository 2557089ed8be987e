"""Text files as pieces that end where a row ends, and the rows in a piece."""

import bz2
import contextlib
import csv
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import charset_normalizer
import numpy as np

from jaxreg.errors import InputError
from jaxreg.files.header import HEAD_ROWS, Row
from jaxreg.files.source import MAX_LINE_BYTES, File

HEAD_BYTES = 1 << 20
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh.1AY": bz2, b"\xfd7zXZ": lzma}
_PREAMBLE = re.compile(r"(?:(?:#[# \t].*+|#|[ \t]*+)\n)*+")  # Comments and blank lines.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1250", "cp1251"]
_ENCODINGS += ["cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "cp950"]


@dataclass(frozen=True)
class Piece:
    """Whole rows as UTF-8, with every line ended by a line feed."""

    data: bytes
    first_line: int
    lines: int
    done: float


@contextlib.contextmanager
def _unpacked(file: File) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The file as it lies on disk, and its contents."""
    with file.reading(EOFError, zlib.error, lzma.LZMAError), file.path.open("rb") as raw:
        magic = raw.peek(8)
        unpacker = next((_UNPACKERS[key] for key in _UNPACKERS if re.match(key, magic)), None)
        with unpacker.open(raw) if unpacker else raw as contents:
            yield raw, contents


def detect_encoding(file: File) -> str:
    with _unpacked(file) as (_, contents):
        start = contents.read(HEAD_BYTES)
    if len(start) == HEAD_BYTES and (end := max(start.rfind(b"\n"), start.rfind(b"\r"))) > 0:
        start = start[: end + end % 2]  # Cut between characters, in UTF-16 too.
    matches = charset_normalizer.from_bytes(
        start, cp_isolation=_ENCODINGS, threshold=np.inf, preemptive_behaviour=False
    )
    if not matches:
        raise InputError(
            f"{file.name} is not text in a known encoding. Save it as CSV, xlsx or Parquet, "
            "or name its encoding with --encoding."
        )
    # A table has too few words to tell its language, so the commonest clean reading wins. Text is
    # hardly ever valid UTF-8 by chance, except for UTF-16, whose digits are half zero bytes.
    certain = "utf_8" if 4 * start.count(0) <= len(start) else None
    ranked = [
        (name != certain, round(match.chaos, 2), _ENCODINGS.index(name), name)
        for match in matches
        for name in match.could_be_from_charset
    ]
    return min(ranked)[-1]


@contextlib.contextmanager
def open_text(file: File, encoding: str) -> Iterator[tuple[IO[bytes], IO[str]]]:
    """The file as it lies on disk, and its text with any line ending read as a line feed."""
    with _unpacked(file) as (raw, contents):
        try:
            text = io.TextIOWrapper(contents, encoding)
        except LookupError:
            raise InputError(
                f"--encoding {encoding!r} is not known. Try utf-8, utf-16 or cp1252."
            ) from None
        try:
            yield raw, text
        except UnicodeError as error:
            raise InputError(
                f"{file.name} is not all in the encoding {encoding}. "
                "Name the right one with --encoding, such as --encoding cp1252."
            ) from error


def opening(file: File, encoding: str, header: int | None) -> tuple[str, int]:
    """The lines by which the file's form is judged, and the number of the first of them."""
    with open_text(file, encoding) as (_, text):
        start = (text.read(HEAD_BYTES) + text.readline(MAX_LINE_BYTES)).removeprefix("\ufeff")
    preamble = start[: next(_PREAMBLE.finditer(start)).end()].count("\n")
    skipped = header - 1 if header else max(preamble - 3, 0)  # The header may be a comment too.
    lines = start.split("\n", skipped + HEAD_ROWS)[skipped : skipped + HEAD_ROWS]
    for number, line in enumerate(lines, skipped + 1):
        if len(line) > MAX_LINE_BYTES:
            raise line_too_long(file, number)
    return "\n".join(lines), skipped + 1


def pieces(file: File, encoding: str, delimiter: str, size: int, start: int) -> Iterator[Piece]:
    """The file from line `start` on, in pieces of about `size` characters."""
    with open_text(file, encoding) as (raw, text):
        for _ in range(start - 1):
            text.readline()
        line, rest = start, b""
        while fresh := text.read(size):
            fresh += text.readline(MAX_LINE_BYTES + 1)
            fresh = fresh.removeprefix("\ufeff") if line == 1 else fresh
            data = rest + (fresh if fresh.endswith("\n") else fresh + "\n").encode()
            end = _end_of_rows(data, delimiter)
            data, rest = data[:end], data[end:]
            _check_line_lengths(data, line, file)
            lines = count(data, "\n")
            if data:
                yield Piece(data, line, lines, raw.tell() / file.size)
            line += lines
            if len(rest) > MAX_LINE_BYTES:
                break
        if rest:
            raise open_quote(file, line)


def count(data: bytes, character: str) -> int:
    """`bytes.count`, but faster and without holding the interpreter's lock."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _check_line_lengths(data: bytes, first_line: int, file: File) -> None:
    start = 0
    while start < len(data):
        end = data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            raise line_too_long(file, first_line + data.count(b"\n", 0, start))
        start = end + 1


def _end_of_rows(data: bytes, delimiter: str) -> int:
    """Where the last whole row ends. A line feed between quotes does not end a row."""
    if b'"' not in data or count(data, '"') % 2 == 0:
        return len(data)
    # Only a quote at the start of a cell opens one: the inches in 5'10" do not.
    marks = r" \t" if delimiter == " " else re.escape(delimiter)
    cell = rf' *+(?:"(?:[^"]++|"")*+"|(?!"))[^{marks}\n]*+'
    rows = re.match(rf"(?:{cell}(?:[{marks}]{cell})*+\n)*+".encode(), data)
    return rows.end() if rows else 0


def split_rows(text: str, delimiter: str, first_line: int, file: File) -> Iterator[Row]:
    """The rows of some text. A delimiter of " " stands for any run of spaces and tabs."""
    lines = text.removesuffix("\n").split("\n")
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    read = 0
    try:
        for cells in reader:
            yield first_line + read, cells
            read = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{file.name}, line {first_line + read}: a cell is longer than the limit of "
            f"{csv.field_size_limit():,} characters. Shorten it, or close its quote."
        ) from error


def line_too_long(file: File, line: int) -> InputError:
    return InputError(
        f"{file.name}, line {line}: the line is longer than the limit of {MAX_LINE_BYTES:,} bytes. "
        "Check that the file is a table with one row to a line."
    )


def open_quote(file: File, line: int) -> InputError:
    return InputError(
        f'{file.name}, line {line}: a quote (") opens a cell and is not closed in that row. '
        "Close or remove it."
    )
