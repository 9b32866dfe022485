"""The models. They are made of stock layers and take stored values, so Keras alone loads them."""

import logging
import math
import re
import runpy
import sys
import traceback
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from recordkit.dataset.split import Split
from recordkit.errors import InputError, OptionError, RecordkitError
from recordkit.kinds import kind_of
from recordkit.schema import fixed_shape, label_classes, value_count
from recordkit.train.problem import Problem
from recordkit.train.statistics import moments

log = logging.getLogger("recordkit")

_KV = [
    [-1, 2, -2, 2, -1],
    [2, -6, 8, -6, 2],
    [-2, 8, -12, 8, -2],
    [2, -6, 8, -6, 2],
    [-1, 2, -2, 2, -1],
]
_COARSE_CELLS = 4096
_LARGE_GRID = 100_000
_MOST_ONE_HOT, _EMBEDDING_SIZE = 1000, 32


@dataclass(frozen=True)
class Recipe:
    """A model, and how to train it."""

    model: Any
    optimizer: Any
    xla: bool = True
    averaged: bool = False  # Evaluate and keep a running average of the weights.
    # The model in two parts, where the second has no weights to learn and makes large outputs.
    halves: tuple[Any, Any] | None = None


def _features(problem: Problem, train: Split) -> tuple[Any, Any]:
    """Return the model's inputs, and all their values scaled and in one vector."""
    inputs, parts = {}, []
    for name, field in problem.inputs.items():
        kind = kind_of(field)
        dtype = kind.delivered_type().dtype.name
        # A layer's name cannot hold a slash. Keras then matches the inputs by their keys.
        inputs[name] = keras.Input(
            field.shape, dtype=dtype, name=name.replace("/", "\u2215") or None
        )
        if problem.one_hot and (count := len(label_classes(field))):
            numbers = ops.cast(inputs[name], "int32")
            if count <= _MOST_ONE_HOT:
                parts.append(ops.one_hot(numbers, count))
            else:
                parts.append(layers.Embedding(count, _EMBEDDING_SIZE)(numbers))
            continue
        values = ops.reshape(ops.cast(inputs[name], "float32"), (-1, value_count(field)))
        if most := 255 if problem.decode == "ycbcr" and kind.is_image else kind.full_scale():
            values = layers.Rescaling(1 / most)(values)
        elif not kind.is_bitmap and field.dtype != "bool":
            found = moments(train, problem, name)
            scale = layers.Normalization(
                mean=found.mean.tolist(), variance=(found.deviation**2).tolist()
            )
            values = scale(values)
            if found.has_nan:
                log.warning(f"{name!r} has NaN values. The model reads them as the mean.")
            if "float" in field.dtype:  # Other data may have them too.
                values = ops.where(ops.isnan(values), 0.0, values)
        parts.append(values)
    if len(parts) == 1:
        return next(iter(inputs.values())), parts[0]
    return inputs, layers.Concatenate()(parts)


def _dense(values: Any, sizes: tuple[int, ...], activation: str = "relu") -> Any:
    for size in sizes:
        values = layers.Dense(size, activation)(values)
    return values


def mlp(problem: Problem, train: Split) -> Recipe:
    inputs, values = _features(problem, train)
    outputs = layers.Dense(len(problem.classes), "softmax")(_dense(values, (128, 64)))
    return Recipe(keras.Model(inputs, outputs), keras.optimizers.SGD(0.1))


def regressor(problem: Problem, train: Split) -> Recipe:
    inputs, values = _features(problem, train)
    target = moments(train, problem, problem.y or "")
    outputs = layers.Dense(value_count(problem.target))(_dense(values, (256, 128, 64)))
    outputs = layers.Rescaling(target.deviation.tolist(), target.mean.tolist())(outputs)
    # Without averaging, the eval error jumps about enough to stop the run long before its best.
    return Recipe(keras.Model(inputs, outputs), keras.optimizers.Adam(0.001), averaged=True)


def xunet(problem: Problem, train: Split) -> Recipe:
    """Xu, Wu and Shi, "Structural Design of Convolutional Neural Networks for Steganalysis", 2016."""
    field = problem.inputs["image"]
    shape = (*fixed_shape(field), 1)[:3]
    if min(shape[:2]) < 5:
        raise InputError(f"xunet needs images of 5x5 or more, not {shape[0]}x{shape[1]}.")
    inputs = keras.Input(field.shape, dtype=field.dtype, name="image")
    values = layers.Rescaling(2 / (kind_of(field).full_scale() or 255), -1)(
        ops.reshape(inputs, (-1, *shape))
    )
    high_pass = layers.DepthwiseConv2D(5, use_bias=False, trainable=False, name="kv")
    values = high_pass(values)
    high_pass.set_weights([np.tile(np.reshape(_KV, (5, 5, 1, 1)) / 12, (1, 1, shape[2], 1))])
    for group, filters in enumerate((8, 16, 32, 64, 128)):
        kernel, activation = (5, "tanh") if group < 2 else (1, "relu")
        values = layers.Conv2D(filters, kernel, padding="same", use_bias=False)(values)
        values = ops.abs(values) if group == 0 else values
        # Residuals are tiny at this scale: the usual epsilon would swamp their variance.
        values = layers.BatchNormalization(momentum=0.95, epsilon=1e-7)(values)
        values = layers.Activation(activation)(values)
        values = layers.AveragePooling2D(5, 2, "same")(values) if group < 4 else values
    values = layers.GlobalAveragePooling2D()(values)
    model = keras.Model(inputs, layers.Dense(len(problem.classes), "softmax")(values))
    return Recipe(model, keras.optimizers.Adam(0.001, beta_1=0.5), xla=False)


