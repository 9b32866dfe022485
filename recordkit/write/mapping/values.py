"""One input record, and what each value of a result is in the light of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from recordkit.columns import Array, Batch
from recordkit.images import formats, mask_files, png
from recordkit.images.header import ImageError
from recordkit.kinds.plain import Kind, MisfitError
from recordkit.schema import is_reserved
from recordkit.sources.python_values import is_missing
from recordkit.sources.records.samples import as_array, sort_of
from recordkit.text import is_unicode

IMAGE, NAN, NONE = "an image", "NaN", "None"  # Sorts of value, beside those of `sort_of`.
FILE, PACKED = "file", "packed"  # How a value is held, if not as its elements.


class Form(NamedTuple):
    """What like values share: all but an image's height and width, or an array's length."""

    sort: str
    dtype: str = "O"
    rank: int = 0
    rest: tuple[int, ...] = ()
    held: str = ""
    origin: str | None = None  # The input's field that it is, or whose name it has.
    is_unchanged: bool = False


class Value(NamedTuple):
    form: Form
    sides: tuple[int, int]  # The sizes that the form leaves out, or 0.
    content: Array | bytes


class Input:
    """`record` is for the function, which may change it. `stored` has None for a missing value."""

    def __init__(self, kinds: Mapping[str, Kind], stored: Batch) -> None:
        self._kinds, self._stored = kinds, stored
        self._before, self.record = dict(stored), dict(stored)
        self._names: dict[int, str] = {}  # By identity, to follow a value that gets another name.
        for name, value in stored.items():
            if value is None:
                continue
            if (kind := kinds[name]).holds_files:
                try:
                    value = self._before[name] = kind.decoded_value(value)
                except ImageError as error:
                    raise MisfitError(f"{name!r} is a bad image: {error}") from None
            elif kind.stays_packed:
                value = self._before[name] = kind.unpacked(value[None])[0]
            if isinstance(value, np.ndarray):
                value = self.record[name] = value.copy()
            if isinstance(value, np.ndarray | np.number):
                self._names[id(value)] = name
        self._alive = [*self.record.values()]  # So that no new value gets one of their ids.

    def values_of(self, result: Any) -> dict[str, Value]:
        """Return a copy of a result in the form to store, or raise `MisfitError`."""
        if not isinstance(result, Mapping) or not result:
            found = "an empty dict" if isinstance(result, Mapping) else type(result).__name__
            raise MisfitError(f"it must be a dict of fields, a list of them, or None, not {found}")
        values = {}
        for name, value in result.items():
            try:
                if not isinstance(name, str) or (name[:2] == "__" and is_reserved(name)):
                    raise MisfitError("cannot be a field's name")
                values[name] = self._value(name, value)
            except MisfitError as error:
                raise MisfitError(f"{name!r} {error}") from None
        return values

    def leaves_boxes_behind(self, values: Mapping[str, Value]) -> bool:
        """Say whether a result has the input's boxes, beside an image that has another size now."""
        has_boxes = is_resized = False
        for form, sides, _ in values.values():
            if form.origin is None or (before := self._before[form.origin]) is None:
                continue
            kind = self._kinds[form.origin]
            if kind.is_boxes:
                has_boxes |= form.is_unchanged and len(before) > 0
            elif kind.is_image and not kind.field.role and form.rank >= 2:
                size = sides if form.sort == IMAGE else (sides[0], form.rest[0])
                is_resized |= size != before.shape[:2]
        return has_boxes and is_resized

    def _value(self, name: str, value: Any) -> Value:
        origin = self._names.get(id(value), name if name in self._kinds else None)
        before = None if origin is None else self._before[origin]
        if isinstance(value, str):
            is_same = isinstance(before, str) and value == before
            return Value(Form("text", "O", 0, (), "", origin, is_same), (0, 0), _utf8(value))
        is_gap = is_missing(value)
        if is_gap and not isinstance(value, float | np.floating):
            return Value(Form(NONE), (0, 0), b"")
        array = as_array(value)
        is_same = before is not None and _is_same(value, array, before)
        if origin is not None and (image := self._image(origin, array, is_same)):
            return image
        sort, held, content = NAN if is_gap else sort_of(array), "", array
        if sort == "text":
            for item in array.flat:
                _utf8(item)
        if origin is not None and is_same and self._kinds[origin].stays_packed:
            held, content = PACKED, self._stored[origin]
        dtype = array.dtype.newbyteorder("=").str
        form = Form(sort, dtype, array.ndim, array.shape[1:], held, origin, is_same)
        return Value(form, (len(array) if array.ndim else 0, 0), content)

    def _image(self, origin: str, pixels: Array, is_same: bool) -> Value | None:
        """Return an image's successor as an image, if a file could hold it."""
        kind, file = self._kinds[origin], None
        if not kind.is_image:
            return None
        if kind.holds_files and is_same:
            pixels, file = self._before[origin], self._stored[origin]
        elif kind.holds_files and not pixels.ndim and isinstance(given := pixels[()], bytes):
            try:
                header, pixels = (
                    formats.decode(given, True) if kind.blends else mask_files.decode(given)
                )
            except ImageError:
                return None
            file = given if header.portable else None
        is_plane = pixels.ndim in (2, 3) and pixels.size and (*pixels.shape, 1)[2] <= 4
        if not is_plane or pixels.dtype not in (np.uint8, np.uint16):
            return None
        if kind.holds_files:
            pixels = np.atleast_3d(pixels)
            file = file or png.encode(np.ascontiguousarray(pixels))
        height, width, *rest = pixels.shape
        held = FILE if file else ""
        form = Form(IMAGE, pixels.dtype.str, pixels.ndim, tuple(rest), held, origin, is_same)
        return Value(form, (height, width), file or pixels)


def _utf8(text: str) -> bytes:
    if not is_unicode(text):
        raise MisfitError("is not valid Unicode")
    return text.encode()


def _is_same(value: Any, array: Array, before: Any) -> bool:
    """Python's numbers have no width, so `int(label)` and `row.tolist()` change nothing."""
    old = np.array(before, object) if isinstance(before, str | bytes) else np.asarray(before)
    if array.shape != old.shape:
        return array.shape == (0,) == old.shape[:1]
    if array.dtype.hasobject or old.dtype.hasobject or not array.size:
        return bool(array.tolist() == old.tolist())
    if array.dtype == old.dtype:
        return array.tobytes() == old.tobytes()
    is_alike = len({array.dtype.kind.replace("u", "i"), old.dtype.kind.replace("u", "i")}) == 1
    return is_alike and not hasattr(value, "dtype") and np.array_equal(array, old, equal_nan=True)
