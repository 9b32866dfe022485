"""`--if-changed`: what is in the output now, and what it takes to replace that."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from recordkit.dataset.dataset import Dataset, contents_of, open_folder
from recordkit.dataset.recipe import stored_entries
from recordkit.errors import DamagedDatasetError, InputError, OptionError
from recordkit.format.manifest import MANIFEST, WORK_FOLDER, read_manifest
from recordkit.schema import Schema
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location, absolute
from recordkit.text import some
from recordkit.write.call import ConvertCall
from recordkit.write.holding import holding
from recordkit.write.workspace import APPENDS_TO, Workspace


def whole_dataset(output: Location) -> Dataset | None:
    """Return the dataset that is there, if each of its files has its size."""
    folder = absolute(output)
    if (folder / WORK_FOLDER).exists():
        with holding(folder) as workspace:
            workspace.finish_commit()
    if not (folder / MANIFEST).exists():
        return None
    try:
        dataset = open_folder(folder)  # This checks the shards.
        manifest = contents_of(dataset).manifest
        others = [*manifest.extras, *(f for shard in manifest.shards for f in shard.files[1:])]
        return dataset if all((folder / f.name).stat().st_size == f.bytes for f in others) else None
    except (DamagedDatasetError, FileNotFoundError):
        return None


def drop_stopped_work(folder: Location) -> None:
    """Remove what a killed run has left beside a dataset that is up to date."""
    if medium_of(folder).can_rename and (folder / WORK_FOLDER).exists():
        with holding(folder) as workspace:
            if APPENDS_TO not in (workspace.recipe() or {}):
                workspace.abandon()


def check_may_replace(folder: Location) -> None:
    if not (folder / MANIFEST).exists():
        return
    try:
        versions = read_manifest(folder / MANIFEST).version
    except DamagedDatasetError:
        versions = max(stored_entries(folder), default=1)
    if versions > 1:
        raise InputError(
            f"{folder} is out of date or damaged, but converting again would drop what was appended "
            f"to it: it has {versions} versions. Add the appended records to its inputs, and then "
            "remove the folder, or convert with --overwrite in place of --if-changed. Or choose "
            "another output."
        )
    if not medium_of(folder).can_rename:
        raise OptionError(
            f"{folder} is out of date or damaged, and cannot be replaced safely, since an object "
            "store has no rename. Choose another URL, or remove what is there."
        )


def changes_of_meaning(old: Schema, new: Schema) -> Iterator[str]:
    """Warn where a model or a program that was made for the old dataset would misread the new."""
    for name in (name for name in old if name in new):
        was, now = old[name].classes or (), new[name].classes or ()
        if now and now[: len(was)] != was:
            yield (
                f"The classes of {name!r} were {some(was)}, and are now {some(now)}, so their numbers "
                "change. To keep them, pass --classes."
            )
        elif not (was and now) and old[name].dtype != new[name].dtype:
            yield f"{name!r} was {old[name].dtype}, and is now {new[name].dtype}."


def replacing(call: ConvertCall, workspace: Workspace[Any]) -> ConvertCall:
    """Return the call that goes on with stopped work, or else replaces what is there."""
    workspace.finish_commit()
    check_may_replace(workspace.folder)
    stopped = workspace.recipe()
    if stopped and "map" in stopped and call.map is None and medium_of(call.folder).can_rename:
        workspace.abandon()
        stopped = None
    overwrite = stopped is None and (call.overwrite or workspace.finished)
    return replace(call, resume=stopped is not None, overwrite=overwrite)
