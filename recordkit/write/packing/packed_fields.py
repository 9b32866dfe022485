"""Which fields are packed, and the schema that results. A dataset says so in its notes."""

from collections.abc import Mapping

from recordkit.dataset.dataset import Dataset
from recordkit.errors import OptionError
from recordkit.kinds import kind_of
from recordkit.schema import NUMBERS, Field, Schema, described, notes_of, with_notes
from recordkit.text import some

Lengths = Mapping[str, int]


def companions(name: str) -> tuple[str, str]:
    return f"{name}_segment_ids", f"{name}_positions"


def packed_lengths(schema: Schema) -> dict[str, int]:
    """Return the fields that were packed, and still have their segment ids and positions."""
    return {
        name: schema[name].shape[0] or 0
        for name, note in notes_of(schema).items()
        if note.get("packed") and schema[name].shape and {*companions(name)} <= {*schema}
    }


def typed(lengths: Lengths) -> str:
    return " ".join(f"--pack {name}={size}" for name, size in lengths.items())


def lengths_to_pack(given: Lengths | None, dataset: Dataset | None, source: Schema) -> Lengths:
    """An append takes the dataset's, unless its records are packed in that way already."""
    if dataset is None:
        return given or {}
    stored = packed_lengths(dataset.schema)
    if given and given != stored:
        made = f"with {typed(stored)}" if stored else "without --pack"
        raise OptionError(
            f"{dataset.path} was made {made}, which {typed(given)} contradicts. "
            "Leave that out: an append takes the dataset's."
        )
    return {} if packed_lengths(source) == stored else stored


def _can_pack(field: Field) -> bool:
    is_placed = kind_of(field).is_image or kind_of(field).is_boxes
    return bool(field.shape) and field.dtype in (*NUMBERS, "bool") and not is_placed


def _check(schema: Schema, name: str, lengths: Lengths) -> None:
    if name not in schema or not _can_pack(schema[name]):
        fitting = [other for other, field in schema.items() if _can_pack(field)]
        found = described(schema, name) if name in schema else "no field of these records"
        remedy = f"Here it can take {some(fitting, 10)}." if fitting else "Make one with --map."
        raise OptionError(f"--pack takes lists of numbers, and {name!r} is {found}. {remedy}")
    note = notes_of(schema).get(name, {})
    if name in packed_lengths(schema):
        raise OptionError(
            f"{name!r} is packed already, and its padding would pass for values. Leave out --pack, "
            "or convert the first inputs again."
        )
    if "nulls" in note and note["nulls"] not in lengths:
        raise OptionError(
            f"The lists of {name!r} hold nulls, which would pass for zeros. Remove them with --map, "
            f"or pack their marks too: {typed({note['nulls']: lengths[name]})}."
        )
    for taken in (each for each in companions(name) if each in lengths):
        raise OptionError(f"--pack {name} makes the field {taken!r}. Use --rename for yours.")


def packed_schema(schema: Schema, lengths: Lengths) -> Schema:
    """Return the packed fields, each with its companions, or refuse them."""
    fields, notes = {}, {}
    for name, size in lengths.items():
        _check(schema, name, lengths)
        field, note = schema[name], notes_of(schema).get(name, {})
        fields[name] = Field(field.dtype, (size, *field.shape[1:]), classes=field.classes)
        fields |= dict.fromkeys(companions(name), Field("int32", (size,)))
        notes[name] = {key: note[key] for key in ("type",) if key in note} | {"packed": True}
    return with_notes(fields, notes)
