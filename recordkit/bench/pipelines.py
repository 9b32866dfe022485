"""What `bench` asks of each way of reading, and the ways that need no TensorFlow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recordkit import transforms as T
from recordkit.columns import Batch
from recordkit.dataset.split import Split
from recordkit.kinds import kind_of
from recordkit.loader.loader import Loader
from recordkit.schema import Field
from recordkit.transforms.steps import Step

LOADER, INDEXED, GRAPH = "recordkit Loader (NumPy)", "recordkit indexed", "recordkit graph"
TUNED, SINGLY, GENERATOR = "tuned tf.data", "one record at a time", "from_generator"
LIMIT = "limit: reads nothing"
TRAINING, EVALUATION = "Loader, training recipe", "Loader, evaluation recipe"

_MIXED_IMAGE_SIZE = 224


@dataclass(frozen=True)
class Work:
    """What a pipeline must deliver, without end. Only the Loader takes the last three."""

    dataset: str  # As the user typed it.
    split: Split
    batch_size: int
    shuffle: bool | str
    unpacking: str | None = None  # How the tuned pipeline unpacks `bit_fields`.
    threads: int | None = None
    fields: tuple[str, ...] | None = None
    transform: Any = None

    @property
    def schema(self) -> dict[str, Field]:
        return {n: self.split.schema[n] for n in self.fields or self.split.schema}

    @property
    def bit_fields(self) -> list[str]:
        return [name for name, field in self.schema.items() if kind_of(field).stays_packed]

    @property
    def image_size(self) -> int | None:
        mixed = any(kind_of(field).varies_in_size for field in self.schema.values())
        return _MIXED_IMAGE_SIZE if mixed and self.transform is None else None

    @property
    def options(self) -> dict[str, Any]:
        return {"shuffle": self.shuffle, "epochs": None, "image_size": self.image_size}

    @property
    def loader_options(self) -> dict[str, Any]:
        own = {"threads": self.threads, "fields": self.fields, "transform": self.transform}
        return self.options | own


def loader(work: Work) -> Loader:
    return Loader(work.split, work.batch_size, **work.loader_options)


def recipes(schema: Mapping[str, Field]) -> dict[str, list[Step]]:
    """Return the transforms that are usual for a dataset's kind of image, if it has any."""
    images = [field for field in schema.values() if kind_of(field).is_image]
    if not images:
        return {}
    size, finish = images[0].shape[:2], [T.Normalize(0.45, 0.225), T.ChannelsFirst()]
    if "stego" in schema:
        return {
            TRAINING: [T.RandomCrop(min(256, *(n or 256 for n in size))), T.Dihedral(), *finish]
        }
    if (side := min(n or _MIXED_IMAGE_SIZE for n in size)) < _MIXED_IMAGE_SIZE:
        training = [T.RandomCrop(side, padding=side // 8), T.RandomFlip(), *finish]
        return {TRAINING: training, EVALUATION: [T.CenterCrop(side), *finish]}
    training = [T.RandomResizedCrop(_MIXED_IMAGE_SIZE), T.RandomFlip(), *finish]
    return {
        TRAINING: training,
        EVALUATION: [T.Resize(256), T.CenterCrop(_MIXED_IMAGE_SIZE), *finish],
    }


def count_records(batch: Batch) -> int:
    column = next(iter(batch.values()))
    return len(column.row_splits) - 1 if hasattr(column, "row_splits") else len(column)
