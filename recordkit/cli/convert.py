"""`recordkit convert`: one subcommand for each kind of source."""

import functools
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from recordkit import sources
from recordkit.cli.detection_layouts import LAYOUTS
from recordkit.cli.dry_run import show_dry_run
from recordkit.cli.kinds import Kinds, with_hint
from recordkit.cli.printing import (
    NOTES,
    echo_json,
    json_option,
    quoted,
    scheduler_option,
    schema_table,
    split_table,
)
from recordkit.cli.source_options import (
    image_options,
    lengths_by_name,
    listed,
    lists_by_name,
    paths_by_split,
    photo_options,
    pixel_options,
    selection_options,
    table_options,
)
from recordkit.cli.stego_folders import from_arguments
from recordkit.cli.summary import summarizing
from recordkit.errors import HOW_TO_RESUME, InputError, OptionError
from recordkit.schema import role_of
from recordkit.sources.arrays.files import from_files
from recordkit.sources.description import Unopened, description_of
from recordkit.sources.images.table_kinds import table_source
from recordkit.storage.medium import medium_of
from recordkit.write.convert import convert as convert_source
from recordkit.write.outcome import Outcome, outcome_of

_OPTIONS = [
    click.option(
        "-o", "--output", metavar="OUT", help="The folder or URL to write. A dry run needs none."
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
        "--split-by",
        metavar="RULE:FIELD",
        help="Divide by hash:FIELD, which stays put, by time:FIELD, or by value:FIELD.",
    ),
    click.option(
        "--classes",
        multiple=True,
        metavar="FIELD=A,B,C",
        callback=lists_by_name,
        help="Fix a field's classes, and their order.",
    ),
    click.option(
        "--map", metavar="FILE.py:FUNCTION", help="Call this for each record, on all cores."
    ),
    click.option(
        "--pack",
        multiple=True,
        metavar="FIELD=N",
        callback=lengths_by_name,
        help="Fill records of length N with whole lists, and leave other fields out.",
    ),
    click.option(
        "--shuffle/--no-shuffle", default=True, help="Shuffle, or keep the source's order."
    ),
    click.option("--shards", type=int, metavar="N", help="Shards for the largest split."),
    click.option("--shard-size", metavar="SIZE", help="Before compression. [default: 128MB]"),
    click.option(
        "--compression",
        type=click.Choice(["none", "gzip"], case_sensitive=False),
        help="Of whole shards, which then read slower. For one field, see --compress.",
    ),
    click.option(
        "--compress",
        multiple=True,
        metavar="FIELD",
        callback=lambda context, option, given: listed(context, option, given) if given else None,
        help="Store this array, or these bits, as zlib inside each record.",
    ),
    click.option(
        "--raw",
        multiple=True,
        metavar="FIELD",
        callback=lambda context, option, given: listed(context, option, given) or None,
        help="Store these lists of numbers as plain bytes, not as varints.",
    ),
    click.option("--text-index", is_flag=True, help="Also write .idx files for DALI and tfrecord."),
    click.option("--workers", type=int, metavar="N", help="Threads. They never change the bytes."),
    scheduler_option,
    click.option("--resume", is_flag=True, help="Finish OUT, or rebuild its damaged shards."),
    click.option("--append", is_flag=True, help="Add the records to the dataset in OUT."),
    click.option("--update", is_flag=True, help="Add only the image files that OUT does not have."),
    click.option(
        "--if-changed", is_flag=True, help="Replace OUT only if the inputs or options have changed."
    ),
    click.option("--overwrite", is_flag=True, help="Replace the dataset in OUT."),
    click.option(
        "--on-error",
        type=click.Choice(["fail", "skip"]),
        default="fail",
        help="skip leaves out bad records, and lists them in the manifest.",
    ),
    click.option("--strict", is_flag=True, help="Stop at any warning about the input."),
    click.option("--dry-run", is_flag=True, help="Show what would be made, and write nothing."),
    json_option,
    click.option("--limit", type=int, metavar="N", help="Only the first N records of the source."),
    click.option("--progress/--no-progress", default=None, help="[default: a bar on a terminal]"),
]


