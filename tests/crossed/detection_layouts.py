"""Rows as COCO, YOLO and VOC lay them out."""

import recordkit as rk
from recordkit.sources.path_source import INHERITED
from tests.detection_files import coco_json, voc_xml, write, yolo_lines

_SIZE = 8, 4


def _boxes(row):
    return [(*box, label) for box, label in zip(row["boxes"], row["labels"], strict=True)]


def _write_images(rows, folder):
    for row in rows.rows:
        write(folder / f"p{row['id']}.png", row["image"].file)


def write_coco(rows, path):
    _write_images(rows, path)
    boxes = {f"p{row['id']}.png": _boxes(row) for row in rows.rows}
    return write(path.with_suffix(".json"), coco_json(boxes, rows.tags, _SIZE))


def write_yolo(rows, path):
    _write_images(rows, path.parent / "images" / path.name)
    write(path.parent / "classes.txt", "\n".join(rows.tags))
    for row in rows.rows:
        lines = yolo_lines(_boxes(row), rows.tags, _SIZE)
        write(path.parent / "labels" / path.name / f"p{row['id']}.txt", lines)
    return path.parent


def write_voc(rows, path):
    _write_images(rows, path.parent / "JPEGImages")
    for row in rows.rows:
        if "mask" in row:
            write(path.parent / f"SegmentationClass/p{row['id']}.png", row["mask"].file)
        else:
            write(path.parent / f"Annotations/p{row['id']}.xml", voc_xml(_boxes(row), _SIZE))
    if path.name in ("train", "test"):
        names = "".join(f"p{n}\n" for n in rows["id"])
        write(path.parent / f"ImageSets/Main/{path.name}.txt", names)
    return path.parent


def reader(kind):
    def read(made, rows):
        return kind(made if kind is rk.sources.Coco else made[0], **rows.taking(*INHERITED))

    return read


def record(flag=None):
    def of(row):
        own = {name: row[name] for name in ("image", "mask", "boxes", "labels") if name in row}
        flags = {flag: [False] * len(row["boxes"])} if flag and "boxes" in row else {}
        return {"name": f"p{row['id']}.png"} | own | flags

    return of
