"""Decides, from the losses alone, when a run has converged, diverged or spent its budget.

Progress is kept as epoch numbers, not counters. Seeing an epoch twice then changes nothing, which
is what lets a resumed run match an uninterrupted one.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.core.recipe import Algorithm, Numbers

STATUSES = ("converged", "finished", "diverged", "running")
CONVERGED, FINISHED, DIVERGED, RUNNING = map(np.int32, range(4))

# Momentum and Adam can climb by many orders of magnitude and come back, so only a loss beyond any
# such detour ends a run early. Lesser growth is judged where the run stops.
_HOPELESS_GROWTH = 1e24
_FINAL_GROWTH = 100.0


class Monitor(NamedTuple):
    status: Any
    epoch: Any
    loss: Any
    lowest_loss: Any
    reference: Any  # the larger of the first loss and the loss of predicting zero
    last_progress: Any  # the last epoch at which the loss moved by more than the tolerance


class Best(NamedTuple):
    """The epoch with the lowest validation loss so far."""

    validation_loss: Any
    epoch: Any
    loss: Any
    params: Any


def new_monitor(dtype: Any) -> Monitor:
    unknown = np.array(np.nan, dtype)
    return Monitor(RUNNING, np.int32(0), unknown, unknown, unknown, np.int32(0))


def new_best(params: Any) -> Best:
    worst = np.array(np.inf, params.dtype)
    return Best(worst, np.int32(0), worst, params)


def observe(
    algorithm: Algorithm,
    numbers: Numbers,
    monitor: Monitor,
    best: Best | None,
    epoch: Array,
    loss: Array,
    baseline: Array,
) -> Monitor:
    """The monitor once it has seen `loss`, the loss after `epoch` epochs."""
    # A run is fresh if it has seen no loss yet, or was resumed on other rows.
    fresh = jnp.isnan(monitor.loss) | ((epoch == monitor.epoch) & (loss != monitor.loss))
    reference = jnp.where(fresh, jnp.maximum(abs(loss), abs(baseline)), monitor.reference)
    lowest_loss = jnp.where(fresh, loss, jnp.minimum(loss, monitor.lowest_loss))

    eps = float(jnp.finfo(loss.dtype).eps)
    rounding = 8 * eps * (jnp.sqrt(abs(loss)) * jnp.sqrt(reference) + 8 * eps * reference)
    if algorithm.batch_size is None:
        # A rise counts as movement, and one flat epoch may be momentum's turning point.
        progress, window = abs(loss - monitor.loss), 3
    else:
        progress, window = monitor.lowest_loss - loss, 8 if algorithm.anchored else 5
    moved = fresh | (progress > numbers.tol * abs(loss) + rounding)
    last_progress = jnp.where(moved, epoch, monitor.last_progress)

    settled = (epoch - last_progress >= window) & (loss <= reference + rounding)
    converged = (numbers.tol >= 0) & settled
    if best is not None:
        converged |= (numbers.patience > 0) & (epoch - best.epoch >= numbers.patience)
    stopping = converged | (epoch >= numbers.last_epoch)

    grew = loss > _FINAL_GROWTH * reference
    if algorithm.batch_size is None and algorithm.is_plain(numbers):
        # Below its stability limit, plain batch descent never rises.
        grew |= loss > lowest_loss * (1 + eps**0.5) + eps * reference
    diverged = ~jnp.isfinite(loss) | (loss > _HOPELESS_GROWTH * reference) | (stopping & grew)

    status = jnp.where(converged, CONVERGED, jnp.where(stopping, FINISHED, RUNNING))
    status = jnp.where(diverged, DIVERGED, status)
    return Monitor(status, epoch, loss, lowest_loss, reference, last_progress)
