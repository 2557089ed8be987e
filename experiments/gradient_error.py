"""How the rounding error of the squared-error gradient grows with rows, scale and dtype."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from experiments.study import run


def exact_gradient(theta, X, y):
    """Computed in Python's integers, which do not round, on a grid that holds every input."""
    one = 2**200
    whole = np.frompyfunc(lambda value: int(float(value) * one), 1, 1)
    design = whole(np.c_[np.ones(len(X)), X])
    residuals = design @ whole(theta) - whole(y) * one
    return (2 * (residuals @ design) / (len(X) * one**3)).astype(np.float64)


def error(rows, scale, dtype, seed):
    """The relative error near the optimum, for features with a mean of ``scale``."""
    rng = np.random.default_rng(seed)
    theta = rng.uniform(0.5, 1, 4).astype(dtype)
    X = rng.normal(scale, 1, (rows, 3)).astype(dtype)
    y = (theta[0] + X @ theta[1:] + rng.normal(size=rows)).astype(dtype)
    exact = exact_gradient(theta, X, y)
    with jax.enable_x64(True):
        found = np.asarray(jax.grad(jaxreg.mse)(theta, X, y))
    return abs(found - exact).max() / abs(exact).max()


def main(small: bool = False):
    powers = range(1, 3 if small else 6)
    sweeps = {
        "rows": {10**k: (10**k, 1) for k in powers},
        "mean of the features": {10 ** (k - 1): (1000, 10 ** (k - 1)) for k in powers},
    }
    figure, panels = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for axes, (label, settings) in zip(panels, sweeps.items(), strict=True):
        print(f"{label:22}" + "".join(f"{value:10}" for value in settings))
        for dtype in ("float32", "float64"):
            errors = [
                np.mean([error(*setting, dtype, seed) for seed in range(5)])
                for setting in settings.values()
            ]
            print(f"  {dtype:20}" + "".join(f"{value:10.1e}" for value in errors))
            axes.loglog(list(settings), errors, "o-", label=dtype)
        axes.set_xlabel(label)
    panels[0].set_ylabel("relative error of jax.grad(mse)")
    panels[0].legend()
    return figure


if __name__ == "__main__":
    run(main)
