"""`recordkit bench`."""

import os
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from itertools import product
from typing import Any

import click

from recordkit import native
from recordkit.bench import present
from recordkit.bench.advice import NEXT, advice
from recordkit.bench.compare import Results, Row, compare, loader_rows
from recordkit.bench.pipelines import LOADER, Work, loader
from recordkit.cli.printing import (
    echo_json,
    json_option,
    paths_argument,
    quiet_tensorflow,
    split_option,
)
from recordkit.dataset.dataset import main_split
from recordkit.dataset.opening import absolute_paths, open_dataset, own_folder
from recordkit.dataset.split import view_of
from recordkit.errors import OptionError, RecordkitError
from recordkit.storage.local import write_atomically
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import local_path
from recordkit.write.mapping.function import Function


def _numbers(
    least: int, context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> list[int]:
    words = (word for text in given for word in text.split(","))
    numbers = (click.INT(word, option, context) for word in words)
    return list(dict.fromkeys(click.IntRange(least).convert(n, option, context) for n in numbers))


def _datasets(paths: tuple[str, ...]) -> dict[str, list[str]]:
    """Return the paths of each dataset, by its name. A folder is one, and all files together are."""
    if len(paths) == 1:
        return {paths[0]: [*paths]}
    groups: dict[str | None, list[str]] = {}
    for text in dict.fromkeys(paths):
        (path,) = absolute_paths(text)
        is_folder = own_folder(path) or (medium_of(path).can_rename and path.is_dir())
        groups.setdefault(text if is_folder else None, []).append(text)
    return {g[0] + f" and {len(g) - 1:,} more" * (len(g) > 1): g for g in groups.values()}


def _transform(given: str) -> Any:
    file, _, name = given.rpartition(":")
    if not file or not name.isidentifier():
        raise OptionError(f"--transform takes FILE.py:NAME, not {given!r}.")
    return Function.of(given).loaded(accepts=lambda found: found is not None)


def _every_pipeline(works: list[Work], seconds: float, cold: bool) -> tuple[Results, list[str]]:
    """Return the figures, and what was left out of them."""
    with ExitStack() as stack:
        try:
            stack.enter_context(quiet_tensorflow())
        except RecordkitError as error:
            why = str(error).partition("did not load: ")[2]
            note = f"Left out the two engines and the tf.data pipelines: TensorFlow did not load ({why})."
            return compare([row for w in works for row in loader_rows(w)], seconds, cold), [note]
        from recordkit.bench.sweep import sweep

        return sweep(works, seconds, cold), []


@click.command()
@paths_argument
@split_option
@click.option(
    "--batch-size",
    multiple=True,
    metavar="N,...",
    callback=partial(_numbers, 1),
    help="Give several to compare them. [default: 256; 32 for large records]",
)
@click.option(
    "--transform", metavar="FILE.py:NAME", help="Apply this step, list of steps or function."
)
@click.option(
    "--threads",
    multiple=True,
    metavar="N,...",
    callback=partial(_numbers, 0),
    help="The Loader's threads. Give several to compare them.",
)
@click.option(
    "--fields",
    multiple=True,
    metavar="A,B",
    help="Read only these. Repeat the option to compare several choices.",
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
    transform: str | None,
    threads: list[int],
    fields: tuple[str, ...],
    seconds: float,
    cold: bool,
    shuffle: str | None,
    plot: str | None,
    as_json: bool,
) -> None:
    """Measure how fast a dataset is read.

    recordkit's engines run beside the tf.data pipelines that people write. With several
    datasets, --transform, --threads or --fields, the Loader is compared with itself instead.
    """
    file = None if plot is None else local_path(plot)
    if file and (file.suffix.lower() not in (".png", ".svg", ".pdf") or not file.parent.is_dir()):
        raise OptionError(f"--plot {plot} must end in .png, .svg or .pdf, in a folder that exists.")
    if cold and not hasattr(os, "posix_fadvise"):
        raise OptionError("This system cannot drop files from its cache. Leave out --cold.")
    splits = {
        name: main_split(open_dataset(paths), split) for name, paths in _datasets(path).items()
    }
    stores = [view_of(records).store for records in splits.values()]
    streams = any(s.cached for s in stores) and not any(s.compressed for s in stores)
    shuffle = shuffle or ("stream" if streams else "exact")
    sizes = batch_size or [256 if all(s.mean_record_bytes < 16_000 for s in stores) else 32]
    choices: list[tuple[str, ...] | None] = [
        *dict.fromkeys(tuple(name.strip() for name in text.split(",")) for text in fields)
    ]
    counts: list[int | None] = [*threads]
    steps = None if transform is None else _transform(transform)
    order = "stream" if shuffle == "stream" else True
    works = [
        Work(name, splits[name], size, order, threads=count, fields=chosen, transform=steps)
        for size, name, chosen, count in product(sizes, splits, choices or [None], counts or [None])
    ]
    for work in works:  # A Loader refuses or warns now, and not after others have been timed.
        try:
            loader(work)
        except RecordkitError as error:
            if len(splits) == 1:
                raise
            raise OptionError(f"{work.dataset}: {error}") from None
    if not as_json:
        click.echo(f"Kernels: {native.DESCRIPTION}.")
    if len(splits) > 1 or transform or threads or fields:
        results = compare([Row(LOADER, work) for work in works], seconds, cold)
        notes = [
            "Only the Loader was timed. To time tf.data, give one dataset, and no transform, "
            "threads or fields."
        ]
    else:
        results, notes = _every_pipeline(works, seconds, cold)
    lines = [*advice(works, results, cold), *notes, NEXT]
    if as_json:
        setting = {
            "split": works[0].split.name,
            "splits": {name: records.name for name, records in splits.items()},
            "cold": cold or all(store.cached for store in stores),
            "shuffle": shuffle,
            "transform": transform,
            "kernels": native.DESCRIPTION,
        }
        echo_json(setting | {"results": [*map(asdict, results)], "advice": lines})
    else:
        click.echo("\n".join([present.result_tables(results), "", *lines]))
    if file:
        write_atomically(file, present.chart(results, file.suffix.lower()[1:]))
