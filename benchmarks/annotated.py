"""A random resized crop to 512 and a flip, of photos with their boxes or their masks."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import recordkit as rk
import recordkit.transforms as T
from benchmarks import inputs
from benchmarks.formats import peers_python
from benchmarks.harness import Row, Setting, in_memory, row, take_turns, timed
from benchmarks.isolated import ALLOCATORS, Contenders, isolated
from benchmarks.photos import peer_tunings

BATCH, SIDE, RECORDS = 16, 512, 640
PEER = "a DataLoader with torchvision's v2"


def _ours(folder: Path) -> Contenders:
    split, steps = rk.open(folder)["train"], [T.RandomResizedCrop(SIDE), T.RandomFlip()]
    loader = rk.Loader(split, BATCH, shuffle=True, transform=steps)
    return {"recordkit": lambda: timed(lambda: sum(1 for _ in loader), len(split))}


def _rates(setting: Setting, split: rk.Split, names: list[str]) -> dict[str, list[float]]:
    """Both sides get the same bytes: ours in shards, and the peer in files and a list."""
    (files := setting.fresh("annotated-files")).mkdir()
    (stored,) = rk.Loader(split, len(split), fields=names, decode=False)
    rows = [{name: stored[name][n] for name in names} for n in range(len(split))]
    plan = [{} for _ in rows]
    for number, record in enumerate(rows):
        for name, value in record.items():
            if isinstance(value, bytes):
                (file := files / f"{number}-{name}").write_bytes(value)
            plan[number][name] = str(file) if isinstance(value, bytes) else value.tolist()
    (listing := files / "plan.json").write_text(json.dumps((plan * RECORDS)[:RECORDS]))
    schema = {name: split.schema[name] for name in names}
    source = rk.sources.Records((rows * RECORDS)[:RECORDS], schema=schema)
    data = rk.convert(source, setting.fresh("written"), split="train=1", progress=False)
    peer = peers_python(setting, "timm"), "annotated", listing, BATCH, SIDE, os.cpu_count()
    with ExitStack() as stack:
        contenders = stack.enter_context(isolated(partial(_ours, data.path), {}))
        for allocator, settings in ALLOCATORS.items():
            tunings = stack.enter_context(peer_tunings(*peer, **settings))
            contenders |= {f"{PEER}, {name}, {allocator}": each for name, each in tunings.items()}
        warm = [*data["train"].files, *map(str, files.iterdir())]
        return take_turns(in_memory(warm, contenders), setting.repeats)


def crop_with_boxes(setting: Setting) -> Iterator[Row]:
    rates = _rates(setting, inputs.coco(setting), ["image", "boxes", "labels"])
    yield row("photos with boxes, cropped to 512", rates, PEER)


def crop_with_masks(setting: Setting) -> Iterator[Row]:
    rates = _rates(setting, inputs.masked_photos(setting), ["image", "mask"])
    yield row("photos with masks, cropped to 512", rates, PEER)
