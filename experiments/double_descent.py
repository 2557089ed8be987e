"""The risk of the minimum-norm fit peaks where there are as many columns, p, as rows, n."""

import warnings

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from experiments.study import run

ROWS, NOISE, SIGNAL = 40, 0.5, 1.0


def predicted_risk(p):
    """For standard normal columns. It is infinite within 1 of the threshold."""
    if abs(p - ROWS) <= 1:
        return np.inf
    if p < ROWS:
        return NOISE**2 * p / (ROWS - p - 1)
    return SIGNAL**2 * (1 - ROWS / p) + NOISE**2 * ROWS / (p - ROWS - 1)


def risk(p, random):
    """With such columns, the excess risk on new rows is the squared error of the coefficients."""
    X, truth = random.normal(size=(ROWS, p)), np.full(p, SIGNAL / p**0.5)
    y = X @ truth + NOISE * random.normal(size=ROWS)
    with warnings.catch_warnings(action="ignore", category=jaxreg.RankWarning):
        return np.sum((jaxreg.fit(X, y, intercept=False).coef - truth) ** 2)


def main(small: bool = False):
    widths = [10, 30, 50, 120] if small else [2, 5, 10, 20, 30, 34, 46, 50, 60, 80, 120, 160]
    random, trials = np.random.default_rng(0), 40 if small else 500
    risks = np.array([[risk(p, random) for _ in range(trials)] for p in widths])
    means, errors = risks.mean(axis=1), risks.std(axis=1) / trials**0.5
    print(f"{'p':>5}{'risk':>9}{'+-':>8}{'predicted':>11}")
    for p, mean, error in zip(widths, means, errors, strict=True):
        print(f"{p:5}{mean:9.4f}{error:8.4f}{predicted_risk(p):11.4f}")

    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    every = range(1, widths[-1] + 1)
    axes.semilogy(every, list(map(predicted_risk, every)), "k:", label="theory")
    axes.errorbar(widths, means, 2 * errors, fmt="o", label="measured")
    axes.set(xlabel=f"columns p, with n = {ROWS} rows", ylabel="excess risk")
    axes.legend()
    return figure


if __name__ == "__main__":
    run(main)
