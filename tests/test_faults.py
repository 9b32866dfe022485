"""Files that change, disks that fail and odd mounts: the right records, or an error."""

import errno
import fcntl
import gzip
import http.server
import io
import json
import os
import re
import shutil
import stat
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import recordkit as rk
import recordkit.tensorflow as rktf
from scripts.servers import HOST
from tests.oracles import everything, flip, folder_bytes, ids, run_python

KINDS = {
    "fixed": lambda n: {"id": n},
    "large": lambda n: {"id": n, "x": np.zeros(9000, "u1")},
    "variable": lambda n: {"id": n, "tokens": list(range(1 + n % 9))},
}


def converted(folder, kind, numbers, **options):
    records = rk.sources.Records([KINDS[kind](n) for n in numbers])
    return rk.convert(records, folder, **{"split": "train=1", "shards": 3} | options)["train"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("read_first", [False, True])
def test_a_shard_copied_over_with_one_that_ends_alike_is_an_error(tmp_path, kind, read_first):
    old = converted(tmp_path / "old", kind, range(90), shuffle=False)
    new = converted(tmp_path / "new", kind, [909, *range(1, 90)], shuffle=False)
    if read_first:
        everything(old)
    for file in old.files[1:]:
        os.utime(file)  # A new time alone is no fault.
    shutil.copyfile(new.files[0], old.files[0])
    assert old[40]["id"] == 40
    with pytest.raises(rk.DamagedDatasetError, match="train-00000-of-00003"):
        old[0]


@pytest.mark.parametrize("kind", ["fixed", "large"])
def test_the_graph_engine_notices_a_copy_in_mid_shard(tmp_path, kind):
    count = 400_000 if kind == "fixed" else 6000
    arrays = {"x": np.zeros((count, 100 if kind == "fixed" else 9000), "u1")}
    old, new = (
        rk.convert(arrays | {"id": np.arange(count) + start}, tmp_path / str(start), shards=1)[
            "train"
        ]
        for start in (0, count)
    )
    batches, seen = iter(rktf.load(old, 100, engine="graph")), []
    next(batches)
    with open(old.files[0], "r+b") as file:
        file.write(Path(new.files[0]).read_bytes())
    with pytest.raises(tf.errors.OpError):
        seen.extend(int(batch["id"].numpy().max()) for batch in batches)
    assert max(seen, default=0) < count


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("damaged", [False, True])
def test_repair_leaves_out_a_shard_of_another_conversion(tmp_path, kind, compression, damaged):
    ours, other = (
        converted(tmp_path / str(seed), kind, range(90), seed=seed, compression=compression)
        for seed in (0, 1)
    )
    right = ids([everything(ours[:30]), everything(ours[60:])])
    shutil.copyfile(other.files[1], ours.files[1])
    if damaged and not compression:
        flip(ours.files[1], os.path.getsize(ours.files[1]) // 2)
    saved = rk.repair(tmp_path / "0", tmp_path / "saved")
    assert ids([everything(saved["train"])]) == right
    (loss,) = json.loads((tmp_path / "saved/manifest.json").read_text())["skipped"]
    assert re.match("train-00001.*another conversion", loss)


def test_an_index_block_in_the_wrong_place_is_an_error(tmp_path):
    converted(tmp_path, "variable", range(900), shards=1, shuffle=False)
    (index,) = tmp_path.glob("*.index")
    content = index.read_bytes()
    index.write_bytes(content[:1600] + content[800:1600] + content[2400:])
    with pytest.raises(rk.DamagedDatasetError, match="index"):
        rk.open(tmp_path)["train"][250]
    with pytest.raises(rk.DamagedDatasetError, match="index"):
        rk.sources.TFRecord(tmp_path)


def test_an_index_that_is_written_to_while_it_is_read_is_an_error(tmp_path):
    split = converted(tmp_path, "variable", range(900), shards=1, shuffle=False)
    assert split[250]["id"] == 250
    (index,) = tmp_path.glob("*.index")
    with open(index, "r+b") as file:
        earlier = file.read(1600)[800:]
        file.write(earlier)
    for _ in range(2):
        with pytest.raises(rk.DamagedDatasetError, match="index"):
            split[250]


def test_a_damaged_cached_index_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("RECORDKIT_CACHE", str(tmp_path / "cache"))
    (file,) = converted(tmp_path / "made", "variable", range(90), shards=1, shuffle=False).files
    rk.open(foreign := shutil.copy(file, tmp_path))
    flip(*(tmp_path / "cache").glob("*.index"), 16)
    assert ids(rk.Loader(rk.open(foreign)["train"], 8)) == list(range(90))


@contextmanager
def web_server(files):
    """Serve a dict with no ETag and one time, and apply ranges to gzip if the client accepts it."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if (data := files.get(self.path)) is None:
                return self.send_error(404)
            packed = "gzip" in self.headers.get("Accept-Encoding", "")
            data = gzip.compress(data, mtime=0) if packed else data
            span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            data = data[int(span[1]) : int(span[2]) + 1] if span else data
            self.send_response(206 if span else 200)
            self.send_header("Content-Encoding", "gzip" if packed else "identity")
            self.send_header("Content-Length", len(data))
            self.send_header("Last-Modified", "Sun, 09 Sep 2001 01:46:40 GMT")
            self.end_headers()
            return self.wfile.write(data * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


def test_a_server_that_offers_gzip_and_has_no_etag(tmp_path):
    files = {"/t.csv": b"a,b\n" + b"".join(b"%d,%d\n" % (n, n * n) for n in range(3000))}
    with web_server(files) as web:
        table = rk.convert(rk.sources.Csv(f"{web}/t.csv"), tmp_path / "t", split="train=1")
        assert sorted(everything(table["train"])["b"]) == [n * n for n in range(3000)]
        for first in (1, 2):
            made = converted(tmp_path / str(first), "fixed", [first, 5], shards=1, shuffle=False)
            files["/a.tfrecord"] = Path(made.files[0]).read_bytes()
            assert rk.open(f"{web}/a.tfrecord")["train"][0]["id"] == first


class Crashing(rk.sources.Binary):
    def take(self, rows):
        if rows[0] >= 8:
            raise RuntimeError
        return super().take(rows)


@pytest.mark.parametrize("change", ["order", "names", "content"])
def test_resume_tells_inputs_of_one_size_and_time_apart(tmp_path, change):
    def write(values):
        for path, value in zip(files, values, strict=True):
            path.write_bytes(bytes([value]) * 8)
            os.utime(path, (1e9, 1e9))

    files, options = [tmp_path / "p", tmp_path / "q"], {"shuffle": False, "shards": 2, "workers": 1}
    write([1, 2])
    with pytest.raises(RuntimeError):
        rk.convert(Crashing(files, layout="id:uint8"), tmp_path / "out", **options)
    time.sleep(0.02)  # A file system's clock ticks coarsely.
    if change == "order":
        files.reverse()
    elif change == "names":
        for old, new in "pt", "qp", "tq":
            (tmp_path / old).rename(tmp_path / new)
    else:
        write([3, 2])
    with pytest.raises(rk.InputError, match="source has changed"):
        rk.convert(
            rk.sources.Binary(files, layout="id:uint8"), tmp_path / "out", resume=True, **options
        )


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.EMFILE])
@pytest.mark.parametrize("kind", ["binary", "images"])
def test_an_io_error_is_never_skipped(tmp_path, monkeypatch, kind, number):
    (raw := tmp_path / "raw").mkdir()
    for name in "ab":
        Image.new("L", (5, 5)).save(raw / f"{name}.pgm")
    real, options = os.open, {"on_error": "skip", "split": "train=1"}

    def convert(**more):
        binary = kind == "binary"
        source = rk.sources.Binary(raw, layout="x:uint8[36]") if binary else rk.sources.Images(raw)
        return rk.convert(source, tmp_path / "out", **options, **more)

    def failing(path, *rest, **more):
        if str(path).endswith("b.pgm"):
            raise OSError(number, os.strerror(number))
        return real(path, *rest, **more)

    with (
        monkeypatch.context() as patch,
        pytest.raises(rk.RecordkitError, match=r"b\.pgm.*the disk"),
    ):
        patch.setattr(os, "open", failing)
        convert()
    assert len(convert(resume=True)["train"]) == 2


@pytest.mark.slow
def test_of_two_conversions_to_one_url_one_is_refused(s3, tmp_path):
    both = threading.Barrier(2)

    def together(request):
        if request.method == "PUT" and ".recordkit/recipe.json" in request.path:
            with suppress(threading.BrokenBarrierError):
                both.wait(5)

    def convert(seed, place=f"{s3.url}/out"):
        try:
            return rk.convert({"id": np.arange(400)}, place, seed=seed, shards=4) and seed
        except rk.InputError as error:
            return str(error)

    s3.gate.refuse = together
    with ThreadPoolExecutor(2) as pool:
        winner, refusal = sorted(pool.map(convert, (1, 2)), key=lambda end: isinstance(end, str))
    assert "Another conversion is writing" in refusal
    convert(winner, tmp_path)
    assert s3.content(f"{s3.url}/out") == folder_bytes(tmp_path)


HARMLESS = {
    "none": lambda data: data,
    "stray bytes": lambda data: data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "JFIF 2": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "scan header": lambda data: data.replace(b"\0\x3f\0", b"\0\0\0", 1),
}


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize(
    "saving", [{}, {"progressive": True}, {"restart_marker_blocks": 4}], ids=str
)
def test_a_jpeg_that_lost_data_is_refused_whatever_else_is_odd(tmp_path, mode, saving):
    noise = np.random.default_rng(0).integers(0, 255, (16, 16, 3), "u1")
    Image.fromarray(noise).resize((96, 96)).convert(mode).save(
        file := io.BytesIO(), "JPEG", **saving
    )
    (raw := tmp_path / "raw").mkdir()
    for name, change in HARMLESS.items():
        data = (
            file.getvalue()
            if "progressive" in saving and name == "scan header"
            else change(file.getvalue())
        )
        (raw / f"whole {name}.jpg").write_bytes(data)
        cuts = [data[:-300]]
        if "restart_marker_blocks" in saving:  # Between two intervals; and one whole interval.
            third, fourth = data.index(b"\xff\xd2"), data.index(b"\xff\xd3")
            cuts += [data[:third], data[:third] + data[fourth:-2]]
        for number, cut in enumerate(cuts):
            (raw / f"lost {number} {name}.jpg").write_bytes(cut + b"\xff\xd9")
    split = rk.convert(rk.sources.Images(raw), tmp_path / "out", on_error="skip", split="train=1")[
        "train"
    ]
    assert sorted(everything(split)["name"]) == sorted(f"whole {name}.jpg" for name in HARMLESS)


@pytest.fixture
def nfs(monkeypatch):
    """As on NFS, an exclusive lock needs a file that is open for writing. Folders do not sync."""
    lock, sync = fcntl.flock, os.fsync

    def flock(file, how):
        if how & fcntl.LOCK_EX and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        lock(file, how)

    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        sync(descriptor)

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result((512, 512, *[0] * 7, 255)))


def test_an_odd_mount_converts_and_still_refuses_a_second_writer(tmp_path, nfs):
    class Nested(rk.sources.Arrays):
        def take(self, rows):
            with pytest.raises(rk.RecordkitError, match="Another conversion"):
                rk.convert({"id": np.arange(5)}, tmp_path / "out", overwrite=True)
            return super().take(rows)

    rk.convert(Nested({"id": np.arange(99)}), tmp_path / "out")
    rk.convert({"id": np.arange(99)}, tmp_path / "plain")
    assert folder_bytes(tmp_path / "out") == folder_bytes(tmp_path / "plain")


def test_readers_share_a_download_on_nfs(s3, nfs):
    rk.convert({"id": np.arange(99)}, s3.url, split="train=1", shuffle=False)
    splits = [rk.open(s3.url)["train"] for _ in range(2)]
    s3.gate.refuse = lambda request: time.sleep(0.3 * request.path.endswith("tfrecord"))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda split: split[7]["id"], splits)) == [7, 7]


def test_a_full_temporary_folder_is_named():
    script = """
import resource, numpy as np, recordkit as rk
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    rk.convert({"x": np.zeros((100, 5000), "u1")}, "memory://out")
except rk.RecordkitError as error:
    print(error)
"""
    assert "Set TMPDIR" in run_python("-c", script)


def test_a_dask_worker_maps_none_of_the_source(cluster, tmp_path):
    class Watched(rk.sources.Arrays):
        def take(self, rows):
            batch = super().take(rows)
            assert ".recordkit/" not in Path("/proc/self/maps").read_text()
            return batch

    arrays = {"x": np.arange(200_000).reshape(-1, 100)}
    rk.convert(Watched(arrays), tmp_path / "there", scheduler=cluster.address)
    rk.convert(arrays, tmp_path / "here")
    assert folder_bytes(tmp_path / "there") == folder_bytes(tmp_path / "here")


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_reading_ahead_is_bounded_in_bytes(tmp_path, compression):
    sizes = [2_000_000 if 10 <= n < 160 else 5 for n in range(100_000)]
    records = ({"id": n, "blob": bytes(size)} for n, size in enumerate(sizes))
    source = rk.sources.Records(records, schema="id:int64,blob:bytes")
    options = {"split": "train=1", "shuffle": False, "shards": 1, "compression": compression}
    split = rk.convert(source, tmp_path, **options)["train"]

    def read(load, **more):
        batches = islice(load(split, 2, **more), 150)
        found = [(int(b["id"][0]), len(np.asarray(b["blob"], object)[0])) for b in batches]
        assert found == list(enumerate(sizes))[:300:2]

    limit = 200_000_000 if compression else 100_000_000
    assert peak_bytes(lambda: read(rk.Loader)) < limit
    assert peak_bytes(lambda: read(rktf.load, engine="indexed")) < limit


def test_a_manifest_is_checked_before_it_is_parsed(tmp_path):
    (tmp_path / "manifest.json").write_bytes(
        b'{"format": "recordkit","a":[' + b"{}," * 10**6 + b"1]}"
    )

    def refused():
        with pytest.raises(rk.DamagedDatasetError, match="checksum"):
            rk.open(tmp_path)

    assert peak_bytes(refused) < 10_000_000


@pytest.mark.parametrize("title", ["", "# a comment\n"])
def test_a_csv_with_too_many_columns_is_refused(tmp_path, cli, title):
    (tmp_path / "a.csv").write_text(title + "1," * 100_000 + "1")
    status, _, errors = cli("convert", "csv", tmp_path / "a.csv", "-o", tmp_path / "out")
    assert (status, "100,001 columns, and the limit is 65,536" in errors) == (1, True)
