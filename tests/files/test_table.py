"""Columns, missing cells, streaming and limits, through `read_table`."""

import io
import json
import os
import subprocess
import sys
import threading
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxreg.errors import InputError
from jaxreg.files import delimited, lines
from jaxreg.files.table import read_table

SHOPS = "shop,x,y\na,1,9\nb,2,7\nc,3,5\nd,4,3\n"


@pytest.fixture
def read(tmp_path):
    def read(*texts, **options):
        paths = [tmp_path / f"part[{number}].csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text, encoding="utf-8")
        return read_table(paths, **options)

    return read


@pytest.fixture
def small_pieces(monkeypatch):
    """Make a file of a few hundred rows behave as a large one does."""
    monkeypatch.setattr(lines, "HEAD_BYTES", 200)
    monkeypatch.setattr(delimited, "PIECE_BYTES", 200)
    monkeypatch.setattr(delimited, "_BYTES_PER_COLUMN", 0)


def test_the_target_is_the_last_column_unless_named(read):
    text = "a,b,c\n1,2,3\n4,5,7\n"
    assert (read(text).target, read(text).feature_names) == ("c", ("a", "b"))
    assert read(text, weights="c").target == "b"
    X, y, w = read(text, target=" A", features=["B "], weights="c").arrays()
    assert (X.tolist(), y.tolist(), w.tolist()) == ([[2], [5]], [1, 4], [3, 7])


def test_an_exact_name_wins_over_another_case(read):
    assert read("t,T,y\n1,2,3\n4,5,7\n", features="T").arrays()[0].tolist() == [[2], [5]]


def test_spellings_of_a_label_are_one_level_and_the_first_is_the_baseline(read):
    labels = ["Zoé", "Zoé", " zoe\u0301 ", "ZOÉ.", "ann", "Bob", "ann", "None"]
    table = read("who,y\n" + "".join(f"{label},{row}\n" for row, label in enumerate(labels)))
    assert table.feature_names == ("who=Bob", "who=None", "who=Zoé")
    assert (table.arrays()[0] @ [1, 2, 3]).tolist() == [3, 3, 3, 3, 0, 1, 0, 2]


@pytest.mark.parametrize(("others", "dropped"), [("EU AS", 0), ("APAC EMEA", 0), ("YES NO", 2)])
def test_na_is_a_label_only_among_place_codes(read, others, dropped):
    rows = "".join(f"{label},1\n" for label in [*others.split(), "NA"] * 2)
    assert read("g,y\n" + rows).rows_dropped == dropped


def test_numbers_made_categorical_sort_by_value(read):
    table = read("n,y\n10,1\n4,2\n4.0,3\n6,4\n", categorical="n")
    assert table.schema.columns[0].levels == ("4", "6", "10")


def test_an_index_dates_free_text_and_empty_columns_are_left_out(read):
    rows = [
        f"{i},2024-01-{i % 2 + 1:02},Mar {i % 2 + 1} 2020,note {i},,a,{i * i},1" for i in range(20)
    ]
    table = read("\n".join([",day,born,note,gap,same,x,y", *rows]))
    assert table.feature_names == ("x",)
    assert list(table.left_out) == ["col1", "day", "born", "note", "gap", "same"]
    assert "free text" in table.left_out["note"]
    assert len(read("\n".join([",day,b,note,gap,s,x,y", *rows]), features="note").layout) == 19


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x,y\n1,2\n2,4\n3,6\n6,12\n", [[1, 2], [2, 4], [3, 6], [6, 12]]),
        ("a,y\n0,2\n1,3\n0,4\n1,9\n", [[0, 2], [1, 3], [0, 4], [1, 9]]),
        ("0,1\n1,3\n2,5\n3,7\n", [[0, 1], [1, 3], [2, 5], [3, 7]]),
        ("x\ty\n1\t2.134\n2\t4.020\n", [[1, 2.134], [2, 4.02]]),
        ("x\ty\n1.000\t2.000\n2.000\t4.500\n", [[1, 2], [2, 4.5]]),
        ("x\ty\n1\t5\t10\n2\t6\t13\n", [[5, 10], [6, 13]]),  # R's row numbers
        ("x;y\n(3);12,50 kr\n1,5-;25,00 kr\n2;(1,00 kr)\n", [[-3, 12.5], [-1.5, 25], [2, -1]]),
        ("x,y\nR$ 3,CHF 3'200\n\\N,CHF 1\nR$ 4,CHF 2\n", [[3, 3200], [4, 2]]),
        ("x,tick,y\n1,x,2\n2,,4\n3,,9\n", [[1, 2], [2, 4], [3, 9]]),
    ],
)
def test_tables_that_only_look_suspect_are_read(read, text, rows):
    assert np.column_stack(read(text).arrays()).tolist() == rows


