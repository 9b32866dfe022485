"""Commands that run TensorFlow. It is imported only once their arguments have been checked."""

import shlex
from dataclasses import asdict
from pathlib import Path

import click

from recordkit.cli.output import echo_json, json_option, paths_argument, quiet_tensorflow
from recordkit.read.dataset import main_split
from recordkit.read.opening import open_dataset


@click.command()
@paths_argument
@click.option("--split", metavar="NAME", help="[default: train, or the first]")
@click.option("--batch-size", type=click.IntRange(1), help="[default: 256; 32 for large records]")
@click.option(
    "--seconds", type=click.FloatRange(0, min_open=True), default=1.0, help="For each timing."
)
@json_option
def bench(
    path: tuple[str, ...], split: str | None, batch_size: int | None, seconds: float, as_json: bool
) -> None:
    """Measure how fast the dataset is read, beside a tuned tf.data pipeline."""
    records = main_split(open_dataset(path), split)
    with quiet_tensorflow():
        from recordkit.bench.compare import compare, result_table

        results = compare(records, batch_size, seconds)
    if as_json:
        echo_json({"split": records.name, "results": [asdict(result) for result in results]})
    else:
        click.echo(result_table(results))


@click.command()
@click.option("-o", "--output", default="recordkit-demo", show_default=True, metavar="DIR")
def demo(output: str) -> None:
    """Generate digits, pairs and bitmaps; convert, train and report."""
    with quiet_tensorflow():
        from recordkit.demo.tour import run_demo

        run_demo(Path(output), _run_shown)


def _run_shown(*arguments: object) -> None:
    """Show a command as it would be typed, and run it."""
    click.secho(f"\n$ recordkit {shlex.join(map(str, arguments))}", bold=True)
    root = click.get_current_context().find_root().command
    if code := root.main(list(map(str, arguments)), "recordkit", standalone_mode=False):
        raise click.exceptions.Exit(code)


COMMANDS = (bench, demo)
