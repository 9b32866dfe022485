"""Fit a list of steps to a schema before any record is read, or say why it does not fit."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from recordkit.columns import Batch
from recordkit.errors import OptionError
from recordkit.kinds import kind_of
from recordkit.kinds.plain import LEAST_SIDE
from recordkit.kinds.roles import described_image
from recordkit.schema import Field, Schema, fixed_shape
from recordkit.transforms.boxes import boxes_among
from recordkit.transforms.colour import ColorJitter
from recordkit.transforms.pairs import pair_fields, tables_of
from recordkit.transforms.steps import Form, OneStego, Step, masks_among

Function: TypeAlias = Callable[[Batch, np.random.Generator], Batch]
Transform: TypeAlias = Step | Function | Sequence[Step | Function] | None

JPEG_DTYPES: dict[bool | str, str] = {"dct": "int16", "ycbcr": "float32"}  # By `decode`.


def not_jpeg(name: str, what: str, decode: bool | str) -> OptionError:
    return OptionError(
        f"decode={decode!r} needs grey or YCbCr JPEG files, and {name!r} {what}. Convert JPEG files as "
        "they are, with no --crop, --resize or --store pixels. A loader can leave it out with fields=."
    )


def _no_image(step: Step, fields: Mapping[str, Field]) -> OptionError:
    return OptionError(
        f"{step!r} has no image to act on. The fields that are read are {Schema(fields)}. "
        "In its fields=, name an array of the shape (height, width) or (height, width, channels), "
        "and leave decode=True."
    )


def _only_array(schema: Schema, fields: Mapping[str, Field], masks: set[str]) -> list[str]:
    """Return the one array that can be meant, in a dataset that has no field of images."""
    kinds = {name: kind_of(field) for name, field in fields.items() if name not in masks}
    planes = [name for name, kind in kinds.items() if kind.can_move and not kind.is_bitmap]
    if len(planes) > 1:  # Tables of a few numbers are then out of the question.
        planes = [name for name in planes if sorted(fixed_shape(fields[name]))[-2] >= LEAST_SIDE]
    has_images = any(kind_of(field).is_image and not field.role for field in schema.values())
    if len(planes) != 1 or has_images:
        return []
    if seems_channels_first(fixed_shape(field := fields[planes[0]])):
        raise OptionError(
            f"{planes[0]!r} is {field}, and steps take (height, width, channels). Convert it as "
            "array.transpose(0, 2, 3, 1), and end the steps with ChannelsFirst(). If it really is "
            "that narrow, name it in fields=."
        )
    return planes


def seems_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] <= 4 < min(shape[1:])


def listed_steps(transform: Transform) -> tuple[Step | Function, ...]:
    """Return a transform as a tuple of steps, or refuse it."""
    given: Any = () if transform is None else transform
    several = isinstance(given, Iterable) and not (callable(given) or isinstance(given, str))
    steps = tuple(given) if several else (given,)
    for step in steps:
        if isinstance(step, type) and issubclass(step, Step):
            raise OptionError(
                f"The transform has the class {step.__name__}. Write {step.__name__}()."
            )
        if type(step).__module__.startswith("torchvision"):
            raise OptionError(
                f"{type(step).__name__} is torchvision's, and takes an image, not a record. In place of "
                "Compose, pass a list. Use the steps of recordkit.transforms, or call this one from a "
                "function fn(record, rng), as `seeded` in docs/photos.md does."
            )
        if not (isinstance(step, Step) or callable(step)):
            raise OptionError(
                f"{step!r} is not a step. Use those of recordkit.transforms, or a function "
                "fn(record, rng) that returns the record."
            )
    return steps


def has_function(steps: Iterable[Step | Function]) -> bool:
    return not all(isinstance(step, Step) for step in steps)


class Fitting:
    """`forms` has what becomes of each image, as far as the first function of the user's.

    `fields` are those that are read, as they reach the first step.
    """

    def __init__(
        self,
        steps: Sequence[Step | Function],
        schema: Schema,
        fields: Mapping[str, Field],
        decode: bool | str,
    ) -> None:
        self.decode, self.fields = decode, fields
        built_in = [step for step in steps if isinstance(step, Step)]
        self.masks = masks_among(fields, built_in)
        self.images = [name for name, field in fields.items() if kind_of(field).is_image]
        unnamed = any(step.fields is None for step in built_in)
        # An array may be the picture that masks and boxes describe.
        own_masks = [name for name in self.images if fields[name].role]
        is_array = unnamed and self.images == own_masks
        self._unnamed = (_only_array(schema, fields, self.masks) if is_array else []) + self.images
        self.boxes = boxes_among(fields)
        named = [name for step in built_in for name in self._own(step) if name not in self.masks]
        self.described = described_image(fields)
        if self.described in (None, *own_masks):
            self.described = next((name for name in named if name in fields), self.described)
        # Each mask, and a field that it was named beside. It moves whenever that field does.
        self._followers = [
            (mask, name) for step in built_in for mask in step.masks for name in self._own(step)
        ] + [(mask, self.described) for mask in own_masks if self.described]
        if decode in JPEG_DTYPES:
            self._check_jpeg(steps, fields)
        if idle := [
            each for each in built_in if not (self._own(each) or isinstance(each, OneStego))
        ]:
            raise _no_image(idle[0], fields)
        self.forms = {name: self._form(name, fields[name]) for name in self.images}
        self.has_function, self.resamples_pairs = has_function(steps), False
        for step in steps:
            if not isinstance(step, Step):
                break
            if isinstance(step, OneStego):
                for name in pair_fields(fields)[2:]:
                    self.forms.pop(name, None)
                continue
            for name in (*(step.fields or ()), *step.masks):
                if kind_of(schema[name]).is_boxes:  # It raises for a name that there is not.
                    raise OptionError(
                        f"{step!r} names {name!r}. Leave that out: boxes follow their image."
                    )
            names = [name for name in self.targets(step) if name in self.forms or name in fields]
            if not names:
                raise _no_image(step, fields)
            for name in (name for name in names if name in self.forms or name not in self.images):
                form = self.forms.get(name) or self._form(name, fields[name])
                self.resamples_pairs |= name == "stego" and step._resamples(form)
                try:
                    if decode == "ycbcr" and isinstance(step, ColorJitter):
                        raise ValueError("its channels are not red, green and blue")
                    if decode == "dct":
                        step._check_on_blocks(form)
                    self.forms[name] = step._form(form)
                except ValueError as error:
                    raise OptionError(f"{step!r} does not fit {name!r}: {error}.") from None
        for name, form in self.forms.items() if decode == "dct" else ():
            size = form.size and (-(-form.size[0] // 8) * 8, -(-form.size[1] // 8) * 8)
            self.forms[name] = replace(form, size=size)

    def _check_jpeg(self, steps: Sequence[Step | Function], fields: Mapping[str, Field]) -> None:
        for name in self.images or fields:
            if not kind_of(fields[name]).holds_files or fields[name].shape[2] not in (1, 3):
                raise not_jpeg(
                    name, f"is {fields[name]}, stored as {fields[name].encoding}", self.decode
                )
            if self.decode == "dct" and tables_of(name) in fields:
                raise OptionError(
                    f"The tables need the name {tables_of(name)!r}. Leave that field out."
                )
        for number, step in enumerate(steps if self.decode == "dct" else ()):
            if not isinstance(step, Step) or isinstance(step, OneStego):
                continue
            if has_function(steps[:number]) or {*self.targets(step)} - {*self.images} or self.masks:
                raise OptionError(
                    f"With decode='dct', {step!r} must come before any function of your own, "
                    "and can act only on the JPEG fields, with no masks."
                )

    def _own(self, step: Step) -> Sequence[str]:
        return self._unnamed if step.fields is None else step.fields

    def targets(self, step: Step) -> list[str]:
        """Return the names that a step acts on, if a record has them."""
        own = self._own(step)
        following = (mask for mask, name in self._followers if name in own)
        return list(dict.fromkeys((*own, *step.masks, *following)))

    def alike_in_size(self, step: Step) -> Iterator[tuple[str, str]]:
        """Yield each mask that must reach a step in the size of an image, with that image."""
        for mask, image in self._followers:
            if step._cuts_by_pixel or (mask in self.fields and self.fields[mask].role):
                yield mask, image

    def _form(self, name: str, field: Field) -> Form:
        shape, kind = field.shape, kind_of(field)
        if not kind.can_move or kind.stays_packed:
            raise OptionError(
                f"{name!r} is {field}, and a step needs numbers of the shape (height, width) or "
                "(height, width, channels). Name another field, or use a function of your own."
            )
        dtype = JPEG_DTYPES.get(self.decode, field.dtype) if kind.is_image else field.dtype
        form = Form(None, shape[2] if len(shape) == 3 else None, dtype, name in self.masks)
        return replace(form, size=(shape[0], shape[1])) if shape[0] and shape[1] else form
