"""`recordkit info`."""

from collections import Counter
from typing import Any

import click

from recordkit.cli.printing import (
    echo_json,
    json_option,
    paths_argument,
    schema_table,
    split_figures,
    split_table,
)
from recordkit.cli.snippet import snippet
from recordkit.cli.summary import schema_json
from recordkit.dataset.dataset import contents_of, main_split
from recordkit.dataset.opening import open_dataset
from recordkit.dataset.split import view_of
from recordkit.format import tfds
from recordkit.format.manifest import Manifest
from recordkit.schema import compressed_names
from recordkit.text import plural, printable, table


@click.command()
@paths_argument
@click.option(
    "--snippet", "as_code", is_flag=True, help="Print tf.data code that needs no recordkit."
)
@click.option("--command", "as_command", is_flag=True, help="Print the command that made it.")
@json_option
def info(path: tuple[str, ...], as_code: bool, as_command: bool, as_json: bool) -> None:
    """Show the fields and the splits.

    PATH is a dataset or any TFRecord files, local or at a URL.
    """
    dataset = open_dataset(path)
    if as_command:
        from recordkit.cli.recipe_commands import commands

        click.echo("\n".join(commands(dataset)))
        return
    contents = contents_of(dataset)
    skipped = contents.manifest.skipped
    no_tfds = tfds.obstacle(dataset.schema, view_of(main_split(dataset)).store.compressed)
    if contents.is_foreign:
        has_metadata = (dataset.path / tfds.INFO).exists()
        no_tfds = None if has_metadata else "it has no metadata. Use `convert tfrecord`"
    versions = _versions(contents.manifest)
    if as_code:
        click.echo(snippet(dataset))
    elif as_json:
        content = {"schema": schema_json(dataset.schema), "splits": split_figures(dataset)}
        remarks = {"skipped": skipped, "tfds_obstacle": no_tfds, "opaque": contents.why_opaque}
        echo_json(content | remarks | {"versions": versions})
    else:
        click.echo(f"{schema_table(dataset.schema)}\n\n{split_table(dataset)}")
        if len(versions) > 1:
            rows = [
                [str(v["version"]), *(f"{v['records'].get(s, 0):,}" for s in dataset)]
                for v in versions
            ]
            click.echo("\n" + table([["version", *dataset], *rows]))
        if contents.why_opaque:
            click.echo(f"The records are opaque: {printable(contents.why_opaque)}.")
        if skipped:
            click.echo(f"The conversion skipped {plural(len(skipped), 'bad input')}: see --json.")
        for name in compressed_names(dataset.schema):
            click.echo(
                f'TensorFlow reads {name!r} with tf.io.decode_compressed(parsed[{name!r}], "ZLIB"). '
                "--snippet prints the whole reader."
            )
        if no_tfds:
            click.echo(f"TFDS cannot read this dataset: {no_tfds}.")


def _versions(manifest: Manifest) -> list[dict[str, Any]]:
    records, found = Counter[str](), []
    for number in range(1, manifest.version + 1):
        records.update(
            {n: sum(s.records for s in added) for n, added in manifest.added_by(number).items()}
        )
        found.append({"version": number, "records": dict(records)})
    return found
