"""How the error of forward, central and complex-step differences depends on the step."""

import matplotlib.pyplot as plt
import numpy as np

from experiments.study import run


def f(x):
    return np.exp(x) * np.sin(3 * x)


def derivative(x):
    return np.exp(x) * (np.sin(3 * x) + 3 * np.cos(3 * x))


# Each method, and the power of eps that theory gives for its smallest error.
METHODS = {
    "forward": (lambda x, h: (f(x + h) - f(x)) / h, 1 / 2),
    "central": (lambda x, h: (f(x + h) - f(x - h)) / (2 * h), 2 / 3),
    "complex step": (lambda x, h: f(x + 1j * h).imag / h, 1),
}


def main(small: bool = False):
    steps = np.logspace(-16, 0, 33 if small else 129)
    points = np.random.default_rng(0).uniform(0.5, 1.5, (20 if small else 500, 1))
    figure, panels = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    print(f"{'dtype':9}{'method':14}{'best step':>11}{'error':>10}{'theory':>10}")
    for axes, dtype in zip(panels, ("float32", "float64"), strict=True):
        x = points.astype(dtype)
        exact = derivative(x.astype(np.float64))
        for name, (method, power) in METHODS.items():
            errors = abs(method(x, steps.astype(dtype)) - exact).mean(axis=0) / abs(exact).mean()
            best, theory = errors.argmin(), np.finfo(dtype).eps ** power
            print(f"{dtype:9}{name:14}{steps[best]:11.0e}{errors[best]:10.1e}{theory:10.1e}")
            (line,) = axes.loglog(steps, errors, "--" if power == 1 else "-", label=name)
            axes.axhline(theory, color=line.get_color(), linestyle=":")
        axes.set(title=f"{dtype} (dotted: the floor in theory)", xlabel="step")
    panels[0].set_ylabel("mean error over mean slope")
    panels[0].legend()
    return figure


if __name__ == "__main__":
    run(main)
