"""Write ARRAYS.npz in a format, then time reading it from a URL with an empty cache.

python -m benchmarks.peers.remote FORMAT ARRAYS.npz FOLDER URL BATCH_SIZE

Each line on standard input names a timing and a tuning. The answer is in seconds.
"""

import importlib
import json
import os
import select
import shutil
import sys
import time
import warnings
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.peers import TUNINGS

PATIENCE = 15  # Seconds. A slower tuning is stopped, and counted as if it had finished then.


def main(name: str, file: str, folder: str, url: str, batch_size: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The libraries print their progress.
    warnings.simplefilter("ignore")
    peer = importlib.import_module(f"benchmarks.peers.{name}")
    arrays, size = dict(np.load(file, allow_pickle=True)), int(batch_size)
    if not Path(folder).exists():
        peer.write(arrays, Path(folder))
    count, states = len(arrays["id"]), {}
    arrays = {name: array[:1].copy() for name, array in arrays.items()}

    def measure(timing: str, tuning: str, cache: str) -> float:
        os.mkdir(cache)
        started = time.perf_counter()
        loader = peer.remote(arrays, url, cache, size, **TUNINGS[tuning])
        if timing == "resume":
            loader.load_state_dict(states[tuning])
        batches = iter(loader)
        if timing == "epoch":
            ids = np.concatenate([np.asarray(batch["id"]) for batch in batches])
        else:
            list(islice(batches, count // size // 2 if timing == "half" else 1))
        seconds = time.perf_counter() - started
        if timing == "epoch":
            # Mosaic Streaming repeats and drops a few records to give its workers equal shares.
            assert len(np.unique(ids)) >= 0.99 * count, f"{name} leaves records out"
            assert (np.diff(ids) < 0).any(), f"{name} does not shuffle"
        if timing == "half":
            states[tuning] = loader.state_dict()
        return seconds

    files = any(array.dtype.hasobject for array in arrays.values())  # Those make no tensors.
    print(
        json.dumps([name for name in TUNINGS if not (files and name == "2 workers")]), file=answers
    )
    for line in sys.stdin:
        timing, _, tuning = line.strip().partition(" ")
        # A process for each timing, so that no download of the last one is still running.
        reader, writer = os.pipe()
        # LitData's saved state names the cache, so each timing has the same folder, emptied.
        shutil.rmtree(cache := f"{folder}-cache", ignore_errors=True)
        if not (child := os.fork()):
            os.setsid()
            os.write(writer, json.dumps([measure(timing, tuning, cache), states]).encode())
            os._exit(0)
        os.close(writer)
        seconds = PATIENCE
        if select.select([reader], [], [], None if timing == "half" else PATIENCE)[0]:
            seconds, states = json.loads(os.read(reader, 1 << 16))
        os.killpg(child, 9), os.waitpid(child, 0), os.close(reader)
        print(f"{name}, {timing}, {tuning}: {seconds:.2f} s", file=sys.stderr)
        print(seconds, file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
