"""With more columns than rows, descent from zero finds the minimum-norm fit, and Adam does not.

Every gradient lies in the span of the rows. Adam rescales each coordinate, and so leaves that span.
"""

import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxreg
from experiments.study import run
from jaxreg import theory


def main(small: bool = False):
    random = np.random.default_rng(0)
    X, y, epochs = random.normal(size=(20, 60)), random.normal(size=20), 300 if small else 600
    shortest = np.linalg.pinv(X) @ y
    length, rate = np.linalg.norm(shortest), theory.best_learning_rate(X, intercept=False)
    methods = {
        "batch": {"learning_rate": rate},
        "stochastic": {"learning_rate": rate / 20, "batch_size": 1},
        "adam": {"learning_rate": 0.01, "optimizer": optax.adam},
    }
    figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    print(f"{'method':12}{'loss':>9}{'norm':>11}{'predicted':>12}{'distance':>10}")
    for name, options in methods.items():
        fit = jaxreg.fit(X, y, epochs=epochs, intercept=False, record=True, **options)
        distances = np.linalg.norm(fit.thetas[:, 1:] - shortest, axis=1) / length
        norm, predicted = np.linalg.norm(fit.coef), "> " * (name == "adam") + f"{length:.7f}"
        print(f"{name:12}{fit.loss:9.0e}{norm:11.7f}{predicted:>12}{distances[-1]:10.0e}")
        panels[0].semilogy(fit.losses, label=name)
        panels[1].semilogy(distances)
    panels[0].set(title="All three fit the rows", xlabel="epoch", ylabel="loss")
    panels[1].set(title="Distance from the minimum-norm fit", xlabel="epoch", ylabel="relative")
    panels[0].legend()
    return figure


if __name__ == "__main__":
    run(main)
