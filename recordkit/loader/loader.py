"""The NumPy loader, and the methods that the frameworks' loaders share with it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from recordkit.columns import Batch
from recordkit.dataset.split import Split
from recordkit.loader.iterations import Iterations
from recordkit.loader.options import LANES, LoaderOptions
from recordkit.loader.padding import Pad
from recordkit.transforms.check_steps import Transform


class Resumable:
    """A length, an epoch, a state and figures."""

    _is_recordkits = True

    def __init__(self, iterations: Iterations) -> None:
        self._iterations = iterations

    def __len__(self) -> int:
        """Return the batches in the iteration under way, or else in the next one."""
        return len(self._iterations)

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration start at this epoch. A restored position within it is kept."""
        self._iterations.set_epoch(epoch)

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Return the state after the batches delivered so far. It is the same on every rank.

        With `batches`, return the state after that many, counted over all epochs from the
        loader's start or from the state that it loaded. That serves frameworks that prefetch.
        """
        return self._iterations.state(batches)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration the rest of the saved one. Batch size and ranks may differ."""
        self._iterations.restore(state)

    def stats(self) -> dict[str, Any]:
        """Return what has been delivered so far, and where the time went, as a dict for JSON.

        `records` and their stored `bytes` came in `seconds` of looping, and the loop spent the
        share `waiting` of those asking for a batch. `stages` has the seconds of work in "fetch",
        "check", "decode", "transform", "function" and "finish", summed over threads and workers.
        """
        return self._iterations.meter.stats()


class Loader(Resumable):
    """Batches of a split, as dicts of NumPy arrays that own their memory.

    An epoch visits each record once over all ranks, and every rank takes the same number of
    steps. The order depends only on `seed` and the epoch. Each iteration runs `epochs` epochs
    (None never ends), and the next iteration goes on to the next epoch. But an iteration that is
    dropped after its first batch is only a look, and moves nothing.

    `shuffle=True` is an exact shuffle. `shuffle="stream"` reads long runs of records from `lanes`
    places at once, which is far faster from a store, or where the split is larger than memory.
    Its order also depends on `lanes`. Gzip shards, and a URL with a small cache, are mixed less.

    `batch_size` is for one rank. `remainder` settles the end of an epoch: "keep" gives smaller
    batches, "drop" leaves the rest out, and "pad" fills up with zeros and adds the bool column
    `__mask__`. `image_size` resizes images to one side, or to (height, width).

    `transform` is a step of `recordkit.transforms`, a function `fn(record, rng)`, or a list of
    those. Its draws depend only on the seed, the epoch and the record's position in it.
    `decode=False` gives image files as bytes. For JPEG files, `decode="dct"` gives the quantized
    coefficients, with a column `NAME_tables` beside them, and `decode="ycbcr"` unrounded float32.
    `threads` decode and transform ahead of the loop:
    by default one for each core, and with 0 none.

    `pad` makes lists into rectangles, each with a column `NAME_length`. True fills every list to
    the longest of its batch. `{"tokens": 512}` gives a fixed length, to which longer rows are cut
    with a warning, and `{"tokens": None}` the longest. `pad_value` is one value, or a dict by field.
    `bucket_by` names a stored list, text or number, and puts records of like length into a batch.
    The order then also depends on `batch_size` and `world_size`.
    """

    def __init__(
        self,
        split: Split,
        batch_size: int,
        *,
        shuffle: bool | str = False,
        seed: int = 0,
        epochs: int | None = 1,
        fields: Sequence[str] | None = None,
        unpack: bool = True,
        rank: int = 0,
        world_size: int = 1,
        remainder: str = "keep",
        image_size: int | Sequence[int] | None = None,
        check_crc: bool = True,
        lanes: int = LANES,
        transform: Transform = None,
        decode: bool | str = True,
        threads: int | None = None,
        pad: Pad = None,
        pad_value: Any = 0,
        bucket_by: str | None = None,
    ) -> None:
        super().__init__(Iterations(split, LoaderOptions.of(locals())))

    def __iter__(self) -> Iterator[Batch]:
        return self._iterations.batches()

    set_epoch, state_dict = Resumable.set_epoch, Resumable.state_dict
    load_state_dict, stats = Resumable.load_state_dict, Resumable.stats
