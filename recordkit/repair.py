"""`recordkit.repair`: a new dataset of every intact record. The input is only read."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recordkit.columns import Ragged
from recordkit.dataset.dataset import Dataset
from recordkit.dataset.foreign.discover import Collection, compression_of
from recordkit.dataset.foreign.infer_schema import FeatureCounts
from recordkit.dataset.frame_reader import FrameReader
from recordkit.dataset.opening import absolute_paths, locate
from recordkit.dataset.provenance import Origin, origin_of
from recordkit.errors import DamagedDatasetError, InputError, OptionError
from recordkit.format import framing, scan
from recordkit.format.layout import Layout
from recordkit.format.manifest import MANIFEST, WORK_FOLDER, ShardInfo, is_sealed, read_manifest
from recordkit.schema import schema_from_json, with_notes
from recordkit.sources.frames import Frames, FrameSource, FrameSpool
from recordkit.sources.source import digest
from recordkit.sources.traits import Traits
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import Location, PathLike, Paths, in_order, location
from recordkit.storage.spool import Spool
from recordkit.storage.tables import FileTable
from recordkit.text import plural
from recordkit.verify import misfit
from recordkit.write.copies import Copy, write_copies
from recordkit.write.holding import check_can_overwrite

log = logging.getLogger("recordkit")

_DEFLATE_REACH = 1 << 15
_SHARD_NAME = re.compile(r"(.+)-(\d{5,7})-of-(\d{5,7})\.tfrecord(\.gz)?")


@dataclass(frozen=True)
class _Input:
    path: Location
    records: int | None  # As promised, if known.
    info: ShardInfo | None = None


def repair(path: Paths, output: PathLike, *, overwrite: bool = False) -> Dataset:
    """Write every intact record of a dataset, or of any TFRecords, to a new dataset.

    Splits, order, versions and the options that an append takes over stay as they were. What was
    lost is logged, and listed under `skipped` in the new manifest. The new dataset does not open
    until it is whole.
    """
    versions, trusted, lost = _find_inputs(path)
    every = [each for added in versions for group in added.splits.values() for each in group]
    if absolute_paths(output)[0].resolve() in {each.path.parent.resolve() for each in every}:
        raise OptionError(
            f"{output} holds the input, and repair never touches that. Choose another folder."
        )
    check_can_overwrite(location(output), overwrite)
    copies, told, grouped = list[Copy](), 0, None
    unsaid: dict[str, Any] = {}  # The --classes of versions that were lost whole.
    for number, added in enumerate(versions, 1):
        unsaid |= added.options.get("classes") or {}
        grouped = grouped or added.options.get("group_by")
        with suppress(_NothingIntactError):
            source = _Salvage(added.splits, added.layout, trusted, lost)
            options = added.options | {"group_by": grouped if grouped in source.schema else None}
            options, unsaid = options | ({"classes": unsaid} if unsaid else {}), {}
            copies.append(Copy(source, source.compressed, options, lost[told:]))
            told = len(lost)
            continue
        if len(versions) > 1:
            lost.append(f"Version {number} has no intact record, so later ones get lower numbers.")
    if not copies:
        raise DamagedDatasetError("No record is intact, so there is nothing to save.")
    copies[-1] = replace(copies[-1], losses=[*copies[-1].losses, *lost[told:]])
    dataset = write_copies(copies, location(output), overwrite)
    if lost:
        promised = [each.records for each in every]
        of = "an unknown number" if None in promised else f"{sum(filter(None, promised)):,}"
        saved = plural(sum(len(copy.source) for copy in copies), "record")
        log.warning(f"Saved {saved} of {of}. The new {MANIFEST} lists the losses under `skipped`.")
    return dataset


class _NothingIntactError(Exception):
    pass


@dataclass(frozen=True)
class _Added:
    """What one version added."""

    layout: Layout | None
    splits: dict[str, list[_Input]]
    options: dict[str, Any]


def _find_inputs(path: Paths) -> tuple[list[_Added], bool, list[str]]:
    """Return the versions; whether their layouts are beyond doubt; and what is lost already."""
    first = absolute_paths(path)[0]
    folder = first.parent if first.name == MANIFEST else first
    try:
        found = locate(path)
        if isinstance(found, Collection):
            inputs = {
                n: [_Input(p, found.promised.get(p)) for p in ps] for n, ps in found.splits.items()
            }
            return [_Added(None, inputs, {})], False, []
        manifest = read_manifest(found / MANIFEST)
    except (DamagedDatasetError, InputError) as error:
        unfinished = (folder / WORK_FOLDER).exists() and not (folder / MANIFEST).exists()
        splits = _by_name(folder) if folder.is_dir() and not unfinished else {}
        if not splits or (isinstance(error, InputError) and _is_undamaged(folder / MANIFEST)):
            raise
        return (
            [_still_legible(folder / MANIFEST, splits)],
            False,
            [f"{MANIFEST} could not be used."],
        )
    versions: list[_Added] = []
    for number, options in enumerate(manifest.options_by_version, 1):
        added = manifest.added_by(number).items()
        splits = {n: [_Input(found / s.name, s.records, s) for s in group] for n, group in added}
        versions.append(_Added(manifest.layout_of(number), splits, options))
    return versions, True, []


def _is_undamaged(manifest: Location) -> bool:
    """Say whether a manifest is undamaged, and so was refused for being of a newer version."""
    text = manifest.read_bytes() if manifest.is_file() else b""
    return not text or is_sealed(text)


def _by_name(folder: Location) -> dict[str, list[_Input]]:
    """Return the shards that our file names imply, present or not."""
    matches = filter(
        None, (_SHARD_NAME.fullmatch(path.name) for path in in_order(folder.iterdir()))
    )
    splits: dict[str, list[_Input]] = defaultdict(list)
    ends: dict[tuple[str, str, str], int] = {}  # Appended shards count on past the total.
    for split, number, count, ending in (match.groups("") for match in matches):
        key = split, count, ending
        ends[key] = max(ends.get(key, int(count)), int(number) + 1)
    for (split, count, ending), end in ends.items():
        names = (f"{split}-{n:0{len(count)}d}-of-{count}.tfrecord{ending}" for n in range(end))
        splits[split] += [_Input(folder / name, None) for name in names]
    return dict(sorted(splits.items(), key=lambda item: item[0] != "train"))


def _still_legible(manifest: Location, splits: dict[str, list[_Input]]) -> _Added:
    """Return the schema and the way of dividing in a damaged manifest, as far as they still read."""
    text, members = "", dict[str, Any](schema={}, notes={}, options={})
    with suppress(InputError):
        text = InputFile.of(manifest).start(1 << 26).decode(errors="replace")
    for key in members:
        with suppress(ValueError, RecursionError):
            start = text.index(f'\n "{key}": {{') + len(f'\n "{key}": ')
            members[key] = json.JSONDecoder().raw_decode(text, start)[0]
    try:
        schema = with_notes(schema_from_json(members["schema"]), members["notes"])
    except (InputError, ValueError, TypeError, AttributeError):
        return _Added(None, splits, {})
    dividing = {key: members["options"].get(key) for key in ("group_by", "stratify")}
    options = {key: name for key, name in dividing.items() if name in [*schema]}
    return _Added(Layout(schema, False), splits, options)


def _strangers(files: list[_Input], lost: list[str]) -> set[Location]:
    """Return the shards that may hold another conversion's records, and list them as lost."""
    origins = {f.path: origin_of(f.path, f.info) for f in files if f.info and f.path.is_file()}
    mixed, left_out = Origin.OTHER in origins.values(), set()
    for path, origin in origins.items():
        if origin is Origin.OTHER or (mixed and origin is Origin.UNKNOWN):
            how = "comes" if origin is Origin.OTHER else "may come"
            lost.append(f"{path.name}: it {how} from another conversion, so all of it is left out.")
            left_out.add(path)
        elif origin is Origin.UNKNOWN:
            log.warning(
                f"{path.name} has lost its end, by which it is told from another conversion's."
            )
    return left_out


