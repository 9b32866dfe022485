"""A model's answer for each example of a split, which need not be the one that it learned from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.columns import Array, Batch, object_array, presence
from recordkit.dataset.split import Split
from recordkit.dataset.value_names import class_numbers, named
from recordkit.errors import InputError
from recordkit.kinds import kind_of
from recordkit.loader.loader import Loader
from recordkit.schema import (
    Field,
    Schema,
    array_dtype,
    described,
    fixed_shape,
    label_classes,
    version_name,
)
from recordkit.text import some
from recordkit.train.objective import Objective
from recordkit.train.problem import Problem
from recordkit.train.scoring import batch_size
from recordkit.transforms.pairs import pair_fields, unpair


def predictions(objective: Objective, split: Split) -> Iterator[Batch]:
    """Yield `row`, any `name` and `label`, `predicted`, and any `scores`. Classes come by name."""
    problem, schema = objective.problem, split.schema
    sources = _sources(problem, schema)
    is_paired = problem.task == "pairs" and "cover" in sources
    label = None if is_paired else problem.y or "label"
    label = label if label and label in schema and _is_label(problem, schema[label]) else None
    carried = (
        ["name"] if "name" in schema and schema["name"].shape == () and label != "name" else []
    )
    reading: dict[str, Any] = problem.reading | {
        "fields": [*sources, *carried, *filter(None, [label])]
    }
    loader, row = Loader(split, batch_size(problem), **reading), 0

    @tf.function(autograph=False, reduce_retracing=True)  # type: ignore[untyped-decorator]
    def run(x: Any) -> Batch:
        outputs = objective.model(x if len(x) > 1 else next(iter(x.values())), training=False)
        answers = objective.answers(outputs)
        if problem.task == "bitmap":
            return {
                "predicted": answers,
                "scores": outputs if objective.probabilities else tf.sigmoid(outputs),
            }
        if not problem.classes:
            return {"predicted": answers}
        suspicion = (
            {"suspicion": tf.reduce_sum(answers[:, 1:], 1)} if problem.task == "pairs" else {}
        )
        return {"predicted": tf.argmax(answers, 1), "scores": answers} | suspicion

    for batch in loader:
        batch["__row__"] = np.arange(row, row := row + len(batch[sources[0]]))
        batch = unpair(batch) if is_paired else batch
        found = {"row": batch["__row__"]} | {n: _names(batch, schema[n]) for n in carried}
        if is_paired:
            versions = [version_name(schema, name) for name in sources]
            found["label"] = object_array(versions)[batch["label"]]
        elif label:
            found["label"] = _values(
                batch, label, label_classes(schema[label]), bool(problem.classes)
            )
        answers = {n: v.numpy() for n, v in run(_inputs(problem, batch, sources, split)).items()}
        values = answers.get("scores", answers["predicted"])
        if (bad := np.isnan(values.reshape(len(values), -1)).any(1)).any():
            raise InputError(
                f"The model gives NaN for record {found['row'][bad.argmax()]} of {split.name!r}. "
                "Look for missing or infinite values in it."
            )
        if problem.classes:
            answers["predicted"] = object_array([*problem.classes])[answers["predicted"]]
        else:
            answers = {
                n: v.reshape(len(v), *fixed_shape(problem.target)) for n, v in answers.items()
            }
        if label and problem.task == "bitmap":
            found["label"] = found["label"].astype(bool)
        yield found | answers


def _is_label(problem: Problem, field: Field) -> bool:
    return not field.shape if problem.classes else field.shape == problem.target.shape


def _names(batch: Batch, field: Field) -> Any:
    """Return the column `name`. With gaps, whole numbers are text, since floats would round them."""
    as_text = field.optional and array_dtype(field).kind in "iu"
    return _values(batch, "name", label_classes(field), as_text)


def _values(batch: Batch, name: str, classes: Any = None, as_text: bool = False) -> Any:
    """Return a column in which a missing value is empty text, or NaN."""
    column, has = batch[name], batch.get(presence(name))
    if classes or as_text or column.dtype.hasobject:
        texts = [classes[n] if classes else _text(n) for n in column.tolist()]
        return object_array(texts) if has is None else np.where(has, object_array(texts), "")
    return (
        column
        if has is None
        else np.where(has.reshape(-1, *[1] * (column.ndim - 1)), column, np.nan)
    )


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, bool) else value)


def _sources(problem: Problem, schema: Schema) -> list[str]:
    """Return the fields to read, or say which one does not fit. A detector also takes lone images."""
    wanted = {name: name for name in problem.x}
    if problem.task == "pairs":
        has_pairs = "cover" in schema and "stego" in schema
        images = [
            name for name, field in schema.items() if kind_of(field).is_image and not field.role
        ]
        lone = images if len(images) == 1 else ["image"]
        wanted = dict.fromkeys(pair_fields(schema) if has_pairs else lone, "cover")
    for name, own in wanted.items():
        if name not in schema or not _fits(problem, problem.schema[own], schema[name]):
            raise InputError(
                f"{name!r} is {described(schema, name)} in this dataset, and the model takes "
                f"{described(problem.schema, own)}. Convert with the options that its data had."
            )
    return list(wanted)


def _fits(problem: Problem, ours: Field, theirs: Field) -> bool:
    if theirs.role:  # No model was trained on masks or boxes.
        return False
    if kind_of(ours).is_image and kind_of(theirs).is_image:
        sizes = slice(2 if problem.reading["image_size"] else 0, None)
        return ours.dtype == theirs.dtype and ours.shape[sizes] == theirs.shape[sizes]
    if label_classes(ours) or label_classes(theirs):  # Values are matched to classes by name.
        return bool(label_classes(ours)) and not theirs.shape
    if kind_of(ours).is_image or "bits" in (ours.dtype, theirs.dtype):
        return (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    return ours.shape == theirs.shape and np.can_cast(array_dtype(theirs), array_dtype(ours))


def _by_name(
    batch: Batch, name: str, has: Array, classes: tuple[str, ...], split: Split
) -> tuple[Array, Array]:
    """Return the model's number for each value of a class input, and which rows have a value."""
    names, codes = named(split.schema, name, np.ma.MaskedArray(batch[name], ~has))
    numbers = class_numbers(names, classes)[codes]
    has = has & ((numbers >= 0) | np.array([*map(bool, names)])[codes])
    if (unknown := has & (numbers < 0)).any():
        raise InputError(
            f"Record {batch['__row__'][unknown.argmax()]} of {split.name!r} has the {name!r} "
            f"{names[codes[unknown.argmax()]][:80]!r}, and the model knows only {some(classes, 10)}. "
            "Train with --classes that name it, or leave such records out."
        )
    return np.maximum(numbers, 0), has


def _inputs(problem: Problem, batch: Batch, sources: list[str], split: Split) -> Batch:
    if problem.task == "pairs":
        return {"image": batch["image" if "cover" in sources else sources[0]]}
    x: Batch = {}
    for name in problem.x:
        has = batch.get(presence(name), np.ones(len(batch[name]), bool))
        if classes := label_classes(problem.schema[name]):
            numbers, has = _by_name(batch, name, has, classes, split)
            batch = batch | {name: numbers}
        dtype, known = problem.inputs[name].dtype, problem.schema[name].optional
        if not (known or has.all() or "float" in dtype):
            raise InputError(
                f"Record {batch['__row__'][has.argmin()]} of {split.name!r} has no {name!r}, and the "
                "model never saw that missing. Fill it in, as --default does for CSV."
            )
        column = _values(batch, name) if "float" in dtype and not known else batch[name]
        x |= {
            name: column.astype("float32" if dtype == "bits" else dtype, copy=False),
            presence(name): has,
        }
    return {name: x[name] for name in problem.inputs}
