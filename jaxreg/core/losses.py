"""The built-in losses of one row, each with its derivative written by hand."""

import dataclasses
import math
import numbers
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxreg.errors import InputError

Loss = Callable[[Array, Array], Array]


@dataclasses.dataclass(frozen=True)
class Squared:
    """A multiple of the squared error. `curvature` is its second derivative."""

    curvature: float

    def __call__(self, prediction: Array, target: Array) -> Array:
        return self.curvature / 2 * (prediction - target) ** 2

    def slope(self, prediction: Array, target: Array) -> Array:
        return self.curvature * (prediction - target)


@dataclasses.dataclass(frozen=True)
class Huber:
    """Half the squared error up to `delta`, and linear beyond it."""

    delta: float
    curvature = 1.0

    def __call__(self, prediction: Array, target: Array) -> Array:
        error = prediction - target
        clipped = jnp.clip(error, -self.delta, self.delta)
        return clipped * (error - clipped / 2)

    def slope(self, prediction: Array, target: Array) -> Array:
        error = prediction - target
        return jnp.where(jnp.abs(error) <= self.delta, error, self.delta * jnp.sign(error))


@dataclasses.dataclass(frozen=True)
class PerRow:
    """A user's loss of one prediction and one target, applied to every row."""

    function: Loss

    def __call__(self, prediction: Array, target: Array) -> Array:
        return jnp.vectorize(self.function)(prediction, target)


MSE = Squared(2.0)
NAMED_LOSSES = {"mse": MSE, "half_mse": Squared(1.0)}


def huber(delta: float = 1.0) -> Huber:
    """The Huber loss: e**2 / 2 for an error e up to `delta`, else delta * (|e| - delta / 2)."""
    if not (isinstance(delta, numbers.Real) and 0 < float(delta) < math.inf):
        raise InputError(f"huber needs a positive, finite delta in the units of y, not {delta!r}.")
    return Huber(float(delta))
