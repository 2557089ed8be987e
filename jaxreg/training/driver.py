"""Drives the compiled loop in short segments, between which it can be saved, shown or stopped."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.core.fusing import as_one_kernel
from jaxreg.core.loop import Loop, Record, State, run_segment
from jaxreg.core.monitor import RUNNING
from jaxreg.core.recipe import Algorithm, Numbers
from jaxreg.core.rows import Rows
from jaxreg.data import hosts
from jaxreg.training.plan import Plan

SEGMENT_SECONDS = 0.25
_MOST_EPOCHS = 2**15  # in a segment
_MOST_HISTORY = 2**18  # numbers in a segment
_FIRST_SEGMENT_NUMBERS = 2**24  # read before the speed is known


class Run(NamedTuple):
    """A run so far. The history holds theta, not the loop's parameters."""

    state: State
    history: list[Record]  # one per segment

    @property
    def next_epoch(self) -> int:
        return sum(len(segment.loss) for segment in self.history)

    @property
    def running(self) -> bool:
        return bool(np.any(self.state.monitor.status == RUNNING))

    def joined(self) -> Record:
        return jax.tree.map(lambda *segments: np.concatenate(segments), *self.history)


def segments(
    plan: Plan,
    numbers: Numbers,
    run: Run,
    place: Callable[..., Any] | None = None,
) -> Iterator[Run]:
    """Yield the run after each segment, until it stops. Segments never change its bits.

    For a sweep, the state and some numbers have a leading axis of runs, and `place` may spread
    them over devices.
    """
    loop, state, epoch = plan.loop, run.state, run.next_epoch
    runs = np.size(state.monitor.loss)
    recorded = np.size(state.learner.params) if loop.algorithm.record else runs
    capacity = int(np.clip(_MOST_HISTORY // max(recorded, 1), 1, _MOST_EPOCHS))
    length = 1
    if isinstance(loop.data, Rows) and _is_cpu(loop.data):
        length += _FIRST_SEGMENT_NUMBERS // (loop.data.design.size * runs + 1)

    while run.running:
        length, began = min(length, capacity), time.perf_counter()
        span: Any = (np.int32(epoch), np.int32(length), capacity)
        if isinstance(loop.data, Rows):
            arguments = (
                place(numbers, state) if place else (loop.data, loop.validation, numbers, state)
            )
            result = segment(loop.algorithm, *arguments, *span)
        else:
            with jax.disable_jit():
                result = run_segment(loop, jax.device_put(numbers), jax.device_put(state), *span)
        state, records, done = jax.tree.map(np.asarray, result)

        epoch += int(done)
        run = Run(state, [*run.history, _trimmed(plan, records, int(done))])
        yield run
        # Every process must run the same number of epochs, so they agree on the time.
        seconds = max(hosts.exchange(np.array([time.perf_counter() - began])))[0]
        length = max(1, int(length * SEGMENT_SECONDS / seconds))


def run_axes(numbers: Numbers) -> Numbers:
    """0 for each of the numbers that has an axis of runs, else None."""
    axes = jax.tree.map(lambda number: 0 if number.ndim else None, numbers)
    return axes._replace(penalty=0 if np.ndim(numbers.penalty) == 2 else None)


@functools.partial(jax.jit, static_argnums=(0, 7))
def segment(
    algorithm: Algorithm,
    data: Rows,
    validation: Rows | None,
    numbers: Numbers,
    state: State,
    first_epoch: Any,
    epochs: Any,
    capacity: int,
) -> Any:
    axes = run_axes(numbers) if state.monitor.loss.ndim else None
    loop = Loop(dataclasses.replace(algorithm, mapped=axes is not None), data, validation)
    run = functools.partial(run_segment, loop, capacity=capacity, axes=axes)
    if algorithm.small and algorithm.batch_size is None and axes is None:
        return as_one_kernel(run)(numbers, state, first_epoch, epochs)
    return run(numbers, state, first_epoch, epochs)


def _is_cpu(rows: Rows) -> bool:
    return next(iter(rows.design.devices())).platform == "cpu"


def _trimmed(plan: Plan, records: Record, done: int) -> Record:
    records = Record(*(None if values is None else values[:done].copy() for values in records))
    if records.params is None:
        return records
    if plan.basis.matrix is None:
        return records._replace(params=plan.theta(records.params))
    # One at a time: a matrix product's last bits depend on how many rows it is given.
    return records._replace(params=np.array([plan.theta(row) for row in records.params]))
