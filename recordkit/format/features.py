"""Find the features of any Examples, however their writer ordered or encoded them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from recordkit.columns import Array, Ints, Ragged, offsets_of
from recordkit.errors import BadRecordError
from recordkit.format import framing, spans, wire

# A list may also give its numbers one by one, each with a tag.
_SINGLE_VALUE_TAGS = {wire.FLOAT_LIST: 8 | wire.FIXED32, wire.INT64_LIST: 8 | wire.VARINT}


class Features:
    """The features of a batch of frames. Bytes that are not an Example raise `BadRecordError`."""

    def __init__(self, frames: Ragged) -> None:
        self._frames, self._data = frames, frames.values
        with self._naming_the_record():
            top = self._split(*framing.payload_bounds(frames))
            maps = top.where(top.tag == wire.FIRST)
            listed = self._split(maps.start, maps.end)
            entries = listed.where(listed.tag == wire.FIRST)
            halves = self._split(entries.start, entries.end)
            keys, values = (halves.where(halves.tag == tag) for tag in (wire.FIRST, wire.SECOND))
            inside = self._split(values.start, values.end)
        lists = inside.where(np.isin(inside.tag, list(wire.KIND_NAMES)))
        self._record = maps.message[entries.message]

        # Unknown fields are legal, but they are also how other kinds of message give themselves
        # away when no schema is known.
        self.outer_tags: Ints = top.tag
        self.has_unknown_fields = (
            len(listed.tag) > len(entries.tag)
            or len(halves.tag) > len(keys.tag) + len(values.tag)
            or not len(keys.tag) == len(values.tag) == len(entries.tag)
            or len(inside.tag) > len(lists.tag)
        )

        key_start, key_end = entries.start.copy(), entries.start.copy()
        key_start[keys.message], key_end[keys.message] = keys.start, keys.end
        names, ids = spans.intern(spans.cut(self._data, key_start, key_end))
        self._entries = dict(zip(names, _groups(ids, len(names)), strict=True))

        owner = values.message[lists.message]
        self._kind = np.zeros(len(entries.tag), np.int64)
        self._kind[owner] = lists.tag
        if (mixed := self._kind[owner] != lists.tag).any():
            raise BadRecordError(int(self._record[owner[mixed][0]]), "has a feature of two kinds")
        self._lists = Ragged(
            np.column_stack([lists.start, lists.end]),
            offsets_of(np.bincount(owner, minlength=len(entries.tag))),
        )

    @property
    def names(self) -> list[bytes]:
        """Every key, in the order first seen."""
        return list(self._entries)

    def kinds(self, name: bytes) -> tuple[Ints, Ints]:
        """Return the records that have this key, and the tag of its list in each: 0 for none."""
        entries = self._last_entries(name)
        return self._record[entries], self._kind[entries]

    def values(self, name: bytes, kind: int) -> tuple[Ragged | Array, Ints]:
        """Return the key's values (byte strings, float32 or int64), and each record's offsets."""
        entries = self._last_entries(name)
        found = self._kind[entries]
        if (wrong := (found != kind) & (found != 0)).any():
            raise BadRecordError(
                int(self._record[entries[wrong][0]]),
                f"has {name.decode(errors='replace')!r} as {wire.KIND_NAMES[found[wrong][0]]}, "
                f"not {wire.KIND_NAMES[kind]}",
            )
        lists = self._lists[entries]
        with self._naming_the_record():
            items = self._split(lists.values[:, 0], lists.values[:, 1])
            items = items.where(
                (items.tag == wire.FIRST) | (items.tag == _SINGLE_VALUE_TAGS.get(kind, 0))
            )
            record = np.repeat(self._record[entries], lists.lengths)[items.message]
            offsets = offsets_of(np.bincount(record, minlength=len(self._frames)))
            content = spans.cut(self._data, items.start, items.end)
            if kind == wire.BYTES_LIST:
                return content, offsets
            numbers = numbers_in(content, kind, items.start)
            return numbers.values, numbers.offsets[offsets]

    def _last_entries(self, name: bytes) -> Ints:
        """Of two entries with one key in one record, protobuf keeps the later."""
        entries = self._entries.get(name, np.empty(0, np.int64))
        last: Ints = entries[np.diff(self._record[entries], append=-1) != 0]
        return last

    def _split(self, starts: Ints, ends: Ints) -> wire.Parts:
        return wire.split_messages(self._data, starts, ends)

    @contextmanager
    def _naming_the_record(self) -> Iterator[None]:
        try:
            yield
        except wire.WireError as error:
            record = int(np.searchsorted(self._frames.offsets, error.args[0], "right")) - 1
            raise BadRecordError(record, "is not a tf.train.Example") from None


def _groups(ids: Ints, count: int) -> list[Ints]:
    # NumPy sorts 16-bit numbers by radix.
    order = np.argsort(ids.astype(np.uint16) if count < 1 << 16 else ids, kind="stable")
    return np.split(order, np.cumsum(np.bincount(ids))[:-1]) if count else []


def numbers_in(content: Ragged, kind: int, places: Ints) -> Ragged:
    """Return the numbers in packed lists. A `WireError` gives the place of a bad one."""
    return (_floats if kind == wire.FLOAT_LIST else _integers)(content, places)


def _floats(content: Ragged, places: Ints) -> Ragged:
    if (ragged := content.lengths % 4 != 0).any():
        raise wire.WireError(int(places[ragged][0]))
    return Ragged(content.values.view("<f4"), content.offsets // 4)


def _integers(content: Ragged, places: Ints) -> Ragged:
    data, filled = content.values, content.lengths > 0
    if (open_ended := data[content.offsets[1:][filled] - 1] >= 0x80).any():
        raise wire.WireError(int(places[filled][open_ended][0]))
    edges = np.concatenate([[0], np.flatnonzero(data < 0x80) + 1])
    try:
        numbers, _ = wire.read_varints(data, edges[:-1])
    except wire.WireError as error:
        item = np.searchsorted(content.offsets, error.args[0], "right") - 1
        raise wire.WireError(int(places[item])) from None
    return Ragged(numbers, np.searchsorted(edges, content.offsets))
