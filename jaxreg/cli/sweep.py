"""`jaxreg sweep`."""

from collections import Counter
from dataclasses import replace
from typing import Any

import jax
import numpy as np

import jaxreg
from jaxreg.cli import report, values
from jaxreg.cli.command import as_flags, note
from jaxreg.cli.job import Job
from jaxreg.cli.report import counted, number, say
from jaxreg.errors import InputError
from jaxreg.theory.stability import batch_limit, largest_curvature
from jaxreg.training.options import parse_options
from jaxreg.training.plan import make_plan
from jaxreg.training.sweep_result import Sweep

_RUNS_SHOWN = 50
_SHARES_OF_LIMIT = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9, 1.5)
_NOT_SWEPT = ("weights", "validation", "resume", "checkpoint", "devices", "progress", "record")


def run(job: Job, axes: list[str], as_json: bool) -> None:
    labels = _labels(axes, job.options)
    grid = {name: [values.option(name, value) for value in labels[name]] for name in labels}
    source = job.read({name: axis[0] for name, axis in grid.items()} or {"learning_rate": 1.0})
    if not grid:
        labels = grid = {"learning_rate": _rates_around_limit(job)}
    runs = jaxreg.sweep(source, grid=grid, **job.options)

    if "loss" in grid or ("l2" in grid and "validation" not in job.options):
        note(
            "These runs minimise different things, so the lowest loss need not be the best model. "
            "To choose l2, give --validation rows."
        )

    records = {index: _record(runs, labels, index) for index in np.ndindex(runs.status.shape)}
    best = None
    if runs.best_index is not None:
        best = records[runs.best_index] | report.fit_fields(runs.best)
    if not as_json:
        report.print_reading(job.table)
        _print_runs(list(records.values()), best)
    if best:
        job.write(lambda: jaxreg.plot.sweep_figure(replace(runs, grid=labels)), runs.best)
    if as_json:
        fields = {"grid": labels, "best": best, "runs": list(records.values())}
        report.print_json(fields | report.reading_fields(job.table))
    runs.best  # noqa: B018 - raises if every run diverged


def _labels(axes: list[str], options: dict[str, Any]) -> dict[str, list[Any]]:
    labels: dict[str, list[Any]] = {}
    for name, axis in map(values.grid_axis, axes):
        if name in _NOT_SWEPT:
            raise InputError(f"--grid cannot vary {name}. Run a sweep for each of its values.")
        if name in labels or name in options:
            raise InputError(as_flags(f"{name} is given twice. Put all its values in one --grid."))
        labels[name] = axis
    if not labels and "learning_rate" in options:
        raise InputError("Name an option to vary, as in --grid seed=0..4 or --grid momentum=0,0.9.")
    return labels


def _rates_around_limit(job: Job) -> list[float]:
    options = parse_options(
        job.options | {"learning_rate": 1.0, "batch_size": None, "replace": False}
    )
    with jax.enable_x64(True):
        plan = make_plan(job.source, options)
        limit = batch_limit(largest_curvature(plan.quadratic(plan.numbers(options))))
    return [float(f"{share * limit:.2g}") for share in _SHARES_OF_LIMIT]


def _record(runs: Sweep, labels: dict[str, list[Any]], index: tuple[int, ...]) -> dict[str, Any]:
    return {
        "options": {name: labels[name][i] for name, i in zip(labels, index, strict=True)},
        "status": runs.status[index],
        "epochs": runs.epochs[index],
        "loss": runs.loss[index],
        **(
            {} if runs.validation_loss is None else {"validation_loss": runs.validation_loss[index]}
        ),
    }


def _print_runs(records: list[dict[str, Any]], best: dict[str, Any] | None) -> None:
    scores = [name for name in ("loss", "validation_loss") if name in records[0]]
    tally = Counter(record["status"] for record in records)
    summary = f"{counted(len(records), 'run')}: "
    summary += ", ".join(f"{count:,} {status}" for status, count in tally.items())
    if len(records) > _RUNS_SHOWN:
        records.sort(key=lambda record: (record["status"] == "diverged", record[scores[-1]]))
        summary += f". The best {_RUNS_SHOWN} are shown, and --json gives all"
    rows = [
        [
            *map(_setting, record["options"].values()),
            record["status"],
            f"{record['epochs']:,}",
            *(number(record[name]) for name in scores),
        ]
        for record in records[:_RUNS_SHOWN]
    ]
    report.print_table([*records[0]["options"], "status", "epochs", *scores], rows)
    say(f"\n{summary}.")
    if best:
        chosen = ", ".join(f"{name}={value}" for name, value in best["options"].items())
        say(f"Best: {chosen}, with {scores[-1].replace('_', ' ')} {number(best[scores[-1]])}.")


def _setting(value: Any) -> str:
    return number(value, 4) if isinstance(value, float) else str(value)
