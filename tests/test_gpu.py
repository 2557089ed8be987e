"""What a GPU would run is checked everywhere; what it does run, wherever there is one."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxreg
from jaxreg.core import extended
from jaxreg.data import blocks, summary
from jaxreg.data.arrays import Chunk
from jaxreg.training import driver
from jaxreg.training.options import parse_options
from jaxreg.training.plan import make_plan, open_source
from tests.oracles import exact_theta, naive_descent, problem

X, y = problem(700)
WEIGHTS = np.arange(700.0) % 4
needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX sees no GPU")


def lowered_for_cuda(function, *arguments):
    # Lowering Cholesky and QR for CUDA needs the plugin; none of the functions here has either.
    return jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments).mlir_module()


@pytest.mark.parametrize(
    ("keywords", "blocked"),
    [
        ({}, False),
        ({"loss": jaxreg.huber(1.0)}, False),
        ({"batch_size": 32}, False),
        ({"optimizer": optax.adam, "learning_rate": 0.1, "batch_size": 32, "replace": True}, False),
        ({"learning_rate": 0.01, "batch_size": 1}, True),
    ],
)
def test_every_strategy_lowers_for_cuda_in_full_precision(keywords, blocked):
    with jax.enable_x64(True):
        options = parse_options(keywords | {"dtype": "float32"})
        plan = make_plan(open_source(X, y, options), options)
        algorithm, numbers = (
            dataclasses.replace(plan.algorithm, blocked=blocked),
            plan.numbers(options),
        )
        leaves, structure = jax.tree.flatten(
            (plan.loop.data, None, numbers, plan.start(options, numbers))
        )

        def run(*leaves):
            inputs = jax.tree.unflatten(structure, leaves)
            return jax.tree.leaves(driver.segment(algorithm, *inputs, np.int32(0), 5, 8))

        text = lowered_for_cuda(run, *leaves)
    products = re.findall(r"stablehlo.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
    assert not re.search(r"custom_call.*callback", text)
    assert ("triangular_solve" in text) == blocked


def test_the_device_kernels_agree_with_the_host(monkeypatch):
    monkeypatch.setattr(blocks, "_DEVICE_BLOCK", 1500)
    on_host, shift = Chunk(X, y, WEIGHTS), np.array([0, 1.0, 2, 3, 4])
    with jax.enable_x64(True):
        on_device = jax.device_put(on_host)
        for cheap in (0, np.inf):  # by Gram matrix, then by QR
            monkeypatch.setattr(summary, "_QR_IS_CHEAP", cheap)
            ours, theirs = (summary.summarise(chunk).factor for chunk in (on_device, on_host))
            np.testing.assert_allclose(ours.T @ ours, theirs.T @ theirs, 1e-11)
        kernel = (extended.gradient_and_error, extended.add)
        ours, theirs = (
            blocks.fold(*kernel, c, 0 * shift, shift, 0 * shift)[0] for c in (on_device, on_host)
        )
    np.testing.assert_allclose(ours, theirs, 1e-14)


@needs_gpu
@pytest.mark.parametrize("correlation", [0, 1e6])
def test_rows_on_the_gpu_reach_the_optimum_without_leaving_it(correlation, monkeypatch):
    skewed = X + correlation * X[:, :1] + 1e3
    with jax.enable_x64(True):
        on_gpu = [jnp.repeat(array, 1000, axis=0) for array in (skewed, y, WEIGHTS)]
    expected, fetch = exact_theta(skewed, y, WEIGHTS), type(on_gpu[0]).__array__

    def fetch_only_small(array, *arguments, **keywords):
        assert array.size < len(on_gpu[1]) / 10  # room for the history of losses, not for rows
        return fetch(array, *arguments, **keywords)

    monkeypatch.setattr(type(on_gpu[0]), "__array__", fetch_only_small)
    np.testing.assert_allclose(jaxreg.fit(*on_gpu[:2], weights=on_gpu[2]).theta, expected, 1e-7)
    np.testing.assert_allclose(jaxreg.solve(*on_gpu[:2], weights=on_gpu[2]).theta, expected, 1e-14)
    assert jaxreg.fit(*on_gpu[:2], learning_rate=1e-15, batch_size=999, epochs=1).epochs == 1


@needs_gpu
@pytest.mark.parametrize("batch_size", [None, 1, 64])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 2e-5)])
def test_steps_on_the_gpu_match_the_naive_loop(batch_size, dtype, tolerance):
    options = {"learning_rate": 0.01, "epochs": 3, "batch_size": batch_size, "weights": WEIGHTS}
    with jax.enable_x64(True):
        on_gpu = jax.device_put((X, y))
    fit = jaxreg.fit(*on_gpu, **options, shuffle=False, dtype=dtype)
    thetas, losses = naive_descent(X, y, **options)
    np.testing.assert_allclose(fit.theta, thetas[-1], 0, tolerance)
    np.testing.assert_allclose(fit.losses, losses, tolerance)
    np.testing.assert_allclose(fit.predict(on_gpu[0]), fit.predict(X), 0, 1e-13)
