"""The spectrum, and descent on all rows."""

import subprocess
import sys
import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxreg
from jaxreg import theory
from tests.oracles import REFERENCE_X, REFERENCE_Y, naive_descent, problem, with_ones

X, y = problem()


def test_the_reference_values():
    assert theory.max_learning_rate(REFERENCE_X) == pytest.approx(0.0845240525773, rel=1e-11)
    assert theory.best_learning_rate(REFERENCE_X) == pytest.approx(1 / 12, rel=1e-14)
    curve = theory.loss_curve(REFERENCE_X, REFERENCE_Y, learning_rate=0.001, epochs=248)
    np.testing.assert_allclose(curve[247:], [0.0410891350832, 0.0410465958473], 1e-11)


@given(
    shape=st.tuples(st.integers(1, 25), st.integers(1, 12)),
    momentum=st.sampled_from([0.0, 0.5, 0.95]),
    share=st.floats(0.01, 1.3),
    l2=st.sampled_from([0.0, 0.3]),
    intercept=st.booleans(),
    loss=st.sampled_from(["mse", "half_mse"]),
    seed=st.integers(0, 99),
)
def test_curves_match_a_naive_loop(shape, momentum, share, l2, intercept, loss, seed):
    X, y = problem(*shape, seed)
    random = np.random.default_rng(seed)
    options = {"momentum": momentum, "l2": l2, "intercept": intercept, "loss": loss}
    options["weights"] = random.uniform(0.1, 3, len(X))
    rate = share * theory.max_learning_rate(X, **options)
    init = random.normal(size=shape[1] + 1) * np.r_[intercept, np.ones(shape[1])]
    expected = naive_descent(X, y, rate, 40, init=init, **options)[1]
    predicted = theory.loss_curve(X, y, rate, 40, init=init, **options)
    np.testing.assert_allclose(predicted**0.5, expected**0.5, 1e-9, 1e-13)


@pytest.mark.parametrize("momentum", [0.0, 0.9])
@pytest.mark.parametrize("data", [(X, y), problem(8, 30)], ids=["tall", "wide"])
def test_real_runs_follow_the_curve_and_respect_the_limit(data, momentum):
    options = {"momentum": momentum, "l2": 0.1}
    limit = theory.max_learning_rate(data[0], **options)
    rates = [0.9 * limit, 1.3 * limit]
    runs = jaxreg.sweep(*data, grid={"learning_rate": rates}, epochs=200, **options)
    assert runs.status.tolist() == ["finished", "diverged"]
    assert runs.loss[1] > 1e6 * runs.losses[1, 0]
    for rate, losses, epochs in zip(rates, runs.losses, runs.epochs, strict=True):
        predicted = theory.loss_curve(*data, rate, epochs, **options)
        np.testing.assert_allclose(predicted, losses[: epochs + 1], 1e-8)


def test_the_gap_keeps_its_digits_far_below_rounding():
    with mpmath.workdps(120):
        A, target = mpmath.matrix(with_ones(X).tolist()), mpmath.matrix(y.tolist())
        hessian = 2 * A.T * A / len(X)
        error, velocity = -mpmath.lu_solve(A.T * A, A.T * target), mpmath.zeros(4, 1)
        for _ in range(500):
            velocity = 0.3 * velocity + hessian * error
            error -= 0.1 * velocity
        exact = float((error.T * hessian * error)[0] / 2)
    assert exact < 1e-60
    assert theory.loss_curve(X, y, 0.1, 500, 0.3, gap=True)[-1] == pytest.approx(exact, 1e-10, 0)


@pytest.mark.parametrize("columns", [X * [1e9, 1, 1e-9], X + np.array([1.7e9, 0, 0])])
def test_small_eigenvalues_survive_unequal_units_and_offsets(columns):
    with mpmath.workdps(100):
        A = mpmath.matrix(with_ones(columns).tolist())
        exact = sorted(map(float, mpmath.eigsy(2 * A.T * A / len(X))[0]), reverse=True)
    np.testing.assert_allclose(theory.spectrum(columns), exact, 1e-9)


def test_dependent_columns_have_an_exact_zero_that_descent_ignores():
    repeated = np.c_[X, X[:, 0] + X[:, 1]]
    expected = np.linalg.eigvalsh(2 * with_ones(repeated).T @ with_ones(repeated) / len(X))[::-1]
    np.testing.assert_allclose(theory.spectrum(repeated), [*expected[:-1], 0], 1e-12)
    assert theory.condition_number(repeated) == pytest.approx(expected[0] / expected[-2])
    predicted = theory.loss_curve(repeated, y, 0.05, 50)
    np.testing.assert_allclose(predicted, naive_descent(repeated, y, 0.05, 50)[1], 1e-10)


