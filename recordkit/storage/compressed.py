"""Reading an input that may be compressed. That is told by its content, whatever its name."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from recordkit.errors import InputError
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import reading

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9]1AY&SY)|(?P<xz>\xfd7zXZ\0)|(?P<zstd>\x28\xb5\x2f\xfd)"
    rb"|(?P<lz4>\x04\x22\x4d\x18)|(?P<zip>PK\x03\x04)"
)


def codec_of(file: InputFile) -> str | None:
    match = _MAGIC.match(file.start(10))
    return match.lastgroup if match else None


@contextmanager
def open_content(file: InputFile) -> Iterator[Any]:
    """Yield the bytes as a stream, decompressed. Raise afterwards if the file has changed."""
    codec = codec_of(file)
    with reading(file.path), file.open() as stored:
        try:
            yield _decompressing(stored, codec, file) if codec else stored
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            if not codec or getattr(error, "errno", None):
                raise
            raise InputError(
                f"{file.path}: the {codec} is damaged ({error}). Copy it again."
            ) from None
        finally:
            file.check()


def _decompressing(stored: Any, codec: str, file: InputFile) -> Any:
    if codec == "zip":
        archive = zipfile.ZipFile(stored)
        names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
        if len(names) != 1:
            raise InputError(
                f"{file.path} is a workbook, or an archive of {len(names):,} files. Save a workbook "
                "as CSV. Unpack an archive, or name a file in it: zip://train.csv::data.zip."
            )
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # It is encrypted, or compressed in a rare way.
            raise InputError(f"{file.path}: {error}. Unpack it first.") from None
    if codec in ("zstd", "lz4"):  # fsspec would need more packages for these.
        import pyarrow

        return pyarrow.CompressedInputStream(stored, codec)
    import fsspec.compression

    return fsspec.compression.compr[codec](stored, mode="rb")
