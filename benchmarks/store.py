"""Streaming from a real S3 server whose answers come 30 ms late, beside other formats."""

import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import recordkit as rk
from benchmarks.formats import asking, peers_python
from benchmarks.harness import ROOT, Row, Setting, row, take_turns
from benchmarks.relay import delaying
from recordkit.columns import object_array
from scripts import servers

DELAY = 0.03
PEERS = {"LitData": "lit", "Mosaic Streaming": "mosaic", "WebDataset": "web"}
FASTEST = "the fastest of LitData, Mosaic Streaming and WebDataset"


@contextmanager
def delayed_store(setting: Setting) -> Iterator[tuple[Any, Any]]:
    """Yield a client that goes straight to the server, and the count of bytes that others fetch."""
    (folder := setting.fresh("s3")).mkdir()
    with servers.s3_server(folder) as port, delaying(port, DELAY) as (relay, sent):
        settings = servers.s3_settings(relay, "driver")
        settings |= {"S3_ENDPOINT_URL": settings["AWS_ENDPOINT_URL"], "AWS_ALLOW_HTTP": "true"}
        with mock.patch.dict(os.environ, settings | {"LITDATA_DISABLE_VERSION_CHECK": "1"}):
            yield servers.s3_client(port), sent
    shutil.rmtree(folder)


def upload(client: Any, folder: Path) -> None:
    for file in (path for path in folder.rglob("*") if path.is_file()):
        client.put_file(str(file), f"{servers.BUCKET}/{folder.name}/{file.relative_to(folder)}")


def from_scratch(setting: Setting) -> Any:
    """Return a context with an empty cache and no open connection."""
    settings = {"RECORDKIT_CACHE": str(setting.fresh("cache")), "AWS_ROUND": os.urandom(4).hex()}
    return mock.patch.dict(os.environ, settings)


def _ours(setting: Setting, url: str, size: int, timing: str, **options: Any) -> float:
    """Return the seconds from opening the URL."""
    with from_scratch(setting):
        started = time.perf_counter()
        split = rk.open(url)["train"]
        loader = rk.Loader(split, size, shuffle="stream", **options)
        if timing == "resume":
            loader.load_state_dict(loader.state_dict(batches=len(loader) // 2))
        batches = iter(loader)
        ids = [batch["id"] for batch in islice(batches, None if timing == "epoch" else 1)]
        seconds = time.perf_counter() - started
    if timing == "epoch" and not options:
        assert np.array_equal(np.sort(np.concatenate(ids)), np.arange(len(split)))
    return seconds


def _race(setting: Setting, work: str, arrays: dict[str, Any], size: int) -> Iterator[Row]:
    count, name = len(arrays["id"]), work.split()[0]
    np.savez(file := setting.work / "arrays.npz", **arrays)
    dataset = rk.convert(arrays, setting.fresh(f"{name}-ours"), split="train=1", progress=False)
    with delayed_store(setting) as (client, sent), ExitStack() as stack:
        upload(client, dataset.path)
        ours = partial(_ours, setting, f"s3://{servers.BUCKET}/{name}-ours", size)
        tunings: dict[str, Callable[[str], Callable[[], float]]] = {}
        for peer, module in PEERS.items():
            folder, pipe = setting.work / f"{name}-{count}-{module}", subprocess.PIPE
            arguments = module, file, folder, f"s3://{servers.BUCKET}/{folder.name}", str(size)
            command = [peers_python(setting), "-m", "benchmarks.peers.remote", *arguments]
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT)
            for tuning in json.loads(stack.enter_context(process).stdout.readline()):
                tunings[f"{peer}, {tuning}"] = partial(_timing, process, tuning)
            upload(client, folder)
        os.sync()

        def rates(timing: str, amount: int, peers: tuple[str, ...]) -> dict[str, list[float]]:
            """Each tuning runs once, and the best of each of `peers` takes turns with us."""
            timings = {"recordkit": partial(ours, timing)}
            for peer in peers:
                mine = [each for key, each in tunings.items() if key.startswith(peer)]
                if timing != "epoch":  # Workers only delay the first batch.
                    mine = [tunings[f"{peer}, in process"]]
                if timing == "resume":
                    mine[0]("half")()
                tried = [each(timing) for each in mine]
                timings[peer or FASTEST] = min(tried, key=lambda f: f()) if tried[1:] else tried[0]
            contenders = {key: lambda f=f: amount / f() for key, f in timings.items()}
            return take_turns(contenders, setting.repeats)

        yield row(f"an epoch of {work} from S3", rates("epoch", count, ("",)), FASTEST, 1.5)
        before, quarter = sent.value, sum(map(os.path.getsize, dataset["train"].files)) / 4
        ours("epoch", rank=1, world_size=4)
        fetched = [(sent.value - before) / 1e3]
        yield Row(
            "bytes that one of four ranks fetches", "its quarter", "kB", fetched, [quarter / 1e3]
        )
        if quarter < 64e6:  # The wait for a first batch says little unless there are many shards.
            return
        resumable = "LitData", "Mosaic Streaming"
        for timing, title in ("first", "the first batch"), ("resume", "the first after a resume"):
            found = rates(timing, 60, resumable)
            best = max(resumable, key=lambda peer: statistics.median(found[peer]))
            yield row(title, found, best, 1, unit="a minute")


def _timing(process: subprocess.Popen[str], tuning: str, timing: str) -> Callable[[], float]:
    return asking(process, f"{timing} {tuning}")


def stream_small(setting: Setting) -> Iterator[Row]:
    values = np.random.default_rng(0).integers(0, 256, (250_000, 137), "u1")
    return _race(setting, "small records", {"id": np.arange(len(values)), "x": values}, 256)


def stream_photos(setting: Setting) -> Iterator[Row]:
    files = [path.read_bytes() for path in sorted((setting.data / "photos").rglob("*.JPEG"))] * 20
    arrays = {"id": np.arange(len(files)), "jpeg": object_array(files)}
    return _race(setting, "JPEG files", arrays, 64)
