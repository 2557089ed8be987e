"""SGD's noise floor, the Polyak average that gets under it, and the rate at which SGD blows up."""

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from experiments.study import run
from jaxreg import plot, theory

SGD = {"batch_size": 1, "replace": True}


def floors(X, y, best, seeds, axes):
    rates = theory.max_learning_rate(X, **SGD) * np.geomspace(0.01, 0.7, 6)
    grid = {"learning_rate": rates, "seed": seeds}
    runs = jaxreg.sweep(X, y, grid=grid, epochs=40, init=best.theta, **SGD)
    gaps = runs.losses[..., 10:].mean(axis=-1) - best.loss
    mean, error = gaps.mean(axis=1), gaps.std(axis=1) / len(seeds) ** 0.5
    predicted = [theory.noise_floor(X, y, rate, **SGD) for rate in rates]
    print(f"{'rate':>10}{'floor':>11}{'+-':>9}{'predicted':>11}")
    for row in zip(rates, mean, error, predicted, strict=True):
        print("{:10.2e}{:11.3e}{:9.1e}{:11.3e}".format(*row))
    axes.errorbar(rates, mean, 2 * error, fmt="o", label="measured")
    axes.loglog(rates, predicted, "k:", label="theory")
    axes.set(title="The noise floor", xlabel="learning_rate", ylabel="gap to the optimum")
    axes.legend()


def averaging(X, y, best, seeds, axes):
    options = SGD | {"learning_rate": theory.max_learning_rate(X, **SGD) / 10, "epochs": 100}
    runs = jaxreg.sweep(X, y, grid={"average": [False, True], "seed": seeds}, **options)
    last, averaged = runs.losses.mean(axis=1)[:, 1:] - best.loss
    # After t steps the average's gap tends to trace(H^-1 N) / (2 t), for gradient noise N. That
    # noise grows about in step with the loss, and the iterates sit above the optimum.
    epochs, A = np.arange(1, 101), np.c_[np.ones(len(X)), X]
    gradients = 2 * A * (best.predict(X) - y)[:, None]
    noise = np.linalg.solve(2 * A.T @ A, gradients.T @ gradients)
    noise *= 1 + theory.noise_floor(X, y, options["learning_rate"]) / best.loss
    predicted = np.trace(noise) / (2 * epochs * len(X))
    print(f"Polyak average after 100 epochs: gap {averaged[-1]:.2e}, predicted {predicted[-1]:.2e}")
    axes.loglog(epochs, last, label="last iterate")
    axes.loglog(epochs, averaged, label="Polyak average")
    axes.loglog(epochs, theory.loss_curve(X, y, gap=True, **options)[1:], "k:", label="theory")
    axes.loglog(epochs, predicted, "k:")
    axes.set(title="Averaging", xlabel="epoch", ylabel="gap to the optimum")
    axes.legend()


def boundary(X, y, axes):
    grid = {"learning_rate": np.geomspace(3e-4, 0.3, 40), "momentum": [0, 0.5, 0.8, 0.9, 0.95]}
    runs = jaxreg.sweep(X, y, grid=grid | {"seed": range(3)}, epochs=10, **SGD)
    print(f"{'momentum':>10}{'first failure':>15}{'predicted':>11}{'batch limit':>13}")
    for momentum, failed in zip(
        grid["momentum"], (runs.status == "diverged").any(-1).T, strict=True
    ):
        first = grid["learning_rate"][failed][0]
        limit = theory.max_learning_rate(X, momentum=momentum, **SGD)
        batch_limit = theory.max_learning_rate(X, momentum=momentum)
        print(f"{momentum:10}{first:15.5f}{limit:11.5f}{batch_limit:13.5f}")
    plot.stability(runs, X, y, axes).set_title("The mean-square limit")


def main(small: bool = False):
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 20))
    y = X @ random.normal(size=20) / 5 + random.normal(size=400)
    best, seeds = jaxreg.solve(X, y), range(10 if small else 100)
    figure, panels = plt.subplots(1, 3, figsize=(13.5, 4), layout="constrained")
    floors(X, y, best, seeds, panels[0])
    averaging(X, y, best, seeds, panels[1])
    boundary(X, y, panels[2])
    return figure


if __name__ == "__main__":
    run(main)
