"""The encoding of a text file, as editors and spreadsheets save them."""

import codecs
from collections.abc import Iterable

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def find_encoding(start: bytes, content: Iterable[bytes]) -> str:
    """Return what a mark or the zero bytes show; else UTF-8 if all is valid; else Windows-1252."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) // 8 >= 4 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    decoder, beyond_ascii = codecs.getincrementaldecoder("utf-8")(), False
    try:
        for chunk in content:
            if not chunk.isascii() or decoder.getstate()[0]:
                beyond_ascii |= not decoder.decode(chunk).isascii()
        decoder.decode(b"", True)
    except UnicodeDecodeError as error:
        # Text that was valid UTF-8 so far is damaged or mixed. Its reader will say where.
        return "utf-8" if beyond_ascii or not error.object[: error.start].isascii() else "cp1252"
    return "utf-8"
