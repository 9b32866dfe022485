"""Tell a damaged shard from an intact one that another conversion wrote under the same name."""

from enum import Enum, auto

import numpy as np

from recordkit.format import scan
from recordkit.format.checksums import file_fault
from recordkit.format.manifest import TAIL_BYTES, ShardInfo
from recordkit.storage.paths import Location, reading


class Origin(Enum):
    OURS = auto()
    OTHER = auto()
    UNKNOWN = auto()  # It is cut short, or damaged at its end.


def origin_of(path: Location, shard: ShardInfo) -> Origin:
    """Judge by the manifest's checksum, tail and counts, and by the index."""
    with reading(path):
        if not file_fault(path.parent, shard):
            return Origin.OURS
        with path.open("rb") as file:
            size = file.seek(0, 2)
            tails = set()
            for end in size, shard.bytes:  # Bytes may have been lost, or added.
                file.seek(max(0, end - TAIL_BYTES))
                tails.add(file.read(TAIL_BYTES).hex())
        listed = None
        if shard.index and not file_fault(path.parent, shard.index):
            listed = np.frombuffer((path.parent / shard.index.name).read_bytes(), "<i8")
    records, damaged, ends_intact, as_listed = 0, False, False, True
    for part in scan.scan_file(path, shard.compression, limit=2 * shard.raw_bytes):
        ends_intact = isinstance(part, scan.Block)
        if isinstance(part, scan.Gap):
            damaged = True
        elif not damaged:
            ends, first = part.frames.offsets[1:] + part.offset, records
            records += len(ends)
            as_listed &= listed is None or np.array_equal(listed[first:records], ends)
    if shard.tail in tails:
        # With every record intact and in its place, only other records change a plain file's CRC.
        other = not damaged and not shard.compression and size == shard.bytes
        return Origin.OTHER if other else Origin.OURS
    whole = ends_intact and (size >= shard.bytes or records >= shard.records or shard.compression)
    return Origin.OTHER if whole or not as_listed else Origin.UNKNOWN
