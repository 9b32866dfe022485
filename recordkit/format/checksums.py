"""Compare whole files with what a manifest says of them."""

from recordkit.format import framing, scan
from recordkit.format.manifest import FileInfo
from recordkit.storage.paths import Location


def describe(name: str, content: bytes) -> FileInfo:
    """Return the manifest's entry for a small file."""
    return FileInfo(name, len(content), f"{framing.crc32c(content):08x}")


def size_fault(folder: Location, file: FileInfo) -> str | None:
    """Say so if the file is missing or has the wrong size."""
    path = folder / file.name
    if not path.is_file():
        return "the file is missing"
    size = path.stat().st_size
    if size != file.bytes:
        return f"the file has {size:,} bytes, and should have {file.bytes:,}"
    return None


def checksum_fault(file: FileInfo, crc: int) -> str | None:
    """Say so if `crc` is not the file's checksum."""
    if f"{crc:08x}" != file.crc32c:
        return f"the file has the checksum {crc:08x}, and should have {file.crc32c}"
    return None


def file_fault(folder: Location, file: FileInfo) -> str | None:
    """Say what is wrong with the file, if anything is."""
    if fault := size_fault(folder, file):
        return fault
    crc = 0
    with (folder / file.name).open("rb", buffering=0) as stream:
        for chunk in scan.read_chunks(stream):
            crc = framing.crc32c(chunk, crc)
    return checksum_fault(file, crc)