def grid(problem: Problem, train: Split) -> Recipe:
    """Predict a coarse grid of logits, and enlarge it linearly along each axis."""
    inputs, values = _features(problem, train)
    shape = fixed_shape(problem.target) or (1,)
    coarse = [min(n, round(_COARSE_CELLS ** (1 / len(shape)))) for n in shape]
    values = layers.Dense(math.prod(coarse))(_dense(values, (256, 256, 512), "gelu"))
    values = small = ops.reshape(values * 4, (-1, *coarse))  # Sharp edges need large logits.
    axes = "cdefghijklmnopqr"[: len(shape)]
    for i in range(len(shape)):  # The last, largest product then needs no transpose.
        if coarse[i] < shape[i]:
            equation = f"b{axes},{axes[i]}z->b{axes.replace(axes[i], 'z')}"
            enlarge = layers.EinsumDense(
                equation, (*shape[: i + 1], *coarse[i + 1 :]), trainable=False
            )
            values = enlarge(values)
            places = np.linspace(0, coarse[i] - 1, shape[i])
            enlarge.set_weights([np.maximum(0, 1 - np.abs(places - np.arange(coarse[i])[:, None]))])
    model = keras.Model(inputs, layers.Activation("sigmoid")(values))
    # On a CPU, a whole batch of large grids spends more time on page faults than on arithmetic.
    apart = math.prod(shape) >= _LARGE_GRID and not tf.config.list_logical_devices("GPU")
    halves = (keras.Model(inputs, small), keras.Model(small, model.output)) if apart else None
    return Recipe(model, keras.optimizers.Adam(0.002), averaged=True, halves=halves)


BUILT_IN: dict[str, Callable[[Problem, Split], Recipe]] = {
    build.__name__: build for build in (mlp, regressor, xunet, grid)
}


@contextmanager
def blaming(model: str) -> Iterator[None]:
    """Report an error in the user's own model by its line."""
    try:
        yield
    except RecordkitError:
        raise
    except Exception as error:
        if model in BUILT_IN:
            raise
        file = model.rpartition(":")[0]
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        where = f"{file}, line {lines[-1]}" if lines else model
        raise InputError(f"{where}: {type(error).__name__}: {error}") from None


def run_model_file(model: str) -> dict[str, Any]:
    """Run the user's file as a script would be run, and return what it defines."""
    file = model.rpartition(":")[0]
    if str(Path(file).parent) not in sys.path:
        sys.path.append(str(Path(file).parent))
    with blaming(model):
        return runpy.run_path(file, run_name=Path(file).stem)


def make_recipe(model: str, problem: Problem, train: Split, seed: int) -> Recipe:
    """Return a fresh model, whose first weights depend only on `seed`."""
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(seed % 2**32)
    if model in BUILT_IN:
        return BUILT_IN[model](problem, train)
    file, _, name = model.rpartition(":")
    function = run_model_file(model).get(name)
    if not callable(function):
        raise OptionError(f"{file} defines no function {name!r}.")
    with blaming(model):
        made = function(problem.delivered)
    if not isinstance(made, keras.Model):
        raise InputError(f"{model} returned {type(made).__name__}. It must return a keras.Model.")
    if made.compiled and made.optimizer:
        return Recipe(made, made.optimizer, bool(made.jit_compile))
    return Recipe(made, keras.optimizers.Adam(0.001), xla=False)


def load_weights(model: Any, file: str) -> None:
    """Start from a saved model. Only its weights are read, so no code of its runs."""
    if not (file.endswith(".keras") and Path(file).is_file()):
        raise OptionError(f"{file}: no such model. Give --init a file such as RUN/model.keras.")
    try:
        with warnings.catch_warnings(action="ignore"):  # About the optimizer, which starts afresh.
            model.load_weights(file)
    except (ValueError, KeyError, OSError, zipfile.BadZipFile) as error:
        shapes = re.search(r"variable.shape=(\(.*?\)), .*?shape=(\(.*?\))", str(error), re.DOTALL)
        reason = f"it has weights of {shapes[2]} for {shapes[1]}" if shapes else str(error)[:120]
        raise InputError(
            f"{file} does not fit this model ({reason.strip()}). --init needs the same layers, "
            "with as many channels and classes."
        ) from None
