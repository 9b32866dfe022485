"""Quality on a split, with every record counted once, beside that of a constant guess."""

from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.columns import Batch
from recordkit.dataset.split import Split
from recordkit.errors import InputError
from recordkit.loader.loader import Loader
from recordkit.schema import value_count
from recordkit.train import detection
from recordkit.train.objective import Objective, examples
from recordkit.train.problem import Problem
from recordkit.train.statistics import trivial_guess

_VALUES_IN_A_BATCH = 4_000_000
_MOST_CLASSES_TO_TABULATE = 1000


class Scorer:
    def __init__(self, objective: Objective, train: Split, xla: bool) -> None:
        self._objective, self._problem = objective, objective.problem
        self._guess = trivial_guess(train, self._problem)
        self._tally = tf.function(
            self._tally_batch, jit_compile=xla, autograph=False, reduce_retracing=True
        )

    def _tally_batch(self, batch: Batch) -> Batch:
        """Return figures for each example, which add up whatever the batches are."""
        x, y, weights = examples(self._problem, batch)
        outputs = self._objective.model(x, training=False)
        answers = self._objective.answers(outputs)
        loss = self._objective.loss(x, y, outputs, weights)
        tally = {"counted": weights > 0, "loss": tf.fill(tf.shape(weights), loss)}
        if self._problem.classes:
            suspicion = tf.reduce_sum(answers[:, 1:], 1)
            return tally | {"truth": y, "answer": tf.argmax(answers, 1), "suspicion": suspicion}
        y = tf.reshape(y, tf.shape(answers))
        for name, guess in ("model", answers), ("baseline", self._guess):
            if self._problem.task == "number":
                tally[name] = tf.reduce_mean(tf.square(y - guess), 1)
            else:
                both, either = tf.logical_and(y > 0, guess), tf.logical_or(y > 0, guess)
                tally[name] = tf.stack(
                    [tf.reduce_sum(tf.cast(c, tf.int32), 1) for c in (both, either)], 1
                )
        return tally

    def __call__(self, split: Split) -> dict[str, Any]:
        """Return `loss`, the task's metric, its `baseline`, and what else fits the task."""
        return self.scores(split, self.tally(split))

    def tally(self, split: Split) -> Batch:
        """Return figures for each example that has a target."""
        problem, size = self._problem, batch_size(self._problem)
        parts = [self._tally(b) for b in Loader(split, size, unpack=False, **problem.reading)]
        counted = np.concatenate([part["counted"] for part in parts])
        if not counted.any():
            raise NoTargetsError(f"No record of {split.name!r} has a value of {problem.y!r}.")
        return {name: np.concatenate([part[name] for part in parts])[counted] for name in parts[0]}

    def scores(self, split: Split, tally: Batch) -> dict[str, Any]:
        problem = self._problem
        scores: dict[str, Any] = {
            "split": split.name,
            "records": len(tally["loss"]) // problem.examples_in_a_record,
            "loss": float(tally["loss"].mean(dtype=np.float64)),
        }
        if problem.classes:
            return scores | self._class_scores(tally)
        for name, key in (problem.metric, "model"), ("baseline", "baseline"):
            total = tally[key].sum(axis=0, dtype=np.float64)
            if problem.task == "number":
                scores[name] = float(total / len(tally[key]))
            else:
                scores[name] = float(total[0] / total[1]) if total[1] else 1.0
        return scores

    def _class_scores(self, tally: Batch) -> dict[str, Any]:
        truth, answer, classes = tally["truth"], tally["answer"], self._problem.classes
        scores: dict[str, Any] = {
            "accuracy": float((truth == answer).mean()),
            "baseline": float((truth == self._guess).mean()),
        }
        if self._problem.task == "pairs":
            scores |= detection.scores(tally["suspicion"], truth, classes)
        if len(classes) <= _MOST_CLASSES_TO_TABULATE:
            counts = np.bincount(truth * len(classes) + answer, minlength=len(classes) ** 2)
            scores |= {"classes": classes, "confusion": counts.reshape(len(classes), -1).tolist()}
        return scores


class NoTargetsError(InputError):
    """A split has nothing to score."""


def batch_size(problem: Problem) -> int:
    values = sum(map(value_count, problem.inputs.values())) * 16 + value_count(problem.target)
    return max(1, min(1024, _VALUES_IN_A_BATCH // values))
