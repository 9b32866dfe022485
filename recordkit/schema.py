"""What a record holds: named fields, each with a type, a shape and an encoding."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from recordkit.errors import OptionError, UnknownNameError, one_of, whole_number
from recordkit.text import some

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32")  # Int64List holds them.
NUMBERS = (*INTEGERS, "uint64", "float16", "float32", "float64", "complex64", "complex128")
DTYPES = (*NUMBERS, "bool", "bits", "string", "bytes")

# The dtypes that each encoding can hold.
ENCODINGS = {
    "float_list": ("float32",),
    "int64_list": (*INTEGERS, "bool"),
    "bytes_list": ("string", "bytes"),
    "raw": NUMBERS,
    "packed": ("bits", "bool"),
    "pixels": NUMBERS,  # As raw, and known to be an image.
    "image": ("uint8", "uint16"),  # The bytes of a PNG or JPEG file.
    "record": ("bytes",),  # The whole payload, which need not be an Example.
}

# Protobuf cannot parse a message of 2 GiB.
MAX_RECORD_BYTES = 2**31 - 1024
MAX_RANK = 16
MAX_PIXELS = 150_000_000
MAX_CLASSES = 1_000_000

# The options that decide what an image field means, and so are kept in its notes.
IMAGE_OPTIONS = "shorter_side", "upright", "background"

# By field, what its type cannot say, such as what it was in a table. docs/format.md has the keys.
Notes: TypeAlias = Mapping[str, Mapping[str, Any]]

_ROLE_KEYS = "role", "follows"  # Earlier releases refuse them in a field, so notes hold them.
_ALIASES = {"str": "string", "bit": "bits"}


@dataclass(frozen=True, init=False)
class Field:
    """One value of a record.

    `dtype` is a NumPy number type, "bool", "bits", "string" or "bytes". `None` as the first
    dimension makes a variable-length list. `classes` names the values 0, 1, ... of an integer,
    or of those in a list, which may also hold numbers with no name.
    `encoding` says how the Example holds the value; by default it follows from dtype and shape.
    With `compressed`, the bytes of an array of one shape are stored as a zlib stream.

    With `role="mask"`, an image of one channel holds class numbers. With `role="boxes"`, floats of
    the shape (None, 4) are left, top, right and bottom, in pixels. Both move with the record's
    image. A list that `follows` a field of boxes has a value for each, and loses it with its box.
    """

    # `kind_of` keeps its answer in the slot, since readers ask again for every block.
    __slots__ = ("__dict__", "__weakref__", "_kind")

    dtype: str
    shape: tuple[int | None, ...]
    classes: tuple[str, ...] | None
    optional: bool
    encoding: str
    compressed: bool = False
    role: str | None = None
    follows: str | None = None

    def __init__(
        self,
        dtype: Any,
        shape: Iterable[int | None] = (),
        *,
        classes: Iterable[str] | None = None,
        optional: bool = False,
        encoding: str | None = None,
        compressed: bool = False,
        role: str | None = None,
        follows: str | None = None,
    ) -> None:
        name = _dtype_name(dtype)
        sizes = shape if isinstance(shape, Iterable) else (shape,)
        dims = tuple(None if n is None else whole_number("A dimension", n, 1) for n in sizes)
        if role == "mask" and not encoding:
            encoding = "image" if None in dims else "pixels"
        vars(self).update(
            dtype=name,
            shape=dims,
            classes=None if classes is None else tuple(map(str, classes)),
            optional=bool(optional),
            encoding=encoding or _default_encoding(name, dims, compressed),
            compressed=bool(compressed),
        )
        # Without them, a field pickles as it does in every release.
        vars(self).update(
            {k: v for k, v in (("role", role), ("follows", follows)) if v is not None}
        )
        _check_role(self)
        _check_shape(self)
        _check_classes(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)  # Without the slot, which other releases do not have.

    def __repr__(self) -> str:
        # Fingerprints are made of this, so a field that an earlier release could have keeps its text.
        names = "dtype", "shape", "classes", "optional", "encoding"
        given = (*names, *(name for name in ("compressed", *_ROLE_KEYS) if getattr(self, name)))
        return f"Field({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"

    def __str__(self) -> str:
        dims = ",".join("?" if n is None else str(n) for n in self.shape)
        return f"{self.dtype}[{dims}]" if self.shape else self.dtype


def _dtype_name(dtype: Any) -> str:
    name = "string" if dtype is str else "bytes" if dtype is bytes else dtype
    if isinstance(name, str):
        name = _ALIASES.get(name, name)
    else:
        try:
            name = None if name is None else np.dtype(name).name
        except (TypeError, ValueError):
            name = None
    if name not in DTYPES:
        raise OptionError(f"'{dtype}' is not a type that a field can have: {', '.join(DTYPES)}.")
    return str(name)


def _default_encoding(dtype: str, shape: tuple[int | None, ...], compressed: bool) -> str:
    if dtype == "float32" and not compressed:
        return "float_list"
    if dtype in ENCODINGS["bytes_list"]:
        return "bytes_list"
    if dtype in ENCODINGS["int64_list"] and (not shape or None in shape):
        return "int64_list"
    return "packed" if dtype in ENCODINGS["packed"] else "raw"


def _check_shape(field: Field) -> None:
    shape, encoding = field.shape, field.encoding
    if field.dtype not in ENCODINGS.get(encoding, ()):
        raise OptionError(f"{field} cannot have the encoding {encoding!r}.")
    if len(shape) > MAX_RANK:
        raise OptionError(f"A field can have {MAX_RANK} dimensions at most, not {len(shape)}.")
    if encoding == "image":
        if len(shape) != 3 or shape[2] not in (1, 2, 3, 4):
            raise OptionError(f"{field}: an image has a height, a width and 1 to 4 channels.")
        if (shape[0] or 1) * (shape[1] or 1) > MAX_PIXELS:
            raise OptionError(f"{field}: an image has at most {MAX_PIXELS:,} pixels.")
    elif None in shape[1:]:
        raise OptionError(f"{field}: only the first dimension can vary.")
    elif None in shape and encoding in ("packed", "pixels"):
        raise OptionError(f"{field}: {encoding} values need a fixed shape.")
    if encoding == "pixels" and len(shape) not in (2, 3):
        raise OptionError(f"{field}: pixels have a height, a width and perhaps channels.")
    if encoding == "record" and (shape or field.optional):
        raise OptionError("An opaque record is one bytes value that is always there.")
    if field.compressed and (encoding.endswith("_list") or not can_compress(field)):
        raise OptionError(f"{field} as {encoding} cannot be compressed: it is no array of bytes.")
    if value_bytes(field) > MAX_RECORD_BYTES:
        raise OptionError(
            f"{field} takes {value_bytes(field):,} bytes; a record holds under 2 GiB."
        )


def _check_role(field: Field) -> None:
    one_of("role", field.role, (None, "mask", "boxes"))
    is_plane = field.encoding in ("image", "pixels") and field.shape[2:] in ((), (1,))
    if field.role == "mask" and not (is_plane and field.dtype in INTEGERS):
        raise OptionError(
            f"A mask is an image of whole numbers with one channel, and this is {field} as "
            f"{field.encoding}. Write Field('uint8', (None, None, 1), role='mask')."
        )
    is_floats = field.dtype in ("float32", "float64")
    if field.role == "boxes" and not (is_floats and field.shape == (None, 4)):
        raise OptionError(
            f"Boxes cannot be {field}. Write Field('float32', (None, 4), role='boxes')."
        )
    if field.follows is not None and (
        field.role or not is_list(field) or not isinstance(field.follows, str)
    ):
        raise OptionError(
            f"follows takes the name of a field of boxes, for a list with no role, not {field}."
        )


def _check_classes(field: Field) -> None:
    if field.classes is None:
        return
    if not _can_have_classes(field):
        raise OptionError(f"Only an integer, or a list of them, can have classes, not {field}.")
    most = MAX_CLASSES if field.shape else min(MAX_CLASSES, np.iinfo(field.dtype).max + 1)
    if not 0 < len(field.classes) <= most or len(set(field.classes)) < len(field.classes):
        raise OptionError(f"The classes of a {field} must be 1 to {most:,} different names.")


def _can_have_classes(field: Field) -> bool:
    encodings = ("int64_list", "raw") if field.shape else ("int64_list",)
    return field.dtype in INTEGERS and field.encoding in encodings


def with_classes(field: Field, classes: Iterable[str]) -> Field:
    if field.shape:
        return replace(field, classes=tuple(classes))
    return Field(field.dtype, classes=classes, optional=field.optional)


def can_compress(field: Field) -> bool:
    """Say whether a value is numbers or bits of one shape, so that it inflates to a known size."""
    is_array = bool(field.shape) and None not in field.shape
    return is_array and field.encoding not in ("bytes_list", "image")


def as_compressed(field: Field) -> Field:
    """Return a field that `can_compress`, with its numbers as the bytes of one zlib stream."""
    in_bytes = "packed" if field.dtype == "bool" else "raw"
    encoding = in_bytes if field.encoding.endswith("_list") else field.encoding
    return replace(field, encoding=encoding, compressed=True)


def uncompressed(fields: Mapping[str, Field]) -> "Schema":
    return Schema({name: replace(field, compressed=False) for name, field in fields.items()})


def compressed_names(fields: Mapping[str, Field]) -> list[str]:
    return [name for name, field in fields.items() if field.compressed]


def stored_as(field: Field) -> str:
    return f"{field.encoding}, compressed" if field.compressed else field.encoding


def label_classes(field: Field) -> tuple[str, ...]:
    """Return the classes of a field that holds one label. A list of labels has none here."""
    return () if field.shape else field.classes or ()


def fixed_shape(field: Field) -> tuple[int, ...]:
    """Return the dimensions that do not vary."""
    return tuple(n for n in field.shape if n is not None)


def value_count(field: Field) -> int:
    """Return the number of elements in a value; for a list, in one of its items."""
    return math.prod(fixed_shape(field))


def value_bytes(field: Field) -> int:
    """Return the bytes that `value_count` elements take, with bits packed."""
    if field.encoding == "packed":
        return (value_count(field) + 7) // 8
    return value_count(field) * array_dtype(field).itemsize


def array_dtype(field: Field) -> np.dtype[Any]:
    """Return the dtype of the field's column, with bits left packed."""
    return np.dtype({"bits": "uint8", "string": "O", "bytes": "O"}.get(field.dtype, field.dtype))


