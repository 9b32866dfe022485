"""One contract for every fetcher: any rows, in any order and with repeats."""

import gzip as gzip_files
import http.server
import shutil
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import recordkit as rk
from recordkit.dataset.fetch import disk, gzip, url
from recordkit.dataset.fetch.ahead import AheadFetcher
from recordkit.dataset.fetch.loaded import Limits
from recordkit.dataset.fetch.shard_list import ShardList
from recordkit.dataset.shard_set import fetchers_for
from recordkit.dataset.split import view_of
from scripts import servers
from tests.oracles import flip, ids

COUNT = 90
SHAPES = {
    "even": lambda n: {"id": n, "value": float(n)},
    "wider": lambda n: {"id": n, "value": np.full(5, float(n))},
    "uneven": lambda n: {"id": n, "value": list(range(n % 17))},
}
# Where each of three datasets lies, and whether whole shards or ranges are read.
WAYS = {
    "mapped": (["local"] * 3, "whole"),
    "cached": (["url"] * 3, "whole"),
    "gzip": (["gzip"] * 3, "whole"),
    "disk": (["local"] * 3, "ranges"),
    "url": (["url"] * 3, "ranges"),
    "mapped and gzip": (["local", "gzip", "url"], "whole"),
    "disk and url": (["url", "local", "url"], "ranges"),
    "disk, url and gzip": (["gzip", "url", "local"], "ranges"),
}


def stored_frames(file):
    """Follow the lengths in a file, as the format's description says."""
    data, frames = Path(file).read_bytes(), []
    data = gzip_files.decompress(data) if data[:2] == b"\x1f\x8b" else data
    while data:
        size = 16 + int.from_bytes(data[:8], "little")
        frames.append(data[:size])
        data = data[size:]
    return frames


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    for shape, record in SHAPES.items():
        for compression in None, "gzip":
            source = rk.sources.Records([record(n) for n in range(COUNT)])
            options = {"split": "train=1", "shards": 3, "shuffle": False}
            rk.convert(
                source, folder / f"{shape}-{compression}", compression=compression, **options
            )
    return folder


