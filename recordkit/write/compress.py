"""`--compress` and `--raw`: storing some fields as zlib streams or plain bytes, and when that pays."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from shlex import quote

import numpy as np

from recordkit.columns import Array, presence
from recordkit.dataset.agreement.agree import agree
from recordkit.errors import InputError, OptionError
from recordkit.format.deflate import deflated
from recordkit.format.layout import slot_bytes
from recordkit.format.manifest import ShardInfo
from recordkit.kinds import kind_of
from recordkit.schema import (
    NUMBERS,
    Schema,
    as_compressed,
    can_compress,
    compressed_names,
    described,
    notes_of,
    with_notes,
)
from recordkit.sources.source import Source, side_of
from recordkit.sources.wrapper import Wrapper
from recordkit.text import format_size, some
from recordkit.write.plan import Plan

IN_BYTES = "raw", "pixels"  # The encodings that --raw has nothing to change in.
_LEAST_BYTES = 1024  # Inflating a smaller value costs more than reading it.
_PAYS_FROM = 3  # The factor by which a record must shrink.
_SAMPLED_RECORDS, _PIECE, _PIECES = 4, 65_536, 4


class _Stored(Wrapper):
    """The source's values, under a schema that stores them in another way."""

    def __init__(self, source: Source, schema: Schema) -> None:
        self._wrap([source], [agree(schema, side_of(source))], record_bytes=None)


def with_raw(source: Source, names: Sequence[str] | None) -> Source:
    """Return the source with the numbers of these fields as their little-endian bytes."""
    schema = source.schema
    fitting = [
        n
        for n, f in schema.items()
        if f.shape and f.dtype in NUMBERS and not kind_of(f).holds_files
    ]
    for name in (name for name in names or () if name not in fitting):
        remedy = f"Here it can take {some(fitting, 10)}." if fitting else "There is none here."
        found = described(schema, name) if name in schema else "no field of these records"
        raise OptionError(f"--raw takes lists of numbers, and {name!r} is {found}. {remedy}")
    changed = {
        n: replace(schema[n], encoding="raw")
        for n in names or ()
        if schema[n].encoding not in IN_BYTES
    }
    return (
        _Stored(source, with_notes({**schema, **changed}, notes_of(schema))) if changed else source
    )


def with_compressed(source: Source, names: Sequence[str] | None) -> Source:
    """Return the source with just these fields compressed. None leaves it as it is."""
    schema = source.schema
    if names is None or {*names} == {*compressed_names(schema)}:
        return source
    for name in (name for name in names if name not in schema or not can_compress(schema[name])):
        fitting = [other for other, field in schema.items() if can_compress(field)]
        remedy = f"Here it can take {some(fitting, 10)}." if fitting else "There is none here."
        if name in schema and kind_of(schema[name]).holds_files:
            remedy = "Image files are compressed already; --store pixels makes arrays of them."
        if name.lower() == "gzip":
            remedy += " For whole shards, pass --compression gzip."
        found = described(schema, name) if name in schema else "no field of these records"
        raise OptionError(
            f"--compress takes bits and arrays of one shape, and {name!r} is {found}. {remedy}"
        )
    fields = {
        name: as_compressed(field) if name in names else replace(field, compressed=False)
        for name, field in schema.items()
    }
    return _Stored(source, with_notes(fields, notes_of(schema)))


def saving(plan: Plan, shards: Mapping[str, Sequence[ShardInfo]]) -> Iterator[str]:
    """Yield a note on what compressing saved, if any field is compressed."""
    if not (names := compressed_names(plan.layout.schema)):
        return
    every = [shard for each in shards.values() for shard in each]
    size = sum(shard.raw_bytes for shard in every)
    before = plan.record_bytes * sum(shard.records for shard in every)
    told = f"With {some(names)} compressed, the records written take {format_size(size)}"
    if size * 1.1 > before:
        yield f"{told}, which saves next to nothing. They would read faster without --compress."
    else:
        yield f"{told} instead of {format_size(before)}: {before / size:.1f} times smaller."


def suggestion(plan: Plan) -> Iterator[str]:
    """Yield a note that suggests the option, if a few records show that it would pay."""
    schema, saved = plan.layout.schema, dict[str, float]()
    for name, field in () if compressed_names(schema) else schema.items():
        size = slot_bytes(as_compressed(field)) if can_compress(field) else 0
        if size >= max(_LEAST_BYTES, plan.record_bytes / 16):
            with suppress(InputError):  # Writing reports a bad record, or skips it.
                saved[name] = size * _saved_share(plan.source, name)
    left = plan.record_bytes - sum(saved.values())
    if 0 < left <= plan.record_bytes / _PAYS_FROM:
        flags = " ".join(f"--compress {quote(name)}" for name in saved if saved[name])
        if plan.options.compression:
            yield f"In place of gzip, {flags} would keep the exact shuffle and random access."
            return
        yield (
            f"By a sample, {flags} would make the records about {plan.record_bytes / left:.0f} "
            "times smaller. They then read faster from a store or a cold disk, and slower from memory."
        )


def _saved_share(source: Source, name: str) -> float:
    """It stops at the first value that hardly shrinks, since noise is slow to compress."""
    shares = []
    for row in np.unique(np.linspace(0, len(source) - 1, _SAMPLED_RECORDS).astype(np.int64)):
        batch = source._values(name, np.array([row]))
        if not np.all(batch.get(presence(name), True)):
            return 0
        pieces = _pieces(kind_of(source.schema[name]).packed(np.asarray(batch[name])))
        shares.append(1 - len(deflated(pieces).values) / pieces.size)
        if shares[-1] < 1 / 2:
            return 0
    return float(np.mean(shares))


def _pieces(value: Array) -> Array:
    data = np.ascontiguousarray(value).reshape(1, -1).view(np.uint8)
    if data.size <= _PIECE * _PIECES:
        return data
    pieces = data[0, : data.size // _PIECE * _PIECE].reshape(-1, _PIECE)
    return pieces[(np.arange(_PIECES) * 2 + 1) * len(pieces) // (2 * _PIECES)]
