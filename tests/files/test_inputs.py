import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxreg.errors import InputError
from jaxreg.files.table import read_inputs
from jaxreg.schema import Column, Schema

SCHEMA = Schema((Column("x"), Column("g", ("a", "New York"))), na=("-999",))
GAP = np.nan


@pytest.fixture
def read(tmp_path):
    def read(*texts, schema=SCHEMA):
        paths = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        frames, parts = zip(*read_inputs(paths, schema), strict=True)
        return pd.concat(frames), np.vstack(parts)

    return read


def test_cells_stay_as_written_and_rows_stay_in_place(read):
    rows = ["007;new york;1,50", "=A1;a;", ";;", "x;NA;2", "y;a;-999", "z;a;3"]
    frame, X = read("\n".join(["id;G;X", *rows, ";;", ""]))
    assert list(frame.columns) == ["id", "G", "X"]
    assert frame.to_numpy().tolist() == [row.split(";") for row in rows]
    assert_array_equal(X, [[1.5, 1], [GAP, 0], [GAP, GAP], [2, GAP], [GAP, 0], [3, 0]])


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("x\n1\n\n3\n", Column("x"), [1, np.nan, 3]),
        ("x\n1,5\n2,5\n", Column("x"), [1.5, 2.5]),
        (",x\n0,5\n1,6\n", Column("x"), [5, 6]),
        ("1\n2\n", Column("col1"), [1, 2]),
        ("g\nNew York\nNew York\na\n", SCHEMA.columns[1], [1, 1, 0]),
        ("my x\n1\n2\n", Column("my x"), [1, 2]),
    ],
)
def test_a_single_input_column(read, text, column, expected):
    assert_array_equal(read(text, schema=Schema((column,)))[1].ravel(), expected)


def test_later_files_follow_the_first_files_order(read):
    frame, X = read("x,g\n1,a\n", "g,x\nNew York,2\n")
    assert frame.to_numpy().tolist() == [["1", "a"], ["2", "New York"]]
    assert X.tolist() == [[1, 0], [2, 1]]


def test_a_header_alone_gives_its_names_and_no_rows(read):
    frame, X = read("x,g\n")
    assert (list(frame.columns), X.shape) == (["x", "g"], (0, 2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,g\n1,a\n\n2,New Yrok\n", "line 4: .*'New Yrok'.*Did you mean 'New York'"),
        ("x,g\n1,a\ntwo,a\n", "line 3: column 'x' holds 'two'"),
        ("x,h\n1,a\n", "no column 'g'"),
    ],
)
def test_errors_name_the_place(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
