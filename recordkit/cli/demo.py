"""`recordkit demo`."""

import shlex
from pathlib import Path

import click

from recordkit.cli.printing import quiet_tensorflow
from recordkit.demo import data
from recordkit.errors import OptionError

_MARK = ".recordkit-demo"


@click.command()
@click.option("-o", "--output", default="recordkit-demo", show_default=True, metavar="DIR")
def demo(output: str) -> None:
    """Generate digits, pairs and bitmaps; convert, train and report."""
    with quiet_tensorflow():
        _demonstrate(Path(output))


def _demonstrate(folder: Path) -> None:
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise OptionError(f"{folder} holds other files. Give the demo a folder of its own with -o.")
    raw, digits, pairs, shapes = (folder / name for name in ("raw", "digits", "pairs", "shapes"))
    raw.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()

    data.write_digits(raw / "digits", 20_000, 2_000)
    _run("convert", "mnist", raw / "digits", "-o", digits, "--overwrite")
    _run("head", digits, "-n", 1)
    _run("bench", digits, "--seconds", 0.2)
    _train_and_report(digits, 2000)
    _run("evaluate", f"{digits}-run")

    counts = {"train": 600, "val": 100, "test": 100}
    data.write_pairs(raw, counts, 32)
    halves = "--cover", raw / "cover", "--stego", raw / "stego"
    lists = [word for split in counts for word in ("--list", f"{split}={raw / split}.txt")]
    _run("convert", "stego", *halves, *lists, "-o", pairs, "--overwrite")
    _train_and_report(pairs, 300)

    layout = data.write_shapes(raw / "shapes.bin", 4_000, 32, 0)
    _run("convert", "binary", raw / "shapes.bin", "--layout", layout, "-o", shapes, "--overwrite")
    _run("verify", shapes)
    _train_and_report(shapes, 600)


def _train_and_report(dataset: Path, steps: int) -> None:
    run, length = f"{dataset}-run", ("--max-steps", steps, "--eval-every", steps // 4)
    _run("train", dataset, "-o", run, *length, "--overwrite")
    _run("report", dataset, "--run", run, "-o", dataset.with_suffix(".html"))


def _run(*arguments: object) -> None:
    """Show a command as it would be typed, and run it."""
    click.secho(f"\n$ recordkit {shlex.join(map(str, arguments))}", bold=True)
    root = click.get_current_context().find_root().command
    if code := root.main(list(map(str, arguments)), "recordkit", standalone_mode=False):
        raise click.exceptions.Exit(code)
