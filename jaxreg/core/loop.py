"""The training loop: assess the parameters, and unless the run has stopped, train for an epoch.

`run_segment` iterates with a `while_loop`, which can stop early and takes any number of epochs
without recompiling. `run_fixed` iterates with a `scan`, which reverse mode can differentiate.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.monitor import (
    RUNNING,
    Best,
    Monitor,
    new_best,
    new_monitor,
    observe,
    observe_trial,
)
from jaxreg.core.passes import Anchor, epoch_pass
from jaxreg.core.recipe import Algorithm, Numbers
from jaxreg.core.steps import Data, Learner, new_learner, objective_on, select, step


class State(NamedTuple):
    learner: Learner
    monitor: Monitor
    best: Best | None

    def outcome(self, numbers: Numbers) -> tuple[Any, Any]:
        """The parameters to return, and their loss: under `patience`, the best when held out."""
        last = (self.learner.answer, self.monitor.loss)
        if self.best is None:
            return last
        use_best = (numbers.patience > 0) & (self.best.validation_loss < float("inf"))
        where = use_best.__array_namespace__().where
        return where(use_best, self.best.params, last[0]), where(use_best, self.best.loss, last[1])


class Record(NamedTuple):
    """What one epoch adds to the history."""

    loss: Any
    validation_loss: Any
    params: Any
    searches: Any = None


class Slope(NamedTuple):
    """The objective and its gradient over all rows, at the current iterate."""

    loss: Array
    gradient: Array


def new_state(algorithm: Algorithm, numbers: Numbers, params: Any, validates: bool) -> State:
    learner = new_learner(algorithm, numbers, params)
    return State(learner, new_monitor(params.dtype), new_best(params) if validates else None)


@dataclasses.dataclass(frozen=True)
class Loop:
    """The two halves of an epoch. A strategy changes only `data` and `run_pass`."""

    algorithm: Algorithm
    data: Data
    validation: Data | None
    run_pass: Callable[..., Learner] = epoch_pass

    def assess(
        self, numbers: Numbers, state: State, epoch: Array, baseline: Array
    ) -> tuple[State, Slope | None, Record]:
        algorithm, (learner, monitor, best) = self.algorithm, state
        objective = objective_on(self.data, algorithm, numbers)
        slope = None
        if algorithm.batch_size is None or algorithm.anchored:
            slope = Slope(*jax.value_and_grad(objective)(learner.params))
        loss = objective(learner.answer) if slope is None or algorithm.average else slope.loss

        validation_loss = None
        if self.validation is not None and best is not None:
            validation_loss = self.validation.mean_loss(algorithm.loss, learner.answer)
            candidate = Best(validation_loss, epoch, loss, learner.answer)
            best = select(validation_loss < best.validation_loss, candidate, best)

        seen = observe(algorithm, numbers, monitor, best, epoch, loss, baseline)
        monitor = select(monitor.status == RUNNING, seen, monitor)
        params = learner.answer if algorithm.record else None
        record = Record(loss, validation_loss, params, learner.searches)
        return State(learner, monitor, best), slope, record

    def train(self, numbers: Numbers, state: State, slope: Slope | None, epoch: Array) -> State:
        algorithm, (learner, monitor, _) = self.algorithm, state
        objective = objective_on(self.data, algorithm, numbers)
        if slope is None:
            trained = self.run_pass(algorithm, numbers, learner, None, self.data, epoch)
        elif algorithm.anchored:
            anchor = Anchor(learner.params, slope.gradient)
            trial = self.run_pass(algorithm, numbers, learner, anchor, self.data, epoch)
            # Only the squared error's curvature is known, so the rate finds its own level.
            trial_loss = objective(trial.params)
            monitor = observe_trial(algorithm, numbers, monitor, trial_loss)
            trained = select(
                trial_loss <= slope.loss,
                trial._replace(pace=learner.pace * 2),
                learner._replace(pace=learner.pace / 4),
            )
        else:
            trained = step(algorithm, numbers, learner, objective, *slope)
        # A run that has stopped stays put while its neighbours under `vmap` go on.
        return select(monitor.status == RUNNING, State(trained, monitor, state.best), state)


def run_segment(
    loop: Loop,
    numbers: Numbers,
    state: State,
    first_epoch: Array,
    epochs: Array,
    capacity: int,
    axes: Numbers | None = None,
) -> tuple[State, Record, Array]:
    """Run up to `epochs <= capacity` epochs. Returns the state, the records and their number.

    With `axes`, the state has a leading axis of runs, as have the numbers whose entry is 0.
    """
    assess, train = loop.assess, loop.train
    if axes is not None:
        assess = jax.vmap(assess, (axes, 0, None, None))
        train = jax.vmap(train, (axes, 0, 0, None))
    baseline = loop.data.baseline(loop.algorithm.loss)

    def running(state: State) -> Array:
        return jnp.any(state.monitor.status == RUNNING)

    def one_epoch(carry: tuple[State, Record, Array]) -> tuple[State, Record, Array]:
        state, history, done = carry
        epoch = first_epoch + done
        state, slope, record = assess(numbers, state, epoch, baseline)
        history = jax.tree.map(
            lambda rows, row: jax.lax.dynamic_update_index_in_dim(rows, row, done, 0),
            history,
            record,
        )
        state = jax.lax.cond(
            running(state), lambda: train(numbers, state, slope, epoch), lambda: state
        )
        return state, history, done + 1

    loss, learner = state.monitor.loss, state.learner
    params = learner.params if loop.algorithm.record else None
    blank = Record(loss, None if state.best is None else loss, params, learner.searches)
    history = jax.tree.map(lambda row: jnp.zeros((capacity, *row.shape), row.dtype), blank)
    return jax.lax.while_loop(
        lambda carry: running(carry[0]) & (carry[2] < epochs),
        one_epoch,
        (state, history, jnp.int32(0)),
    )


def run_fixed(loop: Loop, numbers: Numbers, state: State, epochs: int) -> tuple[State, Record]:
    """Run `epochs` epochs. After an early stop, the last record repeats."""
    baseline = loop.data.baseline(loop.algorithm.loss)

    def one_epoch(state: State, epoch: Array) -> tuple[State, Record]:
        state, slope, record = loop.assess(numbers, state, epoch, baseline)
        return loop.train(numbers, state, slope, epoch), record

    state, history = jax.lax.scan(one_epoch, state, jnp.arange(epochs, dtype=jnp.int32))
    state, _, last = loop.assess(numbers, state, jnp.int32(epochs), baseline)
    return state, jax.tree.map(lambda rows, row: jnp.append(rows, row[None], 0), history, last)
