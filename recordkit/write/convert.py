"""`recordkit.convert`: from a source to a finished dataset."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from recordkit.columns import Batch
from recordkit.dataset.dataset import Dataset
from recordkit.sources.source import Source
from recordkit.storage.paths import PathLike
from recordkit.write.outcome import outcome_of
from recordkit.write.splits import SplitSpec


def convert(
    source: Source | Mapping[str, Any],
    output: PathLike,
    *,
    split: SplitSpec | None = None,
    seed: int = 0,
    stratify: str | None = None,
    group_by: str | None = None,
    split_by: str | None = None,
    classes: Mapping[str, Sequence[Any]] | None = None,
    map: Callable[[Batch], Any] | str | None = None,
    pack: Mapping[str, int] | None = None,
    shuffle: bool = True,
    shards: int | None = None,
    shard_size: str | int | None = None,
    compression: str | None = None,
    compress: str | Sequence[str] | None = None,
    raw: str | Sequence[str] | None = None,
    text_index: bool = False,
    workers: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_error: str = "fail",
    limit: int | None = None,
    progress: bool | None = None,
    append: bool = False,
    update: bool = False,
    strict: bool = False,
    if_changed: bool = False,
) -> Dataset:
    """Write a source to the folder or URL `output` as sharded TFRecords.

    That is one of `recordkit.sources`, a dict of arrays, a Split, a pandas or Polars DataFrame, an
    Arrow table, or a Hugging Face dataset.
    A dict of sources, such as `{"train": a, "test": b}`, gives each its own split.
    The bytes depend only on the source's content and the options, not on where tasks run:
    on `workers` threads, on `executor`, or on the Dask cluster at the address `scheduler`.
    The folder does not open as a dataset until every shard is on disk. The options are those of
    `recordkit convert`; `progress=None` shows a bar only on a terminal. Warnings go to the logger
    "recordkit".

    `append` adds the records to the dataset in `output`, as a new version. `update` adds only the
    image files that it does not have yet, and converts as usual if there is no dataset.
    `split_by` is "hash:FIELD", "time:FIELD" or "value:FIELD". `classes` fixes, by field, the classes
    and their order. `map` is a function, or "FILE.py:FUNCTION", that is called for each record in
    other processes, and returns a record, a list of them, or None.
    `pack`, such as `{"tokens": 1024}`, fills records of that length with whole examples, after `map`.
    It adds `tokens_segment_ids` and `tokens_positions`, and leaves other fields out.
    `raw` names lists of numbers to store as plain bytes, not as varints.
    `if_changed` does nothing if the inputs and options are as before, and otherwise replaces the dataset.
    `compress` names arrays or bits to store as a zlib stream inside each record.
    `strict` turns each warning about the input into an `InputError`, and then nothing is changed.
    """
    options = {name: value for name, value in locals().items() if name != "source"}
    return outcome_of(source, options).dataset
