"""The encoding of a text file, as editors and spreadsheets save them."""

import logging
import math
from typing import BinaryIO

import charset_normalizer

log = logging.getLogger("recordkit")

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]
_SAMPLE_BYTES = 1 << 16


def find_encoding(stream: BinaryIO, name: object, remedy: str, start: bytes = b"") -> str:
    """Return Unicode or Windows-1252, and warn of the latter. `start` has been read already."""
    sample = _sample(stream, start)
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # The library ranks by how much a text looks like prose, and so takes "Café,€3" in UTF-8 for
    # Windows-1252, and "name\n£5\n" in Windows-1252 for UTF-16. No threshold, chunk size or order
    # of encodings mends that. A table is not prose, but it has lines and no NUL.
    best = min(
        matches,
        key=lambda m: (not m.bom, not {*"\r\n"} & {*str(m)}, "\0" in str(m), m.encoding != "utf_8"),
        default=None,
    )
    if best is None or best.encoding == "utf_8":
        return "utf-8-sig"
    if best.encoding == "cp1252":
        log.warning(
            f"{name} is not Unicode, so it is read as Windows-1252. If it is not, {remedy}."
        )
    return best.encoding


def _sample(stream: BinaryIO, start: bytes) -> bytes:
    """Return the first stretch that is not plain ASCII, ending between two characters."""
    first = sample = bytearray(start + stream.read(_SAMPLE_BYTES - len(start)))
    while sample and sample.isascii():
        sample = bytearray(stream.read(_SAMPLE_BYTES))
    while not sample[-2:].isascii() and (more := stream.read(4)):
        sample += more
    return bytes(sample or first)
