"""Arrays in memory, or in .npy and .npz files."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from recordkit.account import Account, left_out, used
from recordkit.dataset.split_names import Splits, in_usual_order, splits_of_fields, without_split
from recordkit.errors import InputError, OptionError
from recordkit.sources.arrays.npy import Unusable, named_arrays
from recordkit.sources.arrays.tables import TableSource, as_table
from recordkit.sources.by_split import Joined
from recordkit.sources.path_source import Arguments
from recordkit.sources.selection import Names, Selection, listed_names
from recordkit.sources.wrapper import Wrapper
from recordkit.storage.paths import PathLike, is_path, location
from recordkit.storage.tables import Table


class BySplit(dict[str, Table]):
    """Arrays whose splits are known, each under the name SPLIT/FIELD."""

    def __init__(self, parts: Mapping[str, Mapping[str, Table]], origins: dict[str, str]) -> None:
        super().__init__(
            {f"{s}/{n}": table for s, each in parts.items() for n, table in each.items()}
        )
        self.origins = origins


class Arrays(Wrapper):
    """One field for each array; row `i` of every array makes record `i`.

    `arrays` is a .npz or .npy file, or a mapping of names to arrays or .npy files. Names such as
    `x_train` and `x_test` give the field `x` in two splits. Numbers come back bit for bit. `bits`
    names arrays of 0 and 1 to store packed and read as float32. `label` names a class field.
    `fields` and `drop` pick arrays by name or pattern, and `rename` maps old names to new ones.
    """

    _file_arguments: Arguments | None = None  # Kept where all the arrays are in files.

    def __init__(
        self,
        arrays: PathLike | Mapping[str, Any],
        *,
        bits: str | Sequence[str] = (),
        label: str | None = None,
        fields: Names = None,
        drop: Names = None,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        arguments = Arguments.of(locals(), "arrays")
        given = named_arrays(arrays) if is_path(arrays) else arrays
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise OptionError(
                "Expected a .npz file, or a dict of arrays such as {'image': images}."
            )
        files = [arrays] if is_path(arrays) else given.values()
        inputs = [str(location(f)) for f in files if is_path(f)]
        self._file_arguments = arguments if len(inputs) == len(files) else None
        rename, packed = dict(rename or {}), [bits] if isinstance(bits, str) else list(bits)
        known = given.origins if isinstance(given, BySplit) else None
        field_of = _after_slash if known else without_split
        chosen = _chosen(
            {n: field_of(n) for n in given}, listed_names(fields), listed_names(drop), rename, label
        )
        tables = {new: as_table(old, given[old]) for old, new in chosen.items()}
        for table in tables.values():
            if isinstance(table, Unusable):
                raise InputError(f"{table.reason} Or leave it out with --drop.")
        if known:
            found = Splits([name.partition("/")[0] for name in tables], known)
        else:
            found = _splits(tables, all(isinstance(given[name], Table) for name in chosen))
        parts: dict[str, dict[str, Table]] = {
            split: {} for split in in_usual_order(found.of or [""])
        }
        for split, name in zip(found.of or [""] * len(tables), tables, strict=True):
            field = (field_of(name) or "data") if split else name
            if split and (field := rename.get(field, field)) in parts[split]:
                raise OptionError(f"Two arrays are {field!r} of {split}. Use --drop or --rename.")
            parts[split][field] = tables[name]
        label, packed = label and rename.get(label, label), [rename.get(n, n) for n in packed]
        first, *others = parts.values()
        sources = [TableSource(first, packed, label, inputs)] + [
            TableSource(
                each, [n for n in packed if n in each], label if label in each else None, inputs
            )
            for each in others
        ]
        by_split = dict(zip(parts, sources, strict=True))
        account = used("array", len(chosen)) + (used("file", len(inputs)) if inputs else Account())
        account += left_out("array", "by --fields or --drop", [n for n in given if n not in chosen])
        self._wrap(
            [sources[0] if "" in parts else Joined(by_split, found.origins)], account=account
        )


def _after_slash(name: str) -> str:
    return name.partition("/")[2]


def _chosen(
    names: dict[str, str],
    fields: list[str],
    drop: list[str],
    rename: dict[str, str],
    label: str | None,
) -> dict[str, str]:
    """Apply the options. They may name an array, or the field that `names` makes of it."""

    def spelled_out(patterns: list[str]) -> Iterator[str]:
        for pattern in patterns:
            meant = [name for name, field in names.items() if fnmatchcase(field, pattern)]
            yield from meant if meant and pattern not in names else [pattern]

    of_arrays = {
        old: new for old, new in rename.items() if old in names or old not in names.values()
    }
    selection = Selection([*spelled_out(fields)], [*spelled_out(drop)], of_arrays)
    labels = [
        n for n, f in names.items() if label and label in (n, f, rename.get(n), rename.get(f))
    ]
    return selection.apply(list(names), labels)


def _splits(tables: Mapping[str, Table], from_files: bool) -> Splits:
    """Arrays of one length are fields, unless a file names all of them for splits."""
    found, even = splits_of_fields(list(tables)), len({*map(len, tables.values())}) == 1
    if even and not (from_files and (found.of or found.joins)):
        return Splits()
    if found.doubt:
        raise InputError(f"{found.doubt} Leave the others out with --drop, or use --rename.")
    # In a dict, plain `train` and `test` are fields.
    return found if from_files or all(map(without_split, tables)) else Splits()
