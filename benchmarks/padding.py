"""Padded and bucketed batches of tokens, beside Hugging Face `datasets` and tf.data.

Each group takes shuffled epochs of two sets: one with the lengths of GSM8K, and a long-tailed one.
"""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import recordkit as rk
from benchmarks.harness import (
    Row,
    Setting,
    heading,
    in_memory,
    line,
    row,
    take_turns,
    timed,
    timed_for,
)
from benchmarks.isolated import Contenders, isolated, race
from recordkit.bench.trial import watching_memory
from recordkit.columns import offsets_of
from recordkit.threads import usable_cores

RECORDS, BATCH, VOCABULARY, LONGEST = 100_000, 32, 50_257, 8192
PEER_RECORDS = 40_000  # The first of ours. The peers have many tunings, and most are slow.
SETS = "GSM8K's lengths", "long-tailed"
CHARACTERS_A_TOKEN = 3.4  # Of GSM8K, with GPT-2's tokenizer.
BUCKETED: dict[str, Any] = {"shuffle": True, "pad": True, "bucket_by": "tokens"}
DATASETS, ARROW = "`datasets` with a DataLoader", "Arrow's `take` in memory with a DataLoader"
BUCKETS, WINDOWS = "tuned `bucket_by_sequence_length`", "`group_by_window` on batched keys"


def _lengths(setting: Setting, name: str, count: int) -> Any:
    random, file = np.random.default_rng(0), setting.data / "gsm8k/test.jsonl"
    if name == "long-tailed":
        lengths = random.lognormal(np.log(100), 1.2, count)
    elif file.exists():
        texts = ["\n".join(json.loads(line).values()) for line in file.read_bytes().splitlines()]
        lengths = random.choice([len(text) / CHARACTERS_A_TOKEN for text in texts], count)
    else:
        lengths = random.lognormal(np.log(145), 0.38, count)
    return lengths.clip(1, LONGEST).astype(np.int64)


def _table(setting: Setting, name: str, count: int) -> pa.Table:
    """Return lists of tokens. Low ones are the most common, as in text, and none is 0."""
    offsets = offsets_of(_lengths(setting, name, count))
    tokens = VOCABULARY ** np.random.default_rng(1).random(offsets[-1], np.float32)
    lists = pa.ListArray.from_arrays(offsets.astype(np.int32), tokens.astype(np.int32))
    return pa.table({"tokens": lists})


def _converted(setting: Setting, table: pa.Table, name: str = "padding") -> Path:
    out = setting.fresh(name)
    return rk.convert(table, out, split="train=1", shards=4, progress=False).path


def _counted(batches: Iterable[Any], split: rk.Split) -> tuple[int, int]:
    """Return an epoch's padding, and its tokens with the padding. It must hold the whole split."""
    rows = total = filled = size = 0
    for batch in batches:
        tokens = np.asarray(batch["tokens"])
        rows, total = rows + len(tokens), total + int(tokens.sum())
        filled, size = filled + np.count_nonzero(tokens), size + tokens.size
    assert (rows, total) == (len(split), split["tokens"].values.sum())
    return size - filled, size


def _torch_epochs(loaders: dict[str, Any], split: rk.Split) -> Contenders:
    def measure(name: str) -> float:
        if name in unchecked:  # The round that warms up checks the batches.
            unchecked.remove(name)
            return timed(lambda: _counted(loaders[name], split), len(split))
        return timed_for(0.5, lambda: deque(loaders[name], 0), len(split))

    unchecked = set(loaders)
    return {name: partial(measure, name) for name in loaders}


def _our_torch(folder: Path) -> Contenders:
    import recordkit.torch as rkt

    split = rk.open(folder)["train"]
    return _torch_epochs({"recordkit": rkt.load(split, BATCH, shuffle=True, pad=True)}, split)


def _pad_rows(rows: list[dict[str, Any]]) -> dict[str, Any]:
    import torch

    lengths = [len(each["tokens"]) for each in rows]
    padded = np.zeros((len(rows), max(lengths)), np.int32)
    for place, each, length in zip(padded, rows, lengths, strict=True):
        place[:length] = each["tokens"]
    return {"tokens": torch.from_numpy(padded), "tokens_length": torch.tensor(lengths)}


