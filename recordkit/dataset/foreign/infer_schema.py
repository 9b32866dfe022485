"""Inferring a schema from all the records of files that came with none."""

from dataclasses import dataclass, field

import numpy as np

from recordkit.columns import Ragged
from recordkit.errors import BadRecordError
from recordkit.format import spans, wire
from recordkit.format.features import Features
from recordkit.format.layout import PADDING_TAG
from recordkit.schema import Field, Schema, is_reserved

OPAQUE = Schema({"record": Field("bytes", encoding="record")})

_MOST_KEYS = 20_000
_NOT_EXAMPLES = "they are not tf.train.Examples"
_SEQUENCES = "they are SequenceExamples"
_DTYPES = {wire.FLOAT_LIST: "float32", wire.INT64_LIST: "int64"}


@dataclass
class Tally:
    """What has been seen of one key."""

    keyed: int = 0  # Records that have the key.
    listed: int = 0  # Those in which it has a list, even an empty one.
    kind: int = 0
    fewest: int = 2**62
    most: int = 0
    text: bool = True


@dataclass
class FeatureCounts:
    """What has been seen of some records. `opaque` says why they have no schema, if so."""

    records: int = 0
    opaque: str | None = None
    keys: dict[str, Tally] = field(default_factory=dict)

    def add(self, frames: Ragged) -> None:
        """Take in more records."""
        try:
            self.merge(FeatureCounts(len(frames)) if self.opaque else self._of(frames))
        except (BadRecordError, UnicodeDecodeError):
            self.merge(FeatureCounts(len(frames), _NOT_EXAMPLES))

    def _of(self, frames: Ragged) -> "FeatureCounts":
        features, features_seen = Features(frames), FeatureCounts(len(frames))
        outer = set(np.unique(features.outer_tags).tolist()) - {wire.FIRST, PADDING_TAG}
        if features.has_unknown_fields or outer - {wire.SECOND}:
            return FeatureCounts(len(frames), _NOT_EXAMPLES)
        if outer:
            return FeatureCounts(len(frames), _SEQUENCES)
        if len(features.names) > _MOST_KEYS:
            return FeatureCounts(len(frames), f"they have over {_MOST_KEYS:,} different keys")
        for key in features.names:
            name, (records, kinds) = key.decode(), features.kinds(key)
            tally = features_seen.keys[name] = Tally(
                len(records), int(np.count_nonzero(kinds)), int(kinds.max())
            )
            if ((kinds != tally.kind) & (kinds != 0)).any():
                return FeatureCounts(len(frames), _two_kinds(name))
            if tally.kind:
                values, offsets = features.values(key, tally.kind)
                counts = np.diff(offsets)[records[kinds != 0]]
                tally.fewest, tally.most = int(counts.min()), int(counts.max())
                so_far = self.keys.get(name, tally).text
                tally.text = isinstance(values, Ragged) and so_far and _is_text(values)
        return features_seen

    def merge(self, other: "FeatureCounts") -> None:
        """Take in what was seen of other records."""
        self.records += other.records
        self.opaque = self.opaque or other.opaque
        for name, theirs in other.keys.items():
            ours = self.keys.get(name, Tally())
            if ours.kind and theirs.kind and ours.kind != theirs.kind:
                self.opaque = self.opaque or _two_kinds(name)
            self.keys[name] = Tally(
                ours.keyed + theirs.keyed,
                ours.listed + theirs.listed,
                ours.kind or theirs.kind,
                min(ours.fewest, theirs.fewest),
                max(ours.most, theirs.most),
                ours.text and theirs.text,
            )
        if len(self.keys) > _MOST_KEYS:
            self.opaque, self.keys = (
                self.opaque or f"they have over {_MOST_KEYS:,} different keys",
                {},
            )

    def why_opaque(self) -> str | None:
        if reserved := [name for name in self.keys if is_reserved(name)]:
            return (
                self.opaque or f"the key {reserved[0]!r} is a name that batches keep for themselves"
            )
        return self.opaque or (None if self.keys else "they have no features")

    def schema(self) -> Schema:
        """Return the narrowest schema that every record fits, with its fields sorted by name."""
        if self.why_opaque():
            return OPAQUE
        fields = {}
        for name, tally in sorted(self.keys.items()):
            dtype = _DTYPES.get(tally.kind, "string" if tally.text and tally.kind else "bytes")
            if tally.fewest == tally.most > 0:
                shape = [tally.most] * (tally.most > 1)
                encoding = wire.KIND_NAMES[tally.kind]
                fields[name] = Field(
                    dtype, shape, optional=tally.listed < self.records, encoding=encoding
                )
            else:
                fields[name] = Field(dtype, [None], optional=tally.keyed < self.records)
        return Schema(fields)


def _two_kinds(name: str) -> str:
    return f"{name!r} has different types in different records"


def _is_text(values: Ragged) -> bool:
    """Dark pixels are valid UTF-8 too, so control characters count against text."""
    data = values.values
    if ((data < 9) | ((data > 13) & (data < 27))).any():
        return False
    try:
        if data.max(initial=0) > 127:
            spans.to_objects(values, text=True)
    except BadRecordError:
        return False
    return True
