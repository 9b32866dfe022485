"""WebDataset's shards. Nothing is unpickled, and nothing is written under a member's name."""

import io
import math
import re
import tarfile
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit.errors import InputError, SourceChangedError
from recordkit.sources.arrays.npy import read_header
from recordkit.sources.arrow.arrow_types import from_arrays
from recordkit.sources.arrow.parts import BATCH_BYTES, MAX_ROW_BYTES, BadFileError, Part, Wanted
from recordkit.sources.files import SplitFiles
from recordkit.sources.images.folders import name_as_text
from recordkit.sources.stream import Faults
from recordkit.storage.compressed import codec_of, open_content
from recordkit.storage.input_file import InputFile
from recordkit.text import format_size

KEY = "name"
MAX_ENDINGS = 1000

_NAME = re.compile(r"(?s)(?:\./)*((?:.*/)?[^./]+)\.([^/]+)")
_IMAGES = ("jpg", "jpeg", "png", "ppm", "pgm", "pbm", "bmp", "tif", "tiff", "webp", "gif")
_TEXT, _CLASSES = ("txt", "text", "json"), ("cls", "cls2", "class")
_MOST_ROWS, _LONGEST_HEADER = 4096, 1 << 20


def tar_parts(files: SplitFiles, wanted: Wanted, faults: Faults) -> list[Part]:
    features = dict[str, Any]()  # By ending, over all the files.
    read = partial(_batches, wanted, faults, features)
    return [
        Part(file.path, split, partial(read, file), True, True, KEY, features)
        for file, split in zip(files.files, files.splits, strict=True)
    ]


class _Header(tarfile.TarInfo):
    """`tarfile` takes a damaged header for the end of the archive, and reads a long name whole."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        start = archive.offset
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"{error} at byte {start:,}") from None

    def _proc_member(self, archive: Any) -> Any:
        if self.type in b"LKxgX" and self.size > _LONGEST_HEADER:
            raise tarfile.ReadError(f"a header takes {format_size(self.size)}")
        return super()._proc_member(archive)  # type: ignore[misc]


def _members(file: InputFile, wanted: Wanted) -> Iterator[tuple[str, str, bytes | str]]:
    """Yield each wanted member's stem and ending, with its content or else what is wrong."""
    mode: Any = "r|" if codec_of(file) else "r:"
    last = "the start"
    try:
        with (
            open_content(file) as stream,
            tarfile.open(fileobj=stream, mode=mode, tarinfo=_Header, bufsize=1 << 16) as archive,
        ):
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                name = _NAME.fullmatch(name_as_text(member.name))
                if not name or member.isdir() or re.match(r"__[^/]*(__$|/)", name[1]):
                    continue
                if not wanted.column((ending := name[2].lower(),)):
                    yield name[1], ending, b""
                elif not member.isfile():
                    yield name[1], ending, "is a link or a device, not a file"
                elif member.size > MAX_ROW_BYTES:
                    raise tarfile.ReadError(
                        f"{name[0]!r} takes {format_size(member.size)}, and the limit is "
                        f"{format_size(MAX_ROW_BYTES)}"
                    )
                else:
                    yield name[1], ending, archive.extractfile(member).read()  # type: ignore[union-attr]
                last = repr(name[0])
            # Reading to the end checks a compressed stream, and finds a header that was wiped.
            while rest := archive.fileobj.read(1 << 20):
                if rest.strip(b"\0"):
                    raise tarfile.ReadError("there is more after the mark for its end")
    except SourceChangedError:
        raise
    except InputError as error:
        raise BadFileError(str(error), "Put that right") from None
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise BadFileError(f"{file.path} cannot be read as a tar after {last}: {error}.") from None


def _batches(
    wanted: Wanted, faults: Faults, features: dict[str, Any], file: InputFile
) -> Iterator[Any]:
    rows, size = list[dict[str, Any]](), 0
    for stem, members in groupby(_members(file, wanted), lambda member: member[0]):
        row, problem = dict[str, Any]({KEY: stem}), None
        for _, ending, content in members:
            if not wanted.inside((ending,)):
                continue
            try:
                if ending in row:
                    raise ValueError(
                        "comes twice" if ending != KEY else "has the ending of the stem's field"
                    )
                row[ending] = _value(ending, content, features)
                size += len(content)
            except (ValueError, InputError) as error:
                problem = problem or f"{file.path}: {f'{stem}.{ending}'!r} {error}."
        if len(wanted.names) > MAX_ENDINGS:
            raise InputError(
                f"{file.path}: the members have over {MAX_ENDINGS:,} endings, the limit. An ending "
                "starts at the first dot of a name, so a stem cannot have one."
            )
        if problem:
            faults.add(problem, what="records")
        else:
            rows.append(row)
        if len(rows) == _MOST_ROWS or size > BATCH_BYTES:
            yield _batch(rows)
            rows, size = [], 0
    if rows:
        yield _batch(rows)


def _value(ending: str, content: bytes | str, features: dict[str, Any]) -> Any:
    kind = ending.rpartition(".")[2]
    if isinstance(content, str):
        raise ValueError(content)
    if kind in _IMAGES or kind in _CLASSES:
        features[ending] = {"_type": "Image" if kind in _IMAGES else "Label"}
    if kind in _CLASSES:
        if not re.fullmatch(rb"\s*-?\d{1,18}\s*", content):
            raise ValueError(f"holds {content[:20]!r}, which is no class number")
        return int(content)
    if kind in _TEXT:
        try:
            return content.decode("utf-8-sig")
        except UnicodeError:
            raise ValueError("is not UTF-8 text") from None
    if kind != "npy":
        return content
    shape, fortran, dtype = read_header(stream := io.BytesIO(content), "is no array: it")
    if dtype.kind not in "biuf" or dtype.itemsize > 8 or min(shape, default=0) < 0:
        raise ValueError(f"is an array of {dtype}, not of plain numbers")
    if math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise ValueError(f"does not have the size of {dtype} of shape {shape}")
    known = features.setdefault(ending, {"array": (dtype.name, len(shape))})["array"]
    if known != (dtype.name, len(shape)):
        raise ValueError(
            f"is {dtype.name} of rank {len(shape)}, and others are {known[0]} of rank {known[1]}"
        )
    return np.ndarray(shape, dtype, content, stream.tell(), order="F" if fortran else "C")


def _batch(rows: list[dict[str, Any]]) -> Any:
    names = dict.fromkeys([KEY, *(name for row in rows for name in row)])
    cells = {name: [row.get(name) for row in rows] for name in names}
    as_array = {name for name in names if name.rpartition(".")[2] == "npy"}
    return pa.record_batch(
        {n: (from_arrays if n in as_array else pa.array)(c) for n, c in cells.items()}
    )
