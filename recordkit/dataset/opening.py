"""`recordkit.open`: tell a dataset of ours from other TFRecords, and open either."""

import logging
import os

from recordkit.dataset.dataset import Dataset, contents_of, open_folder
from recordkit.dataset.foreign.discover import Collection, find_files
from recordkit.dataset.foreign.files import open_foreign
from recordkit.errors import HOW_TO_RESUME, DamagedDatasetError, OptionError
from recordkit.format import tfds
from recordkit.format.manifest import MANIFEST, WORK_FOLDER, looks_like_ours
from recordkit.storage.client import RefusedError
from recordkit.storage.finding import names_a_range
from recordkit.storage.input_file import InputFile
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location, Paths, absolute, locations
from recordkit.storage.url import Url

log = logging.getLogger("recordkit")


def absolute_paths(paths: Paths) -> list[Location]:
    return [absolute(path) for path in locations(paths)]


def own_folder(path: Location) -> Location | None:
    """Return the folder, if the path is a dataset of ours. Raise if it is not a finished one."""
    try:
        return _folder_by_manifest(path)
    except RefusedError:  # A store that may not be listed refuses a manifest that is not there.
        if isinstance(path, Url) and _names_other_files(path):
            return None
        raise


def _names_other_files(path: Url) -> bool:
    if path.name == MANIFEST:
        return False
    info = path / tfds.INFO
    return names_a_range(path) or path.can_read() or (info.can_read() and not _is_marked(info))


def _is_marked(info: Location) -> bool:
    """Say whether a dataset_info.json is one of ours."""
    return tfds.NAME.encode() in InputFile.of(info).start(99)


def _folder_by_manifest(path: Location) -> Location | None:
    folder = path.parent if path.name == MANIFEST and path.is_file() else path
    if medium_of(folder).can_rename and not folder.is_dir():  # A web server cannot tell.
        return None
    manifest, info = folder / MANIFEST, folder / tfds.INFO
    start = InputFile.of(manifest).start(200) if manifest.is_file() else None
    if start is not None and looks_like_ours(start):
        return folder
    marked = info.is_file() and _is_marked(info)
    if start is None:
        if os.path.lexists(str(manifest)):
            return folder
    elif marked or not start.strip(b"\0") or b'{\n "format": "recordkit'.startswith(start):
        return folder  # Ours, wiped or cut to a few bytes.
    if (folder / WORK_FOLDER).exists():
        raise DamagedDatasetError(f"{folder}: the conversion is unfinished. {HOW_TO_RESUME}")
    if marked:
        raise DamagedDatasetError(
            f"{folder / MANIFEST}: the file is missing. Restore it, or run `recordkit repair`."
        )
    return None


def locate(paths: Paths) -> Location | Collection:
    """Return the folder of a dataset of ours, or else the foreign files that are meant."""
    given = absolute_paths(paths)
    folders = [folder for path in given if (folder := own_folder(path))]
    if folders and len(given) > 1:
        raise OptionError(
            f"{folders[0]} is a dataset. Give it alone, or merge with `convert tfrecord`."
        )
    if folders:
        return folders[0]
    found = find_files(given)
    for warning in (*found.warnings, *found.account.warnings()):
        log.warning(warning)
    return found


def open_dataset(path: Paths, *, version: int | None = None) -> Dataset:
    """Open a dataset at a path or URL. A missing shard, or one of the wrong size, is an error at once.

    Other people's TFRecords open too: files, patterns, a folder, or a TFDS folder. Their schema is
    inferred from all records, and their index is built once and cached outside their folder.

    `version` opens a dataset as it was before later appends. The conversion is version 1.
    """
    found = locate(path)
    if isinstance(found, Collection) and found.doubt:
        log.warning(
            f"{found.doubt} All open as {' and '.join(found.splits)}. "
            "To keep a split apart, open its files alone."
        )
    if not isinstance(found, Collection):
        return open_folder(found, version)
    if version not in (None, 1):
        raise OptionError(f"{found.root} is not a recordkit dataset, so it has only version 1.")
    dataset = open_foreign(found)
    for warning in contents_of(dataset).warnings:
        log.warning(warning)
    return dataset
