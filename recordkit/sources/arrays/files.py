"""The arrays that a command names: FILE.npy, FILE.npz and NAME=FILE."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from recordkit.account import Account, used
from recordkit.dataset.split_names import (
    Splits,
    in_usual_order,
    splits_of_fields,
    splits_of_files,
    without_split,
)
from recordkit.errors import OptionError
from recordkit.sources.arrays import Arrays, BySplit
from recordkit.sources.arrays.npy import named_arrays
from recordkit.sources.source import Source
from recordkit.storage.finding import find_inputs, without
from recordkit.storage.paths import absolute, names_a_file
from recordkit.storage.tables import Table

_NUMPY = re.compile(r"(?i).*\.np[yz]$")


def from_files(arguments: Sequence[str], **options: Any) -> Source:
    """NAME= is a field. Before a file of several arrays, which cannot be one, it is a split."""
    files: list[tuple[str, str, dict[str, Table]]] = []  # Its split, its path, and its arrays.
    passed = Account()
    for given in arguments:
        name, equals, path = given.partition("=")
        if not equals or names_a_file(given, name):
            found = find_inputs(given, _NUMPY)
            files += [("", str(absolute(file)), named_arrays(file)) for file in found.files]
            passed += found.account
        elif len(arrays := named_arrays(path)) > 1:
            files.append((name, path, arrays))
        else:
            files.append(("", path, {name: path}))  # type: ignore[dict-item]
    splits, paths, arrays_of = zip(*files, strict=True)
    names = [name for arrays in arrays_of for name in arrays]
    if len(set(names)) < len(names) and not any(splits):  # As in train.npz and test.npz.
        is_alike = all(arrays.keys() == arrays_of[0].keys() for arrays in arrays_of)
        by_name = (splits_of_files if is_alike else splits_of_fields)(paths)
        if by_name.joins:
            raise OptionError(f"{by_name.doubt} Write train=FILE.npz test=FILE.npz.")
        splits = tuple(by_name.of or splits)
    parts: dict[str, dict[str, Table]] = defaultdict(dict)
    for split, arrays in zip(splits, arrays_of, strict=True):
        named = {(without_split(n) or n) if split else n: table for n, table in arrays.items()}
        if twice := parts[split].keys() & named.keys():
            raise OptionError(f"Two arrays are called {twice.pop()!r}. Name each: NAME=FILE.npy.")
        parts[split] |= named
    if "" in parts and len(parts) > 1:
        raise OptionError("Some files have a split, and others have none. Give each one.")
    origins = Splits.named(splits, paths).origins
    ordered = {split: parts[split] for split in in_usual_order(parts)}
    source = Arrays(parts[""] if "" in parts else BySplit(ordered, origins), **options)
    others = len(files) - len(source._traits.inputs)  # Those whose arrays it was given.
    account = used("file", others) + without(passed, {*paths}) + source._traits.account
    source._traits = replace(source._traits, account=account)
    return source
