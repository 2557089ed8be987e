"""Finds the character that separates a text file's cells."""

import contextlib
from collections import Counter
from collections.abc import Collection

from jaxreg.errors import InputError
from jaxreg.files.cells import is_missing, is_number
from jaxreg.files.header import Row, head, holds
from jaxreg.files.lines import split_rows
from jaxreg.files.source import File, Options

_CANDIDATES = "\t;|, "  # In order of preference: a comma or a space may well be inside a cell.
_BY_NAME = {"tab": "\t", r"\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_CELLS_JUDGED = 30


def find_delimiter(text: str, options: Options, file: File) -> str:
    """The user's delimiter, or else the one under which the text looks most like a table."""
    if options.delimiter is not None:
        delimiter = _BY_NAME.get(options.delimiter.lower(), options.delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
            raise InputError(
                f"--delimiter must be one character, 'tab' or 'space', but is {delimiter!r}."
            )
        return delimiter
    merits = {}
    for delimiter in _CANDIDATES:
        if delimiter in text or delimiter == ";" or (delimiter == " " and "\t" in text):
            with contextlib.suppress(InputError):  # A wrong delimiter can make one huge cell.
                rows = head(list(split_rows(text, delimiter, 1, file)))
                merits[delimiter] = _merit(rows, delimiter, options.expected)
    return max(merits, key=merits.__getitem__, default=",")


def _merit(rows: list[Row], delimiter: str, expected: Collection[str]) -> tuple[float, ...]:
    """The signs of a table, from the strongest to the weakest."""
    if not rows:
        return ()
    judged = [
        (len(cells), [is_number(cell) for cell in cells[:_CELLS_JUDGED] if not is_missing(cell)])
        for _, cells in rows
    ]
    body = [row for row in judged if any(row[1])] or judged
    width, count = Counter(length for length, _ in body).most_common(1)[0]
    numbers = [number for length, row in body if length == width for number in row]
    share = sum(numbers) / max(len(numbers), 1)
    regular = sum(length == width for length, _ in judged[len(judged) // 2 :])
    has_header = any(length == width and not any(row) for length, row in judged)
    # Under a header of one word, 1,5 is one number rather than two.
    lone = width == 1 and not any(mark in rows[0][1][0] for mark in _CANDIDATES)
    return (
        2 * count >= len(body) and 4 * regular >= len(judged) // 2,
        any(holds(cells, expected) for _, cells in rows[:30]),
        share > 0 and has_header and width > 1,
        share > 0 and has_header and lone,
        width > 1 and (share > 0 or delimiter != " "),
        share == 1,
        share > 0,
        count == len(body),
        delimiter != " ",
        share,
    )
