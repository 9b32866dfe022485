"""Small datasets in the layouts of COCO, YOLO and VOC. A box is its four edges and a class name."""

import json
import zlib

from PIL import Image


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def picture(path, size=(40, 20)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, tuple(zlib.crc32(bytes(path)).to_bytes(4)[:3])).save(path)


def coco_json(boxes_by_name, classes, size=(40, 20)):
    """Ids have gaps, and the categories are not in their order."""
    images, annotations = [], []
    for number, (name, boxes) in enumerate(boxes_by_name.items()):
        images.append({"id": number, "file_name": name, "width": size[0], "height": size[1]})
        for left, top, right, bottom, label in boxes:
            ids = {"id": len(annotations) + 1, "image_id": number}
            bbox = [left, top, right - left, bottom - top]
            annotations.append(ids | {"category_id": 3 + 4 * classes.index(label), "bbox": bbox})
    categories = [{"id": 3 + 4 * n, "name": name} for n, name in enumerate(classes)][::-1]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def yolo_lines(boxes, classes, size=(40, 20)):
    width, height = size
    return "".join(
        f"{classes.index(label)} {(a + c) / 2 / width} {(b + d) / 2 / height} "
        f"{(c - a) / width} {(d - b) / height}\n"
        for a, b, c, d, label in boxes
    )


def voc_xml(boxes, size=(40, 20), inner=""):
    objects = "".join(
        f"<object>{inner}<name>{label}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
        for a, b, c, d, label in boxes
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{sides}{objects}</annotation>"
