"""Kill conversions at random instants. None may open half-done, and all must resume exactly.

Run it as: python -m scripts.kill_conversions [KILLS [SEED]] [--append]
"""

import logging
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import recordkit as rk
from recordkit.demo.data import write_pairs
from tests.oracles import every_kind, folder_bytes


def published(folder: Path) -> dict[str, bytes]:
    return {
        name: data
        for name, data in folder_bytes(folder).items()
        if not name.startswith(".recordkit")
    }


def start(source: rk.sources.Source, out: Path, **options: object) -> int:
    if not (child := os.fork()):
        try:
            rk.convert(source, out, **options)
        finally:
            os._exit(0)
    return child


def kill(child: int, seconds: float, chance: random.Random) -> bool:
    """Say whether the child was still running."""
    time.sleep(chance.uniform(0, seconds * 1.1))
    os.kill(child, signal.SIGKILL)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def main(kills: int = 200, seed: int = 0) -> Counter[str]:
    chance, outcomes = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        root, cases = Path(scratch), []
        np.save(root / "x.npy", np.random.default_rng(seed).integers(0, 9, (20_000, 250), "u1"))
        old = published(rk.convert({"old": np.arange(99)}, root / "old", shards=6).path)
        for source, options in [
            (rk.sources.Arrays(root / "x.npy"), {"shards": 6}),  # Through the scatter stage.
            (every_kind(600), {"shards": 5, "text_index": True}),
            (rk.sources.Arrays({"x": np.arange(30_000)}), {"shards": 6, "compression": "gzip"}),
        ]:
            expected = published(rk.convert(source, root / "whole", overwrite=True, **options).path)
            started = time.perf_counter()
            os.waitpid(start(source, root / "whole", overwrite=True, **options), 0)
            cases.append([source, options, expected, time.perf_counter() - started])
        out = root / "out"
        while outcomes.total() - outcomes["finished first"] < kills:
            source, options, expected, seconds = case = chance.choice(cases)
            shutil.rmtree(out, ignore_errors=True)
            if overwrite := chance.random() < 0.5:
                shutil.copytree(root / "old", out)
            killed = kill(start(source, out, overwrite=overwrite, **options), seconds, chance)
            case[3] *= 1.03 if killed else 0.8  # Keep the instants spread over a whole run.
            try:
                rk.open(out)
            except rk.RecordkitError:
                state = "did not open"
            else:
                assert published(out) in (old, expected), "A mix or a part opened."
                state = "opened as the old" if published(out) == old else "opened as the new"
            # Killed before it wrote anything at all, an overwrite has left nothing to resume.
            unbegun = state == "opened as the old" and not (out / ".recordkit/recipe.json").exists()
            rk.convert(source, out, resume=not unbegun, overwrite=unbegun, **options)
            assert folder_bytes(out) == expected, "The resumed bytes differ."
            outcomes[state if killed else "finished first"] += 1
    return outcomes


def kill_appends(kills: int = 200, seed: int = 0) -> Counter[str]:
    chance, outcomes = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        root, cases = Path(scratch), []
        rk.convert({"x": np.arange(99)}, root / "numbers", shards=3)
        write_pairs(root / "images", {"train": 20}, 8)
        rk.convert(rk.sources.Images(root / "images"), root / "files")
        write_pairs(root / "images/more", {"train": 20}, 8)
        for old, source, options in [
            (
                "numbers",
                rk.sources.Arrays({"x": np.arange(99, 30_000)}),
                {"append": True, "shards": 6},
            ),
            ("files", rk.sources.Images(root / "images"), {"update": True, "shards": 4}),
        ]:
            whole, started = shutil.copytree(root / old, root / f"{old}-whole"), time.perf_counter()
            os.waitpid(start(source, whole, **options), 0)
            cases.append([root / old, source, options, whole, time.perf_counter() - started])
        out = root / "out"
        while outcomes.total() - outcomes["finished first"] < kills:
            old, source, options, whole, seconds = case = chance.choice(cases)
            shutil.rmtree(out, ignore_errors=True)
            killed = kill(start(source, shutil.copytree(old, out), **options), seconds, chance)
            case[4] *= 1.03 if killed else 0.8
            state = {1: "before", 2: "after"}[rk.open(out).version]
            expected = published(old if state == "before" else whole)
            assert published(out)["manifest.json"] == expected["manifest.json"]
            assert rk.verify(out) == [], "A file of the manifest is not there whole."
            rk.convert(source, out, resume=True, **options)
            assert folder_bytes(out) == folder_bytes(whole), "Records were lost or doubled."
            outcomes[
                f"{next(iter(options))}: opened as {state}" if killed else "finished first"
            ] += 1
    return outcomes


if __name__ == "__main__":
    logging.disable()
    numbers = [int(word) for word in sys.argv[1:] if word != "--append"]
    print(dict((kill_appends if "--append" in sys.argv else main)(*numbers)))
