import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxreg
from jaxreg.core.losses import NAMED_LOSSES
from jaxreg.core.model import objective, objective_gradient
from tests.oracles import problem

LOSSES = [*NAMED_LOSSES.values(), jaxreg.huber(0.7)]


def test_values_by_hand():
    theta, x, y = [1, 2], [1, 2, 3], [3, 4, 9]
    np.testing.assert_allclose(jaxreg.predict(theta, x), [3, 5, 7])
    np.testing.assert_allclose(jaxreg.mse(theta, x, y), 5 / 3, 1e-6)
    np.testing.assert_allclose(jaxreg.mse(theta, x, y, [0, 1, 3]), 13 / 4, 1e-6)
    np.testing.assert_allclose(jaxreg.mse_gradient(theta, x, y), [-2 / 3, -8 / 3], 1e-6)
    np.testing.assert_allclose(jaxreg.mse_hessian(x), [[2, 4], [4, 28 / 3]], 1e-6)


@given(st.integers(0, 999), st.sampled_from(LOSSES), st.booleans(), st.sampled_from([0, 0.3]))
def test_closed_forms_match_autodiff(seed, loss, weighted, l2):
    X, y = problem(12, seed=seed)
    random = np.random.default_rng(seed)
    theta, weights = random.normal(size=4), random.uniform(0, 3, 12) if weighted else None
    with jax.enable_x64(True):
        automatic = jax.grad(objective)(theta, X, y, weights, loss=loss, l2=l2)
        by_hand = objective_gradient(theta, X, y, weights, loss=loss, l2=l2)
        np.testing.assert_allclose(by_hand, automatic, 1e-11, 1e-14)
        hessian = jax.hessian(jaxreg.mse)(theta, X, y, weights)
        np.testing.assert_allclose(jaxreg.mse_hessian(X, weights), hessian, 1e-11, 1e-14)


def test_a_column_target_does_not_broadcast():
    X, y = problem()
    assert jaxreg.mse(np.ones(4), X, y[:, None]) == jaxreg.mse(np.ones(4), X, y)


def test_large_integers_do_not_wrap():
    np.testing.assert_allclose(jaxreg.predict([0, 1], np.array([6_000_000_000])), [6e9])


@pytest.mark.parametrize(("theta", "y"), [([1, 2, 3], [1, 2]), ([1, 2], [1, 2, 3])])
def test_wrong_shapes_are_named(theta, y):
    with pytest.raises(jaxreg.InputError, match="has shape"):
        jaxreg.mse(theta, [1, 2], y)
