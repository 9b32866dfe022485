"""Streaming from a real S3 server whose answers come 30 ms late, beside other formats."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import recordkit as rk
from benchmarks import inputs
from benchmarks.formats import asking, peers_python
from benchmarks.harness import ROOT, Row, Setting, row, take_turns
from benchmarks.relay import delaying
from recordkit.columns import object_array
from scripts import servers
from scripts.make_bitmaps import LAYOUT

DELAY, PLACE = 0.03, f"s3://{servers.BUCKET}"
PEERS = {"LitData": "lit", "Mosaic Streaming": "mosaic", "WebDataset": "web"}
PLAIN = "recordkit on uncompressed shards"
FASTEST = "the fastest of LitData, Mosaic Streaming and WebDataset"


@contextmanager
def delayed_store(setting: Setting) -> Iterator[Any]:
    """Yield a client that goes straight to the server. All others go through the relay."""
    (folder := setting.fresh("s3")).mkdir()
    with servers.s3_server(folder) as port, delaying(port, DELAY) as relay:
        settings = servers.s3_settings(relay, "driver")
        settings |= {"S3_ENDPOINT_URL": settings["AWS_ENDPOINT_URL"], "AWS_ALLOW_HTTP": "true"}
        with mock.patch.dict(os.environ, settings | {"LITDATA_DISABLE_VERSION_CHECK": "1"}):
            yield servers.s3_client(port)
    shutil.rmtree(folder)


def upload(client: Any, folder: Path) -> None:
    for file in (path for path in folder.rglob("*") if path.is_file()):
        client.put_file(str(file), f"{servers.BUCKET}/{folder.name}/{file.relative_to(folder)}")


def from_scratch(setting: Setting) -> Any:
    """Return a context with an empty cache and no open connection."""
    settings = {"RECORDKIT_CACHE": str(setting.fresh("cache")), "AWS_ROUND": os.urandom(4).hex()}
    return mock.patch.dict(os.environ, settings)


def _epoch(setting: Setting, url: str, size: int) -> float:
    """Return the seconds from opening the URL."""
    with from_scratch(setting):
        started = time.perf_counter()
        split = rk.open(url)["train"]
        ids = [batch["id"] for batch in rk.Loader(split, size, shuffle="stream")]
        seconds = time.perf_counter() - started
    assert np.array_equal(np.sort(np.concatenate(ids)), np.arange(len(split)))
    return seconds


def _resume(setting: Setting, url: str, size: int) -> float:
    """Return the seconds from opening the URL to the batch in the middle of an epoch."""
    with from_scratch(setting):
        started = time.perf_counter()
        loader = rk.Loader(rk.open(url)["train"], size, shuffle="stream")
        loader.load_state_dict(loader.state_dict(batches=len(loader) // 2))
        next(batches := iter(loader))
        seconds = time.perf_counter() - started
        del batches  # Stopping its reads is no part of the wait.
    return seconds


@contextmanager
def _in_each_format(
    setting: Setting, arrays: dict[str, Any], size: int, peers: Iterable[str]
) -> Iterator[tuple[str, dict[str, Callable[[str], float]]]]:
    """Yield our URL, and for each tuning of a peer, a function from a timing's name to seconds."""

    def seconds(process: subprocess.Popen[str], tuning: str, timing: str) -> float:
        return asking(process, f"{timing} {tuning}")()

    np.savez(file := setting.work / "arrays.npz", **arrays)
    dataset = rk.convert(arrays, setting.fresh("stream-ours"), split="train=1", progress=False)
    with delayed_store(setting) as client, ExitStack() as stack:
        upload(client, dataset.path)
        tunings = {}
        for peer in peers:
            folder, pipe = setting.fresh(f"stream-{PEERS[peer]}"), subprocess.PIPE
            arguments = PEERS[peer], file, folder, f"{PLACE}/{folder.name}", str(size)
            command = [peers_python(setting), "-m", "benchmarks.peers.remote", *arguments]
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT)
            for tuning in json.loads(stack.enter_context(process).stdout.readline()):
                tunings[f"{peer}, {tuning}"] = partial(seconds, process, tuning)
            upload(client, folder)
        os.sync()
        yield f"{PLACE}/stream-ours", tunings


