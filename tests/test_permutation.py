import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordkit.permutation import Permutation, shuffled


@given(
    st.integers(1, 20_000) | st.sampled_from([4096, 4097, 8191, 8192, 8193]), st.integers(0, 2**70)
)
def test_is_a_bijection_with_an_inverse(length, seed):
    order = Permutation(length, seed)
    rows = order.apply(np.arange(length))
    assert np.array_equal(np.sort(rows), np.arange(length))
    assert np.array_equal(order.apply(rows, inverse=True), np.arange(length))


def test_needs_no_list_of_a_billion_rows():
    order = Permutation(10**9 + 7, 0)
    rows = order.apply(np.arange(100_000))
    assert len(set(rows.tolist())) == 100_000
    assert np.bincount(rows // 10**8)[:10].min() > 9_500


def test_neighbouring_seeds_and_epochs_share_no_order():
    orders = {tuple(shuffled(50, seed, epoch)) for seed in range(12) for epoch in range(12)}
    assert len(orders) == 144


def test_golden_orders():
    """Shards and saved states depend on these. They may never change."""
    assert shuffled(10, "read", 0, 0).tolist() == [8, 7, 4, 2, 1, 9, 3, 6, 5, 0]
    assert shuffled(60_000, "write", 7)[:6].tolist() == [27076, 30143, 17608, 6652, 55440, 57940]
    assert Permutation(10**9, "read", 1, 2).apply(np.array([0, 1, 10**9 - 1])).tolist() == [
        565765605,
        169287463,
        486638045,
    ]


def within_chance(counts):
    """Chi-squared against equal counts, to five deviations on either side."""
    statistic = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    return abs(statistic - (counts.size - 1)) < 5 * np.sqrt(2 * (counts.size - 1))


@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_every_order_of_a_few_rows_is_equally_likely(length):
    orders = np.array([shuffled(length, "read", 0, epoch) for epoch in range(6000)])
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == math.factorial(length)
    assert within_chance(counts)


@pytest.mark.parametrize("length", [100, 4097, 5000, 65_537])
def test_rows_are_independent_of_position_and_of_their_neighbours(length):
    orders = np.array([shuffled(length, "read", seed, 0) for seed in range(40)])
    positions = np.broadcast_to(np.arange(length), orders.shape)
    for a, b in [
        (orders, positions),
        (orders[1:], orders[:-1]),
        *((orders[:, lag:], orders[:, :-lag]) for lag in (1, 2, 64)),
    ]:
        for bins in (lambda rows: rows * 4 // length), (lambda rows: rows % 4):
            table = np.bincount((bins(a) * 4 + bins(b)).ravel(), minlength=16).reshape(4, 4)
            expected = np.outer(table.sum(1), table.sum(0)) / table.sum()
            assert (
                (table - expected) ** 2 / expected
            ).sum() < 45  # Nine degrees: once in a million.
