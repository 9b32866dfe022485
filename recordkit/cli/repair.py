"""`recordkit repair`."""

import click

from recordkit.cli.printing import paths_argument, quoted, split_table
from recordkit.dataset.dataset import contents_of
from recordkit.repair import repair as repair_dataset
from recordkit.text import printable


@click.command()
@paths_argument
@click.option("-o", "--output", required=True, metavar="OUT", help="The folder to write.")
@click.option("--overwrite", is_flag=True, help="Replace the dataset in OUT.")
def repair(path: tuple[str, ...], output: str, overwrite: bool) -> None:
    """Save every intact record, and list what was lost."""
    dataset = repair_dataset(path, output, overwrite=overwrite)
    lost = contents_of(dataset).manifest.skipped
    for line in lost:
        click.echo(f"Lost: {printable(line)}")
    if not lost:
        click.echo("Nothing was lost.")
    click.echo(split_table(dataset))
    click.echo(f"Wrote {quoted(output)}. Next: recordkit info {quoted(output)}")
