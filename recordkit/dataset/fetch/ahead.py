"""Frames that were read into memory before they were needed."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from recordkit.columns import Ints, Ragged, run_numbers


class Fetched:
    """The frames of ascending, distinct rows, and whether their CRCs have been `checked`."""

    def __init__(self, rows: Ints, frames: Ragged, checked: bool) -> None:
        self.frames, self.checked = frames, checked
        # Rows mostly come in long runs, and a short table of those is quick to search.
        places = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        self._firsts, self._places = np.append(-1, rows[places]), np.append(0, places)
        self._ends = np.append(0, np.append(places[1:], len(rows)))

    @property
    def rows(self) -> Ints:
        return run_numbers(self._firsts, self._ends - self._places)

    def places_of(self, rows: Ints) -> Ints:
        """Return where each row's frame is, or -1."""
        runs = self._firsts.searchsorted(rows, "right") - 1
        places = rows - self._firsts[runs] + self._places[runs]
        return np.where(places < self._ends[runs], places, -1)


def find_rows(
    rows: Ints, held: Sequence[Fetched], fetch: Callable[[Ints], Fetched] | None
) -> Iterator[tuple[Fetched, Ints, Ints]]:
    """Yield what has some of the rows, their places in it, and their places in `rows`.

    Those that are not held are fetched now, if there is a way to `fetch`.
    """
    left = np.arange(len(rows))
    for fetched in held:
        found = (places := fetched.places_of(rows[left])) >= 0
        if len(found) and found.all():
            yield fetched, places, left
            return
        if found.any():
            yield fetched, places[found], left[found]
            left = left[~found]
    if fetch and len(left):
        distinct, repeats = np.unique(rows[left], return_inverse=True)
        yield fetch(distinct), repeats, left


def fitting(sizes: Ints, most_bytes: int | None) -> Ints | slice:
    """Return which records to hold: all but the largest, if together they take too much."""
    if not most_bytes or sizes.sum() <= most_bytes:
        return slice(None)
    smallest = np.argsort(sizes, kind="stable")
    return np.sort(smallest[: max(1, (sizes[smallest].cumsum() <= most_bytes).sum())])
