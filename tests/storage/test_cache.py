"""Reading datasets at URLs."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
import recordkit.tensorflow as rktf
from recordkit.dataset.rows import Stepped
from recordkit.dataset.view import View
from recordkit.demo import data
from recordkit.loader.options import LoaderOptions
from recordkit.loader.orders.grouped import GroupedOrder
from tests.oracles import as_lists, every_kind, flip, ids, run_python

SIZE = 24 * 104_200  # Of the shards of `large`, roughly.


@pytest.fixture
def large(s3, tmp_path, monkeypatch):
    """A split of 24 shards, of which the cache holds nine."""
    arrays = {"id": np.arange(2400), "x": np.zeros((2400, 984), "u1")}
    rk.convert(arrays, tmp_path / "large", split="train=1", shuffle=False, shards=24)
    monkeypatch.setenv("RECORDKIT_CACHE_SIZE", "1MB")
    return rk.open(s3.put(tmp_path / "large", "large"))["train"]


def downloaded(s3):
    return sum(r.size for r in s3.gate.log if r.method == "GET" and ".tfrecord" in r.path)


def copies(s3):
    return list((s3.cache / "shards").glob("*-*"))


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_url_gives_the_local_batches_and_is_fetched_once(s3, tmp_path, compression):
    local = rk.convert(every_kind(), tmp_path, shards=3, compression=compression)["train"]
    url = s3.put(tmp_path, "made")
    expected = [{n: as_lists(c) for n, c in b.items()} for b in rk.Loader(local, 8, shuffle=True)]
    for load in rk.Loader, rktf.load:
        batches = load(rk.open(url)["train"], 8, shuffle=True)
        assert [{n: as_lists(c) for n, c in b.items()} for b in batches] == expected
    assert downloaded(s3) == sum(map(os.path.getsize, local.files))


@pytest.mark.slow
def test_the_commands_print_what_they_print_locally(s3, cli, tmp_path):
    rk.convert(every_kind(), tmp_path / "made", shards=3)
    url = s3.put(tmp_path / "made", "made")
    for command in "info", "head", "verify":
        assert cli(command, url, "--json") == cli(command, tmp_path / "made", "--json")
        foreign = cli(command, f"{url}/*.tfrecord", "--json")
        assert foreign == cli(command, tmp_path / "made/*.tfrecord", "--json") and foreign[0] == 0
    assert cli("report", url, "-o", tmp_path / "report.html")[0] == 0
    assert cli("repair", url, "-o", f"{s3.url}/saved")[1].startswith("Nothing was lost")


def test_opening_takes_no_request_for_each_shard(s3, large):
    assert len(s3.gate.log) < 15
    s3.gate.refuse = lambda request: 403 if request.method == "LIST" else None
    assert rk.open(f"{s3.url}/large")["train"][99]["id"] == 99


@pytest.mark.slow
def test_pytorch_workers_read_a_url_after_a_fork(s3, large):
    script = """
