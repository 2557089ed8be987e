"""The mean-square limit as the judge of mini-batch runs."""

import numpy as np
import optax
import pytest

import jaxreg
from jaxreg import theory
from jaxreg.theory.mean_square import MeanSquare
from tests.oracles import problem

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")

X, y = problem(64, 12)
OPTIONS = {"batch_size": 4, "replace": True}


def test_a_sweep_flags_runs_that_blow_up_while_finite(monkeypatch):
    limit = theory.max_learning_rate(X, **OPTIONS)
    solves, solve = [], MeanSquare._limit_for
    monkeypatch.setattr(MeanSquare, "_limit_for", lambda *a: solves.append(a) or solve(*a))
    shares = np.geomspace(0.5, 2, 30)
    grid = {"learning_rate": limit * shares, "seed": range(12)}
    runs = jaxreg.sweep(X, y, grid=grid, epochs=2, **OPTIONS)
    growth, diverged = runs.loss / runs.losses[..., 0], runs.status == "diverged"
    assert np.isfinite(growth).all()
    assert ((growth > 10) & (growth < 100)).sum() > 10  # too little for the losses alone to tell
    assert diverged[shares > 1][growth[shares > 1] > 10].all()
    assert not diverged[shares < 1].any()
    assert not diverged[growth < 1].any()
    assert len(solves) == 1


@pytest.mark.parametrize("options", [{}, {"momentum": 0.5, "l2": 0.1}, {"batch_size": 5}])
def test_the_error_gives_the_limit_and_a_rate_below_it(options):
    options = OPTIONS | options
    limit = theory.max_learning_rate(X, **options)
    step = {"optimizer": optax.sgd(2 * limit, options.pop("momentum", None))}
    with pytest.raises(jaxreg.DivergenceError, match=f"below a rate of {limit:.4g}") as caught:
        jaxreg.fit(X, y, epochs=5, **step, **options)
    assert caught.value.learning_rate < limit


def test_a_plateau_below_the_limit_is_not_divergence_however_high():
    X, _ = problem(400, 60)
    noise = np.random.default_rng(1).normal(size=400)
    rate = 0.999 * theory.max_learning_rate(X - 0.3, 1, replace=True)
    options = {"learning_rate": rate, "batch_size": 1, "replace": True, "epochs": 40}
    runs = jaxreg.sweep(X - 0.3, noise, grid={"seed": range(30)}, **options)
    assert (runs.loss > 100 * runs.losses[:, 0]).any()
    assert (runs.status == "finished").all()


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_run_that_ends_well_past_the_limit_does_not_raise(shuffle):
    x = np.r_[np.ones(19), 4.0]
    options = {"batch_size": 1, "intercept": False}
    rate = 1.5 * theory.max_learning_rate(x, **options)
    fit = jaxreg.fit(x, 2 * x, learning_rate=rate, epochs=20, shuffle=shuffle, **options)
    assert fit.loss < 1e-20


def test_resonance_with_a_fixed_order_diverges_below_the_limit():
    x = np.where(np.arange(80) % 20 < 10, 1.4, 0.2)
    options = {"batch_size": 1, "momentum": 0.99, "intercept": False}
    rates = theory.max_learning_rate(x, **options) * np.linspace(0.1, 0.95, 10)
    runs = jaxreg.sweep(x, x, grid={"learning_rate": rates}, shuffle=False, epochs=15, **options)
    exploded = runs.loss > 1e10
    assert (runs.epochs[exploded] == 15).any()
    assert (runs.status[exploded] == "diverged").all()


def test_the_suggested_rate_allows_for_a_short_last_batch():
    X, y = problem(257, 80)
    options = {"batch_size": 256, "replace": True, "epochs": 20}
    with pytest.raises(jaxreg.DivergenceError) as caught:
        jaxreg.fit(X - 0.3, y, learning_rate=1, **options)
    fit = jaxreg.fit(X - 0.3, y, learning_rate=caught.value.learning_rate, **options)
    assert fit.loss < fit.losses[0]
