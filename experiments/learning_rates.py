"""The reference example, y = 2x on x = 1..5, at a low, a good and a high learning rate."""

import numpy as np

import jaxreg
from experiments.study import run
from jaxreg import plot, theory

RATES = {"low": 0.001, "good": 0.07, "high": 0.086}


def main(small: bool = False):
    x = np.arange(1.0, 6.0)
    y = 2 * x
    limit, best = theory.max_learning_rate(x), theory.best_learning_rate(x)
    print(f"Stable below {limit:.10g}; fastest in the long run at {best:.10g}.")
    print(f"{'rate':>7}{'status':>10}{'final loss':>18}{'predicted':>18}{'worst error':>13}")
    fits = {}
    for name, rate in RATES.items():
        try:
            fit = jaxreg.fit(x, y, learning_rate=rate, epochs=248, record=True)
        except jaxreg.DivergenceError as error:
            fit = error.fit
        predicted = theory.loss_curve(x, y, learning_rate=rate, epochs=fit.epochs)
        worst = abs(fit.losses / predicted - 1).max()
        print(f"{rate:7}{fit.status:>10}{fit.losses[-1]:18.10g}{predicted[-1]:18.10g}{worst:13.0e}")
        fits[f"{name} rate, {rate}"] = fit
    return plot.rates_figure(x, y, fits)


if __name__ == "__main__":
    run(main)
