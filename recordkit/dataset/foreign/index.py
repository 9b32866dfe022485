"""One pass over a foreign file gives its index and the counts of its features. Both are kept in a cache."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from recordkit.columns import Array
from recordkit.dataset.foreign.discover import compression_of
from recordkit.dataset.foreign.infer_schema import FeatureCounts, Tally
from recordkit.errors import DamagedDatasetError, InputError
from recordkit.format import framing, scan, spans
from recordkit.format.checksums import file_fault
from recordkit.format.manifest import TAIL_BYTES, FileInfo, ShardInfo, shard_from_json
from recordkit.storage.input_file import InputFile
from recordkit.storage.local import write_atomically
from recordkit.storage.marks import Mark, mark_is_exact, mark_of
from recordkit.storage.paths import Location

_CACHE_VERSION = 1


@dataclass(frozen=True)
class IndexTask:
    """A task that returns a file's description, from the cache while the file is unchanged."""

    path: Location
    mark: Mark
    cache: Path
    wary: bool  # Whether to read again a file whose server cannot say for sure that it is the same.

    def __len__(self) -> int:
        return self.mark.size

    def __call__(self, tick: Callable[[int], None]) -> tuple[ShardInfo, FeatureCounts]:
        place, state = (
            hashlib.blake2b(part, digest_size=12).hexdigest()
            for part in (
                os.fsencode(str(self.path.resolve())),
                repr((tuple(self.mark), _CACHE_VERSION)).encode(),
            )
        )
        entry, index = (self.cache / f"{place}-{state}.{ending}" for ending in ("json", "index"))
        doubtful = self.wary and not mark_is_exact(self.path)
        if not doubtful and (cached := _load(entry, index)):
            tick(len(self))
            return cached
        aside = index.with_suffix(f".{os.urandom(4).hex()}.tmp")
        try:
            info, features_seen = self._scan(aside, str(index), tick)
            if mark_of(self.path) != self.mark:
                raise InputError(
                    f"{self.path} changed while it was being read. Wait until it is whole."
                )
            for stale in self.cache.glob(f"{place}-*"):
                if not stale.name.startswith(entry.stem):
                    stale.unlink(missing_ok=True)
            if info.index:
                aside.replace(index)
        finally:
            aside.unlink(missing_ok=True)
        content = json.dumps({"shard": asdict(info), "census": asdict(features_seen)}).encode()
        write_atomically(entry, b"%08x" % framing.crc32c(content) + content, sync=False)
        return info, features_seen

    def _scan(
        self, aside: Path, index: str, tick: Callable[[int], None]
    ) -> tuple[ShardInfo, FeatureCounts]:
        compression = compression_of(InputFile.of(self.path).start(framing.HEADER))
        features_seen, sizes, crc, tail, end, index_crc = FeatureCounts(), set(), 0, b"", 0, 0

        def seen(chunk: Array) -> None:
            nonlocal crc, tail
            crc, tail = (
                framing.crc32c(chunk, crc),
                (tail + bytes(chunk[-TAIL_BYTES:]))[-TAIL_BYTES:],
            )
            tick(len(chunk))

        with open(aside, "wb") as ends:
            for part in scan.scan_file(self.path, compression, seen, recover=False):
                if isinstance(part, scan.Gap):
                    raise self._damage(part, features_seen.records)
                features_seen.add(part.frames)
                sizes.add(spans.one_length(part.frames))
                offsets = (part.frames.offsets[1:] + part.offset).astype("<i8")
                ends.write(offsets.data)
                end, index_crc = int(offsets[-1]), framing.crc32c(offsets.view("u1"), index_crc)
            ends.flush()
            os.fsync(ends.fileno())
        size = sizes.pop() if len(sizes) == 1 else None
        listed = FileInfo(index, 8 * features_seen.records, f"{index_crc:08x}")
        file = self.path.name, len(self), f"{crc:08x}"
        needed = not size and not compression
        return ShardInfo(
            *file,
            features_seen.records,
            end,
            size,
            tail.hex(),
            compression,
            listed if needed else None,
        ), features_seen

    def _damage(self, gap: scan.Gap, record: int) -> Exception:
        if not gap.offset and gap.reason == "its length is damaged":
            return DamagedDatasetError(
                f"{self.path}: record 0 has no valid header, so this is not a TFRecord file, or its "
                "start is damaged. See `recordkit convert --help`, or `recordkit repair`."
            )
        return DamagedDatasetError(
            f"{self.path}: record {record} at offset {gap.offset}: {gap.reason}. "
            "Run `recordkit verify` on it to list all the damage, or `recordkit repair`."
        )


def _load(entry: Path, index: Path) -> tuple[ShardInfo, FeatureCounts] | None:
    try:
        content = entry.read_bytes()
        if content[:8] != b"%08x" % framing.crc32c(content[8:]):
            return None
        saved = json.loads(content[8:])
        info, features_seen = shard_from_json(saved["shard"]), FeatureCounts(**saved["census"])
        features_seen.keys = {
            name: Tally(**tally) for name, tally in saved["census"]["keys"].items()
        }
        if info.index and (info.index.name != str(index) or file_fault(index.parent, info.index)):
            return None
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return info, features_seen
