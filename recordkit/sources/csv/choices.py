"""The options that say what becomes of a CSV file's columns, and those that an append takes over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from recordkit.dataset.agreement.classes import are_numbers
from recordkit.errors import OptionError
from recordkit.schema import Schema
from recordkit.sources.path_source import recorded
from recordkit.sources.selection import Selection, matching
from recordkit.text import some

FEATURES = "features"


@dataclass(frozen=True)
class Choices:
    types: Mapping[str, str]
    defaults: Mapping[str, str]
    label: str | None
    features: Sequence[str]
    selection: Selection
    missing: Sequence[str]
    decimal: str | None
    target: Schema | None = None  # That of the dataset which is appended to.
    inherits_label: bool = False
    categories: Sequence[str] = ()  # The text columns that become class fields.

    def has_classes(self, name: str) -> bool:
        return name == self.label or name in self.categories


def resolved(choices: Choices, names: list[str]) -> tuple[Choices, dict[str, str]]:
    """Return the choices by the files' own names for columns, and the new name of each that is kept."""
    choices = _with_inherited(choices, names)
    old = choices.selection.original
    label = choices.label and old(choices.label)
    features = [n for n in matching(map(old, choices.features), names) if n != label]
    types, defaults = (
        {old(n): v for n, v in each.items()} for each in (choices.types, choices.defaults)
    )
    used, known = [*types, *defaults, *filter(None, [label])], {*names}
    kept = choices.selection.apply(names, [*used, *features])
    for name in used + [name for name in choices.features if name in known]:
        if name not in known:
            raise OptionError(f"There is no column {name!r}. The columns: {some(names, 40)}.")
        if name not in kept:
            raise OptionError(f"{name!r} is dropped, so no other option can name it.")
    features = _in_recorded_order([name for name in features if name in kept], choices, known)
    were = recorded(choices.target, "category")
    types = {name: "category" for name, new in kept.items() if new in were} | types
    categories = [name for name, dtype in types.items() if dtype == "category"]
    if packed := [name for name in categories if name in features]:
        raise OptionError(
            f"--features holds numbers, and {packed[0]!r} is a category. Leave it out."
        )
    types = (
        _expected_types(choices.target, kept, label) | types | dict.fromkeys(categories, "string")
    )
    choices = replace(choices, types=types, defaults=defaults, categories=categories)
    return replace(choices, label=label, features=features), kept


def field_notes(choices: Choices) -> dict[str, dict[str, Any]]:
    """Return what the dataset keeps of resolved choices."""
    rename, notes = choices.selection.rename, dict[str, dict[str, Any]]()
    if choices.label:
        label = rename.get(choices.label, choices.label)
        notes[label] = {"label": label} | ({"inherited": True} if choices.inherits_label else {})
    for name in choices.categories:
        notes.setdefault(rename.get(name, name), {})["category"] = True
    if choices.features:
        notes[FEATURES] = {"columns": [rename.get(name, name) for name in choices.features]}
    return notes


def _with_inherited(choices: Choices, names: list[str]) -> Choices:
    selection = choices.selection
    kept = {*names} - {*matching(selection.drop, names)}
    labels = [n for n in recorded(choices.target, "label") if selection.original(n) in kept]
    if labels and not choices.label:
        choices = replace(choices, label=labels[0], inherits_label=True)
    columns = recorded(choices.target, "columns").get(FEATURES)
    if columns and not choices.features:
        if lacking := [name for name in columns if selection.original(name) not in kept]:
            raise OptionError(
                f"The dataset was made with --features {some(columns, 8, ',')}, and the new rows "
                f"have no column {lacking[0]!r}. Add it, or see --rename and --names."
            )
        choices = replace(choices, features=columns)
    return choices


def _in_recorded_order(features: list[str], choices: Choices, names: set[str]) -> list[str]:
    """A pattern gives columns in the order of a file, which says nothing of their meaning."""
    old = choices.selection.original
    columns = [*map(old, recorded(choices.target, "columns").get(FEATURES, ()))]
    by_pattern = len(choices.features) == 1 and old(choices.features[0]) not in names
    return columns if by_pattern and sorted(columns) == sorted(features) else features


def _expected_types(
    target: Schema | None, kept: Mapping[str, str], label: str | None
) -> dict[str, str]:
    """A few rows of codes may all look like numbers, and a few gaps like nothing at all."""
    types: dict[str, str] = {}
    for name, field in ((old, target.get(new)) for old, new in kept.items() if target):
        if not field or field.shape:
            continue
        if field.classes:
            types |= {name: "string"} if name == label and not are_numbers(field.classes) else {}
        elif name != label and (field.dtype == "string" or field.optional):
            types[name] = field.dtype
    return types
