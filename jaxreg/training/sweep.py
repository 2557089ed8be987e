"""`sweep`: every combination of some options, with those that are numbers mapped in one compile."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxreg.core.loop import Record
from jaxreg.data import hosts
from jaxreg.data.devices import devices_for
from jaxreg.data.source import Source
from jaxreg.errors import InputError
from jaxreg.progress import progress_bar
from jaxreg.training import recipes
from jaxreg.training.cautions import warn_of_rank
from jaxreg.training.diagnosis import Diagnosis
from jaxreg.training.fit import build_fit
from jaxreg.training.mapping import run_together
from jaxreg.training.options import NAMES, Options, parse_options, plain
from jaxreg.training.plan import Plan, make_plan, open_source
from jaxreg.training.sweep_result import Index, Outcome, Sweep, collect

MOST_RUNS = 1_000_000
MOST_RESULT_NUMBERS = 2**28

_PER_RUN = ("learning_rate", "seed", "tol", "patience", "epochs", "init", "l2")
_NOT_SWEPT = ("devices", "progress", "record")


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
            return collect(axes, outcomes)


def _run_groups(
    groups: list[dict[Index, Options]],
    source_for: Callable[[Options], Source],
    keywords: Callable[[Index], dict[str, Any]],
    show: Callable[[float], None],
) -> Iterator[tuple[Index, Outcome]]:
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
            yield index, Outcome(fields, fit)
        done += len(group)


def _passes(plan: Plan, history: Record) -> np.ndarray:
    epochs, rows = np.arange(len(history.loss), dtype=float), plan.source.shape[0]
    if history.searches is None:
        return epochs
    return epochs + history.searches * (plan.algorithm.batch_size or rows) / rows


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
