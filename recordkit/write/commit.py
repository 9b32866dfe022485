"""Give staged shards their final names, and write the files that describe them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from recordkit.format import tfds
from recordkit.format.checksums import describe
from recordkit.format.layout import Layout
from recordkit.format.manifest import MANIFEST, FileInfo, Manifest, ShardInfo, dump_manifest
from recordkit.write.plan import Plan
from recordkit.write.shard_file import shard_ending
from recordkit.write.workspace import Workspace

Staged = Mapping[str, Sequence[ShardInfo]]  # By split.


def shard_stem(split: str, number: int, count: int) -> str:
    """Return a shard's file name, less its ending."""
    width = max(5, len(str(count)))
    return f"{split}-{number:0{width}d}-of-{count:0{width}d}"


def name_shards(staged: Staged) -> tuple[dict[str, tuple[ShardInfo, ...]], dict[str, str]]:
    """Return the shards under their final names, and the final name of each staged file."""
    splits = {}
    moves: dict[str, str] = {}
    for split, shards in staged.items():
        named = []
        for number, shard in enumerate(shards):
            stem = shard_stem(split, number, len(shards))
            moves |= {file.name: stem + Path(file.name).suffix for file in shard.files}
            moves[shard.name] = stem + shard_ending(shard.compression)
            index, text = (
                i and replace(i, name=moves[i.name]) for i in (shard.index, shard.text_index)
            )
            named.append(replace(shard, name=moves[shard.name], index=index, text_index=text))
        splits[split] = tuple(named)
    return splits, moves


def stage_extras(workspace: Workspace[Any], layout: Layout, splits: Staged) -> tuple[FileInfo, ...]:
    """Stage the files for other tools, under their final names."""
    files = tfds.describe(layout.schema, splits)
    for name, content in files.items():
        workspace.stage(name, content)
    return tuple(describe(name, content) for name, content in files.items())


def publish(workspace: Workspace[Any], plan: Plan, staged: Staged, skipped: Sequence[str]) -> None:
    """Make the staged shards the folder's dataset."""
    splits, moves = name_shards(staged)
    extras = stage_extras(workspace, plan.layout, splits)
    moves |= {file.name: file.name for file in extras}
    manifest = Manifest(plan.layout, splits, plan.options.to_json(), extras, tuple(skipped))
    workspace.check_replaceable([MANIFEST, *moves.values()], plan.source._traits.inputs)
    workspace.stage(MANIFEST, dump_manifest(manifest))
    workspace.commit(moves)
