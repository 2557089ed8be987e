"""Losses over the course of training."""

from typing import TYPE_CHECKING, Any

import numpy as np
import optax
from matplotlib.axes import Axes

from jaxreg import theory
from jaxreg.errors import InputError
from jaxreg.plot import canvas
from jaxreg.result import Fit
from jaxreg.theory.problem import OBJECTIVE

if TYPE_CHECKING:
    from jaxreg.training.compare import Comparison

_PREDICTED = (*OBJECTIVE, "learning_rate", "momentum", "batch_size", "replace", "init")
# These decide where a run stops and what it keeps, but not the steps that it takes.
_HARMLESS = ("epochs", "tol", "validation", "patience", "record", "checkpoint", "seed", "shuffle")
_HARDWARE = ("dtype", "devices", "progress")
_KNOWN = {*_PREDICTED, *_HARMLESS, *_HARDWARE, "optimizer", "precondition", "average"}
_MOST_BAND_POINTS = 2_000
_HEADROOM = 1e4


def losses(fits: canvas.Fits, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """Each fit's loss by epoch, and its validation loss if it has one.

    Given the data, theory's curve is laid over every run for which it is exact: constant-rate
    descent, with or without momentum, on all rows or on batches drawn with `replace=True`.
    """
    fits = canvas.labelled(fits)
    ax, entries, extras = canvas.axes(ax), {}, {}
    for label, fit in fits.items():
        (curve,) = ax.plot(canvas.drawable(fit.losses), "-" if fit.epochs else "o", linewidth=2.2)
        entries[label] = curve
        if fit.validation_losses is not None:
            name = "validation" if label is None else f"{label}, validation"
            held_out = canvas.drawable(fit.validation_losses)
            (entries[name],) = ax.plot(held_out, "-.", color=curve.get_color(), linewidth=1)
        if X is not None and (options := _theory_options(fit)):
            predicted = theory.loss_curve(canvas.columns_for(fit, X, y), y, **options)
            # Theory knows no rounding, so it may fall far below any loss that can be measured.
            predicted[predicted < np.nanmin(fit.losses) / 100] = np.nan
            (extras["theory"],) = ax.plot(canvas.drawable(predicted), "k:", linewidth=1.2)
    if None in entries and len(entries) + len(extras) > 1:
        entries = {"training": entries.pop(None), **entries}

    ax.set_yscale(canvas.scale_for(np.concatenate([fit.losses for fit in fits.values()])))
    stable = [fit.losses.max() for fit in fits.values() if fit.status != "diverged"]
    if 0 < len(stable) < len(fits) and ax.get_yscale() == "log":
        _cap(ax, np.concatenate([fit.losses for fit in fits.values()]), max(stable))
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    canvas.name_axes(ax, "epoch", "loss")
    canvas.legend(ax, entries | extras)
    return ax


def comparison(result: "Comparison", ax: Axes | None = None) -> Axes:
    """Each optimizer's gap to the optimum against passes: the median seed, and their range."""
    if not hasattr(result, "entries"):
        raise InputError("Give the Comparison that jaxreg.compare returns.")
    ax, entries = canvas.axes(ax), {}
    start = max(float(entry.gaps[:, 0].max()) for entry in result.entries.values())
    rounding = np.finfo(float).eps * abs(result.optimum) + 1e-32 * start + 1e-300
    every = []
    for name, entry in result.entries.items():
        shown = canvas.spaced(entry.gaps.shape[1], _MOST_BAND_POINTS)
        gaps = canvas.drawable(np.maximum(entry.gaps[:, shown], rounding))
        passes = entry.passes[:, shown].mean(axis=0)
        rate = "" if entry.learning_rate is None else f", rate {entry.learning_rate:.2g}"
        failed = " (diverged)" if entry.status == "diverged" else ""
        (curve,) = ax.plot(passes, np.median(gaps, axis=0), "--" if failed else "-")
        ax.fill_between(passes, gaps.min(0), gaps.max(0), color=curve.get_color(), alpha=0.2, lw=0)
        entries[f"{name}{rate}{failed}"] = curve
        every.append(gaps.ravel())
    ax.set_yscale("log")
    _cap(ax, np.concatenate(every), max(start, rounding))
    canvas.name_axes(ax, "passes over the data", "loss less the optimum")
    canvas.legend(ax, entries)
    return ax


def follows_theory(options: dict[str, Any]) -> bool:
    """Whether `fit`'s options name constant-rate descent on the user's own squared error."""
    return (
        options.keys() <= _KNOWN
        and options.get("learning_rate") is not None
        and not callable(options["learning_rate"])
        and options.get("optimizer") in (None, optax.sgd)
        and options.get("precondition") in (None, "auto")
        and options.get("loss", "mse") in ("mse", "half_mse")
    )


def _theory_options(fit: Fit) -> dict[str, Any] | None:
    given = fit.options
    is_shuffled = (given.get("batch_size") or fit.rows) < fit.rows and not given.get("replace")
    if not follows_theory(given) or is_shuffled or given.get("average"):
        return None
    options = {name: value for name, value in given.items() if name in _PREDICTED}
    if fit.thetas is not None:
        options["init"] = fit.thetas[0]
    elif isinstance(options.get("init"), str) and options["init"] == "random":
        return None
    return options | {"epochs": len(fit.losses) - 1, "replace": given.get("replace", False)}


def _cap(ax: Axes, values: np.ndarray, highest: float) -> None:
    """Let a blow-up leave through the top, so that it does not flatten the other curves."""
    if (values > _HEADROOM * highest).any():
        ax.set_ylim(values[values > 0].min() / 3, _HEADROOM * highest)
