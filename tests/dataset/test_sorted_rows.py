"""A long epoch is put in order with no list of it. The order is that of sorting the list."""

import hashlib
import tracemalloc
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import recordkit as rk
from recordkit.dataset import rows, tally
from recordkit.dataset.split import view_of
from tests.oracles import VIEWS, ids, labelled


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return [labelled(tmp_path_factory.mktemp("part"), first, 60) for first in (0, 1000)]


@pytest.fixture
def unlisted(monkeypatch):
    monkeypatch.setattr(rows, "MOST_LISTED", 0)
    monkeypatch.setattr(rows, "TERM_ROWS", 13)
    monkeypatch.setattr(tally, "BLOCK_ROWS", 8)


def any_view(random, parts, depth):
    """Return a random nesting of views."""
    if not depth:
        return parts[random.integers(2)][random.integers(30) :: random.choice([1, 1, 3, 17])]
    inner = [any_view(random, parts, random.integers(depth)) for _ in range(random.integers(1, 4))]
    match random.integers(5):
        case 0:
            return inner[0].select(random.integers(0, len(inner[0]), random.integers(1, 50)))
        case 1:
            return inner[0].balance("label")
        case 2:
            return rk.concat([*inner, inner[0]])
    return rk.mix(inner, random.integers(1, 9, len(inner)), int(random.integers(1, 300)))


@pytest.mark.parametrize("seed", range(60))
def test_any_nesting_comes_in_the_order_of_its_sorted_list(parts, unlisted, seed):
    random = np.random.default_rng(seed)
    view = view_of(any_view(random, parts, 4))
    records, edges = random.permutation(len(view)), np.arange(len(view.store) + 1)
    for epoch in 0, 1, 7:
        listed, seen = sorted(view.rows.take(records, epoch).tolist()), Counter()
        numbered = [(seen.update([row]) or seen[row], row) for row in listed]
        in_passes = np.array([row for _, row in sorted(numbered)])
        assert np.array_equal(rows.Sorted(view.rows, True).take(records, epoch), in_passes[records])
        ascending = rows.Sorted(view.rows, False)
        assert np.array_equal(ascending.take(records, epoch), np.array(listed)[records])
        assert np.array_equal(
            ascending.of_epoch(epoch).before(edges), np.searchsorted(listed, edges)
        )


@pytest.mark.parametrize(("compression", "shuffle"), [(None, "stream"), ("gzip", True)])
def test_a_loader_gives_the_same_with_and_without_a_list(
    parts, tmp_path, request, compression, shuffle
):
    view = VIEWS["nested"](labelled(tmp_path, 0, 60, compression=compression), parts[1])
    listed = ids(rk.Loader(view, 7, shuffle=shuffle, lanes=4, epochs=3))
    request.getfixturevalue("unlisted")
    assert ids(rk.Loader(view, 7, shuffle=shuffle, lanes=4, epochs=3)) == listed


def long_mix(a, b, length):
    return rk.concat([rk.mix([a.balance("label"), rk.mix([b, a[::7]])], [2, 1], length), b])


def test_a_long_mix_keeps_the_order_and_the_states_of_release_0_4(parts):
    loader = rk.Loader(long_mix(*parts, 3_000_001), 500, shuffle="stream", seed=4)
    state = {
        "dataset": "608d7e2edd1c4fc7",
        "order": "stream in 96 lanes",
        "order_version": 1,
        "seed": 4,
        "epoch": 2,
        "position": 1999000,
    }
    loader.load_state_dict(state)
    found = np.array(ids(islice(loader, 10)), "<i8")
    assert hashlib.sha256(found).hexdigest()[:16] == "0b5826668e9c5361"


@pytest.mark.parametrize(("compression", "shuffle"), [(None, "stream"), ("gzip", True)])
def test_memory_does_not_grow_with_the_length_of_a_mix(parts, tmp_path, compression, shuffle):
    view = long_mix(labelled(tmp_path, 0, 60, compression=compression), parts[1], 30_000_000)
    tracemalloc.start()
    try:
        next(iter(rk.Loader(view, 32, shuffle=shuffle)))
        assert tracemalloc.get_traced_memory()[1] < len(view)
    finally:
        tracemalloc.stop()
