import inspect
import json
import os
from pathlib import Path

import numpy as np
import optax
import pytest
from rich.text import Text

import jaxreg
from jaxreg.cli import app, flags
from jaxreg.cli.job import Job
from jaxreg.files.table import Table
from jaxreg.training.options import NAMES

FIVE = "x,y\n1,2\n2,4\n3,6\n4,8\n5,10\n"


def theta(fields):
    return np.array([fields["intercept"], *fields["coefficients"].values()])


def test_every_training_and_reading_option_has_a_flag():
    declared = set(inspect.signature(app.fit).parameters)
    assert set(NAMES) <= declared
    assert set(inspect.signature(jaxreg.read_table).parameters) - {"source"} <= declared


def test_default_fit_is_least_squares_with_textbook_standard_errors(run_json, houses):
    A, y = houses
    expected, (squares,), *_ = np.linalg.lstsq(A, y)
    stderr = np.sqrt(np.diag(np.linalg.inv(A.T @ A)) * squares / (60 - 6))
    result = run_json("fit houses.csv")
    np.testing.assert_allclose(theta(result), expected, 1e-9)
    np.testing.assert_allclose(theta(result["standard_errors"]), stderr, 1e-9)
    assert list(result["coefficients"])[-2:] == ["district=riverside", "district=suburb"]
    assert (result["target"], result["rows_used"], result["rows_dropped"]) == ("price", 60, 0)
    assert result["status"] == "converged"
    assert result["loss"] == pytest.approx(squares / 60)
    assert result["r2"] == pytest.approx(1 - squares / 60 / y.var())


def test_public_files_give_their_expected_answers(run_json, outside_data):
    for name, expected in json.loads((outside_data / "real/expected.json").read_text()).items():
        columns = list(dict.fromkeys(feature.split("=")[0] for feature in expected["features"]))
        given = ["--target", expected["target"], "--features", ",".join(columns)]
        na = ["--na", "-200"] if name.startswith("AirQuality") else []
        result = run_json("fit", str(outside_data / "real" / name), *given, *na)
        assert result["rows_used"] == expected["rows_used"], name
        for key, ours in [("coefficients", result), ("standard_errors", result["standard_errors"])]:
            values = {"intercept": ours["intercept"], **ours["coefficients"]}
            assert values == pytest.approx(expected[key], rel=1e-7), name


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--learning-rate 0.001 --epochs 248", [0.47175280613, 1.86406109305]),
        (
            "--lr 0.01 --epochs 100 --batch-size 1 --no-shuffle --loss half_mse",
            [0.225318746235, 1.942200809509],
        ),
        ("--no-intercept", [0, 2]),
        ("--lr 0.01 --epochs 0 --init 1.5,-2", [1.5, -2]),
    ],
)
def test_reference_runs_from_standard_input(run_json, options, expected):
    np.testing.assert_allclose(theta(run_json(f"fit - {options}", input=FIVE)), expected, 1e-10)


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("--momentum 0.5", {"momentum": 0.5}),
        ("--optimizer sgd:momentum=0.5:nesterov=true", {"momentum": 0.5, "nesterov": True}),
        ("--optimizer Adam:b1=0.5", {"optimizer": optax.adam, "b1": 0.5}),
    ],
)
def test_optimizers_get_their_arguments(run_json, options, keywords):
    x = np.arange(1.0, 6)
    expected = jaxreg.fit(x, 2 * x, learning_rate=0.01, epochs=9, **keywords).theta
    result = run_json(f"fit - --lr 0.01 --epochs 9 {options}", input=FIVE)
    np.testing.assert_allclose(theta(result), expected, 1e-12)


def test_a_run_short_of_the_optimum_has_a_gap_and_no_standard_errors(run_json, houses):
    A, y = houses
    result = run_json("fit houses.csv --lr 1e-5 --epochs 50 --loss half_mse --l2 3")
    best = np.linalg.solve(A.T @ A / 60 + np.diag([0] + [6] * 5), A.T @ y / 60)
    lowest = np.mean((A @ best - y) ** 2) / 2 + 3 * np.sum(best[1:] ** 2)
    assert result["gap"] == pytest.approx(result["loss"] - lowest, rel=1e-9)
    assert result["standard_errors"] is None


def test_a_huber_fit_has_no_standard_errors(run_json):
    result = run_json("fit houses.csv --loss huber:10000")
    assert (result["status"], result["standard_errors"], result["gap"]) == ("converged", None, None)


def test_an_ill_conditioned_file_is_read_once(run_json, monkeypatch):
    rows = "".join(f"{10**6 + i},{'ab'[i % 2]},{i * i}\n" for i in range(20))
    Path("years.csv").write_text(f"t,kind,y\n{rows}")
    passes, scan = [], Table.scan
    monkeypatch.setattr(Table, "scan", lambda table: passes.append(1) or scan(table))
    assert run_json("fit years.csv")["standard_errors"] is not None
    assert len(passes) == 1


def test_the_report_says_what_was_made_of_the_file(run):
    rows = [f"2024-01-{i + 1:02},{i},1,{'?' if i == 3 else i % 4},{i * 3 % 7}" for i in range(12)]
    result = run("fit -", input="\n".join(["day,[bold]a[/],flat,intercept,y", *rows]))
    for part in ["Target 'y'", "Dropped 1 row", "'intercept' 1", "Left out 'day'", "[bold]a[/]"]:
        assert part in result.stdout
    assert "intercept (column)" in result.stdout
    assert result.stderr == "Note: Constant columns get the coefficient 0: 'flat'.\n"


