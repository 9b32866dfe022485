"""The ways of reading that `bench` compares: ours, those that people write by hand, and the limit."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from recordkit import transforms as T
from recordkit.bench.unpacking import UNPACKINGS, unpacker
from recordkit.columns import Batch
from recordkit.dataset.split import Split, view_of
from recordkit.kinds import kind_of
from recordkit.loader.loader import Loader
from recordkit.schema import Schema, fixed_shape
from recordkit.tensorflow import load, parser
from recordkit.tensorflow.cutting import plain
from recordkit.tensorflow.graph import SHUFFLE_BYTES
from recordkit.transforms.steps import Step

LOADER, INDEXED, GRAPH = "recordkit Loader (NumPy)", "recordkit indexed", "recordkit graph"
TUNED, SINGLY, GENERATOR = "tuned tf.data", "one record at a time", "from_generator"
LIMIT = "limit: reads nothing"
TRAINING, EVALUATION = "Loader, training recipe", "Loader, evaluation recipe"

_MIXED_IMAGE_SIZE = 224


@dataclass(frozen=True)
class Work:
    """What each pipeline must deliver, without end."""

    split: Split
    batch_size: int
    shuffle: bool | str
    unpacking: str = next(iter(UNPACKINGS))  # How the tuned pipeline unpacks `bit_fields`.

    @property
    def bit_fields(self) -> list[str]:
        return [name for name, field in self.split.schema.items() if kind_of(field).stays_packed]

    @property
    def image_size(self) -> int | None:
        mixed = any(kind_of(field).varies_in_size for field in self.split.schema.values())
        return _MIXED_IMAGE_SIZE if mixed else None

    @property
    def options(self) -> dict[str, Any]:
        return {"shuffle": self.shuffle, "epochs": None, "image_size": self.image_size}


def _loader(work: Work) -> Any:
    return Loader(work.split, work.batch_size, **work.options)


def _engine(engine: str, work: Work) -> Any:
    own_order: dict[str, Any] = {"shuffle": bool(work.shuffle)} if engine == "graph" else {}
    return load(work.split, work.batch_size, engine=engine, **work.options | own_order)


def _records(work: Work) -> Any:
    shards = view_of(work.split).store
    files = [os.fsencode(path) for path in work.split.files]
    compression = (shards.shards[0].info.compression or "").upper()
    # A read buffer only copies a large record once more.
    read_buffer = 1 << 20 if shards.mean_record_bytes < 32_000 else 0
    records = tf.data.TFRecordDataset(files, compression, read_buffer)
    room = max(2, min(10_000, SHUFFLE_BYTES // shards.mean_record_bytes))
    return records.shuffle(room) if work.shuffle else records


def _tuned(work: Work) -> Any:
    """Shuffle, batch, one `parse_example` for each batch in a parallel map, and prefetch."""
    schema = work.split.schema
    unpackers = {n: unpacker(work.unpacking, fixed_shape(schema[n])) for n in work.bit_fields}
    parse_packed = parser(schema, unpack=False, image_size=work.image_size)

    def parse(serialized: Any) -> Batch:
        batch = parse_packed(serialized)
        return batch | {name: unpack(batch[name]) for name, unpack in unpackers.items()}

    batches = _records(work).batch(work.batch_size).repeat()
    return batches.map(plain(parse), tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def _singly(work: Work) -> Any:
    parse = parser(work.split.schema, image_size=work.image_size)
    records = _records(work).map(parse, tf.data.AUTOTUNE)
    return records.ragged_batch(work.batch_size).repeat().prefetch(tf.data.AUTOTUNE)


def _generator(work: Work) -> Any:
    """Python yields single records. It gets them from our Loader, which flatters this pipeline."""
    spec = _records(work).map(parser(work.split.schema, image_size=work.image_size)).element_spec
    loader = Loader(
        work.split, min(work.batch_size, 32), shuffle=work.shuffle, image_size=work.image_size
    )

    def records() -> Iterator[Batch]:
        for batch in loader:
            for row in zip(*batch.values(), strict=True):
                yield dict(zip(batch, row, strict=True))

    singles = tf.data.Dataset.from_generator(records, output_signature=spec)
    return singles.ragged_batch(work.batch_size).repeat().prefetch(tf.data.AUTOTUNE)


def _limit(work: Work) -> Any:
    """Fill new batches of the same shapes. Only recycling memory, as we do, can beat it."""
    first = next(iter(_engine("indexed", work)))

    def fill(number: Any) -> Batch:
        return {
            name: column
            if isinstance(column, tf.RaggedTensor) or not column.dtype.is_numeric
            else tf.fill(column.shape, tf.cast(number, column.dtype))
            for name, column in first.items()
        }

    return (
        tf.data.Dataset.range(2**62).map(plain(fill), tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    )


PIPELINES: dict[str, Callable[[Work], Any]] = {
    LOADER: _loader,
    INDEXED: partial(_engine, "indexed"),
    GRAPH: partial(_engine, "graph"),
    TUNED: _tuned,
    SINGLY: _singly,
    GENERATOR: _generator,
    LIMIT: _limit,
}


def recipes(schema: Schema) -> dict[str, list[Step]]:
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


def build(name: str, work: Work) -> Any:
    """Return the batches of a pipeline, or of a recipe."""
    if name in PIPELINES:
        return PIPELINES[name](work)
    options: dict[str, Any] = work.options | {"image_size": None}
    options["transform"] = recipes(work.split.schema)[name]
    return Loader(work.split, work.batch_size, **options)


def count_records(batch: Batch) -> int:
    column = next(iter(batch.values()))
    return len(column.row_splits) - 1 if isinstance(column, tf.RaggedTensor) else len(column)
