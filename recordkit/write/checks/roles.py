"""Which fields name a record, which label it, and which are its content."""

import re

from recordkit.schema import Field, Schema, label_classes, notes_of
from recordkit.write.packing.packed_fields import companions, packed_lengths

_ID = re.compile(
    r"(?i:(.*[\W_])?(ids?|idx|index|key|u?u?id|guid)[\W_]*|(.*[\W_])?(file_?)?(name|path)|file|url"
    r"|row|unnamed.*)|.*[a-z](Id|ID)"
)
_LABEL = re.compile(r"(?i)(.*[\W_])?(labels?|class|cls|target|y)")


def is_bulky(field: Field) -> bool:
    """Say whether a value is an image, a file, an array or a list."""
    return field.shape not in ((), (1,)) or field.dtype == "bytes"


def marks_gaps_with_nan(field: Field) -> bool:
    return field.dtype.startswith("float") and not field.shape


def is_id(schema: Schema, name: str) -> bool:
    return not is_bulky(schema[name]) and bool(_ID.fullmatch(name))


def class_labels(schema: Schema) -> list[str]:
    """Return the class fields that are labels. Others may be any column of categories."""
    notes = notes_of(schema)
    return [
        name
        for name, field in schema.items()
        if label_classes(field) and ("label" in notes.get(name, ()) or _LABEL.fullmatch(name))
    ]


def content_of(schema: Schema) -> list[str]:
    """Return the fields that two copies of a record share, whatever they are called."""
    labels = {*class_labels(schema)}
    labels |= {n for n in schema if _LABEL.fullmatch(n) and (n != "y" or "x" not in schema)}
    labels |= {each for name in packed_lengths(schema) for each in companions(name)}
    return [name for name in schema if name not in labels and not is_id(schema, name)]
