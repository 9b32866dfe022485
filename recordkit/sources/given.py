"""From whatever is passed to `recordkit.convert`, to a source."""

from collections.abc import Mapping
from typing import Any

from recordkit.errors import OptionError
from recordkit.format.manifest import check_split_name
from recordkit.sources.arrays import Arrays
from recordkit.sources.joined import join
from recordkit.sources.source import Source


def as_source(given: Any) -> Source:
    if isinstance(given, Source):
        return given
    if not isinstance(given, Mapping) or not given:
        raise OptionError(
            f"Cannot convert {given!r:.40}. Pass one of recordkit.sources, or a dict of arrays."
        )
    splits = [name for name, value in given.items() if isinstance(value, Source | Mapping)]
    if not splits:
        return Arrays(given)
    if len(splits) < len(given):
        raise OptionError(
            f"{splits[0]!r} is a source, so the dict gives splits, but {min(given.keys() - splits)!r} "
            "is not. Give each split a source, or a dict of arrays."
        )
    return join({check_split_name(name): as_source(value) for name, value in given.items()})
