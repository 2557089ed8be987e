"""Text files as people save them give the clean file's numbers, or name what is wrong."""

import bz2
import csv
import gzip
import io
import lzma
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxreg.errors import InputError
from jaxreg.files import delimited, lines
from jaxreg.files.table import read_table

CLEAN = "area,rooms,price\n1200.5,3,250000\n80,1,99000.25\n950,2,180000\n"
ROWS = [[1200.5, 3, 250000], [80, 1, 99000.25], [950, 2, 180000]]
BODY = CLEAN.partition("\n")[2]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "data"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = read_table(path, **options)
        return [*table.feature_names, table.target], np.column_stack(table.arrays()).tolist()

    return read


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "HEAD_BYTES", 1000)
        patch.setattr(delimited, "PIECE_BYTES", 300)
        patch.setattr(delimited, "_BYTES_PER_COLUMN", 0)
        yield


FORMS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "whitespace": "  " + CLEAN.replace(",", " \t ").replace("\n", " \n "),
    "padding": CLEAN.replace(",", " , "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "no final newline": CLEAN.strip(),
    "decimal commas": GERMAN,
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "quoted decimal commas": CLEAN.replace("1200.5", '"1200,5"').replace("99000.25", '"99000,25"'),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"').replace("250000", '"250,000"'),
    "thousands points": GERMAN.replace("1200", "1.200").replace("250000", "250.000"),
    "thousands spaces": GERMAN.replace("1200", "1\u202f200").replace("250000", "250 000"),
    "currency": CLEAN.replace(",250000", ',"$250,000.00"').replace(",99", ",$99"),
    "title": "House prices, 2024\n\n" + CLEAN,
    "padded title": "House prices,,\n,,\n" + CLEAN,
    "export details": "Source,Registry\nRows,3\n\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "group names": "Size,,Money\n" + CLEAN,
    "comments": "# made by hand\n# on a Monday\n" + CLEAN.replace(",", " "),
    "many comments": "# a b\n" * 150 + CLEAN,
    "numpy header": "# " + CLEAN.replace(",", " "),
    "numpy csv header": "# " + CLEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n  \n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.split()),
    "trailing commas in the data": "area,rooms,price\n" + BODY.replace("\n", ",\n"),
    "trailing comma in the header": "area,rooms,price,\n" + BODY,
    "r row names": '"area" "rooms" "price"\n'
    + "".join(f'"{row}" {line.replace(",", " ")}\n' for row, line in enumerate(BODY.split())),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_result(read, form):
    assert read(FORMS[form]) == (["area", "rooms", "price"], ROWS)


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "A title\n" + BODY,
        "# a long comment of words\n" + BODY.replace(",", " "),
        *(GERMAN.partition("\n")[2].replace(";", mark) for mark in "; \t"),
    ],
)
def test_a_file_with_no_header_keeps_its_first_row(read, text):
    assert read(text) == (["col1", "col2", "col3"], ROWS)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Größe", "Wohnfläche", "Preis €"]),
        ("cp1252", ["durée", "température", "coût"]),
        ("cp1252", ["año", "área", "precio"]),
        ("cp1251", ["площадь", "комнаты", "цена"]),
        ("utf-8", ["面积", "房间", "价格"]),
        ("utf-16", ["площадь", "комнаты", "цена"]),
    ],
)
def test_names_survive_their_encoding(read, encoding, names):
    assert read(f"{','.join(names)}\n{BODY * 30}".encode(encoding)) == (names, ROWS * 30)


