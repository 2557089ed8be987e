"""The outcomes of a sweep, failures included."""

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from jaxreg import theory
from jaxreg.errors import InputError
from jaxreg.plot import canvas
from jaxreg.plot.curves import follows_theory
from jaxreg.theory.problem import OBJECTIVE, source_of_features

if TYPE_CHECKING:
    from jaxreg.training.sweep_result import Sweep

_MOST_CURVES = 10
_FAILED_CELL = "#f2b8b5"


def sweep(runs: "Sweep", ax: Axes | None = None, *, along: str | None = None) -> Axes:
    """The final loss along one axis of the grid, by default the learning rate.

    Each other setting has a curve through its median seed, in a band from its best to its worst.
    Past ten settings, they share one band. Crosses along the top mark the runs that diverged.
    """
    scores, what = _scores(runs)
    along = along or ("learning_rate" if "learning_rate" in runs.grid else next(iter(runs.grid)))
    others = [name for name in runs.grid if name not in (along, "seed")]
    pooled = None
    if np.prod([len(runs.grid[name]) for name in others]) > _MOST_CURVES:
        others, pooled = [], f"median and range over {', '.join(others)}"
    scores = _arranged(runs, scores, [*others, along])
    ax, entries = canvas.axes(ax), {}
    positions = _positions(ax.xaxis, runs.grid[along])
    order = np.argsort(positions)
    positions = positions[order]
    for number, index in enumerate(np.ndindex(scores.shape[:-2])):
        values = np.ma.masked_invalid(scores[index][order])
        (curve,) = ax.plot(positions, np.ma.median(values, axis=1), "o-", markersize=3)
        color = curve.get_color()
        ax.fill_between(positions, values.min(1), values.max(1), color=color, alpha=0.2, lw=0)
        failed = positions[np.ma.getmaskarray(values).any(axis=1)]
        height = np.full(len(failed), 0.98 - 0.025 * number)
        ax.plot(failed, height, "x", color=color, markersize=5, transform=ax.get_xaxis_transform())
        label = ", ".join(
            f"{name}={_text(runs.grid[name][i])}" for name, i in zip(others, index, strict=True)
        )
        entries[label or pooled] = curve
    if count := int(np.isnan(scores).sum()):
        (entries[f"diverged ({count:,} of {scores.size:,} runs)"],) = ax.plot([], [], "kx")
    ax.set_yscale(canvas.scale_for(scores))
    ax.margins(y=0.08 + 0.03 * number)
    canvas.name_axes(ax, along, what)
    canvas.legend(ax, entries)
    return ax


