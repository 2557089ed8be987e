"""Workbooks and Parquet files."""

import datetime
import zipfile

import numpy as np
import pandas as pd
import pytest

from jaxreg.errors import InputError
from jaxreg.files import parquet, workbook
from jaxreg.files.table import read_inputs, read_table

openpyxl = pytest.importorskip("openpyxl")
pytest.importorskip("pyarrow")

ROWS = [["x", "y"], [1.234, 2], [3, 4.5]]


@pytest.fixture
def save(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book")
        return tmp_path / "book"

    return save


def test_the_table_is_found_below_a_title_on_a_later_sheet(save, monkeypatch):
    monkeypatch.setattr(workbook, "SAMPLE_CELLS", 12)
    day = datetime.date(2024, 1, 1)
    rows = [["day", "x", "y"], [day, 1.234, 2], [], [day, "2,5", 3], [day, "#N/A", 4], [day, 7, 5]]
    path = save(notes=[["Read me"]], data=[["Title"], [], *([None, *row] for row in rows)])
    table = read_table(path)
    assert np.column_stack(table.arrays()).tolist() == [[1.234, 2], [2.5, 3], [7, 5]]
    assert (table.missing, list(table.left_out)) == ({"x": 1}, ["day"])


def test_two_tables_need_a_choice(save):
    path = save(old=ROWS, new=[*ROWS, [5, 6]])
    with pytest.raises(InputError, match=r"'old', 'new'.*--sheet"):
        read_table(path)
    assert read_table(path, sheet="NEW").rows_used == read_table(path, sheet=2).rows_used == 3
    with pytest.raises(InputError, match="no sheet 'newer'"):
        read_table(path, sheet="newer")


def test_a_stray_cell_names_its_sheet_and_row(save):
    with pytest.raises(InputError, match="sheet 'data', row 4: column 'x' holds 'True'"):
        read_table(save(data=[*ROWS, [True, 1], [1, 1]])).arrays()


def test_parquet_is_read_in_batches_with_its_types(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 100)
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None, 3, 4] * 100, "Int64"),
            "g": pd.Categorical(["b", "a", "a", "b"] * 100),
            "flag": [True, True, False, False] * 100,
            "day": pd.date_range("2024-01-01", periods=400),
            "y": np.arange(400) / 3,
        },
        index=np.arange(400) ** 2,
    )
    frame.to_parquet(path := tmp_path / "data")
    table = read_table(path)
    X, y = table.arrays()
    assert len(list(table)) == 4
    assert table.feature_names == ("n", "g=b", "flag=True")
    assert X.tolist() == [[1, 1, 1], [3, 0, 0], [4, 1, 0]] * 100
    assert y.tolist() == frame.dropna()["y"].tolist()
    cells, features = next(read_inputs(path, table.schema))
    assert cells["n"][:3].tolist() == ["1", "", "3"]
    np.testing.assert_array_equal(features[:4], table.schema.encode(frame[:4]))


def test_damaged_files_are_refused(save, tmp_path):
    pd.DataFrame({"x": [1], "y": [2]}).to_parquet(tmp_path / "data")
    for path in (save(data=ROWS), tmp_path / "data"):
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(InputError, match="damaged or cut short"):
            read_table(path)
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data.csv", "x,y\n1,2\n")
    with pytest.raises(InputError, match="Unpack it"):
        read_table(tmp_path / "data.zip")


def test_formulas_without_values_are_refused(save):
    with pytest.raises(InputError, match=r"'y' .* never calculated"):
        read_table(save(data=[["a", "b", "y"], [1, 2, "=A2+B2"], [3, 5, "=A3+B3"]]))


def test_a_parquet_index_is_not_the_target(tmp_path):
    frame = pd.DataFrame({"id": [7, 3, 9], "x": [1, 2, 3], "y": [2, 4, 7]}).set_index("id")
    frame.to_parquet(tmp_path / "indexed")
    X, y = read_table(tmp_path / "indexed").arrays()
    assert (X.tolist(), y.tolist()) == ([[7, 1], [3, 2], [9, 3]], [2, 4, 7])
