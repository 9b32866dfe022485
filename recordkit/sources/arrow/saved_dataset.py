"""The folders that Hugging Face's `save_to_disk` writes: Arrow streams, and JSON that lists them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from recordkit.account import Account, left_out, total
from recordkit.errors import InputError
from recordkit.sources.arrow.parts import BadFileError, Part
from recordkit.sources.files import SplitFiles, SplitPaths
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import Location, locations, reading, walk_files

_SPLITS, _STATE, _INFO = "dataset_dict.json", "state.json", "dataset_info.json"


@dataclass(frozen=True)
class Saved:
    """`paths` are those that were given, with each saved folder's Arrow files in its place."""

    paths: SplitPaths
    files: frozenset[str]
    account: Account


def find_saved(given: SplitPaths) -> Saved:
    by_split = dict(given) if isinstance(given, Mapping) else {"": given}
    paths, files, accounts = dict[str, list[Location]](), set[str](), list[Account]()
    for split, path in (
        (split, path) for split, own in by_split.items() for path in locations(own)
    ):
        if not (found := _files_by_split(path)):
            paths.setdefault(split, []).append(path)
            continue
        if split and "" not in found:
            raise InputError(f"{path} has the splits {', '.join(found)}. For {split}, name one.")
        for name, own in found.items():
            paths.setdefault(name or split, []).extend(own)
        files |= {str(file) for own in found.values() for file in own}
        others = sorted({str(file) for _, file in walk_files(path, lambda _: False)} - files)
        accounts.append(left_out("file", "without rows of the saved dataset", others))
    if not files:
        return Saved(given, frozenset(), Account())
    if "" in paths and len(paths) > 1:
        raise InputError(f"{paths[''][0]} is in no split, and a saved folder beside it has splits.")
    return Saved(paths.get("") or paths, frozenset(files), total(accounts))


def check_not_saved(files: SplitFiles) -> None:
    """Refuse the JSON of a saved folder, which describes the rows and holds none."""
    for path in files.paths:
        if path.name == _SPLITS or (path.name == _STATE and _is_saved(path.parent)):
            raise InputError(
                f"{path.parent} was written by save_to_disk, and its JSON holds no rows. Use "
                "`recordkit convert parquet`, or pass what datasets.load_from_disk returns."
            )


def _is_saved(folder: Location) -> bool:
    return (folder / _STATE).is_file() and (folder / _INFO).is_file()


def _files_by_split(folder: Location) -> dict[str, list[Location]]:
    if not folder.is_dir():
        return {}
    if (folder / _SPLITS).is_file():
        with _described(folder / _SPLITS) as content:
            folders = {name: folder / name for name in content["splits"]}
    else:
        folders = {"": folder} if _is_saved(folder) else {}
    found = {}
    for split, own in folders.items():
        with _described(own / _STATE) as state:
            found[split] = [own / each["filename"] for each in state["_data_files"]]
    if found and not any(found.values()):
        raise InputError(f"{folder} is a saved dataset with no rows.")
    return {split: files for split, files in found.items() if files}


@contextmanager
def _described(file: Location) -> Iterator[Any]:
    with reading(file):
        text = file.read_bytes()
    try:
        yield json.loads(text)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{file} is not as save_to_disk writes it ({error!r}). Save it again."
        ) from None


def saved_part(file: InputFile, folder: Location, split: str) -> Part:
    with _described(folder / _INFO) as info:
        features = dict(info["features"] or {})
    with _described(folder / _STATE) as state:
        shown = None if dict(state).get("_output_all_columns") else state.get("_format_columns")
    read = partial(_batches, file)
    return Part(file.path, split, read, file.medium.has_latency, features=features, shown=shown)


def _batches(file: InputFile) -> Iterator[Any]:
    import pyarrow as pa

    with reading(file.path), file.open() as stream:
        try:
            for batch in pa.ipc.open_stream(stream):
                batch.validate(full=True)  # A stream has no checksums, and kernels trust offsets.
                yield batch
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise BadFileError(f"{file.path} is not a whole Arrow file ({error}).") from None
        finally:
            file.check()
