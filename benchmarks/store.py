"""Streaming from a real S3 server whose answers come 30 ms late, beside other formats."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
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

DELAY, BATCH = 0.03, 64
PEERS = {"LitData": "lit", "Mosaic Streaming": "mosaic", "WebDataset": "web"}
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


def _epoch(setting: Setting, url: str) -> float:
    """Return the seconds from opening the URL."""
    with from_scratch(setting):
        started = time.perf_counter()
        split = rk.open(url)["train"]
        ids = [batch["id"] for batch in rk.Loader(split, BATCH, shuffle="stream")]
        seconds = time.perf_counter() - started
    assert np.array_equal(np.sort(np.concatenate(ids)), np.arange(len(split)))
    return seconds


def stream_photos(setting: Setting) -> Iterator[Row]:
    files = [path.read_bytes() for path in sorted((setting.data / "photos").rglob("*.JPEG"))] * 20
    arrays, place = (
        {"id": np.arange(len(files)), "jpeg": object_array(files)},
        f"s3://{servers.BUCKET}",
    )
    np.savez(file := setting.work / "arrays.npz", **arrays)
    dataset = rk.convert(arrays, setting.fresh("stream-ours"), split="train=1", progress=False)
    with delayed_store(setting) as client, ExitStack() as stack:
        upload(client, dataset.path)
        epochs = {"recordkit": partial(_epoch, setting, f"{place}/stream-ours")}
        for peer, module in PEERS.items():
            folder, pipe = setting.fresh(f"stream-{module}"), subprocess.PIPE
            arguments = module, file, folder, f"{place}/{folder.name}", str(BATCH)
            command = [peers_python(setting), "-m", "benchmarks.peers.remote", *arguments]
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT)
            for tuning in json.loads(stack.enter_context(process).stdout.readline()):
                epochs[f"{FASTEST}, {peer}, {tuning}"] = asking(process, tuning)
            upload(client, folder)
        os.sync()
        contenders = {name: lambda f=f: len(files) / f() for name, f in epochs.items()}
        rates = take_turns(contenders, setting.repeats, warm_up=False)  # Each starts from nothing.
    yield row(f"an epoch of {len(files):,} JPEG files from S3", rates, FASTEST)
