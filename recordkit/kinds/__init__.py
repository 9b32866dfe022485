"""What a field's values mean. Code elsewhere asks `kind_of(field)`, and tests no encoding."""

from collections.abc import Mapping

from recordkit.kinds.class_numbers import ClassNumbers
from recordkit.kinds.image_kinds import ImageFiles, Pixels
from recordkit.kinds.packed_bits import Bits, BoolArray
from recordkit.kinds.plain import Kind
from recordkit.kinds.roles import Boxes, MaskFiles, MaskPixels
from recordkit.schema import Field

# The first that claims a field is its kind. `Kind` itself is the plain one, and claims any.
KINDS: tuple[type[Kind], ...] = (
    ClassNumbers,
    Bits,
    BoolArray,
    MaskFiles,
    MaskPixels,
    Boxes,
    ImageFiles,
    Pixels,
    Kind,
)


def kind_of(field: Field) -> Kind:
    """Return the field's kind, which knows the field."""
    kind: Kind | None = getattr(field, "_kind", None)
    if kind is None:
        kind = next(each for each in KINDS if each.claims(field))(field)
        object.__setattr__(field, "_kind", kind)
    return kind


def kinds_of(fields: Mapping[str, Field]) -> dict[str, Kind]:
    """Return the kind of each field, by name."""
    return {name: kind_of(field) for name, field in fields.items()}
