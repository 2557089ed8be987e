"""A data set as the loop sees it. Raw, whitened, summarised and sharded rows all take this form."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.losses import Loss, Squared
from jaxreg.core.model import dot


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """Rows whose loss is sum(weights * loss(design @ params, target)) / count.

    Sharded rows have a leading axis, one entry per device, and zero weights on their padding.
    """

    design: Array  # (rows, params); the intercept is a column like any other
    target: Array  # (rows,)
    # Scaled to average 1 over the whole data set, which makes every batch's loss unbiased.
    weights: Array | None
    count: int = dataclasses.field(metadata={"static": True})
    starts: Array | None = None  # (shards,): the number of each shard's first row
    summary: "Rows | None" = None  # fewer rows with the same squared error

    def mean_loss(self, loss: Loss, params: Array) -> Array:
        if self.summary is not None and isinstance(loss, Squared):
            return self.summary.mean_loss(loss, params)
        return self._mean(loss(dot(self.design, params), self.target))

    def baseline(self, loss: Loss) -> Array:
        """The loss of predicting zero: the scale against which growth and rounding are judged."""
        return self._mean(loss(jnp.zeros_like(self.target), self.target))

    def largest_square(self) -> Array:
        """The largest weighted squared length of a row, which bounds any batch's curvature."""
        squares = jnp.sum(self.design**2, axis=-1)
        return jnp.max(squares if self.weights is None else self.weights * squares)

    def take(self, indices: Array) -> "Rows":
        arrays = (self.design, self.target, self.weights)
        if self.starts is None:
            return Rows(*_gather(arrays, indices), len(indices))
        return Rows(
            *jax.vmap(_gather_own, (0, 0, None))(arrays, self.starts, indices), len(indices)
        )

    def _mean(self, values: Array) -> Array:
        return jnp.sum(values if self.weights is None else self.weights * values) / self.count


def _gather(arrays: tuple, indices: Array) -> tuple[Array, Array, Array]:
    return jax.tree.map(lambda array: jnp.take(array, indices, axis=0, mode="clip"), arrays)


def _gather_own(shard: tuple, start: Array, indices: Array) -> tuple[Array, Array, Array]:
    """Rows of other shards get no weight, so devices exchange gradients and never rows."""
    local = indices - start
    design, target, weights = _gather(shard, local)
    return design, target, jnp.where((local >= 0) & (local < len(shard[0])), weights, 0)
