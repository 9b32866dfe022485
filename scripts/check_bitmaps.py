"""Take the bitmap collection to training in each engine, compressed and not, and check every label.

Run it as: python -m scripts.check_bitmaps RAW OUT
"""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

import recordkit as rk
from scripts.make_bitmaps import LAYOUT, RECORD, RECORDS_IN_A_FILE

COMMAND = [sys.executable, "-m", "recordkit"]
WAYS = {"plain": [], "compressed": ["--compress", "label"]}

# It follows the snippet, and runs where recordkit is not imported.
STOCK = """
import sys
import numpy as np
files = [np.memmap(path, np.dtype({record}), "r") for path in {paths}]
seen = []
for batch in (batch for split in FILES for batch in load(split, 8)):
    for floats, label in zip(batch["features"].numpy(), np.asarray(batch["label"])):
        seen.append(int(floats[0]))
        record = files[seen[-1] // {in_a_file}][seen[-1] % {in_a_file}]
        assert np.array_equal(label.reshape(-1), np.unpackbits(record["label"]))
assert sorted(seen) == list(range(sum(map(len, files)))) and "recordkit" not in sys.modules
print(f"TensorFlow alone: {{len(seen):,}} records, each once and equal to the source")
"""


def check_engine(folder: str, engine: str, files: list[np.memmap]) -> None:
    """Every batch is compared with the source, and then takes a step of a small model."""
    import tensorflow as tf  # Only now, or a conversion's peak would count our pages.

    import recordkit.tensorflow as rktf

    weights, seen, losses = tf.Variable(tf.zeros([14, 80])), [], []

    @tf.function(reduce_retracing=True)
    def step(features: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            inputs = tf.concat([tf.ones_like(features[:, :1]), features[:, 1:]], 1)
            loss = tf.reduce_mean(tf.square(inputs @ weights - labels[:, 40, 40]))
        weights.assign_sub(tape.gradient(loss, weights))
        return loss

    for split in rk.open(folder).values():
        batches = rktf.load(split, 8, shuffle=True, x="features", y="label", engine=engine)
        for features, labels in batches:
            for floats, label in zip(np.asarray(features), np.asarray(labels), strict=True):
                seen.append(int(floats[0]))
                record = files[seen[-1] // RECORDS_IN_A_FILE][seen[-1] % RECORDS_IN_A_FILE]
                assert np.array_equal(floats, record["features"])
                assert label.dtype == np.float32
                assert np.array_equal(label.reshape(-1), np.unpackbits(record["label"]))
            losses.append(float(step(features, labels)))
    assert sorted(seen) == list(range(sum(map(len, files))))
    print(
        f"{engine}: {len(seen):,} records, each once and equal to the source; "
        f"the loss went from {losses[0]:.3f} to {np.mean(losses[-50:]):.3f}"
    )


def main(raw: str, out: str) -> None:
    for way, flags in WAYS.items():
        convert = ["convert", "binary", raw, "--layout", LAYOUT, *flags, "-o", f"{out}/{way}"]
        subprocess.run([*COMMAND, *convert, "--overwrite"], check=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000:.0f} MB")
    paths = sorted(map(str, Path(raw).iterdir()))
    stock = STOCK.format(record=RECORD.descr, paths=paths, in_a_file=RECORDS_IN_A_FILE)
    for way in WAYS:
        print(way)
        for engine in ("indexed", "graph"):
            check_engine(f"{out}/{way}", engine, [np.memmap(path, RECORD, "r") for path in paths])
        snippet = subprocess.check_output(
            [*COMMAND, "info", f"{out}/{way}", "--snippet"], text=True
        )
        subprocess.run([sys.executable, "-c", snippet + stock], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
