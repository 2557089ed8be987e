"""Whole figures, made without pyplot so that they need no display and leave nothing open."""

from typing import TYPE_CHECKING, Any

from matplotlib.figure import Figure

from jaxreg.plot import canvas
from jaxreg.plot.curves import losses
from jaxreg.plot.landscape import contours
from jaxreg.plot.points import line, predictions
from jaxreg.plot.sweeps import second_axis, stability, sweep
from jaxreg.result import Fit

if TYPE_CHECKING:
    from jaxreg.training.sweep_result import Sweep


def fit_figure(fit: Fit, X: Any, y: Any, target: str = "y") -> Figure:
    """The line and its residuals, or predicted against actual; then the loss curve, if any."""
    canvas.labelled({None: fit})
    figure, panels = _panels(1 + (len(fit.losses) > 1))
    (line if len(fit.coef) == 1 else predictions)(fit, X, y, panels[0], target=target)
    panels[0].set_title("diverged" if fit.status == "diverged" else f"R² = {fit.r2:.4g}")
    if len(panels) > 1:
        losses(fit, ax=panels[1]).set_title(f"{fit.status} after {fit.epochs:,} epochs")
    return figure


def rates_figure(x: Any, y: Any, fits: canvas.Fits) -> Figure:
    """Recorded runs on one feature: their lines, their paths, and their losses beside theory."""
    figure, panels = _panels(3)
    line(fits, x, y, panels[0]).set_title("Where each run ends")
    contours(fits, x, y, panels[1]).set_title("Its path over the loss")
    losses(fits, x, y, panels[2]).set_title("Its loss, measured and predicted")
    for panel in panels[:2]:  # the colours match, so the last panel's legend serves all three
        if legend := panel.get_legend():
            legend.remove()
    return figure


def sweep_figure(runs: "Sweep") -> Figure:
    """The final losses of a sweep and, if its grid suits one, the stability map."""
    has_map = hasattr(runs, "grid") and second_axis(runs) is not None
    figure, panels = _panels(1 + has_map, width=5.6)
    sweep(runs, panels[0])
    if has_map:
        stability(runs, ax=panels[1])
    return figure


def _panels(count: int, width: float = 4.4) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width * count + 0.6, 4.1), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]
