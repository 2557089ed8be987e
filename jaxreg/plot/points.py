"""The data, and what a model makes of it."""

from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.transforms import Bbox

from jaxreg.data.arrays import as_chunk, require_finite_rows
from jaxreg.errors import InputError
from jaxreg.plot import canvas
from jaxreg.result import Fit, features_for

MOST_MARKERS = 5_000  # more points are drawn as a density, in which a lone outlier still shows
MOST_SEGMENTS = 150
_DENSITY = LinearSegmentedColormap.from_list("density", ["0.72", "0.1"])


def line(fits: canvas.Fits, X: Any, y: Any, ax: Axes | None = None, *, target: str = "y") -> Axes:
    """One feature's data and each fit's line. A single fit also gets its residual segments."""
    fits = canvas.labelled(fits)
    first = next(iter(fits.values()))
    x, y = _one_feature(first, X, y)
    ax = canvas.axes(ax)
    _scatter(ax, x, y)
    if len(fits) == 1 and first.status != "diverged":
        rows = np.argsort(x)[canvas.spaced(len(x), MOST_SEGMENTS)]
        ax.vlines(x[rows], y[rows], first.predict(x[rows]), "C1", linewidth=0.9, zorder=1.5)
    ends, entries = np.array([x.min(), x.max()]), {}
    for label, fit in fits.items():
        heights = canvas.drawable(fit.predict(ends))
        if fit.status == "diverged":
            ax.set_ylim(ax.get_ylim())  # or the data would shrink to a dot
        (entries[label],) = ax.plot(ends, heights, "--" if fit.status == "diverged" else "-")
        if fit.status == "diverged" and not ax.viewLim.overlaps(
            Bbox(np.nan_to_num(np.c_[ends, heights], nan=np.inf))
        ):
            note = "diverged" if label is None else f"{label}: diverged"
            place: dict[str, Any] = {"transform": ax.transAxes, "color": entries[label].get_color()}
            ax.text(
                0.03, 0.94 - 0.06 * len(ax.texts), f"{note}, out of view", **place, **canvas.LITERAL
            )
    canvas.name_axes(ax, first.feature_names[0] if first.schema else "x", target)
    canvas.legend(ax, entries)
    return ax


def predictions(fit: Fit, X: Any, y: Any, ax: Axes | None = None, *, target: str = "y") -> Axes:
    """Predicted against actual, for any number of features. A perfect fit is on the diagonal."""
    X, y = _rows(fit, X, y)
    ax = canvas.axes(ax)
    _scatter(ax, y, canvas.drawable(fit.predict(X)))
    ax.plot([y.min(), y.max()], [y.min(), y.max()], "C0")
    canvas.name_axes(ax, f"actual {target}", f"predicted {target}")
    return ax


def animation(
    fit: Fit, X: Any, y: Any, ax: Axes | None = None, *, target: str = "y", frames: int = 60
) -> FuncAnimation:
    """The line converging. Frames crowd the early epochs, where it moves the most."""
    x, y = _one_feature(fit, X, y)
    if fit.thetas is None:
        raise InputError("An animation needs theta at every epoch. Fit with record=True.")
    if not (isinstance(frames, int) and frames >= 2):
        raise InputError(f"frames={frames!r} is not usable. Give a whole number from 2.")
    thetas, ends = canvas.drawable(fit.thetas), np.array([x.min(), x.max()])
    ax = canvas.axes(ax)
    _scatter(ax, x, y)
    (moving,) = ax.plot(ends, thetas[0, 0] + thetas[0, 1] * ends)
    canvas.name_axes(ax, fit.feature_names[0] if fit.schema else "x", target)

    def show(epoch: int) -> list[Any]:
        moving.set_ydata(thetas[epoch, 0] + thetas[epoch, 1] * ends)
        return [moving, ax.set_title(f"epoch {epoch:,}: loss {fit.losses[epoch]:.4g}")]

    epochs = np.unique(np.geomspace(1, len(thetas), frames).round().astype(int)) - 1
    if len(thetas) <= frames:
        epochs = np.arange(len(thetas))
    return FuncAnimation(ax.get_figure(root=True), show, epochs.tolist(), interval=80)  # type: ignore[arg-type]


def _rows(fit: Fit, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    canvas.labelled({None: fit})
    chunk = as_chunk(features_for(fit.schema, X, len(fit.coef)), y)
    if not chunk.size:
        raise InputError("X has no rows. Give at least one to plot.")
    require_finite_rows(chunk, fit.feature_names if fit.schema else None)
    return np.asarray(chunk.X), np.asarray(chunk.y, float)


def _one_feature(fit: Fit, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    X, y = _rows(fit, X, y)
    if X.shape[1] != 1:
        raise InputError(
            f"A line needs one feature, and this fit has {X.shape[1]}. Use plot.predictions."
        )
    return X[:, 0].astype(float), y


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    x, y = x[~np.isnan(y)], y[~np.isnan(y)]
    if len(x) <= MOST_MARKERS:
        size = float(np.clip(3000 / max(len(x), 1), 4, 30))
        ax.scatter(x, y, size, "0.25", alpha=1 if len(x) < 300 else 0.5, linewidths=0, zorder=3)
        return
    edges = [_edges(values) for values in (x, y)]
    counts = np.histogram2d(x, y, edges)[0].T
    ax.use_sticky_edges = False
    ax.pcolormesh(*edges, counts, cmap=_DENSITY, norm=LogNorm(1), rasterized=True)


def _edges(values: np.ndarray) -> np.ndarray:
    low, high = values.min(), values.max()
    room = 1e-9 * abs(high) if high > low else 0.5 * (abs(high) or 1)
    return np.linspace(low - room, high + room, 161)
