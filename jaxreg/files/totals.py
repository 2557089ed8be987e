"""Finds a row of totals, which would be fitted as one wild observation."""

import re
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreg.errors import InputError
from jaxreg.files.source import Block
from jaxreg.schema import fold, quoted

_LAST_ROWS = 6  # Averages and footnotes may follow the totals.
_LABEL = re.compile(r"(?:grand |sub-?)?totals?(?: \d+| \(.*\))?:?|sum:?")
_ROUNDING = 1e-3


class _Row(NamedTuple):
    place: str
    label: str | None  # If it says "Total", and no other row does.
    values: np.ndarray


class Totals:
    """Watches a file's first and last rows, and the sums of its numeric columns."""

    def __init__(self) -> None:
        self._first: _Row | None = None
        self._last: deque[_Row] = deque(maxlen=_LAST_ROWS)
        self._sums: np.ndarray | float = 0.0
        self._rows = 0  # Whose target is not 0.

    @np.errstate(all="ignore")
    def see(self, block: Block, columns: Sequence[np.ndarray]) -> None:
        """Take in the next block, and its numeric columns with the target last."""

        def row(at: int) -> _Row:
            values = np.nan_to_num([column[at] for column in columns])
            return _Row(block.where(at), _total_label(block, at), values)

        if count := len(block.lines):
            self._first = self._first or row(0)
            self._last.extend(map(row, range(count)[-_LAST_ROWS:]))
            self._sums += np.array([_sum(column) for column in columns])
            self._rows += int(np.count_nonzero(columns[-1]))

    @np.errstate(all="ignore")
    def refuse(self) -> None:
        """Raise if the first row sums up those below, or one of the last those above."""
        if self._first is None:
            return
        seen = np.array([row.values for row in (self._first, *self._last)])
        suspects = [(self._first, self._sums - self._first.values, self._rows - 1)]
        above = self._sums
        for below, row in enumerate(reversed(self._last), 1):
            above = above - row.values
            suspects.append((row, above, self._rows - below))
        for row, sums, rows in suspects:
            if row.label is not None:
                raise InputError(
                    f"{row.place}: this row is labelled {quoted(row.label)}, so it seems to sum up "
                    "the others. Remove the row, or change its label if it is an observation."
                )
            if rows > 2 and _is_total(row.values, sums, seen):
                raise InputError(
                    f"{row.place}: this row holds the sums of the other rows. Remove it or, if it "
                    "is an observation, move it among them."
                )


def _sum(column: np.ndarray) -> float:
    total = column.sum()
    return np.nansum(column) if np.isnan(total) else total  # `nansum` copies


def _total_label(block: Block, at: int) -> str | None:
    for cells in block.columns[:3]:
        if _LABEL.fullmatch(fold(cells[at])) and np.count_nonzero(cells == cells[at]) == 1:
            return cells[at]
    return None


def _is_total(values: np.ndarray, sums: np.ndarray, seen: np.ndarray) -> bool:
    """Whether the target and most columns match their sums. Others may hold rates or means."""
    matches = (sums != 0) & (abs(values - sums) <= _ROUNDING * abs(sums))
    # That is a coincidence on a line through the origin, such as y = 2x at x = 1, 2, 3, 6, and in
    # a design whose last run switches every factor on.
    proportional = np.allclose(seen[:, -1:] * values, seen * values[-1], 1e-9, 0)
    innocent = proportional or np.isin(values[:-1], (0, 1)).all()
    return bool(matches[-1] and 2 * matches.sum() > len(matches) and not innocent)
