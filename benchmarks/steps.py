"""Whole training steps of the `grid` model, beside stock `fit` on labels that tf.data unpacks."""

from collections.abc import Callable, Iterator
from functools import partial

import recordkit as rk
import recordkit.tensorflow as rktf
from benchmarks import inputs
from benchmarks.bitmaps import fastest_unpacking
from benchmarks.harness import Row, Setting, row, take_turns, timed
from benchmarks.isolated import Contenders, race
from recordkit.train.learner import Learner
from recordkit.train.models import Recipe, make_recipe
from recordkit.train.objective import try_model
from recordkit.train.problem import Problem, find_problem

BATCH, STEPS = 32, 16
PLAIN, COMPILED = "stock `fit`", "`fit` with XLA"


def _recipe(dataset: rk.Dataset) -> tuple[Problem, Recipe]:
    problem = find_problem(dataset, "grid", None, None)
    return problem, make_recipe("grid", problem, dataset["train"], 0)


def _ours(dataset: rk.Dataset) -> Contenders:
    (problem, recipe), split = _recipe(dataset), dataset["train"]
    learner = Learner(try_model(problem, recipe.model, split), recipe, 0)
    batches = rktf.load(split, BATCH, shuffle=True, epochs=None, unpack=False)
    return {"recordkit": lambda: timed(lambda: learner.run(iter(batches), STEPS), STEPS * BATCH)}


def _theirs(dataset: rk.Dataset) -> Contenders:
    batches = fastest_unpacking(dataset["train"])[1]["tuned tf.data, 2 calls"]

    def stock(xla: bool) -> Callable[[], float]:
        _, recipe = _recipe(dataset)
        recipe.model.compile(recipe.optimizer, "binary_crossentropy", jit_compile=xla)
        options = {"steps_per_epoch": STEPS, "verbose": 0, "shuffle": False}
        return lambda: timed(lambda: recipe.model.fit(batches, **options), STEPS * BATCH)

    return {PLAIN: stock(False), COMPILED: stock(True)}


def train_step(setting: Setting) -> Iterator[Row]:
    inputs.bitmaps(setting)
    dataset = rk.open(setting.work / "bitmaps")
    with race(partial(_ours, dataset), partial(_theirs, dataset)) as contenders:
        rates = take_turns(contenders, setting.repeats)
    yield from (row("a training step of `grid`", rates, peer) for peer in (PLAIN, COMPILED))
