"""`recordkit convert`: one subcommand for each kind of source."""

import functools
import inspect
import time
from collections.abc import Callable
from csv import reader as csv_rows
from typing import Any

import click

from recordkit import sources
from recordkit.cli.printing import NOTES, quoted, scheduler_option, schema_table, split_table
from recordkit.errors import HOW_TO_RESUME, OptionError
from recordkit.sources.arrays import named_arrays
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import names_a_file
from recordkit.write.convert import convert as convert_source

_OPTIONS = [
    click.option(
        "-o", "--output", required=True, metavar="OUT", help="The folder or URL to write."
    ),
    click.option(
        "--split",
        metavar="SPEC",
        help="Fractions, percentages, or counts with one rest: train=rest,eval=1000. "
        "[default: the source's own splits, or train=0.9,eval=0.1]",
    ),
    click.option(
        "--seed", default=0, show_default=True, help="Decides the shuffle and the splits."
    ),
    click.option("--stratify", metavar="FIELD", help="Give each split the same mix of FIELD."),
    click.option("--group-by", metavar="FIELD", help="Keep records with equal FIELD in one split."),
    click.option(
        "--shuffle/--no-shuffle", default=True, help="Shuffle, or keep the source's order."
    ),
    click.option("--shards", type=int, metavar="N", help="Shards for the largest split."),
    click.option("--shard-size", metavar="SIZE", help="Before compression. [default: 128MB]"),
    click.option(
        "--compression",
        type=click.Choice(["none", "gzip"], case_sensitive=False),
        help="gzip is smaller, and slower to read.",
    ),
    click.option("--text-index", is_flag=True, help="Also write .idx files for DALI and tfrecord."),
    click.option("--workers", type=int, metavar="N", help="Threads. They never change the bytes."),
    scheduler_option,
    click.option("--resume", is_flag=True, help="Finish OUT, or rebuild its damaged shards."),
    click.option("--overwrite", is_flag=True, help="Replace the dataset in OUT."),
    click.option(
        "--on-error",
        type=click.Choice(["fail", "skip"]),
        default="fail",
        help="skip leaves out bad records, and lists them in the manifest.",
    ),
    click.option("--limit", type=int, metavar="N", help="Only the first N records of the source."),
    click.option("--progress/--no-progress", default=None, help="[default: a bar on a terminal]"),
]


@click.group()
def convert() -> None:
    """Convert a source to sharded TFRecords.

    Inputs and the output may be URLs, such as s3://bucket/folder.
    """


def _source_command(make_source: Callable[..., sources.Source]) -> click.Command:
    """Make a subcommand of a function from its own options to a source."""
    shared = inspect.signature(convert_source).parameters

    @functools.wraps(make_source)
    def run(**given: Any) -> None:
        started = time.perf_counter()
        options = {name: given.pop(name) for name in list(given) if name in shared}
        source = make_source(**given)
        try:
            dataset = convert_source(source, **options)
        except KeyboardInterrupt:
            click.echo(f"\n{HOW_TO_RESUME}", err=True)
            raise
        out = quoted(options["output"])
        look = "bench" if medium_of(dataset.path).can_map else "info"
        click.echo(f"{schema_table(dataset.schema)}\n\n{split_table(dataset)}")
        NOTES.show()
        click.echo(
            f"Wrote {out} in {time.perf_counter() - started:.1f} s. "
            f"Next: recordkit {look} {out}, or recordkit train {out} -o run"
        )

    command = convert.command()(run)
    for option in _OPTIONS:
        option(command)
    return command


@_source_command
@click.argument("path")
def mnist(path: str) -> sources.Source:
    """A folder of IDX files, or Keras's mnist.npz.

    Fashion-MNIST, KMNIST and EMNIST work too. The training images give train and a stratified
    eval; test stays as it is. --split train=1 keeps the training images whole.
    """
    return sources.Mnist(path)


@_source_command
@click.argument("files", nargs=-1, required=True, metavar="FILE.npz | NAME=FILE.npy...")
@click.option(
    "--bits", multiple=True, metavar="FIELD", help="An array of 0 and 1: store it packed."
)
@click.option("--label", metavar="FIELD", help="The class field.")
def arrays(files: tuple[str, ...], bits: tuple[str, ...], label: str | None) -> sources.Source:
    """NumPy arrays: a field for each, and a record for each row."""
    found: dict[str, Any] = {}
    for given in files:
        name, equals, path = given.partition("=")
        named = {name: path} if equals and not names_a_file(given, name) else named_arrays(given)
        if twice := found.keys() & named.keys():
            raise OptionError(f"Two arrays are called {twice.pop()!r}. Name each: NAME=FILE.npy.")
        found |= named
    return sources.Arrays(found, bits=bits, label=label)


