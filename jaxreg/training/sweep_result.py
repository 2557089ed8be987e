"""The result of a sweep, and how its runs are gathered into one."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxreg.errors import DivergenceError
from jaxreg.result import Fit

if TYPE_CHECKING:
    import pandas as pd

Index = tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The runs of a sweep. Each array's leading axes follow the grid's order.

    The fields mean what `Fit`'s do. A history is NaN after the epoch at which its run stopped.
    `validation_loss` is the held-out loss at `theta`. `passes` counts passes over the rows
    after each epoch, line searches included.
    """

    grid: dict[str, list[Any]]
    theta: np.ndarray
    loss: np.ndarray
    losses: np.ndarray
    epochs: np.ndarray
    status: np.ndarray
    passes: np.ndarray
    thetas: np.ndarray | None
    validation_loss: np.ndarray | None
    validation_losses: np.ndarray | None
    best_index: Index | None
    _best: Fit | None

    @property
    def best(self) -> Fit:
        """The run with the lowest validation loss or, if there is none, training loss.

        `best.options` holds its settings.
        """
        if self._best is None:
            raise DivergenceError("Every run of the sweep diverged. Try smaller learning rates.")
        return self._best

    def to_frame(self) -> "pd.DataFrame":
        """One row per run: its grid values, status, epochs and losses."""
        import pandas as pd

        positions = np.indices(self.status.shape).reshape(len(self.grid), -1)
        columns: dict[str, Any] = {
            name: [values[i] for i in position]
            for (name, values), position in zip(self.grid.items(), positions, strict=True)
        }
        for name in ("status", "epochs", "loss", "validation_loss"):
            if (values := getattr(self, name)) is not None:
                columns[f"final_{name}" if name in self.grid else name] = values.ravel()
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        axes = " x ".join(f"{len(values)} {name}" for name, values in self.grid.items())
        counts = zip(*np.unique(self.status, return_counts=True), strict=True)
        text = f"Sweep of {axes}: " + ", ".join(f"{count} {status}" for status, count in counts)
        if self._best is None:
            return text
        chosen = ", ".join(f"{name}={self._best.options.get(name)!r}" for name in self.grid)
        return f"{text}\n  best: {chosen}, loss {self._best.loss:.6g}"


@dataclasses.dataclass
class Outcome:
    fields: dict[str, Any]
    fit: Callable[[], Fit]  # built only for the best run


def collect(axes: dict[str, list[Any]], outcomes: Iterable[tuple[Index, Outcome]]) -> Sweep:
    fields: dict[Index, dict[str, Any]] = {}
    best: tuple[Any, Any, Any] = (np.inf, None, lambda: None)
    for index, outcome in outcomes:
        fields[index] = run = outcome.fields
        score = run["loss"] if run["validation_loss"] is None else run["validation_loss"]
        if run["status"] != "diverged" and score < best[0]:
            best = (score, index, outcome.fit)

    shape = tuple(map(len, axes.values()))
    ordered = [fields[index] for index in np.ndindex(shape)]
    stacked = {name: _stacked([run[name] for run in ordered], shape) for name in ordered[0]}
    return Sweep(axes, **stacked, best_index=best[1], _best=best[2]())


def _stacked(values: list[Any], shape: Index) -> Any:
    """An array over the grid, with short histories padded by NaN."""
    if values[0] is None:
        return None
    if not np.ndim(values[0]):
        return np.array(values).reshape(shape)
    result = np.full(
        (len(values), max(map(len, values)), *values[0].shape[1:]), np.nan, values[0].dtype
    )
    for row, value in zip(result, values, strict=True):
        row[: len(value)] = value
    return result.reshape(*shape, *result.shape[1:])
