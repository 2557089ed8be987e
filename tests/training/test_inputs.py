import subprocess
import sys

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse

import jaxreg
from tests.oracles import problem

X, y = problem()


def spoiled(array, position, value):
    array = array.copy()
    array[position] = value
    return array


BAD_DATA = [
    ((spoiled(X, (4, 2), np.nan), y), "X is NaN at row 4, column 2"),
    ((pd.DataFrame(spoiled(X, (4, 2), np.inf), columns=[*"abc"]), y), "inf at row 4, column 'c'"),
    ((pd.DataFrame({"a": [1, None, 3], "b": 1}, dtype="Int64"), [1, 2, 3]), "NaN at row 1"),
    ((np.ma.masked_greater([1, 2, 9], 5), [1, 2, 3]), "NaN at row 2"),
    ((X, spoiled(y, 7, -np.inf)), "y is -inf at row 7"),
    ((spoiled(X, (1, 1), 1e200), y), "Rescale"),
    (([1, None, 3], [1, 2, 3]), "NaN at row 1"),
    (([], []), "empty"),
    ((X[:, :0], y), "empty"),
    ((X, y[:-1]), "60 rows but y has 59"),
    ((X, np.c_[y, y]), "several targets"),
    ((X,), "y is missing"),
    (([1, 2, 3],), "y is missing"),
    (("data.csv",), "read_table"),
    ((X[None], y), r"\(n,\) or \(n, d\)"),
    ((scipy.sparse.csr_array(X), y), "sparse"),
    (([[1, 2], [3]], [1, 2]), "equal length"),
    ((["a", "b"], [1, 2]), "real numbers"),
    ((X * 1j, y), "real numbers"),
    ((pd.DataFrame({"town": ["a", "b"]}), [1, 2]), "'town'.*get_dummies"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_DATA)
@pytest.mark.parametrize("options", [None, {}, {"learning_rate": 0.01, "batch_size": 2}])
def test_bad_data(arguments, message, options):
    with pytest.raises(jaxreg.InputError, match=message):
        jaxreg.solve(*arguments) if options is None else jaxreg.fit(*arguments, **options)


def test_a_bad_value_in_a_large_array():
    X, y = problem(200_000, 5)
    with pytest.raises(jaxreg.InputError, match="row 150000, column 3"):
        jaxreg.fit(spoiled(X, (150_000, 3), np.inf), y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": spoiled(np.ones(60), 3, -1)}, "row 3.*negative"),
        ({"weights": np.zeros(60)}, "Every weight is 0"),
        ({"weights": np.ones(5)}, "weights has 5"),
        ({"learning_rate": -1}, "positive"),
        ({"learning_rate": np.nan}, "positive"),
        ({"learning_rate": [0.1, 0.2]}, "sweep"),
        ({"learning_rte": 0.1}, "Did you mean 'learning_rate'"),
        ({"max_iter": 5}, "Did you mean 'epochs'"),
        ({"epochs": 2.5}, "whole number"),
        ({"epochs": True}, "whole number"),
        ({"epochs": 10**12}, "100,000,000"),
        ({"batch_size": 0}, "batch_size"),
        ({"tol": -1}, "tol"),
        ({"l2": -1}, "l2"),
        ({"seed": -1}, "seed"),
        ({"shuffle": "no"}, "True or False"),
        ({"loss": "mae"}, "half_mse"),
        ({"loss": jaxreg.huber}, r"huber\(1.0\)"),
        ({"init": [1, 2]}, "Give 4 values"),
        ({"init": [1, 2, 3, np.nan]}, "init is NaN"),
        ({"precondition": "yes"}, "whiten"),
        ({"dtype": "int32"}, "float32"),
        ({"optimizer": "adam"}, "optax.adam"),
        ({"optimizer": optax.adam}, "learning_rate"),
        ({"optimizer": optax.adam(0.1), "learning_rate": 0.1}, "already built"),
        ({"optimizer": optax.adam, "learning_rate": 0.1, "b1": "high"}, "b1"),
        ({"momentum": 0.9}, "learning_rate"),
        ({"learning_rate": 0.1, "momentum": 1.5}, "momentum"),
        ({"patience": 3}, "validation"),
        ({"validation": (X[:, :2], y)}, "In validation.*3 features"),
        ({"validation": (X, spoiled(y, 2, np.nan))}, "In validation.*row 2"),
        ({"replace": True}, "batch_size"),
        ({"resume": "run.npz"}, "Fit"),
        ({"devices": 99}, "devices"),
    ],
)
def test_nonsense_options(options, message):
    with pytest.raises(jaxreg.InputError, match=message):
        jaxreg.fit(X, y, **options)


@pytest.mark.parametrize("options", [{}, {"learning_rate": 0.01, "batch_size": 8, "epochs": 2}])
def test_inputs_are_never_modified(options):
    arrays = [X.copy(), y.copy(), np.arange(60.0), np.ones(4)]
    for array in arrays:
        array.flags.writeable = False
    fit = jaxreg.fit(*arrays[:2], weights=arrays[2], init=arrays[3], **options)
    assert fit.theta.dtype == np.float64
    np.testing.assert_array_equal(arrays[0], X)


def test_global_settings_are_left_alone():
    script = (
        "import jax, optax; before = dict(jax.config.values); import jaxreg;"
        "jaxreg.fit([1, 2, 4], [1, 3, 4]); jaxreg.solve([1, 2, 4], [1, 3, 4]);"
        "assert before == {name: jax.config.values[name] for name in before};"
        "assert jax.numpy.ones(1).dtype == 'float32'"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("options", [{}, {"optimizer": optax.lbfgs}, {"batch_size": 8}])
def test_float32_on_request(options):
    fit = jaxreg.fit(X, y, dtype="float32", **options)
    assert fit.theta.dtype == fit.losses.dtype == np.float32
    np.testing.assert_allclose(fit.theta, jaxreg.solve(X, y).theta, 0, 1e-3)


def test_predict_matches_columns_by_name():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    fit = jaxreg.fit(frame, y)
    np.testing.assert_allclose(fit.predict(frame[["c", "a", "b"]]), fit.intercept + X @ fit.coef)
    assert fit.feature_names == ["a", "b", "c"]
    assert "\n  b " in repr(fit)
    with pytest.raises(jaxreg.InputError, match="3 features"):
        fit.predict(X[0])
    with pytest.raises(jaxreg.InputError, match="NaN at row 1"):
        fit.predict(spoiled(X, (1, 0), np.nan))


def test_fit_under_jit_points_to_descend():
    with pytest.raises(jaxreg.InputError, match="descend"):
        jax.jit(lambda X: jaxreg.fit(X, y).theta)(X)
