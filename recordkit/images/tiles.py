"""Tiled JPEG: a stock file with a restart marker every few blocks, so that a crop decodes little."""

from recordkit.errors import RecordkitError
from recordkit.images.jpeg_markers import START_OF_SCAN, Frame, segments
from recordkit.native import extensions

PIECE_WIDTH = 32  # Pixels between two markers. Narrower pieces make larger files.
NO_EXTENSION = (
    "recordkit's JPEG extension, which is not built here or is switched off. Install a C compiler "
    "and the headers of libjpeg-turbo (libjpeg-dev on Debian), and then install recordkit again"
)
SUGGESTION = "For random crops, convert with --store tiled: the same pixels, and less to decode."
_SMALLEST_PHOTO = 128  # The shorter side.
_RESTART_INTERVAL = 0xDD
_LONGEST_PIECE = 8  # Units. Cameras write a marker for each row, which saves a crop less.


def can_tile() -> bool:
    return extensions.jpeg is not None


def is_worth_tiling(size: tuple[int, int]) -> bool:
    return can_tile() and min(size) >= _SMALLEST_PHOTO


def tiled(data: bytes) -> bytes:
    """Return a JPEG with the same coefficients and pixels, tiled; or any other file as it is."""
    if extensions.jpeg is None:  # A worker may lack what its client has.
        raise RecordkitError(f"--store tiled needs {NO_EXTENSION}.")
    return extensions.jpeg.tile(data, PIECE_WIDTH) or data


def is_tiled(data: bytes) -> bool:
    frame = Frame.of(data)
    if not frame or frame.process != "sequential" or frame.is_arithmetic:
        return False
    interval = 0
    for marker, start, end in segments(data):
        if marker == _RESTART_INTERVAL:
            interval = int.from_bytes(data[start:end])
        elif marker == START_OF_SCAN:
            has_all_channels = int.from_bytes(data[start : start + 1]) == frame.channels
            return has_all_channels and 0 < interval <= _LONGEST_PIECE
    return False
