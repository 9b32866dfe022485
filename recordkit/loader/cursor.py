"""Where a loader's next iteration starts, and which place its state describes."""

import logging
from dataclasses import dataclass

from recordkit.loader.blocks import Block, BlockPlan, Span

log = logging.getLogger("recordkit")

_LOOKS_THAT_WARN = 2


@dataclass(eq=False)
class Iteration:
    """One iterator's progress: `count` batches of `block` have been delivered."""

    plan: BlockPlan
    span: Span
    generation: int
    block: Block
    count: int = 0
    is_look: bool = True

    @property
    def rest(self) -> Span:
        """What is left of it. After an epoch's last batch, its position is the epoch's length."""
        block = self.block
        position = self.plan.schedule(block.start).position(block.step + self.count)
        return Span(block.epoch, position if self.count else block.start, self.span.until)

    @property
    def from_last_batch(self) -> Span:
        """What would be left of it if its latest batch had not been delivered."""
        block = self.block
        position = self.plan.schedule(block.start).position(block.step + self.count - 1)
        return Span(block.epoch, position, self.span.until)

    @property
    def is_over(self) -> bool:
        epoch, position, until = self.rest
        return position == self.plan.schedule().length and epoch + 1 == until


class Cursor:
    """An iteration is a look, and moves nothing, until it is asked for a second batch.

    From then on, each epoch that it enters is used up: the next iteration starts after it.
    """

    def __init__(self, span: Span) -> None:
        self.next = span
        self._left_at = span  # For the state, while no iteration is open.
        self._open: list[Iteration] = []  # The last to have delivered a batch comes last.
        self._generation = self._looks = 0

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_left_at": self.place, "_open": []}

    @property
    def running(self) -> Iteration | None:
        """The iteration that is being consumed. A look does not displace one that is under way."""
        under_way = [each for each in self._open if not (each.is_look or each.is_over)]
        return next(reversed(under_way or self._open), None)

    @property
    def place(self) -> Span:
        """What a state saved now must give."""
        return running.rest if (running := self.running) else self._left_at

    def move(self, span: Span, forget: bool = False) -> None:
        """Set the next iteration. Those under way can no longer change it."""
        self.next, self._left_at, self._looks = span, span, 0
        self._generation += 1
        self._open = [each for each in self._open if not (forget or each.is_over)]

    def begin(self, plan: BlockPlan) -> Iteration:
        """Return a new iteration, which has not yet moved anything."""
        epoch, position, _ = self.next
        return Iteration(plan, self.next, self._generation, Block(epoch, position, 0, 0))

    def deliver(self, iteration: Iteration, block: Block, count: int) -> None:
        """Note that `count` batches of a block are out."""
        iteration.block, iteration.count = block, count
        if not self._open or self._open[-1] is not iteration:
            self._open = [*(each for each in self._open if each is not iteration), iteration]

    def enter(self, iteration: Iteration, epoch: int) -> None:
        """Note that an iteration is no look, and has reached an epoch."""
        iteration.is_look = False
        if iteration.generation == self._generation and epoch >= self.next.epoch:
            self.next, self._looks = iteration.plan.span(epoch + 1), 0

    def end(self, iteration: Iteration, finished: bool) -> None:
        """Note that an iteration ran to its end, or was dropped."""
        until = iteration.span.until or 0
        if finished:
            self.enter(iteration, until - 1)
        if iteration.generation == self._generation:
            if not iteration.is_look:
                self._left_at = iteration.plan.span(until) if finished else iteration.rest
            elif iteration.count:
                self.count_look()
        self._open = [each for each in self._open if each is not iteration]

    def count_look(self) -> None:
        self._looks += 1
        if self._looks == _LOOKS_THAT_WARN:
            log.warning(
                "The loader was started again after giving one batch. That is a look, and gives "
                "the same batch each time. To get new ones, keep one iterator and call next() on it."
            )
