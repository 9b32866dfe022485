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
        if not codec_of(input_file):
            _check_size(path, shape, dtype, input_file.size - stream.tell())
            return FileTable(input_file, stream.tell(), shape, dtype)
        spool, needed = Spool(), math.prod(shape) * dtype.itemsize
        while spool.size <= needed and (chunk := stream.read(CHUNK_BYTES)):
            spool.append(chunk)
    _check_size(path, shape, dtype, spool.size)
    return SpoolTable(spool, shape, dtype)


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


def _check_size(path: Location, shape: tuple[int, ...], dtype: np.dtype[Any], found: int) -> None:
    needed = math.prod(shape) * dtype.itemsize
    if found != needed:
        raise InputError(
            f"{path}: the header promises {' x '.join(f'{n:,}' for n in shape)} {dtype.name} values, "
            f"or {needed:,} bytes, and the file has {f'only {found:,}' if found < needed else 'more'}. "
            "Download it again."
        )
