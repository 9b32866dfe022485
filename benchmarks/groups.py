"""The groups of figures, most important first. Each is measured in a process of its own."""

import importlib
import multiprocessing
import os
import signal
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.harness import HEADER, Row, Setting

# A group is the function of its name in this module. It yields rows, or the lines of its own table.
GROUPS = {
    "write-mnist": "writing",
    "read-mnist": "reading",
    "read-torch": "pytorch",
    "read-numpy": "formats",
    "read-bitmaps": "bitmaps",
    "read-compressed": "compressed",
    "write-bitmaps": "disk",
    "crop-photos": "photos",
    "read-cold": "cold",
    "planted": "groups",
    "pad-torch": "padding",
    "bucket-tensorflow": "padding",
    "bucket-padding": "padding",
    "bucket-memory": "padding",
    "pack-gsm8k": "packing",
    "pack-long-tail": "packing",
    "crop-with-boxes": "annotated",
    "crop-with-masks": "annotated",
    "map-python": "mapping",
    "map-tokens": "mapping",
    "compressed-sizes": "compressed",
    "write-pairs": "pairs",
    "read-pairs": "pairs",
    "write-tables": "tables",
    "read-coefficients": "coefficients",
    "verify": "disk",
    "mixing": "mixing",
    "read-views": "views",
    "append-some": "views",
    "convert-s3": "cluster",
    "train-mnist": "training",
    "growth": "growth",
    "train-step": "steps",
    "stream-photos": "store",
    "busy-thread": "gil",
    "crop-small-images": "small_images",
    "gil-share": "gil",
    "build-small": "building",
    "read-packed-bitmaps": "bitmaps",
    "read-numpy-bitmaps": "formats",
    "read-compressed-mnist": "compressed",
    "read-compressed-blobs": "compressed",
    "read-cold-bitmaps": "cold",
    "write-tar": "archives",
    "train-others": "training",
}
# These run only when they are named, and have no place on the page.
EXTRAS = {
    "stream-compressed": "store",
    "stream-small": "store",
    "build-unchanged": "building",
    "stream-resume": "store",
}


def planted(setting: Setting) -> Iterator[str]:
    from benchmarks.planted import table

    yield from table(setting.data, setting.fresh("planted"))
    setting.fresh("planted")


def _table(name: str, setting: Setting) -> str:
    module = importlib.import_module(f"benchmarks.{(GROUPS | EXTRAS)[name]}")
    lines = list(getattr(module, name.replace("-", "_"))(setting))
    return "\n".join(map(str, [HEADER, *lines] if isinstance(lines[0], Row) else lines))


def _write_table(name: str, setting: Setting, file: Path) -> None:
    os.setpgid(0, 0)
    try:
        file.write_text(_table(name, setting))
    except Exception:
        traceback.print_exc()
    os._exit(0)  # An ordinary exit would wait for any worker or thread that a peer has left.


def measure(name: str, setting: Setting, patience: float) -> str | None:
    """Return a group's table, or None if it fails or takes longer than `patience` seconds."""
    (file := setting.work / f"{name}.md").unlink(missing_ok=True)
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=_write_table, args=(name, setting, file))
    process.start()
    try:
        process.join(patience)
    finally:
        with suppress(ProcessLookupError):  # What a group leaves running would slow the next.
            os.killpg(process.pid, signal.SIGKILL)
    return file.read_text() if file.exists() else None
