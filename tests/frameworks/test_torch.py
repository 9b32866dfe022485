import gc
import json
import multiprocessing
from functools import partial
from itertools import islice
from multiprocessing.process import BaseProcess

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
import recordkit.torch as rkt
from tests.oracles import as_lists, check_guarantees, every_kind, flip, ids, run_python, run_ranks

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


@pytest.mark.slow
@settings(max_examples=15)
@given(
    count=st.integers(10, 90),
    shards=st.integers(1, 3),
    workers=st.integers(0, 3),
    worlds=st.tuples(st.integers(1, 2), st.integers(1, 3)),
    sizes=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    remainder=st.sampled_from(["keep", "drop", "pad"]),
    stop=st.floats(0, 1),
)
def test_the_guarantees_hold_for_any_workers(
    numbered, monkeypatch, count, shards, workers, worlds, sizes, remainder, stop
):
    monkeypatch.setattr("recordkit.loader.pipeline._BLOCK_RECORDS", 10)
    load = partial(rkt.load, num_workers=workers)
    check_guarantees(load, numbered(count, shards=shards), worlds, sizes, remainder, stop)


def test_persistent_workers_get_a_new_order_each_epoch(numbered):
    split = numbered(100)
    loader, plain = (
        rkt.load(split, 8, shuffle=True, num_workers=2),
        rk.Loader(split, 8, shuffle=True),
    )
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert loader.persistent_workers
    next(iter(loader)), next(iter(plain))
    assert [ids(loader) for _ in range(3)] == [ids(plain) for _ in range(3)]


@pytest.mark.parametrize("workers", [0, 1])
def test_every_kind_of_field_equals_the_loaders(tmp_path, workers):
    split = rk.convert(every_kind(), tmp_path)["train"]
    for ours, plain in zip(
        rkt.load(split, 16, num_workers=workers), rk.Loader(split, 16), strict=True
    ):
        assert ours.pop("text") == plain.pop("text").tolist()
        assert ours["grid"].dtype == torch.float32
        for name in plain.keys() - {"blob", "pair", "note"}:
            assert as_lists(ours[name]) == as_lists(plain[name])


def test_a_workers_error_names_the_record(numbered):
    split = numbered(10)
    flip(split.files[0], 20)
    with pytest.raises(rk.DamagedDatasetError, match="tfrecord: record 0"):
        list(rkt.load(split, 4, num_workers=1))


def test_a_split_is_a_map_style_dataset_with_batched_reads(numbered, monkeypatch):
    split = numbered(50, shards=2)
    monkeypatch.setattr(rk.Split, "__getitem__", None)
    assert sorted(ids(torch.utils.data.DataLoader(split, 8, shuffle=True))) == list(range(50))


@pytest.mark.parametrize("shape", [(8,), (3, 7), (5, 5, 5)])
def test_unpack_bits_equals_numpy(shape):
    bits = np.random.default_rng(0).integers(0, 2, (4, *shape), "u1")
    found = rkt.unpack_bits(torch.from_numpy(np.packbits(bits.reshape(4, -1), axis=1)), shape)
    assert (found.dtype, found.tolist()) == (torch.float32, bits.tolist())


@pytest.mark.slow
def test_two_gloo_processes_share_an_epoch(numbered, tmp_path):
    script = """
import sys, torch, recordkit as rk, recordkit.torch as rkt
rank, path, store = int(sys.argv[1]), *sys.argv[2:]
torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
seen = []
for batch in rkt.load(rk.open(path)["train"], 8, shuffle=True, num_workers=1):
    torch.distributed.all_reduce(torch.ones(1))  # A rank that ran short would hang the other here.
    seen += batch["id"].tolist()
print(seen)
torch.distributed.destroy_process_group()
"""
    folder = numbered(33).files[0].rpartition("/")[0]
    first, second = map(json.loads, run_ranks(script, folder, tmp_path / "store"))
    assert sorted(first + second) == list(range(33))
    assert (len(first), len(second)) == (17, 16)


@pytest.mark.slow
def test_spawned_workers(numbered):
    script = """
import sys, multiprocessing, recordkit as rk, recordkit.torch as rkt
multiprocessing.set_start_method("spawn")
print([int(i) for x in rkt.load(rk.open(sys.argv[1])["train"], 4, x="id", num_workers=1) for i in x])
"""
    printed = run_python("-c", script, numbered(9).files[0].rpartition("/")[0])
    assert json.loads(printed) == list(range(9))


def test_lists_are_padded_as_tensors(tmp_path):
    rows = [{"tokens": tokens} for tokens in ([5, 6, 7], [8])]
    split = rk.convert(rk.sources.Records(rows), tmp_path, split="train=1", shuffle=False)["train"]
    padded = next(iter(rkt.load(split, 2)))["tokens"].pad(-1)
    assert torch.equal(padded, torch.tensor([[5, 6, 7], [8, -1, -1]]))


@pytest.mark.parametrize("workers", [0, 1])
def test_lists_of_tensors_keep_every_method_and_move(tmp_path, monkeypatch, workers):
    rows = [{"tokens": list(range(n % 4)), "words": ["w"] * (n % 3)} for n in range(8)]
    split = rk.convert(rk.sources.Records(rows), tmp_path, split="train=1", shuffle=False)["train"]
    _, batch = rkt.load(split, 4, num_workers=workers)
    tokens, words = batch["tokens"], batch["words"]
    for index in [3, 1], torch.tensor([3, 1]), slice(3, 0, -2):
        assert tokens[index].to("cpu").pad(-1).tolist() == [[0, 1, 2], [0, -1, -1]]
    tokens.copy().values.zero_()
    assert [row.tolist() for row in tokens] == [row["tokens"] for row in rows[4:]]
    moved = tokens.to("meta", non_blocking=True)
    assert (moved.values.is_meta, moved.offsets.is_meta, len(moved)) == (True, True, 4)
    assert not tokens.values.is_meta
    assert tokens.to(torch.float16).offsets.dtype == torch.int64
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.to("meta"))  # No GPU.
    pinned = torch.utils.data._utils.pin_memory.pin_memory(batch)
    assert (pinned["tokens"].values.is_meta, pinned["tokens"].offsets.is_meta) == (True, True)
    for text in words.to("meta"), pinned["words"]:
        assert [list(row) for row in text] == [row["words"] for row in rows[4:]]


def test_a_batch_that_is_interrupted_on_its_way_to_tensors_is_not_counted(numbered, monkeypatch):
    def interrupt(array):
        raise KeyboardInterrupt

    batches = iter(loader := rkt.load(numbered(40), 8))
    next(batches)
    monkeypatch.setattr("recordkit.torch.loader.as_tensors", lambda batch, _: interrupt(batch))
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert loader.state_dict()["position"] == 8


@pytest.mark.slow
@pytest.mark.parametrize("batches", [3, 99])
def test_workers_of_a_loader_in_a_cycle_stop_by_themselves(numbered, batches, monkeypatch):
    killed, terminate = [], BaseProcess.terminate
    monkeypatch.setattr(BaseProcess, "terminate", lambda p: killed.append(p) or terminate(p))
    before = {*multiprocessing.active_children()}
    loader = rkt.load(numbered(60_000), 10_000, num_workers=2)
    cycle = [loader, iteration := iter(loader), [*islice(iteration, batches)]]
    cycle.append(cycle)
    workers = {*multiprocessing.active_children()} - before
    del loader, iteration, cycle
    gc.collect()
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert not {*killed} & workers
