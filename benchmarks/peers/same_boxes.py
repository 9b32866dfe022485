"""Take the given boxes of PLAN.json through torchvision, and compare them with its other boxes."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

MOST_PIXELS = 1e-3  # Both sides round to float32.


def gap(case: dict[str, Any]) -> float:
    """Return how far the edges are apart at most, or infinity if other boxes were kept."""
    given = torch.tensor(case["given"]).reshape(-1, 4)
    boxes = tv_tensors.BoundingBoxes(given, format="XYXY", canvas_size=tuple(case["size"]))
    if case["step"]:
        boxes = getattr(v2, case["step"][0])(case["step"][1])(boxes)
    for name, *arguments in case["calls"]:
        boxes = getattr(v2.functional, name)(boxes, *arguments)
    boxes, kept = v2.functional.sanitize_bounding_boxes(boxes)
    if kept.nonzero().flatten().tolist() != case["labels"]:
        return float("inf")
    gaps = (boxes - torch.tensor(case["boxes"]).reshape(-1, 4)).abs()
    return max(gaps.flatten().tolist(), default=0)


def main(file: Path) -> int:
    worst = 0.0
    for name, cases in json.loads(file.read_text()).items():
        given, kept = (sum(len(case[key]) for case in cases) for key in ("given", "boxes"))
        most = max(map(gap, cases))
        print(f"{name}: {kept:,} of {given:,} boxes are kept, at most {most:.1g} pixels apart.")
        worst = max(worst, most)
    return int(not worst <= MOST_PIXELS)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
