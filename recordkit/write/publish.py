"""Give staged shards their final names, and write the files that describe them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from recordkit.format.layout import Layout
from recordkit.format.manifest import MANIFEST, Manifest, ShardInfo, dump_manifest
from recordkit.storage import write_atomically
from recordkit.write.workspace import Workspace


def shard_stem(split: str, number: int, count: int) -> str:
    """Return a shard's file name, less its ending."""
    width = max(5, len(str(count)))
    return f"{split}-{number:0{width}d}-of-{count:0{width}d}"


def name_shards(
    staged: Mapping[str, Sequence[ShardInfo]],
) -> tuple[dict[str, tuple[ShardInfo, ...]], dict[str, str]]:
    """Return the shards under their final names, and the final name of each staged file."""
    splits, moves = {}, {}
    for split, shards in staged.items():
        named = []
        for number, shard in enumerate(shards):
            stem, index = shard_stem(split, number, len(shards)), shard.index
            moves[shard.name] = f"{stem}.tfrecord{'.gz' if shard.compression else ''}"
            if index:
                moves[index.name] = f"{stem}.index"
                index = replace(index, name=moves[index.name])
            named.append(replace(shard, name=moves[shard.name], index=index))
        splits[split] = tuple(named)
    return splits, moves


def publish(
    workspace: Workspace,
    layout: Layout,
    staged: Mapping[str, Sequence[ShardInfo]],
    options: dict[str, Any],
    skipped: Sequence[str],
    inputs: Sequence[str],
) -> None:
    """Make the staged shards the folder's dataset."""
    splits, moves = name_shards(staged)
    manifest = Manifest(layout, splits, options, (), tuple(skipped))
    workspace.check_replaceable([MANIFEST, *moves.values()], inputs)
    write_atomically(workspace.work / MANIFEST, dump_manifest(manifest))
    workspace.commit(moves)
