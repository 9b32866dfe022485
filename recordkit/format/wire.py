"""Protobuf's wire format, for many messages at once."""

from dataclasses import dataclass

import numpy as np

from recordkit.columns import Array, Ints, Ragged, offsets_of

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5

# Tags, as field number << 3 | wire type.
FIRST = 0x0A  # Example.features, Features.feature, an entry's key, a list's values.
SECOND = 0x12  # An entry's value.
BYTES_LIST, FLOAT_LIST, INT64_LIST = 0x0A, 0x12, 0x1A
KIND_NAMES = {BYTES_LIST: "bytes_list", FLOAT_LIST: "float_list", INT64_LIST: "int64_list"}

_SIZE_LIMITS = np.array([1 << 7 * n for n in range(1, 10)], np.uint64)

# With fewer messages than this still open, a plain loop beats a round of array calls.
_LOCKSTEP_FROM = 24


class WireError(Exception):
    """The bytes at offset `args[0]` are not protobuf."""


def list_tag(encoding: str) -> int:
    """Return the tag of the list that holds values of this encoding."""
    return {"float_list": FLOAT_LIST, "int64_list": INT64_LIST}.get(encoding, BYTES_LIST)


def varint_size(number: int) -> int:
    """Return the fewest bytes that hold a number that is not negative."""
    return max(1, (number.bit_length() + 6) // 7)


def varint(number: int) -> bytes:
    """Return one shortest varint."""
    last = varint_size(number) - 1
    return bytes(number >> 7 * i & 0x7F | (0x80 if i < last else 0) for i in range(last + 1))


def padded_varints(numbers: Array, width: int) -> Array:
    """Return a matrix with one varint of exactly `width` bytes in each row."""
    unsigned = numbers.astype(np.int64).view(np.uint64)
    columns = np.empty((width, len(numbers)), np.uint8)
    for i in range(width):
        np.copyto(columns[i], unsigned >> 7 * i, casting="unsafe")
    columns[:-1] |= 0x80
    columns[-1] &= 0x7F
    return np.ascontiguousarray(columns.T)


def read_padded_varints(rows: Array) -> Ints:
    """Undo `padded_varints`."""
    digits = (np.ascontiguousarray(rows.T) & 0x7F).astype(np.int64)
    numbers: Ints = digits[0]
    for i in range(1, len(digits)):
        numbers |= digits[i] << 7 * i
    return numbers


def varints(numbers: Array, prefix: bytes = b"") -> Ragged:
    """Return each number as a shortest varint, after `prefix`."""
    sizes = np.searchsorted(_SIZE_LIMITS, numbers.astype(np.int64).view(np.uint64), "right") + 1
    width = int(sizes.max(initial=1))
    rows = np.empty((len(numbers), len(prefix) + width), np.uint8)
    rows[:, : len(prefix)] = np.frombuffer(prefix, np.uint8)
    rows[:, len(prefix) :] = padded_varints(numbers, width)
    sizes += len(prefix)
    rows[np.arange(len(rows)), sizes - 1] &= 0x7F
    return Ragged(rows[np.arange(rows.shape[1]) < sizes[:, None]], offsets_of(sizes))


def read_varints(data: Array, at: Ints, widest: int = 10) -> tuple[Ints, Ints]:
    """Return the varint at each offset, and the offset after it. Callers check the bounds."""
    first = data.take(at, mode="clip")
    numbers, after = (first & 0x7F).astype(np.int64), at + 1
    longer = np.flatnonzero(first >= 0x80)
    for i in range(1, widest):
        if not len(longer):
            break
        byte = data.take(after[longer], mode="clip")
        numbers[longer] |= (byte & 0x7F).astype(np.int64) << 7 * i
        after[longer] += 1
        longer = longer[byte >= 0x80]
    if len(longer):
        raise WireError(int(at[longer[0]]))
    return numbers, after


@dataclass(frozen=True)
class Parts:
    """The fields of many messages, in the order that they lie in the buffer."""

    message: Ints  # The message that each field belongs to.
    tag: Ints
    start: Ints  # The value's bytes, without its tag or length.
    end: Ints

    def where(self, wanted: Array) -> "Parts":
        if wanted.all():
            return self
        return Parts(self.message[wanted], self.tag[wanted], self.start[wanted], self.end[wanted])


def split_messages(data: Array, starts: Ints, ends: Ints) -> Parts:
    """Find the fields of the messages at `starts:ends`, which must ascend.

    All messages advance together, one field in each round.
    """
    rounds = []
    message = np.flatnonzero(starts < ends)
    at, limit = starts[message], ends[message]
    while len(message) >= _LOCKSTEP_FROM:
        tag, start, end = _next_fields(data, at, limit)
        rounds.append((message, tag, start, end))
        more = end < limit
        message, at, limit = message[more], end[more], limit[more]
    if len(message) or not rounds:
        found = [
            (number, *field)
            for number, a, b in zip(message.tolist(), at.tolist(), limit.tolist(), strict=True)
            for field in _fields(data.data, a, b)
        ]
        message, tag, start, end = np.array(found, np.int64).reshape(-1, 4).T
        rounds.append((message, tag, start, end))
    if len(rounds) == 1:
        return Parts(*rounds[0])
    columns = [np.concatenate(column) for column in zip(*rounds, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return Parts(*(column[order] for column in columns))


def _next_fields(data: Array, at: Ints, limit: Ints) -> tuple[Ints, Ints, Ints]:
    tag, start = read_varints(data, at, 5)
    kind = tag & 7
    if (kind == DELIMITED).all():
        length, start = read_varints(data, start, 5)
        end = start + length
    else:
        # Groups, and wire types that do not exist, get an end that no message has.
        end = start + np.array([0, 8, 0, 1 << 62, 1 << 62, 4, 1 << 62, 1 << 62])[kind]
        end[kind == VARINT] = read_varints(data, start[kind == VARINT])[1]
        delimited = kind == DELIMITED
        length, start[delimited] = read_varints(data, start[delimited], 5)
        end[delimited] = start[delimited] + length
    bad = (end > limit) | (tag < 8) | (tag >= 1 << 32)
    if bad.any():
        raise WireError(int(at[bad][0]))
    return tag, start, end


def _fields(data: memoryview, at: int, limit: int) -> list[tuple[int, int, int]]:
    found = []
    while at < limit:
        tag, start = _read_varint(data, at, limit, 5)
        if tag & 7 == DELIMITED:
            length, start = _read_varint(data, start, limit, 5)
            end = start + length
        elif tag & 7 == VARINT:
            end = _read_varint(data, start, limit, 10)[1]
        else:
            end = start + {FIXED64: 8, FIXED32: 4}.get(tag & 7, limit)
        if end > limit or not 8 <= tag < 1 << 32:
            raise WireError(at)
        found.append((tag, start, end))
        at = end
    return found


def _read_varint(data: memoryview, at: int, limit: int, widest: int) -> tuple[int, int]:
    number = 0
    for i in range(min(widest, limit - at)):
        byte = data[at + i]
        number |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return number, at + i + 1
    raise WireError(min(at, limit - 1))
