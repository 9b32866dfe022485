"""The ways of reading into TensorFlow: ours, those that people write by hand, and the limit."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import tensorflow as tf

from recordkit.bench.pipelines import GENERATOR, GRAPH, INDEXED, LIMIT, SINGLY, TUNED, Work
from recordkit.bench.unpacking import UNPACKINGS, unpacker
from recordkit.columns import Batch
from recordkit.dataset.split import view_of
from recordkit.loader.loader import Loader
from recordkit.schema import fixed_shape
from recordkit.tensorflow import load, parser
from recordkit.tensorflow.cutting import plain
from recordkit.tensorflow.graph import SHUFFLE_BYTES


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
    schema, tuning = work.split.schema, work.unpacking or next(iter(UNPACKINGS))
    unpackers = {n: unpacker(tuning, fixed_shape(schema[n])) for n in work.bit_fields}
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
    INDEXED: partial(_engine, "indexed"),
    GRAPH: partial(_engine, "graph"),
    TUNED: _tuned,
    SINGLY: _singly,
    GENERATOR: _generator,
    LIMIT: _limit,
}
