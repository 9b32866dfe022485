"""Compare the arrays in FOLDER with what torchvision gives for the steps in its plan.json."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

MOST_LEVELS = 2
CHANCE = 1.95  # Kolmogorov and Smirnov's bound, which equal distributions exceed once in 1,000.


def _step(name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
    if "interpolation" in options:
        options = options | {"interpolation": v2.InterpolationMode(options["interpolation"])}
    return getattr(v2, name)(*arguments, **options)


def same_pixels(name: str, recipe: list[Any], photos: list[Any], ours: np.ndarray) -> bool:
    steps = v2.Compose([_step(*step) for step in recipe])
    levels = [
        np.abs(steps(photo).permute(1, 2, 0).numpy().astype(np.int16) - image).mean()
        for photo, image in zip(photos, ours, strict=True)
    ]
    print(f"{name}: {np.mean(levels):.2f} grey levels apart; the worst photo, {max(levels):.2f}.")
    return np.mean(levels) <= MOST_LEVELS


def _boxes(images: np.ndarray) -> dict[str, np.ndarray]:
    """Describe the box of zeros in each image of ones. With none, every measure is 0."""
    erased = images == 0
    rows, columns = erased.any((2, 3)), erased.any((1, 3))
    height, width = rows.sum(1), columns.sum(1)
    assert (erased.sum((1, 2, 3)) == height * width * 3).all(), "What is erased is no box."
    sides = {"top": rows.argmax(1), "left": columns.argmax(1), "height": height, "width": width}
    return sides | {"area": height * width, "ratio": height / np.maximum(width, 1)}


def _distance(a: np.ndarray, b: np.ndarray) -> float:
    """Return the largest gap between the cumulative distributions of samples of one size."""
    below = [np.searchsorted(np.sort(each), np.union1d(a, b), "right") for each in (a, b)]
    return np.abs(below[0] - below[1]).max() / len(a)


def same_boxes(options: dict[str, Any], ours: np.ndarray) -> bool:
    erase, ones = v2.RandomErasing(**options), torch.ones(3, *ours.shape[1:3], dtype=torch.uint8)
    a, b = _boxes(ours), _boxes(np.stack([erase(ones).permute(1, 2, 0).numpy() for _ in ours]))
    gaps, bound = {name: _distance(a[name], b[name]) for name in a}, CHANCE * (2 / len(ours)) ** 0.5
    print(
        f"RandomErasing({options}): erases in {np.mean(a['area'] > 0):.1%} of images, and "
        f"torchvision in {np.mean(b['area'] > 0):.1%}. Chance allows gaps of {bound:.3f}: "
        + ", ".join(f"{name} {gap:.3f}" for name, gap in gaps.items())
    )
    return max(gaps.values()) <= bound


def main(folder: Path) -> int:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    plan = json.loads((folder / "plan.json").read_text())
    photos = [v2.functional.pil_to_tensor(Image.open(f).convert("RGB")) for f in plan["files"]]
    passed = [
        same_pixels(name, recipe, photos, np.load(folder / f"recipe-{number}.npy"))
        for number, (name, recipe) in enumerate(plan["recipes"].items())
    ]
    for number, options in enumerate(plan["erasings"]):
        passed.append(same_boxes(options, np.load(folder / f"erasing-{number}.npy")))
    print(f"{sum(passed)} of {len(passed)} agree.")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
