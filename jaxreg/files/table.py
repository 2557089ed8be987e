"""Tables on disk as streams of (X, y) chunks."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np

from jaxreg.errors import InputError
from jaxreg.files.columns import Plan, Request, choose_columns, no_features, same_columns
from jaxreg.files.formats import Paths, as_texts, find_files, open_source
from jaxreg.files.inputs import read_inputs
from jaxreg.files.levels import Labels, Levels
from jaxreg.files.source import (
    BLOCK_CELLS,
    MAX_COLUMNS,
    Block,
    File,
    Options,
    Source,
)
from jaxreg.files.totals import Totals
from jaxreg.schema import Column, Schema, find_columns, quoted

__all__ = ["Table", "read_inputs", "read_table"]

Chunk = tuple[np.ndarray, ...]


def read_table(
    source: Paths,
    *,
    target: str | None = None,
    features: str | Iterable[str] | None = None,
    weights: str | None = None,
    categorical: str | Iterable[str] = (),
    na: str | float | Iterable[str | float] = (),
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
    progress: Callable[[float], None] | None = None,
) -> "Table":
    """Open CSV, TSV, whitespace-separated text, xlsx or Parquet, to be read in chunks.

    Args:
        source: A path, a list of paths with the same columns, or "-" for standard input.
        target: The column to predict. By default the last.
        features: The columns to predict it from. By default all other numbers and categories.
        weights: A column of row weights.
        categorical: Columns that are categories although they hold numbers, dates or many labels.
        na: More ways in which a missing cell is written, such as -999.
        encoding: The text's encoding. This and the next four are detected unless given.
        delimiter: One character, "tab", or "space" for any run of whitespace.
        decimal: "." or ",".
        header: The number of the line that names the columns, from 1, or 0 if none does.
        sheet: A workbook's sheet, by name or by number from 1.
        progress: Called during each pass with the fraction of the bytes that has been read.
    """
    request = Request(
        None if target is None else str(target),
        None if features is None else as_texts(features),
        None if weights is None else str(weights),
        as_texts(categorical),
    )
    expected = as_texts(target) + (request.features or ()) + as_texts(weights)
    options = Options(as_texts(na), encoding, delimiter, decimal, header, sheet, expected)
    try:
        return Table(find_files(source), options, request, progress)
    except InputError as error:
        if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
            return _Unreadable(error)
        raise


@dataclass
class _Tally:
    """What a pass over the files has found."""

    levels: Levels
    missing: Counter[str]
    used: int = 0
    dropped: int = 0


class Table:
    """Rows that are read from disk on each pass, in bounded memory. Made by `read_table`.

    Iterating gives `(X, y)` or `(X, y, weights)` chunks of finite float64 values. An attribute
    that depends on all the rows makes a pass if none has been made.
    """

    def __init__(
        self,
        files: list[File],
        options: Options,
        request: Request,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        self.progress = progress
        self._files = files
        self._options = options
        self._first = open_source(files[0], options)
        self._plan: Plan = choose_columns(self._sources, request)
        self._finished: _Tally | None = None
        self.target: str = self._plan.target
        self.weights: str | None = self._plan.weights

    def __repr__(self) -> str:
        return f"Table({[file.name for file in self._files]}, target={self.target!r})"

    def scan(self) -> Iterator[Chunk]:
        """Make one pass, with a column in X for every level that has been seen so far.

        A new level adds a column at the right, which is zero in earlier chunks. Afterwards
        `layout` picks the final features from the widest chunk.
        """
        plan = self._plan
        tally = _Tally(Levels(len(plan.numeric)), Counter())
        total, read = sum(file.size for file in self._files), 0
        for source in self._sources():
            same_columns(self._first, source)
            names = [*plan.features, *plan.outputs]
            at = dict(zip(names, find_columns(names, source.names, source.file.name), strict=True))
            labels = {at[name] for name in plan.categories}
            totals = Totals()
            for block in source.blocks({*at.values()} - labels, labels):
                numbers = {
                    name: source.numbers(block, at[name]) for name in plan.numeric + plan.outputs
                }
                totals.see(block, [numbers[name] for name in (*plan.numeric, plan.target)])
                yield from self._encode(block, numbers, at, tally)
                if self.progress:
                    self.progress((read + block.done * source.file.size) / total)
            totals.refuse()
            read += source.file.size
        self._finish(tally)

    def __iter__(self) -> Iterator[Chunk]:
        if not self._plan.categories:
            yield from self.scan()
            return
        layout, width = self.layout, self._tally.levels.width
        for X, *rest in self.scan():
            padded = np.pad(X, ((0, 0), (0, max(width - X.shape[1], 0))))
            yield padded[:, layout], *rest

    def arrays(self) -> Chunk:
        """All the rows in memory: `(X, y)`, or `(X, y, weights)`."""
        return tuple(np.concatenate(parts) for parts in zip(*self, strict=True))

    @cached_property
    def schema(self) -> Schema:
        """The columns behind the features, with each category's levels."""
        columns = [
            Column(name, tuple(self._levels[name]) if name in self._levels else None)
            for name in self._plan.features
            if name not in self._constant
        ]
        return Schema(tuple(columns), self._options.na)

    @cached_property
    def layout(self) -> np.ndarray:
        """The columns of the widest chunk of `scan` that are the features, in their order."""
        columns = {name: [position] for position, name in enumerate(self._plan.numeric)}
        columns |= {name: [*levels.values()][1:] for name, levels in self._levels.items()}
        return np.array([column for name in self._plan.features for column in columns[name]], int)

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.schema.feature_names

    @property
    def rows_used(self) -> int:
        return self._tally.used

    @property
    def rows_dropped(self) -> int:
        return self._tally.dropped

    @property
    def missing(self) -> dict[str, int]:
        """The number of missing cells in each column that is used and has any."""
        return dict(+self._tally.missing)

    @property
    def left_out(self) -> dict[str, str]:
        """The columns that were not used as features, each with the reason."""
        return self._plan.left_out | dict.fromkeys(self._constant, "the same label in every row")

    @property
    def guesses(self) -> list[str]:
        """What was assumed of the first file's form, where it was a close call."""
        first, options = self._first, self._options
        guesses = []
        if options.header is None and first.header[0] == "col1":
            guesses.append("No header was found. If a line names the columns, pass --header.")
        if options.encoding is None and not first.encoding.startswith("utf"):
            guesses.append(f"Read as {first.encoding}. If names are garbled, pass --encoding.")
        return guesses

    @property
    def _tally(self) -> _Tally:
        if self._finished is None:
            for _ in self.scan():
                pass
        assert self._finished is not None
        return self._finished

    @cached_property
    def _levels(self) -> dict[str, dict[str, int]]:
        return {name: self._tally.levels.in_order(name) for name in self._plan.categories}

    @cached_property
    def _constant(self) -> list[str]:
        return [name for name, levels in self._levels.items() if len(levels) == 1]

    def _sources(self) -> Iterator[Source]:
        yield self._first
        for file in self._files[1:]:
            yield open_source(file, self._options)

    def _encode(
        self, block: Block, numbers: dict[str, np.ndarray], at: dict[str, int], tally: _Tally
    ) -> Iterator[Chunk]:
        """The block's complete rows, in chunks that stay small however many levels there are."""
        plan = self._plan
        labels = {
            name: Labels(block.columns[at[name]], self._options.na, survey.na_is_label)
            for name, survey in plan.categories.items()
        }
        if plan.weights is not None and (negative := numbers[plan.weights] < 0).any():
            raise InputError(
                f"{block.where(int(np.argmax(negative)))}: the weight in column "
                f"{quoted(plan.weights)} is negative. Weights are counts: make it 0 or more."
            )
        incomplete = np.zeros(len(block.lines), bool)
        for name in at:
            gaps = labels[name].missing if name in labels else np.isnan(numbers[name])
            tally.missing[name] += int(np.count_nonzero(gaps))
            incomplete |= gaps
        dropped = int(np.count_nonzero(incomplete))
        used = len(incomplete) - dropped
        tally.used += used
        tally.dropped += dropped

        rows = ~incomplete if dropped else slice(None)
        numbers = {name: values[rows] for name, values in numbers.items()}
        ones = [tally.levels.place(name, cells, rows) for name, cells in labels.items()]
        if (width := tally.levels.width) > MAX_COLUMNS:
            raise InputError(
                f"With a column for each level there are over {MAX_COLUMNS:,} features, which is "
                "the limit. Choose fewer with --features."
            )
        step = 4 * BLOCK_CELLS // max(width, 1)
        for start in range(0, used, step):
            part = slice(start, start + step)
            X = np.zeros((min(step, used - start), width), order="F")
            for position, name in enumerate(plan.numeric):
                X[:, position] = numbers[name][part]
            for columns in ones:
                X[np.arange(len(X)), columns[part]] = 1
            yield X, *(numbers[name][part].copy() for name in plan.outputs)

    def _finish(self, tally: _Tally) -> None:
        name = self._first.file.name
        single = [c for c in self._plan.categories if len(tally.levels.in_order(c)) == 1]
        for column in single:
            if tally.missing[column]:
                raise InputError(
                    f"Column {quoted(column)} has one label, and gaps for which rows would be "
                    "dropped. Give the gaps a label, or name the other columns in --features."
                )
        if tally.dropped > tally.used:
            column, count = tally.missing.most_common(1)[0]
            remedy = "Fill it in, or choose another column"
            if column in self._plan.features:
                remedy = "Fill it in, or leave it out by naming the others in --features"
            raise InputError(
                f"{tally.dropped:,} of {tally.dropped + tally.used:,} rows have a missing cell, "
                f"which is over half. Column {quoted(column)} has the most: {count:,}. {remedy}."
            )
        before = self._finished or tally
        if (before.used, before.levels.width) != (tally.used, tally.levels.width) or not tally.used:
            raise InputError(f"{name} changed while it was being read. Run again on a copy.")
        if len(single) == len(self._plan.features):
            raise no_features(name, self.target, dict.fromkeys(single, "one label"))
        self._finished = before


class _Unreadable(Table):
    """Fails when it is used, so that `fit` can pass the error to a job's other processes."""

    def __init__(self, error: InputError) -> None:
        self._error = error

    def __getattr__(self, name: str) -> NoReturn:
        raise self._error
