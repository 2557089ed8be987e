"""Every strategy takes the steps of a naive NumPy loop."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxreg
from jaxreg.core.blocked import blocked_pass
from jaxreg.core.losses import NAMED_LOSSES
from jaxreg.core.model import objective_gradient
from jaxreg.core.rows import Rows
from jaxreg.core.shuffle import visiting_order
from tests.oracles import REFERENCE_X, REFERENCE_Y, naive_descent, problem, with_ones

WEIGHTS = np.random.default_rng(1).integers(0, 4, 60).astype(float)
VARIANTS = [
    {},
    {"momentum": 0.6, "l2": 0.2, "weights": WEIGHTS},
    {"intercept": False, "loss": "half_mse", "init": [0, 1, -1, 2]},
    {"average": True},
    {"loss": 0.5, "l2": 0.1, "weights": WEIGHTS},
    {"learning_rate": lambda step: 0.02 / (1 + step / 7)},
]


def for_jaxreg(options):
    is_huber = isinstance(options.get("loss"), float)
    return options | {"loss": jaxreg.huber(options["loss"])} if is_huber else options


def test_reference_batch_run():
    fit = jaxreg.fit(REFERENCE_X, REFERENCE_Y, learning_rate=0.001, epochs=248)
    np.testing.assert_allclose(fit.theta, [0.47175280613, 1.86406109305], 1e-11)
    np.testing.assert_allclose(fit.losses[247], 0.0410891350832, 1e-11)
    np.testing.assert_allclose(fit.loss, 0.0410465958473, 1e-11)
    assert (fit.epochs, len(fit.losses), fit.status) == (248, 249, "finished")


def test_reference_long_run():
    fit = jaxreg.fit(REFERENCE_X, REFERENCE_Y, learning_rate=0.004, epochs=20_000)
    np.testing.assert_allclose(fit.theta, [0, 2], 0, 1e-11)
    assert fit.loss < 1e-20


def test_reference_lms_run():
    lms = {"batch_size": 1, "shuffle": False, "loss": "half_mse"}
    fit = jaxreg.fit(REFERENCE_X, REFERENCE_Y, learning_rate=0.01, epochs=100, **lms)
    np.testing.assert_allclose(fit.theta, [0.225318746235, 1.942200809509], 1e-11)


@pytest.mark.parametrize("batch_size", [None, 1, 7])
@pytest.mark.parametrize("variant", VARIANTS)
def test_fit_and_descend_match_the_naive_loop(batch_size, variant):
    X, y = problem()
    options = {"learning_rate": 0.01, "epochs": 6, "batch_size": batch_size} | variant
    thetas, losses = naive_descent(X, y, **options)
    options = for_jaxreg(options) | {"shuffle": False, "record": True}
    with jax.enable_x64(True):
        pure = jax.device_get(jaxreg.descend(X, y, **options))
    for run in (jaxreg.fit(X, y, **options), pure):
        np.testing.assert_allclose(run.thetas, thetas, 1e-11, 1e-14)
        np.testing.assert_allclose(run.losses, losses, 1e-11)
        np.testing.assert_allclose(run.theta, thetas[-1], 1e-11, 1e-14)


@pytest.mark.parametrize("replace", [False, True])
def test_shuffled_batches_match_the_naive_loop(replace):
    X, y = problem()
    options = {"learning_rate": 0.02, "epochs": 4, "batch_size": 7}
    orders = [np.asarray(visiting_order(60, 5, epoch, True, replace)) for epoch in range(4)]
    fit = jaxreg.fit(X, y, **options, seed=5, replace=replace)
    np.testing.assert_allclose(
        fit.theta, naive_descent(X, y, **options, orders=orders)[0][-1], 1e-11
    )


@pytest.mark.parametrize(
    ("rows", "features", "noise"),
    [(8, 20, 0.3), (40_000, 12, 0.3), (40_000, 12, 1e-5), (40_000, 12, 0), (900, 320, 0.3)],
)
def test_wide_and_summarised_runs_match_the_naive_loop(rows, features, noise):
    X, y = problem(rows, features, noise=noise)
    rate = 2 / (features + 10)
    thetas, losses = naive_descent(X, y, rate, 150)
    fit = jaxreg.fit(X, y, learning_rate=rate, epochs=150)
    np.testing.assert_allclose(fit.theta, thetas[-1], 1e-9)
    np.testing.assert_allclose(fit.losses, losses, 1e-9, 1e-20)


@given(st.integers(0, 999), st.sampled_from(["mse", "half_mse", 0.5]), st.sampled_from([6, 60]))
def test_a_step_is_the_closed_form_gradient(seed, loss, rows):
    X, y = problem(rows, seed=seed)
    theta, weights = np.random.default_rng(seed).normal(size=4), WEIGHTS[:rows]
    options = for_jaxreg({"loss": loss, "l2": 0.3})
    fit = jaxreg.fit(X, y, learning_rate=0.01, epochs=1, init=theta, weights=weights, **options)
    with jax.enable_x64(True):
        options["loss"] = NAMED_LOSSES.get(loss, options["loss"])
        gradient = np.asarray(objective_gradient(theta, X, y, weights, **options))
    np.testing.assert_allclose((theta - fit.theta) / 0.01, gradient, 1e-9, 1e-12)


@pytest.mark.parametrize("rows", [5, 700])
def test_blocked_steps_match_the_naive_loop(rows):
    X, y = problem(rows)
    weights = np.random.default_rng(0).uniform(0, 2, rows)
    order = np.random.default_rng(0).permutation(rows)
    with jax.enable_x64(True):
        data = Rows(with_ones(X), y, weights / weights.mean(), rows)
        theta = jax.jit(blocked_pass)(np.zeros(4), 0.02, data, order)
    expected = naive_descent(X, y, 0.01, 1, 1, weights=weights, orders=[order])[0][-1]
    np.testing.assert_allclose(theta, expected, 1e-11)


@pytest.mark.parametrize("optimizer", [optax.adam(0.05), optax.lbfgs(), optax.polyak_sgd(0.1)])
def test_any_optimizer_matches_a_hand_written_loop(optimizer):
    X, y = problem()

    def loss(theta):
        return jnp.mean((with_ones(X) @ theta - y) ** 2)

    @jax.jit
    def step(theta, state):
        value, grad = jax.value_and_grad(loss)(theta)
        extras = {"value": value, "grad": grad, "value_fn": loss}
        updates, state = optax.with_extra_args_support(optimizer).update(
            grad, state, theta, **extras
        )
        return theta + updates, state

    with jax.enable_x64(True):
        theta = jnp.zeros(4)
        state = optimizer.init(theta)
        for _ in range(5):
            theta, state = step(theta, state)
    np.testing.assert_allclose(jaxreg.fit(X, y, optimizer=optimizer, epochs=5).theta, theta, 1e-9)


def test_standardizing_is_descent_on_standardized_columns():
    X, y = problem()
    X = X * [1e3, 1, 1e-3] + [1e4, 0, 5]
    thetas, losses = naive_descent((X - X.mean(0)) / X.std(0), y, 0.1, 10)
    fit = jaxreg.fit(X, y, learning_rate=0.1, epochs=10, precondition="standardize")
    np.testing.assert_allclose(fit.losses, losses, 1e-9)
    np.testing.assert_allclose(fit.coef, thetas[-1, 1:] / X.std(0), 1e-9)


@pytest.mark.parametrize("precondition", ["standardize", "whiten"])
@pytest.mark.parametrize("l2", [0, 0.5])
def test_preconditioning_keeps_the_start_and_the_units(precondition, l2):
    X, y = problem()
    options = {"learning_rate": 0.1, "epochs": 3, "init": [1.0, 2, 3, 4], "l2": l2}
    options |= {"precondition": precondition, "record": True}
    fit = jaxreg.fit(X, y, **options)
    np.testing.assert_allclose(fit.thetas[0], [1, 2, 3, 4], 1e-12)
    losses = [np.mean((with_ones(X) @ t - y) ** 2) + l2 * t[1:] @ t[1:] for t in fit.thetas]
    np.testing.assert_allclose(fit.losses, losses, 1e-12)
    with jax.enable_x64(True):
        np.testing.assert_allclose(jaxreg.descend(X, y, **options).thetas, fit.thetas, 1e-11)
