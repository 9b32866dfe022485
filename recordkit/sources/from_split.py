"""One of our own Splits, to be written anew."""

import numpy as np

from recordkit.columns import Batch, Ints
from recordkit.dataset.identity import record_identities
from recordkit.dataset.split import Split, view_of
from recordkit.format.layout import string_rooms
from recordkit.sources.source import IDENTITY, Source, digest
from recordkit.sources.traits import Traits
from recordkit.storage.tables import CACHED_SPOOL


class SplitSource(Source):
    def __init__(self, split: Split) -> None:
        self._split, self.schema, store = split, split.schema, view_of(split).store
        small = (
            store.mean_record_bytes < 16_000 and store.mean_record_bytes * len(store) > CACHED_SPOOL
        )
        self._identities = None if view_of(split).span else record_identities(view_of(split))
        self._traits = Traits(
            repeats=self._identities is not None and len(np.unique(self._identities)) < len(split),
            inputs=list(dict.fromkeys(str(shard.path) for shard in view_of(split).shards)),
            shares_inputs=True,
            is_settled=True,
            grouped_by=store.grouped_by,
            longest=string_rooms(store.layouts),
            slow_to_seek=small or store.compressed or store.cached,
            record_bytes=store.mean_read_bytes,
        )

    def __len__(self) -> int:
        return len(self._split)

    def take(self, rows: Ints) -> Batch:
        return view_of(self._split).columns(rows, list(self.schema))

    def fingerprint(self) -> str:
        return digest(self.schema, view_of(self._split).identity)

    def _values(self, name: str, rows: Ints) -> Batch:
        if name == IDENTITY and self._identities is not None:
            return {name: self._identities[rows]}
        return view_of(self._split).columns(rows, [name])
