"""Commands that look at a dataset."""

import os
import sys
from dataclasses import asdict

import click

from recordkit.cli.drawing import draw
from recordkit.cli.output import (
    echo_json,
    json_option,
    paths_argument,
    quoted,
    scheduler_option,
    schema_table,
    split_figures,
    split_table,
)
from recordkit.cli.snippet import snippet
from recordkit.dataset.dataset import contents_of, main_split
from recordkit.dataset.opening import open_dataset
from recordkit.dataset.split import view_of
from recordkit.errors import OptionError
from recordkit.format import tfds
from recordkit.parallel.runner import open_runner
from recordkit.repair import repair as repair_dataset
from recordkit.report.page import make_report
from recordkit.report.previews import previews
from recordkit.report.values import describe_record, record_to_json
from recordkit.schema import schema_to_json
from recordkit.storage.local import write_atomically
from recordkit.storage.paths import local_path
from recordkit.text import plural, printable
from recordkit.verify import audit


@click.command()
@paths_argument
@click.option(
    "--snippet", "as_code", is_flag=True, help="Print tf.data code that needs no recordkit."
)
@json_option
def info(path: tuple[str, ...], as_code: bool, as_json: bool) -> None:
    """Show the fields and the splits.

    PATH is a dataset or any TFRecord files, local or at a URL.
    """
    dataset = open_dataset(path)
    skipped = contents_of(dataset).manifest.skipped
    no_tfds = tfds.obstacle(dataset.schema, view_of(main_split(dataset)).store.compressed)
    if contents_of(dataset).is_foreign:
        no_tfds = (
            None
            if (dataset.path / tfds.INFO).exists()
            else "it has no metadata. Use `convert tfrecord`"
        )
    if as_code:
        click.echo(snippet(dataset))
    elif as_json:
        content = {"schema": schema_to_json(dataset.schema), "splits": split_figures(dataset)}
        echo_json(
            content
            | {
                "skipped": skipped,
                "tfds_obstacle": no_tfds,
                "opaque": contents_of(dataset).why_opaque,
            }
        )
    else:
        click.echo(f"{schema_table(dataset.schema)}\n\n{split_table(dataset)}")
        if contents_of(dataset).why_opaque:
            click.echo(f"The records are opaque: {printable(contents_of(dataset).why_opaque)}.")
        if skipped:
            click.echo(f"The conversion skipped {plural(len(skipped), 'bad input')}: see --json.")
        if no_tfds:
            click.echo(f"TFDS cannot read this dataset: {no_tfds}.")


@click.command()
@paths_argument
@click.option("-n", "--count", type=click.IntRange(0), default=3, show_default=True)
@click.option("--split", metavar="NAME", help="[default: train, or the first]")
@json_option
def head(path: tuple[str, ...], count: int, split: str | None, as_json: bool) -> None:
    """Show the first records."""
    records = main_split(open_dataset(path), split)[:count]
    if as_json:
        echo_json([record_to_json(records.schema, record) for record in records])
        return
    for number, record in enumerate(records):
        click.echo(f"{records.name}[{number}]\n{describe_record(records.schema, record)}")
        if pictures := previews(records.schema, record):
            click.echo(draw(pictures, sys.stdout.isatty() and not os.environ.get("NO_COLOR")))


@click.command()
@paths_argument
@click.option("--workers", type=int, metavar="N", help="Threads.")
@scheduler_option
@json_option
def verify(path: tuple[str, ...], workers: int | None, scheduler: str | None, as_json: bool) -> int:
    """Read every byte, and list all damage. Exits with 1 if there is any."""
    with open_runner(workers, None, scheduler, None) as runner:
        result = audit(path, runner)
    faults = result.faults
    if as_json:
        echo_json({"ok": not faults} | asdict(result))
    elif faults:
        click.echo("\n".join(printable(str(fault)) for fault in faults))
        click.echo(
            f"Found {plural(len(faults), 'fault')}. To rebuild damaged shards from the source, "
            "repeat the convert command with --resume. Without the source, use recordkit repair."
        )
    else:
        click.echo(
            f"No faults in {plural(result.records, 'record')} and {plural(result.shards, 'shard')}."
        )
    return 1 if faults else 0


@click.command()
@paths_argument
@click.option("-o", "--output", required=True, metavar="OUT", help="The folder to write.")
@click.option("--overwrite", is_flag=True, help="Replace the dataset in OUT.")
def repair(path: tuple[str, ...], output: str, overwrite: bool) -> None:
    """Save every intact record, and list what was lost."""
    dataset = repair_dataset(path, output, overwrite=overwrite)
    lost = contents_of(dataset).manifest.skipped
    click.echo("\n".join(f"Lost: {printable(line)}" for line in lost) or "Nothing was lost.")
    click.echo(
        f"{split_table(dataset)}\nWrote {quoted(output)}. Next: recordkit info {quoted(output)}"
    )


@click.command()
@paths_argument
@click.option("-o", "--output", default="report.html", show_default=True, metavar="FILE")
@click.option("--run", metavar="RUN", help="Add a run's curves and confusion matrix.")
def report(path: tuple[str, ...], output: str, run: str | None) -> None:
    """Write a page that shows a dataset.

    It has splits, classes, histograms and samples, and flags what spoils training.
    """
    dataset, file = open_dataset(path), local_path(output)
    if file.exists() and not (file.is_file() and file.suffix.lower() in (".html", ".htm")):
        raise OptionError(f"{file} exists, and is not a page. Name a file such as report.html.")
    page, flags = make_report(dataset, None if run is None else local_path(run).absolute())
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, page.encode())
    for flag in flags:
        click.echo(f"Flagged: {printable(flag)}")
    click.echo(f"Wrote {quoted(output)}. Open it in a browser.")


COMMANDS = (info, head, verify, repair, report)