class _Salvage(FrameSource):
    """The intact frames. Those of plain files are read again from there; others are spooled."""

    def __init__(
        self, splits: dict[str, list[_Input]], layout: Layout | None, trusted: bool, lost: list[str]
    ) -> None:
        self._guess, self._trusted, self._lost = layout, trusted, lost
        self._feature_counts, manifest_lost = FeatureCounts(), bool(lost) and not trusted
        every = [each for group in splits.values() for each in group]
        input_files = {each.path: InputFile.of(each.path) for each in every if each.path.is_file()}
        kinds = {each.path: _compression(each, input_files.get(each.path)) for each in every}
        self.compressed = any(kinds.values())
        self._left_out = _strangers(every, lost)
        frames, places, counts, ranges, total = FrameSpool(), Spool(), {}, {}, 0
        for name, group in splits.items():
            start = total
            for each in group:
                counts[each.path] = 0
                for offset, block in self._intact(each, kinds[each.path]):
                    counts[each.path] += len(block)
                    if self.compressed:
                        frames.append(block)
                    else:
                        places.append(
                            np.column_stack([block.offsets[:-1], block.offsets[1:]]) + offset
                        )
                total += counts[each.path]
            ranges[name] = range(start, total)
        if not total:
            raise _NothingIntactError
        files, at, index = [], 0, InputFile.of(places.path)
        for path, count in counts.items() if not self.compressed else ():
            if count:
                table = FileTable(index, 16 * at, (count, 2), np.dtype(np.int64))
                files.append(FrameReader(input_files[path], count, None, table, keeps=places))
                at += count
        if manifest_lost:
            how = (
                "taken from it and fits the records: check it"
                if self._guess
                else "inferred from the records"
            )
            log.warning(f"The manifest is damaged. The schema was {how}.")
        layout = self._guess or Layout(self._feature_counts.schema(), False)
        self.schema, self._stored = layout.schema, Frames(layout, files or [frames.finish()])
        traits = Traits(
            inputs=[str(path) for path in input_files],
            splits=ranges,
            warnings=[
                f"No record of {name!r} is intact." for name, rows in ranges.items() if not rows
            ],
        )
        self._traits, self._fingerprint = self._stored.traits(traits), digest(input_files)

    def fingerprint(self) -> str:
        return self._fingerprint

    def _intact(self, file: _Input, compression: str | None) -> Iterator[tuple[int, Ragged]]:
        if file.path in self._left_out:
            return
        name, kept, gaps = file.path.name, 0, 0
        if not file.path.is_file():
            held = f", with its {plural(file.records, 'record')}" if file.records else ""
            self._lost.append(f"{name}: the file is missing{held}.")
            return
        size = file.info and not compression and file.info.record_bytes
        limit = file.info.raw_bytes if file.info else None
        parts = scan.scan_file(file.path, compression, limit=limit)
        for part in _without_echoes(parts) if compression else parts:
            if isinstance(part, scan.Gap):
                record = part.offset // size if size else kept + gaps
                self._lost.append(
                    f"{name}: record {record} at offset {part.offset}: {part.described()}."
                )
                gaps += 1
                continue
            for offset, frames in self._fitting(name, part.offset, part.frames):
                kept += len(frames)
                yield offset, frames
        if file.records is not None and kept + gaps != file.records:
            self._lost.append(f"{name}: {kept:,} of {plural(file.records, 'record')} are left.")

    def _fitting(self, name: str, offset: int, frames: Ragged) -> Iterator[tuple[int, Ragged]]:
        """Leave out frames that do not fit a trusted schema; or give up a doubtful one."""
        if not self._trusted:
            self._feature_counts.add(frames)
        while len(frames):
            fault = misfit(self._guess, frames) if self._guess else None
            if fault is None or not self._trusted:
                self._guess = None if fault else self._guess
                yield offset, frames
                return
            number, reason = fault
            earlier = frames[:number]  # They may fail a later check than the one that this failed.
            yield from self._fitting(name, offset, earlier)
            self._lost.append(f"{name}: offset {offset + int(frames.offsets[number])}: {reason}.")
            offset, frames = offset + int(frames.offsets[number + 1]), frames[number + 1 :]


