"""`fit`'s preconditioner for traced rows. Derivatives treat it as fixed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import bitcast_convert_type, stop_gradient

from jaxreg.core.model import dot, objective
from jaxreg.data.arrays import BadValue, Chunk
from jaxreg.data.basis import Basis, diagonalize, standardize, whiten
from jaxreg.data.summary import summarise
from jaxreg.training import recipes
from jaxreg.training.options import Options


def fixed_basis(chunk: Chunk, options: Options) -> Basis:
    """The optimum does not depend on the basis, as long as the basis spans it."""
    rows, features = chunk.X.shape
    whitens, dtype = options.preconditioner == "whiten", chunk.X.dtype
    shape = (features, min(rows, features)) if whitens else (features,)

    def on_host(chunk: Chunk, ridge: Any) -> tuple[np.ndarray, np.ndarray]:
        try:
            summary = summarise(chunk)
            if not (summary.total_weight > 0 and 0 <= float(ridge) < np.inf):
                raise BadValue
        except BadValue:
            return np.full(features, np.nan), np.full(shape, np.nan)
        if not whitens:
            basis = standardize(summary, options.intercept)
            return basis.center, basis.matrix
        basis = whiten(summary, options.intercept, float(ridge))
        matrix = np.zeros(shape)
        # Even without a penalty, so that the derivative with respect to one is right.
        matrix[:, : basis.matrix.shape[1]] = diagonalize(basis.matrix)
        return basis.center, matrix

    inputs = stop_gradient((chunk, jnp.asarray(recipes.ridge_of(options), dtype)))
    center, matrix = _call_host(on_host, [(features,), shape], dtype, inputs)
    return Basis(options.intercept, features, center, matrix)


def drift_from_span(theta: Array, chunk: Chunk, basis: Basis, options: Options) -> Array:
    """Zeros, with the part of the optimum's derivative that leaves a whitened basis's span.

    With dependent columns, or more columns than rows, that span is the rows' own and moves as they
    do. Across it the penalty alone balances the loss's slope. With no penalty, the minimum-norm
    coefficients stay H z, for the rows' covariance H and some z.
    """
    (X, y, weights), theta, l2 = chunk, stop_gradient(theta), options.l2
    slope = jax.grad(objective)(theta, X, y, weights, loss=options.row_loss)
    slope -= slope[0] * jnp.append(0, basis.center)
    centred = X - (jnp.average(X, 0, weights) if basis.intercept else 0)
    z = dot(basis.matrix, dot(theta[1:], basis.matrix))
    spanned = jnp.average(dot(centred, z)[:, None] * centred, 0, weights)
    coef = jnp.where(l2 > 0, -slope[1:] / (2 * jnp.where(l2 > 0, l2, 1)), spanned)

    lengths = jnp.linalg.norm(basis.matrix, axis=0)
    axes = basis.matrix / jnp.where(lengths > 0, lengths, 1)  # orthonormal, or zero
    coef = jnp.where(jnp.count_nonzero(lengths) < basis.features, coef - stop_gradient(coef), 0)
    coef -= dot(axes, dot(coef, axes))
    return jnp.append(-dot(basis.center, coef), coef).astype(theta.dtype)


def _call_host(
    function: Callable[..., Any], shapes: list[tuple[int, ...]], dtype: Any, inputs: Any
) -> list[Array]:
    """`pure_callback` on the floats' bytes, since its thread may have x64 off and round them."""

    def on_bytes(*inputs: Any) -> list[np.ndarray]:
        results = function(*jax.tree.map(lambda a: np.array(a).view(dtype)[..., 0], inputs))
        return [np.array(result, dtype, order="C")[..., None].view(np.uint8) for result in results]

    packed = jax.tree.map(lambda a: bitcast_convert_type(a.astype(dtype), np.uint8), inputs)
    wanted = [jax.ShapeDtypeStruct((*shape, dtype.itemsize), np.uint8) for shape in shapes]
    results = jax.pure_callback(on_bytes, wanted, *packed, vmap_method="sequential")
    return [bitcast_convert_type(result, dtype) for result in results]
