"""Streams give the results of arrays, in as few passes as the options allow."""

import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxreg
from jaxreg.data import spool, streams
from jaxreg.training import plan, streaming
from tests.oracles import problem

X, y = problem(500)
WEIGHTS = np.arange(500.0) % 5


class Chunks:
    def __init__(self, *arrays, cuts=(1, 1, 40, 333)):
        self.pieces, self.passes = [np.split(array, cuts) for array in arrays], 0

    def __iter__(self):
        self.passes += 1
        return zip(*self.pieces, strict=True)


@pytest.fixture(autouse=True)
def _nothing_fits_in_memory(monkeypatch):
    monkeypatch.setattr(plan, "MOST_BYTES_LOADED", 0)
    monkeypatch.setattr(streaming, "CHUNK_NUMBERS", 600)
    monkeypatch.setattr(streams, "_SMALL_CHUNK", 1)


@given(st.lists(st.integers(0, 500), max_size=9).map(sorted), st.booleans())
def test_any_chunking_gives_the_same_fit(cuts, weighted):
    arrays = (X + 1e8, y, WEIGHTS * (np.arange(500) > 99)) if weighted else (X + 1e8, y)
    expected = jaxreg.solve(*arrays[:2], weights=arrays[2] if weighted else None)
    np.testing.assert_allclose(
        jaxreg.fit(iter(Chunks(*arrays, cuts=cuts))).theta, expected.theta, 1e-12
    )
    np.testing.assert_allclose(
        jaxreg.solve(Chunks(*arrays, cuts=cuts)).stderr, expected.stderr, 1e-12
    )


@pytest.mark.parametrize(
    ("options", "passes"),
    [
        ({}, 1),
        ({"optimizer": optax.adam, "learning_rate": 0.1, "epochs": 20}, 1),
        ({"learning_rate": 0.01, "momentum": 0.5, "epochs": 3, "batch_size": 7}, 2),
        ({"epochs": 3, "batch_size": 7, "l2": 0.1}, 2),
        ({"loss": jaxreg.huber(0.2), "epochs": 3}, 2),
    ],
)
def test_streams_and_memory_maps_match_arrays(options, passes, tmp_path):
    options = options | {"shuffle": False, "validation": (X[:9], y[:9])}
    expected = jaxreg.fit(X, y, weights=WEIGHTS, **options)
    chunks = Chunks(X, y, WEIGHTS)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for fit in (jaxreg.fit(chunks, **options), jaxreg.fit(mapped, y, weights=WEIGHTS, **options)):
        for name in ("theta", "losses", "validation_losses", "r2"):
            np.testing.assert_allclose(getattr(fit, name), getattr(expected, name), 1e-9)
    assert chunks.passes == passes


def test_a_generator_may_reuse_its_buffer(monkeypatch):
    monkeypatch.undo()

    def refilled():
        buffer = np.empty((10, 3))
        for start in range(0, 500, 10):
            buffer[:] = X[start : start + 10]
            yield buffer, y[start : start + 10]

    np.testing.assert_allclose(jaxreg.fit(refilled()).theta, jaxreg.fit(X, y).theta, 1e-12)


def test_a_sorted_stream_trains_as_well_as_a_shuffled_one(monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_NUMBERS", 20_000)
    X, y = problem(40_000, noise=1)
    best, order = jaxreg.solve(X, y).loss, np.argsort(y)
    options = {"grid": {"seed": range(6)}, "learning_rate": 0.005, "batch_size": 16, "epochs": 1}
    streamed = jaxreg.sweep(Chunks(X[order], y[order]), **options).loss.mean()
    assert streamed - best < 2 * (jaxreg.sweep(X, y, **options).loss.mean() - best)


@given(st.integers(1, 30_000), st.integers(50, 5_000))
def test_the_shuffle_of_a_file_visits_every_row_once(count, chunk_rows):
    chunks = list(spool.shuffled(count, chunk_rows, np.random.default_rng(0)))
    np.testing.assert_array_equal(np.sort(np.concatenate(chunks)), np.arange(count))
    assert {len(chunk) for chunk in chunks[:-1]} <= {chunk_rows}


def test_a_stream_that_diverges_suggests_a_rate():
    with pytest.raises(jaxreg.DivergenceError) as caught:
        jaxreg.fit(Chunks(X, y), learning_rate=2, batch_size=4, epochs=2)
    fit = jaxreg.fit(Chunks(X, y), learning_rate=caught.value.learning_rate, batch_size=4, epochs=2)
    assert fit.loss < 0.2


@pytest.mark.parametrize("options", [{}, {"batch_size": 50}])
def test_a_category_first_seen_in_a_late_file(tmp_path, options):
    towns = np.repeat(["Oslo", "Rome", "Bern"], [200, 200, 100])
    frame = pd.DataFrame({"town": towns, "x": X[:, 0], "y": y})
    frame[:400].to_csv(tmp_path / "a.csv", index=False)
    frame[400:].to_csv(tmp_path / "b.csv", index=False)
    fit = jaxreg.fit(jaxreg.read_table([tmp_path / "a.csv", tmp_path / "b.csv"]), **options)
    expected = jaxreg.solve(np.c_[towns == "Oslo", towns == "Rome", X[:, 0]], y)
    assert fit.feature_names == ["town=Oslo", "town=Rome", "x"]
    np.testing.assert_allclose(fit.theta, expected.theta, 1e-4 if options else 1e-11)


def test_a_one_shot_generator_is_refused_before_it_is_read():
    generator = iter(Chunks(X, y))
    with pytest.raises(jaxreg.InputError, match="only once"):
        jaxreg.fit(generator, batch_size=8)
    assert jaxreg.fit(generator).rows == 500
    with pytest.raises(jaxreg.InputError, match="used up"):
        jaxreg.fit(generator)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ((X[:, :2], y), "Chunk 1 has"),
        ((X, y, WEIGHTS), "Chunk 1 has"),
        ((X, y[:5]), "In chunk 1"),
        ((X, y * np.nan), "NaN at row 500"),
    ],
)
def test_bad_chunks(second, message):
    with pytest.raises(jaxreg.InputError, match=message):
        jaxreg.fit([(X, y), second])
