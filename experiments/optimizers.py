"""Optax optimizers on correlated columns, each tuned with the same effort."""

import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxreg
from experiments.study import run
from jaxreg import plot, theory

EPOCHS = 100
MOMENTA = {"sgd": 0.0, "momentum": 0.8}  # the two that theory can predict


def heavy_ball(learning_rate):
    return optax.sgd(learning_rate, MOMENTA["momentum"])


def nesterov(learning_rate):
    return optax.sgd(learning_rate, MOMENTA["momentum"], nesterov=True)


def main(small: bool = False):
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.normal(size=(20, 20)))[0]
    X = random.normal(size=(2000, 20)) * np.geomspace(1, 0.05, 20) @ rotation
    y = X @ random.normal(size=20) + 0.1 * random.normal(size=2000)
    optimizers = {"sgd": optax.sgd, "momentum": heavy_ball, "adam": optax.adam}
    if not small:
        optimizers |= {"nesterov": nesterov, "rmsprop": optax.rmsprop, "adagrad": optax.adagrad}
        optimizers |= {"lbfgs": optax.lbfgs}
    result = jaxreg.compare(X, y, optimizers, epochs=EPOCHS, seeds=[0])

    print(f"Condition number {theory.condition_number(X):.0f}")
    print(f"{'optimizer':10}{'rate':>9}{'passes':>8}{'gap':>12}{'predicted':>12}")
    for name, entry in result.entries.items():
        rate, passes, gap = entry.learning_rate, entry.passes[0, -1], entry.gaps[0, -1]
        predicted = "-"
        if name in MOMENTA:
            predicted = f"{theory.loss_curve(X, y, rate, EPOCHS, MOMENTA[name], gap=True)[-1]:.4e}"
        print(f"{name:10}{rate:9.3g}{passes:8.0f}{gap:12.4e}{predicted:>12}")
    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    plot.comparison(result, axes)
    return figure


if __name__ == "__main__":
    run(main)
