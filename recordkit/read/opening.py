"""`recordkit.open`: tell a dataset of ours from other TFRecords, and open either."""

import os
from pathlib import Path

from recordkit.errors import HOW_TO_RESUME, DamagedDatasetError, OptionError
from recordkit.format import tfds
from recordkit.format.discover import Collection, find_files
from recordkit.format.manifest import MANIFEST, WORK_FOLDER
from recordkit.read.dataset import Dataset, open_folder
from recordkit.read.foreign import open_foreign
from recordkit.storage import Paths, Stamp, local_path


def absolute_paths(paths: Paths) -> list[Path]:
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [Path(os.path.abspath(local_path(path))) for path in given]


def own_folder(path: Path) -> Path | None:
    """Return the folder, if the path is a dataset of ours. Raise if it is not a finished one."""
    folder = path.parent if path.name == MANIFEST and path.is_file() else path
    if not folder.is_dir():
        return None
    marked = (folder / tfds.INFO).is_file() and tfds.NAME.encode() in Stamp.of(
        folder / tfds.INFO
    ).start(99)
    if os.path.lexists(folder / MANIFEST):
        # Another program may have a manifest.json too. Ours could be cut to a few bytes.
        start = Stamp.of(folder / MANIFEST).start(200) if (folder / MANIFEST).is_file() else b""
        ours = (
            b'"recordkit"' in start
            or b'"format_version"' in start
            or start.count(b"\0") == len(start)
        )
        if ours or marked or b'{\n "format": "recordkit'.startswith(start):
            return folder
    if (folder / WORK_FOLDER).exists():
        raise DamagedDatasetError(f"{folder}: the conversion is unfinished. {HOW_TO_RESUME}")
    if marked:
        raise DamagedDatasetError(
            f"{folder / MANIFEST}: the file is missing. Restore it, or run `recordkit repair`."
        )
    return None


def locate(paths: Paths) -> Path | Collection:
    """Return the folder of a dataset of ours, or else the foreign files that are meant."""
    given = absolute_paths(paths)
    folders = [folder for path in given if (folder := own_folder(path))]
    if folders and len(given) > 1:
        raise OptionError(
            f"{folders[0]} is a dataset. Give it alone, or merge with `convert tfrecord`."
        )
    return folders[0] if folders else find_files(given)


def open_dataset(path: Paths) -> Dataset:
    """Open a dataset. A missing shard, or one of the wrong size, is an error at once.

    Other people's TFRecords open too: files, patterns, a folder, or a TFDS folder. Their schema is
    inferred from all records, and their index is built once and cached outside their folder.
    """
    found = locate(path)
    return open_folder(found) if isinstance(found, Path) else open_foreign(found)
