"""Every feature against the fastest peer for that work, on inputs away from the headline ones.

Give words on the command line to run only the sections whose names hold them.
"""

import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from sklearn.linear_model import HuberRegressor, LinearRegression, Ridge, SGDRegressor

import jaxreg
from experiments.benchmarks.timing import (
    SMALL,
    factoring,
    header,
    host_limits,
    make_problem,
    mse,
    optax_descent,
    race,
    reading,
)


def least_squares(name, X, y, weights=None, method=jaxreg.fit, cholesky_is_right=True):
    """Unpenalised Cholesky is the fastest peer wherever it gets the right answer."""
    peer = Ridge(0, solver="cholesky") if cholesky_is_right else LinearRegression()
    peers = {f"`{type(peer).__name__}`": lambda: peer.fit(X, y, weights)}
    limit = factoring(np.asarray(X)) if X.size > 10**6 else None
    race(name, lambda: method(X, y, weights=weights), peers, limit)


def sizes():
    shapes = [(50, 1), (5_000, 8), (10_000_000, 1), (10_000_000, 7), (700_000, 37), (9_000, 2_000)]
    for rows, features in shapes[: 2 if SMALL else None]:
        least_squares(f"`fit`, {rows:,} x {features:,}", *make_problem(rows, features))
    X, y = make_problem(150, 3_000 if SMALL else 30_000)
    least_squares("`fit`, 150 x 30,000", X, y, cholesky_is_right=False)


def forms():
    X, y = make_problem(700_000, 37)
    least_squares("noise-free", *make_problem(700_000, 37, noise=0))
    least_squares("float32 (the peer computes in float32)", X.astype("f4"), y.astype("f4"))
    least_squares("Fortran order", np.asfortranarray(X), y)
    least_squares("data frame", pd.DataFrame(X).add_prefix("x"), pd.Series(y))
    least_squares("weights", X, y, np.random.default_rng(0).uniform(0, 2, len(y)))
    skewed = X + 1e5 * X[:, :1]
    least_squares("ill-conditioned", skewed, y, cholesky_is_right=False)
    least_squares("ill-conditioned, `solve`", skewed, y, None, jaxreg.solve, False)
    ridge = Ridge(0.1 * len(y), solver="cholesky")
    race(
        "`l2`", lambda: jaxreg.fit(X, y, l2=0.1), {"`Ridge`": lambda: ridge.fit(X, y)}, factoring(X)
    )


def optimizers():
    X, y = make_problem(400_000, 24)
    on_device = jax.device_put((X, y))

    def same_steps(name, optimizer, epochs, batch_size=None, loss="mse", by_hand=mse):
        peer = jax.jit(lambda X, y: optax_descent(X, y, optimizer, epochs, batch_size, by_hand))
        options = {"optimizer": optimizer, "epochs": epochs, "batch_size": batch_size, "loss": loss}
        limit = factoring(X) if loss == "mse" and not batch_size else reading(X, epochs)
        peers = {"jitted JAX": lambda: peer(*on_device)}
        race(name, lambda: jaxreg.fit(X, y, **options), peers, limit)

    def huber(theta, X, y):
        return jnp.mean(optax.huber_loss(theta[0] + X @ theta[1:], y))

    same_steps("Adam, 200 batch epochs", optax.adam(0.05), 200)
    same_steps("L-BFGS, 20 epochs", optax.lbfgs(), 20)
    same_steps("Huber, 50 batch epochs", optax.sgd(0.5), 50, None, jaxreg.huber(1.0), huber)
    for size in [8, 64] if SMALL else [8, 64, 512, 4096]:
        same_steps(f"SGD, 5 epochs of batches of {size:,}", optax.sgd(1e-3), 5, size)
    same_steps("Adam, 5 epochs of batches of 32", optax.adam(1e-3), 5, 32)
    race(
        "Huber, automatic step",
        lambda: jaxreg.fit(X, y, loss=jaxreg.huber(1.35)),
        {"`HuberRegressor` (also fits a scale)": lambda: HuberRegressor().fit(X, y)},
        reading(X),
    )


def estimator():
    X, y = make_problem(700_000, 37)
    ours, theirs = jaxreg.LinearRegression(), Ridge(0, solver="cholesky")
    race(
        "estimator `fit`",
        lambda: ours.fit(X, y),
        {"`Ridge`": lambda: theirs.fit(X, y)},
        factoring(X),
    )
    race(
        "estimator `predict`",
        lambda: ours.predict(X),
        {"`Ridge`": lambda: theirs.predict(X)},
        reading(X),
    )

    def in_chunks(model):
        for chunk in zip(np.split(X, 20), np.split(y, 20), strict=True):
            model.partial_fit(*chunk)

    race(
        "`partial_fit`, 20 chunks",
        lambda: in_chunks(jaxreg.LinearRegression()),
        {"`SGDRegressor` (inexact)": lambda: in_chunks(SGDRegressor())},
        factoring(X),
    )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)  # for the peers
    warnings.simplefilter("ignore", jaxreg.RankWarning)
    wanted = [word for word in sys.argv[1:] if word != "--small"]
    host_limits()
    header(
        "Sizes; forms of 700,000 x 37; optimizers on 400,000 x 24; the estimator on 700,000 x 37"
    )
    for section in (sizes, forms, optimizers, estimator):
        if not wanted or section.__name__ in wanted:
            section()
