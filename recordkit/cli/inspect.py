"""Commands that look at a dataset."""

from dataclasses import asdict

import click

from recordkit.audit.verify import verify as verify_dataset
from recordkit.cli.output import echo_json, json_option, schema_table, split_figures, split_table
from recordkit.cli.snippet import snippet
from recordkit.cli.values import describe_record, record_to_json
from recordkit.format import tfds
from recordkit.read.dataset import main_split, open_dataset
from recordkit.schema import schema_to_json
from recordkit.text import plural, printable


@click.command()
@click.argument("path")
@click.option(
    "--snippet", "as_code", is_flag=True, help="Print tf.data code that needs no recordkit."
)
@json_option
def info(path: str, as_code: bool, as_json: bool) -> None:
    """Show the fields and the splits."""
    dataset = open_dataset(path)
    skipped = dataset._manifest.skipped
    no_tfds = tfds.obstacle(dataset.schema, main_split(dataset)._shards.compressed)
    if as_code:
        click.echo(snippet(dataset))
    elif as_json:
        content = {"schema": schema_to_json(dataset.schema), "splits": split_figures(dataset)}
        echo_json(content | {"skipped": skipped, "tfds_obstacle": no_tfds})
    else:
        click.echo(f"{schema_table(dataset.schema)}\n\n{split_table(dataset)}")
        if skipped:
            click.echo(f"The conversion skipped {plural(len(skipped), 'bad input')}: see --json.")
        if no_tfds:
            click.echo(f"TFDS cannot read this dataset: {no_tfds}.")


@click.command()
@click.argument("path")
@click.option("-n", "--count", type=click.IntRange(0), default=3, show_default=True)
@click.option("--split", metavar="NAME", help="[default: train, or the first]")
@json_option
def head(path: str, count: int, split: str | None, as_json: bool) -> None:
    """Show the first records."""
    records = main_split(open_dataset(path), split)[:count]
    if as_json:
        echo_json([record_to_json(records.schema, record) for record in records])
        return
    for number, record in enumerate(records):
        click.echo(f"{records.name}[{number}]\n{describe_record(records.schema, record)}")


@click.command()
@click.argument("path")
@click.option("--workers", type=int, metavar="N", help="Threads.")
@json_option
def verify(path: str, workers: int | None, as_json: bool) -> int:
    """Read every byte, and list all damage. Exits with 1 if there is any."""
    faults = verify_dataset(path, workers=workers)
    if as_json:
        echo_json({"ok": not faults, "faults": [asdict(fault) for fault in faults]})
    elif faults:
        click.echo("\n".join(printable(str(fault)) for fault in faults))
        click.echo(
            f"Found {plural(len(faults), 'fault')}. To rebuild damaged shards from the source, "
            "repeat the convert command with --resume."
        )
    else:
        splits = split_figures(open_dataset(path)).values()
        records, shards = (sum(split[key] for split in splits) for key in ("records", "shards"))
        click.echo(f"No faults in {plural(records, 'record')} and {plural(shards, 'shard')}.")
    return 1 if faults else 0


COMMANDS = (info, head, verify)