@pytest.mark.parametrize(
    ("content", "message", "options", "rows"),
    [
        ("x;y\n1.234;5\n2.500;6\n", "1.234 or 1234.*--decimal", {"decimal": ","}, [1234, 2500]),
        ("x\ty\n1,234\t5\n2,500\t6\n", "line 2.*--decimal", {"decimal": ","}, [1.234, 2.5]),
        ("x\ty\n1.234\t5\n950\t6\n", "line 2.*--decimal", {"decimal": "."}, [1.234, 950]),
        ("x,y\nm,kg\n1,2\n3,4\n", "line 2.*units.*--header 1", {"header": 1}, [1, 3]),
        ("2019,2020\n5,6\n7,9\n", "line 1.*--header 1", {"header": 1}, [5, 7]),
        ("2019,2020\n5,6\n7,9\n", "--header 0", {"header": 0}, [2019, 5, 7]),
        ("400,500,y\n5,6,1\n7,9,1\n", "line 1.*--header 1", {"target": "y"}, [5, 7]),
        ("400,420,440\n.5,.6,1\n.7,.9,1\n", "line 1.*--header 1", {"header": 1}, [0.5, 0.7]),
        ("0,1,2\n0.5,6,1\n7,9,1\n", "--header 1", {"target": "2"}, [0.5, 7]),
        (
            b"x,y\n" + b"1,2\n" * 300 + b"3,\xa04\n",
            "--encoding",
            {"encoding": "cp1252"},
            [1] * 300 + [3],
        ),
    ],
    ids=range(10),
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(read, content, message, options, rows):
    with pytest.raises(InputError, match=message):
        read(content)
    assert [row[0] for row in read(content, **options)[1]] == rows


@pytest.mark.parametrize("before", [0, 2, 400])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2", "2 cells"),
        ("1,2,3,a,b", "5 cells"),
        ("1,2,3", "3 cells"),
        ("oops,2,3,a", "'oops', which is not a number"),
        ('"1,5",2,3,a', "decimal mark"),
        ("True,2,3,a", "'True'"),
        ("1\x002,2,3,a", "not a number"),
        ("1,inf,3,a", "not finite"),
        ("1,1e999,3,a", "not finite"),
        ('1,2,3,"a', "quote"),
        ('1,2,3,"a\n1,2,3,b\n1,2,3,"c', "quote"),
    ],
)
def test_a_bad_row_is_an_error_that_names_its_line(read, before, row, message):
    good = "1.5,2,3,a\n"
    with pytest.raises(InputError, match=f"line {before + 2}: .*{message}"):
        read(f"x,z,y,note\n{good * before}{row}\n{good * 3}", target="y", features=["x", "z"])


def test_a_split_cell_is_not_hidden_by_an_empty_last_column(read):
    with pytest.raises(InputError, match="line 302"):
        read("x,y,\n" + "1,2,\n" * 300 + "1,5,2\n")


def test_unquoted_decimal_commas_are_not_taken_for_row_names(read):
    with pytest.raises(InputError, match=r"line 2: .* 3 cells"):
        read("x,y\n1,2,5\n2,4,5\n3,6,5\n")


def test_a_late_number_is_read_in_full_or_refused(read):
    start = "x;y\n" + "1;2\n" * 400
    assert read(start + "1,5;2\n")[1][-1] == read(start + "1.5;2\n")[1][-1] == [1.5, 2]
    with pytest.raises(InputError, match=r"line 402.*--decimal"):
        read(start + "1.500;2\n")


def test_damaged_and_foreign_files_are_refused(read):
    with pytest.raises(InputError, match="damaged or cut short"):
        read(gzip.compress(CLEAN.encode())[:-12])
    with pytest.raises(InputError, match="xls"):
        read(b"\xd0\xcf\x11\xe0" + bytes(100))
    with pytest.raises(InputError):
        read(np.random.default_rng(0).bytes(3000))


@given(st.text(st.characters(min_codepoint=0xA1, categories=["Lo", "So"]), min_size=1, max_size=6))
def test_utf_8_is_never_taken_for_a_code_page(read, word):
    label = unicodedata.normalize("NFC", f"z{word}")
    assert read("g,y\n" + f"a,1\n{label},2\n" * 20)[0] == [f"g={label}", "y"]


finite = st.floats(allow_nan=False, allow_infinity=False)


@given(
    rows=st.lists(
        st.tuples(finite, st.text('ab ,;"\n#é', max_size=8), finite), min_size=1, max_size=60
    ),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_wrote_is_read_exactly(read, rows, delimiter, ending, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([("x", "note", "y"), *rows])
    found = read(text.getvalue(), features="x", decimal=".")[1]
    assert found == [[x, y] for x, _, y in rows]


@given(st.text('12,;.\t \n"ax-', max_size=40))
def test_any_text_gives_finite_numbers_or_an_input_error(read, text):
    try:
        rows = read(text)[1]
    except InputError:
        return
    assert rows
    assert np.isfinite(rows).all()
