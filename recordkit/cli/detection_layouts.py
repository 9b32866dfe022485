"""The subcommands of `convert` for images with boxes."""

from typing import Any

import click

from recordkit import sources
from recordkit.cli.source_options import (
    by_split,
    paths_by_split,
    photo_options,
    pixel_options,
    selection_options,
)


def _folders(context: click.Context, option: click.Option, given: tuple[str, ...]) -> Any:
    found = by_split(given) if given else {}
    groups = found if isinstance(found, dict) else {"": found}
    if any(len(folders) > 1 for folders in groups.values()):
        raise click.BadParameter("give one folder, or one for each split: train=DIR.")
    return groups[""][0] if "" in groups else {s: own[0] for s, own in groups.items()} or None


@paths_by_split("annotations", "FILE.json...")
@click.option(
    "--images",
    multiple=True,
    metavar="[SPLIT=]DIR",
    callback=_folders,
    help="The folder of the images, or one above it. [default: around each file]",
)
@pixel_options
@photo_options
@selection_options
def coco(annotations: Any, **options: Any) -> sources.Source:
    """COCO's JSON files of boxes, with their images."""
    return sources.Coco(annotations, **options)


@paths_by_split("path", "DIR|FILE.yaml", several=False)
@pixel_options
@photo_options
@selection_options
def yolo(path: Any, **options: Any) -> sources.Source:
    """Images with a YOLO label file each, and perhaps a YAML file."""
    return sources.Yolo(path, **options)


@paths_by_split("path", "DIR", several=False)
@pixel_options
@photo_options
@selection_options
def voc(path: Any, **options: Any) -> sources.Source:
    """A Pascal VOC folder: XML files of boxes, masks, or both."""
    return sources.Voc(path, **options)


LAYOUTS = coco, yolo, voc
