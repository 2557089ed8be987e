"""Right and wrong gradients of a few small functions, for scoring gradient checkers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Case(NamedTuple):
    name: str
    kind: str  # "ok", or the kind of the planted bug
    f: Callable
    grad: Callable
    theta: Any


BUGS = {
    "ok": lambda g: g,
    "sign": lambda g: -g,
    "factor": lambda g: g * 1.005,
    "swap": lambda g: g[jnp.array([0, 2, 1])],
    "components": lambda g: g.at[1].multiply(1.05),
}


def regression(rng, cast, scale, offset):
    """Least squares on features of a given scale, a relative ``offset`` from the optimum."""
    X = np.c_[np.ones(40), rng.normal(1, 1, (40, 2))] * scale
    y = X @ [1, 2, -3] + scale * rng.normal(size=40)
    theta = np.linalg.lstsq(X, y)[0] * (1 + offset * np.array([1, -2, 1]))
    X, y = cast(X), cast(y)
    return lambda t: jnp.mean((X @ t - y) ** 2), lambda t: X.T @ (X @ t - y) / 20, theta


def rosenbrock(rng, cast):
    def grad(t):
        gap = t[1:] - t[:-1] ** 2
        return jnp.pad(2 * (t[:-1] - 1) - 400 * t[:-1] * gap, (0, 1)) + jnp.pad(200 * gap, (1, 0))

    def f(t):
        return jnp.sum(100 * (t[1:] - t[:-1] ** 2) ** 2 + (1 - t[:-1]) ** 2)

    return f, grad, rng.normal(size=3)


def cross_entropy(rng, cast):
    target = cast(rng.dirichlet(np.ones(3)))
    return (
        lambda t: -target @ jax.nn.log_softmax(t),
        lambda t: jax.nn.softmax(t) - target,
        rng.normal(size=3),
    )


def ripple(rng, cast):
    return lambda t: jnp.sum(jnp.sin(200 * t)), lambda t: 200 * jnp.cos(200 * t), rng.normal(size=3)


def compound_interest(rng, cast):
    def f(t):
        return jnp.sum(jax.lax.scan(lambda x, _: (x * (1 + t), None), t**0, length=30)[0])

    return f, lambda t: 30 * (1 + t) ** 29, rng.uniform(0.01, 0.1, 3)


PROBLEMS = {
    "regression": lambda *args: regression(*args, scale=1, offset=0.5),
    "regression, large units": lambda *args: regression(*args, scale=1e5, offset=0.5),
    "regression, small units": lambda *args: regression(*args, scale=1e-6, offset=0.5),
    "regression, near the optimum": lambda *args: regression(*args, scale=1e3, offset=0.02),
    "Rosenbrock": rosenbrock,
    "cross-entropy": cross_entropy,
    "ripple": ripple,
    "compound interest": compound_interest,
}


def cases(seed=0, dtypes=("float32", "float64")):
    """Yield each problem with its right gradient and four bugs. float64 needs x64 enabled."""
    for dtype in dtypes:

        def cast(array, dtype=dtype):
            return jnp.asarray(array, dtype)

        for name, problem in PROBLEMS.items():
            f, grad, theta = problem(np.random.default_rng(seed), cast)
            for kind, plant in BUGS.items():

                def planted(t, grad=grad, plant=plant):
                    return plant(grad(t))

                yield Case(f"{name}, {dtype}", kind, f, planted, cast(theta))
