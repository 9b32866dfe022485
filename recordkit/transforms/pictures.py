"""A block of images, and the work that steps have asked for. Nothing is decoded until all is known."""

from dataclasses import replace
from typing import Any

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, cast_exactly, object_array, offsets_of
from recordkit.errors import OptionError
from recordkit.transforms.jobs import NEAREST, Look, Statistics, is_resized, new_jobs, sizes_of
from recordkit.transforms.render import render


class Pictures:
    """Each argument has a row for each image, or one for all. Corners and sides are (down, across).

    A step that does not fit into the order of a job first has the work so far carried out. What an
    image becomes never depends on the others in its block.
    """

    grid: Any = 1  # A crop can start at any multiple of this.
    is_mask = channels_first = False
    is_flat = False  # The images have no axis for channels.
    full_scale = 1  # Of floats.
    threads: int | None = None

    def __init__(self, sources: tuple[Any, ...], jobs: Array, look: Look) -> None:
        self._sources, self._jobs, self._look = sources, jobs, look
        self._is_tinted = self._is_erased = False

    @property
    def rows(self) -> Array:
        """Which records of the block these are."""
        return self._jobs["row"]

    @property
    def has_floats(self) -> bool:
        return bool(self._look.dtype.kind == "f")

    @property
    def size(self) -> Array:
        """The heights and the widths so far."""
        return sizes_of(self._jobs)

    def _as_stored(self, pairs: Any) -> Any:
        if not (transposed := self._jobs["transposed"]).any():
            return np.asarray(pairs)
        return np.where(transposed[:, None], np.flip(pairs, -1), pairs)

    def crop(self, corners: Array, sides: Any, fill: float = 0) -> None:
        """Keep a box. Where it sticks out, it gets the value `fill`."""
        sticks_out = _sticks_out(corners, sides, self.size)
        if self._is_tinted or self._is_erased:
            self._carry_out()
        elif sticks_out.any():
            part = self._jobs["part"]
            is_cut = part[:, :2].any(1) | (part[:, 2:] != self._jobs["size"]).any(1)
            self._carry_out(sticks_out & (is_cut | bool(self._look.statistics)))
        corners, sides, part = self._as_stored(corners), self._as_stored(sides), self._jobs["part"]
        part[:, :2] += np.where(self._jobs["mirrored"], part[:, 2:] - corners - sides, corners)
        part[:, 2:] = sides
        if fill and sticks_out.any():
            check_fill(fill, self._look.dtype)
            self._jobs["fill"][sticks_out] = fill

    def resize(self, sides: Any, way: int) -> None:
        jobs, changed = self._jobs, (self.size != sides).any(1)
        is_busy = is_resized(jobs) | _sticks_out(
            jobs["part"][:, :2], jobs["part"][:, 2:], jobs["size"]
        )
        if (
            self.is_mask
        ):  # The nearest neighbour of a mirrored image is not always the mirrored one.
            is_busy |= jobs["mirrored"].any(1)
        self._carry_out(changed & (is_busy | self._has_new_values))
        jobs, sides = self._jobs, self._as_stored(sides)
        own = slice(None) if changed.all() else changed
        jobs["window"][own, :2] += jobs["part"][own, :2]
        jobs["window"][own, 2:] = jobs["part"][own, 2:]
        jobs["size"][own] = jobs["part"][own, 2:] = sides if sides.ndim == 1 else sides[own]
        jobs["part"][own, :2], jobs["filter"][own] = 0, NEAREST if self.is_mask else way

    def mirror(self, axis: int, chosen: Array) -> None:
        if self._is_erased:
            self._carry_out()
        jobs = self._jobs
        jobs["mirrored"] ^= chosen[:, None] & (jobs["transposed"][:, None] ^ axis == (0, 1))

    def transpose(self, chosen: Array) -> None:
        if self._is_erased:
            self._carry_out()
        self._jobs["transposed"] ^= chosen

    def tint(self, order: Array, factors: Array) -> None:
        """Adjust the colours: see `JOB`."""
        if self._has_new_values:
            self._carry_out()
        self._jobs["order"], self._jobs["factors"], self._is_tinted = order, factors, True

    def erase(self, boxes: Array) -> None:
        if self._is_erased:
            self._carry_out()
        self._look = replace(self._look, erases_last=bool(self._look.statistics))
        self._jobs["erased"], self._is_erased = boxes, True

    def normalize(self, statistics: Statistics) -> None:
        if self._look.statistics:
            self._carry_out()
        mean, std = (tuple(n * self.full_scale for n in each) for each in statistics)
        self._look, self.full_scale = replace(self._look, statistics=(mean, std)), 1

    @property
    def _has_new_values(self) -> bool:
        return self._is_tinted or self._is_erased or bool(self._look.statistics)

    def _carry_out(self, chosen: Array | None = None) -> None:
        """Make the results so far the sources: of all images if their values change, else of some."""
        if chosen is not None and not chosen.any():
            return
        is_all = chosen is None or self._has_new_values
        own: Any = slice(None) if is_all else chosen
        done, look = self._jobs[own].copy(), self._look
        pixels = self._rendered(done, look)
        sources = () if is_all else self._sources
        jobs = new_jobs(done["row"], np.insert(sizes_of(done), 2, look.channels, 1))
        jobs["source"], jobs["offset"] = len(sources), done["place"]
        self._jobs[own], self._sources = jobs, (*sources, pixels)
        self._look = Look(look.result_dtype, look.channels, look.decode)
        self._is_tinted = self._is_erased = False

    def _rendered(self, jobs: Array, look: Look) -> Array:
        """Return the bytes of the results, end to end."""
        places = offsets_of(sizes_of(jobs).prod(1) * (look.channels * look.result_dtype.itemsize))
        jobs["place"], out = places[:-1], buffers.empty((int(places[-1]),))
        render(self._sources, jobs, look, out, self.threads)
        return out

    def write(self, column: Array) -> None:
        """Put each result into its row of a column: of arrays of one shape, or of objects."""
        jobs, look = self._jobs, replace(self._look, channels_first=self.channels_first)
        if column.dtype != object:
            jobs["place"] = jobs["row"] * column[0].nbytes
            render(self._sources, jobs, look, column.reshape(-1).view(np.uint8), self.threads)
            return
        out, results = self._rendered(jobs, look), []
        for size, place in zip(self.size.tolist(), jobs["place"].tolist(), strict=True):
            last = size if self.is_flat else (*size, look.channels)
            shape = (look.channels, *size) if self.channels_first else last
            results.append(np.ndarray(shape, look.result_dtype, out, place))
        column[jobs["row"]] = object_array(results)


def check_fill(fill: float, dtype: np.dtype[Any]) -> None:
    if dtype.kind != "f" and cast_exactly(np.array([fill]), dtype)[1].any():
        raise OptionError(
            f"{dtype} cannot be padded with {fill:g}. Choose a value that it can hold"
        )


def _sticks_out(corners: Array, sides: Any, sizes: Array) -> Array:
    found: Array = ((corners < 0) | (corners + sides > sizes)).any(1)
    return found
