"""An iteration as steps over several epochs, and as blocks of steps that are read together."""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from recordkit.loader.options import LoaderOptions
from recordkit.loader.schedule import Schedule

_schedule = lru_cache(maxsize=8)(Schedule)


class Span(NamedTuple):
    """One iteration: from a position in an epoch to the start of the epoch `until`, or for ever."""

    epoch: int
    position: int
    until: int | None


class Block(NamedTuple):
    """Batches of one size that are read together. Steps count from `start` in the epoch."""

    epoch: int
    start: int
    step: int
    steps: int


class BlockPlan:
    """Pure arithmetic on the split's `length`, with at most `block_steps` batches in a block."""

    def __init__(self, length: int, options: LoaderOptions, block_steps: int) -> None:
        self.block_steps, self._options = block_steps, options
        self._shape = (
            length,
            options.batch_size,
            options.rank,
            options.world_size,
            options.remainder,
        )

    def schedule(self, start: int = 0) -> Schedule:
        """Return the steps of an epoch from position `start`."""
        return _schedule(*self._shape, start)

    @property
    def whole_steps(self) -> int | None:
        """The number of batches in an iteration that starts an epoch, if it ends."""
        return self.steps(self.span(0))

    def span(self, epoch: int) -> Span:
        """Return a whole iteration from the start of an epoch."""
        return Span(epoch, 0, self._options.epochs and epoch + self._options.epochs)

    def usual_end(self, epoch: int) -> int | None:
        """Return where the iteration that holds an epoch ends, if none was ever cut short."""
        return self._options.epochs and (epoch // self._options.epochs + 1) * self._options.epochs

    def steps(self, span: Span) -> int | None:
        """Return the number of batches in an iteration, if it ends."""
        if span.until is None:
            return None
        later = (span.until - span.epoch - 1) * self.schedule().steps
        return self.schedule(span.position).steps + later

    def after(self, span: Span, steps: int) -> Span:
        """Return what is left so many steps on. The end of an epoch is the start of the next."""
        first = self.schedule(span.position)
        if steps < first.steps:
            return span._replace(position=first.position(steps))
        epochs, steps = divmod(steps - first.steps, self.schedule().steps)
        epoch, until = span.epoch + 1 + epochs, span.until
        if until and self._options.epochs and epoch >= until:
            until += ((epoch - until) // self._options.epochs + 1) * self._options.epochs
        return Span(epoch, self.schedule().position(steps), until)

    def _block_count(self, start: int) -> int:
        schedule = self.schedule(start)
        return -(-schedule.full_steps // self.block_steps) + schedule.steps - schedule.full_steps

    def block_count(self, span: Span) -> int | None:
        """Return the number of blocks in an iteration, if it ends."""
        if span.until is None:
            return None
        later = (span.until - span.epoch - 1) * self._block_count(0)
        count = self._block_count(span.position) + later
        return count + (count > 0 and self._even_block(span, 0).steps > 1)

    def block(self, span: Span, number: int) -> Block:
        """Return a block of an iteration by its number. The first is one batch, and so comes soon."""
        first = self._even_block(span, 0)
        if first.steps == 1 or number > 1:
            return self._even_block(span, number - (first.steps > 1))
        if number == 0:
            return first._replace(steps=1)
        return first._replace(step=first.step + 1, steps=first.steps - 1)

    def _even_block(self, span: Span, number: int) -> Block:
        epoch, start, _ = span
        if number >= (first := self._block_count(start)):
            later, number = divmod(number - first, self._block_count(0))
            epoch, start = epoch + 1 + later, 0
        full, size = self.schedule(start).full_steps, self.block_steps
        if number * size < full:
            return Block(epoch, start, number * size, min(size, full - number * size))
        return Block(epoch, start, full + number - -(-full // size), 1)

    def blocks(self, span: Span) -> Iterator[Block]:
        """Yield the blocks of an iteration."""
        count, parted = self.block_count(span), self._even_block(span, 0).steps > 1
        for number in itertools.islice(itertools.count(), count):
            yield (
                self._even_block(span, number - parted) if number > 1 else self.block(span, number)
            )
