import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxreg
from tests.oracles import batch_limit, exact_theta, problem

X, y = problem()


def test_jit_and_vmap_with_a_status_per_run():
    def run(rate):
        return jaxreg.descend(X, y, learning_rate=rate, epochs=200)

    runs = jax.jit(jax.vmap(run))(batch_limit(X) * jnp.array([0.5, 0.99, 1.01, 100, np.nan]))
    assert list(runs.status_name) == ["finished"] * 2 + ["diverged"] * 3
    assert runs.theta.dtype == np.float32
    np.testing.assert_allclose(runs.theta[0], exact_theta(X, y), 1e-4)


@pytest.mark.parametrize("options", [{}, {"learning_rate": 0.1, "epochs": 3}])
def test_bad_values_give_a_status(options):
    assert jaxreg.descend(X * np.nan, y, **options).diverged


def test_it_shuffles_and_starts_as_fit_does():
    options = {"optimizer": optax.adam, "learning_rate": 0.05, "batch_size": 7, "epochs": 4}
    options["init"] = "random"
    with jax.enable_x64(True):
        runs = jax.vmap(lambda seed: jaxreg.descend(X, y, seed=seed, **options))(jnp.arange(2))
    for seed, theta in enumerate(np.asarray(runs.theta)):
        np.testing.assert_allclose(theta, jaxreg.fit(X, y, seed=seed, **options).theta, 1e-10)


def test_with_no_step_it_reaches_the_optimum_and_has_its_derivative():
    scaled = X * [1e5, 1, 1e-3] + 100
    with jax.enable_x64(True):
        theta, slope = jax.jvp(lambda l2: jaxreg.descend(scaled, y, l2=l2).theta, (0.1,), (1.0,))
    np.testing.assert_allclose(theta, exact_theta(scaled, y, l2=0.1), 1e-8)
    above, below = (exact_theta(scaled, y, l2=0.1 + step) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(slope, (above - below) / 2e-5, 1e-5)


def test_an_early_stop_repeats_the_last_loss():
    with jax.enable_x64(True):
        run = jax.device_get(jaxreg.descend(X, y, learning_rate=0.1, tol=1e-6, epochs=300))
    fit = jaxreg.fit(X, y, learning_rate=0.1, tol=1e-6)
    assert (run.status_name, run.epochs) == ("converged", fit.epochs)
    np.testing.assert_allclose(run.losses[fit.epochs :], fit.loss, 1e-12)
