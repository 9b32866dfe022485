"""Recognize a conversion that was begun, and rebuild the damaged files of a finished one."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

from recordkit.errors import InputError
from recordkit.format.checksums import file_fault
from recordkit.format.manifest import FileInfo, ShardInfo
from recordkit.parallel.runner import Call, Tick
from recordkit.storage.paths import Location
from recordkit.text import plural, some
from recordkit.write.commit import name_shards, stage_extras
from recordkit.write.options import STORAGE
from recordkit.write.plan import ShardSpec
from recordkit.write.run_tasks import Job

log = logging.getLogger("recordkit")


def check_same(saved: Mapping[str, Any], present: Mapping[str, Any], folder: Location) -> None:
    """Refuse to go on with other options, or another source, than those saved."""
    saved = dict.fromkeys(STORAGE) | {**saved}
    for key, value in (dict.fromkeys(("map", *STORAGE)) | {**present}).items():
        if key == "source" and saved.get(key) != value:
            raise _other_source(folder)
        if key == "map" and saved.get(key) != value:
            raise InputError(
                f"The function of --map is not the one with which {folder} was begun, or its file "
                "has changed. Pass --overwrite to start again."
            )
        if key in saved and saved[key] != value:
            raise InputError(
                f"{folder} was begun with {key} {saved[key]!r}, not {value!r}. "
                "Pass the same options to resume, or --overwrite to start again."
            )


def _other_source(folder: Location) -> InputError:
    return InputError(
        f"The source has changed since {folder} was begun. Pass --overwrite to start again."
    )


def _is_damaged(tick: Tick, folder: Location, file: FileInfo) -> bool:
    fault = file_fault(folder, file)
    tick(file.bytes)
    return bool(fault)


def mend(job: Job, is_begun: bool = False) -> None:
    """Rebuild what is damaged in a finished dataset, and leave the rest untouched.

    A manifest holds no paths or times. So the source is recognized by its content: every shard is
    worked out again, without being written, and must have the checksum in the manifest.
    """
    workspace = job.workspace
    folder, latest = workspace.folder, workspace.manifest()
    number = job.earlier.manifest.version + 1 if job.earlier else 1
    manifest = replace(latest, splits=latest.added_by(number))
    options = latest.options_by_version[number - 1]
    check_same(options, job.plan.options.to_json(), folder)
    if latest.layout_of(number) != job.plan.layout:
        raise _other_source(folder)
    if job.earlier and len(job.plan) < sum(shard.records for shard in manifest.shards):
        raise _other_source(folder)
    if not is_begun:
        workspace.start(None)
    try:
        staged: dict[str, list[ShardInfo]] = defaultdict(list)
        specs: dict[str, ShardSpec] = {}
        for spec, receipt in zip(job.plan.shards, job.write(job.plan.shards, True), strict=True):
            if shard := receipt.shard:
                staged[spec.split].append(shard)
                specs |= {file.name: spec for file in shard.files}
        splits, moves = name_shards(staged, job.earlier)
        if splits != manifest.splits:
            raise _other_source(folder)
        checks = [Call(file.bytes, _is_damaged, folder, file) for file in latest.files]
        found = job.runner.run("checking", checks, sum(map(len, checks)), "B")
        damaged = {file.name: file for file in compress(latest.files, found)}
        moves = {name: final for name, final in moves.items() if final in damaged}
        receipts = job.write(list(dict.fromkeys(specs[name] for name in moves)))
        extras = stage_extras(workspace, latest.layout, latest.splits)
        moves |= {file.name: file.name for file in extras if file.name in damaged}
        made = [*extras, *(file for r in receipts if r.shard for file in r.shard.files)]
        for file in (file for file in made if file.name in moves):
            if file.crc32c != damaged[moves[file.name]].crc32c:
                raise _other_source(folder)
            workspace.put(file.name, moves[file.name])
    finally:
        workspace.abandon()
    if moves or not damaged:
        log.info(
            f"Rebuilt {plural(len(moves), 'damaged file')}." if moves else "Nothing was missing."
        )
    if others := sorted(damaged.keys() - moves.values()):
        log.warning(
            f"{folder} is still damaged, in what another version added: {some(others)}. Repeat the "
            "first conversion or the latest append with --resume, or use `recordkit repair`."
        )
