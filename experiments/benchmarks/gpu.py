"""jaxreg against hand-written JAX and PyTorch, with the data already on the GPU."""

import os
import sys

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too

import jax
import jax.numpy as jnp
import optax

import jaxreg
from experiments.benchmarks.timing import batch_descent, header, optax_descent, race, seconds

try:
    import torch
except ImportError:
    torch = None

ROWS, FEATURES = 50_000_000, 32


@jax.jit(static_argnums=0)
def make_problem(rows):
    keys = jax.random.split(jax.random.key(0), 3)
    X = jax.random.normal(keys[0], (rows, FEATURES), jnp.float32).astype(jnp.float64)
    return X, 1 + X @ jax.random.normal(keys[1], (FEATURES,)) + jax.random.normal(keys[2], (rows,))


def torch_descent(X, y, rate, epochs, batch_size=None):
    X, y = torch.from_dlpack(X), torch.from_dlpack(y)
    model = torch.nn.Linear(FEATURES, 1, dtype=X.dtype, device=X.device)
    optimizer = torch.optim.SGD(model.parameters(), rate)
    for _ in range(epochs):
        order = torch.randperm(len(X), device=X.device) if batch_size else None
        for rows in order.split(batch_size) if batch_size else [slice(None)]:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(X[rows])[:, 0], y[rows]).backward()
            optimizer.step()
    return model.weight.detach().cpu()


def torch_lstsq(X, y):
    """Without the column of ones, which would cost the peer a copy."""
    solution = torch.linalg.lstsq(torch.from_dlpack(X), torch.from_dlpack(y)[:, None]).solution
    return solution.cpu()


def with_torch(name, work):
    return {name: work} if torch else {}


def full_size():
    X, y = make_problem(ROWS)
    header(f"{ROWS:,} x {FEATURES}, float64, on {jax.devices()[0].device_kind}")
    by_hand = jax.jit(batch_descent, static_argnums=3)
    race(
        "1,000 batch epochs",
        lambda: jaxreg.fit(X, y, learning_rate=0.01, epochs=1000),
        {"`jit` + `scan` + `grad`": lambda: by_hand(X, y, 0.01, 1000)}
        | with_torch("`torch.optim` loop", lambda: torch_descent(X, y, 0.01, 1000)),
    )
    mini_batch(X, y, 4096)

    read = jax.jit(jnp.sum)
    fit, once = (
        min(seconds(f) for _ in range(5)) for f in (lambda: jaxreg.fit(X, y), lambda: read(X))
    )
    speed = (X.nbytes + y.nbytes) / fit / 1e9
    print(
        f"\nThe default fit takes {fit * 1e3:.1f} ms and reads {speed:.0f} GB/s: "
        f"{once / fit:.0%} of the {X.nbytes / once / 1e9:.0f} GB/s at which a plain sum reads."
    )
    if torch:
        against_lstsq(X, y)


def against_lstsq(X, y):
    """On the most rows, by halving, that the peer accepts."""
    try:
        torch_lstsq(X, y)
    except torch.linalg.LinAlgError:
        torch.cuda.empty_cache()
        return against_lstsq(X[: len(X) // 2], y[: len(X) // 2])
    peers = {"`torch.linalg.lstsq`": lambda: torch_lstsq(X, y)}
    race(f"default `fit`, {len(X):,} rows", lambda: jaxreg.fit(X, y), peers)
    race(f"`solve`, {len(X):,} rows", lambda: jaxreg.solve(X, y), peers)


def mini_batch(X, y, batch_size):
    by_hand = jax.jit(lambda X, y: optax_descent(X, y, optax.sgd(1e-3), 1, batch_size))
    race(
        f"an epoch of batches of {batch_size:,}",
        lambda: jaxreg.fit(X, y, learning_rate=1e-3, epochs=1, batch_size=batch_size),
        {"`jit` + `scan` + `grad`": lambda: by_hand(X, y)}
        | with_torch("`torch.optim` loop", lambda: torch_descent(X, y, 1e-3, 1, batch_size)),
    )


def small_batches():
    X, y = make_problem(1_000_000)
    header(f"1,000,000 x {FEATURES}")
    mini_batch(X, y, 256)
    on_host, cpu = jax.device_get((X, y)), jax.devices("cpu")[0]
    options = {"learning_rate": 1e-3, "epochs": 1, "batch_size": 1}
    by_hand = jax.jit(lambda X, y: optax_descent(X, y, optax.sgd(1e-3), 1, 1))
    race(
        "a per-sample epoch",
        lambda: jaxreg.fit(X, y, **options),
        {
            "`jit` + `scan` + `grad`": lambda: by_hand(X, y),
            "jaxreg on the CPU": lambda: jaxreg.fit(*on_host, **options, devices=cpu),
        },
    )


if __name__ == "__main__":
    if jax.default_backend() != "gpu":
        print("Skipped: JAX sees no GPU.")
        sys.exit()
    jax.config.update("jax_enable_x64", True)  # for the peers
    small_batches()
    full_size()
