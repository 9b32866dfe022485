"""shuffle="stream", and reading ahead from a disk."""

import json
import os
import threading
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
import recordkit.tensorflow as rktf
import recordkit.torch as rkt
from recordkit.dataset import shard
from recordkit.dataset.fetch import disk
from recordkit.dataset.split import view_of
from recordkit.loader import read_ahead
from recordkit.loader.orders import stream
from tests.oracles import ROOT, as_lists, check_guarantees, every_kind, examples, flip, ids


@pytest.fixture
def always_cold(monkeypatch):
    """Every read seems to come from the disk, and stretches are short."""
    monkeypatch.setattr(disk, "disk_reads", iter(range(10**9)).__next__)
    monkeypatch.setattr(read_ahead, "STRETCH_BYTES", 40_000)


@pytest.mark.slow
@settings(max_examples=80)
@given(
    count=st.integers(1, 200) | st.just(1500),
    worlds=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    sizes=st.tuples(st.integers(1, 12), st.integers(1, 12)),
    remainder=st.sampled_from(["keep", "drop", "pad"]),
    stop=st.floats(0, 1),
    order=st.sampled_from([("stream", 1), ("stream", 6), ("stream", 96), (True, 96)]),
    window=st.sampled_from([1, 300, 250_000]),
    step=st.sampled_from([1, 1, 3]),
)
def test_the_guarantees_hold_from_a_cold_disk(
    numbered, always_cold, monkeypatch, count, worlds, sizes, remainder, stop, order, window, step
):
    monkeypatch.setattr(stream, "WINDOW_BYTES", window)
    split = numbered(count, shards=3)[::step]
    check_guarantees(rk.Loader, split, worlds, sizes, remainder, stop, *order)


@pytest.mark.parametrize("shuffle", [True, "stream"])
@pytest.mark.parametrize("foreign", [False, True])
def test_every_kind_of_field_reads_the_same_cold(tmp_path, always_cold, shuffle, foreign):
    split = rk.convert(every_kind(400), tmp_path, split="train=1", shards=3)["train"]
    stored = {record["id"][0]: record["blob"][0] for record in examples(split.files)}
    split = rk.open(split.files)["train"] if foreign else split
    places = np.argsort(ids(rk.Loader(split, 400)))
    batches = list(rk.Loader(split, 16, shuffle=shuffle, lanes=4))
    assert sorted(ids(batches)) == list(range(400))
    for batch in batches:
        assert list(batch["blob"]) == [stored[i] for i in batch["id"]]
        warm = split[places[batch["id"]]]
        assert {n: as_lists(c) for n, c in batch.items()} == {
            n: as_lists(c) for n, c in warm.items()
        }


def test_every_framework_gives_the_same_stream(numbered):
    split, options = numbered(3000, shards=3), {"shuffle": "stream", "lanes": 8}
    options |= {"rank": 1, "world_size": 4}
    expected = ids(rk.Loader(split, 32, **options))
    assert ids(rktf.load(split, 32, **options)) == ids(rkt.load(split, 32, **options)) == expected


def test_the_order_is_pinned_since_states_depend_on_it():
    saved = json.loads((ROOT / "tests/golden/v1/fixed-stream-state.json").read_text())
    split = rk.open(ROOT / "tests/golden/v1/fixed")["train"]
    (loader := rk.Loader(split, 2, shuffle="stream", lanes=2, seed=7)).load_state_dict(
        saved["state"]
    )
    assert [ids(loader), ids(loader)] == saved["epochs"]


def test_whole_chunks_are_pinned_too(numbered):
    order = ids(rk.Loader(numbered(100_000), 4096, shuffle="stream", lanes=3, seed=7))
    assert order[::12_345] == [28357, 31930, 53584, 58050, 3954, 6227, 44235, 49387, 51926]


