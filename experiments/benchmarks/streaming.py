"""Time and peak memory of a streamed fit, and its speed against `SGDRegressor.partial_fit`."""

import itertools
import multiprocessing
import resource
import time

import numpy as np

import jaxreg
from experiments.benchmarks.timing import SMALL, header, make_problem, race

CHUNK_ROWS = 100_000


def make_chunks(count):
    X, y = make_problem(count * CHUNK_ROWS, 10)
    return list(zip(np.split(X, count), np.split(y, count), strict=True))


def stream(rows):
    """Fit fresh copies of a few chunks, so that keeping any of them would show."""
    chunks = itertools.islice(itertools.cycle(make_chunks(4)), rows // CHUNK_ROWS)
    jaxreg.fit(make_chunks(1))
    began = time.perf_counter()
    jaxreg.fit((X.copy(), y.copy()) for X, y in chunks)
    return time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def against_partial_fit():
    from sklearn.linear_model import SGDRegressor

    chunks = make_chunks(100)

    def one_pass():
        model = SGDRegressor()
        return [model.partial_fit(*chunk) for chunk in chunks][-1]

    header("100 chunks of 100,000 x 10")
    race("default `fit`", lambda: jaxreg.fit(iter(chunks)), {"one pass of `partial_fit`": one_pass})
    exact = jaxreg.solve(*map(np.concatenate, zip(*chunks, strict=True))).coef
    for name, coef in [("jaxreg", jaxreg.fit(iter(chunks)).coef), ("SGD", one_pass().coef_)]:
        print(f"Largest error of a coefficient, {name}: {abs(coef - exact).max():.1e}")


if __name__ == "__main__":
    print("| Rows of 10 features | Time | Peak memory of the process |\n|---|---|---|")
    for rows in [10**6] if SMALL else [10**7, 3 * 10**7, 10**8]:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            taken, kilobytes = process.apply(stream, (rows,))
        print(f"| {rows:,} | {taken:.2f} s | {kilobytes / 1000:.0f} MB |")
    against_partial_fit()
