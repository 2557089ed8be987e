"""`descend`: the training loop as a pure function."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.core.loop import Loop, new_state, run_fixed
from jaxreg.core.losses import Squared
from jaxreg.core.model import as_column, as_matrix, dot, objective
from jaxreg.core.monitor import DIVERGED, STATUSES
from jaxreg.core.recipe import Algorithm, Numbers
from jaxreg.core.rows import Rows
from jaxreg.data.arrays import Chunk
from jaxreg.data.basis import Basis
from jaxreg.errors import InputError
from jaxreg.training import recipes
from jaxreg.training.options import Options, parse_options
from jaxreg.training.preconditioning import drift_from_span, fixed_basis

_EAGER_ONLY = ("resume", "checkpoint", "devices", "progress")
_NEWTON_EPOCHS = 8


class Descent(NamedTuple):
    """A pytree of JAX arrays, with the meanings of `Fit`'s fields.

    `status` is 0 for converged, 1 for finished and 2 for diverged. `losses` always has one entry
    per epoch of the budget, plus one; after an early stop, the last one repeats.
    """

    theta: Array
    losses: Array
    status: Array
    loss: Array
    epochs: Array
    thetas: Array | None
    validation_losses: Array | None

    @property
    def diverged(self) -> Array:
        return self.status == DIVERGED

    @property
    def status_name(self) -> Any:
        """`status` as text, outside `jit`."""
        return np.array(STATUSES)[np.asarray(self.status)]


def descend(X: Any, y: Any, **options: Any) -> Descent:
    """Run `fit`'s loop as a pure function, which `jit`, `vmap` and `grad` can transform.

    The data, `weights`, `init`, `learning_rate`, `l2`, `tol`, `seed` and the optimizer factory's
    numbers may all be traced. It computes in its inputs' dtype and never raises on values.

    >>> import jax, jaxreg
    >>> def final_loss(rate):
    ...     return jaxreg.descend([1, 2, 3], [2, 4, 6], learning_rate=rate, epochs=5).loss
    >>> bool(jax.grad(final_loss)(0.01) < 0)
    True
    """
    parsed = parse_options(options, traced=True)
    for name in _EAGER_ONLY:
        if getattr(parsed, name):
            raise InputError(f"descend is a pure function, so it has no {name}. Use jaxreg.fit.")
    raw = _as_arrays(X, y, parsed.weights)
    dtype = jax.dtypes.canonicalize_dtype(parsed.dtype or jnp.result_type(raw.X, raw.y))
    count, features = raw.X.shape
    algorithm = recipes.algorithm_for(parsed, count)
    basis = fixed_basis(raw, parsed) if parsed.preconditioner else Basis(parsed.intercept, features)
    rows = _rows(raw, basis, dtype)

    validation = None
    if parsed.validation is not None:
        held_out = _as_arrays(*parsed.validation)
        if held_out.X.shape[1] != features:
            raise InputError(f"validation needs {features} features, not {held_out.X.shape[1]}.")
        validation = _rows(held_out, basis, dtype)

    rate = None
    if not parsed.names_step:
        rate = recipes.automatic_rate(algorithm, count, recipes.curvature_of(algorithm.loss))
    numbers = recipes.numbers_for(parsed, algorithm, basis, dtype, rate)
    is_newton = rate is not None and not algorithm.anchored and isinstance(algorithm.loss, Squared)
    epochs = _NEWTON_EPOCHS if is_newton and parsed.epochs is None else int(numbers.last_epoch)
    numbers = numbers._replace(last_epoch=np.int32(epochs))

    params = _params(recipes.initial_theta(parsed, features), raw, rows, basis, parsed)
    run = _run(algorithm, epochs, rows, validation, numbers, params)
    with jax.default_matmul_precision("highest"):
        thetas = None if run.thetas is None else basis.theta(run.thetas).astype(dtype)
        run = run._replace(theta=basis.theta(run.theta).astype(dtype), thetas=thetas)
    if parsed.preconditioner != "whiten":
        return run
    return _drifting(run, drift_from_span(run.theta, raw, basis, parsed), parsed)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(
    algorithm: Algorithm,
    epochs: int,
    rows: Rows,
    validation: Rows | None,
    numbers: Numbers,
    params: Array,
) -> Descent:
    state = new_state(algorithm, numbers, params, validation is not None)
    state, history = run_fixed(Loop(algorithm, rows, validation), numbers, state, epochs)
    params, loss = state.outcome(numbers)
    status, epoch = state.monitor.status, state.monitor.epoch
    return Descent(
        params, history.loss, status, loss, epoch, history.params, history.validation_loss
    )


def _drifting(run: Descent, drift: Array, options: Options) -> Descent:
    """The same values, with `drift`'s derivative in all that follows from theta."""
    losses, thetas = run.validation_losses, None if run.thetas is None else run.thetas + drift
    if losses is not None:
        theta, held_out = jax.lax.stop_gradient((run.theta, _as_arrays(*options.validation)))
        losses += dot(jax.grad(objective)(theta, *held_out, loss=options.row_loss), drift)
    return run._replace(theta=run.theta + drift, thetas=thetas, validation_losses=losses)


def _as_arrays(X: Any, y: Any, weights: Any = None) -> Chunk:
    X = as_matrix(X)
    if not X.size:
        raise InputError(f"X has shape {X.shape}. Give at least one row and one column.")
    weights = None if weights is None else as_column("weights", weights, len(X))
    return Chunk(X, as_column("y", y, len(X)), weights)


def _rows(chunk: Chunk, basis: Basis, dtype: Any) -> Rows:
    X, y, weights = chunk
    weights = None if weights is None else (weights / weights.mean()).astype(dtype)
    return Rows(basis.design(X).astype(dtype), y.astype(dtype), weights, len(X))


def _params(theta: Any, raw: Chunk, rows: Rows, basis: Basis, options: Options) -> Array:
    theta = jnp.asarray(theta, rows.design.dtype)
    if basis.matrix is None:
        return theta[int(not basis.intercept) :]
    # The preconditioned columns have unit length, and are orthogonal if they were whitened.
    predictions = dot(raw.X - basis.center, theta[1:])
    weights = 1 if rows.weights is None else rows.weights
    if basis.matrix.ndim == 1:
        slopes = theta[1:] / jnp.where(basis.matrix == 0, jnp.inf, basis.matrix)
    else:
        slopes = dot(weights * predictions, rows.design)[int(basis.intercept) :] / rows.count
        slopes += recipes.ridge_of(options) * dot(theta[1:], basis.matrix)
    intercept = (theta[:1] + dot(basis.center, theta[1:]))[: int(basis.intercept)]
    return jnp.concatenate([intercept, slopes]).astype(theta.dtype)
