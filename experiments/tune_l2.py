"""Tunes l2 by descending the validation loss, differentiated through the whole training run."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize_scalar

import jaxreg
from experiments.study import run

ROWS, FEATURES, NOISE = 60, 40, 1.0


def main(small: bool = False):
    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS + 2000, FEATURES))
    y = X @ random.normal(size=FEATURES) / FEATURES**0.5 + NOISE * random.normal(size=len(X))
    train, (X_held, y_held) = (X[:ROWS], y[:ROWS]), (X[ROWS:], y[ROWS:])

    def trained(log_l2):
        step = {"learning_rate": 0.1, "momentum": 0.8, "epochs": 200}
        theta = jaxreg.descend(*train, l2=jax.numpy.exp(log_l2), **step).theta
        return jaxreg.mse(theta, X_held, y_held)

    def exact(log_l2):
        return np.mean((jaxreg.solve(*train, l2=np.exp(log_l2)).predict(X_held) - y_held) ** 2)

    log_l2, path = np.log(0.01), []
    with jax.enable_x64(True):
        loss_and_slope = jax.jit(jax.value_and_grad(trained))
        for _ in range(15 if small else 40):
            loss, slope = map(float, loss_and_slope(log_l2))
            path.append((np.exp(log_l2), loss))
            log_l2 -= 2 * slope

    best = minimize_scalar(exact, bounds=(-5, 3))
    print(f"{'':34}{'l2':>9}{'validation loss':>17}")
    print(f"{f'after {len(path)} hypergradient steps':34}{path[-1][0]:9.5f}{path[-1][1]:17.7f}")
    print(f"{'predicted from exact ridge fits':34}{np.exp(best.x):9.5f}{best.fun:17.7f}")
    on_average = NOISE**2 * FEATURES / ROWS
    print(
        f"{'best on average over such data':34}{on_average:9.5f}{exact(np.log(on_average)):17.7f}"
    )

    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    grid = np.linspace(-5, 3, 60)
    axes.semilogx(np.exp(grid), list(map(exact, grid)), "k:", label="exact ridge fits")
    axes.plot(*np.transpose(path), "o-", label="hypergradient steps")
    axes.set(xlabel="l2", ylabel="validation loss")
    axes.legend()
    return figure


if __name__ == "__main__":
    run(main)
