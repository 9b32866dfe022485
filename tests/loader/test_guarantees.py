"""Each record once, equal steps and exact resume, for any division of the work."""

import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from itertools import islice

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit.dataset.fetch import gzip
from recordkit.dataset.split import view_of
from tests.oracles import check_guarantees, ids, run_python


@pytest.mark.slow
@settings(max_examples=200)
@given(
    count=st.integers(1, 90) | st.just(5000),
    shards=st.integers(1, 5),
    worlds=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    sizes=st.tuples(st.integers(1, 12), st.integers(1, 12)),
    remainder=st.sampled_from(["keep", "drop", "pad"]),
    stop=st.floats(0, 1),
    compression=st.sampled_from([None, "gzip"]),
)
@example(
    count=9, shards=1, worlds=(4, 4), sizes=(2, 2), remainder="keep", stop=0.5, compression=None
)
def test_the_guarantees_hold(numbered, count, shards, worlds, sizes, remainder, stop, compression):
    split = numbered(count, shards=shards, compression=compression)
    check_guarantees(rk.Loader, split, worlds, sizes, remainder, stop)


@pytest.mark.parametrize("shards", [1, 3, 40])
@pytest.mark.parametrize("part", [slice(None), slice(37, 900, 3)])
def test_gzip_streams_through_windows(numbered, monkeypatch, shards, part):
    monkeypatch.setattr(gzip, "WINDOW_BYTES", 5_000)
    split = numbered(1000, shards=shards, compression="gzip")[part]
    loader = rk.Loader(split, 16, shuffle=True)
    first, second = ids(loader), ids(loader)
    assert sorted(first) == sorted(second) == list(range(1000))[part]
    assert np.mean(np.equal(first, second)) < 0.1
    assert view_of(split).store.fetcher._bytes <= 3 * 5_000
    check_guarantees(rk.Loader, split, (3, 2), (7, 5), "keep", 0.4)


def test_batches_own_their_memory(numbered):
    loader = rk.Loader(numbered(40_000), 12_000, epochs=3, fields=["id"])
    kept = []
    for batch in loader:
        kept.append((batch["id"], batch["id"][0]))
        batch["id"][1:] = -1
    assert [(values[0], values[1:].max()) for values, _ in kept] == [
        (first, -1) for _, first in kept
    ]
    assert ids(loader) == list(range(40_000)) * 3


@pytest.mark.filterwarnings("ignore:.*fork:RuntimeWarning", "ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_loader_pickles_small_and_goes_on_in_another_process(numbered, method, compression):
    split = numbered(300, shards=100, compression=compression)[10:]
    loader = rk.Loader(split, 8, shuffle=True)
    whole, restored = ids(rk.Loader(split, 8, shuffle=True)), rk.Loader(split, 5, shuffle=True)
    seen = ids(islice(loader, 3))
    restored.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert len(pickle.dumps(restored)) < 1500
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert seen + pool.submit(ids, restored).result(120) == whole


@pytest.mark.slow
def test_ten_thousand_shards_under_a_limit_of_1024_open_files(tmp_path):
    script = """
import os, resource, sys, numpy as np, recordkit as rk, recordkit.storage.local
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
os.fsync = lambda descriptor: None  # This and the next line only save time.
rk.storage.local._sync_file_range = None
arrays = {"id": np.arange(20_000)}
split = rk.convert(arrays, sys.argv[1], split="train=1", shards=10_000, workers=1)["train"]
import recordkit.tensorflow as rktf
part = split[:3000]  # Still more shards than descriptors.
readers = [(part, rktf.load(part, 500, shuffle=True, engine=e)) for e in ("indexed", "graph")]
for view, reader in (split, rk.Loader(split, 5000, shuffle=True)), *readers:
    print(len(split.files), sorted(np.concatenate([b["id"] for b in reader])) == sorted(view["id"]) != [])
"""
    assert run_python("-c", script, tmp_path) == "10000 True\n" * 3
