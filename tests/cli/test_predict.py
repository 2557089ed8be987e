import csv
import io
from pathlib import Path

import numpy as np
import pytest

import jaxreg


@pytest.fixture(autouse=True)
def model(folder, run):
    """y = 1 + 2 x, and 10 more for kind b."""
    rows = "1,a,3\n2,b,15\n3,a,7\n4,b,19\n5,a,11\n"
    run("fit - --na -999 --save m.json", input=f"x,kind,y\n{rows}")


def table(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_rows_keep_their_place_and_their_cells(run):
    text = "id;KIND;x\n007;B;1,5\n008;a;\n009;a;-999\n010;a;-3\n011;;2\n"
    result = run("predict m.json -", input=text)
    header, *rows = table(result.stdout)
    assert header == ["id", "KIND", "x", "prediction"]
    assert [";".join(row[:3]) for row in rows] == text.split()[1:]
    assert [row[3] and round(float(row[3]), 9) for row in rows] == [14, "", "", -5, ""]
    assert "No prediction for 3 of 5 rows" in result.stderr


def test_predictions_are_written_with_every_digit(run, houses):
    run("fit houses.csv --save m.json")
    run("predict m.json houses.csv houses.csv --output out.tsv")
    written = np.loadtxt("out.tsv", delimiter="\t", skiprows=1, usecols=5)
    expected = jaxreg.load("m.json").predict(houses[0][:, 1:])
    np.testing.assert_allclose(written, np.tile(expected, 2), 1e-15)


def test_a_column_called_prediction_is_kept(run):
    result = run("predict m.json -", input="x,kind,Prediction\n1,a,old\n")
    header, row = table(result.stdout)
    assert (header[2:], row[2]) == (["Prediction", "prediction_2"], "old")
    assert "prediction_2" in result.stderr


def test_formulas_stay_text_and_other_cells_are_unchanged(run):
    formulas = ["=1+1", "@SUM(A1)", "-2+3", "+cmd"]
    others = ["-1.5", "-1e-3", "-1,5", "-", "a=b", 'say "hi"', "two\nlines", "é"]
    text = io.StringIO()
    csv.writer(text).writerows([["=h", "x", "kind"], *([c, 1, "a"] for c in formulas + others)])
    run("predict m.json - -o out.csv", input=text.getvalue().encode())
    cells = [row[0] for row in table(Path("out.csv").read_bytes().decode())]
    assert cells == ["'=h", *(f"'{cell}" for cell in formulas), *others]


def test_a_header_alone_gives_a_header(run):
    assert run("predict m.json -", input="x,kind\n").stdout == "x,kind,prediction\n"


def test_features_names_the_columns_of_a_model_fitted_on_arrays(run):
    jaxreg.solve([[0, 0], [1, 0], [0, 1], [1, 1]], [1, 3, 11, 13]).save("m.json")
    assert "--features" in run("predict m.json -", input="b,a\n1,2\n", status=2).stderr
    result = run("predict m.json - --features a,b", input="b,a\n1,2\n")
    assert float(table(result.stdout)[1][2]) == pytest.approx(15)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("m.json new.csv -o out.csv", "line 3: column 'kind' holds 'c'"),
        ("m.json houses.csv -o out.csv", "no column 'x'"),
        ("houses.csv new.csv -o out.csv", "not a jaxreg model"),
        ("m.json new.csv -o new.csv", "is an input"),
        ("m.json new.csv -o m.json", "is an input"),
        ("m.json new.csv -o out.xlsx", "writes text"),
    ],
)
def test_a_failure_leaves_every_file_as_it_was(run, folder, line, message):
    Path("new.csv").write_text("x,kind\n1,a\n2,c\n")
    Path("out.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert message in run(f"predict {line}", status=2).stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
