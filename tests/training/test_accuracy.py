"""`solve` and the default `fit` against certified values and 100-digit arithmetic."""

import json
import tracemalloc
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxreg
from tests.oracles import best_huber_loss, exact_theta, problem, with_ones

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{number}" for number in range(1, 6)]
PITFALLS = (
    "unscaled_nan column_target epoch_seconds integer_square mixed_units_cutoff ones_column "
    "dummy_trap count_weights sorted_partial_fit early_stop tf32"
)
both = pytest.mark.parametrize("method", [jaxreg.fit, jaxreg.solve])


def digits(values, certified):
    certified = np.array(certified, np.longdouble)
    errors = abs(values - certified) / np.where(certified == 0, 1, abs(certified))
    return -np.log10(max(np.max(errors), 1e-15))


@pytest.mark.parametrize("name", NIST)
def test_nist(outside_data, name):
    certified = json.loads((outside_data / "nist/certified.json").read_text())[name]
    table = np.loadtxt(outside_data / f"nist/{name}.csv", delimiter=",", skiprows=1)
    X = np.hstack([table[:, 1:] ** power for power in range(1, certified["degree"] + 1)])
    intercept = certified["intercept"]
    kept = slice(int(not intercept), None)

    exact = jaxreg.solve(X, table[:, 0], intercept=intercept)
    assert (
        digits(exact.theta[kept], certified["coefficients"]) > certified["attainable_digits"] - 0.5
    )
    wanted = 7 if name == "Filip" else 10
    assert digits(exact.stderr[kept], certified["coefficient_sd"]) > wanted
    assert digits(exact.residual_sd, certified["residual_sd"]) > wanted
    assert digits(exact.r2, certified["r_squared"]) > wanted

    fit = jaxreg.fit(X, table[:, 0], intercept=intercept)
    assert digits(fit.theta[kept], certified["coefficients"]) >= 5
    assert fit.status == "converged"


@pytest.mark.parametrize("form", [pd.DataFrame, np.array, lambda X: X.to_numpy().tolist(), "jax"])
@pytest.mark.parametrize("name", PITFALLS.split())
def test_pitfalls(outside_data, name, form):
    case = json.loads((outside_data / "pitfalls/expected.json").read_text())[f"{name}.csv"]
    frame = pd.read_csv(outside_data / f"pitfalls/{name}.csv")
    columns = frame[case["features"]]
    with jax.enable_x64(True):
        X = jax.numpy.asarray(columns.to_numpy()) if form == "jax" else form(columns)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = jaxreg.fit(X, frame[[case["target"]]], weights=frame.get(case.get("weights")))
    deficient = name in ("ones_column", "dummy_trap")
    assert [w.category for w in caught] == [jaxreg.RankWarning] * deficient
    expected = [case["coefficients"].get(key, 0) for key in ["intercept", *case["features"]]]
    if name == "dummy_trap":
        np.testing.assert_allclose(fit.predict(X), with_ones(columns) @ expected, 1e-7)
    else:
        np.testing.assert_allclose(fit.theta, expected, 1e-7)
    assert fit.r2 == pytest.approx(case["r_squared"], rel=1e-9)


@given(st.integers(0, 9999), st.booleans(), st.booleans(), st.sampled_from([0, 1e-3, 10]))
def test_any_scale_offset_and_correlation(seed, weighted, intercept, l2):
    random = np.random.default_rng(seed)
    X, y = problem(25, seed=seed)
    X[:, 1] += X[:, 0] * 10 ** random.uniform(0, 3)
    X = (X + intercept * 10 ** random.uniform(0, 6, 3)) * 10 ** random.uniform(-8, 8, 3)
    options = {"weights": random.uniform(0, 5, 25) if weighted else None, "intercept": intercept}
    expected = exact_theta(X, y, l2=l2, **options)
    np.testing.assert_allclose(jaxreg.solve(X, y, l2=l2, **options).theta, expected, 1e-14)
    np.testing.assert_allclose(jaxreg.fit(X, y, l2=l2, **options).theta, expected, 1e-7)


@pytest.mark.parametrize("correlation", [0, 50, 1e5])
@pytest.mark.parametrize("noise", [1, 1e-7])
def test_large_problems_on_either_side_of_the_gram_shortcut(correlation, noise):
    X, y = problem(50, 8, noise=noise)
    X[:, 1] += correlation * X[:, 0]
    X[:, 2] += 1e7
    expected = exact_theta(X, y)
    X, y = np.tile(X, (2000, 1)), np.tile(y, 2000)
    exact, fit = jaxreg.solve(X, y), jaxreg.fit(X, y)
    np.testing.assert_allclose(exact.theta, expected, 1e-14)
    np.testing.assert_allclose(fit.theta, expected, 1e-8)
    rounding = 1e-15 * (1 + correlation)  # of one residual, in any float64 evaluation
    np.testing.assert_allclose(fit.loss, exact.loss, 1e-9 + rounding / noise)


@both
@pytest.mark.parametrize("scale", [1e-170, 1e120])
def test_extreme_units(method, scale):
    X, y = problem(50)
    fit = method(np.tile(X * [1, scale, 1], (4000, 1)), np.tile(y, 4000))
    np.testing.assert_allclose(fit.theta, exact_theta(X, y) / [1, 1, scale, 1], 1e-10)


@both
def test_float32_input_gives_the_answer_for_those_values(method):
    X, y = (array.astype(np.float32) for array in problem())
    np.testing.assert_allclose(method(X + 1000, y).theta, exact_theta(X + 1000, y), 1e-10)


