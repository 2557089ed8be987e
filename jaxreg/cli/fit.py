"""`jaxreg fit`."""

import warnings
from typing import Any, NamedTuple

import numpy as np

import jaxreg
from jaxreg.cli import report
from jaxreg.cli.job import Job
from jaxreg.cli.report import counted, number, say
from jaxreg.core.losses import Squared
from jaxreg.data.source import Source
from jaxreg.data.summary import Summary
from jaxreg.errors import DivergenceError, RankWarning
from jaxreg.result import Fit
from jaxreg.schema import fold, quoted
from jaxreg.training.options import Options, parse_options

_PLOTTED_NUMBERS = 10**6
_NEAR = 0.1  # standard errors from the optimum, in the worst direction


class Standing(NamedTuple):
    """A fit against the exact optimum. The standard errors are kept only if it is near."""

    gap: float | None = None
    stderr: np.ndarray | None = None


def run(job: Job, as_json: bool) -> None:
    source = job.read()
    try:
        fit = jaxreg.fit(source, **job.options)
    except DivergenceError as error:
        if as_json:
            advice = {"suggested_learning_rate": error.learning_rate}
            report.print_json(_fields(job, error.fit, Standing()) | advice)
        raise
    options = parse_options(job.options)
    standing = _standing(fit, source.summary, options)
    if as_json:
        job.write(lambda: _figure(job, fit), fit)
        report.print_json(_fields(job, fit, standing))
    else:
        report.print_reading(job.table)
        _print_coefficients(fit, standing, options.intercept)
        _print_outcome(fit, standing, options.intercept)
        job.write(lambda: _figure(job, fit), fit)


def _standing(fit: Fit, summary: Summary, options: Options) -> Standing:
    if not isinstance(options.row_loss, Squared):
        return Standing()
    scale = options.row_loss.curvature / 2
    with warnings.catch_warnings(action="ignore", category=RankWarning):
        # From the summary alone: refining the last digits would read the file again.
        best = jaxreg.solve(Source(summary), l2=options.l2 / scale, intercept=options.intercept)
    # The loss is quadratic, so the gap needs no subtraction of nearly equal losses.
    offset, rows = fit.theta - best.theta, summary.shifted(0)
    excess = np.sum((rows[:, :-1] @ offset) ** 2)
    gap = scale * excess / summary.total_weight + options.l2 * np.sum(offset[1:] ** 2)
    rounding = (100 * np.finfo(fit.theta.dtype).eps) ** 2 * np.sum(rows[:, -1] ** 2)
    near = excess <= np.nan_to_num(_NEAR * (best.residual_sd or 0)) ** 2 + rounding
    return Standing(float(gap), best.stderr if near else None)


def _figure(job: Job, fit: Fit) -> Any:
    X, y, *_ = job.sample(_PLOTTED_NUMBERS)
    return jaxreg.plot.fit_figure(fit, X, y, target=job.table.target)


def _baselines(fit: Fit) -> dict[str, str]:
    return {c.name: c.levels[0] for c in (fit.schema.columns if fit.schema else ()) if c.levels}


def _fields(job: Job, fit: Fit, standing: Standing) -> dict[str, Any]:
    stderr = standing.stderr
    return {
        **report.fit_fields(fit),
        "gap": standing.gap,
        "standard_errors": None if stderr is None else report.theta_fields(fit, stderr),
        "baselines": _baselines(fit),
        "best_epoch": fit.best_epoch,
        "validation_loss": _lowest_held_out(fit),
        **report.reading_fields(job.table),
    }


def _lowest_held_out(fit: Fit) -> Any:
    return None if fit.validation_losses is None else fit.validation_losses[fit.best_epoch]


def _print_coefficients(fit: Fit, standing: Standing, intercept: bool) -> None:
    names = [
        f"{name} (column)" if fold(name) == "intercept" else name for name in fit.feature_names
    ]
    columns = {"term": ["intercept", *names], "coefficient": list(map(number, fit.theta))}
    if standing.stderr is not None:
        columns["std. error"] = [number(value, 4) for value in standing.stderr]
    report.print_table(list(columns), list(zip(*columns.values(), strict=True))[not intercept :])
    say()
    for name, level in _baselines(fit).items():
        say(f"Levels of {quoted(name)} are relative to {quoted(level)}.")


def _print_outcome(fit: Fit, standing: Standing, intercept: bool) -> None:
    r2 = "R squared" if intercept else "Uncentred R squared"
    say(f"{r2} {number(fit.r2, 6)}, loss {number(fit.loss)}.")
    if (held_out := _lowest_held_out(fit)) is not None:
        say(f"The held-out loss was lowest, {number(held_out)}, at epoch {fit.best_epoch:,}.")
    gap = "" if standing.gap is None else f", gap to the optimum {number(standing.gap, 2)}"
    say(f"Status: {fit.status} after {counted(fit.epochs, 'epoch')}{gap}.")
    if standing.gap is not None and standing.stderr is None:
        say("No standard errors: they belong to the optimum, which this run has not reached.")
