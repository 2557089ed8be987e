"""Derivatives of a validation loss through a whole run of `descend`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg
from tests.oracles import naive_descent, problem, with_ones

X, y = problem(22, 2)
HELD_OUT = X[10:], y[10:]
POINT = {"learning_rate": 0.05, "momentum": 0.6, "l2": 0.1}
POINT |= {"weights": np.linspace(0.5, 2, 10), "X": X[:10], "y": y[:10]}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def validation_loss(**options):
    def loss(point):
        run = jaxreg.descend(**point, epochs=4, validation=HELD_OUT, **options)
        return run.validation_losses[-1]

    return loss


@pytest.mark.parametrize("options", [{}, {"batch_size": 4}])
def test_the_checker_passes_every_hypergradient(options):
    jaxreg.assert_gradient(validation_loss(**options), None, jax.tree.map(jnp.asarray, POINT))


def test_the_checker_catches_a_hypergradient_that_is_cut():
    loss = validation_loss()
    cut = jax.grad(lambda point: loss(point | {"l2": jax.lax.stop_gradient(point["l2"])}))
    assert not jaxreg.check_gradient(loss, cut, jax.tree.map(jnp.asarray, POINT)).ok


@pytest.mark.parametrize("batch_size", [None, 4])
def test_they_match_differences_of_a_naive_loop(batch_size):
    def naive(point):
        theta = naive_descent(**point, epochs=4, batch_size=batch_size)[0][-1]
        return np.mean((with_ones(HELD_OUT[0]) @ theta - HELD_OUT[1]) ** 2)

    gradient = jax.jit(jax.grad(validation_loss(batch_size=batch_size, shuffle=False)))(POINT)
    for name, value in POINT.items():
        step = 1e-6 * np.random.default_rng(0).normal(size=np.shape(value))
        change = naive(POINT | {name: value + step}) - naive(POINT | {name: value - step})
        assert abs(change) > 1e-10
        assert float(np.sum(gradient[name] * step)) == pytest.approx(change / 2, 1e-6, 0)