@click.group(cls=Kinds)
def convert() -> None:
    """Convert a source to sharded TFRecords.

    Inputs and the output may be URLs, such as s3://bucket/folder. Splits are found in the names of
    files and folders. To give them yourself, write train=PATH test=PATH.
    """


_MAKERS: dict[str | None, Callable[..., sources.Source]] = {}


def _source_command(make_source: Callable[..., sources.Source]) -> click.Command:
    """Make a subcommand of a function from its own options to a source."""

    @functools.wraps(make_source)
    def run(dry_run: bool, as_json: bool, output: str | None, **given: Any) -> None:
        context, started = click.get_current_context(), time.perf_counter()
        if output is None and "-o" in (given["compress"] or ()):
            raise click.UsageError("--compress needs the name of a field.")
        if output is None and (not dry_run or given["append"] or given["update"]):
            raise click.UsageError("Missing option '-o' / '--output'.")
        if dry_run and as_json:
            raise click.UsageError("Give --dry-run or --json, not both.")
        if dry_run:
            own, options = _parted(context)
            with _advising(context):
                show_dry_run(make_source(**own), options)
            return
        with summarizing(str(output)) as summary:
            outcome = run_parsed(context)
        if as_json:
            echo_json(summary.of(outcome))
            return
        dataset, out = outcome.dataset, quoted(output)
        is_kept = given["if_changed"] and not outcome.account
        done = "Checked" if is_kept else "Finished" if given["update"] else "Wrote"
        look = "bench" if medium_of(dataset.path).can_map else "info"
        is_annotated = any(map(role_of, dataset.schema.values()))
        then = f"report {out}" if is_annotated else f"train {out} -o run"
        click.echo(f"{schema_table(dataset.schema)}\n\n{split_table(dataset)}")
        NOTES.show()
        click.echo(
            f"{done} {out} in {time.perf_counter() - started:.1f} s. "
            f"Next: recordkit {look} {out}, or recordkit {then}"
        )

    command = convert.command()(run)
    for option in _OPTIONS:
        option(command)
    _MAKERS[command.name] = make_source
    return command


def _parted(context: click.Context) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arguments of the source, and the options of the conversion."""
    shared = inspect.signature(convert_source).parameters
    given = {n: value for n, value in context.params.items() if n not in ("dry_run", "as_json")}
    return given, {name: given.pop(name) for name in [*given] if name in shared}


@contextmanager
def _advising(context: click.Context) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise with_hint(error, context.command.name, context.params.get("files", ())) from None
    except KeyboardInterrupt:
        again = "Run the same command again to go on."
        click.echo(f"\n{again if context.params['if_changed'] else HOW_TO_RESUME}", err=True)
        raise


def run_parsed(context: click.Context) -> Outcome:
    """Run the conversion that a subcommand's arguments ask for."""
    (own, options), command = _parted(context), context.command
    (inputs,) = (own[str(p.name)] for p in command.params if isinstance(p, click.Argument))
    chosen = {
        str(p.name): own[p.name]
        for p in command.params
        if isinstance(p, click.Option) and p.name in own and own[p.name] != p.get_default(context)
    }
    with _advising(context):
        make = functools.partial(_MAKERS[command.name], **own)
        return outcome_of(
            Unopened(description_of(str(command.name), inputs, chosen), make), options
        )


@_source_command
@paths_by_split("path", "DIR", several=False)
def mnist(path: Any) -> sources.Source:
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
@selection_options
def arrays(files: tuple[str, ...], **options: Any) -> sources.Source:
    """NumPy arrays: a field for each, and a record for each row.

    Names such as x_train and x_test give splits, and so do train.npz and test.npz.
    """
    return from_files(files, **options)


@_source_command
@paths_by_split("files", "FILE...")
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
@selection_options
def binary(files: Any, **options: Any) -> sources.Source:
    """Files of fixed-size records, described by --layout."""
    return sources.Binary(files, **options)


