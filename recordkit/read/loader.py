"""The NumPy loader: a feed, and how far it has been delivered."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from recordkit.columns import Batch
from recordkit.errors import whole_number
from recordkit.read.feed import Block, Feed, Place, Tour
from recordkit.read.split import Split


class Loader:
    """Batches of a split, as dicts of NumPy arrays that own their memory.

    An epoch visits each record once over all ranks, and every rank takes the same number of
    steps. The order depends only on `seed` and the epoch. Each iteration runs `epochs` epochs
    (None never ends), and the next iteration goes on to the next epoch. `batch_size` is for one
    rank. `remainder` settles the end of an epoch: "keep" gives smaller batches, "drop" leaves the
    rest out, and "pad" fills up with zeros and adds the bool column `__mask__`. `image_size`
    resizes images to one side, or to (height, width).
    """

    def __init__(
        self,
        split: Split,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epochs: int | None = 1,
        fields: Sequence[str] | None = None,
        unpack: bool = True,
        rank: int = 0,
        world_size: int = 1,
        remainder: str = "keep",
        image_size: int | Sequence[int] | None = None,
        check_crc: bool = True,
    ) -> None:
        self._feed = Feed(
            split,
            batch_size,
            shuffle=shuffle,
            seed=seed,
            epochs=epochs,
            fields=fields,
            unpack=unpack,
            rank=rank,
            world_size=world_size,
            remainder=remainder,
            image_size=image_size,
            check_crc=check_crc,
        )
        self._begin(Place(0))

    def _begin(self, place: Place) -> None:
        self._next = self._feed.resumed(place)
        self._first = place
        self._running: Tour | None = None
        self._delivered = Block(*place, 0, 0), 0  # A block, and how many of its batches are out.

    def __len__(self) -> int:
        """Return the batches in the iteration under way, or else in the next one."""
        steps = self._feed.steps(self._running or self._next)
        if steps is None:
            raise TypeError("With epochs=None a loader never ends, so it has no length.")
        return steps

    def __iter__(self) -> Iterator[Batch]:
        return self._deliver(lambda tour: map(self._feed.read, self._feed.blocks(tour)))

    def _deliver(self, read: Callable[[Tour], Iterator[Batch]]) -> Iterator[Batch]:
        tour = self._running = self._next
        try:
            for block, columns in zip(self._feed.blocks(tour), read(tour), strict=True):
                self._next = self._feed.tour(block.epoch + 1)
                for count, batch in enumerate(self._feed.cut(block, columns), 1):
                    self._delivered = block, count
                    yield batch
            self._next = self._feed.tour(tour.until or 0)
            self._delivered = Block(self._next.epoch, 0, 0, 0), 0
        finally:
            self._running = None

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Return the state after the batches delivered so far. It is the same on every rank.

        With `batches`, return the state after that many, counted over all epochs from the
        loader's start or from the state that it loaded. That serves frameworks that prefetch.
        """
        if batches is not None:
            return self._feed.state(self._feed.after(self._first, whole_number("batches", batches)))
        block, count = self._delivered
        position = self._feed.schedule(block.start).position(block.step + count)
        return self._feed.state(Place(block.epoch, position if count else block.start))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration the rest of the saved one. Batch size and ranks may differ."""
        self._begin(self._feed.restore(state))


class LoaderInside:
    """For a framework's DataLoader that is built on a Loader: its length and its state."""

    _loader: Loader

    def __len__(self) -> int:
        return len(self._loader)

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Return the state after the batches delivered, whatever the workers have read ahead."""
        return self._loader.state_dict(batches)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration the rest of the saved one."""
        self._loader.load_state_dict(state)
