"""Compressed fields: their size and rate, beside gzip shards and our own uncompressed ones."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import recordkit as rk
from benchmarks import inputs
from benchmarks.bitmaps import BATCH, BEST, best_as_floats, best_on_digits, name_tunings, our_rate
from benchmarks.harness import Row, Setting, in_memory, row, take_turns
from benchmarks.isolated import Contenders, race
from benchmarks.store import delayed_store, from_scratch, upload
from scripts import servers
from scripts.make_bitmaps import LAYOUT

COMPRESSED, PLAIN = "compressed", "our own on uncompressed shards"
_SHAPES, _BLOBS = 16_000, 4000
_GZIP_SHARDS = 8  # So that the peer can inflate several at once.


def _stored(setting: Setting, source: Any, name: str, **options: Any) -> rk.Dataset:
    return rk.convert(source, setting.fresh(name), split="train=1", progress=False, **options)


def _both(setting: Setting, source: Any, field: str) -> dict[str, rk.Dataset]:
    return {
        COMPRESSED: _stored(setting, source, "compressed", compress=[field]),
        PLAIN: _stored(setting, source, "uncompressed"),
    }


def _ours(datasets: dict[str, rk.Dataset], options: dict[str, Any]) -> Contenders:
    return {
        name: our_rate(one["train"], engine="indexed", **options) for name, one in datasets.items()
    }


def _rows(
    setting: Setting,
    work: str,
    source: Any,
    field: str,
    peer: Callable[[rk.Split], Contenders] = best_as_floats,
    goals: tuple[float | None, ...] = (None, None, None),
    **options: Any,
) -> Iterator[Row]:
    datasets = _both(setting, source, field)
    gzipped = _stored(setting, source, "gzipped", compression="gzip", shards=_GZIP_SHARDS)["train"]
    os.sync()
    splits = {name: one["train"] for name, one in datasets.items()} | {"gzip": gzipped}
    fit = {n: [1e9 * len(s) / sum(map(os.path.getsize, s.files))] for n, s in splits.items()}
    size = partial(Row, unit="records/GB", ours=fit[COMPRESSED])
    yield size(f"{work}, compressed: size", "uncompressed", theirs=fit[PLAIN], target=goals[0])
    yield size("the same", "gzip shards", theirs=fit["gzip"])
    with race(partial(_ours, datasets, options), partial(peer, gzipped)) as contenders:
        name_tunings(contenders)
        files = [file for split in splits.values() for file in split.files]
        rates = take_turns(in_memory(files, contenders), setting.repeats)
    rates = {name.replace(BEST, f"{BEST} on gzip shards"): rate for name, rate in rates.items()}
    work = f"{work}, compressed, as float32 in the indexed engine"
    yield row(work, rates, f"{BEST} on gzip shards", goals[1], COMPRESSED)
    yield row("the same", rates, PLAIN, goals[2], COMPRESSED)


def _binary(raw: Path) -> Any:
    return rk.sources.Binary(raw, layout=LAYOUT)


def compressed_shapes(setting: Setting) -> Iterator[Row]:
    source = _binary(inputs.shapes(setting, _SHAPES))
    return _rows(setting, "the demo's shapes", source, "label", goals=(40, 2, 0.6))


def compressed_blobs(setting: Setting) -> Iterator[Row]:
    return _rows(setting, "smooth blobs", _binary(inputs.blobs(setting, _BLOBS)), "label")


def compressed_mnist(setting: Setting) -> Iterator[Row]:
    source = rk.sources.Mnist(setting.data / "mnist")
    return _rows(
        setting, "MNIST", source, "image", best_on_digits, batch_size=256, as_float="image"
    )


def _epoch_rate(setting: Setting, url: str, unpack: bool, expected: Any) -> float:
    with from_scratch(setting):
        started = time.perf_counter()
        loader = rk.Loader(rk.open(url)["train"], BATCH, shuffle="stream", unpack=unpack)
        firsts = [batch["features"][:, 0].copy() for batch in loader]
        seconds = time.perf_counter() - started
    assert np.array_equal(np.sort(np.concatenate(firsts)), expected)
    return len(expected) / seconds


def stream_compressed(setting: Setting) -> Iterator[Row]:
    datasets = _both(setting, _binary(inputs.shapes(setting, _SHAPES)), "label")
    features = rk.Loader(datasets[PLAIN]["train"], _SHAPES, fields=["features"])
    expected = np.sort(next(iter(features))["features"][:, 0])
    with delayed_store(setting) as (client, _):
        for dataset in datasets.values():
            upload(client, dataset.path)
        os.sync()
        urls = {name: f"s3://{servers.BUCKET}/{one.path.name}" for name, one in datasets.items()}
        for unpack, form in (False, "packed"), (True, "as float32"):
            epochs = {
                n: partial(_epoch_rate, setting, url, unpack, expected) for n, url in urls.items()
            }
            work = f"an epoch of compressed shapes from S3, {form}"
            yield row(work, take_turns(epochs, setting.repeats), PLAIN, 3, COMPRESSED)
