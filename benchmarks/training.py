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
from recordkit.train.folder import RunFolder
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


def score(network: Any, model: str, x: Any, y: Any) -> float:
    outputs = network.predict(x, 32, verbose=0)
    if model == "grid":
        truth, answers = np.unpackbits(y).view(bool), outputs.ravel() > 0.5
        return float((truth & answers).sum() / (truth | answers).sum())
    each = (outputs[:, 0] - y) ** 2 if model == "regressor" else outputs.argmax(1) == y
    return float(np.mean(each))


class KeepBest(keras.callbacks.Callback):
    """Score the model as often as `train` does, and keep its best weights."""

    def __init__(self, name: str, split: rk.Split, every: int) -> None:
        super().__init__()
        self.name, self.data, self.every = name, arrays(split, name), every
        self.best, self.weights, self.seconds = -np.inf, None, 0.0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if int(self.model.optimizer.iterations) % self.every == 0:
            self.look()

    def look(self) -> None:
        started, sign = time.perf_counter(), -1 if self.name == "regressor" else 1
        if (found := sign * score(self.model, self.name, *self.data)) > self.best:
            self.best, self.weights = found, self.model.get_weights()
        self.seconds += time.perf_counter() - started


def turned(images: Any, random: np.random.Generator) -> Any:
    """Give both images of each pair the same flip and turn."""
    pairs = images.reshape(-1, 2, *images.shape[1:])
    ways = zip(pairs, random.integers(0, 8, len(pairs)), strict=True)
    return np.concatenate([np.rot90(p[:, :: 1 if n < 4 else -1], n, (1, 2)) for p, n in ways])


def plain_keras(
    dataset: rk.Dataset, run: Path, steps: int, held_out: str, split: str
) -> tuple[float, float]:
    """Fit the run's model for as many steps. Return its quality and its steps a second.

    It gets XLA where we use it, and many steps to an execution, as Keras's guide to speed advises.
    """
    settings = RunFolder(run).settings()
    model, size = settings.model, settings.batch_size
    recipe = make_recipe(model, find_problem(dataset, model, None, None), dataset["train"], 0)
    loss = {
        "regressor": "mse",
        "grid": lambda y, p: keras.losses.binary_crossentropy(unpack_bits(y, (80, 80, 80)), p),
    }.get(model, "sparse_categorical_crossentropy")
    recipe.model.compile(recipe.optimizer, loss, jit_compile=recipe.xla, steps_per_execution=50)
    x, y = arrays(dataset["train"], model)
    group, random = 2 if model == "xunet" else 1, np.random.default_rng(0)
    epochs = [random.permutation(len(x) // group) for _ in range(steps * size // len(x) + 1)]
    rows = (np.concatenate(epochs)[:, None] * group + np.arange(group)).ravel()[: steps * size]
    recipe.model.fit(x[rows[: 50 * size]], y[rows[: 50 * size]], size, shuffle=False, verbose=0)
    keep = KeepBest(model, dataset[held_out], settings.eval_every)
    seconds, rest = 0.0, rows[50 * size :]
    for part in np.array_split(
        rest, range(500 * size, len(rest), 500 * size) if model == "grid" else 1
    ):
        inputs, targets = turned(x[part], random) if model == "xunet" else x[part], y[part]
        started = time.perf_counter()
        recipe.model.fit(inputs, targets, size, shuffle=False, verbose=0, callbacks=[keep])
        seconds += time.perf_counter() - started
    rate = (steps - 50) / (seconds - keep.seconds)
    keep.look()
    recipe.model.set_weights(keep.weights)
    return score(recipe.model, model, *arrays(dataset[split], model)), rate


JOBS = {
    "mlp": ("mlp", lambda data, _: ["mnist", data / "mnist"], []),
    "regressor": ("regressor", lambda data, _: ["mnist", data / "mnist"], []),
    "xunet": ("xunet", lambda data, raw: tiles(data, raw, 0.5), ["--epochs", 3]),
    "xunet-copies": ("xunet", lambda data, raw: tiles(data, raw, 0), ["--max-steps", 300]),
    "grid": ("grid", lambda _, raw: shapes(raw), []),
}


def table(data: Path, *jobs: str) -> Iterator[str]:
    yield heading("Model", "Score", "recordkit", "Plain Keras", "Constant guess", words=2)
    timings = [heading("Model", "Steps", "Seconds of the command", "Steps/s", "Keras's steps/s")]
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
            held_out = next(iter(run["scores"]))
            split, scores = list(run["scores"].items())[-1]
            quality, rate = plain_keras(
                rk.open(raw / "out"), raw / "run", run["steps"], held_out, split
            )
        qualities = (f"{each:.4f}" for each in (scores[run["metric"]], quality, scores["baseline"]))
        speeds = (f"{each:,.0f}" for each in (run["steps"], seconds, run["steps_per_second"], rate))
        yield line(f"`{job}`", f"{split} {run['metric']}", *qualities)
        timings.append(line(f"`{job}`", *speeds))
    yield from ["", *timings]


def train_mnist(setting: Setting) -> Iterator[str]:
    return table(setting.data, "mlp")


def train_others(setting: Setting) -> Iterator[str]:
    return table(setting.data, "xunet", "grid")


if __name__ == "__main__":
    for text in table(Path(sys.argv[1]), *sys.argv[2:]):
        print(text, flush=True)
