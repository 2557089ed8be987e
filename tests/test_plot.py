"""Plots are checked by the numbers and the text that end up in their artists."""

import io
import subprocess
import sys

import numpy as np
import optax
import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxreg
from jaxreg import plot, theory
from tests.oracles import REFERENCE_X, REFERENCE_Y, problem

pytestmark = pytest.mark.filterwarnings("error", "ignore::jaxreg.ConvergenceWarning")

X, y = problem()
REFERENCE = REFERENCE_X, REFERENCE_Y


def recorded(rate, data=REFERENCE, **options):
    try:
        return jaxreg.fit(*data, learning_rate=rate, epochs=40, record=True, **options)
    except jaxreg.DivergenceError as error:
        return error.fit


def drawn(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return figure


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def runs():
    grid = {"momentum": [0, 0.9], "learning_rate": [10, 0.01, 0.1], "seed": range(3)}
    return jaxreg.sweep(X, y, grid=grid, batch_size=10, epochs=10)


def test_residual_segments_join_the_data_to_the_line(ax):
    fit = recorded(0.001)
    assert plot.line(fit, *REFERENCE, ax) is ax
    ends = np.array(ax.collections[1].get_segments())[..., 1]
    np.testing.assert_allclose(ends, np.c_[REFERENCE_Y, fit.predict(REFERENCE_X)])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), fit.predict([1, 5]))


def test_predictions_match_a_frame_by_name(ax):
    frame = pd.DataFrame(X, columns=list("abc"))
    fit = jaxreg.solve(frame, y)
    plot.predictions(fit, frame[list("cab")], y, ax)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), np.c_[y, fit.predict(X)])


@pytest.mark.parametrize("intercept", [True, False])
def test_the_parabola_is_the_fits_own_objective(ax, intercept):
    weights = np.linspace(1, 2, 60)
    fit = recorded(0.05, (X, y), l2=0.3, weights=weights, loss="half_mse", intercept=intercept)
    plot.cost(fit, X, y, ax, parameter=2)
    for value, height in ax.lines[0].get_xydata()[::50]:
        theta = np.r_[fit.theta[:2], value, fit.theta[3]]
        error = np.average((theta[0] + X @ theta[1:] - y) ** 2, weights=weights)
        assert height == pytest.approx(error / 2 + 0.3 * theta[1:] @ theta[1:])


def test_contours_are_level_and_carry_the_path(ax):
    fit = recorded(0.05)
    plot.contours(fit, *REFERENCE, ax)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), fit.thetas)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0, 2]], atol=1e-12)
    levels = ax.collections[0]
    intercepts, slopes = levels.get_paths()[6].vertices.T[..., None]
    heights = np.mean((intercepts + slopes * REFERENCE_X - REFERENCE_Y) ** 2, axis=1)
    np.testing.assert_allclose(heights, levels.levels[6], 0.01)


@pytest.mark.parametrize(
    "options", [{"momentum": 0.5, "l2": 0.1}, {"init": "random"}, {"batch_size": 5}]
)
def test_theory_lies_on_the_measured_loss(ax, options):
    plot.losses(recorded(0.01, **options), *REFERENCE, ax)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), ax.lines[0].get_ydata(), 1e-8)
    assert legend_of(ax) == ["training", "theory"]


@pytest.mark.parametrize(
    "options", [{"optimizer": optax.adam}, {"batch_size": 2}, {"precondition": "standardize"}]
)
def test_theory_is_not_drawn_where_it_does_not_hold(ax, options):
    assert len(plot.losses(recorded(0.01, **options), *REFERENCE, ax).lines) == 1


def test_a_blow_up_does_not_flatten_the_other_runs():
    fits = {"good": recorded(0.05), "high": recorded(0.2), "absurd": recorded(1e150)}
    data, path, loss = drawn(plot.rates_figure(*REFERENCE, fits)).axes
    assert data.get_ylim()[1] < 12
    assert loss.get_ylim()[1] < 1e7
    assert "high: diverged" in data.texts[0].get_text()
    assert legend_of(loss) == [*fits, "theory"]
    assert np.isfinite(path.get_xlim()).all()


def test_sweep_bands_show_the_failed_runs(ax, runs):
    plot.sweep(runs, ax)
    median, crosses = ax.lines[:2]
    np.testing.assert_allclose(median.get_ydata()[:2], np.median(runs.loss[0, 1:], axis=1))
    assert crosses.get_xdata().tolist() == [10]
    assert legend_of(ax) == ["momentum=0", "momentum=0.9", "diverged (6 of 18 runs)"]


