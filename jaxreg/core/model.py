"""The hypothesis and its error, with the closed forms that check `jax.grad`.

`theta[0]` is the intercept. `X` is `(n,)` or `(n, d)`, without a column of ones.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxreg.core.losses import MSE, Huber, Loss, Squared
from jaxreg.errors import InputError


def dot(a: Array, b: Array) -> Array:
    """A matrix product that keeps every bit: NVIDIA GPUs round float32 to TF32 by default."""
    return jnp.matmul(a, b, precision="highest")


def as_floats(values: Any) -> Array:
    """Integers become floats directly, since int64 would wrap on its way through int32."""
    if hasattr(values, "dtype") and jnp.issubdtype(values.dtype, jnp.floating):
        return jnp.asarray(values)
    return jnp.asarray(values, float)


def as_matrix(X: Any) -> Array:
    X = as_floats(X)
    if X.ndim not in (1, 2):
        raise InputError(f"X has shape {X.shape}. Give one row per sample: (n,) or (n, d).")
    return X[:, None] if X.ndim == 1 else X


def as_column(name: str, values: Any, rows: int) -> Array:
    """Flatten `(n, 1)`, which would otherwise broadcast against the predictions to `(n, n)`."""
    values = as_floats(values)
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{name} has shape {values.shape}. Give one value per row: ({rows},).")
    return values.reshape(rows)


def with_ones(X: Array) -> Array:
    return jnp.pad(X, ((0, 0), (1, 0)), constant_values=1)


def _shares(weights: Any, like: Array) -> Array:
    """Each row's share of a mean."""
    if weights is None:
        return jnp.full(len(like), 1 / len(like), like.dtype)
    weights = as_column("weights", weights, len(like))
    return weights / weights.sum()


def predict(theta: Any, X: Any) -> Array:
    """h(x) = theta[0] + x . theta[1:] for every row x."""
    theta, X = as_floats(theta), as_matrix(X)
    if theta.shape != (X.shape[1] + 1,):
        raise InputError(
            f"theta has shape {theta.shape}, but X has {X.shape[1]} columns. "
            f"Give the intercept, then one value per column: ({X.shape[1] + 1},)."
        )
    return theta[0] + dot(X, theta[1:])


def objective(
    theta: Any, X: Any, y: Any, weights: Any = None, *, loss: Loss = MSE, l2: float = 0.0
) -> Array:
    """The weighted mean of `loss` over the rows, plus l2 * sum(theta[1:] ** 2)."""
    predictions = predict(theta, X)
    losses = loss(predictions, as_column("y", y, len(predictions)))
    mean = jnp.sum(_shares(weights, losses) * losses)
    return mean + l2 * jnp.sum(as_floats(theta)[1:] ** 2) if l2 else mean


def objective_gradient(
    theta: Any, X: Any, y: Any, weights: Any = None, *, loss: Squared | Huber = MSE, l2: float = 0.0
) -> Array:
    """The gradient of `objective`, by hand."""
    predictions = predict(theta, X)
    slopes = loss.slope(predictions, as_column("y", y, len(predictions)))
    ridge = 2 * l2 * as_floats(theta).at[0].set(0)
    return dot(_shares(weights, slopes) * slopes, with_ones(as_matrix(X))) + ridge


def mse(theta: Any, X: Any, y: Any, weights: Any = None) -> Array:
    """(1/n) sum (h(x_i) - y_i)^2. With weights, the weighted sum over the sum of the weights."""
    return objective(theta, X, y, weights)


def mse_gradient(theta: Any, X: Any, y: Any, weights: Any = None) -> Array:
    """The gradient of `mse`, by hand: (2/n) sum (h(x_i) - y_i) [1, x_i]."""
    return objective_gradient(theta, X, y, weights)


def mse_hessian(X: Any, weights: Any = None) -> Array:
    """The Hessian of `mse`, by hand: (2/n) A'A with A = [1, X]."""
    design = with_ones(as_matrix(X))
    return 2 * dot(design.T * _shares(weights, design), design)
