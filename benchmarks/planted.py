"""Plant known bottlenecks, and see if `profile` names them, predicts the gain, and gives a remedy.

Run it as: python -m benchmarks.planted DATA WORK [RUNS]. The step sleeps, as it does while a GPU works.
"""

import itertools
import multiprocessing
import os
import re
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import recordkit as rk
import recordkit.transforms as T
from recordkit.bench.trial import drop_from_cache
from recordkit.demo.data import write_shapes
from scripts.servers import HOST

STORE_BYTES_A_SECOND = 100e6
SECONDS = 3  # Of each plain loop that a prediction is held against, after half as long a warm-up.
CROP = [T.RandomResizedCrop(224), T.RandomFlip()]


@dataclass(frozen=True)
class Case:
    """`followed` gives the loader after the advice, which must have the words `remedy`."""

    name: str
    planted: str
    loader: Callable[[], Any]
    step_seconds: float
    remedy: str = ""
    followed: Callable[[], Any] | None = None


class _Throttled(BaseHTTPRequestHandler):
    protocol_version, folder, link = "HTTP/1.1", Path(), threading.Lock()

    def _answer(self) -> None:
        path = self.folder / self.path.lstrip("/")
        size = path.stat().st_size if path.is_file() else 0
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")) if size else None
        start, stop = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
        self.send_response_only(206 if asked else 200 if size else 404)
        headers = {"Content-Length": stop - start, "ETag": f'"{size}"', "Accept-Ranges": "bytes"}
        headers |= {"Content-Range": f"bytes {start}-{stop - 1}/{size}"} if asked else {}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET" and size:
            with self.link:
                time.sleep((stop - start) / STORE_BYTES_A_SECOND)
            with path.open("rb") as file:
                self.connection.sendfile(file, start, stop - start)

    do_GET = do_HEAD = _answer


@contextmanager
def slow_store(folder: Path) -> Iterator[str]:
    _Throttled.folder, ThreadingHTTPServer.request_queue_size = folder, 256
    with ThreadingHTTPServer((HOST, 0), _Throttled) as server:
        server.handle_error = lambda *_: None  # A loader that is dropped breaks its connections.
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            process.kill()


def plain_python(record: Any, rng: Any) -> Any:
    return record | {"sum": sum(n * n for n in range(6000))}


def make_datasets(data: Path, work: Path) -> None:
    def once(name: str, source: Callable[[], Any], **options: Any) -> None:
        if not (work / name / "manifest.json").exists():
            rk.convert(source(), work / name, split="train=1", progress=False, **options)

    def shapes() -> Any:
        layout = write_shapes(work / "shapes.bin", 400, 80, 0)
        (work / "shapes.bin").write_bytes((work / "shapes.bin").read_bytes() * 25)
        return rk.sources.Binary(work / "shapes.bin", layout=layout)

    def large_photos(**options: Any) -> Any:
        (folder := work / "large").mkdir(exist_ok=True)
        for file in sorted((data / "photos").rglob("*.[jJ]*"))[:128]:
            if not (target := folder / f"{file.stem}.jpg").exists():
                Image.open(file).convert("RGB").resize((2000, 1500)).save(target, quality=90)
        return rk.sources.Images(folder, **options)

    def small() -> Any:
        return {"x": np.broadcast_to(np.arange(1000, dtype="u1"), (6_000_000, 1000))}

    once("bitmaps", shapes)
    once("compressed", shapes, compress=["label"])
    once("photos", lambda: rk.sources.Images(data / "photos"))
    once("large-photos", large_photos)
    once("shrunk-photos", partial(large_photos, shorter_side=256, store="tiled"))
    once("small", small, shuffle=False)
    once("numbers", lambda: {"x": np.arange(100_000)})