@_source_command
@paths_by_split("folders", "[DIR | SPLIT=DIR...]", required=False)
@click.option("--cover", multiple=True, metavar="[SPLIT=]DIR", help="The covers.")
@click.option(
    "--stego",
    multiple=True,
    metavar="[NAME=]DIR",
    help="A version, scored as NAME. Repeat it for more.",
)
@image_options
def stego(folders: Any, cover: Any, stego: Any, **options: Any) -> sources.Source:
    """Cover and stego images, matched by name: a pair to a record.

    DIR alone holds a folder called cover, and one for each stego version, as ALASKA2's does.
    With train=DIR test=DIR, --cover and --stego name folders inside each of those.
    """
    return from_arguments(folders, cover, stego, **options)


@_source_command
@paths_by_split("path", "DIR|LIST", several=False)
@click.option("--labels", multiple=True, metavar="FILE", help="A table with a row for each image.")
@click.option("--label", metavar="COLUMN", help="The column of classes, in a table or a list.")
@click.option("--key", metavar="COLUMN", help="The column that names the images.")
@click.option("--captions", is_flag=True, help="Read the .txt file beside each image.")
@click.option("--masks", metavar="DIR", help="A mask for each image, named as the image is.")
@table_options
@image_options
@photo_options
def images(path: Any, labels: tuple[str, ...], **options: Any) -> sources.Source:
    """A folder for each class, or a list of `path label` lines.

    The class folders may lie under split folders such as train, val and test. A table may be CSV,
    JSON Lines, Parquet, HDF5 or .npz. Hugging Face's metadata.jsonl or .csv is found by itself.
    """
    own = inspect.signature(sources.Images).parameters
    reading = {name: options.pop(name) for name in list(options) if name not in own}
    reading = {name: value for name, value in reading.items() if value not in (None, [], {}, ())}
    if reading and not labels:
        raise OptionError("The options for a table need one: pass --labels FILE.")
    table = table_source(labels, **reading) if labels else None
    return sources.Images(path, labels=table, **options)


_label_option = click.option("--label", metavar="COLUMN", help="The class field.")
_mask_option = click.option(
    "--mask",
    multiple=True,
    metavar="FIELD",
    callback=listed,
    help="These image files hold class numbers, which are kept exactly.",
)


@_source_command
@paths_by_split("files", "FILE...")
@_label_option
@table_options
def csv(files: Any, **options: Any) -> sources.Source:
    """CSV files, plain or compressed. Types are inferred from all rows.

    The header, delimiter, decimal mark and encoding are found from the files unless given.
    """
    return sources.Csv(files, **options)


@_source_command
@paths_by_split("files", "FILE...|DATASET...")
@selection_options
def tfrecord(files: Any, **options: Any) -> sources.Source:
    """Any TFRecords, to re-shard, re-split, shuffle or merge.

    Payloads are copied byte for byte, unless fields are picked or renamed.
    """
    return sources.TFRecord(files, **options)


@_source_command
@paths_by_split("files", "FILE...")
@_label_option
@_mask_option
@selection_options
@pixel_options
@photo_options
def parquet(files: Any, **options: Any) -> sources.Source:
    """Parquet files, or folders of them. Hugging Face's images and class names are kept."""
    return sources.Parquet(files, **options)


@_source_command
@paths_by_split("files", "FILE...")
@_label_option
@selection_options
@click.option("--encoding", metavar="NAME", help="Such as cp1250 or shift_jis.")
def jsonl(files: Any, **options: Any) -> sources.Source:
    """JSON Lines, plain or compressed. Types are inferred from all rows."""
    return sources.Jsonl(files, **options)


@_source_command
@paths_by_split("files", "FILE...")
@_label_option
@selection_options
def hdf5(files: Any, **options: Any) -> sources.Source:
    """HDF5 files: a field for each dataset, and a record for each row."""
    return sources.Hdf5(files, **options)


@_source_command
@paths_by_split("files", "FILE...")
@_label_option
@_mask_option
@selection_options
@pixel_options
@photo_options
def tar(files: Any, **options: Any) -> sources.Source:
    """WebDataset shards: members with one stem are a record, and their endings are the fields."""
    return sources.Tar(files, **options)


for _layout in LAYOUTS:
    _source_command(_layout)
