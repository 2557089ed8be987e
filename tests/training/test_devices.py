"""Several devices and several hosts. Each needs processes of its own, which run this file."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxreg
from jaxreg.training import driver
from jaxreg.training.options import parse_options
from jaxreg.training.plan import make_plan, open_source
from tests.oracles import exact_theta, naive_descent, problem

X, y = problem(103)
WEIGHTS = np.arange(103.0) % 4
STEPS = [
    {"learning_rate": 0.1, "epochs": 9},
    {"learning_rate": 0.1, "epochs": 3, "batch_size": 10, "momentum": 0.5},
]


def check_against_one_device(rows, **placement):
    data, weights = (X[rows], y[rows]), WEIGHTS[rows]
    for method in (jaxreg.fit, jaxreg.solve):
        fit = method(*data, weights=weights, **placement)
        np.testing.assert_allclose(fit.theta, exact_theta(X, y, WEIGHTS), 1e-12)
    for step in STEPS:
        fit = jaxreg.fit(*data, weights=weights, shuffle=False, **step, **placement)
        thetas, losses = naive_descent(X, y, weights=WEIGHTS, **step)
        np.testing.assert_allclose(fit.theta, thetas[-1], 1e-11)
        np.testing.assert_allclose(fit.losses, losses, 1e-11)
    fit = jaxreg.fit(*data, loss=jaxreg.huber(0.3), validation=(X, y), **STEPS[0], **placement)
    np.testing.assert_allclose(
        fit.validation_losses, naive_descent(X, y, loss=0.3, **STEPS[0])[1], 1e-11
    )


def program(**keywords):
    """The arguments of the compiled loop that `fit` would run."""
    options = parse_options(keywords)
    plan = make_plan(open_source(X, y, options), options)
    numbers = plan.numbers(options)
    return (
        plan.algorithm,
        plan.loop.data,
        None,
        numbers,
        plan.start(options, numbers),
        np.int32(0),
        1,
        8,
    )


def four_devices():
    with jax.enable_x64(True):
        explicit = jax.NamedSharding(jax.make_mesh((4,), ("rows",)), jax.P("rows"))
        fit = jaxreg.fit(jax.device_put(X[:100], explicit), y[:100], devices=2)
    np.testing.assert_allclose(fit.theta, exact_theta(X[:100], y[:100]), 1e-12)
    assert jax.device_count() == 4
    check_against_one_device(slice(None), devices="all")
    for rows in (3, 103):
        options = {"learning_rate": 0.05, "epochs": 3, "batch_size": 2}
        sharded = jaxreg.fit(X[:rows], y[:rows], devices=jax.devices()[::-1], **options)
        np.testing.assert_allclose(
            sharded.theta, jaxreg.fit(X[:rows], y[:rows], **options).theta, 1e-11
        )

    with jax.enable_x64(True):
        mesh = jax.make_mesh((4,), ("rows",))
        placed = jax.device_put((X[:100], y[:100]), jax.NamedSharding(mesh, jax.P("rows")))
        arguments = program(devices=4, **STEPS[1])
        text = driver.segment.lower(*arguments).compile().as_text()
    assert "all-reduce" in text
    assert not any(name in text for name in ("all-gather", "all-to-all", "collective-permute"))
    for options in ({}, STEPS[1]):
        expected = jaxreg.fit(X[:100], y[:100], **options).theta
        np.testing.assert_allclose(jaxreg.fit(*placed, **options).theta, expected, 1e-11)

    options = {"grid": {"learning_rate": np.linspace(0.01, 0.1, 7)}, "epochs": 3, "batch_size": 9}
    spread = jaxreg.sweep(X, y, devices=4, **options)
    np.testing.assert_allclose(spread.losses, jaxreg.sweep(X, y, **options).losses, 1e-11)


def one_of_two_hosts(process, port, folder):
    address, process = f"127.0.0.1:{port}", int(process)
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=process,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        initialization_timeout=90,
    )
    rows = [slice(35), slice(35, None)][process]
    check_against_one_device(rows)
    np.testing.assert_allclose(
        jaxreg.fit(iter([(X[rows], y[rows])])).theta, exact_theta(X, y), 1e-12
    )

    for epochs in (2, 3):
        options = STEPS[1] | {"epochs": epochs, "shuffle": False, "checkpoint": f"{folder}/run.npz"}
        fit = jaxreg.fit(X[rows], y[rows], **options)
    np.testing.assert_allclose(fit.losses, naive_descent(X, y, **STEPS[1])[1], 1e-11)

    for options in ({}, STEPS[1]):
        with pytest.raises(jaxreg.InputError, match="y is NaN at row 0"):
            jaxreg.fit(X[rows], y[rows] * [1, np.nan][process], **options)
    with pytest.raises(jaxreg.InputError, match="68 rows but y has 35"):
        jaxreg.fit(X[rows], y[:35])
    with pytest.raises(jaxreg.InputError, match="same columns"):
        jaxreg.fit(X[rows, process:], y[rows])
    with pytest.raises(jaxreg.InputError, match="same options"):
        jaxreg.fit(X[rows], y[rows], learning_rate=0.1, epochs=2 + process)
    with pytest.raises(jaxreg.InputError, match="same validation rows"):
        jaxreg.fit(X[rows], y[rows], validation=(X[rows], y[rows]))
    if process == 0:
        Path(folder, "part-0.csv").write_text("x,y\n1,2\n2,5\n")
    table = jaxreg.read_table(Path(folder, f"part-{process}.csv"))
    with pytest.raises(jaxreg.InputError, match=r"Cannot read .*part-1"):
        jaxreg.fit(table)


def run_processes(*commands, devices):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    program = [sys.executable, "-m", "tests.training.test_devices"]
    root = Path(__file__).parents[2]
    jobs = [subprocess.Popen([*program, *map(str, c)], env=environment, cwd=root) for c in commands]
    try:
        assert [job.wait(timeout=240) for job in jobs] == [0] * len(jobs)
    finally:
        for job in jobs:
            job.kill()


def test_four_devices():
    run_processes(["four_devices"], devices=4)


def test_two_hosts(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    run_processes(*(["one_of_two_hosts", process, port, tmp_path] for process in (0, 1)), devices=2)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
