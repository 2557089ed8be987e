import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxreg.files.cells import readings


@pytest.mark.parametrize(
    ("cell", "with_point", "with_comma"),
    [
        ("12", 12, 12),
        ("3504.", 3504, None),
        ("-.5e1", -5, None),
        ("1,5", None, 1.5),
        ("0,125", None, 0.125),
        ("1,234", 1234, 1.234),
        ("1.234.567,5", None, 1234567.5),
        ("12,34,567", 1234567, None),
        ("1'234.5", 1234.5, None),
        ("\u22122", -2, -2),
        ("\uff11\uff0e\uff15", 1.5, None),
        ("12.5%", 0.125, None),
        ("-$5", -5, -5),
        ("($1,200.50)", -1200.5, None),
        ("2,5 €", None, 2.5),
    ],
)
def test_readings(cell, with_point, with_comma):
    assert readings(cell) == (with_point, with_comma)


@pytest.mark.parametrize(
    "cell", ["", ".", "-", "1,", "10²", "2020_01", "1 2", "1,23,4", "18.00.00"]
)
def test_what_is_not_a_number(cell):
    assert readings(cell) == (None, None)


@given(st.floats(-1e12, 1e12))
def test_grouping_and_the_decimal_mark_do_not_change_a_value(value):
    english = f"{value:,.4f}"
    german = english.translate(str.maketrans(",.", ".,"))
    assert readings(english)[0] == readings(german)[1] == float(f"{value:.4f}")
