"""From the paths, patterns and folders that users name, to files, with an account of the others."""

import glob
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePosixPath

from recordkit.account import Account, left_out, total
from recordkit.errors import InputError, OptionError
from recordkit.storage.client import RefusedError
from recordkit.storage.paths import (
    Location,
    Paths,
    in_order,
    location,
    locations,
    name_within,
    walk_files,
)
from recordkit.storage.url import Url

_ANY = re.compile("")
_RANGE = re.compile(r"\{([0-9]{1,9})\.\.([0-9]{1,9})\}")
_MOST_IN_RANGES = 1_000_000
_LEFTOVER_FOLDER = re.compile(r"_(temporary|spark_metadata|tmp|staging|checkpoints?)\b[^=]*")
_LEFTOVER_FILE = re.compile(
    r"(?i)_(success|(common_)?metadata|(committed|started)_\w+)|~\$.*|thumbs\.db|desktop\.ini"
    r"|.*(\.(tmp|crc|crdownload|inprogress|_copying_)|~)"
)
_TABLE_FORMATS = {
    "a Delta": (r"(.*/)?_delta_log/", "deltalake.DeltaTable(path).to_pyarrow_table()"),
    "an Iceberg": (
        r"(.*/)?metadata/[^/]+\.metadata\.json",
        "table.scan().to_arrow() from pyiceberg",
    ),
    "a Hudi": (r"(.*/)?\.hoodie(/|$)", "a copy that Spark has written as plain Parquet"),
}


@dataclass(frozen=True)
class FoundFiles:
    files: list[Location]
    account: Account  # Of those that were passed over.


def find_inputs(paths: Paths, wanted: re.Pattern[str] = _ANY) -> FoundFiles:
    """Return the files named, in order. A pattern or a folder gives its files, sorted by name.

    Of a folder, those are taken whose names are `wanted`; or if it has none, those of its folders.
    Every other file below it is in the account.
    """
    each = [_found_at(path, wanted) for given in locations(paths) for path in _in_ranges(given)]
    files = [file for found in each for file in found.files]
    if not files:
        raise OptionError("No input files were given.")
    check_distinct(files)
    taken = {*map(str, files)}  # One path may name what another passes over.
    return FoundFiles(files, total(without(found.account, taken) for found in each))


def check_distinct(files: Iterable[Location]) -> None:
    seen: set[Location] = set()
    for path in files:
        if (real := path.resolve()) in seen:
            raise InputError(
                f"{path} is given twice, which would double its records. Name it once."
            )
        seen.add(real)


def without(account: Account, taken: set[str]) -> Account:
    """Return an account of files, less those that are read after all."""
    return total(
        left_out(each.unit, each.reason, [n for n in each.names if n not in taken], each.remedy)
        for each in account.left_out
    )


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def why_passed_over(relative: str) -> str | None:
    """Say why a file below a folder is never an input, if that is so."""
    *folders, name = relative.split("/")
    if any(map(_LEFTOVER_FOLDER.fullmatch, folders)) or _LEFTOVER_FILE.fullmatch(name):
        return "that a writer left behind"
    return "with a hidden name" if any(map(is_hidden, [*folders, name])) else None


def _found_at(path: Location, wanted: re.Pattern[str]) -> FoundFiles:
    if path.is_dir():
        found = _in_folder(path, wanted)
    elif path.exists():  # A name that exists is never a pattern, brackets or not.
        found = FoundFiles([path], Account())
    else:
        found = _matching(path)
    if not found.files:
        problem = "the folder has no files of this kind" if path.is_dir() else "no such file"
        passed = " ".join(["", *found.account.notes()])
        raise InputError(f"{path}: {problem}. Check the path.{passed}")
    return FoundFiles(in_order(found.files), found.account)


def names_a_range(path: Location) -> bool:
    """Say whether a path has a part like {000..127}, and is not simply a file of that name."""
    if not _RANGE.search(path.path if isinstance(path, Url) else str(path)):
        return False
    try:
        return not path.exists()
    except RefusedError:  # So says a store that may not be listed, of any name that is missing.
        return True