@pytest.fixture(scope="module")
def web(made):
    """The URL of `made`, on a server that honours ranges."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if "Range" not in self.headers:
                return super().do_GET()
            start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            data = (made / self.path[1:]).read_bytes()[start : last + 1]
            self.send_response(206)
            self.send_header("Content-Length", len(data))
            self.end_headers()
            return self.wfile.write(data)

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128  # A fetcher opens many connections at once.

    handler = partial(Handler, directory=made)
    with Server((servers.HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://{servers.HOST}:{server.server_port}"
        server.shutdown()


@pytest.fixture
def opened(made, web, tmp_path, monkeypatch):
    """Open a dataset in a place. Gzip has several windows a shard, and indexes come in parts."""
    monkeypatch.setattr(gzip, "WINDOW_BYTES", 500)
    monkeypatch.setattr(url, "_SMALL_INDEX", 0)
    monkeypatch.setenv("RECORDKIT_CACHE", str(tmp_path / "cache"))
    known = {}

    def open_at(shape, place, root=made):
        folder = root / f"{shape}-{'gzip' if place == 'gzip' else None}"
        if (folder, place) not in known:
            at = f"{web}/{folder.relative_to(made)}" if place == "url" else folder
            frames = [f for file in rk.open(folder)["train"].files for f in stored_frames(file)]
            known[folder, place] = SimpleNamespace(split=rk.open(at)["train"], frames=frames)
        return known[folder, place]

    return open_at


def fetcher_over(parts, way):
    """A dataset that is named twice has the same shards twice."""
    shards = ShardList([shard for part in parts for shard in view_of(part.split).store.shards])
    return fetchers_for(shards)[way == "ranges"]


def samples_of(count):
    random = np.random.default_rng(0)
    yield from (np.array(rows, np.int64) for rows in ([], [0], [count - 1] * 3, [5, 5, 4, 5]))
    yield from (np.arange(count), np.arange(count)[::-7], np.arange(count).repeat(2))
    yield from (random.integers(0, count, size) for size in (9, 2 * count))


@pytest.mark.slow
@pytest.mark.parametrize("shapes", [["even"] * 3, ["uneven"] * 3, [*SHAPES]], ids=" ".join)
@pytest.mark.parametrize("way", WAYS)
def test_any_rows_give_their_frames_and_sizes(opened, way, shapes):
    places, reads = WAYS[way]
    parts = [opened(*each) for each in zip(shapes, places, strict=True)]
    stored = [frame for part in parts for frame in part.frames]
    source, some = fetcher_over(parts, reads), np.random.default_rng(1).integers(0, 3 * COUNT, 200)
    loaded = [*source.load(some[:100], Limits()), *source.load(some[100:], Limits(2000))]
    for fetcher in source, AheadFetcher(source, loaded):
        for rows in samples_of(len(stored)):
            expected = [stored[row] for row in rows]
            assert fetcher.sizes(rows).tolist() == [*map(len, expected)]
            frames = fetcher.frames(rows)
            assert [frame.tobytes() for frame in frames] == expected
            if frames.values.flags.writeable:  # No later result may see this.
                frames.values[:] = 0
            if shapes[0] == "even":
                rows, size = rows % COUNT, len(stored[0])
                tails = np.empty((len(rows), 9), np.uint8)
                fetcher.fill(rows, size, ((size - 9, 9, False, tails),), True)
                assert [tail.tobytes() for tail in tails] == [stored[row][-9:] for row in rows]


@pytest.mark.parametrize("way", WAYS)
def test_a_load_holds_each_row_once_and_keeps_within_its_bytes(opened, way):
    places, reads = WAYS[way]
    parts = [opened("uneven", place) for place in places]
    fetcher, rows = fetcher_over(parts, reads), np.arange(3 * COUNT)[::-1].repeat(2)
    sizes = [len(frame) for part in parts for frame in part.frames]
    for most, expected in (None, sum(sizes)), (3000, 3000):
        held = sum(len(each.frames.values) for each in fetcher.load(rows, Limits(most)))
        assert abs(held - expected) <= (3 * max(sizes) if most else 0)


@pytest.mark.parametrize("shape", ["even", "uneven"])
@pytest.mark.parametrize("way", ["mapped", "disk", "url", "disk and url"])
def test_damage_is_named_among_repeats(opened, made, tmp_path, way, shape):
    root = made / tmp_path.name
    folder = shutil.copytree(made / f"{shape}-None", root / f"{shape}-None")
    second = rk.open(folder)["train"].files[1]
    flip(second, sum(map(len, stored_frames(second)[:4])) + 14)
    places, reads = WAYS[way]
    source = fetcher_over([opened(shape, place, root) for place in places], reads)
    rows = COUNT + np.array([80, 34, 2, 80, 34])
    assert len(source.frames(rows[[0, 2, 3]])) == 3
    for ahead in False, True:
        with pytest.raises(rk.DamagedDatasetError, match=r"00001-of-00003.tfrecord: record 4: its"):
            (AheadFetcher(source, source.load(rows, Limits())) if ahead else source).frames(rows)


@pytest.mark.parametrize("places", [("local", "local"), ("gzip", "local"), ("local", "url")])
def test_a_view_with_repeats_is_read_in_every_order(opened, monkeypatch, places):
    monkeypatch.setattr(disk, "disk_reads", iter(range(10**9)).__next__)
    first, second = (opened("uneven", place).split for place in places)
    view = rk.concat([first.select([7, 7, 80, 7]), rk.mix([second[:2], first[88:]], length=60)])
    expected = sorted([7, 7, 80, 7] + [0, 1, 88, 89] * 15)
    assert sorted(view.to_arrow()["id"].to_pylist()) == expected
    for shuffle in False, True, *["stream"] * ("gzip" not in places):
        batches = list(rk.Loader(view, 4, shuffle=shuffle, lanes=2))
        assert sorted(ids(batches)) == expected
        values = [row.tolist() for batch in batches for row in batch["value"]]
        assert values == [list(range(n % 17)) for n in ids(batches)]


@pytest.mark.parametrize("added", [1, 200])  # Past 128 classes, a number takes another byte.
@pytest.mark.parametrize("long", [(1, 1, 0), (0, 1, 0), (1, 0, 0), (0, 0, 1), (0, 0, 0)])
def test_shards_from_before_and_after_new_classes_are_read_together(tmp_path, long, added):
    """Long text has the general layout, and short text the fixed one."""
    labels = [["cat", "dog"] * 5, [f"new{n:03}" for n in range(added)], ["cat"]]
    expected = []
    for number, names in enumerate(labels):
        texts = [name * (200 if long[number] else 1 + number) for name in names]
        table = pd.DataFrame({"text": texts, "label": pd.Categorical(names)})
        source = {"train": table} if number else table
        data = rk.convert(source, tmp_path, append=bool(number))
        expected += zip(texts, names, strict=True)
    classes = data["train"].schema["label"].classes
    for splits in ("train", "eval"), ("eval", "train"):
        view = rk.concat([data[name] for name in splits])
        for shuffle in False, True, "stream":
            found = [
                (text, classes[label])
                for batch in rk.Loader(view, 16, shuffle=shuffle)
                for text, label in zip(batch["text"], batch["label"], strict=True)
            ]
            assert sorted(found) == sorted(expected)
    assert {classes[label] for label in data["eval"]["label"]} <= {"cat", "dog"}
