"""The arguments and options that several kinds of source share."""

import functools
import re
from collections.abc import Callable, Sequence
from csv import reader as csv_rows
from typing import Any

import click

from recordkit.dataset.split_names import splits_of_files
from recordkit.errors import OptionError
from recordkit.storage.paths import absolute, names_a_file

Decorator = Callable[[Any], Any]


def _together(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, option: option(f), reversed(options), command)


def pairs(context: click.Context, option: click.Option, given: tuple[str, ...]) -> dict[str, str]:
    """Read NAME=VALUE or NAME:TYPE, as the option's metavar has it. A name may hold a colon."""
    typed = ":" in (option.metavar or "")
    parts = [item.rpartition(":") if typed else item.partition("=") for item in given]
    pairs = {name: value for name, separator, value in parts if separator}
    if len(pairs) < len(given):
        raise click.BadParameter(f"write it as {option.metavar}, once for each name.")
    return pairs


def listed(context: click.Context, option: click.Option, given: tuple[str, ...]) -> list[str]:
    """Split at commas, as a CSV row is split: quotes keep a name with a comma whole."""
    return [name for row in csv_rows(given, skipinitialspace=True) for name in row]


def lists_by_name(
    context: click.Context, option: click.Option, given: tuple[str, ...]
) -> dict[str, list[str]] | None:
    """Read NAME=A,B,C."""
    named = pairs(context, option, given).items()
    return {name: listed(context, option, (text,)) for name, text in named} or None


def lengths_by_name(
    context: click.Context, option: click.Option, given: tuple[str, ...]
) -> dict[str, int] | None:
    """Read NAME=N."""
    try:
        return {name: int(text) for name, text in pairs(context, option, given).items()} or None
    except ValueError:
        raise click.BadParameter(f"write it as {option.metavar}, with a whole number.") from None


def by_split(given: Sequence[str]) -> list[str] | dict[str, list[str]]:
    """Read SPLIT=PATH. What exists, or matches as a pattern, is a path even with an = in it."""
    splits: dict[str, list[str]] = {}
    for text in given:
        name, equals, path = text.partition("=")
        is_named = equals and re.fullmatch(r"[\w-]+", name) and not names_a_file(text, name)
        splits.setdefault(name if is_named else "", []).append(path if is_named else text)
    if "" in splits and len(splits) > 1:
        raise OptionError(
            f"Other paths have a split, and {splits[''][0]} has none. Give it one too."
        )
    return splits.get("") or splits


def paths_by_split(
    name: str, metavar: str, several: bool = True, required: bool = True
) -> Decorator:
    def read(context: click.Context, argument: click.Parameter, given: tuple[str, ...]) -> Any:
        found = by_split(given)
        if several or isinstance(found, dict):
            return found
        if len(found) == 1:
            return found[0]
        if not (splits := splits_of_files([*map(str, map(absolute, found))]).of):
            raise OptionError("Give one path, or a split for each: train=PATH test=PATH.")
        return by_split([f"{split}={path}" for split, path in zip(splits, found, strict=True)])

    shown = f"{metavar} | SPLIT=PATH..." if required else metavar
    return click.argument(name, nargs=-1, required=required, metavar=shown, callback=read)


selection_options = _together(
    click.option(
        "--fields",
        multiple=True,
        metavar="A,B,C",
        callback=listed,
        help="Keep only these columns. It takes patterns.",
    ),
    click.option(
        "--drop", multiple=True, metavar="A,B,C", callback=listed, help="Columns to leave out."
    ),
    click.option(
        "--rename",
        multiple=True,
        metavar="OLD=NEW",
        callback=pairs,
        help="Give a column another name.",
    ),
)

pixel_options = _together(
    click.option("--crop", metavar="SIZE", help="Keep the central 256 or HEIGHTxWIDTH pixels."),
    click.option("--resize", metavar="SIZE", help="Resize, after any crop. This changes values."),
    click.option("--channels", type=int, help="1 grey, 2 grey and alpha, 3 RGB, 4 RGBA."),
    click.option(
        "--store",
        type=click.Choice(["pixels", "encoded", "tiled"]),
        help="tiled rewrites JPEG without loss, for faster crops. "
        "[default: pixels for lossless images of one size, else encoded]",
    ),
)

image_options = _together(
    click.option(
        "--list",
        "lists",
        multiple=True,
        metavar="SPLIT=FILE",
        callback=pairs,
        help="A text file that names the images of a split. Repeat it for each.",
    ),
    pixel_options,
)

photo_options = _together(
    click.option(
        "--shorter-side",
        type=int,
        metavar="N",
        help="Shrink larger photos to this, in proportion, and store JPEG.",
    ),
    click.option(
        "--jpeg-quality",
        type=int,
        metavar="Q",
        help="Compress every image anew as JPEG. [default: 90, where it shrinks]",
    ),
    click.option(
        "--upright", is_flag=True, default=None, help="Apply the EXIF turn, before any crop."
    ),
    click.option(
        "--background",
        metavar="COLOUR",
        help="Blend alpha onto this: a name such as white, #rrggbb, or R,G,B.",
    ),
)

table_options = _together(
    selection_options,
    click.option(
        "--features",
        multiple=True,
        metavar="A,B,C",
        callback=listed,
        help="Pack into one float32 vector. It takes patterns, such as 'pixel*'.",
    ),
    click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="NAME:TYPE",
        callback=pairs,
        help="Set a type: string, category, bool, or a number type such as float32.",
    ),
    click.option(
        "--default",
        "defaults",
        multiple=True,
        metavar="NAME=VALUE",
        callback=pairs,
        help="Fill the column's missing cells.",
    ),
    click.option("--missing", multiple=True, metavar="TEXT", help="A cell that means no value."),
    click.option(
        "--header/--no-header", default=None, help="Whether the first row names the columns."
    ),
    click.option(
        "--names", multiple=True, metavar="A,B,C", callback=listed, help="Name the columns."
    ),
    click.option("--delimiter", metavar="CHAR", help="A character, tab or space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--encoding", metavar="NAME", help="Such as cp1250 or shift_jis."),
    click.option("--skip-rows", type=int, metavar="N", help="Lines above the table."),
    click.option("--footer-rows", type=int, metavar="N", help="Lines below it, such as a total."),
    click.option(
        "--quoting", type=click.Choice(["standard", "none"]), help="none reads quotes as text."
    ),
)
