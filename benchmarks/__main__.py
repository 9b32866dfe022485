"""Measure recordkit beside its peers: python -m benchmarks --data DIR [NAME]..."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from benchmarks.chart import draw
from benchmarks.harness import HEADER, Row, Setting, lowest, run_group
from recordkit import native

GROUPS = {
    "write-mnist": "writing",
    "write-bitmaps": "disk",
    "read-mnist": "reading",
    "read-mnist-32": "reading",
    "read-bitmaps": "bitmaps",
    "read-packed-bitmaps": "bitmaps",
    "read-mnist-graph": "bitmaps",
    "compressed-shapes": "compressed",
    "compressed-blobs": "compressed",
    "compressed-mnist": "compressed",
    "stream-compressed": "compressed",
    "train-step": "steps",
    "read-small": "formats",
    "read-large": "formats",
    "read-lists": "lists",
    "pad-torch": "padding",
    "bucket-tensorflow": "padding",
    "bucket-padding": "padding",
    "bucket-memory": "padding",
    "verify": "disk",
    "write-pairs": "pairs",
    "read-pairs": "pairs",
    "read-torch": "pytorch",
    "write-csv": "tables",
    "write-parquet": "tables",
    "write-jsonl": "tables",
    "write-tar": "tables",
    "map-python": "mapping",
    "map-tokens": "mapping",
    "pack-gsm8k": "packing",
    "pack-long-tail": "packing",
    "build-small": "building",
    "build-unchanged": "building",
    "check-foreign": "foreign",
    "read-coefficients": "coefficients",
    "read-views": "views",
    "filter-labels": "views",
    "append-some": "views",
    "read-cold-small": "cold",
    "read-cold-bitmaps": "cold",
    "stream-small": "store",
    "stream-photos": "store",
    "crop-photos": "photos",
    "crop-small-images": "small_images",
    "augment-photos": "photos",
    "augment-small-photos": "photos",
    "augment-memory": "photos",
    "crop-with-boxes": "annotated",
    "crop-with-masks": "annotated",
}


def _run(name: str, setting: Setting) -> list[Row]:
    # A process for each: the `tfrecord` package cannot share one with TensorFlow.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run_group, GROUPS[name], name, setting).result()


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(GROUPS)))
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    help="A folder that holds mnist/ (four IDX files), stego/photos256/ (grey PNGs), photos/ (JPEGs), "
    "coco/ (train2017/ and annotations/) and yolo/ (images/ and masks/).",
)
@click.option(
    "--work", type=click.Path(path_type=Path), help="Scratch space, on the disk to measure."
)
@click.option("--repeats", default=3, show_default=True, help="Rounds that count in a run.")
@click.option(
    "--runs", default=1, show_default=True, help="Separate runs. The lowest ratio counts."
)
@click.option("--chart", type=click.Path(path_type=Path), help="Draw the rows that have a goal.")
def main(
    names: tuple[str, ...],
    data: Path,
    work: Path | None,
    repeats: int,
    runs: int,
    chart: Path | None,
) -> None:
    rows = []
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(data.resolve(), (work or Path(scratch)).resolve(), repeats)
        setting.work.mkdir(exist_ok=True)
        click.echo(f"Kernels: {native.DESCRIPTION}.\n\n{HEADER}")
        for name in names or GROUPS:
            for repeated in zip(*(_run(name, setting) for _ in range(runs)), strict=True):
                rows.append(lowest(repeated))
                click.echo(str(rows[-1]))
    if chart:
        draw("\n".join(map(str, rows)), chart)


if __name__ == "__main__":
    main()