def test_a_second_label_far_down_makes_a_tick_a_category(read, small_pieces):
    table = read("x,g,y\n1,,1\n" + "1,a,2\n" * 200 + "2,b,3\n")
    assert (table.feature_names, table.rows_dropped) == (("x", "g=b"), 1)


def test_close_calls_are_reported(read, tmp_path):
    assert read("x,y\n1,2\n").guesses == []
    assert "--header" in read("1,2\n3,5\n").guesses[0]
    (tmp_path / "old.csv").write_text("größe,y\n1,2\n", "cp1252")
    assert "cp1252" in read_table(tmp_path / "old.csv").guesses[0]


def test_rows_with_missing_cells_are_dropped_and_counted(read):
    gaps = ["", "NA", "n/a", " ? ", "#DIV/0!", "-999,0", "lost"]
    rows = [f"{gap};a;;1" for gap in gaps] + ["1;?;;NaN", "NA;NA;NA;NA", ";;;"]
    text = "\n".join(["x;g;unused;y", *rows, *["1,5;b;;2", "2;c;;3"] * 5])
    table = read(text, features=["x", "g"], na=[-999, "Lost"])
    assert (table.rows_used, table.rows_dropped) == (10, 9)
    assert table.missing == {"x": 8, "g": 2, "y": 2}
    assert table.feature_names == ("x", "g=c")  # Level a occurs in dropped rows only.


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("price,y\n1,2\n", {"features": "prise"}, "Did you mean 'price'"),
        ("x,x,y\n1,2,3\n", {}, "Columns 1 and 2 .* both called 'x'"),
        ("x,y\n1,2\n", {"features": ["x", "y"]}, "'y' is used twice"),
        ("x,y\n1,a\n2,b\n", {}, "target must be numbers.*--target"),
        ("d,y\n2024-01-01,1\n", {"features": "d"}, "dates.*--categorical"),
        ("y\n1\n2\n", {}, "no column from which to predict 'y'"),
        ("g,y\na,1\na,2\n", {}, "no column from which to predict 'y'"),
        ("x,w,y\n1,1,1\n\n2,-1,2\n", {"weights": "w"}, "line 4: the weight .* negative"),
        ("x,z,y\n1,,1\n2,,2\n3,3,3\n", {}, "2 of 3 rows .* Column 'z'"),
        ("x,y\n-,1\n-,1\n-,1\n-,1\n1,2\n2,3\n3,4\n", {}, "line 2: column 'x' holds '-'.*--na"),
        ("n,x,y\na,1,2\nb,2,3\nTotal,3,5\n", {}, "line 4: this row is labelled 'Total'"),
        (SHOPS + "Total (4 shops),10,25\nSource: census,,\n", {}, "line 6: this row is labelled"),
        (SHOPS + ",10,24\n", {}, "line 6: this row holds the sums"),
        (SHOPS + "Summe,10,24\nMittel,2.5,6\n", {}, "line 6: this row holds the sums"),
        (SHOPS.replace("y\n", "y\nAll,10,24\n"), {}, "line 2: this row holds the sums"),
        ("x,y\n1,2\n2,5\n4,7\n5,10\n12,24\n", {}, "line 6: this row holds the sums"),
        ("rate,y\n3%,3\n0,1\n4,4\n15%,9\n", {}, "line 4: .* percent sign"),
        ("rate,y\n3,3\n1,1\n4%,4\n", {}, "line 4: .* percent sign"),
        ("x,t,y\n1,x,2\n2,,4\n3,x,7\n", {"categorical": "t"}, "'t' has one label, and gaps"),
        ("c,2023,2022\nFR,3.1,2.9\nDE,4,4.2\n", {}, "could be column names"),
        ("0,1\n10,500\n20,700\n30,905\n40,1100\n", {}, "could be column names"),
        (",0,1\n0,1,2\n1,2,1\n", {}, "could be column names"),
        ("a\tprice\n40\t120.000\n50\t160.500\n", {}, "could be 120 or 120000"),
        ("a\tprice\n40\t120.001 €\n50\t160.501 €\n", {}, "could be 120.001 or 120001"),
        ("a,price\n20,850\n40,1.250\n", {}, "could be 1.25 or 1250"),
        ("x,y\n1,2 kg\n2,3 kg\n", {}, "holds text .'2 kg'"),
        ('{"x": 1, "y": 2}\n', {}, "JSON"),
        ("", {}, "is empty"),
        ("x,y\n", {}, "no rows of data"),
        ("x,y\n1,2\n", {"decimal": ";"}, "--decimal must be"),
        ("x,y\n1,2\n", {"delimiter": "::"}, "--delimiter must be"),
        ("x,y\n1,2\n", {"header": 9}, "--header is 9"),
        ("x,y\n1,2\n", {"encoding": "morse"}, "--encoding 'morse' is not known"),
    ],
)
def test_bad_input_is_refused_with_its_cause(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options).arrays()


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match=f"Cannot read .*{path.name}"):
            read_table(path)


