"""Time the TensorFlow pipelines beside the Loader, once they are known to agree with it."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.bench.compare import Results, Row, compare, loader_rows, reopened, silenced
from recordkit.bench.peers import PIPELINES
from recordkit.bench.pipelines import INDEXED, LIMIT, LOADER, TUNED, Work, loader
from recordkit.bench.trial import run_trial
from recordkit.bench.unpacking import UNPACKINGS
from recordkit.columns import Ragged
from recordkit.dataset.split import view_of
from recordkit.errors import RecordkitError
from recordkit.storage.cache import with_empty_cache
from recordkit.tensorflow.faults import naming_damage

log = logging.getLogger("recordkit")

_BATCHES_COMPARED = 2


def sweep(works: Sequence[Work], seconds: float, cold: bool) -> Results:
    """Return the figures of each pipeline. The works differ only in their batch size."""
    first, size = works[0], min(32, *(work.batch_size for work in works))
    split, remote = first.split, view_of(first.split).store.cached
    names = [INDEXED] if remote else list(PIPELINES)  # Stock TensorFlow reads few stores.

    def rows(work: Work) -> list[Row]:
        plain, *with_recipes = loader_rows(work)
        tuned = _fastest_unpacking(work, seconds) if TUNED in names and work.bit_fields else work
        others = [Row(name, tuned if name == TUNED else work, PIPELINES[name]) for name in names]
        return [plain, *others, *with_recipes]

    with naming_damage(split):
        with with_empty_cache() if remote else nullcontext():
            shuffle = remote and first.shuffle
            names = _agreeing(Work(first.dataset, reopened(split), size, shuffle), names)
        return compare([row for work in works for row in rows(work)], seconds, cold)


def _fastest_unpacking(work: Work, seconds: float) -> Work:
    tunings = (replace(work, unpacking=name) for name in UNPACKINGS)
    return max(tunings, key=lambda w: run_trial(PIPELINES[TUNED](w), seconds).records_per_second)


def _agreeing(work: Work, candidates: Sequence[str]) -> list[str]:
    """Return the pipelines whose first batches are the Loader's."""

    def start(name: str) -> list[Any]:
        with silenced():
            batches = islice(PIPELINES.get(name, loader)(work), _BATCHES_COMPARED)
        return [{key: _content(column) for key, column in batch.items()} for batch in batches]

    expected, names = start(LOADER), []
    for name in candidates:
        try:
            same = name == LIMIT or start(name) == expected
        except (
            tf.errors.InvalidArgumentError,
            tf.errors.DataLossError,
            tf.errors.FailedPreconditionError,
        ):
            # This raises if the fault is in the files, and not in how TensorFlow reads them.
            view_of(work.split).store.scan()
            same = False
        if name == INDEXED and not same:
            raise RecordkitError("The indexed engine and the Loader disagree. Please report this.")
        if same:
            names.append(name)
        else:
            log.warning(f"Left out {name}: it does not give these files' records as they are.")
    return names


def _content(column: Any) -> Any:
    if isinstance(column, Ragged):
        return _content(column.values), column.offsets.tolist()
    if isinstance(column, tf.RaggedTensor):
        return _content(column.flat_values), column.row_splits.numpy().tolist()
    array = np.asarray(column)
    if array.dtype.hasobject:
        return array.shape, [
            item.encode() if isinstance(item, str) else item for item in array.flat
        ]
    return array.shape, array.dtype.name, array.tobytes()
