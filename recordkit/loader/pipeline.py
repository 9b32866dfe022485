"""From a block of steps to its batches: schedule, order, view, fetch, check, decode, finish."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from recordkit.columns import Batch, Ints, Ragged, presence
from recordkit.dataset.fetch.fetcher import Fetcher
from recordkit.dataset.read_records import ReadRecords
from recordkit.dataset.split import Split, view_of
from recordkit.errors import OptionError, RecordkitError
from recordkit.format.batches import unpacked
from recordkit.kinds import kind_of, kinds_of
from recordkit.loader import finish
from recordkit.loader.blocks import Block, BlockPlan
from recordkit.loader.cut_rows import CutRows
from recordkit.loader.options import LoaderOptions
from recordkit.loader.orders import choose_order
from recordkit.loader.padding import Padding, length_columns
from recordkit.loader.targets import listed
from recordkit.schema import Schema, array_dtype, compressed_names
from recordkit.stages import Spent, stage, switch
from recordkit.storage.cache import cache_cap
from recordkit.threads import usable_cores
from recordkit.transforms.check_steps import JPEG_DTYPES
from recordkit.transforms.lookalikes import spoiled_fields
from recordkit.transforms.records_to_columns import Forms
from recordkit.transforms.transformer import Transformer

log = logging.getLogger("recordkit")

_BLOCK_RECORDS = 16_384
_FUNCTION_RECORDS = 512  # Python runs for each anyway, and a slow function must not stall the loop.
_MOST_INFLATING = 4  # Threads, unless more are asked for.
_RENDERED_BYTES = (
    16_000_000  # Drawing a block's geometry takes half a millisecond, whatever its size.
)
_MOST_SHARING = 8  # So few batches of a rendered block are not copied apart.
_RECORDS_AHEAD = 2048
_USUAL_SIDE = 512  # Of an image whose size is not known.
_PROBED_RECORDS = 256  # They show whether what a function returns varies in length.
_UNEVEN = 4  # A block that takes this many times its planned bytes is read in parts.


class Part(NamedTuple):
    """The batches of a block end to end, and the blocks that were left over for being too large."""

    block: Block
    columns: Batch
    rest: tuple[Block, ...]
    cut: Mapping[str, int] | None = None  # The rows of each column that `pad` has cut.
    records: int = 0
    spent: Spent = Spent()


class Pipeline:
    """A split and options that fit it. It holds no position, so any thread can read any block."""

    def __init__(self, split: Split, options: LoaderOptions, forms: Forms | None = None) -> None:
        """`forms` are those that a function's columns were found to have by an earlier pipeline."""
        self.view, self.split, self.options = view_of(split), split, options
        stored, size = split.schema, options.image_size
        self.padding = Padding(options.pad, options.pad_value, stored)
        lists = length_columns(stored) if self.padding else {}
        asked = stored if options.fields is None else listed(options.fields)
        self.names = [*dict.fromkeys(lists.get(name, name) for name in asked)]
        if not self.names:
            raise OptionError("fields is empty. Name at least one, or pass None for all.")
        # A value for each box must go when its box does, so the boxes are read too.
        followed = (stored[name].follows for name in self.names if options.transform or size)
        self.unasked = {name for name in followed if name and name in stored} - {*self.names}
        self.names += sorted(self.unasked)
        # The fields as they leave the view.
        self.schema = Schema(
            {n: stored[n] if options.decode else kind_of(stored[n]).undecoded() for n in self.names}
        )
        self.transformer = self._new_transformer()
        self.transformer.gatherer.forms |= forms or {}
        self.varying, self._is_free = (
            self.transformer.varying,
            self.transformer.fitting.has_function,
        )
        kinds = kinds_of(self.schema).values()
        self._unpacks = options.unpack and any(k.stays_packed for k in kinds) and not self._is_free
        has_files = any(kind.holds_files for kind in kinds)
        # Blocks under way beside the one awaited. They keep the decoding threads busy, also
        # where Python waits for the GIL at every turn.
        heavy = has_files or options.transform or size
        inflating = min(usable_cores(), _MOST_INFLATING) if compressed_names(self.schema) else 0
        self.blocks_ahead = (
            0 if options.threads == 0 else 3 if heavy else options.threads or inflating
        )
        self.order = choose_order(self.view, options)
        self.view = self.order.view  # The same records, perhaps in an order that suits it better.
        self.streams = self.view.store.cached and self.order.in_runs  # Shards are then not copied.
        self._renders = self.transformer.has_steps and not self._is_free
        most_bytes = max(options.block_bytes, _RENDERED_BYTES * self._renders)
        self.plan = BlockPlan(len(split), options, self.steps_in(most_bytes))
        self._ahead: tuple[Block, Ints] | None = None
        self._check()

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline, (self.split, self.options, self.transformer.gatherer.forms)

    def changed(self, **options: Any) -> "Pipeline":
        """Return a pipeline with other options, whose batches have the same form."""
        changed = LoaderOptions.of(vars(self.options), **options)
        return Pipeline(self.split, changed, self.transformer.gatherer.forms)

    def _new_transformer(self) -> Transformer:
        options = self.options
        return Transformer(
            options.transform,
            self.split.schema,
            self.schema,
            options.unpack,
            options.decode,
            options.image_size,
            self.padding.widths,
            options.batch_size == 1,
        )

    def _check(self) -> None:
        options = self.options
        self.padding.check(self.transformer.fields, self._is_free)
        for name in () if self._is_free else options.as_float:
            packed = kind_of(self.split.schema[name]).stays_packed and not options.unpack
            if (
                name not in self.names
                or packed
                or array_dtype(self.schema[name]).kind not in "biuf"
            ):
                raise OptionError(
                    f"as_float names {name!r}, which is not read here as real numbers."
                )
        if (
            self.varying
            and not self._is_free
            and (options.batch_size > 1 or options.remainder == "pad")
        ):
            plain = options.decode not in JPEG_DTYPES
            crop = (
                "RandomResizedCrop(224), or image_size=(height, width)"
                if plain
                else "RandomCrop(256)"
            )
            raise OptionError(
                f"The images of {self.varying[0]!r} differ in size, so they cannot be batched as "
                f"they are. Pass a transform that ends in a crop, such as {crop}, or a batch size of 1."
            )
        if not self.plan.schedule().steps:
            raise OptionError(
                f"{self.split.name!r} has {len(self.split):,} records, which gives no batch of "
                f"{options.batch_size * options.world_size:,}. Use a smaller batch, or remainder='keep'."
            )

    def advise(self, said: set[str]) -> None:
        """Warn of what is allowed but unwise, unless that was `said`. Workers skip this."""
        size, advice = self.options.image_size, [*self.order.advice()]
        if self.options.decode in JPEG_DTYPES:
            _ = self.sample  # Only a record shows whether a field's files are JPEG.
        if size and "stego" in self.names and self.schema["stego"].shape[:2] != size:
            advice.append("image_size resizes the images, and resizing destroys the stego signal.")
        if self.transformer.fitting.resamples_pairs:
            advice.append(
                "The transform resizes the images, and resizing destroys the stego signal. "
                "RandomCrop, CenterCrop, RandomFlip and Dihedral keep it."
            )
        advice += spoiled_fields(
            self.schema, self.options.transform, self.transformer.fitting, size
        )
        for text in advice:
            if text not in said:
                said.add(text)
                log.warning(text)

    def steps_in(self, most_bytes: int) -> int:
        """Return how many batches take about this many bytes, as stored or as delivered."""
        options, delivered = self.options, 0
        for name in self.names:
            kind = kind_of(self.transformer.fields[name])
            floats = name in options.as_float or (kind.stays_packed and options.unpack)
            if form := self.transformer.fitting.forms.get(name):
                values = math.prod(n or _USUAL_SIDE for n in form.shape)
                delivered += values * (4 if floats else np.dtype(form.dtype).itemsize)
            elif kind.is_image or floats:
                values = math.prod(n or 1 for n in kind.field.shape)
                delivered += values * (4 if floats else 1)
            if width := self.padding.widths.get(name):
                item = math.prod(n or 1 for n in kind.field.shape[1:])
                delivered += width * item * array_dtype(kind.field).itemsize
        if self.view.store.cached and not self.streams:  # Blocks must not evict each other.
            most_bytes = min(most_bytes, cache_cap() // 16)
        most = _FUNCTION_RECORDS if self._is_free else _BLOCK_RECORDS
        records = min(most, most_bytes // max(self.view.store.mean_read_bytes, delivered))
        return 1 if self.varying else max(1, records // options.batch_size)

    def positions(self, block: Block) -> Ints:
        """Return this rank's positions in a block, in the order of delivery."""
        return (
            self.plan.schedule(block.start).positions(self.order, block.step, block.steps).ravel()
        )

    def _records(self, block: Block, fetcher: Fetcher | None) -> Ints:
        # Working out a few records takes as long as a thousand, so small blocks share the work.
        size, steps = self.options.batch_size, self.plan.block_steps
        shared = _RECORDS_AHEAD // (steps * size) * steps
        full = self.plan.schedule(block.start).full_steps
        if not shared or block.step >= full or self.order.reads_records:
            return self.order.records_through(fetcher, block.epoch, self.positions(block))
        within = block.step % shared
        ahead = block._replace(
            step=block.step - within, steps=min(shared, full - block.step + within)
        )
        known = self._ahead
        if not known or known[0] != ahead:
            known = self._ahead = ahead, self.order.records(block.epoch, self.positions(ahead))
        return known[1][within * size : (within + block.steps) * size]

    def _parts(self, block: Block, records: Ints, fetcher: Fetcher | None) -> list[Block]:
        """Cut a block by its true bytes. It was planned by the mean, and records may be uneven."""
        if block.steps == 1 or self.view.store.even:
            return [block]
        sizes, most = (
            self.view.at(block.epoch).sizes(records, fetcher).reshape(block.steps, -1).sum(1),
            self.options.block_bytes,
        )
        if sizes.sum() <= _UNEVEN * most:
            return [block]
        firsts = np.unique(sizes.cumsum() // most, return_index=True)[1].tolist()
        edges = itertools.pairwise([*firsts, block.steps])
        return [block._replace(step=block.step + a, steps=b - a) for a, b in edges]

    def read(
        self, block: Block, whole: bool = False, fetcher: Fetcher | None = None, waited: float = 0
    ) -> Part:
        """Return a block with bits still packed. Unless `whole`, a large one is only begun.

        `waited` is the time that it took the fetcher to load it.
        """
        options, spent = (
            self.options,
            Spent([("fetch", waited)] if waited else [], 0, self._is_free),
        )
        before = switch(spent, "fetch")
        try:
            records = self._records(block, fetcher)
            first, *rest = [block] if whole else self._parts(block, records, fetcher)
            records, spent.bytes = records[: len(records) // block.steps * first.steps], 0
            batch = self._columns(records, block.epoch, lambda: self.positions(first), fetcher)
        finally:
            switch(*before)
        if not self.padding and options.remainder != "pad":
            return Part(first, batch, tuple(rest), None, len(records), spent)
        with stage("finish", spent):
            batch = self.padding.as_lists(batch)
            if options.remainder == "pad":
                batch = finish.padded(self.schema, batch, first.steps * options.batch_size)
            batch, cut = self.padding.apply(batch, first.steps) if self.padding else (batch, None)
        return Part(first, batch, tuple(rest), cut, len(records), spent)

    def count_cut(self, part: Part, tally: CutRows) -> None:
        if part.cut:
            tally.add(
                part.block, part.records, part.cut, self.plan.schedule(part.block.start).steps
            )

    def _columns(
        self,
        records: Ints,
        epoch: int,
        positions: Callable[[], Ints],
        fetcher: Fetcher | None,
        probe: Transformer | None = None,
    ) -> Batch:
        options, view, transformer = self.options, self.view.at(epoch), probe or self.transformer
        if transformer.has_steps and not len(records):  # Only a record shows what steps make of it.
            return {name: column[:0] for name, column in self.sample.items()}
        as_float = () if transformer.has_steps or options.image_size else options.as_float
        batch = view.columns(
            records, self.names, check_crc=options.check_crc, as_float=as_float, fetcher=fetcher
        )
        if transformer.is_idle:
            return batch
        # Positions take time to work out, and only steps draw by them.
        key, places = (epoch, options.seed), positions() if transformer.has_steps else records
        read = ReadRecords(view, self.split.name, records, batch)
        ask_more = dict if probe else self._probed_forms
        with stage("transform"):
            batch = read.transformed(transformer, key, places, options.threads, ask_more)
        unasked = self.unasked | {*map(presence, self.unasked)}
        return {name: column for name, column in batch.items() if name not in unasked}

    def _first_records(self, count: int, probe: Transformer | None = None) -> Batch:
        first = np.arange(min(count, len(self.view)))
        fetcher = self.view.store.range_fetcher if self.streams else None
        return self._columns(first, 0, lambda: first, fetcher, probe)

    def _probed_forms(self) -> Forms:
        """An iteration's first block is one batch, which says little of what a function returns."""
        probe, block = self._new_transformer(), self.plan.block_steps * self.options.batch_size
        with suppress(RecordkitError):  # A bad record is reported when its turn comes.
            self._first_records(min(_PROBED_RECORDS, block), probe)
        return probe.gatherer.forms

    @cached_property
    def sample(self) -> Batch:
        """The first record, as a batch. It shows what a transform delivers."""
        return self._first_records(1)

    def batches(self, part: Part) -> Iterator[Batch]:
        """Yield the batches of what has been read, of which no two overlap in memory."""
        shares = self._renders and part.block.steps <= _MOST_SHARING
        even = [
            name
            for name, column in part.columns.items()
            if isinstance(column, Ragged) and self.padding.covers(name, True)
        ]
        uncopied = self.transformer.fitting.forms if shares else ()
        batches = finish.cut(part.columns, part.block.steps, uncopied, even)
        return map(partial(unpacked, self.schema), batches) if self._unpacks else batches

    def widened(self, part: Part) -> Batch:
        """Return what has been read as one batch, with float32 in the columns that are to have it."""
        batch = unpacked(self.schema, part.columns) if self._unpacks else part.columns
        return batch | {name: finish.as_float32(batch[name]) for name in self.options.as_float}