def test_limits(read):
    with pytest.raises(InputError, match="10,001 columns"):
        read("1," * 10_000 + "1\n")
    with pytest.raises(InputError, match=r"line 302: .* 1,000,000 bytes"):
        read("x,y\n" + "1,2\n" * 300 + "1," * 600_000 + "\n").arrays()
    with pytest.raises(InputError, match="more than 1,000 different labels"):
        read("g,y\n" + "".join(f"a{i},1\n" for i in range(1001)), features="g").arrays()


def test_a_late_level_widens_the_scan_and_layout_undoes_it(read, small_pieces):
    labels = ["m", "z"] * 100 + ["a", "z"] * 20
    table = read("g,x,y\n" + "".join(f"{g},{i},{-i}\n" for i, g in enumerate(labels)))
    chunks = [X for X, _ in table.scan()]
    assert (chunks[0].shape[1], chunks[-1].shape[1]) == (3, 4)
    wide = np.vstack([np.pad(X, ((0, 0), (0, 4 - X.shape[1]))) for X in chunks])
    expected = [[g == "m", g == "z", i] for i, g in enumerate(labels)]
    assert table.feature_names == ("g=m", "g=z", "x")
    assert_array_equal(wide[:, table.layout], expected)
    assert_array_equal(table.arrays()[0], expected)


def test_a_column_that_starts_empty_is_still_a_feature(read, small_pieces):
    table = read("x,late,y\n" + "1,,2\n" * 100 + "1,2.5,3\n" * 200)
    assert (table.feature_names, table.rows_used) == (("x", "late"), 200)


def test_numbers_take_one_pass_and_report_progress(read, small_pieces):
    seen = []
    table = read("x,y\n" + "1.5,2\n" * 5000, progress=seen.append)
    assert len(table.arrays()[1]) == table.rows_used == 5000
    assert table.feature_names == ("x",)
    assert seen == sorted(seen)
    assert seen[0] < 0.6 < seen[-1] == 1


def test_files_are_matched_by_name_and_may_differ_in_form(read):
    table = read("g,x,y\na,1.5,1\n", "x,y,g\n", "Y;G;X\n2;b;2,5\n3;a;3\n")
    X, y = table.arrays()
    assert (X.tolist(), y.tolist()) == ([[0, 1.5], [1, 2.5], [0, 3]], [1, 2, 3])
    with pytest.raises(InputError, match=r"no column 'x' in .*part\[1\]"):
        read("x,y\n1,2\n", "z,y\n1,2\n").arrays()


def test_a_file_that_changes_between_passes_is_refused(read, tmp_path):
    table = read("x,y\n1,2\n")
    table.arrays()
    (tmp_path / "part[0].csv").write_text("x,y\n1,2\n3,4\n")
    with pytest.raises(InputError, match="changed"):
        table.arrays()


def test_standard_input_can_be_read_twice_and_leaves_no_file(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BytesIO(b"x,y\n1,2\n3,4\n")))
    table = read_table("-")
    assert [table.arrays()[1].tolist() for _ in range(2)] == [[2, 4]] * 2
    assert len(list(tmp_path.iterdir())) == 1
    del table
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_like_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["x,y\n1,2\n"], daemon=True).start()
    assert read_table(pipe).arrays()[1].tolist() == [2]


def test_memory_does_not_grow_with_the_file(read, monkeypatch):
    monkeypatch.setattr(delimited, "PIECE_BYTES", 50_000)
    table = read("x,y\n" + "1.2500000,2.50000000\n" * 400_000)
    tracemalloc.start()
    chunks = iter(table)
    rows = len(next(chunks)[1])
    tracemalloc.reset_peak()  # A pass starts by freeing a large block that it never touches.
    rows += sum(len(y) for _, y in chunks)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 400_000
    assert peak < 3_200_000  # Half of what the numbers alone would take.


def test_reading_does_not_import_jax():
    code = "import sys, jaxreg.schema; assert 'pandas' not in sys.modules; "
    code += "import jaxreg.files.table; assert 'jax' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_public_files_give_their_known_fits(outside_data):
    cases = json.loads((outside_data / "real/expected.json").read_text(encoding="utf-8"))
    assert cases
    for name, case in cases.items():
        options = {key: case[key] for key in ("target", "features", "na") if key in case}
        table = read_table(outside_data / "real" / name, **options)
        X, y = table.arrays()
        coef = np.linalg.lstsq((X - X.mean(0)) / X.std(0), y - y.mean())[0] / X.std(0)
        found = pd.Series([y.mean() - X.mean(0) @ coef, *coef], ["intercept", *table.feature_names])
        assert table.rows_used == case["rows_used"], name
        assert list(found.index) == list(case["coefficients"]), name
        assert_allclose(found, list(case["coefficients"].values()), rtol=1e-9, err_msg=name)
