"""Two passes over the parts of a table: one to choose the fields, and one to convert the rows."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from recordkit.account import left_out, of_columns
from recordkit.columns import Batch, Ragged, presence
from recordkit.dataset.split_names import is_test
from recordkit.errors import InputError, OptionError
from recordkit.format import spans
from recordkit.format.layout import choose_layout
from recordkit.kinds import kind_of
from recordkit.kinds.roles import described_image, looks_like_mask
from recordkit.schema import Field, value_bytes, with_notes
from recordkit.sources.arrow.arrow_types import ColumnError, flattened, outline, presence_in
from recordkit.sources.arrow.image_cells import ImageCells, files_in
from recordkit.sources.arrow.infer_field import PRESENT, TableColumn
from recordkit.sources.arrow.mask_cells import MaskCells
from recordkit.sources.arrow.media_paths import ROWS_WITH_FILES, media_columns, with_files
from recordkit.sources.arrow.object_lists import ItemCounts, ObjectList, object_lists_in
from recordkit.sources.arrow.parts import (
    BATCH_BYTES,
    BATCH_CELLS,
    BadFileError,
    ColumnPath,
    Part,
    Wanted,
    dotted,
    feature_at,
    is_unnamed_index,
)
from recordkit.sources.images.spoiling import left_behind, spoiled_mask
from recordkit.sources.images.treatment import Treatment
from recordkit.sources.selection import Selection
from recordkit.sources.stream import Faults
from recordkit.storage.spool import Spool
from recordkit.text import some
from recordkit.threads import read_ahead

Arrays: TypeAlias = dict[ColumnPath, Any]

# Beside another column of images, one with such a name may well hold masks.
_TARGET = re.compile(r"(?i)label|annot|target|truth|(?<![a-z])gt(?![a-z])")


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
        self._items: dict[ColumnPath, ItemCounts] = {}  # Of the columns that may list objects.
        self._list_of: dict[ColumnPath, ColumnPath] = {}  # For a member of those, its column.
        self._unshown: dict[str, None] = {}
        self._structs = Counter[ColumnPath]()  # The rows in which each is not null.
        self._hollow: set[ColumnPath] = set()  # Somewhere not null, with nothing but nulls in it.
        self._found_in: dict[ColumnPath, set[int]] = defaultdict(set)
        self._spool, self._spooled = Spool(), defaultdict[int, list[int]](list)
        self.counts, self.stopped_early = [0] * len(parts), False
        self.notes, self.warnings = list[str](), list[str]()
        in_split = Counter[str]()
        for number, part in enumerate(parts):
            before = (
                _copied(self._columns),
                _copied(self._images),
                _copied(self._items),
                self._structs.copy(),
            )
            try:
                self._survey(number, limit and limit - in_split[part.split])
            except BadFileError as error:
                # What its first rows filled must not count, or others' gaps would go unseen.
                self._columns, self._images, self._items, self._structs = before
                self.counts[number] = 0
                faults.add(str(error), error.remedy, "files")
            else:
                if not self.counts[number] and in_split[part.split] != limit:
                    faults.account += left_out("file", "with no rows", [part.name])
            in_split[part.split] += self.counts[number]
        if not any(self.counts):
            empty = f"{parts[0].name} gives no rows of {some([*wanted.names]) or 'anything'}."
            raise InputError("\n".join([*faults[:5], empty]))
        self._settle(sum(self.counts))

    def _survey(self, number: int, room: int | None) -> None:
        part = self._parts[number]
        for batch in read_ahead(self._pieces(part)) if room != 0 else ():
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

    def _pieces(self, part: Part) -> Iterator[Any]:
        """Yield a part's batches with the columns that it shows, and few rows if files are read."""
        for batch in part.batches():
            if part.shown is not None:
                names = batch.schema.names
                self._unshown |= dict.fromkeys(name for name in names if name not in part.shown)
                batch = batch.select([name for name in names if name in part.shown])
            if any(map(self._wanted.inside, media_columns(part.features))):
                starts = range(0, len(batch), ROWS_WITH_FILES)
                yield from (batch[start : start + ROWS_WITH_FILES] for start in starts)
            else:
                yield batch

    def _taken_apart(
        self, part: Part, batch: Any
    ) -> tuple[Arrays, Arrays, dict[ColumnPath, ObjectList]]:
        """Return the columns, the structs, and those columns that are lists of objects."""
        columns, structs = flattened(batch, self._wanted.inside)
        lists = object_lists_in(columns, self._wanted)
        for path in filter(self._wanted.inside, media_columns(part.features)):
            for cells in (
                c for c in (columns, *(each.members for each in lists.values())) if path in c
            ):
                with _naming(part, path):
                    cells[path] = with_files(
                        cells[path], cells.get((*path[:-1], "path")), part.name
                    )
        return columns, structs, lists

    def _observe_lists(
        self, number: int, columns: Arrays, lists: dict[ColumnPath, ObjectList]
    ) -> Arrays:
        """Return the lists of every member so far. Each column is seen as a list of nulls.

        A member that turns up late starts from what its column has seen, since it was null there.
        """
        part, found = self._parts[number], dict[ColumnPath, Any]()
        for path, array in columns.items():
            if path not in lists and not (
                array is not None and _holds_nothing(array, path in self._items)
            ):
                continue
            each = lists.get(path) or ObjectList.of(path, array, self._wanted.inside)
            self._items.setdefault(path, ItemCounts(path)).observe(each)
            if path in lists:
                found[path] = each.member(path)
                blank = self._columns.setdefault(path, TableColumn(dotted(path), False, {}))
            for member in filter(self._wanted.column, each.members):
                if self._wanted.label in (dotted(member), dotted(path)):
                    raise OptionError(
                        f"{self._wanted.label!r} holds lists, and a label is one value."
                    )
                if member not in self._columns:
                    feature = feature_at(part.features, member)
                    self._columns[member] = blank.as_member(dotted(member), feature)
                    self._found_in[member], self._list_of[member] = {*self._found_in[path]}, path
            found |= {m: each.member(m) for m in self._members_of(path)}
        return found

    def _members_of(self, path: ColumnPath) -> list[ColumnPath]:
        return [m for m, own in self._list_of.items() if own == path and m in self._columns]

    def _observe(self, number: int, batch: Any) -> None:
        part = self._parts[number]
        columns, structs, lists = self._taken_apart(part, batch)
        kept = {path: array for path, array in columns.items() if self._wanted.column(path)}
        kept |= self._observe_lists(number, kept, lists)
        for path, array in kept.items():
            self._found_in[path].add(number)
            if path not in self._columns:
                self._begin(path, part, structs.get(path[:-1]), outline(array.type))
            with _naming(part, path):
                self._columns[path].observe(array, feature_at(part.features, path))
            if path in self._images:
                self._images[path].observe(self._files(part, path, columns, structs, len(batch)))
        for path, struct in structs.items():
            has = presence_in(struct)
            self._structs[path] += int(has.sum())
            for inner, array in (kept | structs).items():
                has = has & ~presence_in(array) if inner[:-1] == path else has
            self._hollow |= {path} if has.any() else set()

    def _begin(self, path: ColumnPath, part: Part, struct: Any, kind: str) -> None:
        feature = feature_at(part.features, path)
        is_label = dotted(path) == self._wanted.label or feature.get("_type") == "Label"
        self._columns[path] = TableColumn(dotted(path), is_label, feature)
        kinds = {field.name: outline(field.type) for field in struct.type} if struct else {}
        is_file = path[-1] == "bytes" and kinds.keys() == {"bytes", "path"}
        said = (feature_at(part.features, path[:-1]) if is_file else feature).get("_type")
        is_mask = {dotted(path), dotted(path[:-1]) * is_file} & self._wanted.masks.keys()
        if is_mask and (said == "Image" or kind in ("binary", "null")):
            self._images[path] = MaskCells(self._treatment, True)
        elif said == "Image" or (is_file and not said and kinds["bytes"] == "binary"):
            self._images[path] = ImageCells(self._treatment, bool(said))

    def _files(self, part: Part, path: ColumnPath, columns: Any, structs: Any, rows: int) -> Any:
        declared = path[:-1] in structs and feature_at(part.features, path[:-1]).get("_type")
        paths = columns.get((*path[:-1], "path")) if declared else None
        return files_in(columns.get(path, pa.nulls(rows)), paths, os.path.dirname(part.name))

    def _chosen(self) -> dict[ColumnPath, str]:
        """Return the name of the field for each column that is kept."""
        self._images = {path: cells for path, cells in self._images.items() if cells.is_image}
        selection, label = self._wanted.selection, self._wanted.label
        paths, spare = self._with_values(), self._spare_indexes()
        replaced = {*map(dotted, self._columns)} - paths.keys()
        names = [name for name in self._wanted.names if name in paths or name not in replaced]
        rename = dict(selection.rename)
        for old, new in selection.rename.items():  # A struct's name stands for all that is in it.
            if old not in paths and (inside := [n for n in names if n.startswith(f"{old}.")]):
                del rename[old]
                rename = {name: new + name.removeprefix(old) for name in inside} | rename
        if label and label not in paths:
            raise OptionError(f"There is no column {label!r}. The columns: {some(names, 40)}.")
        self._check_masks(names)
        fields = [*map(selection.original, selection.fields)]
        kept = Selection(fields, selection.drop, rename).apply(names, [self._wanted.needed])
        spare = [name for name in spare if name in kept]
        chosen = {paths[old]: new for old, new in kept.items() if old in paths and old not in spare}
        self._faults.account += (
            of_columns([name for name in names if name not in spare], [*map(dotted, chosen)])
            + left_out("column", "of a pandas index that only some files have", spare)
            + left_out("column", "by the dataset's set_format", [*self._unshown])
        )
        for path in self._images.keys() & chosen.keys():
            if len(path) > 1:
                chosen[path] = chosen[path].removesuffix(".bytes")
                if (named := (*path[:-1], "path")) in chosen and not self._columns[named].filled:
                    del chosen[named]
        return chosen

    def _check_masks(self, names: Sequence[str]) -> None:
        images = [dotted(path).removesuffix(".bytes") for path in self._images]
        for name, is_named in self._wanted.masks.items():
            if is_named and name.removesuffix(".bytes") not in images:
                others = f"Of images: {some(images, 20)}" if images else f"All: {some(names, 40)}"
                raise OptionError(
                    f"--mask takes a column of image files, and {name!r} is none. {others}."
                )

    def _settle_images(self, rows: int) -> None:
        """Choose the fields of images, and then those of their masks."""
        kept = {name: path for path, name in self._names.items() if path in self._images}
        cells = {name: self._images[path] for name, path in kept.items()}
        plain = {name: each for name, each in cells.items() if not isinstance(each, MaskCells)}
        for name, each in plain.items():
            told, warned = each.settle(name, rows)
            self.notes, self.warnings = self.notes + told, self.warnings + warned
        first = described_image({name: each.field for name, each in plain.items()}) or ""
        self._described, image = kept.get(first), plain.get(first)
        for name, each in cells.items():
            if isinstance(each, MaskCells):
                each.settle_beside(name, rows, image.field if image else None)
            elif looks_like_mask(name, each.field) or (len(plain) > 1 and _TARGET.search(name)):
                under = image.headers if image else ()
                self.warnings += spoiled_mask(
                    name, self._treatment, each.headers, under, each.has_palette
                )

    def _with_values(self) -> dict[str, ColumnPath]:
        """Return the columns by name, less those whose members stand for them."""
        around = {m[:depth] for m in self._columns if m in self._list_of for depth in range(len(m))}
        for path in (p for p in around & self._columns.keys() if not self._columns[p].is_untyped):
            with _naming(self._parts[max(self._found_in[path])], path):
                raise ColumnError("holds objects in some places, and other values elsewhere")
        return {
            dotted(path): path
            for path, column in self._columns.items()
            if path not in around and (column.filled or path not in self._structs)
        }

    def _spare_indexes(self) -> list[str]:
        return [
            dotted(path)
            for path in filter(is_unnamed_index, self._columns)
            if any(self._lacking(path, in_one_split=True))
        ]

    def _settle(self, rows: int) -> None:
        self._names, fields, notes = self._chosen(), dict[str, Field](), dict[str, Any]()
        self._marks: dict[ColumnPath, str] = {}
        self._item_marks: dict[ColumnPath, tuple[ColumnPath, str]] = {}  # With the list's column.
        whole = {path: kind for part in self._parts for path, kind in part.whole.items()}

        def add(name: str, field: Field) -> None:
            if name in fields:
                raise OptionError(f"Two fields would be called {name!r}. Use --rename or --drop.")
            fields[name] = field

        self._settle_images(rows)
        for path, name in self._names.items():
            self._check_everywhere(path)
            if cells := self._images.get(path):
                follows = cells.field.role and self._described
                own, notes[name] = {name: cells.field}, {} if follows else self._treatment.note()
            else:
                with _naming(self._parts[min(self._found_in[path])], path):
                    own, notes[name] = self._columns[path].settle(name, rows, whole.get(path))
            notes[name] |= {"label": name} if dotted(path) == self._wanted.label else {}
            for each in own.items():
                add(*each)
            place = path[:-1] if cells and len(path) > 1 else path
            if place[-1] == "path" and (file := (*path[:-1], "bytes")) in self._images:
                notes[name] |= {"path_of": self._names[file]} if file in self._names else {}
            elif path in self._list_of and name == dotted(path):
                notes[name] |= self._member_note(path, fields[name], rows)
            elif len(place) > 1 and name == dotted(place):
                structs = [place[:n] for n in range(1, len(place))]
                notes[name] |= {"path": [*place], "structs": [self._rule(s, rows) for s in structs]}
        for struct, (path, name) in self._item_marks.items():
            add(name, Field("bool", [None], optional=self._columns[path].filled < rows))
            notes[name] = self._member_note((*struct, PRESENT[1:]), fields[name], rows, path)
        for name in self._marks.values():
            add(name, Field("bool"))
        longest = {
            name: self._columns[path].longest
            for path, name in self._names.items()
            if fields[name] == Field("string") and "type" not in notes[name]
        }
        if self._described:
            headers = self._images[self._described].headers
            self.warnings += left_behind(self._treatment, headers, fields)
        self.layout = choose_layout(with_notes(fields, notes), longest)
        if typed := [
            f"{name} is {note['type']}"
            for name, note in notes.items()
            if note.get("type", "null") != "null"
        ]:
            self.notes.append(f"An export restores these types: {some(typed, 6, '; ')}.")

    def _member_note(
        self, path: ColumnPath, field: Field, rows: int, marked: ColumnPath = ()
    ) -> dict[str, Any]:
        """To `path` and `structs` the list is a struct of lists, as earlier releases export it."""
        column = marked or self._list_of[path]
        for struct in () if marked else self._items[column].nullable(path):
            self._item_marks[struct] = column, dotted(struct) + PRESENT
        inside = path[len(column) :]
        rules = [self._rule(column[:depth], rows) for depth in range(1, len(column))]
        note = {"path": [*column, ".".join(inside)], "structs": [*rules, field.optional]}
        return note | ({"marks": [*inside[:-1]]} if marked else {"member": [*inside]})

    def _rule(self, struct: ColumnPath, rows: int) -> bool | str:
        """Return how to tell where a struct is null: never, where it is empty, or by a field."""
        if self._structs[struct] == rows:
            return False
        return struct not in self._hollow or self._marks.setdefault(
            struct, dotted(struct) + PRESENT
        )

    def _lacking(self, path: ColumnPath, in_one_split: bool = False) -> Iterator[Part]:
        """Yield the parts that lack a column, unless they are of a test split, which may."""
        having = {self._parts[number].split for number in self._found_in[path]}
        for number, part in enumerate(self._parts):
            lacks = self.counts[number] and number not in self._found_in[path] and not part.sparse
            may = is_test(part.split) and not all(map(is_test, having))
            if lacks and (not may or (in_one_split and part.split in having)):
                yield part

    def _check_everywhere(self, path: ColumnPath) -> None:
        for part in self._lacking(path):
            raise InputError(
                f"{self._parts[min(self._found_in[path])].name} has the column {dotted(path)!r}, and "
                f"{part.name} does not. Only a test split may lack a column. Leave it out with --drop."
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
        self.notes += [note for cells in self._images.values() for note in cells.notes_after()]

    def _again(self, number: int) -> Iterator[Any]:
        if not self._parts[number].once:
            yield from self._pieces(self._parts[number])
        with pa.OSFile(self._spool.path) as file:
            for offset in self._spooled[number]:
                file.seek(offset)
                yield pa.ipc.open_stream(file).read_next_batch()

    def _converted(self, part: Part, piece: Any) -> tuple[Batch, dict[int, str]]:
        (columns, structs, lists), rows = self._taken_apart(part, piece), len(piece)
        for path in {*self._list_of.values()}:
            if path not in lists:
                lists[path] = ObjectList.of(
                    path, columns.get(path, pa.nulls(rows)), self._wanted.inside
                )
            columns |= {m: lists[path].member(m) for m in self._members_of(path)}
        batch, faults = dict[str, Any](), dict[int, str]()
        files = {
            path: self._files(part, path, columns, structs, rows)
            for path in self._names.keys() & self._images.keys()
        }
        for path in self._names:
            if cells := self._images.get(path):
                if isinstance(cells, MaskCells):
                    images = files[self._described] if self._described else [None] * rows
                    found, bad = cells.convert_beside(files[path], images)
                else:
                    found, bad = cells.convert(files[path])
                batch, faults = batch | found, bad | faults
            else:
                with _naming(part, path):
                    array = columns.get(path, pa.nulls(rows))
                    batch |= self._columns[path].convert(array, feature_at(part.features, path))
        for path, name in self._marks.items():
            batch[name] = presence_in(structs.get(path, pa.nulls(rows)))
        for struct, (path, name) in self._item_marks.items():
            batch[name], batch[presence(name)] = (
                lists[path].marks(struct),
                presence_in(lists[path].lists),
            )
        schema = self.layout.schema
        spare = {presence(name) for name, field in schema.items() if not field.optional}
        return {key: column for key, column in batch.items() if key not in spare}, faults


def _holds_nothing(array: Any, is_known: bool) -> bool:
    """Say whether a batch could be of lists of objects, and has none."""
    is_gaps = pa.types.is_null(array.type) or pa.types.is_floating(array.type)
    return (is_known and is_gaps) or (
        pa.types.is_nested(array.type) and outline(array.type) == "list<null>"
    )


def _copied(columns: Mapping[ColumnPath, Any]) -> dict[ColumnPath, Any]:
    return {path: copy(column) for path, column in columns.items()}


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
