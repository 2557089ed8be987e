import dataclasses
import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

from jaxreg.errors import InputError
from jaxreg.gradcheck import assert_gradient, check_gradient, check_hessian

X = np.array([0.7, -1.3, 2.1])


def cubes(x):
    return jnp.sum(x**3)


def sine_with_rule(bug, foreign=False):
    def primal(x):
        shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return jax.pure_callback(np.sin, shape, x) if foreign else jnp.sin(x)

    sine = jax.custom_vjp(primal)
    sine.defvjp(lambda x: (primal(x), x), lambda x, g: (bug(g * jnp.cos(x)),))
    return lambda x: jnp.sum(sine(x))


def doublings(x):
    return jnp.sum(jax.vmap(lambda a: lax.while_loop(lambda s: s < 9, lambda s: 2 * s, a))(x))


RIGHT = {
    "scan": (lambda x: lax.scan(lambda p, a: (p * a, p), 1.0, x)[0], lambda x: x.prod() / x, X),
    "cond": (lambda x: lax.cond(x[0] > 0, jax.jit(cubes), jnp.sum, x), lambda x: 3 * x**2, X),
    "while": (doublings, lambda x: np.array([16, 8, 8]), abs(X)),
    "python branch": (lambda x: cubes(x) if x[0] > 0 else x[0], lambda x: 3 * x**2, X),
    "scalar": (jnp.sin, math.cos, 1.3),
    "solve": (lambda x: jnp.linalg.solve(jnp.diag(x), jnp.ones(3)).sum(), lambda x: -(x**-2), X),
    "saturated": (lambda x: jnp.tanh(x).sum(), lambda x: np.cosh(x) ** -2, np.array([0.3, 8, 30])),
    "scales": (lambda x: jnp.log(x).sum(), lambda x: 1 / x, np.array([1e-15, 1, 1e12])),
    "autodiff is NaN": (
        lambda x: jnp.where(x > 0, jnp.sqrt(x), x).sum(),
        lambda x: np.where(x > 0, 0.5 / np.sqrt(abs(x)), 1),
        X,
    ),
    "autodiff is blind": (lambda x: jnp.where(x == 0, 0, jnp.expm1(x)), np.exp, 0.0),
}


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", RIGHT)
def test_passes_the_right_gradient_and_names_a_slight_factor(name, x64):
    f, grad, theta = RIGHT[name]
    with jax.enable_x64(x64):
        assert_gradient(f, grad, theta)
        report = check_gradient(f, lambda x: 1.002 * grad(x), theta)
    assert (report.kind, report.factor) == ("factor", pytest.approx(1.002, abs=1e-5))


@given(st.integers(0, 2**16), st.integers(-8, 8), st.integers(0, 2))
def test_verdicts_do_not_depend_on_scale(seed, power, index):
    theta = np.random.default_rng(seed).uniform(1, 2, 3) * 10.0**power
    assert check_gradient(cubes, lambda x: 3 * x * x, theta).ok
    report = check_gradient(cubes, lambda x: 3 * x * x * (1 + np.eye(3)[index] / 1000), theta)
    assert (report.kind, [m.index for m in report.mismatches]) == ("components", [index])


@pytest.mark.parametrize(
    ("bug", "kind"),
    [
        (lambda g: -g, "sign"),
        (lambda g: g[::-1], "swap"),
        (lambda g: g + 1, "components"),
        (lambda g: g * np.nan, "components"),
        (lambda g: g[:, None], "shape"),
        (lambda g: {"x": g}, "shape"),
        (lambda g: None, "shape"),
    ],
)
def test_names_the_bug(bug, kind):
    assert check_gradient(cubes, lambda x: bug(3 * x**2), X).kind == kind
    with pytest.raises(AssertionError, match=kind):
        assert_gradient(cubes, lambda x: bug(3 * x**2), X)


@pytest.mark.parametrize(
    ("size", "foreign"), [(4, False), (4, True), (100_000, False), (300, True)]
)
def test_finds_one_wrong_component_of_a_custom_rule(size, foreign):
    theta = np.random.default_rng(0).uniform(-1, 1, size)
    assert_gradient(sine_with_rule(lambda g: g, foreign), None, theta)
    faulty = sine_with_rule(lambda g: g.at[2].multiply(1.1), foreign)
    report = check_gradient(faulty, None, theta)
    assert [m.name for m in report.mismatches] == ["theta[2]"]
    assert report.mismatches[0].expected == pytest.approx(np.cos(theta[2]), rel=1e-4)
    assert_gradient(faulty, np.cos, theta)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("xp", [np, jnp])
def test_a_formula_may_round_more_than_autodiff_does(xp, x64):
    theta = np.array([0, 0.3, -12, -50])
    with jax.enable_x64(x64):
        assert_gradient(
            lambda x: jax.nn.softplus(x).sum(), lambda x: 1 - 1 / (1 + xp.exp(x)), theta
        )


