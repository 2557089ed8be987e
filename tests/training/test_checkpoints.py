import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import optax
import pytest

import jaxreg
from jaxreg.files import checkpoints
from tests.oracles import problem

X, y = problem()
ADAM = {"optimizer": optax.adam, "learning_rate": 0.05, "batch_size": 7, "epochs": 4}


@pytest.fixture
def saved(tmp_path):
    jaxreg.fit(X, y, checkpoint=tmp_path / "run.npz", **ADAM)
    return tmp_path / "run.npz"


def test_a_finished_run_is_returned_or_extended(saved):
    for epochs in (4, 9):
        options = ADAM | {"epochs": epochs}
        fit = jaxreg.fit([(X[:9], y[:9]), (X[9:], y[9:])], checkpoint=saved, **options)
        np.testing.assert_array_equal(fit.losses, jaxreg.fit(X, y, **options).losses)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": y[::-1]}, "other data"),
        ({"weights": np.arange(60)}, "other data"),
        ({"seed": 1}, "other seed"),
        ({"learning_rate": 0.051}, "learning_rate"),
        ({"optimizer": optax.adamw}, "optimizer"),
        ({"b2": 0.99}, "optimizer"),
        ({"learning_rate": optax.piecewise_constant_schedule(0.05, {10_000: 0.1})}, "optimizer"),
        ({"loss": jaxreg.huber(3.0)}, "loss"),
        ({"epochs": 2}, "already at epoch 4"),
    ],
)
def test_another_run_is_refused(saved, change, message):
    before = saved.read_bytes()
    with pytest.raises(jaxreg.InputError, match=message):
        jaxreg.fit(**{"X": X, "y": y, "checkpoint": saved} | ADAM | change)
    assert saved.read_bytes() == before


@pytest.mark.parametrize("kept", [0, 1, 100, -1])
def test_a_cut_off_checkpoint_is_refused(saved, kept):
    saved.write_bytes(content := saved.read_bytes()[:kept])
    with pytest.raises(jaxreg.InputError, match="cut off"):
        jaxreg.fit(X, y, checkpoint=saved, **ADAM)
    assert saved.read_bytes() == content


def test_a_newer_format_is_refused(saved, monkeypatch):
    monkeypatch.setattr(checkpoints, "VERSION", 0)
    with pytest.raises(jaxreg.InputError, match="Upgrade"):
        jaxreg.fit(X, y, checkpoint=saved, **ADAM)


def test_a_version_1_file_still_resumes(tmp_path):
    """The file holds epoch 3 of this run. Never write it again: migrate it."""
    X = np.arange(120).reshape(40, 3) ** 2 % 11  # whole numbers hash alike on every machine
    y = X @ [1, -2, 3] + np.arange(40) % 5
    options = ADAM | {"epochs": 8, "average": True, "record": True, "validation": (X[:9], y[:9])}
    path = shutil.copy(Path(__file__).with_name("checkpoint-format-1.npz"), tmp_path)
    with pytest.raises(jaxreg.InputError, match="already at epoch 3"):
        jaxreg.fit(X, y, checkpoint=path, **options | {"epochs": 2})
    resumed, whole = jaxreg.fit(X, y, checkpoint=path, **options), jaxreg.fit(X, y, **options)
    for name in ("thetas", "losses", "validation_losses"):
        np.testing.assert_allclose(getattr(resumed, name), getattr(whole, name), 1e-12)


def test_a_full_disk_loses_nothing(saved, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(jaxreg.InputError, match="No space left"):
        jaxreg.fit(X, y, checkpoint=saved, **ADAM | {"epochs": 9})
    assert [file.read_bytes() for file in saved.parent.iterdir()] == [before]


JOB = """
import sys, jax, numpy as np, optax, jaxreg
from jaxreg.training import checkpointing, driver
from tests.oracles import problem
jax.config.update("jax_compilation_cache_dir", sys.argv[1] + "/cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
driver._MOST_EPOCHS, checkpointing._TIME_SHARE = 20, 1  # so that kills land inside writes too
jaxreg.fit(*problem(), optimizer=optax.adam, learning_rate=0.05, batch_size=7,
           epochs=int(sys.argv[2]), checkpoint=sys.argv[1] + "/run.npz")
"""


def start_and_wait_for_a_save(folder):
    def stamp():
        return [file.stat().st_mtime_ns for file in folder.glob("run.npz")]

    before = stamp()
    job = subprocess.Popen([sys.executable, "-c", JOB, folder, str(10**7)], stderr=subprocess.PIPE)
    while stamp() == before:
        assert job.poll() is None, job.stderr.read().decode()
        time.sleep(0.002)
    return job


def test_a_job_killed_twenty_times_ends_bit_identical(tmp_path):
    for delay in np.random.default_rng(0).uniform(0, 0.05, 20):
        with start_and_wait_for_a_save(tmp_path) as job:
            time.sleep(delay)
            job.kill()
    done = len(np.load(tmp_path / "run.npz")["losses"])
    assert done >= 20 * 20
    options = ADAM | {"epochs": done + 50}
    finished, whole = (
        jaxreg.fit(X, y, checkpoint=tmp_path / "run.npz", **options),
        jaxreg.fit(X, y, **options),
    )
    np.testing.assert_array_equal(finished.losses, whole.losses)
    np.testing.assert_array_equal(finished.theta, whole.theta)


def test_ctrl_c_stops_the_run(tmp_path):
    with start_and_wait_for_a_save(tmp_path) as job:
        job.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in job.communicate(timeout=60)[1]
    assert len(np.load(tmp_path / "run.npz")["losses"]) < 10**6
