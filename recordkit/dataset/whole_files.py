"""The files that hold a view's records and no others, where there are such files."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from recordkit.dataset.rows import tally_of
from recordkit.dataset.tally import BLOCK_ROWS, Tally
from recordkit.dataset.view import View
from recordkit.errors import OptionError

log = logging.getLogger("recordkit")

_REMEDY = (
    "Read it with recordkit.tensorflow.load, or give it files of its own: "
    "recordkit.convert(view, path, split='train=1')['train'].files."
)


def files_of(view: View, split_name: str) -> list[str]:
    """Return the shards, each as often as the view shows its records. Only a slice may have less."""
    if not view.store.stored_alike:
        raise OptionError(
            f"The parts of {split_name!r} compress different fields, so no one parser reads their "
            f"files. {_REMEDY}"
        )
    if view.span is not None:
        if (stored := sum(shard.info.records for shard in view.shards)) != len(view):
            log.warning(
                f"This slice of {split_name!r} has {len(view):,} records, and its files hold "
                f"{stored:,}. Whatever reads the files gets them all. {_REMEDY}"
            )
        return [str(shard.path) for shard in view.shards]
    if view.rows.varies:
        raise OptionError(
            f"This view of {split_name!r} has other records in each epoch, so no files hold "
            f"just its records. {_REMEDY}"
        )
    left, files = _times_of_files(view, split_name), list[str]()
    while left := {path: times for path, times in left.items() if times}:
        passes = min(left.values())
        files += [*left] * passes
        left = {path: times - passes for path, times in left.items()}
    return files


def _times_of_files(view: View, split_name: str) -> dict[str, int]:
    """Return how often the view shows each file. Refuse it if a file's records differ in that."""
    if not len(view):
        return {}
    starts, lengths = defaultdict[str, list[int]](list), dict[str, int]()
    for shard, start in zip(view.store.shards, view.store.starts.tolist(), strict=False):
        starts[str(shard.path)].append(start)  # A store may have a file more than once.
        lengths[str(shard.path)] = shard.info.records
    tally, found = tally_of(view.rows, 0), {}
    for path, length in lengths.items():
        times = _times_of_rows(tally, starts[path], length)
        if len(times) > 1:
            how = "only some records" if 0 in times else "some records more often than others"
            raise OptionError(
                f"This view of {split_name!r} has {how} of {path}, so its files would give "
                f"other records than it does. {_REMEDY}"
            )
        found[path] = max(times, default=0)
    return found


def _times_of_rows(tally: Tally, starts: Sequence[int], length: int) -> set[int]:
    """Return the least and the most times that a record comes, of a file that lies at `starts`."""
    times: set[int] = set()
    for first in range(0, length, BLOCK_ROWS):
        stop = min(first + BLOCK_ROWS, length)
        counts = np.sum([tally.counts(start + first, start + stop) for start in starts], axis=0)
        times |= {int(counts.min()), int(counts.max())}
    return times
