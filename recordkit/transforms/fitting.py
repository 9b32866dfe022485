"""Fit a list of steps to a schema before any record is read, or say why it does not fit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from recordkit.columns import Batch
from recordkit.dataset.pairs import pair_fields
from recordkit.errors import OptionError
from recordkit.schema import Field, Schema, array_dtype, is_image, is_list
from recordkit.transforms.steps import Form, OneStego, Step

Function: TypeAlias = Callable[[Batch, np.random.Generator], Batch]
Transform: TypeAlias = Step | Function | Sequence[Step | Function] | None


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
                f"{type(step).__name__} is torchvision's, and takes an image, not a record. Use the step "
                "of recordkit.transforms, or call it from a function fn(record, rng) of your own."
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
        self, steps: Sequence[Step | Function], schema: Schema, fields: Mapping[str, Field]
    ) -> None:
        built_in = [step for step in steps if isinstance(step, Step)]
        self.masks = {name for step in built_in for name in step.masks}
        self.images = [name for name, field in fields.items() if is_image(field)]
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
                schema[name]  # It raises for a name that there is not.
            names = [name for name in self.targets(step) if name in self.forms or name in fields]
            if not names:
                raise OptionError(
                    f"{step!r} has no image to act on. The fields that are read are "
                    f"{Schema(fields)}. Name an array of pixels in its fields=, and leave decode=True."
                )
            for name in (name for name in names if name in self.forms or name not in self.images):
                form = self.forms.get(name) or self._form(name, fields[name])
                self.resamples_pairs |= name == "stego" and step._resamples(form)
                try:
                    self.forms[name] = step._form(form)
                except ValueError as error:
                    raise OptionError(f"{step!r} does not fit {name!r}: {error}.") from None

    def targets(self, step: Step) -> list[str]:
        """Return the names that a step acts on, if a record has them."""
        chosen = (
            (*self.images, *sorted(self.masks))
            if step.fields is None
            else (*step.fields, *step.masks)
        )
        return list(dict.fromkeys(chosen))

    def _form(self, name: str, field: Field) -> Form:
        shape, numeric = field.shape, array_dtype(field).kind in "biuf"
        if len(shape) not in (2, 3) or is_list(field) or not numeric or field.dtype == "bits":
            raise OptionError(
                f"{name!r} is {field}, and a step needs numbers of the shape (height, width) or "
                "(height, width, channels). Name another field, or use a function of your own."
            )
        form = Form(None, shape[2] if len(shape) == 3 else None, field.dtype, name in self.masks)
        return replace(form, size=(shape[0], shape[1])) if shape[0] and shape[1] else form
