"""`recordkit bench`."""

import os
from dataclasses import asdict

import click

from recordkit import native
from recordkit.cli.printing import (
    echo_json,
    json_option,
    paths_argument,
    quiet_tensorflow,
    split_option,
)
from recordkit.dataset.dataset import main_split
from recordkit.dataset.opening import open_dataset
from recordkit.dataset.split import view_of
from recordkit.errors import OptionError
from recordkit.storage.local import write_atomically
from recordkit.storage.paths import local_path


def _sizes(context: click.Context, option: click.Option, given: tuple[str, ...]) -> list[int]:
    words = (word for text in given for word in text.split(","))
    return [
        click.IntRange(1).convert(click.INT(word, option, context), option, context)
        for word in words
    ]


@click.command()
@paths_argument
@split_option
@click.option(
    "--batch-size",
    multiple=True,
    metavar="N,...",
    callback=_sizes,
    help="Give several to compare them. [default: 256; 32 for large records]",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, min_open=True),
    default=0.5,
    metavar="S",
    show_default=True,
    help="The length of each timing.",
)
@click.option("--cold", is_flag=True, help="Drop the files from the page cache before each timing.")
@click.option(
    "--shuffle",
    type=click.Choice(["exact", "stream"]),
    help="The order of the Loader and the indexed engine. [default: exact; stream at a URL]",
)
@click.option("--plot", metavar="FILE", help="Save a chart: .png, .svg or .pdf.")
@json_option
def bench(
    path: tuple[str, ...],
    split: str | None,
    batch_size: list[int],
    seconds: float,
    cold: bool,
    shuffle: str | None,
    plot: str | None,
    as_json: bool,
) -> None:
    """Measure how fast a dataset is read.

    recordkit's engines run beside the tf.data pipelines that people write.
    """
    file = None if plot is None else local_path(plot)
    if file and (file.suffix.lower() not in (".png", ".svg", ".pdf") or not file.parent.is_dir()):
        raise OptionError(f"--plot {plot} must end in .png, .svg or .pdf, in a folder that exists.")
    if cold and not hasattr(os, "posix_fadvise"):
        raise OptionError("This system cannot drop files from its cache. Leave out --cold.")
    records = main_split(open_dataset(path), split)
    store = view_of(records).store
    cold = cold or store.cached
    shuffle = shuffle or ("stream" if store.cached and not store.compressed else "exact")
    if not as_json:
        click.echo(f"Kernels: {native.DESCRIPTION}.")
    with quiet_tensorflow():
        from recordkit.bench import compare, present

        results = compare.compare(records, batch_size, seconds, cold, shuffle == "stream")
    advice = list(present.advice(records, results, cold, shuffle == "stream"))
    if as_json:
        figures = [asdict(result) for group in results.values() for result in group.values()]
        setting = {
            "split": records.name,
            "cold": cold,
            "shuffle": shuffle,
            "kernels": native.DESCRIPTION,
        }
        echo_json(setting | {"results": figures, "advice": advice})
    else:
        click.echo("\n".join([present.result_tables(results), "", *advice]))
    if file:
        write_atomically(file, present.chart(results, file.suffix.lower()[1:]))
