"""Converting from and to URLs, with no cluster."""

import functools
import gzip
import http.server
import os
import random
import shutil
import threading
import zipfile
from functools import partial

import numpy as np
import pytest

import recordkit as rk
from recordkit.demo import data
from recordkit.storage import client
from recordkit.storage.input_file import InputFile
from recordkit.write.scatter import stages
from scripts import servers
from tests.oracles import every_kind, everything, folder_bytes

COMMANDS = {
    "mnist": "mnist {}/digits",
    "mnist gz": "mnist {}/zipped",
    "npz": "arrays {}/a.npz --label y --stratify y",
    "npy": "arrays image={}/x.npy --no-shuffle --compression gzip",
    "binary": "binary {}/run*.bin --layout features:float32[14],label:bits[8,8,8] --text-index",
    "stego": "stego --cover {}/pairs/cover --stego {}/pairs/stego --list train={}/pairs/train.txt",
    "images": "images {}/pairs --store encoded",
    "listed images": "images {}/pairs/labels.txt",
    "csv": "csv {}/tables",
    "dataset": "tfrecord {}/made --split a=0.5,b=0.5",
    "foreign": "tfrecord {}/made/train*.tfrecord",
}


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    data.write_digits(folder / "digits", 300, 50)
    (folder / "zipped").mkdir(), (folder / "tables").mkdir()
    for file in (folder / "digits").iterdir():
        (folder / "zipped" / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
    x, y = data.digits(200, 0)
    np.savez(folder / "a.npz", x=x, y=y), np.save(folder / "x.npy", x)
    for number in range(2):
        data.write_shapes(folder / f"run{number}.bin", 30, 8, number)
        rows = "".join(f"{n},{'é' * (n % 7)}x\n" for n in range(number, 99))
        (folder / "tables" / f"a b+{number} [é].csv").write_text(f"n,text\n{rows}")
    data.write_pairs(folder / "pairs", {"train": 9}, 8)
    (folder / "pairs/labels.txt").write_text("cover/1.pgm a\n./cover/2 a\nstego/../stego/1.pgm b\n")
    rk.convert(every_kind(), folder / "made", shards=2)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("kind", COMMANDS)
def test_every_source_gives_the_local_bytes_from_s3_to_s3(s3, raw, cli, tmp_path, kind):
    for place, out in (raw, tmp_path), (s3.put(raw, "raw"), f"{s3.url}/out"):
        words = [word.replace("{}", str(place)) for word in COMMANDS[kind].split()]
        code, _, errors = cli("convert", *words, "-o", out, "--shards", 3)
        assert code == 0, errors
    assert s3.content(f"{s3.url}/out") == folder_bytes(tmp_path)
    assert len(s3.gate.log) < 150


@pytest.mark.slow
def test_other_stores_serve_too(raw, tmp_path):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    expected = rk.convert(rk.sources.Arrays(raw / "x.npy"), tmp_path / "local")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(shutil.copy(raw / "x.npy", tmp_path), "x.npy")
    handler = functools.partial(Quiet, directory=tmp_path)
    with http.server.ThreadingHTTPServer((servers.HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        web = f"http://{servers.HOST}:{server.server_port}"
        sources = (
            f"{web}/x.npy",
            f"zip://x.npy::file://{tmp_path}/a.zip",
            f"file://{tmp_path}/x.npy",
        )
        made = [
            rk.convert(rk.sources.Arrays(s), f"memory://{os.urandom(4).hex()}") for s in sources
        ]
        made.append(rk.convert(rk.sources.TFRecord(made[0].path), tmp_path / "back", shuffle=False))
        for dataset in *made, rk.open(f"{web}/local"):
            assert np.array_equal(
                everything(dataset["train"])["x"], everything(expected["train"])["x"]
            )
            assert rk.verify(str(dataset.path)) == []
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("most_runs", [3, 128])
def test_small_records_are_read_in_ranges(s3, tmp_path, monkeypatch, most_runs):
    monkeypatch.setattr(stages, "REMOTE_RUN_BYTES", 2_000_000)
    monkeypatch.setattr(stages, "MOST_REMOTE_RUNS", most_runs)
    (tmp_path / "raw").mkdir()
    np.save(tmp_path / "raw/x.npy", np.arange(100_000))
    local = rk.convert({"x": tmp_path / "raw/x.npy"}, tmp_path / "out", shards=2)
    rk.convert({"x": s3.put(tmp_path / "raw", "raw") + "/x.npy"}, f"{s3.url}/out", shards=2)
    assert s3.content(f"{s3.url}/out") == folder_bytes(local.path)
    reads = [r for r in s3.gate.log if r.method == "GET" and r.path.endswith("x.npy")]
    assert len(reads) < 10 and sum(r.size for r in reads) < 1_000_000


@pytest.mark.slow
def test_a_listing_of_several_pages_is_read_whole(s3, tmp_path):
    s3.files.pipe({f"{s3.url}/many/{n:04d}.bin": b"%d" % (n % 10) for n in range(1010)})
    source = rk.sources.Binary(f"{s3.url}/many", layout="x:uint8")
    assert len(source) == 1010 and source.take(np.array([1009]))["x"] == ord("9")
    assert len(s3.gate.log) < 20


def test_shards_that_skipping_empties_leave_no_gap(s3, tmp_path):
    source = rk.sources.Arrays({"x": np.array([1, 0, 7, 7, 1, 1])[:, None]}, bits="x")
    options = {"split": "train=1", "shards": 3, "shuffle": False, "on_error": "skip"}
    rk.convert(source, tmp_path, **options), rk.convert(source, s3.url, **options)
    assert s3.content(s3.url) == folder_bytes(tmp_path)
    assert "train-00001-of-00002.tfrecord" in folder_bytes(tmp_path)


def test_a_bad_record_leaves_the_place_empty(s3):
    source = rk.sources.Arrays({"x": np.array([1] * 40 + [7])[:, None]}, bits="x")
    with pytest.raises(rk.InputError, match="bits can only"):
        rk.convert(source, s3.url, shards=4, shuffle=False, workers=1)
    assert s3.content(s3.url) == {}


@pytest.mark.slow
def test_a_stopped_conversion_does_not_open_and_then_resumes(s3, tmp_path):
    expected = folder_bytes(rk.convert(every_kind(), tmp_path, shards=4).path)
    s3.gate.refuse = lambda r: 403 if r.method == "PUT" and "train-00002-of" in r.path else None
    with pytest.raises(rk.RecordkitError, match="credentials"):
        rk.convert(every_kind(), s3.url, shards=4, workers=1)
    s3.gate.refuse = lambda _: None
    with pytest.raises(rk.DamagedDatasetError, match="unfinished"):
        rk.open(s3.url)
    with pytest.raises(rk.InputError, match="--resume"):
        rk.convert(every_kind(), s3.url, shards=4)
    s3.gate.log.clear()
    rk.convert(every_kind(), s3.url, shards=4, resume=True)
    assert s3.content(s3.url) == expected
    puts = [r.path for r in s3.gate.log if r.method == "PUT" and "receipt" not in r.path]
    assert puts[-1].endswith("manifest.json") and not any("train-00000" in path for path in puts)

    s3.files.pipe_file(f"{s3.url}/train-00001-of-00004.tfrecord", b"damaged")
    assert {fault.file for fault in rk.verify(s3.url)} == {"train-00001-of-00004.tfrecord"}
    rk.convert(every_kind(), s3.url, shards=4, resume=True)
    assert s3.content(s3.url) == expected


def test_nothing_in_a_store_is_replaced(s3):
    rk.convert({"x": np.arange(9)}, s3.url)
    before = s3.content(s3.url)
    for options, message in ({"overwrite": True}, "no rename"), ({}, "not empty"):
        with pytest.raises(rk.InputError, match=message):
            rk.convert({"x": np.arange(5)}, s3.url, **options)
    with pytest.raises(rk.InputError, match="is a file"):
        rk.convert({"x": np.arange(5)}, f"{s3.url}/manifest.json")
    assert s3.content(s3.url) == before


def test_an_object_that_changes_is_noticed(s3, tmp_path):
    s3.files.pipe_file(url := f"{s3.url}/a.bin", bytes(50))
    source = rk.sources.Binary(url, layout="x:uint8")
    s3.files.pipe_file(url, b"\1" * 50)
    with pytest.raises(rk.InputError, match=r"a\.bin changed"):
        rk.convert(source, tmp_path, on_error="skip")


def test_passing_errors_are_retried_and_an_outage_is_never_skipped(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # So that the retries are ours.
    monkeypatch.setattr(client, "_FIRST_WAIT", 0.001)
    s3.files.pipe_file(url := f"{s3.url}/a.bin", bytes(range(50)))
    coin = random.Random(0)
    s3.gate.refuse = lambda _: 500 if coin.random() < 0.15 else None
    source = rk.sources.Binary(url, layout="x:uint8")
    assert len(rk.convert(source, f"{s3.url}/o")["train"]) == 45
    s3.gate.refuse = lambda _: 500
    with pytest.raises(rk.RecordkitError, match=r"Cannot read s3://.*a\.bin") as caught:
        rk.convert(source, tmp_path, on_error="skip")
    assert not isinstance(caught.value, rk.InputError)


@pytest.mark.parametrize(
    ("url", "code", "message"),
    [
        (f"s3://driver:{servers.SECRET}@data/x", 2, "holds a password"),
        (f"http://127.0.0.1:1/x?X-Amz-Signature={servers.SECRET}", 2, "holds a password"),
        ("s3://data/nothing-here", 1, "no such file"),
        ("s3://no-such-bucket/x", 1, "no such file"),
        ("unheard://of/x", 2, "Protocol not known"),
    ],
)
def test_a_wrong_url_gets_a_message_with_no_secret(s3, cli, url, code, message):
    status, printed, errors = cli("info", url)
    assert (status, message in errors, servers.SECRET in printed + errors) == (code, True, False)


def test_a_secret_that_a_client_quotes_is_removed(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "abcdef")
    said = client.scrubbed(OSError("token abcdef at http://me:pw@host/x?Signature=1 failed"))
    assert said == "token *** at http://host/x failed"


def test_the_start_of_a_file_is_no_longer_where_a_server_ignores_ranges(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"0123456789")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        file = InputFile.of(f"http://127.0.0.1:{server.server_port}/a.bin")
        found = [file.start(size) for size in (4, 10, 99)]
        server.shutdown()
    assert found == [b"0123", b"0123456789", b"0123456789"]
