"""Score DETR with pycocotools on the plain and the flipped records that benchmarks.detr saved."""

import contextlib
import io
import pickle
import sys
from pathlib import Path
from typing import Any

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert
from torchvision.transforms import v2
from transformers import DetrForObjectDetection

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MOST_GAP = 0.05  # The model itself sees a mirrored photo a little differently.
CONTROL_SHARE = 0.5

Records = list[dict[str, Any]]


def detections(model: Any, records: Records, classes: tuple[str, ...]) -> Records:
    """The model's classes are matched to ours by name."""
    found = []
    for number, record in enumerate(records):
        pixels = v2.functional.normalize(
            torch.tensor(record["image"]).permute(2, 0, 1) / 255, MEAN, STD
        )
        with torch.inference_mode():
            output = model(pixel_values=pixels[None])
        scores, labels = output.logits[0].softmax(1)[:, :-1].max(1)
        sides = torch.tensor(record["image"].shape[1::-1] * 2)
        boxes = box_convert(output.pred_boxes[0], "cxcywh", "xywh") * sides
        for box, score, label in zip(boxes.tolist(), scores.tolist(), labels.tolist(), strict=True):
            if (name := model.config.id2label[label]) in classes:
                place = {"image_id": number, "category_id": classes.index(name)}
                found.append(place | {"bbox": box, "score": score})
    return found


def average_precision(found: Records, records: Records, classes: tuple[str, ...]) -> float:
    annotations: Records = []
    for number, record in enumerate(records):
        boxes = box_convert(torch.tensor(record["boxes"]), "xyxy", "xywh").tolist()
        for box, label, crowd in zip(
            boxes, record["labels"].tolist(), record["crowd"], strict=True
        ):
            place = {"id": len(annotations) + 1, "image_id": number, "category_id": label}
            annotations.append(
                place | {"bbox": box, "area": box[2] * box[3], "iscrowd": int(crowd)}
            )
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "images": [{"id": number} for number in range(len(records))],
            "categories": [{"id": number} for number in range(len(classes))],
            "annotations": annotations,
        }
        truth.createIndex()
        scoring = COCOeval(truth, truth.loadRes([dict(each) for each in found]), "bbox")
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
    return float(scoring.stats[0])


def main(file: Path) -> int:
    classes, plain, flipped = pickle.loads(file.read_bytes())
    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    in_plain, in_flipped = (detections(model, records, classes) for records in (plain, flipped))
    without = average_precision(in_plain, plain, classes)
    with_flip = average_precision(in_flipped, flipped, classes)
    control = average_precision(in_flipped, plain, classes)
    print(
        f"Average precision on {len(plain)} photos: {without:.3f} as they are, {with_flip:.3f} flipped."
    )
    print(f"Flipped, against boxes that are left where they were: {control:.3f}.")
    return int(not (abs(with_flip - without) <= MOST_GAP and control < CONTROL_SHARE * with_flip))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
