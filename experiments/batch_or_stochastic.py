"""Batch against stochastic descent on a budget of five passes, as the number of rows grows.

Batch descent takes five steps however many rows there are, so more data does not help it.
"""

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from experiments.study import run
from jaxreg import theory

PASSES = 5


def gaps(rows, seeds):
    """Each method's gap to the optimum at its best rate: measured, its error, and predicted."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 5)) * np.geomspace(1, 0.3, 5)
    y = X.sum(axis=1) + 0.5 * random.normal(size=rows)
    optimum = jaxreg.solve(X, y).loss
    for options in ({}, {"batch_size": 1, "replace": True}):
        rates = theory.max_learning_rate(X, **options) * np.geomspace(1e-5, 0.95, 40)
        predicted = [theory.loss_curve(X, y, r, PASSES, gap=True, **options)[-1] for r in rates]
        options |= {"learning_rate": rates[np.argmin(predicted)], "epochs": PASSES}
        measured = jaxreg.sweep(X, y, grid={"seed": range(seeds)}, **options).loss - optimum
        yield measured.mean(), measured.std() / seeds**0.5, min(predicted)


def main(small: bool = False):
    sizes = [30, 300, 3000] if small else [30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000]
    table = np.array([list(gaps(rows, 30 if small else 100)) for rows in sizes])
    print(f"{'rows':>7}{'batch':>11}{'predicted':>11}{'stochastic':>12}{'+-':>9}{'predicted':>11}")
    for rows, ((batch, _, exact), (mean, error, expected)) in zip(sizes, table, strict=True):
        print(f"{rows:7}{batch:11.3e}{exact:11.3e}{mean:12.3e}{error:9.1e}{expected:11.3e}")

    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    for name, (mean, error, predicted) in zip(
        ("batch", "stochastic"), table.transpose(1, 2, 0), strict=True
    ):
        axes.errorbar(sizes, mean, 2 * error, fmt="o", label=name)
        axes.loglog(sizes, predicted, "k:", label="theory" if name == "batch" else None)
    axes.set(xlabel="rows", ylabel=f"gap to the optimum after {PASSES} passes")
    axes.legend()
    return figure


if __name__ == "__main__":
    run(main)
