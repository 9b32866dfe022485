"""PyTorch batches of MNIST, beside the `tfrecord` package and tensors in memory."""

from collections.abc import Iterator
from typing import Any

import torch
from tfrecord.torch.dataset import TFRecordDataset
from torch.utils.data import DataLoader, TensorDataset

import recordkit as rk
import recordkit.torch as rkt
from benchmarks import inputs
from benchmarks.harness import Row, Setting, row, take_turns, timed_for


def _as_image(record: dict[str, Any]) -> Any:
    image = torch.frombuffer(bytearray(record["image"]), dtype=torch.uint8)
    return image.reshape(28, 28), record["label"][0]


def read_torch(setting: Setting) -> Iterator[Row]:
    """One shuffled epoch in batches of 256. Only recordkit checks CRCs: the peers cannot."""
    arrays, out = inputs.mnist_arrays(setting), setting.fresh("torch")
    split = rk.convert(arrays, out, split="train=1", shards=1, text_index=True, progress=False)[
        "train"
    ]
    description = {"image": "byte", "label": "int"}
    records = TFRecordDataset(
        split.files[0], str(next(out.glob("*.idx"))), description, 10_000, _as_image
    )
    tensors = TensorDataset(*map(torch.from_numpy, arrays.values()))
    package, memory = "a DataLoader with `tfrecord`", "a DataLoader with `TensorDataset`"
    loaders = {"recordkit": rkt.load(split, 256, shuffle=True, x="image", y="label")}
    for workers in (0, 2):
        options = {"num_workers": workers, "persistent_workers": workers > 0}
        loaders[f"{package}, {workers} workers"] = DataLoader(records, 256, **options)
        loaders[f"{memory}, {workers} workers"] = DataLoader(tensors, 256, shuffle=True, **options)

    def epoch(loader: Any) -> None:
        assert sum(len(labels) for _, labels in loader) == len(split)

    contenders = {
        n: lambda each=each: timed_for(1, lambda: epoch(each), len(split))
        for n, each in loaders.items()
    }
    rates = take_turns(contenders, setting.repeats)
    yield row("MNIST in PyTorch, batch 256", rates, package)
    yield row("MNIST in PyTorch, batch 256", rates, memory)
