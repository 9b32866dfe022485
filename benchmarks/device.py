"""Train on a GPU with bits unpacked there, beside float32 sent from the host.

Run it as: python -m benchmarks.device WORK
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import keras
import tensorflow as tf

import recordkit as rk
import recordkit.tensorflow as rktf
from benchmarks import inputs
from benchmarks.harness import HEADER, Setting, row, take_turns, timed
from recordkit.train.models import make_recipe
from recordkit.train.problem import find_problem

BATCH, SENT = 32, "float32 sent from the host"


def _training(dataset: rk.Dataset, packed: bool, device: str, steps: int) -> Callable[[], float]:
    """Both sides run the same compiled step, and copy the next batches to the device meanwhile."""
    split = dataset["train"]
    with tf.device(device):
        recipe = make_recipe("grid", find_problem(dataset, "grid", None, None), split, 0)
        model, weights = recipe.model, recipe.model.trainable_variables
        recipe.optimizer.build(weights)
    options = {"shuffle": True, "epochs": None, "remainder": "drop", "x": "features", "y": "label"}
    batches = rktf.load(split, BATCH, unpack=not packed, **options)
    batches = iter(batches.apply(tf.data.experimental.prefetch_to_device(device, 2)))

    @tf.function(jit_compile=True, autograph=False)
    def step(features: Any, labels: Any) -> Any:
        labels = rktf.unpack_bits(labels, split.schema["label"].shape) if packed else labels
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(keras.losses.binary_crossentropy(labels, model(features)))
        recipe.optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    def train() -> None:
        with tf.device(device):
            losses = [step(*next(batches)) for _ in range(steps)]
        assert float(losses[-1]) > 0  # Fetching it waits for the device.

    return lambda: timed(train, steps * BATCH)


@click.command(help=__doc__)
@click.argument("work", type=click.Path(path_type=Path))
@click.option("--device", default="GPU:0", show_default=True, help="CPU:0 tries the script itself.")
@click.option("--steps", default=200, show_default=True)
def main(work: Path, device: str, steps: int) -> None:
    if not tf.config.list_physical_devices(device.partition(":")[0]):
        raise click.ClickException(f"TensorFlow sees no {device}.")
    work.mkdir(exist_ok=True)
    inputs.bitmaps(Setting(work, work, 3))
    dataset = rk.open(work / "bitmaps")
    sides = {"recordkit": True, SENT: False}
    rates = take_turns({n: _training(dataset, p, device, steps) for n, p in sides.items()}, 3)
    click.echo(f"{HEADER}\n{row(f'a training step on {device}, with packed bits', rates, SENT)}")


if __name__ == "__main__":
    main()
