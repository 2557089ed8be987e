import pickle

import chex
import jax
import numpy as np
import optax
import pytest

import jaxreg
from tests.oracles import naive_descent, problem

X, y = problem()
ADAM = {"optimizer": optax.adam, "learning_rate": 0.05, "batch_size": 7}


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 0.05, "momentum": 0.9, "record": True},
        ADAM | {"average": True, "validation": problem(seed=1), "seed": 3},
        {"learning_rate": optax.cosine_decay_schedule(0.01, 500), "batch_size": 1},
        {"learning_rate": 0.1, "precondition": "whiten", "record": True, "weights": np.arange(60)},
        {"batch_size": 7},
    ],
)
def test_resuming_is_bit_identical(options):
    whole = jaxreg.fit(X, y, epochs=12, **options)
    first = jaxreg.fit(X, y, epochs=5, **options)
    for repeated in (options, {}):
        rest = jaxreg.fit(X, y, epochs=7, resume=first, **repeated)
        chex.assert_trees_all_equal(rest.continuation.leaves, whole.continuation.leaves)
        for name in ("theta", "losses", "epochs", "thetas", "validation_losses", "best_epoch"):
            np.testing.assert_array_equal(getattr(rest, name), getattr(whole, name))


def test_resuming_on_other_rows_continues_the_descent():
    first = jaxreg.fit(X, y, learning_rate=0.1, epochs=50)
    second = jaxreg.fit(X, 1000 * y, epochs=3, resume=first)
    expected = naive_descent(X, 1000 * y, 0.1, 3, init=first.theta)[0][-1]
    np.testing.assert_allclose(second.theta, expected, 1e-11)


@pytest.mark.parametrize("first", [lambda: jaxreg.fit(X, y, **ADAM), lambda: jaxreg.solve(X, y)])
def test_another_optimizer_starts_from_theta(first):
    first = first()
    step = {"optimizer": optax.sgd, "learning_rate": 0.1, "batch_size": None}
    second = jaxreg.fit(X, -y, **step, epochs=3, resume=first)
    expected = naive_descent(X, -y, 0.1, 3, init=first.theta)[0][-1]
    np.testing.assert_allclose(second.theta, expected, 1e-11)
    assert len(second.losses) - 1 == second.epochs == first.epochs + 3


def test_a_converged_run_continues_under_a_finer_tolerance():
    rough = jaxreg.fit(X, y, learning_rate=0.1, tol=1e-2)
    fine = jaxreg.fit(X, y, tol=1e-10, resume=rough)
    np.testing.assert_array_equal(fine.theta, jaxreg.fit(X, y, learning_rate=0.1, tol=1e-10).theta)


def test_a_pickled_fit_resumes_once_given_what_it_left_behind():
    optimizer = optax.adam(0.1)
    first = pickle.loads(pickle.dumps(jaxreg.fit(X, y, optimizer=optimizer, epochs=3)))
    with pytest.raises(jaxreg.InputError, match="Give optimizer again"):
        jaxreg.fit(X, y, resume=first)
    rest = jaxreg.fit(X, y, optimizer=optimizer, resume=first)
    np.testing.assert_array_equal(rest.theta, jaxreg.fit(X, y, optimizer=optimizer, epochs=6).theta)


@pytest.mark.parametrize("options", [{}, ADAM])
def test_new_numbers_compile_nothing(options, caplog):
    with jax.log_compiles():
        jaxreg.fit(*problem(61, 11), **options | {"learning_rate": 0.01, "epochs": 3, "l2": 0.1})
        assert "Compiling" in caplog.text
        caplog.clear()
        changed = {"learning_rate": 0.02, "seed": 9, "tol": 1e-3, "l2": 1, "epochs": 50_000}
        jaxreg.fit(*problem(61, 11), **options | changed)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("options", [{}, {"learning_rate": 0.1}, {"loss": jaxreg.huber(0.7)}])
def test_new_row_counts_compile_nothing(options, caplog):
    jaxreg.fit(*problem(50, 9), **options)
    with jax.log_compiles():
        for rows in (51, 300, 2500):
            jaxreg.fit(*problem(rows, 9), **options)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("new_validation", [True, False])
def test_early_stopping_is_judged_afresh_on_new_rows(new_validation):
    X, y = problem()
    first = jaxreg.fit(X, y, learning_rate=0.1, validation=(X, y), patience=3)
    fit = jaxreg.fit(X, -y, validation=(X, -y if new_validation else y), resume=first)
    assert fit.loss == pytest.approx(np.mean((fit.predict(X) + y) ** 2))
    np.testing.assert_allclose(fit.theta, (-1 if new_validation else 1) * first.theta, 1e-4)


def test_an_optimizer_may_hold_a_random_key(tmp_path):
    X, y = problem()
    optimizer, theta = optax.noisy_sgd(0.1, key=0), np.zeros(X.shape[1] + 1)
    with jax.enable_x64(True):
        state = optimizer.init(theta)
        for _ in range(5):
            move, state = optimizer.update(jaxreg.mse_gradient(theta, X, y), state)
            theta = theta + np.asarray(move)
    for epochs in (2, 5):
        fit = jaxreg.fit(X, y, optimizer=optimizer, epochs=epochs, checkpoint=tmp_path / "run")
    np.testing.assert_allclose(fit.theta, theta, 1e-7)