def test_the_stability_map_has_the_predicted_boundary(ax, runs):
    plot.stability(runs, X, y, ax)
    assert ax.collections[0].get_array().mask.tolist() == [[False, False, True]] * 2
    limits = [theory.max_learning_rate(X, 10, momentum) for momentum in (0, 0.9)]
    np.testing.assert_allclose(ax.lines[0].get_xdata()[::2], limits)


@pytest.mark.parametrize(
    ("grid", "panels"),
    [
        ({"learning_rate": [1e3], "l2": [0, 1]}, 2),
        ({"learning_rate": [0.1], "init": ["zeros", "random"]}, 3),
        ({"seed": [0, 1]}, 1),
        ({"learning_rate": [0.1, 0.2], "l2": range(1, 5), "tol": [None, 0.1, 0.2]}, 1),
    ],
)
def test_any_sweep_has_a_figure(grid, panels):
    assert len(drawn(plot.sweep_figure(jaxreg.sweep(X, y, grid=grid, epochs=5))).axes) == panels


def test_a_comparison_plots_gaps_against_passes(ax):
    optimizers = {"_sgd": optax.sgd(0.05), "wild": optax.sgd(1e9)}
    result = jaxreg.compare(X, y, optimizers, epochs=10, seeds=[0])
    drawn(plot.comparison(result, ax).figure)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[range(11), result["_sgd"].gaps[0]])
    assert legend_of(ax) == ["_sgd", "wild (diverged)"]


def test_the_animation_ends_on_the_fit(ax, tmp_path):
    fit = recorded(0.01)
    plot.animation(fit, *REFERENCE, ax, frames=3).save(tmp_path / "line.gif", "pillow", dpi=20)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), fit.predict([1, 5]))
    assert ax.get_title().startswith("epoch 40")


def test_names_stay_text(ax):
    name = r"_cost in $\nonsense{ or $"
    frame = pd.DataFrame({name: REFERENCE_X})
    fit = recorded(0.01, (frame, REFERENCE_Y))
    line = drawn(plot.fit_figure(fit, frame, REFERENCE_Y, target=name)).axes[0]
    assert line.get_xlabel() == line.get_ylabel() == name
    drawn(plot.rates_figure(frame, REFERENCE_Y, {name: fit}))
    plot.losses({name: fit}, ax=ax)
    assert legend_of(plot.losses({"second": fit}, ax=ax)) == [name, "second"]


def test_a_million_points_become_a_density_that_loses_none():
    x, target = problem(10**6, 1)
    target[0] = 100
    (ax,) = drawn(plot.fit_figure(jaxreg.solve(x, target), x, target)).axes
    density, segments = ax.collections
    assert density.get_array().sum() == 10**6
    assert density.get_array().size < 10**5
    assert len(segments.get_segments()) < 200
    assert ax.get_ylim()[1] > 100


@pytest.mark.parametrize("rows", [1, 6000])
@pytest.mark.parametrize("value", [0, 3])
def test_constant_data_can_be_drawn(rows, value):
    x = np.full(rows, value)
    with pytest.warns(jaxreg.RankWarning):
        fit = jaxreg.fit(x, x)
    assert len(drawn(plot.fit_figure(fit, x, x)).axes) == 2


def test_bad_input_is_named(ax, runs):
    fit = jaxreg.solve(X, y)
    for call, message in [
        (lambda: plot.line(fit, X, y, ax), "plot.predictions"),
        (lambda: plot.line(X, X, y, ax), "Give the Fit"),
        (lambda: plot.predictions(fit, X, y * np.nan, ax), "NaN at row 0"),
        (lambda: plot.predictions(fit, X, y, ax.figure), "one matplotlib Axes"),
        (lambda: plot.cost(fit, X, y, ax, parameter=4), "from 0 to 3"),
        (lambda: plot.contours(fit, X, y, ax, parameters=(1, 1)), "two different"),
        (lambda: plot.animation(jaxreg.solve(*REFERENCE), *REFERENCE, ax), "record=True"),
        (lambda: plot.sweep(runs, ax, along="l2"), "no 'l2'"),
        (lambda: plot.sweep_figure(fit), "Give the Sweep"),
        (lambda: plot.comparison(runs, ax), "Give the Comparison"),
    ]:
        with pytest.raises(jaxreg.InputError, match=message):
            call()


def test_a_missing_matplotlib_names_the_extra():
    code = "import sys; sys.modules['matplotlib'] = None; import jaxreg; jaxreg.plot"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "jaxreg[all]" in result.stderr
