"""The datasets that the benchmarks share."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import recordkit as rk
from benchmarks.harness import Setting
from recordkit.demo.data import write_shapes
from scripts.make_bitmaps import LAYOUT, RECORD, write_collection

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # Of ImageNet.


def mnist_arrays(setting: Setting) -> dict[str, Any]:
    """Return the 60,000 training images and their labels."""
    return rk.sources.Mnist(setting.data / "mnist").take(np.arange(60_000))


def mnist(setting: Setting) -> rk.Split:
    source = rk.sources.Mnist(setting.data / "mnist")
    return rk.convert(source, setting.fresh("mnist"), split="train=1", progress=False)["train"]


def collection(setting: Setting, records: int = 100_000) -> list[Path]:
    """Return the raw files of the bitmap collection, which takes 6.4 GB."""
    folder = setting.work / f"collection-{records}"
    if sum(path.stat().st_size for path in folder.glob("*.bin")) != records * RECORD.itemsize:
        write_collection(folder, records)
        os.sync()
    return sorted(folder.glob("*.bin"))


def _is_written(raw: Path, count: int) -> bool:
    return raw.exists() and raw.stat().st_size == count * RECORD.itemsize


def shapes(setting: Setting, count: int) -> Path:
    """Return a raw file of the demo's shapes: 14 floats and 80x80x80 bits."""
    if not _is_written(raw := setting.work / f"shapes-{count}.bin", count):
        write_shapes(raw, count, 80, 0)
    return raw


def blobs(setting: Setting, count: int) -> Path:
    """Return such a file of noise that is blurred by a Gaussian of 4 cells, and cut at zero."""
    if not _is_written(raw := setting.work / f"blobs-{count}.bin", count):
        random, cells = np.random.default_rng(0), np.arange(80, dtype="f4")
        blur = np.exp(-(((cells[::4, None] - cells) / 4) ** 2) / 2)
        with open(raw, "wb") as file:
            for _ in range(count):
                grid = random.standard_normal((len(blur),) * 3, "f4")
                for _ in range(3):
                    grid = np.tensordot(grid, blur, (0, 0))
                file.write(random.random(14, "f4").tobytes() + np.packbits(grid > 0).tobytes())
    return raw


def bitmaps(setting: Setting) -> rk.Split:
    source = rk.sources.Binary(shapes(setting, 4096), layout=LAYOUT)
    return rk.convert(source, setting.fresh("bitmaps"), split="train=1", progress=False)["train"]


def _converted(source: rk.sources.Source, folder: Path) -> Path:
    return rk.convert(source, folder, split="train=1", progress=False).path


def photos(setting: Setting, name: str, **options: Any) -> Path:
    """Return the folder of a dataset of the photos, made with these options of `Images`."""
    return _converted(rk.sources.Images(setting.data / "photos", **options), setting.fresh(name))


def coco(setting: Setting) -> rk.Split:
    """Return the COCO images with their boxes."""
    folder = setting.data / "coco"
    annotations = folder / "annotations/instances_train2017.json"
    source = rk.sources.Coco(annotations, images=folder / "train2017")
    return rk.open(_converted(source, setting.fresh("coco")))["train"]


def masked_photos(setting: Setting) -> rk.Split:
    """Return COCO images with masks of their classes."""
    images, masks = (setting.data / "yolo" / kind / "train2017" for kind in ("images", "masks"))
    source = rk.sources.Images(images, masks=masks)
    return rk.open(_converted(source, setting.fresh("masked")))["train"]


def small_jpegs(setting: Setting) -> Path:
    """Return the folder of a dataset of 16x16 JPEGs: 16 parts of each photo, at quality 90."""
    if not (folder := setting.work / "small-jpeg-files").exists():
        draft = setting.fresh("draft")
        for number, file in enumerate(sorted((setting.data / "photos").rglob("*.JPEG"))):
            (place := draft / file.parent.name).mkdir(parents=True, exist_ok=True)
            with Image.open(file) as photo:
                pixels = np.asarray(photo.convert("RGB").resize((64, 64)))
            for row, column in np.ndindex(4, 4):
                part = Image.fromarray(pixels.reshape(4, 16, 4, 16, 3)[row, :, column])
                part.save(place / f"{number}-{row}-{column}.jpg", quality=90)
        draft.rename(folder)
    return _converted(rk.sources.Images(folder, store="encoded"), setting.fresh("small-jpegs"))


def small_arrays(setting: Setting) -> Path:
    """Return the folder of a dataset with the shape of CIFAR-10's training split."""
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (50_000, 32, 32, 3), np.uint8)
    source = rk.sources.Arrays({"image": images, "label": random.integers(0, 10, len(images))})
    return _converted(source, setting.fresh("small-arrays"))
