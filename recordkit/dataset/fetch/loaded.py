"""Frames that were read into memory, and the limits on reading them."""

import threading
from dataclasses import dataclass

import numpy as np

from recordkit.columns import Ints, Ragged


@dataclass(frozen=True)
class Limits:
    """What a load may not do."""

    most_bytes: int | None = None  # The largest frames are left out to keep within this.
    skip_gaps: bool = False  # Between the rows lie long runs that other ranks will read.
    stop: threading.Event | None = None  # Once it is set, the load gives up.

    def fitting(self, sizes: Ints) -> Ints | slice:
        """Return which frames to load: all but the largest, and always at least one."""
        if self.most_bytes is None or sizes.sum() <= self.most_bytes:
            return slice(None)
        smallest = np.argsort(sizes, kind="stable")
        return np.sort(smallest[: max(1, (sizes[smallest].cumsum() <= self.most_bytes).sum())])


class Loaded:
    """The frames of ascending, distinct rows, and whether their CRCs have been `checked`."""

    def __init__(self, rows: Ints, frames: Ragged, checked: bool) -> None:
        self.frames, self.checked = frames, checked
        # Rows mostly come in long runs, and a short table of those is quick to search.
        places = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        self._firsts, self._places = np.append(-1, rows[places]), np.append(0, places)
        self._ends = np.append(0, np.append(places[1:], len(rows)))

    def places_of(self, rows: Ints) -> Ints:
        """Return where each row's frame is, or -1."""
        runs = self._firsts.searchsorted(rows, "right") - 1
        places = rows - self._firsts[runs] + self._places[runs]
        return np.where(places < self._ends[runs], places, -1)
