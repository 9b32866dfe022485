"""The segments of a JPEG, found as libjpeg finds them, and what they say of its kind."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

START_OF_SCAN, END_OF_IMAGE = 0xDA, 0xD9

# Decoders pass over fill bytes, stray bytes and restart markers between two segments.
_MARKERS = frozenset([*range(0xC0, 0xD0), *range(0xD9, 0xFF)])
_SEGMENT = re.compile(b"\xff[%b]" % bytes(sorted(_MARKERS)))
_FRAME = struct.Struct(">BHHB")
_PROCESSES = {
    **dict.fromkeys([0xC0, 0xC1, 0xC9], "sequential"),
    **dict.fromkeys([0xC2, 0xCA], "progressive"),
    0xC3: "lossless",
    0xCB: "lossless arithmetic",
    **dict.fromkeys([0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF, 0xDE], "hierarchical"),
    0xF7: "JPEG-LS",
}
_SMOOTHED = (
    10  # Decoders guess at this many coefficients of a block, if their last bits are missing.
)


def segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield each marker up to the end of the image, and where its content starts and ends."""
    end = 2
    while found := _SEGMENT.search(data, end):
        at = found.end()
        end = at + max(2, int.from_bytes(data[at : at + 2]))
        yield data[at - 1], at + 2, end
        if data[at - 1] == END_OF_IMAGE:
            return


def plain_shape(data: bytes) -> tuple[int, int, int]:
    """Return the shape of a grey or colour JPEG with blocks. Any other file, or a cut one, gives zeros."""
    frame = Frame.of(data) if b"\xff\xd9" in data[-64:] else None
    if frame and frame.has_blocks and frame.channels in (1, 3):
        return frame.height, frame.width, frame.channels
    return 0, 0, 0


class Frame(NamedTuple):
    """The frame header, whose content starts `at` that byte."""

    marker: int
    at: int
    depth: int
    height: int
    width: int
    channels: int

    @classmethod
    def of(cls, data: bytes) -> "Frame | None":
        """Return the frame that a decoder would use, or None if there is no whole one."""
        at, last = 2 if data.startswith(b"\xff\xd8") else len(data), len(data) - 10
        while at <= last:
            marker = data[at + 1]
            if data[at] != 0xFF or marker not in _MARKERS:
                at = found.start() if (found := _SEGMENT.search(data, at)) else len(data)
            elif marker in _PROCESSES:
                whole = at + 3 * data[at + 9] <= last
                return cls(marker, at + 4, *_FRAME.unpack_from(data, at + 4)) if whole else None
            elif marker in (START_OF_SCAN, END_OF_IMAGE):
                break
            else:
                at += 2 + (data[at + 2] << 8 | data[at + 3])
        return None

    @property
    def process(self) -> str:
        return _PROCESSES[self.marker]

    @property
    def has_blocks(self) -> bool:
        """Only such a file has coefficients, and can be shrunk by its decoder."""
        return self.depth == 8 and _PROCESSES[self.marker] in ("sequential", "progressive")

    @property
    def is_arithmetic(self) -> bool:
        return self.marker in (0xC9, 0xCA, 0xCB)

    def samplings(self, data: bytes) -> list[tuple[int, int]]:
        """Return each component's factors, down and across."""
        factors = data[self.at + _FRAME.size + 1 : self.at + _FRAME.size + 3 * self.channels : 3]
        return [(both % 16, both // 16) for both in factors]

    def is_smoothed(self, data: bytes) -> bool:
        """Say whether it lacks scans that decoders make up for, each version in its own way."""
        if self.process != "progressive":
            return False
        exact = set[tuple[int, int]]()
        for marker, start, end in segments(data):
            if marker == START_OF_SCAN and len(scan := data[start:end]) > 3 and not scan[-1] % 16:
                places = range(scan[-3], min(scan[-2] + 1, _SMOOTHED))
                exact.update((component, n) for component in scan[1:-3:2] for n in places)
        return len(exact) < _SMOOTHED * self.channels
