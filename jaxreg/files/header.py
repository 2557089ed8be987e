"""Finds the header among a file's first rows, below any titles, or finds that there is none."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from jaxreg.errors import InputError
from jaxreg.files.cells import is_blank, is_missing, is_number, readings
from jaxreg.files.source import Options
from jaxreg.schema import fold, listing, tidy

Row = tuple[int, list]  # The line on which it starts, and its cells.
HEAD_ROWS = 200
_HEAD_CELLS = 5_000
_YEAR = re.compile(r"(19|20)\d\d")
_PLACEHOLDER = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")


@dataclass(frozen=True)
class Heading:
    """The names ("" where a column has none) and the line on which the data starts."""

    names: list[str]
    start: int


@dataclass(frozen=True)
class _Shape:
    """A row, reduced to the positions of its numbers and of its words."""

    line: int
    cells: list
    numbers: frozenset[int]
    words: frozenset[int]


def head(rows: Sequence[Row]) -> list[Row]:
    """The first rows that are not empty: many if they are short, and a few if they are long."""
    filled = [row for row in rows[:HEAD_ROWS] if not all(map(is_blank, row[1]))]
    widest = max((len(cells) for _, cells in filled), default=1)
    return filled[: max(12, _HEAD_CELLS // widest)]


def holds(cells: list, names: Collection[str]) -> bool:
    """Whether the row holds all of these names, and there is at least one."""
    return bool(names) and set(map(fold, names)) <= set(map(fold, cells))


def find_heading(rows: Sequence[Row], options: Options, file: str) -> Heading:
    """Locate the header by contrast: it has words in the columns that otherwise hold numbers."""
    shapes = [_shape(line, cells, options.na) for line, cells in head(rows)]
    if not shapes and not options.header:
        raise InputError(f"{file} is empty. Check that it was saved or exported in full.")
    body = [row for row in shapes if row.numbers] or shapes[-1:]
    numbers = Counter(position for row in body for position in row.numbers)
    words = Counter(position for row in body for position in row.words)
    numeric = {position for position in numbers if numbers[position] >= words[position]}
    used = {position for position, count in (numbers + words).items() if 2 * count >= len(body)}

    if options.header:
        return _stated_heading(shapes, numeric, options.header, file)
    data = next((row for row in shapes if 2 * len(row.numbers & numeric) > len(numeric)), body[0])
    above = [row for row in shapes if row.line < data.line] if numeric else shapes
    if options.header is None and (header := _best(above, data, numeric, used, options.expected)):
        if units := _units_below(header, shapes, numeric):
            raise InputError(
                f"{file}, line {units.line}: this row ({listing(units.cells)}) has text where "
                f"numbers are due. If it holds units, pass --header {header.line} to skip it. "
                f"If it names the columns, pass --header {units.line}."
            )
        return Heading(_names(header), header.line + 1)

    titles = {row.line for row in above if _is_title(row, data, numeric, used)}
    first = next((row for row in shapes if row.line not in titles), data)
    if options.header is None and (first.words & numeric or _may_be_names(first, body)):
        if holds(first.cells, options.expected):
            return Heading(_names(first), first.line + 1)
        raise InputError(
            f"{file}, line {first.line}: this row ({listing(first.cells)}) could be column names "
            f"or data. Pass --header {first.line} if it is names, or --header 0 if it is data."
        )
    width = max(position for row in body for position in row.numbers | row.words | {0}) + 1
    return Heading([f"col{position + 1}" for position in range(width)], first.line)


def _shape(line: int, cells: list, na: Collection[str]) -> _Shape:
    numbers = frozenset(position for position, cell in enumerate(cells) if is_number(cell))
    others = (position for position in range(len(cells)) if position not in numbers)
    words = frozenset(position for position in others if not is_missing(cells[position], na))
    return _Shape(line, cells, numbers, words)


def _is_labels(row: _Shape, numeric: set[int]) -> bool:
    return bool(row.words) and not row.numbers & numeric


def _is_title(row: _Shape, data: _Shape, numeric: set[int], used: set[int]) -> bool:
    """Whether a row above the data is a title or a comment, and so neither names nor data."""
    if str(row.cells[0]).startswith("#") and len(row.cells) != len(data.cells):
        return row.cells[0] != "#" or len(row.cells) != len(data.cells) + 1
    return _is_labels(row, numeric) and not _covers(row, used)


def _stated_heading(shapes: list[_Shape], numeric: set[int], line: int, file: str) -> Heading:
    header = next((row for row in shapes if row.line == line), None)
    if header is None:
        raise InputError(
            f"--header is {line}, but that line of {file} is empty or not among its first rows. "
            "Give the number of the line that names the columns, counting from 1."
        )
    return Heading(_names(header), (_units_below(header, shapes, numeric) or header).line + 1)


def _units_below(header: _Shape, shapes: list[_Shape], numeric: set[int]) -> _Shape | None:
    """The row after the header, if it has too much text to be data with a stray cell."""
    row = next((row for row in shapes if row.line > header.line), None)
    return row if row and _is_labels(row, numeric) and len(row.words & numeric) > 1 else None


def _best(
    above: list[_Shape], data: _Shape, numeric: set[int], used: set[int], expected: Collection[str]
) -> _Shape | None:
    """The header among the rows above the data: not a title, a comment or a row of groups."""
    rows = [row for row in above if not _is_title(row, data, numeric, used)]
    named = [row for row in [*rows, data] if row.words and holds(row.cells, expected)]
    labels = [row for row in rows if _is_labels(row, numeric)]
    candidates = named or [row for row in labels if row.words & numeric or not numeric]
    if not numeric:
        return next(iter(candidates), None)
    lines = {row.line for row in above}
    gaps = [row.line for row in candidates if row.line - 1 not in lines]

    def merit(row: _Shape) -> tuple[int, bool, bool, bool]:
        names = [name for name in _names(row) if name]
        return (
            len(used) - len(_unnamed(row, used)),
            row.line >= max(gaps, default=0),
            not str(row.cells[0]).startswith("#"),
            len(row.cells) == len(data.cells) and len(set(names)) == len(names),
        )

    return max(candidates, key=merit, default=None)


def _unnamed(row: _Shape, used: set[int]) -> set[int]:
    """The columns in use that this row does not name. The first may be an index, and needs none."""
    blank = {at for at in used if at >= len(row.cells) or is_blank(row.cells[at])}
    return blank - {0}


def _covers(row: _Shape, used: set[int]) -> bool:
    return 2 * len(_unnamed(row, used)) < max(len(used), 1)


def _may_be_names(first: _Shape, body: list[_Shape]) -> bool:
    """Whether a first row of numbers looks like years, wavelengths or pandas' 0, 1, 2."""
    positions, others = sorted(first.numbers), [row for row in body if row is not first]
    cells = [tidy(first.cells[position]) for position in positions]
    if not (cells and others and all(re.fullmatch(r"\d{1,4}", cell) for cell in cells)):
        return False
    below = [tidy(row.cells[at]) for row in others for at in row.numbers]
    if all(map(_YEAR.fullmatch, cells)) and len(set(cells)) == len(cells):
        return sum(map(bool, map(_YEAR.fullmatch, below))) <= len(below) // 10
    steps = {int(right) - int(left) for left, right in pairwise(cells)}
    fractions = sum(not cell.lstrip("-").isdecimal() for cell in below)
    if len(cells) > 2 and min(steps) > 0 and 3 * fractions > len(below):
        return True
    if cells[0] != "0" or steps != {1}:
        return False
    # 0, 1 is also the first point of many a table, so there it takes more evidence.
    mostly_fractions = 3 * fractions > (0 if len(cells) > 2 else 2 * len(below))
    apart = any(_stands_apart(value, at, others) for value, at in enumerate(positions))
    return mostly_fractions or apart or is_blank(first.cells[0])


def _stands_apart(value: float, position: int, rows: list[_Shape]) -> bool:
    """Whether `value` lies beyond the column's range by more than twice the usual gap."""
    found = [readings(row.cells[position]) for row in rows if position in row.numbers]
    values = {point or comma or 0.0 for point, comma in found}
    if len(values) < 3:
        return False
    low, high = min(values), max(values)
    return max(low - value, value - high) > 2 * (high - low) / (len(values) - 1)


def name_of(cell: object) -> str:
    """A column's name, or "" for the placeholders that pandas writes where there is none."""
    return "" if _PLACEHOLDER.fullmatch(name := tidy(cell)) else name


def _names(row: _Shape) -> list[str]:
    return [name_of(cell) for cell in row.cells]