def cases(work: Path, url: str) -> list[Case]:
    import recordkit.torch as rkt

    def load(name: Any, size: int = 32, loader: Any = rk.Loader, **options: Any) -> Any:
        split = rk.open(name if "://" in name else work / name)["train"]
        return loader(split, size, **{"shuffle": True, "epochs": None} | options)

    seeds = itertools.count()

    def cold(**options: Any) -> Any:
        drop_from_cache(rk.open(work / "small")["train"].files)
        # Other records each time: the host of a virtual disk has a cache that we cannot empty.
        return load("small", 512, seed=next(seeds), **options)

    remote = partial(load, shuffle="stream", unpack=False)
    photos, python = (
        partial(load, transform=CROP),
        partial(load, loader=rkt.load, transform=plain_python),
    )
    return [
        Case(
            "a slow store",
            "fetch",
            partial(remote, f"{url}/bitmaps"),
            0.005,
            "--compress label",
            partial(remote, f"{url}/compressed"),
        ),
        Case(
            "a cold disk", "fetch", cold, 0.001, 'shuffle="stream"', partial(cold, shuffle="stream")
        ),
        Case(
            "large JPEGs",
            "decode",
            partial(photos, "large-photos", 16),
            0.01,
            "--shorter-side 256",
            partial(photos, "shrunk-photos", 16),
        ),
        Case(
            "a slow Python function",
            "function",
            partial(python, "numbers"),
            0.003,
            "num_workers=2",
            partial(python, "numbers", num_workers=2),
        ),
        Case(
            "too few threads",
            "decode",
            partial(photos, "photos", threads=1),
            0.01,
            "threads=2",
            partial(photos, "photos", threads=2),
        ),
        Case(
            "bit unpacking",
            "finish",
            partial(load, "bitmaps"),
            0.002,
            "unpack=False",
            partial(load, "bitmaps", unpack=False),
        ),
        Case("a slow model", "model", partial(photos, "photos"), 0.05),
    ]


def seconds_a_step(batches: Any, step: Callable[[Any], None]) -> float:
    """Both parts end by the clock, and so at the same place in a lot that a store delivers."""
    iterator = iter(batches)

    def loop(least: float) -> float:
        started = time.perf_counter()
        for count, batch in enumerate(iterator, 1):
            step(batch)
            if (seconds := time.perf_counter() - started) > least:
                return seconds / count
        raise AssertionError("The loaders have no end.")

    loop(SECONDS / 2)
    return loop(SECONDS)


def _gain(gains: list[float]) -> str:
    return f"{statistics.median(gains):.1f}x ({min(gains):.1f} to {max(gains):.1f})"


def outcome(case: Case, runs: int) -> str:
    def step(batch: Any) -> None:
        time.sleep(case.step_seconds)

    # They take turns, as all contenders do: a disk's speed drifts.
    profiles, loops = [], []
    for _ in range(runs):
        profiles.append(rk.profile(case.loader(), step))
        loops.append(seconds_a_step(case.loader(), step))
    free = seconds_a_step(itertools.cycle([next(iter(case.loader()))]), step)
    real = statistics.median(loops)
    after = f"{real / seconds_a_step(case.followed(), step):.1f}x" if case.followed else ""
    named = sum(each.bottleneck == case.planted and not each.noisy for each in profiles)
    advised = sum(case.remedy in each.advice for each in profiles)
    print(profiles[0], "", sep="\n", file=sys.stderr)
    cells = [
        case.name,
        f"`{case.planted}`, {named} of {runs}",
        _gain([each.speedup for each in profiles]),
        _gain([each / free for each in loops]),
        f"`{case.remedy}`, {advised} of {runs}" if case.remedy else "",
        after,
    ]
    return f"| {' | '.join(cells)} |"


def table(data: Path, work: Path, runs: int = 5, only: str = "") -> Iterator[str]:
    work.mkdir(parents=True, exist_ok=True)
    make_datasets(data, work)
    os.environ["RECORDKIT_CACHE_SIZE"] = "0"  # As for a dataset that is far larger than the cache.
    yield "| Planted | Named | Predicted gain | Measured gain | Advised | After the advice |"
    yield "|---|---|--:|--:|---|--:|"
    with slow_store(work) as url:
        yield from (outcome(case, runs) for case in cases(work, url) if only in case.name)


if __name__ == "__main__":
    data, work, *more = sys.argv[1:]
    for line in table(Path(data), Path(work), *map(int, more[:1]), *more[1:]):
        print(line, flush=True)
