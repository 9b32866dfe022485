"""A sample of a shard's records, as a hash of each field. It travels in the shard's receipt."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordkit import buffers, native
from recordkit.columns import Array, Ints, Ragged
from recordkit.errors import BadRecordError
from recordkit.format import framing, spans, wire
from recordkit.format.features import Features
from recordkit.format.layout import Layout
from recordkit.native import crc
from recordkit.permutation import uniform

ABSENT = 0  # The hash of a field that a record lacks, and of no value.
_SHORT = 4  # A slot of fewer bytes is its own hash.
_LONG = 4096  # Values of this many bytes are hashed where they lie.


@dataclass(frozen=True)
class Sample:
    hashes: Mapping[str, Array]  # By field, a uint32 for each record.
    sizes: Mapping[str, int]  # By field, the bytes of all its values.

    def __len__(self) -> int:
        return max(map(len, self.hashes.values()), default=0)

    def to_json(self) -> dict[str, Any]:
        return {name: [h.tobytes().hex(), self.sizes[name]] for name, h in self.hashes.items()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Sample":
        hashes = {n: np.frombuffer(bytes.fromhex(text), "<u4") for n, (text, _) in content.items()}
        return cls(hashes, {name: int(size) for name, (_, size) in content.items()})


def joined(samples: Sequence[Sample]) -> Sample:
    filled = [sample for sample in samples if len(sample)]
    names = [n for each in filled[:1] for n in each.hashes if all(n in s.hashes for s in filled)]
    return Sample(
        {name: np.concatenate([each.hashes[name] for each in filled]) for name in names},
        {name: sum(each.sizes[name] for each in filled) for name in names},
    )


@dataclass(frozen=True)
class Sampling:
    """Which fields to sample, of `count` records among a shard's first `among`."""

    layout: Layout
    names: tuple[str, ...]
    count: int
    among: int
    key: str  # Splits must be sampled independently, since one may be a copy of another.

    def places(self) -> Ints:
        """Return a random place in each of `count` even stretches."""
        if self.count == self.among:
            return np.arange(self.count)
        edges = np.arange(self.count + 1) * self.among // self.count
        chances = uniform(edges[:-1], 1, "sample", self.key)[:, 0]
        places: Ints = edges[:-1] + (chances * np.diff(edges)).astype(np.int64)
        return places


class Sampler:
    """Follows the frames of a shard. The sample does not depend on how they come in chunks."""

    def __init__(self, sampling: Sampling | None) -> None:
        self._sampling, self._seen, self._parts = sampling, 0, list[Sample]()
        self._places = sampling.places() if sampling else np.zeros(0, np.int64)

    def add(self, frames: Ragged) -> None:
        start, self._seen = self._seen, self._seen + len(frames)
        if not self._sampling or start > self._places[-1]:
            return
        rows = self._places[slice(*self._places.searchsorted([start, self._seen]))] - start
        if len(rows):
            self._parts.append(_sample_of(self._sampling, frames, rows))

    def finish(self) -> Sample:
        return joined(self._parts)


def _picked(layout: Layout, frames: Ragged, rows: Ints) -> Ragged:
    if rows[-1] < len(rows):
        return Ragged(frames.values[: frames.offsets[len(rows)]], frames.offsets[: len(rows) + 1])
    if layout.fixed:
        return spans.from_matrix(buffers.take(frames.values.reshape(len(frames), -1), rows))
    return spans.take(frames, rows)


def _sample_of(sampling: Sampling, chunk: Ragged, rows: Ints) -> Sample:
    frames = _picked(sampling.layout, chunk, rows)
    try:
        found = [*_hashed_fields(sampling.layout, sampling.names, frames)]
    except BadRecordError:  # Another program's frames are copied, whatever they hold.
        found = []
    return Sample({n: h.astype("<u4") for n, h, _ in found}, {n: size for n, _, size in found})


def _hashed_fields(
    layout: Layout, names: Sequence[str], frames: Ragged
) -> Iterator[tuple[str, Array, int]]:
    """Yield each field's name, the hash of each of its values, and their size in all."""
    features = None
    for name in names:
        field = layout.schema[name]
        if layout.fixed and (place := layout.slots.places.get(name)):
            rows = frames.values.reshape(len(frames), -1)[:, layout.slots_start :][:, place]
            yield name, _of_rows(rows), rows.size
        elif field.encoding == "record":
            payloads = spans.cut(frames.values, *framing.payload_bounds(frames))
            yield name, _of_strings(payloads), len(payloads.values)
        else:
            features = features or Features(frames)
            values, offsets = features.values(name.encode(), wire.list_tag(field.encoding))
            if isinstance(values, Ragged):
                strings = Ragged(values.values, values.offsets[offsets])
            else:
                strings = Ragged(values.view(np.uint8), offsets * values.itemsize)
            has = np.zeros(len(frames), bool)
            has[features.kinds(name.encode())[0]] = True
            yield name, _of_strings(strings) * has, len(strings.values)


def _of_rows(rows: Array) -> Array:
    if rows.shape[1] < _SHORT:
        hashes = rows @ 256 ** np.arange(rows.shape[1]) + ABSENT + 1
    elif rows.shape[1] >= _LONG:
        hashes = np.array([*map(crc.crc32c, rows)], np.uint32)
    else:
        flat = np.ascontiguousarray(rows).reshape(-1)
        hashes = np.frombuffer(native.page_crcs(flat, rows.shape[1]), np.uint32)
    present: Array = np.maximum(hashes, ABSENT + 1)
    return present


def _of_strings(strings: Ragged) -> Array:
    if (size := spans.one_length(strings) or 0) >= _SHORT:
        return _of_rows(strings.values.reshape(-1, size))
    hashes = np.fromiter(map(crc.crc32c, spans.to_objects(strings)), np.uint32, len(strings))
    present: Array = np.maximum(hashes, ABSENT + 1)
    return present
