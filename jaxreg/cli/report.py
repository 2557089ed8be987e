"""Results on standard output: tables for people, and strict JSON for programs."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import rich.cells
import rich.table
from rich.console import Console
from rich.text import Text

from jaxreg.files.table import Table
from jaxreg.result import Fit
from jaxreg.schema import listing, quoted

_GAP = 2  # between columns
_NARROWEST_LABEL = 14


def shown(text: object) -> str:
    """The user's text, with nothing in it that a terminal would act on."""
    return str(text) if str(text).isprintable() else repr(str(text))


def number(value: float | None, digits: int = 7) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def unused_name(name: str, taken: Collection[str]) -> str:
    """`name`, or else `name_2`, `name_3` and so on."""
    numbered = (f"{name}_{count}" for count in range(2, len(taken) + 2))
    return name if name not in taken else next(other for other in numbered if other not in taken)


def say(text: str = "") -> None:
    """Print a sentence. On a terminal it breaks between words, so never inside a number."""
    console = Console()
    console.print(Text(text), soft_wrap=not console.is_terminal, highlight=False)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column holds labels, which wrap if they must. No other cell is cut or wrapped."""
    rows = [[shown(cell) for cell in row] for row in rows]
    label, *widths = (max(map(rich.cells.cell_len, c)) for c in zip(header, *rows, strict=True))
    numbers = sum(widths) + _GAP * len(widths)
    if (console := Console()).is_terminal:
        label = min(label, max(console.width - numbers, _NARROWEST_LABEL))
        if label + numbers > console.width:
            _print_stacked(header, rows)
            return

    table = rich.table.Table(box=None, padding=(0, _GAP // 2), pad_edge=False)
    table.add_column(Text(header[0]), overflow="fold")
    for title in header[1:]:
        table.add_column(Text(title), justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))
    console.size = (label + numbers, console.height)
    console.print(table)


def _print_stacked(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A cell to a line, for a terminal too narrow for the table."""
    for row in rows:
        for position, (title, cell) in enumerate(zip(header, row, strict=True)):
            say(f"{'  ' if position else ''}{title}: {cell}")


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps(_strict(fields), indent=2, allow_nan=False))


def print_reading(table: Table) -> None:
    """Say what was made of the file."""
    weights = f", weighted by {quoted(table.weights)}" if table.weights else ""
    say(
        f"Target {quoted(table.target)}, from {counted(len(table.feature_names), 'feature')} "
        f"and {counted(table.rows_used, 'row')}{weights}."
    )
    if table.rows_dropped:
        gaps = ", ".join(f"{quoted(name)} {count:,}" for name, count in table.missing.items())
        say(f"Dropped {counted(table.rows_dropped, 'row')} with missing cells: {gaps}.")
    by_reason = defaultdict(list)
    for name, reason in table.left_out.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        say(f"Left out {listing(names)}: {reason}.")
    for guess in table.guesses:
        say(guess)
    say()


def reading_fields(table: Table) -> dict[str, Any]:
    names = ("target", "weights", "rows_used", "rows_dropped", "missing", "left_out")
    return {name: getattr(table, name) for name in names}


def theta_fields(fit: Fit, theta: np.ndarray) -> dict[str, Any]:
    """The intercept stands apart, since a column may have its name."""
    coefficients: dict[str, Any] = {}
    for name, value in zip(fit.feature_names, theta[1:], strict=True):
        coefficients[unused_name(name, coefficients)] = value
    return {"intercept": theta[0], "coefficients": coefficients}


def fit_fields(fit: Fit) -> dict[str, Any]:
    outcome = {name: getattr(fit, name) for name in ("r2", "loss", "status", "epochs")}
    return theta_fields(fit, fit.theta) | outcome


def _strict(value: Any) -> Any:
    """Plain values, with null for those that JSON cannot hold."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _strict(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