def _rates(
    setting: Setting, timings: dict[str, Callable[[], float]], amount: int
) -> dict[str, list[float]]:
    contenders = {name: lambda f=f: amount / f() for name, f in timings.items()}
    return take_turns(contenders, setting.repeats, warm_up=False)  # Each starts from nothing.


def _epochs(setting: Setting, name: str, arrays: dict[str, Any], size: int) -> Row:
    with _in_each_format(setting, arrays, size, PEERS) as (url, tunings):
        epochs = {"recordkit": partial(_epoch, setting, url, size)}
        epochs |= {f"{FASTEST}, {n}": partial(each, "epoch") for n, each in tunings.items()}
        rates = _rates(setting, epochs, count := len(arrays["id"]))
    return row(f"an epoch of {count:,} {name} from S3", rates, FASTEST)


def _photos(setting: Setting) -> dict[str, Any]:
    files = [path.read_bytes() for path in sorted((setting.data / "photos").rglob("*.JPEG"))] * 20
    return {"id": np.arange(len(files)), "jpeg": object_array(files)}


def stream_photos(setting: Setting) -> Iterator[Row]:
    yield _epochs(setting, "JPEG files", _photos(setting), 64)


def stream_small(setting: Setting) -> Iterator[Row]:
    values = np.random.default_rng(0).integers(0, 256, (250_000, 137), "u1")
    yield _epochs(setting, "small records", {"id": np.arange(len(values)), "x": values}, 256)


def stream_resume(setting: Setting) -> Iterator[Row]:
    peers = "LitData", "Mosaic Streaming"  # WebDataset cannot resume.
    with _in_each_format(setting, _photos(setting), 64, peers) as (url, tunings):
        waits = {"recordkit": partial(_resume, setting, url, 64)}
        for peer in peers:
            timing = tunings[f"{peer}, in process"]  # Workers only delay the first batch.
            timing("half")  # It saves the state.
            waits[peer] = partial(timing, "resume")
        rates = _rates(setting, waits, 60)
    for peer in peers:
        yield row(
            "the first batch of JPEG files from S3 after a resume", rates, peer, unit="a minute"
        )


def stream_compressed(setting: Setting) -> Iterator[Row]:
    source = rk.sources.Binary(inputs.shapes(setting, 16_000), layout=LAYOUT)
    convert = partial(rk.convert, source, split="train=1", progress=False)
    datasets = {
        "recordkit": convert(setting.fresh("compressed"), compress=["label"]),
        PLAIN: convert(setting.fresh("uncompressed")),
    }
    (stored,) = rk.Loader(datasets[PLAIN]["train"], len(source), fields=["features"])

    def epoch(name: str, unpack: bool) -> float:
        with from_scratch(setting):
            started = time.perf_counter()
            split = rk.open(f"{PLACE}/{datasets[name].path.name}")["train"]
            loader = rk.Loader(split, 32, shuffle="stream", unpack=unpack)
            firsts = [batch["features"][:, 0].copy() for batch in loader]
            seconds = time.perf_counter() - started
        assert np.array_equal(np.sort(np.concatenate(firsts)), np.sort(stored["features"][:, 0]))
        return seconds

    with delayed_store(setting) as client:
        for dataset in datasets.values():
            upload(client, dataset.path)
        os.sync()
        for unpack, form in (False, "packed"), (True, "as float32"):
            rates = _rates(setting, {n: partial(epoch, n, unpack) for n in datasets}, len(source))
            yield row(f"an epoch of compressed shapes from S3, {form}", rates, PLAIN)
