"""From a batch to examples, and from a model's outputs to a loss and to answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from recordkit.columns import Batch, presence
from recordkit.dataset.split import Split
from recordkit.errors import InputError
from recordkit.kinds import kind_of
from recordkit.loader.loader import Loader
from recordkit.schema import Field, fixed_shape, value_count
from recordkit.tensorflow import unpack_bits, unpair
from recordkit.train.problem import Problem


def turn_pairs(batch: Batch, names: tuple[str, ...], seed: Any) -> Batch:
    """Flip and turn each pair at random, all its images alike. `seed` is two integers."""
    shape = batch[names[0]].shape
    moves: list[Callable[[Any], Any]] = [
        lambda images: tf.reverse(images, [1]),
        lambda images: tf.reverse(images, [2]),
    ]
    moves += [lambda images: keras.ops.swapaxes(images, 1, 2)] * (shape[1] == shape[2])
    count = tf.shape(batch[names[0]])[0]
    coins = tf.random.stateless_uniform([len(moves), count, *[1] * (shape.rank - 1)], seed) < 0.5
    turned = dict(batch)
    for number, move in enumerate(moves):
        turned |= {
            name: tf.where(coins[number], move(turned[name]), turned[name]) for name in names
        }
    return turned


def _unpacked(field: Field, column: Any) -> Any:
    return unpack_bits(column, fixed_shape(field)) if kind_of(field).stays_packed else column


def examples(problem: Problem, batch: Batch) -> tuple[Any, Any, Any]:
    """Return inputs, targets, and a weight of 0 where the target is missing. Bits come packed."""
    if problem.y is None:
        batch = unpair(batch)
        y, has = batch["label"], None
    else:
        y, has = _unpacked(problem.target, batch[problem.y]), batch.get(presence(problem.y))
    x = {name: _unpacked(field, batch[name]) for name, field in problem.inputs.items()}
    y = tf.cast(y, tf.int64 if problem.classes else tf.float32)
    weights = tf.ones(tf.shape(y)[:1]) if has is None else tf.cast(has, tf.float32)
    if problem.task == "number":  # In a column of floats, a gap is NaN.
        gaps = tf.math.is_nan(y)
        weights *= 1 - tf.cast(tf.reduce_any(gaps, list(range(1, y.shape.rank))), tf.float32)
        y = tf.where(gaps, 0.0, y)
    return x if len(x) > 1 else next(iter(x.values())), y, weights


@dataclass(frozen=True)
class Objective:
    """A model on a problem. Its outputs are `probabilities`, or else logits or plain numbers."""

    problem: Problem
    model: Any
    probabilities: bool

    def loss(self, x: Any, y: Any, outputs: Any, weights: Any) -> Any:
        """Return the mean loss: the model's own if it was compiled with one."""
        mean_weight = tf.maximum(tf.reduce_mean(weights), 1e-9)
        if self.model.compiled and self.model.loss:
            optional = self.problem.target.optional or self.problem.task == "number"
            return self.model.compute_loss(
                x, y, outputs, weights / mean_weight if optional else None
            )
        logits = not self.probabilities
        if self.problem.classes and outputs.shape[-1] > 1:
            losses = keras.losses.sparse_categorical_crossentropy(y, outputs, logits)
        else:
            y = tf.reshape(tf.cast(y, outputs.dtype), tf.shape(outputs))
            if self.problem.task == "number":
                losses = tf.square(outputs - y)
            else:
                losses = keras.ops.binary_crossentropy(y, outputs, logits)
            losses = tf.reduce_mean(losses, list(range(1, outputs.shape.rank)))
        mean = tf.reduce_mean(tf.cast(losses, tf.float32) * weights) / mean_weight
        return mean + sum(self.model.losses)

    def loss_by_example(self, halves: tuple[Any, Any], batch: Batch) -> Any:
        """Return the same loss for a bitmap, running the model's second half on one example at a time."""
        (first, second), problem = halves, self.problem
        x, _, weights = examples(problem, batch)

        def one(example: tuple[Any, Any]) -> tuple[Any, Any]:
            middle, target = (part[None] for part in example)
            y = tf.cast(_unpacked(problem.target, target), tf.float32)
            with tf.GradientTape() as tape:
                tape.watch(middle)
                loss = tf.reduce_mean(keras.ops.binary_crossentropy(y, second(middle)))
            return loss, tape.gradient(loss, middle)[0]

        middles = first(x, training=True)
        given = tf.stop_gradient(middles), batch[problem.y or ""]
        losses, slopes = tf.map_fn(one, given, fn_output_signature=(tf.float32, tf.float32))
        # This term is zero, and its gradient is the one that was just worked out.
        change = tf.stop_gradient(slopes) * (middles - tf.stop_gradient(middles))
        losses = tf.stop_gradient(losses) + tf.reduce_sum(
            change, list(range(1, middles.shape.rank))
        )
        return tf.reduce_mean(losses * weights) / tf.maximum(tf.reduce_mean(weights), 1e-9)

    def answers(self, outputs: Any) -> Any:
        """Return a row for each example: class probabilities, numbers, or bools."""
        rows = tf.reshape(tf.cast(outputs, tf.float32), [tf.shape(outputs)[0], -1])
        if self.problem.task == "number":
            return rows
        if self.problem.task == "bitmap":
            return rows > (0.5 if self.probabilities else 0.0)
        if outputs.shape[-1] > 1:
            return rows if self.probabilities else tf.nn.softmax(rows)
        rows = rows if self.probabilities else tf.sigmoid(rows)
        return tf.concat([1 - rows, rows], 1)


def try_model(problem: Problem, model: Any, split: Split) -> Objective:
    """Run a fresh model on a few records, to build it and to see what its outputs are."""
    batch = next(iter(Loader(split, 4, unpack=False, **problem.reading)))
    x, y, _ = examples(problem, {name: tf.constant(column) for name, column in batch.items()})
    outputs = np.asarray(model(x, training=False), np.float32)
    wanted = len(problem.classes) or value_count(problem.target)
    size = outputs.size // len(y)
    if problem.classes:
        fits = outputs.ndim == 2 and (size == wanted or (size, wanted) == (1, 2))
    else:
        fits = size == wanted
    if not fits:
        raise InputError(
            f"The model gives {outputs.shape[1:]} for each example, and must give {wanted:,} values."
        )
    last = model.layers[-1] if model.layers else model
    activation = getattr(getattr(last, "activation", None), "__name__", None)
    if activation in ("linear", "softmax", "sigmoid"):
        return Objective(problem, model, activation != "linear")
    sums_to_one = size == 1 or not problem.classes or np.allclose(outputs.sum(axis=1), 1, atol=1e-2)
    return Objective(problem, model, bool(sums_to_one and 0 <= outputs.min() <= outputs.max() <= 1))
