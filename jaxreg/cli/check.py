"""`jaxreg check`: the closed-form gradient, `jax.grad` and finite differences, side by side."""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import numpy as np
import typer

import jaxreg
from jaxreg.cli import report
from jaxreg.cli.command import FAILED
from jaxreg.cli.job import Job
from jaxreg.cli.report import number, say
from jaxreg.core import model
from jaxreg.data.source import Source
from jaxreg.errors import RankWarning
from jaxreg.gradcheck.report import GradientReport
from jaxreg.training.options import parse_options

_MOST_NUMBERS = 10**6  # The checker runs the gradient hundreds of times.


def run(job: Job, as_json: bool) -> None:
    source = job.read()
    options = parse_options(job.options)
    rows = job.sample(_MOST_NUMBERS)
    with jax.enable_x64(True):
        data = dict(zip(("X", "y", "weights"), jax.device_put(rows), strict=False))
        settings: dict[str, Any] = data | {"loss": options.row_loss, "l2": options.l2}
        objective = functools.partial(model.objective, **settings)
        closed_form = functools.partial(model.objective_gradient, **settings)
        verdicts = {
            name: jaxreg.check_gradient(objective, closed_form, theta)
            for name, theta in _points(source, options.l2).items()
        }
    # A kink at one point decides nothing, so it neither passes nor fails the check.
    decided = [verdict.ok for verdict in verdicts.values() if verdict.kind != "undecided"]
    ok = bool(decided) and all(decided)
    if as_json:
        points = {name: dataclasses.asdict(verdict) for name, verdict in verdicts.items()}
        fields = {"ok": ok, "rows_checked": len(rows[0]), "points": points}
        report.print_json(fields | report.reading_fields(job.table))
    else:
        report.print_reading(job.table)
        _print_verdicts(verdicts, ok)
        if len(rows[0]) < job.table.rows_used:
            say(f"Checked on a random sample of {len(rows[0]):,} rows.")
    if not ok:
        raise typer.Exit(FAILED)


def _points(source: Source, l2: float) -> dict[str, np.ndarray]:
    """Zeros hide a wrong penalty and the optimum a wrong factor, so no one point is enough."""
    with warnings.catch_warnings(action="ignore", category=RankWarning):
        optimum = jaxreg.solve(Source(source.summary), l2=l2).theta
    lengths = np.linalg.norm(source.summary.shifted(0), axis=0)
    lengths[lengths == 0] = 1
    # Each term is about as large as the target, whatever the units.
    random = np.random.default_rng(0).normal(size=len(optimum)) * lengths[-1] / lengths[:-1]
    return {"zeros": np.zeros_like(optimum), "random": random, "least squares": optimum}


def _print_verdicts(verdicts: dict[str, GradientReport], ok: bool) -> None:
    methods = list({name: None for verdict in verdicts.values() for name in verdict.comparisons})
    titles = [name.replace("reverse mode", "jax.grad") for name in methods]
    rows = [
        [name, *(number(verdict.comparisons.get(method), 2) for method in methods), verdict.kind]
        for name, verdict in verdicts.items()
    ]
    say("The closed form's largest difference from each method, in units of rounding noise:\n")
    report.print_table(["theta", *titles, "verdict"], rows)
    say()
    for name, verdict in verdicts.items():
        if not verdict.ok:
            say(f"At {name}, {verdict!r}")
    say("The closed form, jax.grad and finite differences agree." if ok else "The check failed.")
