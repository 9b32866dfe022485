"""A random resized crop and a flip with boxes or masks, in a DataLoader with torchvision's v2.

python -m benchmarks.peers.annotated PLAN.json BATCH_SIZE SIDE CORES

Each line on standard input names a tuning. The answer is in images a second.
"""

import json
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from torchvision import io, tv_tensors
from torchvision.transforms import v2


class Records(torch.utils.data.Dataset):
    def __init__(self, plan: list[dict[str, Any]], side: int) -> None:
        self.plan, steps = plan, [v2.RandomResizedCrop(side), v2.RandomHorizontalFlip()]
        if "boxes" in plan[0]:
            steps.append(v2.SanitizeBoundingBoxes())  # Ours drops the boxes that a crop loses too.
            for record in plan:
                record["boxes"] = torch.tensor(record["boxes"]).reshape(-1, 4)
                record["labels"] = torch.tensor(record["labels"], dtype=torch.int64)
        self.steps = v2.Compose(steps)

    def __len__(self) -> int:
        return len(self.plan)

    def __getitem__(self, index: int) -> dict[str, Any]:
        record = dict(self.plan[index])
        # Bytes with their channels last in memory take torchvision's fastest resize.
        image = io.decode_jpeg(io.read_file(record["image"]), io.ImageReadMode.RGB)
        if "mask" in record:
            record["mask"] = tv_tensors.Mask(io.decode_png(io.read_file(record["mask"])))
        else:
            layout = {"format": "XYXY", "canvas_size": image.shape[1:]}
            record["boxes"] = tv_tensors.BoundingBoxes(record["boxes"], **layout)
        return self.steps(record | {"image": tv_tensors.Image(image)})


def collate(records: list[dict[str, Any]]) -> dict[str, Any]:
    """Join the lists, since each tensor that leaves a worker costs a file in shared memory."""
    columns = {name: [r[name].as_subclass(torch.Tensor) for r in records] for name in records[0]}
    if "boxes" in columns:
        lists = {name: torch.cat(columns.pop(name)) for name in ("boxes", "labels")}
        lists["lengths"] = [len(record["labels"]) for record in records]
    else:
        lists = {}
    # With the channels last, as ours has them, stacking need not reorder the pixels.
    stacked = {
        name: torch.utils.data.default_collate([each.permute(1, 2, 0) for each in column])
        for name, column in columns.items()
    }
    return stacked | lists


def main(plan: str, batch_size: str, side: str, cores: str) -> None:
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "This DataLoader will create")  # More workers than cores.
    records, tunings = Records(json.loads(Path(plan).read_text()), int(side)), {}
    for count in int(cores), int(cores) + 1, 2 * int(cores):
        options = {"num_workers": count, "persistent_workers": True, "collate_fn": collate}
        loader = torch.utils.data.DataLoader(records, int(batch_size), True, **options)
        tunings[f"{count} workers"] = loader
    print(json.dumps(list(tunings)), flush=True)
    for line in sys.stdin:
        started = time.perf_counter()
        count = sum(len(batch["image"]) for batch in tunings[line.strip()])
        print(count / (time.perf_counter() - started), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
