"""`recordkit report`."""

import click

from recordkit.cli.printing import paths_argument, quoted
from recordkit.dataset.opening import open_dataset
from recordkit.errors import OptionError
from recordkit.report.page import make_report
from recordkit.storage.local import write_atomically
from recordkit.storage.paths import local_path
from recordkit.text import printable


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
