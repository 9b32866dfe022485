"""IDX, the file format of MNIST: two zeros, a type code, a rank, big-endian sizes, the values."""

import math
import struct
from typing import Any

import numpy as np

from recordkit.errors import InputError
from recordkit.storage.compressed import codec_of, open_content
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import Location
from recordkit.storage.spool import Spool
from recordkit.storage.tables import CHUNK_BYTES, FileTable, SpoolTable, Table

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Location) -> Table:
    """Return the array in an IDX file, compressed or not."""
    input_file = InputFile.of(path)
    with open_content(input_file) as stream:
        shape, dtype = _read_header(stream, path)
        start, needed = 4 + 4 * len(shape), math.prod(shape) * dtype.itemsize
        spool = Spool() if codec_of(input_file) else None
        while spool and spool.size <= needed and (chunk := stream.read(CHUNK_BYTES)):
            spool.append(chunk)
    found = spool.size if spool else input_file.size - start
    if found != needed:
        raise InputError(
            f"{path}: the header promises {' x '.join(f'{n:,}' for n in shape)} {dtype.name} values, "
            f"or {needed:,} bytes, and the file has {f'only {found:,}' if found < needed else 'more'}. "
            "Download it again."
        )
    return SpoolTable(spool, shape, dtype) if spool else FileTable(input_file, start, shape, dtype)


def _read_header(file: Any, path: Location) -> tuple[tuple[int, ...], np.dtype[Any]]:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not 0 < magic[3] <= 16:
        raise InputError(
            f"{path} is not an IDX file: it starts with {magic.hex(' ') or 'nothing'}, not with "
            "00 00, a type code and a rank. Download it again."
        )
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise InputError(f"{path} ends inside its header. Download it again.")
    shape = struct.unpack(f">{magic[3]}I", sizes)
    if 0 in shape:
        raise InputError(f"{path} has the shape {shape}, so it holds no values.")
    return shape, np.dtype(_TYPES[magic[2]])
