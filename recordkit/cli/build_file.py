"""Reading a build file: each table becomes the arguments of one `recordkit convert`."""

import difflib
import tomllib
from collections.abc import Collection, Mapping
from typing import Any

import click

from recordkit.cli.convert import convert
from recordkit.cli.words import input_words, option_words
from recordkit.errors import OptionError
from recordkit.storage.paths import absolute

_OWN_KEYS = "source", "inputs"
_NOT_IN_A_BUILD = "append", "update", "resume", "overwrite", "if-changed", "dry-run", "json"


def read_build_file(content: bytes) -> dict[str, click.Context]:
    """Return each dataset's parsed command. Paths are taken from the current folder."""
    try:
        tables = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise OptionError(f"It is not TOML: {error}.") from None
    _check_keys("The top level", tables, ("defaults", "datasets"))
    defaults = _keys("[defaults]", tables.get("defaults", {}))
    every = {key for command in convert.commands.values() for key in _options(command)}
    _check_keys("[defaults]", defaults, {*every, *_OWN_KEYS})
    if not (isinstance(datasets := tables.get("datasets"), dict) and datasets):
        raise OptionError("It has no datasets. Give each a table, such as [datasets.flowers].")
    parsed = {name: _parsed(f"[datasets.{name}]", own, defaults) for name, own in datasets.items()}
    owners: dict[object, str] = {}
    for name, context in parsed.items():
        output = context.params["output"]
        if (other := owners.setdefault(absolute(output).resolve(), name)) != name:
            raise OptionError(f"{other} and {name} both write to {output}. Give each its own.")
    return parsed


def _options(command: click.Command) -> dict[str, click.Option]:
    return {
        flag[2:]: option
        for option in command.params
        if isinstance(option, click.Option)
        for flag in option.opts
        if flag.startswith("--") and flag[2:] not in _NOT_IN_A_BUILD
    }


def _keys(where: str, table: Any) -> dict[str, Any]:
    """Return a table with its keys spelled as flags are."""
    if not isinstance(table, dict):
        raise OptionError(f"{where} must be a table.")
    spelled: dict[str, Any] = {}
    for key, value in table.items():
        flag = key.replace("_", "-")
        if flag.startswith("no-") and isinstance(value, bool):
            flag, value = flag[3:], not value
        if flag in spelled:
            raise OptionError(f"{where} gives {flag} twice.")
        spelled[flag] = value
    return spelled


def _check_keys(where: str, table: Mapping[str, Any], known: Collection[str]) -> None:
    for key in (key for key in table if key not in known):
        if key in _NOT_IN_A_BUILD:
            raise OptionError(f"{where} cannot have {key!r}: a build always runs as --if-changed.")
        close = difflib.get_close_matches(key, known, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It takes: {', '.join(sorted(known))}."
        raise OptionError(f"{where} has the unknown key {key!r}. {hint}")


def _parsed(where: str, table: Any, defaults: Mapping[str, Any]) -> click.Context:
    own = _keys(where, table)
    kind = own.get("source", defaults.get("source"))
    if not isinstance(kind, str) or kind not in convert.commands:
        raise OptionError(f"{where} needs a source, one of: {', '.join(convert.commands)}.")
    options = _options(command := convert.commands[kind])
    _check_keys(where, own, known := {*options, *_OWN_KEYS})
    values = {key: value for key, value in defaults.items() if key in known} | own
    if "output" not in values:
        raise OptionError(f"{where} needs an output.")
    words, inputs = ["--if-changed"], list[str]()
    for key, value in values.items():
        try:
            words += option_words(options[key], value) if key in options else ()
            inputs += input_words(value) if key == "inputs" else ()
        except ValueError as error:
            raise OptionError(f"{where} has a wrong {key}: {error}.") from None
    try:
        return command.make_context(kind, [*words, "--", *inputs])
    except click.UsageError as error:
        lacks_inputs = not inputs and isinstance(getattr(error, "param", None), click.Argument)
        reason = "It needs inputs." if lacks_inputs else error.format_message()
        raise OptionError(f"{where}: {reason}") from None
    except OptionError as error:
        raise OptionError(f"{where}: {error}") from None
