"""Rows too many to hold, given to the loop as compiled passes folded over chunks.

The loop itself then runs uncompiled, as plain Python around those passes.
"""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.core.losses import Loss, Squared
from jaxreg.core.passes import Anchor, ordered_pass
from jaxreg.core.recipe import Algorithm, Numbers
from jaxreg.core.rows import Rows
from jaxreg.core.steps import Learner
from jaxreg.data import spool
from jaxreg.data.placement import Layout
from jaxreg.data.source import Source
from jaxreg.data.streams import read_ahead

CHUNK_NUMBERS = 2**22

_ordered_pass = jax.jit(ordered_pass, static_argnums=0)
_loss_and_gradient = jax.jit(jax.value_and_grad(Rows.mean_loss, argnums=2), static_argnums=1)


class Streamed:
    def __init__(self, source: Source, layout: Layout, device: Any) -> None:
        self._layout, self._device = layout, device
        self._summary = layout.summary_rows(source.summary, device)
        self._count, features = source.shape
        self._chunk_rows = max(1, CHUNK_NUMBERS // (features + 2))
        self._read = spool.reader_of(source)
        self.baseline = functools.cache(self._baseline)

    def mean_loss(self, loss: Loss, params: Array) -> Array:
        if isinstance(loss, Squared):
            return self._summary.mean_loss(loss, params)

        # A custom rule keeps tracers out of the fold, so that no chunk outlives its turn.
        @jax.custom_vjp
        def folded(params: Array) -> Array:
            return self._fold(loss, params)[0]

        folded.defvjp(functools.partial(self._fold, loss), lambda slope, ct: (ct * slope,))
        return folded(params)

    def largest_square(self) -> Array:
        return max(rows.largest_square() for rows in self._in_order())

    def run_pass(
        self,
        algorithm: Algorithm,
        numbers: Numbers,
        learner: Learner,
        anchor: Anchor | None,
        _: Any,
        epoch: Array,
    ) -> Learner:
        assert algorithm.batch_size is not None
        # Whole batches to a chunk, so that only the epoch's last batch is short.
        size = max(1, self._chunk_rows // algorithm.batch_size) * algorithm.batch_size
        random = np.random.default_rng([int(numbers.seed), int(epoch)])
        chunks = spool.in_order(self._count, size)
        if algorithm.shuffle:
            chunks = (spool.drawn if algorithm.replace else spool.shuffled)(
                self._count, size, random
            )

        def prepare(indices: np.ndarray) -> tuple[Rows, np.ndarray]:
            order = np.arange(len(indices), dtype=np.int32)
            return self._rows(indices), random.permutation(order) if algorithm.shuffle else order

        with jax.disable_jit(False):
            for rows, order in read_ahead(map(prepare, chunks)):
                learner = _ordered_pass(algorithm, numbers, learner, anchor, rows, order)
                jax.block_until_ready(learner)  # or chunks would pile up in the dispatch queue
        return learner

    def _baseline(self, loss: Loss) -> Array:
        return self.mean_loss(loss, jnp.zeros(self._layout.basis.size, self._layout.dtype))

    def _fold(self, loss: Loss, params: Array) -> tuple[Array, Array]:
        total, slope = 0.0, np.zeros(params.shape)
        with jax.disable_jit(False):
            for rows in self._in_order():
                value, gradient = jax.device_get(_loss_and_gradient(rows, loss, params))
                total += rows.count / self._count * value
                slope += rows.count / self._count * gradient
        return jnp.asarray(total, params.dtype), jnp.asarray(slope, params.dtype)

    def _in_order(self) -> Iterator[Rows]:
        return read_ahead(map(self._rows, spool.in_order(self._count, self._chunk_rows)))

    def _rows(self, indices: np.ndarray) -> Rows:
        return self._layout.rows(self._read(indices), self._device)
