import jax
import numpy as np
import pytest
import scipy.stats

from jaxreg.core.shuffle import visiting_order


def orders(count, epochs, replace=False):
    order = jax.vmap(lambda epoch: visiting_order(count, 0, epoch, True, replace))
    return np.asarray(order(np.arange(epochs)))


@pytest.mark.parametrize("count", [1, 2, 97, 1024])
def test_every_row_is_visited_once(count):
    assert (np.sort(orders(count, 5)) == np.arange(count)).all()


def test_all_permutations_are_equally_likely():
    counts = np.unique(orders(4, 24_000), axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


def test_neighbours_and_epochs_are_unrelated():
    first, second = orders(100_000, 2)
    for a, b in [(first, second), (first[1:], first[:-1]), (first, np.arange(100_000))]:
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.015


def test_replacement_leaves_out_one_row_in_e():
    assert len(np.unique(orders(100_000, 1, replace=True))) == pytest.approx(63_212, abs=500)
