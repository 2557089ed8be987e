"""`compare`: optimizers side by side, each tuned with the same effort on the same seeds."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxreg.core.losses import Squared
from jaxreg.data.source import Source
from jaxreg.errors import InputError
from jaxreg.theory.stability import batch_limit, largest_curvature
from jaxreg.training.fit import fit
from jaxreg.training.options import Options, parse_options
from jaxreg.training.plan import make_plan, open_source
from jaxreg.training.solve import solve
from jaxreg.training.sweep import sweep

if TYPE_CHECKING:
    import pandas as pd

_DECIDED_HERE = ("optimizer", "learning_rate", "seed", "tol", "patience")
_ROUNDS = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """One optimizer at its best rate.

    Attributes:
        learning_rate: The rate chosen; None for an optimizer that came already built.
        trials: How many rates were tried.
        status: "finished", or "diverged" if no rate was stable on every seed.
        gaps: (seeds, epochs + 1): the loss less the optimum.
        passes: (seeds, epochs + 1): passes over the rows so far, line searches included.
    """

    learning_rate: float | None
    trials: int
    status: str
    gaps: np.ndarray
    passes: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The lowest possible loss, and an `Entry` for each optimizer, also given by `[name]`."""

    optimum: float
    entries: dict[str, Entry]

    def __getitem__(self, name: str) -> Entry:
        return self.entries[name]

    def to_frame(self) -> "pd.DataFrame":
        """One row per optimizer, with its final gap and passes averaged over the seeds."""
        import pandas as pd

        rows = [
            (
                name,
                e.learning_rate,
                e.trials,
                e.status,
                e.gaps[:, -1].mean(),
                e.passes[:, -1].mean(),
            )
            for name, e in self.entries.items()
        ]
        columns = ["optimizer", "learning_rate", "trials", "status", "gap", "passes"]
        return pd.DataFrame(rows, columns=columns)

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, float_format="{:.4g}".format)
        return f"Gap to the optimum of {self.optimum:.6g}:\n{table}"


def compare(
    X: Any,
    y: Any = None,
    optimizers: Mapping[str, Any] | None = None,
    *,
    epochs: int = 100,
    trials: int = 24,
    seeds: Iterable[int] = (0, 1, 2),
    **options: Any,
) -> Comparison:
    """Tune each optimizer's rate, then report its gap to the optimum against passes over the data.

    Args:
        X, y: As for `fit`.
        optimizers: Maps a name to an optax factory, or to a built optimizer, which is not tuned.
        epochs: The length of every run.
        trials: The rates tried for each factory, in three rounds that close in on the best.
        seeds: Each rate is run on all of these, and judged on their mean.
        **options: Shared by all runs, as for `fit`.
    """
    if not (isinstance(optimizers, Mapping) and optimizers):
        raise InputError('Name the optimizers to compare, as in {"adam": optax.adam}.')
    if not (isinstance(trials, int) and trials >= 3 * _ROUNDS):
        raise InputError(
            f"trials={trials!r} is not usable. Give a whole number from {3 * _ROUNDS}."
        )
    if not (isinstance(seeds, Iterable) and (seeds := list(seeds))):
        raise InputError("seeds must list at least one seed, as in range(3).")
    for name in options.keys() & _DECIDED_HERE:
        raise InputError(f"compare runs every optimizer alike, so it takes no {name}. Use sweep.")

    options |= {"epochs": epochs}
    with jax.enable_x64(True):
        parsed = parse_options(options | {"learning_rate": 1.0})
        source = open_source(X, y, parsed)
        optimum, lowest, highest = _optimum_and_rates(source, parsed)
        rates = (lowest, highest, trials)
        entries = {
            name: _tuned(source, optimum, rates, seeds, options | {"optimizer": optimizer})
            for name, optimizer in optimizers.items()
        }
    return Comparison(optimum, entries)


def _optimum_and_rates(source: Source, options: Options) -> tuple[float, float, float]:
    """The lowest loss, and a range of rates wide enough for any kind of optimizer."""
    loss = options.row_loss
    if isinstance(loss, Squared):
        best = solve(source, l2=2 * options.l2 / loss.curvature, intercept=options.intercept)
        optimum = best.loss * loss.curvature / 2
    else:
        best = fit(source, loss=options.loss, l2=options.l2, intercept=options.intercept, tol=1e-15)
        optimum = best.loss
    plan = make_plan(source, options)
    numbers = plan.numbers(options)
    distance = np.abs(plan.start(options, numbers, best.theta).learner.params).max(initial=0)
    # Good rates lie near 1 / curvature for SGD, the distance to go for Adam, and 1 for L-BFGS.
    scales = [batch_limit(largest_curvature(plan.quadratic(numbers))), distance, 1]
    scales = [scale for scale in scales if 0 < scale < np.inf]
    return float(optimum), min(scales) / 1000, max(scales) * 10


def _tuned(
    source: Source,
    optimum: float,
    rates: tuple[float, float, int],
    seeds: list[int],
    options: dict[str, Any],
) -> Entry:
    lowest, highest, trials = rates
    if not callable(options["optimizer"]):
        return _entries(source, optimum, [None], seeds, options)[0]
    tried: list[Entry] = []
    for size in map(len, np.array_split(range(trials), _ROUNDS)):
        edges = np.geomspace(lowest, highest, 2 * size + 1)
        tried += _entries(source, optimum, edges[1::2], seeds, options)
        best: Any = min(tried, key=lambda entry: _score(entry, optimum))
        spacing = edges[2] / edges[0]
        lowest, highest = best.learning_rate / spacing, best.learning_rate * spacing
    return dataclasses.replace(best, trials=len(tried))


def _entries(
    source: Source, optimum: float, rates: Any, seeds: list[int], options: dict[str, Any]
) -> list[Entry]:
    runs = sweep(source, grid={"learning_rate": rates, "seed": seeds}, **options)
    # A run that diverged early has an infinite gap from then on.
    missing = ((0, 0), (0, 0), (0, options["epochs"] + 1 - runs.losses.shape[-1]))
    gaps = np.pad(runs.losses - optimum, missing, constant_values=np.nan)
    gaps = np.where(np.isnan(gaps), np.inf, gaps.clip(0))
    passes = np.pad(runs.passes, missing, constant_values=np.nan)
    statuses = np.where((runs.status == "diverged").any(axis=1), "diverged", "finished").tolist()
    columns = zip(runs.grid["learning_rate"], statuses, gaps, passes, strict=True)
    return [Entry(rate, 1, *rest) for rate, *rest in columns]


def _score(entry: Entry, optimum: float) -> tuple[Any, ...]:
    """Lower is better: the final gap and, among runs that reach rounding, the passes it took."""
    if entry.status == "diverged":
        return (True, entry.learning_rate)
    gaps = entry.gaps.mean(axis=0)
    floor = 1e-13 * abs(optimum) + 1e-26 * gaps[0]
    arrival = np.argmax(gaps <= max(floor, gaps[-1]))
    return (False, max(floor, gaps[-1]), entry.passes[:, arrival].mean())
