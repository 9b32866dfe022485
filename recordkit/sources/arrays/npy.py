"""NumPy's .npy and .npz files as tables. Nothing is unpickled, and no array is loaded whole."""

import io
import lzma
import math
import struct
import tokenize
import zipfile
import zlib
from typing import IO, Any

import numpy as np

from recordkit.errors import InputError
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import Location, PathLike, location, reading
from recordkit.storage.spool import Spool
from recordkit.storage.tables import CHUNK_BYTES, FileTable, MemoryTable, SpoolTable, Table, spooled

NPY_MAGIC = b"\x93NUMPY"
_ZIP_FAULTS = zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error
_ZIP_SURPRISES = EOFError, RuntimeError, UnicodeError, IndexError, OverflowError
_LONGEST_HEADER = 10_000  # NumPy's own limit, which it applies only after reading.


class Unusable(Table):
    """An array of a .npz file that cannot be a field. That matters only if it is wanted."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def named_arrays(file: PathLike) -> dict[str, Table]:
    """Return the arrays of a .npz file, or that of a .npy file under the file's name."""
    path = location(file)
    magic = InputFile.of(path).start(len(NPY_MAGIC))
    return read_npz(path) if magic.startswith(b"PK") else {path.stem: read_npy(path)}


def read_npy(path: Location) -> Table:
    """Return the array in a .npy file."""
    input_file = InputFile.of(path)
    with reading(path), path.open("rb") as file:
        return _read_array(file, str(path), input_file.size, (input_file, 0))


def read_npz(path: Location) -> dict[str, Table]:
    """Return the arrays in a .npz file, by name."""
    input_file, tables = InputFile.of(path), {}
    try:
        with reading(path), input_file.open() as stream, zipfile.ZipFile(stream) as archive:
            for member in archive.infolist():
                if member.is_dir() or member.filename.startswith("__MACOSX/"):
                    continue
                name = member.filename.removesuffix(".npy")
                stored = member.compress_type == zipfile.ZIP_STORED
                with archive.open(member) as file:
                    place = (input_file, _data_offset(path, member)) if stored else None
                    try:
                        tables[name] = _read_array(file, f"{path}: {name}", member.file_size, place)
                    except InputError as error:
                        tables[name] = Unusable(str(error))
                    while file.read(CHUNK_BYTES):  # zipfile checks the member's CRC at its end.
                        pass
    except (*_ZIP_FAULTS, *_ZIP_SURPRISES) as error:
        raise InputError(
            f"{path} is not a whole .npz file ({error}). Copy or save it again."
        ) from None
    if not tables:
        raise InputError(f"{path} holds no arrays.")
    return tables


def _data_offset(path: Location, member: zipfile.ZipInfo) -> int:
    # The local header's extra field need not be the one in the central directory.
    with path.open("rb") as file:
        file.seek(member.header_offset + 26)
        return int(member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4))))


def read_header(file: IO[bytes], where: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    start = file.read(8)
    if not start.startswith(NPY_MAGIC) or len(start) < 8:
        raise InputError(f"{where} is not a .npy array. Save it with numpy.save or numpy.savez.")
    formats = np.lib.format
    read = formats.read_array_header_1_0 if start[6] == 1 else formats.read_array_header_2_0
    length = file.read(2 if start[6] == 1 else 4)
    header = file.read(min(int.from_bytes(length, "little"), _LONGEST_HEADER))
    try:
        shape, fortran, dtype = read(io.BytesIO(length + header))
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
        raise InputError(f"{where}: the .npy header is damaged. Copy or save it again.") from None
    if dtype.hasobject:
        raise InputError(
            f"{where} holds pickled Python objects, which are not safe to load. "
            "Save it as numbers or strings."
        )
    return shape, fortran, dtype


def _read_array(
    file: IO[bytes], where: str, size: int, place: tuple[InputFile, int] | None
) -> Table:
    shape, fortran, dtype = read_header(file, where)
    if not shape or min(shape) < 1 or not dtype.itemsize:
        raise InputError(
            f"{where} has the shape {shape}, so it has no records. Save a row for each."
        )
    start, needed = file.tell(), math.prod(shape) * dtype.itemsize
    if size - start != needed:
        advice = "The file is cut short" if size - start < needed else "More was saved after it"
        raise InputError(
            f"{where}: {dtype} of shape {shape} takes {needed:,} bytes, and there are "
            f"{size - start:,}. {advice}: save it again, one array to a file."
        )
    if place and not fortran:
        return FileTable(place[0], place[1] + start, shape, dtype)
    spool = Spool(iter(lambda: file.read(CHUNK_BYTES), b""))
    if spool.size != needed:
        raise InputError(f"{where} is cut short. Copy or save it again.")
    if fortran:
        return spooled(MemoryTable(np.ndarray(shape, dtype, spool.mapped(), order="F")))
    return SpoolTable(spool, shape, dtype)
