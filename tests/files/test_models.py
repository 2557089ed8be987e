import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jaxreg
from jaxreg.schema import Column, Schema

# Written by format version 1. Never regenerate it: every later version must open it as it is.
FORMAT_1 = Path(__file__).with_name("model-format-1.json")


def assert_round_trip(fit, path):
    fit.save(path)
    json.loads(path.read_text(), parse_constant=pytest.fail)
    loaded = jaxreg.load(path)
    for name in {field.name for field in dataclasses.fields(fit)} - {"continuation"}:
        ours, theirs = getattr(loaded, name), getattr(fit, name)
        np.testing.assert_array_equal(ours, theirs, strict=True, err_msg=name)
    np.testing.assert_array_equal(
        np.signbit(loaded.theta[fit.theta == 0]), np.signbit(fit.theta[fit.theta == 0])
    )


def test_format_1_still_opens():
    fit = jaxreg.load(FORMAT_1)
    assert fit.feature_names == ["größe", "kind=b", "kind=c"]
    new = pd.DataFrame({"kind": ["C", "a"], "größe": [2, 0.5]})
    assert fit.predict(new).tolist() == [1.5 + 2 * 2 - 0.25, 2.5]
    assert (fit.status, fit.epochs, fit.rows, fit.rank, fit.best_epoch) == ("finished", 1, 9, 4, 1)
    assert (fit.r2, fit.residual_sd, fit.loss, fit.schema.na) == (0.75, 0.5, 0.1, ("-999",))
    np.testing.assert_array_equal(fit.stderr, [0.5, 0.25, np.nan, np.inf])
    assert fit.thetas.shape == (2, 4)
    assert fit.validation_losses.dtype == np.float32


def test_real_runs_round_trip(tmp_path):
    X, y = pd.DataFrame({"a": [1, 2, 3, 5.5], "b": 1}), np.array([1, 2, 2, 7.0])
    options = {"epochs": 3, "record": True, "validation": (X, y), "dtype": "float32"}
    with pytest.warns(jaxreg.RankWarning):
        exact = jaxreg.solve(X, y)
    with pytest.raises(jaxreg.DivergenceError) as diverged:
        jaxreg.fit(X, y, learning_rate=1e30, **options)
    for fit in exact, diverged.value.fit, jaxreg.fit(X, y, learning_rate=0.01, **options):
        assert_round_trip(fit, tmp_path / "model.json")


@given(arrays(st.sampled_from([np.float32, np.float64]), (3, 3)), st.floats(), st.text())
def test_any_numbers_and_names_round_trip(tmp_path_factory, numbers, r2, name):
    schema = Schema((Column(name), Column("k", ("a", "b"))), (name,))
    fit = jaxreg.Fit(numbers[0], numbers[1, 0], numbers[2], 2, "finished", r2, 5, schema, numbers)
    assert_round_trip(fit, tmp_path_factory.getbasetemp() / "any.json")


def changed(**fields):
    return json.dumps(json.loads(FORMAT_1.read_text()) | fields)


def theta(*values):
    return {"dtype": "float64", "values": values}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (changed(version=2), "newer jaxreg"),
        (changed(version="1"), "'version' is damaged"),
        (changed(theta=theta(1, 2, 3)), "'theta' is damaged"),
        (changed(theta=theta(1, 2, 3, None)), "'theta' is damaged"),
        (changed(theta=theta(1, 2, 3, "4")), "'theta' is damaged"),
        (changed(theta=theta(1, 2, 3, [4])), "'theta' is damaged"),
        (changed(theta=theta(1, 2, 3, 10**400)), "'theta' is damaged"),
        (changed(stderr=theta(1)), "'stderr' is damaged"),
        (changed(schema=[]), "columns is damaged"),
        (FORMAT_1.read_text()[:200], "cut short"),
        ('{"a": ' + "[" * 100_000, "damaged"),
        ('{"theta": [1, 2]}', "not a jaxreg model"),
        ("x,y\n1,2\n", "not a jaxreg model"),
        ("", "not a jaxreg model"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, content, message):
    (tmp_path / "model.json").write_text(content)
    with pytest.raises(jaxreg.InputError, match=message):
        jaxreg.load(tmp_path / "model.json")


@pytest.mark.parametrize("name", json.loads(FORMAT_1.read_text()))
def test_every_field_is_checked(tmp_path, name):
    lacking = {key: value for key, value in json.loads(changed()).items() if key != name}
    for content in json.dumps(lacking), changed(**{name: [True]}):
        (tmp_path / "model.json").write_text(content)
        with pytest.raises(jaxreg.InputError):
            jaxreg.load(tmp_path / "model.json")


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.json").write_text("earlier")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(jaxreg.InputError, match="No space"):
        jaxreg.load(FORMAT_1).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