def test_names_that_collide_are_all_kept(run_json):
    rows = [f"{i},{i * i},{'ab'[i % 2]},{7 + 2 * i + 3 * i * i + 5 * (i % 2)}" for i in range(9)]
    result = run_json("fit -", input="\n".join(["intercept,k=b,k,y", *rows]))
    assert result["intercept"] == pytest.approx(7)
    assert result["coefficients"] == pytest.approx({"intercept": 2, "k=b": 3, "k=b_2": 5})


def test_lists_of_names_and_missing_codes(run_json):
    text = '"a, b";c;y\n1;5;3\n2;-9;5\n3;0;7\n-200,0;1;0\n5;2;11\n6;-8;0\n7;1;15\n'
    given = ["--features", '"a, b", c', "--na", "-9,-8", "--na", "-200,0"]
    result = run_json("fit -", *given, input=text)
    assert result["missing"] == {"a, b": 1, "c": 2}
    np.testing.assert_allclose(theta(result), [1, 2, 0], atol=1e-12)


@pytest.mark.parametrize("width", [40, 24])
def test_a_narrow_terminal_cuts_no_number(run, run_json, width):
    narrow = run("fit houses.csv", env={"COLUMNS": str(width), "FORCE_COLOR": "1", "TERM": "xterm"})
    for value in theta(run_json("fit houses.csv")):
        assert f"{value:.7g}" in narrow.stdout
    assert max(Text.from_ansi(line).cell_len for line in narrow.stdout.splitlines()) <= width


def test_validation_rows_take_the_training_levels(run_json):
    Path("held.csv").write_text("Price,district,area\n300000,suburb,130\n,suburb,1\n5,,1\n")
    result = run_json("fit houses.csv --features area,district --validation held.csv --epochs 1")
    one, area, _, suburb = theta(result)
    assert result["validation_loss"] == pytest.approx((one + 130 * area + suburb - 300000) ** 2)


def test_a_checkpoint_continues_its_run_and_refuses_another(run, run_json):
    line = "fit houses.csv --lr 1e-5 --batch-size 16"
    run(f"{line} --epochs 3 --checkpoint c")
    assert run_json(f"{line} --epochs 8 --checkpoint c") == run_json(f"{line} --epochs 8")
    assert "other seed" in run(f"{line} --epochs 8 --checkpoint c --seed 1", status=2).stderr


def test_resume_starts_from_a_saved_model(run, run_json):
    run("fit - --lr 0.001 --epochs 200 --save m.json", input=FIVE)
    result = run_json("fit - --lr 0.001 --epochs 48 --resume m.json", input=FIVE)
    np.testing.assert_allclose(theta(result), [0.47175280613, 1.86406109305], 1e-10)


def test_divergence_exits_1_with_a_rate_that_works_and_saves_nothing(run, run_json):
    Path("m.json").write_text("earlier")
    result = run_json("fit houses.csv --lr 1e200 --save m.json", status=1)
    assert (result["status"], result["loss"]) == ("diverged", None)
    assert Path("m.json").read_text() == "earlier"
    rate = result["suggested_learning_rate"]
    assert f"--learning-rate {rate:g}" in run("fit houses.csv --lr 1", status=1).stderr
    run(f"fit houses.csv --lr {rate} --epochs 100")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target prise", "Did you mean 'price'"),
        ("--lr -1", "--learning-rate -1.0 is not usable"),
        ("--batch-size 0", "--batch-size 0"),
        ("--optimizer adm --lr 1", "Did you mean 'adam'"),
        ("--optimizer adam:b3=1 --lr 1", "no adam argument 'b3'"),
        ("--optimizer adam:b1 --lr 1", "give b1 a number"),
        ("--optimizer adam --momentum 0.9 --lr 1", "no --momentum"),
        ("--loss hubber", "Did you mean 'huber'"),
        ("--patience 3", "--validation FILE"),
        ("--save ./houses.csv", "is an input"),
        ("--save link.csv", "is an input"),
        ("--save a.png --plot a.png", "also given to --save"),
        ("--save nowhere/m.json", "does not exist"),
        ("--save .", "not a regular file"),
        ("--plot fit.doc", "no image format"),
        ("absent.csv", "Cannot read absent.csv"),
    ],
)
def test_bad_input_exits_2_and_touches_nothing(run, folder, options, message):
    os.link("houses.csv", "link.csv")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = run(f"fit houses.csv --json {options}", status=2)
    assert message in result.stderr
    assert result.stdout == ""
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_plot_and_model_are_written_together_or_not_at_all(run, monkeypatch):
    run("fit houses.csv --plot fit.png --save m.json")
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")
    saved = Path("m.json").read_bytes()

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(jaxreg.plot, "fit_figure", interrupt)
    run("fit houses.csv --l2 1 --plot fit.png --save m.json", status=130)
    assert Path("m.json").read_bytes() == saved


def test_a_sample_is_bounded_and_fair_across_chunks():
    for part in range(4):
        rows = range(2000 * part, 2000 * (part + 1))
        Path(f"{part}.csv").write_text("x,w,y\n" + "".join(f"{i},{i % 2},{-i}\n" for i in rows))
    job = Job([f"{part}.csv" for part in range(4)], flags.Columns(weights="w"), flags.Form(), [])
    job.read()
    X, y, weights = job.sample(2000)
    assert len(set(y)) == 1000
    assert weights.all()
    np.testing.assert_array_equal(X[:, 0], -y)
    assert abs(np.bincount(X[:, 0].astype(int) // 2000) - 250).max() < 50
