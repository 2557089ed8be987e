"""One pass over the rows in mini-batches."""

from typing import Any, NamedTuple

import jax
from jax import Array

from jaxreg.core.blocked import blocked_pass
from jaxreg.core.fusing import as_one_kernel, side_by_side
from jaxreg.core.recipe import Algorithm, Numbers
from jaxreg.core.rows import Rows
from jaxreg.core.shuffle import visiting_order
from jaxreg.core.steps import Learner, objective_on, step

_GROUP_NUMBERS = 2**18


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

    def run_batches(learner: Learner, settings: Any, batches: Rows) -> Learner:
        numbers, anchor = settings  # as arguments, so that `side_by_side` can lay them out

        def one_batch(learner: Learner, batch: Rows) -> tuple[Learner, None]:
            return _batch_step(algorithm, numbers, anchor, learner, batch), None

        return jax.lax.scan(one_batch, learner, batches)[0]

    def run_group(learner: Learner, indices: Array) -> tuple[Learner, None]:
        run: Any = run_batches
        if algorithm.small:
            run = side_by_side(run) if algorithm.mapped else as_one_kernel(run)
        return run(learner, (numbers, anchor), jax.vmap(rows.take)(indices)), None

    # Many batches are gathered at once, so that the waits for memory overlap.
    batches = len(order) // size
    per_group = _group_size(batches, max(1, _GROUP_NUMBERS // (size * len(learner.params) + 1)))
    grouped, whole = batches // per_group * per_group * size, batches * size
    if grouped:
        learner, _ = jax.lax.scan(run_group, learner, order[:grouped].reshape(-1, per_group, size))
    if grouped < whole:
        learner, _ = run_group(learner, order[grouped:whole].reshape(-1, size))
    if whole < len(order):
        learner = _batch_step(algorithm, numbers, anchor, learner, rows.take(order[whole:]))
    return learner


def _batch_step(
    algorithm: Algorithm, numbers: Numbers, anchor: Anchor | None, learner: Learner, batch: Rows
) -> Learner:
    objective = objective_on(batch, algorithm, numbers)
    loss, gradient = jax.value_and_grad(objective)(learner.params)
    if anchor is not None:
        # SVRG: the batch estimates only the change since the anchor, so its noise dies out.
        gradient += anchor.gradient - jax.grad(objective)(anchor.params)
        gradient *= learner.pace * batch.count / algorithm.batch_size
    return step(algorithm, numbers, learner, objective, loss, gradient)


def _group_size(batches: int, most: int) -> int:
    """A divisor of `batches` if one is near `most`: a leftover group compiles the step again."""
    sizes = range(min(batches, most), min(batches, most) // 3, -1)
    return next((size for size in sizes if batches % size == 0), most)
