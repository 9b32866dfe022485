"""What `recordkit.convert` can read."""

from typing import TYPE_CHECKING

from recordkit.lazy import import_on_use

if TYPE_CHECKING:
    from recordkit.sources.arrays import Arrays
    from recordkit.sources.arrow import Jsonl, Parquet, Tar
    from recordkit.sources.binary import Binary
    from recordkit.sources.csv import Csv
    from recordkit.sources.detection import Coco, Voc, Yolo
    from recordkit.sources.hdf5 import Hdf5
    from recordkit.sources.images import Images
    from recordkit.sources.mnist import Mnist
    from recordkit.sources.records import Records
    from recordkit.sources.source import Source
    from recordkit.sources.stego import Stego
    from recordkit.sources.tfrecord import TFRecord

import_on_use(
    __name__,
    {
        "Arrays": "arrays",
        "Jsonl": "arrow",
        "Parquet": "arrow",
        "Tar": "arrow",
        "Binary": "binary",
        "Csv": "csv",
        "Coco": "detection",
        "Voc": "detection",
        "Yolo": "detection",
        "Hdf5": "hdf5",
        "Images": "images",
        "Mnist": "mnist",
        "Records": "records",
        "Source": "source",
        "Stego": "stego",
        "TFRecord": "tfrecord",
    },
)

__all__ = [
    "Arrays",
    "Binary",
    "Coco",
    "Csv",
    "Hdf5",
    "Images",
    "Jsonl",
    "Mnist",
    "Parquet",
    "Records",
    "Source",
    "Stego",
    "TFRecord",
    "Tar",
    "Voc",
    "Yolo",
]
