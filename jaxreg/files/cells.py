"""Numbers as people write them: decimal commas, grouped digits, currency signs and percentages."""

import contextlib
import math
import numbers
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.errors import InputError
from jaxreg.schema import MISSING_NUMBERS, fold, quoted

_CURRENCY = re.compile(
    r"(?:R|US|[AC])?\$|[€£¥₹₩₽₺₪円元]|(?<![A-Za-z])(?:kr|zł|Kč|Ft|EUR|USD|GBP|CHF)(?![A-Za-z])"
)
# NFKC would do this too, but it also turns 10² into 102.
_ASCII_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: 0x2D}
_GROUP_MARKS = {".": r",\s'\u2019", ",": r".\s'\u2019"}
_NUMBER = {
    mark: re.compile(
        rf"""(?P<sign>[+-]?) \s*+ (?=[{mark}]?\d)
        (?P<whole> \d*+
          | [1-9]\d{{0,2}} (?P<group>[{groups}]) (?:\d{{3}}(?P=group))*+ \d{{3}}
          | [1-9]\d? [{groups[0]}] (?:\d\d[{groups[0]}])++ \d{{3}} )  # 12,34,567 as in India
        (?: \. (?<=[{mark}]) (?P<after_point>\d*+) | , (?<=[{mark}]) (?P<after_comma>\d++) )?
        (?P<exponent>[eE][+-]?\d++)? \s*+ (?P<percent>%?)""",
        re.VERBOSE,
    )
    for mark, groups in _GROUP_MARKS.items()
}
_PLAIN = {mark: re.compile(rf"[-+0-9eE {mark}]*+") for mark in (".", ",", "")}
_INFINITE = "which is not finite. Correct the cell, or empty it to drop the row."
_MIXED_PERCENT = "but only some of its cells have a percent sign. Write them all in one way."


@dataclass(frozen=True)
class Notation:
    """How a column writes numbers. With no decimal mark known, a cell must speak for itself."""

    decimal: str = ""
    currency: str = ""
    percent: bool | None = None  # Whether the cells have a percent sign, if that is known.


def parse(cell: Any, decimal: str, currency: str = "") -> float | None:
    """The cell's value under this decimal mark, or None if it is not a number."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, numbers.Real | Decimal | np.bool_) else None
    text = cell if cell.isascii() else cell.translate(_ASCII_FORMS)
    text = text.replace(currency, "", 1).strip().strip("\0")
    if text.startswith("(") and text.endswith(")"):  # An accountant's minus.
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if not (match := _NUMBER[decimal].fullmatch(text)):
        return None
    whole = match["whole"] if match["whole"].isdecimal() else re.sub(r"\D", "", match["whole"])
    fraction = match["after_point"] or match["after_comma"] or ""
    value = float(f"{match['sign']}{whole}.{fraction}{match['exponent'] or ''}")
    return value / 100 if match["percent"] else value


def currency_of(cell: object) -> str:
    return match[0] if isinstance(cell, str) and (match := _CURRENCY.search(cell)) else ""


def is_percentage(cell: str) -> bool:
    return "%" in cell or "\uff05" in cell


def readings(cell: object) -> tuple[float | None, float | None]:
    """The cell's value with a decimal point, and with a decimal comma."""
    currency = currency_of(cell)
    return parse(cell, ".", currency), parse(cell, ",", currency)


def is_number(cell: object) -> bool:
    return readings(cell) != (None, None)


def is_missing(cell: object, na: Collection[str] = ()) -> bool:
    key = fold(cell)
    return key in MISSING_NUMBERS or any(key == fold(code) for code in na)


def is_blank(cell: object) -> bool:
    return isinstance(cell, str) and not cell.strip()


def plain_numbers(cells: np.ndarray, decimal: str) -> np.ndarray | None:
    """All the cells at once, if each is empty or a bare number. Else None."""
    with contextlib.suppress(TypeError, ValueError):
        if _PLAIN[decimal].fullmatch("".join(cells)):
            return np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
    return None


def to_numbers(
    cells: np.ndarray,
    notation: Notation,
    na: Collection[str],
    name: str,
    where: Callable[[int], str],
) -> np.ndarray:
    """A column as float64, with NaN where a cell is missing. `where` names a row in errors."""

    def refuse(row: int, problem: str) -> InputError:
        cell = quoted(cells[row])
        return InputError(f"{where(row)}: column {quoted(name)} holds {cell}, {problem}")

    values = cells if cells.dtype == np.float64 else None
    if values is None and not notation.percent:
        values = plain_numbers(cells, notation.decimal)
    if values is None:
        rows, distinct = pd.factorize(cells, use_na_sentinel=False)
        parsed = np.empty(len(distinct))
        for position, cell in enumerate(distinct):
            marks = notation.decimal or ".,"
            found = {parse(cell, mark, notation.currency) for mark in marks} - {None}
            if len(found) != 1 and not is_missing(cell, na):
                raise refuse(int(np.argmax(rows == position)), _problem(cell, found))
            odd = isinstance(cell, str) and notation.percent not in (None, is_percentage(cell))
            if odd and found - {0} and not is_missing(cell, na):
                raise refuse(int(np.argmax(rows == position)), _MIXED_PERCENT)
            parsed[position] = found.pop() if len(found) == 1 else math.nan
        values = parsed[rows]
    if codes := [code for text in na if (code := _code(text)) is not None]:
        values = np.where(np.isin(values, codes), np.nan, values)
    if (infinite := np.isinf(values)).any():
        raise refuse(int(np.argmax(infinite)), _INFINITE)
    return values


def _code(text: str) -> float | None:
    """The value of a user's code for a missing cell, so that -200 also matches -200,0."""
    with contextlib.suppress(ValueError):
        return float(text)
    return parse(text, ",")


def _problem(cell: object, found: set[float | None]) -> str:
    if found:
        low, high = sorted(value for value in found if value is not None)
        return (
            f"which could be {low:g} or {high:g}. "
            "Name the decimal mark with --decimal . or --decimal ,"
        )
    if fold(cell).lstrip("+-") in ("inf", "infinity", "∞"):
        return _INFINITE
    if is_number(cell):
        return (
            "whose decimal mark or currency differs from the rest of the column. "
            "Correct the cell, or name the mark with --decimal."
        )
    return (
        "which is not a number. Correct the cell; or pass it to --na if it means missing; "
        "or, if the column holds labels, fit with it in --categorical."
    )


def commonest(votes: Counter[str]) -> str:
    """The non-empty key with the most votes, or "" if there is none."""
    return next((key for key, _ in votes.most_common() if key), "")
