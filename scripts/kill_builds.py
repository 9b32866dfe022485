"""Kill `recordkit build` at random instants. The next build must end with exactly the right bytes.

Run it as: python -m scripts.kill_builds [KILLS [SEED]]
"""

import io
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import numpy as np

import recordkit as rk
from recordkit.cli import main as command
from scripts.kill_conversions import kill, published
from tests.oracles import folder_bytes

KINDS = {"csv": "rows.csv", "arrays": "x.npy"}
FILE = "[defaults]\nshards = 4\n" + "".join(
    f'[datasets.{kind}]\nsource = "{kind}"\ninputs = "{file}"\noutput = "built/{kind}"\n'
    for kind, file in KINDS.items()
)


def write_inputs(root: Path, edition: int) -> None:
    (root / "rows.csv").write_text("id\n" + "".join(f"{n}\n" for n in range(500 + edition)))
    np.save(root / "x.npy", np.arange(5000) + edition)


def build(root: Path) -> tuple[object, str]:
    with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
        try:
            command(["build", str(root / "build.toml")])
        except SystemExit as stop:
            return stop.code, said.getvalue()
    raise AssertionError("The command did not exit.")


def start(root: Path) -> int:
    if not (child := os.fork()):
        try:
            build(root)
        finally:
            os._exit(0)
    return child


def main(kills: int = 100, seed: int = 0) -> Counter[str]:
    chance, outcomes, editions = random.Random(seed), Counter[str](), []
    with tempfile.TemporaryDirectory() as scratch:
        root, built = Path(scratch), Path(scratch, "built")
        (root / "build.toml").write_text(FILE)
        for edition in range(3):
            write_inputs(root, edition)
            shutil.rmtree(built, ignore_errors=True)
            started = time.perf_counter()
            assert build(root)[0] == 0
            seconds = time.perf_counter() - started
            editions.append({kind: folder_bytes(built / kind) for kind in KINDS})
        while outcomes.total() - outcomes["finished first"] < kills:
            if chance.random() < 0.3:
                shutil.rmtree(built)
            write_inputs(root, edition := chance.randrange(3))
            killed = kill(start(root), seconds, chance)
            seconds *= 1.03 if killed else 0.8  # Keep the instants spread over a whole run.
            state = "left work" if any(built.glob("*/.recordkit")) else "left none"
            for kind in KINDS:
                with suppress(rk.RecordkitError):
                    found = published(rk.open(built / kind).path)  # type: ignore[arg-type]
                    assert found in [each[kind] for each in editions], "A mix or a part opened."
            if chance.random() < 0.3:
                write_inputs(root, edition := chance.randrange(3))
                state += ", and the inputs changed"
            status, said = build(root)
            assert status == 0, said
            found_now = {kind: folder_bytes(built / kind) for kind in KINDS}
            assert found_now == editions[edition], "Records were lost or doubled."
            assert build(root)[1].count("unchanged") == len(KINDS), "A recipe was lost."
            outcomes[state if killed else "finished first"] += 1
    return outcomes


if __name__ == "__main__":
    print(dict(main(*map(int, sys.argv[1:]))))