def test_weights_are_repeat_counts():
    X, y = problem()
    counts = np.arange(60) % 4
    weighted = jaxreg.solve(X, y, weights=counts)
    repeated = jaxreg.solve(X.repeat(counts, axis=0), y.repeat(counts))
    for name in ("theta", "stderr", "residual_sd", "r2", "loss"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(repeated, name), 1e-12)


def test_ridge_standard_errors_are_the_sandwich():
    X, y = problem()
    fit, A = jaxreg.solve(X, y, l2=0.4), with_ones(X)
    smoother = np.linalg.solve(A.T @ A + np.diag([0, 24, 24, 24]), A.T)
    variance = np.sum((A @ fit.theta - y) ** 2) / (60 - np.trace(A @ smoother))
    np.testing.assert_allclose(fit.stderr**2, variance * np.diag(smoother @ smoother.T), 1e-11)


@both
@pytest.mark.parametrize("repeats", [1, 3000])
def test_constant_and_dependent_columns(method, repeats):
    X, y = problem()
    celsius, tiny, other = X.T
    columns = {"c": celsius, "seven": 7.1, "tiny": 1e-9 * tiny, "f": 1.8 * celsius + 32, "o": other}
    frame = pd.concat([pd.DataFrame(columns)] * repeats)
    with pytest.warns(jaxreg.RankWarning, match=r"0: 'seven'\..*dependent: 'c', 'f'\."):
        fit = method(frame, np.tile(y, repeats))
    _, a, b, c = exact_theta(X, y)
    np.testing.assert_allclose(fit.coef, [a / 4.24, 0, b * 1e9, 1.8 * a / 4.24, c], 1e-9)


@both
def test_only_constant_columns(method):
    with pytest.warns(jaxreg.RankWarning, match="Constant"):
        np.testing.assert_allclose(method([3, 3, 3], [1, 2, 6]).theta, [3, 0])
    with pytest.warns(jaxreg.RankWarning, match="Constant"):
        np.testing.assert_allclose(method([3], [5]).theta, [5, 0])
    with pytest.warns(jaxreg.RankWarning, match="Constant"):
        np.testing.assert_array_equal(method([0, 0], [1, 2], intercept=False).theta, [0, 0])


def test_a_named_step_with_nothing_to_fit():
    options = {"intercept": False, "precondition": "whiten", "learning_rate": 0.1, "epochs": 2}
    with pytest.warns(jaxreg.RankWarning, match="Constant"):
        np.testing.assert_array_equal(jaxreg.fit([0, 0], [1, 2], **options).losses, [2.5] * 3)


@both
def test_a_wide_problem_gets_the_minimum_norm_in_little_memory(method):
    X, y = problem(20, 20_000)
    X *= np.geomspace(0.01, 100, 20_000)
    tracemalloc.start()
    with pytest.warns(jaxreg.RankWarning, match="19,988 more"):
        fit = method(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * X.nbytes
    expected = np.linalg.pinv(X - X.mean(0), 1e-10) @ (y - y.mean())
    np.testing.assert_allclose(fit.coef, expected, 0, 1e-11 * abs(expected).max())


def test_wide_ridge():
    X, y = problem(8, 20)
    np.testing.assert_allclose(jaxreg.fit(X, y, l2=0.1).theta, exact_theta(X, y, l2=0.1), 1e-9)


def test_a_tall_array_is_not_copied():
    X, y = problem(400_000, 20)
    tracemalloc.start()
    jaxreg.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def awkward(kind, rows=300):
    random = np.random.default_rng(3)
    X, y = problem(rows, 5)
    if kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    if kind == "outliers":
        X[:3] *= 100
        y[5:15] += 1e5
    if kind == "prices":
        y = 1e9 + 1e5 * (y + random.standard_t(2, rows))
    if kind == "quiet":
        y = X.sum(axis=1) * 1e-3 + 1e-9 * random.normal(size=rows)
    return X * [1e4, 1, 1e-4, 1, 1] + [1e6, 0, 0, 0, 0], y


kinds = pytest.mark.parametrize("kind", ["sorted", "outliers", "prices", "quiet"])


@kinds
@pytest.mark.parametrize(
    "options",
    [{"batch_size": 1}, {"batch_size": 299}, {"batch_size": 16, "shuffle": False},
     {"batch_size": 4, "replace": True}],
)  # fmt: skip
def test_the_automatic_mini_batch_step(kind, options):
    X, y = awkward(kind)
    best = np.mean((with_ones(X) @ exact_theta(X, y) - y) ** 2)
    assert jaxreg.fit(X, y, **options).loss == pytest.approx(best, rel=1e-4, abs=0)


@kinds
@pytest.mark.parametrize("batch_size", [None, 8])
def test_the_automatic_huber_step(kind, batch_size):
    X, y = awkward(kind)
    fit = jaxreg.fit(X, y, loss=jaxreg.huber(1.0), batch_size=batch_size)
    assert fit.loss == pytest.approx(best_huber_loss(X, y, 1.0), rel=1e-2, abs=0)
    assert fit.r2 == pytest.approx(1 - np.mean((fit.predict(X) - y) ** 2) / y.var(), rel=1e-6)


@pytest.mark.parametrize("batch_size", [None, 8])
def test_the_automatic_step_on_a_loss_of_ones_own(batch_size):
    X, y = problem()
    fit = jaxreg.fit(X, y, loss=lambda p, t: 1e3 * (p - t) ** 2, batch_size=batch_size)
    np.testing.assert_allclose(fit.theta, exact_theta(X, y), 1e-3)


@pytest.mark.parametrize("precondition", [None, "standardize"])
def test_the_automatic_step_without_whitening(precondition):
    X, y = problem()
    fit = jaxreg.fit(X, y, precondition=precondition)
    np.testing.assert_allclose(fit.theta, exact_theta(X, y), 1e-6)