def _in_ranges(path: Location) -> Iterator[Location]:
    """Spell out each {000..127}, as a shell does. Every one of those files must be there."""
    if not names_a_range(path):
        yield path
        return
    text = path.protocol + path.path if isinstance(path, Url) else str(path)
    pieces, count = _RANGE.split(text), 1
    choices: list[Sequence[str]] = [pieces[:1]]
    for first, last, following in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        numbers = range(min(int(first), int(last)), max(int(first), int(last)) + 1)
        if (count := count * len(numbers)) > _MOST_IN_RANGES:
            raise OptionError(f"{path} stands for over {_MOST_IN_RANGES:,} files, the limit.")
        is_padded = any(end.startswith("0") and len(end) > 1 for end in (first, last))
        width = max(len(first), len(last)) * is_padded
        choices += [[str(number).zfill(width) for number in numbers], [following]]
    for spelled in map("".join, product(*choices)):
        yield location(spelled + path.tail if isinstance(path, Url) else spelled)


def _in_folder(folder: Location, wanted: re.Pattern[str]) -> FoundFiles:
    below = dict(sorted(walk_files(folder, is_hidden), key=lambda item: item[0]))
    check_is_plain(folder, below)
    passed: dict[str, list[str]] = defaultdict(list)
    candidates = []
    for name, path in below.items():
        reason = why_passed_over(name)
        if reason or not wanted.match(name.rpartition("/")[2]):
            passed[reason or "of another kind"].append(str(path))
        else:
            candidates.append(name)
    filled = {name.rpartition("/")[0] for name in candidates}
    deeper = {name for name in candidates if not filled.isdisjoint(_above(name)[:-1])}
    taken = [name for name in candidates if name not in deeper]
    # Where any file may be wanted, as for CSV, only those named like the others are of their kind.
    endings = {*map(_ending, taken)}
    lost = [
        n for n in candidates if n in deeper and (_ending(n) in endings or not wanted.match("a.b"))
    ]
    passed["of another kind"] += [str(below[name]) for name in sorted(deeper.difference(lost))]
    account = total(left_out("file", reason, names) for reason, names in passed.items())
    if lost:
        account += left_out_below(folder, [location(below[name]) for name in lost])
    return FoundFiles([location(below[name]) for name in taken], account)


def left_out_below(folder: Location, files: Sequence[Location]) -> Account:
    """Return the warning for files that a folder's own files hide."""
    top, every = (shlex.quote(f"{folder}/{rest}*{_ending(files[0].name)}") for rest in ("", "**/"))
    return left_out(
        "file",
        "in folders below those that are read",
        [*map(str, files)],
        f"To read them too, give {every}. To leave them out, name the others, as {top} does.",
    )


def _above(name: str) -> list[str]:
    """Return the folders that a relative name lies in, the outermost first."""
    folders = name.split("/")[:-1]
    return ["/".join(folders[:depth]) for depth in range(len(folders) + 1)]


def _ending(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def check_is_plain(folder: Location, names: Iterable[str]) -> None:
    """Refuse a table that keeps a log: its folder also holds rows that were changed or deleted."""
    for name in (n for n in names if "_delta_log" in n or "metadata" in n or ".hoodie" in n):
        for kind, (mark, reader) in _TABLE_FORMATS.items():
            if match := re.match(mark, name):
                table = f"{folder}/{match[1] or ''}".rstrip("/")
                raise InputError(
                    f"{table} is {kind} table, whose files also hold rows that were changed or "
                    f"deleted. In Python, pass {reader} to recordkit.convert."
                )


def _matching(pattern: Location) -> FoundFiles:
    """Return the files that match. Brackets are first taken as they are written."""
    folder = pattern.parent
    while re.search(r"[*?\[]", folder.path if isinstance(folder, Url) else str(folder)):
        if folder.is_dir():
            break
        folder = folder.parent
    rest = name_within(folder, pattern)
    for spelling in dict.fromkeys([rest.replace("[", "[[]"), rest]):
        if isinstance(folder, Path):
            found: Sequence[Location] = [
                folder / name for name in glob.glob(spelling, root_dir=folder, recursive=True)
            ]
        else:
            found = folder.glob(spelling) if re.search(r"[*?\[]", spelling) else []
        if files := [match for match in found if not match.is_dir()]:
            return _without_leftovers(folder, files)
    return FoundFiles([], Account())


def _without_leftovers(folder: Location, files: Sequence[Location]) -> FoundFiles:
    """A pattern that matches nothing but leftovers asks for them."""
    if isinstance(folder, Path) and (folder / "_delta_log").is_dir():
        check_is_plain(folder, ["_delta_log/"])
    reasons = {file: why_passed_over(name_within(folder, file)) for file in files}
    if all(reasons.values()):
        return FoundFiles([*files], Account())
    account = total(left_out("file", why, [str(file)]) for file, why in reasons.items() if why)
    return FoundFiles([file for file in files if not reasons[file]], account)
