"""Times jaxreg and its peers in turns, and prints Markdown rows."""

import functools
import statistics
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

SMALL = "--small" in sys.argv  # only checks that the benchmark runs
_TURNS = 1 if SMALL else 5
_SECONDS_PER_TURN = 0 if SMALL else 0.5
_SECONDS_PER_CONTENDER = 8


def make_problem(rows, features, seed=0, noise=1.0):
    rows = min(rows, max(2000, 3 * features)) if SMALL else rows
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features))
    return X, 1 + X @ random.normal(size=features) + noise * random.normal(size=rows)


def seconds(work, least=0.0):
    """The mean time of a call, repeated as `timeit` does until `least` seconds have passed."""
    time.sleep(0 if SMALL else 0.15)  # lets the last contender's spinning BLAS threads go to sleep
    began, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - began < least:
        jax.block_until_ready(work())
        calls += 1
    return (time.perf_counter() - began) / calls


@functools.cache
def host_limits():
    """Bytes read and float64 operations done per second, by BLAS on all cores."""
    tall, square = np.ones((100 if SMALL else 100_000, 1000)), np.ones((30 if SMALL else 3000,) * 2)
    read = min(seconds(lambda: tall @ tall[0]) for _ in range(_TURNS))
    product = min(seconds(lambda: square @ square) for _ in range(_TURNS))
    bandwidth, speed = tall.nbytes / read, 2 * len(square) ** 3 / product
    print(f"This machine reads {bandwidth / 1e9:.0f} GB/s and does {speed / 1e9:.0f} GFLOP/s.")
    return bandwidth, speed


def reading(X, passes=1):
    """The least time in which X and its targets can be read, and what limits it."""
    return passes * (X.nbytes + X[:, 0].nbytes) / host_limits()[0], "memory"


def factoring(X):
    """The same for one pass that makes the smaller Gram matrix, which takes half a product."""
    return max(reading(X), (X.size * min(X.shape) / host_limits()[1], "arithmetic"))


def header(title):
    print(f"\n{title}\n\n| Work | Peer | Cold | Warm | Peer warm | Ratio | Over the limit |")
    print("|---|---|---|---|---|---|---|")


def race(name, ours, peers, limit=None):
    """Print and return each peer's median time over ours. Cold is with nothing compiled."""
    jax.clear_caches()
    contenders = [ours, *peers.values()]
    first = [seconds(work) for work in contenders]
    times = [[] for _ in contenders]
    for _ in range(_TURNS):
        for work, taken in zip(contenders, times, strict=True):
            if sum(taken) < _SECONDS_PER_CONTENDER:
                taken.append(seconds(work, _SECONDS_PER_TURN))
    warm, *theirs = map(statistics.median, times)
    for peer, taken in zip(peers, theirs, strict=True):
        cells = [name, peer, *map(_shown, (first[0], warm, taken)), f"{taken / warm:.3g}x"]
        cells.append(f"{warm / limit[0]:.1f}x {limit[1]}" if limit else "")
        print("| " + " | ".join(cells) + " |", flush=True)
    return [taken / warm for taken in theirs]


def mse(theta, X, y):
    return jnp.mean((theta[0] + X @ theta[1:] - y) ** 2)


def batch_descent(X, y, rate, epochs):
    """What a JAX user would write: `scan` over `grad`, keeping the losses."""

    def step(theta, _):
        loss, gradient = jax.value_and_grad(mse)(theta, X, y)
        return theta - rate * gradient, loss

    return jax.lax.scan(step, jnp.zeros(X.shape[1] + 1, X.dtype), length=epochs)


def optax_descent(X, y, optimizer, epochs, batch_size=None, loss=mse):
    """The same with any optimizer, and with a fresh shuffle and a full loss in each epoch."""
    optimizer = optax.with_extra_args_support(optimizer)

    def step(carry, rows):
        batch = (X, y) if rows is None else (X[rows], y[rows])
        value, grad = jax.value_and_grad(loss)(carry[0], *batch)
        extras = {"value": value, "grad": grad, "value_fn": lambda theta: loss(theta, *batch)}
        updates, state = optimizer.update(grad, carry[1], carry[0], **extras)
        return (carry[0] + updates, state), value

    def epoch(carry, key):
        if batch_size is None:
            return step(carry, None)
        order = jax.random.permutation(key, len(X))[: len(X) // batch_size * batch_size]
        carry, _ = jax.lax.scan(step, carry, order.reshape(-1, batch_size))
        return carry, loss(carry[0], X, y)

    theta = jnp.zeros(X.shape[1] + 1, X.dtype)
    keys = jax.random.split(jax.random.key(0), epochs)
    (theta, _), losses = jax.lax.scan(epoch, (theta, optimizer.init(theta)), keys)
    return theta, losses


def _shown(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
