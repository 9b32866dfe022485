"""The settings of a run: what was asked for, completed from the model's defaults."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from recordkit.dataset.dataset import Dataset, open_folder
from recordkit.dataset.split import view_of
from recordkit.errors import InputError, OptionError, one_of
from recordkit.loader.loader import Loader
from recordkit.storage.paths import local_path
from recordkit.train.problem import TASKS, Problem, find_problem, train_split

_COLUMNS = "batch_size", "eval_every", "patience", "min_steps"
_DEFAULTS = {
    "classes": (32, 500, 5000, 1000),
    "number": (32, 100, 500, 1000),
    "pairs": (16, 500, 5000, 1000),
    "bitmap": (32, 250, 1000, 1000),
}
_LENGTHS = {"classes": (10, 2000), "number": (0, 10_000), "pairs": (10, 1000), "bitmap": (0, 1500)}
_LIMITS = "max_steps", "patience", "min_steps", "keep"  # These may change when a run is resumed.


@dataclass(frozen=True)
class Settings:
    dataset: str
    records: str  # The identity of the training split.
    model: str
    x: list[str] | None
    y: str | None
    batch_size: int  # In examples: a pair is two.
    learning_rate: float | None  # None is the model's own.
    seed: int
    eval_every: int
    patience: int
    min_steps: int
    max_steps: int
    monitor: str
    keep: int
    shuffle: str = "exact"
    decode: str = "pixels"
    init: str | None = None  # The model whose weights it starts from.
    version: int = 1  # Of the dataset.

    def records_in_a_batch(self, problem: Problem) -> int:
        return max(1, self.batch_size // problem.examples_in_a_record)


def settle(
    dataset: Dataset, options: Mapping[str, Any], saved: Settings | None
) -> tuple[Settings, Problem]:
    """Complete the options that are not None: from the saved run if there is one, or by default."""
    given = {name: value for name, value in options.items() if value is not None}
    train, epochs = train_split(dataset), given.pop("epochs", None)
    if given.get("model", "mlp") not in TASKS:
        given["model"] = _model_file(given["model"])
    if "init" in given:
        given["init"] = str(local_path(given["init"]).absolute())
    chosen = (asdict(saved) if saved else {}) | given
    problem = find_problem(dataset, chosen.get("model"), chosen.get("x"), chosen.get("y"))
    problem = replace(problem, decode=chosen.get("decode", "pixels"))
    if problem.decode != "pixels":
        if problem.reading["image_size"]:
            raise OptionError("--decode ycbcr needs JPEG files of one size, and these differ.")
        Loader(train, 1, **problem.reading)  # It refuses a field that is not JPEG.
    defaults: dict[str, Any] = dict(zip(_COLUMNS, _DEFAULTS[problem.task], strict=True))
    defaults |= {"learning_rate": None, "seed": 0, "monitor": problem.metric, "keep": 1}
    defaults["model"] = next(name for name, task in TASKS.items() if task == problem.task)
    chosen = defaults | chosen
    chosen |= {"dataset": str(dataset.path), "records": view_of(train).identity, "y": problem.y}
    chosen["version"] = dataset.version
    chosen["x"] = None if problem.task == "pairs" else list(problem.x)
    one_of("--monitor", chosen["monitor"], ("loss", problem.metric))

    epoch = -(-len(train) // max(1, chosen["batch_size"] // problem.examples_in_a_record))
    usual_epochs, usual_steps = _LENGTHS[problem.task]
    if epochs:
        chosen["max_steps"] = min(epochs * epoch, given.get("max_steps", epochs * epoch))
    chosen.setdefault("max_steps", max(usual_epochs * epoch, usual_steps))
    settings = Settings(**chosen)
    for name, before in asdict(saved).items() if saved else ():
        if name == "records" and before != settings.records:
            raise InputError(f"The run was begun on other records than those of {dataset.path}.")
        if name not in (*_LIMITS, "dataset", "version") and before != getattr(settings, name):
            raise OptionError(
                f"The run was begun with --{name.replace('_', '-')} {before or 'at its default'}, "
                f"not {getattr(settings, name)}. Leave the option out to resume, or pass --overwrite."
            )
    return settings, problem


def _model_file(model: str) -> str:
    file, _, function = model.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise OptionError(f"--model must be {', '.join(TASKS)} or FILE.py:FUNCTION, not {model!r}.")
    if not os.path.isfile(file):
        raise OptionError(f"{file}: no such file. Check the path in --model.")
    return f"{os.path.abspath(file)}:{function}"


def as_trained_on(dataset: Dataset, saved: Settings) -> Dataset:
    """Return a run's dataset without what has been appended to it since."""
    return open_folder(dataset.path, saved.version) if dataset.version > saved.version else dataset
