"""Whole runs: set one up, train it and sum it up; or evaluate a saved one."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from recordkit.dataset.dataset import Dataset
from recordkit.dataset.split import Split
from recordkit.errors import InputError, OptionError
from recordkit.storage.local import write_atomically
from recordkit.tensorflow.faults import naming_damage
from recordkit.threads import usable_cores
from recordkit.train import detection
from recordkit.train.curves import draw_curves, draw_roc
from recordkit.train.folder import RunFolder
from recordkit.train.learner import Learner
from recordkit.train.loop import Loop
from recordkit.train.models import BUILT_IN, blaming, load_weights, make_recipe, run_model_file
from recordkit.train.objective import Objective, try_model
from recordkit.train.problem import Problem, eval_split, train_split
from recordkit.train.scoring import NoTargetsError, Scorer
from recordkit.train.settings import Settings

log = logging.getLogger("recordkit")


def _device(wanted: str | None) -> str:
    has_gpu = bool(tf.config.list_logical_devices("GPU"))
    if wanted == "gpu" and not has_gpu:
        raise OptionError("TensorFlow sees no GPU. Install its CUDA support, or pass --device cpu.")
    return wanted or ("gpu" if has_gpu else "cpu")


def train(
    dataset: Dataset,
    problem: Problem,
    settings: Settings,
    folder: RunFolder,
    resume: bool,
    device: str | None,
) -> dict[str, Any]:
    """Train, from the folder's checkpoint if `resume`, and return the summary."""
    records, held_out, device = train_split(dataset), eval_split(dataset), _device(device)
    if resume and folder.progress().step:
        problem = replace(problem, one_hot=bool((saved := folder.problem()) and saved.one_hot))
    if held_out is None:
        log.warning(
            "With no eval or val split, the run cannot stop early and keeps its last model."
        )
    with tf.device(device), blaming(settings.model), naming_damage(*dataset.values()):
        recipe = make_recipe(settings.model, problem, records, settings.seed)
        if settings.learning_rate is not None:
            recipe.optimizer.learning_rate = settings.learning_rate
        objective = try_model(problem, recipe.model, records)
        if settings.init and not (resume and folder.progress().step):
            load_weights(recipe.model, settings.init)
        learner = Learner(objective, recipe, settings.seed)
        if not resume:
            folder.clear()
        progress = folder.progress()
        progress.probabilities = objective.probabilities
        if progress.step:
            learner.restore(folder.variables())
            folder.derive(progress)
        environment = {
            "device": device,
            "xla": recipe.xla,
            "cores": usable_cores(),
            "learning_rate": float(recipe.optimizer.learning_rate),
            "tensorflow": tf.__version__,
            "keras": keras.__version__,
        }
        folder.write_settings(settings, problem, environment)
        folder.summary.unlink(missing_ok=True)
        scorer = Scorer(objective, records, recipe.xla)
        scores: dict[str, Any] = {}
        try:
            reason, verdict = Loop(
                settings, learner, scorer, records, held_out, folder, progress
            ).run()
            recipe.model.load_weights(folder.model)
            for split in (s for s in (held_out, dataset.get("test")) if s is not None):
                with suppress(NoTargetsError):
                    scores[split.name] = scorer(split)
            scores = scores or {records.name: scorer(records)}
        finally:
            if progress.kept:
                baseline = scores.get(held_out.name, {}).get("baseline") if held_out else None
                write_atomically(folder.curves, draw_curves(progress, problem.metric, baseline))
    timed = progress.seconds > 0
    summary = {
        "model": settings.model,
        "dataset_version": settings.version,
        "device": device,
        "metric": problem.metric,
        "left_out": problem.left_out,
        "steps": progress.step,
        "best_step": progress.kept[0],
        "stopped": reason,
        "scores": scores,
        "steps_per_second": progress.timed_steps / progress.seconds if timed else None,
        "records_per_second": progress.timed_records / progress.seconds if timed else None,
        "input_wait_share": progress.waited / progress.seconds if timed else None,
        **verdict,
    }
    write_atomically(folder.summary, json.dumps(summary, indent=1).encode())
    return summary


@contextmanager
def saved_model(
    problem: Problem, settings: Settings, folder: RunFolder, device: str | None
) -> Iterator[Objective]:
    """Yield a run's best model, on its device."""
    if not folder.model.is_file():
        raise InputError(f"{folder.path} has no model yet. Go on training with --resume.")
    with tf.device(_device(device)), blaming(settings.model):
        own, defined = settings.model not in BUILT_IN, {}
        if own and os.path.isfile(settings.model.rpartition(":")[0]):
            defined = run_model_file(settings.model)  # It may define layers.
        with folder.reading(folder.model):
            model = keras.models.load_model(folder.model, defined, safe_mode=not own)
        yield Objective(problem, model, folder.progress().probabilities)


def evaluate(
    objective: Objective, train: Split, splits: Sequence[Split], folder: RunFolder
) -> dict[str, Any]:
    """Return the scores on the first split that has labels. For pairs, also draw the ROC curve."""
    scorer = Scorer(objective, train, False)
    for split in splits:
        with suppress(*[NoTargetsError] * (split is not splits[-1])):
            tally = scorer.tally(split)
            break
    scores = scorer.scores(split, tally)
    if objective.problem.task == "pairs":
        curves = detection.curves(tally["suspicion"], tally["truth"], objective.problem.classes)
        try:
            write_atomically(folder.roc, draw_roc(curves, split.name))
            scores["roc"] = str(folder.roc)
        except OSError as error:
            log.warning(f"Cannot write {folder.roc}: {error.strerror}.")
    return scores
