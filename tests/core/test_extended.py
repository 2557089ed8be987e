from fractions import Fraction

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxreg.core.extended import gradient_and_error

exactly = np.vectorize(Fraction)
compiled = jax.jit(gradient_and_error)


@given(st.integers(0, 999), st.booleans(), st.sampled_from([gradient_and_error, compiled]))
def test_against_rational_arithmetic(seed, weighted, function):
    random = np.random.default_rng(seed)
    units = 10.0 ** random.integers(-8, 8, 4)
    table, vector = random.normal(size=(30, 4)) * units, random.normal(size=4) / units
    weights = random.uniform(0, 9, 30) if weighted else None
    with jax.enable_x64(True):
        high, low = jax.device_get(function(table, weights, vector, vector * 1e-17))
    residual = exactly(table) @ (exactly(vector) + exactly(vector * 1e-17))
    expected = (residual * (exactly(weights) if weighted else 1)) @ exactly(table)
    error = (exactly(high) + exactly(low))[:-1] - expected
    assert (abs(error.astype(float)) < 1e-25 * units).all()
