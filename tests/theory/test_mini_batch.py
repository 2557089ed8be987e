"""Mini-batch theory against brute force, and against real runs."""

import numpy as np
import pytest

import jaxreg
from jaxreg import theory
from jaxreg.theory import epochs, mean_square, noise
from tests.oracles import problem
from tests.theory.oracles import Enumerated

X, y = problem(6, 2)
WEIGHTS = np.array([1, 0, 2, 0.5, 3, 1])
CASES = [
    {"batch_size": 1},
    {"batch_size": 1, "momentum": 0.9},
    {"batch_size": 2, "momentum": 0.5, "l2": 0.3, "weights": WEIGHTS},
    {"batch_size": 3, "intercept": False, "loss": "half_mse", "l2": 0.1},
]
SHORT_LAST_BATCH = [{"batch_size": 2}, {"batch_size": 2, "momentum": 0.8, "l2": 0.2}]
EVERY = [(X, y, case) for case in CASES] + [(X[:5], y[:5], case) for case in SHORT_LAST_BATCH]
EVERY += [(*problem(2, 5), {"batch_size": 1, "l2": 0.5})]
EVERY += [(X[:5, :1], y[:5], {"batch_size": 2, "intercept": False})]


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize(("X", "y", "options"), EVERY)
def test_the_limit_is_where_the_enumerated_moments_start_to_grow(X, y, options, replace):
    expected = Enumerated(X, y, replace=replace, **options).limit()
    assert theory.max_learning_rate(X, replace=replace, **options) == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize("form", ["squared", "stepped", "stepped with no table"])
@pytest.mark.parametrize(("X", "y", "options"), EVERY)
def test_the_curve_and_its_floor_match_enumeration(X, y, options, form, monkeypatch):
    rate = 0.7 * theory.max_learning_rate(X, replace=True, **options)
    if form != "squared":
        monkeypatch.setattr(epochs, "_MOST_DENSE_PAIRS", 0)
    if form == "stepped with no table":
        monkeypatch.setattr(noise, "_MOST_TABULATED_PAIRS", 0)
    oracle, init = Enumerated(X, y, **options), np.linspace(-1, 2, X.shape[1] + 1)
    expected = oracle.losses(rate, [*range(9), 4096], init[not options.get("intercept", True) :])
    curve = theory.loss_curve(X, y, rate, 8, init=init, **options)
    np.testing.assert_allclose(curve, expected[:-1], 1e-10)
    lowest = curve[0] - theory.loss_curve(X, y, rate, 0, init=init, gap=True, **options)[0]
    floor = theory.noise_floor(X, y, rate, **options)
    assert floor == pytest.approx(expected[-1] - lowest, 1e-7)
    assert theory.noise_floor(X, y, 1.5 * rate, **options) == np.inf


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize("batch_size", [2, 4])
def test_units_do_not_matter(scale, batch_size):
    def limit_and_floor(scale):
        options = {"batch_size": batch_size, "momentum": 0.5, "intercept": False, "replace": True}
        limit = theory.max_learning_rate(scale * X, **options)
        return limit * scale**2, theory.noise_floor(
            scale * X, y / scale, limit / 2, **options
        ) * scale**2

    np.testing.assert_allclose(limit_and_floor(scale), limit_and_floor(1), 1e-6)


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_ill_conditioned_columns_and_a_short_batch(momentum):
    X, y = problem(70, 8)
    options = {"batch_size": 16, "momentum": momentum, "replace": True}
    X = X * np.geomspace(1, 1e-3, 8)
    limit = theory.max_learning_rate(X, **options)
    below, above = (theory.loss_curve(X, y, f * limit, 30_000, **options) for f in (0.999, 1.001))
    assert below[-1] < 1.01 * below[15_000]
    assert above[-1] > 1e3 * above[15_000]
    settled = theory.loss_curve(
        X * np.geomspace(1, 50, 8), y, limit / 2, 30_000, gap=True, **options
    )
    floor = theory.noise_floor(X * np.geomspace(1, 50, 8), y, limit / 2, **options)
    assert floor == pytest.approx(settled[-1], 1e-6)


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_the_estimate_for_a_short_batch_is_near_the_exact_limit(momentum, monkeypatch):
    X = problem(5 * 32 + 1, 15)[0] - 0.3
    exact = theory.max_learning_rate(X, 32, momentum, replace=True)
    assert exact < 0.85 * theory.max_learning_rate(X[:-1], 32, momentum, replace=True)
    monkeypatch.setattr(mean_square, "_MOST_SEARCH_WORK", 0)
    assert theory.max_learning_rate(X, 32, momentum, replace=True) == pytest.approx(exact, 0.05)


def test_a_perfect_fit_keeps_falling_at_a_steady_rate():
    X, y = problem(20, 2, noise=0)
    gaps = theory.loss_curve(X, y, 0.05, 55, batch_size=1, gap=True)
    assert 0 < gaps[-1] < 1e-18
    np.testing.assert_allclose(gaps[-1] / gaps[-2], gaps[-2] / gaps[-3], 1e-4)


@pytest.mark.parametrize(
    "options", [{"batch_size": 1}, {"batch_size": 7, "momentum": 0.6, "l2": 0.1}]
)
def test_the_mean_of_real_runs_is_within_monte_carlo_error(options):
    X, y = problem(30)
    options = options | {"replace": True, "weights": np.linspace(0.5, 2, 30)}
    rate = 0.25 * theory.max_learning_rate(X, **options)
    runs = jaxreg.sweep(X, y, grid={"seed": range(1500)}, learning_rate=rate, epochs=8, **options)
    errors = runs.losses.mean(axis=0) - theory.loss_curve(X, y, rate, 8, **options)
    standard_errors = runs.losses.std(axis=0) / 1500**0.5
    assert (abs(errors[1:]) < 3.5 * standard_errors[1:]).all()
    assert (standard_errors < 0.05 * runs.losses.mean(axis=0)).all()


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1, "replace": True},
        {"batch_size": 8, "replace": True, "momentum": 0.9},
        {"batch_size": 48, "replace": True},
        {"batch_size": 4},
    ],
)
def test_real_runs_are_stable_at_nine_tenths_and_grow_at_thirteen(options):
    X, y = problem(400, 30)
    limit = theory.max_learning_rate(X, **options)
    grid = {"learning_rate": [0.9 * limit, 1.3 * limit], "seed": range(8)}
    runs = jaxreg.sweep(X, y, grid=grid, epochs=30, **options)
    assert (runs.status[0] == "finished").all()
    assert (runs.loss[0] < runs.losses[0, :, 0]).all()
    assert (runs.status[1] == "diverged").all()
    assert (runs.loss[1] > 100 * runs.losses[1, :, 0]).all()
