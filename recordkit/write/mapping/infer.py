"""The schema of the results: what `Records` would infer, but for what comes from the input."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recordkit.columns import Array
from recordkit.errors import InputError
from recordkit.kinds import kind_of
from recordkit.kinds.plain import MisfitError
from recordkit.schema import (
    INTEGERS,
    NUMBERS,
    Field,
    Schema,
    array_dtype,
    notes_of,
    picked,
    with_notes,
)
from recordkit.sources.records.samples import Inference
from recordkit.text import some
from recordkit.write.mapping.pieces import Sighting
from recordkit.write.mapping.values import FILE, IMAGE, NAN, NONE, Form


@dataclass(frozen=True)
class _Seen:
    """The values of one field so far."""

    plain: Inference
    forms: frozenset[Form] = frozenset()
    sizes: frozenset[tuple[int, ...]] = frozenset()  # Of images. Two are enough to know.
    has_gaps: bool = False
    longest: int = 0

    def also(self, found: Sighting) -> "_Seen":
        form, plain = found.form, copy(self.plain)
        if form.sort == NONE or (form.sort == NAN and plain.is_gap(np.nan)):
            plain.learn(None)
            return replace(self, plain=plain, has_gaps=True)
        forms, sizes = self.forms | {form}, self.sizes
        if any(each.sort == IMAGE for each in forms):
            _check_images(form, self.forms)
            sizes |= {tuple(found.least), tuple(found.most)} if len(sizes) < 2 else set()
        else:
            for length in found.least[0], found.most[0]:
                plain.check_like(example := _example(form, length))
                plain.learn(example)
        return _Seen(plain, forms, sizes, self.has_gaps, max(self.longest, found.longest))


def _example(form: Form, length: int) -> Array:
    item = {"text": "", "bytes": b"", NAN: np.nan}.get(form.sort, 0)
    return np.broadcast_to(np.array(item, form.dtype), (length, *form.rest)[: form.rank])


def _check_images(form: Form, others: frozenset[Form]) -> None:
    def told(each: Form) -> str:
        if each.sort != IMAGE:
            return f"{np.dtype(each.dtype)} that is no image"
        return f"an image of {np.dtype(each.dtype)}[{','.join(map(str, ('?', '?', *each.rest)))}]"

    for other in sorted(others, key=told):
        if (form.sort, form.dtype) != (other.sort, other.dtype) or {form.rest, other.rest} == {
            (2,),
            (3,),
        }:
            raise MisfitError(f"is {told(form)}, not {told(other)}")


class ResultSchema:
    """`target` is the schema of a dataset that the results are added to."""

    def __init__(self, given: Schema, target: Schema | None) -> None:
        self._given = given
        self._target: Mapping[str, Field] = target or {}
        self._seen: dict[str, _Seen] = {}

    def add(self, sightings: Sequence[Sighting], records: int) -> None:
        """Take account of some records. If one does not fit, raise `MisfitError`, and take none."""
        seen = dict(self._seen) or {s.name: _Seen(Inference(s.name)) for s in sightings}
        counts = Counter[str]()
        for found in sightings:
            if found.name not in seen:
                raise MisfitError(f"{found.name!r} is not among the fields {some([*seen])}")
            try:
                seen[found.name] = seen[found.name].also(found)
            except MisfitError as error:
                raise MisfitError(f"{found.name!r} {error}") from None
            counts[found.name] += found.records
        for name in (name for name in seen if counts[name] < records):
            raise MisfitError(f"{name!r} is left out. For a missing value, give None")
        self._seen = seen

    def origin(self, name: str) -> str | None:
        """Return the input's field that this one is in every record, if there is one."""
        forms = self._seen[name].forms
        if not forms:
            return name if name in self._given else None
        origins = {form.origin if form.is_unchanged else None for form in forms}
        return origins.pop() if len(origins) == 1 else None

    def schema(self) -> Schema:
        fields, notes = dict[str, Field](), defaultdict[str, Mapping[str, Any]](dict)
        for name, seen in self._seen.items():
            if (origin := self.origin(name)) is None:
                fields[name] = self._new_field(name, seen)
                continue
            field = self._given[origin]
            if field.encoding == "record" and (len(self._seen) > 1 or seen.has_gaps):
                field = Field("bytes")
            fields[name] = replace(field, optional=field.optional or seen.has_gaps)
            notes[name] = notes_of(picked(self._given, {origin: name})).get(name, {})
        return with_notes(self._with_roles(fields), notes)

    def _with_roles(self, fields: dict[str, Field]) -> dict[str, Field]:
        """A field that stands for one of the input keeps its role, if it has the form for that."""
        before = {}
        for name, seen in self._seen.items():
            origins = {form.origin for form in seen.forms} or {self.origin(name)}
            if len(origins) == 1 and (origin := origins.pop()):
                before[name] = origin
        found = fields | {
            n: _in_role(fields[n], self._given[old].role) for n, old in before.items()
        }
        boxes = {old: name for name, old in before.items() if kind_of(found[name]).is_boxes}
        boxes |= {name: name for name in boxes.values() if name in boxes}
        for name, old in before.items():
            if (followed := self._given[old].follows) and (field := found[name]).shape:
                if followed not in boxes:
                    found[name] = replace(field, follows=None)
                elif field.shape[0] is None:
                    found[name] = replace(field, follows=boxes[followed])
                else:  # The results have one length by chance.
                    shape, optional = (None, *field.shape[1:]), field.optional
                    found[name] = Field(
                        field.dtype, shape, optional=optional, follows=boxes[followed]
                    )
        return found

    def longest(self, schema: Schema) -> dict[str, int]:
        return {n: self._seen[n].longest for n, f in schema.items() if f == Field("string")}

    def _new_field(self, name: str, seen: _Seen) -> Field:
        if seen.sizes:
            return _image_field(seen)
        if not seen.plain.has_type and name in self._target:
            return replace(self._target[name], optional=seen.has_gaps)
        if not seen.plain.has_type:
            raise InputError(f"{name!r} has no value in any result of map, so it has no type.")
        field = seen.plain.field()
        origins = (form.origin for form in seen.forms)
        was_image = all(
            each is not None and kind_of(self._given[each]).is_image for each in origins
        )
        is_plane = len(field.shape) in (2, 3) and None not in field.shape
        if was_image and is_plane and field.dtype in NUMBERS:
            return replace(field, encoding="pixels")
        return field


def _in_role(field: Field, role: str | None) -> Field:
    if field.role:
        return field
    if role == "boxes" and field.shape[1:] == (4,) and array_dtype(field).kind in "iuf":
        dtype = "float32" if field.dtype == "float32" else "float64"
        return Field(dtype, (None, 4), optional=field.optional, role=role)
    is_plane = kind_of(field).is_image and field.shape[2:] in ((), (1,))
    is_mask = role == "mask" and is_plane and field.dtype in INTEGERS
    return replace(field, role=role) if is_mask else field


def _image_field(seen: _Seen) -> Field:
    dtype, rests = np.dtype(next(iter(seen.forms)).dtype), {form.rest for form in seen.forms}
    size = min(seen.sizes) if len(seen.sizes) == 1 else (None, None)
    if None in size or len(rests) > 1 or any(form.held == FILE for form in seen.forms):
        shape, encoding = (*size, *(max(rests) or (1,))), "image"
    else:
        shape, encoding = (*size, *rests.pop()), "pixels"
    return Field(dtype, shape, optional=seen.has_gaps, encoding=encoding)
