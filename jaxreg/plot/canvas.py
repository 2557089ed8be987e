"""What the plots share: their axes, their text and their colours."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxreg.errors import InputError
from jaxreg.result import Fit, features_for

Fits = Fit | Mapping[Any, Fit]

FAILED = "#c1272d"
# A name such as "cost in $ or $k" must not be typeset as mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
LARGEST_SHOWN = 1e100  # matplotlib's own arithmetic overflows on the last losses of a blow-up


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        return plt.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
    return ax


def name_axes(ax: Axes, x: Any, y: Any) -> None:
    ax.set_xlabel(str(x), **LITERAL)
    ax.set_ylabel(str(y), **LITERAL)


def legend(ax: Axes, entries: Mapping[Any, Any]) -> None:
    """Add labelled artists to the legend, with their labels exactly as given."""
    shown: dict[str, Any] = {}
    if old := ax.get_legend():
        shown = dict(zip((t.get_text() for t in old.get_texts()), old.legend_handles, strict=True))
    shown |= {str(label): artist for label, artist in entries.items() if label is not None}
    if shown:
        # The labels go in afterwards, because some versions drop those that begin with "_".
        new = ax.legend(list(shown.values()), ["-"] * len(shown), fontsize="small", loc="best")
        for text, label in zip(new.get_texts(), shown, strict=True):
            text.set(text=label, **LITERAL)


def labelled(fits: Fits) -> dict[Any, Fit]:
    found = dict(fits) if isinstance(fits, Mapping) else {None: fits}
    if not (found and all(isinstance(fit, Fit) for fit in found.values())):
        raise InputError("Give the Fit that jaxreg.fit returns, or a dict from labels to Fits.")
    return found


def columns_for(fit: Fit, X: Any, y: Any) -> Any:
    """X in the columns that `fit` was trained on. A table or a stream, which has no y, as it is."""
    return X if y is None else features_for(fit.schema, X, len(fit.coef))


def path_of(fit: Fit) -> np.ndarray:
    """Theta at each epoch, as far as it is known and can be drawn."""
    thetas = fit.theta[None] if fit.thetas is None else fit.thetas
    return thetas[(abs(thetas) < LARGEST_SHOWN).all(axis=1)]


def drawable(values: Any) -> np.ndarray:
    values = np.asarray(values, float)
    return np.where(abs(values) < LARGEST_SHOWN, values, np.nan)


def spaced(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced indices, the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def scale_for(values: Any) -> str:
    """Logarithmic, unless that would hide a negative loss or have nothing to show."""
    values = np.asarray(values, float)
    return "log" if (values > 0).any() and not (values < 0).any() else "linear"
