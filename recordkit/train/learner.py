"""The training step, and every variable that a checkpoint must hold."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from recordkit.columns import Array, Batch
from recordkit.errors import InputError
from recordkit.train.models import Recipe
from recordkit.train.objective import Objective, examples, turn_pairs

_AVERAGE_DECAY = 0.995


class Learner:
    def __init__(self, objective: Objective, recipe: Recipe, seed: int) -> None:
        self.objective, self._optimizer, self._seed = objective, recipe.optimizer, seed % 2**63
        self._weights, self._halves = objective.model.trainable_variables, recipe.halves
        self._optimizer.build(self._weights)
        self._averages = [tf.Variable(w.value) for w in self._weights if recipe.averaged]
        self._step = tf.Variable(0, dtype=tf.int64)
        self._loss_sum = tf.Variable(0, dtype=tf.float64)
        self._train = tf.function(self._one_step, jit_compile=recipe.xla, autograph=False)
        self._loop = tf.function(self._steps, autograph=False)

    @property
    def _variables(self) -> list[Any]:
        # `variables`, unlike `weights`, includes the random state of layers such as dropout.
        kept = [*self.objective.model.variables, *self._optimizer.variables]
        return [*kept, *self._averages, self._step, self._loss_sum]

    def state(self) -> list[Array]:
        return [variable.numpy() for variable in self._variables]

    def restore(self, values: Sequence[Array]) -> None:
        if [tuple(v.shape) for v in self._variables] != [value.shape for value in values]:
            raise InputError("The model has changed since the checkpoint. Pass --overwrite.")
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)

    def _one_step(self, batch: Batch) -> Any:
        problem = self.objective.problem
        if problem.task == "pairs":
            batch = turn_pairs(
                batch, problem.x, tf.stack([tf.constant(self._seed, tf.int64), self._step])
            )
        with tf.GradientTape() as tape:
            if self._halves:
                loss = self.objective.loss_by_example(self._halves, batch)
            else:
                x, y, weights = examples(problem, batch)
                loss = self.objective.loss(x, y, self.objective.model(x, training=True), weights)
            scaled = self._optimizer.scale_loss(loss)
        self._optimizer.apply(tape.gradient(scaled, self._weights), self._weights)
        step = tf.cast(self._step.assign_add(1), tf.float32)
        for average, weight in zip(self._averages, self._weights, strict=False):
            # The average starts short, so that it does not cling to the first weights.
            average.assign_add((weight - average) * tf.maximum(1 - _AVERAGE_DECAY, 9 / (9 + step)))
        return self._loss_sum.assign_add(tf.cast(loss, tf.float64))

    def _steps(self, batches: Any, count: Any) -> Any:
        def step(done: Any, finite: Any, records: Any, waited: Any) -> Any:
            with tf.control_dependencies([finite]):
                asked = tf.timestamp()
            with tf.control_dependencies([asked]):
                batch = next(batches)
            with tf.control_dependencies(list(batch.values())):
                waited += tf.timestamp() - asked
            records += tf.shape(next(iter(batch.values())))[0]
            with tf.control_dependencies([waited]):
                return done + 1, tf.math.is_finite(self._train(batch)), records, waited

        start = 0, True, 0, tf.constant(0, tf.float64)
        return tf.while_loop(
            lambda n, finite, *_: (n < count) & finite, step, start, parallel_iterations=1
        )

    def run(self, batches: Any, count: int) -> tuple[int, bool, int, float]:
        """Take `count` steps with no Python between them, or fewer if the loss stops being finite.

        Return the steps, whether the loss is finite, the records, and the seconds waited for them.
        """
        steps, finite, records, waited = self._loop(batches, tf.constant(count))
        return int(steps), bool(finite), int(records), float(waited)

    def take_loss_sum(self) -> float:
        """Return the sum of the losses since the last call."""
        total = float(self._loss_sum)
        self._loss_sum.assign(0)
        return total

    @contextmanager
    def as_kept(self) -> Iterator[None]:
        """Give the model the weights that are evaluated and saved: the averages, if it has any."""
        trained = [weight.numpy() for weight in self._weights if self._averages]
        for weight, average in zip(self._weights, self._averages, strict=False):
            weight.assign(average)
        try:
            yield
        finally:
            for weight, value in zip(self._weights, trained, strict=False):
                weight.assign(value)
