"""`recordkit build`, beside separate commands and beside its own first run. Start-up counts."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.harness import Row, Setting, row, take_turns, timed
from scripts.make_bitmaps import LAYOUT

_DATASETS, _ROWS, _RECORDS = 20, 1000, 100_000


def _run(*words: object) -> str:
    command = [sys.executable, "-m", "recordkit", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _table(name: str, source: str, path: Path, more: str) -> str:
    return f"[datasets.{name}]\nsource='{source}'\ninputs='{path}'\noutput='built/{name}'\n{more}\n"


def build_small(setting: Setting) -> Iterator[Row]:
    (root := setting.fresh("building")).mkdir()
    files = [root / f"t{number}.csv" for number in range(_DATASETS)]
    for number, file in enumerate(files):
        lines = (f"{n},{(n + number) / 7},{n / 3},{'abc'[n % 3]}\n" for n in range(_ROWS))
        file.write_text("id,length,width,kind\n" + "".join(lines))
    (root / "build.toml").write_text(
        "".join(_table(f.stem, "csv", f, "label='kind'") for f in files)
    )

    def build() -> None:
        assert _run("build", root / "build.toml").count("converted") == _DATASETS

    def commands() -> None:
        for file in files:
            _run("convert", "csv", file, "--label", "kind", "-o", root / "built" / file.stem)

    def afresh(is_ours: bool) -> float:
        shutil.rmtree(root / "built", ignore_errors=True)
        return timed(build if is_ours else commands, 60 * _DATASETS)

    contenders = {"recordkit": lambda: afresh(True), "twenty commands": lambda: afresh(False)}
    rates = take_turns(contenders, setting.repeats, warm_up=False)
    yield row("`build` of twenty small tables", rates, "twenty commands", unit="datasets/min")


def build_unchanged(setting: Setting) -> Iterator[Row]:
    raw = inputs.collection(setting, _RECORDS)[0].parent
    (root := setting.fresh("building")).mkdir()
    (root / "build.toml").write_text(_table("bitmaps", "binary", raw, f"layout='{LAYOUT}'"))

    def build(status: str) -> None:
        assert status in _run("build", root / "build.toml")

    first, again = [], []
    for _ in range(setting.repeats):
        shutil.rmtree(root / "built", ignore_errors=True)
        first.append(timed(lambda: build("converted"), _RECORDS))
        again.append(timed(lambda: build("unchanged"), _RECORDS))
    shutil.rmtree(root), shutil.rmtree(raw)
    work = "`build` of 6.4 GB, with nothing changed"
    yield Row(work, "the first build", "records/s", again, first)
