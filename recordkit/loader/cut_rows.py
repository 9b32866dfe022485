"""The one warning about rows that were longer than `pad=` allows."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from recordkit.loader.blocks import Block

log = logging.getLogger("recordkit")

_PATIENCE_SECONDS = 60  # A long epoch does not keep it to itself until the end.


def cut_warning(cut: Mapping[str, int], widths: Mapping[str, int | None], rows: str) -> str:
    counts = (f"{n:,} of {name!r} to {widths[name]:,}" for name, n in cut.items() if n)
    return (
        f"pad= cut rows that were too long: {', and '.join(counts)}, among {rows}. To keep them "
        "whole, give a greater length, or None for the longest of each batch."
    )


class CutRows:
    """Counts through an epoch, and warns at its end, or sooner if it is dropped or takes long."""

    def __init__(self, widths: Mapping[str, int | None]) -> None:
        self._widths, self._is_done = widths, not any(widths.values())
        self._lock, self._cut = threading.Lock(), Counter[str]()
        self._epoch, self._counted = -1, set[Block]()
        self._rows = self._steps = 0
        self._since: float | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return CutRows, ({} if self._is_done else self._widths,)

    def add(self, block: Block, rows: int, cut: Mapping[str, int], epoch_steps: int) -> None:
        """Count a block, unless it is one that a look has already read."""
        if self._is_done:
            return
        with self._lock:
            if block.epoch != self._epoch and self._since is None:
                self._epoch, self._counted, self._rows, self._steps = block.epoch, set(), 0, 0
            if block in self._counted or block.epoch != self._epoch:
                return
            self._counted.add(block)
            self._cut.update(cut)
            self._rows, self._steps = self._rows + rows, self._steps + block.steps
            if self._since is None and self._cut.total():
                self._since = time.monotonic()
        is_late = self._since is not None and time.monotonic() > self._since + _PATIENCE_SECONDS
        if is_late or self._steps >= epoch_steps:
            self.tell()

    def tell(self) -> None:
        """Warn now, if any row has been cut."""
        with self._lock:
            if self._is_done or not self._cut.total():
                return
            self._is_done, self._counted = True, set()
        log.warning(cut_warning(self._cut, self._widths, f"the {self._rows:,} read so far"))
