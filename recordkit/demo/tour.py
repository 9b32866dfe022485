"""The commands that the demo runs."""

from collections.abc import Callable
from pathlib import Path

from recordkit.demo import data
from recordkit.errors import OptionError

_MARK = ".recordkit-demo"


def run_demo(folder: Path, run: Callable[..., None]) -> None:
    """Generate raw files in `folder`, and pass each command's arguments to `run`."""
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise OptionError(f"{folder} holds other files. Give the demo a folder of its own with -o.")
    raw = folder / "raw"
    raw.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()

    data.write_digits(raw / "digits", 20_000, 2_000)
    run("convert", "mnist", raw / "digits", "-o", folder / "digits", "--overwrite")
    run("head", folder / "digits", "-n", 1)
    run("bench", folder / "digits", "--seconds", 0.3)

    pairs = raw / "pairs"
    data.write_pairs(pairs, {"train": 600, "val": 100, "test": 100}, 32)
    lists = [word for s in ("train", "val", "test") for word in ("--list", f"{s}={pairs / s}.txt")]
    folders = "--cover", pairs / "cover", "--stego", pairs / "stego"
    run("convert", "stego", *folders, *lists, "-o", folder / "pairs", "--overwrite")

    layout = data.write_shapes(raw / "shapes.bin", 1_000, 80, 0)
    shapes = folder / "shapes"
    run("convert", "binary", raw / "shapes.bin", "--layout", layout, "-o", shapes, "--overwrite")
    run("verify", shapes)
    run("bench", shapes, "--seconds", 0.3)
