"""Measure recordkit beside its peers, in the groups that are named or in all of the page's."""

import os
import signal
import time
from pathlib import Path

import click

from benchmarks import headline, page
from benchmarks.groups import EXTRAS, GROUPS, measure
from benchmarks.harness import Setting


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*GROUPS, *EXTRAS]))
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    help="The folder of real data that docs/benchmarks.md describes.",
)
@click.option(
    "--work",
    required=True,
    type=click.Path(path_type=Path),
    help="Scratch space, on the disk to measure.",
)
@click.option(
    "--write",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Put the tables in this page, and its headline rows in the README and the chart.",
)
@click.option("--repeats", default=3, show_default=True, help="Rounds that count.")
@click.option(
    "--patience", default=1800, show_default=True, help="Seconds until a group is stopped."
)
def main(
    names: tuple[str, ...], data: Path, work: Path, write: Path | None, repeats: int, patience: int
) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the group is stopped too.
    setting, failed = Setting(data.resolve(), work.resolve(), repeats), []
    setting.work.mkdir(exist_ok=True)
    click.echo(page.machine())
    if write:
        page.replace_part(write, "machine", page.machine())
    for name in names or GROUPS:
        os.sync()
        started = time.perf_counter()
        table = measure(name, setting, patience)
        click.echo(f"\n{name}: {time.perf_counter() - started:.0f} s")
        click.echo(table or "It failed, or took longer than --patience.")
        if not table:
            failed.append(name)
        elif write and name in GROUPS:
            page.replace_part(write, name, table)
    for each in headline.write(write) if write else []:
        click.echo(f"The README lacks a row that the page lacks: {each.work} | {each.peer}")
    if failed:
        raise click.ClickException(
            f"These groups failed, and keep their tables: {' '.join(failed)}"
        )


if __name__ == "__main__":
    main()