def _pad_table(table: pa.Table) -> dict[str, Any]:
    import torch

    lists = table.combine_chunks().column(0).chunk(0)
    lengths = np.diff(lists.offsets.to_numpy())
    filled = np.arange(lengths.max(), dtype=np.int32) < lengths[:, None]
    padded = np.zeros(filled.shape, np.int32)
    padded[filled] = lists.flatten().to_numpy()
    return {"tokens": torch.from_numpy(padded), "tokens_length": torch.from_numpy(lengths)}


class _Block:
    """Asks for the rows of many batches at once, as recordkit does, and pads each batch."""

    def __init__(self, take: Any) -> None:
        self._take = take

    def __getitem__(self, rows: list[int]) -> list[dict[str, Any]]:
        table = self._take(rows).combine_chunks()
        return [_pad_table(table.slice(at, BATCH)) for at in range(0, len(table), BATCH)]


class _Unblocked:
    def __init__(self, blocks: Iterable[list[Any]]) -> None:
        self._blocks = blocks

    def __iter__(self) -> Iterator[Any]:
        return (batch for block in self._blocks for batch in block)


def _their_torch(folder: Path, saved: Path) -> Contenders:
    import datasets
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler

    mapped, held = (datasets.load_from_disk(str(saved), keep_in_memory=k) for k in (False, True))

    def whole(source: Any, size: int, **options: Any) -> Any:
        sampler = BatchSampler(RandomSampler(range(len(held))), size, drop_last=False)
        return DataLoader(source, None, sampler=sampler, **options)

    loaders: dict[str, Any] = {}
    for workers in 0, usable_cores():
        options: dict[str, Any] = {"num_workers": workers}
        if workers:
            options |= {"persistent_workers": True, "multiprocessing_context": "fork"}
        # The formats "torch" and None, with `pad_sequence`, are slower than all of these.
        loaders[f"{DATASETS}, NumPy rows, {workers} workers"] = DataLoader(
            held.with_format("numpy"), BATCH, shuffle=True, collate_fn=_pad_rows, **options
        )
        for place, dataset in {"mapped": mapped, "in memory": held}.items():
            loaders[f"{DATASETS}, Arrow batches, {place}, {workers} workers"] = whole(
                dataset.with_format("arrow"), BATCH, collate_fn=_pad_table, **options
            )
        takes = {
            DATASETS: held.with_format("arrow").__getitem__,
            ARROW: held.data.table.combine_chunks().take,
        }
        for peer, take in takes.items():
            blocks = whole(_Block(take), 32 * BATCH, collate_fn=list, **options)
            loaders[f"{peer}, blocks, {workers} workers"] = _Unblocked(blocks)
    return _torch_epochs(loaders, rk.open(folder)["train"])


def pad_torch(setting: Setting) -> Iterator[Row]:
    """Only recordkit checks CRCs and decodes varints: the peers hold plain int32."""
    import datasets

    datasets.disable_progress_bars()
    for name in SETS:
        folder = _converted(setting, table := _table(setting, name, RECORDS))
        part = _converted(setting, first := table.take(np.arange(PEER_RECORDS)), "padding-part")
        datasets.Dataset(first).save_to_disk(saved := setting.fresh("padding-arrow"))
        files = [*rk.open(folder)["train"].files, *map(str, saved.glob("*.arrow"))]
        with race(partial(_our_torch, folder), partial(_their_torch, part, saved)) as contenders:
            rates = take_turns(in_memory(files, contenders), setting.repeats)
        work = f"padded batches of {BATCH} in PyTorch, {name}"
        yield from (row(work, rates, peer) for peer in (DATASETS, ARROW))


def _tensorflow_epochs(pipelines: dict[str, Any], split: rk.Split) -> Contenders:
    def measure(batches: Any) -> float:
        return timed_for(0.5, lambda: batches.reduce(0, lambda count, _: count + 1), len(split))

    for name, batches in pipelines.items():
        padding, size = _counted(batches.as_numpy_iterator(), split)
        assert name == "recordkit" or padding < 0.12 * size, f"{name} pads {padding / size:.1%}"
    return {name: partial(measure, batches) for name, batches in pipelines.items()}


def _our_tensorflow(folder: Path) -> Contenders:
    import recordkit.tensorflow as rktf

    split = rk.open(folder)["train"]
    return _tensorflow_epochs({"recordkit": rktf.load(split, BATCH, **BUCKETED)}, split)


def _boundaries(sizes: Any, step: float) -> list[int]:
    count = int(np.log(sizes.max() / sizes.min()) / np.log(step)) + 2
    return np.unique(np.geomspace(sizes.min(), sizes.max(), count).astype(int))[1:-1].tolist()


