"""Lightning's numbers for epochs, which can run ahead of ours.

Resumed from the end of an epoch with `max_steps`, Lightning takes one batch of the next epoch and
then starts another. Following its number would lose the rest, so the loader goes on where it is.
"""

from collections.abc import Mapping
from typing import Any

from recordkit.loader.iterations import Iterations

_KEY = "lightning"


class LightningEpochs:
    def __init__(self, iterations: Iterations) -> None:
        self._iterations = iterations
        self._lead = 0  # Lightning's number less ours.
        self._restored = self._went_on = self._saved_after_one_batch = False

    @property
    def _after_one_batch(self) -> bool:
        running = self._iterations.cursor.running
        if not running:
            return self._saved_after_one_batch
        # The last batch of a restored epoch also comes alone, under `limit_train_batches`.
        return self._restored and running.is_look and (self._went_on or not running.span.position)

    def set_epoch(self, number: int) -> None:
        state = self._iterations.state(None)
        unfinished = state["position"] < len(self._iterations.pipeline.split)
        ahead = number - self._lead > state["epoch"]
        self._went_on = self._after_one_batch and unfinished and ahead
        if self._went_on:
            self._lead = number - state["epoch"]
            self._iterations.restore(state)
        else:
            self._iterations.set_epoch(max(0, number - self._lead))
        self._saved_after_one_batch = False

    def state(self) -> dict[str, Any]:
        """Return what to add to the loader's state. That is nothing unless Lightning resumed it."""
        saved = [self._lead, self._after_one_batch]
        return {_KEY: saved} if any(saved) else {}

    def restore(self, state: Mapping[str, Any], by_lightning: bool) -> None:
        self._restored = by_lightning
        self._lead, self._saved_after_one_batch = state.get(_KEY, (0, False))
