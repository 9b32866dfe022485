"""What is to be learned from a dataset: inputs, target, and the kind of task."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recordkit.columns import presence
from recordkit.dataset.dataset import Dataset
from recordkit.dataset.split import Split
from recordkit.dataset.split_names import EVAL_NAMES
from recordkit.errors import InputError, OptionError
from recordkit.kinds import kind_of
from recordkit.loader.loader import Loader
from recordkit.schema import (
    INTEGERS,
    Field,
    Schema,
    array_dtype,
    is_list,
    label_classes,
    notes_of,
    role_of,
    schema_from_json,
    schema_to_json,
    version_name,
)
from recordkit.text import some
from recordkit.transforms.pairs import pair_fields

METRICS = {"classes": "accuracy", "pairs": "accuracy", "number": "mse", "bitmap": "iou"}
TASKS = {"mlp": "classes", "regressor": "number", "xunet": "pairs", "grid": "bitmap"}
MIXED_IMAGE_SIZE = (64, 64)

_MOST_UNNAMED_CLASSES = 10_000


@dataclass(frozen=True)
class Problem:
    schema: Schema
    task: str
    x: tuple[str, ...]  # For pairs, the cover and its stego versions.
    y: str | None
    classes: tuple[str, ...]
    decode: str = "pixels"
    one_hot: bool = True  # Runs of release 0.4.0 and earlier read a class input as its number.

    @property
    def metric(self) -> str:
        return METRICS[self.task]

    @property
    def target(self) -> Field:
        return self.schema[self.y] if self.y is not None else Field("int64", classes=self.classes)

    @property
    def examples_in_a_record(self) -> int:
        return len(self.x) if self.task == "pairs" else 1

    @property
    def left_out(self) -> dict[str, str]:
        """Why the model neither takes nor predicts each of the other fields."""
        used = {*self.x, self.y}
        return {
            name: "a model of pairs takes only the images" if self.task == "pairs" else _why(field)
            for name, field in self.schema.items()
            if name not in used
        }

    @cached_property
    def reading(self) -> dict[str, Any]:
        """The options with which to load it."""
        mixed = any(None in self.schema[name].shape for name in self.x)
        fields = [*self.x, *([] if self.y is None else [self.y])]
        decode = self.decode == "pixels" or self.decode
        return {
            "fields": fields,
            "image_size": MIXED_IMAGE_SIZE if mixed else None,
            "decode": decode,
        }

    @cached_property
    def delivered(self) -> Schema:
        """The schema, with unrounded images as the floats that they come as."""
        if self.decode == "pixels":
            return self.schema
        images = {n: f for n, f in self.schema.items() if kind_of(f).is_image and n in self.x}
        floats = {
            n: Field("float32", f.shape, optional=f.optional, encoding="pixels")
            for n, f in images.items()
        }
        return Schema({**self.schema, **floats})

    def to_json(self) -> dict[str, Any]:
        keys = "task", "x", "y", "classes", "decode", "one_hot"
        return {key: getattr(self, key) for key in keys} | {"schema": schema_to_json(self.schema)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Problem":
        schema, x, classes = schema_from_json(saved["schema"]), (*saved["x"],), (*saved["classes"],)
        return cls(
            schema,
            saved["task"],
            x,
            saved["y"],
            classes,
            saved["decode"],
            "one_hot" in saved and saved["one_hot"],
        )

    @cached_property
    def inputs(self) -> dict[str, Field]:
        """What the model takes: a dict of these, or the only one as it is."""
        if self.task == "pairs":
            return {"image": self.delivered["cover"]}
        inputs = {}
        for name in self.x:
            field = self.delivered[name]
            if (kind := kind_of(field)).is_image:
                shape = kind.at_size(self.reading["image_size"]).shape
                inputs[name] = Field(field.dtype, shape, encoding="pixels")
            else:
                inputs[name] = field
            inputs |= {presence(name): Field("bool")} if field.optional else {}
        return inputs


def eval_split(dataset: Dataset) -> Split | None:
    """Return the split on which to choose checkpoints. It is never `test`."""
    return next((dataset[name] for name in EVAL_NAMES if name in dataset), None)


def train_split(dataset: Dataset) -> Split:
    names = [name for name in dataset if name not in EVAL_NAMES and not name.startswith("test")]
    names = ["train"] if "train" in names else names
    if len(names) != 1:
        raise InputError(
            f"{dataset.path} has no split called train, only {', '.join(dataset)}. "
            "Convert with --split train=0.9,eval=0.1."
        )
    return dataset[names[0]]


def _is_numeric(field: Field) -> bool:
    return array_dtype(field).kind in "biuf" and not is_list(field) and not field.role


def _why(field: Field) -> str:
    """Return why a field is not an input. Numbers are inputs unless --x names others."""
    if _is_numeric(field):
        return "not named in --x"
    if role_of(field):
        return "the trainer takes no masks or boxes"
    if is_list(field):
        return "the trainer takes no lists whose length varies"
    what = {"string": "text", "bytes": "bytes"}.get(field.dtype, field.dtype)
    return f"the trainer takes real numbers, not {what}"


def find_problem(
    dataset: Dataset, model: str | None, x: list[str] | None, y: str | None
) -> Problem:
    """Work out from the schema whatever `--model`, `--x` and `--y` leave open."""
    schema, wanted = dataset.schema, TASKS.get(model or "")
    if wanted == "pairs" or (y is None and "cover" in schema and "stego" in schema):
        if x or y or wanted not in (None, "pairs"):
            raise OptionError(
                "Pairs are learned by xunet or a model of your own, with no --x or --y."
            )
        names = tuple(pair_fields(schema))
        if None in schema["cover"].shape or len(schema["cover"].shape) not in (2, 3):
            raise InputError("The pairs must be images of one size. Convert them with --crop.")
        versions = (version_name(schema, name) for name in names)
        return Problem(schema, "pairs", names, None, tuple(versions))

    y = _default_target(schema) if y is None else y
    target = schema[y]
    _refuse_annotations(schema, [*(x or ()), y])
    x = x or [name for name, field in schema.items() if name != y and _is_numeric(field)]
    if not x and (others := [f"{n} is {f}" for n, f in schema.items() if n != y]):
        raise OptionError(
            f"To predict {y!r}, other numeric fields are needed, and {some(others)}. "
            "Convert the inputs as numbers of a fixed shape."
        )
    if not x or y in x:
        raise OptionError(f"To predict {y!r}, other numeric fields are needed. Name them with --x.")
    for name in (*x, y):
        if not _is_numeric(schema[name]) or (name == y and None in target.shape):
            raise OptionError(
                f"{name!r} is {schema[name]}, and the trainer takes real numbers of a fixed shape. "
                "To use names as classes, convert with --label, --classes or --column NAME:category."
            )
    whole = not target.shape and target.dtype in (*INTEGERS, "bool")
    if kind_of(target).is_bitmap:
        possible = ["bitmap"]
    elif whole and (target.classes or target.dtype == "bool" or y == "label"):
        possible = ["classes", "number"]
    else:
        possible = ["number", "classes"] if whole else ["number"]
    if wanted and wanted not in possible:
        fitting = " or ".join(name for name, task in TASKS.items() if task in possible)
        raise OptionError(
            f"{model} cannot predict {y!r}, which is {target}. Use --model {fitting}."
        )
    task = wanted or possible[0]
    classes = (target.classes or _count_classes(dataset, y)) if task == "classes" else ()
    return Problem(schema, task, tuple(x), y, classes)


def _refuse_annotations(schema: Schema, names: list[str]) -> None:
    for name in (name for name in names if role_of(schema[name])):
        what = {"mask": "is a mask", "boxes": "holds boxes"}.get(schema[name].role or "")
        raise OptionError(
            f"{name!r} {what or 'has a value for each box'}, and the trainer has no model for "
            "detection or segmentation. Name other fields with --x and --y, or train in PyTorch or "
            "Keras, as docs/detection.md shows."
        )


def _default_target(schema: Schema) -> str:
    notes, classed = notes_of(schema), [name for name in schema if label_classes(schema[name])]
    for names in (
        [name for name in classed if "label" in notes.get(name, {})],
        [name for name in classed if "category" not in notes.get(name, {})],
        [name for name in schema if name.lower() in ("label", "labels", "target", "y")],
        [name for name, field in schema.items() if kind_of(field).stays_packed],
    ):
        if len(names) == 1:
            return names[0]
    _refuse_annotations(schema, [*schema])
    raise OptionError(f"Say which field to predict with --y. The fields: {some([*schema], 30)}.")


def _count_classes(dataset: Dataset, y: str) -> tuple[str, ...]:
    batches = (b[y] for split in dataset.values() for b in Loader(split, 1024, fields=[y]))
    extremes = np.array([(int(batch.min()), int(batch.max())) for batch in batches])
    if extremes.min() < 0 or extremes.max() >= _MOST_UNNAMED_CLASSES:
        raise OptionError(
            f"{y!r} runs from {extremes.min()} to {extremes.max()}, so it is not a class number. "
            "Use --model regressor, or convert with --label."
        )
    return tuple(map(str, range(max(2, extremes.max() + 1))))
