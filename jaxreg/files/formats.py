"""Opens files by what they hold, whatever they are called."""

import os
from collections.abc import Iterable, Sequence

from jaxreg.errors import InputError
from jaxreg.files.delimited import Delimited
from jaxreg.files.parquet import Parquet
from jaxreg.files.source import File, Options, Source
from jaxreg.files.workbook import Workbook

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def find_files(source: Paths) -> list[File]:
    paths = source if isinstance(source, list | tuple) else [source]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(
            "A table is read from a path, a list of paths, or '-' for standard input, "
            f"but got {type(source).__name__ if paths else 'an empty list'}."
        )
    return [File(path) for path in paths]  # type: ignore[arg-type]


def open_source(file: File, options: Options) -> Source:
    with file.reading(), file.path.open("rb") as stream:
        magic = stream.read(8)
    if magic.startswith(b"PAR1") and not magic[4:5].decode("latin-1").isprintable():
        return Parquet(file, options)
    if magic.startswith(b"PK\x03\x04"):
        return Workbook(file, options)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(
            f"{file.name} is an old (xls) or password-protected Excel workbook. "
            "Save it as CSV, or as xlsx without a password."
        )
    if magic.startswith((b"ARROW1\0", b"<stata_d", b"SQLite f", b'{"', b"[{")):
        raise InputError(
            f"{file.name} is Feather, Stata, SQLite or JSON, which jaxreg does not read. "
            "Export it as CSV or Parquet."
        )
    return Delimited(file, options)


def as_texts(values: object) -> tuple[str, ...]:
    """An option that takes one value or several, as a tuple of strings."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return tuple(map(str, values))
    return () if values is None else (str(values),)