def test_a_sorted_split_is_mixed_and_each_epoch_differs(numbered, monkeypatch):
    monkeypatch.setattr(stream, "WINDOW_BYTES", 1000)
    loader = rk.Loader(numbered(100_000), 192, shuffle="stream", remainder="drop")
    first, second = (np.array(ids(loader)).reshape(-1, 192) for _ in range(2))
    counts = np.stack([np.bincount(batch // 10_000, minlength=10) for batch in first])
    assert counts.min() >= 14 and counts.max() <= 24
    neighbours = [{tuple(pair) for pair in np.sort(e).reshape(-1, 2)} for e in (first, second)]
    assert len(neighbours[0] & neighbours[1]) < 0.1 * len(neighbours[0])


def test_what_cannot_stream_is_refused_with_the_remedy(numbered):
    with pytest.raises(rk.InputError, match=r"tfrecord.gz is compressed.*convert tfrecord"):
        rk.Loader(numbered(9, compression="gzip"), 2, shuffle="stream")
    with pytest.raises(rk.InputError, match="engine='indexed'"):
        rktf.load(split := numbered(9), 2, shuffle="stream", engine="graph")
    for lanes in 0, 10**6:
        with pytest.raises(rk.InputError, match="lanes"):
            rk.Loader(split, 2, shuffle="stream", lanes=lanes)
    state = rk.Loader(split, 2, shuffle="stream").state_dict()
    for options in {"shuffle": True}, {"shuffle": "stream", "lanes": 8}:
        with pytest.raises(rk.InputError, match="'stream in 96 lanes'"):
            rk.Loader(split, 2, **options).load_state_dict(state)


def test_advice_is_given_once(numbered, tmp_path, caplog):
    shuffled = rk.convert({"id": np.arange(99)}, tmp_path, split="train=1")["train"]
    for split, options, advice in [
        (shuffled, {"shuffle": "stream", "world_size": 4}, None),
        (shuffled, {"shuffle": "stream", "world_size": 5}, "pass lanes=100"),
        (numbered(99), {"shuffle": "stream"}, "--no-shuffle"),
        (shuffled, {"shuffle": "streem"}, "taken as True"),
    ]:
        caplog.clear()
        loader = rkt.load(split, 4, rank=0, **options)
        list(loader), list(loader)
        assert [advice in record.message for record in caplog.records] == [True] * bool(advice)


@pytest.mark.parametrize("source", [{"x": np.zeros((900, 50), "u1")}, every_kind(900)])
def test_damage_is_named_when_reading_cold(tmp_path, always_cold, source):
    split = rk.convert(source, tmp_path, split="train=1", shards=3)["train"]
    flip(split.files[1], 20)
    with pytest.raises(rk.DamagedDatasetError, match=r"00001-of-00003.tfrecord: record 0: its"):
        list(rk.Loader(split, 8, shuffle="stream"))


@pytest.mark.slow
def test_large_records_do_not_swell_what_is_read_ahead(tmp_path, always_cold, monkeypatch):
    blobs = [bytes([n % 256]) * (100_000 if 500 <= n < 540 else 9) for n in range(4000)]
    records = rk.sources.Records({"id": n, "blob": blob} for n, blob in enumerate(blobs))
    split = rk.convert(records, tmp_path, split="train=1", shuffle=False)["train"]
    monkeypatch.setattr(stream, "WINDOW_BYTES", 10_000)
    load, ahead = disk.DiskFetcher.load, []

    def watched(self, rows, limits):
        loaded = load(self, rows, limits)
        ahead.append(sum(len(each.frames.values) for each in loaded))
        return loaded

    monkeypatch.setattr(disk.DiskFetcher, "load", watched)
    monkeypatch.setattr("recordkit.loader.pipeline._BLOCK_RECORDS", 8)
    batches = list(rk.Loader(split, 8, shuffle="stream", lanes=1))
    assert all(
        blobs[i] == blob for b in batches for i, blob in zip(b["id"], b["blob"], strict=True)
    )
    assert sorted(ids(batches)) == list(range(4000)) and max(ahead) < 200_000


@pytest.mark.syncs
def test_a_cold_shuffle_reads_little_more_than_its_records(tmp_path):
    split = rk.convert({"x": np.zeros((500_000, 160), "u1")}, tmp_path, split="train=1")["train"]
    for file in split.files:
        with open(file, "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def bytes_read():
        with open("/proc/self/io") as counts:
            return int(counts.read().split("read_bytes:")[1].split()[0])

    before = bytes_read()
    next(iter(rk.Loader(split, 512, shuffle=True)))
    if not (read := bytes_read() - before):
        pytest.skip("this file system does not leave memory, or does not count its reads")
    assert read < 512 * 40_000


def test_files_in_memory_are_read_from_their_maps(numbered, monkeypatch):
    loader = rk.Loader(split := numbered(100_000), 256, shuffle=True)
    list(loader)
    assert not view_of(split).store.range_fetcher.may_be_cold
    monkeypatch.delattr(shard.Shard, "read_spans")
    assert len(ids(loader)) == 100_000


def test_a_break_leaves_no_thread(numbered, always_cold):
    before = set(threading.enumerate())
    list(islice(rk.Loader(numbered(50_000), 8, shuffle="stream"), 3))
    for thread in set(threading.enumerate()) - before:
        thread.join(2)
        assert not thread.is_alive()