import sys, recordkit as rk, recordkit.torch as rkt
batches = rkt.load(rk.open(sys.argv[1])["train"], 16, shuffle=True, x="id", num_workers=2)
print(*(int(n) for batch in batches for n in batch))
"""
    printed = run_python("-c", script, f"{s3.url}/large")
    assert [*map(int, printed.split())] == ids(rk.Loader(large, 16, shuffle=True))


@pytest.mark.slow
@pytest.mark.parametrize("load", [rk.Loader, rktf.load])
def test_a_split_larger_than_the_cache_is_read_about_once_an_epoch(s3, large, load):
    batches = load(large, 16, shuffle=True)
    first, second = ids(batches), ids(batches)
    assert sorted(first) == sorted(second) == list(range(2400)) and first != second
    assert downloaded(s3) <= 2.1 * SIZE
    assert sum(path.stat().st_size for path in copies(s3)) <= 1_000_000
    assert [len({n // 100 for n in first[at : at + 300]}) for at in range(0, 2400, 300)] == [3] * 8
    with open("/proc/self/maps") as maps:  # An evicted copy that stayed mapped would keep its room.
        assert sum(str(s3.cache) in line for line in maps) <= 10


def test_a_state_resumes_only_with_the_same_groups(large, monkeypatch, caplog):
    loader = rk.Loader(large, 16, shuffle=True)
    assert caplog.text.count("Pass shuffle='stream'") == 1
    whole, state = ids(loader), loader.state_dict(batches=40)
    (resumed := rk.Loader(large, 50, shuffle=True)).load_state_dict(json.loads(json.dumps(state)))
    assert ids(resumed) == whole[640:]
    monkeypatch.setenv("RECORDKIT_CACHE_SIZE", "2MB")
    with pytest.raises(rk.InputError, match="RECORDKIT_CACHE_SIZE"):
        rk.Loader(large, 16, shuffle=True).load_state_dict(state)


def grouped(starts, rows, group, seed, epoch):
    order = GroupedOrder(
        View(SimpleNamespace(starts=starts), Stepped(rows)), LoaderOptions(1, seed=seed)
    )
    order._group, order._edges = group, order._find_edges
    return order.records(epoch, np.arange(len(rows))).tolist()


@given(st.lists(st.integers(1, 40), min_size=1), st.slices(99), st.integers(1, 5))
def test_the_grouped_order_visits_each_row_once(sizes, part, group):
    rows = range(sum(sizes))[part.start : part.stop : abs(part.step or 1)]
    assert sorted(grouped(np.cumsum([0, *sizes]), rows, group, 0, 0)) == list(range(len(rows)))


def test_the_grouped_order_is_pinned_since_states_depend_on_it():
    order = grouped(np.arange(0, 13, 3), range(12), 2, 7, 1)
    assert order == [9, 2, 11, 1, 0, 10, 4, 3, 5, 6, 7, 8]


@pytest.mark.slow
@pytest.mark.parametrize(("cap", "most"), [("1MB", 3.1), ("10MB", 1)])
def test_processes_share_the_cache(s3, large, monkeypatch, cap, most):
    monkeypatch.setenv("RECORDKIT_CACHE_SIZE", cap)
    loaders = [rk.Loader(large, 16, shuffle=True, rank=rank, world_size=3) for rank in range(3)]
    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        assert sorted(n for part in pool.map(ids, loaders) for n in part) == list(range(2400))
    assert downloaded(s3) <= most * SIZE


def test_a_damaged_copy_is_fetched_again_and_a_damaged_object_is_named(s3, large, tmp_path):
    assert next(iter(large[5:6]))["id"] == 5
    (copy,) = copies(s3)
    flip(copy, 5500)
    copy.with_name("left-by-a-dead-process.part").write_bytes(bytes(999_999))
    assert next(iter(rk.open(f"{s3.url}/large")["train"][5:6]))["id"] == 5
    assert copies(s3) == [copy]
    flip(file := tmp_path / "large/train-00007-of-00024.tfrecord", 99)
    s3.files.put_file(str(file), large.files[7])
    with pytest.raises(rk.DamagedDatasetError, match=r"s3://.*00007-of-00024.tfrecord: .*checksum"):
        list(large[750:751])
    s3.files.rm_file(large.files[7])
    with pytest.raises(
        rk.DamagedDatasetError, match=r"00007-of-00024.tfrecord: the shard is missing"
    ):
        rk.open(f"{s3.url}/large")


def test_a_shard_larger_than_the_cache_is_refused(large, monkeypatch):
    monkeypatch.setenv("RECORDKIT_CACHE_SIZE", "50kB")
    with pytest.raises(rk.InputError, match="Raise RECORDKIT_CACHE_SIZE"):
        list(large)


@pytest.mark.slow
def test_the_trainer_runs_from_a_url_as_it_does_locally(s3, cli, tmp_path):
    data.write_digits(tmp_path / "raw", 1000, 200)
    rk.convert(rk.sources.Mnist(tmp_path / "raw"), tmp_path / "digits")
    scores = []
    for run, dataset in ("a", tmp_path / "digits"), ("b", s3.put(tmp_path / "digits", "digits")):
        assert cli("train", dataset, "-o", tmp_path / run, "--max-steps", 300)[0] == 0
        scores.append(json.loads(cli("evaluate", tmp_path / run, "--json")[1]))
    assert scores[0] == scores[1] and scores[0]["accuracy"] > 0.5
