"""From whatever is passed to `recordkit.convert`, to a source."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from recordkit.dataset.agreement.as_stored import Mismatch, common_schema
from recordkit.dataset.agreement.structs import Structs
from recordkit.dataset.split import Split
from recordkit.dataset.split_names import without_split, words_in
from recordkit.errors import OptionError
from recordkit.format.manifest import check_split_name
from recordkit.sources.arrays import Arrays
from recordkit.sources.arrow import DataFrames, is_table
from recordkit.sources.by_split import Joined
from recordkit.sources.from_split import SplitSource
from recordkit.sources.hidden_labels import with_hidden_labels
from recordkit.sources.path_source import read_together
from recordkit.sources.source import Request, Source
from recordkit.sources.tfrecord import TFRecord


def as_source(given: Any, request: Request | None = None) -> Source:
    """Return a source that has been read as far as a plan needs."""
    request = request or Request()
    source = _unread(given, request)._prepared(request)
    request.check(source._traits)
    return with_hidden_labels(source, request.target)


def _unread(given: Any, request: Request) -> Source:
    if isinstance(given, Source):
        return given
    if isinstance(given, Split):
        return SplitSource(given)
    if is_table(given):
        return DataFrames(given)
    if not isinstance(given, Mapping) or not given:
        shown = f"a {type(given).__name__}" if "\n" in repr(given) else repr(given)
        raise OptionError(
            f"Cannot convert {shown:.40}. Pass one of recordkit.sources, a table, a Split, or a "
            "dict of arrays."
        )
    if not _gives_splits(given):
        return Arrays(given)
    request = replace(request, has_split=True)
    parts = {check_split_name(str(name)): _unread(value, request) for name, value in given.items()}
    if not are_unlike_datasets(parts) and (together := read_together(parts)) is not None:
        return together
    if len({*map(id, parts.values())}) < len(parts):
        raise OptionError("One source is given for two splits. Give each its own.")
    return Joined({name: part._prepared(request) for name, part in parts.items()})


def are_unlike_datasets(parts: Mapping[str, Source]) -> bool:
    """Say whether the parts are datasets whose records must be written anew to share a schema."""
    if not all(isinstance(part, TFRecord) and part._traits.is_settled for part in parts.values()):
        return False
    schemas = [part.schema for part in parts.values()]
    if any(Structs(schema).rules != Structs(schemas[0]).rules for schema in schemas):
        return True
    try:
        common_schema(schemas)
    except Mismatch:
        return True
    return False


def _gives_splits(given: Mapping[Any, Any]) -> bool:
    splits = [name for name, value in given.items() if isinstance(value, Source | Mapping | Split)]
    # A DataFrame can also stand for an array, as in {"x": frame, "y": labels}.
    if all(name in splits or is_table(value) for name, value in given.items()) and (
        splits or any(words_in(str(name)) for name in given if not without_split(str(name)))
    ):
        return True
    if splits:
        raise OptionError(
            f"{splits[0]!r} is a source, so the dict gives splits, but {min(given.keys() - splits)!r} "
            "is not. Give each split a source, or a dict of arrays."
        )
    return False