def _without_echoes(parts: Iterator[scan.Block | scan.Gap]) -> Iterator[scan.Block | scan.Gap]:
    """Past damage, deflate can copy whole earlier frames, CRCs and all. Take repeats for that."""
    recent, damaged = b"", False
    for part in parts:
        if isinstance(part, scan.Gap):
            damaged = True
            yield part
        elif not damaged:
            recent = (recent + part.frames.values[-_DEFLATE_REACH:].tobytes())[-_DEFLATE_REACH:]
            yield part
        else:
            for number, frame in enumerate(map(bytes, part.frames)):
                offset = part.offset + int(part.frames.offsets[number])
                if frame in recent:
                    yield scan.Gap(
                        offset, len(frame), "it repeats an earlier one, after damage", True
                    )
                else:
                    yield scan.Block(offset, part.frames[number : number + 1])
                recent = (recent + frame)[-_DEFLATE_REACH:]


def _compression(file: _Input, found: InputFile | None) -> str | None:
    """Go by the manifest, or else by the file's first bytes."""
    start = found.start(framing.HEADER) if found else b""
    kind = file.info.compression if file.info else compression_of(start)
    # A compressed file with a damaged start looks plain, but keeps its name.
    claims = found and file.path.name.endswith(".gz") and framing.payload_length(start) is None
    return kind or ("gzip" if claims else None)
