"""Figures of the training split: for scaling inside a model, and for the trivial baseline."""

from dataclasses import dataclass

import numpy as np

from recordkit.columns import Array, presence
from recordkit.dataset.split import Split
from recordkit.loader.loader import Loader
from recordkit.schema import Field, value_count
from recordkit.train.problem import Problem

_SAMPLE_VALUES = 200_000_000
_SAMPLE_RECORDS = 200_000


@dataclass(frozen=True)
class Moments:
    """The mean and the deviation of each element, over the values that are finite."""

    mean: Array
    deviation: Array
    has_nan: bool


def _sample(train: Split, problem: Problem, name: str, field: Field) -> Loader:
    """Read an evenly spaced sample, which is the whole split unless that is large."""
    most = max(256, min(_SAMPLE_RECORDS, _SAMPLE_VALUES // value_count(field)))
    size = max(1, min(4096, 4_000_000 // value_count(field)))
    sample = train[:: -(-len(train) // most)]
    return Loader(sample, size, fields=[name], image_size=problem.reading["image_size"])


def moments(train: Split, problem: Problem, name: str) -> Moments:
    field = problem.inputs.get(name) or problem.schema[name]
    count, mean, squares = np.zeros((3, value_count(field)))
    has_nan = False
    for batch in _sample(train, problem, name, field):
        values = batch[name].reshape(len(batch[name]), -1).astype(np.float64)
        values = values[batch[presence(name)]] if presence(name) in batch else values
        finite = np.isfinite(values)
        has_nan |= bool(np.isnan(values).any())
        # Chan's update, which stays exact where the mean dwarfs the spread.
        added = finite.sum(axis=0)
        middle = values.sum(axis=0, where=finite) / np.maximum(added, 1)
        share, gap = added / np.maximum(count + added, 1), middle - mean
        squares += np.square(values - middle).sum(axis=0, where=finite) + gap**2 * count * share
        mean += gap * share
        count += added
    deviation = np.sqrt(squares / np.maximum(count, 1))
    return Moments(mean, np.where(deviation > 0, deviation, 1), has_nan)


def trivial_guess(train: Split, problem: Problem) -> Array:
    """Return the best constant answer: the commonest class, the mean, or the mean shape."""
    if problem.y is None:
        return np.array(0)
    if problem.task == "number":
        return moments(train, problem, problem.y).mean.astype(np.float32)
    total, count = np.zeros(len(problem.classes) or value_count(problem.target)), 0
    for batch in _sample(train, problem, problem.y, problem.target):
        values = batch[problem.y][batch.get(presence(problem.y), ...)]
        count += len(values)
        if problem.task == "classes":
            total += np.bincount(values.astype(np.int64), minlength=len(total))
        else:
            total += values.sum(axis=0).reshape(-1)
    return np.array(total.argmax()) if problem.task == "classes" else total > count / 2