@pytest.mark.parametrize(
    ("f", "theta", "reason"),
    [
        (lambda x: abs(x - 1).sum(), [3, 1.0], r"kink at theta.*: its slope along theta\[1\]"),
        (jnp.max, [1, 1.0], "kink"),
        (jnp.linalg.norm, [0, 0.0], "kink"),
        (lambda x: jnp.cbrt(x).sum(), [0, 1.0], "kink"),
        (lambda x: jnp.floor(x).sum(), [1, 1.5], "f jumps"),
        (lambda x: jnp.sqrt(x).sum(), [0, 1.0], "edge"),
        (lambda x: jnp.log(x).sum(), [-1, 1.0], "is nan"),
        (jnp.sum, [np.inf, 1], r"theta\[0\] is not finite"),
    ],
)
def test_is_undecided_where_there_is_no_gradient(f, theta, reason):
    with pytest.raises(AssertionError, match=f"^undecided: .*{reason}"):
        assert_gradient(f, None, np.array(theta))


def test_report_names_pytree_components_and_is_plain_data():
    def f(p):
        return cubes(p["w"]) + p["b"] ** 2

    def grad(p):
        p["w"] **= 2  # in place: the caller's array must survive
        return {"w": 3 * p["w"] * [[1, 1, 0]], "b": 2 * p["b"]}

    theta = {"w": X[None].copy(), "b": 2.0}
    report = check_gradient(f, grad, theta)
    assert np.array_equal(theta["w"][0], X)
    assert not report
    assert "theta['w'][0, 2]" in str(report)
    assert json.loads(json.dumps(dataclasses.asdict(report)))["wrong"] == 1
    assert set(report.comparisons) == {"reverse mode", "forward mode", "finite differences"}
    assert report.taylor_order == pytest.approx(1, abs=0.1)
    assert check_gradient(f, None, theta).taylor_order == pytest.approx(2, abs=0.1)


def test_compiled_code_is_not_shared_between_different_constants():
    for seed in range(2):
        weights = np.ones(5000, np.float32)
        weights[2500] += seed
        f = jax.jit(lambda x, weights=weights: jnp.sum(weights * x))
        report = check_gradient(f, np.ones_like, np.ones(5000))
        assert report.wrong == seed


def test_products_are_taken_at_full_precision():
    texts = []

    def grad(x):
        texts.append(jax.jit(jnp.dot).lower(x, x).as_text())
        return 3 * x**2

    assert_gradient(cubes, grad, X)
    assert "HIGHEST" in texts[0]


@pytest.mark.parametrize(
    ("f", "grad", "theta", "cause"),
    [
        (jnp.sin, None, X, "one real floating-point number"),
        (lambda x: np.asarray(x).sum(), None, X, "jax.numpy"),
        (cubes, X, X, "must be functions"),
        (cubes, None, X * 1j, "real numbers"),
        (cubes, None, {}, "no numbers"),
    ],
)
def test_refuses_bad_input(f, grad, theta, cause):
    with pytest.raises(InputError, match=cause):
        check_gradient(f, grad, theta)


@pytest.mark.parametrize(
    ("bug", "kind"),
    [(lambda h: h, "ok"), (lambda h: h / 2, "factor"), (np.triu, "components"), (np.diag, "shape")],
)
def test_hessian(bug, kind):
    def rosenbrock(x):
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    assert check_hessian(rosenbrock, lambda x: bug(scipy.optimize.rosen_hess(x)), X).kind == kind


def test_allows_for_the_rounding_frozen_into_a_gram_matrix():
    rng = np.random.default_rng(0)
    A = rng.uniform(1, 2, (4000, 3)).astype(np.float32)
    y = (A @ X + rng.normal(size=4000) / 10).astype(np.float32)
    gram, moment = (A[:, :, None] * A[:, None]).cumsum(axis=0)[-1], A.T @ y  # a running sum

    def f(t):
        return jnp.sum((A @ t - y) ** 2) / 2

    assert_gradient(f, lambda t: gram @ t - moment, X)
    assert not check_gradient(f, lambda t: 1.001 * gram @ t - moment, X)


def test_a_gradient_lost_in_float32_noise_is_undecided():
    def f(x):
        return jnp.sin(1e6 * x)

    def wrong(x):
        return -1e6 * np.cos(1e6 * x)

    assert check_gradient(f, wrong, 1.3).kind == "undecided"
    with jax.enable_x64(True):
        assert check_gradient(f, wrong, 1.3).kind == "sign"
    assert check_gradient(lambda x: jax.nn.softmax(x).sum(), np.zeros_like, X).ok


def test_a_removable_singularity_has_its_limit_as_the_slope():
    def f(x):
        return jnp.where(x == 0, 1.0, jnp.expm1(x) / jnp.where(x == 0, 1, x))

    assert check_gradient(f, lambda _: 0.5, 0.0).ok
    assert check_gradient(f, None, 0.0).mismatches[0].expected == pytest.approx(0.5, rel=1e-4)


def test_a_bug_that_a_zero_gradient_hides_is_found_nearby():
    assert check_gradient(cubes, lambda x: -3 * x**2, np.zeros(3)).kind == "sign"
    assert check_gradient(cubes, lambda _: np.zeros(3), np.zeros(3)).ok  # a stored array
