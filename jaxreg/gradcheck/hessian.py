"""Checks a Hessian as the gradient of a directional derivative."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.errors import InputError
from jaxreg.gradcheck.check import check_gradient
from jaxreg.gradcheck.point import Point, is_real
from jaxreg.gradcheck.report import GradientReport


def check_hessian(
    f: Callable[[Any], Any], hessian: Callable[[Any], Any] | None, theta: Any
) -> GradientReport:
    """Say whether ``hessian(theta)`` is the Hessian of ``f`` at ``theta``.

    The product of the Hessian with a random vector v is checked as the gradient of v . grad f, so
    a wrong component in the report is a wrong row of the matrix.

    Args:
        f: A JAX function from ``theta`` to a real scalar.
        hessian: A function that returns an (n, n) matrix over the flattened leaves of ``theta``,
            or for an array ``theta`` its shape twice over. None checks JAX's second derivatives.
        theta: An array, a number or a pytree of them.
    """
    if not (hessian is None or callable(hessian)):
        raise InputError("hessian must be a function of theta, or None. Pass lambda theta: matrix.")
    first = check_gradient(f, None, theta)
    if not first.ok:
        return first.with_note("The Hessian was not checked: it rests on jax.grad(f).")
    point = Point(theta)
    size = point.size
    direction = np.random.default_rng(0).uniform(0.5, 1, size) * np.resize([1, -1], size)

    def product(theta: Any) -> Any:
        assert hessian is not None
        matrix = np.asarray(hessian(theta))
        rows = matrix.reshape(size, size).astype(np.float64) @ direction
        if jnp.issubdtype(matrix.dtype, jnp.floating):
            rows = rows.astype(matrix.dtype)  # which tells the check how precise it can be
        return point.structure.unflatten(point.split(rows))

    if hessian is not None:
        matrix = np.asarray(hessian(point.tree(point.flat)))
        shapes = [(size, size), *(leaf.shape * 2 for leaf in point.leaves if leaf.size == size)]
        if matrix.shape not in shapes or not is_real(matrix):
            found = f"{matrix.dtype}{list(matrix.shape)}"
            return GradientReport(
                "shape",
                f"The Hessian is {found}, not real [{size}, {size}]. Give one matrix, over theta "
                "as jax.flatten_util.ravel_pytree lays it out.",
            )
        # Equal weight for every column, however the parameters are scaled.
        curvature = abs(np.diag(matrix.reshape(size, size)).astype(np.float64))
        direction /= np.sqrt(np.where(np.isfinite(curvature) & (curvature > 0), curvature, 1))
    weights = jax.tree.leaves(point.tree(direction))

    def slope(theta: Any) -> Any:
        gradient = jax.tree.leaves(jax.grad(f)(theta))
        return sum(jnp.sum(part * weight) for part, weight in zip(gradient, weights, strict=True))

    report = check_gradient(slope, None if hessian is None else product, theta)
    message = re.sub(r"\bgradient", "Hessian", report.message).replace("components", "rows")
    return dataclasses.replace(report, message=message.replace("f has", "f's gradient has"))
