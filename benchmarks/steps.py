"""Whole training steps of the `grid` model, beside stock `fit` on labels that tf.data unpacks."""

from collections.abc import Callable, Iterator

import recordkit as rk
import recordkit.tensorflow as rktf
from benchmarks import inputs
from benchmarks.harness import Row, Setting, row, take_turns, timed
from benchmarks.reading import float_bitmaps, tuned
from recordkit.train.learner import Learner
from recordkit.train.models import make_recipe
from recordkit.train.objective import try_model
from recordkit.train.problem import find_problem

BATCH, STEPS = 32, 16


def train_step(setting: Setting) -> Iterator[Row]:
    split = inputs.bitmaps(setting)
    problem = find_problem(rk.open(setting.work / "bitmaps"), "grid", None, None)

    def ours() -> Callable[[], float]:
        recipe = make_recipe("grid", problem, split, 0)
        learner = Learner(try_model(problem, recipe.model, split), recipe, 0)
        batches = rktf.load(split, BATCH, shuffle=True, epochs=None, unpack=False)
        return lambda: timed(lambda: learner.run(iter(batches), STEPS), STEPS * BATCH)

    def stock(xla: bool) -> Callable[[], float]:
        recipe = make_recipe("grid", problem, split, 0)
        recipe.model.compile(recipe.optimizer, "binary_crossentropy", jit_compile=xla)
        batches = tuned(split, BATCH, 1000, float_bitmaps)["tuned tf.data, 2 calls"]
        options = {"steps_per_epoch": STEPS, "verbose": 0, "shuffle": False}
        return lambda: timed(lambda: recipe.model.fit(batches, **options), STEPS * BATCH)

    plain, compiled = "stock `fit`", "`fit` with XLA"
    rates = take_turns(
        {"recordkit": ours(), plain: stock(False), compiled: stock(True)}, setting.repeats
    )
    work = "a training step, 14 floats to 512,000 labels"
    yield row(work, rates, plain, 3)
    yield row(work, rates, compiled, 1.4)
