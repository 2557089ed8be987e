"""Runs many settings of one plan side by side, in slices that bound memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec

from jaxreg.core.loop import Record, State
from jaxreg.core.recipe import Numbers
from jaxreg.core.rows import Rows
from jaxreg.data.devices import sharding_over
from jaxreg.training import driver
from jaxreg.training.driver import Run
from jaxreg.training.options import Options
from jaxreg.training.plan import Plan

SLICE_NUMBERS = 2**25
_STATE_VECTORS = 50  # allows for L-BFGS's memory


def run_together(
    plan: Plan, options: list[Options], devices: Sequence[Any] | None, show: Callable[[float], None]
) -> Iterator[tuple[Numbers, Run]]:
    """Each run as `fit` would leave it, in order. `show` hears how many runs are done."""
    numbers = _with_equal_structure([plan.numbers(one) for one in options])
    if len(options) == 1 or not isinstance(plan.loop.data, Rows):
        for done, (one, own) in enumerate(zip(options, numbers, strict=True)):
            run = Run(plan.start(one, own), [])
            for run in driver.segments(plan, own, run):  # noqa: B020
                show(done + run.next_epoch / (own.last_epoch + 1))
            yield own, Run(run.state, [run.joined()])
        return

    stacked = _stack(numbers)
    # What all runs share stays unmapped: under one seed, they share the shuffle and the gathers.
    varies = jax.tree.map(lambda values: bool((values != values[0]).any()), stacked)
    size = _slice_size(plan, len(options), len(devices or [None]))
    place = _spreader(plan, devices) if devices else None
    for start in range(0, len(options), size):
        # The last slice repeats a run to fill up, so that every slice has the one compiled shape.
        members = np.minimum(np.arange(start, start + size), len(options) - 1)
        mapped = jax.tree.map(lambda a, own, m=members: a[m] if own else a[0], stacked, varies)
        run = Run(_starts(plan, [options[i] for i in members], [numbers[i] for i in members]), [])
        for run in driver.segments(plan, mapped, run, place):  # noqa: B020
            show(
                start
                + min(size, len(options) - start) * run.next_epoch / (np.max(mapped.last_epoch) + 1)
            )
        yield from zip(numbers[start : start + size], _unstack(run), strict=False)


def _with_equal_structure(numbers: list[Numbers]) -> list[Numbers]:
    """If any run has a penalty, the others get one of zero."""
    penalty = next((own.penalty for own in numbers if own.penalty is not None), None)
    if penalty is None:
        return numbers
    return [own._replace(penalty=0 * penalty) if own.penalty is None else own for own in numbers]


def _starts(plan: Plan, options: list[Options], numbers: list[Numbers]) -> State:
    """The runs' first states, stacked. Building one takes longer than a short run does."""
    first = plan.start(options[0], numbers[0])
    from_zeros = all(isinstance(one.init, str) and one.init == "zeros" for one in options)
    if from_zeros and not jax.tree.leaves(first.learner.optimizer_state):
        return jax.tree.map(lambda leaf: np.repeat(leaf[None], len(options), axis=0), first)
    return _stack(list(map(plan.start, options, numbers)))


def _slice_size(plan: Plan, runs: int, devices: int) -> int:
    rows: Any = plan.loop.data
    held_out: Any = plan.loop.validation
    per_run = 2 * rows.target.size + (0 if held_out is None else held_out.target.size)
    per_run += (_STATE_VECTORS + (plan.algorithm.batch_size or 0)) * max(plan.basis.size, 1)
    if plan.algorithm.blocked:
        per_run += min(rows.target.size * 64, SLICE_NUMBERS // 8)
    slices = -(-runs // max(1, SLICE_NUMBERS // per_run * devices))
    return -(-runs // (slices * devices)) * devices


def _spreader(plan: Plan, devices: Sequence[Any]) -> Callable[..., Any]:
    """Gives each device all of the rows and its share of the runs."""
    split = sharding_over(devices)
    whole = split.update(spec=PartitionSpec())
    data = jax.device_put((plan.loop.data, plan.loop.validation), whole)

    def place(numbers: Numbers, state: State) -> tuple[Any, ...]:
        return *data, numbers, jax.device_put(state, split)

    return place


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


def _unstack(run: Run) -> Iterator[Run]:
    leaves, structure = jax.tree.flatten(run.state)
    history = run.joined()
    lasts = run.state.monitor.epoch.tolist()
    for i, own in enumerate(zip(*leaves, strict=True)):
        state = jax.tree.unflatten(structure, own)
        yield Run(state, [Record(*[a if a is None else a[: lasts[i] + 1, i] for a in history])])