@_source_command
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--layout",
    required=True,
    metavar="SPEC",
    help="The values of a record, in order: 'features:float32[14],skip[8],label:bits[80,80,80]'.",
)
@click.option(
    "--byte-order", type=click.Choice(["little", "big"]), default="little", show_default=True
)
@click.option(
    "--bit-order",
    type=click.Choice(["big", "little"]),
    default="big",
    help="Whether the first bit is a byte's high bit (big, the default) or its low bit.",
)
@click.option(
    "--bit-padding",
    type=click.Choice(["end", "start"]),
    default="end",
    show_default=True,
    help="Where the spare bits are, when bits do not fill whole bytes.",
)
@click.option(
    "--header-bytes", default=0, metavar="N", help="Skip N bytes at the start of each file."
)
def binary(files: tuple[str, ...], **options: Any) -> sources.Source:
    """Files of fixed-size records, described by --layout."""
    return sources.Binary(files, **options)


def _pairs(context: click.Context, option: click.Option, given: tuple[str, ...]) -> dict[str, str]:
    """Read NAME=VALUE or NAME:TYPE, as the option's metavar has it. A name may hold a colon."""
    typed = ":" in (option.metavar or "")
    parts = [item.rpartition(":") if typed else item.partition("=") for item in given]
    pairs = {name: value for name, separator, value in parts if separator}
    if len(pairs) < len(given):
        raise click.BadParameter(f"write it as {option.metavar}, once for each name.")
    return pairs


def _image_options(command: Callable[..., sources.Source]) -> Callable[..., sources.Source]:
    options = [
        click.option(
            "--list",
            "lists",
            multiple=True,
            metavar="SPLIT=FILE",
            callback=_pairs,
            help="A text file that names the images of a split. Repeat it for each.",
        ),
        click.option("--crop", metavar="SIZE", help="Keep the central 256 or HEIGHTxWIDTH pixels."),
        click.option(
            "--resize", metavar="SIZE", help="Resize, after any crop. This changes values."
        ),
        click.option("--channels", type=int, help="1 grey, 2 grey and alpha, 3 RGB, 4 RGBA."),
        click.option(
            "--store",
            type=click.Choice(["pixels", "encoded"]),
            help="[default: pixels for lossless images of one size, else encoded]",
        ),
    ]
    return functools.reduce(lambda inner, option: option(inner), reversed(options), command)


@_source_command
@click.option("--cover", required=True, metavar="DIR", help="The covers.")
@click.option("--stego", required=True, multiple=True, metavar="DIR", help="Repeat it for more.")
@_image_options
def stego(**options: Any) -> sources.Source:
    """Cover and stego images, matched by name: a pair to a record."""
    return sources.Stego(**options)


@_source_command
@click.argument("path", metavar="DIR|LIST")
@_image_options
@click.option(
    "--shorter-side",
    type=int,
    metavar="N",
    help="Shrink larger photos to this, in proportion, and store JPEG.",
)
@click.option(
    "--jpeg-quality",
    type=int,
    metavar="Q",
    help="Compress every image anew as JPEG. [default: 90, where it shrinks]",
)
def images(path: str, **options: Any) -> sources.Source:
    """A folder for each class, or a list of `path label` lines.

    The class folders may lie under split folders such as train, val and test.
    """
    return sources.Images(path, **options)


def _listed(context: click.Context, option: click.Option, given: tuple[str, ...]) -> list[str]:
    """Split at commas, as a CSV row is split: quotes keep a name with a comma whole."""
    return [name for row in csv_rows(given, skipinitialspace=True) for name in row]


@_source_command
@click.argument("files", nargs=-1, required=True)
@click.option("--label", metavar="COLUMN", help="The class field.")
@click.option(
    "--features",
    multiple=True,
    metavar="A,B,C",
    callback=_listed,
    help="Pack into one float32 vector.",
)
@click.option(
    "--drop", multiple=True, metavar="A,B,C", callback=_listed, help="Columns to leave out."
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="NAME:TYPE",
    callback=_pairs,
    help="Set a type: string, bool, or a number type such as float32.",
)
@click.option(
    "--default",
    "defaults",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_pairs,
    help="Fill the column's missing cells.",
)
@click.option("--missing", multiple=True, metavar="TEXT", help="A cell that means no value.")
@click.option("--header/--no-header", default=None, help="Whether the first row names the columns.")
@click.option("--names", multiple=True, metavar="A,B,C", callback=_listed, help="Name the columns.")
@click.option("--delimiter", metavar="CHAR", help="A character, tab or space.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
@click.option("--encoding", metavar="NAME", help="Such as cp1250 or shift_jis.")
@click.option("--skip-rows", type=int, metavar="N", help="Lines above the table.")
@click.option("--footer-rows", type=int, metavar="N", help="Lines below it, such as a total.")
def csv(files: tuple[str, ...], **options: Any) -> sources.Source:
    """CSV files, plain or compressed. Types are inferred from all rows.

    The header, delimiter, decimal mark and encoding are found from the files unless given.
    """
    return sources.Csv(files, **options)


@_source_command
@click.argument("files", nargs=-1, required=True, metavar="FILE...|DATASET...")
def tfrecord(files: tuple[str, ...]) -> sources.Source:
    """Any TFRecords, to re-shard, re-split, shuffle or merge.

    Payloads are copied byte for byte.
    """
    return sources.TFRecord(files)
