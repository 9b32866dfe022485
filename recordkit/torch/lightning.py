"""Keeps a loader's place and the Lightning Trainer's counts of epochs and batches in agreement.

The Trainer ends an epoch by its own count, and decides by its counts whether to load a loader's
state at all. Some resumes leave them wrong, so they are put back to those of an unbroken run.
No hook gives a loader the Trainer's counts. Where they are not found, a warning says so.
"""

import functools
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from recordkit.loader.callers import calling_lightning_trainer
from recordkit.loader.iterations import Iterations
from recordkit.loader.state import dump_state

log = logging.getLogger("recordkit")

_KEY = "lightning"


@contextmanager
def _private_counts() -> Iterator[None]:
    try:
        yield
    except AttributeError as error:
        _warn_of_unknown_lightning(str(error))


@functools.cache
def _warn_of_unknown_lightning(reason: str) -> None:
    log.warning(
        "This Lightning counts its progress in a way that recordkit does not know (%s). A run that "
        "resumes in mid-epoch may repeat or miss batches. Resume from checkpoints that were saved "
        "at the end of an epoch, or install lightning==2.6.6, which is known to work.",
        reason,
    )


class LightningEpochs:
    """What a loader does when the Trainer restores it, sets its epoch, reads it and saves it."""

    _epoch_is_new = False  # Older pickles lack it.

    def __init__(self, iterations: Iterations) -> None:
        self._iterations = iterations
        self._restored = False
        # Checkpoints of release 0.4.0 may count more epochs than were read. They say by how many,
        # and whether Lightning was about to leave an epoch after one batch.
        self._lead, self._saved_after_one_batch = 0, False

    def restore(self, state: Mapping[str, Any]) -> None:
        self._lead, self._saved_after_one_batch = state.get(_KEY, (0, False))
        if trainer := calling_lightning_trainer():
            self._restored = True
            with _private_counts():
                _forget_unfinished_step(trainer.fit_loop.epoch_loop.batch_progress)

    def set_epoch(self, number: int, trainer: Any) -> None:
        epoch, position, _ = self._iterations.cursor.next
        unfinished = position < len(self._iterations.pipeline.split)
        if goes_on := self._saved_after_one_batch and unfinished and number - self._lead > epoch:
            self._lead = number - epoch
        self._iterations.set_epoch(max(0, number - self._lead))
        if self._restored and (goes_on or not self._iterations.cursor.next.position):
            with _private_counts():
                _forget_finished_epoch(trainer.fit_loop)
        self._restored = self._saved_after_one_batch = False
        self._epoch_is_new = True

    def begin(self) -> None:
        """Note that the first batch of an iteration is wanted."""
        is_new, self._epoch_is_new = self._epoch_is_new, False
        if is_new and (trainer := calling_lightning_trainer()) and trainer.training:
            with _private_counts():
                _count_epoch_as_started(trainer.fit_loop.epoch_progress)

    def state(self, state: dict[str, Any], by_lightning: bool) -> dict[str, Any]:
        """Return the loader's state as Lightning needs it. In other loops it is unchanged."""
        running = self._iterations.cursor.running
        if by_lightning and running and (trainer := calling_lightning_trainer()):
            with _private_counts():
                batches = trainer.fit_loop.epoch_loop.batch_progress.current
                if batches.ready > batches.processed:  # Saved within a step, which it will redo.
                    state = dump_state(self._iterations.pipeline, running.from_last_batch)
        saved = [self._lead, self._saved_after_one_batch]
        return state | ({_KEY: saved} if any(saved) else {})


def _forget_unfinished_step(batches: Any) -> None:
    """Left in the totals, it would make the Trainer redo a step after each later checkpoint."""
    if batches.current.ready > batches.current.processed:
        batches.total.ready = batches.total.started = batches.total.processed
        batches.is_last_batch = False


def _forget_finished_epoch(loop: Any) -> None:
    """Resumed between epochs, the Trainer would keep the last one's count and end the next early."""
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    if epochs.started <= epochs.processed and batches.current.ready == batches.current.completed:
        batches.reset_on_run()


def _count_epoch_as_started(epochs: Any) -> None:
    """Otherwise later checkpoints pass for ends of epochs, from which no loader is restored."""
    for counts in epochs.total, epochs.current:
        if counts.ready != counts.processed + 1:
            counts.ready = counts.started = counts.processed + 1
            counts.completed = counts.processed
