"""From whatever is given as `labels`, or lies among the images as metadata, to a source."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from recordkit.errors import InputError, OptionError
from recordkit.sources.csv import Csv
from recordkit.sources.files import DATA_FILE
from recordkit.sources.images.folders import without_ending
from recordkit.sources.source import Request, Source
from recordkit.storage.finding import find_inputs
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import PathLike, is_path, location
from recordkit.text import some

METADATA = re.compile(r"metadata\.(csv|jsonl|parquet)")  # With FILE_NAME, as Hugging Face has it.
FILE_NAME = "file_name"
_KINDS = {
    "JSON Lines": r"jsonl|ndjson|json",
    "Parquet": r"parquet|parq|pq",
    "HDF5": r"h5|hdf5|hdf|he5",
    "NumPy": r"npz",
}
_FIRST_ROWS = 1 << 16  # In bytes.


def table_source(given: Any, **options: Any) -> Source:
    """Return the source of a table. The endings of files say which kind they are."""
    # Those sources store images as this one does, so they import this package.
    from recordkit.sources.arrays import Arrays
    from recordkit.sources.arrow import DataFrames, Jsonl, Parquet, is_table
    from recordkit.sources.as_source import as_source
    from recordkit.sources.hdf5 import Hdf5

    if isinstance(given, Source):
        return given
    if is_table(given):
        return DataFrames(given)
    given = [*given] if isinstance(given, Iterable) and hasattr(given, "__next__") else given
    if not (paths := _paths_in(given)):
        return as_source(given, Request(has_split=True))
    files = [file for path in paths for file in find_inputs(path, DATA_FILE).files]
    kind, *others = dict.fromkeys(_kind(file.name) for file in files)
    if others:
        raise OptionError(
            f"The tables are of several kinds ({some([*map(str, files)], 4)}). Save them all as one "
            "kind, or name those of one kind with --labels."
        )
    if kind == "CSV":
        return Csv(given, **options)
    known = "fields", "drop", "rename", *["encoding"] * (kind == "JSON Lines")
    if unknown := [name for name in options if name not in known]:
        flag = {"columns": "column", "defaults": "default"}.get(unknown[0], unknown[0])
        raise OptionError(f"--{flag.replace('_', '-')} is for CSV, and {files[0]} is {kind}.")
    if kind == "NumPy" and len(files) > 1:
        raise OptionError("Give one .npz file as the table, or an Arrays source of your own.")
    if kind == "NumPy":
        return Arrays(files[0], **options)
    make: Any = {"JSON Lines": Jsonl, "Parquet": Parquet, "HDF5": Hdf5}[kind]
    source: Source = make(given, **options)
    return source


def _paths_in(given: Any) -> list[PathLike]:
    """Return the paths, if it is nothing but paths. A dict of columns of names is not."""
    if isinstance(given, Mapping):
        each = [_paths_in(value) for value in given.values()]
        paths = [path for own in each for path in own]
        is_table = any(str(p).endswith(".npy") or without_ending(str(p)) != str(p) for p in paths)
        return paths if all(each) and not is_table and all(map(_has_a_dot, paths)) else []
    if is_path(given):
        return [given]
    is_list = isinstance(given, list | tuple | set)
    return [*given] if is_list and all(map(is_path, given)) else []


def _has_a_dot(path: PathLike) -> bool:
    return "." in str(path) or location(path).exists()


def _kind(name: str) -> str:
    fits = (k for k, ends in _KINDS.items() if re.search(rf"(?i)\.({ends})(\.\w{{2,4}})?$", name))
    return "CSV" if re.search(r"(?i)\.[ct]sv$", name) else next(fits, "CSV")


def metadata_files(files: Iterable[PathLike]) -> list[PathLike]:
    """Return the files that are Hugging Face's tables, by their names and their column."""
    named = (file for file in files if METADATA.fullmatch(location(file).name))
    return [file for file in named if _has_file_names(file)]


def _has_file_names(path: PathLike) -> bool:
    if _kind(location(path).name) != "Parquet":
        start = InputFile.of(path).start(_FIRST_ROWS).replace(b"\0", b"")
        return bool(re.search(rb"\bfile_name\b", start))
    try:
        return FILE_NAME in table_source(path, fields=FILE_NAME).schema
    except (InputError, OptionError):
        return False
