"""Kill conversions with `map` at random instants. Resuming must lose nothing and double nothing.

Run it as: python -m scripts.kill_maps [KILLS [SEED]]
"""

import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import recordkit as rk
from scripts.kill_conversions import kill, published, start

ROWS = 400
FUNCTION = """
import time

def copies(record):
    time.sleep(0.0005)
    return [{"n": record["n"], "copy": copy} for copy in range(record["n"] % 3)]
"""


def stored(folder: Path) -> dict[str, bytes]:
    return {name: data for name, data in published(folder).items() if name != "recipe.json"}


def main(kills: int = 100, seed: int = 0) -> Counter[str]:
    chance, outcomes = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as threads:
        root, source = Path(scratch), rk.sources.Arrays({"n": np.arange(ROWS)})
        (root / "function.py").write_text(FUNCTION)
        options, out = {"map": f"{root}/function.py:copies", "shards": 4}, root / "out"
        whole = rk.convert(source, root / "whole", executor=threads, **options)
        found = sorted((r["n"], r["copy"]) for split in whole.values() for r in split)
        assert found == [(n, copy) for n in range(ROWS) for copy in range(n % 3)]
        started = time.perf_counter()
        os.waitpid(start(source, out, workers=2, **options), 0)
        seconds, expected = time.perf_counter() - started, stored(whole.path)
        while outcomes.total() - outcomes["finished first"] < kills:
            shutil.rmtree(out)
            child = start(source, out, workers=2, **options)
            # Starting the workers takes half of a run, and then there is little to lose.
            time.sleep(waited := seconds * chance.choice([0, 0.5, 0.5, 0.8]))
            killed = kill(child, seconds - waited, chance)
            seconds *= 1.02 if killed else 0.9
            if (out / "manifest.json").exists():
                assert stored(out) == expected
                state = "opened whole" if killed else "finished first"
            elif any(out.glob(".recordkit/*.receipt")):
                state = "had staged shards"
            else:
                state = "had chunks" if any(out.glob(".recordkit/*/*.json")) else "had nothing"
            outcomes[state] += 1
            rk.convert(source, out, resume=True, executor=threads, **options)
            assert stored(out) == expected, state
    return outcomes


if __name__ == "__main__":
    print(dict(main(*map(int, sys.argv[1:]))))
