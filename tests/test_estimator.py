import importlib
import pickle
import sys
import warnings

import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxreg
from jaxreg import LinearRegression, estimator
from jaxreg.training.options import NAMES, Options

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 3))
Y = 1 + X @ [2, -3, 0.5] + RANDOM.normal(size=40)
WEIGHTS = RANDOM.integers(1, 4, 40)


def theta(model):
    return np.r_[model.intercept_, model.coef_]


@pytest.mark.filterwarnings("ignore::jaxreg.errors.RankWarning")
def test_scikit_learns_checks():
    check_estimator(LinearRegression())


def test_parameters_mirror_the_options():
    defaults = {name: getattr(Options(), name) for name in NAMES if name != "weights"}
    assert LinearRegression().get_params() == defaults | {"momentum": None, "optimizer_args": None}


def test_l2_is_ridges_alpha_over_the_total_weight():
    ours = LinearRegression(l2=0.3).fit(X, Y, sample_weight=WEIGHTS)
    ridge = Ridge(alpha=0.3 * WEIGHTS.sum()).fit(X, Y, sample_weight=WEIGHTS)
    np.testing.assert_allclose(theta(ours), theta(ridge), 1e-10)
    assert ours.score(X, Y) == pytest.approx(ridge.score(X, Y))


def test_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), LinearRegression())
    search = GridSearchCV(pipeline, {"linearregression__l2": [10.0, 0.0]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"linearregression__l2": 0}
    assert search.score(X, Y) > 0.9


def test_optimizer_arguments_and_the_loss_curve():
    options = {"optimizer": optax.adam, "learning_rate": 0.1, "epochs": 5}
    model = LinearRegression(optimizer_args={"b1": 0.5}, **options).fit(X, Y)
    assert model.loss_curve_ == jaxreg.fit(X, Y, b1=0.5, **options).losses.tolist()
    assert model.n_iter_ == 5


def test_feature_names_reach_errors_and_saved_models(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = LinearRegression().fit(frame, Y)
    model.model_.save(tmp_path / "model.json")
    loaded = jaxreg.load(tmp_path / "model.json")
    np.testing.assert_allclose(loaded.predict(frame[["c", "a", "b"]]), model.predict(frame))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["c", "a", "b"]])
    with pytest.raises(jaxreg.InputError, match="row 0, column 'b'"):
        model.fit(frame.assign(b=np.nan), Y)


@given(st.permutations(range(40)), st.sets(st.integers(1, 39), max_size=5), st.booleans())
def test_any_chunks_in_any_order_equal_one_fit(order, cuts, fit_first):
    shifted = X * [1, 1e4, 1e-3] + [2000, 0, 5]
    model = LinearRegression()
    with warnings.catch_warnings(action="error"):
        for count, rows in enumerate(np.split(np.array(order), sorted(cuts))):
            method = model.fit if fit_first and not count and len(rows) > 4 else model.partial_fit
            method(shifted[rows], Y[rows], sample_weight=WEIGHTS[rows])
            model = pickle.loads(pickle.dumps(model))
    design = np.c_[np.ones(40), X]
    expected = design @ np.linalg.solve(design.T * WEIGHTS @ design, design.T * WEIGHTS @ Y)
    np.testing.assert_allclose(model.predict(shifted), expected, atol=1e-8)


def test_a_refused_or_weightless_chunk_changes_nothing():
    model = LinearRegression().partial_fit(X[:20], Y[:20])
    with pytest.raises(jaxreg.InputError, match="NaN"):
        model.partial_fit(X * np.nan, Y)
    model.partial_fit(X, -Y, sample_weight=np.zeros(40)).partial_fit(X[20:], Y[20:])
    np.testing.assert_allclose(theta(model), np.linalg.lstsq(np.c_[np.ones(40), X], Y)[0], 1e-10)


def test_a_column_that_stays_constant_is_still_reported():
    with pytest.warns(jaxreg.RankWarning):
        LinearRegression().partial_fit(X * [1, 1, 0], Y)


def test_a_named_step_continues_its_descent_across_pickling():
    options = {"optimizer": optax.adam, "learning_rate": 0.1, "batch_size": 8}
    model = LinearRegression(**options)
    for _ in range(4):
        model = pickle.loads(pickle.dumps(model.partial_fit(X, Y, sample_weight=WEIGHTS)))
    whole = jaxreg.fit(X, Y, weights=WEIGHTS, epochs=4, **options)
    np.testing.assert_array_equal(theta(model), whole.theta)
    assert model.loss_curve_ == whole.losses.tolist()


def test_one_row_at_a_time_is_sgd_regressor_with_a_bounded_history(monkeypatch):
    """The rate is beyond the limit of some single rows, and stable over all of them."""
    monkeypatch.setattr(estimator, "_MOST_EPOCHS_CARRIED", 7)
    assert 0.15 * (1 + (X**2).sum(axis=1).max()) > 1
    model = LinearRegression(learning_rate=0.15)
    peer = SGDRegressor(penalty=None, learning_rate="constant", eta0=0.3)
    for row in range(40):
        model.partial_fit(X[[row]], Y[[row]])
        peer.partial_fit(X[[row]], Y[[row]])
        assert len(model.model_.losses) <= 8
    np.testing.assert_allclose(theta(model), theta(peer), 1e-10)
    assert len(model.loss_curve_) == 41


@pytest.mark.parametrize(
    "options", [{"learning_rate": 1.2}, {"learning_rate": 1, "batch_size": 20}]
)
def test_slow_divergence_over_many_calls_is_not_silent(options):
    def train(model):
        for _ in range(200):
            model.partial_fit(X, Y)

    with pytest.raises(jaxreg.DivergenceError):
        train(LinearRegression(**options))


@pytest.mark.parametrize(
    "options", [{"loss": jaxreg.huber()}, {"learning_rate": 0.1, "precondition": "whiten"}]
)
def test_partial_fit_refuses_what_would_forget_earlier_chunks(options):
    with pytest.raises(jaxreg.InputError, match="partial_fit"):
        LinearRegression(**options).partial_fit(X, Y)


def test_a_missing_scikit_learn_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "jaxreg.estimator")
    with pytest.raises(ImportError, match=r"jaxreg\[all\]"):
        importlib.import_module("jaxreg.estimator")
