"""Batches as a pure function of a place in the order. Every framework's loader is built on this."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from recordkit import buffers
from recordkit.columns import MASK, Batch, Ints, Ragged, blank, count_rows
from recordkit.dataset.cache import CAP_SETTING, cache_cap
from recordkit.dataset.decode_images import delivered_shape
from recordkit.dataset.split import BLOCK_BYTES, Split, unpacked
from recordkit.dataset.windows import WindowedOrder
from recordkit.errors import InputError, OptionError, one_of, whole_number
from recordkit.images.resize import Size, parse_image_size
from recordkit.loader.orders.grouped import GroupedOrder, shards_in_a_group
from recordkit.loader.schedule import Schedule
from recordkit.permutation import ORDER_VERSION, Permutation
from recordkit.schema import array_dtype, is_image

log = logging.getLogger("recordkit")

_BLOCK_RECORDS = 16_384
_ROWS_AHEAD = 2048
_UNEVEN = 4  # A block that takes this many times its planned bytes is read in parts.

_permutation = lru_cache(maxsize=8)(Permutation)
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


class Part(NamedTuple):
    """The batches of a block end to end, and the blocks that were left over for being too large."""

    block: Block
    columns: Batch
    rest: tuple[Block, ...]


def check_split(split: object) -> Split:
    """Refuse what is not a Split, such as the whole dataset or its path."""
    if not isinstance(split, Split):
        raise OptionError(
            f"Expected a Split, not {type(split).__name__}. "
            "Pass one such as recordkit.open(path)['train']."
        )
    return split


def _as_float(column: Any) -> Any:
    if isinstance(column, Ragged):
        return Ragged(_as_float(column.values), column.offsets)
    if column.dtype == np.float32:
        return column
    floats = buffers.empty(column.shape, np.float32)
    floats[...] = column
    return floats


@dataclass(frozen=True)
class Pipeline:
    """A split and the options of a loader, checked. It holds no position."""

    split: Split
    batch_size: int
    shuffle: bool = False
    seed: int = 0
    epochs: int | None = 1
    fields: Sequence[str] | None = None
    unpack: bool = True
    rank: int = 0
    world_size: int = 1
    remainder: str = "keep"
    image_size: Size | None = None
    check_crc: bool = True
    block_bytes: int = BLOCK_BYTES
    as_float: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_split(self.split)
        least = {"batch_size": 1, "seed": 0, "rank": 0, "world_size": 1}
        for name, low in (least | ({} if self.epochs is None else {"epochs": 1})).items():
            vars(self)[name] = whole_number(name, getattr(self, name), low)
        one_of("remainder", self.remainder, ("keep", "drop", "pad"))
        if self.rank >= self.world_size:
            raise OptionError(f"rank must be under world_size {self.world_size}, not {self.rank}.")
        if not self.names:
            raise OptionError("fields is empty. Name at least one, or pass None for all.")
        for name in self.as_float:
            field = self.split.schema[name]
            packed = field.dtype == "bits" and not self.unpack
            if name not in self.names or packed or array_dtype(field).kind not in "biuf":
                raise OptionError(
                    f"as_float names {name!r}, which is not read here as real numbers."
                )
        if self._sizes_vary and (self.batch_size > 1 or self.remainder == "pad"):
            raise OptionError(
                f"The images of {self._sizes_vary!r} differ in size, so they cannot be batched as "
                "they are. Pass image_size=(height, width), or a batch size of 1."
            )
        if (
            self.size
            and "stego" in self.names
            and self.split.schema["stego"].shape[:2] != self.size
        ):
            log.warning("image_size resizes the images, and resizing destroys the stego signal.")
        if not self.schedule().steps:
            raise OptionError(
                f"{self.split.name!r} has {len(self.split):,} records, which gives no batch of "
                f"{self.batch_size * self.world_size:,}. Use a smaller batch, or remainder='keep'."
            )

    @cached_property
    def names(self) -> list[str]:
        """The fields to read."""
        fields = [self.fields] if isinstance(self.fields, str) else self.fields
        return list(dict.fromkeys(self.split.schema if fields is None else fields))

    @cached_property
    def size(self) -> tuple[int, int] | None:
        """`image_size`, as height and width."""
        return parse_image_size("image_size", self.image_size)

    @cached_property
    def _sizes_vary(self) -> str | None:
        """The first field whose images would come in different sizes."""
        fields = {name: self.split.schema[name] for name in self.names}
        varying = (
            n for n, f in fields.items() if is_image(f) and None in delivered_shape(f, self.size)
        )
        return next(varying, None)

    def schedule(self, start: int = 0) -> Schedule:
        """Return the steps of an epoch from position `start`."""
        size = len(self.split)
        return _schedule(size, self.batch_size, self.rank, self.world_size, self.remainder, start)

    def span(self, epoch: int) -> Span:
        """Return a whole iteration from the start of an epoch."""
        return Span(epoch, 0, self.epochs and epoch + self.epochs)

    def _usual_end(self, epoch: int) -> int | None:
        """Return where the iteration that holds an epoch ends, if none was ever cut short."""
        return self.epochs and (epoch // self.epochs + 1) * self.epochs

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
        if until and self.epochs and epoch >= until:
            until += ((epoch - until) // self.epochs + 1) * self.epochs
        return Span(epoch, self.schedule().position(steps), until)

    @cached_property
    def block_steps(self) -> int:
        """The most batches in a block."""
        if self._sizes_vary:
            return 1
        size, delivered = self.split._shards.mean_record_bytes, 0
        for name in self.names:
            field = self.split.schema[name]
            floats = name in self.as_float or (field.dtype == "bits" and self.unpack)
            if is_image(field) or floats:
                values = math.prod(n or 1 for n in delivered_shape(field, self.size))
                delivered += values * (4 if floats else 1)
        size = max(size, delivered)
        most = self.block_bytes
        if self.split._shards.remote:  # Blocks that are read at once must not evict each other.
            most = min(most, cache_cap() // 16)
        return max(1, min(_BLOCK_RECORDS, most // size) // self.batch_size)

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

    @cached_property
    def _group(self) -> int | None:
        """The number of shards that are shuffled together, where the cache cannot hold all."""
        if not self.split._shards.remote or not len(self.split):
            return None
        shards = self.split._shards.shards[self.split._shard_span()]
        return shards_in_a_group([shard.info for shard in shards], cache_cap())

    @property
    def _order(self) -> str:
        if not self.shuffle:
            return "stored"
        if self.split._shards.compressed:
            return "windowed"
        return f"shards in groups of {self._group}" if self._group else "exact"

    def rows(self, block: Block) -> Ints:
        """Return the stored rows of a block, in the order of delivery."""
        # Working out a few rows takes as long as a thousand, so small blocks share a reckoning.
        span = _ROWS_AHEAD // (self.block_steps * self.batch_size) * self.block_steps
        full = self.schedule(block.start).full_steps
        if not span or block.step >= full:
            return self._rows(block)
        within = block.step % span
        first = block.step - within
        ahead = block._replace(step=first, steps=min(span, full - first))
        known = vars(self).get("_ahead")
        if not known or known[0] != ahead:
            known = vars(self)["_ahead"] = ahead, self._rows(ahead)
        rows: Ints = known[1][within * self.batch_size : (within + block.steps) * self.batch_size]
        return rows

    def _rows(self, block: Block) -> Ints:
        positions = self.schedule(block.start).positions(block.step, block.steps).reshape(-1)
        key = "read", self.seed, block.epoch
        if self._order == "exact":
            positions = _permutation(len(self.split), *key).apply(positions)
        elif self._order == "windowed":
            infos = [shard.info for shard in self.split._shards.shards]
            positions = WindowedOrder(infos, self.split._rows, *key).apply(positions)
        elif self.shuffle and self._group:
            order = GroupedOrder(self.split._shards.starts, self.split._rows, self._group, *key)
            positions = order.apply(positions)
        return self.split._stored_rows(positions)

    def _parts(self, block: Block, rows: Ints) -> list[Block]:
        """Cut a block by its true bytes. It was planned by the mean, and records may be uneven."""
        if block.steps == 1 or self.split._shards.even:
            return [block]
        sizes = self.split._shards.sizes(rows).reshape(block.steps, -1).sum(axis=1)
        if sizes.sum() <= _UNEVEN * self.block_bytes:
            return [block]
        firsts = np.unique(sizes.cumsum() // self.block_bytes, return_index=True)[1].tolist()
        edges = itertools.pairwise([*firsts, block.steps])
        return [block._replace(step=block.step + a, steps=b - a) for a, b in edges]

    def read(self, block: Block, whole: bool = False) -> Part:
        """Return a block with bits still packed. Unless `whole`, a large one is only begun."""
        rows = self.rows(block)
        first, *rest = [block] if whole else self._parts(block, rows)
        rows = rows[: len(rows) // block.steps * first.steps]
        batch = self.split._columns(rows, self.names, self.check_crc, self.size, self.as_float)
        for name in self.names if self._sizes_vary else ():
            if is_image(self.split.schema[name]):
                batch[name] = batch[name][0][None]
        batch = self._padded(batch, first.steps) if self.remainder == "pad" else batch
        return Part(first, batch, tuple(rest))

    def _padded(self, batch: Batch, steps: int) -> Batch:
        count, size = count_rows(batch), steps * self.batch_size
        for name, column in batch.items() if count < size else ():
            if isinstance(column, Ragged):
                batch[name] = Ragged(
                    column.values, np.pad(column.offsets, (0, size - count), "edge")
                )
            else:
                text = name in self.split.schema and self.split.schema[name].dtype == "string"
                batch[name] = blank((size, *column.shape[1:]), column.dtype, text)
                batch[name][:count] = column
        return batch | {MASK: np.arange(size) < count}

    def widened(self, batch: Batch) -> Batch:
        """Return columns that have been read, with float32 in those that are to have it."""
        batch = unpacked(self.split.schema, batch) if self.unpack else batch
        return batch | {name: _as_float(batch[name]) for name in self.as_float}

    def cut(self, block: Block, columns: Batch) -> Iterator[Batch]:
        """Yield the batches of a block that has been read, each in its own memory."""
        size, schema = count_rows(columns) // block.steps, self.split.schema
        unpack = self.unpack and any(schema[name].dtype == "bits" for name in self.names)
        for at in range(0, size * block.steps, size):
            batch = columns
            if block.steps > 1:
                batch = {name: column[at : at + size].copy() for name, column in columns.items()}
            yield unpacked(schema, batch) if unpack else batch

    def state(self, rest: Span) -> dict[str, Any]:
        """Return what is left of an iteration, with all that gives it meaning, for JSON."""
        unusual = rest.until != self._usual_end(rest.epoch)
        return {
            "dataset": self.split._identity,
            "order": self._order,
            "order_version": ORDER_VERSION,
            "seed": self.seed if self.shuffle else None,
            "epoch": rest.epoch,
            "position": rest.position,
        } | ({"until": rest.until} if unusual else {})

    def restore(self, state: Mapping[str, Any]) -> Span:
        """Return what a state has left to read, if the state means the same for this pipeline."""
        present = self.state(self.span(0))
        if not isinstance(state, Mapping) or not present.keys() <= state.keys():
            raise InputError("This is not a loader's state. Pass what state_dict() returned.")
        remedies = {
            "dataset": "Open the dataset and split that it was saved from, or start without it.",
            "order": f"Set shuffle, and for a URL {CAP_SETTING}, as when the state was saved.",
            "order_version": "Use the release of recordkit that saved it, or start without it.",
            "seed": "Pass the saved seed.",
        }
        for key, remedy in remedies.items():
            if state[key] != present[key]:
                raise InputError(
                    f"The state was saved with {key} {state[key]!r}, and this loader has "
                    f"{present[key]!r}. {remedy}"
                )
        epoch, position, until = (
            whole_number(f"The state's {key}", state.get(key, 0)) for key in Span._fields
        )
        if position > len(self.split):
            raise InputError(f"The state's position {position:,} is past the last record.")
        self.schedule(position)
        fits = 0 < until - epoch <= (self.epochs or 0)
        return Span(epoch, position, until if fits else self._usual_end(epoch))
