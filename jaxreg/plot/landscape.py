"""The loss as a function of one or two parameters, with the path that descent takes over it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxreg.errors import InputError
from jaxreg.plot import canvas
from jaxreg.result import Fit
from jaxreg.theory.problem import OBJECTIVE, Problem, pose

_MOST_DOTS = 300
_STEPS_OF_A_FAILURE = 12


def cost(fit: Fit, X: Any, y: Any = None, ax: Axes | None = None, *, parameter: int = 1) -> Axes:
    """The parabola in `theta[parameter]`, with the other parameters held at the fit's values.

    Dots mark that parameter's recorded values.
    """
    problem, (name,) = _setting(fit, X, y, [parameter])
    center = problem.optimum() if fit.status == "diverged" else fit.theta.astype(float)
    visited = canvas.path_of(fit)[: 8 if fit.status == "diverged" else None, parameter]
    visited = visited[canvas.spaced(len(visited), _MOST_DOTS)]
    middle = center[parameter]
    reach = 1.15 * (abs(visited - middle).max(initial=0) or abs(middle) or 1)
    values = np.linspace(middle - reach, middle + reach, 201)

    ax = canvas.axes(ax)
    for points, style in ((values, "-"), (visited, "o")):
        heights = problem.losses_near(center, [parameter], points[:, None])
        ax.plot(points, heights, style, markersize=4)
    canvas.name_axes(ax, name, "loss")
    return ax


def contours(
    fits: canvas.Fits,
    X: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    parameters: tuple[int, int] = (0, 1),
) -> Axes:
    """Level curves in two entries of theta, the others at the optimum, and each recorded path."""
    fits = canvas.labelled(fits)
    if np.shape(parameters) != (2,) or parameters[0] == parameters[1]:
        raise InputError(f"parameters={parameters!r} must be two different positions in theta.")
    pair = list(parameters)
    problem, names = _setting(next(iter(fits.values())), X, y, pair)
    optimum = problem.optimum()
    paths = {label: canvas.path_of(fit)[:, pair] for label, fit in fits.items()}
    # The window follows a diverged run for two steps, and its path soon after is only a blur.
    framed = [path[: 3 if fits[k].status == "diverged" else None] for k, path in paths.items()]
    columns = problem.quadratic.rows[:, np.array(pair) - (not problem.intercept)]
    low, high = _window(np.vstack([optimum[pair], *framed]), np.linalg.norm(columns, axis=0))

    grid = np.stack(np.meshgrid(*np.linspace(low, high, 161).T), axis=-1)
    heights = problem.losses_near(optimum, pair, grid)
    ax = canvas.axes(ax)
    if np.ptp(heights) > 1e-12 * heights.max():
        levels = heights.min() + np.ptp(heights) * np.geomspace(5e-4, 1, 12)
        ax.contour(grid[..., 0], grid[..., 1], heights, levels, colors="0.75", linewidths=0.7)
    entries: dict[Any, Any] = {}
    for label, path in paths.items():
        failed = fits[label].status == "diverged"
        (entries[label],) = ax.plot(
            *path[:_STEPS_OF_A_FAILURE].T if failed else path.T,
            marker="o",
            markevery=slice(_MOST_DOTS),
            markersize=2.5,
            linewidth=0.6 if failed else 1.1,
            alpha=0.6 if failed else 1,
            zorder=2 if failed else 3 - len(entries) / len(paths) / 2,  # the first on top
        )
    (entries["optimum"],) = ax.plot(*optimum[pair], "k*", markersize=11, zorder=4)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.locator_params(nbins=6)
    canvas.name_axes(ax, *names)
    canvas.legend(ax, entries)
    return ax


def _setting(fit: Fit, X: Any, y: Any, positions: list[int]) -> tuple[Problem, list[str]]:
    """The objective that `fit` was trained on, and the names of some of its parameters."""
    canvas.labelled({None: fit})
    names = ["intercept", *fit.feature_names]
    if fit.schema is None and len(names) == 2:
        names[1] = "slope"
    options = {name: value for name, value in fit.options.items() if name in OBJECTIVE}
    first = int(not options.get("intercept", True))
    for position in positions:
        if not (isinstance(position, int | np.integer) and first <= position < len(names)):
            raise InputError(
                f"The fit has no parameter {position!r}. Give positions in theta from {first} "
                f"to {len(names) - 1}."
            )
    problem = pose(canvas.columns_for(fit, X, y), y, **options)
    return problem, [names[position] for position in positions]


def _window(points: np.ndarray, steepness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = points.min(axis=0), points.max(axis=0)
    size = np.where(high - low > 1e-6 * abs(high), high - low, np.maximum(abs(high), 1))
    if steepness.all():  # widen a flat direction, or the ellipses would look like parallel lines
        size = np.maximum(size, 0.12 * (size * steepness).max() / steepness)
    return (low + high) / 2 - 0.7 * size, (low + high) / 2 + 0.7 * size
