"""Ranged reads from a store."""

import functools
import http.server
import os
import random
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import islice

import numpy as np
import pytest

import recordkit as rk
import recordkit.tensorflow as rktf
import recordkit.torch as rkt
from recordkit.dataset.fetch import url as fetch_url
from recordkit.loader import pipeline, read_ahead
from recordkit.loader.orders import stream
from recordkit.storage import client, url
from scripts import servers
from tests.oracles import as_lists, check_guarantees, every_kind, flip, ids

COUNT, SIZE = 16_000, 16_000 * 1040
STREAM = {"shuffle": "stream", "lanes": 4}


def write(folder, seed=0):
    arrays = {"id": np.arange(COUNT), "x": np.zeros((COUNT, 984), "u1")}
    return rk.convert(arrays, folder, split="train=1", shards=4, seed=seed)["train"]


@pytest.fixture
def short_stretches(monkeypatch):
    monkeypatch.setattr(read_ahead, "STRETCH_BYTES", 2_000_000)
    monkeypatch.setattr(pipeline, "_BLOCK_RECORDS", 256)
    monkeypatch.setattr(stream, "WINDOW_BYTES", 100_000)


@pytest.fixture
def remote(s3, tmp_path, short_stretches):
    write(tmp_path / "made")
    return rk.open(s3.put(tmp_path / "made", "made"))["train"]


def downloaded(s3):
    size = sum(r.size for r in s3.gate.log if r.method == "GET" and "train-" in r.path)
    s3.gate.log.clear()
    return size


def content(batches):
    return [{name: as_lists(column) for name, column in batch.items()} for batch in batches]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["small index", "large index", "foreign", "slice"])
