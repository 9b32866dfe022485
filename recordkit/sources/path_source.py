"""Sources that are made from paths and options, and so can be opened with others."""

import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeGuard

from recordkit.errors import OptionError
from recordkit.schema import IMAGE_OPTIONS, Schema, notes_of
from recordkit.sources.source import Source

INHERITED = *IMAGE_OPTIONS, "store"  # Of the ways to store, a dataset records only "tiled".


@dataclass(frozen=True)
class Arguments:
    """What a source was asked to read. Each of `paths` may also be a mapping by split."""

    paths: tuple[Any, ...]
    options: Mapping[str, Any]
    opened_at: int = field(default=0, compare=False)  # In nanoseconds.

    @classmethod
    def of(cls, arguments: Mapping[str, Any], *paths: str) -> "Arguments":
        kept = {n: _lasting(v) for n, v in arguments.items() if n not in ("self", "__class__")}
        return cls(tuple(kept.pop(name) for name in paths), kept, time.time_ns())

    def with_options(self, **changes: Any) -> "Arguments":
        return replace(self, options={**self.options, **changes})


def _lasting(value: Any) -> Any:
    """Return what can be read again: `Path.glob` gives its paths only once."""
    if isinstance(value, Mapping) and not isinstance(value, Schema):
        return {key: _lasting(each) for key, each in value.items()}
    return list(value) if isinstance(value, Iterator) else value


class PathSource(Source):
    """A constructor only names its arguments. So a user's subclass may have any other."""

    _arguments: Arguments

    def _begin(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._open(*arguments.paths, **arguments.options)

    @abstractmethod
    def _open(self, *paths: Any, **options: Any) -> None:
        """Check the options, find the files, and set all that depends on them."""

    def _reopened(self, arguments: Arguments) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._begin(arguments)
        return other


def knows_its_paths(source: object) -> TypeGuard[PathSource]:
    """A source that has been pickled may have kept only its records."""
    return isinstance(source, PathSource) and hasattr(source, "_arguments")


def read_together(parts: Mapping[str, Source]) -> Source | None:
    """Return the splits as one source, if they differ only in their paths and in who names the label.

    The types of the fields then come from all the files.
    """
    first, together = next(iter(parts.values())), joint_arguments(parts)
    return first._reopened(together) if together and isinstance(first, PathSource) else None


def joint_arguments(parts: Mapping[str, Source]) -> Arguments | None:
    """Return the arguments of the one source that reads all these splits, if there is one."""
    alike = [part for part in parts.values() if knows_its_paths(part)]
    if len(alike) < len(parts) or len({*map(type, alike)}) > 1 or _has_own_records(alike):
        return None
    calls = [part._arguments for part in alike]
    options = [call.with_options(label=None).options for call in calls]
    labels = {call.options.get("label") for call in calls} - {None}
    has_splits = any(isinstance(path, Mapping) for call in calls for path in call.paths)
    if has_splits or len(labels) > 1 or any(each != options[0] for each in options):
        return None
    by_split = zip(*(call.paths for call in calls), strict=True)
    together = Arguments(
        tuple(dict(zip(parts, p, strict=True)) for p in by_split),
        calls[0].options,
        min(call.opened_at for call in calls),
    )
    return together.with_options(label=labels.pop()) if labels else together


def _has_own_records(parts: Sequence[PathSource]) -> bool:
    """Say whether a user's subclass may make its records from more than its arguments."""
    theirs = [each for each in type(parts[0]).__mro__ if not _is_ours(each)]
    defined = {name for each in theirs for name in vars(each)}
    return "__init__" in defined and bool(defined & {"take", "schema", "__len__", "fingerprint"})


def unaltered_class(source: Source) -> type | None:
    """Return the class of ours that a source is, unless a subclass replaces more than `__init__`."""
    kinds = type(source).__mro__
    ours = next(filter(_is_ours, kinds))
    defined = {name for each in kinds if not _is_ours(each) for name in vars(each)}
    own = {name for name in defined if name == "__len__" or not name.startswith(("__", "_abc"))}
    return None if any(hasattr(ours, name) or name == "schema" for name in own) else ours


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("recordkit", "abc", "builtins")


def recorded(target: Schema | None, key: str) -> dict[str, Any]:
    """Return, by field, an option with which a dataset's fields were made."""
    notes = notes_of(target) if target else {}
    return {name: note[key] for name, note in notes.items() if key in note}


def inheriting(arguments: Arguments, target: Schema | None) -> Arguments:
    """Return the arguments with the dataset's options for images, where they have none."""
    taken = {}
    for key in INHERITED:
        values, given = {*recorded(target, key).values()}, arguments.options.get(key)
        if len(values) == 1 and given is None:
            taken[key] = values.pop()
        elif values and given is False:
            raise OptionError(
                f"The dataset was made with {as_typed(key, True)}, so an append cannot have "
                f"{key}=False. Leave that out."
            )
    if "shorter_side" in taken and arguments.options.get("resize"):
        raise OptionError(
            f"The dataset was made with --shorter-side {taken['shorter_side']}, so an append "
            "cannot have --resize. Leave that out."
        )
    return arguments.with_options(**taken) if taken else arguments


def as_typed(key: str, value: object) -> str:
    """Return an option as it is written in a command."""
    return f"--{key.replace('_', '-')}" + f" {value}" * (value is not True)
