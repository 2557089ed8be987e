"""Times the gradient checker: python -m experiments.benchmarks.gradcheck."""

import time

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg


def regression(rows, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(rows, 4)), rng.normal(size=rows)

    def f(t):
        return jnp.mean((X @ t - y) ** 2)

    return f, lambda t: 2 * X.T @ (X @ t - y) / rows, rng.normal(size=4)


def network(rows, seed):
    """100,000 parameters, with one component of the gradient off by 1%."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(rows, 399)), rng.normal(size=rows)

    def f(t):
        return jnp.mean((jnp.tanh(X @ t["hidden"]) @ t["out"] - y) ** 2)

    def grad(t):
        hidden = np.tanh(X @ t["hidden"])
        slope = 2 * (hidden @ t["out"] - y) / rows
        first = X.T @ (np.outer(slope, t["out"]) * (1 - hidden**2))
        first[123, 45] *= 1.01
        return {"hidden": first, "out": slope @ hidden}

    return f, grad, {"hidden": rng.normal(size=(399, 250)) / 20, "out": rng.normal(size=250) / 16}


def timed(problem, expected):
    start = time.perf_counter()
    report = jaxreg.check_gradient(*problem)
    seconds = time.perf_counter() - start
    assert report.wrong == len(expected), report
    assert [mismatch.name for mismatch in report.mismatches] == expected, report
    return seconds


if __name__ == "__main__":
    print(f"Seconds on {jax.devices()[0].device_kind}; warm figures are medians of 5.")
    print(f"{'':22}{'cold':>8}{'warm, new shape':>18}{'warm, new data':>17}{'target':>9}")
    for label, make, expected, target in (
        ("4 parameters", regression, [], 0.3),
        ("100,000 parameters", network, ["theta['hidden'][123, 45]"], 10),
    ):
        with jax.enable_x64(True):
            cold = timed(make(64, 0), expected)
            shape = np.median([timed(make(64 + i, 0), expected) for i in range(1, 6)])
            data = np.median([timed(make(64, i), expected) for i in range(1, 6)])
        print(f"{label:22}{cold:8.2f}{shape:18.2f}{data:17.2f}{target:9}")
