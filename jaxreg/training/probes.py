"""Learns what an optimizer or a loss does by running it, since a closure cannot be inspected."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxreg.core.recipe import Algorithm, Numbers
from jaxreg.core.steps import new_learner, propose, step


class HeavyBall(NamedTuple):
    rate: float
    momentum: float


def as_heavy_ball(algorithm: Algorithm, numbers: Numbers, size: int) -> HeavyBall | None:
    """The rate and momentum, if the optimizer is constant-rate descent with classical momentum."""
    if algorithm.anchored or algorithm.schedule:
        return None
    if algorithm.optimizer is optax.sgd and not algorithm.flags:
        return HeavyBall(float(numbers.rate), float(numbers.arguments.get("momentum", 0)))

    optimizer, params = algorithm.build_optimizer(numbers), np.ones(size)
    state = optimizer.init(params)
    if [np.shape(leaf) for leaf in jax.tree.leaves(state)] not in ([], [(size,)]):
        return None  # a step count, or more memory than one velocity
    # Sizes this far apart expose clipping and normalisation; non-zero parameters, weight decay.
    gradients = np.outer([1, 1, -3, 1e30], np.linspace(1, 2, size))
    moves = np.zeros_like(gradients)
    for move, gradient in zip(moves, gradients, strict=True):
        move[:], state = optimizer.update(gradient, state, params, value=1.0, grad=gradient)
    with np.errstate(all="ignore"):
        rate, momentum = -moves[0, 0], moves[1, 0] / moves[0, 0] - 1
    expected = -rate * gradients + momentum * np.vstack([np.zeros(size), moves[:-1]])
    matches = rate > 0 and -1e-9 < momentum < 1 and np.allclose(moves, expected, 1e-6, 0)
    return HeavyBall(float(rate), max(float(momentum), 0.0)) if matches else None


def ignores_gradient_size(algorithm: Algorithm, numbers: Numbers, size: int) -> bool:
    """Whether, like Adam, the optimizer moves about as far however steep the loss is."""

    def distance(steepness: float) -> Any:
        def objective(params: Any) -> Any:
            return steepness * jnp.sum(params**2)

        learner = new_learner(algorithm, numbers, jnp.ones(size, numbers.tol.dtype))
        slope = jax.value_and_grad(objective)(learner.params)
        return abs(propose(algorithm, numbers, learner, objective, *slope)[0]).max()

    return bool(distance(1e6) < 10 * distance(1e2))


def behaviour(algorithm: Algorithm, numbers: Numbers, size: int, dtype: Any) -> list[float]:
    """Numbers that tell losses, optimizers and schedules apart, whatever their identity."""
    errors = np.outer([-1, 1], np.geomspace(1e-6, 1e12, 19)).ravel()
    losses = algorithm.loss(jnp.asarray(1 + errors), jnp.ones_like(errors))

    def objective(params: Any) -> Any:
        return jnp.sum(jnp.linspace(1, 2, size, dtype=dtype) * (params - 1) ** 2)

    def one_step(learner: Any, scale: Any) -> tuple[Any, Any]:
        value, gradient = jax.value_and_grad(objective)(learner.params)
        arguments = (algorithm, numbers, learner, objective, value, scale * gradient)
        return step(*arguments)._replace(params=learner.params), propose(*arguments)[0][-1]

    def moves_at(count: Any) -> Any:
        learner = new_learner(algorithm, numbers, jnp.full(size, 3, dtype))
        later = jax.tree.map(
            lambda leaf: leaf + count.astype(leaf.dtype) if leaf.dtype.kind == "i" else leaf,
            jax.tree.map(jnp.asarray, learner.optimizer_state),
        )
        scales = jnp.array([1, -0.5, 1e-6, 1e6], dtype)
        return jax.lax.scan(one_step, learner._replace(optimizer_state=later), scales)[1]

    counts = np.r_[0, np.geomspace(1, 1e9, 64)].astype(np.int32)
    return np.append(losses, jax.lax.map(moves_at, counts)).tolist()
