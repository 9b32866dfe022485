"""`recordkit export`."""

import click

from recordkit.cli.printing import paths_argument, quoted
from recordkit.dataset.opening import open_dataset
from recordkit.storage.paths import location
from recordkit.text import format_size, table


@click.command()
@paths_argument
@click.option("-o", "--output", required=True, metavar="OUT", help="The folder or URL to write.")
@click.option("--format", type=click.Choice(["parquet"]), default="parquet", expose_value=False)
@click.option("--overwrite", is_flag=True, help="Replace files that are there.")
def export(path: tuple[str, ...], output: str, overwrite: bool) -> None:
    """Write each split as OUT/SPLIT.parquet, for pandas or Hugging Face's datasets.

    PATH is a dataset or any TFRecord files, local or at a URL.
    """
    from recordkit.export import export_splits  # Arrow takes a while to import.

    dataset = open_dataset(path)
    sizes = export_splits(dataset, location(output), overwrite)
    rows = [[f"{s}.parquet", f"{len(dataset[s]):,}", format_size(n)] for s, n in sizes.items()]
    click.echo(f"{table([['file', 'rows', 'size'], *rows])}\nWrote {quoted(output)}.")
