"""Two passes over the parts of a table: one to choose the fields, and one to convert the rows."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit.columns import Batch, Ragged, presence
from recordkit.dataset.split_names import is_test
from recordkit.errors import InputError, OptionError
from recordkit.format import spans
from recordkit.format.layout import choose_layout
from recordkit.kinds import kind_of
from recordkit.schema import Field, value_bytes, with_notes
from recordkit.sources.arrow.arrow_types import ColumnError, flattened, outline, presence_in
from recordkit.sources.arrow.image_cells import ImageCells, files_in
from recordkit.sources.arrow.infer_field import PRESENT, TableColumn
from recordkit.sources.arrow.parts import (
    BATCH_BYTES,
    BATCH_CELLS,
    BadFileError,
    ColumnPath,
    Part,
    Wanted,
    dotted,
)
from recordkit.sources.images.treatment import Treatment
from recordkit.sources.selection import Selection
from recordkit.sources.stream import Faults
from recordkit.storage.spool import Spool
from recordkit.text import some
from recordkit.threads import read_ahead


class Passes:
    """Making one reads all the parts for their `layout`. `counts` are known after `batches`."""

    def __init__(
        self,
        parts: Sequence[Part],
        wanted: Wanted,
        treatment: Treatment,
        faults: Faults,
        limit: int | None,
    ) -> None:
        self._parts, self._wanted, self._treatment, self._faults = parts, wanted, treatment, faults
        self._columns: dict[ColumnPath, TableColumn] = {}
        self._images: dict[ColumnPath, ImageCells] = {}
        self._structs = Counter[ColumnPath]()  # The rows in which each is not null.
        self._hollow: set[ColumnPath] = set()  # Somewhere not null, with nothing but nulls in it.
        self._found_in: dict[ColumnPath, set[int]] = defaultdict(set)
        self._spool, self._spooled = Spool(), defaultdict[int, list[int]](list)
        self.counts, self.stopped_early = [0] * len(parts), False
        self.notes, self.warnings = list[str](), list[str]()
        in_split = Counter[str]()
        for number, part in enumerate(parts):
            before = _copied(self._columns), _copied(self._images), self._structs.copy()
            try:
                self._survey(number, limit and limit - in_split[part.split])
            except BadFileError as error:
                # What its first rows filled must not count, or others' gaps would go unseen.
                self.counts[number], (self._columns, self._images, self._structs) = 0, before
                faults.add(str(error), error.remedy, "files")
            in_split[part.split] += self.counts[number]
        if not any(self.counts):
            empty = f"{parts[0].name} gives no rows of {some([*wanted.names]) or 'anything'}."
            raise InputError("\n".join([*faults[:5], empty]))
        self._settle(sum(self.counts))

    def _survey(self, number: int, room: int | None) -> None:
        part = self._parts[number]
        for batch in read_ahead(part.batches()) if room != 0 else ():
            batch = batch[: room and room - self.counts[number]]
            with _naming(part):
                self._observe(number, batch)
            if part.once:
                self._spooled[number].append(self._spool.size)
                with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as stream:
                    stream.write_batch(batch)
                self._spool.append(sink.getvalue())
            self.counts[number] += len(batch)
            if self.counts[number] == room:
                break
        self.stopped_early |= self.counts[number] == room

    def _observe(self, number: int, batch: Any) -> None:
        part, (columns, structs) = self._parts[number], flattened(batch, self._wanted.inside)
        kept = {path: array for path, array in columns.items() if self._wanted.column(path)}
        for path, array in kept.items():
            self._found_in[path].add(number)
            if path not in self._columns:
                self._begin(path, part, structs.get(path[:-1]))
            with _naming(part, path):
                self._columns[path].observe(array, _feature(part.features, path))
            if path in self._images:
                self._images[path].observe(self._files(part, path, columns, structs, len(batch)))
        for path, struct in structs.items():
            has = presence_in(struct)
            self._structs[path] += int(has.sum())
            for inner, array in (kept | structs).items():
                has = has & ~presence_in(array) if inner[:-1] == path else has
            self._hollow |= {path} if has.any() else set()

    def _begin(self, path: ColumnPath, part: Part, struct: Any) -> None:
        feature = _feature(part.features, path)
        is_label = dotted(path) == self._wanted.label or feature.get("_type") == "Label"
        self._columns[path] = TableColumn(dotted(path), is_label, feature)
        kinds = {field.name: outline(field.type) for field in struct.type} if struct else {}
        is_file = path[-1] == "bytes" and kinds.keys() == {"bytes", "path"}
        said = (_feature(part.features, path[:-1]) if is_file else feature).get("_type")
        if said == "Image" or (is_file and not said and kinds["bytes"] == "binary"):
            self._images[path] = ImageCells(self._treatment, bool(said))

    def _files(self, part: Part, path: ColumnPath, columns: Any, structs: Any, rows: int) -> Any:
        declared = path[:-1] in structs and _feature(part.features, path[:-1]).get("_type")
        paths = columns.get((*path[:-1], "path")) if declared else None
        return files_in(columns.get(path, pa.nulls(rows)), paths, os.path.dirname(part.name))

    def _chosen(self) -> dict[ColumnPath, str]:
        """Return the name of the field for each column that is kept."""
        self._images = {path: cells for path, cells in self._images.items() if cells.is_image}
        selection, label = self._wanted.selection, self._wanted.label
        paths = {
            dotted(p): p
            for p, column in self._columns.items()
            if column.filled or p not in self._structs
        }
        names, rename = list(self._wanted.names), dict(selection.rename)
        for old, new in selection.rename.items():  # A struct's name stands for all that is in it.
            if old not in paths and (inside := [n for n in names if n.startswith(f"{old}.")]):
                del rename[old]
                rename = {name: new + name.removeprefix(old) for name in inside} | rename
        if label and label not in paths:
            raise OptionError(f"There is no column {label!r}. The columns: {some(names, 40)}.")
        fields = [*map(selection.original, selection.fields)]
        kept = Selection(fields, selection.drop, rename).apply(names, [self._wanted.needed])
        chosen = {paths[old]: new for old, new in kept.items() if old in paths}
        for path in self._images.keys() & chosen.keys():
            if len(path) > 1:
                chosen[path] = chosen[path].removesuffix(".bytes")
                if (named := (*path[:-1], "path")) in chosen and not self._columns[named].filled:
                    del chosen[named]
        return chosen

    def _settle(self, rows: int) -> None:
        self._names, fields, notes = self._chosen(), dict[str, Field](), dict[str, Any]()
        self._marks: dict[ColumnPath, str] = {}

        def add(name: str, field: Field) -> None:
            if name in fields:
                raise OptionError(f"Two fields would be called {name!r}. Use --rename or --drop.")
            fields[name] = field

        for path, name in self._names.items():
            self._check_everywhere(path)
            if cells := self._images.get(path):
                told, warned = cells.settle(name, rows)
                self.notes, self.warnings = self.notes + told, self.warnings + warned
                own, notes[name] = {name: cells.field}, self._treatment.note()
            else:
                with _naming(self._parts[min(self._found_in[path])], path):
                    own, notes[name] = self._columns[path].settle(name, rows)
            notes[name] |= {"label": name} if dotted(path) == self._wanted.label else {}
            for each in own.items():
                add(*each)
            place = path[:-1] if cells and len(path) > 1 else path
            if place[-1] == "path" and (file := (*path[:-1], "bytes")) in self._images:
                notes[name] |= {"path_of": self._names[file]} if file in self._names else {}
            elif len(place) > 1 and name == dotted(place):
                structs = [place[:n] for n in range(1, len(place))]
                notes[name] |= {"path": [*place], "structs": [self._rule(s, rows) for s in structs]}
        for name in self._marks.values():
            add(name, Field("bool"))
        longest = {
            name: self._columns[path].longest
            for path, name in self._names.items()
            if fields[name] == Field("string") and "type" not in notes[name]
        }
        self.layout = choose_layout(with_notes(fields, notes), longest)
        if typed := [
            f"{name} is {note['type']}"
            for name, note in notes.items()
            if note.get("type", "null") != "null"
        ]:
            self.notes.append(f"An export restores these types: {some(typed, 6, '; ')}.")

    def _rule(self, struct: ColumnPath, rows: int) -> bool | str:
        """Return how to tell where a struct is null: never, where it is empty, or by a field."""
        if self._structs[struct] == rows:
            return False
        return struct not in self._hollow or self._marks.setdefault(
            struct, dotted(struct) + PRESENT
        )

    def _check_everywhere(self, path: ColumnPath) -> None:
        having = [self._parts[number] for number in sorted(self._found_in[path])]
        for number, part in enumerate(self._parts):
            lacks = self.counts[number] and number not in self._found_in[path] and not part.sparse
            if lacks and (not is_test(part.split) or all(is_test(p.split) for p in having)):
                raise InputError(
                    f"{having[0].name} has the column {dotted(path)!r}, and {part.name} does not. "
                    "Only a test split may lack a column. Leave it out with --drop."
                )

    def batches(self) -> Iterator[Batch]:
        schema = self.layout.schema
        # A missing array takes its full size in a column.
        row_bytes = sum(
            value_bytes(field) for field in schema.values() if not kind_of(field).holds_files
        )
        step = max(1, min(BATCH_CELLS // len(schema), 4 * BATCH_BYTES // max(1, row_bytes)))
        for number, part in enumerate(self._parts):
            row, count = 0, self.counts[number]
            for batch in read_ahead(self._again(number)) if count else ():
                for start in range(0, min(len(batch), count - row), step):
                    piece = batch[start : min(start + step, count - row)]
                    with _naming(part):
                        converted, faults = self._converted(part, piece)
                    for at, fault in sorted(faults.items()):
                        where = piece[part.key][at] if part.key else f"row {row + start + at + 1:,}"
                        self._faults.add(f"{part.name}, {where}: {fault}.")
                    self.counts[number] -= len(faults)
                    yield _without(converted, [*faults], len(piece)) if faults else converted
                if (row := row + len(batch)) >= count:
                    break

    def _again(self, number: int) -> Iterator[Any]:
        if not self._parts[number].once:
            yield from self._parts[number].batches()
        with pa.OSFile(self._spool.path) as file:
            for offset in self._spooled[number]:
                file.seek(offset)
                yield pa.ipc.open_stream(file).read_next_batch()

    def _converted(self, part: Part, piece: Any) -> tuple[Batch, dict[int, str]]:
        (columns, structs), rows = flattened(piece, self._wanted.inside), len(piece)
        batch, faults = dict[str, Any](), dict[int, str]()
        for path in self._names:
            if path in self._images:
                found, bad = self._images[path].convert(
                    self._files(part, path, columns, structs, rows)
                )
                batch, faults = batch | found, bad | faults
            else:
                with _naming(part, path):
                    array = columns.get(path, pa.nulls(rows))
                    batch |= self._columns[path].convert(array, _feature(part.features, path))
        for path, name in self._marks.items():
            batch[name] = presence_in(structs.get(path, pa.nulls(rows)))
        schema = self.layout.schema
        spare = {presence(name) for name, field in schema.items() if not field.optional}
        return {key: column for key, column in batch.items() if key not in spare}, faults


def _copied(columns: Mapping[ColumnPath, Any]) -> dict[ColumnPath, Any]:
    return {path: copy(column) for path, column in columns.items()}


def _feature(features: Any, path: ColumnPath) -> Mapping[str, Any]:
    for name in path:
        features = features.get(name) if isinstance(features, Mapping) else None
    return features if isinstance(features, Mapping) and path else {}


@contextmanager
def _naming(part: Part, path: ColumnPath = ()) -> Iterator[None]:
    try:
        yield
    except (ColumnError, pa.ArrowException) as error:
        what = str(error) if isinstance(error, ColumnError) else f"cannot be converted ({error})"
        if not path:
            raise InputError(f"{part.name} {what}.") from None
        raise InputError(
            f"{part.name}: the column {dotted(path)!r} {what}. Leave it out with --drop."
        ) from None


def _without(batch: Batch, rows: list[int], count: int) -> Batch:
    def plain(column: Any) -> Any:
        if isinstance(column, Ragged):
            return Ragged(plain(column.values), column.offsets)
        return spans.to_objects(spans.from_arrow(column)) if hasattr(column, "buffers") else column

    kept = np.delete(np.arange(count), rows)
    return {key: plain(column)[kept] for key, column in batch.items()}
