"""One pass over the rows in mini-batches."""

from typing import NamedTuple

import jax
from jax import Array

from jaxreg.core.blocked import blocked_pass
from jaxreg.core.recipe import Algorithm, Numbers
from jaxreg.core.rows import Rows
from jaxreg.core.shuffle import visiting_order
from jaxreg.core.steps import Learner, objective_on, step


class Anchor(NamedTuple):
    """Where an epoch began, and the gradient over all rows there."""

    params: Array
    gradient: Array


def epoch_pass(
    algorithm: Algorithm,
    numbers: Numbers,
    learner: Learner,
    anchor: Anchor | None,
    rows: Rows,
    epoch: Array,
) -> Learner:
    order = visiting_order(rows.count, numbers.seed, epoch, algorithm.shuffle, algorithm.replace)
    return ordered_pass(algorithm, numbers, learner, anchor, rows, order)


def ordered_pass(
    algorithm: Algorithm,
    numbers: Numbers,
    learner: Learner,
    anchor: Anchor | None,
    rows: Rows,
    order: Array,
) -> Learner:
    """Take one step per batch of `order`. A short last batch is averaged over its own rows."""
    size = algorithm.batch_size
    assert size is not None
    if algorithm.blocked and algorithm.is_plain(numbers) and numbers.penalty is None:
        rate = numbers.rate * algorithm.loss.curvature  # type: ignore[attr-defined]
        return learner._replace(params=blocked_pass(learner.params, rate, rows, order))

    def batch_step(learner: Learner, batch: Rows) -> Learner:
        objective = objective_on(batch, algorithm, numbers)
        loss, gradient = jax.value_and_grad(objective)(learner.params)
        if anchor is not None:
            # SVRG: the batch estimates only the change since the anchor, so its noise dies out.
            gradient += anchor.gradient - jax.grad(objective)(anchor.params)
            gradient *= learner.pace * batch.count / size
        return step(algorithm, numbers, learner, objective, loss, gradient)

    whole = len(order) // size * size
    if whole:
        learner, _ = jax.lax.scan(
            lambda learner, indices: (batch_step(learner, rows.take(indices)), None),
            learner,
            order[:whole].reshape(-1, size),
        )
    return batch_step(learner, rows.take(order[whole:])) if whole < len(order) else learner
