"""How fast the error shrinks at condition number k, with the best rate and momentum.

Plain descent multiplies it by (k - 1) / (k + 1) each epoch; momentum puts sqrt(k) in place of k.
At the best momentum two roots coincide, so a run of t epochs measures about 1 / t too high.
"""

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from experiments.study import run
from jaxreg import theory


def measured_factor(X, momentum, expected):
    """The mean factor per epoch over the second half of a run that shrinks the error by 1e100."""
    half = int(np.log(1e-50) / np.log(expected))
    # With the optimum at 0, theta is its own error, and rounding puts no floor under it.
    fit = jaxreg.fit(
        X,
        np.zeros(len(X)),
        learning_rate=theory.best_learning_rate(X, momentum, intercept=False),
        momentum=momentum,
        epochs=2 * half,
        init=np.arange(X.shape[1] + 1.0),
        intercept=False,
        record=True,
    )
    errors = np.linalg.norm(fit.thetas, axis=1)
    return (errors[-1] / errors[half]) ** (1 / half)


def main(small: bool = False):
    conditions = np.geomspace(10, 1000, 3) if small else np.geomspace(3, 10_000, 8)
    columns = np.linalg.qr(np.random.default_rng(0).normal(size=(100, 6)))[0]
    print(f"{'k':>8}{'plain':>11}{'predicted':>11}{'momentum':>11}{'predicted':>11}")
    table = []
    for k in conditions:
        X = columns * np.geomspace(1, k, 6) ** 0.5
        plain, heavy = (k - 1) / (k + 1), (k**0.5 - 1) / (k**0.5 + 1)
        best = theory.best_momentum(X, intercept=False)
        table.append(
            [measured_factor(X, 0.0, plain), plain, measured_factor(X, best, heavy), heavy]
        )
        print(f"{k:8.0f}" + "".join(f"{factor:11.6f}" for factor in table[-1]))

    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    styles = {"plain": "C0o", "(k - 1) / (k + 1)": "C0:", "momentum": "C1o"}
    styles["(√k - 1) / (√k + 1)"] = "C1:"
    for (label, style), factors in zip(styles.items(), np.transpose(table), strict=True):
        axes.loglog(conditions, -1 / np.log10(factors), style, label=label)
    axes.set(xlabel="condition number k", ylabel="epochs per digit of theta")
    axes.legend()
    return figure


if __name__ == "__main__":
    run(main)
