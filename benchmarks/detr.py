"""Does a pretrained detector score the same against our boxes with a flip as without?

Run it as: python -m benchmarks.detr DATA WORK. It downloads facebook/detr-resnet-50.
"""

import itertools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

import recordkit as rk
import recordkit.transforms as T
from benchmarks import inputs
from benchmarks.formats import peers_python
from benchmarks.harness import ROOT, Setting

SHORTER_SIDE = 384


def main(setting: Setting) -> int:
    setting.work.mkdir(exist_ok=True)
    split = inputs.coco(setting)

    def records(*steps: object, seed: int = 0) -> list[dict[str, np.ndarray]]:
        fields, steps = ["image", "boxes", "labels", "crowd"], (T.Resize(SHORTER_SIDE), *steps)
        loader = rk.Loader(split, 1, fields=fields, transform=steps, seed=seed)
        return [{name: batch[name][0] for name in fields} for batch in loader]

    plain, flipped = records(), {}
    for seed in itertools.takewhile(lambda _: len(flipped) < len(plain), range(40)):
        # A seed flips half of the records. The pixels tell which.
        for number, record in enumerate(records(T.RandomFlip(), seed=seed)):
            if np.array_equal(record["image"], plain[number]["image"][:, ::-1]):
                flipped[number] = record
    plan = split.schema["labels"].classes, plain, [flipped[n] for n in range(len(plain))]
    (file := setting.work / "detr.pickle").write_bytes(pickle.dumps(plan))
    python = peers_python(setting, "timm", "transformers", "pycocotools")
    return subprocess.run([python, "-m", "benchmarks.peers.detect", file], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main(Setting(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), 1)))
