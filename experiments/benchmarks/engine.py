"""Batch descent, the default fit, solve, per-sample descent and sweeps, on a CPU in float64."""

import statistics
import tracemalloc

import jax
import numpy as np
from sklearn.linear_model import LinearRegression, Ridge, SGDRegressor

import jaxreg
from experiments.benchmarks.timing import (
    SMALL,
    batch_descent,
    factoring,
    header,
    host_limits,
    make_problem,
    race,
    reading,
)

SHAPES = [(1_000_000, 10), (300_000, 100), (20_000, 1_000)][: 1 if SMALL else None]


def sgd_regressor(rate, epochs):
    """scikit-learn descends half the squared error, so its rate is twice ours."""
    constant = {"learning_rate": "constant", "eta0": 2 * rate}
    return SGDRegressor(penalty=None, max_iter=epochs, tol=None, **constant)


def one_shape(rows, features):
    X, y = make_problem(rows, features)
    header(f"{rows:,} x {features:,}")
    on_device, by_hand = jax.device_put((X, y)), jax.jit(batch_descent, static_argnums=3)
    race(
        "1,000 batch epochs",
        lambda: jaxreg.fit(X, y, learning_rate=0.01, epochs=1000),
        {"`jit` + `scan` + `grad`": lambda: by_hand(*on_device, 0.01, 1000)},
        factoring(X),
    )
    exact = {"`LinearRegression`": lambda: LinearRegression().fit(X, y)}
    ridge = {'`Ridge(solver="cholesky")`': lambda: Ridge(solver="cholesky").fit(X, y)}
    race("default `fit`", lambda: jaxreg.fit(X, y), exact | ridge, factoring(X))
    race("`solve`", lambda: jaxreg.solve(X, y), exact, factoring(X))
    return race(
        "5 shuffled per-sample epochs",
        lambda: jaxreg.fit(X, y, learning_rate=1e-4, epochs=5, batch_size=1),
        {"`SGDRegressor`": lambda: sgd_regressor(1e-4, 5).fit(X, y)},
        reading(X, 5),
    )[0]


def numpy_loop(x, y, rate, epochs):
    A, theta, losses = np.column_stack([np.ones(len(x)), x]), np.zeros(2), []
    for _ in range(epochs):
        errors = A @ theta - y
        losses.append(np.mean(errors**2))
        theta = theta - rate * 2 / len(x) * (A.T @ errors)
    return theta, losses


def reference_run():
    x = np.arange(1.0, 6.0)
    race(
        "the 20,000-epoch reference run",
        lambda: jaxreg.fit(x, 2 * x, learning_rate=0.004, epochs=20_000),
        {"NumPy loop": lambda: numpy_loop(x, 2 * x, 0.004, 20_000)},
    )


def batch_sweep():
    X, y = make_problem(20_000, 20)
    rates, on_device = np.geomspace(1e-4, 0.5, 256), jax.device_put((X, y))
    by_hand = jax.jit(jax.vmap(lambda *a: batch_descent(*a, 200), (None, None, 0)))
    race(
        "256 rates x 200 batch epochs, 20,000 x 20",
        lambda: jaxreg.sweep(X, y, grid={"learning_rate": rates}, epochs=200),
        {"`jit(vmap(scan))`": lambda: by_hand(*on_device, rates)},
    )


def per_sample_sweep():
    X, y = make_problem(100_000, 10)
    rates = np.geomspace(1e-5, 1e-2, 64)
    race(
        "64 per-sample rates x 5 epochs, 100,000 x 10",
        lambda: jaxreg.sweep(X, y, grid={"learning_rate": rates}, epochs=5, batch_size=1),
        {"`SGDRegressor` in a loop": lambda: [sgd_regressor(rate, 5).fit(X, y) for rate in rates]},
    )


def memory():
    X, y = make_problem(2_500_000, 50)
    tracemalloc.start()
    jaxreg.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    print(f"Default fit on {X.nbytes / 1e9:.1f} GB allocates at most {peak / 1e6:.0f} MB of arrays")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)  # for the peers
    host_limits()
    per_sample = [one_shape(*shape) for shape in SHAPES]
    header("Small runs and sweeps")
    reference_run()
    batch_sweep()
    per_sample_sweep()
    print(f"\nPer-sample epochs, geometric mean: {statistics.geometric_mean(per_sample):.3g}x")
    memory()
