"""Pictures of fits, runs and sweeps. Each plot takes an optional matplotlib Axes and returns it.

The functions whose names end in `_figure` compose them, and never touch pyplot.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "Plots need matplotlib. Install it with the `all` extra: pip install 'jaxreg[all]'"
    ) from error

from jaxreg.plot.curves import comparison, losses
from jaxreg.plot.figures import fit_figure, rates_figure, sweep_figure
from jaxreg.plot.landscape import contours, cost
from jaxreg.plot.points import animation, line, predictions
from jaxreg.plot.sweeps import stability, sweep

__all__ = [
    "animation",
    "comparison",
    "contours",
    "cost",
    "fit_figure",
    "line",
    "losses",
    "predictions",
    "rates_figure",
    "stability",
    "sweep",
    "sweep_figure",
]
