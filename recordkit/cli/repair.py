"""`recordkit repair`."""

import logging
from contextlib import suppress

import click

from recordkit.cli.printing import NOTES, paths_argument, quoted, split_table
from recordkit.dataset.dataset import contents_of
from recordkit.dataset.opening import absolute_paths, own_folder
from recordkit.errors import RecordkitError
from recordkit.format.manifest import MANIFEST, read_manifest
from recordkit.repair import repair as repair_dataset
from recordkit.text import plural, printable


@click.command()
@paths_argument
@click.option("-o", "--output", required=True, metavar="OUT", help="The folder to write.")
@click.option("--overwrite", is_flag=True, help="Replace the dataset in OUT.")
def repair(path: tuple[str, ...], output: str, overwrite: bool) -> None:
    """Save every intact record, and list what was lost."""
    NOTES.addFilter(_is_not_a_list_of_losses)
    try:
        dataset = repair_dataset(path, output, overwrite=overwrite)
    finally:
        NOTES.removeFilter(_is_not_a_list_of_losses)
    lost = contents_of(dataset).manifest.skipped
    for line in lost:
        click.echo(f"Lost: {printable(line)}")
    click.echo(_total(path, sum(map(len, dataset.values()))) if lost else "Nothing was lost.")
    click.echo(split_table(dataset))
    click.echo(f"Wrote {quoted(output)}. Next: recordkit info {quoted(output)}")


def _is_not_a_list_of_losses(record: logging.LogRecord) -> bool:
    """The conversion warns of the first few losses, and this command prints them all."""
    return not record.getMessage().startswith("Skipped ")


def _total(path: tuple[str, ...], saved: int) -> str:
    """Count by the input's manifest, since one damaged stretch can hide any number of records."""
    with suppress(RecordkitError):
        if folder := own_folder(absolute_paths(path)[0]):
            splits = read_manifest(folder / MANIFEST).splits.values()
            before = sum(shard.records for shards in splits for shard in shards)
            return f"Saved {saved:,} of {plural(before, 'record')}, and lost {max(0, before - saved):,}."
    return f"Saved {plural(saved, 'record')}. No sound manifest says how many there were."
