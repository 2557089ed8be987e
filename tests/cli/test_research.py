from pathlib import Path

import numpy as np
import pytest

import jaxreg
from jaxreg.cli.values import grid_axis
from jaxreg.core import model


def test_demo_saves_its_figure_but_never_over_a_file(run):
    output = run("demo").stdout
    assert all(part in output for part in ["0.47175", "1.8641", "0.08452", "diverged"])
    assert Path("jaxreg-demo.png").read_bytes().startswith(b"\x89PNG")
    Path("jaxreg-demo.png").write_text("mine")
    assert "exists" in run("demo").stderr
    assert Path("jaxreg-demo.png").read_text() == "mine"


def test_a_sweeps_runs_equal_single_fits(run_json):
    line = "houses.csv --precondition standardize --epochs 20"
    result = run_json(f"sweep {line} --grid lr=0.01..10:4 --grid momentum=0,0.5 --save best.json")
    assert result["grid"] == {"learning_rate": [0.01, 0.1, 1, 10], "momentum": [0, 0.5]}
    assert result["runs"][-1]["status"] == "diverged"
    best = result["best"]
    assert best["loss"] == min(run["loss"] or np.inf for run in result["runs"])
    rate, momentum = best["options"].values()
    single = run_json(f"fit {line} --lr {rate} --momentum {momentum}")
    assert best["coefficients"] == pytest.approx(single["coefficients"], rel=1e-9)
    assert jaxreg.load("best.json").intercept == best["intercept"]


def test_the_default_grid_brackets_the_stability_limit(run, houses):
    lines = run("sweep houses.csv --epochs 20 --plot sweep.svg").stdout.splitlines()
    rates = {
        status: [float(line.split()[0]) for line in lines[:-2] if status in line]
        for status in ("finished", "diverged")
    }
    limit = 1 / np.linalg.eigvalsh(houses[0].T @ houses[0] / 60).max()
    assert limit / 2 < max(rates["finished"]) < limit < min(rates["diverged"])
    assert "<svg" in Path("sweep.svg").read_text()


def test_a_sweep_in_which_every_run_diverges_exits_1(run_json):
    assert run_json("sweep houses.csv --grid lr=1,2 --save m.json", status=1)["best"] is None
    assert not Path("m.json").exists()


def test_grid_values():
    assert grid_axis("seed=0..2,7") == ("seed", [0, 1, 2, 7])
    assert grid_axis("batch-size=1..100:3,none") == ("batch_size", [1, 10, 100, None])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--grid lr=", "no values"),
        ("--grid lr=0..1:5", "not a usable range"),
        ("--grid seed=0..99999999999", "limit"),
        ("--grid epoch=1,2", "Did you mean 'epochs'"),
        ("--grid lr=1,2 --lr 1", "--learning-rate is given twice"),
        ("--grid weights=area,age", "cannot vary"),
    ],
)
def test_bad_grids(run, options, message):
    assert message in run(f"sweep houses.csv {options}", status=2).stderr


def test_compare(run, run_json, houses):
    line = "compare houses.csv --optimizers sgd,sgd:momentum=0.9 --trials 9 --seeds 1 --epochs 300"
    result = run_json(line)
    assert result["optimum"] == pytest.approx(np.linalg.lstsq(*houses)[1][0] / 60)
    plain, heavy = result["optimizers"].values()
    assert heavy["gap"] < plain["gap"]
    assert f"{heavy['gap']:.3g}" in run(f"{line} --plot gaps.png").stdout
    assert Path("gaps.png").exists()


def test_check_passes_the_real_gradient_at_several_points(run_json):
    result = run_json("check houses.csv --loss huber:20000 --l2 2 --weights bedrooms")
    assert result["ok"]
    assert [point["kind"] for point in result["points"].values()] == ["ok"] * 3
    assert {"reverse mode", "finite differences"} <= set(result["points"]["random"]["comparisons"])


@pytest.mark.parametrize("forgotten", [{"l2": 0}, {"weights": None}, {"loss": model.MSE}])
def test_check_catches_a_gradient_that_forgets_an_option(run, monkeypatch, forgotten):
    right = model.objective_gradient
    monkeypatch.setattr(model, "objective_gradient", lambda t, **kw: right(t, **kw | forgotten))
    result = run("check houses.csv --loss huber:20000 --l2 2 --weights bedrooms", status=1)
    assert "The check failed" in result.stdout
