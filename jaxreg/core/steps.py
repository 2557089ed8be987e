"""One optimizer step, and the state that it advances."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxreg.core.losses import Loss
from jaxreg.core.recipe import Algorithm, Numbers

Objective = Callable[[Array], Array]


class Data(Protocol):
    """All that the loop asks of a data set."""

    def mean_loss(self, loss: Loss, params: Array) -> Array: ...

    def baseline(self, loss: Loss) -> Array: ...


class Learner(NamedTuple):
    params: Any
    optimizer_state: Any
    average: Any  # (the mean of the iterates, their number), under Polyak averaging
    pace: Any  # what an anchored run multiplies its rate by
    searches: Any  # evaluations spent in line searches, if the optimizer makes any

    @property
    def answer(self) -> Any:
        return self.params if self.average is None else self.average[0]


def new_learner(algorithm: Algorithm, numbers: Numbers, params: Any) -> Learner:
    scalar = params.dtype.type
    optimizer_state = jax.tree.map(_bare, algorithm.build_optimizer(numbers).init(params))
    return Learner(
        params,
        optimizer_state,
        (params, scalar(0).astype(int)) if algorithm.average else None,
        scalar(1) if algorithm.anchored else None,
        None if _search_steps(optimizer_state) is None else scalar(0),
    )


def objective_on(data: Data, algorithm: Algorithm, numbers: Numbers) -> Objective:
    def objective(params: Array) -> Array:
        loss = data.mean_loss(algorithm.loss, params)
        if numbers.penalty is not None:
            loss += jnp.sum(numbers.penalty * params**2)
        return loss.astype(params.dtype)

    return objective


def propose(
    algorithm: Algorithm,
    numbers: Numbers,
    learner: Learner,
    objective: Objective,
    loss: Array,
    gradient: Array,
) -> tuple[Any, Any]:
    """The optimizer's move and its new state. Those that need the loss itself get it."""
    extras = {"value": loss, "grad": gradient, "value_fn": objective}
    optimizer = algorithm.build_optimizer(numbers)
    state = jax.tree.map(_keyed_like, learner.optimizer_state, optimizer.init(learner.params))
    updates, state = optimizer.update(gradient, state, learner.params, **extras)
    return updates, jax.tree.map(_bare, state)


def step(
    algorithm: Algorithm,
    numbers: Numbers,
    learner: Learner,
    objective: Objective,
    loss: Array,
    gradient: Array,
) -> Learner:
    updates, optimizer_state = propose(algorithm, numbers, learner, objective, loss, gradient)
    params: Any = optax.apply_updates(learner.params, updates)
    average = learner.average
    if average is not None:
        mean, count = average[0], average[1] + 1
        average = (mean + (params - mean) / count.astype(mean.dtype), count)
    # Some optimizers promote their state's dtype, which a loop's carry must not do.
    optimizer_state = jax.tree.map(
        lambda new, old: jnp.asarray(new, jnp.asarray(old).dtype),
        optimizer_state,
        learner.optimizer_state,
    )
    searches = learner.searches
    if searches is not None:
        searches += _search_steps(optimizer_state).astype(searches.dtype)
    return Learner(params, optimizer_state, average, learner.pace, searches)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _bare(leaf: Any) -> Any:
    """A random key as plain integers, which NumPy and a checkpoint can hold."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _keyed_like(leaf: Any, like: Any) -> Any:
    return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(like)) if _is_key(like) else leaf


def _search_steps(optimizer_state: Any) -> Any:
    if not jax.tree.leaves(optimizer_state):  # the search below is slow, and sweeps repeat it
        return None
    return optax.tree.get(optimizer_state, "num_linesearch_steps")


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
