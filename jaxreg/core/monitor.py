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
    rounding = _rounding(loss, reference)
    if algorithm.batch_size is None:
        progress = abs(loss - monitor.loss)  # a rise counts as movement
    else:
        progress = monitor.lowest_loss - loss
    moved = fresh | (progress > _tolerance(algorithm, numbers, epoch) * abs(loss) + rounding)
    last_progress = jnp.where(moved, epoch, monitor.last_progress)

    settled = (epoch - last_progress >= algorithm.window) & (loss <= reference + rounding)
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


def observe_trial(
    algorithm: Algorithm, numbers: Numbers, monitor: Monitor, trial_loss: Array
) -> Monitor:
    """An epoch that overshoots is undone, but its flat loss is no sign of having settled."""
    margin = _tolerance(algorithm, numbers, monitor.epoch) * abs(monitor.loss)
    margin += 64 * _rounding(monitor.loss, monitor.reference)
    is_near = trial_loss <= monitor.loss + margin
    return monitor._replace(last_progress=jnp.where(is_near, monitor.last_progress, monitor.epoch))


def _tolerance(algorithm: Algorithm, numbers: Numbers, epoch: Array) -> Array:
    """A smooth loss settles well within 100 epochs. One that is nearly |e| crawls on for ever."""
    return jnp.where(epoch > 100, 1e-5, numbers.tol) if algorithm.relents else numbers.tol


def _rounding(loss: Array, reference: Array) -> Array:
    eps = float(jnp.finfo(loss.dtype).eps)
    return 8 * eps * (jnp.sqrt(abs(loss)) * jnp.sqrt(reference) + 8 * eps * reference)
