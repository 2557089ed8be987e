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


@pytest.mark.parametrize(("rows", "l2"), [(6, 0.1), (6, 0), (30, 0.1)])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_optimum_follows_rows_that_do_not_span_every_column(rows, l2, intercept):
    random = np.random.default_rng(0)
    X, y, weights = random.normal(size=(rows, 9)) + 1, random.normal(size=rows), random.random(rows)
    X[:, 0], held_out = X[:, 1], (random.normal(size=(5, 9)), random.normal(size=5))
    moves = random.normal(size=X.shape), random.normal(size=rows)

    def closed_form(X, weights):
        shares = weights / weights.sum()
        center, mean = intercept * shares @ X, intercept * shares @ y
        # The dual form, with the rank that centring costs put back.
        kernel = (X - center) @ (X - center).T + l2 * np.diag(1 / shares) + intercept
        coef = (X - center).T @ np.linalg.solve(kernel, y - mean)
        return np.mean((mean + (held_out[0] - center) @ coef - held_out[1]) ** 2)

    def ours(X, weights):
        options = {"weights": weights, "l2": l2, "intercept": intercept, "validation": held_out}
        run = jaxreg.descend(X, y, **options)
        return jaxreg.mse(run.theta, *held_out), run.validation_losses[-1]

    expected = closed_form(X + 1e-30j * moves[0], weights + 1e-30j * moves[1]).imag / 1e-30
    with jax.enable_x64(True):
        for slopes in jax.jit(jax.jacrev(ours, (0, 1)))(X, weights):
            assert sum(map(np.vdot, slopes, moves)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("x64", [True, False])
def test_the_checker_passes_the_automatic_step(x64):
    X = np.random.default_rng(0).normal(size=(30, 2))
    with jax.enable_x64(x64):
        jaxreg.assert_gradient(lambda l2: jaxreg.descend(X, X.sum(1), l2=l2).theta[1], None, 0.3)
