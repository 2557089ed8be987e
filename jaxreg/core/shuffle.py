"""The order in which an epoch visits the rows: a function of the seed and the epoch alone."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def visiting_order(count: int, seed: Array, epoch: Array, shuffle: bool, replace: bool) -> Array:
    if not (shuffle or replace):
        return jnp.arange(count, dtype=jnp.int32)
    key = jax.random.fold_in(jax.random.key(seed), epoch)
    if replace:
        return jax.random.randint(key, (count,), 0, count, jnp.int32)
    return permutation(key, count)


def permutation(key: Array, count: int) -> Array:
    """A swap-or-not shuffle, which is elementwise and so far faster than sorting random keys.

    Each round pairs i with (pivot - i) mod count and lets a hash of the pair decide whether to
    swap. Both partners see the same hash, so every round is a permutation.
    """
    size = np.uint32(count)

    def swap_or_not(index: Array, randoms: Array) -> tuple[Array, None]:
        pivot, salt = randoms[0] % size, randoms[1]
        partner = jnp.where(pivot >= index, pivot - index, pivot + size - index)
        swap = _scramble(jnp.maximum(index, partner) ^ salt) >> 31
        return jnp.where(swap == 1, partner, index), None

    # A round adds one random bit to each position; the spare rounds even out the odds.
    randoms = jax.random.bits(key, (count.bit_length() + 12, 2), jnp.uint32)
    order, _ = jax.lax.scan(swap_or_not, jnp.arange(count, dtype=jnp.uint32), randoms, unroll=2)
    return order.astype(jnp.int32)


def _scramble(bits: Array) -> Array:
    """MurmurHash3's finalizer, less the last shift, which leaves the top bit alone."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)


def random_theta(seed: Array | int, size: int) -> Array:
    """The start for `init="random"`, drawn in float32 so that every dtype starts alike."""
    return jax.random.normal(jax.random.key(seed), (size,), jnp.float32)
