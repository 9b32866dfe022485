"""Given the same geometry, are our boxes those of torchvision, and do the same ones drop out?

Run it as: python -m benchmarks.boxes_beside_torchvision WORK. It fails if they are not.

The geometry that a random step drew is read from two masks, which hold each pixel's row and column.
Those steps only enlarge, so that the first and the last pixel of a crop can be seen.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import recordkit as rk
import recordkit.transforms as T
from benchmarks.formats import peers_python
from benchmarks.harness import ROOT, Setting

SAME_NAME = [("Resize", 32), ("Resize", (25, 110)), ("CenterCrop", 37)]
MEASURED = [
    [T.RandomResizedCrop(96), T.RandomFlip()],
    [T.RandomCrop((40, 70), padding=6), T.RandomFlip()],
    [T.RandomResizedCrop(96), T.Dihedral()],
    [T.Letterbox((96, 128))],
    # Where it pads, torchvision's class can put a box one pixel off its own image.
    [T.CenterCrop((101, 50))],
]
SCHEMA = {
    "image": rk.Field("uint8", (None, None, 3), encoding="image"),
    "down": rk.Field("uint8", (None, None, 1), role="mask"),
    "across": rk.Field("uint8", (None, None, 1), role="mask"),
    "boxes": rk.Field("float32", (None, 4), role="boxes"),
    "labels": rk.Field("int64", (None,), follows="boxes"),
}


def _record(random: np.random.Generator) -> dict[str, Any]:
    size, count = random.integers(40, 90, 2), random.integers(9)
    down, across = np.indices(size, np.uint8)[..., None] + 1  # Padding has 0.
    boxes = (np.sort(random.random((count, 2, 2)), 1) * size[::-1]).reshape(-1, 4).astype("f4")
    pictures = {"image": np.zeros((*size, 3), np.uint8), "down": down, "across": across}
    return pictures | {"boxes": boxes, "labels": np.arange(count)}


def _geometry(down: np.ndarray, across: np.ndarray) -> list[tuple[str, ...]]:
    """Return the calls of torchvision's functions that take an image to where the masks are."""
    places, whole = np.argwhere(down), down.shape
    (top, left), (bottom, right) = places.min(0).tolist(), (places.max(0) + 1).tolist()
    down, across = (mask[top:bottom, left:right].astype(int) for mask in (down, across))
    corner = int(down.min()) - 1, int(across.min()) - 1
    calls: list[Any] = [("crop", *corner, int(np.ptp(down)) + 1, int(np.ptp(across)) + 1)]
    if np.ptp(down[0]):
        calls += [("rotate", 90, 0, True), ("vertical_flip",)]
        down, across = across, down
    calls.append(("resize", down.shape))
    calls += [("vertical_flip",)] * bool(down[0, 0] > down[-1, 0])
    calls += [("horizontal_flip",)] * bool(across[0, 0] > across[0, -1])
    return [*calls, ("pad", (left, top, whole[1] - right, whole[0] - bottom))]


def main(setting: Setting) -> int:
    (folder := setting.fresh("boxes")).mkdir(parents=True)
    random = np.random.default_rng(0)
    rows = [_record(random) for _ in range(200)]
    options = {"split": "train=1", "shuffle": False, "progress": False}
    split = rk.convert(rk.sources.Records(rows, schema=SCHEMA), folder / "data", **options)["train"]
    recipes = [([getattr(T, name)(size)], (name, size)) for name, size in SAME_NAME]
    plan = {}
    for steps, same in [*recipes, *((steps, None) for steps in MEASURED)]:
        plan[str(same or steps)] = [
            {
                "size": row["image"].shape[:2],
                "given": row["boxes"].tolist(),
                "step": same,
                "calls": []
                if same
                else _geometry(*(batch[n][0, ..., 0] for n in ("down", "across"))),
                "boxes": batch["boxes"][0].tolist(),
                "labels": batch["labels"][0].tolist(),
            }
            for row, batch in zip(rows, rk.Loader(split, 1, transform=steps), strict=True)
        ]
    (file := folder / "plan.json").write_text(json.dumps(plan))
    command = [peers_python(setting, "timm"), "-m", "benchmarks.peers.same_boxes", file]
    return subprocess.run(command, cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main(Setting(Path(), Path(sys.argv[1]).resolve(), 1)))