@pytest.mark.parametrize("l2", [0.0, 0.2])
def test_the_spectrum_of_wide_data(l2):
    wide, _ = problem(5, 20)
    hessian = 2 * with_ones(wide).T @ with_ones(wide) / 5 + 2 * l2 * np.diag(np.arange(21) > 0)
    expected = np.linalg.eigvalsh(hessian)[::-1]
    np.testing.assert_allclose(theory.spectrum(wide, l2=l2), expected, 1e-10, 1e-13)


def test_wide_data_never_builds_its_hessian():
    wide, target = problem(10, 20_000)
    tracemalloc.start()
    rate = theory.max_learning_rate(wide, l2=0.1) / 2
    curve = theory.loss_curve(wide, target, rate, 5, l2=0.1)
    assert theory.max_learning_rate(wide, 2, l2=0.1) < 2 * rate
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * wide.nbytes
    np.testing.assert_allclose(curve, naive_descent(wide, target, rate, 5, l2=0.1)[1], 1e-9)


@pytest.mark.parametrize("momentum", [0.0, 0.3, None])
def test_the_best_settings_are_fastest_and_as_fast_as_predicted(momentum):
    columns = X * [1, 3, 10]
    if is_best := momentum is None:
        momentum = theory.best_momentum(columns)
    rate = theory.best_learning_rate(columns, momentum)
    factor = theory.convergence_rate(columns, rate, momentum)
    root = theory.condition_number(columns) ** 0.5
    assert (factor == pytest.approx((root - 1) / (root + 1), 1e-6)) == is_best
    for nudge in (0.99, 1.01):
        assert theory.convergence_rate(columns, nudge * rate, momentum) > factor
    gaps = theory.loss_curve(columns, y, rate, 1000, momentum, gap=True)
    assert (gaps[1000] / gaps[500]) ** (1 / 1000) == pytest.approx(factor, 2e-3)


def test_overflow_is_infinite_and_a_flat_loss_has_no_limit():
    assert theory.loss_curve(X, y, 1e3, 500)[-1] == np.inf
    assert theory.loss_curve(X, y, 1e200, 3, batch_size=2)[-1] == np.inf
    for size in (None, 2):
        assert theory.max_learning_rate(np.zeros((5, 400)), size, intercept=False) == np.inf
        flat = theory.loss_curve(0 * X, y, 0.1, 2, batch_size=size, intercept=False)
        np.testing.assert_allclose(flat, np.mean(y**2))


@pytest.mark.parametrize("batch_size", [None, 4])
def test_lists_frames_and_chunks_agree(batch_size):
    chunks = [(X[:25], y[:25]), (X[25:], y[25:])]
    expected = theory.max_learning_rate(X, batch_size)
    for form in (X.tolist(), list(map(tuple, X)), pd.DataFrame(X, columns=list("abc")), chunks):
        assert theory.max_learning_rate(form, batch_size) == pytest.approx(expected, 1e-9)
    np.testing.assert_allclose(
        theory.loss_curve(chunks, batch_size=batch_size),
        theory.loss_curve(X, y, batch_size=batch_size),
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": 0}, "learning_rate=0"),
        ({"learning_rate": [0.1, 0.2]}, "one positive number"),
        ({"momentum": 1}, "momentum < 1"),
        ({"epochs": 2.5}, "whole number"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"batch_size": 4, "replace": False}, "replace=True"),
        ({"replace": True}, "batch_size"),
        ({"loss": jaxreg.huber(1)}, "squared error"),
        ({"l2": np.nan}, "l2=nan"),
        ({"init": "random"}, "record=True"),
        ({"init": [0, 1]}, "4 values"),
        ({"optimizer": None}, "no option 'optimizer'"),
        ({"weights": -np.ones(60)}, "negative"),
        ({"X": np.where(X > 2, np.nan, X)}, "NaN at row"),
        ({"y": None}, "y is missing"),
        ({"X": iter([(X, y)]), "y": None, "batch_size": 2}, "only once"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(jaxreg.InputError, match=message):
        theory.loss_curve(**{"X": X, "y": y} | options)


def test_sizes_past_the_limits_are_refused_before_any_pass():
    def unread(*shape):
        return np.broadcast_to(np.nan, shape)  # a pass would complain of the NaN instead

    with pytest.raises(jaxreg.InputError, match="whole spectrum"):
        theory.spectrum(unread(9000, 9000))
    with pytest.raises(jaxreg.InputError, match="every pair"):
        theory.max_learning_rate(unread(3000, 3000), 8)
    with pytest.raises(jaxreg.InputError, match="random sample"):
        theory.max_learning_rate(unread(10**6, 500), 8)
    with pytest.raises(jaxreg.InputError, match="fewer epochs"):
        theory.loss_curve(*problem(200, 60), epochs=10**8, batch_size=1)


def test_the_limits_that_training_uses_import_only_numpy():
    code = "import sys, jaxreg.theory.stability; assert not {'jax', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
