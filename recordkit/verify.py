"""`recordkit.verify`: read every byte of a dataset, and list all that is wrong."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from recordkit.columns import Array, Ragged
from recordkit.dataset.foreign.discover import Collection, compression_of
from recordkit.dataset.opening import locate
from recordkit.errors import BadRecordError, DamagedDatasetError, InputError, StoreError
from recordkit.format import framing, scan, spans
from recordkit.format.checksums import checksum_fault, file_fault, size_fault
from recordkit.format.decode import decode
from recordkit.format.layout import Layout
from recordkit.format.manifest import MANIFEST, WORK_FOLDER, FileInfo, ShardInfo, read_manifest
from recordkit.parallel.runner import Call, Runner, Tick, open_runner
from recordkit.schema import label_classes
from recordkit.storage.input_file import InputFile
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location, Paths, name_within
from recordkit.write.workspace import RECIPE

_INFLATED_BYTES = 16_000_000  # Of the records that are decoded at once.
_PERHAPS_COPIED = (
    "its records are intact, so it may be from another conversion or an unfinished copy"
)


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong. `offset` counts uncompressed bytes from the start of the file."""

    file: str
    reason: str
    record: int | None = None
    offset: int | None = None

    def __str__(self) -> str:
        places = [("record", self.record), ("offset", self.offset)]
        where = " at ".join(f"{name} {value}" for name, value in places if value is not None)
        return ": ".join(filter(None, (self.file, where, self.reason)))


@dataclass(frozen=True)
class Audit:
    faults: list[Fault]
    records: int
    shards: int


