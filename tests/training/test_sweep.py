import jax
import numpy as np
import optax
import pytest

import jaxreg
from jaxreg.training import mapping
from tests.oracles import batch_limit, problem

X, y = problem()
HELD_OUT = (X[:20] + 0.5, y[:20])


def single(**options):
    try:
        return jaxreg.fit(X, y, **options)
    except jaxreg.DivergenceError as error:
        return error.fit


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")
@pytest.mark.parametrize(
    ("grid", "options"),
    [
        (
            {"learning_rate": [0.01, 0.1, 30], "momentum": [0, 0.9], "seed": range(2)},
            {"optimizer": optax.sgd, "batch_size": 8, "epochs": 9},
        ),
        (
            {"learning_rate": batch_limit(X) * np.array([0.5, 1.01]), "l2": [0, 0.01]},
            {"tol": 1e-6, "record": True, "epochs": 60},
        ),
        (
            {"batch_size": [None, 7], "b1": [0.5, 0.9], "epochs": [3, 30]},
            {"optimizer": optax.adam, "learning_rate": 0.1, "validation": HELD_OUT, "patience": 2},
        ),
        ({"l2": [0, 0.1, 1], "weights": [None, np.arange(60)]}, {"validation": HELD_OUT}),
        (
            {"learning_rate": [0.001, 0.01, 30], "momentum": [0, 0.5], "l2": [0, 0.1]},
            {"batch_size": 1, "epochs": 3, "average": True, "weights": np.arange(60)},
        ),
        ({"init": ["zeros", "random"]}, {"batch_size": 7, "epochs": 3}),
        ({"seed": [1, 2]}, {"init": "random", "learning_rate": 0.1, "epochs": 2}),
    ],
)
def test_every_run_equals_its_single_fit(grid, options, monkeypatch):
    monkeypatch.setattr(mapping, "SLICE_NUMBERS", 2000)  # several slices, the last one short
    runs = jaxreg.sweep(X, y, grid=grid, **options)
    scores = {}
    for index in np.ndindex(runs.status.shape):
        fit = single(
            **options, **{name: grid[name][i] for name, i in zip(grid, index, strict=True)}
        )
        assert (runs.status[index], runs.epochs[index]) == (fit.status, fit.epochs)
        np.testing.assert_allclose(runs.theta[index], fit.theta, 1e-9)
        np.testing.assert_allclose(runs.losses[index][: fit.epochs + 1], fit.losses, 1e-9)
        assert np.isnan(runs.losses[index][fit.epochs + 1 :]).all()
        if fit.status != "diverged":
            held_out = np.mean((fit.predict(HELD_OUT[0]) - HELD_OUT[1]) ** 2)
            scores[index] = held_out if "validation" in options else fit.loss
    assert scores[runs.best_index] == pytest.approx(min(scores.values()), rel=1e-9)
    np.testing.assert_array_equal(runs.best.theta, runs.theta[runs.best_index])
    assert list(runs.to_frame()["status"]) == list(runs.status.ravel())


def test_numbers_share_one_compile(caplog):
    grid = {"learning_rate": [0.01, 0.02], "momentum": [0, 0.5], "l2": [0, 1], "seed": [0, 1]}
    with jax.log_compiles():
        jaxreg.sweep(*problem(33, 2), grid=grid, batch_size=5, epochs=2)
    assert caplog.text.count("Compiling jit(segment)") == 1


def test_there_is_no_best_when_every_run_diverges():
    runs = jaxreg.sweep(X, y, grid={"learning_rate": [5, 10]}, epochs=9)
    assert "2 diverged" in repr(runs)
    with pytest.raises(jaxreg.DivergenceError, match="smaller"):
        _ = runs.best


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"lerning_rate": [1]}, "Did you mean 'learning_rate'"),
        ({"learning_rate": []}, "empty"),
        ({"learning_rate": 0.1}, "list"),
        ({"learning_rate": [0.1, -1]}, "positive"),
        ({}, "grid must map"),
        ({"epochs": [1]}, "only once"),
        ({"seed": range(10**9)}, "1,000,000,000 runs"),
        ({"seed": range(10**5)}, "GB of memory"),
    ],
)
def test_bad_grids(grid, message):
    with pytest.raises(jaxreg.InputError, match=message):
        jaxreg.sweep(X, y, grid=grid, epochs=10_000)


def test_compare_tunes_alike_and_counts_line_searches():
    optimizers = {"sgd": optax.sgd, "adam": optax.adam, "lbfgs": optax.lbfgs}
    result = jaxreg.compare(30 * X, y, optimizers | {"built": optax.sgd(9.0)}, epochs=8)
    assert result.optimum == jaxreg.solve(30 * X, y).loss
    assert list(result.to_frame()["trials"]) == [24, 24, 24, 1]
    assert result["built"].status == "diverged"
    for name, factory in optimizers.items():
        fit = jaxreg.fit(
            30 * X, y, optimizer=factory, learning_rate=result[name].learning_rate, epochs=8
        )
        np.testing.assert_allclose(result[name].gaps[0] + result.optimum, fit.losses, 1e-9)

    rates = np.geomspace(1e-3, 0.999, 300) * batch_limit(30 * X)
    finest = jaxreg.sweep(30 * X, y, grid={"learning_rate": rates}, epochs=8).best.loss
    assert result["sgd"].gaps[0, -1] < 1.05 * (finest - result.optimum)
    np.testing.assert_array_equal(result["sgd"].passes[0], np.arange(9))
    assert (np.diff(result["lbfgs"].passes[0]) >= 2).all()
