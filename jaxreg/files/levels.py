"""The levels of a table's categories, gathered as its rows go by."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from jaxreg.errors import InputError
from jaxreg.files.cells import parse
from jaxreg.files.source import MAX_LEVELS
from jaxreg.schema import MISSING_LABELS, fold, quoted, tidy


class Labels:
    """A block's cells in one category, each as a position among the distinct labels."""

    def __init__(self, cells: np.ndarray, na: Collection[str], na_is_label: bool) -> None:
        self.codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        self.labels = [tidy(label) for label in distinct]
        markers = (MISSING_LABELS - {"na"} if na_is_label else MISSING_LABELS) | {*map(fold, na)}
        self.missing = np.array([fold(label) in markers for label in self.labels], bool)[self.codes]


class Levels:
    """Gives each level a column of X, the next free one, when a row that is used first has it."""

    def __init__(self, first_column: int) -> None:
        self.width = first_column
        self._columns: dict[str, dict[str, int]] = {}
        self._spellings: dict[int, Counter[str]] = {}

    def place(self, name: str, cells: Labels, rows: np.ndarray | slice) -> np.ndarray:
        """For each of these rows, the column of X that holds its 1."""
        known = self._columns.setdefault(name, {})
        codes = cells.codes[rows]
        counts = np.bincount(codes, minlength=len(cells.labels))
        columns = np.zeros(len(counts), int)
        for code in np.flatnonzero(counts):
            label = cells.labels[code]
            columns[code] = column = known.setdefault(fold(label), self.width)
            self.width = max(self.width, column + 1)
            self._spellings.setdefault(column, Counter())[label] += counts[code]
            if len(known) > MAX_LEVELS:
                raise InputError(
                    f"Column {quoted(name)} has more than {MAX_LEVELS:,} different labels, the "
                    "limit for a category. Group them, or leave the column out with --features."
                )
        return columns[codes]

    def in_order(self, name: str) -> dict[str, int]:
        """Each level's commonest spelling and its column, sorted: by value if all are numbers."""
        known = self._columns.get(name, {})
        values = {key: value for key in known if (value := parse(key, ".")) is not None}
        keys = sorted(known)
        if len(values) == len(keys):
            keys.sort(key=values.__getitem__)
        return {self._spellings[known[key]].most_common(1)[0][0]: known[key] for key in keys}
