import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import jaxreg
from jaxreg.errors import InputError
from jaxreg.schema import Column, Schema, fold

SCHEMA = Schema((Column("size", ("4", "L", "None")), Column("area")), na=("-1",))
GAP = np.nan


def test_columns_are_matched_by_name_and_the_frame_is_untouched():
    frame = pd.DataFrame({"other": "?", " AREA": [1, 2, 3], "Size": [" l", 4.0, "None"]})
    before = frame.copy()
    assert SCHEMA.feature_names == ("size=L", "size=None", "area")
    assert SCHEMA.encode(frame).tolist() == [[1, 0, 1], [0, 0, 2], [0, 1, 3]]
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("dtype", [object, "Float64", "float32", "string", "category"])
def test_a_missing_cell_is_nan(dtype):
    area = pd.Series([1.5, None, 3, 4, -1], dtype=object).astype(dtype)
    frame = pd.DataFrame({"size": ["L", "L", None, "n/a", "L"], "area": area})
    expected = [[1, 0, 1.5], [1, 0, GAP], [GAP, GAP, 3], [GAP, GAP, 4], [1, 0, GAP]]
    assert_array_equal(SCHEMA.encode(frame), expected)


def test_numeric_names_need_not_be_text():
    assert Schema.numeric([1, 0]).encode(pd.DataFrame([[5, True]])).tolist() == [[1, 5]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"size": ["L"], "aera": [1]}, "no column 'area'.*Did you mean 'aera'"),
        ({"size": ["L", "XL"], "area": 1}, "Row 1 .*'XL', a category that the model has not seen"),
        ({"size": ["L"], "area": ["big"]}, "Row 0 .*'big', which is not a number"),
        ({"size": ["L"], "area": [np.inf]}, "not finite"),
        ({"size": ["L"], "area": [1j]}, "not a number"),
        ({"size": ["L"], "area": pd.to_datetime(["2024-01-01"])}, "not a number"),
        ({"size": ["L"], "Area": 1, "AREA": 2}, "both called"),
    ],
)
def test_bad_frames_are_refused(columns, message):
    with pytest.raises(InputError, match=message):
        SCHEMA.encode(pd.DataFrame(columns))


levels = st.lists(st.text(), min_size=2, max_size=4, unique_by=fold).map(tuple)


@given(st.lists(st.builds(Column, st.text(), st.none() | levels), max_size=4))
def test_json_round_trip(columns):
    schema = Schema(tuple(columns), na=("-999",))
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema


@pytest.mark.parametrize(
    "column",
    [None, {"name": "a"}, {"name": 1, "levels": None}]
    + [{"name": "a", "levels": levels} for levels in ("xy", [], ["x", 1], ["x", "X"])],
)
def test_damaged_json_is_refused(column):
    for damaged in (column, {"columns": [column], "na": []}):
        with pytest.raises(InputError, match="damaged"):
            Schema.from_json(damaged)


def test_any_table_with_names_is_matched_by_them():
    arrow = pytest.importorskip("pyarrow")
    columns = {"a": [1, 2, 3, 4], "b": [3, 1, 8, 2]}
    fit = jaxreg.fit(arrow.table(columns), [13, 21, 38, 42])
    swapped = dict(reversed(columns.items()))
    for table in (swapped, arrow.table(swapped)):
        np.testing.assert_allclose(fit.predict(table), [13, 21, 38, 42])
