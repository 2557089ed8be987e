"""Divergence, tolerances and early stopping."""

import pickle

import numpy as np
import optax
import pytest

import jaxreg
from tests.oracles import REFERENCE_X, REFERENCE_Y, batch_limit, exact_theta, problem

quiet = pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")


@pytest.mark.parametrize("epochs", [3, 200, 20_000, None])
@pytest.mark.parametrize("data", [(REFERENCE_X, REFERENCE_Y), problem(), problem(10, 400)])
def test_the_stability_limit_is_sharp(data, epochs):
    limit = batch_limit(data[0])
    assert jaxreg.fit(*data, learning_rate=0.99 * limit, epochs=epochs).status != "diverged"
    with pytest.raises(jaxreg.DivergenceError, match=r"epoch \d+.*learning_rate=") as caught:
        jaxreg.fit(*data, learning_rate=1.01 * limit, epochs=epochs)
    assert caught.value.fit.status == "diverged"
    assert np.isfinite(caught.value.fit.losses).all()
    assert limit / 4 < caught.value.learning_rate < limit


@quiet
@pytest.mark.parametrize("built", [False, True])
def test_momentum_may_rise_and_come_back(built):
    def run(share, epochs):
        rate = share * 1.98 * batch_limit(REFERENCE_X)
        step = {"learning_rate": rate, "momentum": 0.98}
        step = {"optimizer": optax.sgd(**step)} if built else step
        return jaxreg.fit(REFERENCE_X, REFERENCE_Y, **step, epochs=epochs)

    assert run(0.999, 3000).loss < 1e-12
    cut_short = run(0.999, 15)
    assert cut_short.loss > 100 * cut_short.losses[0]
    with pytest.raises(jaxreg.DivergenceError):
        run(1.001, 15)


def test_a_noise_plateau_is_not_divergence():
    X, _ = problem(200)
    noise = np.random.default_rng(1).normal(size=200)
    fit = jaxreg.fit(X, noise, learning_rate=0.08, batch_size=1, epochs=200)
    assert fit.losses[1:].min() > 0.9 * fit.losses[0]
    assert fit.status == "finished"


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1},
        {"batch_size": 8, "momentum": 0.9},
        {"optimizer": optax.adam},
        {"optimizer": optax.sgd, "momentum": 0.9, "nesterov": True},
        {"dtype": "float32"},
        {"loss": jaxreg.huber(1.0)},
    ],
)
def test_the_suggested_rate_works(options):
    X, y = problem()
    with pytest.raises(jaxreg.DivergenceError) as caught:
        jaxreg.fit(100 * X, y, learning_rate=1e3, epochs=30, **options)
    error = pickle.loads(pickle.dumps(caught.value))
    fit = jaxreg.fit(100 * X, y, learning_rate=error.learning_rate, epochs=30, **options)
    assert fit.loss < 0.9 * fit.losses[0]


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_the_tolerance_is_relative(scale):
    X, y = problem()
    fit = jaxreg.fit(X, scale * y, learning_rate=0.1, tol=1e-12)
    assert fit.status == "converged"
    assert 20 < fit.epochs < 200
    np.testing.assert_allclose(fit.theta, scale * exact_theta(X, y), 1e-5)


def test_a_perfect_fit_converges():
    fit = jaxreg.fit(REFERENCE_X, REFERENCE_Y, learning_rate=0.05)
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.theta, [0, 2], 0, 1e-11)


def test_mini_batches_stop_on_their_plateau():
    fit = jaxreg.fit(*problem(), learning_rate=0.02, batch_size=4)
    assert fit.status == "converged"
    assert fit.loss < 1.1 * jaxreg.solve(*problem()).loss


@pytest.mark.parametrize("options", [{"tol": 1e-9, "epochs": 5}, {}])
def test_an_unmet_tolerance_warns(options):
    with pytest.warns(jaxreg.ConvergenceWarning, match="more epochs") as caught:
        fit = jaxreg.fit(*problem(), learning_rate=1e-6, **options)
    assert fit.status == "finished"
    assert caught[0].filename == __file__


def test_early_stopping_returns_the_best_held_out_model():
    X, y = problem(230, 25, noise=4)
    fit = jaxreg.fit(
        X[:30], y[:30], learning_rate=0.02, validation=(X[30:], y[30:]), patience=7, record=True
    )
    held_out = [np.mean((t[0] + X[30:] @ t[1:] - y[30:]) ** 2) for t in fit.thetas]
    np.testing.assert_allclose(fit.validation_losses, held_out, 1e-12)
    assert 0 < fit.best_epoch == np.argmin(held_out) == fit.epochs - 7
    np.testing.assert_array_equal(fit.theta, fit.thetas[fit.best_epoch])
    assert fit.loss == fit.losses[fit.best_epoch]


@pytest.mark.parametrize("outlier", [1e7, 1e9])
def test_huge_outliers_do_not_stop_automatic_mini_batches(outlier):
    X, y = problem(500)
    y[:5] = outlier
    fit = jaxreg.fit(X, y, loss=jaxreg.huber(1.0), batch_size=32)
    slopes = np.clip(fit.predict(X) - y, -1, 1)
    np.testing.assert_allclose(slopes @ np.c_[np.ones(500), X] / 500, 0, 0, 1e-4)
    assert fit.status == "converged"


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": optax.adam(1e-3), "batch_size": 32},
        {"learning_rate": optax.linear_schedule(0, 0.1, 10, transition_begin=5)},
        {"optimizer": optax.adam(1e-3), "batch_size": 32, "loss": jaxreg.huber(1e4)},
    ],
)
def test_a_stall_is_not_convergence(options):
    X, y = problem()
    with pytest.warns(jaxreg.ConvergenceWarning, match="well above its lowest"):
        assert jaxreg.fit(X, 1e5 * y, **options).status == "finished"


def test_mini_batches_outlast_momentums_swings_and_accept_a_weak_signal():
    X, y = problem(200)
    for seed, target in enumerate([y + 30, y + 10, np.random.default_rng(8).normal(size=200)]):
        fit = jaxreg.fit(X, target, learning_rate=0.01, momentum=0.9, batch_size=32, seed=seed)
        assert fit.status == "converged"
        assert fit.loss < 1.05 * jaxreg.solve(X, target).loss


def test_nesterov_and_schedules_are_judged_by_their_limits():
    X, y = problem()
    limit, nesterov = batch_limit(X), {"momentum": 0.9, "nesterov": True, "epochs": 400}
    assert jaxreg.fit(X, y, learning_rate=0.99 * limit * 1.9 / 2.8, **nesterov).r2 > 0.5
    with pytest.raises(jaxreg.DivergenceError):
        jaxreg.fit(X, y, learning_rate=1.001 * limit * 1.9 / 2.8, **nesterov | {"epochs": 20})
    with pytest.raises(jaxreg.DivergenceError) as caught:
        jaxreg.fit(X, y, learning_rate=optax.constant_schedule(1.01 * limit), epochs=100)
    with pytest.raises(jaxreg.InputError, match="diverged cannot be resumed"):
        jaxreg.fit(X, y, resume=caught.value.fit, learning_rate=0.01)
