"""Give staged shards their final names, and write the files that describe them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

from recordkit.dataset.dataset import checksum_in
from recordkit.dataset.recipe import (
    MANIFEST_CHECKSUM,
    RECIPE_FILE,
    dump_recipe,
    is_our_recipe,
    stored_entries,
)
from recordkit.format import tfds
from recordkit.format.checksums import describe
from recordkit.format.layout import Layout, common_layout
from recordkit.format.manifest import (
    MANIFEST,
    FileInfo,
    Manifest,
    ShardInfo,
    Version,
    dump_manifest,
    first_count,
)
from recordkit.schema import label_classes
from recordkit.write.shard_file import shard_ending
from recordkit.write.workspace import Workspace

log = logging.getLogger("recordkit")

_STAGED_RECIPE = "finished-recipe.json"  # The work folder has a recipe.json of its own.

Staged = Mapping[str, Sequence[ShardInfo]]  # By split.


@dataclass(frozen=True)
class Earlier:
    """A dataset before an append: its manifest, and the checksum of that."""

    manifest: Manifest
    crc32c: str


def shard_stem(split: str, number: int, count: int, earlier: Earlier | None = None) -> str:
    """Return a shard's file name, less its ending.

    Appended shards count on, and keep the split's first total: TFDS needs one pattern for them all.
    """
    if earlier and (old := earlier.manifest.splits.get(split)):
        number, count = number + len(old), first_count(old)
    width = max(5, len(str(count)))
    return f"{split}-{number:0{width}d}-of-{count:0{width}d}"


def name_shards(
    staged: Staged, earlier: Earlier | None = None
) -> tuple[dict[str, tuple[ShardInfo, ...]], dict[str, str]]:
    """Return the shards under their final names, and the final name of each staged file."""
    splits = {}
    moves: dict[str, str] = {}
    for split, shards in staged.items():
        named = []
        for number, shard in enumerate(shards):
            stem = shard_stem(split, number, len(shards), earlier)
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


@dataclass(frozen=True)
class Draft:
    """A manifest that is not written yet, and the final name of each staged file in it."""

    manifest: Manifest
    moves: dict[str, str]
    extras: dict[str, bytes]

    @property
    def as_earlier(self) -> Earlier:
        return Earlier(self.manifest, checksum_in(dump_manifest(self.manifest)))


def drafted(
    layout: Layout,
    options: dict[str, Any],
    staged: Staged,
    skipped: Sequence[str],
    earlier: Earlier | None,
) -> Draft:
    """Describe a dataset of the staged shards, or the earlier one with those added."""
    splits, moves = name_shards(staged, earlier)
    manifest = Manifest(layout, splits, options, skipped=tuple(skipped))
    manifest = _grown(earlier, manifest) if earlier else manifest
    files = tfds.describe(manifest.layout.schema, manifest.splits)
    extras = tuple(describe(name, content) for name, content in files.items())
    return Draft(replace(manifest, extras=extras), moves, files)


def publish(workspace: Workspace[Any], draft: Draft, inputs: Sequence[str]) -> None:
    """Make a draft the folder's dataset, all at once."""
    for name, content in draft.extras.items():
        workspace.stage(name, content)
    moves = draft.moves | {name: name for name in draft.extras}
    manifest = dump_manifest(draft.manifest)
    moves |= _stage_recipe(workspace, draft.manifest.version, checksum_in(manifest))
    workspace.check_replaceable([MANIFEST, *moves.values()], inputs)
    workspace.stage(MANIFEST, manifest)
    workspace.commit(moves)


def _stage_recipe(workspace: Workspace[Any], version: int, checksum: str) -> dict[str, str]:
    if workspace.entry is None:
        return {}
    if (path := workspace.folder / RECIPE_FILE).exists() and not is_our_recipe(path):
        log.warning(f"{path} is not ours, so it stays, and no recipe is kept. Move it to get one.")
        return {}
    stored = stored_entries(workspace.folder) if version > 1 else {}
    entries = {number: entry for number, entry in stored.items() if number < version}
    entries[version] = workspace.entry | {MANIFEST_CHECKSUM: checksum}
    workspace.stage(_STAGED_RECIPE, dump_recipe(entries))
    return {_STAGED_RECIPE: RECIPE_FILE}


def _grown(earlier: Earlier, added: Manifest) -> Manifest:
    old = earlier.manifest
    names = {**old.splits, **added.splits}
    both = Manifest(
        common_layout(added.layout.schema, [*old.shard_layouts, added.layout]),
        {name: old.splits.get(name, ()) + added.splits.get(name, ()) for name in names},
        old.options,
        skipped=old.skipped + tuple(filterfalse({*old.skipped}.__contains__, added.skipped)),
    )
    *first, last = old.versions or [_version(old, old)]
    return replace(
        both, versions=(*first, replace(last, crc32c=earlier.crc32c), _version(both, added))
    )


def _version(whole: Manifest, added: Manifest) -> Version:
    return Version(
        {name: len(shards) for name, shards in whole.splits.items()},
        {
            name: len(classes)
            for name, field in whole.layout.schema.items()
            if (classes := label_classes(field))
        },
        len(whole.skipped),
        added.layout.fixed,
        added.layout.string_bytes,
        added.options,
    )
