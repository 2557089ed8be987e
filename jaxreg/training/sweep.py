"""`sweep`: every combination of some options, with those that are numbers mapped in one compile."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxreg.core.loop import Record
from jaxreg.data import hosts
from jaxreg.data.source import Source
from jaxreg.errors import DivergenceError, InputError
from jaxreg.progress import progress_bar
from jaxreg.result import Fit
from jaxreg.training import recipes
from jaxreg.training.diagnosis import Diagnosis
from jaxreg.training.fit import build_fit
from jaxreg.training.mapping import run_together
from jaxreg.training.options import NAMES, Options, parse_options, plain
from jaxreg.training.plan import Plan, devices_for, make_plan, open_source, warn_of_rank

if TYPE_CHECKING:
    import pandas as pd

MOST_RUNS = 1_000_000
MOST_RESULT_NUMBERS = 2**28

_PER_RUN = ("learning_rate", "seed", "tol", "patience", "epochs", "init", "l2")
_NOT_SWEPT = ("devices", "progress", "record")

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


def sweep(X: Any, y: Any = None, *, grid: Mapping[str, Iterable[Any]], **options: Any) -> Sweep:
    """Run `fit` for every combination in `grid`. A run that diverges only gets that status.

    Args:
        X, y: As for `fit`.
        grid: Maps any option, or any argument of the optimizer's factory, to the values to try.
        **options: Shared by all runs, as for `fit`.

    >>> import jaxreg
    >>> runs = jaxreg.sweep([1, 2, 3], [2, 4, 6], grid={"learning_rate": [0.1, 1]}, epochs=50)
    >>> runs.status.tolist(), runs.best.options["learning_rate"]
    (['finished', 'diverged'], 0.1)
    """
    with jax.enable_x64(True):
        with hosts.together():
            axes = _checked_axes(grid, options)
            shape = tuple(map(len, axes.values()))

            def keywords(index: Index) -> dict[str, Any]:
                return options | {name: axes[name][i] for name, i in zip(axes, index, strict=True)}

            first = parse_options(keywords((0,) * len(shape)))
            source = open_source(X, y, first)
        count, features = source.shape
        _require_room(axes, first, features)
        runs = {index: parse_options(keywords(index)) for index in np.ndindex(shape)}

        def source_for(options: Options) -> Source:
            return open_source(X, y, options) if "weights" in axes else source

        with progress_bar("Sweeping", first.progress) as show:
            outcomes = _run_groups(_groups(runs, axes, count), source_for, keywords, show)
            return _collect(axes, outcomes)


@dataclasses.dataclass
class _Outcome:
    fields: dict[str, Any]
    fit: Callable[[], Fit]  # built only for the best run


def _run_groups(
    groups: list[dict[Index, Options]],
    source_for: Callable[[Options], Source],
    keywords: Callable[[Index], dict[str, Any]],
    show: Callable[[float], None],
) -> Iterator[tuple[Index, _Outcome]]:
    done, total = 0, sum(map(len, groups))
    for group in groups:
        options = list(group.values())
        shared = options[0]
        plan = make_plan(source_for(shared), shared, shard_rows=False)
        if not done and not shared.l2:
            warn_of_rank(plan.basis, plan.source, stacklevel=4)
        devices = None if shared.devices is None or hosts.several() else devices_for(shared.devices)
        diagnosis = Diagnosis(plan)

        def show_part(runs: float, before: int = done) -> None:
            show((before + runs) / total)

        finished = run_together(plan, options, devices, show_part)
        for (index, settings), (numbers, run) in zip(group.items(), finished, strict=True):
            status = diagnosis.status(settings, numbers, run.state.monitor)
            params, loss = run.state.outcome(numbers)
            (history,), best = run.history, run.state.best
            held_out = None
            if best is not None:
                held_out = history.validation_loss[best.epoch if numbers.patience else -1]
            fields = {
                "theta": plan.theta(params),
                "loss": loss,
                "losses": history.loss,
                "epochs": run.state.monitor.epoch,
                "status": status,
                "passes": _passes(plan, history),
                "thetas": history.params,
                "validation_loss": held_out,
                "validation_losses": history.validation_loss,
            }
            fit = functools.partial(build_fit, plan, keywords(index), numbers, run, status)
            yield index, _Outcome(fields, fit)
        done += len(group)


def _passes(plan: Plan, history: Record) -> np.ndarray:
    epochs, rows = np.arange(len(history.loss), dtype=float), plan.source.shape[0]
    if history.searches is None:
        return epochs
    return epochs + history.searches * (plan.algorithm.batch_size or rows) / rows


def _collect(axes: dict[str, list[Any]], outcomes: Iterable[tuple[Index, _Outcome]]) -> Sweep:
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


def _groups(
    runs: dict[Index, Options], axes: dict[str, list[Any]], rows: int
) -> list[dict[Index, Options]]:
    """Runs that can share a plan and a compiled loop."""
    structural = [name in NAMES and name not in _PER_RUN for name in axes]
    groups: dict[Any, dict[Index, Options]] = defaultdict(dict)
    for index, options in runs.items():
        position = tuple(i for i, counts in zip(index, structural, strict=True) if counts)
        algorithm = recipes.algorithm_for(options, rows)
        groups[position, algorithm, options.names_step, recipes.ridge_of(options)][index] = options
    return list(groups.values())


def _checked_axes(grid: Any, options: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not (isinstance(grid, Mapping) and grid):
        raise InputError('grid must map options to values, as in {"learning_rate": [0.01, 0.1]}.')
    for name in ("resume", "checkpoint"):
        if name in grid or options.get(name) is not None:
            raise InputError(f"A sweep has no {name}. Use jaxreg.fit for the runs that need one.")
    for name, values in grid.items():
        if name in options or name in _NOT_SWEPT:
            raise InputError(
                f"Give {name} either in the grid or as an option, and only once."
                if name in options
                else f"Give {name} as an option, not in the grid."
            )
        if isinstance(values, str | Mapping) or not hasattr(plain(values), "__len__"):
            raise InputError(f"grid[{name!r}] must be a list, a range or an array of values.")
        if not len(values):
            raise InputError(f"grid[{name!r}] is empty. Give it at least one value.")
    if (runs := math.prod(map(len, grid.values()))) > MOST_RUNS:
        raise InputError(f"The grid has {runs:,} runs, and the limit is {MOST_RUNS:,}. Coarsen it.")
    return {
        name: list(map(plain, np.asarray(values) if isinstance(values, jax.Array) else values))
        for name, values in grid.items()
    }


def _require_room(axes: dict[str, list[Any]], first: Options, features: int) -> None:
    lengths = [e for e in axes.get("epochs", [first.epochs]) if isinstance(e, int)]
    epochs = max(lengths, default=recipes.BATCH_BUDGET) + 1
    per_epoch = 2 + (first.validation is not None) + first.record * (features + 1)
    numbers = math.prod(map(len, axes.values())) * (epochs * per_epoch + features + 1)
    if numbers > MOST_RESULT_NUMBERS:
        raise InputError(
            f"This sweep's results could take {8e-9 * numbers:,.1f} GB of memory, and the limit is "
            f"{8e-9 * MOST_RESULT_NUMBERS:.1f} GB. Use fewer runs or epochs, or several sweeps."
        )
