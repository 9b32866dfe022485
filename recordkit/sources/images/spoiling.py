"""Warnings where the options for pixels would spoil a field that only looks like a mask or boxes."""

from collections.abc import Collection, Iterator, Mapping
from shlex import quote

from recordkit.images.header import Header
from recordkit.kinds import kind_of
from recordkit.kinds.roles import looks_like_boxes, looks_like_mask
from recordkit.schema import Field
from recordkit.sources.images.treatment import Treatment
from recordkit.text import some


def _moving(treatment: Treatment, headers: Collection[Header]) -> dict[str, bool]:
    """Say of each option whether it moves the pixels of any of these images."""
    sizes = {treatment.as_shown(header).shape[:2] for header in headers}
    resizes = any(treatment.size_of(size) != (treatment.crop or size) for size in sizes)
    return {
        "--resize" if treatment.resize else "--shorter-side": resizes,
        "--crop": bool(treatment.crop and sizes - {treatment.crop}),
        "--upright": treatment.upright and any(header.turn != 1 for header in headers),
    }


def left_behind(
    treatment: Treatment, headers: Collection[Header], fields: Mapping[str, Field]
) -> Iterator[str]:
    """Warn of boxes, and of masks in arrays, that stay as they are while their images move."""
    flag = next((flag for flag, moves in _moving(treatment, headers).items() if moves), None)
    if not flag:
        return
    if boxes := [repr(name) for name, field in fields.items() if looks_like_boxes(name, field)]:
        yield (
            f"{flag} moves the pixels, and not what looks like boxes: {some(boxes)}. Unless those "
            f"still fit, leave out {flag}, or use convert coco, yolo or voc, whose boxes follow."
        )
    for name, field in fields.items():
        if looks_like_mask(name, field) and not kind_of(field).is_image:
            yield (
                f"{flag} moves the pixels, and not {name!r}, which looks like a mask. Leave out "
                f"{flag}, or give the masks as image files, with --mask {quote(name)}."
            )


def spoiled_mask(
    name: str,
    treatment: Treatment,
    own: Collection[Header],
    images: Collection[Header],
    has_palette: bool,
) -> Iterator[str]:
    """Warn if a column of what may be masks loses its numbers, or its place on the `images`."""
    lossless = any(header.kind != "jpeg" for header in own)
    moves = _moving(treatment, own)
    resizing = "--resize" if treatment.resize else "--shorter-side"
    harms = {
        "its palette is turned into colours": has_palette,
        f"{resizing} blends its values": moves[resizing],
        "it is compressed as JPEG": treatment.wants_jpeg and lossless,
        "--upright turns only its image": _moving(treatment, images)["--upright"]
        and not moves["--upright"],
    }
    if found := [harm for harm, happens in harms.items() if happens]:
        yield (
            f"{name!r} looks like a mask, and {', and '.join(found)}. To keep its class numbers, "
            f"pass --mask {quote(name)}."
        )
