import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recordkit.order import Permutation, shuffled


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
