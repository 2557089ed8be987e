"""Two ways to lay out small steps for a CPU. Neither changes what a step computes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata

from jaxreg.core.rows import Rows

Steps = Callable[[Any, Any, Rows], Any]  # (learner, settings, batches) -> learner


def as_one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dispatching each operation of a small step costs more than its arithmetic.

    XLA gives small loops this same mark by itself, but in JAX 0.10 only if they touch under 1 KB.
    The kernel cannot hold a product of two matrices, a sort, a callback or an unused operand (an
    empty one included), so it is only for one run of `optax.sgd` on squared error. Other backends
    ignore the mark.
    """

    def marked(*arguments: Any) -> Any:
        result = jax.jit(lambda: function(*arguments))()  # a closure takes only what it uses
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    return marked


def side_by_side(steps: Steps) -> Steps:
    """`steps`, such that `vmap` lays the runs along the last axis.

    It would put them first, leaving only a few parameters for vector instructions to span.
    The losses of all runs add up to one whose gradient holds each run's own, so an optimizer that
    treats every parameter alone needs no mapping.
    """
    mappable = custom_vmap(steps)

    @mappable.def_vmap
    def for_many_runs(runs: int, mapped: list[Any], *arguments: Any) -> tuple[Any, Any]:
        def runs_last(is_mapped: bool, array: jax.Array) -> jax.Array:
            if is_mapped:
                return jnp.moveaxis(array, 0, -1)
            return jnp.broadcast_to(array[..., None], (*array.shape, runs))

        learner, settings, batches = arguments
        if any(jax.tree.leaves(mapped[-1])):  # each run has a shuffle of its own
            axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, tuple(mapped))
            learner = jax.vmap(steps, axes)(*arguments)
        else:
            target, weights = jax.tree.map(
                lambda a: a[..., None], (batches.target, batches.weights)
            )
            batches = dataclasses.replace(batches, target=target, weights=weights)
            learner, settings = jax.tree.map(runs_last, list(mapped[:2]), [learner, settings])
            learner = steps(learner, settings, batches)
            learner = jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), learner)
        return learner, jax.tree.map(lambda _: True, learner)

    return mappable
