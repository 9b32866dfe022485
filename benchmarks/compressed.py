"""Compressed fields: their size and rate, beside gzip shards and our own uncompressed ones."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import recordkit as rk
from benchmarks import inputs
from benchmarks.bitmaps import BEST, best_as_floats, best_of, name_tunings, our_rate
from benchmarks.harness import Row, Setting, heading, in_memory, line, row, take_turns
from benchmarks.isolated import Contenders, race
from benchmarks.reading import float_digits, tuned
from scripts.make_bitmaps import LAYOUT

COMPRESSED, PLAIN, GZIP = "compressed", "recordkit on uncompressed shards", "gzip"
_GZIP_SHARDS = 8  # So that the peer can inflate several at once.


def _stored(setting: Setting, source: Any, field: str) -> dict[str, rk.Split]:
    ways: dict[str, dict[str, Any]] = {
        COMPRESSED: {"compress": [field]},
        PLAIN: {},
        GZIP: {"compression": "gzip", "shards": _GZIP_SHARDS},
    }
    convert = partial(rk.convert, source, split="train=1", progress=False)
    return {
        name: convert(setting.fresh(f"stored-{number}"), **options)["train"]
        for number, (name, options) in enumerate(ways.items())
    }


def _shapes(setting: Setting) -> Any:
    return rk.sources.Binary(inputs.shapes(setting, 4096), layout=LAYOUT)


def _ours(splits: dict[str, rk.Split], **options: Any) -> Contenders:
    return {
        name: our_rate(splits[name], engine="indexed", **options) for name in (COMPRESSED, PLAIN)
    }


def _rows(
    setting: Setting,
    name: str,
    splits: dict[str, rk.Split],
    peer: Callable[[rk.Split], Contenders] = best_as_floats,
    **options: Any,
) -> Iterator[Row]:
    os.sync()
    with race(partial(_ours, splits, **options), partial(peer, splits[GZIP])) as contenders:
        name_tunings(contenders)
        files = [file for split in splits.values() for file in split.files]
        rates = take_turns(in_memory(files, contenders), setting.repeats)
    work = f"compressed {name} as float32, indexed engine"
    yield replace(row(work, rates, BEST, ours=COMPRESSED), peer=f"{BEST}, on gzip shards")
    yield row(work, rates, PLAIN, ours=COMPRESSED)


def read_compressed(setting: Setting) -> Iterator[Row]:
    return _rows(setting, "shapes", _stored(setting, _shapes(setting), "label"))


def _best_on_digits(split: rk.Split) -> Contenders:
    return best_of(tuned(split, 256, 10_000, float_digits), 256)


def read_compressed_mnist(setting: Setting) -> Iterator[Row]:
    splits = _stored(setting, rk.sources.Mnist(setting.data / "mnist"), "image")
    return _rows(setting, "MNIST", splits, _best_on_digits, batch_size=256, as_float="image")


def read_compressed_blobs(setting: Setting) -> Iterator[Row]:
    source = rk.sources.Binary(inputs.blobs(setting, 4096), layout=LAYOUT)
    return _rows(setting, "blobs", _stored(setting, source, "label"))


def compressed_sizes(setting: Setting) -> Iterator[str]:
    sources = {
        "the demo's shapes": (_shapes(setting), "label"),
        "smooth blobs": (rk.sources.Binary(inputs.blobs(setting, 500), layout=LAYOUT), "label"),
        "MNIST": (rk.sources.Mnist(setting.data / "mnist"), "image"),
    }
    yield heading("Bytes a record", "Uncompressed", "`--compress`", "gzip shards")
    for name, (source, field) in sources.items():
        splits = _stored(setting, source, field)
        sizes = {way: sum(map(os.path.getsize, s.files)) / len(s) for way, s in splits.items()}
        yield line(name, *(f"{sizes[way]:,.0f}" for way in (PLAIN, COMPRESSED, GZIP)))