def test_a_url_streams_the_local_batches(s3, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(stream, "WINDOW_BYTES", 9000)
    monkeypatch.setattr(fetch_url, "_SMALL_INDEX", 0 if kind == "large index" else 64_000)
    rk.convert(every_kind(300), tmp_path, split="train=1", shards=3)
    ending, part = "/*.tfrecord" * (kind == "foreign"), slice(7, None, 3 if kind == "slice" else 1)
    local, far = (
        rk.open(f"{at}{ending}")["train"][part] for at in (tmp_path, s3.put(tmp_path, "a"))
    )
    options = STREAM | {"rank": 1, "world_size": 2}
    expected = content(rk.Loader(local, 8, **options))
    for load in rk.Loader, rktf.load:
        assert content(load(far, 8, **options)) == expected
    assert content([far[[5, 70, 5]]]) == content([local[[5, 70, 5]]])


@pytest.mark.parametrize(
    ("count", "worlds", "remainder"),
    [(5, (1, 2), "pad"), (700, (3, 4), "keep"), (700, (2, 5), "drop")],
)
def test_the_guarantees_hold_from_a_store(s3, numbered, monkeypatch, count, worlds, remainder):
    monkeypatch.setattr(stream, "WINDOW_BYTES", 500)
    split = rk.open(s3.put(os.path.dirname(numbered(count, shards=2).files[0]), "a"))["train"]
    check_guarantees(rk.Loader, split, worlds, (7, 5), remainder, 0.4, "stream", 6)


@pytest.mark.parametrize("load", [rk.Loader, rktf.load, functools.partial(rkt.load, num_workers=2)])
def test_a_rank_fetches_its_quarter_and_needs_no_disk(s3, remote, monkeypatch, load):
    monkeypatch.setenv("RECORDKIT_CACHE_SIZE", "0")
    assert len(ids(load(remote, 50, rank=2, world_size=4, **STREAM))) == COUNT // 4
    assert SIZE / 4 <= downloaded(s3) <= 1.01 * SIZE / 4
    assert not list(s3.cache.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("cap", "share"), [("1GB", 0), ("11MB", 0.5)])
def test_a_later_epoch_fetches_only_what_the_cache_lacks(s3, remote, monkeypatch, cap, share):
    monkeypatch.setenv("RECORDKIT_CACHE_SIZE", cap)
    loader = rk.Loader(remote, 50, **STREAM)
    first = ids(loader)
    assert downloaded(s3) < 1.1 * SIZE
    flip(next((s3.cache / "shards").glob("*.pages")), 99_999)
    assert sorted(ids(loader)) == sorted(first) == list(range(COUNT))
    assert share * SIZE < downloaded(s3) <= share * SIZE + 20_000


def test_one_record_costs_one_record(s3, remote, tmp_path):
    assert remote[9000]["id"] == rk.open(tmp_path / "made")["train"][9000]["id"]
    assert downloaded(s3) < 25_000


@pytest.mark.slow
@pytest.mark.parametrize("change", ["before", "during", "damaged", "cut", "removed"])
def test_an_object_that_is_not_the_promised_one_is_named(s3, remote, tmp_path, change):
    batches, file = iter(rk.Loader(remote, 50, **STREAM)), write(tmp_path / "other", 1).files[2]
    if change == "damaged":
        flip(file := rk.open(tmp_path / "made")["train"].files[2], 2_000_000)
    if change in ("during", "cut", "removed"):
        next(batches)
    os.truncate(file, 99) if change == "cut" else None
    s3.files.put_file(file, remote.files[2])
    s3.files.rm_file(remote.files[2]) if change == "removed" else None
    if change in ("before", "damaged"):
        batches = rk.Loader(rk.open(f"{s3.url}/made")["train"], 50, **STREAM)
    with pytest.raises(rk.DamagedDatasetError, match=r"s3://.*train-00002-of-00004.tfrecord: "):
        list(batches)


def test_after_an_outage_the_state_goes_on_at_the_next_batch(s3, remote, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(client, "ATTEMPTS", 1)
    monkeypatch.setattr(client, "_FIRST_WAIT", 0.001)
    whole = ids(rk.Loader(rk.open(tmp_path / "made")["train"], 384, **STREAM))
    loader, seen = rk.Loader(remote, 384, **STREAM), []
    with pytest.raises(rk.RecordkitError, match="Cannot read s3://"):
        for batch in loader:  # The first batch takes just what the first stretch holds.
            seen += ids([batch])
            s3.gate.refuse = lambda _: 500
    s3.gate.refuse = lambda _: None
    loader.load_state_dict(loader.state_dict())
    assert seen + ids(loader) == whole


@pytest.mark.parametrize("load", [rk.Loader, rktf.load, functools.partial(rkt.load, num_workers=2)])
def test_a_break_stops_the_fetching_and_leaves_no_thread(s3, remote, load):
    batches = load(remote, 50, **STREAM)
    s3.gate.refuse = lambda _: time.sleep(0.05)

    def ours():
        return {t for t in threading.enumerate() if t.name.startswith("ThreadPoolExecutor")}

    before = ours()
    list(islice(batches, 20))
    servers.wait_until(lambda: ours() <= before, 3)
    assert downloaded(s3) < 0.6 * SIZE
    time.sleep(0.3)
    assert not s3.gate.log


@pytest.mark.slow
@pytest.mark.xdist_group("servers")
@pytest.mark.skipif(not servers.seaweed(), reason="needs SeaweedFS: moto forgets all at a restart")
def test_failing_requests_and_a_restart_lose_nothing(tmp_path, monkeypatch, short_stretches):
    local, coin, (port,) = write(tmp_path / "made"), random.Random(0), servers.free_ports(1)
    (folder := tmp_path / "s3").mkdir()
    with ExitStack() as server, servers.Gate(port) as gate:
        server.enter_context(servers.s3_server(folder, port))
        servers.s3_client(port).put(str(tmp_path / "made"), "data/made", recursive=True)
        for name, value in servers.s3_settings(gate.server_port, "driver").items():
            monkeypatch.setenv(name, value)
        gate.refuse = lambda _: coin.choice([0, 500, 503]) if coin.random() < 0.05 else None
        batches = iter(rk.Loader(rk.open("s3://data/made")["train"], 50, **STREAM))
        seen = ids(islice(batches, 100))
        server.close()
        starting = threading.Thread(
            target=server.enter_context, args=[servers.s3_server(folder, port)]
        )
        starting.start()
        seen += ids(batches)
        starting.join()
    assert seen == ids(rk.Loader(local, 50, **STREAM))


@contextmanager
def web_server(folder, answer):
    """Serve a folder. `answer` may take over a request for a range of a shard."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if not (".tfrecord" in self.path and answer(self)):
                super().do_GET()

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer((servers.HOST, 0), handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://{servers.HOST}:{server.server_port}"
        server.shutdown()


def test_a_server_that_ignores_ranges_sends_each_shard_about_once(tmp_path, short_stretches):
    local, asked = write(tmp_path), []
    with web_server(tmp_path, asked.append) as web:
        assert ids(rk.Loader(rk.open(web)["train"], 50, **STREAM)) == ids(
            rk.Loader(local, 50, **STREAM)
        )
    assert len(asked) <= 7


@pytest.mark.slow
def test_slow_and_cut_off_answers_are_asked_for_again(tmp_path, short_stretches, monkeypatch):
    monkeypatch.setattr(url, "_SLOW_SECONDS", 0.5)
    local, faults = write(tmp_path), [None, "short", "cut", "slow", None]
    never = threading.Event()

    def answer(request):
        start, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        data, fault = (
            (tmp_path / request.path[1:]).read_bytes()[start : last + 1],
            faults and faults.pop(),
        )
        never.wait(60 if fault == "slow" else 0)
        request.send_response(206)
        request.send_header("Content-Length", len(data) // 2 if fault == "short" else len(data))
        request.end_headers()
        return request.wfile.write(data[: len(data) // 2] if fault else data)

    with web_server(tmp_path, answer) as web:
        monkeypatch.setattr(client, "_SILENCE", 99)
        assert ids(rk.Loader(rk.open(web)["train"], 50, **STREAM)) == ids(
            rk.Loader(local, 50, **STREAM)
        )
        never.set()
    assert not faults


@pytest.mark.slow
def test_train_and_bench_stream_from_a_url(s3, cli, tmp_path):
    arrays = {"x": np.arange(900.0).reshape(300, 3), "label": np.arange(300) % 2}
    rk.convert(arrays, tmp_path / "made")
    place, run = s3.put(tmp_path / "made", "made"), tmp_path / "run"
    assert cli("train", place, "-o", run, "--max-steps", 9, "--shuffle", "stream")[0] == 0
    code, _, errors = cli("train", place, "-o", run, "--resume", "--shuffle", "exact")
    assert code == 2 and "--shuffle stream" in errors
    code, printed, _ = cli("bench", place, "--seconds", 0.01, "--batch-size", 32)
    assert code == 0 and "recordkit indexed" in printed and "empty cache" in printed
