"""From the values of options to the words of a command: for build files, and for recipes."""

import csv
import io
import os
import shlex
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import click

from recordkit.cli.source_options import lengths_by_name, lists_by_name, pairs


def option_words(option: click.Option, value: Any) -> Iterator[str]:
    """Yield the words that give an option this value. Raise `ValueError` if there are none."""
    flag = max(option.opts, key=len)
    if option.is_flag:
        if not isinstance(value, bool):
            raise ValueError("it takes true or false")
        yield from [flag] if value else option.secondary_opts
        return
    for text in _texts(option, value):
        yield from (flag, text)


def _texts(option: click.Option, value: Any) -> list[str]:
    if isinstance(value, bool):
        raise ValueError("it takes a value, not true or false")
    if isinstance(value, Mapping):
        separator = ":" if option.callback is pairs and ":" in (option.metavar or "") else "="
        items = [
            f"{name}{separator}{_row(each) if isinstance(each, list) else _text(each)}"
            for name, each in value.items()
        ]
        return items if option.multiple else [",".join(items)]
    if not isinstance(value, list):
        return [_text(value)]
    if option.multiple:
        return (
            [*map(_text, value)]
            if option.callback in (None, pairs, lists_by_name, lengths_by_name)
            else [_row(value)]
        )
    if option.metavar not in ("SIZE", "COLOUR", "SPEC"):
        raise ValueError("it takes one value, not a list")
    return [("x" if option.metavar == "SIZE" else ",").join(map(_text, value))]


def _text(value: Any) -> str:
    if isinstance(value, list | Mapping):
        raise ValueError("its lists or tables are nested too deeply")
    return str(value)


def _row(values: list[Any]) -> str:
    """Undo `source_options.listed`."""
    texts, line = [*map(_text, values)], io.StringIO()
    quoting = csv.QUOTE_ALL if any(t.startswith(" ") for t in texts) else csv.QUOTE_MINIMAL
    csv.writer(line, quoting=quoting).writerow(texts)  # type: ignore[arg-type]
    return line.getvalue().removesuffix("\r\n")


def input_words(inputs: Any) -> list[str]:
    """Return one path, a list of them, or a mapping of either by split, as arguments."""
    if isinstance(inputs, Mapping):
        return [f"{split}={path}" for split, each in inputs.items() for path in input_words(each)]
    paths = inputs if isinstance(inputs, list) else [inputs]
    if not all(isinstance(path, str) for path in paths):
        raise ValueError("it takes a path, a list of paths, or a table of them by split")
    return paths


def for_shell(word: str) -> str:
    """Quote a word for any POSIX shell. A character that a terminal would act on is spelled out."""
    pieces = []
    for is_plain, characters in groupby(word, lambda c: c.isprintable() or c in "\t\n"):
        text = "".join(characters)
        octal = "" if is_plain else "".join(f"\\{byte:03o}" for byte in os.fsencode(text))
        pieces.append(shlex.quote(text) if is_plain else f"\"$(printf '{octal}')\"")
    return "".join(pieces) or "''"
