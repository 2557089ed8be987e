"""What a column holds, judged from a sample of its cells."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxreg.files.cells import (
    Notation,
    commonest,
    currency_of,
    is_missing,
    is_percentage,
    parse,
    plain_numbers,
    readings,
)
from jaxreg.schema import fold, tidy

FEW_LEVELS = 100
_DISTINCT_CELLS = 1000  # More than this add time but no knowledge.
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""(?:[a-z]{{3,9}},?\ )?
    (?: \d{{1,4}}([-/.])\d\d?\1\d{{1,4}} | \d{{4}}[-/][01]\d | \d\d?:\d\d
      | \d\d?[-\ .]+{_MONTH}[-\ ,]+\d+ | {_MONTH}[-\ ]\d+(?:st|nd|rd|th|-\d+)? )
    (?:[\ t:,].*)?""",
    re.VERBOSE,
)
_REGIONS = {"EU", "EMEA", "APAC", "LATAM"}

Kind = Literal["empty", "number", "date", "tick", "category", "text"]


@dataclass(frozen=True)
class Survey:
    """A column's kind, and what its cells show of how it is written."""

    kind: Kind
    decimal: str = ""  # The mark, if some cell can be read in one way only.
    currency: str = ""
    plain: bool = False  # Bare numbers, which the C parser can read.
    percent: bool | None = None
    na_is_label: bool = False


def survey(cells: np.ndarray, na: Collection[str]) -> Survey:
    """Judge a column by what most of its cells are, so that a stray one changes nothing."""
    if cells.dtype == np.float64:
        return Survey("empty" if np.isnan(cells).all() else "number", plain=True)
    if plain_numbers(cells, ".") is not None and "".join(cells):
        shows_point = any("." in cell and parse(cell, ",") is None for cell in cells)
        return Survey("number", "." if shows_point else "", plain=True, percent=False)

    counts = Counter(cells.tolist()).most_common(_DISTINCT_CELLS)
    filled = {cell: count for cell, count in counts if not is_missing(cell, na)}
    if not filled:
        return Survey("empty")
    marks: Counter[str] = Counter()
    currencies: Counter[str] = Counter()
    percents: Counter[bool] = Counter()
    words = 0
    for cell, count in filled.items():
        point, comma = readings(cell)
        if point is None and comma is None:
            words += 1
        else:
            marks["." if comma is None else "," if point is None else ""] += count
            currencies[currency_of(cell)] += count
            if isinstance(cell, str) and (point or comma):
                percents[is_percentage(cell)] += count
    total = sum(filled.values())
    # Counting distinct cells too catches a column in which a placeholder such as "-" abounds.
    if 2 * marks.total() >= total or len(filled) >= 4 * words:
        decimal = commonest(marks)
        plain = plain_numbers(np.array(list(filled), object), decimal or ".") is not None
        percent = percents[True] > percents[False] if percents else None
        return Survey("number", decimal, commonest(currencies), plain, percent)
    if 2 * sum(count for cell, count in filled.items() if _DATE.fullmatch(fold(cell))) > total:
        return Survey("date")
    levels = len(set(map(fold, filled)))
    if levels == 1 and total < len(cells):
        return Survey("tick")
    repeats = levels <= 2 or levels < total if levels <= 10 else 2 * levels <= total
    kind: Kind = "category" if levels <= FEW_LEVELS and repeats else "text"
    return Survey(kind, na_is_label=_are_place_codes({tidy(cell) for cell in filled}))


def _are_place_codes(labels: set[str]) -> bool:
    """Whether NA among these labels is North America or Namibia rather than a gap."""
    codes = sum(bool(re.fullmatch("[A-Z]{2}", label)) for label in labels)
    return 2 * codes > len(labels) or bool(labels & _REGIONS)


def notations(surveys: Sequence[Survey], decimal: str | None, usual: str) -> list[Notation]:
    """Each column's notation. One that shows no decimal mark follows the file's other columns."""
    shown = {column.decimal for column in surveys} - {""}
    shared = shown.pop() if len(shown) == 1 else "" if shown else usual
    return [
        Notation(decimal or column.decimal or shared, column.currency, column.percent)
        for column in surveys
    ]
