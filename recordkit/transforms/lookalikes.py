"""Warn of fields that have no role, but look like masks or boxes that the steps would spoil."""

from collections.abc import Iterator, Mapping, Sequence

from recordkit.kinds import kind_of
from recordkit.kinds.roles import looks_like_boxes, looks_like_mask
from recordkit.schema import Field
from recordkit.text import some
from recordkit.transforms.check_steps import Fitting, Function
from recordkit.transforms.steps import ChannelsFirst, Form, OneStego, Step


def spoiled_fields(
    fields: Mapping[str, Field],
    steps: Sequence[Step | Function],
    fitting: Fitting,
    image_size: tuple[int, int] | None,
) -> Iterator[str]:
    """Yield a warning for each. `fields` are those that are read, as they are stored."""
    built_in = [
        s for s in steps if isinstance(s, Step) and not isinstance(s, ChannelsFirst | OneStego)
    ]
    images = [name for name, field in fields.items() if kind_of(field).is_image]
    resized = [name for name in images if image_size and fields[name].shape[:2] != image_size]
    mover = (
        "image_size" if resized else next((type(s).__name__ for s in built_in if s._moves), None)
    )
    boxes = [repr(name) for name, field in fields.items() if looks_like_boxes(name, field)]
    if mover and boxes:
        yield (
            f"{mover} moves the images, and leaves {some(boxes)} behind. If those are boxes, store "
            "them as Field('float32', (None, 4), role='boxes'), as `convert coco`, `yolo` and `voc` "
            "do. They then follow their image."
        )
    for name in (name for name, field in fields.items() if looks_like_mask(name, field)):
        if name in fitting.masks or len(fields) < 2:
            continue
        own, form = [s for s in built_in if name in fitting.targets(s)], Form(None, None, "")
        blending = [type(s).__name__ for s in own if not s._moves or s._resamples(form)]
        remedy = f"If it is a mask, pass masks={name!r} to a step, or convert with --mask {name}."
        if blending or name in resized:
            yield f"{[*blending, mover][0]} changes the values of {name!r}, as of a photo. {remedy}"
        elif mover and not own and not (mover == "image_size" and name in images):
            yield f"{mover} moves the images, and leaves {name!r} behind. {remedy}"
