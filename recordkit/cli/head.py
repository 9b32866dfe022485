"""`recordkit head`."""

import os
import sys

import click

from recordkit.cli.drawing import SIDE, draw
from recordkit.cli.printing import echo_json, json_option, paths_argument, split_option
from recordkit.dataset.dataset import main_split
from recordkit.dataset.opening import open_dataset
from recordkit.kinds.previews import previews
from recordkit.report.values import describe_value, record_to_json
from recordkit.text import table


@click.command()
@paths_argument
@click.option("-n", "--count", type=click.IntRange(0), default=3, show_default=True)
@split_option
@json_option
def head(path: tuple[str, ...], count: int, split: str | None, as_json: bool) -> None:
    """Show the first records."""
    records = main_split(open_dataset(path), split)[:count]
    if as_json:
        echo_json([record_to_json(records.schema, record) for record in records])
        return
    for number, record in enumerate(records):
        rows = [["", name, describe_value(f, record[name])] for name, f in records.schema.items()]
        click.echo(f"{records.name}[{number}]\n{table(rows, left=3)}")
        if pictures := previews(records.schema, record, SIDE):
            click.echo(draw(pictures, sys.stdout.isatty() and not os.environ.get("NO_COLOR")))
