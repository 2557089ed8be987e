"""The input columns of a model, and how a data frame's cells become its features."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxreg.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_SHEET_ERRORS = ["#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!"]
_PROGRAMS = ["na", "nan", "null", "<na>", "\\n"]  # The last is the \N of SQL dumps, case-folded.
MISSING_LABELS = frozenset(["", "n/a", "?", "#calc!", *_SHEET_ERRORS, *_PROGRAMS])
MISSING_NUMBERS = MISSING_LABELS | {"none", "-nan"}  # Among labels, "None" is an ordinary level.
_INVISIBLE = dict.fromkeys([0, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])


def tidy(cell: object) -> str:
    """A cell as it is shown: no padding, composed accents, and 4.0 written as 4."""
    text = " ".join(unicodedata.normalize("NFC", str(cell)).translate(_INVISIBLE).split())
    return text.partition(".")[0] if re.fullmatch(r"-?\d+\.0+", text) else text


def fold(cell: object) -> str:
    """One key for spellings that differ in case, padding, Unicode form or a final period."""
    key = unicodedata.normalize("NFKC", tidy(cell)).casefold()
    return key.removesuffix(".") or key


def quoted(cell: object) -> str:
    """A cell for a message: short, and with control characters escaped."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(names: Sequence[object]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return ", ".join(map(quoted, names[:12])) + more


def _suggestion(name: str, known: Sequence[str]) -> str:
    spelling = {fold(other): other for other in known}
    close = difflib.get_close_matches(fold(name), spelling, n=1)
    return f" Did you mean {quoted(spelling[close[0]])}?" if close else ""


def find_columns(wanted: Iterable[str], names: Sequence[str], where: str) -> list[int]:
    """The position of each wanted name: by exact match, else whatever the case and padding."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        exact.setdefault(name, []).append(position)
        loose.setdefault(fold(name), []).append(position)
    positions = []
    for name in wanted:
        matches = exact.get(name) or loose.get(fold(name))
        if not matches:
            raise InputError(
                f"There is no column {quoted(name)} in {where}.{_suggestion(name, names)} "
                f"The columns are {listing(names)}."
            )
        if len(matches) > 1:
            raise InputError(
                f"Columns {matches[0] + 1} and {matches[1] + 1} of {where} are both called "
                f"{quoted(name)}. Give them different names."
            )
        positions.append(matches[0])
    return positions


@dataclass(frozen=True)
class Column:
    """An input column: numeric if `levels` is None, else a category with its baseline first."""

    name: str
    levels: tuple[str, ...] | None = None

    @property
    def feature_names(self) -> tuple[str, ...]:
        if self.levels is None:
            return (self.name,)
        return tuple(f"{self.name}={level}" for level in self.levels[1:])

    def indicators(self, cells: Any, na: Iterable[str], where: Callable[[int], str]) -> np.ndarray:
        """A column for each level but the baseline, with NaN where the cell is missing."""
        import pandas as pd

        levels = self.levels or ()
        code_of = dict.fromkeys([*MISSING_LABELS, *map(fold, na)], -1)
        code_of |= {fold(level): code for code, level in enumerate(levels)}
        rows, labels = pd.factorize(cells)
        for position, label in enumerate(labels):
            if fold(label) not in code_of:
                raise InputError(
                    f"{where(int(np.argmax(rows == position)))}: column {quoted(self.name)} holds "
                    f"{quoted(label)}, a category that the model has not seen."
                    f"{_suggestion(label, levels)} Use one of {listing(levels)}, or fit again."
                )
        codes = np.array([*(code_of[fold(label)] for label in labels), -1])[rows, None]
        return np.where(codes < 0, np.nan, codes == np.arange(1, len(levels)))


@dataclass(frozen=True)
class Schema:
    """The columns that a model reads, in the order of its features.

    Attributes:
        columns: Each is numeric or a category.
        na: The user's own codes for a missing cell, such as -999. They hold in prediction too.
    """

    columns: tuple[Column, ...]
    na: tuple[str, ...] = ()

    @classmethod
    def numeric(cls, names: Iterable[object]) -> "Schema":
        """The schema in which each name is a numeric column."""
        return cls(tuple(Column(str(name)) for name in names))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A name for each column of X. A category's level is `column=level`."""
        return tuple(name for column in self.columns for name in column.feature_names)

    def to_json(self) -> dict[str, Any]:
        """The schema as plain JSON values."""
        columns = [
            {"name": column.name, "levels": None if column.levels is None else list(column.levels)}
            for column in self.columns
        ]
        return {"columns": columns, "na": list(self.na)}

    @classmethod
    def from_json(cls, obj: object) -> "Schema":
        """The inverse of `to_json`."""
        match obj:
            case {"columns": list(columns), "na": list(na)} if _all_text(na):
                return cls(tuple(map(_column_from_json, columns)), tuple(na))
        raise InputError("The model's list of columns is damaged. Fit and save the model again.")

    def encode(self, frame: "pd.DataFrame") -> np.ndarray:
        """The (n, d) float64 features of a data frame, with NaN for each missing cell.

        Columns are matched by name, and others are ignored.
        """
        names = [str(name) for name in frame.columns]
        positions = find_columns([column.name for column in self.columns], names, "the data frame")
        cells = [frame.iloc[:, position] for position in positions]
        return self.encode_cells(
            [
                self._numbers(series, column.name) if column.levels is None else series
                for series, column in zip(cells, self.columns, strict=True)
            ],
            len(frame),
            _frame_row,
        )

    def encode_cells(
        self, cells: Sequence[Any], rows: int, where: Callable[[int], str]
    ) -> np.ndarray:
        """`encode` for an array of numbers or labels per column. `where` names a row."""
        parts = [
            values if column.levels is None else column.indicators(values, self.na, where)
            for values, column in zip(cells, self.columns, strict=True)
        ]
        return np.vstack([np.empty((0, rows)), *(part.T for part in parts)]).T

    def _numbers(self, series: "pd.Series", name: str) -> np.ndarray:
        from jaxreg.files.cells import Notation, to_numbers

        if series.dtype.kind in "biuf":
            cells = series.to_numpy(np.float64, na_value=np.nan)
        else:
            cells = series.astype(object).to_numpy(na_value="")
        return to_numbers(cells, Notation("."), self.na, name, _frame_row)


def _frame_row(row: int) -> str:
    return f"Row {row} of the data frame (counting from 0)"


def _all_text(values: list[object]) -> bool:
    return all(isinstance(value, str) for value in values)


def _column_from_json(obj: object) -> Column:
    match obj:
        case {"name": str(name), "levels": None}:
            return Column(name)
        case {"name": str(name), "levels": list(levels)} if _all_text(levels):
            if len(set(map(fold, levels))) == len(levels) > 1:
                return Column(name, tuple(levels))
    raise InputError(f"The model's column {quoted(obj)} is damaged. Fit and save the model again.")
