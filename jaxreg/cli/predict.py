"""`jaxreg predict`."""

import contextlib
import csv
import dataclasses
import io
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from jaxreg.cli import values
from jaxreg.cli.command import note
from jaxreg.cli.flags import Form
from jaxreg.cli.outputs import check_outputs
from jaxreg.cli.report import counted, unused_name
from jaxreg.errors import InputError
from jaxreg.files.atomic import replacing
from jaxreg.files.cells import is_number
from jaxreg.files.models import load
from jaxreg.files.table import read_inputs
from jaxreg.progress import progress_bar
from jaxreg.result import Fit
from jaxreg.schema import Schema, fold, listing, quoted

_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".gz", ".bz2", ".xz", ".zip")
# NUL stands for the start of a cell. Bare numbers are passed over here, where it is cheap.
_FORMULA = re.compile(r"\0\s*+(?![-+][\d.]*+(?:\0|\Z))[-+=@]\s*+[^\0]")
_CONTROL = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f]")


def run(
    model: str, files: list[str], output: str | None, features: list[str] | None, form: Form
) -> None:
    output = None if output == "-" else output
    check_outputs({"--output": output}, [model, *files])
    ending = Path(output or "").suffix.lower()
    if ending in _OTHER_FORMATS:
        raise InputError(f"--output writes text, not {ending}. End its name in .csv or .tsv.")
    fit = load(model)
    if fit.status == "diverged" or not np.isfinite(fit.theta).all():
        raise InputError(f"{model} holds a run that diverged. Fit again with a smaller rate.")
    schema, delimiter = _schema(fit, features), "\t" if ending == ".tsv" else ","

    on_screen = output is None and sys.stdout.isatty()
    name, rows, gaps = None, 0, 0
    with (
        replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer) as file,
        progress_bar("Predicting", not on_screen) as show,
    ):
        for cells, X in read_inputs(files, schema, progress=show, **values.form_options(form)):
            columns = map(_as_text, cells.to_numpy().T.tolist())
            complete = ~np.isnan(X).any(axis=1)
            predictions = np.full(len(X), "", object)
            predictions[complete] = fit.predict(X[complete]).tolist()
            text = _csv(zip(*columns, predictions, strict=True), delimiter)
            if name is None:
                name = unused_name("prediction", set(map(fold, cells.columns)))
                text = _csv([_as_text([*cells.columns, name])], delimiter) + text
            if on_screen:
                text = _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
            file.write(text.encode())
            rows, gaps = rows + len(X), gaps + int(np.sum(~complete))

    if name != "prediction":
        note(f"The table has a column called prediction, so the new one is {quoted(name)}.")
    if gaps:
        note(f"No prediction for {gaps:,} of {counted(rows, 'row')}: a cell is missing.")
    if output:
        print(f"Saved {output}", file=sys.stderr)


def _schema(fit: Fit, features: list[str] | None) -> Schema:
    """The model's columns, under the names that they have in this table."""
    if features is None and fit.schema is not None:
        return fit.schema
    schema = fit.schema or Schema.numeric(fit.feature_names)
    names = values.names(features or [])
    if len(names) != len(schema.columns):
        known = listing([column.name for column in schema.columns])
        raise InputError(
            f"The model reads {counted(len(schema.columns), 'column')}: "
            f"{known if fit.schema else 'it was fitted on an array, without names'}. Give "
            "--features as many of the table's columns, in the model's order."
        )
    pairs = zip(schema.columns, names, strict=True)
    return Schema(
        tuple(dataclasses.replace(column, name=name) for column, name in pairs), schema.na
    )


def _as_text(cells: list[str]) -> list[str]:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    if not _FORMULA.search("\0" + "\0".join(cells)):
        return cells
    return [f"'{c}" if _FORMULA.match("\0" + c) and not is_number(c) else c for c in cells]


def _csv(rows: Iterable[Sequence[object]], delimiter: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()
