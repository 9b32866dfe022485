"""Model quality, from raw files, beside plain Keras on arrays in memory.

MNIST is a group of the benchmarks. The other jobs take minutes each:
python -m benchmarks.training DATA [JOB]...
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

import recordkit as rk
from benchmarks.harness import Setting, heading, line
from recordkit.demo.data import embed, write_shapes
from recordkit.tensorflow import unpack_bits
from recordkit.train.models import make_recipe
from recordkit.train.problem import find_problem


def recordkit(*arguments: object) -> str:
    command = [sys.executable, "-m", "recordkit", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def tiles(data: Path, folder: Path, share: float) -> list[object]:
    """Write 64x64 tiles of the photos as pairs. A fifth of the photos are test, a tenth val."""
    random, lists = np.random.default_rng(0), {"train": [], "val": [], "test": []}
    for number, photo in enumerate(sorted((data / "stego" / "photos256").glob("*.png"))):
        covers = (
            np.asarray(Image.open(photo)).reshape(4, 64, 4, 64).swapaxes(1, 2).reshape(16, 64, 64)
        )
        for tile, cover in enumerate(covers):
            name = f"{photo.stem}-{tile}.pgm"
            lists[{0: "test", 1: "test", 2: "val"}.get(number % 10, "train")].append(name)
            for half, pixels in ("cover", cover), ("stego", embed(cover, share, random)):
                (folder / half).mkdir(exist_ok=True)
                Image.fromarray(pixels).save(folder / half / name)
    arguments = ["stego", "--cover", folder / "cover", "--stego", folder / "stego"]
    for split, names in lists.items():
        (folder / split).write_text("\n".join(names))
        arguments += ["--list", f"{split}={folder / split}"]
    return arguments


def shapes(folder: Path) -> list[object]:
    layout = write_shapes(folder / "shapes.bin", 8_500, 80, 0)
    return ["binary", folder / "shapes.bin", "--layout", layout, "--split", "train=8000,eval=rest"]


def arrays(split: rk.Split, model: str) -> tuple[Any, Any]:
    (batch,) = rk.Loader(split, len(split), unpack=False)
    batch = rk.unpair(batch) if model == "xunet" else batch
    return batch["features" if model == "grid" else "image"], batch["label"]


def plain_keras(dataset: rk.Dataset, model: str, steps: int, split: str) -> tuple[float, float]:
    """Fit the same model for as many steps. Return its quality and its steps a second.

    It gets XLA where we use it, and many steps to an execution, as Keras's guide to speed advises.
    """
    recipe = make_recipe(model, find_problem(dataset, model, None, None), dataset["train"], 0)
    loss = {
        "regressor": "mse",
        "grid": lambda y, p: keras.losses.binary_crossentropy(unpack_bits(y, (80, 80, 80)), p),
    }.get(model, "sparse_categorical_crossentropy")
    recipe.model.compile(recipe.optimizer, loss, jit_compile=recipe.xla, steps_per_execution=50)
    (x, y), size = arrays(dataset["train"], model), 16 if model == "xunet" else 32
    group, random = 2 if model == "xunet" else 1, np.random.default_rng(0)
    epochs = [random.permutation(len(x) // group) for _ in range(steps * size // len(x) + 1)]
    rows = (np.concatenate(epochs)[:, None] * group + np.arange(group)).ravel()[: steps * size]
    recipe.model.fit(x[rows[: 50 * size]], y[rows[: 50 * size]], size, shuffle=False, verbose=0)
    seconds, rest = 0.0, rows[50 * size :]
    for part in np.array_split(
        rest, range(500 * size, len(rest), 500 * size) if model == "grid" else 1
    ):
        inputs, targets, started = x[part], y[part], time.perf_counter()
        recipe.model.fit(inputs, targets, size, shuffle=False, verbose=0)
        seconds += time.perf_counter() - started

    x, y = arrays(dataset[split], model)
    outputs = recipe.model.predict(x, 32, verbose=0)
    if model == "grid":
        truth, answers = np.unpackbits(y).view(bool), outputs.ravel() > 0.5
        quality = (truth & answers).sum() / (truth | answers).sum()
    else:
        quality = np.mean(
            (outputs[:, 0] - y) ** 2 if model == "regressor" else outputs.argmax(1) == y
        )
    return float(quality), (steps - 50) / seconds


JOBS = {
    "mlp": ("mlp", lambda data, _: ["mnist", data / "mnist"], []),
    "regressor": ("regressor", lambda data, _: ["mnist", data / "mnist"], []),
    "xunet": ("xunet", lambda data, raw: tiles(data, raw, 0.5), ["--epochs", 3]),
    "xunet-copies": ("xunet", lambda data, raw: tiles(data, raw, 0), ["--max-steps", 300]),
    "grid": ("grid", lambda _, raw: shapes(raw), []),
}


def table(data: Path, *jobs: str) -> Iterator[str]:
    names = "Model", "Score", "recordkit", "Plain Keras", "Constant guess", "Steps"
    yield heading(*names, "Seconds of the command", "Steps/s", "Keras's steps/s", words=2)
    for job in jobs or JOBS:
        model, source, options = JOBS[job]
        with tempfile.TemporaryDirectory() as scratch:
            raw = Path(scratch)
            recordkit("convert", *source(data, raw), "-o", raw / "out")
            started = time.perf_counter()
            printed = recordkit(
                "train", raw / "out", "-o", raw / "run", "--model", model, "--json", *options
            )
            seconds, run = time.perf_counter() - started, json.loads(printed)
            split, scores = list(run["scores"].items())[-1]
            quality, rate = plain_keras(rk.open(raw / "out"), model, run["steps"], split)
        qualities = (f"{each:.4f}" for each in (scores[run["metric"]], quality, scores["baseline"]))
        speeds = (f"{each:,.0f}" for each in (run["steps"], seconds, run["steps_per_second"], rate))
        yield line(f"`{job}`", f"{split} {run['metric']}", *qualities, *speeds)


def train_mnist(setting: Setting) -> Iterator[str]:
    return table(setting.data, "mlp")


def train_others(setting: Setting) -> Iterator[str]:
    return table(setting.data, "xunet", "grid")


if __name__ == "__main__":
    for text in table(Path(sys.argv[1]), *sys.argv[2:]):
        print(text, flush=True)
