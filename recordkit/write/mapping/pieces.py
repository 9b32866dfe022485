"""Results on disk, a few megabytes to a file, before their schema is known.

Each field's values are grouped by their form, so that nothing has to be judged or cast yet. A file
is a line of JSON, and then the arrays that it describes.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recordkit.columns import Array, Ints, Ragged, object_array, offsets_of
from recordkit.errors import HOW_TO_RESUME, RecordkitError
from recordkit.format import spans
from recordkit.native.crc import crc32c
from recordkit.storage.output import Output
from recordkit.storage.paths import Location
from recordkit.write.mapping.values import FILE, Form, Value

_BYTES_OF_A_VALUE = 200  # In memory, beside its content.


class Sighting(NamedTuple):
    """What the schema needs to know of a group."""

    name: str
    form: Form
    records: int
    least: Sequence[int]  # Of the sides.
    most: Sequence[int]
    longest: int  # Of text, in bytes.


@dataclass(frozen=True)
class Group:
    name: str
    form: Form
    rows: Ints  # Among the piece's records.
    sides: Ints
    values: Ragged  # The elements of each value, flat.

    def sighting(self, which: slice = slice(None)) -> Sighting:
        sides, is_text = self.sides[which], self.form.sort == "text" and not self.form.rank
        longest = max(len(text.encode()) for text in self.values.values[which]) if is_text else 0
        extent = sides.min(0).tolist(), sides.max(0).tolist()
        return Sighting(self.name, self.form, len(sides), *extent, longest)


@dataclass(frozen=True)
class Piece:
    name: str
    crc: int
    records: int

    def content(self, folder: Location) -> bytes | None:
        """Return the file's bytes, if it is there and whole."""
        try:
            content = (folder / self.name).read_bytes()
        except FileNotFoundError:
            return None
        return content if crc32c(content, 0) == self.crc else None

    def read(self, folder: Location) -> tuple[Ints, list[Group]]:
        """Return the input row of each record, and the groups."""
        if (content := self.content(folder)) is None:
            raise RecordkitError(f"{folder / self.name} is gone or altered. {HOW_TO_RESUME}")
        start = content.index(b"\n") + 1
        forms, types = json.loads(content[:start])
        arrays = _arrays(content, start, types)
        inputs, groups = next(arrays), []
        for name, listed in forms:
            form, table, values = form_of(listed), next(arrays).reshape(-1, 4), next(arrays)
            if _holds_strings(form):
                values = spans.to_objects(Ragged(values, next(arrays)), form.sort == "text")
            elements = Ragged(values, offsets_of(table[:, 3]))
            groups.append(Group(name, form, table[:, 0], table[:, 1:3], elements))
        return inputs, groups


def form_of(listed: Sequence[Any]) -> Form:
    """Return a form that went through JSON."""
    return Form(*listed)._replace(rest=tuple(listed[3]))


def _arrays(content: bytes, start: int, types: Sequence[tuple[str, int]]) -> Iterator[Array]:
    for dtype, count in types:
        yield (array := np.frombuffer(content, dtype, count, start).copy())
        start += array.nbytes


def _holds_strings(form: Form) -> bool:
    return form.held == FILE or "O" in form.dtype


class Collector:
    """Takes results until they are written as a piece."""

    def __init__(self) -> None:
        self.size, self.inputs = 0, list[int]()
        self._groups = defaultdict[tuple[str, Form], list[tuple[int, Value]]](list)

    def add(self, row: int, values: Mapping[str, Value]) -> None:
        for name, value in values.items():
            self._groups[name, value.form].append((len(self.inputs), value))
            self.size += _BYTES_OF_A_VALUE + _size(value.content)
        self.inputs.append(row)

    def write(self, folder: Location, stem: str) -> tuple[Piece, list[Sighting]]:
        arrays, sightings = [np.array(self.inputs, np.int64)], []
        for (name, form), members in self._groups.items():
            contents: list[Any] = [value.content for _, value in members]
            table = np.array(
                [(row, *value.sides, getattr(value.content, "size", 1)) for row, value in members],
                np.int64,
            )
            is_plain = isinstance(contents[0], bytes)
            values = object_array(contents) if is_plain else np.concatenate(contents, axis=None)
            parts, longest = [values], 0
            if _holds_strings(form):
                strings = spans.from_objects(values)
                parts = [strings.values, strings.offsets]
                longest = int(strings.lengths.max(initial=0))
            arrays += [table.reshape(-1), *parts]
            extent = table[:, 1:3].min(0).tolist(), table[:, 1:3].max(0).tolist()
            sightings.append(Sighting(name, form, len(members), *extent, longest))
        head = [[*self._groups], [(array.dtype.str, len(array)) for array in arrays]]
        # A name of its own, so that a task that runs twice cannot mix its two results.
        with Output(folder / f"{stem}-{os.urandom(4).hex()}", lasting=False) as output:
            output.write(json.dumps(head).encode() + b"\n")
            for array in (array for array in arrays if len(array)):
                output.write(np.ascontiguousarray(array).view(np.uint8))
            output.publish()
        return Piece(output.path.name, output.crc, len(self.inputs)), sightings


def _size(content: Array | bytes) -> int:
    if isinstance(content, bytes):
        return len(content)
    return sum(map(len, content.flat)) if content.dtype.hasobject else content.nbytes
