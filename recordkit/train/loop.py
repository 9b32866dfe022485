"""The loop: train a while, evaluate, save, and decide whether to go on."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from recordkit.dataset.split import Split
from recordkit.errors import RecordkitError
from recordkit.loader.meter import watching
from recordkit.loader.options import LoaderOptions
from recordkit.loader.pipeline import Pipeline
from recordkit.loader.state import dump_state
from recordkit.parallel.progress import Bar
from recordkit.profiling.remedies import Symptoms, remedy
from recordkit.profiling.verdict import bottleneck_of, finding
from recordkit.tensorflow import load
from recordkit.train.folder import RunFolder
from recordkit.train.history import Progress
from recordkit.train.learner import Learner
from recordkit.train.scoring import Scorer
from recordkit.train.settings import Settings

_SECONDS_AT_A_STRETCH = 0.25
_SECONDS_BETWEEN_CHECKPOINTS = 60


@dataclass
class Loop:
    settings: Settings
    learner: Learner
    scorer: Scorer
    train: Split
    held_out: Split | None
    folder: RunFolder
    progress: Progress

    def run(self) -> tuple[str, dict[str, Any]]:
        """Train until there is a reason to stop. Return it, and the verdict on the input."""
        with watching(pins=False) as watch:
            reason = self._steps()
        # The first to be read is the split that is trained on. The others are scored.
        pipeline, progress = next(iter(watch.meters), None), self.progress
        if not (pipeline and progress.seconds):
            return reason, dict.fromkeys(("bottleneck", "finding", "advice"))
        stages = watch.meter(pipeline).stats()["stages"]
        bottleneck = bottleneck_of(progress.waited / progress.seconds, stages)
        return reason, {
            "bottleneck": bottleneck,
            "finding": finding(bottleneck, stages, pipeline),
            "advice": remedy(bottleneck, pipeline, Symptoms(is_command=True)),
        }

    def _steps(self) -> str:
        settings, progress, problem = self.settings, self.progress, self.learner.objective.problem
        size = settings.records_in_a_batch(problem)
        shuffle = "stream" if settings.shuffle == "stream" else True
        options = {"shuffle": shuffle, "seed": settings.seed, "epochs": None, **problem.reading}
        pipeline = Pipeline(self.train, LoaderOptions.of(options, batch_size=size))
        state = dump_state(pipeline, pipeline.plan.after(pipeline.plan.span(0), progress.step))
        batches = iter(
            load(self.train, size, unpack=False, state=state, engine="indexed", **options)
        )
        stretch, warm, saved = 1, False, time.monotonic()
        bar = Bar(
            None,
            "training",
            settings.max_steps,
            False,
            initial=progress.step,
            unit=" steps",
            disable=None,
        )
        with bar, _deferring_interrupts() as interrupted:
            while not (reason := progress.reason_to_stop(settings)):
                due = (progress.step // settings.eval_every + 1) * settings.eval_every
                due = max(progress.step, min(due, settings.max_steps))
                started = time.perf_counter()
                steps, finite, records, waited = self.learner.run(
                    batches, min(stretch, due - progress.step)
                )
                seconds = time.perf_counter() - started
                progress.step += steps
                if not finite:
                    raise self._diverged("loss")
                if warm:  # The first step is mostly compiling.
                    progress.timed_steps += steps
                    progress.timed_records += records
                    progress.seconds += seconds
                    progress.waited += waited
                    stretch = max(1, min(8 * stretch, int(steps * _SECONDS_AT_A_STRETCH / seconds)))
                warm = True
                bar.update(steps)
                if progress.step == due:
                    bar.set_postfix(
                        {key: f"{v:.4g}" for key, v in self._evaluate().items() if key != "step"}
                    )
                overdue = time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS
                stopping = interrupted.is_set()
                if progress.step == due or overdue or stopping:
                    self.folder.save(progress, self.learner.state())
                    saved = time.monotonic()
                if stopping:
                    raise KeyboardInterrupt
        return reason

    def _evaluate(self) -> dict[str, float]:
        progress, settings = self.progress, self.settings
        since = progress.step - (progress.history[-1]["step"] if progress.history else 0)
        row = {"step": progress.step, "train_loss": self.learner.take_loss_sum() / since}
        with self.learner.as_kept():
            if self.held_out is not None:
                scores = self.scorer(self.held_out)
                row |= {key: scores[key] for key in ("loss", self.learner.objective.problem.metric)}
                if not math.isfinite(scores["loss"]):
                    raise self._diverged(f"loss on {self.held_out.name}")
            progress.history.append(row)
            saved = {*progress.kept, progress.step}
            ranked = [step for step in progress.ranking(settings.monitor) if step in saved]
            progress.kept = ranked[: settings.keep]
            if progress.step in progress.kept:
                self.folder.save_model(self.learner.objective.model, progress.step)
        return row

    def _diverged(self, what: str) -> RecordkitError:
        kept = (
            f" The best model so far is {self.folder.model}." if self.folder.model.exists() else ""
        )
        return RecordkitError(
            f"The {what} is not finite at step {self.progress.step:,}. Lower --learning-rate, or "
            f"look for NaN and infinite values in the data.{kept}"
        )


@contextmanager
def _deferring_interrupts() -> Iterator[threading.Event]:
    """Let the first Ctrl-C wait for a checkpoint. A second one acts at once."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def note(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, before)
