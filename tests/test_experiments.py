"""Every study runs, small, and draws its figure."""

import importlib
import pkgutil

import matplotlib.pyplot as plt
import pytest

import experiments

HELPERS = {"__main__", "benchmarks", "planted_bugs", "study"}
STUDIES = sorted({info.name for info in pkgutil.iter_modules(experiments.__path__)} - HELPERS)


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_prints_and_draws(name, capsys):
    plt.switch_backend("agg")
    figure = importlib.import_module(f"experiments.{name}").main(small=True)
    figure.canvas.draw()
    assert all(axes.has_data() for axes in figure.axes)
    assert any(map(str.isdigit, capsys.readouterr().out))
    plt.close(figure)
