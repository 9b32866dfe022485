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

    def convert(name: str, *arguments: object) -> Path:
        run("convert", *arguments, "-o", folder / name, "--overwrite")
        return folder / name

    def train(dataset: Path, steps: int) -> Path:
        output = folder / f"{dataset.name}-run"
        run(
            "train",
            dataset,
            "-o",
            output,
            "--max-steps",
            steps,
            "--eval-every",
            steps // 4,
            "--overwrite",
        )
        return output

    def report(dataset: Path, steps: int) -> None:
        output = train(dataset, steps)
        run("report", dataset, "--run", output, "-o", dataset.with_suffix(".html"))

    data.write_digits(raw / "digits", 20_000, 2_000)
    digits = convert("digits", "mnist", raw / "digits")
    run("head", digits, "-n", 1)
    run("bench", digits, "--seconds", 0.2)
    report(digits, 2000)
    run("evaluate", f"{digits}-run")

    counts = {"train": 600, "val": 100, "test": 100}
    data.write_pairs(raw, counts, 32)
    lists = [word for split in counts for word in ("--list", f"{split}={raw / split}.txt")]
    pairs = convert("pairs", "stego", "--cover", raw / "cover", "--stego", raw / "stego", *lists)
    report(pairs, 300)

    layout = data.write_shapes(raw / "shapes.bin", 4_000, 32, 0)
    shapes = convert("shapes", "binary", raw / "shapes.bin", "--layout", layout)
    run("verify", shapes)
    report(shapes, 600)
