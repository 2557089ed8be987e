"""What every format shares: the options, the limits, a file on disk and a block of its rows."""

import contextlib
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np

from jaxreg.errors import InputError
from jaxreg.files.cells import Notation, to_numbers
from jaxreg.files.survey import Survey, notations, survey

MAX_COLUMNS = 10_000
MAX_LEVELS = 1_000
MAX_LINE_BYTES = 1_000_000
BLOCK_CELLS = 1_000_000
SAMPLE_CELLS = 100_000


@dataclass(frozen=True)
class Options:
    """The user's word on a file's form, and the column names that its header should hold."""

    na: tuple[str, ...] = ()
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    sheet: str | int | None = None
    expected: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be . or , but is {self.decimal!r}.")
        if self.header is not None and (not isinstance(self.header, int) or self.header < 0):
            raise InputError(
                f"--header must be the header's line number, or 0 for none, but is {self.header!r}."
            )


class File:
    """A file that can be read many times. Standard input and pipes are first copied to disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = "standard input" if path == "-" else os.fspath(path)
        self.path = Path(path)
        with self.reading():
            if path == "-":
                self._spool(sys.stdin.buffer)
            elif not self.path.is_file():
                with self.path.open("rb") as pipe:
                    self._spool(pipe)
            self.size = self.path.stat().st_size

    def _spool(self, stream: IO[bytes]) -> None:
        descriptor, name = tempfile.mkstemp(prefix="jaxreg-")
        self.path = Path(name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        with open(descriptor, "wb") as copy:
            shutil.copyfileobj(stream, copy)

    @contextlib.contextmanager
    def reading(self, *damage: type[Exception]) -> Iterator[None]:
        """Turn the system's errors, and these signs of a damaged file, into an InputError."""
        failures: tuple[type[Exception], ...] = (OSError, *damage)
        try:
            yield
        except InputError:
            raise
        except failures as error:
            if reason := getattr(error, "strerror", None):
                raise InputError(f"Cannot read {self.name}: {reason}.") from error
            raise InputError(
                f"{self.name} is damaged or cut short ({error}). Save or copy it again."
            ) from error


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file. A column is float64, or objects that are text or floats."""

    columns: Sequence[np.ndarray]
    lines: np.ndarray
    place: str  # Such as "prices.csv, line".
    done: float = 0.0  # The fraction of the file that has been read.

    def where(self, row: int) -> str:
        return f"{self.place} {self.lines[row]}"

    def part(self, rows: slice | np.ndarray) -> "Block":
        columns = [column[rows] for column in self.columns]
        return Block(columns, self.lines[rows], self.place, self.done)


class Source:
    """One table in one file. Each format fills in the names and a sample, and yields blocks."""

    usual_decimal = "."
    encoding = "utf_8"
    sample: Block

    def __init__(self, file: File, options: Options) -> None:
        self.file = file
        self.options = options

    def name_columns(self, header: Sequence[str]) -> None:
        """Take the names from a header in which "" is a column without one."""
        self.check_width(len(header))
        self.header = list(header)
        self.names = [name or f"col{position + 1}" for position, name in enumerate(header)]

    def check_width(self, columns: int) -> None:
        if columns > MAX_COLUMNS:
            raise InputError(
                f"{self.file.name} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Save fewer columns, or pass arrays to jaxreg.fit."
            )

    def blocks(self, numeric: Collection[int], labels: Collection[int]) -> Iterator[Block]:
        """Every row that is not empty. Only the columns at these positions need be faithful."""
        raise NotImplementedError

    def verbatim_blocks(self) -> Iterator[Block]:
        """Every row with its cells as they were written, and the empty rows among them."""
        raise NotImplementedError

    @cached_property
    def surveys(self) -> list[Survey]:
        return [survey(cells, self.options.na) for cells in self.sample.columns]

    @cached_property
    def notations(self) -> list[Notation]:
        return notations(self.surveys, self.options.decimal, self.usual_decimal)

    def numbers(self, block: Block, position: int) -> np.ndarray:
        """A column of the block as float64, with NaN where a cell is missing."""
        cells, notation = block.columns[position], self.notations[position]
        return to_numbers(cells, notation, self.options.na, self.names[position], block.where)


def missing_package(package: str, file: File) -> InputError:
    return InputError(f"Reading {file.name} needs {package}: pip install 'jaxreg[all]'.")
