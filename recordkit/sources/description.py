"""A source in the terms of `recordkit convert`: its kind, its inputs and its options."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from recordkit.errors import InputError
from recordkit.schema import Schema
from recordkit.sources.arrays import Arrays
from recordkit.sources.as_source import are_unlike_datasets
from recordkit.sources.images import Images
from recordkit.sources.path_source import (
    Arguments,
    joint_arguments,
    knows_its_paths,
    unaltered_class,
)
from recordkit.sources.source import Source
from recordkit.storage.paths import PathLike, absolute, is_path, names_a_file

_PATH_OPTIONS = "images", "labels", "lists", "masks", "cover", "stego"
_MAY_BE_NAMED = "arrays", "stego"  # Their commands take NAME=PATH.


@dataclass(frozen=True)
class Description:
    kind: str
    inputs: list[str] | dict[str, list[str]]
    options: dict[str, Any]  # Only those that were given.
    paths: list[str]  # Among the inputs and the options. All are absolute.
    opened_at: int | None = None  # When a source that exists already looked at its files.


@dataclass(frozen=True)
class Unopened:
    """A source that is made only if it is needed, since making one may read from every file."""

    description: Description
    make: Callable[[], Source]


def description_of(kind: str, inputs: Any, options: Mapping[str, Any]) -> Description:
    """Describe the arguments of a command, so that they mean the same in any folder."""
    paths: list[str] = []

    def anchored(given: Any) -> Any:
        if isinstance(given, Mapping):
            return {name: anchored(each) for name, each in given.items()}
        if not is_path(given):
            return [*map(anchored, given)]
        name, equals, path = given.partition("=") if isinstance(given, str) else ("", "", "")
        if not (kind in _MAY_BE_NAMED and equals) or "/" in name or names_a_file(str(given), name):
            name, equals, path = "", "", given  # type: ignore[assignment]
        paths.append(str(absolute(path)))
        return name + equals + paths[-1]

    if isinstance(inputs, Mapping):
        inputs = {split: _listed(each) for split, each in inputs.items()}
    else:
        inputs = _listed(inputs)
    inside = ("cover", "stego") if inputs else ()  # Beside inputs, they name folders in those.
    given = {
        name: anchored(value) if name in _PATH_OPTIONS and name not in inside else value
        for name, value in sorted(options.items())
        if not (value is None or (isinstance(value, list | tuple | dict) and not value))
    }
    return Description(kind, anchored(inputs), given, paths)


def _listed(paths: Any) -> list[PathLike]:
    return [paths] if is_path(paths) else [*paths]


def describe(given: Any) -> Description | None:
    """Return None for a Python object that no command could give."""
    if isinstance(given, Unopened):
        return given.description
    parts = [*given.values()] if isinstance(given, Mapping) else [given]
    if isinstance(given, Mapping) and parts and all(map(is_path, parts)):
        return description_of("arrays", _named(given), {})
    kinds = [unaltered_class(part) if isinstance(part, Source) else None for part in parts]
    if not parts or None in kinds or not (kind := kinds[0]):
        return None
    if isinstance(given, Mapping):
        arguments = None if are_unlike_datasets(given) else joint_arguments(given)
    elif kind is Arrays:
        arguments = given._file_arguments
    else:
        arguments = given._arguments if knows_its_paths(given) else None
    if not (arguments and _are_paths(arguments.paths)):
        return None
    if not (found := _from_arguments(kind, arguments)):
        return None
    # Of a table that has been read already, it is too late to learn which files its cells name.
    is_read = any(getattr(part, "_loaded", None) for part in parts)
    return replace(found, opened_at=0 if is_read else arguments.opened_at)


def _are_paths(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_are_paths, value.values()))
    return all(map(_are_paths, value)) if isinstance(value, list | tuple | set) else is_path(value)


def _named(paths: Mapping[str, Any]) -> list[str]:
    return [f"{name}={absolute(p)}" for name, each in paths.items() for p in _listed(each)]


def _from_arguments(kind: type, arguments: Arguments) -> Description | None:
    known, name = inspect.signature(kind).parameters, kind.__name__.lower()
    options = {
        key: value
        for key, value in arguments.options.items()
        if key in known and not (isinstance(value, str | int) and value == known[key].default)
    }
    inputs = arguments.paths[0]
    if name == "arrays":
        inputs = _named(inputs) if isinstance(inputs, Mapping) else absolute(inputs)
    if name == "stego":
        (cover, stego), names, inputs = arguments.paths, options.pop("names", None), []
        if isinstance(cover, Mapping) and isinstance(stego, Mapping) and not names:
            options |= {"cover": _named(cover), "stego": _named(stego)}
        elif isinstance(cover, Mapping) or isinstance(stego, Mapping):
            return None
        else:
            folders = [*map(absolute, _listed(stego))]
            named = _named(dict(zip(names, folders, strict=True))) if names else folders
            options |= {"cover": [absolute(cover)], "stego": named}
    if isinstance(layout := options.get("layout"), Schema):
        with suppress(InputError):  # Text cannot say all that a schema can.
            options["layout"] = str(layout) if Schema.parse(str(layout)) == layout else layout
    if isinstance(labels := options.get("labels"), Source):
        table = describe(labels)
        if not table or isinstance(table.inputs, dict) or "label" in table.options:
            return None
        options |= table.options | {"labels": table.inputs}
    elif labels is not None and not _are_paths(labels):
        return None
    return description_of(name, inputs, options)


def reopened(given: Any) -> Any:
    """Return a source that has looked at its files anew, or None if it cannot."""
    if isinstance(given, Mapping):
        parts = {name: reopened(part) for name, part in given.items()}
        return None if any(part is None for part in parts.values()) else parts
    if not knows_its_paths(given):
        return None
    if isinstance(labels := given._arguments.options.get("labels"), Source):
        table = reopened(labels)
        return (
            table if table is None else given._reopened(given._arguments.with_options(labels=table))
        )
    return given._reopened(given._arguments)


def image_files(given: Any) -> list[str]:
    """Return the files of the images, which a list or a table may name in any folder."""
    parts = given.values() if isinstance(given, Mapping) else [given]
    return [path for part in parts if isinstance(part, Images) for path in part._images.paths()]
