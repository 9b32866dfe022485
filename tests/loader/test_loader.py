import json
import os
from itertools import islice

import numpy as np
import pytest

import recordkit as rk
from tests.oracles import flip, ids


def test_each_iteration_is_the_next_epoch(numbered):
    split = numbered(50, shards=3)
    loader = rk.Loader(split, 8, shuffle=True)
    epochs = [ids(loader) for _ in range(3)]
    assert len(loader) == 7
    assert all(sorted(epoch) == list(range(50)) for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 3
    assert ids(rk.Loader(split, 5, shuffle=True, epochs=3)) == [i for e in epochs for i in e]
    assert ids(islice(rk.Loader(split, 25, shuffle=True, epochs=None), 4, 6)) == epochs[2]
    ids(islice(abandoned := rk.Loader(split, 8, shuffle=True), 2))
    assert ids(abandoned) == epochs[1]


@pytest.mark.parametrize("stop", range(9))
def test_a_state_gives_the_rest_of_the_iteration(numbered, stop):
    split = numbered(30)
    loader, restored = (rk.Loader(split, 8, shuffle=True, epochs=2) for _ in range(2))
    whole = ids(rk.Loader(split, 8, shuffle=True, epochs=4))
    seen = ids(islice(running := iter(loader), stop))
    restored.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert len(restored) == 8 - stop
    assert seen + ids(restored) == seen + ids(running) == whole[:60]
    assert ids(restored) == whole[60:]


def test_a_state_after_the_loop_starts_the_next_epoch(numbered):
    loader, restored = (rk.Loader(numbered(30), 8, shuffle=True) for _ in range(2))
    list(loader)
    assert loader.state_dict() == restored.state_dict(batches=4)
    restored.load_state_dict(loader.state_dict())
    assert ids(restored) == ids(loader)


def test_a_state_that_means_something_else_is_refused(numbered):
    split = numbered(30)
    state = rk.Loader(split, 8, shuffle=True, seed=1).state_dict()
    for loader, saved, cause in [
        (rk.Loader(numbered(31), 8, shuffle=True, seed=1), state, "with dataset"),
        (rk.Loader(split[1:], 8, shuffle=True, seed=1), state, "with dataset"),
        (rk.Loader(split, 8, shuffle=True, seed=2), state, "seed 1, and this loader has 2"),
        (rk.Loader(split, 8), state, "order 'exact'"),
        (
            rk.Loader(split, 8, shuffle=True, seed=1),
            state | {"order_version": 9},
            "order_version 9",
        ),
        (rk.Loader(split, 8), {}, "not a loader's state"),
    ]:
        with pytest.raises(rk.InputError, match=cause):
            loader.load_state_dict(saved)


def test_bits_come_unpacked_or_packed(tmp_path):
    grids = np.random.default_rng(0).integers(0, 2, (9, 40, 40, 50), "u1")
    source = rk.sources.Arrays({"id": np.arange(9), "grid": grids}, bits="grid")
    split = rk.convert(source, tmp_path, split="train=1", shuffle=False)["train"]
    assert np.array_equal(np.concatenate([b["grid"] for b in rk.Loader(split, 7)]), grids)
    (packed,) = rk.Loader(split, 9, unpack=False, fields=["grid"])
    assert list(packed) == ["grid"]
    assert np.array_equal(packed["grid"], np.packbits(grids.reshape(9, -1), axis=1))


@pytest.mark.parametrize("offset", [0, 9, 20, 30_000, -1])
def test_large_records_read_right_and_a_flip_anywhere_in_one_is_named(tmp_path, offset):
    arrays = {
        "id": np.arange(60),
        "x": np.random.default_rng(0).integers(0, 256, (60, 40_000), "u1"),
    }
    split = rk.convert(arrays, tmp_path, split="train=1", shuffle=False, shards=20)["train"]
    for batch in rk.Loader(split, 32, shuffle=True):
        assert np.array_equal(batch["x"], arrays["x"][batch["id"]])
    size = os.path.getsize(split.files[7]) // 3
    flip(split.files[7], size + offset % size)
    with pytest.raises(rk.DamagedDatasetError, match=r"00007-of-00020.tfrecord: record 1: its"):
        list(rk.Loader(split, 32))
