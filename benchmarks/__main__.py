"""Measure recordkit beside its peers: python -m benchmarks --data DIR [NAME]..."""

import importlib
import os
import tempfile
from pathlib import Path

import click

from benchmarks.harness import HEADER, Setting

GROUPS = {
    "write-mnist": "writing",
    "read-mnist": "reading",
    "read-bitmaps": "reading",
    "write-pairs": "pairs",
    "read-pairs": "pairs",
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(GROUPS)))
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    help="A folder that holds mnist/ (four IDX files) and stego/photos256/ (grey PNGs).",
)
@click.option(
    "--work", type=click.Path(path_type=Path), help="Scratch space, on the disk to measure."
)
@click.option("--repeats", default=5, show_default=True)
def main(names: tuple[str, ...], data: Path, work: Path | None, repeats: int) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(data.resolve(), (work or Path(scratch)).resolve(), repeats)
        setting.work.mkdir(exist_ok=True)
        click.echo(HEADER)
        for name in names or GROUPS:
            module = importlib.import_module(f"benchmarks.{GROUPS[name]}")
            for row in getattr(module, name.replace("-", "_"))(setting):
                click.echo(str(row))


if __name__ == "__main__":
    main()