def stability(runs: "Sweep", X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """A map of the final loss over the learning rate and one other axis, such as momentum.

    A cell is red if any of its seeds diverged. Given the data, theory's boundary is drawn too.
    """
    scores, what = _scores(runs)
    if (other := second_axis(runs)) is None:
        raise InputError(
            "A stability map needs a grid of learning_rate and one other option, such as momentum "
            f"or batch_size, with or without seed. This one has {', '.join(runs.grid)}."
        )
    limits = None if X is None else _limits(runs, other, X, y)
    cells = np.median(_arranged(runs, scores, [other, "learning_rate"]), axis=-1)
    ax = canvas.axes(ax)
    rates = _positions(ax.xaxis, runs.grid["learning_rate"])
    rows = _positions(ax.yaxis, runs.grid[other], evenly=True)
    edges, row_edges = _edges(np.sort(rates), ax.get_xscale() == "log"), _edges(rows, False)
    cells = cells[:, np.argsort(rates)]

    ax.set_facecolor(_FAILED_CELL)
    if not np.isnan(cells).all():
        scale = canvas.scale_for(cells)
        if scale == "log":
            cells = np.maximum(cells, cells[cells > 0].min())  # an exact 0 is no failure
        mesh = ax.pcolormesh(edges, row_edges, cells, cmap="viridis", norm=scale)
        ax.figure.colorbar(mesh, ax=ax, label=what)
    entries: dict[str, Any] = {"diverged": Patch(color=_FAILED_CELL)}
    if limits is not None:
        boundary = np.repeat(limits, 2), np.repeat(row_edges, 2)[1:-1]
        (entries["predicted limit"],) = ax.plot(*boundary, color=canvas.FAILED, linewidth=2)
    ax.set(xlim=edges[[0, -1]], ylim=row_edges[[0, -1]])
    canvas.name_axes(ax, "learning_rate", other)
    canvas.legend(ax, entries)
    return ax


def second_axis(runs: "Sweep") -> str | None:
    """The axis that a stability map sets against the rate, if the grid suits one."""
    others = [name for name in runs.grid if name not in ("learning_rate", "seed")]
    has_rates = _are_numbers(runs.grid.get("learning_rate", [None]))
    return others[0] if has_rates and len(others) == 1 else None


def _limits(runs: "Sweep", other: str, X: Any, y: Any) -> list[float]:
    if runs.best_index is None:
        raise InputError("Every run diverged, so there is no boundary. Sweep smaller rates too.")
    X, source, limits = canvas.columns_for(runs.best, X, y), None, []
    for value in runs.grid[other]:
        options = runs.best.options | {other: value}
        if not follows_theory(options):
            raise InputError(
                "Theory gives the boundary only for descent on squared error, with or without "
                "momentum, on your own columns. Leave out X and y to draw the map alone."
            )
        weights = options.pop("weights", None)
        if source is None or other == "weights":
            source = source_of_features(X, weights)
        names = options.keys() & {*OBJECTIVE, "momentum", "batch_size", "replace"}
        limits.append(theory.max_learning_rate(source, **{name: options[name] for name in names}))
    return limits


def _scores(runs: "Sweep") -> tuple[np.ndarray, str]:
    """What `best` is chosen by, with NaN for the runs that diverged, and its name."""
    if not hasattr(runs, "grid"):
        raise InputError("Give the Sweep that jaxreg.sweep returns.")
    held_out = runs.validation_loss is not None
    scores = canvas.drawable(runs.validation_loss if held_out else runs.loss)
    scores[runs.status == "diverged"] = np.nan
    return scores, "validation loss" if held_out else "final loss"


def _arranged(runs: "Sweep", values: np.ndarray, names: list[str]) -> np.ndarray:
    """The named axes first, then one axis for all the rest."""
    for name in names:
        if name not in runs.grid:
            raise InputError(f"The grid has no {name!r}. Choose from {', '.join(runs.grid)}.")
    values = np.moveaxis(values, [list(runs.grid).index(name) for name in names], range(len(names)))
    return values.reshape(*values.shape[: len(names)], -1)


def _positions(axis: Any, values: list[Any], evenly: bool = False) -> np.ndarray:
    """Where values go on an axis: numbers at themselves, and anything else at labelled ticks."""
    if _are_numbers(values) and not evenly:
        is_wide = max(values) > 8 * min((value for value in values if value > 0), default=np.inf)
        if is_wide and min(values) > 0:
            axis.axes.set(**{f"{axis.axis_name}scale": "log"})
        if not (is_wide and min(values) == 0):  # a log scale has no place for 0
            return np.array(values, float)
    ticks = canvas.spaced(len(values), 12)
    axis.set_ticks(ticks, [_text(values[i]) for i in ticks])
    for label in axis.get_ticklabels():
        label.set(**canvas.LITERAL)
    return np.arange(len(values), dtype=float)


def _edges(centers: np.ndarray, logarithmic: bool) -> np.ndarray:
    if logarithmic:
        return np.exp(_edges(np.log(centers), False))
    steps = np.diff(centers) if np.ptp(centers) else np.full(len(centers), centers[0] or 1)
    inner = (centers[1:] + centers[:-1]) / 2
    return np.r_[centers[0] - steps[0] / 2, inner, centers[-1] + steps[-1] / 2]


def _are_numbers(values: list[Any]) -> bool:
    return all(isinstance(v, numbers.Real) and not isinstance(v, bool) for v in values)


def _text(value: Any) -> str:
    text = f"{value:.3g}" if isinstance(value, float) else str(getattr(value, "__name__", value))
    return text if len(text) <= 24 else f"{text[:21]}..."
