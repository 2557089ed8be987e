"""The steps that fit, sweep, compare and check share: check the flags, read, then save."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxreg.cli import outputs, values
from jaxreg.cli.command import note
from jaxreg.cli.flags import Columns, Form, Group
from jaxreg.data.source import Source
from jaxreg.errors import InputError
from jaxreg.files import models
from jaxreg.files.table import Table, read_inputs, read_table
from jaxreg.progress import progress_bar
from jaxreg.result import Fit
from jaxreg.schema import Column
from jaxreg.training.plan import open_source


class Job:
    """One command's table, training options and outputs."""

    source: Source
    table: Table

    def __init__(
        self,
        files: list[str],
        columns: Columns,
        form: Form,
        groups: Sequence[Group],
        save: str | None = None,
        plot: str | None = None,
    ) -> None:
        self._files, self._columns, self._form = files, columns, values.form_options(form)
        self._save, self._plot = save, plot
        self._bar = contextlib.ExitStack()
        self._show: Callable[[float], None] | None = None
        given = {name: value for group in groups for name, value in group.given().items()}
        self.options: dict[str, Any] = {"progress": True}
        self.options |= {name: values.option(name, value) for name, value in given.items()}
        outputs.check_outputs(
            {"--save": save, "--plot": plot, "--checkpoint": given.get("checkpoint")},
            [*files, given.get("validation"), given.get("resume")],
        )
        if "resume" in given:
            self.options["resume"] = models.load(given["resume"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def read(self, more_options: Mapping[str, Any] | None = None) -> Source:
        """Summarise the table in one pass, once the options are known to be usable."""
        held_out = self.options.get("validation")
        stand_in = {"validation": (None, None)} if held_out else {}
        parsed = values.checked({**self.options, **stand_in, **(more_options or {})})
        columns: dict[str, Any] = {
            name: values.names(value) if isinstance(value, list) else value
            for name, value in self._columns.given().items()
        }
        self.table = read_table(self._files, **columns, **self._form, progress=self._show_pass)
        with jax.enable_x64(True):
            self.source = open_source(self.table, None, parsed)
            if parsed.checkpoint is not None:
                self.source.digest()  # hashed in the same pass
            self.source.summary  # noqa: B018
        if held_out:
            self.options["validation"] = self._held_out(held_out)
        return self.source

    def sample(self, numbers: int) -> tuple[np.ndarray, ...]:
        """`(X, y)` or `(X, y, weights)` of about this size. All rows that count are as likely."""
        most = max(numbers // (self.source.shape[1] + 1), 100)
        random = np.random.default_rng(0)
        keys, kept = np.empty(0), None
        for chunk in self.table:
            if len(chunk) == 3:
                chunk = tuple(array[chunk[2] > 0] for array in chunk)
            # The rows with the lowest random keys are a uniform sample of those seen so far.
            keys = np.append(keys, random.random(len(chunk[0])))
            chosen = np.sort(np.argpartition(keys, most)[:most]) if len(keys) > most else ...
            if kept is not None:
                chunk = tuple(map(np.concatenate, zip(kept, chunk, strict=True)))
            keys, kept = keys[chosen], tuple(array[chosen] for array in chunk)
        assert kept is not None
        return kept

    def write(self, draw: Callable[[], Any], model: Fit | None = None) -> None:
        """Write the files that were asked for. `draw` gives the figure."""
        contents = {}
        if self._save and model:
            contents[self._save] = models.encode(model)
        if self._plot:
            contents[self._plot] = outputs.image(draw(), self._plot)
        outputs.write_all(contents)

    def _show_pass(self, fraction: float) -> None:
        """A bar for each pass over the files, whoever makes it."""
        if self._show is None:
            self._show = self._bar.enter_context(progress_bar("Reading", self.options["progress"]))
        self._show(fraction)
        if fraction >= 1:
            self._bar.close()
            self._show = None

    def _held_out(self, path: str) -> tuple[np.ndarray, ...]:
        """The complete rows of another file, with the training table's columns and levels."""
        table = self.table
        extra = [Column(name) for name in (table.target, table.weights) if name is not None]
        schema = dataclasses.replace(table.schema, columns=(*table.schema.columns, *extra))
        rows = np.concatenate([X for _, X in read_inputs(path, schema, **self._form)])
        complete = rows[~np.isnan(rows).any(axis=1)]
        if dropped := len(rows) - len(complete):
            note(f"Dropped {dropped:,} of the {len(rows):,} rows of {path}: a cell is missing.")
        if not len(complete):
            raise InputError(f"{path} has no complete rows. Give --validation another file.")
        return complete[:, : -len(extra)], *complete[:, -len(extra) :].T