def is_reserved(name: str) -> bool:
    """Say whether a name is kept for columns such as `__mask__`."""
    return bool(re.fullmatch(r"__.*__", name, re.DOTALL))


def is_list(field: Field) -> bool:
    """Say whether the field's column is a `Ragged`."""
    return None in field.shape and field.encoding != "image"


class Schema(Mapping[str, Field]):
    """The fields of a record, by name and in order."""

    _notes: Notes = {}  # noqa: RUF012  It is replaced, never changed.

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = dict(fields)
        if not self._fields:
            raise OptionError("A schema needs at least one field.")
        for name, field in self._fields.items():
            if not isinstance(name, str) or not isinstance(field, Field):
                raise OptionError(f"A schema maps names to Fields, not {name!r} to {field!r}.")
            if is_reserved(name) or re.search("[\ud800-\udfff]", name):
                raise OptionError(
                    f"A field cannot be called {name!r}: a name is valid Unicode, and names "
                    "between double underscores are kept for columns such as __mask__."
                )
            if field.encoding == "record" and len(self._fields) > 1:
                raise OptionError(f"{name!r} is the whole record, so it must be the only field.")

    @classmethod
    def parse(cls, text: str) -> "Schema":
        """Read `features:float32[14],label:bits[80,80,80]`. `?` is a dimension that varies."""
        return cls({name: parse_field(name, kind) for name, kind in layout_items(text)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An earlier release's pickle has the classes of lists among the notes.
        vars(self).update(vars(with_notes(state["_fields"], state.get("_notes", {}))))

    def __getitem__(self, name: str) -> Field:
        if name not in self._fields:
            raise UnknownNameError(f"There is no field {name!r}. The fields: {some([*self], 30)}.")
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __str__(self) -> str:
        return ",".join(f"{name}:{field}" for name, field in self.items())

    def __repr__(self) -> str:
        return f"Schema({self._fields!r})"


def notes_of(schema: Schema) -> Notes:
    return schema._notes


def version_name(schema: Schema, name: str) -> str:
    """Return the name under which a stego field is scored."""
    return str(notes_of(schema).get(name, {}).get("version", name))


def with_notes(fields: Mapping[str, Field], notes: Notes) -> Schema:
    """A list's `names` in the notes become its classes, and `role` and `follows` its own."""
    named, kept = dict(fields), {name: dict(notes.get(name) or {}) for name in fields}
    for name, note in kept.items():
        if note.get("names") and fields[name].shape and _can_have_classes(fields[name]):
            named[name] = with_classes(fields[name], note.pop("names"))
        if roles := {key: note.pop(key) for key in _ROLE_KEYS if key in note}:
            named[name] = replace(named[name], **roles)
    schema = Schema(named)
    schema._notes = {name: note for name, note in kept.items() if note}
    return schema


def without_list_classes(schema: Schema) -> Schema:
    """Return the fields as manifests and fingerprints have them, in every release."""
    return Schema(
        {n: replace(f, classes=None) if f.shape and f.classes else f for n, f in schema.items()}
    )


def picked(schema: Schema, names: Mapping[str, str]) -> Schema:
    """Return the fields that have a new name, under it. One that is renamed leaves its struct."""
    notes = {
        new: {k: v for k, v in notes_of(schema).get(old, {}).items() if old == new or k == "type"}
        for old, new in names.items()
    }
    fields = {new: schema[old] for old, new in names.items()}
    following = {
        n: replace(f, follows=names.get(f.follows)) for n, f in fields.items() if f.follows
    }
    return with_notes(fields | following, notes)


def described(schema: Schema, name: str) -> str:
    if name not in schema:
        return "missing"
    field, note = schema[name], notes_of(schema).get(name, {})
    kind = note.get("type") or note.get("version")
    classes = f" with the classes {some(field.classes)}" if field.classes else ""
    kind = f"{kind}{', compressed' * field.compressed}" if kind else stored_as(field)
    role = f", {role_of(field)}" if role_of(field) else ""
    return f"{'optional ' * field.optional}{field} ({kind}{role}){classes}"


def role_of(field: Field) -> str:
    return f"follows {field.follows}" if field.follows else field.role or ""


def layout_items(text: str) -> list[tuple[str, str]]:
    """Cut a layout into (name, type) pairs. Only `skip` items may share a name, or have none."""
    items = []
    for item in re.split(r",(?![^\[\]]{0,400}\])", text.strip().rstrip(",")):
        name, _, kind = (part.strip() for part in item.rpartition(":"))
        if not name and not kind.startswith("skip"):
            raise OptionError(
                f"Cannot read {item.strip()!r} in the layout. Write NAME:TYPE or "
                "NAME:TYPE[SIZES], as in features:float32[14],label:bits[80,80,80]."
            )
        items.append((name, kind))
    seen = set()
    for name in (name for name, kind in items if not kind.startswith("skip")):
        if name in seen:
            raise OptionError(f"The layout names {name!r} twice. Rename one of them.")
        seen.add(name)
    return items


def parse_field(name: str, kind: str) -> Field:
    """Read one `TYPE` or `TYPE[SIZES]`."""
    match = re.fullmatch(r"(\w+)\s*(?:\[(.*)\])?", kind)
    dims = [] if not match or match[2] is None else [n.strip() for n in re.split("[,x]", match[2])]
    if not match or not all(re.fullmatch(r"[0-9]{1,18}|\?|None", n) for n in dims):
        raise OptionError(
            f"Cannot read the type {kind!r} of {name!r}. Write it like uint8 or float32[28,28]."
        )
    try:
        return Field(match[1].lower(), [int(n) if n.isdigit() else None for n in dims])
    except OptionError as error:
        raise OptionError(f"{name}: {error}") from None


def schema_to_json(schema: Schema) -> dict[str, Any]:
    """Return the schema as the manifest holds it. The classes of lists are in `notes_to_json`."""
    return {
        name: {"dtype": field.dtype, "shape": list(field.shape), "encoding": field.encoding}
        | ({"classes": list(field.classes)} if field.classes else {})
        | ({"optional": True} if field.optional else {})
        | ({"compressed": True} if field.compressed else {})
        for name, field in without_list_classes(schema).items()
    }


def notes_to_json(schema: Schema) -> Notes:
    """Return the notes with roles and the classes of lists, which earlier releases refuse in a field."""
    notes = {name: dict(notes_of(schema).get(name, {})) for name in schema}
    for name, field in schema.items():
        notes[name] |= {"names": list(field.classes)} if field.shape and field.classes else {}
        notes[name] |= {key: value for key in _ROLE_KEYS if (value := getattr(field, key))}
    return {name: note for name, note in notes.items() if note}


def schema_from_json(fields: dict[str, Any]) -> Schema:
    """Undo `schema_to_json`."""
    return Schema({name: Field(**field) for name, field in fields.items()})
