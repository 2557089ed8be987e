"""`jaxreg demo`: the five-point example at three learning rates."""

import os

import numpy as np

import jaxreg
from jaxreg.cli import outputs, report
from jaxreg.cli.command import note
from jaxreg.cli.report import number, say
from jaxreg.errors import DivergenceError, InputError
from jaxreg.result import Fit

_RATES = {"too low": 0.001, "about right": 0.05, "too high": 0.1}
_EPOCHS = 248
_FIGURE = "jaxreg-demo.png"


def run(plot: str | None) -> None:
    outputs.check_outputs({"--plot": plot}, [])
    x = np.arange(1.0, 6.0)
    y = 2 * x
    fits = {label: _descend(x, y, rate) for label, rate in _RATES.items()}

    say(f"Fitting y = 2x on x = 1, 2, 3, 4, 5 by {_EPOCHS} epochs of batch descent from zeros.\n")
    rows = [
        [label, f"{_RATES[label]:g}", *(number(v, 5) for v in (*fit.theta, fit.loss)), fit.status]
        for label, fit in fits.items()
    ]
    report.print_table(["run", "rate", "intercept", "slope", "loss", "status"], rows)

    low, good, high = fits.values()
    limit = jaxreg.theory.max_learning_rate(x)
    automatic = jaxreg.fit(x, y)
    say(f"\nToo low: the loss fell from {low.losses[0]:g} to {low.loss:.3g}, and crawls on.")
    say(f"About right: the same number of steps left a loss of {good.loss:.2g}.")
    say(f"Too high: above {limit:.4g} each step overshoots more. Stopped at epoch {high.epochs}.")
    intercept, slope = automatic.theta.round(9) + 0.0  # adding 0 turns -0 into 0
    say(
        f"With no rate given, jaxreg picks the step: intercept {intercept:g} and slope {slope:g}, "
        f"after {automatic.epochs} epochs."
    )

    path = plot or _FIGURE
    if plot is None and (reason := _why_no_figure()):
        note(f"No figure was saved. {reason}")
        return
    labelled = {f"{label}: rate {_RATES[label]:g}": fit for label, fit in fits.items()}
    outputs.write_all({path: outputs.image(jaxreg.plot.rates_figure(x, y, labelled), path)})


def _descend(x: np.ndarray, y: np.ndarray, rate: float) -> Fit:
    try:
        return jaxreg.fit(x, y, learning_rate=rate, epochs=_EPOCHS, record=True)
    except DivergenceError as error:
        return error.fit


def _why_no_figure() -> str | None:
    if not outputs.can_plot():
        return "It needs matplotlib: pip install 'jaxreg[all]'."
    if os.path.lexists(_FIGURE):
        return f"{_FIGURE} exists; to replace it, pass --plot {_FIGURE}."
    try:
        outputs.check_outputs({"--plot": _FIGURE}, [])
    except InputError as error:
        return str(error)
    return None
