"""Both engines on the bitmap job, beside tf.data at its best, under each allocator setting."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import recordkit as rk
import recordkit.tensorflow as rktf
from benchmarks import inputs
from benchmarks.harness import Row, Setting, in_memory, row, take_turns
from benchmarks.isolated import ALLOCATORS, Contenders, under_each_allocator
from benchmarks.limits import MEMSET, memset
from benchmarks.reading import AUTO, TUNED, lasting, tuned
from recordkit.bench.unpacking import UNPACKINGS, unpacker
from recordkit.dataset.split import view_of
from scripts.make_bitmaps import LAYOUT, RECORD

BATCH, SHAPE, BUFFER = 32, (80, 80, 80), 1000
BEST, GENERATOR = "tf.data at its best", "`from_generator`"
ENGINES = "indexed", "graph"
_SECONDS, _TRIAL_SECONDS = 1.0, 0.3


def packed_bitmaps(serialized: Any) -> Any:
    spec = {
        "features": tf.io.FixedLenFeature([14], tf.float32),
        "label": tf.io.FixedLenFeature([], tf.string),
    }
    example = tf.io.parse_example(serialized, spec)
    return example["features"], tf.io.decode_raw(example["label"], tf.uint8)


def float_bitmaps(unpacking: str) -> Callable[[Any], Any]:
    unpack = unpacker(unpacking, SHAPE)

    def parse(serialized: Any) -> Any:
        features, packed = packed_bitmaps(serialized)
        return features, unpack(packed)

    return parse


def fastest(pipelines: Mapping[str, Any], batch_size: int = BATCH) -> str:
    """Return the name of the pipeline that wins short trials. Those far behind get only one."""
    trials = {name: lasting(p, batch_size, _TRIAL_SECONDS) for name, p in pipelines.items()}
    rates = {name: trial() for name, trial in trials.items()}
    close = [name for name, rate in rates.items() if rate > 0.7 * max(rates.values())]
    return max(close, key=lambda name: rates[name] + trials[name]()) if close[1:] else close[0]


def fastest_unpacking(split: rk.Split) -> tuple[str, dict[str, Any]]:
    """Return the fastest way to unpack, and the tunings of the pipeline around it."""
    tunings = {way: tuned(split, BATCH, BUFFER, float_bitmaps(way)) for way in UNPACKINGS}
    # One reader of gzip would hold every way to the same rate.
    usual = f"{TUNED}, {'2 readers' if view_of(split).store.compressed else '2 calls'}"
    way = fastest({way: pipelines[usual] for way, pipelines in tunings.items()})
    return way, tunings[way]


def best_of(pipelines: Mapping[str, Any], batch_size: int = BATCH, more: str = "") -> Contenders:
    name = fastest(pipelines, batch_size)
    return {name.replace(TUNED, BEST) + more: lasting(pipelines[name], batch_size, _SECONDS)}


def best_as_floats(split: rk.Split) -> Contenders:
    way, pipelines = fastest_unpacking(split)
    return best_of(pipelines, more=f", {way}")


def _generated(raw: Path) -> Any:
    """Return the pipeline that people write first: Python unpacks each record of the raw file."""
    records = np.memmap(raw, RECORD, "r")

    def examples() -> Iterator[Any]:
        for record in (records[i] for i in np.random.permutation(len(records))):
            bits = np.unpackbits(record["label"]).astype(np.float32)
            yield record["features"], bits.reshape(SHAPE)

    signature = tf.TensorSpec([14]), tf.TensorSpec(SHAPE)
    singly = tf.data.Dataset.from_generator(examples, output_signature=signature)
    return singly.repeat().batch(BATCH).prefetch(AUTO)


def our_rate(split: rk.Split, batch_size: int = BATCH, **options: Any) -> Callable[[], float]:
    batches = rktf.load(split, batch_size, shuffle=True, epochs=None, **options)
    return lasting(batches, batch_size, _SECONDS)


def _ours(split: rk.Split) -> Contenders:
    return {engine: our_rate(split, engine=engine) for engine in ENGINES}


def _their_floats(split: rk.Split, raw: Path) -> Contenders:
    return best_as_floats(split) | {GENERATOR: lasting(_generated(raw), BATCH, _SECONDS)}


def name_tunings(contenders: Contenders) -> None:
    print(*(name for name in contenders if name.startswith(BEST)), sep="\n", file=sys.stderr)


def _random_bitmaps(setting: Setting) -> tuple[rk.Split, Path]:
    files = inputs.collection(setting, 16_000)
    source = rk.sources.Binary(files, layout=LAYOUT)
    dataset = rk.convert(source, setting.fresh("written"), split="train=1", progress=False)
    return dataset["train"], files[0]


def _alike(work: str, engine: str, rates: Mapping[str, list[float]]) -> Iterator[Row]:
    """Yield a row for each allocator setting, which both sides have."""
    for allocator in ALLOCATORS:
        alike = {name: found for name, found in rates.items() if name.endswith(allocator)}
        title = f"{work}, {engine} engine, {allocator} on both sides"
        yield row(title, alike, BEST, ours=f"{engine}, {allocator}")


def read_bitmaps(setting: Setting) -> Iterator[Row]:
    split, raw = _random_bitmaps(setting)
    with under_each_allocator(partial(_ours, split), partial(_their_floats, split, raw)) as sides:
        name_tunings(sides)
        # `memset` comes right before our first side: on a virtual machine it changes by the second.
        bound = {MEMSET: memset(RECORD.itemsize * 32)}
        rates = take_turns(bound | in_memory(split.files, sides), setting.repeats)
    for engine in ENGINES:
        yield from _alike("bitmaps as float32", engine, rates)
    for peer in GENERATOR, MEMSET:
        yield row("bitmaps as float32, indexed engine", rates, peer, ours="indexed, default malloc")


def _our_packed(split: rk.Split) -> Contenders:
    return {"graph": our_rate(split, engine="graph", unpack=False)}


def _their_packed(split: rk.Split) -> Contenders:
    return best_of(tuned(split, BATCH, BUFFER, packed_bitmaps))


def read_packed_bitmaps(setting: Setting) -> Iterator[Row]:
    split, _ = _random_bitmaps(setting)
    with under_each_allocator(partial(_our_packed, split), partial(_their_packed, split)) as sides:
        name_tunings(sides)
        rates = take_turns(in_memory(split.files, sides), setting.repeats)
    yield from _alike("packed bitmaps", "graph", rates)
