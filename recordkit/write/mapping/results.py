"""The results of the function, as a source whose splits are settled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.columns import (
    Array,
    Batch,
    Ints,
    Ragged,
    blank,
    cast_exactly,
    concatenate,
    object_array,
    offsets_of,
    presence,
    run_numbers,
)
from recordkit.dataset.agreement.agree import blank_column
from recordkit.errors import InputError
from recordkit.images import png
from recordkit.kinds import kind_of
from recordkit.kinds.packed_bits import unpack_bits
from recordkit.permutation import inverse
from recordkit.schema import Field, Schema, is_list, value_count
from recordkit.sources.source import Source, digest
from recordkit.sources.traits import Traits
from recordkit.storage.paths import Location
from recordkit.write.mapping.pieces import Group, Piece
from recordkit.write.mapping.values import FILE, NAN, NONE, PACKED

Part = tuple[Piece, Ints | None]  # With the records that count, if some do not.


class Results(Source):
    """A piece is read whole, so rows are best taken in order."""

    def __init__(
        self, schema: Schema, folder: Location, parts: Sequence[Part], traits: Traits
    ) -> None:
        self.schema, self._folder, self._parts, self._traits = schema, folder, parts, traits
        counts = [piece.records if kept is None else len(kept) for piece, kept in parts]
        self._starts = offsets_of(np.array(counts))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def fingerprint(self) -> str:
        return digest(self.schema, [piece.crc for piece, _ in self._parts])

    def take(self, rows: Ints) -> Batch:
        return self._columns([*self.schema], rows)

    def _values(self, name: str, rows: Ints) -> Batch:
        return self._columns([name], rows)

    def _columns(self, names: Sequence[str], rows: Ints) -> Batch:
        owners, batches, order = self._starts.searchsorted(rows, "right") - 1, [], []
        for number in np.unique(owners).tolist() or [0]:
            order.append(places := np.flatnonzero(owners == number))
            (piece, kept), own = self._parts[number], rows[places] - self._starts[number]
            groups, batch = dict[str, list[Group]](), dict[str, Any]()
            for group in piece.read(self._folder)[1]:
                groups.setdefault(group.name, []).append(group)
            for name in names:
                wanted = own if kept is None else kept[own]
                batch |= _column(name, self.schema[name], groups[name], wanted)
            batches.append(batch)
        joined = {key: concatenate([batch[key] for batch in batches]) for key in batches[0]}
        if (np.diff(owners) >= 0).all():
            return joined
        back = inverse(np.concatenate(order))
        return {key: column[back] for key, column in joined.items()}


def _column(name: str, field: Field, groups: Sequence[Group], rows: Ints) -> Batch:
    """Return one field of some of a piece's records."""
    dtype, shape = kind_of(field).stored_type()
    has, lengths, found = np.zeros(len(rows), bool), np.zeros(len(rows), np.int64), []
    for group in groups:
        if group.form.sort == NONE or (group.form.sort == NAN and dtype.hasobject):
            continue
        at = np.minimum(group.rows.searchsorted(rows), len(group.rows) - 1)
        if len(places := np.flatnonzero(group.rows[at] == rows)):
            values = _stored(name, field, group, at[places])
            has[places], lengths[places] = True, values.lengths
            found.append((places, values))
    offsets = offsets_of(lengths)
    if len(found) == 1:
        flat = found[0][1].values
    else:
        flat = blank((offsets[-1],), dtype, field.dtype == "string")
        for places, values in found:
            flat[run_numbers(offsets[places], values.lengths)] = values.values
    column: Any = flat.reshape(-1, *(n or 0 for n in shape))
    if is_list(field):
        column = Ragged(column, offsets // value_count(field))
    elif not has.all():
        present, column = column, blank_column(field, len(rows))
        column[has] = present
    return {name: column, presence(name): has} if field.optional else {name: column}


def _stored(name: str, field: Field, group: Group, which: Ints) -> Ragged:
    """Return some values of a group in the field's stored type, each flat."""
    form, kind = group.form, kind_of(field)
    is_run = bool((np.diff(which) == 1).all())
    values: Ragged = group.values[slice(which[0], which[-1] + 1) if is_run else which]
    if kind.holds_files and form.held != FILE:
        pairs = zip(values, group.sides[which], strict=True)
        files = [png.encode(pixels.reshape(*sides, -1)) for pixels, sides in pairs]
        return Ragged(object_array(files), np.arange(len(files) + 1))
    if form.held == PACKED and not kind.stays_packed:
        shape = int(group.sides[0, 0]), *form.rest
        bits = unpack_bits(values.values.reshape(len(which), -1), shape[: form.rank])
        values = Ragged(bits.reshape(-1), np.arange(len(which) + 1) * bits[0].size)
    return Ragged(_exactly(name, values.values, kind.stored_type().dtype), values.offsets)


def _exactly(name: str, values: Array, dtype: np.dtype[Any]) -> Array:
    if values.dtype == dtype or not len(values):
        return values.astype(dtype, copy=False)
    cast, changed = cast_exactly(values, dtype)
    if changed.any():
        raise InputError(
            f"In the results of map, {name!r} mixes types of number, and {values[changed][0]} does "
            f"not fit {dtype}."
        )
    return cast