def _their_tensorflow(folder: Path) -> Contenders:
    """The buckets are as wide as about 10% of padding allows."""
    import tensorflow as tf

    split, auto = rk.open(folder)["train"], tf.data.AUTOTUNE
    stored = tf.data.TFRecordDataset(split.files, buffer_size=1 << 20)
    by_tokens = _boundaries(split["tokens"].lengths, 1.22)
    by_bytes = _boundaries(np.concatenate([*stored.batch(4096).map(tf.strings.length)]), 1.12)
    listed = {"tokens": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}

    def each(batches: Any, function: Any) -> Any:
        return batches.map(function, num_parallel_calls=auto, deterministic=False)

    def parsed(records: Any) -> Any:
        return tf.io.parse_example(records, listed)

    def ragged(records: Any) -> Any:
        return tf.io.parse_example(records, {"tokens": tf.io.RaggedFeature(tf.int64)})["tokens"]

    def keyed(records: Any) -> Any:
        return tf.searchsorted(by_bytes, tf.strings.length(records), "right", tf.int64), records

    def bucketed(elements: Any) -> Any:
        return elements.bucket_by_sequence_length(
            lambda element: tf.size(element["tokens"]), by_tokens, [BATCH] * (len(by_tokens) + 1)
        )

    records = stored.shuffle(10_000)
    rows = each(records.batch(1024), ragged).unbatch().map(lambda tokens: {"tokens": tokens})
    # A record's size tells its length nearly enough, and then only whole batches are parsed.
    unparsed = records.bucket_by_sequence_length(
        tf.strings.length, by_bytes, [BATCH] * (len(by_bytes) + 1), no_padding=True
    )
    windows = (
        records.batch(1024)
        .map(keyed)
        .unbatch()
        .group_by_window(lambda key, _: key, lambda _, window: window.batch(BATCH), BATCH)
    )
    pipelines = {
        f"{BUCKETS}, parsed singly": bucketed(each(records, parsed)),
        f"{BUCKETS}, parsed in batches": bucketed(rows),
        f"{BUCKETS}, parsed once and cached": bucketed(rows.cache().shuffle(10_000)),
        f"{BUCKETS}, parsed afterwards": each(unparsed, parsed),
        WINDOWS: each(windows, lambda _, batch: parsed(batch)),
    }
    return _tensorflow_epochs(
        {n: batches.prefetch(auto) for n, batches in pipelines.items()}, split
    )


def bucket_tensorflow(setting: Setting) -> Iterator[Row]:
    """All read our shards. The peers shuffle through a buffer, and give no lengths."""
    for name in SETS:
        folder = _converted(setting, table := _table(setting, name, RECORDS))
        part = _converted(setting, table.take(np.arange(PEER_RECORDS)), "padding-part")
        files = [file for each in (folder, part) for file in rk.open(each)["train"].files]
        sides = partial(_our_tensorflow, folder), partial(_their_tensorflow, part)
        with race(*sides) as contenders:
            rates = take_turns(in_memory(files, contenders), setting.repeats)
        work = f"bucketed batches of {BATCH} in TensorFlow, {name}"
        yield from (row(work, rates, peer) for peer in (BUCKETS, WINDOWS))


def bucket_padding(setting: Setting) -> Iterator[str]:
    yield heading(f"Share of padding in batches of {BATCH}", "`pad=True`", "With `bucket_by`")
    for name in SETS:
        split = rk.open(_converted(setting, _table(setting, name, RECORDS)))["train"]
        orders = {"shuffle": True, "pad": True}, BUCKETED
        counts = [_counted(rk.Loader(split, BATCH, **options), split) for options in orders]
        yield line(name, *(f"{padding / size:.1%}" for padding, size in counts))


def _memory(folder: Path) -> Contenders:
    def measure() -> float:
        with watching_memory() as growth:
            deque(rk.Loader(rk.open(folder)["train"], BATCH, **BUCKETED), 0)
        return max(growth) / 1e6

    return {"memory": measure}


def bucket_memory(setting: Setting) -> Iterator[str]:
    yield heading(
        "Memory for a bucketed epoch", f"{RECORDS:,} records", f"{10 * RECORDS:,} records"
    )
    for name in SETS:
        found, table = [], _table(setting, name, RECORDS)
        for copies in 1, 10:
            folder = _converted(setting, pa.concat_tables([table] * copies))
            with isolated(partial(_memory, folder), {}) as measures:
                found.append(f"{measures['memory']():.0f} MB")
        yield line(name, *found)
