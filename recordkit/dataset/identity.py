"""Which records of a view are the same stored record."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from recordkit.columns import Ints
from recordkit.dataset.shard import Shard
from recordkit.dataset.view import View


def record_identities(view: View) -> Ints:
    """Return a number for each record, equal just where two are the same stored record.

    That holds through any nesting of views, for the versions of a dataset, and for a dataset that
    was opened twice, by two paths or from a copy. The number is the record's first stored row.
    """
    rows, starts = view.stored_rows(np.arange(len(view))), view.store.starts
    firsts: dict[object, int] = {}
    same = [firsts.setdefault(key, n) for n, key in enumerate(_shard_keys(view.store.shards))]
    shifts = starts[same] - starts[:-1]
    identities: Ints = rows + shifts[starts.searchsorted(rows, "right") - 1]
    return identities


def _shard_keys(shards: Sequence[Shard]) -> Iterator[object]:
    """Know a shard by its bytes, since it can have many paths.

    Two small shards of one folder may be alike by chance, so those are numbered.
    """
    alike: dict[object, dict[str, int]] = defaultdict(dict)
    for shard in shards:
        content = shard.info.records, shard.info.bytes, shard.info.crc32c
        names = alike[str(shard.path.parent), content]
        yield content, names.setdefault(shard.path.name, len(names))