def verify(
    path: Paths,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> list[Fault]:
    """Return every fault in a dataset, each with `file`, `reason`, `record` and `offset`.

    It checks the manifest, the size and checksum of every file, the CRCs of every record, the
    indexes, and that the records fit the schema. Of other people's TFRecords it checks the CRCs,
    and the counts in TFDS's metadata. The list is empty when all is well. A URL's files are read
    from the store, never from the local cache.
    """
    with open_runner(workers, executor, scheduler, progress) as runner:
        return audit(path, runner).faults


def audit(path: Paths, runner: Runner) -> Audit:
    """Return the faults, and how much was checked."""
    try:
        folder = locate(path)
        if isinstance(folder, Collection):
            return _audit_foreign(folder, runner)
        manifest = read_manifest(folder / MANIFEST)
    except DamagedDatasetError as error:
        return Audit([Fault(MANIFEST, str(error).partition(": ")[2])], 0, 0)
    tasks = [
        Call(shard.records, _check_shard, folder, shard, layout)
        for name, shards in manifest.splits.items()
        for shard, layout in zip(shards, manifest.layouts[name], strict=True)
    ]
    records = sum(map(len, tasks))
    runner.expect([str(folder / MANIFEST)])
    found = runner.run("verifying", tasks, records, waits=medium_of(folder).has_latency)
    extras = [fault for file in manifest.extras for fault in _whole_file(folder, file)]
    # An append replaces these files just before the manifest.
    found += [] if extras and (folder / WORK_FOLDER / RECIPE).exists() else [extras]
    return Audit([fault for faults in found for fault in faults], records, len(tasks))


def _audit_foreign(collection: Collection, runner: Runner) -> Audit:
    root, files, promised = collection.root, collection.files, collection.promised
    runner.expect([str(path) for path in files])
    tasks = [
        Call(p.stat().st_size if p.is_file() else 0, _check_foreign, root, p, promised.get(p))
        for p in files
    ]
    results = runner.run("verifying", tasks, sum(map(len, tasks)), "B", medium_of(root).has_latency)
    records = sum(count for count, _ in results)
    faults = [fault for _, faults in results for fault in faults]
    if not records and not faults:
        faults = [Fault(name_within(root, path), "the file has no records") for path in files]
    return Audit(faults, records, len(tasks))


def _check_foreign(
    tick: Tick, root: Location, path: Location, promised: int | None
) -> tuple[int, list[Fault]]:
    """Return a file's count and faults. Past a damaged length, record numbers are a lower bound."""
    name, records = name_within(root, path), 0
    faults: list[Fault] = []
    if not path.exists():
        return 0, [Fault(name, "the file is missing")]
    compression = compression_of(InputFile.of(path).start(framing.HEADER))
    for part in scan.scan_file(path, compression, lambda chunk: tick(len(chunk))):
        if isinstance(part, scan.Gap):
            faults.append(Fault(name, part.described(), records + len(faults), part.offset))
        else:
            records += len(part.frames)
    if not faults and promised not in (None, records):
        reason = f"it has {records:,} records, and dataset_info.json says {promised:,}"
        faults.append(Fault(name, reason))
    return records, faults


def _whole_file(folder: Location, file: FileInfo) -> list[Fault]:
    try:
        reason = file_fault(folder, file)
    except OSError as error:
        reason = f"cannot read it: {error.strerror}"
    return [Fault(file.name, reason)] if reason else []


def _check_shard(tick: Tick, folder: Location, shard: ShardInfo, layout: Layout) -> list[Fault]:
    index_faults = _whole_file(folder, shard.index) if shard.index else []
    wrong_size = size_fault(folder, shard)
    faults = [Fault(shard.name, wrong_size)] if wrong_size else []
    if (folder / shard.name).is_file():
        try:
            faults += _check_records(
                tick, folder, shard, layout, not index_faults, bool(wrong_size)
            )
        except (InputError, StoreError) as error:
            if isinstance(error, StoreError) and medium_of(folder).has_latency:
                raise  # A failing disk is a fault of the dataset. A store that is down is not.
            faults.append(Fault(shard.name, str(error).partition(": ")[2]))
    text = shard.text_index
    return faults + index_faults + (_whole_file(folder, text) if text else [])


def _check_records(
    tick: Tick, folder: Location, shard: ShardInfo, layout: Layout, indexed: bool, cut: bool
) -> list[Fault]:
    crc, faults = 0, []
    ends = None
    if shard.index and indexed:
        ends = np.frombuffer((folder / shard.index.name).read_bytes(), "<i8")

    def seen(chunk: Array) -> None:
        nonlocal crc
        crc = framing.crc32c(chunk, crc)

    record, end = 0, 0
    for part in scan.scan_file(folder / shard.name, shard.compression, seen, shard.raw_bytes):
        if shard.record_bytes:
            record = part.offset // shard.record_bytes
        elif ends is not None:
            record = int(np.searchsorted(ends, part.offset, "right"))
        if isinstance(part, scan.Gap):
            end = part.offset + part.size
            faults.append(Fault(shard.name, part.described(), record, part.offset))
            record += 1
        else:
            end, count = part.offset + len(part.frames.values), len(part.frames)
            listed = None if ends is None else ends[record : record + count] - part.offset
            agrees = listed is None or np.array_equal(listed, part.frames.offsets[1:])
            if not (agrees or faults or cut):
                faults.append(Fault(shard.name, "the index is wrong", record, part.offset))
            if fault := misfit(layout, part.frames):
                number, reason = fault
                offset = part.offset + int(part.frames.offsets[number])
                faults.append(Fault(shard.name, reason, record + number, offset))
            record += count
            tick(count)
    if record != shard.records and not faults:
        reason = f"the shard has {record:,} records, and should have {shard.records:,}"
        return [Fault(shard.name, reason, record, end)]
    if not (faults or cut) and (wrong_checksum := checksum_fault(shard, crc)):
        return [Fault(shard.name, f"{wrong_checksum}; {_PERHAPS_COPIED}")]
    return faults


def misfit(layout: Layout, frames: Ragged) -> tuple[int, str] | None:
    """Return the number of an intact frame that does not fit the schema, and why."""
    if len(frames) > (most := max(1, _INFLATED_BYTES // max(1, layout.inflated_bytes))):
        parts = ((at, misfit(layout, frames[at : at + most])) for at in range(0, len(frames), most))
        return next(((at + fault[0], fault[1]) for at, fault in parts if fault), None)
    names = list(layout.schema)
    if layout.fixed:
        if spans.one_length(frames) != layout.frame_size:
            return int((frames.lengths != layout.frame_size).argmax()), "it has the wrong size"
        rows = frames.values.reshape(len(frames), -1)[:, layout.slots_start :]
        for name, prefix in layout.slots.prefixes.items():
            at = layout.slots.places[name].start - len(prefix)
            found = rows[:, at : at + len(prefix)]
            # As one item, a short value is copied without an inner loop.
            if found.view(f"V{len(prefix)}").tobytes() != prefix * len(rows):
                wrong = found != np.frombuffer(prefix, np.uint8)
                return int(wrong.any(axis=1).argmax()), "it does not have the fields of the schema"
        names = [
            *layout.others,
            *(name for name, field in layout.slots.fields.items() if label_classes(field)),
        ]
    try:
        batch = decode(layout, frames, names)
    except BadRecordError as error:
        return error.index, f"it {error.reason}"
    for name in names:
        if (classes := label_classes(layout.schema[name])) and (
            beyond := batch[name] > len(classes) - 1
        ).any():
            return int(beyond.argmax()), f"its {name!r} is not one of the classes"
    return None
