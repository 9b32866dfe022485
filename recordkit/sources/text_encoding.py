"""The encoding of a text file, as editors and spreadsheets save them."""

from typing import BinaryIO

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_SAMPLE_BYTES = 1 << 16


def find_encoding(
    stream: BinaryIO, name: object, remedy: str, warnings: list[str], start: bytes = b""
) -> str:
    """Return Unicode or Windows-1252, and add a warning of the latter. `start` has been read already."""
    import chardet

    # charset-normalizer ranks by likeness to prose, and takes "Café,€3" in UTF-8 for Windows-1252.
    found = chardet.detect(_sample(stream, start), include_encodings=_ENCODINGS)
    if found["encoding"] == "Windows-1252":
        warnings.append(
            f"{name} is not Unicode, so it is read as Windows-1252. If it is not, {remedy}."
        )
    return found["encoding"] or "utf-8"


def _sample(stream: BinaryIO, start: bytes) -> bytes:
    """Return the first stretch that is not plain ASCII."""
    first = sample = start + stream.read(_SAMPLE_BYTES - len(start))
    while sample and sample.isascii():
        sample = stream.read(_SAMPLE_BYTES)
    return sample + stream.read(4) if sample else first  # With the rest of its last character.
